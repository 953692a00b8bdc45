//! What the disruption budgets say of a pod. The API server has the last word; this tells when to ask it again.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::cluster::mirror::{Mirror, selecting};

pub struct Budgets<'a> {
    /// `None` once they have turned out not to be watchable, as without the right to.
    mirror: Option<Mirror<'a, Budget>>,
}

pub fn covers(budget: &Budget, pod: &Pod) -> bool {
    let selector = || Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok();
    budget.metadata.namespace == pod.metadata.namespace && selector().is_some_and(|labels| labels.matches(pod.labels()))
}

pub fn has_room(budget: &Budget) -> bool {
    budget.status.as_ref().is_some_and(|status| status.disruptions_allowed > 0)
}

impl<'a> Budgets<'a> {
    pub async fn watch(cluster: &'a Cluster<'a>) -> Self {
        let mut budgets = Self { mirror: Some(Mirror::new(cluster, Api::all, selecting())) };
        budgets.changed().await;
        budgets
    }

    pub fn is_watching(&self) -> bool {
        self.mirror.is_some()
    }

    pub async fn changed(&mut self) {
        let Some(mirror) = &mut self.mirror else { return std::future::pending().await };
        if mirror.try_changed().await.is_err() {
            self.mirror = None;
        }
    }

    pub fn of(&self, pod: &Pod) -> Option<&Budget> {
        self.mirror.as_ref()?.iter().find(|budget| covers(budget, pod))
    }
}
