//! `nodesaga reconcile` brings a cluster to what its file describes, or shows what that would take.

use std::path::{Path, PathBuf};

use serde::Serialize;
use tracing::{info, warn};

use super::context::{absolute, shell_word};
use super::upgrade::at_least_one;
use super::{Context, Exit, Outcome};
use crate::cluster::some_of;
use crate::host::{read_bounded, write_atomically};
use crate::journal::Journal;
use crate::limits::OBSERVATION_BYTES_MAX;
use crate::reconcile::{Decision, Desired, Job, Observed, Pass, PassResult, Phase, Reach, Reconciler, decide};
use crate::runner::{RunError, Runner, Site};
use crate::text::table;
use crate::workflow::{ExitCode, HumanDuration};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's description, in the format of CKE's cluster.yml
    file: PathBuf,
    /// Print the phase, its operations and what is blocked, and change nothing
    #[arg(long)]
    plan: bool,
    /// As --plan, from a saved observation
    #[arg(long, value_name = "FILE")]
    observed: Option<PathBuf>,
    /// As --plan, and save the observation
    #[arg(long, value_name = "FILE", conflicts_with = "observed")]
    save_observed: Option<PathBuf>,
    /// Keep going, and read the file again at each look
    #[arg(short, long, conflicts_with_all = ["plan", "observed", "save_observed"])]
    watch: bool,
    /// Between the looks of --watch
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = super::controller::a_second_or_more)]
    interval: HumanDuration,
    /// Take over machines that were set up by something else
    #[arg(long)]
    adopt: bool,
    /// Your own authorities, in a folder laid out as kubeadm's [default: made and kept in the state folder]
    #[arg(long, value_name = "DIR")]
    pki: Option<PathBuf>,
    /// How many nodes restart a kubelet or a proxy at once
    #[arg(long, value_name = "N|N%", default_value = "10%", value_parser = at_least_one)]
    batch: String,
    /// The ssh client, and options of your own for it
    #[arg(long, value_name = "WORD,...", value_delimiter = ',', default_value = "ssh", allow_hyphen_values = true)]
    ssh: Vec<String>,
    /// How nodesaga is started on a node [default: nodesaga; sudo,-n,nodesaga for a user other than root]
    #[arg(long, value_name = "WORD,...", value_delimiter = ',')]
    node_program: Option<Vec<String>>,
}

impl Args {
    pub fn operates(&self) -> bool {
        !self.plan && self.observed.is_none() && self.save_observed.is_none()
    }
}

fn workflow_for(job: Job) -> &'static str {
    match job {
        Job::Stamp => "reconcile-upgrade",
        Job::Start => "reconcile-start",
        Job::Stop => "reconcile-stop",
        Job::Wait => "reconcile-wait",
        Job::AddMember => "reconcile-add-member",
        Job::RemoveMember => "reconcile-remove-member",
        Job::Object => "reconcile-object",
        Job::Mark => "reconcile-update-node",
        Job::RemoveNode => "reconcile-remove-node",
        Job::Approval => "reconcile-approval",
        Job::Stalled => "reconcile-stalled",
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    decision: &'a Decision,
    notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    operations_run: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubeconfig: Option<&'a Path>,
}

impl Report<'_> {
    fn text(&self) -> String {
        let Decision { phase, operations, blocked, needs_approval } = self.decision;
        let row = |name: &str, targets: &[String], reason: &str| {
            [name.to_owned(), some_of(targets.to_vec()), reason.to_owned()]
        };
        let mut text = format!("Phase: {phase}\n");
        text.extend(self.operations_run.map(|count| format!("Operations run: {count}\n")));
        text.extend(
            self.kubeconfig.filter(|path| path.exists()).map(|path| format!("Kubeconfig: {}\n", shell_word(path))),
        );
        if !operations.is_empty() {
            let rows = operations.iter().map(|one| row(&one.name, &one.targets, &one.reason));
            text += &format!("\n{}", table(["OPERATION", "ON", "WHY"], rows));
        }
        if !blocked.is_empty() {
            let rows = blocked.iter().map(|one| row(&one.what, &one.targets, &one.reason));
            text += &format!("\n{}", table(["BLOCKED", "ON", "WHY"], rows));
        }
        if !needs_approval.is_empty() {
            text += "\nIt needs an approval to:\n";
            text.extend(needs_approval.iter().map(|what| format!("  - {what}\n")));
        }
        text
    }
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let desired = Desired::read(&args.file)?;
    desired.notes.iter().for_each(|note| warn!("{note}"));
    if cx.sandbox.is_some() && args.observed.is_none() {
        return Err(RunError::invalid("a sandbox does not reach a cluster; `--observed FILE` decides without one"));
    }
    let reconciler = Reconciler {
        // An approval must not hold up the repairs that need none.
        site: Site { attended: false, ..cx.site(None)? },
        reach: Reach { ssh: args.ssh.clone(), program: args.node_program.clone() },
        pki: args.pki.as_deref().map(absolute).transpose()?,
        adopts: args.adopt,
        batch: args.batch.parse().map_err(RunError::invalid)?,
        workflow_for,
    };
    reconciler.reach.check().map_err(RunError::invalid)?;
    if !args.operates() {
        return plan(&reconciler, &desired, &args, cx).await;
    }
    Runner::with(reconciler.site.clone(), async |runner| {
        let mut pass = Pass::begin(&reconciler, runner, desired).await?;
        if args.watch {
            return watch(pass, &args, cx).await;
        }
        let rest = pass.finish().await?;
        Ok(report(&pass, &rest, cx))
    })
    .await
}

