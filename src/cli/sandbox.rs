use clap::ValueEnum;

use super::context::absolute;
use super::{Context, Exit, Outcome};
use crate::host::sandbox::{Node, Sandbox};
use crate::report::text::table;
use crate::runner::RunError;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "show")]
    verb: Verb,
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
    let sandbox = Sandbox::open(&absolute(folder)?).map_err(|failure| RunError::invalid(failure.message))?;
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
    table([&format!("BOOT {}", node.boots), "STATE"], services.chain(things))
}
