//! The one transition function.

use serde_json::Value;

use super::output::Held;
use super::run::{Cancel, UnwindCause};
use super::time::Deadline;
use super::unit::{Fatal, Progress, Undone};
use super::{Event, Interruption, Located, Now, Operator, Record, References, Run, UnitId, Wait};
use crate::workflow::definition::AfterReboot;
use crate::workflow::{ActionKind, ExitCode, Phase};

/// [`Run::apply`] refuses a record with this error if the run's history so far rules it out.
/// A journal is input: a history that cannot have happened is an error, not a panic.
#[derive(Debug, thiserror::Error)]
#[error("record {seq} cannot have happened: {reason}")]
pub struct IllegalEvent {
    pub seq: u64,
    pub reason: String,
}

impl Run {
    pub fn apply(&mut self, record: &Record) -> Result<(), IllegalEvent> {
        let illegal = |reason: String| IllegalEvent { seq: record.seq, reason };
        let event = &record.entry.event;
        if record.seq != self.seq + 1 || (self.seq == 0) != (*event == Event::RunStarted) {
            return Err(illegal(format!("it does not follow record {}", self.seq)));
        }
        // The commit that failed may be the one that held the ending.
        let reopens =
            matches!(event, Event::JournalFailed { .. } | Event::Retried { .. } | Event::UndoRequested { .. });
        if self.ending.is_some() && !reopens {
            return Err(illegal("the run has ended".to_owned()));
        }
        if record.at.boot != self.last.boot || record.at.uptime_ms < self.last.uptime_ms {
            self.carry_deadlines_over(&record.at);
        }
        match &record.entry.step {
            None => self.apply_to_run(event).map_err(|reason| illegal(reason.to_owned()))?,
            Some(label) => {
                let unit = self.find(label).ok_or_else(|| illegal(format!("there is no step {label}")))?;
                if !self.allows(unit, event) {
                    return Err(illegal(format!("step {label} is {:?}", self.units[unit].progress)));
                }
                self.apply_to_unit(unit, record);
            }
        }
        if self.seq == 0 {
            self.started = record.at.time;
        }
        self.seq = record.seq;
        self.last = record.at.clone();
        Ok(())
    }

    fn carry_deadlines_over(&mut self, now: &Now) {
        for (_, unit) in self.deadlines.clone() {
            let carried = self.units[unit].deadline.map(|deadline| deadline.carried_over(&self.last, now));
            self.set_deadline(unit, carried);
        }
    }

