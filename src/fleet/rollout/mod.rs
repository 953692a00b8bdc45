//! The loop over all NodeRollouts: plan from what the watches show, act, and sleep until that changes.

mod blockers;
mod duty;
mod errands;
mod expiry;
mod plan;
pub mod record;
mod roster;
mod spans;
mod status;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

pub use status::metrics;

use super::Contact;
use super::controller::Controller;
use crate::cluster::Cluster;
use crate::cluster::mirror::{Mirror, standing};
use crate::cluster::resources::{NodeRollout, NodeRolloutStatus, NodeRun};
use crate::engine::Failure;
use crate::workflow::ExitCode;
use blockers::Lookout;
use errands::Errands;
use plan::{Plan, Scene};
use record::{Leave, Record, finalizer_patch, has_finalizer, new_record};
use roster::Roster;

/// Counts are written at most this often. A new state is written at once.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A pass asks nothing of the API by itself. This bounds how late it sees a window close, or a clock change.
const PASS_INTERVAL_MAX: Duration = Duration::from_secs(10);
/// The look for what has expired goes through every NodeRun.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const BEGUN_AT_ONCE_MAX: usize = 32;

/// What is remembered of a rollout, none of which a new leader needs.
struct Tended {
    lookout: Option<Lookout>,
    /// The version that was last patched. Until the watch shows the next, another patch would be refused.
    patched: Option<String>,
    status_due: Instant,
    /// After the API server has refused something.
    not_before: Instant,
}

struct Tender<'a> {
    controller: &'a Rc<Controller>,
    cluster: &'a Cluster<'a>,
    wake: Rc<Notify>,
    wake_at: Instant,
    errands: Errands,
    /// These two by the UID of the rollout.
    tended: HashMap<String, Tended>,
    rosters: HashMap<String, Roster>,
    /// The UIDs of the NodeRuns of any rollout that are not settled.
    unsettled: BTreeSet<String>,
}

fn slim_node(node: &mut Node) {
    node.annotations_mut().retain(|key, _| key.starts_with("nodesaga.io/"));
    let ready = node.status.take().and_then(|status| status.conditions?.into_iter().find(|one| one.type_ == "Ready"));
    let ready =
        ready.map(|NodeCondition { type_, status, .. }| vec![NodeCondition { type_, status, ..Default::default() }]);
    node.status = Some(NodeStatus { conditions: ready, ..NodeStatus::default() });
}

fn slim_run(run: &mut NodeRun) {
    (run.spec.params, run.metadata.owner_references) = Default::default();
    run.status.iter_mut().for_each(|status| (status.outputs, status.conditions) = Default::default());
}

pub async fn tend(controller: &Rc<Controller>, statuses: &RefCell<Vec<(String, NodeRolloutStatus)>>) -> Infallible {
    let contact = Contact::default();
    let cluster = controller.connection.cluster(&contact);
    let mut nodes = Mirror::new(&cluster, Api::all, standing()).trimmed(slim_node);
    let mut runs = Mirror::new(&cluster, Api::all, standing()).trimmed(slim_run);
    let mut rollouts = Mirror::new(&cluster, Api::<NodeRollout>::all, standing());
    let wake = Rc::new(Notify::new());
    let errands = Errands::new(controller.clone(), wake.clone());
    let (tended, rosters, unsettled) = Default::default();
    let (wake_at, mut sweep_due) = (Instant::now(), Instant::now());
    let mut tender =
        Tender { controller, cluster: &cluster, wake: wake.clone(), wake_at, errands, tended, rosters, unsettled };
    loop {
        tokio::select! {
            () = nodes.changed_eventually() => {}
            () = runs.changed_eventually() => {}
            () = rollouts.changed_eventually() => {}
            () = wake.notified() => {}
            () = sleep_until(tender.wake_at) => {}
        }
        // Whatever else has arrived is taken along.
        nodes.changed_eventually().now_or_never();
        runs.changed_eventually().now_or_never();
        rollouts.changed_eventually().now_or_never();
        tender.wake_at = Instant::now() + PASS_INTERVAL_MAX;
        if nodes.is_live() && runs.is_live() && rollouts.is_live() {
            tender.catch_up(&mut nodes, &mut runs);
            for begun in tender.pass(&nodes, &runs, &rollouts).await {
                runs.expect(begun);
                wake.notify_one();
            }
            let named = rollouts.iter().filter_map(|rollout| Some((rollout.name_any(), rollout.status.clone()?)));
            statuses.replace(named.collect());
            if Instant::now() < sweep_due {
                tender.wake_at = tender.wake_at.min(sweep_due);
                continue;
            }
            let now = controller.site.host.now().time;
            let next_expiry_ms = expiry::delete_expired(&cluster, &mut runs, &mut rollouts, now).await;
            sweep_due =
                Instant::now() + next_expiry_ms.map_or(SWEEP_INTERVAL, Duration::from_millis).min(SWEEP_INTERVAL);
            next_expiry_ms.into_iter().for_each(|ms| tender.wake_in(ms));
        }
    }
}

