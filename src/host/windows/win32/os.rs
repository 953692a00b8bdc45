//! Permissions, signals and wake-ups: what nodesaga's own process needs from Windows.

use std::fs::{self, File, OpenOptions};
use std::os::windows::fs::{FileTypeExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, GetDiskFreeSpaceExW};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS, GetCurrentProcess, TerminateProcess,
};

use super::acl;
use super::ffi::{check, wide};
use crate::host::StopSignal;
use crate::limits::FOLDER_DEPTH_MAX;
use crate::workflow::definition::Os;

pub const NATIVE: Os = Os::Windows;

pub fn is_privileged() -> bool {
    acl::is_administrator()
}

/// Who is at the keyboard, for the journal.
pub fn user_name() -> String {
    env::var("USERNAME").unwrap_or_else(|_| "unknown".to_owned())
}

pub fn default_state_dir() -> Option<PathBuf> {
    Some(PathBuf::from(env::var_os(if is_privileged() { "ProgramData" } else { "LOCALAPPDATA" })?).join("nodesaga"))
}

pub fn default_config_dir() -> PathBuf {
    default_state_dir().unwrap_or_else(|| r"C:\ProgramData\nodesaga".into())
}

/// Counts time spent asleep, too.
pub fn uptime_ms() -> u64 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { GetTickCount64() }
}

/// Creates a folder for SYSTEM and Administrators, or checks that nobody else can plant files in one that is there.
pub fn claim_private_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match acl::create_private_folder(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        created => return created,
    }
    let other_accounts = acl::other_accounts(path)?;
    // A folder with other things in it may be shared on purpose, so its permissions are not ours to change.
    if other_accounts.owner.is_none() && other_accounts.writer.is_some() && fs::read_dir(path)?.next().is_none() {
        acl::make_private(path)?;
    }
    refuse_strangers(path)
}

/// For what is in a private folder, which may have been open to others once.
pub fn check_private(path: &Path) -> io::Result<()> {
    refuse_strangers(path)
}

/// Nothing here changes a file's owner, so [`check_private`] sees it as it was planted.
pub fn have_other_owners(_: &Path, _: &Path) -> bool {
    false
}

fn refuse_strangers(path: &Path) -> io::Result<()> {
    match acl::other_accounts(path)? {
        acl::OtherAccounts { owner: Some(owner), .. } => {
            Err(io::Error::other(format!("it belongs to {owner}; remove it, or use another")))
        }
        acl::OtherAccounts { writer: Some(writer), .. } => Err(io::Error::other(format!(
            "{writer} can write to it. Check what is in it, and then leave it to SYSTEM and Administrators, as with \
             `icacls \"{}\" /inheritance:r /grant:r \"*S-1-5-18:(OI)(CI)F\" \"*S-1-5-32-544:(OI)(CI)F\"` for a folder",
            path.display()
        ))),
        _ => Ok(()),
    }
}

/// For what runs as SYSTEM: the configuration folder, and the program itself.
pub fn check_trusted(path: &Path) -> io::Result<()> {
    if path.exists() { refuse_strangers(path) } else { Ok(()) }
}

pub fn claim_config_folder(path: &Path) -> io::Result<()> {
    claim_private_folder(path)
}

/// A file takes its permissions from its folder.
pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

/// Not needed, since a file that SQLite has open can be neither deleted nor replaced.
pub fn file_id(_: &Path) -> Option<(u64, u64)> {
    None
}

pub fn check_readable(path: &Path) -> io::Result<()> {
    File::open(path).map(drop)
}

pub fn free_bytes(folder: &Path) -> Option<u64> {
    let (mut free, unwanted) = (0, std::ptr::null_mut());
    // SAFETY: the path is terminated, and the one result is writable.
    check(unsafe { GetDiskFreeSpaceExW(wide(folder).as_ptr(), &mut free, unwanted, unwanted) }).ok().map(|()| free)
}

/// The mode that its access list comes to: only SYSTEM, Administrators and this account can read it, or others can too.
pub fn permissions_of(path: &Path) -> Option<u32> {
    Some(if acl::other_accounts(path).ok()?.reader.is_some() { 0o644 } else { 0o600 })
}

fn is_private(mode: Option<u32>) -> bool {
    mode.is_some_and(|mode| mode & 0o004 == 0)
}

/// For new content. Nobody can open it before it has its access list, or while it is written.
pub fn create_replacement(path: &Path, mode: Option<u32>) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).share_mode(FILE_SHARE_DELETE).open(path)?;
    if is_private(mode) {
        acl::make_private(path)?;
    }
    Ok(file)
}

