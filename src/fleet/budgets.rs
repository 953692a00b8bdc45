//! Keeps the status of each NodeBudget true, for `kubectl get`.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::core::SelectorExt;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::ApiHealth;
use super::context::Controller;
use crate::cluster::Observer;
use crate::cluster::lease::{Kind, node_uid_of};
use crate::cluster::node::slim_node;
use crate::cluster::resources::{NodeBudget, NodeBudgetStatus, clip};
use crate::cluster::watch_cache::{WatchCache, standing};
use crate::engine::Failure;
use crate::gate::decide::{Claim, NodeState};
use crate::gate::{Budget, Gate};
use crate::workflow::ExitCode;

/// A pass writes only what has changed, but asks Prometheus and for the blockers' objects.
const PASS_INTERVAL: Duration = Duration::from_secs(3);

pub async fn reconcile_all(controller: &Controller) -> Infallible {
    let api_health = ApiHealth::default();
    let cluster = controller.connection.cluster(&api_health);
    let mut budgets = WatchCache::new(&cluster, Api::<NodeBudget>::all, standing());
    loop {
        budgets.changed_eventually().await;
        // These are watched only while there is a budget.
        let (mut nodes, mut leases) =
            (WatchCache::new(&cluster, Api::all, standing()).trimmed(slim_node), cluster.watch_leases());
        let mut pass_due = Instant::now();
        while budgets.len() > 0 {
            tokio::select! {
                () = budgets.changed_eventually() => {}
                () = nodes.changed_eventually() => {}
                () = leases.changed_eventually() => {}
                () = sleep_until(pass_due), if nodes.is_live() && leases.is_live() => {
                    for budget in budgets.iter() {
                        if let Err(failure) = report(&controller.gate(&cluster), budget, &nodes, &leases).await {
                            api_health.held_up(ExitCode::FAILED, format!("a NodeBudget's status: {}", failure.message));
                        }
                    }
                    pass_due = Instant::now() + PASS_INTERVAL;
                }
            }
        }
    }
}

async fn report(
    gate: &Gate<'_>,
    budget: &NodeBudget,
    nodes: &WatchCache<'_, Node>,
    leases: &WatchCache<'_, Lease>,
) -> Result<(), Failure> {
    let selector = Budget::from(budget).selector;
    let is_selected = |node: &&Node| selector.matches(node.labels());
    let state =
        gate.budget_state(budget, nodes.iter().filter(is_selected).map(NodeState::from).collect(), None).await?;
    let slots = leases.iter().filter(|lease| Kind::Slot.is_that_of(lease));
    let claims: Vec<Claim> =
        slots.filter_map(|slot| Some(Claim::of(slot, nodes.get(node_uid_of(slot))?.into()))).collect();
    let (room, count) = (state.room(&claims, gate.host.now().time), |count: usize| i64::try_from(count).ok());
    let status = NodeBudgetStatus {
        observed_generation: budget.metadata.generation,
        nodes: count(state.nodes.len()),
        down: count(state.down(&claims).len()),
        allowed: count(room.clone().unwrap_or(0)),
        blocked: room.err().as_deref().map(clip),
    };
    if budget.status.as_ref() != Some(&status) {
        gate.cluster.patch_as_read(Api::all, budget, json!({"status": status})).await?;
    }
    Ok(())
}
