use std::io::{self, BufRead, Read, Write};

use super::context::is_attended;
use super::run::{Options, start};
use super::{Context, Exit, Outcome};
use crate::report::text::printable;
use crate::runner::{NewRun, RunError};
use crate::workflow::ExitCode;
use crate::workflow::definition::StepDefinition;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first; needed where there is no terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    Ok(args.options.result.record(reset(&args, cx).await))
}

async fn reset(args: &Args, cx: &Context) -> Outcome {
    let (site, new) = args.options.prepare(&format!("{}-node-reset", cx.host()?.facts.os), cx)?;
    if !args.yes && !is_attended() {
        return Err(RunError::invalid(
            "a reset removes every pod on this node, and there is no terminal to ask at; add --yes",
        ));
    }
    let checked = site.host.machine.check_control().await;
    checked.map_err(|failure| RunError::invalid(format!("cannot reset this node: {}", failure.message)))?;
    if !args.yes && !confirm(&plan(&new, &site.host.facts.name)) {
        return Ok(Exit::new(ExitCode::CANCELLED, "nothing was changed"));
    }
    start(site, new, cx).await
}

fn plan(new: &NewRun, host: &str) -> String {
    let definition = &new.bundle.workflow.definition;
    let lines = |steps: &[StepDefinition]| -> String {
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

fn confirm(question: &str) -> bool {
    const ANSWER_BYTES_MAX: u64 = 100;
    let mut answer = String::new();
    let asked = io::stderr().write_all(printable(question).as_bytes());
    let answered = asked.and_then(|()| io::stdin().lock().take(ANSWER_BYTES_MAX).read_line(&mut answer));
    answered.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
