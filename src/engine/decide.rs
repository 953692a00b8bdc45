//! The next move of a run.

use serde_json::{Value, json};

use super::event::Rewind;
use super::run::UnwindCause;
use super::unit::Progress;
use super::{Ending, Entry, Event, Failure, Interruption, Located, Now, Outcome, Run, UnitId, Verdict, Wait};
use crate::limits::ATTEMPTS_IN_FLIGHT_MAX;
use crate::workflow::definition::OnInterrupt;
use crate::workflow::{ActionKind, ExitCode, Fault, HumanDuration, Phase};

/// [`Run::decide`] answers with this, the one thing that the runner is to do next.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Apply this and ask again. Once an `AttemptStarted` is committed, run the attempt.
    Record(Entry),
    /// A wait is over: record what [`Run::conclude`] makes of this outcome.
    Conclude(UnitId, Outcome),
    /// Ask for the reboot that this unit waits for, then record `RebootRequested`.
    RequestReboot(UnitId),
    /// Nothing to do until an attempt ends or this many milliseconds pass.
    Wait(Option<u64>),
    /// Nothing runs, and only something outside can change that before this many milliseconds pass.
    Park(Parked, Option<u64>),
    Ended(Ending),
}

/// Says what a run waits for when it cannot go on by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parked {
    Reboot,
    Person,
}

impl Run {
    pub fn decide(&self, now: &Now) -> Decision {
        if let Some(ending) = &self.ending {
            return Decision::Ended(ending.clone());
        }
        if self.paused.is_some() {
            return if self.running > 0 { Decision::Wait(None) } else { Decision::Park(Parked::Person, None) };
        }
        self.after_reboot()
            .or_else(|| self.expire(now))
            .or_else(|| if self.is_halting() { self.drain() } else { self.advance(now) }.map(Decision::Record))
            .unwrap_or_else(|| self.idle(now))
    }

    /// What a process that takes over the run records first.
    pub fn recovery(&self, now: &Now) -> Vec<Entry> {
        let mut entries = vec![Event::RunResumed.into()];
        let lost =
            self.in_flight().map(|unit| self.entry(unit, Event::AttemptInterrupted { cause: Interruption::Crash }));
        entries.extend(lost);
        if now.boot != self.last.boot {
            let planned = self.waits().any(|(_, wait)| matches!(wait, Wait::Reboot | Wait::ChildReboot));
            entries.push(Event::Rebooted { planned }.into());
        }
        entries.extend(self.reattach_calls());
        entries
    }

    /// Makes each call whose child has parked look at that child again.
    pub fn reattach_calls(&self) -> Vec<Entry> {
        let calls = self.waits().filter(|(_, wait)| matches!(wait, Wait::ChildReboot | Wait::ChildPerson));
        calls.map(|(unit, _)| self.entry(unit, Event::AttemptInterrupted { cause: Interruption::Reattach })).collect()
    }

    /// Whether the attempts in flight are to be ended, rather than waited for.
    pub fn is_cancelling(&self) -> bool {
        self.cancel.is_some() && self.unwind_cause.is_some() && self.phase == Phase::Main
    }

    /// Whether no new step may start in this phase.
    pub fn is_halting(&self) -> bool {
        self.rewind_due == Some(Rewind::StartOver)
            || match self.phase {
                Phase::Main => self.unwind_cause.is_some(),
                Phase::Undo => self.skips_undo(),
                Phase::Finally => false,
            }
    }

    fn after_reboot(&self) -> Option<Decision> {
        if self.has_too_many_reboots() && self.unwind_cause.is_none() {
            let error = format!("the run met {} unplanned reboots", self.unplanned_reboots);
            return Some(Decision::Record(Event::RunFailing { error, code: ExitCode::TOO_MANY_INTERRUPTIONS }.into()));
        }
        if self.rewind_due == Some(Rewind::Redo) {
            return Some(Decision::Record(Event::Rewound { to: Rewind::Redo, pass: self.pass + 1 }.into()));
        }
        let unit = self.alone.filter(|&unit| self.units[unit].progress == Progress::Waiting(Wait::Reboot))?;
        let before = self.units[unit].attempt_boot.as_ref().filter(|boot| **boot != self.last.boot)?;
        let output = json!({"boot_id_before": before, "boot_id_after": self.last.boot});
        Some(Decision::Conclude(unit, Outcome::Succeeded(output)))
    }

