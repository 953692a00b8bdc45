//! Claims a node, so that the gate's yes holds against every other run.
//!
//! A claim is the slot Lease with the lowest free number, so runs that decide on the same facts try for one name, and the
//! API server lets one have it. The winner then lists the Leases. If another has come meanwhile it decides again, and gives
//! its own back on a no. Of two such runs at least one sees the other.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, ResourceExt};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::decide::{NodeState, Refusal, Request, RunLimit, decide};
use super::observe::{BUDGET_UID, LIMIT, is_recent};
use super::{Budget, Gate};
use crate::cluster::lease::{self, Holder, Kind, NODE_UID};
use crate::cluster::node::{Name, has_control_plane_role};
use crate::cluster::resources::NodeBudget;
use crate::engine::Failure;

/// A change of a Lease is heard at once. Windows, blockers and other Nodes are looked at this often.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(3);

/// The lowest number that is not among the names.
pub(super) fn free_slot(taken: &BTreeSet<String>) -> String {
    (0..).map(|number: usize| format!("nodesaga-slot-{number}")).find(|name| !taken.contains(name)).unwrap_or_default()
}

impl Gate<'_> {
    /// Waits until the node may go down, and claims it. Returns the names of its Leases.
    pub async fn claim(&self, name: &Name, holder: &Holder, limit: &RunLimit) -> Result<Vec<String>, Failure> {
        let (cluster, mut watch) = (self.cluster, self.cluster.watch_leases());
        let mut node = cluster.node(name).await?;
        watch.changed().await?;
        // In one order, so that no two runs wait for each other.
        let mut taken = vec![cluster.take_sole_lease(&mut watch, Kind::Node, &node, holder).await?];
        if has_control_plane_role(&node) {
            taken.push(cluster.take_sole_lease(&mut watch, Kind::ControlPlane, &node, holder).await?);
        }
        loop {
            let leases: Vec<Lease> = watch.iter().cloned().collect();
            match self.try_to_claim(&NodeState::from(&node), holder, limit, leases).await? {
                Ok(slot) => return Ok([taken, vec![slot]].concat()),
                Err(Some(Refusal { code, reason, claimed_uid: Some(uid) })) => {
                    cluster.observer().held_up(code, lease::advice(&reason, &uid));
                }
                Err(Some(Refusal { code, reason, .. })) => cluster.observer().held_up(code, reason),
                Err(None) => {}
            }
            timeout(LOOK_AGAIN_AFTER, watch.changed()).await.unwrap_or(Ok(()))?;
            node = cluster.node(name).await?;
        }
    }

    /// Gives the slot's name, or the refusal, or neither if another run was quicker.
    async fn try_to_claim(
        &self,
        node: &NodeState,
        holder: &Holder,
        limit: &RunLimit,
        leases: Vec<Lease>,
    ) -> Result<Result<String, Option<Refusal>>, Failure> {
        let is_own = |lease: &&Lease| Kind::Slot.is_that_of(lease) && holder.holds(lease, &node.uid);
        let of_others = |leases: &[Lease]| -> BTreeSet<String> {
            leases
                .iter()
                .filter(|lease| Kind::Slot.is_that_of(lease) && !is_own(lease))
                .filter_map(ResourceExt::uid)
                .collect()
        };
        // It has been down since an earlier try, or an earlier run.
        if let Some(own) = leases.iter().find(is_own).filter(|_| node.cordoned_by.is_some()) {
            return Ok(Ok(own.name_any()));
        }
        let (request, budgets) =
            (Request { node, run: &holder.run, limit: Some(limit) }, self.budgets_over(node).await?);
        let ask = async |leases: &[Lease]| {
            Ok::<_, Failure>(decide(&request, &self.observe(node, &limit.selector, leases, &budgets).await?))
        };
        let mut decided_on = None;
        if !leases.iter().any(|lease| is_own(&lease)) {
            if let Err(refusal) = ask(&leases).await? {
                return Ok(Err(Some(refusal)));
            }
            let mut slot = holder.new_lease(
                free_slot(&leases.iter().map(ResourceExt::name_any).collect()),
                Kind::Slot,
                &node.name,
                &node.uid,
            );
            slot.annotations_mut().insert(LIMIT.to_owned(), serde_json::to_string(limit).unwrap_or_default());
            if !self.cluster.create_lease(&slot).await? {
                return Ok(Err(None));
            }
            // A run may have come and gone meanwhile, which only a budget would mind.
            decided_on = budgets.is_empty().then(|| of_others(&leases));
        }
        let leases = self.cluster.leases().await?;
        let Some(own) = leases.iter().find(is_own) else { return Ok(Err(None)) };
        let is_as_decided = decided_on.is_some_and(|before| of_others(&leases).is_subset(&before));
        if !is_as_decided && let Err(refusal) = ask(&leases).await? {
            self.cluster.delete_as_read(lease::api, own).await?;
            // Or two that have seen each other could go on doing so.
            sleep(Duration::from_millis(Uuid::now_v7().as_u64_pair().1 % 500)).await;
            return Ok(Err(Some(refusal)));
        }
        for budget in budgets.iter().filter(|budget| budget.spec.rate.is_some() && !node.is_broken) {
            self.note_for_rate(budget, own).await?;
        }
        Ok(Ok(own.name_any()))
    }

    /// In a Lease of the budget's, which outlives the claim and the Node.
    async fn note_for_rate(&self, budget: &NodeBudget, slot: &Lease) -> Result<(), Failure> {
        let (uid, rules) = (budget.uid().unwrap_or_default(), Budget::from(budget));
        let name = Uuid::new_v5(&uid.parse().unwrap_or_default(), slot.uid().unwrap_or_default().as_bytes());
        let metadata = ObjectMeta {
            name: Some(format!("nodesaga-rate-{name}")),
            labels: Some([(BUDGET_UID.to_owned(), uid)].into()),
            annotations: Some([(NODE_UID.to_owned(), lease::node_uid_of(slot).to_owned())].into()),
            owner_references: budget.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        self.cluster.create_lease(&Lease { metadata, spec: None }).await?;
        for old in self.notes_of(budget).await?.iter().filter(|note| !is_recent(note, &rules, self.host.now().time)) {
            self.cluster.delete_as_read(lease::api, old).await?;
        }
        Ok(())
    }

    /// Asks again about a node that the run has claimed, since a drain or an interruption may have taken long.
    pub async fn check(&self, name: &Name, run: &str) -> Result<Result<(), Refusal>, Failure> {
        let Some(node) = self.cluster.node_unless_gone(name).await?.as_ref().map(NodeState::from) else {
            return Ok(Ok(()));
        };
        let budgets = self.budgets_over(&node).await?;
        if budgets.is_empty() {
            return Ok(Ok(()));
        }
        let state = self.observe(&node, "", &self.cluster.leases().await?, &budgets).await?;
        Ok(decide(&Request { node: &node, run, limit: None }, &state))
    }
}
