//! Finds the processes of one attempt in /proc, and ends them.
//!
//! A process belongs to an attempt if it carries the attempt's mark, or shares a process group with
//! or descends from one that does. No process id is ever stored, so none can be stale.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::engine::Failure;
use crate::host::Running;
use crate::host::child::ATTEMPT_VARIABLE;
use crate::limits::KILL_WAIT;

/// /proc counts in hundredths of a second, whatever the kernel's own rate is.
const MS_PER_TICK: u64 = 10;

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
    session: i32,
    is_dead: bool,
    start_tick: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        // One call, where `fs::read` would make six. The fields that matter end well within this.
        let mut buffer = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).and_then(|mut file| file.read(&mut buffer)).ok()?;
        let stat = &buffer[..length];
        // The name before it may hold anything, brackets too.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_ascii_whitespace().collect();
        Some(Self {
            pid,
            // A process whose first thread has exited shows as a zombie while the others run.
            is_dead: matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1"),
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start_tick: fields.get(19)?.parse().ok()?,
        })
    }

    fn carries(&self, attempt_id: &str) -> bool {
        let input = fs::read_link(format!("/proc/{}/fd/0", self.pid)).unwrap_or_default();
        let variable = format!("{ATTEMPT_VARIABLE}={attempt_id}");
        input.as_os_str() == format!("/memfd:{attempt_id} (deleted)").as_str()
            || fs::read(format!("/proc/{}/environ", self.pid))
                .is_ok_and(|environment| environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes()))
    }
}

/// Finds all the processes that one attempt has started, so that they can be ended or waited for.
pub struct Tree<'a> {
    attempt_id: &'a str,
    /// The commands that this process is waiting for.
    children: &'a RefCell<HashSet<i32>>,
    /// Remembered, since the process that carried the mark may be the first to die.
    groups: HashSet<i32>,
    /// Set once the attempt's command has exited: when it had started.
    exited_since_tick: Option<u64>,
}

impl<'a> Tree<'a> {
    pub fn marked(attempt_id: &'a str, children: &'a RefCell<HashSet<i32>>) -> Self {
        Self { attempt_id, children, groups: HashSet::new(), exited_since_tick: None }
    }

    /// What remains of a command that started at `since_ms` of uptime, led `group`, and has exited.
    pub fn left_by(attempt_id: &'a str, group: i32, since_ms: u64, children: &'a RefCell<HashSet<i32>>) -> Self {
        Self { attempt_id, children, groups: HashSet::from([group]), exited_since_tick: Some(since_ms / MS_PER_TICK) }
    }

    /// Sends SIGTERM, and after `grace` SIGKILL until none is left.
    pub async fn end(mut self, grace: Duration) -> Result<(), Failure> {
        if !grace.is_zero() {
            // A stopped process has to run in order to obey.
            let living = self.living();
            send(&living, &[Signal::TERM, Signal::CONT]);
            if living.is_empty() || self.await_none(grace, &[], |_| true).await.is_ok() {
                return Ok(());
            }
        }
        let stuck = |pid| {
            Failure::permanent(format!("process {pid} does not die, not even by SIGKILL; it may be stuck on a disk"))
        };
        self.await_none(KILL_WAIT, &[Signal::KILL], |_| true).await.map_err(stuck)
    }

    pub async fn outwait(mut self, limit: Duration) -> Result<(), Failure> {
        let running = |pid| Failure::new(format!("process {pid} still runs, and `killable: false` forbids ending it"));
        // A command leads a group and no session. A daemon leads a session, or nothing.
        self.await_none(limit, &[], |process| process.pid == process.group && process.pid != process.session)
            .await
            .map_err(running)
    }