impl Tender<'_> {
    fn wake_in(&mut self, ms: u64) {
        self.wake_at = self.wake_at.min(Instant::now() + Duration::from_millis(ms).min(PASS_INTERVAL_MAX));
    }

    fn catch_up(&mut self, nodes: &mut Mirror<'_, Node>, runs: &mut Mirror<'_, NodeRun>) {
        for uid in nodes.take_touched() {
            self.rosters.values_mut().for_each(|roster| roster.note_node(&uid, nodes.get(&uid)));
        }
        for uid in runs.take_touched() {
            let record = runs.get(&uid).and_then(|run| Record::of(run, |uid| nodes.get(uid)));
            self.rosters.values_mut().for_each(|roster| roster.note_run(&uid, record, |uid| nodes.get(uid)));
            match record.is_some_and(|record| !record.is_settled()) {
                true => self.unsettled.insert(uid),
                false => self.unsettled.remove(&uid),
            };
        }
    }

    /// Returns the NodeRuns that it has created.
    async fn pass(
        &mut self,
        nodes: &Mirror<'_, Node>,
        runs: &Mirror<'_, NodeRun>,
        rollouts: &Mirror<'_, NodeRollout>,
    ) -> Vec<NodeRun> {
        let mut records: HashMap<&str, Vec<Record<'_>>> = HashMap::new();
        let record_of = |run| Record::of(run, |uid| nodes.get(uid));
        for record in self.unsettled.iter().filter_map(|uid| record_of(runs.get(uid)?)) {
            records.entry(record.rollout_uid).or_default().push(record);
        }
        let (mut rosters, mut begun) = (std::mem::take(&mut self.rosters), Vec::new());
        for rollout in rollouts.iter().filter(|rollout| !rollout.has_succeeded() || has_finalizer(*rollout)) {
            let uid = rollout.uid().unwrap_or_default();
            let roster = rosters.remove(&uid).filter(|roster| roster.is_for(rollout));
            let roster =
                roster.unwrap_or_else(|| Roster::new(rollout, nodes.iter(), runs.iter().filter_map(record_of)));
            let records = records.remove(uid.as_str()).unwrap_or_default();
            begun.extend(self.tend_one(rollout, &roster, &records, nodes.len()).await);
            self.rosters.insert(uid, roster);
        }
        self.tended.retain(|uid, _| self.rosters.contains_key(uid));
        for record in records.values().flatten() {
            record.duty(Leave::Nothing).into_iter().for_each(|duty| self.errands.see_to(duty, record, None));
        }
        self.errands.drop_the_rest();
        begun
    }

    async fn tend_one(
        &mut self,
        rollout: &NodeRollout,
        roster: &Roster,
        records: &[Record<'_>],
        node_count: usize,
    ) -> Vec<NodeRun> {
        let (uid, now) = (rollout.uid().unwrap_or_default(), Instant::now());
        let new = || Tended { lookout: None, patched: None, status_due: now, not_before: now };
        let mut tended = self.tended.remove(&uid).unwrap_or_else(new);
        tended.lookout.take_if(|lookout| lookout.blockers != rollout.spec.blockers);
        let lookout =
            tended.lookout.get_or_insert_with(|| Lookout::post(&rollout.spec.blockers, self.controller, &self.wake));
        let scene = Scene {
            rollout,
            roster,
            records,
            node_count,
            blocked: &lookout.blocked(),
            now: self.controller.site.host.now().time,
        };
        let plan = scene.plan();
        plan.wake_in_ms.into_iter().for_each(|ms| self.wake_in(ms));
        tended.lookout.take_if(|_| plan.verdict.is_some());
        for record in records {
            if let Some(duty) = record.duty(plan.leave_for(record, &scene)) {
                self.errands.see_to(duty, record, Some(rollout));
            }
        }
        let acted = if tended.not_before <= now { self.act(&scene, &plan, &mut tended).await } else { Ok(Vec::new()) };
        let begun = acted.unwrap_or_else(|failure| {
            self.cluster
                .observer()
                .held_up(ExitCode::FAILED, format!("NodeRollout {}: {}", rollout.name_any(), failure.message));
            tended.not_before = now + PASS_INTERVAL_MAX;
            Vec::new()
        });
        self.tended.insert(uid, tended);
        begun
    }

    /// The finalizer is there from before the first node is begun until the rollout's status says that it has ended.
    async fn act(&mut self, scene: &Scene<'_>, plan: &Plan<'_>, tended: &mut Tended) -> Result<Vec<NodeRun>, Failure> {
        let (rollout, cluster) = (scene.rollout, self.cluster);
        let has_finalizer = has_finalizer(rollout);
        let to_begin = plan.begin.iter().filter(|_| has_finalizer).take(BEGUN_AT_ONCE_MAX);
        let create = async |run: NodeRun| {
            cluster.call_or(&[409], async |client| Api::all(client).create(&PostParams::default(), &run).await).await
        };
        let begun = try_join_all(to_begin.map(|node| create(new_record(rollout, node, scene.now)))).await?;
        if !begun.is_empty() || tended.patched == rollout.metadata.resource_version {
            return Ok(begun.into_iter().flatten().collect());
        }

        let is_deleted = rollout.metadata.deletion_timestamp.is_some();
        let status = status::status_of(scene, plan, |record| self.errands.waiting_on(record));
        let news = status::news(rollout.status.as_ref(), &status);
        let patch = if plan.verdict.is_none() && !has_finalizer && !is_deleted {
            finalizer_patch(rollout, true)
        } else if rollout.status.as_ref() != Some(&status) {
            if news.is_none() && Instant::now() < tended.status_due {
                self.wake_at = self.wake_at.min(tended.status_due);
                return Ok(Vec::new());
            }
            tended.status_due = Instant::now() + STATUS_INTERVAL;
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
            tended.patched = rollout.resource_version();
        }
        if let Some(news) = news.filter(|_| is_of_status && patched.is_some()) {
            let has_just_ended =
                status.ended.is_some() && rollout.status.as_ref().is_none_or(|before| before.ended.is_none());
            let (controller, rollout, now) = (self.controller.clone(), rollout.clone(), scene.now);
            spawn_local(async move {
                controller.connection.cluster(&Contact::default()).announce(rollout.object_ref(&()), news).await;
                if has_just_ended {
                    spans::send_rollout_span(&controller, &rollout, status.message, now).await;
                }
            });
        }
        Ok(Vec::new())
    }
}
