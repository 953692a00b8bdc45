//! Opening, checking and closing the journal.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqlSafeStr, SqliteConnection};
use tokio::sync::Mutex;

use super::last_commit::{LastCommit, check_reaches};
use super::{FileLock, Journal, JournalError, Result, StateDir};
use crate::engine::Timestamp;
use crate::host::simulation::{self, pause_clock};
use crate::host::{os, sync_folder};
use crate::limits::JOURNAL_LOCK_WAIT;

/// Listed by hand, since `sqlx::migrate!` would have SQLite and most of sqlx compiled a second time.
static MIGRATOR: LazyLock<Migrator> = LazyLock::new(|| {
    let files = [
        ("journal", include_str!("../../migrations/0001_journal.sql")),
        ("pruned keys", include_str!("../../migrations/0002_pruned_keys.sql")),
    ];
    let migration = |((name, sql), version): ((&'static str, &'static str), i64)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations(files.into_iter().zip(1..).map(migration).collect())
});

fn newest_format(migrator: &Migrator) -> i64 {
    migrator.iter().map(|migration| migration.version).max().unwrap_or(0)
}

fn options(state: &StateDir) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(state.journal()).busy_timeout(JOURNAL_LOCK_WAIT).disable_statement_logging()
}

/// Refuses a format after `newest` before anything else reads or changes it.
async fn connect(options: &SqliteConnectOptions, state: &StateDir, newest: i64) -> Result<(SqliteConnection, i64)> {
    let (newest_commit, _paused) = (LastCommit::read(state), pause_clock());
    let mut connection = options.connect().await?;
    let check = async {
        let mut format = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut connection).await?;
        if (1..=newest).contains(&format) {
            let applied = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations");
            format = applied.fetch_one(&mut connection).await?;
        }
        if format > newest {
            return Err(JournalError::Newer(format));
        }
        check_reaches(&mut connection, format, newest_commit).await.map(|()| format)
    };
    match check.await {
        Ok(format) => Ok((connection, format)),
        Err(error) => {
            close_untouched(connection, state).await;
            Err(error)
        }
    }
}

/// The last to close a database folds the log into it and deletes the log, unless it may only read.
async fn close_untouched(connection: SqliteConnection, state: &StateDir) {
    let mut reader = options(state).read_only(true).connect().await.ok().filter(|_| has_log(state));
    if let Some(reader) = &mut reader {
        sqlx::query("PRAGMA user_version").execute(reader).await.ok();
    }
    for connection in [connection].into_iter().chain(reader) {
        connection.close().await.ok();
    }
}

fn has_log(state: &StateDir) -> bool {
    sibling(state, "-wal").metadata().is_ok_and(|log| log.len() > 0)
}

impl Journal {
    /// Opens the journal for writing, creating or migrating it first if need be.
    pub async fn open(state: &StateDir) -> Result<Self> {
        Self::open_with(state, &MIGRATOR).await
    }

    async fn open_with(state: &StateDir, migrator: &Migrator) -> Result<Self> {
        let _opening = Self::lock_out_openers(state).await?;
        let path = state.journal();
        if !path.exists() {
            LastCommit::forget(state);
            // SQLite gives its other files the permissions of this one.
            os::private_file().write(true).create_new(true).open(&path).map_err(JournalError::folder(&path))?;
        }
        let journal = match Self::connect_for_writing(state, migrator).await {
            Err(JournalError::Unavailable(_)) if state.give_up_reserve() => {
                return Self::connect_for_writing(state, migrator).await;
            }
            connected => connected?,
        };
        state.keep_reserve();
        Ok(journal)
    }

    /// SQLite does not queue those who switch to WAL, and the migrator takes no lock on it.
    async fn lock_out_openers(state: &StateDir) -> Result<FileLock> {
        state.claim()?;
        FileLock::wait_for(&state.open_lock(), JOURNAL_LOCK_WAIT).await?.ok_or(JournalError::Locked)
    }

    async fn connect_for_writing(state: &StateDir, migrator: &Migrator) -> Result<Self> {
        // A rehearsal's crashes are those of a process, in a journal that is thrown away.
        let synchronous = if simulation::is_on() { SqliteSynchronous::Off } else { SqliteSynchronous::Full };
        let (newest, _paused) = (newest_format(migrator), pause_clock());
        let (mut connection, format) = connect(&options(state).synchronous(synchronous), state, newest).await?;
        let mode: String = sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_one(&mut connection).await?;
        if mode != "wal" {
            return Err(JournalError::Unavailable(
                "its file system cannot hold a write-ahead log; use a local disk".to_owned(),
            ));
        }
        if format < newest {
            if FileLock::is_shared(&state.writers_lock()) {
                return Err(JournalError::InOlderHands);
            }
            migrator.run(&mut connection).await?;
        }
        let (last_commit, _writing) = (LastCommit::for_writing(state), FileLock::share(&state.writers_lock()));
        let files = [state.journal(), sibling(state, "-wal")].into_iter();
        let files = files.filter_map(|path| Some((os::file_id(&path)?, path))).collect();
        Ok(Self { connection: Mutex::new(connection), state: state.clone(), last_commit, files, _writing })
    }

    /// SQLite goes on committing to a file that has been deleted, from which no run could be resumed.
    pub(super) fn check_not_deleted(&self) -> Result<()> {
        match self.files.iter().find(|(id, path)| os::file_id(path) != Some(*id)) {
            Some((_, path)) => {
                Err(JournalError::Unavailable(format!("{} has been deleted or replaced", path.display())))
            }
            None => Ok(()),
        }
    }

