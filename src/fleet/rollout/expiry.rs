//! Deletes what has ended longer ago than its `ttlSecondsAfterFinished`.

use std::fmt::Debug;

use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::record::STAGE_LABEL;
use crate::cluster::Cluster;
use crate::cluster::resources::{NodeRollout, NodeRun, read_time};
use crate::cluster::watch_cache::WatchCache;
use crate::engine::{Failure, Timestamp};
use crate::workflow::ExitCode;

/// So that a heap of them does not hold a rollout up.
const DELETED_AT_ONCE_MAX: usize = 8;

/// Returns the milliseconds until the next one expires.
pub async fn delete_expired(
    cluster: &Cluster<'_>,
    runs: &mut WatchCache<'_, NodeRun>,
    rollouts: &mut WatchCache<'_, NodeRollout>,
    now: Timestamp,
) -> Option<u64> {
    // A rollout's NodeRuns are its memory, and go with it.
    let of_run = |run: &NodeRun| {
        let (ttl, ended) = (run.spec.ttl_seconds_after_finished?, run.status.as_ref()?.ended.as_ref()?);
        (run.is_over() && !run.labels().contains_key(STAGE_LABEL)).then(|| (ended.clone(), ttl))
    };
    let of_rollout = |rollout: &NodeRollout| {
        let (ttl, ended) = (rollout.spec.ttl_seconds_after_finished?, rollout.status.as_ref()?.ended.as_ref()?);
        rollout.has_succeeded().then(|| (ended.clone(), ttl))
    };
    let next = [sweep(cluster, runs, of_run, now).await, sweep(cluster, rollouts, of_rollout, now).await];
    next.into_iter().flatten().min()
}

async fn sweep<K>(
    cluster: &Cluster<'_>,
    objects: &mut WatchCache<'_, K>,
    end_and_ttl: impl Fn(&K) -> Option<(String, i64)>,
    now: Timestamp,
) -> Option<u64>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let left_ms = |object: &K| {
        let (ended, ttl) = end_and_ttl(object).filter(|_| object.meta().deletion_timestamp.is_none())?;
        // A node's clock may be behind, so not before its creation.
        let ended = read_time(&ended)?.max(Timestamp(object.creation_timestamp()?.0.as_microsecond()));
        Some(ended.plus_ms(ttl.unsigned_abs().saturating_mul(1000)).ms_since(now))
    };
    let expired = objects.iter().filter(|object| left_ms(object) == Some(0)).take(DELETED_AT_ONCE_MAX);
    for object in expired.cloned().collect::<Vec<_>>() {
        if let Err(Failure { message, .. }) = cluster.delete_as_read(Api::all, &object).await {
            cluster.observer().held_up(ExitCode::FAILED, format!("the deletion of {}: {message}", object.name_any()));
            return None;
        }
        objects.forget(&object.uid().unwrap_or_default());
    }
    objects.iter().filter_map(left_ms).min()
}
