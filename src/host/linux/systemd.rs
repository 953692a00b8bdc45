//! Services, through `systemctl`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use async_trait::async_trait;
use uuid::Uuid;

use super::process::Spawner;
use crate::engine::Failure;
use crate::host::child::{self, Answer};
use crate::host::flush::Flusher;
use crate::host::{Hold, Running, Service, Services, StartType, sync_folder, write_atomically};

pub const UNIT_FOLDER: &str = "/etc/systemd/system";
const HOLD_FILE: &str = "nodesaga-hold.conf";
const UNIT_TYPES: [&str; 7] = ["service", "socket", "timer", "path", "mount", "target", "slice"];

/// Controls a Linux machine's services and power, and has it start nodesaga at boot.
pub struct Systemd {
    pub flusher: Flusher,
    pub processes: Rc<Spawner>,
    pub state_dir: PathBuf,
}

impl Systemd {
    pub async fn ask(&self, arguments: &[&str]) -> Result<Answer, Failure> {
        child::ask(&*self.processes, "systemctl", &[&["--no-ask-password"], arguments].concat(), Path::new("/")).await
    }

    pub async fn systemctl(&self, arguments: &[&str]) -> Result<String, Failure> {
        self.ask(arguments).await?.into_stdout("systemctl", arguments)
    }

    async fn show(&self, unit: &str, properties: &str) -> Result<HashMap<String, String>, Failure> {
        let listing = self.systemctl(&["show", "--property", properties, unit]).await?;
        Ok(listing
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect())
    }

    async fn launch(&self, verb: &str, name: &str) -> Result<(), Failure> {
        let unit = unit_name(name)?;
        // A unit that has crashed too often refuses to start until this is done.
        self.ask(&["reset-failed", &unit]).await?;
        self.systemctl(&[verb, &unit]).await?;
        // systemctl calls it a success when a condition kept the unit from starting.
        let state = self.show(&unit, "ActiveState,ConditionResult,ConditionTimestampMonotonic").await?;
        let is = |key: &str, value: &str| state.get(key).is_some_and(|actual| actual == value);
        if is("ActiveState", "inactive") && is("ConditionResult", "no") && !is("ConditionTimestampMonotonic", "0") {
            return Err(Failure::new(format!(
                "{unit} did not start: a condition is unmet; see `systemctl status {unit}`"
            )));
        }
        Ok(())
    }

    /// The line of a hold that says whose it is, without the run's id.
    fn owner_line(&self) -> String {
        format!("# nodesaga state={:?} run=", self.state_dir)
    }
}

/// Also keeps out what `systemctl` would take for an option or a pattern.
fn unit_name(name: &str) -> Result<String, Failure> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@".contains(c));
    if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Failure::permanent(format!("`{name}` is not the name of a systemd unit")));
    }
    let has_type = name.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
    Ok(if has_type { name.to_owned() } else { format!("{name}.service") })
}

fn hold_folder(unit: &str) -> PathBuf {
    Path::new(UNIT_FOLDER).join(format!("{unit}.d"))
}

pub fn cannot_change(path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!("cannot change {}: {error}", path.display()))
}

#[async_trait(?Send)]
impl Services for Systemd {
    async fn look(&self, name: &str) -> Result<Option<Service>, Failure> {
        let state = self.show(&unit_name(name)?, "LoadState,ActiveState,UnitFileState").await?;
        let property = |key: &str| state.get(key).map_or("", String::as_str);
        let running = !matches!(property("ActiveState"), "inactive" | "failed");
        let start_type = match property("UnitFileState") {
            "enabled" => StartType::Automatic,
            "disabled" | "masked" | "enabled-runtime" => StartType::Disabled,
            _ => StartType::Manual,
        };
        // A unit whose file has been removed may still be running.
        Ok((property("LoadState") != "not-found" || running).then_some(Service {
            running,
            is_up: property("ActiveState") == "active",
            start_type,
        }))
    }

    async fn process_of(&self, name: &str) -> Result<Option<Running>, Failure> {
        let shown = self.show(&unit_name(name)?, "MainPID").await?;
        let Some(pid @ 1..) = shown.get("MainPID").and_then(|pid| pid.parse().ok()) else { return Ok(None) };
        super::tree::describe(pid)
            .map_err(|error| Failure::new(format!("cannot read the process of {name}: {error}; that needs root")))
    }

