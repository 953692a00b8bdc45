//! The files of the state folder, other than the database.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{JournalError, Result};
use crate::backoff::Backoff;
use crate::host::{os, simulation, sync_folder};
use crate::limits::JOURNAL_RESERVE_BYTES;

/// All that is opened by a fixed name. The folder may have other things in it.
const OWN_FILES: [&str; 24] = [
    "journal.db",
    "journal.db-wal",
    "journal.db-shm",
    "journal.db-journal",
    "last-commit",
    "agent-cluster",
    "agent.lock",
    "boot.lock",
    "boot-begun",
    "boot-task",
    "export.lock",
    "open.lock",
    "writers.lock",
    "runs",
    "clusters",
    "drafts",
    "holds",
    "node-workflows",
    "noderuns",
    "replaced-tasks",
    "reserve",
    "scratch",
    "snapshots",
    "start-types",
];

/// Knows where the journal, the locks and each run's files lie in the state folder.
#[derive(Debug, Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    /// Held for as long as `boot` runs.
    pub fn boot_lock(&self) -> PathBuf {
        self.0.join("boot.lock")
    }

    /// There from when `boot` begins until it is through with the per-boot workflows.
    pub fn boot_note(&self) -> PathBuf {
        self.0.join("boot-begun")
    }

    pub fn agent_lock(&self) -> PathBuf {
        self.0.join("agent.lock")
    }

    /// Has a file for each NodeRun that the agent has taken and not yet reported the end of.
    pub fn noderuns(&self) -> PathBuf {
        self.0.join("noderuns")
    }

    /// The agent's copies of NodeWorkflows, and when the latest of each name was packed.
    pub fn node_workflows(&self) -> PathBuf {
        self.path().join("node-workflows")
    }

    /// Has the snapshots of datastores, with every Secret of their clusters.
    pub fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    /// Has the API servers that the agent turns to when its kubeconfig's own does not answer.
    pub fn agent_cluster(&self) -> PathBuf {
        self.0.join("agent-cluster")
    }

    /// Has the authorities and the credentials of a cluster that is reconciled from here.
    pub fn cluster(&self, name: &str) -> PathBuf {
        self.0.join("clusters").join(name)
    }

    /// Held by whoever is opening the journal for writing.
    pub(super) fn open_lock(&self) -> PathBuf {
        self.0.join("open.lock")
    }

    /// Shared by all who have it open for writing.
    pub(super) fn writers_lock(&self) -> PathBuf {
        self.0.join("writers.lock")
    }

    pub fn run(&self, id: Uuid) -> RunFolder {
        RunFolder(self.0.join("runs").join(id.to_string()))
    }

    pub fn claim(&self) -> Result<()> {
        let claim = || {
            let is_new = !self.0.exists();
            os::claim_private_folder(&self.0)?;
            self.0.parent().filter(|_| is_new).map_or(Ok(()), sync_folder)
        };
        claim().map_err(JournalError::folder(&self.0))?;
        // A journal is a list of commands to run.
        for path in OWN_FILES.map(|name| self.0.join(name)) {
            match os::check_private(&path) {
                // SQLite's own files come and go with other processes.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(JournalError::folder(&path)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Sets space aside for the day that the disk is full, once it has room to spare. Failing to is no reason not to run.
    pub(super) fn keep_reserve(&self) {
        let path = self.0.join("reserve");
        if !simulation::is_on()
            && !path.exists()
            && os::free_bytes(&self.0).is_some_and(|free| free >= JOURNAL_RESERVE_BYTES as u64 * 3 / 2)
            && let Ok(mut file) = os::private_file().write(true).create_new(true).open(&path)
            && io::copy(&mut io::repeat(b'r').take(JOURNAL_RESERVE_BYTES as u64), &mut file).is_err()
        {
            fs::remove_file(path).ok();
        }
    }

    /// Returns whether there was one.
    pub(super) fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.0.join("reserve")).is_ok()
    }
}

/// What the journal could not be told about a run. It is the name of an empty file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// Steps may have run that the journal does not know of.
    UnwindOnly,
    /// The run has gone on to its end unrecorded.
    Over,
}

const UNMARKED: &str = "forward";

impl Mark {
    fn file_name(self) -> &'static str {
        match self {
            Self::UnwindOnly => "unwind-only",
            Self::Over => "over",
        }
    }
}

