//! The `maintenance.*` actions: the phases of the one procedure, as steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kubernetes::TIMEOUT;
use super::kubernetes::gate::{GateWith, gate};
use super::kubernetes::node::owner;
use super::kubernetes::read::NodeWith;
use super::{Action, Attempt};
use crate::cluster::Cluster;
use crate::cluster::drain::Overrides;
use crate::cluster::node::{Facts, Name, Owner};
use crate::engine::Failure;
use crate::gate::etcd::Route;
use crate::gate::{Refusal, Terms};
use crate::limits::DURATION_MAX;
use crate::maintenance::{Baseline, Effects, Maintenance, Planned, refused_pods};
use crate::workflow::{ExitCode, HumanDuration};

use crate::cluster::node::NOT_UP;

/// For the phases that no rule of the gate may stop.
fn without_terms<'a>(node: Name, cluster: &'a Cluster<'a>, cx: &'a Attempt) -> Maintenance<'a> {
    let gate = gate(cluster, Route::None, cx);
    Maintenance {
        gate,
        config: &cx.config,
        terms: Terms::default(),
        node,
        run: owner(cx),
        title: title(cx),
        drain: None,
    }
}

fn title(cx: &Attempt) -> String {
    format!("run {} on {}", cx.identity.root, cx.host.facts.name)
}

/// Whatever the gate objects to, the node has not failed, and can wait for its turn again.
fn closed(refusal: Refusal) -> Failure {
    Failure::new(refusal.reason).named(ExitCode::GATE_CLOSED)
}

