//! The `service.*` actions.

use std::fs;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::{Service, StartType, write_atomically};
use crate::limits::SERVICE_WAIT;
use crate::workflow::HumanDuration;
use crate::workflow::definition::AfterReboot;

const TIMEOUT: HumanDuration = HumanDuration(SERVICE_WAIT);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct With {
    name: String,
    /// A missing service is no error.
    #[serde(default)]
    if_present: bool,
}

/// What the action found.
#[derive(Serialize, JsonSchema)]
pub struct Found {
    present: bool,
    was_running: bool,
}

impl With {
    /// The hold goes first, even from a service that has been removed since.
    async fn bring_up(
        &self,
        cx: &Attempt,
        launch: impl Future<Output = Result<(), Failure>>,
    ) -> Result<Found, Failure> {
        cx.host.services.release(&self.name).await?;
        self.change(cx, async |_| launch.await).await
    }

    /// Does `change` if the service is there.
    async fn change(
        &self,
        cx: &Attempt,
        change: impl AsyncFnOnce(&Service) -> Result<(), Failure>,
    ) -> Result<Found, Failure> {
        match cx.host.services.look(&self.name).await? {
            Some(service) => change(&service).await.map(|()| Found { present: true, was_running: service.running }),
            None if self.if_present => Ok(Found { present: false, was_running: false }),
            None => Err(Failure::permanent(format!(
                "there is no service `{}`; check the name, or set `if_present`",
                self.name
            ))
            .before_acting()),
        }
    }
}

pub struct Start;

impl Action for Start {
    const NAME: &'static str = "service.start";
    const ABOUT: &'static str = "Lifts any hold, and starts a service.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = With;
    type Output = Found;

    async fn run(with: With, cx: &Attempt) -> Result<Found, Failure> {
        with.bring_up(cx, cx.host.services.start(&with.name)).await
    }
}

pub struct Restart;

impl Action for Restart {
    const NAME: &'static str = "service.restart";
    const ABOUT: &'static str = "Lifts any hold, and restarts a service.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = With;
    type Output = Found;

    async fn run(with: With, cx: &Attempt) -> Result<Found, Failure> {
        with.bring_up(cx, cx.host.services.restart(&with.name)).await
    }
}

pub struct Stop;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopWith {
    name: String,
    /// A missing service is no error.
    #[serde(default)]
    if_present: bool,
    /// Keep it from starting at boot until the run starts it or ends. It needs `nodesaga install`.
    #[serde(default)]
    hold: bool,
    /// End its processes if it has not stopped after this long.
    kill_after: Option<HumanDuration>,
}

impl Action for Stop {
    const NAME: &'static str = "service.stop";
    const ABOUT: &'static str = "Stops a service.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = StopWith;
    type Output = Found;

    async fn run(StopWith { name, if_present, hold, kill_after }: StopWith, cx: &Attempt) -> Result<Found, Failure> {
        let (services, with) = (&cx.host.services, With { name, if_present });
        let stop = async |_: &Service| {
            if hold && cx.host.machine.is_installed() {
                services.hold(&with.name, cx.identity.run).await?;
            } else if hold {
                cx.note("not held, since nothing would lift the hold after a reboot; see `nodesaga install`");
            }
            if let Some(patience) = kill_after {
                if let Ok(stopped) = timeout(patience.0, services.stop(&with.name)).await {
                    return stopped;
                }
                cx.waiting_on(format!("{}, which has not stopped in {patience} and is being killed", with.name));
                services.kill(&with.name).await?;
            }
            services.stop(&with.name).await
        };
        with.change(cx, stop).await
    }
}

pub struct Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitWith {
    name: String,
    /// How long it has to stay up.
    #[serde(default)]
    stable_for: HumanDuration,
}

impl Action for Wait {
    const NAME: &'static str = "service.wait";
    const ABOUT: &'static str = "Waits until a service is up.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = WaitWith;
    type Output = ();

