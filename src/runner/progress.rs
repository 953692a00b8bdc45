//! The progress line of a record. Its target tells a terminal how to show it.

use tracing::{Span, debug, error_span, info};

use crate::actions;
use crate::engine::{Entry, Event, Located, Run, UnitId};
use crate::journal::RunRow;
use crate::workflow::{ActionKind, Phase};

pub const START: &str = "nodesaga::progress::start";
pub const FAILURE: &str = "nodesaga::progress::failure";

/// Ties log lines to a run. At this level no filter leaves it out.
pub(super) fn span_of(row: &RunRow, step: Option<&str>, attempt: Option<u32>) -> Span {
    error_span!(parent: None, "run", run = %row.id, workflow = row.workflow, node = row.start.host_name, step, attempt)
}

pub(super) fn announce(row: &RunRow, entry: &Entry) {
    span_of(row, None, None).in_scope(|| say(row, entry));
}

fn caller_of(row: &RunRow) -> String {
    if row.parent.is_some() { format!("{}/", row.title()) } else { String::new() }
}

/// Whether the cause has had its line already, in an item of this list or in a child on this machine.
fn passes_a_failure_on(run: &Run, unit: UnitId, event: &Event) -> bool {
    let step = run.step(unit);
    match event {
        Event::StepFailed { .. } => run.origin_of_failure(unit) != unit,
        Event::AttemptFailed { error, retry_in_ms: None, .. } if step.kind == ActionKind::Call => {
            !step.spec.with.contains_key("node") && Located::read(error).run_id().is_some()
        }
        _ => false,
    }
}

fn say(row: &RunRow, Entry { step, event }: &Entry) {
    let caller = caller_of(row);
    match (step, event) {
        (_, Event::PhaseEntered { phase: Phase::Finally } | Event::RetryDue) => debug!("{}: {event}", row.workflow),
        (Some(step), Event::AttemptStarted { .. }) => info!(target: START, "{caller}{step}: {event}"),
        (Some(step), Event::AttemptFailed { .. } | Event::StepFailed { .. }) => {
            info!(target: FAILURE, "{caller}{step}: {event}")
        }
        (Some(step), _) => info!("{caller}{step}: {event}"),
        (None, _) => info!("run {} of {}: {event}", row.short_id(), row.title()),
    }
}

/// As [`announce`], but without what is routine in a child, or a rollout would print pages for each node.
pub(super) fn announce_in(run: &Run, row: &RunRow, entry: &Entry) {
    let unit = entry.step.as_ref().and_then(|step| run.find(step));
    let only_reads = unit.is_some_and(|unit| actions::only_reads(&run.step(unit).spec.action));
    let is_routine = match entry.event {
        Event::StepSkipped | Event::StepExpanded { .. } | Event::StepSucceeded => true,
        Event::AttemptStarted { .. } | Event::AttemptSucceeded { .. } => only_reads,
        _ => false,
    };
    let attempt = unit.map(|unit| run.unit(unit).attempts).filter(|&attempts| attempts > 0);
    let attempt = if let Event::AttemptStarted { attempt, .. } = entry.event { Some(attempt) } else { attempt };
    let _span = span_of(row, entry.step.as_deref(), attempt).entered();
    match (unit, &entry.step) {
        (Some(unit), Some(step)) if passes_a_failure_on(run, unit, &entry.event) => {
            info!(target: FAILURE, "{}{step}: failed", caller_of(row));
        }
        _ if row.parent.is_none() || !is_routine => say(row, entry),
        _ => {}
    }
    announce_list(run, entry);
}

/// How far a list has got, as one of its items ends. Only for calls: other items are too quick and too many.
fn announce_list(run: &Run, Entry { step, event }: &Entry) {
    if let Event::AttemptSucceeded { .. } | Event::AttemptFailed { retry_in_ms: None, .. } = event
        && let Some(list) = step.as_ref().and_then(|step| run.list_of(run.find(step)?))
        && let Some(progress) = run.list_progress(list).filter(|_| run.step(list).kind == ActionKind::Call)
    {
        info!("{}: {progress}", run.label(list));
    }
}
