//! Which of the controller's replicas acts, by a Lease as Kubernetes' own controllers use one.
//!
//! No two clocks are compared: a Lease has run out once it has been seen unchanged for its duration.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout_at};

use super::Cluster;
use super::lease::holder_of;
use crate::workflow::ExitCode;

const NAME: &str = "nodesaga-controller";

/// A replica of the controller uses this to win the leader's Lease, renew it and give it up.
pub struct Election<'a> {
    cluster: &'a Cluster<'a>,
    namespace: String,
    identity: String,
    duration: Duration,
    /// The version of another's Lease, and when that was first seen.
    seen: Option<(Option<String>, Instant)>,
    /// When the last renewal that is known to have landed was sent.
    renewed: Instant,
}

impl<'a> Election<'a> {
    pub fn new(cluster: &'a Cluster<'a>, namespace: String, identity: String, duration: Duration) -> Self {
        Self { cluster, namespace, identity, duration, seen: None, renewed: Instant::now() }
    }

    pub async fn win(&mut self) {
        // One that has taken too long may have run out by now.
        while !(self.try_to_hold(true).await && Instant::now() < self.renewed + self.duration / 3) {
            sleep(self.duration / 8).await;
        }
    }

    /// Renews the Lease, and returns well before another replica can have it.
    pub async fn hold(&mut self) {
        loop {
            let (deadline, pause) = (self.renewed + self.duration * 2 / 3, self.duration / 8);
            let renew = async {
                sleep(pause).await;
                self.try_to_hold(true).await
            };
            if timeout_at(deadline, renew).await.is_err() || self.seen.is_some() {
                return;
            }
        }
    }

    /// Spares the next leader its wait.
    pub async fn resign(&mut self) {
        if self.seen.is_none() {
            timeout_at(Instant::now() + self.duration / 8, self.try_to_hold(false)).await.ok();
        }
    }

    fn is_free(&mut self, lease: &Lease) -> bool {
        if ["", &self.identity].contains(&holder_of(lease)) {
            return true;
        }
        let version = lease.resource_version();
        self.seen.take_if(|(seen, _)| *seen != version);
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        let (_, since) = self.seen.get_or_insert((version, Instant::now()));
        since.elapsed() > Duration::from_secs(seconds.unsigned_abs().into())
    }

    /// Writes this replica's name into the Lease, or with `is_wanted` false takes it out.
    async fn try_to_hold(&mut self, is_wanted: bool) -> bool {
        let (cluster, namespace, sent) = (self.cluster, self.namespace.clone(), Instant::now());
        let attempt = async {
            let found = cluster.ask(async |client| Api::<Lease>::namespaced(client, &namespace).get_opt(NAME).await);
            let found = found.await?;
            cluster.observer.in_touch();
            if found.as_ref().is_some_and(|lease| !self.is_free(lease)) {
                return Ok(false);
            }
            let spec = LeaseSpec {
                holder_identity: is_wanted.then(|| self.identity.clone()),
                lease_duration_seconds: self.duration.as_millis().div_ceil(1000).try_into().ok(),
                renew_time: Some(MicroTime(jiff::Timestamp::now())),
                ..LeaseSpec::default()
            };
            let new = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
            let lease = Lease { metadata: found.map_or(new, |lease| lease.metadata), spec: Some(spec) };
            let write = async |client| match (Api::namespaced(client, &namespace), lease.uid()) {
                (api, Some(_)) => api.replace(NAME, &PostParams::default(), &lease).await,
                (api, None) => api.create(&PostParams::default(), &lease).await,
            };
            cluster.ask(write).await.map(|_| true)
        };
        match attempt.await {
            Ok(true) => {
                (self.seen, self.renewed) = (None, sent);
                return true;
            }
            Err(error) if error.code() != Some(409) => {
                cluster.observer.held_up(ExitCode::CLUSTER_UNREACHABLE, format!("the Lease {NAME}: {error}"));
            }
            _ => {}
        }
        false
    }
}
