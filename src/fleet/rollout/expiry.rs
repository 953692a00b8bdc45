//! Deletes what has ended longer ago than its `ttlSecondsAfterFinished`.

use std::time::Duration;

use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::cluster::resources::read_time;
use crate::engine::{Failure, Timestamp};
use crate::fleet::runtime::Kind;

/// Returns how long it has left, if it is going to expire.
pub async fn expire<K: Kind>(
    cluster: &Cluster<'_>,
    object: &K,
    ended: Option<&String>,
    ttl_seconds: Option<i64>,
    now: Timestamp,
) -> Result<Option<Duration>, Failure> {
    let left_ms = || {
        // A node's clock may be behind, so not before its creation.
        let ended = read_time(ended?)?.max(Timestamp(object.creation_timestamp()?.0.as_microsecond()));
        Some(ended.plus_ms(ttl_seconds?.unsigned_abs().saturating_mul(1000)).ms_since(now))
    };
    match left_ms().filter(|_| object.meta().deletion_timestamp.is_none()) {
        Some(0) => cluster.delete_as_read(Api::all, object).await.map(|()| None),
        left_ms => Ok(left_ms.map(Duration::from_millis)),
    }
}
