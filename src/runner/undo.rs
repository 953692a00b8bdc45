//! Opening a run again that has succeeded, so that it undoes its work along with its caller.

use std::rc::Rc;

use async_trait::async_trait;
use serde_json::Value;

use super::drive::Driver;
use super::progress::announce;
use super::recorder::Fallback;
use super::start::busy;
use super::{RunError, Runner};
use crate::actions::{Attempt, CallWith, Caller};
use crate::engine::{Event, Failure, Operator, Outcome, Record};
use crate::journal::{JournalError, LockRule, RunRow};
use crate::limits::OTHER_RUNNER_WAIT;

impl Runner {
    /// For a caller on another machine. Leaves the run without a runner, and is safe to repeat.
    pub async fn reopen_for_undo(self: &Rc<Self>, row: &RunRow, who: String) -> Result<RunRow, RunError> {
        if !row.ending.as_ref().is_some_and(|ending| ending.undoable) {
            return Ok(row.clone());
        }
        let mut driver = self.take(row, OTHER_RUNNER_WAIT, Fallback::default()).await?;
        match driver.reopen_for_undo(who, LockRule::Free).await? {
            Some(holder) => Err(busy(&holder)),
            None => Ok(driver.recorder.row),
        }
    }
}

impl Driver {
    /// Returns the run that holds its lock, if it has to wait for that.
    pub(super) async fn reopen_for_undo(&mut self, who: String, lock: LockRule) -> Result<Option<RunRow>, RunError> {
        let recorder = &mut self.recorder;
        if !recorder.run.ending().is_some_and(|ending| ending.undoable) {
            return Ok(None);
        }
        let operator = Operator { who, reason: Some("its caller is being undone".to_owned()) };
        let entry = Event::UndoRequested { operator }.into();
        let record = Record { seq: recorder.run.seq() + 1, at: recorder.runner.site.host.now(), entry };
        let row = RunRow { ending: None, ended: None, ended_boot: None, ..recorder.row.clone() };
        if recorder.fallback.error.get().is_none() {
            recorder.runner.at_boundary(false).await;
            match async { recorder.runner.journal()?.reopen(&row, &record, lock).await }.await {
                Ok(None) => {}
                Ok(holder) => return Ok(holder),
                Err(error) if recorder.fallback.goes_forward => recorder.fallback.note(error),
                Err(error) => return Err(error.into()),
            }
            recorder.runner.at_boundary(true).await;
        }
        announce(&row, &record.entry);
        recorder.run.apply(&record).map_err(|illegal| JournalError::Damaged(illegal.to_string()))?;
        recorder.row = row;
        Ok(None)
    }
}

/// Undoes several children of one call. One that has been undone only says so again.
pub struct InTurn(pub Vec<Box<dyn Caller>>);

#[async_trait(?Send)]
impl Caller for InTurn {
    async fn is_settled_on_calling(&self, _: &Attempt) -> bool {
        true
    }

    async fn call(&self, with: CallWith, cx: &Attempt) -> Result<Outcome, Failure> {
        for caller in &self.0 {
            match caller.call(with.clone(), cx).await? {
                Outcome::Succeeded(_) => {}
                other => return Ok(other),
            }
        }
        Ok(Outcome::Succeeded(Value::Null))
    }
}
