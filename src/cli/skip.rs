//! `nodesaga skip` has a run pass over one step, or one item of it.

use super::moves::Move;
use super::{Context, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Move,
    /// The step, or one item of it: `id[item]`
    step: String,
}

pub async fn run(Args { target, step }: Args, cx: &Context) -> Outcome {
    target.make(cx, async |runner, row, operator| runner.skip(row, &step, operator, target.force).await).await
}
