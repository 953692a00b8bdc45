//! Whether a node may go down now. Nothing here does I/O.

use std::collections::{BTreeSet, HashSet};

use kube::core::SelectorExt;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Rules};
use super::selector;
use crate::cluster::etcd::quorum;
pub use crate::cluster::node::NodeState;
use crate::cluster::node::{Facts, check_group_label};
use crate::cluster::resources::PodBlocker;
use crate::cluster::servers::{Server, check_is_not_the_last};
use crate::cluster::some_of;
use crate::engine::{Failure, Timestamp};
use crate::workflow::{ExitCode, Schedule, Share};

impl NodeState {
    /// For whatever reason. `claimed` has the UIDs of the nodes that runs hold.
    fn is_down(&self, claimed: &HashSet<&str>) -> bool {
        self.is_broken || self.is_cordoned || claimed.contains(&*self.uid)
    }
}

/// A run's own `parallel`: how many of the nodes that it selects may be claimed at once, by any run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunLimit {
    /// As for `kubectl -l`.
    pub selector: String,
    pub parallel: u32,
}

impl Default for RunLimit {
    fn default() -> Self {
        Self { selector: String::new(), parallel: 1 }
    }
}

/// What counts against a run's own limit.
#[derive(Default)]
pub enum Counted {
    /// The nodes that runs hold, or have left down.
    #[default]
    Claims,
    /// The nodes that runs hold. The run counts the others by itself.
    LiveClaims,
    /// Every node that it selects and that is down. Those that are named were down before it began.
    DownNodes(Vec<String>),
}

/// How many nodes a run may have down. Nodes that are down through no fault of its own slow it, but do not stop it.
pub fn slots_beside(excused: usize, parallel: u32) -> usize {
    (parallel as usize).saturating_sub(excused).max(1)
}

/// What a run means to do to a node, and the rules that it adds of its own. None of them loosens a budget.
#[derive(Default)]
pub struct Terms {
    pub limit: RunLimit,
    pub counted: Counted,
    pub schedule: Schedule,
    pub pod_blockers: Vec<PodBlocker>,
    /// The node is not going to come back.
    pub for_good: bool,
    /// Its machine is known to be dead.
    pub unreachable: bool,
}

/// A run has the right to take a node down, or has it down.
#[derive(Debug, Clone)]
pub struct Claim {
    pub node: NodeState,
    /// Who holds it, in words.
    pub holder: String,
    /// It binds the other runs for as long as the claim lasts.
    pub limit: Option<RunLimit>,
    /// Its run has ended.
    pub is_abandoned: bool,
}

/// A budget, and how things stand with the nodes that it selects.
pub struct BudgetState {
    pub budget: Budget,
    pub nodes: Vec<NodeState>,
    /// The UID of each node that has been taken down within the time of its rate.
    pub lately_taken: BTreeSet<String>,
    /// What one of its blockers says.
    pub blocker: Option<String>,
}

/// The control plane, for one of its nodes.
pub struct ControlPlane {
    pub node: Facts,
    pub others: Vec<Facts>,
    pub api_servers: Vec<Server>,
    /// That of another of its nodes.
    pub claim: Option<Claim>,
    /// etcd's members are going to be asked. Otherwise their Nodes have to stand for them.
    pub asks_etcd: bool,
}

/// The cluster, as far as it bears on one node.
#[derive(Default)]
pub struct ClusterState {
    /// Those of other nodes.
    pub claims: Vec<Claim>,
    /// Those that select the node.
    pub budgets: Vec<BudgetState>,
    /// Those that the run selects, if it counts them.
    pub selected: Vec<NodeState>,
    /// What one of the run's own blockers says.
    pub blocker: Option<String>,
    /// `None` for a worker.
    pub control_plane: Option<ControlPlane>,
    pub now: Timestamp,
}

/// What the gate is asked.
pub struct Request<'a> {
    pub node: &'a NodeState,
    pub run: &'a str,
    pub terms: &'a Terms,
    /// The run has the node's Leases, and asks again just before it acts.
    pub is_claimed: bool,
}

/// Why a node may not go down now.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub code: ExitCode,
    pub reason: String,
    /// The name and the UID of a node whose claim stands in the way.
    pub claimed: Option<(String, String)>,
}

impl Refusal {
    pub(super) fn new(code: ExitCode, reason: String) -> Self {
        Self { code, reason, claimed: None }
    }