/// It is down, and not because a run has left it so. A rollout skips it.
pub(super) fn is_dead(node: &Facts) -> bool {
    !node.is_up && node.cordoned_by.is_empty()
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
    /// As for `maintenance.take_out`.
    #[serde(default)]
    drain: Overrides,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Assessment {
    /// It still needs the work, and nothing is in the way.
    goes: bool,
    /// What is in the way of one that needs it.
    obstacle: String,
    /// An earlier run, or an earlier try of this one, has left it cordoned.
    left_down: bool,
}

impl Action for Assess {
    const NAME: &'static str = "maintenance.assess";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Says whether a node still needs the work that was planned for it, and can take it.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = AssessWith;
    type Output = Assessment;

    async fn run(
        AssessWith { node, planned, version, drain }: AssessWith,
        cx: &Attempt,
    ) -> Result<Assessment, Failure> {
        let cluster = cx.cluster().await?;
        let found = cluster.look_for_node(&node).await?.ok().map(|found| Facts::of(&found, &cx.host.facts));
        let Some(now) = found.filter(|now| planned.is_still_due(now, &version)) else {
            return Ok(Assessment::default());
        };
        let left_down = !now.cordoned_by.is_empty();
        let obstacle = match is_dead(&now) {
            true => NOT_UP.to_owned(),
            false => refused_pods(&cluster, &node, drain).await?.unwrap_or_default(),
        };
        Ok(Assessment { goes: obstacle.is_empty(), obstacle, left_down })
    }
}

pub struct Mark;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkWith {
    node: Name,
    /// Also take it out of external load balancers.
    #[serde(default = "crate::workflow::document::yes")]
    load_balancers: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Marked {
    /// Load balancers need time to stop sending to it.
    was_load_balanced: bool,
}

impl Action for Mark {
    const NAME: &'static str = "maintenance.mark";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Tells autoscalers, health checkers and load balancers that a node goes down on purpose.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = MarkWith;
    type Output = Marked;

    async fn run(MarkWith { node, load_balancers }: MarkWith, cx: &Attempt) -> Result<Marked, Failure> {
        let marked = without_terms(node, &cx.cluster().await?, cx).mark(load_balancers).await;
        Ok(Marked { was_load_balanced: marked.map_err(Failure::after_acting)? })
    }
}

pub struct Unmark;

impl Action for Unmark {
    const NAME: &'static str = "maintenance.unmark";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Removes exactly the marks that this run has added.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = NodeWith;
    type Output = ();

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<(), Failure> {
        without_terms(node, &cx.cluster().await?, cx).unmark(false).await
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
        Ok(Maintenance { gate, config: &cx.config, terms, node, run, title: title(cx), drain: Some(self.drain) })
    }
}

pub struct TakeOut;

impl Action for TakeOut {
    const NAME: &'static str = "maintenance.take_out";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Cordons and drains a node that the run has claimed, waits for its volumes, and notes how it is then.";
    const KEEPS_DEADLINE: bool = true;
    type With = TakeOutWith;
    type Output = Baseline;

    async fn run(with: TakeOutWith, cx: &Attempt) -> Result<Baseline, Failure> {
        // It has cordoned the node by the time that anything refuses.
        let taken_out = with.open(&cx.cluster().await?, cx)?.take_out().await;
        taken_out.map_err(Failure::after_acting)?.map_err(closed)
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
        with.open(&cx.cluster().await?, cx)?.check().await?.map_err(closed)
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
    /// A Node that is gone, or has been replaced, is no error.
    #[serde(default)]
    if_present: bool,
}

impl Action for Prove {
    const NAME: &'static str = "maintenance.prove";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until a node is well, by a status that is newer than the work.";
    const KEEPS_DEADLINE: bool = true;
    type With = ProveWith;
    type Output = ();

    async fn run(ProveWith { node, before, effects, if_present }: ProveWith, cx: &Attempt) -> Result<(), Failure> {
        let cluster = cx.cluster().await?;
        match without_terms(node.clone(), &cluster, cx).prove(before, effects).await {
            Err(_) if if_present && cluster.look_for_node(&node).await?.is_err() => Ok(()),
            proved => proved,
        }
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
    /// Lift the cordon and the marks of any run, even one that still holds the node.
    #[serde(default)]
    force: bool,
}

impl Action for PutBack {
    const NAME: &'static str = "maintenance.put_back";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Uncordons a node and removes its marks. Its Leases stay.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = PutBackWith;
    type Output = ();

    async fn run(PutBackWith { node, takes_over, force }: PutBackWith, cx: &Attempt) -> Result<(), Failure> {
        let cluster = cx.cluster().await?;
        if !force {
            return without_terms(node, &cluster, cx).put_back(takes_over).await;
        }
        cluster.uncordon(&node, Owner::AnyRun).await?;
        without_terms(node, &cluster, cx).unmark(true).await
    }
}

pub struct Settle;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettleWith {
    node: Name,
    /// How long it has to stay up.
    #[serde(rename = "for")]
    time: HumanDuration,
    /// What `maintenance.take_out` gave.
    before: Baseline,
    #[serde(default)]
    rebooted: bool,
    /// How long its pods may take to be Ready after that.
    pods_within: HumanDuration,
}

impl Action for Settle {
    const NAME: &'static str = "maintenance.settle";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless a node that has been put back stays well for a while.";
    const TIMEOUT: HumanDuration = HumanDuration(DURATION_MAX);
    type With = SettleWith;
    type Output = ();

    async fn run(
        SettleWith { node, time, before, rebooted, pods_within }: SettleWith,
        cx: &Attempt,
    ) -> Result<(), Failure> {
        let settle = async {
            let cluster = cx.cluster().await?;
            let maintenance = without_terms(node, &cluster, cx);
            maintenance.settle(time.0).await?;
            maintenance.prove_again(&before, rebooted).await
        };
        tokio::time::timeout(time.0 + pods_within.0, settle).await.map_err(|_| cx.timed_out(pods_within))?
    }
}

pub struct LeaveDown;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaveDownWith {
    node: Name,
    /// It is written after the id of the run at the top of the calls, which is the one to retry.
    reason: String,
}

impl Action for LeaveDown {
    const NAME: &'static str = "maintenance.leave_down";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Lets go of a node after a failure. One that is still cordoned keeps its Leases, and says why.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = LeaveDownWith;
    type Output = ();

    async fn run(LeaveDownWith { node, reason }: LeaveDownWith, cx: &Attempt) -> Result<(), Failure> {
        without_terms(node, &cx.cluster().await?, cx).leave(format!("{}: {reason}", title(cx))).await
    }
}
