//! The `rollout.*` actions: what is asked about many nodes before the first goes down, and said after the last.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kubernetes::TIMEOUT;
use super::kubernetes::gate::{RouteWith, gate, route_to_etcd};
use super::maintenance::is_dead;
use super::{Action, Attempt};
use crate::cluster::drain::Overrides;
use crate::cluster::drain::survey::Drain;
use crate::cluster::etcd::Access;
use crate::cluster::node::{Facts, NOT_UP, Name, check_group_label, group_label};
use crate::cluster::some_of;
use crate::engine::Failure;
use crate::gate::etcd::Healthy;
use crate::maintenance::Planned;
use crate::workflow::{ExitCode, HumanDuration, Object};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Why none of the control plane can be spared, if one of it is down and no run is seeing to that.
fn dead_server<'a>(nodes: impl IntoIterator<Item = &'a Facts>) -> Option<String> {
    let dead = nodes.into_iter().find(|node| node.is_server() && !node.ready && node.cordoned_by.is_empty());
    dead.map(|dead| format!("{} of the control plane is not Ready", dead.name))
}

fn check_groups<'a>(nodes: impl Iterator<Item = &'a Facts>, by: &str) -> Result<(), Failure> {
    let lacking =
        nodes.filter(|node| !by.is_empty() && !node.is_server() && !node.labels.contains_key(group_label(by)));
    check_group_label(by, lacking.map(|node| node.name.clone())).map_err(|message| {
        Failure::permanent(message + "; check its spelling")
            .named(ExitCode { number: 150, name: "BAD_PARAMETER".into() })
    })
}

pub struct Preflight;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreflightWith {
    nodes: HashSet<String>,
    /// As for `maintenance.take_out`.
    #[serde(default)]
    drain: Overrides,
    /// A label, or `zone`, that every worker has to have.
    #[serde(default)]
    by: String,
    /// Fail if a node of the control plane could not be drained.
    #[serde(default)]
    whole_control_plane: bool,
}

impl Action for Preflight {
    const NAME: &'static str = "rollout.preflight";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Warns of each of these nodes that could not be done now, and gives their names.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(60);
    const ONLY_READS: bool = true;
    type With = PreflightWith;
    type Output = Vec<String>;

    async fn run(with: PreflightWith, cx: &Attempt) -> Result<Vec<String>, Failure> {
        let cluster = cx.cluster().await?;
        let mut nodes = cluster.brief_facts(&[group_label(&with.by)], &cx.host.facts).await?;
        nodes.retain(|node| with.nodes.contains(&node.name) && node.takes_work());
        check_groups(nodes.iter(), &with.by)?;
        if !with.drain.disable_eviction
            && let Err(Failure { message, .. }) = cluster.check_budgets(&with.nodes).await
        {
            tracing::warn!("{message}, unless an operator does so at the cordon");
        }
        let Some(first) = nodes.first() else { return Ok(Vec::new()) };
        let options = with.drain.on(Name::try_from(first.name.clone()).map_err(Failure::permanent)?);
        let drains = cluster.survey_drains(nodes.iter().map(|node| &*node.name), &options, &[]).await?;
        let mut unfit = Vec::new();
        for node in &nodes {
            let name = &node.name;
            let obstacle = match drains.get(name).and_then(Drain::refusal) {
                _ if is_dead(node) => NOT_UP.to_owned(),
                Some(refusal) if with.whole_control_plane && node.is_server() => {
                    return Err(Failure::permanent(format!("{name}: {refusal}")).named(ExitCode::DRAIN_REFUSED));
                }
                Some(refusal) => refusal,
                None => continue,
            };
            tracing::warn!("{name} goes last, and is skipped unless this has changed by then: {obstacle}");
            unfit.push(name.clone());
        }
        Ok(unfit)
    }
}

pub struct Down;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DownWith {
    nodes: Vec<String>,
}

