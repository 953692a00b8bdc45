//! Which Nodes are down. A run on a large cluster follows them by a watch, since a list for each node that it takes
//! down would make its work quadratic.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{cordoned_by, is_cordoned, is_left_down, is_up};
use crate::cluster::api::PAGE_NODES;
use crate::cluster::watch_cache::{WatchCache, selecting};
use crate::cluster::{Cluster, Observer};
use crate::engine::Failure;
use crate::workflow::ExitCode;

/// For a watch to reach a version that has just been read.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
/// Each kubelet reports every five minutes, and a rollout changes Nodes more often. So a watch whose newest change is older
/// than this may lag, or its connection may have died.
const NEWEST_CHANGE_AGE_MAX: Duration = Duration::from_secs(5);

/// What the gate needs to know of a Node.
#[derive(Debug, Clone, Default)]
pub struct NodeState {
    pub name: String,
    pub uid: String,
    pub labels: Rc<BTreeMap<String, String>>,
    /// It is not Ready, lacks its network, is being deleted, or has been left down by a run that failed.
    pub is_broken: bool,
    pub is_cordoned: bool,
    /// The run whose cordon it is.
    pub cordoned_by: Option<String>,
}

impl From<&Node> for NodeState {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            labels: node.labels().clone().into(),
            is_broken: !is_up(node) || node.metadata.deletion_timestamp.is_some() || is_left_down(node),
            is_cordoned: is_cordoned(node),
            cordoned_by: cordoned_by(node).cloned(),
        }
    }
}

/// Resource versions of one kind are numbers that grow.
fn version_of(node: &Node) -> Option<u64> {
    node.metadata.resource_version.as_ref()?.parse().ok()
}

/// By the API server's clock, unless that is ahead of this machine's.
fn time_of_last_change(node: &Node) -> Option<SystemTime> {
    let stamp = node.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0)).max()?;
    Some(SystemTime::from(stamp).min(SystemTime::now()))
}

#[derive(Default)]
struct Seen {
    by_name: BTreeMap<String, NodeState>,
    newest_version: Option<u64>,
    is_whole: bool,
    newest_change: Option<SystemTime>,
}

impl Seen {
    fn take(&mut self, event: Event<Node>) {
        match event {
            Event::Init => *self = Self::default(),
            Event::InitDone => self.is_whole = true,
            Event::InitApply(node) | Event::Apply(node) => {
                self.newest_version = self.newest_version.max(version_of(&node));
                self.newest_change = self.newest_change.max(time_of_last_change(&node));
                self.by_name.insert(node.name_any(), NodeState::from(&node));
            }
            Event::Delete(node) => drop(self.by_name.remove(&node.name_any())),
        }
    }
}

/// The watch of one session, which ends with it.
pub(in crate::cluster) struct NodeWatch {
    seen: watch::Receiver<Seen>,
    _task: JoinSet<()>,
}

impl NodeWatch {
    /// `None` unless it is up to date. It has to have seen `just_read`, and so every change of a Node before that one's
    /// last. Of two runs that each cordon a node and then ask, the later one therefore sees both cordons.
    async fn states(&self, matches: impl Fn(&NodeState) -> bool, just_read: &Node) -> Option<Vec<NodeState>> {
        let (mut seen, wanted) = (self.seen.clone(), version_of(just_read)?);
        let caught_up = seen.wait_for(|seen| seen.is_whole && seen.newest_version >= Some(wanted));
        let seen = timeout(CATCH_UP_WAIT, caught_up).await.ok()?.ok()?;
        // By the wall clock, which goes on while a laptop sleeps.
        let is_fresh = seen.newest_change?.elapsed().is_ok_and(|age| age < NEWEST_CHANGE_AGE_MAX);
        is_fresh.then(|| seen.by_name.values().filter(|node| matches(node)).cloned().collect())
    }
}

/// A step that finds the watch behind makes requests of its own, and reports what is wrong with them.
struct Unheard;

impl Observer for Unheard {
    fn machine(&self) -> &str {
        ""
    }

    fn held_up(&self, _: ExitCode, _: String) {}

    fn note(&self, _: &str) {}
}

impl Cluster<'_> {
    /// Those with these labels, where `matches` says the same of a node. `just_read` is the Node that asks.
    pub async fn node_states(
        &self,
        labels: &str,
        matches: Option<impl Fn(&NodeState) -> bool>,
        just_read: &Node,
    ) -> Result<Vec<NodeState>, Failure> {
        let list = async || self.nodes_as(labels, |node| NodeState::from(&node)).await;
        let Some(matches) = matches.filter(|_| !self.session.is_standing) else { return list().await };
        // One at a time, or the nodes that begin together would each have a page in memory.
        let mut watch = self.session.node_watch.lock().await;
        if let Some(watch) = &*watch
            && let Some(states) = watch.states(matches, just_read).await
        {
            return Ok(states);
        }
        let states = list().await?;
        if states.len() > PAGE_NODES as usize {
            // Also in place of one that has fallen behind, since its connection may have died.
            *watch = Some(self.start_node_watch());
        }
        Ok(states)
    }

    fn start_node_watch(&self) -> NodeWatch {
        let (session, (sender, seen)) = (self.session.afresh(), watch::channel(Seen::default()));
        let mut task = JoinSet::new();
        task.spawn_local(async move {
            let cluster = Cluster::new(session.into(), &Unheard);
            let cache = WatchCache::new(&cluster, Api::all, selecting().page_size(PAGE_NODES)).trimmed(|_| {});
            cache.feed(|event| sender.send_modify(|seen| seen.take(event))).await;
        });
        NodeWatch { seen, _task: task }
    }
}