    /// Fails with a process that is still there at the end.
    async fn await_none(
        &mut self,
        limit: Duration,
        signals: &[Signal],
        counts: fn(&Process) -> bool,
    ) -> Result<(), i32> {
        let (start, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(1), Duration::from_millis(100)));
        loop {
            let living = self.living();
            let Some(survivor) = living.iter().find(|process| counts(process)) else { return Ok(()) };
            if start.elapsed() > limit {
                return Err(survivor.pid);
            }
            send(&living, signals);
            sleep(backoff.next_delay()).await;
        }
    }

    fn living(&mut self) -> Vec<Process> {
        // Not `getpgrp`, which panics under nsenter, where the group's leader is outside the namespace.
        let own_pid = getpid().as_raw_pid();
        let own_group = Process::read(own_pid).map_or(0, |own| own.group);
        let children = self.children.borrow();
        let mut others: Vec<Process> = pids()
            .filter(|pid| self.exited_since_tick.is_none() || !children.contains(pid))
            .filter_map(Process::read)
            // The kernel's own threads are in group 0.
            .filter(|process| ![own_group, 0].contains(&process.group) && process.pid > 1)
            .collect();
        for dead in others.extract_if(.., |process| process.is_dead) {
            if let Some(stray) =
                Pid::from_raw(dead.pid).filter(|_| dead.parent == own_pid && !children.contains(&dead.pid))
            {
                waitpid(Some(stray), WaitOptions::NOHANG).ok();
            }
        }
        others.retain(|process| process.start_tick >= self.exited_since_tick.unwrap_or(0));

        // With no other command under way, whatever this process has adopted is this attempt's.
        let owns_strays = self.exited_since_tick.is_some() && children.is_empty();
        let is_root = |process: &mut Process| {
            self.groups.contains(&process.group)
                || (owns_strays && process.parent == own_pid)
                || process.carries(self.attempt_id)
        };
        let mut found: Vec<Process> = others.extract_if(.., is_root).collect();
        let mut living = HashMap::new();
        while !found.is_empty() {
            self.groups.extend(found.iter().map(|process| process.group));
            living.extend(found.into_iter().map(|process| (process.pid, process)));
            found = others
                .extract_if(.., |other| self.groups.contains(&other.group) || living.contains_key(&other.parent))
                .collect();
        }
        let mut living: Vec<Process> = living.into_values().collect();
        // Parents first: a shell whose child dies before it hears of the end would go on with its script.
        living.sort_by_key(|process| (process.start_tick, process.pid != process.group, process.pid));
        living
    }
}

/// `None` if it has ended.
pub fn describe(pid: i32) -> io::Result<Option<Running>> {
    let Some(process) = Process::read(pid).filter(|process| !process.is_dead) else { return Ok(None) };
    let list = |name: &str| {
        let text = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}"))?).into_owned();
        io::Result::Ok(text.split_terminator('\0').map(str::to_owned).collect::<Vec<_>>())
    };
    let read = || {
        let pair = |entry: &String| entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        let environment = list("environ")?.iter().filter_map(pair).collect();
        let age = Duration::from_millis(super::os::uptime_ms().saturating_sub(process.start_tick * MS_PER_TICK));
        Ok(Running {
            words: list("cmdline")?,
            environment,
            executable: fs::read_link(format!("/proc/{pid}/exe"))?,
            age,
        })
    };
    // One that is exiting loses its memory, and with it its words, a while before it is dead.
    let is_going = || list("cmdline").map_or(true, |words| words.is_empty());
    read().map(Some).or_else(|error| if is_going() { Ok(None) } else { Err(error) })
}

pub fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn send(processes: &[Process], signals: &[Signal]) {
    for pid in processes.iter().filter_map(|process| Pid::from_raw(process.pid)) {
        for &signal in signals {
            kill_process(pid, signal).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_exits_while_it_is_read_is_no_error() {
        for _ in 0..20 {
            // It takes a while to give so much memory back.
            let words = ["if=/dev/zero", "of=/dev/null", "bs=50M", "count=1", "status=none"];
            let mut child = std::process::Command::new("dd").args(words).spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                describe(child.id().cast_signed()).unwrap();
            }
        }
    }
}