    fn apply_to_run(&mut self, event: &Event) -> Result<(), &'static str> {
        match event {
            Event::RunStarted | Event::RunResumed => {}
            Event::Rebooted { planned } => self.note_reboot(*planned),
            Event::Rewound { .. } | Event::PhaseEntered { .. } | Event::RunEnded(_) if self.running > 0 => {
                return Err("an attempt is still running");
            }
            Event::Rewound { to, pass } => self.rewind(*to, *pass),
            Event::PhaseEntered { phase } => {
                if *phase == Phase::Undo {
                    self.plan_undo();
                }
                self.lay_out(*phase);
            }
            Event::RunFailing { error, code } => self.fail_run(Fatal { error: error.clone(), code: code.clone() }),
            Event::JournalFailed { error, phase } => self.unwind_only(error, *phase),
            Event::CancelRequested { operator, no_undo } => self.note_cancel(operator, *no_undo),
            Event::UndoRequested { .. } if !self.ending.as_ref().is_some_and(|ending| ending.undoable) => {
                return Err("the run has nothing to undo");
            }
            Event::UndoRequested { operator } => {
                // As if the cancel had come just after its last main step.
                (self.ending, self.cancel, self.rewind_due) = (None, None, None);
                self.lay_out(Phase::Main);
                self.note_cancel(operator, false);
            }
            Event::Retried { .. } if self.ending.is_none() => return Err("the run has not ended"),
            Event::Retried { params, .. } => self.retry(params),
            Event::Paused { cause, .. } => self.paused = Some(*cause),
            Event::Unpaused { .. } => self.paused = None,
            Event::PaceChanged { pace, .. } => self.change_pace(pace),
            Event::RunEnded(ending) => self.ending = Some(ending.clone()),
            _ => return Err("it names no step"),
        }
        Ok(())
    }

    fn note_cancel(&mut self, operator: &Operator, no_undo: bool) {
        let reason = operator.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let no_undo = no_undo || self.cancel.as_ref().is_some_and(|cancel| cancel.no_undo);
        self.cancel = Some(Cancel { description: format!("cancelled by {}{reason}", operator.who), no_undo });
        self.paused = None;
        if self.phase == Phase::Main {
            self.unwind_cause.get_or_insert(UnwindCause::Cancelled);
        }
    }

    fn allows(&self, unit: UnitId, event: &Event) -> bool {
        use Progress as P;
        let is_list = self.step(unit).spec.for_each.is_some() && self.units[unit].item.is_none();
        let can_start = |progress: &P| progress.awaits_turn() || matches!(progress, P::Interrupted(_) | P::RetryDue);
        match (&self.units[unit].progress, event) {
            (P::Pending, Event::StepSkipped) => true,
            (progress, Event::StepSkipped) => !progress.is_ended() && self.units[unit].skip_requested,
            (progress, Event::SkipRequested { .. }) => !progress.is_ended(),
            (P::Pending, Event::StepExpanded { .. }) => is_list,
            (progress, Event::AttemptStarted { .. }) => can_start(progress) && !is_list,
            (progress, Event::StepFailed { .. }) => can_start(progress) || *progress == P::Expanded,
            (progress, Event::StepCancelled) => progress.is_open(),
            (P::Expanded, Event::StepSucceeded | Event::ListRepaced { .. })
            | (P::Running, Event::AttemptWaiting { .. } | Event::StepWithdrawn) => true,
            (P::Running | P::Waiting(_), Event::AttemptSucceeded { .. } | Event::AttemptFailed { .. }) => true,
            (P::Running | P::Waiting(_), Event::AttemptInterrupted { .. }) => true,
            (P::Delayed, Event::RetryDue) | (P::Waiting(Wait::Reboot), Event::RebootRequested) => true,
            (P::Expanded, Event::PaceHeld { .. }) => self.units[unit].wait().is_none(),
            (P::Expanded, Event::PaceReleased) => self.units[unit].wait().is_some_and(Wait::is_timed),
            (_, Event::Approved { .. }) => matches!(self.units[unit].wait(), Some(Wait::Approval { .. })),
            _ => false,
        }
    }

    fn apply_to_unit(&mut self, id: UnitId, Record { seq, at, entry }: &Record) {
        let unit = &mut self.units[id];
        match &entry.event {
            Event::SkipRequested { .. } => self.request_skip(id, at),
            Event::StepSkipped => self.skip(id, at),
            Event::StepExpanded { items, secrets, batches, pacing } => {
                unit.began.get_or_insert_with(|| at.clone());
                self.expand(id, items, secrets, batches, pacing);
            }
            Event::PaceHeld { wait, limit_ms } => {
                // An approval names the record that asked for it.
                unit.attempt_seq = *seq;
                unit.group.iter_mut().for_each(|group| group.hold = Some(wait.clone()));
                self.set_deadline(id, Some(Deadline::after(at, *limit_ms)));
                self.refresh(id);
            }
            Event::ListRepaced { pacing } => {
                unit.group.iter_mut().for_each(|group| group.pacing = pacing.clone());
                self.refresh(id);
            }
            Event::PaceReleased | Event::Approved { .. } => self.lift_hold(id),
            Event::StepSucceeded => {
                self.gather_outputs(id);
                self.end(id, Progress::Succeeded, at);
            }
            Event::StepFailed { error, code } => {
                unit.failure = Some(Fatal { error: error.clone(), code: code.clone() });
                self.gather_outputs(id);
                self.end(id, Progress::Failed, at);
            }
            Event::StepCancelled => self.end(id, Progress::Cancelled, at),
            Event::StepWithdrawn => {
                self.take_back_attempt(id);
                self.end(id, Progress::Cancelled, at);
            }
            Event::AttemptStarted { .. } => self.begin(id, *seq, at),
            Event::AttemptWaiting { wait, limit_ms } => {
                unit.interruptions = 0;
                self.move_to(id, Progress::Waiting(wait.clone()));
                self.set_deadline(id, Some(Deadline::after(at, *limit_ms)));
            }
            Event::AttemptSucceeded { output, secrets, undoable_child, has_not_acted } => {
                unit.failure = None;
                unit.may_have_acted = !has_not_acted || unit.may_have_acted_before;
                self.take_outcome(id, *seq, output, secrets, undoable_child.as_ref());
                self.end(id, Progress::Succeeded, at);
            }
            Event::AttemptFailed { error, code, output, secrets, undoable_child, retry_in_ms, has_not_acted } => {
                unit.failures += 1;
                unit.failure = Some(Fatal { error: error.clone(), code: code.clone() });
                if *has_not_acted {
                    self.take_back_attempt(id);
                }
                self.take_outcome(id, *seq, output, secrets, undoable_child.as_ref());
                match retry_in_ms {
                    Some(delay_ms) => {
                        self.move_to(id, Progress::Delayed);
                        self.set_deadline(id, Some(Deadline::after(at, *delay_ms)));
                    }
                    None => self.end(id, Progress::Failed, at),
                }
            }
            Event::AttemptInterrupted { cause } => self.interrupt(id, *cause),
            Event::RetryDue => self.move_to(id, Progress::RetryDue),
            Event::RebootRequested => unit.reboot_requested = true,
            _ => {}
        }
    }

    fn begin(&mut self, id: UnitId, seq: u64, at: &Now) {
        self.start_over_armed |= self.step(id).after_reboot == AfterReboot::StartOver;
        self.units[id].started_while_halting = self.is_halting();
        let is_call = self.step(id).kind == ActionKind::Call;
        let unit = &mut self.units[id];
        unit.takes_over = matches!(unit.progress, Progress::Interrupted(_) | Progress::Queued(_));
        // A call can tell what the attempt that it takes over from has done: there is a child, or there is none.
        if !(is_call && unit.takes_over) {
            (unit.was_begun_before, unit.may_have_acted_before) = (unit.is_begun, unit.is_begun && unit.may_have_acted);
        }
        unit.may_have_acted = true;
        if !std::mem::replace(&mut unit.is_begun, true) {
            self.begun.push(id);
        }
        if !matches!(unit.progress, Progress::Interrupted(Interruption::Crash | Interruption::Signal)) {
            unit.trying_since = Some(at.clone());
        }
        if unit.progress == Progress::Pending {
            unit.first_began = Some(at.time);
        }
        if unit.progress.is_unstarted() {
            unit.began = Some(at.clone());
        }
        unit.attempts += 1;
        unit.attempt_seq = seq;
        unit.attempt_boot = Some(at.boot.clone());
        unit.reboot_requested = false;
        unit.ended = None;
        self.move_to(id, Progress::Running);
    }

    fn interrupt(&mut self, id: UnitId, cause: Interruption) {
        // A child run counts its own interruptions.
        let counts =
            matches!(cause, Interruption::Crash | Interruption::Signal) && self.step(id).kind != ActionKind::Call;
        let unit = &mut self.units[id];
        unit.interruptions += u32::from(counts);
        if cause == Interruption::Withdrawn {
            unit.attempts = unit.attempts.saturating_sub(1);
        }
        if unit.attempts == 0 {
            self.take_back_beginning(id);
            return self.move_to(id, Progress::Pending);
        }
        self.move_to(id, Progress::Interrupted(cause));
    }

    /// The latest attempt has changed nothing.
    fn take_back_attempt(&mut self, id: UnitId) {
        self.units[id].may_have_acted = self.units[id].may_have_acted_before;
        if !self.units[id].was_begun_before {
            self.take_back_beginning(id);
        }
    }

    fn take_back_beginning(&mut self, id: UnitId) {
        self.units[id].is_begun = false;
        self.begun.retain(|&begun| begun != id);
    }

    fn take_outcome(
        &mut self,
        id: UnitId,
        seq: u64,
        output: &Value,
        secrets: &References,
        undoable_child: Option<&String>,
    ) {
        self.has_secrets |= !secrets.is_empty();
        let unit = &mut self.units[id];
        unit.interruptions = 0;
        if let Some(key) = undoable_child {
            // One that is done again takes the place of those whose work a reboot has undone.
            if std::mem::replace(&mut unit.undoable_children.1, unit.round) != unit.round {
                unit.undoable_children.0.clear();
            }
            unit.undoable_children.0.push(key.clone());
        }
        if !unit.keeps_output {
            (unit.output, unit.secrets) = (output.into(), secrets.clone());
            let can_be_trimmed = unit.member_of.is_none() && secrets.is_empty();
            let held = Held { step: unit.step, seq, output: unit.output.clone(), can_be_trimmed };
            self.hold(held);
        }
    }

    fn gather_outputs(&mut self, id: UnitId) {
        if let Some(group) = &self.units[id].group {
            let outputs = group.members.iter().map(|&member| self.units[member].output.clone()).collect();
            let mut secrets = References::default();
            group
                .members
                .iter()
                .zip(0..)
                .for_each(|(&member, place)| secrets.add_under(place, &self.units[member].secrets));
            (self.units[id].output, self.units[id].secrets) = (outputs, secrets);
        }
    }

    pub(super) fn skip(&mut self, id: UnitId, at: &Now) {
        let unit = &mut self.units[id];
        (unit.output, unit.secrets, unit.failure) = Default::default();
        self.end(id, Progress::Skipped, at);
    }

    fn end(&mut self, id: UnitId, progress: Progress, at: &Now) {
        // An operator's skip of a main step holds over every later rewind.
        let is_passed_over = self.units[id].skip_requested && progress == Progress::Skipped;
        self.units[id].skip_requested = is_passed_over && self.step(id).phase == Phase::Main;
        self.units[id].ended = Some(at.clone());
        let failure = self.units[id].failure.clone().filter(|_| progress == Progress::Failed);
        let cancelled = progress == Progress::Cancelled || (progress == Progress::Skipped && self.is_barred_undo(id));
        self.move_to(id, progress);
        if let Some(target) = self.units[id].undoes.filter(|_| !cancelled && !is_passed_over) {
            let is_last = self.units[id].step + 1 == self.step(target).undo.end;
            self.mark_undone(target, failure.as_ref().map(|_| Undone::Failed).or(is_last.then_some(Undone::Done)));
        }

        let step = self.step(id);
        let Some(Fatal { error, code }) = failure.filter(|_| !step.spec.continue_on_error) else { return };
        let error = self.locate(id, &error).to_string();
        // A child whose undo failed leaves the node as broken as an undo of this run would.
        let breaks_undo = step.phase == Phase::Undo || code == ExitCode::UNDO_FAILED;
        // An item fails the run through its `for_each`, which a cancel may never let end.
        let is_member = self.units[id].member_of.is_some();
        if breaks_undo && !(is_member && step.phase == Phase::Undo) && self.undo_failure.is_none() {
            (self.undo_failure, self.blamed[1]) = (Some(error.clone()), Some(id));
        }
        if !is_member && self.unwind_cause.is_none() {
            self.fail_run(Fatal { error, code });
            self.blamed[0] = Some(id);
        }
    }

    /// A unit's error, with the path from this run to where it happened.
    pub(super) fn locate(&self, id: UnitId, error: &str) -> Located {
        let is_of_an_item = self.origin_of_failure(id) != id;
        match Located::read(error) {
            located if is_of_an_item && located.is_under(&self.step(id).id) => located,
            // An `assert` may repeat the error of a call that was let fail.
            located if self.step(id).kind == ActionKind::Call || located.run_id().is_some() => {
                located.under(&self.label(id))
            }
            _ => Located::of_cause(error).under(&self.label(id)),
        }
    }

    fn mark_undone(&mut self, target: UnitId, mark: Option<Undone>) {
        for unit in [Some(target), self.units[target].member_of].into_iter().flatten() {
            if mark.is_some() && self.units[unit].undone != Some(Undone::Failed) {
                self.units[unit].undone = mark;
                self.publish(unit);
            }
        }
    }

    pub(super) fn fail_run(&mut self, fatal: Fatal) {
        if self.unwind_cause.is_none() {
            (self.unwind_cause, self.blamed[0]) = (Some(UnwindCause::Failed(fatal)), None);
        }
    }
}
