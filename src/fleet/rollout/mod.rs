//! The loop over all NodeRollouts: plan from what the watches show, act, and sleep until that changes.

mod blockers;
mod expiry;
mod node_index;
mod plan;
pub mod record;
mod spans;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod transition;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

pub use status::metrics;

use super::ApiHealth;
use super::context::Controller;
use crate::cluster::Cluster;
use crate::cluster::node::slim_node;
use crate::cluster::resources::{NodeRollout, NodeRolloutStatus, NodeRun};
use crate::cluster::watch_cache::{WatchCache, standing};
use crate::engine::Failure;
use crate::workflow::ExitCode;
use blockers::BlockerWatch;
use node_index::NodeIndex;
use plan::{Plan, Snapshot};
use record::{Permission, Record, finalizer_patch, has_finalizer, new_record};
use tasks::NodeTasks;

/// Counts are written at most this often. A new state is written at once.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A pass asks nothing of the API by itself. This bounds how late it sees a window close, or a clock change.
const PASS_INTERVAL_MAX: Duration = Duration::from_secs(10);
/// The look for what has expired goes through every NodeRun.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const BEGUN_AT_ONCE_MAX: usize = 32;

/// What is remembered of a rollout, none of which a new leader needs.
struct RolloutCache {
    blocker_watch: Option<BlockerWatch>,
    /// The version that was last patched. Until the watch shows the next, another patch would be refused.
    patched: Option<String>,
    status_due: Instant,
    /// After the API server has refused something.
    not_before: Instant,
}

struct RolloutReconciler<'a> {
    controller: &'a Rc<Controller>,
    cluster: &'a Cluster<'a>,
    wake: Rc<Notify>,
    wake_at: Instant,
    tasks: NodeTasks,
    /// These two by the UID of the rollout.
    cached: HashMap<String, RolloutCache>,
    node_indexes: HashMap<String, NodeIndex>,
    /// The UIDs of the NodeRuns of any rollout that are not settled.
    unsettled: BTreeSet<String>,
}

fn slim_run(run: &mut NodeRun) {
    (run.spec.params, run.metadata.owner_references) = Default::default();
    run.status.iter_mut().for_each(|status| (status.outputs, status.conditions) = Default::default());
}

pub async fn reconcile_all(
    controller: &Rc<Controller>,
    statuses: &RefCell<Vec<(String, NodeRolloutStatus)>>,
) -> Infallible {
    let api_health = ApiHealth::default();
    let cluster = controller.connection.cluster(&api_health);
    let mut nodes = WatchCache::new(&cluster, Api::all, standing()).trimmed(slim_node);
    let mut runs = WatchCache::new(&cluster, Api::all, standing()).trimmed(slim_run);
    let mut rollouts = WatchCache::new(&cluster, Api::<NodeRollout>::all, standing());
    let wake = Rc::new(Notify::new());
    let tasks = NodeTasks::new(controller.clone(), wake.clone());
    let (cached, node_indexes, unsettled) = Default::default();
    let (wake_at, mut sweep_due) = (Instant::now(), Instant::now());
    let mut reconciler = RolloutReconciler {
        controller,
        cluster: &cluster,
        wake: wake.clone(),
        wake_at,
        tasks,
        cached,
        node_indexes,
        unsettled,
    };
    loop {
        tokio::select! {
            () = nodes.changed_eventually() => {}
            () = runs.changed_eventually() => {}
            () = rollouts.changed_eventually() => {}
            () = wake.notified() => {}
            () = sleep_until(reconciler.wake_at) => {}
        }
        // Whatever else has arrived is taken along.
        nodes.changed_eventually().now_or_never();
        runs.changed_eventually().now_or_never();
        rollouts.changed_eventually().now_or_never();
        reconciler.wake_at = Instant::now() + PASS_INTERVAL_MAX;
        if nodes.is_live() && runs.is_live() && rollouts.is_live() {
            reconciler.catch_up(&mut nodes, &mut runs);
            for begun in reconciler.pass(&nodes, &runs, &rollouts).await {
                runs.expect(begun);
                wake.notify_one();
            }
            let named = rollouts.iter().filter_map(|rollout| Some((rollout.name_any(), rollout.status.clone()?)));
            statuses.replace(named.collect());
            if Instant::now() < sweep_due {
                reconciler.wake_at = reconciler.wake_at.min(sweep_due);
                continue;
            }
            let now = controller.site.host.now().time;
            let next_expiry_ms = expiry::delete_expired(&cluster, &mut runs, &mut rollouts, now).await;
            sweep_due =
                Instant::now() + next_expiry_ms.map_or(SWEEP_INTERVAL, Duration::from_millis).min(SWEEP_INTERVAL);
            next_expiry_ms.into_iter().for_each(|ms| reconciler.wake_in(ms));
        }
    }
}

