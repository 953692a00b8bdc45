//! `kubernetes.lease`, `kubernetes.check_gate` and `kubernetes.release`: the gate, as steps.

use std::num::NonZeroU16;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::TIMEOUT;
use super::node::owner;
use crate::actions::control::{Via, plain_program, plain_ssh};
use crate::actions::{Action, Attempt};
use crate::cluster::etcd::{Access, Id};
use crate::cluster::lease::{Holder, holder_of};
use crate::cluster::node::Name;
use crate::cluster::{Cluster, Observer};
use crate::engine::{Failure, Verdict};
use crate::gate::etcd::{self, Route, Ssh};
use crate::gate::{Counted, Gate, Refusal, RunLimit, Terms};
use crate::journal::Journal;
use crate::workflow::{ExitCode, HumanDuration, Window, document};

/// How the nodes are reached, as for `workflow.call`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteWith {
    #[serde(default)]
    via: Via,
    #[serde(default = "plain_ssh")]
    ssh: Vec<String>,
    #[serde(default = "plain_program")]
    program: Vec<String>,
    /// ssh is given a node's internal address, and not its name.
    #[serde(default)]
    by_ip: bool,
}

/// What `etcd-health` would go by on this machine.
#[derive(Deserialize)]
struct EtcdParams {
    etcd_endpoints: Option<Vec<String>>,
    etcd_cacert: Option<String>,
    etcd_cert: Option<String>,
    etcd_key: Option<String>,
}

fn etcd_here(cx: &Attempt) -> Result<Access, Failure> {
    let saved = cx.config.saved_params(etcd::WORKFLOW).map_err(|invalid| Failure::permanent(invalid.0))?;
    let saved: EtcdParams = document::from_value(&saved.into())?;
    let endpoints = saved.etcd_endpoints.unwrap_or_else(|| vec!["https://127.0.0.1:2379".to_owned()]);
    let [cacert, cert, key] = [saved.etcd_cacert, saved.etcd_cert, saved.etcd_key].map(Option::unwrap_or_default);
    Access { endpoints, cacert, cert, key, cluster_id: None }.complete(&cx.cwd)
}

pub fn gate<'a>(cluster: &'a Cluster<'a>, etcd: Route<'a>, cx: &'a Attempt) -> Gate<'a> {
    let etcd = if cx.identity.run.is_nil() { etcd.for_a_dry_run() } else { etcd };
    Gate { cluster, host: &cx.host, prometheus: crate::gate::Prometheus::of(&cx.config), etcd }
}

pub fn route_to_etcd(
    access: Option<Access>,
    member: Option<Id>,
    nodes: Option<RouteWith>,
    cx: &Attempt,
) -> Result<Route<'_>, Failure> {
    match access {
        Some(access) if !access.endpoints.is_empty() => Ok(Route::Direct(access.complete(&cx.cwd)?, member)),
        _ if member.is_some() => {
            Err(Failure::permanent("`member` needs `etcd` with its endpoints, as `etcd.find` gives it"))
        }
        Some(_) => {
            let RouteWith { via, ssh: client, program, by_ip } =
                nodes.map_or_else(|| document::from_value(&json!({})), Ok)?;
            let (attempt_id, cwd, kept) = (cx.identity.attempt_id(), &cx.cwd, &cx.environment);
            let ssh = (via == Via::Ssh).then_some(Ssh { client, program, by_ip, attempt_id, cwd, kept });
            Ok(Route::OnNodes { ssh, here: Some(etcd_here(cx)?) })
        }
        None => Ok(Route::None),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GateWith {
    pub node: Name,
    /// The nodes that `max_unavailable` counts, as for `kubectl -l`. The default is all.
    #[serde(default)]
    selector: String,
    /// How many of those any runs may have down at once, this one among them.
    #[serde(default = "one")]
    max_unavailable: NonZeroU16,
    /// With this list, a selected node counts while it is down for any reason. Those in it, and those that a person has
    /// cordoned, leave room for one.
    down_before: Option<Vec<String>>,
    /// While it is closed the step fails, and does not wait.
    window: Option<Window>,
    /// The node is not going to come back. It is taken from a run that only waits for it, or under which it has been down for five minutes.
    #[serde(default)]
    for_good: bool,
    /// With `for_good`: its machine is dead, so those five minutes are not awaited.
    #[serde(default)]
    unreachable: bool,
    /// Ask etcd about a control-plane node: at its `endpoints`, or else on one of its nodes by the `route`.
    etcd: Option<Access>,
    /// The one that leaves etcd with the node.
    member: Option<Id>,
    route: Option<RouteWith>,
    /// Who holds the Leases, if another run may have to finish the work. The default is this run.
    holder: Option<String>,
    /// For `kubernetes.check_gate`: how long to wait for a NodeBudget to agree again. The limit is two minutes.
    #[serde(default)]
    wait: HumanDuration,
}

/// The node is out of service meanwhile, and a budget that stays full is better served by having it back.
const CHECK_WAIT_MAX: Duration = Duration::from_secs(120);
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(1);

fn one() -> NonZeroU16 {
    NonZeroU16::MIN
}

impl GateWith {
    /// The gate, the run's terms, and the holder.
    pub fn open<'a>(self, cluster: &'a Cluster<'a>, cx: &'a Attempt) -> Result<(Gate<'a>, Terms, String), Failure> {
        let Self {
            selector,
            max_unavailable,
            down_before,
            window,
            for_good,
            unreachable,
            etcd,
            member,
            route,
            holder,
            ..
        } = self;
        let limit = RunLimit { selector, parallel: max_unavailable.get().into() };
        let counted = down_before.map_or(Counted::Claims, Counted::DownNodes);
        window.as_ref().map(Window::check).transpose()?;
        let terms = Terms {
            limit,
            counted,
            schedule: window.unwrap_or_default().into(),
            for_good,
            unreachable,
            ..Terms::default()
        };
        Ok((gate(cluster, route_to_etcd(etcd, member, route, cx)?, cx), terms, holder.unwrap_or_else(|| owner(cx))))
    }
}

