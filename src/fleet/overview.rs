//! `status --cluster`: the rollouts and NodeRuns of a cluster.

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::policy::POLICY_LABEL;
use super::rollout::order::target_of;
use super::rollout::record::{ERROR, ROLLOUT_LABEL, Record, STAGE_LABEL, Stage};
use crate::cluster::Cluster;
use crate::cluster::resources::{
    AWAITING_APPROVAL, NodeRollout, NodeRolloutStatus, NodeRun, NodeRunStatus, creator_of, read_time,
};
use crate::report::Filter;
use crate::runner::RunError;
use crate::text::{one_line, table};
use crate::workflow::{ExitCode, Fault};

/// `status --cluster` prints this summary of a cluster's NodeRollouts and NodeRuns.
#[derive(Serialize)]
pub struct Overview {
    rollouts: Vec<RolloutLine>,
    runs: Vec<RunLine>,
    /// Its one rollout has been steered, and the controller has not said yet what follows.
    #[serde(skip)]
    is_behind: bool,
}

#[derive(Serialize)]
struct RolloutLine {
    name: String,
    workflow: String,
    created_by: String,
    digest: Option<String>,
    status: NodeRolloutStatus,
}

/// What people are shown of a NodeRun.
#[derive(Serialize)]
pub struct RunLine {
    name: String,
    node: String,
    /// The node that it works on, which is another where a gateway cycles the power.
    target: String,
    pub workflow: String,
    rollout: Option<String>,
    stage: Option<String>,
    created: String,
    created_by: String,
    /// The controller's, or else the run's.
    pub error: Option<String>,
    status: NodeRunStatus,
    #[serde(skip)]
    is_called_off: bool,
    #[serde(skip)]
    only_prepares: bool,
}

impl From<NodeRun> for RunLine {
    fn from(run: NodeRun) -> Self {
        let named = run.spec.params.get("node").and_then(|name| name.as_str());
        Self {
            is_called_off: run.is_called_off(),
            only_prepares: run.spec.params.get("stage").is_some_and(|stage| stage == "prepare"),
            name: run.name_any(),
            target: named.unwrap_or(target_of(&run)).to_owned(),
            rollout: run.labels().get(ROLLOUT_LABEL).cloned(),
            stage: run.labels().get(STAGE_LABEL).cloned(),
            created: run.creation_timestamp().map(|time| time.0.to_string()).unwrap_or_default(),
            created_by: creator_of(&run),
            error: run.annotations().get(ERROR).cloned().or_else(|| run.status.as_ref()?.error.clone()),
            node: run.spec.node,
            workflow: run.spec.workflow,
            status: run.status.unwrap_or_default(),
        }
    }
}

impl RunLine {
    /// Its workflow, so that one that has only prepared does not pass for the work.
    pub fn title(&self) -> String {
        format!("{}{}", self.workflow, if self.only_prepares { " (prepare)" } else { "" })
    }

    /// A node that has not come back has failed, whatever its run says.
    pub fn state(&self) -> &str {
        match (self.stage.as_deref(), self.status.state.as_deref()) {
            (Some("failed"), Some("cancelled")) if self.status.run_id.is_some() => "cancelled",
            (Some("failed" | "left-down" | "skipped"), _) => "failed",
            (_, state) => state.unwrap_or(if self.is_called_off { "cancelled" } else { "pending" }),
        }
    }

    pub fn page(&self, program: &str) -> String {
        let Self { name, status, .. } = self;
        let code = status.exit_code.filter(|&code| code != 0).zip(status.exit_name.as_ref());
        let has_worked = status.state.as_deref() == Some("succeeded");
        let command = |verb: &str| Some(format!("{program} {verb} noderun/{name}"));
        let next = match self.state() {
            _ if status.awaits_approval => command("approve"),
            "paused" => command("resume"),
            // The logs of work that has succeeded do not say why the node is unwell.
            "failed" if has_worked && self.stage.as_deref() == Some("left-down") => {
                Some(format!("repair {}, and put it back: see docs/how-to/recover-a-node.md", self.target))
            }
            "failed" if status.run_id.is_some() => command("logs"),
            "failed" | "cancelled" => command("retry"),
            _ => None,
        };
        let state = match (self.state(), &status.state) {
            ("failed", _) if has_worked => "failed, although its workflow has succeeded".to_owned(),
            (_, Some(of_its_run)) => of_its_run.clone(),
            (state, None) => format!("{state}; no agent has taken it"),
        };
        let facts = [
            ("NodeRun", Some(name.clone())),
            ("Node", Some(self.node.clone())),
            ("Workflow", Some(self.title())),
            ("Digest", status.digest.clone()),
            ("By", Some(self.created_by.clone())),
            ("Stage", self.stage.clone()),
            ("State", Some(state)),
            ("Exit", code.map(|(number, name)| format!("{number} {name}"))),
            ("Started", status.started.clone()),
            ("Ended", status.ended.clone()),
            ("Step", status.step.clone()),
            ("Waiting", status.waiting_on.clone()),
            ("Error", self.error.clone()),
        ];
        let output = status.last_output.iter().enumerate();
        let output = output.map(|(place, line)| (if place == 0 { "Output" } else { "" }, Some(line.clone())));
        let all = facts.into_iter().chain(output).chain([("Next", next)]);
        all.filter_map(|(label, text)| Some(format!("{label:10}{}\n", one_line(&text?)))).collect()
    }
}