    /// Whether waiting at the gate is of no use.
    pub fn is_final(&self, terms: &Terms) -> bool {
        let is_the_last = [ExitCode::ETCD_LAST_MEMBER, ExitCode::LAST_API_SERVER].contains(&self.code);
        self.code == ExitCode::GATE_CLOSED || (terms.for_good && is_the_last)
    }

    pub(super) fn by_claims(claims: &[&Claim]) -> Self {
        Self {
            code: ExitCode::LEASE_BUSY,
            reason: some_of(claims.iter().map(|claim| format!("{} has node {} down", claim.holder, claim.node.name))),
            claimed: claims.first().map(|claim| (claim.node.name.clone(), claim.node.uid.clone())),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::new(failure.code.unwrap_or(ExitCode::FAILED), failure.message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.reason).named(refusal.code)
    }
}

pub fn decide(request: &Request<'_>, state: &ClusterState) -> Result<(), Refusal> {
    let Request { node, terms, .. } = *request;
    let is_open = terms.schedule.check_is_open(state.now.0);
    is_open.map_err(|closed| Refusal::new(ExitCode::GATE_CLOSED, format!("for this run, {}", closed.reason)))?;
    state.control_plane.iter().try_for_each(|control_plane| control_plane.admit(request))?;
    let blocked = |reason| Refusal::new(ExitCode::NODE_BUDGET_BLOCKED, reason);
    for budget in &state.budgets {
        let named = |reason| blocked(format!("NodeBudget {}: {reason}", budget.budget.name));
        budget.admit(request, state).map_err(named)?;
    }
    // Work on a node that is down already needs no room, and its pods may never be seen to end.
    if node.is_broken {
        return Ok(());
    }
    state.blocker.clone().map(blocked).map_or(Ok(()), Err)?;
    let live: Vec<&Claim> = state.claims.iter().filter(|claim| !claim.is_abandoned).collect();
    let mut asked = HashSet::new();
    let others = live.iter().filter_map(|claim| claim.limit.as_ref());
    let limits =
        [&terms.limit].into_iter().chain(others).filter(|limit| asked.insert((&limit.selector, limit.parallel)));
    limits.into_iter().try_for_each(|limit| limit.admit(node, &live))?;
    match &terms.counted {
        Counted::Claims => terms.limit.admit(node, &state.claims.iter().collect::<Vec<_>>()),
        Counted::LiveClaims => Ok(()),
        Counted::DownNodes(before) => terms.limit.admit_beside_down_nodes(node, &state.selected, &live, before),
    }
}

impl ControlPlane {
    fn admit(&self, request: &Request<'_>) -> Result<(), Refusal> {
        let (for_good, is_broken) = (request.terms.for_good, request.node.is_broken);
        if let Some(claim) = &self.claim {
            return Err(Refusal::by_claims(&[claim]));
        }
        // The only one that a cluster has cannot be upgraded in any other way.
        if for_good || (!is_broken && self.others.iter().any(|other| other.control_plane)) {
            check_is_not_the_last(&self.node, &self.api_servers)?;
        }
        let peers: Vec<&Facts> = self.others.iter().filter(|other| !for_good || other.etcd).collect();
        let down: Vec<String> = peers.iter().filter(|peer| !peer.ready).map(|peer| peer.name.clone()).collect();
        match for_good {
            false if !is_broken && !down.is_empty() => Err(Refusal::new(
                ExitCode::NODE_NOT_READY,
                format!("of the control plane, not Ready: {}", some_of(down)),
            )),
            true if self.node.etcd && !self.asks_etcd && peers.len() - down.len() < quorum(peers.len()) => {
                let reason = format!(
                    "too few of the other etcd nodes are Ready: {} of {}",
                    peers.len() - down.len(),
                    peers.len()
                );
                Err(Refusal::new(ExitCode::ETCD_QUORUM_AT_RISK, reason))
            }
            _ => Ok(()),
        }
    }
}

impl RunLimit {
    fn admit(&self, node: &NodeState, claims: &[&Claim]) -> Result<(), Refusal> {
        let selector = selector::parse(&self.selector).unwrap_or_default();
        let taken: Vec<&Claim> = claims.iter().copied().filter(|claim| selector.matches(&claim.node.labels)).collect();
        if !selector.matches(&node.labels) || taken.len() < self.parallel as usize {
            return Ok(());
        }
        Err(Refusal::by_claims(&taken))
    }

