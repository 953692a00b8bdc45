//! The machine, behind small traits: a real one, or the sandbox's model of one.

pub mod child;
pub mod config;
mod environment;
mod file_bundle;
mod files;
mod flush;
mod http;
#[cfg(target_os = "linux")]
mod linux;
mod own_tasks;
mod runtime;
pub mod sandbox;
pub mod simulation;
pub mod ssh;
pub mod surroundings;
mod tls;
#[cfg(any(windows, test))]
#[cfg_attr(not(windows), allow(dead_code))]
mod windows;
mod windows_api;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use environment::Environment;
pub use file_bundle::FileBundle;
pub use files::{Files, Replacement, read_bounded, sha256, sync_folder, write_atomically};
#[cfg(target_os = "linux")]
use linux as native;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use native::allocator;
/// What this process needs from its OS even when the node is a sandbox.
pub use native::os;
pub use native::scratch;
#[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
pub use native::static_glibc;
pub use own_tasks::{OwnTasks, VENDOR_TASK};
pub use runtime::RuntimeVersion;
pub use tls::{KeyPair, Tls, Trust, tls_provider};
#[cfg(windows)]
use windows as native;
pub use windows_api::*;

use crate::engine::{BootId, Failure, Now};
use crate::workflow::definition::Os;

/// Runs reach a machine through this, so that the same code works on Linux, on Windows and in a sandbox.
pub struct Host {
    pub facts: Facts,
    pub files: Files,
    pub machine: Rc<dyn Machine>,
    pub services: Rc<dyn Services>,
    pub processes: Rc<dyn Processes>,
    pub network: Rc<dyn Network>,
    /// What a sandbox has in place of a cluster. With this set, no real cluster or node is reached.
    pub modelled_objects: Option<Vec<serde_json::Value>>,
    pub windows: Option<Windows>,
}

/// What cannot change while a process lives.
pub struct Facts {
    pub name: String,
    pub os: Os,
    /// Empty on a machine that has none.
    pub machine_id: String,
    pub boot_id: BootId,
}

impl Host {
    /// The machine that this process runs on. Holds and boot units belong to one state folder.
    pub fn real(state_dir: &Path) -> Result<Self, Failure> {
        native::host(state_dir)
    }

    /// Called before and after each commit.
    pub fn at_journal_boundary(&self) {
        static PASSED: AtomicU32 = AtomicU32::new(0);
        if self.machine.crash_at_boundary() == Some(PASSED.fetch_add(1, Ordering::Relaxed) + 1) {
            os::crash();
        }
    }

    pub fn now(&self) -> Now {
        let real = || simulation::Moment { time: SystemTime::now().into(), uptime_ms: os::uptime_ms() };
        let simulation::Moment { time, uptime_ms } = simulation::now().unwrap_or_else(real);
        Now { time, uptime_ms, boot: self.facts.boot_id.clone() }
    }
}

/// The boot id from the file that `NODESAGA_BOOT_ID_FILE` names, if it names one.
fn overridden_boot_id() -> Option<Result<BootId, Failure>> {
    std::env::var_os("NODESAGA_BOOT_ID_FILE").filter(|path| !path.is_empty()).map(|path| read_boot_id(path.as_ref()))
}

fn read_boot_id(path: &Path) -> Result<BootId, Failure> {
    let refuse =
        |cause: String| Failure::permanent(format!("cannot read the boot id from {}: {cause}", path.display()));
    let bytes = read_bounded(path, 1024).map_err(|error| refuse(error.to_string()))?;
    let text = crate::workflow::document::decode(&bytes).map_err(|fault| refuse(fault.message))?;
    match text.trim() {
        "" => Err(refuse("the file is empty".to_owned())),
        id => Ok(id.into()),
    }
}

/// How the OS is to start nodesaga.
pub struct Autostart<'a> {
    pub program: &'a Path,
    pub config_dir: &'a Path,
    pub log_file: Option<&'a Path>,
    /// On Windows, of the task that runs `boot`.
    pub task_name: Option<&'a str>,
}

