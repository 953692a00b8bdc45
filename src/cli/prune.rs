//! `nodesaga prune` deletes old runs that have ended.

use serde_json::json;

use super::{Context, Exit, Outcome};
use crate::journal::{Journal, Retention};
use crate::workflow::HumanDuration;

#[derive(clap::Args)]
pub struct Args {
    /// Delete runs that ended longer ago than this
    #[arg(long, value_name = "DURATION", default_value_t = Retention::DEFAULT.age)]
    older_than: HumanDuration,
    /// Delete ended runs that are not among this many of the newest
    #[arg(long, value_name = "COUNT", default_value_t = Retention::DEFAULT.count)]
    keep: u32,
}

pub async fn run(args: &Args, cx: &Context) -> Outcome {
    let (state, mut pruned) = (cx.state()?, Vec::new());
    if !matches!(state.journal().try_exists(), Ok(false)) {
        let journal = Journal::open(&state).await?;
        pruned = journal.prune(Retention { age: args.older_than, count: args.keep }, cx.host(None)?.now().time).await?;
        journal.close().await;
    }
    cx.print(&json!({"pruned": pruned}), || format!("Deleted {} ended run(s), with their logs.\n", pruned.len()));
    Ok(Exit::SUCCESS)
}