impl Action for Down {
    const NAME: &'static str = "rollout.down";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives those of these nodes whose machines cannot be expected to answer.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = DownWith;
    type Output = Vec<String>;

    async fn run(DownWith { mut nodes }: DownWith, cx: &Attempt) -> Result<Vec<String>, Failure> {
        let all = cx.cluster().await?.brief_facts(&[], &cx.host.facts).await?;
        let up: HashSet<String> =
            all.into_iter().filter(|node| node.is_up && node.takes_work()).map(|node| node.name).collect();
        nodes.retain(|node| !up.contains(node));
        Ok(nodes)
    }
}

pub struct CheckEtcd;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckEtcdWith {
    nodes: HashSet<String>,
    /// These two are as for `kubernetes.lease`.
    etcd: Option<Access>,
    route: Option<RouteWith>,
    /// The control plane is skipped if one of it is not Ready, and etcd is then not asked.
    #[serde(default)]
    may_skip: bool,
}

impl Action for CheckEtcd {
    const NAME: &'static str = "rollout.check_etcd";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Fails unless etcd is healthy. It gives null if no node with a member is going to go down.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = CheckEtcdWith;
    type Output = Option<Healthy>;

    async fn run(
        CheckEtcdWith { nodes, etcd, route, may_skip }: CheckEtcdWith,
        cx: &Attempt,
    ) -> Result<Option<Healthy>, Failure> {
        let cluster = cx.cluster().await?;
        let gate = gate(&cluster, route_to_etcd(etcd, None, route, cx)?, cx);
        let control_plane = gate.control_plane_nodes().await?;
        if may_skip && dead_server(&control_plane).is_some() {
            return Ok(None);
        }
        let going: Vec<&Facts> = control_plane.iter().filter(|node| nodes.contains(&node.name)).collect();
        // The member of a node that an earlier run has left down need not be well.
        gate.check_etcd(&going, going.iter().copied().find(|node| !node.cordoned_by.is_empty())).await
    }
}

pub struct Plan;

/// The work for one node.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    name: String,
    planned: Planned,
    /// As a call names it.
    machine: String,
    /// How nodesaga is started there, if not as on the other machines.
    #[serde(default)]
    program: Vec<String>,
    workflow: String,
    params: Object,
    /// The parameter of that name.
    node: Object,
    /// Its value of the label `by`.
    #[serde(default)]
    group: String,
    /// Its machine has not been asked yet.
    #[serde(default)]
    is_unprepared: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanWith {
    /// Each has a Node's `name`, its `planned` facts, and the `machine`, `workflow`, `params` and `node` of its work.
    tasks: Vec<Task>,
    /// As for `maintenance.assess`.
    #[serde(default)]
    version: String,
    /// A label, or `zone`.
    #[serde(default)]
    by: String,
    /// The nodes that go last, so that none of them is a canary.
    #[serde(default)]
    unfit: HashSet<String>,
    #[serde(default)]
    unprepared: HashSet<String>,
}

/// What has become of one node.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeOutcome {
    node: String,
    /// Why it has been left as it was; empty unless it has.
    #[serde(default)]
    skipped: String,
    #[serde(default)]
    done: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Lists {
    control_plane: Vec<Task>,
    workers: Vec<Task>,
    /// The control plane, if none of it can be spared.
    skipped: Vec<NodeOutcome>,
    /// The names of all nodes that are down now.
    down: Vec<String>,
}

impl Action for Plan {
    const NAME: &'static str = "rollout.plan";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives the tasks that are still due, for the control plane and for the workers.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = PlanWith;
    type Output = Lists;

