//! `nodesaga status` shows recent runs, one run's steps, or a cluster's rollouts.

use super::cluster_options::Kubeconfig;
use super::context::Format;
use super::{Context, Exit, Outcome, follow};
use crate::fleet::overview::Overview;
use crate::journal::Journal;
use crate::limits::ENDED_RUNS_KEPT;
use crate::report::{RunStatus, metrics, run_list, run_page};

const SCREENFUL: u32 = 20;

#[derive(clap::Args)]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")), mut_arg("context", |arg| arg.requires("cluster")))]
pub struct Args {
    pub run: Option<String>,
    /// How many ended runs to list [default: 20, or 1000 as JSON]
    #[arg(long, value_name = "COUNT", conflicts_with = "run")]
    limit: Option<u32>,
    /// List only the run that has this key, if there is one
    #[arg(long, conflicts_with_all = ["run", "limit", "watch"])]
    key: Option<String>,
    /// Keep showing the run, or else the newest one, until it ends
    #[arg(short, long, conflicts_with = "limit")]
    pub watch: bool,
    /// Show the cluster's NodeRollouts and NodeRuns instead; RUN is then a rollout's name
    #[arg(long, conflicts_with_all = ["limit", "key", "watch"])]
    pub cluster: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    if args.cluster {
        let overview = Overview::read(&args.kubeconfig.connect(cx).await?, args.run.as_deref()).await?;
        cx.print(&overview, || overview.page());
        return Ok(Exit::SUCCESS);
    }
    let state = cx.state()?;
    if let Some(reference) = args.run.or_else(|| args.watch.then(|| "last".to_owned())) {
        let (journal, row) = cx.find_run(&reference).await?;
        if args.watch {
            return follow::status(&journal, &row, cx).await;
        }
        let status = RunStatus::read(&journal, &state, &row, &cx.host(None)?.now()).await?;
        cx.print(&status, || run_page(&status, &cx.program()));
        return Ok(Exit::SUCCESS);
    }
    let mut runs = Vec::new();
    if let Some(journal) = Journal::read(&state).await? {
        let now = cx.host(None)?.now();
        let limit = args.limit.unwrap_or(match cx.output {
            Format::Text => SCREENFUL,
            Format::Json => ENDED_RUNS_KEPT,
            _ => u32::MAX,
        });
        let rows = match &args.key {
            Some(key) => journal.run_with_key(key).await?.into_iter().collect(),
            None => journal.recent(limit).await?,
        };
        for row in rows {
            runs.push(RunStatus::read_brief(&journal, &state, &row, &now).await?);
        }
    }
    cx.print(&runs, || match cx.output {
        Format::Prometheus => metrics::prometheus(&runs),
        _ if runs.is_empty() => format!("No runs in {}.\n", state.path().display()),
        _ => run_list(&runs),
    });
    Ok(Exit::SUCCESS)
}
