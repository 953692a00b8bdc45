//! Flushing the disks, so that a power cut cannot lose what a command has written.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use crate::limits::FLUSH_WAIT;
use crate::workflow::HumanDuration;

/// Flushes the machine's filesystems side by side, and stops waiting for one that does not answer.
pub struct Flusher {
    filesystems: fn() -> Vec<PathBuf>,
    flush_one: fn(&Path) -> io::Result<()>,
    patience: Duration,
    begun: Cell<u64>,
    /// The number of the last one that was seen through.
    ended: Cell<u64>,
    /// The flushes that were given up on. A node with a dead disk has to be repaired all the same.
    overdue: Mutex<HashMap<PathBuf, JoinHandle<io::Result<()>>>>,
}

impl Flusher {
    pub fn new(filesystems: fn() -> Vec<PathBuf>, flush_one: fn(&Path) -> io::Result<()>) -> Self {
        let (begun, ended, overdue) = Default::default();
        Self { filesystems, flush_one, patience: FLUSH_WAIT, begun, ended, overdue }
    }

    /// Those who ask while a flush is under way share the next.
    pub async fn flush(&self) {
        let begun_before = self.begun.get();
        let mut overdue = self.overdue.lock().await;
        if self.ended.get() > begun_before {
            return;
        }
        self.begun.update(|count| count + 1);
        overdue.retain(|_, flush| !flush.is_finished());
        let (flush_one, deadline) = (self.flush_one, Instant::now() + self.patience);
        let due = (self.filesystems)().into_iter().filter(|path| !overdue.contains_key(path));
        let flushes: Vec<_> = due.map(|path| (path.clone(), spawn_blocking(move || flush_one(&path)))).collect();
        for (path, mut flush) in flushes {
            let cause = match timeout_at(deadline, &mut flush).await {
                Ok(Ok(Ok(()))) => continue,
                Ok(Ok(Err(error))) => error.to_string(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => {
                    overdue.insert(path.clone(), flush);
                    format!("no answer in {}", HumanDuration(self.patience))
                }
            };
            warn!("cannot flush {}: {cause}; a power cut may lose what has been written there", path.display());
        }
        self.ended.set(self.begun.get());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures_util::future::join_all;

    use super::*;

    static FLUSHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    static DEAD_DISK: Mutex<()> = Mutex::new(());

    fn flush_one(path: &Path) -> io::Result<()> {
        FLUSHED.lock().unwrap().push(path.to_owned());
        if path == Path::new("dead") {
            drop(DEAD_DISK.lock());
        }
        Ok(())
    }

    #[test]
    fn flushes_are_shared_and_a_dead_disk_is_waited_for_once() {
        let flusher = Flusher::new(|| vec!["dead".into(), "sound".into()], flush_one);
        let flusher = Flusher { patience: Duration::from_secs(2), ..flusher };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _stuck = DEAD_DISK.lock().unwrap();
        runtime.block_on(join_all((0..10).map(|_| flusher.flush())));
        let mut flushed = FLUSHED.lock().unwrap().clone();
        flushed.sort();
        assert_eq!(flushed, ["dead", "sound", "sound"].map(PathBuf::from));
    }
}
