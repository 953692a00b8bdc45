//! `status --cluster`: the rollouts and NodeRuns of a cluster.

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;
use tokio::time::timeout;

use super::api_health::ApiHealth;
use super::rollout::record::{ERROR, ROLLOUT_LABEL, STAGE_LABEL};
use crate::cluster::resources::{NodeRollout, NodeRolloutStatus, NodeRun, NodeRunStatus};
use crate::cluster::{Cluster, Connection};
use crate::engine::Failure;
use crate::runner::RunError;
use crate::text::table;
use crate::workflow::{ExitCode, Fault, HumanDuration};

const READ_MAX: HumanDuration = HumanDuration::minutes(2);

/// `status --cluster` prints this summary of a cluster's NodeRollouts and NodeRuns.
#[derive(Serialize)]
pub struct Overview {
    rollouts: Vec<RolloutLine>,
    runs: Vec<RunLine>,
}

#[derive(Serialize)]
struct RolloutLine {
    name: String,
    workflow: String,
    status: NodeRolloutStatus,
}

#[derive(Serialize)]
struct RunLine {
    name: String,
    node: String,
    workflow: String,
    rollout: Option<String>,
    stage: Option<String>,
    /// The controller's, or else the run's.
    error: Option<String>,
    status: NodeRunStatus,
}

impl Overview {
    /// All rollouts, and every NodeRun but those that a rollout is done with. Or one rollout and all of its own.
    pub async fn read(connection: &Connection, only: Option<&str>) -> Result<Self, RunError> {
        let api_health = ApiHealth::default();
        let cluster = connection.cluster(&api_health);
        let unreachable =
            |message: String| RunError::Refused(Failure::new(message).named(ExitCode::CLUSTER_UNREACHABLE));
        let first = ListParams::default().limit(1);
        cluster.ask(async |client| Api::<NodeRollout>::all(client).list(&first).await).await.map_err(|error| {
            match error.code() {
                Some(404) => unreachable("this cluster has no NodeRollouts; install the chart in deploy/".to_owned()),
                _ => unreachable(error.to_string()),
            }
        })?;
        timeout(READ_MAX.0, Self::list(&cluster, only))
            .await
            .map_err(|_| unreachable(format!("no answer in {READ_MAX}")))?
    }

    async fn list(cluster: &Cluster<'_>, only: Option<&str>) -> Result<Self, RunError> {
        let mut rollouts =
            cluster.list(Api::<NodeRollout>::all, ListParams::default()).await.map_err(RunError::Refused)?;
        let names: Vec<String> = rollouts.iter().map(ResourceExt::name_any).collect();
        let labels = match only {
            Some(name) if !names.iter().any(|known| known == name) => {
                return Err(RunError::invalid(
                    Fault::unknown("NodeRollout", name, names.iter().map(String::as_str)).message,
                ));
            }
            Some(name) => format!("{ROLLOUT_LABEL}={name}"),
            None => format!("{STAGE_LABEL} notin (succeeded,gone)"),
        };
        let mut runs = cluster
            .list(Api::<NodeRun>::all, ListParams::default().labels(&labels))
            .await
            .map_err(RunError::Refused)?;
        rollouts.retain(|rollout| only.is_none_or(|name| rollout.name_any() == name));
        rollouts.sort_by_key(|rollout| std::cmp::Reverse(rollout.creation_timestamp()));
        runs.sort_by_key(|run| std::cmp::Reverse(run.creation_timestamp()));
        let of_rollout = |rollout: NodeRollout| RolloutLine {
            name: rollout.name_any(),
            workflow: rollout.spec.workflow,
            status: rollout.status.unwrap_or_default(),
        };
        let of_run = |run: NodeRun| RunLine {
            name: run.name_any(),
            rollout: run.labels().get(ROLLOUT_LABEL).cloned(),
            stage: run.labels().get(STAGE_LABEL).cloned(),
            error: run.annotations().get(ERROR).cloned().or_else(|| run.status.as_ref()?.error.clone()),
            node: run.spec.node,
            workflow: run.spec.workflow,
            status: run.status.unwrap_or_default(),
        };
        Ok(Self {
            rollouts: rollouts.into_iter().map(of_rollout).collect(),
            runs: runs.into_iter().map(of_run).collect(),
        })
    }

    pub fn page(&self) -> String {
        let rollouts = self.rollouts.iter().map(|RolloutLine { name, workflow, status }| {
            let [total, done, in_flight, failed] = [status.total, status.succeeded, status.in_flight, status.failed]
                .map(|count| count.unwrap_or(0).to_string());
            let state = status.state.clone().unwrap_or_else(|| "not yet seen by a controller".to_owned());
            [
                name.clone(),
                workflow.clone(),
                state,
                format!("{done}/{total}"),
                in_flight,
                failed,
                status.message.clone().unwrap_or_default(),
            ]
        });
        let runs = self.runs.iter().map(|RunLine { name, node, workflow, stage, error, status, .. }| {
            let note = error.clone().or_else(|| status.waiting_on.clone());
            let cells = [
                Some(name),
                Some(node),
                Some(workflow),
                stage.as_ref(),
                status.state.as_ref(),
                status.step.as_ref(),
                note.as_ref(),
            ];
            cells.map(|cell| cell.cloned().unwrap_or_default())
        });
        let tables = [
            (
                self.rollouts.len(),
                table(["ROLLOUT", "WORKFLOW", "STATE", "DONE", "IN FLIGHT", "FAILED", "NOTE"], rollouts),
            ),
            (self.runs.len(), table(["NODERUN", "NODE", "WORKFLOW", "STAGE", "STATE", "STEP", "NOTE"], runs)),
        ];
        let shown: Vec<String> = tables.into_iter().filter(|(rows, _)| *rows > 0).map(|(_, table)| table).collect();
        if shown.is_empty() { "No NodeRollouts or NodeRuns.\n".to_owned() } else { shown.join("\n") }
    }
}
