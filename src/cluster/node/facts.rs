//! What a workflow needs to know of a Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::Serialize;

use super::CORDONED_BY;
use crate::host;

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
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
    /// It is cordoned, is being deleted, or has been asked to leave etcd.
    pub leaving: bool,
    pub is_this_machine: bool,
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    pub annotations: BTreeMap<String, String>,
}

pub(super) fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status == "True")
}

/// Or that of etcd, which RKE2 and k3s can put on nodes of its own.
pub fn has_control_plane_role(node: &Node) -> bool {
    CONTROL_PLANE_LABELS.iter().chain(&[ETCD_LABEL]).any(|&label| node.labels().contains_key(label))
}

/// A kubelet that says that it is not Ready is alive.
pub fn is_silent(node: &Node) -> bool {
    ready_condition(node).is_none_or(|ready| ready.status == "Unknown")
}

/// The run whose cordon is on it.
pub fn cordoned_by(node: &Node) -> Option<&String> {
    node.annotations().get(CORDONED_BY).filter(|_| is_cordoned(node))
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

impl Facts {
    pub fn of(node: &Node, host: &host::Facts) -> Self {
        let status = node.status.clone().unwrap_or_default();
        let (info, labels) = (status.node_info.unwrap_or_default(), node.labels());
        let mut addresses = status.addresses.unwrap_or_default();
        addresses.sort_by_key(|address| address.type_ != "InternalIP");
        let distribution = ["rke2", "k3s"].into_iter().find(|name| info.kubelet_version.contains(&format!("+{name}")));
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let mut facts = Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            created: node.creation_timestamp().map(|time| time.0.to_string()).unwrap_or_default(),
            os: if info.operating_system.is_empty() { "linux".to_owned() } else { info.operating_system },
            arch: info.architecture,
            os_image: info.os_image,
            kubelet_version: info.kubelet_version,
            distribution: distribution.unwrap_or("kubernetes"),
            boot_id: info.boot_id,
            machine_id: info.machine_id,
            addresses: addresses.into_iter().map(|address| address.address).collect(),
            zone: labels.get(ZONE_LABEL).cloned().unwrap_or_default(),
            ready: is_ready(node),
            cordoned: is_cordoned(node),
            cordoned_by: cordoned_by(node).cloned().unwrap_or_default(),
            control_plane: CONTROL_PLANE_LABELS.iter().any(|&label| labels.contains_key(label)),
            etcd: labels.contains_key(ETCD_LABEL),
            leaving: node.metadata.deletion_timestamp.is_some()
                || taints.any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str())),
            is_this_machine: false,
            labels: labels.clone(),
            annotations: node.annotations().clone(),
        };
        facts.leaving |= facts.cordoned || facts.etcd_annotation("remove") == Some("true");
        facts.is_this_machine = facts.is_machine(host);
        facts
    }

    /// One of those through which RKE2 and k3s manage a node's etcd member.
    pub fn etcd_annotation(&self, key: &str) -> Option<&str> {
        let of = |program| self.annotations.get(&format!("etcd.{program}.cattle.io/{key}"));
        ["rke2", "k3s"].into_iter().find_map(of).map(String::as_str)
    }

    /// No one sign will do: clones share a machine id, containers a boot id, and strangers a name.
    /// A kubelet on Windows gives the host's name as its machine id.
    fn is_machine(&self, host: &host::Facts) -> bool {
        let is = |ours: &str, theirs: &str| !ours.is_empty() && ours.eq_ignore_ascii_case(theirs);
        (is(&self.machine_id, &host.machine_id) || is(&self.machine_id, &host.name))
            && (is(&self.boot_id, &host.boot_id) || is(&self.name, &host.name))
    }
}

/// Keeps what says whether it is down, for a cache of all Nodes.
pub fn slim_node(node: &mut Node) {
    node.annotations_mut().retain(|key, _| key.starts_with("nodesaga.io/"));
    let ready = node.status.take().and_then(|status| status.conditions?.into_iter().find(|one| one.type_ == "Ready"));
    let ready =
        ready.map(|NodeCondition { type_, status, .. }| vec![NodeCondition { type_, status, ..Default::default() }]);
    node.status = Some(NodeStatus { conditions: ready, ..NodeStatus::default() });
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
