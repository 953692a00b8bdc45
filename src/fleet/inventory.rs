//! `nodesaga nodes`: each node's agent, what it allows, and what it has last done.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};

use super::overview::RunLine;
use crate::cluster::node::{is_cordoned, is_left_down, is_ready};
use crate::cluster::resources::{ASK, Ask, NodeRun, read_time};
use crate::cluster::{Cluster, some_of};
use crate::engine::{Failure, Timestamp};
use crate::text::table;

/// The annotation of a Node that has its agent's [`Announcement`].
pub const AGENT: &str = "nodesaga.io/agent";
const PING_WAIT: Duration = Duration::from_secs(10);
const PINGS_AT_ONCE: usize = 50;

/// A node writes it, so it is only shown. Before a cordon the agent itself is asked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcement {
    pub version: String,
    pub allow: Vec<String>,
    /// The fingerprints of keys.
    pub trust: Vec<String>,
    pub at: String,
    /// What is wrong with its agent.yaml, which has it refuse everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl Announcement {
    pub fn among(annotations: &std::collections::BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(AGENT)?).ok()
    }
}

#[derive(Serialize)]
pub struct NodeLine {
    name: String,
    state: &'static str,
    agent: Option<Announcement>,
    last_heard: Option<Timestamp>,
    /// `None` unless it has been pinged.
    pub answers: Option<bool>,
    last_run: Option<RunLine>,
}

fn state_of(node: &Node) -> &'static str {
    match (is_ready(node), is_cordoned(node)) {
        (true, _) if is_left_down(node) => "Ready, left down",
        (false, _) if is_left_down(node) => "NotReady, left down",
        (true, false) => "Ready",
        (true, true) => "Ready, cordoned",
        (false, false) => "NotReady",
        (false, true) => "NotReady, cordoned",
    }
}

fn last_word(run: &NodeRun) -> Option<Timestamp> {
    let status = run.status.as_ref()?;
    read_time(status.ended.as_ref().or(status.started.as_ref())?)
}

pub async fn read(cluster: &Cluster<'_>, selector: &str) -> Result<Vec<NodeLine>, Failure> {
    let mut runs = cluster.list(Api::<NodeRun>::all, ListParams::default()).await?;
    runs.sort_by_key(|run| (run.creation_timestamp(), last_word(run)));
    let (mut heard, mut last_runs) = (HashMap::<String, Option<Timestamp>>::new(), HashMap::new());
    for run in runs.into_iter().filter(|run| run.status.is_some()) {
        let latest = heard.entry(run.spec.node.clone()).or_default();
        *latest = last_word(&run).max(*latest);
        if !run.is_a_question() {
            last_runs.insert(run.spec.node.clone(), run);
        }
    }
    let mut line = |node: &Node| {
        let name = node.name_any();
        let agent: Option<Announcement> = Announcement::among(node.annotations());
        let last_heard = agent.as_ref().and_then(|agent| read_time(&agent.at)).max(heard.remove(&name).flatten());
        let last_run = last_runs.remove(&name).map(RunLine::from);
        NodeLine { state: state_of(node), agent, last_heard, answers: None, last_run, name }
    };
    cluster.nodes_as(selector, |node| line(&node)).await
}

pub async fn ping(cluster: &Cluster<'_>, nodes: &mut [NodeLine]) -> Result<(), Failure> {
    let ping = async |node: &mut NodeLine| {
        let answer = cluster.answer_to(&NodeRun::question(&node.name, ASK, &Ask::default()), PING_WAIT).await?;
        node.answers = Some(answer.is_some());
        node.last_heard = answer.map(|_| std::time::SystemTime::now().into()).or(node.last_heard);
        Ok(())
    };
    stream::iter(nodes).map(ping).buffer_unordered(PINGS_AT_ONCE).try_collect().await
}

pub fn page(nodes: &[NodeLine], now: Timestamp) -> String {
    let rows = nodes.iter().map(|NodeLine { name, state, agent, last_heard, answers, last_run }| {
        let ago = last_heard.map(|time| format!("{} ago", roughly(now.ms_since(time) / 1000)));
        let heard = match answers {
            Some(false) => format!("no answer{}", ago.map(|ago| format!("; {ago}")).unwrap_or_default()),
            _ => ago.unwrap_or_else(|| "never".to_owned()),
        };
        let version =
            agent.as_ref().map_or(if last_heard.is_some() { "unknown" } else { "none" }, |agent| &agent.version);
        let allows = agent.as_ref().map(|Announcement { allow, trust, fault, .. }| {
            let signed = (!trust.is_empty()).then(|| "signed workflows".to_owned());
            fault.as_ref().map_or_else(
                || some_of(signed.into_iter().chain(allow.iter().cloned())),
                |fault| format!("nothing: {fault}"),
            )
        });
        let result = last_run.as_ref().map(|run| format!("{} {}", run.title(), run.state()));
        [
            name.clone(),
            (*state).to_owned(),
            version.to_owned(),
            heard,
            result.unwrap_or_default(),
            allows.unwrap_or_default(),
        ]
    });
    table(["NODE", "STATE", "AGENT", "HEARD FROM", "LAST RUN", "ALLOWS"], rows)
}

fn roughly(seconds: u64) -> String {
    let unit = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter().find(|(length, _)| seconds >= 2 * length);
    unit.map_or_else(|| format!("{seconds}s"), |(length, name)| format!("{}{name}", seconds / length))
}