    /// True if every run is sure to have ended. It writes nothing, as even opening a log for reading would.
    pub async fn is_at_rest(state: &StateDir) -> bool {
        let look = async {
            let _opening = Self::lock_out_openers(state).await?;
            if has_log(state) || FileLock::is_shared(&state.writers_lock()) || FileLock::is_held(&state.boot_lock()) {
                return Ok(false);
            }
            let journal = Self::for_reading(&options(state).read_only(true).immutable(true), state).await?;
            let Some(journal) = journal else { return Ok(false) };
            let unfinished = journal.unfinished().await;
            journal.close().await;
            unfinished.map(|runs| runs.is_empty())
        };
        matches!(state.journal().try_exists(), Ok(false)) || look.await.unwrap_or(false)
    }

    async fn for_reading(options: &SqliteConnectOptions, state: &StateDir) -> Result<Option<Self>> {
        let (connection, format) = connect(options, state, newest_format(&MIGRATOR)).await?;
        let (connection, state) = (Mutex::new(connection), state.clone());
        Ok((format > 0).then_some(Self {
            connection,
            state,
            last_commit: LastCommit::SILENT,
            files: Vec::new(),
            _writing: None,
        }))
    }

    /// Opens the journal for reading, which never holds up a runner. `None` if there is none yet.
    pub async fn read(state: &StateDir) -> Result<Option<Self>> {
        let path = state.journal();
        // Not opened to see, since closing a file drops the locks that SQLite has on it in this process.
        match os::check_readable(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            checked => checked.map_err(JournalError::folder(&path))?,
        }
        // As root, SQLite would hand a planted log to the journal's owner, and it would pass for theirs.
        let log = sibling(state, "-wal");
        if os::have_other_owners(&path, &log) {
            os::check_private(&log).map_err(JournalError::folder(&log))?;
        }
        let read_only = options(state).read_only(true);
        match Self::for_reading(&read_only, state).await {
            // A copy on a read-only disk. Without a log beside it, the one file holds everything.
            Err(JournalError::Unavailable(_)) if !has_log(state) => {
                Self::for_reading(&read_only.immutable(true), state).await
            }
            opened => opened,
        }
    }

    /// Reads every page and index, to find damage before a run does.
    pub async fn check(&self) -> Result<()> {
        let verdict: String =
            sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&mut *self.connection().await).await?;
        if verdict == "ok" { Ok(()) } else { Err(JournalError::damaged(verdict.replace('\n', " "))) }
    }

    /// Folds the log into the one file, if no other process has it open.
    pub async fn close(self) {
        let _paused = pause_clock();
        self.connection.into_inner().close().await.ok();
    }

    /// Moves a damaged journal into a folder of its own, and returns that folder.
    pub fn set_aside(state: &StateDir, now: Timestamp) -> Result<PathBuf> {
        let stamp = now.to_string().replace(':', "-");
        let folder = state.path().join(format!("damaged-{stamp}"));
        let move_files = || {
            fs::create_dir(&folder)?;
            // A new database must never meet the old log, and the old one is known to be damaged until it is gone.
            let files = [sibling(state, "-wal"), sibling(state, "-shm"), state.journal(), LastCommit::path(state)];
            for file in files {
                // The connection that has found the damage may be deleting its log just now.
                match fs::rename(&file, folder.join(file.file_name().unwrap_or_default())) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                    moved => moved?,
                }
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

    /// A later release, whose one more migration ends with `last`.
    fn later(last: &str) -> Migrator {
        let version = newest_format(&MIGRATOR) + 1;
        let sql = sqlx::AssertSqlSafe(format!("PRAGMA user_version = {version}; CREATE TABLE later (a); {last}"));
        let migration = Migration::new(version, "later".into(), MigrationType::Simple, sql.into_sql_str(), false);
        Migrator::with_migrations(MIGRATOR.iter().cloned().chain([migration]).collect())
    }

    #[test]
    fn every_migration_is_listed() {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
        assert_eq!(files.count(), MIGRATOR.iter().count());
    }

    #[tokio::test]
    async fn a_migration_is_whole_or_not_at_all_and_waits_for_older_runners() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path().into());
        let older = Journal::open(&state).await.unwrap();
        assert!(matches!(Journal::open_with(&state, &later("")).await, Err(JournalError::InOlderHands)));
        older.close().await;

        assert!(Journal::open_with(&state, &later("SELECT no_such_column")).await.is_err());
        Journal::open(&state).await.unwrap().close().await;

        Journal::open_with(&state, &later("")).await.unwrap().close().await;
        assert!(matches!(Journal::open(&state).await, Err(JournalError::Newer(_))));
        assert!(matches!(Journal::read(&state).await, Err(JournalError::Newer(_))));
    }

    #[tokio::test]
    async fn every_commit_is_synced_by_a_sqlite_without_the_wal_reset_fault() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(&StateDir::new(folder.path().into())).await.unwrap();
        let settings = "SELECT sqlite_version(), synchronous, journal_mode, user_version \
                        FROM pragma_synchronous, pragma_journal_mode, pragma_user_version";
        let (version, synchronous, mode, format): (String, i64, String, i64) =
            sqlx::query_as(settings).fetch_one(&mut *journal.connection().await).await.unwrap();
        assert_eq!((synchronous, mode.as_str(), format), (2, "wal", newest_format(&MIGRATOR)));
        assert!(version.split('.').map(|part| part.parse::<u32>().unwrap()).ge([3, 51, 3]), "{version}");
    }
}