async fn plan(reconciler: &Reconciler, desired: &Desired, args: &Args, cx: &Context) -> Outcome {
    let observed = match &args.observed {
        Some(file) => read_observation(file, desired)?,
        None => reconciler.look(desired).await?,
    };
    if let Some(file) = &args.save_observed {
        let saved = serde_json::to_vec_pretty(&observed)
            .map_err(Into::into)
            .and_then(|json| write_atomically(file, &json, Some(0o600)));
        saved.map_err(|error| RunError::Host(format!("cannot write {}: {error}", file.display())))?;
    }
    let allowances = reconciler.allowances(desired, Journal::read(&reconciler.site.state).await?.as_ref()).await?;
    let decision = decide(desired, &observed, &allowances).map_err(RunError::Refused)?;
    let report = Report { decision: &decision, notes: &desired.notes, operations_run: None, kubeconfig: None };
    cx.print(&report, || report.text());
    Ok(Exit::SUCCESS)
}

fn read_observation(file: &Path, desired: &Desired) -> Result<Observed, RunError> {
    let unfit = |cause: String| RunError::invalid(format!("{}: {cause}", file.display()));
    let bytes = read_bounded(file, OBSERVATION_BYTES_MAX).map_err(|error| unfit(error.to_string()))?;
    if bytes.len() > OBSERVATION_BYTES_MAX {
        return Err(unfit(format!("it is over the limit of {} MiB", OBSERVATION_BYTES_MAX >> 20)));
    }
    let observed: Observed = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|error| unfit(format!("it is not what --save-observed writes: {error}")))?;
    if observed.cluster == desired.name {
        Ok(observed)
    } else {
        Err(unfit(format!("it is of the cluster `{}`", observed.cluster)))
    }
}

fn report(pass: &Pass<'_>, rest: &PassResult, cx: &Context) -> Exit {
    let (decision, notes) = (&rest.decision, &pass.desired.notes);
    let report = Report { decision, notes, operations_run: Some(pass.operations), kubeconfig: Some(&rest.kubeconfig) };
    cx.print(&report, || report.text());
    match &rest.approval {
        Some(row) => {
            let (program, id) = (cx.program(), row.short_id());
            Exit::new(
                ExitCode::NOT_FINISHED,
                format!("the plan needs an approval\nNext: {program} approve {id}, and reconcile again"),
            )
        }
        None if rest.is_stuck => {
            Exit::new(ExitCode::NO_PROGRESS, format!("an operation makes no progress\nNext: {} status", cx.program()))
        }
        None if decision.phase == Phase::Completed && decision.blocked.is_empty() => Exit::SUCCESS,
        None => Exit::new(ExitCode::RECONCILE_BLOCKED, "some work is blocked, so the cluster may not be as described"),
    }
}

/// Ends only on a signal, or on trouble with the journal.
async fn watch(mut pass: Pass<'_>, args: &Args, cx: &Context) -> Outcome {
    let mut told = None;
    loop {
        let rest = match pass.go_as_far_as_it_can().await {
            Err(error @ (RunError::Signalled(_) | RunError::Journal(_))) => return Err(error),
            rest => rest.inspect_err(|error| warn!("{error}")).ok(),
        };
        let news = rest.as_ref().map(|rest| (pass.operations, serde_json::json!(rest.decision)));
        if let Some(rest) = rest.as_ref().filter(|_| news != told) {
            report(&pass, rest, cx).tell();
        }
        told = news;
        pass.pause(rest.as_ref(), args.interval.0).await?;
        match Desired::read(&args.file) {
            Ok(desired) if desired.name == pass.desired.name => pass.take_up(desired),
            Ok(desired) => {
                info!("the file now names the cluster {}; {} is kept as it was", desired.name, pass.desired.name)
            }
            Err(invalid) => warn!("{invalid}; the last good description holds"),
        }
    }
}
