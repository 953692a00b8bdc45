//! The flags that name a workflow of the operator's own for each node. Each stands for the parameter of its name.

use std::path::Path;

use super::context::absolute;
use super::run::Options;
use crate::runner::RunError;
use crate::runner::library::{Library, is_path};
use crate::workflow::Object;
use crate::workflow::jobs::{DECOMMISSION, GCE_UPGRADE, ROLLING_REBOOT, UPGRADE};

const WITH_HOOKS: [&str; 4] = [UPGRADE, GCE_UPGRADE, ROLLING_REBOOT, DECOMMISSION];
const HOOKS: [&str; 5] = ["before_drain", "after_drain", "before_uncordon", "after_node", "after_uncordon"];

#[derive(clap::Args)]
#[command(next_help_heading = "Hooks, which run on this machine")]
pub struct DrainHooks {
    /// Before a node is cordoned; its failure is a veto, and it is undone if the node fails
    #[arg(long, value_name = "WORKFLOW")]
    before_drain: Option<String>,
    /// The same, once the node is drained
    #[arg(long, value_name = "WORKFLOW")]
    after_drain: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Hooks, which run on this machine")]
pub struct UncordonHooks {
    /// Once a node is well again; its failure keeps the node cordoned
    #[arg(long, visible_alias = "after-node", value_name = "WORKFLOW")]
    before_uncordon: Option<String>,
    /// Once it is uncordoned; the next node waits for it
    #[arg(long, value_name = "WORKFLOW")]
    after_uncordon: Option<String>,
}

/// Checks each hook now, and not when the first node needs it, however it has been given.
pub fn check(workflow: &str, params: &Object, library: &Library) -> Result<(), RunError> {
    let named = HOOKS.iter().filter_map(|&hook| Some((hook, params.get(hook)?.as_str()?)));
    for (hook, reference) in named.filter(|(_, reference)| WITH_HOOKS.contains(&workflow) && !reference.is_empty()) {
        let loaded = library.load(reference).map_err(|invalid| RunError::invalid(format!("{hook}: {invalid}")))?;
        if !loaded.workflow.definition.params.contains_key("node") {
            return Err(RunError::invalid(format!(
                "{reference} is given the Node's name; declare `params: {{node: {{type: string}}}}`"
            )));
        }
    }
    Ok(())
}

/// A path has to hold from any folder.
fn hook(reference: Option<String>) -> Result<Option<String>, RunError> {
    match reference {
        Some(path) if is_path(&path) => Ok(Some(absolute(Path::new(&path))?.display().to_string())),
        name => Ok(name),
    }
}

impl DrainHooks {
    pub fn pass_to(self, options: &mut Options) -> Result<(), RunError> {
        options.set("before_drain", hook(self.before_drain)?);
        options.set("after_drain", hook(self.after_drain)?);
        Ok(())
    }
}

impl UncordonHooks {
    pub fn pass_to(self, options: &mut Options) -> Result<(), RunError> {
        options.set("before_uncordon", hook(self.before_uncordon)?);
        options.set("after_uncordon", hook(self.after_uncordon)?);
        Ok(())
    }
}