const BOOT_TASK: &str = "nodesaga-boot";
pub const RESUME_TASK: &str = "nodesaga-resume";
pub const AGENT_TASK: &str = "nodesaga-agent";

impl Autostart<'_> {
    /// All but the subcommand.
    pub fn command(&self, state_dir: &Path) -> Vec<String> {
        let options =
            self.options(state_dir).flat_map(|(option, path)| [option.to_owned(), path.display().to_string()]);
        [self.program.display().to_string()].into_iter().chain(options).collect()
    }

    /// The options that make `boot` and `resume` find what `install` found.
    fn options<'a>(&'a self, state_dir: &'a Path) -> impl Iterator<Item = (&'static str, &'a Path)> {
        [("--state-dir", state_dir), ("--config-dir", self.config_dir)]
            .into_iter()
            .chain(self.log_file.map(|path| ("--log-file", path)))
    }
}

/// Tells a person's Ctrl-C, which pauses a run, from any other request that the process stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopSignal {
    CtrlC,
    Terminate,
}

/// A host implements this to reboot, to flush its disks and to have nodesaga started at boot.
#[async_trait(?Send)]
pub trait Machine {
    /// Fails unless this process may control services, and something is there to control them.
    async fn check_control(&self) -> Result<(), Failure>;

    /// Fails if an account without every privilege could have changed this, which is going to run with them.
    fn check_trusted(&self, path: &Path) -> std::io::Result<()> {
        os::check_trusted(path)
    }

    async fn reboot(&self) -> Result<(), Failure>;