/// A run's lock, doorbell and logs.
#[derive(Debug, Clone)]
pub struct RunFolder(PathBuf);

impl RunFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where the run, and its children, keep the identities of their cluster and its Nodes.
    pub fn cluster(&self) -> PathBuf {
        self.path().join("cluster")
    }

    pub fn doorbell(&self) -> PathBuf {
        self.0.join("doorbell")
    }

    /// Held by a `boot` that would replace the run if it failed, so that its failure is not yet the result.
    pub fn verdict_lock(&self) -> PathBuf {
        self.0.join("verdict.lock")
    }

    /// The output of the attempt that the record `seq` started.
    pub fn log(&self, seq: u64) -> PathBuf {
        self.0.join(format!("{seq}.log"))
    }

    /// Takes the right to drive the run, waiting up to `patience` for whoever has it.
    pub async fn lock(&self, patience: Duration) -> Result<Option<FileLock>> {
        let prepare = || self.0.parent().into_iter().chain([self.path()]).try_for_each(os::claim_private_folder);
        prepare().map_err(JournalError::folder(&self.0))?;
        let lock = FileLock::wait_for(&self.0.join("lock"), patience).await?;
        // Made now, since renaming it needs no space when the disk is full.
        File::create_new(self.0.join(UNMARKED)).ok();
        Ok(lock)
    }

    pub fn has_live_runner(&self) -> bool {
        FileLock::is_held(&self.0.join("lock"))
    }

    /// A mark is never taken back.
    pub fn set_mark(&self, mark: Mark) -> io::Result<()> {
        let present = self.mark();
        if present >= Some(mark) {
            return Ok(());
        }
        let (old, new) = (self.0.join(present.map_or(UNMARKED, Mark::file_name)), self.0.join(mark.file_name()));
        if fs::rename(old, &new).is_ok() || File::create(&new).is_ok() {
            return self.0.ancestors().take(3).try_for_each(sync_folder);
        }
        let refuge = self.refuge();
        os::claim_private_folder(&refuge)?;
        File::create(refuge.join(mark.file_name())).map(drop)
    }

    /// Keeps the marks while the disk is read-only, or the timer would unwind the run again every minute.
    fn refuge(&self) -> PathBuf {
        os::scratch_folder().join(format!("nodesaga-{}", self.0.file_name().unwrap_or_default().display()))
    }

    pub fn mark(&self) -> Option<Mark> {
        let refuge = Some(self.refuge()).filter(|folder| os::check_private(folder).is_ok());
        let is_set = |mark: &Mark| refuge.iter().chain([&self.0]).any(|folder| folder.join(mark.file_name()).exists());
        [Mark::Over, Mark::UnwindOnly].into_iter().find(is_set)
    }

    /// Removes the folder of a run that is not, or no longer, in the journal.
    pub fn discard(&self, lock: Option<FileLock>) {
        drop(lock);
        fs::remove_dir_all(&self.0).ok();
        if os::check_private(&self.refuge()).is_ok() {
            fs::remove_dir_all(self.refuge()).ok();
        }
    }
}

/// A lock of the OS, which ends with the process however that ends.
#[derive(Debug)]
pub struct FileLock {
    _file: File,
}

impl FileLock {
    /// `None` if another process still has the lock after `patience`.
    pub async fn wait_for(path: &Path, patience: Duration) -> Result<Option<Self>> {
        /// An onlooker holds a shared lock for an instant, and must not pass for a holder.
        const ONLOOKER_MAX: Duration = Duration::from_secs(5);
        let (start, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(1), Duration::from_millis(50)));
        let opened = os::private_file().write(true).create(true).open(path);
        // A read-only disk still grants locks on the files that it has.
        let file = opened.or_else(|error| File::open(path).map_err(|_| error)).map_err(JournalError::folder(path))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self { _file: file })),
                Err(TryLockError::Error(error)) => return Err(JournalError::folder(path)(error)),
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => {}
                Err(TryLockError::WouldBlock) if start.elapsed() < patience + ONLOOKER_MAX && !Self::is_held(path) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// One that others can have too. `None` where the file cannot be made.
    pub(super) fn share(path: &Path) -> Option<Self> {
        let file = os::private_file().write(true).create(true).open(path).ok()?;
        file.lock_shared().ok().map(|()| Self { _file: file })
    }

    pub(super) fn is_shared(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
