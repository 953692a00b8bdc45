//! A run in memory, and the records that it is ahead of the journal by.

use std::cell::OnceCell;
use std::rc::Rc;

use serde_json::Value;
use tracing::warn;

use super::progress::announce_in;
use super::{RunError, Runner, delay};
use crate::actions::Mask;
use crate::engine::{Ending, Entry, Event, Interruption, Outcome, Record, Returned, Run, UnitId, Verdict};
use crate::journal::{EventRow, JournalError, Mark, RunRow};
use crate::workflow::{ExitCode, HumanDuration, Phase};

/// How a run meets a journal that fails.
#[derive(Clone, Default)]
pub struct Fallback {
    /// Shared by a run and its children: once one of them is unrecorded, all are.
    pub error: Rc<OnceCell<JournalError>>,
    /// The run brings a node back, so it goes forward unrecorded instead of unwinding.
    pub goes_forward: bool,
    /// It or a caller of it is per-boot, and so waits for no lock.
    pub is_per_boot: bool,
}

impl Fallback {
    /// The first error is the one that is reported.
    pub fn note(&self, error: JournalError) {
        self.error.get_or_init(|| error);
    }

    pub fn per_boot() -> Self {
        Self { goes_forward: true, is_per_boot: true, ..Self::default() }
    }
}

/// Applies new records to a run in memory, and commits them to the journal in batches.
pub struct Recorder {
    pub runner: Rc<Runner>,
    pub row: RunRow,
    pub run: Run,
    pub fallback: Fallback,
    pub mask: Rc<Mask>,
    uncommitted: Vec<EventRow>,
    /// The same records for their progress lines, without outputs and items.
    unannounced: Vec<Entry>,
    /// Attempts whose intent is among the uncommitted records, with their timeouts.
    intents: Vec<(UnitId, HumanDuration)>,
    committed_phase: Phase,
    is_recording: bool,
}

impl Recorder {
    pub fn new(runner: Rc<Runner>, row: RunRow, run: Run, fallback: Fallback) -> Self {
        let (uncommitted, intents, committed_phase) = (Vec::new(), Vec::new(), run.phase());
        let mask = runner.mask_of(row.start.root);
        let unannounced = Vec::new();
        Self {
            runner,
            row,
            run,
            fallback,
            mask,
            uncommitted,
            unannounced,
            intents,
            committed_phase,
            is_recording: true,
        }
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    pub fn record(&mut self, mut entry: Entry) -> Result<(), RunError> {
        self.mask.learn_derived(&self.run.derived_in(&entry));
        self.mask.event(&mut entry.event);
        let record = Record { seq: self.run.seq() + 1, at: self.runner.site.host.now(), entry };
        self.run
            .apply(&record)
            .map_err(|illegal| JournalError::Damaged(format!("run {}: {illegal}", self.row.short_id())))?;
        if let (Event::AttemptStarted { timeout_ms, .. }, Some(label)) = (&record.entry.event, &record.entry.step) {
            self.intents.extend(self.run.find(label).map(|unit| (unit, HumanDuration::from_millis(*timeout_ms))));
        }
        self.uncommitted.push(EventRow::of(&record)?);
        self.unannounced.push(without_values(record.entry));
        Ok(())
    }

    pub fn conclude(&mut self, unit: UnitId, outcome: Outcome) -> Result<(), RunError> {
        let outcome = match outcome {
            Outcome::Succeeded(mut output) => {
                Outcome::Returned(Returned { secrets: self.mask.value(&mut output), output, undoable_child: None })
            }
            other => other,
        };
        self.record(self.run.conclude(unit, outcome, delay::pick, |text| self.mask.text(text)))
    }

    /// Commits, and returns the attempts that may now act. `None` means that the journal has just
    /// failed, and what was decided since the last commit has to be decided again.
    pub async fn commit(&mut self) -> Result<Option<Vec<(UnitId, HumanDuration)>>, RunError> {
        if self.is_recording && self.fallback.error.get().is_none() && !self.uncommitted.is_empty() {
            self.runner.at_boundary(false).await;
            match async { self.runner.journal()?.append(&self.row, &self.uncommitted).await }.await {
                Ok(()) => self.note_commit()?,
                Err(error) => self.fallback.note(error),
            }
            self.runner.at_boundary(true).await;
        }
        if let Some(error) = self.fallback.error.get().filter(|_| self.is_recording).cloned() {
            self.stop_recording(&error)?;
            return Ok(None);
        }
        self.uncommitted.clear();
        for entry in std::mem::take(&mut self.unannounced) {
            announce_in(&self.run, &self.row, &entry);
        }
        Ok(Some(std::mem::take(&mut self.intents)))
    }

    fn note_commit(&mut self) -> Result<(), JournalError> {
        self.committed_phase = self.run.phase();
        let journal = self.runner.journal()?;
        // One that goes forward without its journal needs all of its outputs.
        if !self.fallback.goes_forward {
            self.run.leave_outputs_in(|| journal.outputs_of(&self.row));
        }
        Ok(())
    }

    /// Keeps the next `resume` from unwinding a node that is already back.
    pub fn note_end(&self) {
        if !self.is_recording {
            self.mark(Mark::Over);
        }
    }

    /// Ends, without running anything, a run that has already gone to its end unrecorded.
    pub fn record_unrecorded_end(&mut self) -> Result<(), RunError> {
        self.fallback.goes_forward = true;
        if self.run.ending().is_some() {
            return Ok(());
        }
        self.run.recovery(&self.runner.site.host.now()).into_iter().try_for_each(|entry| self.record(entry))?;
        let error = Some("the journal failed, and the run went on to its end unrecorded".to_owned());
        self.record(Event::RunEnded(Ending::new(Verdict::Failed, ExitCode::JOURNAL_ERROR, error)).into())
    }

    fn mark(&self, mark: Mark) {
        // A child that brings the node back has to go forward on any later resume too.
        if self.fallback.goes_forward && self.row.parent.is_some() {
            return;
        }
        if let Err(error) = self.runner.site.state.run(self.row.id).set_mark(mark) {
            warn!(
                "cannot mark run {} as unrecorded: {error}; cancel it when the journal works again",
                self.row.short_id()
            );
        }
    }

    fn stop_recording(&mut self, error: &JournalError) -> Result<(), RunError> {
        self.is_recording = false;
        warn!("{}: going on unrecorded: {error}", self.row.workflow);
        self.mark(Mark::UnwindOnly);
        if self.fallback.goes_forward {
            return Ok(());
        }
        self.unannounced.retain(|entry| !matches!(entry.event, Event::AttemptStarted { .. } | Event::RunEnded(_)));
        for (unit, _) in std::mem::take(&mut self.intents) {
            self.conclude(unit, Outcome::Interrupted(Interruption::Withdrawn))?;
        }
        self.record(Event::JournalFailed { error: error.to_string(), phase: self.committed_phase }.into())
    }
}

fn without_values(mut entry: Entry) -> Entry {
    entry.event.take_output();
    if let Event::StepExpanded { items, .. } = &mut entry.event {
        items.fill(Value::Null);
    }
    entry
}
