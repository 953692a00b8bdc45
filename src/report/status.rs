//! The status of a run. Its fields are the JSON that `status -o json` prints.

use std::sync::Arc;

use serde::Serialize;
use uuid::Uuid;

use super::logs;
use crate::engine::{ListProgress, Located, Now, Output, Run, State, Timestamp, UnitId, Wait};
use crate::journal::{Journal, JournalError, Origin, RunFolder, RunRow, StateDir};
use crate::workflow::jobs::{ROLLING_REBOOT, UPGRADE};
use crate::workflow::{ExitCode, Object, Phase};

/// Sums up a run for people and programs: where it stands, why, and what to type next.
#[derive(Serialize)]
pub struct RunStatus {
    pub id: Uuid,
    pub short_id: String,
    pub workflow: String,
    pub state: State,
    pub exit_code: Option<u8>,
    pub exit_name: Option<String>,
    pub error: Option<String>,
    pub trace_id: String,
    pub parent: Option<Uuid>,
    pub host: String,
    pub started: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_by: Option<Origin>,
    pub ended: Option<Timestamp>,
    pub params: Arc<Object>,
    pub outputs: Object,
    /// JSON pointers to the outputs that had a secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub masked_outputs: Vec<String>,
    /// A caller that fails has it undo its work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undoable: bool,
    pub waiting_on: Option<String>,
    /// Of the list that is under way in a child, such as the workers of an upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ChildProgress>,
    #[serde(skip)]
    pub failed_step: Option<String>,
    #[serde(skip)]
    pub awaits_approval: bool,
    /// The end of what the failed step printed.
    pub last_output: Vec<String>,
    /// The command to type next, without the program and its global options.
    pub next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Vec<StepStatus>>,
}

/// How far a `for_each` of a child run has got.
#[derive(Serialize)]
pub struct ChildProgress {
    pub step: String,
    #[serde(flatten)]
    pub list: ListProgress,
}

/// Says where one step, or one item of it, stands in a run's status.
#[derive(Serialize)]
pub struct StepStatus {
    pub id: String,
    pub phase: Phase,
    pub state: State,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub to_be_skipped: bool,
    pub attempts: u32,
    pub output: Output,
    pub error: Option<String>,
    pub duration_ms: Option<u64>,
    /// For a `for_each`: how many of its items have ended, and how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<[u32; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ListProgress>,
    pub waiting_on: Option<String>,
}

impl RunStatus {
    pub async fn read(journal: &Journal, state: &StateDir, row: &RunRow, now: &Now) -> Result<Self, JournalError> {
        // Asked before and after, or a runner that starts or ends meanwhile would look dead.
        let folder = state.run(row.id);
        let was_live = folder.has_live_runner();
        let run = journal.load(row).await?;
        let mut status = Self::of(row, &run, state, now, was_live || folder.has_live_runner());
        if row.parent.is_some() && run.ending().is_none() {
            // Only the run at the top of the calls records a pause, and can be resumed.
            let top = journal.top_of(row).await?;
            if status.state == State::Interrupted && journal.load(&top).await?.pause().is_some() {
                status.state = State::Paused;
            }
            status.next = next_command(&top.short_id(), &run, &status);
        }
        // A call prints nothing itself, so the output is that of the child in which it went wrong.
        let located = Located::read(status.error.as_deref().unwrap_or_default());
        if let Some(id) = located.run_id().filter(|_| status.last_output.is_empty())
            && let Some(child) = journal.find(id).await?
            && child.start.root == row.start.root
            && child.start.depth > row.start.depth
        {
            status.last_output = Box::pin(Self::read(journal, state, &child, now)).await?.last_output;
        }
        let is_the_child_s = run.waits().any(|(_, wait)| *wait == Wait::ChildPerson);
        if run.ending().is_none() && (status.waiting_on.is_none() || status.state != State::Running) {
            let is_silent = |status: &Self| status.waiting_on.is_none() && status.state == State::Running;
            for row in journal.children(row).await?.iter().filter(|child| child.ending.is_none()) {
                let mut child = Box::pin(Self::read(journal, state, row, now)).await?;
                if is_silent(&status) || (is_the_child_s && child.state == State::Waiting) {
                    let what = child.waiting_on.take().map(|what| format!("{}: {what}", row.title()));
                    status.waiting_on = what.or(status.waiting_on);
                }
                let under_way =
                    child.steps.into_iter().flatten().find_map(|StepStatus { id: step, progress, .. }| {
                        progress
                            .filter(|list| list.done + list.failed < list.total)
                            .map(|list| ChildProgress { step, list })
                    });
                status.progress = status.progress.or(child.progress.filter(|_| under_way.is_none())).or(under_way);
                if !is_silent(&status) {
                    break;
                }
            }
        }
        Ok(status)
    }

    /// For a list: without steps, and so without reading the history of a run that has ended.
    pub async fn read_brief(
        journal: &Journal,
        state: &StateDir,
        row: &RunRow,
        now: &Now,
    ) -> Result<Self, JournalError> {
        match row.ending {
            Some(_) => Ok(Self::of_row(row)),
            None => Ok(Self { steps: None, ..Self::read(journal, state, row, now).await? }),
        }
    }

