//! Reads from the cluster what the gate's decision needs.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::core::SelectorExt;
use kube::{Api, CustomResourceExt, ResourceExt};

use super::decide::{BudgetState, Claim, ClusterState, ControlPlane, Counted, NodeState, RunLimit, Terms};
use super::etcd::Route;
use super::{Budget, Gate, selector};
use crate::cluster::lease::{self, Kind, LIMIT, NODE_UID};
use crate::cluster::node::{Facts, control_plane_roles, has_control_plane_role};
use crate::cluster::resources::NodeBudget;
use crate::engine::{Failure, Timestamp};

/// On a Lease that only notes that a node was taken down, for a budget's rate.
pub(super) const BUDGET_UID: &str = "nodesaga.io/budget-uid";

impl Claim {
    pub fn of(slot: &Lease, node: NodeState) -> Self {
        let limit = slot.annotations().get(LIMIT).and_then(|limit| serde_json::from_str(limit).ok());
        Self { node, holder: lease::describe_holder(slot), limit, is_abandoned: lease::is_abandoned(slot) }
    }
}

/// Whether a note of a budget's rate still counts.
pub(super) fn is_recent(note: &Lease, budget: &Budget, now: Timestamp) -> bool {
    let per = budget.rate().map_or(0, |(_, per)| per.millis());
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

    /// Those that select the node.
    pub(super) async fn budgets_over(&self, node: &NodeState) -> Result<Vec<Budget>, Failure> {
        let budgets = self.budgets().await?.into_iter().map(Budget::from);
        Ok(budgets.filter(|budget| budget.selector.matches(&node.labels)).collect())
    }

    /// The notes of a budget's rate, old ones too.
    pub(super) async fn notes_of(&self, budget: &Budget) -> Result<Vec<Lease>, Failure> {
        if budget.rate().is_none() {
            return Ok(Vec::new());
        }
        let selector = format!("{BUDGET_UID}={}", budget.object.uid().unwrap_or_default());
        self.cluster.list(lease::api, ListParams::default().labels(&selector)).await
    }

    /// `asking` is the node that is to go down, if one is.
    pub async fn budget_state(
        &self,
        budget: Budget,
        nodes: Vec<NodeState>,
        asking: Option<&str>,
    ) -> Result<BudgetState, Failure> {
        let notes = self.notes_of(&budget).await?;
        let recent = notes.iter().filter(|note| is_recent(note, &budget, self.host.now().time));
        let lately_taken = recent.filter_map(|note| note.annotations().get(NODE_UID).cloned()).collect();
        let blocker = self.first_blocker(&budget.object.spec.blockers, asking).await;
        Ok(BudgetState { budget, nodes, lately_taken, blocker })
    }

    /// The Nodes are read after `leases`, so one whose claim has just gone is seen as its run has left it. A watch may still
    /// show it as down, and a run that leaves it down keeps its claim.
    pub(super) async fn observe(
        &self,
        node: &Node,
        terms: &Terms,
        leases: &[Lease],
        budgets: &[Budget],
    ) -> Result<ClusterState, Failure> {
        let (name, mut states) = (node.name_any(), Vec::new());
        for budget in budgets {
            let nodes = self.selected(&budget.selector.to_string(), node).await?;
            states.push(self.budget_state(budget.clone(), nodes, Some(&name)).await?);
        }
        let of_others = |kind: Kind| {
            let is_of_another = move |lease: &&Lease| {
                kind.is_that_of(lease) && Some(lease::node_uid_of(lease)) != node.metadata.uid.as_deref()
            };
            leases.iter().filter(is_of_another).map(|lease| {
                let (name, uid) = (lease::node_of(lease).to_owned(), lease::node_uid_of(lease).to_owned());
                Claim::of(lease, NodeState { name, uid, ..NodeState::default() })
            })
        };
        let selected = match terms.counted {
            Counted::DownNodes(_) => self.selected(&terms.limit.selector, node).await?,
            _ => Vec::new(),
        };
        Ok(ClusterState {
            selected,
            claims: self.with_their_nodes(of_others(Kind::Slot).collect(), &terms.limit, &states).await?,
            budgets: states,
            blocker: self.blocking_pod(&terms.pod_blockers, &name).await,
            control_plane: match has_control_plane_role(node) {
                true => Some(self.control_plane(node, of_others(Kind::ControlPlane).next()).await?),
                false => None,
            },
            now: self.host.now().time,
        })
    }

    async fn selected(&self, labels: &str, asking: &Node) -> Result<Vec<NodeState>, Failure> {
        let matches = selector::parse(labels).map(|selector| move |node: &NodeState| selector.matches(&node.labels));
        self.cluster.node_states(labels, matches, asking).await
    }

    async fn with_their_nodes(
        &self,
        mut claims: Vec<Claim>,
        own: &RunLimit,
        budgets: &[BudgetState],
    ) -> Result<Vec<Claim>, Failure> {
        let known: HashMap<&str, &NodeState> =
            budgets.iter().flat_map(|state| &state.nodes).map(|node| (&*node.uid, node)).collect();
        // While every limit has room for all claims, it does not matter which of them it selects.
        let is_full = |limit: &RunLimit| limit.parallel as usize <= claims.len();
        let may_refuse = is_full(own) || claims.iter().filter_map(|claim| claim.limit.as_ref()).any(is_full);
        for claim in &mut claims {
            if let Some(&known) = known.get(&*claim.node.uid) {
                claim.node = known.clone();
            } else if may_refuse && let Some(node) = self.claimed_node(&claim.node.name, &claim.node.uid).await? {
                claim.node = NodeState::from(&node);
            }
        }
        Ok(claims)
    }

    /// `None` once it has been deleted.
    pub(super) async fn claimed_node(&self, name: &str, uid: &str) -> Result<Option<Node>, Failure> {
        let found = self.cluster.call_or(&[404], async |client| Api::<Node>::all(client).get(name).await).await?;
        Ok(found.filter(|node| node.metadata.uid.as_deref() == Some(uid)))
    }

    pub(super) async fn control_plane(&self, node: &Node, claim: Option<Claim>) -> Result<ControlPlane, Failure> {
        let (node, mut others) = (Facts::of(node, &self.host.facts), self.control_plane_nodes().await?);
        others.retain(|other| other.uid != node.uid);
        let (api_servers, asks_etcd) = (self.cluster.servers(&node).await?, !matches!(self.etcd, Route::None));
        Ok(ControlPlane { node, others, api_servers, claim, asks_etcd })
    }

    pub async fn control_plane_nodes(&self) -> Result<Vec<Facts>, Failure> {
        let mut nodes = BTreeMap::new();
        for label in control_plane_roles() {
            let found = self.cluster.nodes(label).await?;
            nodes.extend(found.iter().map(|node| (node.name_any(), Facts::of(node, &self.host.facts))));
        }
        Ok(nodes.into_values().collect())
    }
}
