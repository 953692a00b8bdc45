//! What the disruption budgets say of a pod. The API server has the last word; this tells when to ask it again.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};

use super::filter;
use crate::cluster::watch_cache::{WatchCache, selecting};
use crate::cluster::{Cluster, some_of};
use crate::engine::Failure;
use crate::workflow::ExitCode;

/// A drain watches the PodDisruptionBudgets through this, to learn when an eviction is worth another try.
pub struct Budgets<'a> {
    /// `None` once they have turned out not to be watchable, as without the right to.
    watch_cache: Option<WatchCache<'a, Budget>>,
}

fn selector_of(budget: &Budget) -> Option<Selector> {
    Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok()
}

pub fn covers(budget: &Budget, pod: &Pod) -> bool {
    budget.metadata.namespace == pod.metadata.namespace
        && selector_of(budget).is_some_and(|labels| labels.matches(pod.labels()))
}

pub fn has_room(budget: &Budget) -> bool {
    budget.status.as_ref().is_some_and(|status| status.disruptions_allowed > 0)
}

impl<'a> Budgets<'a> {
    pub async fn watch(cluster: &'a Cluster<'a>) -> Self {
        let mut budgets = Self { watch_cache: Some(WatchCache::new(cluster, Api::all, selecting())) };
        budgets.changed().await;
        budgets
    }

    pub fn is_watching(&self) -> bool {
        self.watch_cache.is_some()
    }

    pub async fn changed(&mut self) {
        let Some(watch_cache) = &mut self.watch_cache else { return std::future::pending().await };
        if watch_cache.try_changed().await.is_err() {
            self.watch_cache = None;
        }
    }

    pub fn of(&self, pod: &Pod) -> Option<&Budget> {
        self.watch_cache.as_ref()?.iter().find(|budget| covers(budget, pod))
    }
}

/// It wants every pod that there is meant to be, so no pod that turns healthy gives it room.
pub fn can_never_free(budget: &Budget) -> bool {
    budget
        .status
        .as_ref()
        .is_some_and(|status| status.expected_pods > 0 && status.desired_healthy >= status.expected_pods)
        && !has_room(budget)
}

impl Cluster<'_> {
    /// Pods that cannot be kept off a node go down with it, all at once. Fails unless their budgets allow that.
    pub(super) async fn check_can_spare(&self, pods: &[&Pod]) -> Result<(), Failure> {
        let budgets =
            if pods.is_empty() { Vec::new() } else { self.list(Api::<Budget>::all, ListParams::default()).await? };
        for budget in budgets {
            let counted: Vec<String> = pods
                .iter()
                .filter(|pod| covers(&budget, pod) && filter::is_ready(pod))
                .map(|pod| filter::title(pod))
                .collect();
            let allowed = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed);
            if counted.len() > usize::try_from(allowed).unwrap_or(0) {
                let message = format!(
                    "these pods are on the node again despite the cordon: {}. The disruption budget {} allows {allowed} to go down; narrow their tolerations, or take their nodeName out",
                    some_of(counted),
                    budget.name_any()
                );
                return Err(Failure::permanent(message).named(ExitCode::BUDGET_BLOCKED));
            }
        }
        Ok(())
    }

    /// Fails if a drain of one of these nodes is sure to be blocked.
    pub async fn check_budgets(&self, nodes: &HashSet<String>) -> Result<(), Failure> {
        let mut blocked = Vec::new();
        for budget in
            self.list(Api::<Budget>::all, ListParams::default()).await?.iter().filter(|budget| can_never_free(budget))
        {
            let namespace = budget.namespace().unwrap_or_default();
            let Some(selector) = selector_of(budget) else { continue };
            let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone().filter(|node| nodes.contains(node));
            let is_held = |pod: &Pod| {
                let is_evicted = filter::daemon_set(pod).is_none() && !filter::is_static(pod);
                is_evicted && filter::phase(pod) == "Running" && pod.metadata.deletion_timestamp.is_none()
            };
            let held = |pod: Pod| Some((pod.name_any(), node_of(&pod).filter(|_| is_held(&pod))?));
            let (pods, covered) =
                (|client| Api::namespaced(client, &namespace), ListParams::default().labels_from(&selector));
            let held = self.list_as(pods, covered, held).await?.into_iter().flatten().next();
            blocked.extend(held.map(|(pod, node)| format!("{namespace}/{} (pod {pod} on {node})", budget.name_any())));
        }
        if blocked.is_empty() {
            return Ok(());
        }
        let message = format!(
            "these disruption budgets can never allow an eviction: {}; add a replica, or relax each",
            some_of(blocked)
        );
        Err(Failure::permanent(message).named(ExitCode::BUDGET_BLOCKED))
    }
}
