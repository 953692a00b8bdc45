//! How many child runs a process drives at once. Each keeps two files open, and a process often gets only 1,024.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::limits::{CALL_DEPTH_MAX, CHILD_RUNS_AT_ONCE_MAX};

/// Bounds how many child runs a process drives at once, so that it does not run out of open files.
pub struct ChildSlots {
    shared: Semaphore,
    /// One more slot at each depth, or callers could take every slot and wait for their children for ever.
    by_depth: [Semaphore; CALL_DEPTH_MAX + 1],
}

impl ChildSlots {
    pub fn new() -> Self {
        Self { shared: Semaphore::new(CHILD_RUNS_AT_ONCE_MAX), by_depth: std::array::from_fn(|_| Semaphore::new(1)) }
    }

    /// Waits for a slot for the child of a run at this depth.
    pub async fn enter(&self, depth: usize) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            place = self.shared.acquire() => place.ok(),
            place = self.by_depth[depth.min(CALL_DEPTH_MAX)].acquire() => place.ok(),
        }
    }
}
