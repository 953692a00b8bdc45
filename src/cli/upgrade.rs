//! `nodesaga upgrade` takes a cluster's control plane and then its workers to another version.

use super::cluster_options::ClusterOptions;
use super::confirm::confirm;
use super::context::is_attended;
use super::hooks::{DrainHooks, UncordonHooks};
use super::moves::Move;
use super::run::Options;
use super::{Context, Outcome};
use crate::runner::RunError;
use crate::workflow::jobs::{GCE_UPGRADE, UPGRADE};
use crate::workflow::{HumanDuration, Share, Window};

/// The step that refuses an upgrade of etcd that nobody has agreed to, and its code.
const CONSENT: (&str, &str) = ("etcd_consent", "ETCD_UPGRADE_NOT_ALLOWED");

#[derive(clap::Args)]
pub struct Args {
    /// Such as 1.34.3 or v1.34.3+rke2r1, or a publication such as stable or stable-1.34
    #[arg(id = "to", value_name = "VERSION")]
    version: String,
    /// Leave the workers as they are
    #[arg(long, conflicts_with = "nodes_only")]
    control_plane_only: bool,
    /// Leave the control plane as it is
    #[arg(long)]
    nodes_only: bool,
    /// Make the checks and put the binaries on the nodes, but drain and change none
    #[arg(long)]
    prepare_only: bool,
    /// Only the Nodes with these labels
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// kubeadm, rke2, k3s, gce, or NAME for your own workflow upgrade-NAME [default: kubeadm, unless a node says otherwise]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// Where the nodes get the binaries: apt, dnf, a URL, or a folder of theirs [default: as each was installed]
    #[arg(long)]
    source: Option<String>,
    /// Allow a version older than the present one
    #[arg(long)]
    allow_downgrade: bool,
    /// Agree to an upgrade of etcd that cannot be taken back
    #[arg(short, long)]
    yes: bool,
    /// Take etcd to 3.6 from a version before 3.5.26, which its makers say can cost the quorum
    #[arg(long)]
    allow_old_etcd: bool,
    /// Have the controller make the upgrade, as a NodeRollout of this name [default: upgrade-VERSION]
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(conflicts_with_all = ["detach", "key", "result_file"])]
    hand_over: Option<String>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pace: PaceOptions,
    #[command(flatten)]
    drain_hooks: DrainHooks,
    #[command(flatten)]
    uncordon_hooks: UncordonHooks,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pace")]
struct PaceOptions {
    /// How many workers are down at once [default: 1]
    #[arg(long, value_name = "N|N%", value_parser = at_least_one)]
    parallel: Option<String>,
    /// How many workers may fail before no more start [default: 0]
    #[arg(long, value_name = "N|N%", value_parser = share)]
    max_failures: Option<String>,
    /// So many workers go first; the others wait for the soak, or else for `nodesaga approve`
    #[arg(long, value_name = "N")]
    canary: Option<u32>,
    /// How long to wait after the canaries
    #[arg(long, value_name = "DURATION", requires = "canary")]
    soak: Option<HumanDuration>,
    /// Finish the workers of one zone, or with one value of this label, before the next
    #[arg(long, value_name = "zone|LABEL")]
    by: Option<String>,
    /// How long a node has to stay well before the next is begun [default: 3s]
    #[arg(long, value_name = "DURATION")]
    settle: Option<HumanDuration>,
    /// When a node may go down, such as 'sat,sun 22:00-06:00 Europe/Berlin'
    #[arg(long, value_parser = window)]
    window: Option<Window>,
}

pub fn share(text: &str) -> Result<String, String> {
    text.parse::<Share>().map(|_| text.to_owned())
}

pub fn window(text: &str) -> Result<Window, String> {
    text.parse::<Window>().and_then(|window| window.check().map(|()| window)).map_err(|fault| fault.message)
}

pub fn at_least_one(text: &str) -> Result<String, String> {
    if text.parse::<Share>()?.is_zero() { Err("it is 1 or more".to_owned()) } else { Ok(text.to_owned()) }
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let (mut options, pace) = (args.options, args.pace);
    let kubeconfig = args.cluster.pass_to(&mut options);
    options.set("version", args.version);
    options.set("selector", args.selector);
    // It replaces machines where the others change them, and so has an order of its own.
    let is_on_gce = args.provider.as_deref() == Some("gce");
    let workflow = if is_on_gce { GCE_UPGRADE } else { UPGRADE };
    options.set("provider", args.provider.filter(|_| !is_on_gce));
    options.set("source", args.source);
    args.drain_hooks.pass_to(&mut options)?;
    args.uncordon_hooks.pass_to(&mut options)?;
    options.switch_on("control_plane_only", args.control_plane_only);
    options.switch_on("nodes_only", args.nodes_only);
    options.switch_on("prepare_only", args.prepare_only);
    options.switch_on("allow_downgrade", args.allow_downgrade);
    options.switch_on("allow_etcd_upgrade", args.yes);
    options.switch_on("allow_old_etcd", args.allow_old_etcd);
    options.set("parallel", pace.parallel);
    options.set("max_failures", pace.max_failures);
    options.set("canary", pace.canary);
    options.set("soak", pace.soak);
    options.set("settle", pace.settle);
    options.set("by", pace.by);
    options.set("window", pace.window);
    match args.hand_over {
        Some(_) if is_on_gce => {
            return Err(RunError::invalid(
                "an upgrade on GCE replaces the controller's machines, and cannot be handed over",
            ));
        }
        Some(name) => return super::hand_over::run(name, &options, &kubeconfig, cx).await,
        None => {}
    }

    let exit = options.start(workflow, cx, async |_, _| Ok(None)).await?;
    let (step, code) = CONSENT;
    if exit.code.name != code || options.dry_run || !is_attended() {
        return Ok(exit);
    }
    if !confirm("This upgrade may bring a new minor version of etcd, which cannot be taken back.\nGo on? [y/N] ") {
        return Ok(exit);
    }
    // As a skip, the yes is in the journal with who gave it, and the same command still finds the run.
    let (reader, row) = cx.find_run(workflow).await?;
    reader.close().await;
    let target = Move::of(&row);
    let agreed = target.make(cx, async |runner, row, operator| runner.skip(row, step, operator, false).await);
    Ok(options.record(agreed.await))
}
