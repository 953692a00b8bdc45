//! An attempt's log: the beginning and the end of its output, however much there is.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use crate::host::os;
use crate::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};

/// Begins a line that says what the attempt waits for.
pub const WAITING_PREFIX: &str = "waiting on ";

/// Writes an attempt's output to a file of bounded size.
/// The head is written as it comes, the tail when the attempt ends. A log that cannot be written fails no step.
#[derive(Default)]
pub(super) struct Log {
    file: Option<File>,
    total_bytes: u64,
    head_bytes: usize,
    tail: VecDeque<u8>,
}

impl Log {
    /// Most steps print nothing, so the file is made only once there is something for it.
    pub fn write(&mut self, bytes: &[u8], path: impl FnOnce() -> PathBuf) {
        if self.total_bytes == 0 && !bytes.is_empty() {
            self.file = os::private_file().append(true).create(true).open(path()).ok();
        }
        self.total_bytes += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(LOG_HEAD_BYTES - self.head_bytes));
        self.head_bytes += head.len();
        self.put(head);
        let rest = &rest[rest.len().saturating_sub(LOG_TAIL_BYTES)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(LOG_TAIL_BYTES));
        self.tail.extend(rest);
    }

    fn put(&self, bytes: &[u8]) {
        if let Some(mut file) = self.file.as_ref() {
            file.write_all(bytes).ok();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let left_out = self.total_bytes - (self.head_bytes + self.tail.len()) as u64;
        if left_out > 0 {
            self.put(format!("\n[{left_out} bytes left out]\n").as_bytes());
        }
        let (older, newer) = self.tail.as_slices();
        self.put(older);
        self.put(newer);
    }
}
