//! `nodesaga trace` shows a run's history as a timeline, JSON, OpenTelemetry spans or a page.

use opentelemetry_proto::tonic::trace::v1::TracesData;

use super::cluster_options::Kubeconfig;
use super::context::Format;
use super::elsewhere;
use super::{Context, Exit, Outcome};
use crate::fleet::steer::{Steer, Verb};
use crate::report::trace::{Transition, timeline};
use crate::report::{RunStatus, otlp, page, spans};
use crate::runner::RunError;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    if let Some(outcome) =
        elsewhere::steer(&args.run, Steer::to(Verb::Trace), elsewhere::Until::Answered, &args.kubeconfig, cx).await
    {
        return outcome;
    }
    let (journal, row) = cx.find_run(&args.run).await?;
    match cx.output {
        Format::Otlp => {
            let (env, mut traces, mut family) = (cx.otel_env()?, TracesData::default(), vec![row]);
            while let Some(member) = family.pop() {
                let records = journal.records(&member).await?;
                traces.resource_spans.push(otlp::resource_spans(&member, &spans::of_run(&member, &records), &env));
                family.extend(journal.children(&member).await?);
            }
            cx.print_json(&traces);
        }
        Format::Html => {
            let (state, run) = (cx.state()?, journal.load(&row).await?);
            let folder = state.run(row.id);
            let status = RunStatus::of(&row, &run, &state, &cx.host(None)?.now(), folder.has_live_runner());
            let (mut texts, mut records) = (page::Texts::default(), Vec::new());
            let note = |mut record| {
                texts.take_from(&mut record, &folder);
                records.push(record);
                Ok(())
            };
            journal.each_record(&row, 0, note).await?;
            let page = page::render(status, &run, &records, &spans::of_run(&row, &records), texts);
            cx.print_text(&page.map_err(|error| RunError::Host(format!("cannot make the page: {error}")))?);
        }
        Format::Json => {
            let mut list = cx.json_list();
            let print = |record| {
                list.push(&Transition::from(&record));
                Ok(())
            };
            journal.each_record(&row, 0, print).await?;
            list.end();
        }
        _ => cx.print_text(&timeline(&journal.records(&row).await?)),
    }
    Ok(Exit::SUCCESS)
}
