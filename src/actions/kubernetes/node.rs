//! The actions that change a Node or wait for one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::TIMEOUT;
use super::read::NodeWith;
use crate::actions::{Action, Attempt, Changed};
use crate::cluster::node::{ControlPlanePod, Facts, Name, Owner, Wanted};
use crate::engine::Failure;
use crate::workflow::HumanDuration;

/// A cordon and a Lease belong to the run at the top of the calls, so that a retry's new child finds them its own.
pub fn owner(cx: &Attempt) -> String {
    cx.identity.root.to_string()
}

pub struct Cordon;

impl Action for Cordon {
    const NAME: &'static str = "kubernetes.cordon";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Cordons a node in this run's name.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = NodeWith;
    type Output = Changed;

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<Changed, Failure> {
        cx.cluster().await?.cordon(&node, &owner(cx)).await.map(Changed::from)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UncordonWith {
    node: Name,
    /// Also if it is not this run's.
    #[serde(default)]
    force: bool,
}

pub struct Uncordon;

impl Action for Uncordon {
    const NAME: &'static str = "kubernetes.uncordon";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Lifts this run's cordon.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = UncordonWith;
    type Output = Changed;

    async fn run(with: UncordonWith, cx: &Attempt) -> Result<Changed, Failure> {
        let run = owner(cx);
        let whose = if with.force { Owner::Anyone } else { Owner::Run(&run) };
        cx.cluster().await?.uncordon(&with.node, whose).await.map(Changed::from)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MetadataWith {
    node: Name,
    /// Null removes a key.
    set: BTreeMap<String, Option<String>>,
    /// A Node that is gone, or has been replaced, is no error.
    #[serde(default)]
    if_present: bool,
}

impl MetadataWith {
    async fn apply(self, field: &str, cx: &Attempt) -> Result<Changed, Failure> {
        cx.cluster().await?.set_metadata(&self.node, self.if_present, field, &self.set).await.map(Changed::from)
    }
}

pub struct Label;

impl Action for Label {
    const NAME: &'static str = "kubernetes.label";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Sets labels of a node; null removes one.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = MetadataWith;
    type Output = Changed;

    async fn run(with: MetadataWith, cx: &Attempt) -> Result<Changed, Failure> {
        with.apply("labels", cx).await
    }
}

pub struct Annotate;

impl Action for Annotate {
    const NAME: &'static str = "kubernetes.annotate";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Sets annotations of a node; null removes one.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = MetadataWith;
    type Output = Changed;

    async fn run(with: MetadataWith, cx: &Attempt) -> Result<Changed, Failure> {
        with.apply("annotations", cx).await
    }
}

pub struct Taint;

#[derive(Debug, Deserialize, JsonSchema)]
enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaintWith {
    node: Name,
    key: String,
    value: Option<String>,
    effect: Effect,
    #[serde(default)]
    remove: bool,
    /// A Node that is gone, or has been replaced, is no error.
    #[serde(default)]
    if_present: bool,
}

impl Action for Taint {
    const NAME: &'static str = "kubernetes.taint";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Adds or removes a taint.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = TaintWith;
    type Output = Changed;

    async fn run(with: TaintWith, cx: &Attempt) -> Result<Changed, Failure> {
        let TaintWith { node, key, value, effect, remove, if_present } = with;
        let value = value.filter(|value| !value.is_empty());
        let taint = k8s_openapi::api::core::v1::Taint { key, value, effect: format!("{effect:?}"), time_added: None };
        cx.cluster().await?.set_taint(&node, if_present, taint, !remove).await.map(Changed::from)
    }
}

pub struct Delete;

impl Action for Delete {
    const NAME: &'static str = "kubernetes.delete_node";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Deletes a Node, and waits until its finalizers have let it go.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = NodeWith;
    type Output = Changed;

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<Changed, Failure> {
        cx.cluster().await?.delete_node(&node).await.map(Changed::from)
    }
}

pub struct Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitWith {
    node: Name,
    #[serde(default = "crate::workflow::document::yes")]
    ready: bool,
    /// The boot id from before a reboot.
    boot_id_other_than: Option<String>,
    kubelet_version: Option<String>,
    /// Also wait for a heartbeat, since a node stays Ready for a while after its kubelet has stopped.
    #[serde(default)]
    heartbeat: bool,
    /// A new Node of that name will do, and is the run's from then on.
    #[serde(default)]
    may_be_replaced: bool,
    /// What `kubernetes.control_plane_pods` gave before the work. Each has to be back, and after a reboot started anew.
    #[serde(default)]
    control_plane: Vec<ControlPlanePod>,
}

impl Action for Wait {
    const NAME: &'static str = "kubernetes.wait_for_node";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Waits until one status of a node meets every condition, and its control-plane pods are Ready.";
    const KEEPS_DEADLINE: bool = true;
    type With = WaitWith;
    type Output = Facts;

    async fn run(with: WaitWith, cx: &Attempt) -> Result<Facts, Failure> {
        let WaitWith { node, ready, boot_id_other_than, kubelet_version, heartbeat, may_be_replaced, control_plane } =
            with;
        // The work may have changed their images.
        let control_plane =
            control_plane.into_iter().map(|pod| ControlPlanePod { image: String::new(), ..pod }).collect();
        let wanted = Wanted {
            ready,
            boot_id_other_than,
            kubelet_version,
            heartbeat,
            may_be_replaced,
            control_plane,
            ..Wanted::default()
        };
        Ok(Facts::of(&cx.cluster().await?.wait_for_node(&node, &wanted).await?, &cx.host.facts))
    }
}
