//! The plan of an upgrade, a rolling reboot or a decommission, gathered from the steps of its dry run.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::some_of_these;
use crate::actions::forecast::{Forecast, NodeForecast, Question, Turn};
use crate::cli::confirm::steps_to_come;
use crate::cluster::node::NOT_UP;
use crate::engine::Failure;
use crate::fleet::inventory::Announcement;
use crate::runner::plan::{PROCEDURE, Plan, Verdict};
use crate::runner::{NewRun, Site};
use crate::workflow::jobs::{DECOMMISSION, ROLLING_REBOOT, UPGRADE};
use crate::workflow::{ExitCode, THIS_MACHINE};

/// The jobs that have such a plan.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Upgrade,
    Reboot,
    Decommission,
}

impl Work {
    pub fn of(workflow: &str) -> Option<Self> {
        match workflow {
            UPGRADE => Some(Self::Upgrade),
            ROLLING_REBOOT => Some(Self::Reboot),
            DECOMMISSION => Some(Self::Decommission),
            _ => None,
        }
    }
}

/// What a person would put in a change ticket.
#[derive(Serialize)]
pub struct Change {
    pub work: Work,
    pub cluster: Cluster,
    /// That which an upgrade goes to.
    pub version: Option<String>,
    /// As `pace.resolve` gives it, with `by` and `window` as they were given.
    pub pace: Value,
    /// What the checks have found of etcd, in words.
    pub etcd: Option<String>,
    /// In words, as the workflow describes them.
    pub stages: Vec<String>,
    /// What stands in the way of the nodes' agents, as far as they have announced that.
    pub agents: Vec<AgentTrouble>,
    /// When the cluster was looked at.
    pub made: String,
    /// What only a real run finds out.
    pub unchecked: Vec<String>,
    /// Each node has yet to say whether it needs the work.
    pub only_if_required: bool,
    #[serde(flatten)]
    pub forecast: Forecast,
}

#[derive(Serialize)]
pub struct AgentTrouble {
    pub node: String,
    pub trouble: String,
    /// An agent of 0.1.0 announces nothing, so one that is silent may still take the work.
    pub refuses: bool,
}

