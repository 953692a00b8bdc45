//! The preflight and the validation of an upgrade. Each only notes its result in the status, so a new leader makes it again.

use std::rc::Rc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::cluster::node::Facts;
use crate::cluster::resources::{NodeRollout, UpgradePlan, clip};
use crate::cluster::skew::Goal;
use crate::cluster::{Cluster, NewEvent, some_of};
use crate::engine::Failure;
use crate::fleet::api_health::ApiHealth;
use crate::fleet::context::Controller;
use crate::gate::etcd::Route;
use crate::runner::{NewRun, RunError, Throwaway};
use crate::workflow::jobs::UPGRADE;

const VALIDATION_TRIED_FOR: Duration = Duration::from_secs(120);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Preflight,
    Validation,
}

/// One check under way, which ends when this is dropped.
pub struct CheckTask {
    /// With the rollout's `spec.retries`.
    pub makes: (Check, i32),
    task: JoinHandle<()>,
}

impl Drop for CheckTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl CheckTask {
    pub fn start(check: Check, rollout: &NodeRollout, controller: &Rc<Controller>) -> Self {
        let (makes, rollout, controller) = ((check, rollout.spec.retries), rollout.clone(), controller.clone());
        Self { makes, task: spawn_local(async move { make(check, &rollout, &controller).await }) }
    }
}

async fn make(check: Check, rollout: &NodeRollout, controller: &Controller) {
    let api_health = ApiHealth::default();
    let cluster = controller.connection.cluster(&api_health);
    let outcome = match check {
        Check::Preflight => preflight(rollout, controller).await.map(|plan| json!({"plan": plan, "error": null})),
        Check::Validation => {
            validate(rollout, controller, &cluster).await.map(|()| json!({"validated": true, "error": null}))
        }
    };
    let upgrade = match outcome {
        Ok(upgrade) => upgrade,
        // The controller is stopping, and the next one makes it.
        Err(RunError::Signalled(_)) => return,
        Err(error) => json!({"error": clip(&error.to_string()), "retries": rollout.spec.retries}),
    };
    // First, since this task is dropped as soon as the status shows.
    if let Some(snapshot) = upgrade["plan"]["snapshot"].as_str().filter(|place| !place.is_empty()) {
        let event = NewEvent::normal("SnapshotSaved", format!("etcd's snapshot is {snapshot}"));
        cluster.announce(kube::Resource::object_ref(rollout, &()), event).await;
    }
    let (name, patch) =
        (rollout.name_any(), Patch::Merge(json!({"metadata": {"uid": rollout.uid()}, "status": {"upgrade": upgrade}})));
    let note =
        async |client| Api::<NodeRollout>::all(client).patch_status(&name, &PatchParams::default(), &patch).await;
    while let Err(failure) = cluster.call_or(&[404], note).await {
        tracing::warn!("NodeRollout {name}: {}", failure.message);
        sleep(TRY_AGAIN_AFTER).await;
    }
}

fn selector_of(rollout: &NodeRollout) -> String {
    Selector::try_from(rollout.spec.node_selector.clone()).unwrap_or_default().to_string()
}

pub fn goal_of(rollout: &NodeRollout) -> Result<Goal, Failure> {
    let version = rollout.upgrade_plan().map(|plan| &plan.version);
    let mut goal = json!({"version": version, "selector": selector_of(rollout), "except": rollout.spec.skip_nodes});
    for key in ["control_plane_only", "nodes_only", "allow_downgrade"] {
        goal[key] = rollout.spec.params.get(key).cloned().unwrap_or(false.into());
    }
    Ok(crate::workflow::document::from_value(&goal)?)
}

