//! Runs commands, each in a process group of its own, and leaves nothing of them behind.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Once;
use std::time::Duration;

use async_trait::async_trait;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid};
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::sync::Semaphore;

use super::tree::{Tree, pids};
use crate::engine::Failure;
use crate::host::child::{self, Output};
use crate::host::{Command, Environment, Exit, Processes, Sink};

/// Each holds four descriptors, and a process often gets only 1,024.
const COMMANDS_AT_ONCE_MAX: usize = 144;
/// From asking a process tree to end until it is killed.
const KILL_GRACE: Duration = Duration::from_secs(5);

/// Runs commands on Linux, and bounds how many of them run at once.
pub struct Spawner {
    /// Child runs each have their own limit on attempts, but share this process's descriptors.
    room: Semaphore,
    /// The children that tokio will reap. Any other child of this process is an adopted stray.
    children: RefCell<HashSet<i32>>,
}

/// A child that is counted among the spawner's for as long as this lives.
struct Tracked<'a> {
    child: Child,
    pid: i32,
    spawner: &'a Spawner,
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        self.spawner.children.borrow_mut().remove(&self.pid);
    }
}

impl Spawner {
    pub fn new() -> Self {
        Self { room: Semaphore::new(COMMANDS_AT_ONCE_MAX), children: RefCell::default() }
    }

    fn spawn(&self, command: &mut tokio::process::Command) -> io::Result<Tracked<'_>> {
        // Adopt daemons, so that they cannot slip away by outliving their parent.
        static ADOPTS: Once = Once::new();
        ADOPTS.call_once(|| _ = set_child_subreaper(Some(getpid())));
        let child = command.process_group(0).spawn()?;
        let pid = child.id().and_then(|pid| i32::try_from(pid).ok()).ok_or(io::ErrorKind::NotFound)?;
        self.children.borrow_mut().insert(pid);
        Ok(Tracked { child, pid, spawner: self })
    }

    fn start(&self, command: &Command) -> io::Result<Tracked<'_>> {
        // The input carries the mark, for a command that clears its environment.
        let input = match memfd_create(&command.attempt_id, MemfdFlags::CLOEXEC) {
            Err(_) if command.input.is_empty() => Stdio::null(),
            file => child::input_in(file?.into(), command)?,
        };
        self.spawn(child::prepare(command)?.stdin(input))
    }

    /// Starts a reader that takes over the pipes if this process dies, or the next write would kill the command.
    fn stand_by(&self, stdout: &ChildStdout, stderr: &ChildStderr) -> io::Result<Tracked<'_>> {
        let reopen = |fd: i32| File::open(format!("/proc/self/fd/{fd}"));
        self.spawn(
            tokio::process::Command::new("/bin/sh")
                .args(["-c", "read -r _; cat <&1 >/dev/null & exec cat <&2 >/dev/null"])
                .stdin(Stdio::piped())
                .stdout(reopen(stdout.as_raw_fd())?)
                .stderr(reopen(stderr.as_raw_fd())?),
        )
    }

    async fn end_strays(&self, attempt_id: &str, group: i32, since_ms: u64) -> Result<(), Failure> {
        // Whatever a command leaves is adopted, and asking the kernel that is far cheaper than reading each process.
        let is_child = |which| {
            let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            !matches!(waitid(which, look), Err(Errno::CHILD))
        };
        let is_stray =
            |pid| !self.children.borrow().contains(&pid) && Pid::from_raw(pid).map(WaitId::Pid).is_some_and(is_child);
        if !(is_child(WaitId::All) && pids().any(is_stray)) {
            return Ok(());
        }
        Tree::left_by(attempt_id, group, since_ms, &self.children).end(Duration::ZERO).await
    }
}

#[async_trait(?Send)]
impl Processes for Spawner {
    async fn run(&self, command: &Command, sink: Sink<'_>) -> Result<Exit, Failure> {
        let _room = self.room.acquire().await;
        let since_ms = super::os::uptime_ms();
        let mut leader = self.start(command).map_err(|error| child::cannot_start(command, &error))?;
        let mut output = Output::of(&mut leader.child);
        let stand_by = match (&output.stdout.reader, &output.stderr.reader) {
            (Some(stdout), Some(stderr)) if command.outlives_runner => self.stand_by(stdout, stderr).ok(),
            _ => None,
        };
        let status = output.pump_until_exit(&mut leader.child, sink).await;
        if let Some(mut stand_by) = stand_by {
            stand_by.child.kill().await.ok();
        }
        let group = leader.pid;
        drop(leader);
        if !command.may_leave_daemons {
            self.end_strays(&command.attempt_id, group, since_ms).await?;
        }
        output.pump_rest(sink).await;
        let status = status?;
        Ok(status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), |code| Exit::Code(code.into())))
    }

    async fn end_attempt(&self, attempt_id: &str) -> Result<(), Failure> {
        Tree::marked(attempt_id, &self.children).end(KILL_GRACE).await
    }

    async fn outwait_command(&self, attempt_id: &str, limit: Duration) -> Result<(), Failure> {
        Tree::marked(attempt_id, &self.children).outwait(limit).await
    }

    fn shell(&self, script: &str, stop_on_error: bool) -> Vec<String> {
        super::script::words(script, stop_on_error)
    }

    fn find(&self, program: &str, kept: &Environment) -> Option<String> {
        child::search_path(program, kept, |path| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
    }
}