    pub fn of(row: &RunRow, run: &Run, state: &StateDir, now: &Now, is_live: bool) -> Self {
        let ended = run.ending().map(|_| run.last().time);
        let mut status = Self::of_row(&RunRow { ending: run.ending().cloned(), ended, ..row.clone() });
        status.state = seen_from_outside(run.state(), is_live);
        status.error = status.error.or_else(|| run.error());
        let folder = state.run(row.id);
        let steps: Vec<StepStatus> =
            run.listed_units().into_iter().map(|unit| StepStatus::of(run, unit, &folder, now, is_live)).collect();
        let waiting = steps.iter().find_map(|step| Some(format!("step {}: {}", step.id, step.waiting_on.as_ref()?)));
        status.waiting_on = waiting.filter(|_| run.ending().is_none());
        status.failed_step = run.blamed().next().map(|unit| run.label(unit));
        status.awaits_approval = run.waits().any(|(_, wait)| matches!(wait, Wait::Approval { .. } | Wait::ChildPerson));
        let has_output = |&unit: &UnitId| run.unit(unit).error.is_some() && run.unit(unit).attempts > 0;
        let failed = run.blamed().map(|unit| run.origin_of_failure(unit)).find(has_output);
        status.last_output =
            failed.map(|unit| logs::last_lines(&folder, run.unit(unit).attempt_seq)).unwrap_or_default();
        status.next = next_command(&row.short_id_of_root(), run, &status);
        status.steps = Some(steps);
        status
    }

    fn has_failed_undo(&self) -> bool {
        self.exit_code == Some(ExitCode::UNDO_FAILED.number)
    }

    /// What a person is to do next. `program` is what precedes a subcommand.
    pub fn next_move(&self, program: &str) -> Option<String> {
        let command = format!("{program} {}", self.next.as_ref()?);
        let located = Located::read(self.error.as_deref().unwrap_or_default());
        Some(match (self.workflow.as_str(), located.item_under("rollout")) {
            _ if !self.has_failed_undo() => command,
            (ROLLING_REBOOT, Some(node)) => format!(
                "repair {node}, and then run {command}\nThat reboots {node} again, unless you first run kubectl uncordon {node}."
            ),
            (UPGRADE, Some(node)) => format!("repair {node}, and then run {command}"),
            _ => format!("repair the node by hand, and then run {command}"),
        })
    }

    pub fn of_row(row: &RunRow) -> Self {
        let ending = row.ending.as_ref();
        Self {
            id: row.id,
            short_id: row.short_id(),
            workflow: row.workflow.clone(),
            state: ending.map_or(State::Running, |ending| ending.state.into()),
            exit_code: ending.map(|ending| ending.code.number),
            exit_name: ending.map(|ending| ending.code.name.to_string()),
            error: ending.and_then(|ending| ending.error.clone()),
            trace_id: row.start.trace_id.clone(),
            parent: row.parent,
            host: row.start.host_name.clone(),
            started: row.started(),
            started_by: row.start.origin.clone(),
            ended: row.ended,
            params: row.start.params.clone(),
            outputs: ending.map(|ending| ending.outputs.clone()).unwrap_or_default(),
            masked_outputs: ending.map(|ending| ending.secrets.places()).unwrap_or_default(),
            undoable: ending.is_some_and(|ending| ending.undoable),
            waiting_on: None,
            progress: None,
            failed_step: None,
            awaits_approval: false,
            last_output: Vec::new(),
            next: None,
            steps: None,
        }
    }
}

fn seen_from_outside(state: State, is_live: bool) -> State {
    if state == State::Running && !is_live { State::Interrupted } else { state }
}

fn next_command(root: &str, run: &Run, status: &RunStatus) -> Option<String> {
    let id = &status.short_id;
    let is_false_assertion = |unit| {
        let step = &run.step(unit).spec;
        step.action == "assert" && !step.continue_on_error && run.unit(unit).state == State::Failed
    };
    match status.state {
        State::Running => Some(format!("wait {id}")),
        State::Interrupted | State::Paused => Some(format!("resume {root}")),
        State::Waiting if status.awaits_approval => Some(format!("approve {id}")),
        State::Waiting => Some(format!("resume {root}")),
        State::Failed if status.has_failed_undo() => Some(format!("retry {root}")),
        // A person has to see what happened before anything else.
        State::Failed if status.exit_code >= Some(ExitCode::JOURNAL_ERROR.number) => Some(format!("trace {id}")),
        // A retry keeps the parameters and the outputs that the assertion has read. Its message says what to do.
        State::Failed if run.listed_units().into_iter().any(is_false_assertion) => None,
        State::Failed if status.exit_code == Some(ExitCode::NODES_SKIPPED.number) => None,
        State::Failed => Some(format!("retry {root}")),
        _ => None,
    }
}

impl StepStatus {
    fn of(run: &Run, unit: UnitId, folder: &RunFolder, now: &Now, is_live: bool) -> Self {
        let view = run.unit(unit);
        let state = seen_from_outside(view.state, is_live);
        let until = view.deadline.map(|deadline| format!("until {}", deadline.to_seconds()));
        let waiting_on = match (view.wait, until) {
            // The deadline is the call's, and says nothing of the approval.
            (Some(wait @ Wait::ChildPerson), _) => Some(wait.to_string()),
            (Some(wait), Some(until)) => Some(format!("{wait} ({until})")),
            (None, Some(until)) => Some(format!("its next attempt ({until})")),
            _ if state == State::Running => logs::waiting_on(folder, view.attempt_seq),
            _ => None,
        };
        let end = view.ended.or(matches!(state, State::Running | State::Waiting).then_some(now));
        Self {
            id: run.label(unit),
            phase: run.step(unit).phase,
            state,
            to_be_skipped: run.is_being_skipped(unit) && run.can_skip(unit),
            attempts: view.attempts,
            output: view.output.clone(),
            error: view.error.map(str::to_owned),
            items: run.list_progress(unit).map(|list| [list.done + list.failed, list.total]),
            progress: run.list_progress(unit),
            duration_ms: view.began.zip(end).map(|(began, end)| end.ms_since(began)),
            waiting_on,
        }
    }
}
