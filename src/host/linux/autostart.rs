//! Power, and the units that start nodesaga at boot.

use std::path::Path;
use std::{fs, io};

use async_trait::async_trait;

use super::os;
use super::systemd::{Systemd, UNIT_FOLDER, cannot_change, sync_units};
use crate::engine::Failure;
use crate::host::{Autostart, Machine, write_atomically};

const BOOT_SERVICE: &str = "nodesaga-boot.service";
const RESUME_SERVICE: &str = "nodesaga-resume.service";
const RESUME_TIMER: &str = "nodesaga-resume.timer";
const AGENT_SERVICE: &str = "nodesaga-agent.service";
const AT_START_UP: &str = "\n[Install]\nWantedBy=multi-user.target\n";

/// `OnActiveSec` and not `OnBootSec`, which would fire the moment that `install` starts the timer.
const TIMER_UNIT: &str = "\
# Written by `nodesaga install`.
[Unit]
Description=nodesaga: look for interrupted runs every minute

[Timer]
OnActiveSec=1min
OnUnitInactiveSec=1min
AccuracySec=1s

[Install]
WantedBy=timers.target
";

/// With `Type=simple` the unit's start job is over at once, so no service that a workflow starts
/// or stops can be queued behind it. `KillMode=process` leaves it to nodesaga to end a step's
/// processes, as only it knows which may be ended.
fn service_unit(
    description: &str,
    after: &str,
    command: &str,
    state_dir: &Path,
    autostart: &Autostart<'_>,
) -> Result<String, Failure> {
    let state = quote(state_dir)?;
    let options: String = autostart
        .options(state_dir)
        .map(|(option, path)| Ok(format!(" {option} {}", quote(path)?)))
        .collect::<Result<_, Failure>>()?;
    let program = quote(autostart.program)?;
    let env_file = escape(&autostart.config_dir.join("env"))?;
    Ok(format!(
        "\
# Written by `nodesaga install`.
[Unit]
Description=nodesaga: {description}
After={after}
RequiresMountsFor={state}

[Service]
Type=simple
ExecStart={program}{options} {command}
EnvironmentFile=-{env_file}
KillMode=process
SuccessExitStatus=143 240 241
"
    ))
}

/// Unit files give a meaning to several characters, and differ by key in how to escape them.
fn escape(path: &Path) -> Result<String, Failure> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || "\"'\\$".contains(c)));
    let unfit =
        || Failure::permanent(format!("{path:?} cannot go into a unit file; use a path without quotes, `\\` or `$`"));
    Ok(text.ok_or_else(unfit)?.replace('%', "%%"))
}

fn quote(path: &Path) -> Result<String, Failure> {
    escape(path).map(|text| format!("\"{text}\""))
}

/// The test that systemd itself uses.
fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

fn is_there(unit: &str) -> bool {
    Path::new(UNIT_FOLDER).join(unit).exists()
}

fn write_unit(name: &str, text: &str) -> Result<(), Failure> {
    let path = Path::new(UNIT_FOLDER).join(name);
    write_atomically(&path, text.as_bytes(), Some(0o644)).map_err(|error| cannot_change(&path, &error))
}

impl Systemd {
    async fn is_system(&self, states: &[&str]) -> bool {
        is_booted()
            && self.ask(&["is-system-running"]).await.is_ok_and(|answer| states.contains(&answer.stdout.as_str()))
    }

