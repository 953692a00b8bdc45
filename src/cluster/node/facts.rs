//! What a workflow needs to know of a Node.

use std::collections::BTreeMap;
use std::fmt::Display;

use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus, NodeSystemInfo};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::Serialize;

use super::cordon::{cordoned_by, drop_managed_fields, is_cordoned};
use crate::cluster::some_of;
use crate::distribution::{Distribution, KNOWN};
use crate::engine::Timestamp;
use crate::host;

const CONTROL_PLANE_LABELS: [&str; 6] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    // Of RKE1, kOps, MicroK8s and CKE.
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/api-server",
    "node.kubernetes.io/microk8s-controlplane",
    "cke.cybozu.com/master",
];
const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
/// With a policy's name, the annotation that has its episode.
pub const EPISODE_PREFIX: &str = "episode.nodesaga.io/";
/// A kubelet stamps its first status a moment apart from its Node's creation.
const REGISTRATION_MS: u64 = 10_000;
const BLIP_MS: u64 = 30_000;
pub const NOT_UP: &str = "it is not Ready, or its network is unavailable";
const NO_NETWORK: &str = "NetworkUnavailable";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Facts {
    pub name: String,
    pub uid: String,
    /// RFC 3339 in UTC, so that it sorts as text.
    pub created: String,
    pub os: String,
    pub arch: String,
    pub os_image: String,
    pub kubelet_version: String,
    /// `rke2`, `k3s`, or else `kubernetes`.
    pub distribution: &'static str,
    /// The one that upgrades it by default.
    pub provider: &'static str,
    /// `control-plane`, also for a node that runs only etcd, or else `worker`.
    pub role: &'static str,
    pub boot_id: String,
    pub machine_id: String,
    /// The internal ones first.
    pub addresses: Vec<String>,
    pub zone: String,
    pub ready: bool,
    pub cordoned: bool,
    /// The run that cordoned it; empty if none did.
    pub cordoned_by: String,
    pub control_plane: bool,
    /// It has the etcd role of RKE2 and k3s.
    pub etcd: bool,
    /// The start of the annotations through which its distribution removes its etcd member; empty if that does not.
    pub etcd_annotations: &'static str,
    /// It is cordoned, is being deleted, or has been asked to leave etcd.
    pub leaving: bool,
    pub is_this_machine: bool,
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    pub annotations: BTreeMap<String, String>,
    /// It is Ready, and has its network.
    #[serde(skip)]
    pub is_up: bool,
    /// An autoscaler or a person is removing it.
    #[serde(skip)]
    pub is_being_deleted: bool,
    #[serde(skip)]
    pub is_virtual: bool,
}

/// The label that a `by` names.
pub fn group_label(by: &str) -> &str {
    if by == "zone" { ZONE_LABEL } else { by }
}

/// Without the label of a `by` there would be no limit. It is given the nodes that lack it.
pub fn check_group_label(by: &str, lacking: impl IntoIterator<Item = String>) -> Result<(), String> {
    let mut lacking = lacking.into_iter().peekable();
    match lacking.peek() {
        None => Ok(()),
        Some(_) => Err(format!("by: the label {} is missing on {}", group_label(by), some_of(lacking))),
    }
}

/// The way on from a node that is silent.
pub fn advice_if_dead(node: impl Display) -> String {
    format!("if it is dead, `nodesaga decommission {node} --unreachable`")
}

fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

pub fn condition_status<'a>(node: &'a Node, kind: &str) -> Option<&'a str> {
    condition(node, kind).map(|condition| condition.status.as_str())
}

/// It has not been Ready since it registered, as far as a Node shows that.
pub fn is_new(node: &Node) -> bool {
    let created = Timestamp(node.creation_timestamp().map_or(0, |time| time.0.as_microsecond()));
    ready_condition(node).is_none_or(|ready| match ready.status.as_str() {
        "True" => false,
        "False" => down_since(node).ms_since(created) < REGISTRATION_MS,
        _ => ready.reason.as_deref() == Some("NodeStatusNeverUpdated"),
    })
}

/// An autoscaler or a person is removing it.
pub fn is_being_deleted(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    node.metadata.deletion_timestamp.is_some() || taints.any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str()))
}

pub(super) fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    condition(node, "Ready")
}

pub(super) fn lacks_network(node: &Node) -> bool {
    condition(node, NO_NETWORK).is_some_and(|condition| condition.status == "True")
}

/// It is Ready, and has its network.
pub fn is_up(node: &Node) -> bool {
    is_ready(node) && !lacks_network(node)
}

/// Of one that is not up. A Node that does not say has been so for ever.
pub fn down_since(node: &Node) -> Timestamp {
    let cause = if is_ready(node) { condition(node, NO_NETWORK) } else { ready_condition(node) };
    Timestamp(cause.and_then(|cause| cause.last_transition_time.as_ref()).map_or(0, |time| time.0.as_microsecond()))
}

/// It may be back in a moment, with its pods.
pub fn is_only_just_down(node: &Node, now: Timestamp) -> bool {
    !is_up(node) && now.ms_since(down_since(node)) < BLIP_MS
}

pub fn is_ready(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status == "True")
}

/// With that of etcd, which Rancher's distributions can put on nodes of its own.
pub fn control_plane_roles() -> impl Iterator<Item = &'static str> {
    CONTROL_PLANE_LABELS.into_iter().chain([ETCD_LABEL])
}

pub fn has_control_plane_role(node: &Node) -> bool {
    control_plane_roles().any(|label| node.labels().contains_key(label))
}

/// It stands for a service, and has no machine of its own.
pub fn is_virtual(labels: &BTreeMap<String, String>) -> bool {
    let has = |(key, value)| labels.get(key).is_some_and(|present| present == value);
    [("type", "virtual-kubelet"), ("eks.amazonaws.com/compute-type", "fargate")].into_iter().any(has)
}

