//! Opening, checking and closing the journal.

use std::path::PathBuf;
use std::{fs, io};

use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tokio::sync::Mutex;

use super::{FileLock, Journal, JournalError, Result, StateDir};
use crate::engine::Timestamp;
use crate::host::{os, sync_folder};
use crate::limits::JOURNAL_LOCK_WAIT;

static MIGRATOR: Migrator = sqlx::migrate!();

fn newest_format() -> i64 {
    MIGRATOR.iter().map(|migration| migration.version).max().unwrap_or(0)
}

fn options(state: &StateDir) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(state.journal()).busy_timeout(JOURNAL_LOCK_WAIT).disable_statement_logging()
}

/// Refuses a newer format before anything else reads or changes it.
async fn connect(options: &SqliteConnectOptions) -> Result<(SqliteConnection, i64)> {
    let mut connection = options.connect().await?;
    let mut format = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut connection).await?;
    if (1..=newest_format()).contains(&format) {
        let applied = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations");
        format = applied.fetch_one(&mut connection).await?;
    }
    if format > newest_format() {
        return Err(JournalError::Newer(format));
    }
    Ok((connection, format))
}

impl Journal {
    /// Opens the journal for writing, creating or migrating it first if need be.
    pub async fn open(state: &StateDir) -> Result<Self> {
        state.claim()?;
        // SQLite does not queue those who switch to WAL, and the migrator takes no lock on it.
        let _opening = FileLock::wait_for(&state.path().join("open.lock"), JOURNAL_LOCK_WAIT)
            .await?
            .ok_or(JournalError::Locked)?;
        let path = state.journal();
        if !path.exists() {
            // SQLite gives its other files the permissions of this one.
            os::private_file().write(true).create_new(true).open(&path).map_err(JournalError::folder(&path))?;
        }
        let journal = match Self::connect_for_writing(state).await {
            Err(JournalError::Unavailable(_)) if state.give_up_reserve() => {
                return Self::connect_for_writing(state).await;
            }
            connected => connected?,
        };
        state.keep_reserve();
        Ok(journal)
    }

    async fn connect_for_writing(state: &StateDir) -> Result<Self> {
        let (mut connection, format) = connect(&options(state).synchronous(SqliteSynchronous::Full)).await?;
        let mode: String = sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_one(&mut connection).await?;
        if mode != "wal" {
            return Err(JournalError::Unavailable(
                "its file system cannot hold a write-ahead log; use a local disk".to_owned(),
            ));
        }
        if format < newest_format() {
            MIGRATOR.run(&mut connection).await?;
        }
        Ok(Self { connection: Mutex::new(connection), state: state.clone() })
    }

    /// Opens the journal for reading, which never holds up a runner. `None` if there is none yet.
    pub async fn read(state: &StateDir) -> Result<Option<Self>> {
        let path = state.journal();
        match fs::metadata(&path).and_then(|_| fs::File::open(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => drop(opened.map_err(JournalError::folder(&path))?),
        }
        let read_only = options(state).read_only(true);
        let (connection, format) = match connect(&read_only).await {
            // A copy on a read-only disk. Without a log beside it, the one file holds everything.
            Err(JournalError::Unavailable(_)) if !sibling(state, "-wal").exists() => {
                connect(&read_only.immutable(true)).await?
            }
            connected => connected?,
        };
        Ok((format > 0).then(|| Self { connection: Mutex::new(connection), state: state.clone() }))
    }

    /// Reads every page, to find damage before a run does.
    pub async fn check(&self) -> Result<()> {
        let verdict: String =
            sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut *self.connection.lock().await).await?;
        if verdict == "ok" { Ok(()) } else { Err(JournalError::damaged(verdict.replace('\n', " "))) }
    }

    /// Folds the log into the one file, if no other process has it open.
    pub async fn close(self) {
        self.connection.into_inner().close().await.ok();
    }

    /// Moves a damaged journal into a folder of its own, and returns that folder.
    pub fn set_aside(state: &StateDir, now: Timestamp) -> Result<PathBuf> {
        let stamp = now.to_string().replace(':', "-");
        let folder = state.path().join(format!("damaged-{stamp}"));
        let move_files = || {
            fs::create_dir(&folder)?;
            // The database goes last: a new one must never meet the old log.
            for file in ["-wal", "-shm", ""].map(|suffix| sibling(state, suffix)).iter().filter(|file| file.exists()) {
                fs::rename(file, folder.join(file.file_name().unwrap_or_default()))?;
            }
            sync_folder(&folder).and_then(|()| sync_folder(state.path()))
        };
        move_files().map_err(JournalError::folder(&folder))?;
        Ok(folder)
    }
}

fn sibling(state: &StateDir, suffix: &str) -> PathBuf {
    let mut name = state.journal().into_os_string();
    name.push(suffix);
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_commit_is_synced_by_a_sqlite_without_the_wal_reset_fault() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(&StateDir::new(folder.path().into())).await.unwrap();
        let settings = "SELECT sqlite_version(), synchronous, journal_mode, user_version \
                        FROM pragma_synchronous, pragma_journal_mode, pragma_user_version";
        let (version, synchronous, mode, format): (String, i64, String, i64) =
            sqlx::query_as(settings).fetch_one(&mut *journal.connection.lock().await).await.unwrap();
        assert_eq!((synchronous, mode.as_str(), format), (2, "wal", newest_format()));
        assert!(version.split('.').map(|part| part.parse::<u32>().unwrap()).ge([3, 51, 3]), "{version}");
    }
}
