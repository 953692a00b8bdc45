//! What the gate would answer each of many nodes now. It reads the cluster once, and claims nothing.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Node;
use kube::core::SelectorExt;

use super::claim::may_take_over;
use super::decide::{BudgetState, Claim, ClusterState, NodeState, Refusal, Request, Terms, decide};
use super::{Budget, Gate};
use crate::cluster::lease::{self, Kind};
use crate::cluster::node::has_control_plane_role;
use crate::engine::Failure;
use crate::workflow::Schedule;

/// The gate's answers.
#[derive(Default)]
pub struct Answers {
    /// By the name of each node that may not go down now.
    pub refusals: HashMap<String, Refusal>,
    /// The NodeBudgets that select any of the nodes.
    pub budgets: Vec<Room>,
}

/// How things stand with one NodeBudget.
pub struct Room {
    pub name: String,
    /// How many more of its nodes may go down now.
    pub nodes: usize,
    pub schedule: Schedule,
}

/// A budget's state, and what its blockers say of each node.
struct Observed {
    state: BudgetState,
    by_pods: Result<HashMap<String, String>, String>,
}

impl Gate<'_> {
    /// `all` are the cluster's Nodes. etcd is not asked, since a run's checks do that before it comes to the gate.
    pub async fn forecast(&self, asking: &[&Node], all: &[Node], terms: &Terms) -> Result<Answers, Failure> {
        let states: Vec<NodeState> = all.iter().map(NodeState::from).collect();
        let by_uid: HashMap<&str, &NodeState> = states.iter().map(|node| (&*node.uid, node)).collect();
        let mut leases = self.cluster.leases().await?;
        // A run that meets the others deletes them.
        leases.retain(|lease| {
            by_uid.get(lease::node_uid_of(lease)).is_some_and(|node| node.is_cordoned || !lease::is_abandoned(lease))
        });
        let claims_of = |kind: Kind| -> Vec<Claim> {
            let of_kind = leases.iter().filter(|lease| kind.is_that_of(lease));
            of_kind.map(|lease| Claim::of(lease, by_uid[lease::node_uid_of(lease)].clone())).collect()
        };
        let [of_nodes, slots, of_control_plane] = [Kind::Node, Kind::Slot, Kind::ControlPlane].map(claims_of);

        let (mut answers, now) = (Answers::default(), self.host.now().time);
        let asking: Vec<(&Node, NodeState)> =
            asking.iter().map(|&node| (node, self.state_for_a_claim(node, terms))).collect();
        let mut budgets = Vec::new();
        for budget in self.budgets().await?.into_iter().map(Budget::from) {
            if !asking.iter().any(|(_, node)| budget.selector.matches(&node.labels)) {
                continue;
            }
            let nodes = states.iter().filter(|node| budget.selector.matches(&node.labels)).cloned().collect();
            let by_pods = self.blocking_pods(&budget.object.spec.blockers.common.pods, None).await;
            let schedule = budget.rules.as_ref().map(|rules| rules.schedule.clone()).unwrap_or_default();
            let state = self.budget_state(budget, nodes, None).await?;
            let (name, nodes) = (state.budget.name.clone(), state.room(&slots, now).unwrap_or(0));
            answers.budgets.push(Room { name, nodes, schedule });
            budgets.push(Observed { state, by_pods });
        }

        let selector = super::selector::parse(&terms.limit.selector).unwrap_or_default();
        let selected = states.iter().filter(|node| selector.matches(&node.labels));
        // Only those that are down can count, and each node's decision goes through them all.
        let is_claimed = |node: &NodeState| slots.iter().any(|claim| claim.node.uid == node.uid);
        let selected = selected.filter(|node| node.is_broken || node.is_cordoned || is_claimed(node));
        let mut cluster = ClusterState { selected: selected.cloned().collect(), now, ..ClusterState::default() };
        for (node, state) in &asking {
            let is_own = |claim: &&Claim| claim.node.uid == state.uid;
            let of_others =
                |claims: &[Claim]| claims.iter().filter(|claim| !is_own(claim)).cloned().collect::<Vec<_>>();
            let holder = of_nodes.iter().find(is_own).filter(|claim| !claim.is_abandoned);
            if let Some(holder) = holder.filter(|_| !may_take_over(node, &leases, terms, now)) {
                answers.refusals.insert(state.name.clone(), Refusal::by_claims(&[holder]));
                continue;
            }
            cluster.claims = of_others(&slots);
            cluster.control_plane = match has_control_plane_role(node) {
                true => Some(self.control_plane(node, of_others(&of_control_plane).pop()).await?),
                false => None,
            };
            let request = Request { node: state, run: "", terms, is_claimed: false };
            if let Err(refusal) = decide_under(&mut budgets, &request, &mut cluster) {
                answers.refusals.insert(state.name.clone(), refusal);
            }
        }
        Ok(answers)
    }
}

/// Lends the decision the lists of nodes of those budgets that select the node, since they are too long to copy each time.
fn decide_under(budgets: &mut [Observed], request: &Request<'_>, cluster: &mut ClusterState) -> Result<(), Refusal> {
    let node = request.node;
    let mut over: Vec<&mut Observed> =
        budgets.iter_mut().filter(|budget| budget.state.budget.selector.matches(&node.labels)).collect();
    cluster.budgets.extend(over.iter_mut().map(|Observed { state, by_pods }| {
        let by_pod = by_pods.as_ref().map_or_else(Some, |reasons| reasons.get(&node.name));
        BudgetState {
            budget: state.budget.clone(),
            nodes: std::mem::take(&mut state.nodes),
            lately_taken: state.lately_taken.clone(),
            blocker: by_pod.or(state.blocker.as_ref()).cloned(),
        }
    }));
    let answer = decide(request, cluster);
    over.into_iter().zip(cluster.budgets.drain(..)).for_each(|(budget, lent)| budget.state.nodes = lent.nodes);
    answer
}
