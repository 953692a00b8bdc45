//! `nodesaga decommission` takes a node out of its cluster for good.

use serde_json::{Value, json};
use tracing::info;

use super::cluster_options::ClusterOptions;
use super::confirm::{ask_about_cluster, earlier_run};
use super::exit::summary;
use super::hooks::DrainHooks;
use super::run::Options;
use super::{Context, Exit, Outcome};
use crate::cluster::node::Name;
use crate::engine::Verdict;
use crate::journal::RunRow;
use crate::report::RunStatus;
use crate::runner::plan::Plan;
use crate::runner::{NewRun, RunError, Site};
use crate::workflow::ExitCode;
use crate::workflow::jobs::DECOMMISSION;

#[derive(clap::Args)]
pub struct Args {
    /// The Node's name
    #[arg(value_parser = |name: &str| Name::try_from(name.to_owned()))]
    node: Name,
    /// Do not ask first; needed where there is no terminal
    #[arg(short, long)]
    yes: bool,
    /// The machine is dead: do not log in to it, or wait for its pods and volumes
    #[arg(long)]
    unreachable: bool,
    /// Last of all, delete the Kubernetes state on the machine
    #[arg(long, conflicts_with = "unreachable")]
    wipe: bool,
    /// The machine as ssh names it [default: the Node's name]
    #[arg(long, value_name = "[USER@]HOST")]
    address: Option<String>,
    /// The name, id or peer URL of the node's etcd member, or `none` [default: matched to the Node]
    #[arg(long, value_name = "MEMBER")]
    etcd_member: Option<String>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    hooks: DrainHooks,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub async fn run(args: Args, cx: &Context) -> Outcome {
    let Args { node, yes, mut options, .. } = args;
    args.cluster.pass_to(&mut options);
    args.hooks.pass_to(&mut options)?;
    options.set("node", node.to_string());
    options.set("address", args.address);
    options.set("etcd_member", args.etcd_member);
    options.switch_on("unreachable", args.unreachable);
    options.switch_on("wipe", args.wipe);
    let check_and_ask = async |site: &Site, new: &NewRun| {
        if let Some(row) = finished_earlier(site, new).await? {
            info!("run {} has already decommissioned {node}", row.short_id());
            let status = RunStatus::of_row(&row);
            cx.print(&status, || summary(&status));
            return Ok(Some(Exit::SUCCESS));
        }
        if yes {
            return Ok(None);
        }
        ask_about_cluster(site, new, &format!("Decommission {node}?"), |plan| findings(&node, plan)).await
    };
    options.start(DECOMMISSION, cx, check_and_ask).await
}

/// A command that was killed after its last commit is given again, and must not then fail for a missing Node.
async fn finished_earlier(site: &Site, new: &NewRun) -> Result<Option<RunRow>, RunError> {
    let has_succeeded = |row: &RunRow| {
        *row.start.params == new.params && row.ending.as_ref().is_some_and(|ending| ending.state == Verdict::Succeeded)
    };
    let Some(row) = earlier_run(site, new, has_succeeded).await? else { return Ok(None) };
    let param = |name: &str| new.params.get(name).cloned().unwrap_or_default();
    let with = json!({"kubeconfig": param("kubeconfig"), "context": param("context"), "away_from": param("node")});
    let is_gone = site
        .read("kubernetes.connect", with)
        .await
        .is_err_and(|failure| failure.code == Some(ExitCode::NODE_NOT_FOUND));
    Ok(is_gone.then_some(row))
}

fn findings(node: &Name, plan: &Plan) -> String {
    let (cluster, drain, etcd) = ("kubernetes.connect", "kubernetes.plan_drain", "etcd.find");
    let found = |action: &str, pointer: &str| plan.output_of(action).pointer(pointer).filter(|value| !value.is_null());
    let text = |action, pointer| found(action, pointer).and_then(Value::as_str).map(str::to_owned);
    let count = |action, pointer| found(action, pointer).and_then(Value::as_array).map(Vec::len);
    let role = found("kubernetes.node", "/control_plane").map(|is| if is == true { "control plane" } else { "worker" });
    let pods = count(drain, "/evicted").zip(count(drain, "/left")).map(|(go, stay)| format!("{go} go, {stay} stay"));
    let member =
        text(etcd, "/member/name").zip(count(etcd, "/members")).map(|(name, of)| format!("{name}, one of {of}"));
    let lines = [
        (
            "Cluster",
            text(cluster, "/server")
                .map(|server| format!("{} {server}", text(cluster, "/context").unwrap_or_default())),
        ),
        ("Node", role.map(|role| format!("{node} ({role})"))),
        ("Pods", pods),
        ("etcd", member),
    ];
    lines.into_iter().filter_map(|(name, value)| Some(format!("{:9}{}\n", format!("{name}:"), value?.trim()))).collect()
}