    async fn run(
        PlanWith { mut tasks, version, by, unfit, unprepared }: PlanWith,
        cx: &Attempt,
    ) -> Result<Lists, Failure> {
        let all = cx.cluster().await?.brief_facts(&[group_label(&by)], &cx.host.facts).await?;
        let nodes: HashMap<&str, &Facts> = all.iter().map(|node| (&*node.name, node)).collect();
        tasks.retain(|task| nodes.get(&*task.name).is_some_and(|node| task.planned.is_still_due(node, &version)));
        check_groups(tasks.iter().map(|task| nodes[&*task.name]), &by)?;
        // Those that have been left down come first, since they take up room.
        tasks.sort_by_key(|task| (nodes[&*task.name].cordoned_by.is_empty(), unfit.contains(&task.name)));
        let down = all.iter().filter(|node| !node.is_up || !node.cordoned_by.is_empty()).map(|node| node.name.clone());
        // The workers of an upgrade cannot go without the control plane, so that waits at the gate.
        let (mut lists, dead) =
            (Lists { down: down.collect(), ..Lists::default() }, dead_server(&all).filter(|_| version.is_empty()));
        for mut task in tasks {
            let node = nodes[&*task.name];
            task.is_unprepared = unprepared.contains(&task.name);
            task.group = node.labels.get(group_label(&by)).cloned().unwrap_or_default();
            match (node.is_server(), &dead) {
                (true, Some(dead)) => {
                    lists.skipped.push(NodeOutcome { node: task.name, skipped: dead.clone(), done: false })
                }
                (true, None) => lists.control_plane.push(task),
                (false, _) => lists.workers.push(task),
            }
        }
        Ok(lists)
    }
}

pub struct Report;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportWith {
    /// The outputs of `node-maintenance`. The last one of a node counts.
    outcomes: Vec<NodeOutcome>,
}

impl Action for Report {
    const NAME: &'static str = "rollout.report";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Fails if a node that has been done is down again, or with the list of those that were skipped.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = ReportWith;
    type Output = ();

    async fn run(ReportWith { outcomes }: ReportWith, cx: &Attempt) -> Result<(), Failure> {
        let outcomes: HashMap<&str, &NodeOutcome> = outcomes.iter().map(|outcome| (&*outcome.node, outcome)).collect();
        let nodes = cx.cluster().await?.brief_facts(&[HOSTNAME], &cx.host.facts).await?;
        let ended =
            nodes.iter().filter(|node| node.takes_work()).filter_map(|node| Some((node, *outcomes.get(&*node.name)?)));
        // One that another run has cordoned is down on purpose.
        let lost = ended.clone().filter(|(node, outcome)| outcome.done && !node.is_up && node.cordoned_by.is_empty());
        let lost: Vec<String> = lost.map(|(node, _)| node.name.clone()).collect();
        if !lost.is_empty() {
            let message = format!("these nodes have gone down since they were done: {}", some_of(lost));
            return Err(Failure::new(message).named(ExitCode { number: 162, name: "VALIDATION_FAILED".into() }));
        }
        let (left, skipped): (Vec<&Facts>, Vec<&NodeOutcome>) =
            ended.filter(|(_, outcome)| !outcome.skipped.is_empty()).unzip();
        if skipped.is_empty() {
            return Ok(());
        }
        let lines: Vec<String> =
            skipped.iter().map(|outcome| format!("{}: {}", outcome.node, outcome.skipped)).collect();
        for line in &lines {
            cx.note(line);
            tracing::warn!("skipped {line}");
        }
        let names = some_of(skipped.iter().map(|outcome| outcome.node.clone()));
        let hosts: Option<Vec<&str>> = left.iter().map(|node| Some(&**node.labels.get(HOSTNAME)?)).collect();
        let selector = hosts.map(|hosts| format!(", with -p 'selector={HOSTNAME} in ({})'", hosts.join(",")));
        let advice = format!("Mend each, and give the command again for those{}", selector.unwrap_or_default());
        let message = format!("all nodes are done but {names}. {advice}. {}", lines.join(". "));
        let output = Box::new(serde_json::json!({"skipped": skipped}));
        Err(Failure { output, ..Failure::permanent(message).named(ExitCode::NODES_SKIPPED) })
    }
}