/// The workflow of `nodesaga upgrade`, up to where the first node would go down.
async fn preflight(
    rollout: &NodeRollout,
    Controller { site, source, .. }: &Controller,
) -> Result<UpgradePlan, RunError> {
    let (spec, mut params) = (&rollout.spec, rollout.spec.params.clone());
    let own = json!({
        "hands_over": true,
        "via": "agent",
        "kubeconfig": source.files.first().cloned().unwrap_or_default(),
        "context": source.context.clone().unwrap_or_default(),
        "selector": selector_of(rollout),
        "except": spec.skip_nodes,
        "by": spec.pace.by.clone().unwrap_or_default(),
        "force": spec.drain.force || spec.drain.skip,
        "delete_emptydir_data": spec.drain.delete_empty_dir_data || spec.drain.skip,
    });
    params.extend(own.as_object().cloned().unwrap_or_default());
    site.state.claim()?;
    let new = NewRun::of(&site.library, UPGRADE, &params.into())?;
    let outputs = Value::from(Throwaway::under(&Controller::scratch(&site.state))?.run(site, new).await?);

    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |key: &str| outputs["handed_over"]["plan"][key].as_array().into_iter().flatten();
    let tasks = outputs["handed_over"]["tasks"].as_array().into_iter().flatten();
    let provider = |(node, task): (&Value, &Value)| {
        (text(&node["provider"]), json!({"workflow": task["workflow"], "params": task["params"]}))
    };
    let snapshot = Some(text(&outputs["snapshot"])).filter(|path| !path.is_empty());
    Ok(UpgradePlan {
        version: text(&outputs["version"]),
        control_plane: list("control_plane").map(|node| text(&node["name"])).collect(),
        needs_first: outputs["handed_over"]["plan"]["first"] != "",
        has_workers: list("workers").next().is_some(),
        etcd_version: text(&outputs["handed_over"]["tasks"][0]["node"]["etcd_version"]),
        providers: list("control_plane").chain(list("workers")).zip(tasks).map(provider).collect(),
        snapshot: snapshot.map(|path| format!("{}:{path}", text(&outputs["snapshot_on"]))).unwrap_or_default(),
    })
}

/// What `cluster-upgrade` asks at its end: etcd is healthy, no node that was done is down, and none is left to do.
async fn validate(rollout: &NodeRollout, controller: &Controller, cluster: &Cluster<'_>) -> Result<(), RunError> {
    let (plan, goal) = (rollout.upgrade_plan().cloned().unwrap_or_default(), goal_of(rollout)?);
    let (gate, host) =
        (controller.gate(cluster, Route::OnNodes { ssh: None, here: None }), &controller.site.host.facts);
    let look = async || {
        let nodes = cluster.brief_facts(&[], host).await?;
        let servers: Vec<&Facts> = nodes.iter().filter(|node| plan.control_plane.contains(&node.name)).collect();
        gate.check_etcd(&servers, None).await?;
        let runs =
            crate::fleet::overview::runs_of(cluster, rollout).await.map_err(|error| Failure::new(error.to_string()))?;
        let done: std::collections::HashSet<&str> = runs
            .iter()
            .filter(|run| !rollout.spec.skip_nodes.contains(&run.spec.node))
            .map(|run| run.spec.node.as_str())
            .collect();
        let lost = nodes.iter().filter(|node| {
            done.contains(&*node.name) && node.takes_work() && !node.is_up && node.cordoned_by.is_empty()
        });
        let (lost, left) =
            (some_of(lost.map(|node| node.name.clone())), some_of(cluster.plan_upgrade(&goal, host).await?.names()));
        match (lost.is_empty(), left.is_empty()) {
            (false, _) => Err(Failure::new(format!("these nodes have gone down since they were done: {lost}"))),
            (_, false) => Err(Failure::new(format!(
                "not at {}: {left}; they may have joined meanwhile, so upgrade again",
                plan.version
            ))),
            _ => Ok(()),
        }
    };
    let end = Instant::now() + VALIDATION_TRIED_FOR;
    loop {
        match look().await {
            Err(_) if Instant::now() < end => sleep(TRY_AGAIN_AFTER).await,
            outcome => return Ok(outcome?),
        }
    }
}
