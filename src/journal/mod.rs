//! The state folder: the SQLite journal, and the locks and logs beside it.

mod error;
mod events;
mod folder;
mod inbox;
mod open;
mod prune;
mod runs;
pub mod trace;
mod unsent;

use sqlx::SqliteConnection;
use tokio::sync::Mutex;

pub use error::JournalError;
pub use folder::{FileLock, Mark, RunFolder, StateDir};
pub use inbox::Request;
pub use prune::Retention;
pub use runs::{Bundle, Refusal, RunRow, Start};

/// One connection. A commit must never be raced against anything: once dropped, it may still land.
pub struct Journal {
    connection: Mutex<SqliteConnection>,
    state: StateDir,
}

type Result<T, E = JournalError> = std::result::Result<T, E>;