pub async fn find_rollout(cluster: &Cluster<'_>, name: &str) -> Result<NodeRollout, RunError> {
    let all = cluster.list(Api::<NodeRollout>::all, ListParams::default()).await.map_err(RunError::Refused)?;
    let names: Vec<String> = all.iter().map(ResourceExt::name_any).collect();
    let unknown = || RunError::invalid(Fault::unknown("NodeRollout", name, names.iter().map(String::as_str)).message);
    all.into_iter().find(|rollout| rollout.name_any() == name).ok_or_else(unknown)
}

pub async fn runs_of(cluster: &Cluster<'_>, rollout: &NodeRollout) -> Result<Vec<NodeRun>, RunError> {
    let own = ListParams::default().labels(&format!("{ROLLOUT_LABEL}={}", rollout.name_any()));
    cluster.list(Api::all, own).await.map_err(RunError::Refused)
}

fn is_behind(rollout: &NodeRollout, runs: &[NodeRun]) -> bool {
    let (status, records) =
        (rollout.status.clone().unwrap_or_default(), runs.iter().filter_map(|run| Record::of(run, None)));
    let stays =
        |record: &Record<'_>| !record.is_left_out_of(rollout) && record.run.metadata.deletion_timestamp.is_none();
    let unsuccessful =
        records.filter(stays).filter(|record| record.stage.is_failure() || record.stage == Stage::Skipped);
    status.observed_generation != rollout.metadata.generation
        || (unsuccessful.count() as i64) < status.failed.unwrap_or(0) + status.skipped.unwrap_or(0)
}

impl Overview {
    /// One rollout and its NodeRuns, or all. Without a filter, the NodeRuns that a rollout is done with are left out of all.
    pub async fn read(cluster: &Cluster<'_>, only: Option<&str>, filter: &Filter) -> Result<Self, RunError> {
        let (mut rollouts, mut runs) = match only {
            Some(name) => {
                let rollout = find_rollout(cluster, name).await?;
                let runs = runs_of(cluster, &rollout).await?;
                (vec![rollout], runs)
            }
            None => {
                let labels = if filter.is_empty() { &format!("{STAGE_LABEL} notin (succeeded,gone)") } else { "" };
                let runs = cluster.list(Api::all, ListParams::default().labels(labels));
                tokio::try_join!(cluster.list(Api::all, ListParams::default()), runs).map_err(RunError::Refused)?
            }
        };
        let is_behind = only.is_some() && rollouts.iter().any(|rollout| is_behind(rollout, &runs));
        // One that only prepares for a policy has no stage to say that it is done with.
        let has_prepared = |run: &NodeRun| {
            let has_succeeded = run.status.as_ref().is_some_and(|status| status.exit_code == Some(0));
            has_succeeded && run.labels().contains_key(POLICY_LABEL) && !run.labels().contains_key(STAGE_LABEL)
        };
        runs.retain(|run| !(filter.is_empty() && has_prepared(run)));
        rollouts.sort_by_key(|rollout| std::cmp::Reverse(rollout.creation_timestamp()));
        runs.sort_by_key(|run| std::cmp::Reverse(run.creation_timestamp()));
        let of_rollout = |rollout: NodeRollout| RolloutLine {
            name: rollout.name_any(),
            created_by: creator_of(&rollout),
            workflow: rollout.spec.workflow,
            digest: rollout.spec.digest,
            status: rollout.status.unwrap_or_default(),
        };
        let time = |text: &Option<String>| read_time(text.as_ref()?);
        let admits_rollout = |RolloutLine { workflow, status, .. }: &RolloutLine| {
            only.is_some()
                || filter.admits(&[], workflow, status.state.as_deref().unwrap_or("pending"), time(&status.ended))
        };
        let admits_run = |run: &RunLine| {
            filter.admits(&[&run.node, &run.target], &run.workflow, run.state(), time(&run.status.ended))
        };
        Ok(Self {
            is_behind,
            rollouts: rollouts.into_iter().map(of_rollout).filter(admits_rollout).collect(),
            runs: runs.into_iter().filter(|run| !run.is_a_question()).map(RunLine::from).filter(admits_run).collect(),
        })
    }

