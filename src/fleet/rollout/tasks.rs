//! Keeps one task going for each node that has a transition due.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;
use tracing::{Instrument, error_span};

use super::record::{Record, Transition};
use super::transition::{NodeTask, Waiting};
use crate::cluster::resources::NodeRollout;
use crate::fleet::context::Controller;

/// A cordon or a Lease that was being asked for when its task was dropped may still land.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

struct Spawned {
    transition: Transition,
    /// Of the NodeRun. A task is not repeated for the same one, since the watch may be behind its patch.
    version: Option<String>,
    waiting: Rc<Waiting>,
    task: JoinHandle<()>,
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// This keeps a task running for each node with a transition due, and aborts those no longer wanted.
pub struct NodeTasks {
    controller: Rc<Controller>,
    wake: Rc<Notify>,
    /// By the UID of the NodeRun.
    spawned: HashMap<String, Spawned>,
    wanted: HashSet<String>,
}

impl NodeTasks {
    pub fn new(controller: Rc<Controller>, wake: Rc<Notify>) -> Self {
        Self { controller, wake, spawned: HashMap::new(), wanted: HashSet::new() }
    }

    pub fn ensure(&mut self, transition: Transition, record: &Record<'_>, rollout: Option<&NodeRollout>) {
        let (uid, version) = (record.run.uid().unwrap_or_default(), record.run.resource_version());
        self.wanted.insert(uid.clone());
        let earlier = self.spawned.get(&uid);
        if earlier.is_some_and(|spawned| {
            spawned.transition == transition && (!spawned.task.is_finished() || spawned.version == version)
        }) {
            return;
        }
        let cuts_short = matches!(transition, Transition::Return | Transition::Forget)
            && earlier.is_some_and(|spawned| {
                !spawned.task.is_finished()
                    && matches!(spawned.transition, Transition::TakeLeases { .. } | Transition::Drain)
            });
        let waiting = Rc::new(Waiting { what: None.into(), wake: self.wake.clone() });
        let task = NodeTask {
            controller: self.controller.clone(),
            run: record.run.clone(),
            rollout: rollout.cloned(),
            waiting: waiting.clone(),
        };
        let (wake, span) =
            (self.wake.clone(), error_span!("node", node = record.run.spec.node, noderun = record.run.name_any()));
        let task = spawn_local(async move {
            if cuts_short {
                sleep(STRAGGLER_WAIT).await;
            }
            task.perform(transition).instrument(span).await;
            wake.notify_one();
        });
        self.spawned.insert(uid, Spawned { transition, version, waiting, task });
    }

    /// Ends those that have not been seen to since the last call.
    pub fn drop_the_rest(&mut self) {
        let wanted = std::mem::take(&mut self.wanted);
        self.spawned.retain(|uid, _| wanted.contains(uid));
    }

    pub fn waiting_on(&self, record: &Record<'_>) -> Option<String> {
        self.spawned.get(record.run.metadata.uid.as_ref()?)?.waiting.what.borrow().clone()
    }
}
