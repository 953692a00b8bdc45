//! Questions that the runner and the reports ask of a run.

use serde::{Serialize, Serializer};

use super::run::UnwindCause;
use super::unit::{Progress, Undone, Unit};
use super::{Ending, Now, Output, Pause, Run, Timestamp, UnitId, Verdict, Wait};
use crate::workflow::Phase;
use crate::workflow::definition::OnInterrupt;

/// The state of a run or a step, as `status` and templates name it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Pending,
    Running,
    Interrupted,
    Waiting,
    Paused,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
    Undone,
    UndoFailed,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
            Self::Undone => "undone",
            Self::UndoFailed => "undo_failed",
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl From<Verdict> for State {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Succeeded => Self::Succeeded,
            Verdict::Failed => Self::Failed,
            Verdict::Cancelled => Self::Cancelled,
        }
    }
}

/// Shows the state of one unit to code outside the engine.
pub struct UnitView<'a> {
    pub state: State,
    pub attempts: u32,
    /// The record that started the latest attempt.
    pub attempt_seq: u64,
    /// The latest attempt follows one that has no outcome.
    pub takes_over: bool,
    pub generation: u32,
    pub output: &'a Output,
    pub error: Option<&'a str>,
    pub wait: Option<&'a Wait>,
    /// The end of its wait, or of its retry delay.
    pub deadline: Option<Timestamp>,
    pub began: Option<&'a Now>,
    pub ended: Option<&'a Now>,
}

