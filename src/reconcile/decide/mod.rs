//! From the desired and the observed cluster to a phase and its operations, by CKE's rules in CKE's order.
//! Nothing here does I/O.

mod approval;
mod components;
mod etcd;
mod kubernetes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

pub use etcd::BOOTSTRAP;

use super::blueprint::Blueprints;
use super::file::{Desired, Node};
use super::observed::{LAYOUT, Machine, Observed, Owner};
use super::operation::{Blocked, Decision, Operation, Phase, Work};
use crate::cluster::some_of;
use crate::engine::Failure;
use crate::workflow::{ExitCode, Share};

/// Bounds the size of one run.
const TARGETS_MAX: usize = 200;

/// What the operator allows, and what has been tried in vain.
pub struct Allowances {
    pub adopts: bool,
    /// How many nodes restart a component at once.
    pub batch: Share,
    pub approved: BTreeSet<String>,
    /// Why not to try yet, by an operation's name and one of its targets.
    pub resting: HashMap<(String, String), String>,
}

/// A declared node that has answered.
#[derive(Clone, Copy)]
struct ReachedNode<'a> {
    node: &'a Node,
    machine: &'a Machine,
}

struct Decider<'a> {
    desired: &'a Desired,
    observed: &'a Observed,
    allowances: &'a Allowances,
    blueprints: Blueprints<'a>,
    places: Vec<ReachedNode<'a>>,
    /// The names of the control-plane nodes that have not answered.
    away: Vec<String>,
    operations: Vec<Operation>,
    /// The targets, by what, why and whether it may pass.
    blocked: BTreeMap<(String, String, bool), Vec<String>>,
    needs_approval: Vec<String>,
}

pub fn decide(desired: &Desired, observed: &Observed, allowances: &Allowances) -> Result<Decision, Failure> {
    let (places, away, operations, blocked, needs_approval) = Default::default();
    let blueprints = Blueprints::new(desired);
    let mut decider =
        Decider { desired, observed, allowances, blueprints, places, away, operations, blocked, needs_approval };
    decider.take_roll();
    let phase = decider.phase()?;
    let Decider { operations, blocked, needs_approval, .. } = decider;
    let blocked =
        blocked.into_iter().map(|((what, reason, may_pass), targets)| Blocked { what, targets, reason, may_pass });
    Ok(Decision { phase, operations, blocked: blocked.collect(), needs_approval })
}

impl<'a> Decider<'a> {
    fn take_roll(&mut self) {
        for node in &self.desired.nodes {
            match self.observed.machines.get(&node.address).map_or(Err("it has not been looked at"), |seen| seen.get())
            {
                Ok(machine) => self.places.push(ReachedNode { node, machine }),
                Err(cause) => {
                    self.away.extend(node.control_plane.then(|| node.name()));
                    self.block("everything on", node.name(), format!("it is unreachable: {cause}"));
                }
            }
        }
    }

    /// The first rule that has an operation wins. One whose work is all blocked stops the later ones only if they need it.
    fn phase(&mut self) -> Result<Phase, Failure> {
        if let Some(phase) = self.upgrade()? {
            return Ok(phase);
        }
        let founding = self.founding();
        // The proxies would be turned away from a control plane that may still hold the cluster.
        if !founding.as_ref().is_some_and(etcd::Founding::is_in_doubt) && self.has_work(Self::proxies) {
            return Ok(Phase::Rivers);
        }
        if let Some(founding) = founding {
            return Ok(self.found_etcd(founding));
        }
        if self.has_work(Self::start_etcd) {
            return Ok(Phase::EtcdStart);
        }
        if let Err(cause) = self.healthy_etcd() {
            if self.has_work(Self::mend_etcd) {
                return Ok(Phase::EtcdStart);
            }
            self.propose("etcd-wait-cluster", "etcd", cause, Work::AwaitEtcd);
            return Ok(Phase::EtcdWait);
        }
        if self.has_work(Self::start_kubernetes) {
            return Ok(Phase::K8sStart);
        }
        if self.has_work(Self::maintain_etcd) {
            return Ok(Phase::EtcdMaintain);
        }
        if !self.maintain_kubernetes()? || !self.operations.is_empty() {
            return Ok(Phase::K8sMaintain);
        }
        Ok(if self.has_work(Self::stop_control_plane) { Phase::StopControlPlane } else { Phase::Completed })
    }

