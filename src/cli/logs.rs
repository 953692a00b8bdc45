//! `nodesaga logs` shows what a run's attempts have printed.

use super::cluster_options::Kubeconfig;
use super::context::Format;
use super::elsewhere;
use super::{Context, Exit, Outcome, follow};
use crate::fleet::steer::{Steer, Verb};
use crate::report::logs::{self, AttemptLog};
use crate::runner::RunError;
use crate::text::one_line;
use crate::workflow::Fault;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    /// Only this step, or this item of one: `id[item]`
    step: Option<String>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    if args.follow && cx.output == Format::Json {
        return Err(RunError::invalid("--follow prints text; leave out -o json"));
    }
    let steer = Steer { step: args.step.clone(), ..Steer::to(Verb::Logs) };
    if let Some(outcome) =
        elsewhere::steer(&args.run, steer, elsewhere::Until::ended_if(args.follow), &args.kubeconfig, cx).await
    {
        return outcome;
    }
    let (journal, row) = cx.find_run(&args.run).await?;
    if let Some(step) = &args.step {
        let run = journal.load(&row).await?;
        run.find(step).ok_or_else(|| RunError::invalid(Fault::unknown("step", step, run.workflow().ids()).message))?;
    }
    if args.follow {
        return follow::logs(&journal, &row, args.step.as_deref(), cx).await;
    }
    let (folder, records) = (cx.state()?.run(row.id), journal.records(&row).await?);
    let mut attempts = logs::of_attempts(&folder, &records, args.step.as_deref()).peekable();
    if cx.output == Format::Json {
        let mut list = cx.json_list();
        attempts.for_each(|attempt| list.push(&attempt));
        list.end();
        return Ok(Exit::SUCCESS);
    }
    if attempts.peek().is_none() {
        tracing::info!("nothing was printed; `{} trace {}` shows what happened", cx.program(), row.short_id());
    }
    for AttemptLog { step, attempt, text } in attempts {
        cx.print_text(&format!("==> {}, attempt {attempt}\n", one_line(&step)));
        cx.print_log(&text);
    }
    Ok(Exit::SUCCESS)
}