impl Run {
    /// The number of the last record.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// When the last record was made.
    pub fn last(&self) -> &Now {
        &self.last
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    pub fn pause(&self) -> Option<Pause> {
        self.paused
    }

    /// `Some(no_undo)` once a cancel has been asked for.
    pub fn cancel(&self) -> Option<bool> {
        self.cancel.as_ref().map(|cancel| cancel.no_undo)
    }

    pub fn only_unwinds(&self) -> bool {
        self.journal_failed
    }

    /// Why the run is failing.
    pub fn error(&self) -> Option<String> {
        match self.unwind_cause.as_ref()? {
            UnwindCause::Failed(fatal) => Some(fatal.error.clone()),
            UnwindCause::Cancelled => self.cancel.as_ref().map(|cancel| cancel.description.clone()),
        }
    }

    /// The step that has failed the run, and then the one that has failed its undo.
    pub fn blamed(&self) -> impl Iterator<Item = UnitId> {
        let has_failed = [matches!(self.unwind_cause, Some(UnwindCause::Failed(_))), self.undo_failure.is_some()];
        self.blamed.into_iter().zip(has_failed).filter_map(|(unit, has_failed)| unit.filter(|_| has_failed))
    }

    /// Of a unit that has failed: no attempt of it did, but one was interrupted, and `on_interrupt: fail` allows no other.
    pub fn has_had_its_one_attempt(&self, unit: UnitId) -> bool {
        let Unit { attempts, failures, .. } = self.units[unit];
        self.step(unit).spec.on_interrupt == OnInterrupt::Fail && attempts > 0 && failures == 0
    }

    /// The unit itself, or for a list its first item that has failed.
    pub fn origin_of_failure(&self, unit: UnitId) -> UnitId {
        self.members(unit).into_iter().find(|&member| self.units[member].progress == Progress::Failed).unwrap_or(unit)
    }

    /// The state if a runner is alive. Without one, `Running` means `Interrupted`.
    pub fn state(&self) -> State {
        let is_parked = |&unit: &UnitId| {
            self.units[unit].wait().map_or(self.units[unit].progress == Progress::Expanded, |wait| !wait.is_timed())
        };
        match &self.ending {
            Some(ending) => ending.state.into(),
            None if self.paused.is_some() => State::Paused,
            None if self.running == 0 && self.alone.is_some() => State::Waiting,
            None if self.ready.is_empty() && !self.open.is_empty() && self.open.iter().all(is_parked) => State::Waiting,
            None => State::Running,
        }
    }

    /// For how long nothing has happened that should have. A sleep that still runs is no delay.
    pub fn overdue_ms(&self, now: &Now) -> u64 {
        let planned_ms = self.deadlines.first().filter(|_| self.running == 0).map_or(0, |&(due_ms, _)| due_ms);
        now.ms_since(&self.last).saturating_sub(planned_ms.saturating_sub(self.last.uptime_ms))
    }

    /// Whether a deadline has passed, even if a reboot lies in between.
    pub fn is_due(&self, now: &Now) -> bool {
        self.deadlines
            .first()
            .is_some_and(|&(due_ms, _)| now.ms_since(&self.last) >= due_ms.saturating_sub(self.last.uptime_ms))
    }

    /// The units whose attempt has an intent and no outcome.
    pub fn in_flight(&self) -> impl Iterator<Item = UnitId> {
        self.open.iter().copied().filter(|&unit| self.units[unit].progress == Progress::Running)
    }

    pub fn waits(&self) -> impl Iterator<Item = (UnitId, &Wait)> {
        self.open.iter().filter_map(|&unit| Some((unit, self.unit(unit).wait?)))
    }

    /// How much of its timeout the latest attempt finds used up by those that it takes over from.
    pub fn timeout_spent_ms(&self, unit: UnitId) -> u64 {
        let traits = self.workflow().actions.get(&self.step(unit).spec.action);
        let since =
            self.units[unit].trying_since.as_ref().filter(|_| traits.is_some_and(|traits| traits.keeps_deadline));
        since.map_or(0, |since| self.last.ms_since(since))
    }

    /// Names a call's child run: the same over interruptions, and new with each retry or rewind.
    pub fn call_key(&self, unit: UnitId) -> String {
        format!("{}/{}/{}", self.label(unit), self.units[unit].round, self.units[unit].failures)
    }

    /// Each step before its items: the main steps, the undo steps that are planned, then `finally`.
    pub fn listed_units(&self) -> Vec<UnitId> {
        let of = |phase| (0..self.workflow().steps.len()).filter(move |&step| self.step(step).phase == phase);
        let steps = of(Phase::Main).chain(self.undo_plan.iter().flatten().copied()).chain(of(Phase::Finally));
        steps.flat_map(|unit| std::iter::once(unit).chain(self.members(unit))).collect()
    }

    pub fn unit(&self, id: UnitId) -> UnitView<'_> {
        let unit = &self.units[id];
        UnitView {
            state: self.unit_state(id),
            attempts: unit.attempts,
            attempt_seq: unit.attempt_seq,
            takes_over: unit.takes_over,
            generation: unit.generation,
            output: &unit.output,
            error: unit.failure.as_ref().map(|failure| failure.error.as_str()),
            wait: unit.wait(),
            deadline: unit.deadline.map(|deadline| deadline.time),
            began: unit.began.as_ref(),
            ended: unit.ended.as_ref(),
        }
    }

    pub(super) fn unit_state(&self, unit: UnitId) -> State {
        match (self.units[unit].undone, &self.units[unit].progress) {
            (Some(Undone::Done), _) => State::Undone,
            (Some(Undone::Failed), _) => State::UndoFailed,
            (_, Progress::Pending) => State::Pending,
            (_, Progress::Succeeded | Progress::Redo) => State::Succeeded,
            (_, Progress::Interrupted(_) | Progress::Queued(_)) => State::Interrupted,
            _ if self.units[unit].wait().is_some_and(|wait| !wait.is_timed()) => State::Waiting,
            (_, Progress::Running | Progress::Waiting(_) | Progress::Expanded) => State::Running,
            (_, Progress::Delayed | Progress::RetryDue) => State::Running,
            (_, Progress::Skipped) => State::Skipped,
            (_, Progress::Failed) => State::Failed,
            (_, Progress::Cancelled) => State::Cancelled,
        }
    }
}
