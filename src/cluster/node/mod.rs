//! Reading and changing a Node. Each change goes to the Node that the run began with, or to none.

mod control_plane;
mod cordon;
mod facts;
mod marks;
mod out_of_service;
mod resident;
mod states;
mod wait;

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub use control_plane::ControlPlanePod;
pub use cordon::{Owner, REASON, cordoned_by, is_cordoned, is_left_down};
pub use facts::{
    EPISODE_PREFIX, Facts, NOT_UP, advice_if_dead, check_group_label, condition_status, control_plane_roles,
    down_since, group_label, has_control_plane_role, is_being_deleted, is_new, is_only_just_down, is_ready, is_silent,
    is_up, is_virtual, slim_node,
};
pub use marks::{is_excluded_from_remediation, is_marked_by, marked_by};
pub use resident::ResidentPod;
pub use states::NodeState;
pub(super) use states::NodeWatch;
pub use wait::{Wanted, is_version};

use super::Cluster;
use super::api::PAGE_NODES;
use super::watch_cache::{WatchCache, named};
use crate::engine::Failure;
use crate::workflow::ExitCode;

/// The name of a Node.
// It is safe in a URL, a selector and a file's name.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(format!(
                "`{name:.80}` cannot be a Node's name, which has lower-case letters, digits, `-` and `.`"
            ));
        }
        Ok(Self(name))
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why the Node that a run knows is not there.
pub enum Absence {
    Gone,
    Replaced,
}

impl Absence {
    pub fn failure(self, name: &Name) -> Failure {
        let (message, code) = match self {
            Self::Gone => {
                (format!("there is no Node `{name}`; check the name and the context"), ExitCode::NODE_NOT_FOUND)
            }
            Self::Replaced => (
                format!("the Node `{name}` is a new one, not the one that the run began with"),
                ExitCode::NODE_REPLACED,
            ),
        };
        Failure::permanent(message).named(code).before_acting()
    }
}

fn taints_of(node: &Node) -> Vec<Taint> {
    node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default()
}

/// By Kubernetes' rule, in which an empty key or effect stands for any.
pub fn tolerates(pod: &Pod, taint: &Taint) -> bool {
    let covers =
        |written: &Option<String>, of_taint: &str| written.as_deref().is_none_or(|it| ["", of_taint].contains(&it));
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(|toleration| {
        let has_its_value =
            toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
        covers(&toleration.key, &taint.key)
            && covers(&toleration.effect, &taint.effect)
            && (toleration.operator.as_deref() == Some("Exists") || has_its_value)
    })
}

