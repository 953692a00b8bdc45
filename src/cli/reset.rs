//! `nodesaga reset` runs the workflow that resets this node, after asking first.

use super::confirm::{confirm, declined};
use super::context::is_attended;
use super::run::Options;
use super::{Context, Outcome};
use crate::host::os;
use crate::runner::{NewRun, RunError, Site};
use crate::workflow::definition::{Os, StepDefinition};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first; needed where there is no terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    pub options: Options,
}

pub fn workflow_for(os: Os) -> String {
    format!("{os}-node-reset")
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let os = if cx.sandbox.is_some() { cx.host(None)?.facts.os } else { os::NATIVE };
    let check_and_ask = async |site: &Site, new: &NewRun| {
        if !args.yes && !is_attended() {
            return Err(RunError::invalid(
                "a reset removes every pod on this node, and there is no terminal to ask at; add --yes",
            ));
        }
        let checked = site.host.machine.check_control().await;
        checked.map_err(|failure| RunError::invalid(format!("cannot reset this node: {}", failure.message)))?;
        let is_agreed = args.yes || confirm(&plan(new, &site.host.facts.name));
        Ok((!is_agreed).then(declined))
    };
    args.options.start(&workflow_for(os), cx, check_and_ask).await
}

fn plan(new: &NewRun, host: &str) -> String {
    let definition = &new.bundle.workflow.definition;
    let lines = |steps: &[std::sync::Arc<StepDefinition>]| -> String {
        let words = steps.iter().map(|step| step.description.as_ref().or(step.id.as_ref()).unwrap_or(&step.action));
        words.map(|words| format!("  - {words}\n")).collect()
    };
    let params: String = new.params.iter().map(|(name, value)| format!("  {name}: {value}\n")).collect();
    format!(
        "{}\n\nOn {host}, this will:\n{}and however that goes:\n{}\nwith:\n{params}\nReset {host}? [y/N] ",
        definition.description.as_deref().unwrap_or(&definition.name).trim(),
        lines(&definition.steps),
        lines(&definition.finally)
    )
}
