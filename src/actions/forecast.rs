//! What would become of some nodes if they were taken down now: the drain's and the gate's answers, for a dry run.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::Node;
use serde::Serialize;
use serde_json::Value;

use super::Attempt;
use super::kubernetes::gate::GateWith;
use super::maintenance::is_dead;
use crate::cluster::drain::Options;
use crate::cluster::node::{Facts, NOT_UP, REASON, is_left_down, is_version};
use crate::engine::{Failure, Timestamp};
use crate::gate::Refusal;
use crate::gate::forecast::Answers;
use crate::workflow::{Schedule, document};

/// A dry run asks this with what it has found in a workflow's steps.
pub struct Question {
    /// In their order.
    pub nodes: Vec<Turn>,
    /// The `with` of `kubernetes.drain` for any of them.
    pub drain: Value,
    /// The `with` of `kubernetes.lease` for any of them, if one gets that far.
    pub gate: Option<Value>,
    /// The work is a rollout, which passes over a node that is dead or cannot be drained.
    pub is_rollout: bool,
    /// That which an upgrade goes to.
    pub version: Option<String>,
}

/// A node, as the work's own plan has it.
#[derive(Default)]
pub struct Turn {
    pub name: String,
    pub group: String,
    pub skipped: Option<String>,
}

/// How things stand now with the nodes in question.
#[derive(Default, Serialize)]
pub struct Forecast {
    /// How many the cluster has.
    pub cluster_nodes: usize,
    pub nodes: Vec<NodeForecast>,
    /// The pods that are evicted, by their controller.
    pub workloads: Vec<Workload>,
    /// What nodes would have to wait for.
    pub blocks: Vec<Reason>,
    /// The nodes that a rollout does not take in.
    pub left_out: Vec<Reason>,
    /// Without it, `blocks`, `node_budgets` and `window` lack the gate's answers.
    pub gate_asked: bool,
    pub node_budgets: Vec<NodeBudget>,
    /// The run's own, if it is closed.
    pub window: Option<Closed>,
    /// A refusal of the gate's that no waiting would end.
    #[serde(skip)]
    pub failure: Option<Failure>,
}