/// A kubelet that says that it is not Ready is alive.
pub fn is_silent(node: &Node) -> bool {
    ready_condition(node).is_none_or(|ready| ready.status == "Unknown")
}

impl Facts {
    pub fn of(node: &Node, host: &host::Facts) -> Self {
        let (status, labels) = (node.status.as_ref(), node.labels());
        let info = status.and_then(|status| status.node_info.clone()).unwrap_or_default();
        let mut addresses = status.and_then(|status| status.addresses.clone()).unwrap_or_default();
        addresses.sort_by_key(|address| address.type_ != "InternalIP");
        let distribution = Distribution::of_version(&info.kubelet_version);
        let provider = if info.operating_system == "windows" { "windows" } else { distribution.provider };
        let mut facts = Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            created: node.creation_timestamp().map(|time| time.0.to_string()).unwrap_or_default(),
            os: if info.operating_system.is_empty() { "linux".to_owned() } else { info.operating_system },
            arch: info.architecture,
            os_image: info.os_image,
            kubelet_version: info.kubelet_version,
            distribution: distribution.name,
            provider,
            role: if has_control_plane_role(node) { "control-plane" } else { "worker" },
            boot_id: info.boot_id,
            machine_id: info.machine_id,
            addresses: addresses.into_iter().map(|address| address.address).collect(),
            zone: labels.get(ZONE_LABEL).cloned().unwrap_or_default(),
            ready: is_ready(node),
            cordoned: is_cordoned(node),
            cordoned_by: cordoned_by(node).cloned().unwrap_or_default(),
            control_plane: CONTROL_PLANE_LABELS.iter().any(|&label| labels.contains_key(label)),
            etcd: labels.contains_key(ETCD_LABEL),
            etcd_annotations: if labels.contains_key(ETCD_LABEL) { distribution.etcd_annotations } else { "" },
            is_up: is_up(node),
            leaving: false,
            is_being_deleted: is_being_deleted(node),
            is_virtual: is_virtual(labels),
            is_this_machine: false,
            labels: labels.clone(),
            annotations: node.annotations().clone(),
        };
        facts.leaving = facts.is_being_deleted || facts.cordoned || facts.etcd_annotation("remove") == Some("true");
        facts.is_this_machine = facts.is_machine(host);
        facts
    }

    /// Without its annotations, and with only these of its labels.
    pub fn brief(self, labels: &[&str]) -> Self {
        let kept = self.labels.into_iter().filter(|(key, _)| labels.contains(&&**key));
        Self { labels: kept.collect(), annotations: BTreeMap::new(), ..self }
    }

    pub fn distribution(&self) -> &'static Distribution {
        Distribution::of_version(&self.kubelet_version)
    }

    /// False for one that no rollout has to, or can, do anything about.
    pub fn takes_work(&self) -> bool {
        !self.is_virtual && !self.is_being_deleted
    }

    /// It is of the control plane, if only for etcd.
    pub fn is_server(&self) -> bool {
        self.control_plane || self.etcd
    }

    pub fn may_run_etcd(&self) -> bool {
        self.etcd || (self.control_plane && !self.distribution().manages_etcd())
    }

    /// All by which an etcd member may name it.
    pub fn hosts(&self) -> Vec<String> {
        [&self.name].into_iter().chain(&self.addresses).cloned().collect()
    }

    /// One of those through which a distribution manages a node's etcd member.
    pub fn etcd_annotation(&self, key: &str) -> Option<&str> {
        let of = |known: &Distribution| self.annotations.get(&format!("{}{key}", known.etcd_annotations));
        KNOWN.iter().filter(|known| known.manages_etcd()).find_map(of).map(String::as_str)
    }

    /// No one sign will do: clones share a machine id, containers a boot id, and strangers a name.
    /// A kubelet on Windows gives the host's name as its machine id.
    fn is_machine(&self, host: &host::Facts) -> bool {
        let is = |ours: &str, theirs: &str| !ours.is_empty() && ours.eq_ignore_ascii_case(theirs);
        (is(&self.machine_id, &host.machine_id) || is(&self.machine_id, &host.name))
            && (is(&self.boot_id, &host.boot_id) || is(&self.name, &host.name))
    }
}

/// Keeps what a rollout or a policy goes by, for a cache of all Nodes.
pub fn slim_node(node: &mut Node) {
    drop_managed_fields(node);
    node.annotations_mut().retain(|key, _| key.starts_with("nodesaga.io/") || key.starts_with(EPISODE_PREFIX));
    let slim = |whole| NodeCondition { last_heartbeat_time: None, message: None, ..whole };
    let NodeStatus { conditions, node_info, .. } = node.status.take().unwrap_or_default();
    let conditions = Some(conditions.into_iter().flatten().map(slim).collect());
    let node_info =
        node_info.map(|info| NodeSystemInfo { kubelet_version: info.kubelet_version, ..Default::default() });
    node.status = Some(NodeStatus { conditions, node_info, ..NodeStatus::default() });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflow::definition::Os;

    #[test]
    fn it_takes_two_signs_to_be_this_machine() {
        let host = host::Facts { name: "Host".into(), os: Os::Linux, machine_id: "m".into(), boot_id: "b".into() };
        let is_here = |name: &str, machine_id: &str, boot_id: &str| {
            Facts { name: name.into(), machine_id: machine_id.into(), boot_id: boot_id.into(), ..Facts::default() }
                .is_machine(&host)
        };
        assert!(is_here("n1", "m", "b") && is_here("host", "m", "before") && is_here("host", "HOST", "7"));
        assert!(!is_here("clone", "m", "other") && !is_here("kind", "other", "b") && !is_here("host", "", ""));
    }
}