/// Gives a new file the ACL of the one that it replaces, unless its mode keeps others out.
pub fn inherit_permissions(_: &File, new: &Path, replaced: &Path, mode: Option<u32>) -> io::Result<()> {
    if replaced.exists() && !is_private(mode) { acl::copy(replaced, new) } else { Ok(()) }
}

/// Flushing a folder needs the right to write to it, and a file system that can.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    const INVALID_FUNCTION: i32 = 1;
    match File::options()
        .write(true)
        .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
        .open(folder)
        .and_then(|folder| folder.sync_all())
    {
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied || error.raw_os_error() == Some(INVALID_FUNCTION) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// Returns whether anything was there. A junction or a mounted volume is a link here: it is removed, never entered.
pub fn remove_tree(path: &Path, overwrites: bool, stop: &AtomicBool) -> io::Result<bool> {
    if overwrites {
        return Err(io::Error::other("`overwrite` works only on Linux; leave it out"));
    }
    let parent = path.parent().filter(|_| path.file_name().is_some());
    let parent = parent.ok_or_else(|| io::Error::other("it is the root, or ends in `..`"))?;
    let existed = remove_entry(path, 0, stop)?;
    if existed {
        sync_folder(parent)?;
    }
    Ok(existed)
}

fn remove_entry(path: &Path, depth: usize, stop: &AtomicBool) -> io::Result<bool> {
    let kind = match fs::symlink_metadata(path) {
        _ if stop.load(Ordering::Relaxed) => return Err(io::ErrorKind::Interrupted.into()),
        _ if depth > FOLDER_DEPTH_MAX => {
            return Err(io::Error::other(format!("folders nest past the limit of {FOLDER_DEPTH_MAX}")));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        metadata => metadata?.file_type(),
    };
    if kind.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| remove_entry(&entry?.path(), depth + 1, stop).map(drop))?;
    }
    if kind.is_dir() || kind.is_symlink_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }.map(|()| true)
}

/// Without a console, so that closing this one does not end it, and outside the job that sshd ends at a disconnect. It
/// inherits none of this process's streams either, or whoever reads them would wait for it.
pub fn spawn_detached(command: &mut tokio::process::Command) -> io::Result<tokio::process::Child> {
    for stream in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: a handle that is not valid only makes the call fail.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
    let flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    match command.creation_flags(flags | CREATE_BREAKAWAY_FROM_JOB).spawn() {
        // The job of a scheduled task, or of a step, lets nothing out.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => command.creation_flags(flags).spawn(),
        spawned => spawned,
    }
}

/// Ends this process as a crash would, with no destructor and no flush.
pub fn crash() -> ! {
    // SAFETY: the pseudo-handle is always valid.
    unsafe { TerminateProcess(GetCurrentProcess(), 137) };
    std::process::abort()
}

/// Listens for the console events that ask nodesaga to stop, so that it can do so in good order.
pub struct StopSignals(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?))
    }

    pub async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.0.recv() => StopSignal::CtrlC,
            _ = self.1.recv() => StopSignal::Terminate,
            _ = self.2.recv() => StopSignal::Terminate,
            _ = self.3.recv() => StopSignal::Terminate,
        }
    }
}

/// Lets another process wake a runner, so that the runner never has to poll. To connect is to ring.
pub struct Doorbell {
    name: String,
    listener: NamedPipeServer,
}

impl Doorbell {
    /// Pipes have their own name space. The folder's name is the run's id.
    fn name(path: &Path) -> String {
        format!(r"\\.\pipe\nodesaga-{}", path.parent().and_then(Path::file_name).unwrap_or_default().display())
    }

    pub fn listen(path: &Path) -> io::Result<Self> {
        let name = Self::name(path);
        Ok(Self { listener: ServerOptions::new().create(&name)?, name })
    }

    pub async fn rung(&mut self) {
        // An error means that the caller has already left.
        self.listener.connect().await.ok();
        match ServerOptions::new().create(&self.name) {
            Ok(next) => self.listener = next,
            Err(_) if self.listener.disconnect().is_ok() => {}
            Err(_) => std::future::pending().await,
        }
    }

    /// Does nothing if nobody listens, or if a ring has yet to be heard.
    pub fn ring(path: &Path) {
        File::options().write(true).open(Self::name(path)).ok();
    }
}

pub fn scratch_folder() -> PathBuf {
    std::env::temp_dir()
}

/// Only an administrator can make a file in it.
pub fn system_folder() -> PathBuf {
    super::ffi::system32()
}
