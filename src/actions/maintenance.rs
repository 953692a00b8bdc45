//! The `maintenance.*` actions: the phases of the one procedure, as steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kubernetes::TIMEOUT;
use super::kubernetes::gate::{GateWith, gate};
use super::kubernetes::node::owner;
use super::{Action, Attempt};
use crate::cluster::Cluster;
use crate::cluster::drain::Overrides;
use crate::cluster::node::{Facts, Name};
use crate::engine::Failure;
use crate::gate::Terms;
use crate::gate::etcd::Route;
use crate::maintenance::{Baseline, Effects, Maintenance, Planned};
use crate::workflow::HumanDuration;

/// For the phases that no rule of the gate may stop.
fn on_the_way_back<'a>(node: Name, cluster: &'a Cluster<'a>, cx: &'a Attempt) -> Maintenance<'a> {
    Maintenance { gate: gate(cluster, Route::None, cx), terms: Terms::default(), node, run: owner(cx), drain: None }
}

pub struct Assess;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssessWith {
    node: Name,
    /// Its facts when the work was planned.
    planned: Planned,
    /// That of an upgrade. Without one the work is a reboot.
    #[serde(default)]
    version: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Assessment {
    is_due: bool,
    /// An earlier run, or an earlier try of this one, has left it cordoned.
    left_down: bool,
}

impl Action for Assess {
    const NAME: &'static str = "maintenance.assess";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Says whether a node still needs the work that was planned for it.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = AssessWith;
    type Output = Assessment;

    async fn run(AssessWith { node, planned, version }: AssessWith, cx: &Attempt) -> Result<Assessment, Failure> {
        let now = Facts::of(&cx.cluster().await?.node(&node).await?, &cx.host.facts);
        Ok(Assessment { is_due: planned.is_still_due(&now, &version), left_down: !now.cordoned_by.is_empty() })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TakeOutWith {
    /// What `kubernetes.lease` was given.
    gate: GateWith,
    /// `force`, `delete_emptydir_data` and `disable_eviction`.
    #[serde(default)]
    drain: Overrides,
}

impl TakeOutWith {
    fn open<'a>(self, cluster: &'a Cluster<'a>, cx: &'a Attempt) -> Result<Maintenance<'a>, Failure> {
        let node = self.gate.node.clone();
        let (gate, terms, run) = self.gate.open(cluster, cx)?;
        Ok(Maintenance { gate, terms, node, run, drain: Some(self.drain) })
    }
}

pub struct TakeOut;

impl Action for TakeOut {
    const NAME: &'static str = "maintenance.take_out";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Cordons and drains a node that the run has claimed, and notes how it is then.";
    const KEEPS_DEADLINE: bool = true;
    type With = TakeOutWith;
    type Output = Baseline;

    async fn run(with: TakeOutWith, cx: &Attempt) -> Result<Baseline, Failure> {
        // It has cordoned the node by the time that anything refuses.
        let taken_out = with.open(&cx.cluster().await?, cx)?.take_out().await;
        Ok(taken_out.map_err(Failure::after_acting)??)
    }
}

pub struct Check;

impl Action for Check {
    const NAME: &'static str = "maintenance.check";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless a node is still drained, and may still go down. It is for a guard.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = TakeOutWith;
    type Output = ();

    async fn run(with: TakeOutWith, cx: &Attempt) -> Result<(), Failure> {
        Ok(with.open(&cx.cluster().await?, cx)?.check().await??)
    }
}

pub struct Prove;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveWith {
    node: Name,
    /// What `maintenance.take_out` gave.
    before: Baseline,
    /// `rebooted`, `recreated` and `kubelet_version`.
    #[serde(default)]
    effects: Effects,
}

impl Action for Prove {
    const NAME: &'static str = "maintenance.prove";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until a node is well, by a status that is newer than the work.";
    const KEEPS_DEADLINE: bool = true;
    type With = ProveWith;
    type Output = ();

    async fn run(ProveWith { node, before, effects }: ProveWith, cx: &Attempt) -> Result<(), Failure> {
        on_the_way_back(node, &cx.cluster().await?, cx).prove(before, effects).await
    }
}

pub struct PutBack;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PutBackWith {
    node: Name,
    /// Also lift the cordon of an earlier run.
    #[serde(default)]
    takes_over: bool,
}

impl Action for PutBack {
    const NAME: &'static str = "maintenance.put_back";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Uncordons a node, and gives its Leases back.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = PutBackWith;
    type Output = ();

    async fn run(PutBackWith { node, takes_over }: PutBackWith, cx: &Attempt) -> Result<(), Failure> {
        on_the_way_back(node, &cx.cluster().await?, cx).put_back(takes_over).await
    }
}

pub struct LeaveDown;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaveDownWith {
    node: Name,
    reason: String,
}

impl Action for LeaveDown {
    const NAME: &'static str = "maintenance.leave_down";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Writes on a node why it stays cordoned, if it does.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = LeaveDownWith;
    type Output = ();

    async fn run(LeaveDownWith { node, reason }: LeaveDownWith, cx: &Attempt) -> Result<(), Failure> {
        on_the_way_back(node, &cx.cluster().await?, cx).leave_down(reason).await
    }
}
