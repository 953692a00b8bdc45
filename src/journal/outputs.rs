//! Reads an output again that a run has not kept in memory.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Journal, JournalError, Result, RunRow, StateDir};
use crate::engine::{Event, OutputStore};

struct RecordedOutputs {
    state: StateDir,
    run: i64,
    /// A connection of its own, since the runner's may be in the middle of another run's commit.
    journal: OnceCell<Journal>,
}

impl fmt::Debug for RecordedOutputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the outputs of run {}", self.run)
    }
}

impl Journal {
    pub fn outputs_of(&self, run: &RunRow) -> Arc<dyn OutputStore> {
        Arc::new(RecordedOutputs { state: self.state.clone(), run: run.number, journal: OnceCell::new() })
    }
}

impl RecordedOutputs {
    async fn output(&self, seq: u64) -> Result<Value> {
        let gone = || JournalError::Unavailable(format!("it no longer has record {seq}"));
        let journal = self.journal.get_or_try_init(async || Journal::read(&self.state).await?.ok_or_else(gone)).await?;
        match journal.record(self.run, seq).await?.entry.event {
            Event::AttemptSucceeded { output, .. } | Event::AttemptFailed { output, .. } => Ok(output),
            _ => Err(gone()),
        }
    }
}

impl OutputStore for RecordedOutputs {
    /// A template cannot await. SQLite's own thread does the work, so nothing here needs the runtime to turn.
    fn read(&self, seq: u64) -> Result<Value, String> {
        let read = futures_executor::block_on(tokio::task::unconstrained(self.output(seq)));
        read.map_err(|error| format!("cannot read an earlier step's output: {error}"))
    }
}
