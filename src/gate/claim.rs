//! Claims a node, so that the gate's yes holds against every other run.
//!
//! A claim is the slot Lease with the lowest free number, so runs that decide on the same facts try for one name, and the
//! API server lets one have it. The winner then lists the Leases. If another has come meanwhile it decides again, and gives
//! its own back on a no. Of two such runs at least one sees the other.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, ResourceExt};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::decide::{NodeState, Refusal, Request, Terms, decide};
use super::observe::{BUDGET_UID, is_recent};
use super::{Budget, Gate};
use crate::backoff::Backoff;
use crate::cluster::lease::{self, Holder, Kind, LIMIT, NODE_UID};
use crate::cluster::node::{
    Name, Owner, cordoned_by, down_since, has_control_plane_role, is_cordoned, is_left_down, is_only_just_down, is_up,
};
use crate::engine::{Failure, Timestamp};
use crate::workflow::ExitCode;

/// A change of a Lease is heard at once. Windows, blockers and other Nodes are looked at this often.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(3);
/// A question to etcd may take a run on a node.
const ASK_ETCD_AGAIN_AFTER_MAX: Duration = Duration::from_secs(60);
/// For a run that has waited longer. That is no queue, since a run that has died keeps its Leases.
const HEAD_START: Duration = Duration::from_millis(500);

/// As long as Kubernetes leaves the pods on a node that is not Ready.
const RESTART_MS_MAX: u64 = 300_000;

/// How one try to claim a node has ended.
enum Try {
    /// With the names of the Leases.
    Claimed(Vec<String>),
    Refused(Refusal),
    RefusedByEtcd(Refusal),
    /// Another run was quicker.
    Lost,
}

/// The lowest number that is not among the names.
pub(super) fn free_slot(taken: &BTreeSet<String>) -> String {
    (0..).map(|number: usize| format!("nodesaga-slot-{number}")).find(|name| !taken.contains(name)).unwrap_or_default()
}

/// Whether the node that has waited longest for a slot is another run's.
fn is_another_s_turn(leases: &[Lease], holder: &Holder) -> bool {
    let with_slots: BTreeSet<&str> =
        leases.iter().filter(|lease| Kind::Slot.is_that_of(lease)).map(lease::node_uid_of).collect();
    let waiting = leases.iter().filter(|lease| Kind::Node.is_that_of(lease));
    let waiting = waiting.filter(|lease| !with_slots.contains(lease::node_uid_of(lease)));
    let first = waiting.min_by_key(|lease| lease.spec.as_ref().and_then(|spec| spec.acquire_time.clone()));
    first.is_some_and(|lease| lease::holder_of(lease) != holder.run)
}

/// Whether a run that removes the node for good may take it from the run that has it. One that is at work on it may finish
/// unless the node is lost, which it is not by being down for that work's restart.
pub(super) fn may_take_over(node: &Node, leases: &[Lease], terms: &Terms, now: Timestamp) -> bool {
    let uid = node.uid().unwrap_or_default();
    let slot = leases.iter().find(|lease| Kind::Slot.is_that_of(lease) && lease::node_uid_of(lease) == uid);
    // The mark of a node that is left down stays while another run repairs it.
    let has_given_up = |run: &str| is_left_down(node) && cordoned_by(node).is_some_and(|by| by == run);
    let is_in_work = slot.is_some_and(|slot| !has_given_up(lease::holder_of(slot)));
    let stays_down = !is_up(node) && (terms.unreachable || now.ms_since(down_since(node)) >= RESTART_MS_MAX);
    terms.for_good && (!is_in_work || stays_down || node.metadata.deletion_timestamp.is_some())
}

