//! The state folder: the SQLite journal, and the locks and logs beside it.

mod error;
mod events;
mod folder;
mod inbox;
mod last_commit;
mod open;
mod origin;
mod outputs;
mod prune;
mod runs;
pub mod trace;
mod unsent;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use sqlx::SqliteConnection;
use tokio::sync::{Mutex, MutexGuard};

use crate::host::simulation::{ClockPause, pause_clock};
use last_commit::LastCommit;

pub use error::JournalError;
pub use events::EventRow;
pub use folder::{FileLock, Mark, RunFolder, StateDir};
pub use inbox::Request;
pub use origin::Origin;
pub use prune::Retention;
pub use runs::{Bundle, InTheWay, LockRule, Refusal, RunRow, Start};

/// One connection to the SQLite database that holds the runs and their records.
/// A commit must never be raced against anything: once dropped, it may still land.
pub struct Journal {
    connection: Mutex<SqliteConnection>,
    state: StateDir,
    last_commit: LastCommit,
    /// The files that it writes to, each with its identity on the disk.
    files: Vec<((u64, u64), PathBuf)>,
    /// Keeps a newer nodesaga from migrating the journal under this one.
    _writing: Option<FileLock>,
}

/// The use of the connection, whose work is done on a thread of its own.
struct Turn<'a> {
    connection: MutexGuard<'a, SqliteConnection>,
    _paused: ClockPause,
}

impl Deref for Turn<'_> {
    type Target = SqliteConnection;

    fn deref(&self) -> &SqliteConnection {
        &self.connection
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut SqliteConnection {
        &mut self.connection
    }
}

impl Journal {
    async fn connection(&self) -> Turn<'_> {
        Turn { connection: self.connection.lock().await, _paused: pause_clock() }
    }
}

type Result<T, E = JournalError> = std::result::Result<T, E>;
