use std::io::{self, IsTerminal};

use super::context::Format;
use super::{Context, Exit, Outcome};
use crate::report::logs::{self, AttemptLog};
use crate::report::text::{one_line, printable};
use crate::runner::RunError;
use crate::workflow::Fault;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    /// Only this step, or this item of one: `id[item]`
    step: Option<String>,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let (journal, row) = cx.find_run(&args.run).await?;
    if let Some(step) = &args.step {
        let run = journal.load(&row).await?;
        run.find(step).ok_or_else(|| RunError::invalid(Fault::unknown("step", step, run.workflow().ids()).message))?;
    }
    let (folder, records) = (cx.state()?.run(row.id), journal.records(&row).await?);
    let mut attempts = logs::of_attempts(&folder, &records, args.step.as_deref()).peekable();
    if cx.output == Format::Json {
        cx.print(&attempts.collect::<Vec<_>>(), String::new);
        return Ok(Exit::SUCCESS);
    }
    if attempts.peek().is_none() {
        tracing::info!("nothing was printed; `{} trace {}` shows what happened", cx.program(), row.short_id());
    }
    for AttemptLog { step, attempt, text } in attempts {
        let text = if io::stdout().is_terminal() { printable(&text.replace("\r\n", "\n")) } else { text };
        cx.write(|stdout| {
            writeln!(stdout, "==> {}, attempt {attempt}\n{}", one_line(&step), text.trim_end_matches('\n'))
        });
    }
    Ok(Exit::SUCCESS)
}