    fn has_work(&mut self, rule: fn(&mut Self)) -> bool {
        rule(self);
        !self.operations.is_empty()
    }

    fn upgrade(&mut self) -> Result<Option<Phase>, Failure> {
        let (mut old, mut strangers) = (Vec::new(), Vec::new());
        for place @ ReachedNode { node, machine } in &self.places {
            match &machine.owner {
                Owner::Nobody | Owner::Us { layout: LAYOUT } => continue,
                Owner::Us { layout: 1 } => {}
                Owner::Us { layout } => {
                    let message = format!(
                        "{} has the layout {layout}, which this nodesaga does not know; use a newer one",
                        node.name()
                    );
                    return Err(Failure::permanent(message).named(ExitCode::FOREIGN_CLUSTER));
                }
                Owner::Other(sign) => strangers.push(format!("{} ({sign})", node.name())),
            }
            old.push((*place, "was set up by something else, or by an older nodesaga".to_owned()));
        }
        if !strangers.is_empty() && !self.allowances.adopts {
            let message = format!(
                "these were not set up from this state folder: {}. Check the addresses and --state-dir, or give --adopt",
                some_of(strangers)
            );
            return Err(Failure::permanent(message).named(ExitCode::FOREIGN_CLUSTER));
        }
        if old.is_empty() {
            return Ok(None);
        }
        // With other authorities the first restart would cut a member off, and another etcd's data would be wiped.
        let mut with_data = old
            .iter()
            .filter(|(place, _)| place.machine.has_etcd_data && matches!(place.machine.owner, Owner::Other(_)));
        let unproven = with_data.find_map(|(ReachedNode { node, .. }, _)| match self.healthy_etcd() {
            Ok(members) if etcd::member_at(members, node.address).is_some() => None,
            Ok(_) => Some(format!("{} has the data of some etcd, and is no member of this one", node.name())),
            Err(cause) => Some(format!("its etcd has to answer to the authorities of --pki: {cause}")),
        });
        if let Some(cause) = self.who_is_away().or(unproven) {
            self.block("upgrade", "", cause);
            return Ok(Some(Phase::UpgradeAborted));
        }
        self.propose_for("upgrade", old, |nodes| Work::Stamp { nodes });
        Ok(Some(Phase::Upgrade))
    }

    fn who_is_away(&self) -> Option<String> {
        (!self.away.is_empty())
            .then(|| format!("it needs every control-plane node, and so {}", some_of(self.away.clone())))
    }

    fn block(&mut self, what: &str, target: impl Into<String>, reason: impl Into<String>) {
        self.withhold(what, target.into(), reason.into(), false);
    }

    fn postpone(&mut self, what: &str, target: impl Into<String>, reason: impl Into<String>) {
        self.withhold(what, target.into(), reason.into(), true);
    }

    fn withhold(&mut self, what: &str, target: String, reason: String, may_pass: bool) {
        self.blocked
            .entry((what.to_owned(), reason, may_pass))
            .or_default()
            .extend(Some(target).filter(|one| !one.is_empty()));
    }

    /// Notes it as blocked if it is.
    fn is_resting(&mut self, name: &str, target: &str) -> bool {
        let reason = self.allowances.resting.get(&(name.to_owned(), target.to_owned()));
        reason.inspect(|&reason| self.block(name, target, reason)).is_some()
    }

    fn propose(&mut self, name: &str, target: &str, reason: impl Into<String>, work: Work) {
        if !self.is_resting(name, target) {
            self.operations.push(Operation {
                name: name.to_owned(),
                targets: vec![target.to_owned()],
                reason: reason.into(),
                work,
            });
        }
    }

    /// One operation for these nodes, each with its reason. The others are left for a later decision.
    fn propose_for(
        &mut self,
        name: &str,
        mut due: Vec<(ReachedNode<'a>, String)>,
        work: impl FnOnce(Vec<IpAddr>) -> Work,
    ) {
        due.retain(|(place, _)| !self.is_resting(name, &place.node.name()));
        due.truncate(TARGETS_MAX);
        if !due.is_empty() {
            let reasons: BTreeSet<String> = due.iter().map(|(_, reason)| reason.clone()).collect();
            let (targets, nodes) = due.iter().map(|(place, _)| (place.node.name(), place.node.address)).unzip();
            self.operations.push(Operation {
                name: name.to_owned(),
                targets,
                reason: some_of(reasons),
                work: work(nodes),
            });
        }
    }
}
