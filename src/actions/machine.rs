//! `host.facts`, and the list of per-boot workflows: `on_boot.add` and `on_boot.remove`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Attempt, Changed, NoKeys};
use crate::engine::Failure;
use crate::workflow::definition::Os;
use crate::workflow::{HumanDuration, Invalid};

const TIMEOUT: HumanDuration = HumanDuration::minutes(1);

fn failed(Invalid(message): Invalid) -> Failure {
    Failure::new(message)
}

pub struct HostFacts;

#[derive(Serialize, JsonSchema)]
pub struct Facts {
    name: String,
    os: Os,
    machine_id: String,
    boot_id: String,
    /// The OS resumes this state folder's runs at boot.
    installed: bool,
    /// The per-boot workflows.
    on_boot: Vec<String>,
    /// This process may control services.
    in_control: bool,
}

impl Action for HostFacts {
    const NAME: &'static str = "host.facts";
    const ABOUT: &'static str = "Describes this machine.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = NoKeys;
    type Output = Facts;

    async fn run(_: NoKeys, cx: &Attempt) -> Result<Facts, Failure> {
        let (facts, machine) = (&cx.host.facts, &cx.host.machine);
        Ok(Facts {
            name: facts.name.clone(),
            os: facts.os,
            machine_id: facts.machine_id.clone(),
            boot_id: facts.boot_id.to_string(),
            installed: machine.is_installed(),
            on_boot: cx.config.on_boot().map_err(failed)?,
            in_control: machine.check_control().await.is_ok(),
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnBootWith {
    workflow: String,
}

impl OnBootWith {
    fn set(&self, wanted: bool, cx: &Attempt) -> Result<Changed, Failure> {
        if self.workflow.trim().is_empty() || self.workflow.contains(char::is_control) {
            return Err(Failure::permanent("`workflow` has to be one line, with a name or a path"));
        }
        cx.config.set_on_boot(self.workflow.trim(), wanted).map(Changed::from).map_err(failed)
    }
}

pub struct AddOnBoot;

impl Action for AddOnBoot {
    const NAME: &'static str = "on_boot.add";
    const ABOUT: &'static str = "Makes a workflow a per-boot one.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = OnBootWith;
    type Output = Changed;

    async fn run(with: OnBootWith, cx: &Attempt) -> Result<Changed, Failure> {
        with.set(true, cx)
    }
}

pub struct RemoveOnBoot;

impl Action for RemoveOnBoot {
    const NAME: &'static str = "on_boot.remove";
    const ABOUT: &'static str = "Takes a workflow off the per-boot list.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = OnBootWith;
    type Output = Changed;

    async fn run(with: OnBootWith, cx: &Attempt) -> Result<Changed, Failure> {
        with.set(false, cx)
    }
}