    /// The soonest deadline that matters in this phase.
    fn next_deadline(&self) -> Option<(u64, UnitId)> {
        self.deadlines.iter().copied().find(|&(_, unit)| self.in_phase(unit))
    }

    fn expire(&self, now: &Now) -> Option<Decision> {
        let (_, unit) = self.next_deadline().filter(|&(due_ms, _)| due_ms <= now.uptime_ms)?;
        let timed_out =
            |what: &str| Some(Decision::Conclude(unit, Outcome::Failed(Failure::new(format!("timed out: {what}")))));
        let event = match &self.units[unit].progress {
            Progress::Waiting(Wait::Sleep { times_out: false }) => {
                return Some(Decision::Conclude(unit, Outcome::Succeeded(Value::Null)));
            }
            Progress::Waiting(Wait::Sleep { times_out: true }) => return timed_out("`for` is longer than `timeout`"),
            Progress::Expanded if self.units[unit].wait().is_some_and(Wait::is_timed) => Event::PaceReleased,
            Progress::Waiting(Wait::Approval { .. }) | Progress::Expanded => return timed_out("nobody approved"),
            Progress::Waiting(Wait::Reboot) => return timed_out("the host did not reboot"),
            Progress::Waiting(_) => Event::AttemptInterrupted { cause: Interruption::Reattach },
            _ => Event::RetryDue,
        };
        Some(Decision::Record(self.entry(unit, event)))
    }

    fn advance(&self, now: &Now) -> Option<Entry> {
        let Some(&unit) = self.ready.first() else {
            return (self.unsettled == 0 && self.running == 0).then(|| self.leave_phase());
        };
        match &self.units[unit].group {
            Some(group) => self.advance_list(unit, group, now),
            None => self.start(unit),
        }
    }

    /// Brings what is under way to an end, and then leaves the phase.
    fn drain(&self) -> Option<Entry> {
        let starting_over = self.rewind_due == Some(Rewind::StartOver);
        let mut open = self.open.iter().copied().filter(|&unit| starting_over || self.in_phase(unit)).peekable();
        if open.peek().is_none() {
            let start_over = Event::Rewound { to: Rewind::StartOver, pass: self.pass + 1 };
            return Some(if starting_over { start_over.into() } else { self.leave_phase() });
        }
        let lets_finish =
            !starting_over && self.cancel.is_none() && !self.rebooted_while_unwinding && !self.journal_failed;
        open.find_map(|unit| match (&self.units[unit].progress, &self.units[unit].group) {
            (Progress::Waiting(Wait::ChildPerson), _) if !self.units[unit].started_while_halting => {
                Some(self.entry(unit, Event::AttemptInterrupted { cause: Interruption::Reattach }))
            }
            (Progress::Running | Progress::Waiting(Wait::ChildReboot | Wait::ChildPerson), _) => None,
            _ if self.has_unfinished_child(unit) => self.start(unit),
            (Progress::Interrupted(_), _) if lets_finish && self.is_released(unit) => self.start(unit),
            (_, Some(group)) if group.tally.in_flight > 0 => None,
            (_, Some(group)) if group.is_over() && !self.is_cancelling() => self.close_list(unit),
            _ => Some(self.entry(unit, Event::StepCancelled)),
        })
    }

    fn idle(&self, now: &Now) -> Decision {
        let wake_ms = self.next_deadline().map(|(due_ms, _)| due_ms.saturating_sub(now.uptime_ms));
        if self.running > 0 {
            return Decision::Wait(wake_ms);
        }
        if let Some(unit) = self.alone.filter(|&unit| self.units[unit].progress == Progress::Waiting(Wait::Reboot)) {
            let requested = self.units[unit].reboot_requested;
            return if requested { Decision::Park(Parked::Reboot, wake_ms) } else { Decision::RequestReboot(unit) };
        }
        let is_timed = |&unit: &UnitId| {
            self.in_phase(unit)
                && (self.units[unit].progress == Progress::Delayed
                    || self.units[unit].wait().is_some_and(Wait::is_timed))
        };
        if self.open.iter().any(is_timed) && self.alone.is_none() {
            Decision::Wait(wake_ms)
        } else if self.waits().any(|(_, wait)| *wait == Wait::ChildReboot) {
            Decision::Park(Parked::Reboot, wake_ms)
        } else {
            Decision::Park(Parked::Person, wake_ms)
        }
    }