    async fn start(&self, name: &str) -> Result<(), Failure> {
        self.launch("start", name).await
    }

    async fn stop(&self, name: &str) -> Result<(), Failure> {
        self.systemctl(&["stop", &unit_name(name)?]).await.map(drop)
    }

    async fn restart(&self, name: &str) -> Result<(), Failure> {
        self.launch("restart", name).await
    }

    async fn kill(&self, name: &str) -> Result<(), Failure> {
        // It fails if the unit has stopped meanwhile, and the stop that follows tells.
        self.ask(&["kill", "--signal=KILL", &unit_name(name)?]).await.map(drop)
    }

    async fn set_start_type(&self, name: &str, start_type: StartType) -> Result<(), Failure> {
        let verb = if start_type == StartType::Automatic { "enable" } else { "disable" };
        self.systemctl(&[verb, &unit_name(name)?]).await?;
        sync_units().await
    }

    /// A drop-in whose condition is its own absence. Masking would not do: it fails for a unit that
    /// lives in /etc. And even if systemd has loaded the file, removing it frees the unit at once.
    async fn hold(&self, name: &str, owner: Uuid) -> Result<(), Failure> {
        let path = hold_folder(&unit_name(name)?).join(HOLD_FILE);
        let text = format!(
            "{}{owner}\n# That run removes this file when it starts the unit, or ends.\n[Unit]\nConditionPathExists=!{}\n",
            self.owner_line(),
            path.display()
        );
        write_atomically(&path, text.as_bytes(), Some(0o644)).map_err(|error| cannot_change(&path, &error))
    }

    async fn release(&self, name: &str) -> Result<(), Failure> {
        let unit = unit_name(name)?;
        let folder = hold_folder(&unit);
        match fs::remove_file(folder.join(HOLD_FILE)).and_then(|()| sync_folder(&folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            removed => removed.map_err(|error| cannot_change(&folder, &error))?,
        }
        fs::remove_dir(&folder).ok();
        // Only to quiet systemd's warning about a changed unit, so a failure does not matter.
        if self
            .systemctl(&["show", "--property", "NeedDaemonReload", "--value", &unit])
            .await
            .is_ok_and(|need| need == "yes")
        {
            self.ask(&["daemon-reload"]).await.ok();
        }
        Ok(())
    }

    fn holds(&self) -> Result<Vec<Hold>, Failure> {
        let owner_line = self.owner_line();
        let read_hold = |folder: fs::DirEntry| {
            let service = folder.file_name().to_str()?.strip_suffix(".d")?.to_owned();
            let text = fs::read_to_string(folder.path().join(HOLD_FILE)).ok()?;
            Some(Hold { service, owner: text.lines().next()?.strip_prefix(&owner_line)?.parse().ok()? })
        };
        match fs::read_dir(UNIT_FOLDER) {
            Ok(entries) => Ok(entries.flatten().filter_map(read_hold).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Failure::new(format!("cannot read {UNIT_FOLDER}: {error}"))),
        }
    }
}

/// `systemctl enable` makes links in several folders and syncs none of them.
pub async fn sync_units() -> Result<(), Failure> {
    let sync = || {
        let folders = fs::read_dir(UNIT_FOLDER)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
        folders.chain([UNIT_FOLDER.into()]).try_for_each(|folder| sync_folder(&folder))
    };
    let synced = tokio::task::spawn_blocking(sync).await.unwrap_or_else(|error| Err(error.into()));
    synced.map_err(|error| cannot_change(UNIT_FOLDER.as_ref(), &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_unit_and_nothing_else() {
        assert_eq!(unit_name("kubelet").unwrap(), "kubelet.service");
        assert_eq!(unit_name("snap.k8s.kubelet").unwrap(), "snap.k8s.kubelet.service");
        assert_eq!(unit_name("docker.socket").unwrap(), "docker.socket");
        for name in ["", "--all", "kube*", "../x", "a b"] {
            assert!(unit_name(name).is_err(), "{name}");
        }
    }
}