    async fn run(WaitWith { name, stable_for }: WaitWith, cx: &Attempt) -> Result<(), Failure> {
        let mut up_since = None;
        let look = async || {
            let service = cx
                .host
                .services
                .look(&name)
                .await?
                .ok_or_else(|| Failure::permanent(format!("there is no service `{name}`")))?;
            up_since = service.is_up.then(|| up_since.unwrap_or_else(Instant::now));
            Ok(match up_since {
                Some(since) if since.elapsed() >= stable_for.0 => Ok(()),
                Some(_) => Err(format!("service {name} to stay up for {stable_for}")),
                None => Err(format!("service {name} to run")),
            })
        };
        cx.poll(look).await
    }
}

/// The start type that a `disable` found. It is on the disk before the service is changed, since
/// an attempt that is repeated after a crash would otherwise find only its own work.
#[derive(Serialize, Deserialize)]
struct Memo {
    root_run: Uuid,
    start_type: StartType,
}

impl Memo {
    fn path(service: &str, cx: &Attempt) -> PathBuf {
        cx.state.path().join("start-types").join(Uuid::new_v5(&Uuid::nil(), service.as_bytes()).to_string())
    }

    fn read(service: &str, cx: &Attempt) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::path(service, cx)).ok()?).ok()
    }

    fn write(&self, service: &str, cx: &Attempt) -> Result<(), Failure> {
        let path = Self::path(service, cx);
        let written =
            serde_json::to_vec(self).map_err(Into::into).and_then(|memo| write_atomically(&path, &memo, Some(0o600)));
        written.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }
}

pub struct Disable;

impl Action for Disable {
    const NAME: &'static str = "service.disable";
    const ABOUT: &'static str = "Keeps a service from starting at boot.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = With;
    type Output = Found;

    async fn run(with: With, cx: &Attempt) -> Result<Found, Failure> {
        let disable = async |service: &Service| {
            if Memo::read(&with.name, cx).is_none_or(|memo| memo.root_run != cx.identity.root) {
                Memo { root_run: cx.identity.root, start_type: service.start_type }.write(&with.name, cx)?;
            }
            cx.host.services.set_start_type(&with.name, StartType::Disabled).await
        };
        with.change(cx, disable).await
    }
}

pub struct Enable;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnableWith {
    name: String,
    /// A missing service is no error.
    #[serde(default)]
    if_present: bool,
    /// The default is the one that `service.disable` found.
    start_type: Option<StartType>,
}

impl Action for Enable {
    const NAME: &'static str = "service.enable";
    const ABOUT: &'static str = "Restores a service's start type.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = EnableWith;
    type Output = Found;

    async fn run(EnableWith { name, if_present, start_type }: EnableWith, cx: &Attempt) -> Result<Found, Failure> {
        let with = With { name, if_present };
        // Leaving it disabled is right as an undo, but not what another run means by "enable".
        let memo = Memo::read(&with.name, cx)
            .filter(|memo| memo.root_run == cx.identity.root || memo.start_type != StartType::Disabled);
        let start_type = start_type.or(memo.map(|memo| memo.start_type)).unwrap_or(StartType::Automatic);
        with.change(cx, async |_| cx.host.services.set_start_type(&with.name, start_type).await).await
    }
}

pub struct Find;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindWith {
    names: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Present {
    name: String,
    running: bool,
    start_type: StartType,
}

impl Action for Find {
    const NAME: &'static str = "service.find";
    const ABOUT: &'static str = "Lists those of some services that exist.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = FindWith;
    type Output = Vec<Present>;

    async fn run(FindWith { names }: FindWith, cx: &Attempt) -> Result<Vec<Present>, Failure> {
        let mut present = Vec::new();
        for name in names {
            if let Some(Service { running, start_type, .. }) = cx.host.services.look(&name).await? {
                present.push(Present { name, running, start_type });
            }
        }
        Ok(present)
    }
}