impl Cluster<'_> {
    pub async fn look_for_node(&self, name: &Name) -> Result<Result<Node, Absence>, Failure> {
        let found = self.call_or(&[404], async |client| Api::<Node>::all(client).get(&name.0).await).await?;
        self.recognise(name, found)
    }

    fn recognise(&self, name: &Name, found: Option<Node>) -> Result<Result<Node, Absence>, Failure> {
        let Some(node) = found else { return Ok(Err(Absence::Gone)) };
        let uid = node.uid().unwrap_or_default();
        Ok(if self.session.store.node_uid(&name.0, &uid)? == uid { Ok(node) } else { Err(Absence::Replaced) })
    }

    pub async fn node(&self, name: &Name) -> Result<Node, Failure> {
        self.look_for_node(name).await?.map_err(|absence| absence.failure(name))
    }

    /// `None` if it has been deleted, and no other has taken its name.
    pub async fn node_unless_gone(&self, name: &Name) -> Result<Option<Node>, Failure> {
        match self.look_for_node(name).await? {
            Err(Absence::Gone) => Ok(None),
            found => found.map(Some).map_err(|absence| absence.failure(name)),
        }
    }

    /// The UID by which the run knows the Node, if it has read it.
    pub fn known_uid(&self, name: &Name) -> Result<Option<String>, Failure> {
        self.session.store.known_node_uid(&name.0)
    }

    pub async fn nodes(&self, selector: &str) -> Result<Vec<Node>, Failure> {
        self.nodes_as(selector, |node| node).await
    }

    /// Without their lists of images, which are most of a Node.
    pub async fn nodes_as<T>(&self, selector: &str, mut keep: impl FnMut(Node) -> T) -> Result<Vec<T>, Failure> {
        let keep = |mut node: Node| {
            node.status.iter_mut().for_each(|status| status.images = None);
            keep(node)
        };
        self.list_as(Api::all, ListParams::default().labels(selector).limit(PAGE_NODES), keep).await
    }

    /// With `labels` false they are [brief](Facts::brief).
    pub async fn node_facts(
        &self,
        selector: &str,
        labels: bool,
        host: &crate::host::Facts,
    ) -> Result<Vec<Facts>, Failure> {
        self.nodes_as(selector, |node| if labels { Facts::of(&node, host) } else { Facts::of(&node, host).brief(&[]) })
            .await
    }

    /// Of all Nodes, with no annotations and only these labels. Those can be most of the memory that thousands take.
    pub async fn brief_facts(&self, labels: &[&str], host: &crate::host::Facts) -> Result<Vec<Facts>, Failure> {
        self.nodes_as("", |node| Facts::of(&node, host).brief(labels)).await
    }

    pub(super) fn watch_node(&self, name: &Name) -> WatchCache<'_, Node> {
        WatchCache::new(self, Api::all, named(&name.0)).trimmed(cordon::drop_managed_fields)
    }

    /// Sends the merge patch that `plan` makes for the Node as it is, if any. Returns whether it did.
    async fn edit(
        &self,
        name: &Name,
        if_present: bool,
        plan: impl Fn(&Node) -> Option<Value>,
    ) -> Result<bool, Failure> {
        loop {
            let node = match self.look_for_node(name).await? {
                Err(_) if if_present => return Ok(false),
                found => found.map_err(|absence| absence.failure(name).after_acting())?,
            };
            let Some(patch) = plan(&node) else { return Ok(false) };
            if self.patch_as_read(Api::all, &node, patch).await?.is_some() {
                return Ok(true);
            }
        }
    }

    /// `field` is `labels` or `annotations`. `None` removes a key.
    pub async fn set_metadata(
        &self,
        name: &Name,
        if_present: bool,
        field: &str,
        entries: &std::collections::BTreeMap<String, Option<String>>,
    ) -> Result<bool, Failure> {
        let plan = |node: &Node| {
            let present = if field == "labels" { node.labels() } else { node.annotations() };
            let differs = entries.iter().any(|(key, value)| present.get(key) != value.as_ref());
            differs.then(|| json!({"metadata": {field: entries}}))
        };
        self.edit(name, if_present, plan).await
    }

    /// Replaces the taint of that key and effect, or removes it.
    pub async fn set_taint(&self, name: &Name, if_present: bool, taint: Taint, wanted: bool) -> Result<bool, Failure> {
        let plan = |node: &Node| {
            let (same, mut kept): (Vec<_>, Vec<_>) =
                taints_of(node).into_iter().partition(|other| other.key == taint.key && other.effect == taint.effect);
            let is_so = if wanted { same.iter().any(|other| other.value == taint.value) } else { same.is_empty() };
            kept.extend(wanted.then(|| taint.clone()));
            (!is_so).then(|| json!({"spec": {"taints": kept}}))
        };
        self.edit(name, if_present, plan).await
    }

    /// Returns once its finalizers have let it go. Returns whether it was there.
    pub async fn delete_node(&self, name: &Name) -> Result<bool, Failure> {
        let Some(node) = self.node_unless_gone(name).await? else { return Ok(false) };
        self.delete_as_read(Api::all, &node).await?;
        let mut watch_cache = self.watch_node(name);
        loop {
            watch_cache.changed().await?;
            match self.recognise(name, watch_cache.iter().next().cloned())? {
                Ok(node) => {
                    let what = format!("the finalizers of Node {name}: {}", node.finalizers().join(", "));
                    self.observer.held_up(ExitCode::NODE_NOT_READY, what);
                }
                Err(Absence::Gone) => return Ok(true),
                Err(absence) => return Err(absence.failure(name).after_acting()),
            }
        }
    }
}
