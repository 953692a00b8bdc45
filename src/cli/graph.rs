//! `nodesaga graph` shows a workflow's steps and what each of them needs.

use super::context::Format;
use super::{Context, Exit, Outcome};
use crate::report::graph;
use crate::workflow::Workflow;

#[derive(clap::Args)]
pub struct Args {
    workflow: String,
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let frozen = cx.library()?.load(&args.workflow)?.workflow;
    let workflow = Workflow::compile(frozen).map_err(|wrong| wrong.fault.in_file(&args.workflow))?;
    let draw = match cx.output {
        Format::Mermaid => graph::mermaid,
        Format::Dot => graph::dot,
        _ => graph::text,
    };
    cx.print(&graph::vertices(&workflow), || draw(&workflow));
    Ok(Exit::SUCCESS)
}
