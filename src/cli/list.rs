//! `nodesaga list` shows the installed and the shipped workflows.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use super::{Context, Exit, Outcome};
use crate::runner::library::is_internal;
use crate::text::table;
use crate::workflow::definition::Os;
use crate::workflow::params::Param;

#[derive(clap::Args)]
pub struct Args {
    /// Also the shipped workflows that only others call; JSON always has them
    #[arg(short, long)]
    all: bool,
}

#[derive(Default, Serialize)]
struct Listed {
    name: String,
    /// `None` for a shipped workflow.
    path: Option<PathBuf>,
    on_boot: bool,
    internal: bool,
    os: Option<Os>,
    description: String,
    params: IndexMap<String, Param>,
    error: Option<String>,
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let library = cx.library()?;
    let on_boot = library.config.on_boot()?;
    let describe = |name: String| {
        let source = library.find(&name, None);
        let path = source.as_ref().ok().and_then(|source| source.path.clone());
        let listed =
            Listed { on_boot: on_boot.contains(&name), internal: is_internal(&name), name, path, ..Listed::default() };
        match source.and_then(|source| source.parse()).map(|checked| checked.frozen.definition) {
            Ok(definition) => Listed {
                os: definition.os,
                description: definition.description.unwrap_or_default(),
                params: definition.params,
                ..listed
            },
            Err(invalid) => Listed { error: Some(invalid.0), ..listed },
        }
    };
    let workflows: Vec<Listed> = library.names().into_iter().map(describe).collect();
    let row = |listed: &Listed| {
        let source = if listed.path.is_some() || listed.error.is_some() { "installed" } else { "shipped" };
        let first_sentence = listed.description.split_inclusive(". ").next().unwrap_or_default();
        [
            listed.name.clone(),
            if listed.on_boot { format!("{source}, on boot") } else { source.to_owned() },
            listed.os.map_or_else(|| "any".to_owned(), |os| os.to_string()),
            listed.error.as_ref().map_or_else(|| first_sentence.to_owned(), |error| format!("invalid: {error}")),
        ]
    };
    let shown = workflows
        .iter()
        .filter(|listed| args.all || !listed.internal || listed.path.is_some() || listed.error.is_some());
    cx.print(&workflows, || table(["NAME", "SOURCE", "OS", "DESCRIPTION"], shown.map(row)));
    Ok(Exit::SUCCESS)
}
