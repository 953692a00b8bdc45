//! Takes the pods off a cordoned node.

mod budgets;
mod eviction;
mod filter;
pub mod survey;
mod turns;

use std::collections::HashMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use filter::{daemon_set, is_finished, is_ready, is_static, title};

use super::node::{Name, is_cordoned, is_silent};
use super::{Cluster, ObjectRef, some_of};
use crate::engine::Failure;
use crate::host::simulation::wall_clock;
use crate::workflow::{ExitCode, HumanDuration};
use filter::Disposition;

/// kubectl's options, under its names.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub node: Name,
    /// Also take pods that no controller would start again. It does not override a budget.
    #[serde(default)]
    force: bool,
    /// Leave the pods of DaemonSets, instead of refusing.
    #[serde(default = "crate::workflow::document::yes")]
    ignore_daemonsets: bool,
    #[serde(default)]
    delete_emptydir_data: bool,
    /// The default is each pod's own.
    grace_period: Option<HumanDuration>,
    /// Only the pods with these labels.
    #[serde(default)]
    pod_selector: String,
    /// Delete the pods, which overrides their budgets.
    #[serde(default)]
    disable_eviction: bool,
    /// Give up on a pod that is still terminating this long after its grace period.
    skip_wait_for_delete_timeout: Option<HumanDuration>,
    /// The node is dead, so nothing is going to confirm that its pods have stopped. It is refused if it is not.
    #[serde(default)]
    unreachable: bool,
}

/// What a drain of many nodes may override. The other options are as for `kubectl drain --ignore-daemonsets`.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Overrides {
    pub force: bool,
    pub delete_emptydir_data: bool,
    pub disable_eviction: bool,
}

impl Overrides {
    pub fn on(self, node: Name) -> Options {
        let Self { force, delete_emptydir_data, disable_eviction } = self;
        let (grace_period, pod_selector, skip_wait_for_delete_timeout, unreachable) = Default::default();
        Options {
            node,
            force,
            ignore_daemonsets: true,
            delete_emptydir_data,
            grace_period,
            pod_selector,
            disable_eviction,
            skip_wait_for_delete_timeout,
            unreachable,
        }
    }
}

impl Options {
    /// On a dead node nothing is waited for.
    fn unless_dead(&self, wait: Option<HumanDuration>) -> Option<HumanDuration> {
        if self.unreachable { Some(HumanDuration::seconds(1)) } else { wait }
    }

