use super::{Context, Exit, Outcome};
use crate::report::trace::{Transition, timeline};

#[derive(clap::Args)]
pub struct Args {
    run: String,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let (journal, row) = cx.find_run(&args.run).await?;
    let records = journal.records(&row).await?;
    cx.print(&records.iter().map(Transition::from).collect::<Vec<_>>(), || timeline(&records));
    Ok(Exit::SUCCESS)
}