#[derive(Serialize)]
pub struct NodeForecast {
    pub name: String,
    pub role: &'static str,
    /// Its value of the label that the work goes by.
    pub group: String,
    /// Its kubelet's.
    pub version: String,
    pub pods_moving: usize,
    pub pods_staying: usize,
    /// Evicted by `force`, and started nowhere else.
    pub pods_lost: usize,
    /// Why it would be left as it is.
    pub skipped: Option<String>,
    /// Why an earlier run has left it cordoned.
    pub left_down: Option<String>,
    #[serde(skip)]
    pub annotations: std::collections::BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Workload {
    pub owner: Option<String>,
    pub pods: Vec<MovingPod>,
    /// The harm that an option has allowed.
    pub warnings: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct MovingPod {
    pub name: String,
    pub node: String,
}

/// One reason, and all the nodes for which it holds.
#[derive(Serialize)]
pub struct Reason {
    pub reason: String,
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
pub struct NodeBudget {
    pub name: String,
    /// How many more of its nodes may go down now.
    pub room: usize,
    pub window: Option<Closed>,
}

/// A window that is closed, or a freeze.
#[derive(Serialize)]
pub struct Closed {
    pub reason: String,
    /// RFC 3339.
    pub opens: Option<String>,
}

impl Closed {
    fn of(schedule: &Schedule, now: Timestamp) -> Option<Self> {
        let reason = schedule.check_is_open(now.0).err()?.reason;
        Some(Self { reason, opens: schedule.next_opening(now.0).map(|time| Timestamp(time).to_seconds()) })
    }
}

impl Question {
    pub async fn ask(self, cx: &Attempt) -> Result<Forecast, Failure> {
        let (cluster, options) = (cx.cluster().await?, document::from_value::<Options>(&self.drain)?);
        let all = cluster.nodes("").await?;
        let by_name: HashMap<&str, &Node> =
            all.iter().filter_map(|node| Some((node.metadata.name.as_deref()?, node))).collect();
        let exhausted = cluster.exhausted_budgets(&options).await?;
        let mut drains = cluster.survey_drains(self.nodes.iter().map(|turn| &*turn.name), &options, &exhausted).await?;

        let (left_out, gate_asked) = (self.left_out(&all, cx), self.gate.is_some());
        let mut forecast = Forecast { cluster_nodes: all.len(), left_out, gate_asked, ..Forecast::default() };
        let (mut going, mut workloads) = (Vec::new(), BTreeMap::new());
        let mut blocks = Reasons::new();
        for Turn { name, group, skipped } in self.nodes {
            let Some(&node) = by_name.get(&*name) else { continue };
            let facts = Facts::of(node, &cx.host.facts);
            let mut drain = drains.remove(&name).unwrap_or_default();
            let obstacle = if is_dead(&facts) { Some(NOT_UP.to_owned()) } else { drain.refusal() };
            let skipped = skipped.or(obstacle.filter(|_| self.is_rollout));
            match skipped {
                Some(_) => drain = Default::default(),
                None => going.push(node),
            }
            let Facts { role, kubelet_version: version, annotations, .. } = facts;
            let pods_lost = drain.evicted.iter().filter(|pod| pod.is_lost).count();
            let (pods_moving, pods_staying) = (drain.evicted.len() - pods_lost, drain.staying);
            drain.held_by.into_iter().for_each(|budget| blocks.entry(budget).or_default().push(name.clone()));
            for evicted in drain.evicted {
                let new =
                    || Workload { owner: evicted.owner.clone(), pods: Vec::new(), warnings: evicted.harms.clone() };
                let workload = workloads.entry((evicted.owner.clone(), evicted.harms.clone())).or_insert_with(new);
                workload.pods.push(MovingPod { name: evicted.pod, node: name.clone() });
            }
            forecast.nodes.push(NodeForecast {
                name,
                role,
                group,
                version,
                pods_moving,
                pods_staying,
                pods_lost,
                skipped,
                left_down: annotations.get(REASON).filter(|_| is_left_down(node)).cloned(),
                annotations,
            });
        }
        forecast.workloads = workloads.into_values().collect();

        if let Some(with) = &self.gate {
            let (gate, mut terms, _) = document::from_value::<GateWith>(with)?.open(&cluster, cx)?;
            let now = cx.host.now().time;
            // A closed window would be the gate's only answer, and hide what else is in the way.
            forecast.window = Closed::of(&std::mem::take(&mut terms.schedule), now);
            let Answers { mut refusals, budgets } = gate.forecast(&going, &all, &terms).await?;
            for NodeForecast { name, .. } in &forecast.nodes {
                let Some(refusal) = refusals.remove(name) else { continue };
                blocks.entry(refusal.reason.clone()).or_default().push(name.clone());
                let is_final = |refusal: &Refusal| refusal.is_final(&terms);
                forecast.failure = forecast.failure.or(Some(refusal).filter(is_final).map(Failure::from));
            }
            for budget in budgets {
                let window = Closed::of(&budget.schedule, now);
                forecast.node_budgets.push(NodeBudget { name: budget.name, room: budget.nodes, window });
            }
        }
        forecast.blocks = listed(blocks);
        Ok(forecast)
    }

    fn left_out(&self, all: &[Node], cx: &Attempt) -> Vec<Reason> {
        let taken_in: HashSet<&String> = self.nodes.iter().map(|turn| &turn.name).collect();
        let mut reasons = Reasons::new();
        for node in all.iter().filter(|_| self.is_rollout).map(|node| Facts::of(node, &cx.host.facts)) {
            let reason = match &self.version {
                _ if taken_in.contains(&node.name) => continue,
                _ if !node.takes_work() => "virtual, or being deleted",
                Some(version) if is_version(&node.kubelet_version, version) => "at the version already",
                _ => "not selected",
            };
            reasons.entry(reason.to_owned()).or_default().push(node.name);
        }
        listed(reasons)
    }
}

type Reasons = IndexMap<String, Vec<String>>;

fn listed(reasons: Reasons) -> Vec<Reason> {
    reasons.into_iter().map(|(reason, nodes)| Reason { reason, nodes }).collect()
}
