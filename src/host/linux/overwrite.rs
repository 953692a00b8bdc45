//! Zeroes a file before it is deleted. Its blocks would otherwise keep their content until the disk reuses or trims them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags, SeekFrom, openat, seek};
use rustix::io::Errno;

const CHUNK_BYTES: u64 = 1 << 20;

/// Leaves alone what would outlive the deletion: a file that has another name, or is mounted here from elsewhere.
pub fn overwrite(folder: BorrowedFd<'_>, name: &OsStr, stop: &AtomicBool) -> io::Result<()> {
    // Only a handle at first, since opening a device or a pipe has effects.
    let handle = match openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(()),
        opened => File::from(opened?),
    };
    let found = handle.metadata()?;
    if !found.is_file() || found.nlink() > 1 || mount_of(handle.as_fd())? != mount_of(folder)? {
        return Ok(());
    }
    let file = File::options().write(true).open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
    // Its start comes last, since that is how a wipe that is begun again tells a snapshot.
    zero(&file, CHUNK_BYTES..found.len(), stop)?;
    zero(&file, 0..found.len().min(CHUNK_BYTES), stop)
}

/// `statx` has it only from Linux 5.8 on.
fn mount_of(file: BorrowedFd<'_>) -> io::Result<String> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    let line = info.lines().find(|line| line.starts_with("mnt_id:"));
    line.map(str::to_owned).ok_or_else(|| io::Error::other("the kernel does not say which mount a file is on"))
}

/// Skips the holes, which could be larger than the disk.
fn zero(file: &File, Range { start: mut at, end }: Range<u64>, stop: &AtomicBool) -> io::Result<()> {
    if at >= end {
        return Ok(());
    }
    let zeros = vec![0; (end - at).min(CHUNK_BYTES) as usize];
    while at < end {
        if stop.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let start = match seek(file, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            Ok(start) if start >= end => break,
            start => start?,
        };
        at = seek(file, SeekFrom::Hole(start))?.min(start + CHUNK_BYTES).min(end);
        file.write_all_at(&zeros[..(at - start) as usize], start)?;
    }
    // Pages that are still dirty at the deletion are never written.
    file.sync_data()
}
