//! The progress line of a record. Its target tells a terminal how to show it.

use tracing::{debug, info};

use crate::actions;
use crate::engine::{Entry, Event, Run};
use crate::journal::RunRow;
use crate::workflow::{ActionKind, Phase};

pub const START: &str = "nodesaga::progress::start";
pub const FAILURE: &str = "nodesaga::progress::failure";

pub(super) fn announce(row: &RunRow, Entry { step, event }: &Entry) {
    let caller = if row.parent.is_some() { format!("{}/", row.title()) } else { String::new() };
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
    if row.parent.is_none() || !is_routine {
        announce(row, entry);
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
