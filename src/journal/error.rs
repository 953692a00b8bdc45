//! What can go wrong with the journal, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use sqlx::migrate::MigrateError;

use crate::limits::JOURNAL_LOCK_WAIT;

/// Says why the journal or the state folder cannot be used, and where possible what to do about it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum JournalError {
    #[error(
        "the journal is damaged: {0}; `nodesaga boot` moves it aside, frees held services and runs the per-boot workflows"
    )]
    Damaged(String),
    #[error("the journal is of format {0}, which a newer nodesaga wrote; use that version or a later one")]
    Newer(i64),
    #[error("a run in the journal is whole, but another version of nodesaga wrote it ({0}); go on with that version")]
    OtherVersion(String),
    #[error("an older nodesaga still has the journal open, and this one has to migrate it; wait for that one to exit")]
    InOlderHands,
    #[error("the journal stayed locked for {} s; end the process that has it open", JOURNAL_LOCK_WAIT.as_secs())]
    Locked,
    #[error("cannot use the journal: {0}")]
    Unavailable(String),
    #[error("cannot use {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: String },
}

impl JournalError {
    pub fn folder(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let denied = error.kind() == io::ErrorKind::PermissionDenied;
            let cause = if denied { format!("{error}; run as its owner, or with sudo") } else { error.to_string() };
            Self::Folder { path: path.to_owned(), cause }
        }
    }

    pub(super) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    /// For what matches its checksum and still cannot be understood.
    pub(super) fn other_version(cause: impl ToString) -> Self {
        Self::OtherVersion(cause.to_string())
    }
}

impl From<sqlx::Error> for JournalError {
    fn from(error: sqlx::Error) -> Self {
        use libsqlite3_sys::{SQLITE_BUSY, SQLITE_CORRUPT, SQLITE_ERROR, SQLITE_NOTADB};
        match &error {
            sqlx::Error::Database(cause) => {
                let primary_code = cause.code().and_then(|code| code.parse::<i32>().ok()).map(|code| code & 0xff);
                match primary_code {
                    Some(SQLITE_BUSY) => Self::Locked,
                    // The statements are fixed, so a plain SQL error means a table is missing or garbled.
                    Some(SQLITE_CORRUPT | SQLITE_NOTADB | SQLITE_ERROR) => Self::damaged(cause.message()),
                    _ => Self::Unavailable(cause.message().to_owned()),
                }
            }
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::RowNotFound => Self::damaged(error),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<MigrateError> for JournalError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
            MigrateError::VersionMissing(version) => Self::Newer(version),
            other => Self::damaged(other),
        }
    }
}

impl From<serde_json::Error> for JournalError {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}