impl Gate<'_> {
    /// A node that has only just gone down needs room like any other, or one that flaps would slip through a full budget.
    pub(super) fn state_for_a_claim(&self, node: &Node, terms: &Terms) -> NodeState {
        let mut state = NodeState::from(node);
        state.is_broken &= terms.for_good || !is_only_just_down(node, self.host.now().time);
        state
    }

    /// Waits until the node may go down, and claims it. Returns the names of its Leases.
    pub async fn claim(&self, name: &Name, holder: &Holder, terms: &Terms) -> Result<Vec<String>, Failure> {
        let (cluster, mut watch) = (self.cluster, self.cluster.watch_leases());
        let mut etcd_backoff = Backoff::new(LOOK_AGAIN_AFTER, ASK_ETCD_AGAIN_AFTER_MAX);
        let mut node = cluster.node(name).await?;
        // Only once, or two such runs would take it from each other without end.
        let mut has_taken_over = false;
        watch.changed().await?;
        loop {
            let mut leases = self.see_to_abandoned(watch.iter().cloned().collect(), name, holder).await?;
            let is_another_s =
                |lease: &Lease| lease::node_of(lease) == name.to_string() && lease::holder_of(lease) != holder.run;
            let may_take = |leases: &[Lease]| {
                may_take_over(&node, leases, terms, self.host.now().time) && leases.iter().any(is_another_s)
            };
            // The watch may lag behind a run that has just begun its work.
            if !has_taken_over && may_take(&leases) && may_take(&cluster.leases().await?) {
                cluster.inherit_leases(name, holder, async |_| true).await?;
                leases = cluster.leases().await?;
                has_taken_over = !leases.iter().any(is_another_s);
            }
            // Each time, since it may be deleted or taken over while the run waits.
            if let Some(of_the_node) = cluster.take_node_lease(&leases, &node, holder).await? {
                if is_another_s_turn(&leases, holder) && !holder.holds_all(&leases, &node) {
                    sleep(HEAD_START).await;
                    watch.changed().now_or_never().transpose()?;
                    leases = watch.iter().cloned().collect();
                }
                match self.try_to_claim(&node, self.state_for_a_claim(&node, terms), holder, terms, &leases).await? {
                    Try::Claimed(taken) => return Ok([vec![of_the_node], taken].concat()),
                    Try::Refused(refusal) => self.wait_out(refusal, terms, &leases).await?,
                    Try::RefusedByEtcd(refusal) => {
                        self.wait_out(refusal, terms, &leases).await?;
                        sleep(etcd_backoff.next_delay()).await;
                    }
                    Try::Lost => {}
                }
            }
            timeout(LOOK_AGAIN_AFTER, watch.changed()).await.unwrap_or(Ok(()))?;
            node = cluster.node(name).await?;
        }
    }

    /// Takes over those of this node. Those of another lapse once a person has uncordoned it. Returns the Leases as they
    /// are then.
    async fn see_to_abandoned(&self, leases: Vec<Lease>, name: &Name, holder: &Holder) -> Result<Vec<Lease>, Failure> {
        let abandoned = leases.iter().filter(|lease| lease::is_abandoned(lease));
        let (own, others): (Vec<_>, Vec<_>) = abandoned.partition(|lease| lease::node_of(lease) == name.to_string());
        for lease in others {
            let node = self.claimed_node(lease::node_of(lease), lease::node_uid_of(lease)).await?;
            if !node.as_ref().is_some_and(is_cordoned) {
                self.cluster.delete_unless_changed(lease).await?;
                if let Some(Ok(name)) = node.map(|node| Name::try_from(node.name_any())) {
                    self.cluster.uncordon(&name, Owner::Nobody).await?;
                }
            }
        }
        if own.is_empty() {
            return Ok(leases);
        }
        self.cluster.inherit_leases(name, holder, async |lease| lease::is_abandoned(lease)).await?;
        self.cluster.leases().await
    }

    /// Says what the run waits on, or fails if waiting here is of no use.
    async fn wait_out(&self, mut refusal: Refusal, terms: &Terms, leases: &[Lease]) -> Result<(), Failure> {
        if refusal.is_final(terms) {
            return Err(refusal.into());
        }
        if let Some((name, uid)) = &refusal.claimed {
            refusal.reason = lease::advice(&refusal.reason, name);
            // The garbage collector would do so too, but it runs on the control plane that is being worked on.
            if self.claimed_node(name, uid).await?.is_none() {
                for orphan in leases.iter().filter(|lease| lease::node_uid_of(lease) == uid) {
                    self.cluster.delete_as_read(lease::api, orphan).await?;
                }
            }
        }
        self.cluster.observer().held_up(refusal.code, refusal.reason);
        Ok(())
    }

    async fn try_to_claim(
        &self,
        node: &Node,
        state: NodeState,
        holder: &Holder,
        terms: &Terms,
        seen: &[Lease],
    ) -> Result<Try, Failure> {
        let own = |leases: &[Lease]| -> Vec<Lease> {
            let is_own = |lease: &&Lease| !Kind::Node.is_that_of(lease) && holder.holds(lease, &state.uid);
            leases.iter().filter(is_own).cloned().collect()
        };
        let has = |kind: Kind, leases: &[Lease]| own(leases).iter().any(|lease| kind.is_that_of(lease));
        let claimed = |leases: &[Lease]| Try::Claimed(own(leases).iter().map(ResourceExt::name_any).collect());
        // It has been down since an earlier try, or an earlier run.
        if holder.holds_all(seen, node) && state.cordoned_by.is_some() {
            return Ok(claimed(seen));
        }
        let budgets = self.budgets_over(&state).await?;
        let request = Request { node: &state, run: &holder.run, terms, is_claimed: false };
        let ask =
            async |leases| Ok::<_, Failure>(decide(&request, &self.observe(node, terms, leases, &budgets).await?));
        // A run that waits keeps neither a slot nor the control plane, or it would hold up the repair that it waits for.
        let give_back = async |leases: &[Lease], outcome: Try| {
            for lease in own(leases) {
                self.cluster.delete_unless_changed(&lease).await?;
            }
            Ok(outcome)
        };
        if let Err(refusal) = ask(seen).await? {
            return give_back(seen, Try::Refused(refusal)).await;
        }
        for &kind in Kind::all_for(node).iter().filter(|&&kind| kind != Kind::Node && !has(kind, seen)) {
            let name = match kind {
                Kind::Slot => free_slot(&seen.iter().map(ResourceExt::name_any).collect()),
                _ => lease::OF_THE_CONTROL_PLANE.to_owned(),
            };
            let mut new = holder.new_lease(name, kind, &state.name, &state.uid);
            new.annotations_mut().insert(LIMIT.to_owned(), serde_json::to_string(&terms.limit).unwrap_or_default());
            if !self.cluster.create_lease(&new).await? {
                return Ok(Try::Lost);
            }
        }

        let leases = self.cluster.leases().await?;
        if !holder.holds_all(&leases, node) {
            return give_back(&leases, Try::Lost).await;
        }
        let is_new = |lease: &Lease| {
            Kind::Slot.is_that_of(lease)
                && !holder.holds(lease, &state.uid)
                && seen.iter().all(|known| known.uid() != lease.uid())
        };
        // A run may also have come and gone meanwhile, which only a budget or the control plane would mind.
        let is_as_decided = budgets.is_empty() && !has_control_plane_role(node) && !leases.iter().any(is_new);
        if !is_as_decided && let Err(refusal) = ask(&leases).await? {
            let refused = give_back(&leases, Try::Refused(refusal)).await;
            // Or two that have seen each other could go on doing so.
            sleep(Duration::from_millis(Uuid::now_v7().as_u64_pair().1 % 500)).await;
            return refused;
        }
        if let Err(refusal) = self.ask_etcd(node, &holder.run).await? {
            return give_back(&leases, Try::RefusedByEtcd(refusal)).await;
        }
        for slot in own(&leases).iter().filter(|lease| Kind::Slot.is_that_of(lease) && !state.is_broken) {
            for budget in budgets.iter().filter(|budget| budget.rate().is_some()) {
                self.note_for_rate(budget, slot).await?;
            }
        }
        Ok(claimed(&leases))
    }

    /// In a Lease of the budget's, which outlives the claim and the Node.
    async fn note_for_rate(&self, budget: &Budget, slot: &Lease) -> Result<(), Failure> {
        let uid = budget.object.uid().unwrap_or_default();
        let name = Uuid::new_v5(&uid.parse().unwrap_or_default(), slot.uid().unwrap_or_default().as_bytes());
        let metadata = ObjectMeta {
            name: Some(format!("nodesaga-rate-{name}")),
            labels: Some([(BUDGET_UID.to_owned(), uid)].into()),
            annotations: Some([(NODE_UID.to_owned(), lease::node_uid_of(slot).to_owned())].into()),
            owner_references: budget.object.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        self.cluster.create_lease(&Lease { metadata, spec: None }).await?;
        for old in self.notes_of(budget).await?.iter().filter(|note| !is_recent(note, budget, self.host.now().time)) {
            self.cluster.delete_as_read(lease::api, old).await?;
        }
        Ok(())
    }

    /// Asks again about a node that the run has claimed, since a drain or an interruption may have taken long.
    pub async fn check(&self, name: &Name, run: &str, terms: &Terms) -> Result<Result<(), Refusal>, Failure> {
        let Some(node) = self.cluster.node_unless_gone(name).await? else { return Ok(Ok(())) };
        let holder = Holder { run: run.to_owned(), host: String::new() };
        let answer = match holder.holds_all(&self.cluster.leases().await?, &node) {
            true => self.check_without_etcd(&node, run, terms).await?,
            false => Err(Refusal::new(ExitCode::LEASE_BUSY, format!("the Leases of {name} are no longer this run's"))),
        };
        match answer {
            Ok(()) => self.ask_etcd(&node, run).await,
            // With its member gone, the node is as good as down.
            Err(_) if self.has_left_etcd().await => Ok(Ok(())),
            refused => Ok(refused),
        }
    }

    /// Only nodes that are down count, and no claims. Each of those was made with this node counted, or is about to be
    /// given back.
    pub async fn check_without_etcd(
        &self,
        node: &Node,
        run: &str,
        terms: &Terms,
    ) -> Result<Result<(), Refusal>, Failure> {
        let state = NodeState::from(node);
        let cluster_state = self.observe(node, terms, &[], &self.budgets_over(&state).await?).await?;
        Ok(decide(&Request { node: &state, run, terms, is_claimed: true }, &cluster_state))
    }
}

#[test]
fn a_node_that_is_left_down_is_taken_from_that_run_but_not_from_one_that_repairs_it() {
    let node = serde_json::json!({
        "metadata": {"uid": "u", "annotations": {"nodesaga.io/cordoned-by": "failed", "nodesaga.io/reason": "why"}},
        "spec": {"unschedulable": true},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let (node, terms) = (serde_json::from_value(node).unwrap(), Terms { for_good: true, ..Terms::default() });
    let may_take_from = |run: &str| {
        let slot = Holder { run: run.to_owned(), host: String::new() }.new_lease(String::new(), Kind::Slot, "n", "u");
        may_take_over(&node, &[slot], &terms, Timestamp(0))
    };
    assert_eq!(["failed", "repairing"].map(may_take_from), [true, false]);
}
