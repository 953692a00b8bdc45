//! Reads from the cluster what the gate's decision needs.

use std::collections::HashMap;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::core::SelectorExt;
use kube::{Api, CustomResourceExt, ResourceExt};

use super::decide::{BudgetState, Claim, ClusterState, NodeState};
use super::{Budget, Gate};
use crate::cluster::lease::{self, Kind, NODE_UID};
use crate::cluster::node::{REASON, cordoned_by, is_cordoned, is_ready};
use crate::cluster::resources::NodeBudget;
use crate::engine::{Failure, Timestamp};

/// On a slot's Lease: the limit of the run that holds it.
pub(super) const LIMIT: &str = "nodesaga.io/limit";
/// On a Lease that only notes that a node was taken down, for a budget's rate.
pub(super) const BUDGET_UID: &str = "nodesaga.io/budget-uid";

impl From<&Node> for NodeState {
    fn from(node: &Node) -> Self {
        let cordoned_by = cordoned_by(node).cloned();
        let is_left_down = cordoned_by.is_some() && node.annotations().contains_key(REASON);
        Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            labels: node.labels().clone(),
            is_broken: !is_ready(node) || node.metadata.deletion_timestamp.is_some() || is_left_down,
            is_left_down,
            is_cordoned: is_cordoned(node),
            cordoned_by,
        }
    }
}

impl Claim {
    pub fn of(slot: &Lease, node: NodeState) -> Self {
        let limit = slot.annotations().get(LIMIT).and_then(|limit| serde_json::from_str(limit).ok());
        Self { node, holder: lease::describe_holder(slot), limit }
    }
}

/// Whether a note of a budget's rate still counts.
pub(super) fn is_recent(note: &Lease, budget: &Budget, now: Timestamp) -> bool {
    let per = budget.rules.as_ref().ok().and_then(|rules| rules.rate).map_or(0, |(_, per)| per.millis());
    note.creation_timestamp().is_some_and(|made| now.ms_since(Timestamp(made.0.as_microsecond())) < per)
}

impl Gate<'_> {
    /// None where the resource is not installed.
    pub(super) async fn budgets(&self) -> Result<Vec<NodeBudget>, Failure> {
        let list = async |client| Api::<NodeBudget>::all(client).list(&ListParams::default()).await;
        if let Some(listed) = self.cluster.call_or(&[403, 404], list).await? {
            return Ok(listed.items);
        }
        // Rights are checked first, so a refusal does not say whether there is anything to refuse.
        let wanted = NodeBudget::api_resource();
        let discover = async |client: kube::Client| client.list_api_group_resources(&wanted.api_version).await;
        let served = self.cluster.call_or(&[404], discover).await?;
        match served.is_some_and(|served| served.resources.iter().any(|resource| resource.name == wanted.plural)) {
            true => self.cluster.list(Api::all, ListParams::default()).await,
            false => Ok(Vec::new()),
        }
    }

    /// The notes of a budget's rate, old ones too.
    pub(super) async fn notes_of(&self, budget: &NodeBudget) -> Result<Vec<Lease>, Failure> {
        if budget.spec.rate.is_none() {
            return Ok(Vec::new());
        }
        let selector = format!("{BUDGET_UID}={}", budget.uid().unwrap_or_default());
        self.cluster.list(lease::api, ListParams::default().labels(&selector)).await
    }

    /// `asking` is the node that is to go down, if one is.
    pub async fn budget_state(
        &self,
        object: &NodeBudget,
        nodes: Vec<NodeState>,
        asking: Option<&str>,
    ) -> Result<BudgetState, Failure> {
        let (budget, now) = (Budget::from(object), self.host.now().time);
        let notes = self.notes_of(object).await?;
        let recent = notes.iter().filter(|note| is_recent(note, &budget, now));
        let lately_taken = recent.filter_map(|note| note.annotations().get(NODE_UID).cloned()).collect();
        Ok(BudgetState {
            budget,
            nodes,
            lately_taken,
            blocker: self.first_blocker(&object.spec.blockers, asking).await,
        })
    }

    /// The Nodes are read after `leases`, so one whose claim has just gone is seen as its run has left it.
    pub(super) async fn observe(
        &self,
        node: &NodeState,
        selector: &str,
        leases: &[Lease],
        budgets: &[NodeBudget],
    ) -> Result<ClusterState, Failure> {
        let mut states = Vec::new();
        for object in budgets {
            let nodes = self.cluster.nodes(&Budget::from(object).selector.to_string()).await?;
            states
                .push(self.budget_state(object, nodes.iter().map(NodeState::from).collect(), Some(&node.name)).await?);
        }
        let known: HashMap<&str, &NodeState> =
            states.iter().flat_map(|state| &state.nodes).map(|node| (&*node.uid, node)).collect();
        let slots = leases.iter().filter(|lease| Kind::Slot.is_that_of(lease) && lease::node_uid_of(lease) != node.uid);
        let mut claims = Vec::new();
        for slot in slots {
            let (name, uid) = (lease::node_of(slot).to_owned(), lease::node_uid_of(slot).to_owned());
            claims.push(Claim::of(slot, NodeState { name, uid, ..NodeState::default() }));
        }
        // With no selector anywhere and room under every limit, the decision does not depend on the claimed Nodes.
        let count = claims.len();
        let limits = || claims.iter().filter_map(|claim| claim.limit.as_ref());
        let reads_nodes = !selector.is_empty()
            || limits().any(|limit| !limit.selector.is_empty() || limit.parallel as usize <= count);
        for claim in &mut claims {
            if let Some(&known) = known.get(&*claim.node.uid) {
                claim.node = known.clone();
            } else if reads_nodes {
                let get = async |client| Api::<Node>::all(client).get(&claim.node.name).await;
                claim.node =
                    self.cluster.call_or(&[404], get).await?.as_ref().map_or(claim.node.clone(), NodeState::from);
            }
        }
        Ok(ClusterState { claims, budgets: states, now: self.host.now().time })
    }

    pub(super) async fn budgets_over(&self, node: &NodeState) -> Result<Vec<NodeBudget>, Failure> {
        let mut budgets = self.budgets().await?;
        budgets.retain(|budget| Budget::from(budget).selector.matches(&node.labels));
        Ok(budgets)
    }
}
