//! The progress line of a record. Its target tells a terminal how to show it.

use tracing::{debug, info};

use crate::engine::{Entry, Event};
use crate::journal::RunRow;
use crate::workflow::Phase;

pub const START: &str = "nodesaga::progress::start";
pub const FAILURE: &str = "nodesaga::progress::failure";

pub(super) fn announce(row: &RunRow, Entry { step, event }: &Entry) {
    let caller = if row.parent.is_some() { format!("{}/", row.workflow) } else { String::new() };
    match (step, event) {
        (_, Event::PhaseEntered { phase: Phase::Finally } | Event::RetryDue) => debug!("{}: {event}", row.workflow),
        (Some(step), Event::AttemptStarted { .. }) => info!(target: START, "{caller}{step}: {event}"),
        (Some(step), Event::AttemptFailed { .. } | Event::StepFailed { .. }) => {
            info!(target: FAILURE, "{caller}{step}: {event}")
        }
        (Some(step), _) => info!("{caller}{step}: {event}"),
        (None, _) => info!("run {} of {}: {event}", row.short_id(), row.workflow),
    }
}
