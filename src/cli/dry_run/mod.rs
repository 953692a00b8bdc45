//! `--dry-run`, for each command that starts a run. A job that takes nodes down gets the plan of that change.

mod change;
mod change_text;
mod steps;

use serde::Serialize;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;
use tracing::{info, warn};

use super::{Context, Exit, Outcome};
use crate::cluster::some_of;
use crate::gate::etcd;
use crate::runner::plan::Plan;
use crate::runner::{DryRun, NewRun, RunError, Site};
use crate::workflow::ExitCode;
use crate::workflow::jobs::{DECOMMISSION, GCE_UPGRADE, ROLLING_REBOOT, UPGRADE};
use change::{Change, Work};

/// These work on a cluster from the machine on which the command is given.
const RUN_FROM_HERE: [&str; 5] = [UPGRADE, ROLLING_REBOOT, DECOMMISSION, GCE_UPGRADE, etcd::WORKFLOW];

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    plan: Plan,
    change: Option<Change>,
    /// The unfinished run that the command would go on with.
    resumes: Option<String>,
}

pub async fn show(site: &Site, new: NewRun, with_steps: bool, cx: &Context) -> Outcome {
    let name = new.bundle.workflow.definition.name.as_str();
    let start = if RUN_FROM_HERE.contains(&name) { DryRun::here } else { DryRun::anywhere };
    let (mut report, mut busy) = (Report::of(site, &new, start).await, None);
    if Work::of(name).is_some() && new.key.is_none() {
        match site.unfinished_like(&new).await {
            Ok(unfinished) => report.resumes = unfinished.map(|run| run.short_id()),
            Err(RunError::Busy(error)) => busy = Some(error),
            Err(error) => warn!("cannot tell whether another run is in the way: {error}"),
        }
    }
    // A real run meets the lock before its first step, and one that is resumed does not make its checks again.
    if busy.is_some() || report.resumes.is_some() {
        report.plan.take_back_failure();
    }
    busy.into_iter().for_each(|error| report.plan.fail(ExitCode::BUSY, error));
    cx.print(&report, || report.text(with_steps));
    Ok(report.exit())
}

/// Stdout has the NodeRollout. Nothing here fails the command: a real one would create the rollout all the same, and
/// one for git can be written where no cluster is in reach.
pub async fn of_hand_over(site: &Site, mut new: NewRun, with_steps: bool) {
    // As the controller reaches the nodes.
    new.params.insert("via".to_owned(), "agent".into());
    let report = Report::of(site, &new, DryRun::anywhere).await;
    if with_steps || report.change.is_some() {
        info!("{}", report.text(with_steps).trim_end());
    }
    let first_note = report.plan.steps.iter().find_map(|step| step.note.as_ref());
    match (&report.plan.error, first_note.filter(|_| report.change.is_none())) {
        (Some(error), _) => warn!("the upgrade would fail: {error}"),
        (None, Some(cause)) => warn!("the upgrade has not been checked against the cluster: {cause}"),
        (None, None) => {}
    }
}

impl Report {
    async fn of<'a>(site: &'a Site, new: &NewRun, start: fn(&'a Site) -> DryRun<'a>) -> Self {
        let Some(work) = Work::of(&new.bundle.workflow.definition.name) else {
            return Self { plan: start(site).plan(new).await, change: None, resumes: None };
        };
        // The steps would log a line for each node, and the plan says it all.
        let play = async |new: &NewRun| Box::pin(start(site).plan(new)).with_subscriber(NoSubscriber::new()).await;
        let mut plan = play(new).await;
        let change = match plan.code {
            Some(_) => Ok(None),
            None => Change::of(work, site, new, &plan, play).await,
        };
        match &change {
            Ok(change) => {
                let failure = change.as_ref().and_then(Change::sure_failure);
                failure.into_iter().for_each(|(code, error)| plan.fail(code, error));
            }
            Err(failure) => warn!("cannot say what would become of the nodes: {}", failure.message),
        }
        Self { plan, change: change.ok().flatten(), resumes: None }
    }

    fn text(&self, with_steps: bool) -> String {
        let mut parts = vec![format!("A dry run of {}. Nothing has been changed.\n", self.plan.workflow)];
        parts.extend(self.resumes.iter().map(|id| {
            format!("Run {id} is unfinished, and the command would go on with it; see `nodesaga status {id}`.\n")
        }));
        parts.extend(self.change.iter().map(change_text::text));
        let error_says_it_all = Work::of(&self.plan.workflow).is_some() && self.plan.code.is_some();
        if with_steps || (self.change.is_none() && !error_says_it_all) {
            parts.push(steps::text(&self.plan));
        }
        parts.join("\n")
    }

    fn exit(self) -> Exit {
        let failure = self.plan.code.zip(self.plan.error);
        failure.map_or(Exit::SUCCESS, |(code, error)| Exit::new(code, format!("a real run would fail: {error}")))
    }
}

fn some_of_these<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    some_of(names.into_iter().cloned())
}