impl RolloutReconciler<'_> {
    fn wake_in(&mut self, ms: u64) {
        self.wake_at = self.wake_at.min(Instant::now() + Duration::from_millis(ms).min(PASS_INTERVAL_MAX));
    }

    fn catch_up(&mut self, nodes: &mut WatchCache<'_, Node>, runs: &mut WatchCache<'_, NodeRun>) {
        for uid in nodes.take_touched() {
            self.node_indexes.values_mut().for_each(|node_index| node_index.note_node(&uid, nodes.get(&uid)));
        }
        for uid in runs.take_touched() {
            let record = runs.get(&uid).and_then(|run| Record::of(run, |uid| nodes.get(uid)));
            self.node_indexes
                .values_mut()
                .for_each(|node_index| node_index.note_run(&uid, record, |uid| nodes.get(uid)));
            match record.is_some_and(|record| !record.is_settled()) {
                true => self.unsettled.insert(uid),
                false => self.unsettled.remove(&uid),
            };
        }
    }

    /// Returns the NodeRuns that it has created.
    async fn pass(
        &mut self,
        nodes: &WatchCache<'_, Node>,
        runs: &WatchCache<'_, NodeRun>,
        rollouts: &WatchCache<'_, NodeRollout>,
    ) -> Vec<NodeRun> {
        let mut records: HashMap<&str, Vec<Record<'_>>> = HashMap::new();
        let record_of = |run| Record::of(run, |uid| nodes.get(uid));
        for record in self.unsettled.iter().filter_map(|uid| record_of(runs.get(uid)?)) {
            records.entry(record.rollout_uid).or_default().push(record);
        }
        let (mut node_indexes, mut begun) = (std::mem::take(&mut self.node_indexes), Vec::new());
        for rollout in rollouts.iter().filter(|rollout| !rollout.has_succeeded() || has_finalizer(*rollout)) {
            let uid = rollout.uid().unwrap_or_default();
            let node_index = node_indexes.remove(&uid).filter(|node_index| node_index.is_for(rollout));
            let node_index =
                node_index.unwrap_or_else(|| NodeIndex::new(rollout, nodes.iter(), runs.iter().filter_map(record_of)));
            let records = records.remove(uid.as_str()).unwrap_or_default();
            begun.extend(self.reconcile_one(rollout, &node_index, &records, nodes.len()).await);
            self.node_indexes.insert(uid, node_index);
        }
        self.cached.retain(|uid, _| self.node_indexes.contains_key(uid));
        for record in records.values().flatten() {
            record
                .transition(Permission::Nothing)
                .into_iter()
                .for_each(|transition| self.tasks.ensure(transition, record, None));
        }
        self.tasks.drop_the_rest();
        begun
    }

    async fn reconcile_one(
        &mut self,
        rollout: &NodeRollout,
        node_index: &NodeIndex,
        records: &[Record<'_>],
        node_count: usize,
    ) -> Vec<NodeRun> {
        let (uid, now) = (rollout.uid().unwrap_or_default(), Instant::now());
        let new = || RolloutCache { blocker_watch: None, patched: None, status_due: now, not_before: now };
        let mut cached = self.cached.remove(&uid).unwrap_or_else(new);
        cached.blocker_watch.take_if(|blocker_watch| blocker_watch.blockers != rollout.spec.blockers);
        let blocker_watch = cached
            .blocker_watch
            .get_or_insert_with(|| BlockerWatch::post(&rollout.spec.blockers, self.controller, &self.wake));
        let snapshot = Snapshot {
            rollout,
            node_index,
            records,
            node_count,
            blocked: &blocker_watch.blocked(),
            now: self.controller.site.host.now().time,
        };
        let plan = snapshot.plan();
        plan.wake_in_ms.into_iter().for_each(|ms| self.wake_in(ms));
        cached.blocker_watch.take_if(|_| plan.verdict.is_some());
        for record in records {
            if let Some(transition) = record.transition(plan.permission_for(record, &snapshot)) {
                self.tasks.ensure(transition, record, Some(rollout));
            }
        }
        let acted =
            if cached.not_before <= now { self.act(&snapshot, &plan, &mut cached).await } else { Ok(Vec::new()) };
        let begun = acted.unwrap_or_else(|failure| {
            self.cluster
                .observer()
                .held_up(ExitCode::FAILED, format!("NodeRollout {}: {}", rollout.name_any(), failure.message));
            cached.not_before = now + PASS_INTERVAL_MAX;
            Vec::new()
        });
        self.cached.insert(uid, cached);
        begun
    }

    /// The finalizer is there from before the first node is begun until the rollout's status says that it has ended.
    async fn act(
        &mut self,
        snapshot: &Snapshot<'_>,
        plan: &Plan<'_>,
        cached: &mut RolloutCache,
    ) -> Result<Vec<NodeRun>, Failure> {
        let (rollout, cluster) = (snapshot.rollout, self.cluster);
        let has_finalizer = has_finalizer(rollout);
        let to_begin = plan.begin.iter().filter(|_| has_finalizer).take(BEGUN_AT_ONCE_MAX);
        let create = async |run: NodeRun| {
            cluster.call_or(&[409], async |client| Api::all(client).create(&PostParams::default(), &run).await).await
        };
        let begun = try_join_all(to_begin.map(|node| create(new_record(rollout, node, snapshot.now)))).await?;
        if !begun.is_empty() || cached.patched == rollout.metadata.resource_version {
            return Ok(begun.into_iter().flatten().collect());
        }

        let is_deleted = rollout.metadata.deletion_timestamp.is_some();
        let status = status::status_of(snapshot, plan, |record| self.tasks.waiting_on(record));
        let event = status::event(rollout.status.as_ref(), &status);
        let patch = if plan.verdict.is_none() && !has_finalizer && !is_deleted {
            finalizer_patch(rollout, true)
        } else if rollout.status.as_ref() != Some(&status) {
            if event.is_none() && Instant::now() < cached.status_due {
                self.wake_at = self.wake_at.min(cached.status_due);
                return Ok(Vec::new());
            }
            cached.status_due = Instant::now() + STATUS_INTERVAL;
            json!({"status": status})
        } else if plan.verdict.is_some() && has_finalizer {
            finalizer_patch(rollout, false)
        } else {
            return Ok(Vec::new());
        };
        let is_of_status = patch.get("status").is_some();
        let patched = cluster.patch_as_read(Api::all, rollout, patch).await?;
        // One that changes nothing makes no new version to wait for.
        if patched.as_ref().is_none_or(|patched| patched.resource_version() != rollout.resource_version()) {
            cached.patched = rollout.resource_version();
        }
        if let Some(event) = event.filter(|_| is_of_status && patched.is_some()) {
            let has_just_ended =
                status.ended.is_some() && rollout.status.as_ref().is_none_or(|before| before.ended.is_none());
            let (controller, rollout, now) = (self.controller.clone(), rollout.clone(), snapshot.now);
            spawn_local(async move {
                controller.connection.cluster(&ApiHealth::default()).announce(rollout.object_ref(&()), event).await;
                if has_just_ended {
                    spans::send_rollout_span(&controller, &rollout, status.message, now).await;
                }
            });
        }
        Ok(Vec::new())
    }
}