    fn admit_beside_down_nodes(
        &self,
        node: &NodeState,
        selected: &[NodeState],
        claims: &[&Claim],
        down_before: &[String],
    ) -> Result<(), Refusal> {
        let claimed: HashSet<&str> = claims.iter().map(|claim| claim.node.uid.as_str()).collect();
        let is_excused = |other: &&NodeState| {
            let is_only_cordoned_by_hand = !other.is_broken && other.cordoned_by.is_none();
            !claimed.contains(&*other.uid) && (is_only_cordoned_by_hand || down_before.contains(&other.name))
        };
        let down = selected.iter().filter(|other| other.uid != node.uid && other.is_down(&claimed));
        let (excused, counted): (Vec<_>, Vec<_>) = down.partition(is_excused);
        if counted.len() < slots_beside(excused.len(), self.parallel) {
            return Ok(());
        }
        let reason =
            format!("parallel is {}, and these are down: {}", self.parallel, names(&[counted, excused].concat()));
        Err(Refusal::new(ExitCode::NODE_NOT_READY, reason))
    }
}

impl BudgetState {
    pub fn down(&self, claims: &[Claim]) -> Vec<&NodeState> {
        let claimed: HashSet<&str> = claims.iter().map(|claim| claim.node.uid.as_str()).collect();
        self.nodes.iter().filter(|node| node.is_down(&claimed)).collect()
    }

    fn admit(&self, request: &Request<'_>, state: &ClusterState) -> Result<(), String> {
        let node = request.node;
        // Or a full budget would prevent its own repair.
        if node.is_broken {
            return Ok(());
        }
        let rules = self.check_is_open(state.now)?;
        // A node that has been counted does not stand in its own way.
        if !request.is_claimed && !self.lately_taken.contains(&node.uid) {
            self.room_in_rate(rules, &state.claims)?;
        }
        // It counts already, though it may still have pods that a window or a blocker protects.
        if node.is_cordoned && node.cordoned_by.as_deref() != Some(request.run) {
            return Ok(());
        }
        let mut down = self.down(&state.claims);
        down.retain(|other| other.uid != node.uid);
        self.room_in_count(rules, &down)?;
        let Some(label) = &rules.by else { return Ok(()) };
        down.retain(|other| other.labels.get(label) != node.labels.get(label));
        match down.is_empty() {
            true => Ok(()),
            false => Err(format!("nodes with another {label} are down: {}", names(&down))),
        }
    }

    /// How many more may go down now, or why none may.
    pub fn room(&self, claims: &[Claim], now: Timestamp) -> Result<usize, String> {
        let rules = self.check_is_open(now)?;
        Ok(self.room_in_count(rules, &self.down(claims))?.min(self.room_in_rate(rules, claims)?))
    }

    /// Fails on what holds whichever node asks.
    fn check_is_open(&self, now: Timestamp) -> Result<&Rules, String> {
        let rules = self.budget.rules.as_ref().map_err(|fault| fault.message.clone())?;
        if let Some(label) = &rules.by {
            let lacking = self.nodes.iter().filter(|node| !node.labels.contains_key(label));
            check_group_label(label, lacking.map(|node| node.name.clone()))?;
        }
        if rules.max_down.is_some_and(Share::is_zero) {
            return Err("maxDown is 0".to_owned());
        }
        rules.schedule.check_is_open(now.0).map_err(|closed| closed.reason)?;
        self.blocker.clone().map_or(Ok(rules), Err)
    }

    fn room_in_count(&self, rules: &Rules, down: &[&NodeState]) -> Result<usize, String> {
        // A percentage of a small pool must not come to a freeze.
        let most = rules.max_down.map_or(self.nodes.len(), |share| share.of(self.nodes.len()).max(1) as usize);
        match most.saturating_sub(down.len()) {
            0 if rules.max_down.is_some() => Err(format!("{most} may be down, and these are: {}", names(down))),
            room => Ok(room),
        }
    }

    fn room_in_rate(&self, rules: &Rules, claims: &[Claim]) -> Result<usize, String> {
        let Some((most, per)) = rules.rate else { return Ok(usize::MAX) };
        // A claim is noted a moment after it is made.
        let is_unnoted = |claim: &&Claim| {
            self.budget.selector.matches(&claim.node.labels) && !self.lately_taken.contains(&claim.node.uid)
        };
        let taken = self.lately_taken.len() + claims.iter().filter(is_unnoted).count();
        Some(most.saturating_sub(taken))
            .filter(|&room| room > 0)
            .ok_or_else(|| format!("the rate is {most} per {per}, and {taken} have gone down in the last {per}"))
    }
}

fn names(nodes: &[&NodeState]) -> String {
    some_of(nodes.iter().map(|node| node.name.clone()))
}