    async fn remove_units(&self, names: &[&str]) -> Result<(), Failure> {
        for path in names.iter().map(|name| Path::new(UNIT_FOLDER).join(name)) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(cannot_change(&path, &error)),
                _ => {}
            }
        }
        sync_units().await?;
        self.systemctl(&["daemon-reload"]).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Machine for Systemd {
    async fn check_control(&self) -> Result<(), Failure> {
        if !os::is_privileged() {
            return Err(Failure::permanent("this needs root; run it with sudo"));
        }
        if !is_booted() {
            return Err(Failure::permanent(
                "this needs systemd, which is not running here; try `nodesaga demo` or --sandbox DIR",
            ));
        }
        self.systemctl(&["show", "--property", "Version"]).await.map(drop)
    }

    async fn reboot(&self) -> Result<(), Failure> {
        super::api_server::hurry_for(async { self.systemctl(&["reboot"]).await.map(drop) }).await
    }

    async fn is_starting_up(&self) -> bool {
        self.is_system(&["initializing", "starting"]).await
    }

    async fn is_shutting_down(&self) -> bool {
        self.is_system(&["stopping"]).await
    }

    async fn flush_disks(&self) {
        self.flusher.flush().await;
    }

    async fn install(&self, autostart: &Autostart<'_>) -> Result<(), Failure> {
        let boot = service_unit("go on after a boot", "network.target", "boot", &self.state_dir, autostart)?;
        let units = [
            (BOOT_SERVICE, boot + AT_START_UP),
            (
                RESUME_SERVICE,
                service_unit("resume interrupted runs", BOOT_SERVICE, "resume", &self.state_dir, autostart)?,
            ),
            (RESUME_TIMER, TIMER_UNIT.to_owned()),
        ];
        units.iter().try_for_each(|(name, text)| write_unit(name, text))?;
        self.systemctl(&["enable", BOOT_SERVICE, RESUME_TIMER]).await?;
        sync_units().await?;
        self.systemctl(&["start", RESUME_TIMER]).await.map(drop)
    }

    /// A runner that the units have started is left to finish.
    async fn uninstall(&self) -> Result<(), Failure> {
        if is_there(RESUME_TIMER) {
            self.systemctl(&["disable", "--now", RESUME_TIMER]).await?;
        }
        if is_there(BOOT_SERVICE) {
            self.systemctl(&["disable", BOOT_SERVICE]).await?;
        }
        self.remove_units(&[BOOT_SERVICE, RESUME_SERVICE, RESUME_TIMER]).await
    }

    async fn set_agent(&self, autostart: Option<&Autostart<'_>>) -> Result<(), Failure> {
        let Some(autostart) = autostart else {
            if is_there(AGENT_SERVICE) {
                self.systemctl(&["disable", "--now", AGENT_SERVICE]).await?;
                self.remove_units(&[AGENT_SERVICE]).await?;
            }
            return Ok(());
        };
        let unit = service_unit("carry out this node's NodeRuns", BOOT_SERVICE, "agent", &self.state_dir, autostart)?;
        write_unit(AGENT_SERVICE, &format!("{unit}Restart=always\nRestartSec=5\n{AT_START_UP}"))?;
        self.systemctl(&["enable", AGENT_SERVICE]).await?;
        sync_units().await?;
        self.systemctl(&["restart", AGENT_SERVICE]).await.map(drop)
    }

    fn is_installed(&self) -> bool {
        let enabled = fs::read_to_string(Path::new(UNIT_FOLDER).join("multi-user.target.wants").join(BOOT_SERVICE));
        matches!((enabled, quote(&self.state_dir)), (Ok(unit), Ok(state)) if unit.contains(&format!("--state-dir {state} ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_one_word_in_a_unit() {
        let autostart = Autostart {
            program: "/opt/my tools/nodesaga".as_ref(),
            config_dir: "/etc/100%".as_ref(),
            log_file: None,
            task_name: None,
        };
        let unit = service_unit("x", "y", "boot", "/var/lib/n".as_ref(), &autostart).unwrap();
        assert!(
            unit.contains(
                r#"ExecStart="/opt/my tools/nodesaga" --state-dir "/var/lib/n" --config-dir "/etc/100%%" boot"#
            )
        );
        assert!(service_unit("x", "y", "boot", "/a\nExecStartPre=/bin/evil".as_ref(), &autostart).is_err());
    }
}