    /// Called once a step's own command has asked for a reboot, which only a model needs to hear.
    fn rebooted_by_command(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether the OS is still starting its services.
    async fn is_starting_up(&self) -> bool {
        false
    }

    async fn is_shutting_down(&self) -> bool;

    async fn flush_disks(&self);

    async fn install(&self, autostart: &Autostart<'_>) -> Result<(), Failure>;

    async fn uninstall(&self) -> Result<(), Failure>;

    /// Has the OS keep `agent` running, or with `None` no longer. Runs that it has begun go on.
    async fn set_agent(&self, autostart: Option<&Autostart<'_>>) -> Result<(), Failure>;

    /// Whether the OS runs `boot` on this state folder at start-up.
    fn is_installed(&self) -> bool;

    /// The boundary of the journal, from 1, at which this process is to die, for a test of a workflow.
    fn crash_at_boundary(&self) -> Option<u32> {
        static ASKED: LazyLock<Option<u32>> =
            LazyLock::new(|| std::env::var("NODESAGA_CRASH_AT_BOUNDARY").ok()?.parse().ok());
        *ASKED
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartType {
    Automatic,
    /// Started only by request, or by a service that needs it.
    #[default]
    Manual,
    Disabled,
}

/// The state of a service as one look found it, in terms that hold on every OS.
pub struct Service {
    /// Anything but stopped.
    pub running: bool,
    /// Neither on its way up or down, nor between a crash and its restart.
    pub is_up: bool,
    pub start_type: StartType,
}

/// The main process of a service, as the kernel has it.
pub struct Running {
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// No longer a file's path, once that file has been replaced.
    pub executable: PathBuf,
    pub age: Duration,
}

/// A service that is kept from starting, and the run that keeps it so.
pub struct Hold {
    pub service: String,
    pub owner: Uuid,
}

/// A host implements this to look at, start, stop and hold its services.
/// Each change has reached the disk, and each start or stop has finished, when its call returns.
#[async_trait(?Send)]
pub trait Services {
    /// `None` if there is no such service.
    async fn look(&self, name: &str) -> Result<Option<Service>, Failure>;

    async fn process_of(&self, _name: &str) -> Result<Option<Running>, Failure> {
        Err(Failure::unavailable("only a real Linux host shows the process of a service"))
    }

    /// On Windows, that of its process. 0 unless it is up.
    async fn process_id(&self, _name: &str) -> Result<u32, Failure> {
        Err(Failure::unavailable("this needs a Windows host"))
    }

    /// On Windows, what it is started with. Empty if that is not known.
    async fn command_line(&self, _name: &str) -> String {
        String::new()
    }

    async fn start(&self, name: &str) -> Result<(), Failure>;

    async fn stop(&self, name: &str) -> Result<(), Failure>;

    async fn restart(&self, name: &str) -> Result<(), Failure>;

    /// Ends the processes of a service that does not stop.
    async fn kill(&self, name: &str) -> Result<(), Failure>;

    async fn set_start_type(&self, name: &str, start_type: StartType) -> Result<(), Failure>;

    async fn hold(&self, name: &str, owner: Uuid) -> Result<(), Failure>;

    /// Does nothing if the service is not held.
    async fn release(&self, name: &str) -> Result<(), Failure>;

    /// Read from the machine, since they must be found when the journal is lost.
    fn holds(&self) -> Result<Vec<Hold>, Failure>;
}

/// Describes a program that a host is to run, and the attempt that its processes belong to.
pub struct Command {
    /// The program, then its arguments.
    pub words: Vec<String>,
    /// What its run has begun with. `env` overrides it.
    pub kept: Environment,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// All of its stdin.
    pub input: Vec<u8>,
    /// Marks the command and all that it starts, so that another process can find them.
    pub attempt_id: String,
    /// The command has to be able to finish even if this process dies.
    pub outlives_runner: bool,
    /// What it leaves running is meant to stay, as the shared connection of an ssh client is.
    #[cfg_attr(windows, allow(dead_code))]
    pub may_leave_daemons: bool,
}

/// Says on which of a command's two outputs a piece of text has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Says whether a command exited by itself or was ended by a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i64),
    #[cfg_attr(windows, allow(dead_code))]
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

/// This callback is given a command's output piece by piece, while the command runs.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]);

/// A host implements this to run commands, and to end those of an attempt even after its runner has died.
#[async_trait(?Send)]
pub trait Processes {
    /// Returns when the command has exited and whatever it left running has been ended.
    async fn run(&self, command: &Command, sink: Sink<'_>) -> Result<Exit, Failure>;

    /// Ends an attempt's processes, politely at first. They may be another runner's.
    async fn end_attempt(&self, attempt_id: &str) -> Result<(), Failure>;

    /// Waits for an attempt's command to exit by itself, but not for what it has started.
    async fn outwait_command(&self, attempt_id: &str, limit: Duration) -> Result<(), Failure>;

    /// The words that run `script` in the OS's shell.
    fn shell(&self, script: &str, stop_on_error: bool) -> Vec<String>;

    /// Where a program is on the search path.
    fn find(&self, program: &str, kept: &Environment) -> Option<String>;
}

/// What [`Network::send`] sends, with the certificate authority to trust if not the machine's.
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<Vec<u8>>,
    pub authority: Option<Vec<u8>>,
}

/// A host implements this to make HTTP requests, so that a sandbox can answer them without a network.
#[async_trait(?Send)]
pub trait Network {
    /// The status of a GET. An `authority`, in PEM, is trusted instead of the machine's.
    async fn probe(&self, url: &str, timeout: Duration, authority: Option<&[u8]>) -> Result<u16, Failure>;

    /// The answer's status, and at most one byte more of its body than `limit`. A redirect is an answer too.
    async fn send(&self, request: HttpRequest, limit: usize) -> Result<(u16, Vec<u8>), Failure>;

    /// The same, with these settings in place of the request's `authority`. A sandbox has no use for them.
    async fn send_with(&self, request: HttpRequest, _: Tls, limit: usize) -> Result<(u16, Vec<u8>), Failure> {
        self.send(request, limit).await
    }

    async fn ask_runtime(&self, socket: &str) -> Result<RuntimeVersion, Failure> {
        runtime::ask_version(socket).await
    }

    /// Hands over the body piece by piece. Any status but 2xx is a failure.
    async fn download(
        &self,
        url: &str,
        authority: Option<&[u8]>,
        sink: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure>;
}