    /// Of its one rollout, once that has ended.
    pub fn code(&self) -> Option<ExitCode> {
        match self.rollouts.first().filter(|_| !self.is_behind)?.status.state.as_deref()? {
            "succeeded" => Some(ExitCode::SUCCESS),
            "cancelled" => Some(ExitCode::CANCELLED),
            "failed" => Some(ExitCode::FAILED),
            _ => None,
        }
    }

    /// What to type next for its one rollout.
    pub fn advice(&self, program: &str) -> String {
        let Some(RolloutLine { name, status, .. }) = self.rollouts.first() else { return String::new() };
        let verb = match status.conditions.first().map(|condition| condition.reason.as_str()) {
            Some(AWAITING_APPROVAL) => "approve",
            Some("Paused") => "resume",
            _ if self.code() == Some(ExitCode::FAILED) && status.total > Some(0) => "retry",
            _ => return String::new(),
        };
        let other =
            (verb == "retry").then(|| format!("Or, to go on without a node: {program} skip rollout/{name} NODE\n"));
        format!("\nNext: {program} {verb} rollout/{name}\n{}", other.unwrap_or_default())
    }

    pub fn page(&self) -> String {
        let rollouts = self.rollouts.iter().map(|RolloutLine { name, workflow, status, created_by, .. }| {
            let [total, done, in_flight, failed] = [status.total, status.succeeded, status.in_flight, status.failed]
                .map(|count| count.unwrap_or(0).to_string());
            let state = status.state.clone().unwrap_or_else(|| "not yet seen by a controller".to_owned());
            let note = status.message.clone().unwrap_or_default();
            [
                name.clone(),
                workflow.clone(),
                state,
                format!("{done}/{total}"),
                in_flight,
                failed,
                created_by.clone(),
                note,
            ]
        });
        let runs =
            self.runs.iter().map(|run @ RunLine { name, node, stage, error, status, created, created_by, .. }| {
                let title = run.title();
                let cells = [
                    Some(name),
                    Some(node),
                    Some(&title),
                    stage.as_ref(),
                    status.state.as_ref(),
                    status.step.as_ref(),
                    Some(created),
                    Some(created_by),
                    error.as_ref().or(status.waiting_on.as_ref()),
                ];
                cells.map(|cell| cell.cloned().unwrap_or_default())
            });
        let of_rollouts = ["ROLLOUT", "WORKFLOW", "STATE", "DONE", "IN FLIGHT", "FAILED", "BY", "NOTE"];
        let of_runs = ["NODERUN", "NODE", "WORKFLOW", "STAGE", "STATE", "STEP", "CREATED", "BY", "NOTE"];
        let tables = [(self.rollouts.len(), table(of_rollouts, rollouts)), (self.runs.len(), table(of_runs, runs))];
        let shown: Vec<String> = tables.into_iter().filter(|(rows, _)| *rows > 0).map(|(_, table)| table).collect();
        if shown.is_empty() { "No NodeRollouts or NodeRuns.\n".to_owned() } else { shown.join("\n") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_that_is_left_down_after_good_work_has_failed_and_is_to_be_repaired() {
        let page = |state: &str| {
            let run = json!({
                "metadata": {"name": "patch", "labels": {STAGE_LABEL: "left-down"}},
                "spec": {"node": "w2", "workflow": "os-patch"},
                "status": {"state": state, "runId": "1"},
            });
            RunLine::from(serde_json::from_value::<NodeRun>(run).unwrap()).page("nodesaga")
        };
        assert!(page("succeeded").contains("State     failed, although its workflow has succeeded\n"));
        assert!(page("succeeded").contains("Next      repair w2, and put it back"));
        assert!(page("failed").contains("Next      nodesaga logs noderun/patch\n"));
    }
}