#[derive(Serialize)]
pub struct Cluster {
    pub context: String,
    pub server: String,
    pub version: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Change {
    /// `None` if the dry run has not come as far as the nodes. `play` makes another, with other parameters.
    pub async fn of(
        work: Work,
        site: &Site,
        new: &NewRun,
        plan: &Plan,
        play: impl AsyncFn(&NewRun) -> Plan,
    ) -> Result<Option<Self>, Failure> {
        // What the nodes would answer decides whether some go down, and not in which order. So that is found without it.
        let only_if_required = new.params.get("only_if_required").is_some_and(|is| is == true);
        let lacks_etcd = plan.first("rollout.check_etcd").is_some_and(|step| step.verdict == Verdict::Unknown);
        let left_out = match work {
            Work::Reboot => only_if_required.then_some("only_if_required"),
            _ => lacks_etcd.then_some("etcd"),
        };
        let mut without = None;
        if let Some(param) = left_out {
            let mut new = new.clone();
            new.params.insert(param.to_owned(), false.into());
            without = Some(play(&new).await);
        }
        let whole = without.as_ref().unwrap_or(plan);
        let asked = if work == Work::Decommission { one_node(whole) } else { rollout(whole) };
        let Some(question) = asked else { return Ok(None) };
        let forecast = site.forecast(question).await?;

        let cluster = plan.output_of("kubernetes.connect");
        let [context, server, version] = ["context", "server", "version"].map(|key| text(&cluster[key]));
        let param = |name: &str| new.params.get(name).cloned().unwrap_or_default();
        let mut pace = whole.output_of("pace.resolve").clone();
        if let Some(pace) = pace.as_object_mut() {
            pace.extend(["by", "window"].map(|name| (name.to_owned(), param(name))));
        }
        Ok(Some(Self {
            work,
            cluster: Cluster { context, server, version },
            version: target(plan),
            pace,
            etcd: etcd(if only_if_required { whole } else { plan }),
            stages: steps_to_come(new, plan),
            agents: if param("via") == "agent" { agents(work, new, whole, &forecast) } else { Vec::new() },
            made: site.host.now().time.to_seconds(),
            unchecked: unchecked(work, plan, &forecast),
            only_if_required,
            forecast,
        }))
    }

    /// How a real run would end if nobody changed the cluster.
    pub fn sure_failure(&self) -> Option<(ExitCode, String)> {
        if let Some(Failure { code, message, .. }) = self.forecast.failure.clone() {
            return Some((code.unwrap_or(ExitCode::FAILED), message));
        }
        if let Some(AgentTrouble { node, trouble, .. }) = self.agents.iter().find(|agent| agent.refuses) {
            return Some((ExitCode::FAILED, format!("{node}: {trouble}")));
        }
        let skipped = self.forecast.nodes.iter().filter(|node| node.skipped.is_some() && !self.only_if_required);
        let names = some_of_these(skipped.map(|node| &node.name));
        let error = format!("it would skip {names}; mend each, or leave it out with a selector");
        (!names.is_empty()).then_some((ExitCode::NODES_SKIPPED, error))
    }
}

fn agents(work: Work, new: &NewRun, plan: &Plan, forecast: &Forecast) -> Vec<AgentTrouble> {
    let calls = || plan.steps.iter().filter(|step| step.action == "workflow.call" && step.verdict != Verdict::Skip);
    let tasks = calls().map(|call| &call.with["params"]["task"]).filter(|task| task["machine"] != THIS_MACHINE);
    let of_tasks: HashMap<&str, &str> =
        tasks.filter_map(|task| task["name"].as_str().zip(task["workflow"].as_str())).collect();
    let is_on_the_node = |with: &&Value| with["via"] == "agent" && new.params.get("node") == Some(&with["node"]);
    let of_calls: Vec<&str> =
        calls().map(|call| &call.with).filter(is_on_the_node).filter_map(|with| with["workflow"].as_str()).collect();
    let trouble_of = |node: &NodeForecast| {
        let needed = if work == Work::Decommission {
            of_calls.clone()
        } else {
            Vec::from_iter(of_tasks.get(&*node.name).copied())
        };
        let (trouble, refuses) = match Announcement::among(&node.annotations) {
            _ if needed.is_empty() || node.skipped.as_deref() == Some(NOT_UP) => return None,
            None => ("no agent has announced itself".to_owned(), false),
            Some(Announcement { fault: Some(fault), .. }) => (format!("its agent refuses everything: {fault}"), true),
            Some(Announcement { allow, .. }) => {
                let lacking = needed.into_iter().find(|workflow| !allow.iter().any(|allowed| allowed == workflow))?;
                (
                    format!(
                        "its agent does not allow `{lacking}`; copy that rule from deploy/agent.yaml to its own, and give it 30 s"
                    ),
                    true,
                )
            }
        };
        Some(AgentTrouble { node: node.name.clone(), trouble, refuses })
    };
    forecast.nodes.iter().filter_map(trouble_of).collect()
}

fn target(plan: &Plan) -> Option<String> {
    plan.output_of("kubernetes.resolve_version")["is"].as_str().map(str::to_owned)
}

fn gate(plan: &Plan) -> Option<Value> {
    plan.first("kubernetes.lease").filter(|step| step.verdict == Verdict::Run).map(|step| step.with.clone())
}

fn one_node(plan: &Plan) -> Option<Question> {
    let drain = plan.first("kubernetes.plan_drain").filter(|step| step.verdict == Verdict::Read)?.with.clone();
    let node = Turn { name: text(&drain["node"]), ..Turn::default() };
    Some(Question { nodes: vec![node], drain, gate: gate(plan), is_rollout: false, version: None })
}

/// The nodes are in the order in which the engine has come to their calls.
fn rollout(plan: &Plan) -> Option<Question> {
    let lists = plan.first("rollout.plan").filter(|step| step.verdict == Verdict::Read)?;
    let skipped = lists.output["skipped"].as_array().into_iter().flatten().map(|outcome| Turn {
        name: text(&outcome["node"]),
        skipped: Some(text(&outcome["skipped"])),
        ..Turn::default()
    });
    let calls = plan.steps.iter().filter(|step| step.verdict == Verdict::Run && step.with["workflow"] == PROCEDURE);
    let tasks = calls.map(|call| &call.with["params"]["task"]);
    let going = tasks.map(|task| Turn { name: text(&task["name"]), group: text(&task["group"]), skipped: None });
    let mut drain = plan.first("rollout.preflight")?.with["drain"].as_object()?.clone();
    drain.insert("node".to_owned(), "any".into());
    Some(Question {
        nodes: skipped.chain(going).collect(),
        drain: drain.into(),
        gate: gate(plan),
        is_rollout: true,
        version: target(plan),
    })
}

fn etcd(plan: &Plan) -> Option<String> {
    let found = plan.output_of("etcd.find");
    if let Some((member, all)) = found["member"]["name"].as_str().zip(found["members"].as_array()) {
        let is_checked = plan.first("etcd.check_removal").is_some_and(|step| step.verdict == Verdict::Read);
        let quorum = if is_checked { ", and the others keep the quorum" } else { "" };
        return Some(format!("The member {member} leaves. It is one of {}{quorum}.", all.len()));
    }
    let step = plan.first("rollout.check_etcd")?;
    match step.output["version"].as_str() {
        Some(version) => Some(format!("Its members are healthy, and the oldest runs {version}.")),
        None if step.verdict == Verdict::Read => None,
        None => Some(format!("It has not been asked: {}.", step.note.as_deref().unwrap_or("that is not possible yet"))),
    }
}

fn unchecked(work: Work, plan: &Plan, forecast: &Forecast) -> Vec<String> {
    let is_open = |id: &str| plan.steps.iter().any(|step| step.id == id && step.verdict == Verdict::Unknown);
    let logs_in = plan.steps.iter().any(|step| step.action == "workflow.call" && step.verdict == Verdict::Run);
    let all = [
        (!forecast.gate_asked, "whether a window, a NodeBudget or another run is in the way"),
        (
            work == Work::Upgrade,
            "whether each machine answers and can get the new binaries, which --prepare-only tries",
        ),
        (is_open("etcd_recent"), "whether etcd is recent enough for the one that the version brings"),
        (is_open("etcd_consent"), "whether the version brings another minor version of etcd, which needs --yes"),
        (work == Work::Reboot, "whether each machine answers, and has nodesaga installed to go on after its reboot"),
        (work == Work::Decommission && logs_in, "whether the machine answers, and is the Node's"),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
}
