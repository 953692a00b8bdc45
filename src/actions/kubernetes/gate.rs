//! `kubernetes.lease`, `kubernetes.check_gate` and `kubernetes.release`: the gate, as steps.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TIMEOUT;
use super::node::{LetGoWith, owner};
use crate::actions::etcd::MemberWith;
use crate::actions::{Action, Attempt};
use crate::cluster::lease::Holder;
use crate::cluster::node::Name;
use crate::engine::{Failure, Verdict};
use crate::gate::{Gate, RunLimit};
use crate::journal::Journal;
use crate::workflow::HumanDuration;

const PROMETHEUS: &str = "NODESAGA_PROMETHEUS";

pub struct Lease;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseWith {
    node: Name,
    /// The nodes that `max_unavailable` counts, as for `kubectl -l`. The default is all.
    #[serde(default)]
    selector: String,
    /// How many of those any runs may have down at once, this one among them.
    #[serde(default = "one")]
    max_unavailable: NonZeroU16,
}

fn one() -> NonZeroU16 {
    NonZeroU16::MIN
}

#[derive(Serialize, JsonSchema)]
pub struct Leases {
    leases: Vec<String>,
}

/// Whoever starts a new run on a node that an old one has left down means to take its place.
async fn has_failed_here(run: &str, cx: &Attempt) -> bool {
    let (Ok(id), Ok(Some(journal))) = (run.parse(), Journal::read(&cx.state).await) else { return false };
    let ending = journal.run(id).await.ok().and_then(|row| row.ending);
    journal.close().await;
    ending.is_some_and(|ending| ending.state != Verdict::Succeeded)
}

impl Action for Lease {
    const NAME: &'static str = "kubernetes.lease";
    const ABOUT: &'static str = "Waits until every budget lets a node go down, and takes its Leases.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(30);
    type With = LeaseWith;
    type Output = Leases;

    async fn run(with: LeaseWith, cx: &Attempt) -> Result<Leases, Failure> {
        let (cluster, holder) = (cx.cluster().await?, Holder { run: owner(cx), host: cx.host.facts.name.clone() });
        cluster.inherit_leases(&with.node, &holder, async |run| has_failed_here(run, cx).await).await?;
        let (limit, prometheus) = (
            RunLimit { selector: with.selector, parallel: with.max_unavailable.get().into() },
            cx.config.variables().remove(PROMETHEUS),
        );
        let gate = Gate { cluster: &cluster, host: &cx.host, prometheus: prometheus.as_deref() };
        Ok(Leases { leases: gate.claim(&with.node, &holder, &limit).await? })
    }
}

pub struct Check;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckWith {
    node: Name,
    /// The `etcd` and the `member` of the node. Once that has been removed, it is too late to refuse.
    unless_removed: Option<MemberWith>,
}

impl Action for Check {
    const NAME: &'static str = "kubernetes.check_gate";
    const ABOUT: &'static str = "Fails unless every NodeBudget still lets a node go down. It is for a guard.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = CheckWith;
    type Output = ();

    async fn run(CheckWith { node, unless_removed }: CheckWith, cx: &Attempt) -> Result<(), Failure> {
        let (cluster, prometheus) = (cx.cluster().await?, cx.config.variables().remove(PROMETHEUS));
        let gate = Gate { cluster: &cluster, host: &cx.host, prometheus: prometheus.as_deref() };
        let Err(refusal) = gate.check(&node, &owner(cx)).await? else { return Ok(()) };
        if let Some(member) = unless_removed
            && member.has_left(cx).await?
        {
            return Ok(());
        }
        Err(Failure::new(refusal.reason).named(refusal.code))
    }
}

pub struct Release;

impl Action for Release {
    const NAME: &'static str = "kubernetes.release";
    const ABOUT: &'static str = "Gives a node's Leases back.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = LetGoWith;
    type Output = Leases;

    async fn run(with: LetGoWith, cx: &Attempt) -> Result<Leases, Failure> {
        Ok(Leases { leases: cx.cluster().await?.release_leases(&with.node, with.owner(cx).as_deref()).await? })
    }
}
