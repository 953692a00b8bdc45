//! What the drains of many nodes would do, from one list of the pods.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, ResourceExt};

use super::budgets::{can_never_free, covers, has_room};
use super::filter::{self, Disposition, Objection};
use super::{Judge, Options};
use crate::cluster::Cluster;
use crate::engine::Failure;

/// For so few nodes, a list for each is less work than one of the whole cluster's pods.
const LISTED_BY_NODE_MAX: usize = 3;

/// What the drain of one node would do.
#[derive(Default)]
pub struct Drain {
    pub evicted: Vec<Evicted>,
    pub staying: usize,
    /// Each budget that would hold an eviction up now, in words.
    pub held_by: BTreeSet<String>,
    /// Only their names.
    refused: Vec<(Pod, Disposition)>,
}

/// A pod that a drain would take.
pub struct Evicted {
    /// As `namespace/name`.
    pub pod: String,
    /// Its controller, as `Kind namespace/name`.
    pub owner: Option<String>,
    /// What `force` and `delete_emptydir_data` have allowed.
    pub harms: Vec<&'static str>,
    /// Nothing would start it again.
    pub is_lost: bool,
}

impl Drain {
    pub fn refusal(&self) -> Option<String> {
        let refused = self.refused.iter().map(|(pod, disposition)| (pod, disposition));
        filter::check_refusals(refused).err().map(|failure| failure.message)
    }

    fn add(&mut self, pod: Pod, disposition: Disposition, exhausted: &[Budget]) {
        match disposition {
            Disposition::Stay(_) => self.staying += 1,
            Disposition::Refused(_) => {
                let ObjectMeta { name, namespace, .. } = pod.metadata;
                let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
                self.refused.push((Pod { metadata, ..Pod::default() }, disposition));
            }
            Disposition::Go(overruled) => {
                if filter::phase(&pod) == "Running" && pod.metadata.deletion_timestamp.is_none() {
                    self.held_by.extend(exhausted.iter().filter(|budget| covers(budget, &pod)).map(describe));
                }
                let namespace = pod.namespace().unwrap_or_default();
                self.evicted.push(Evicted {
                    pod: filter::title(&pod),
                    owner: filter::controller(&pod).map(|owner| format!("{} {namespace}/{}", owner.kind, owner.name)),
                    harms: overruled.iter().map(|objection| objection.harm()).collect(),
                    is_lost: overruled.iter().any(|objection| matches!(objection, Objection::Bare | Objection::Orphan)),
                });
            }
        }
    }
}

fn describe(budget: &Budget) -> String {
    let verdict = match can_never_free(budget) {
        true => "can never allow an eviction; add a replica, or relax it",
        false => "allows no eviction now",
    };
    format!("the disruption budget {}/{} {verdict}", budget.namespace().unwrap_or_default(), budget.name_any())
}

impl Cluster<'_> {
    /// The disruption budgets that allow nothing now, unless these drains override them.
    pub async fn exhausted_budgets(&self, options: &Options) -> Result<Vec<Budget>, Failure> {
        if options.disable_eviction {
            return Ok(Vec::new());
        }
        let budgets = self.list(Api::<Budget>::all, ListParams::default()).await?;
        Ok(budgets.into_iter().filter(|budget| !has_room(budget)).collect())
    }

    /// The `options` hold for every node, whichever they name. Only one page of pods is held at a time.
    pub async fn survey_drains(
        &self,
        nodes: impl Iterator<Item = &str>,
        options: &Options,
        exhausted: &[Budget],
    ) -> Result<HashMap<String, Drain>, Failure> {
        let mut drains: HashMap<String, Drain> = nodes.map(|node| (node.to_owned(), Drain::default())).collect();
        let lists: Vec<String> = match drains.len() <= LISTED_BY_NODE_MAX {
            true => drains.keys().map(|node| format!("spec.nodeName={node}")).collect(),
            false => vec![String::new()],
        };
        let mut judge = Judge::new(self, options);
        for fields in &lists {
            let add = async |found: &mut HashMap<String, Drain>, pod: Pod| {
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
                if let Some(node) = node.filter(|node| drains.contains_key(node)) {
                    let disposition = judge.disposition(&pod).await?;
                    found.entry(node).or_default().add(pod, disposition, exhausted);
                }
                Ok(())
            };
            let selectors = ListParams::default().fields(fields).labels(&options.pod_selector);
            let found = self.fold_list(Api::<Pod>::all, selectors, add).await?;
            drains.extend(found);
        }
        Ok(drains)
    }
}
