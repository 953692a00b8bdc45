//! A workflow on many nodes, each of them drained first.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::node_run::WORKFLOW_PATTERN;
use super::node_workflow::DIGEST_PATTERN;
use super::{Condition, Drain, Hooks, Timeouts, UpgradeStatus, any_map, unchanging};
use crate::limits::NAME_BYTES_MAX;
use crate::workflow::Object;

pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
pub(super) const DURATION_PATTERN: &str = "^([0-9]+ ?[a-z]+ ?)+$";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(group = "nodesaga.io", version = "v1", kind = "NodeRollout", status = "NodeRolloutStatus")]
#[kube(doc = "Runs a workflow on many nodes at a set pace, and drains each first.", category = "nodesaga")]
#[kube(validation = Rule::new("self.metadata.name.size() <= 63").message("the name goes into a label: use at most 63 characters"))]
#[kube(validation = Rule::new("has(self.spec.digest) || !has(oldSelf.spec.digest)").message("the digest cannot be taken out"))]
#[kube(validation = Rule::new("self.spec.workflow != 'cluster-upgrade' || self.spec.nodeSelector == oldSelf.spec.nodeSelector").message("an upgrade keeps the nodes that its preflight has checked; use skipNodes"))]
#[kube(
    printcolumn(name = "Workflow", type_ = "string", json_path = ".spec.workflow"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.total"),
    printcolumn(name = "Done", type_ = "integer", json_path = ".status.succeeded"),
    printcolumn(name = "In-flight", type_ = "integer", json_path = ".status.inFlight"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Trace", type_ = "string", json_path = ".status.traceId", priority = "1")
)]
pub struct NodeRolloutSpec {
    /// The name of a workflow that the nodes have and allow, or else of a NodeWorkflow. `cluster-upgrade` upgrades the cluster.
    #[schemars(length(max = NAME_BYTES_MAX), pattern(WORKFLOW_PATTERN))]
    #[schemars(extend("x-kubernetes-validations" = unchanging()))]
    pub workflow: String,
    /// Only this version of the NodeWorkflow may run. The controller sets it to the one that the first node is going to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71), pattern(DIGEST_PATTERN), extend("x-kubernetes-validations" = unchanging()))]
    pub digest: Option<String>,
    #[serde(default, deserialize_with = "any_map::read")]
    #[schemars(schema_with = "any_map::schema", extend("x-kubernetes-validations" = unchanging()))]
    pub params: Object,
    /// `{}` is every node. One that has joined after the rollout was created is left out.
    #[schemars(schema_with = "label_selector")]
    pub node_selector: LabelSelector,
    /// The names of nodes that are not to be begun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub skip_nodes: Vec<String>,
    #[serde(default)]
    pub pace: RolloutPace,
    /// False takes them last. Either way they go one at a time, and a failure of one stops the rollout.
    #[serde(default = "crate::workflow::document::yes")]
    pub control_plane_first: bool,
    /// No more nodes are begun. Those that are cordoned already are finished.
    #[serde(default)]
    pub paused: bool,
    /// Go on once the canaries have succeeded, without a soak.
    #[serde(default)]
    pub approved: bool,
    /// Cancels its runs and puts its nodes back, as deleting it does. But it stays, so that it is not applied again.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self || !oldSelf", "message": "a cancel cannot be taken back"}]))]
    pub cancel: bool,
    /// Raise it to have an upgrade make a preflight or a validation again that has failed.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub retries: i32,
    #[serde(default)]
    pub blockers: Blockers,
    #[serde(default)]
    pub drain: Drain,
    #[serde(default)]
    pub hooks: Hooks,
    #[serde(default)]
    pub timeouts: Timeouts,
    /// The controller deletes the rollout and its NodeRuns this long after it has succeeded. Of one that was applied, it deletes only the NodeRuns.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutPace {
    /// How many nodes may be down at once, for whatever reason: N, or N% of the workers. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "share")]
    pub parallel: Option<Value>,
    /// How many workers may fail before no more are begun: N or N%. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "share")]
    pub max_failures: Option<Value>,
    /// So many workers go first. The others wait for the soak, or else for `approved`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub canary: Option<i32>,
    /// A duration, such as 15m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION_PATTERN))]
    pub soak: Option<String>,
    /// A label, or `zone`. The workers with one value of it are finished before the next are begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When a node may go down, such as `sat,sun 22:00-06:00 Europe/Berlin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blockers {
    /// A node is not begun while one of these pods runs on it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub pods: Vec<PodBlocker>,
    /// No node is begun while an alert fires that has all the labels of one of these maps. `{}` is any alert.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub alerts: Vec<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodBlocker {
    /// The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern("^[a-z0-9-]+$"))]
    pub namespace: Option<String>,
    #[schemars(schema_with = "label_selector")]
    pub selector: LabelSelector,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Or kstatus would take one for done that the controller has not seen yet.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct NodeRolloutStatus {
    pub observed_generation: Option<i64>,
    /// running, waiting, paused, cancelling, cancelled, succeeded or failed.
    pub state: Option<String>,
    /// What it waits for, or why it has failed.
    pub message: Option<String>,
    pub total: Option<i64>,
    pub succeeded: Option<i64>,
    pub in_flight: Option<i64>,
    pub failed: Option<i64>,
    /// Those that could not be done, and are as they were.
    pub skipped: Option<i64>,
    /// Some of those that are in flight, have failed or have been skipped.
    pub nodes: Option<Vec<NodeNote>>,
    pub trace_id: Option<String>,
    pub upgrade: Option<UpgradeStatus>,
    #[schemars(extend("format" = "date-time"))]
    pub ended: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeNote {
    pub name: String,
    pub stage: String,
    pub message: String,
}

impl NodeRollout {
    pub fn is_called_off(&self) -> bool {
        self.spec.cancel || self.metadata.deletion_timestamp.is_some()
    }

    /// That of its conditions.
    pub fn reason(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.conditions.first()?.reason)
    }

    pub fn awaits_the_canaries_approval(&self) -> bool {
        matches!(self.reason(), Some(AWAITING_APPROVAL | "Soaking"))
    }

    /// That is final. One that has failed goes on once fewer of its nodes have failed than it may bear.
    pub fn has_succeeded(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state.as_deref() == Some("succeeded"))
    }
}

pub(super) fn share(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^[0-9]+%?$", "minimum": 0})
}

pub(super) fn label_selector(_: &mut SchemaGenerator) -> Schema {
    let text = json_schema!({"type": "string", "maxLength": 317, "pattern": "^[A-Za-z0-9._/-]*$"});
    let expression = json_schema!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": text,
            "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            "values": {"type": "array", "items": text},
        },
    });
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": text},
            "matchExpressions": {"type": "array", "items": expression},
        },
    })
}
