//! `nodesaga exit-codes` lists the exit codes and their names.

use serde::Serialize;

use super::{Context, Exit, Outcome};
use crate::text::table;
use crate::workflow::codes;

#[derive(clap::Args)]
pub struct Args {
    /// Add this workflow's own codes [default: those of every workflow in `list`]
    workflow: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    code: u8,
    name: String,
    /// `nodesaga`, `cluster`, `cse-linux`, `cse-windows` or a workflow's name.
    source: String,
    meaning: &'static str,
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let library = cx.library()?;
    let workflows = match &args.workflow {
        Some(reference) => vec![library.load(reference)?],
        None => library.names().iter().filter_map(|name| library.load(name).ok()).collect(),
    };
    let own = [("nodesaga", codes::OWN), ("cluster", codes::CLUSTER)].into_iter().flat_map(|(source, table)| {
        table.iter().map(move |(code, meaning)| Listed {
            code: code.number,
            name: code.name.to_string(),
            source: source.to_owned(),
            meaning,
        })
    });
    let declared = workflows.iter().map(|bundle| &bundle.workflow.definition).flat_map(|definition| {
        definition.exit_codes.iter().map(|(name, &code)| Listed {
            code,
            name: name.clone(),
            source: definition.name.clone(),
            meaning: "",
        })
    });
    let cse = codes::cse().map(|(os, code, name)| Listed {
        code,
        name: name.to_owned(),
        source: format!("cse-{os}"),
        meaning: "",
    });
    let listed: Vec<Listed> = own.chain(declared).chain(cse).collect();
    let row = |code: &Listed| [code.code.to_string(), code.source.clone(), format!("{:24}{}", code.name, code.meaning)];
    cx.print(&listed, || table(["CODE", "SOURCE", "NAME"], listed.iter().map(row)));
    Ok(Exit::SUCCESS)
}
