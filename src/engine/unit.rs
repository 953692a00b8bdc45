//! The state of one thing that runs: a step, or one item of a step.

use std::collections::HashSet;

use serde_json::Value;

use super::list::Group;
use super::time::Deadline;
use super::{BootId, Interruption, Now, Output, References, Timestamp, Wait};
use crate::limits::NAME_BYTES_MAX;
use crate::workflow::{ExitCode, StepIndex};

/// An index into a run's units. The first units are the workflow's steps, in the same order.
pub type UnitId = usize;

/// Says where a unit stands between pending and ended, which decides what can happen to it next.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    Pending,
    /// It succeeded, and a reboot has undone its work.
    Redo,
    Running,
    Interrupted(Interruption),
    /// An item that was under way at a reboot, and lets those before it be redone first.
    Queued(Interruption),
    Waiting(Wait),
    /// Between a failed attempt and the next.
    Delayed,
    RetryDue,
    /// A `for_each` whose items are under way.
    Expanded,
    Succeeded,
    Skipped,
    Failed,
    Cancelled,
}

impl Progress {
    pub fn is_unstarted(&self) -> bool {
        matches!(self, Self::Pending | Self::Redo)
    }

    pub fn is_ended(&self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped | Self::Failed | Self::Cancelled)
    }

    /// For an item: it is for its `for_each` to start it.
    pub fn awaits_turn(&self) -> bool {
        self.is_unstarted() || matches!(self, Self::Queued(_))
    }

    /// For an item: it takes a place in the window.
    pub fn is_in_window(&self) -> bool {
        !self.awaits_turn() && !self.is_ended()
    }

    pub fn is_open(&self) -> bool {
        !self.is_unstarted() && !self.is_ended()
    }
}

/// One element of a `for_each`, with the label that names it in `id[item]`.
#[derive(Debug, Clone)]
pub struct Item {
    pub label: String,
    pub value: Output,
    pub secrets: References,
}

/// Keeps the message and the exit code that a unit or a whole run has failed with.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Fatal {
    pub error: String,
    pub code: ExitCode,
}

/// Records how a unit's undo has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Undone {
    Done,
    Failed,
}

/// The engine schedules and tracks one of these for each step, and for each item of a `for_each`.
#[derive(Debug, Default)]
pub(super) struct Unit {
    pub step: StepIndex,
    pub item: Option<Item>,
    /// The `for_each` that this is an item of.
    pub member_of: Option<UnitId>,
    pub group: Option<Box<Group>>,
    /// For an undo, the unit that it undoes.
    pub undoes: Option<UnitId>,
    pub undone: Option<Undone>,

    pub progress: Progress,
    pub deadline: Option<Deadline>,
    /// How many of the units that it waits for have not ended.
    pub blockers: usize,
    /// Its phase is the current one and it has no blockers.
    pub released: bool,

    /// It is in the run's list of what has begun. So is a step that has found its work done, which a reboot may undo.
    pub is_begun: bool,
    pub was_begun_before: bool,
    /// It has something to undo.
    pub may_have_acted: bool,
    /// The same, before its latest attempt.
    pub may_have_acted_before: bool,
    /// The start of its latest attempt, or of the first one that crashes and signals have cut off since.
    pub trying_since: Option<Now>,
    /// Its latest attempt follows one that has no outcome.
    pub takes_over: bool,
    /// For a call, the keys of the children that have succeeded and have something to undo, and their round.
    pub undoable_children: (Vec<String>, u32),
    pub skip_requested: bool,
    /// Every attempt that started, in any pass.
    pub attempts: u32,
    /// The attempts used up since the last rewind.
    pub failures: u32,
    /// In a row; no rewind forgets them.
    pub interruptions: u32,
    /// How often its work has been undone and then asked for anew.
    pub generation: u32,
    /// How often a rewind has reset it.
    pub round: u32,
    /// The record that started its latest attempt.
    pub attempt_seq: u64,
    pub attempt_boot: Option<BootId>,
    /// A call that was taken up again then has told its child so.
    pub started_while_halting: bool,
    pub reboot_requested: bool,

    pub output: Output,
    pub secrets: References,
    /// A step that is redone keeps its first output.
    pub keeps_output: bool,
    pub failure: Option<Fatal>,
    pub began: Option<Now>,
    /// The same, but not moved on when it is redone after a reboot.
    pub first_began: Option<Timestamp>,
    pub ended: Option<Now>,
}

impl Unit {
    /// What its attempt waits for, or for a `for_each` its next item.
    pub fn wait(&self) -> Option<&Wait> {
        if let Progress::Waiting(wait) = &self.progress { Some(wait) } else { self.group.as_ref()?.hold.as_ref() }
    }
}

/// Gives each item a short label of its own. Records name items by it, so this is journal format.
pub fn label_items(values: &[Value]) -> Vec<Item> {
    let mut taken = HashSet::new();
    let labelled = values.iter().enumerate().map(|(position, value)| {
        let mut label = match value.get("name").or_else(|| value.get("id")).unwrap_or(value) {
            Value::String(text) if text.len() <= NAME_BYTES_MAX && !text.contains(char::is_control) => text.clone(),
            scalar @ (Value::Number(_) | Value::Bool(_)) => scalar.to_string(),
            _ => position.to_string(),
        };
        while !taken.insert(label.clone()) {
            label = format!("{label}#{position}");
        }
        Item { label, value: value.into(), secrets: References::default() }
    });
    labelled.collect()
}
