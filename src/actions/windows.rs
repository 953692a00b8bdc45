//! `task.register`, `task.unregister`, `process.kill` and `network.wait_for_dhcp_ipv6`, all for Windows.

use std::net::Ipv6Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::Words;
use super::{Action, Attempt, Named, NoKeys};
use crate::engine::Failure;
use crate::host::{Task, Trigger};
use crate::workflow::HumanDuration;
use crate::workflow::definition::AfterReboot;

/// The Task Scheduler repeats a task at whole minutes, at least every 31 days.
pub const TASK_MINUTES_MAX: u32 = 31 * 24 * 60;

#[derive(Serialize, JsonSchema)]
pub struct Existed {
    existed: bool,
}

pub struct Register;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegisterWith {
    name: String,
    command: Words,
    /// Without it, the task runs at boot.
    every: Option<HumanDuration>,
}

impl Action for Register {
    const NAME: &'static str = "task.register";
    const ABOUT: &'static str = "Windows: registers a scheduled task.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    type With = RegisterWith;
    type Output = Existed;

    async fn run(
        RegisterWith { name, command: Words(command), every }: RegisterWith,
        cx: &Attempt,
    ) -> Result<Existed, Failure> {
        let trigger = match every.map(|every| (u32::try_from(every.millis() / 60_000), every.millis() % 60_000)) {
            None => Trigger::AtBoot,
            Some((Ok(minutes @ 1..=TASK_MINUTES_MAX), 0)) => Trigger::EveryMinutes(minutes),
            Some(_) => return Err(Failure::permanent("every: a task repeats at whole minutes, from 1m to 31d")),
        };
        let tasks = &cx.windows()?.tasks;
        let existed = tasks.exists(&name)?;
        tasks.register(&Task { name, command, trigger }).await.map(|()| Existed { existed })
    }
}

pub struct Unregister;

impl Action for Unregister {
    const NAME: &'static str = "task.unregister";
    const ABOUT: &'static str = "Windows: removes a scheduled task.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    type With = Named;
    type Output = Existed;

    async fn run(Named { name }: Named, cx: &Attempt) -> Result<Existed, Failure> {
        let tasks = &cx.windows()?.tasks;
        let existed = tasks.exists(&name)?;
        if existed {
            tasks.unregister(&name).await?;
        }
        Ok(Existed { existed })
    }
}

pub struct Kill;

#[derive(Serialize, JsonSchema)]
pub struct Ended {
    ended: usize,
}

impl Action for Kill {
    const NAME: &'static str = "process.kill";
    const ABOUT: &'static str = "Windows: ends processes by the name of their program's file.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    type With = Named;
    type Output = Ended;

    async fn run(Named { name }: Named, cx: &Attempt) -> Result<Ended, Failure> {
        Ok(Ended { ended: cx.windows()?.system.end_processes(&name).await? })
    }
}

pub struct WaitForDhcpIpv6;

#[derive(Serialize, JsonSchema)]
pub struct Addresses {
    addresses: Vec<Ipv6Addr>,
}

impl Action for WaitForDhcpIpv6 {
    const NAME: &'static str = "network.wait_for_dhcp_ipv6";
    const ABOUT: &'static str = "Windows: waits for an IPv6 address from DHCP.";
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = NoKeys;
    type Output = Addresses;

    async fn run(_: NoKeys, cx: &Attempt) -> Result<Addresses, Failure> {
        let look = async || {
            let addresses = cx.windows()?.system.dhcp_ipv6_addresses()?;
            Ok(if addresses.is_empty() {
                Err("an IPv6 address from DHCP".to_owned())
            } else {
                Ok(Addresses { addresses })
            })
        };
        cx.poll(look).await
    }
}
