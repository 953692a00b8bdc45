//! Removes a tree without following a link or entering a mount: a pod's volume may lie under it.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;
use tracing::warn;

use super::overwrite::overwrite;
use crate::limits::FOLDER_DEPTH_MAX;

/// Returns whether anything was there. Gives up as soon as `stop` is set.
pub fn remove_tree(path: &Path, overwrites: bool, stop: &AtomicBool) -> io::Result<bool> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("it is the root, or ends in `..`"));
    };
    let folder = match File::open(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    let existed = remove_entry(folder.as_fd(), name, path, 0, overwrites, stop)?;
    folder.sync_all()?;
    Ok(existed)
}

/// Works relative to open folders, so that a link swapped in meanwhile leads nowhere.
fn remove_entry(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    path: &Path,
    depth: usize,
    overwrites: bool,
    stop: &AtomicBool,
) -> io::Result<bool> {
    if stop.load(Ordering::Relaxed) {
        return Err(io::ErrorKind::Interrupted.into());
    }
    let mounted =
        || io::Error::other(format!("{} is a mount point and was left alone; unmount it first", path.display()));
    match overwrites.then(|| overwrite(parent, name, stop)) {
        Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
        // A failing disk is no reason to leave a key where anyone can read it.
        Some(Err(error)) => warn!("cannot overwrite {}, so it is only deleted: {error}", path.display()),
        _ => {}
    }
    match unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) => return Ok(true),
        Err(Errno::NOENT) => return Ok(false),
        Err(Errno::BUSY) => return Err(mounted()),
        Err(Errno::ISDIR) if depth < FOLDER_DEPTH_MAX => {}
        Err(Errno::ISDIR) => {
            return Err(io::Error::other(format!("folders nest past the limit of {FOLDER_DEPTH_MAX}")));
        }
        Err(error) => return Err(error.into()),
    }
    let folder = openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if is_other_mount(parent, folder.as_fd())? {
        return Err(mounted());
    }
    let names: Vec<CString> = Dir::read_from(&folder)?
        .map(|entry| entry.map(|entry| entry.file_name().to_owned()))
        .collect::<Result<_, _>>()?;
    for child in
        names.iter().map(|name| OsStr::from_bytes(name.to_bytes())).filter(|name| *name != "." && *name != "..")
    {
        remove_entry(folder.as_fd(), child, &path.join(child), depth + 1, overwrites, stop)?;
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR)?;
    Ok(true)
}

/// Device numbers miss a bind mount from the same disk, and mount ids need Linux 5.8. But every
/// kernel refuses a rename across mounts before it notices that `.` cannot be renamed at all.
fn is_other_mount(parent: BorrowedFd<'_>, folder: BorrowedFd<'_>) -> io::Result<bool> {
    match renameat(parent, ".", folder, ".") {
        Err(Errno::XDEV) => Ok(true),
        Ok(()) | Err(Errno::BUSY) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