    /// The unit's next move, or `None` if it has to wait for room.
    pub(super) fn start(&self, unit: UnitId) -> Option<Entry> {
        let crowded = self.running >= if self.step(unit).runs_alone { 1 } else { ATTEMPTS_IN_FLIGHT_MAX };
        if crowded || self.alone.is_some() {
            return None;
        }
        Some(self.entry(unit, self.first_event(unit).unwrap_or_else(|fault| self.failure_of(unit, fault))))
    }

    pub(super) fn failure_of(&self, unit: UnitId, fault: Fault) -> Event {
        Event::StepFailed { error: fault.message, code: self.workflow().exit_code(Some(self.step(unit)), None) }
    }

    fn first_event(&self, id: UnitId) -> Result<Event, Fault> {
        let (unit, step) = (&self.units[id], self.step(id));
        if unit.skip_requested && !self.has_unfinished_child(id) {
            return Ok(Event::StepSkipped);
        }
        if unit.progress == Progress::Pending {
            if self.is_barred_undo(id) {
                return Ok(Event::StepSkipped);
            }
            let asked_here = unit.member_of.is_some() == step.when_per_item;
            if let Some(when) = step.spec.when.as_ref().filter(|_| asked_here)
                && !self.scope(Some(id)).holds(when).map_err(|fault| fault.about("when"))?
            {
                return Ok(Event::StepSkipped);
            }
            if let Some(list) = step.spec.for_each.as_ref().filter(|_| unit.item.is_none()) {
                return self.expansion(id, list);
            }
        }
        if unit.interruptions >= self.workflow().definition.max_interruptions {
            let error = format!("interrupted {} times in a row", unit.interruptions);
            return Ok(Event::StepFailed { error, code: ExitCode::TOO_MANY_INTERRUPTIONS });
        }
        let in_doubt = matches!(unit.progress, Progress::Interrupted(cause) | Progress::Queued(cause) if cause != Interruption::Withdrawn);
        if in_doubt && step.spec.on_interrupt == OnInterrupt::Fail {
            return Err(Fault::new("interrupted, and `on_interrupt: fail` does not allow another attempt"));
        }
        let timeout: HumanDuration = match &step.spec.timeout {
            Some(timeout) => self.scope(Some(id)).resolve("timeout", timeout)?,
            None => step.default_timeout,
        };
        // A broken policy should fail the step before it acts, not when it is needed.
        self.retry_policy(id)?;
        Ok(Event::AttemptStarted { attempt: unit.attempts + 1, timeout_ms: timeout.millis() })
    }

    pub(super) fn has_unfinished_child(&self, unit: UnitId) -> bool {
        let is_cut_off = match self.units[unit].progress {
            Progress::Interrupted(_) => true,
            Progress::Queued(cause) => cause != Interruption::Withdrawn,
            _ => false,
        };
        is_cut_off && self.step(unit).kind == ActionKind::Call
    }

    fn leave_phase(&self) -> Entry {
        match self.phase {
            Phase::Main if self.unwind_cause.is_some() => Event::PhaseEntered { phase: Phase::Undo },
            Phase::Main | Phase::Undo => Event::PhaseEntered { phase: Phase::Finally },
            Phase::Finally => self.ending_event(),
        }
        .into()
    }

    fn ending_event(&self) -> Event {
        let Some(unwind_cause) = &self.unwind_cause else {
            let outputs = Value::Object(self.workflow().definition.outputs.clone());
            return match self.scope(None).render(&outputs) {
                Ok(outputs) => Event::RunEnded(Ending {
                    outputs: outputs.as_object().cloned().unwrap_or_default(),
                    undoable: self.is_undoable(),
                    ..Ending::new(Verdict::Succeeded, ExitCode::SUCCESS, None)
                }),
                Err(fault) => Event::RunFailing {
                    error: format!("outputs: {fault}"),
                    code: self.workflow().exit_code(None, None),
                },
            };
        };
        let cause = self.error().unwrap_or_default();
        let (state, code, error) = match (&self.undo_failure, unwind_cause) {
            (Some(undo), UnwindCause::Cancelled) => (Verdict::Failed, ExitCode::UNDO_FAILED, undo.clone()),
            (Some(undo), _) => (Verdict::Failed, ExitCode::UNDO_FAILED, Located::of_failed_undo(undo, &cause)),
            (None, UnwindCause::Failed(fatal)) => (Verdict::Failed, fatal.code.clone(), cause),
            (None, UnwindCause::Cancelled) => (Verdict::Cancelled, ExitCode::CANCELLED, cause),
        };
        Event::RunEnded(Ending::new(state, code, Some(error)))
    }
}
