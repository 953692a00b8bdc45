//! The `rollout.*` actions: what is asked about many nodes before the first goes down.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kubernetes::TIMEOUT;
use super::kubernetes::gate::{RouteWith, gate, route_to_etcd};
use super::kubernetes::read::facts_of_nodes;
use super::{Action, Attempt};
use crate::cluster::drain::Overrides;
use crate::cluster::etcd::Access;
use crate::cluster::node::{Facts, Name, group_label};
use crate::engine::Failure;
use crate::gate::etcd::Healthy;
use crate::maintenance::Planned;
use crate::workflow::{HumanDuration, Object};

const DRAINS_PLANNED_AT_ONCE: usize = 16;

pub struct CheckDrains;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckDrainsWith {
    nodes: Vec<Name>,
    /// As for `maintenance.take_out`.
    #[serde(default)]
    drain: Overrides,
}

impl Action for CheckDrains {
    const NAME: &'static str = "rollout.check_drains";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless each of these nodes could be drained.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(60);
    const ONLY_READS: bool = true;
    type With = CheckDrainsWith;
    type Output = ();

    async fn run(CheckDrainsWith { nodes, drain }: CheckDrainsWith, cx: &Attempt) -> Result<(), Failure> {
        let cluster = cx.cluster().await?;
        if !drain.disable_eviction {
            cluster.check_budgets(&nodes.iter().map(Name::to_string).collect()).await?;
        }
        let plan = async |node: Name| {
            let planned = cluster.plan_drain(&drain.on(node.clone())).await;
            planned.map(drop).map_err(|failure| Failure { message: format!("{node}: {}", failure.message), ..failure })
        };
        stream::iter(nodes).map(plan).buffered(DRAINS_PLANNED_AT_ONCE).try_collect().await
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
}

impl Action for CheckEtcd {
    const NAME: &'static str = "rollout.check_etcd";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless etcd is healthy. It gives null if none of these nodes has a member.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = CheckEtcdWith;
    type Output = Option<Healthy>;

    async fn run(
        CheckEtcdWith { nodes, etcd, route }: CheckEtcdWith,
        cx: &Attempt,
    ) -> Result<Option<Healthy>, Failure> {
        let cluster = cx.cluster().await?;
        let gate = gate(&cluster, route_to_etcd(etcd, None, route, cx)?, cx);
        let control_plane = gate.control_plane_nodes().await?;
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
    workflow: String,
    params: Object,
    /// The parameter of that name.
    node: Object,
    /// Its value of the label `by`.
    #[serde(default)]
    group: String,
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
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Lists {
    control_plane: Vec<Task>,
    workers: Vec<Task>,
}

impl Action for Plan {
    const NAME: &'static str = "rollout.plan";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives the tasks that are still due, for the control plane and for the workers.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = PlanWith;
    type Output = Lists;

    async fn run(PlanWith { mut tasks, version, by }: PlanWith, cx: &Attempt) -> Result<Lists, Failure> {
        let nodes = facts_of_nodes(&cx.cluster().await?, "", cx).await?;
        let nodes: HashMap<&str, &Facts> = nodes.iter().map(|node| (&*node.name, node)).collect();
        // Those that have been left down hold Leases that the others would wait for.
        tasks.sort_by_key(|task| nodes.get(&*task.name).is_none_or(|node| node.cordoned_by.is_empty()));
        let mut lists = Lists::default();
        for mut task in tasks {
            match nodes.get(&*task.name) {
                Some(node) if !task.planned.is_still_due(node, &version) => {}
                Some(node) if node.control_plane || node.etcd => lists.control_plane.push(task),
                node => {
                    task.group = node.and_then(|node| node.labels.get(group_label(&by))).cloned().unwrap_or_default();
                    lists.workers.push(task);
                }
            }
        }
        Ok(lists)
    }
}
