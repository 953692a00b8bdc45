//! Detects damage that SQLite does not notice. SQLite keeps no checksums of its pages, and takes a write-ahead
//! log that is cut off or garbled for one that simply ends there, which would repeat ended steps.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;

use sqlx::SqliteConnection;

use super::{JournalError, Result, StateDir};
use crate::host::{os, read_bounded};

pub fn checksum(parts: &[&str]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes());
        hasher.update(&[0]);
    }
    hasher.finalize()
}

pub fn verify<T: PartialEq>(stored: T, computed: T, what: impl FnOnce() -> String) -> Result<()> {
    if stored == computed {
        Ok(())
    } else {
        Err(JournalError::Damaged(format!("{} does not match its checksum", what())))
    }
}

/// Names the newest commit, in a file of its own. It is written after that commit is on the disk and is
/// never synced, so it costs next to nothing, and a power cut can leave it behind the journal but never ahead.
pub struct LastCommit(Option<File>);

impl LastCommit {
    pub fn path(state: &StateDir) -> PathBuf {
        state.path().join("last-commit")
    }

    pub fn for_writing(state: &StateDir) -> Self {
        Self(os::private_file().write(true).create(true).truncate(false).open(Self::path(state)).ok())
    }

    pub const SILENT: Self = Self(None);

    pub fn note(&self, run: i64, seq: u64) {
        let line = format!("{run:20} {seq:20}");
        let sealed = format!("{line} {:10}\n", checksum(&[&line]));
        self.0.iter().try_for_each(|mut file| file.rewind().and_then(|()| file.write_all(sealed.as_bytes()))).ok();
    }

    /// To be read before the journal is, or a commit in between would look lost.
    pub fn read(state: &StateDir) -> Option<(i64, i64)> {
        let text = String::from_utf8(read_bounded(&Self::path(state), 100).ok()?).ok()?;
        let (line, seal) = text.split_at_checked(41)?;
        let (run, seq) = line.trim().split_once(' ').filter(|_| seal.trim().parse() == Ok(checksum(&[line])))?;
        Some((run.parse().ok()?, seq.trim().parse().ok()?))
    }

    /// For a journal that begins afresh.
    pub fn forget(state: &StateDir) {
        fs::remove_file(Self::path(state)).ok();
    }
}

/// Fails if the journal ends before the commit that [`LastCommit`] has named. Its run may have been pruned since.
pub async fn check_reaches(connection: &mut SqliteConnection, format: i64, commit: Option<(i64, i64)>) -> Result<()> {
    let Some((run, seq)) = commit else { return Ok(()) };
    let query = "SELECT EXISTS (SELECT 1 FROM events WHERE run = ?1 AND seq = ?2)
                 OR (NOT EXISTS (SELECT 1 FROM runs WHERE number = ?1)
                     AND EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'runs' AND seq >= ?1))";
    if format > 0 && sqlx::query_scalar(query).bind(run).bind(seq).fetch_one(connection).await? {
        return Ok(());
    }
    Err(JournalError::damaged(
        "it ends before the commit that `last-commit` names, as when journal.db-wal is cut off or was not copied",
    ))
}
