//! `nodesaga sandbox` shows or reboots the model of a node.

use clap::ValueEnum;

use super::context::absolute;
use super::{Context, Exit, Outcome};
use crate::host::os;
use crate::host::sandbox::{Node, Sandbox};
use crate::runner::RunError;
use crate::text::table;
use crate::workflow::definition::Os;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "show")]
    verb: Verb,
    /// What a new sandbox models [default: this machine's OS]
    #[arg(long)]
    os: Option<Os>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Verb {
    /// Show its services, and what they have made
    Show,
    /// Cut its power and start it again; `boot` is then for you to run
    Reboot,
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let folder = cx.sandbox.as_ref().ok_or_else(|| RunError::invalid("name the sandbox with --sandbox DIR"))?;
    let sandbox = Sandbox::open(&absolute(folder)?, args.os.unwrap_or(os::NATIVE))
        .map_err(|failure| RunError::invalid(failure.message))?;
    if args.verb == Verb::Reboot {
        sandbox.power_cycle()?;
    }
    let node = sandbox.node()?;
    cx.print(&node, || describe(&node));
    Ok(Exit::SUCCESS)
}

pub fn describe(node: &Node) -> String {
    let services = node.services.iter().map(|(name, service)| {
        let state = if service.running { "running" } else { "stopped" };
        [name.clone(), if service.held_by.is_some() { format!("{state}, held") } else { state.to_owned() }]
    });
    let things = node.things.iter().map(|(thing, starts)| [thing.clone(), format!("from {starts} start(s)")]);
    let tasks = node.tasks.keys().map(|name| [format!("task {name}"), "registered".to_owned()]);
    let networks = node.hns.networks.iter().map(|network| {
        let endpoints = node.hns.endpoints.iter().filter(|endpoint| endpoint.network_id == network.id).count();
        [format!("network {}", network.name), format!("{endpoints} endpoint(s)")]
    });
    table([&format!("BOOT {}", node.boots), "STATE"], services.chain(things).chain(tasks).chain(networks))
}