    fn check_node(&self, node: &Node) -> Result<(), Failure> {
        if !self.unreachable || is_silent(node) {
            return Ok(());
        }
        let message = format!("the kubelet of {} reports, so its pods may still run; it is not unreachable", self.node);
        Err(Failure::permanent(message).named(ExitCode::NODE_IS_ALIVE))
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Report {
    /// As `namespace/name`.
    pub evicted: Vec<String>,
    pub left: Vec<Remark>,
    /// What `force` and `delete_emptydir_data` have allowed.
    pub warnings: Vec<Remark>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Remark {
    pod: String,
    why: &'static str,
}

impl Report {
    fn add(&mut self, pod: String, disposition: &Disposition) {
        match disposition {
            Disposition::Go(overruled) => {
                self.warnings
                    .extend(overruled.iter().map(|objection| Remark { pod: pod.clone(), why: objection.harm() }));
                self.evicted.push(pod);
            }
            Disposition::Stay(why) => self.left.push(Remark { pod, why }),
            Disposition::Refused(_) => {}
        }
    }
}

/// Applies the filters, and asks once whether each DaemonSet exists.
struct Judge<'a> {
    cluster: &'a Cluster<'a>,
    options: &'a Options,
    daemon_sets: HashMap<(String, String), bool>,
}

impl<'a> Judge<'a> {
    fn new(cluster: &'a Cluster<'a>, options: &'a Options) -> Self {
        Self { cluster, options, daemon_sets: HashMap::new() }
    }

    async fn disposition(&mut self, pod: &Pod) -> Result<Disposition, Failure> {
        let mut has_daemon_set = false;
        if let Some(name) = filter::daemon_set(pod) {
            let key = (pod.namespace().unwrap_or_default(), name.to_owned());
            let read = async |client| Api::<DaemonSet>::namespaced(client, &key.0).get_metadata(name).await;
            has_daemon_set = match self.daemon_sets.get(&key) {
                Some(&exists) => exists,
                None => self.cluster.call_or(&[404], read).await?.is_some(),
            };
            self.daemon_sets.insert(key, has_daemon_set);
        }
        Ok(filter::disposition(pod, self.options, has_daemon_set, wall_clock()))
    }
}

fn not_drained(message: String) -> Failure {
    Failure::permanent(message).named(ExitCode::NOT_DRAINED)
}

impl Cluster<'_> {
    /// Whether its controller may put it back on the node as often as it is evicted.
    async fn defies_cordon(&self, pod: &Pod) -> bool {
        let Some(owner) = filter::controller(pod).cloned() else { return false };
        let (api_version, kind, name) = (owner.api_version, owner.kind, owner.name);
        let is_there = async || match (ObjectRef { api_version, kind, name, namespace: pod.namespace() }).checked() {
            Ok(owner) => owner.look_for(self).await != Ok(None),
            Err(_) => false,
        };
        filter::tolerates_cordon(pod) || (filter::is_pinned(pod) && is_there().await)
    }

    pub(in crate::cluster) async fn pods_on(&self, node: &Name, selector: &str) -> Result<Vec<Pod>, Failure> {
        self.list(Api::all, ListParams::default().fields(&format!("spec.nodeName={node}")).labels(selector)).await
    }

    async fn dispositions(&self, options: &Options) -> Result<Vec<(Pod, Disposition)>, Failure> {
        let (mut judge, mut dispositions) = (Judge::new(self, options), Vec::new());
        for pod in self.pods_on(&options.node, &options.pod_selector).await? {
            let disposition = judge.disposition(&pod).await?;
            dispositions.push((pod, disposition));
        }
        Ok(dispositions)
    }

    /// What a drain would do now, or why it would refuse.
    pub async fn plan_drain(&self, options: &Options) -> Result<Report, Failure> {
        options.check_node(&self.node(&options.node).await?)?;
        let (dispositions, mut report) = (self.dispositions(options).await?, Report::default());
        filter::check_refusals(dispositions.iter().map(|(pod, disposition)| (pod, disposition)))?;
        dispositions.iter().for_each(|(pod, disposition)| report.add(title(pod), disposition));
        Ok(report)
    }

    /// Returns false if the Node has been deleted.
    pub async fn check_cordoned(&self, options: &Options) -> Result<bool, Failure> {
        let name = &options.node;
        match self.node_unless_gone(name).await? {
            Some(node) if !is_cordoned(&node) => {
                Err(not_drained(format!("node {name} is not cordoned, so new pods may land on it")))
            }
            Some(node) => options.check_node(&node).map(|()| true),
            None => Ok(false),
        }
    }

    /// Fails unless what a drain has established still holds.
    pub async fn check_drained(&self, options: &Options) -> Result<(), Failure> {
        if !self.check_cordoned(options).await? {
            return Ok(());
        }
        let mut dispositions = self.dispositions(options).await?;
        dispositions.retain(|(pod, disposition)| !matches!(disposition, Disposition::Stay(_)) && !is_finished(pod));
        let (mut defiant, mut others) = (Vec::new(), Vec::new());
        for (pod, _) in &dispositions {
            if self.defies_cordon(pod).await { &mut defiant } else { &mut others }.push(pod);
        }
        if others.is_empty() {
            return self.check_can_spare(&defiant).await;
        }
        let pods = some_of(others.into_iter().map(title));
        Err(not_drained(format!("node {} has pods that a drain would take: {pods}", options.node)))
    }

    pub async fn drain(&self, options: &Options) -> Result<Report, Failure> {
        if !self.check_cordoned(options).await? {
            return Ok(Report::default());
        }
        turns::drain(self, options).await
    }
}
