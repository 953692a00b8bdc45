//! `nodesaga retry` goes on with a run that has failed or was cancelled.

use super::moves::Move;
use super::{Context, Outcome};
use crate::runner::{Moved, Resume};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Move,
    /// Change a parameter for the steps that are still to run
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    param: Vec<String>,
}

pub async fn run(Args { target, param }: Args, cx: &Context) -> Outcome {
    target
        .make(cx, async |runner, row, operator| {
            let reopened = runner.reopen(row, &param, operator).await?;
            Ok(Moved::Driven(Box::new(runner.resume(&reopened, Resume::by_name(false)).await?)))
        })
        .await
}