pub struct Lease;

#[derive(Serialize, JsonSchema)]
pub struct Leases {
    leases: Vec<String>,
}

/// Whoever starts a new run on a node that an old one has left down means to take its place.
async fn has_failed_here(run: &str, cx: &Attempt) -> bool {
    let (Ok(id), Ok(Some(journal))) = (run.parse(), Journal::read(&cx.state).await) else { return false };
    let ending = journal.run(id).await.ok().and_then(|row| row.ending);
    journal.close().await;
    ending.is_some_and(|ending| ending.state != Verdict::Succeeded)
}

impl Action for Lease {
    const NAME: &'static str = "kubernetes.lease";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until the gate lets a node go down, and takes its Leases.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(30);
    type With = GateWith;
    type Output = Leases;

    async fn run(with: GateWith, cx: &Attempt) -> Result<Leases, Failure> {
        // It may be waiting for another node of this very run.
        cx.yield_to_a_pause();
        let (cluster, node) = (cx.cluster().await?, with.node.clone());
        let (gate, terms, run) = with.open(&cluster, cx)?;
        let holder = Holder { run, host: cx.host.facts.name.clone() };
        cluster.inherit_leases(&node, &holder, async |lease| has_failed_here(holder_of(lease), cx).await).await?;
        Ok(Leases { leases: gate.claim(&node, &holder, &terms).await? })
    }
}

pub struct Check;

impl Action for Check {
    const NAME: &'static str = "kubernetes.check_gate";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless the gate still lets a node go down. It is for a guard.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = GateWith;
    type Output = ();

    async fn run(with: GateWith, cx: &Attempt) -> Result<(), Failure> {
        let (cluster, node) = (cx.cluster().await?, with.node.clone());
        let deadline = Instant::now() + with.wait.0.min(CHECK_WAIT_MAX);
        let (gate, terms, run) = with.open(&cluster, cx)?;
        loop {
            match gate.check(&node, &run, &terms).await? {
                Err(Refusal { code, reason, .. })
                    if code == ExitCode::NODE_BUDGET_BLOCKED && Instant::now() < deadline =>
                {
                    cx.held_up(code, reason);
                    sleep(CHECK_AGAIN_AFTER).await;
                }
                answer => {
                    cx.stop_waiting();
                    return Ok(answer?);
                }
            }
        }
    }
}

pub struct Release;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseWith {
    node: Name,
    /// Also if they are not this run's.
    #[serde(default)]
    force: bool,
    /// As it was given to `kubernetes.lease`.
    holder: Option<String>,
}

impl Action for Release {
    const NAME: &'static str = "kubernetes.release";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives a node's Leases back.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = ReleaseWith;
    type Output = Leases;

    async fn run(ReleaseWith { node, force, holder }: ReleaseWith, cx: &Attempt) -> Result<Leases, Failure> {
        let holder = (!force).then(|| holder.unwrap_or_else(|| owner(cx)));
        Ok(Leases { leases: cx.cluster().await?.release_leases(&node, holder.as_deref()).await? })
    }
}
