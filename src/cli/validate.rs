//! `nodesaga validate` checks workflows without running them.

use serde::Serialize;

use super::{Context, Exit, Outcome};
use crate::runner::RunError;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "WORKFLOW")]
    workflows: Vec<String>,
}

#[derive(Serialize)]
struct Verdict<'a> {
    workflow: &'a str,
    valid: bool,
    error: Option<String>,
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let library = cx.library()?;
    let check = |workflow| {
        library.load(workflow).and_then(|bundle| library.config.binder(&bundle.workflow.definition).map(drop))
    };
    let verdicts: Vec<Verdict<'_>> = (args.workflows.iter())
        .map(|workflow| {
            let error = check(workflow).err().map(|invalid| invalid.0);
            Verdict { workflow, valid: error.is_none(), error }
        })
        .collect();
    cx.print(&verdicts, || {
        verdicts
            .iter()
            .filter(|verdict| verdict.valid)
            .map(|verdict| format!("{}: valid\n", verdict.workflow))
            .collect()
    });
    Ok(Exit::first_of(
        verdicts.into_iter().filter_map(|verdict| verdict.error).map(|error| RunError::invalid(error).into()).collect(),
    ))
}
