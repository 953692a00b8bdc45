//! Carries out one transition for one node.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kube::core::Selector;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::record::{ROLLOUT_LABEL, Record, Stage, Transition, finalizer_patch, trace_of};
use super::spans::send_node_span;
use crate::cluster::drain::Overrides;
use crate::cluster::lease::Holder;
use crate::cluster::node::{Facts, Name, REASON, cordoned_by, is_cordoned};
use crate::cluster::resources::{NodeRollout, NodeRun, RolloutDrain, Timeouts};
use crate::cluster::{Cluster, NewEvent, Observer};
use crate::engine::{Failure, Timestamp};
use crate::fleet::api_health::ApiHealth;
use crate::fleet::context::Controller;
use crate::gate::Terms;
use crate::gate::etcd::Route;
use crate::maintenance::{Effects, Maintenance};
use crate::workflow::{ExitCode, HumanDuration};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// A node's task notes here what its transition waits on, for the rollout's status.
pub struct Waiting {
    pub what: RefCell<Option<String>>,
    pub wake: Rc<dyn Fn()>,
}

impl Observer for Waiting {
    fn held_up(&self, _: ExitCode, what: String) {
        if self.what.replace(Some(what.clone())) != Some(what) {
            (self.wake)();
        }
    }

    fn note(&self, line: &str) {
        tracing::debug!("{line}");
    }
}

/// Carries out one transition for one node of a rollout, such as its drain.
pub struct NodeTask {
    pub controller: Rc<Controller>,
    pub run: NodeRun,
    /// `None` if it has been removed by force.
    pub rollout: Option<NodeRollout>,
    pub is_of_the_control_plane: bool,
    pub waiting: Rc<Waiting>,
}

struct Work<'a> {
    task: &'a NodeTask,
    record: Record<'a>,
    cluster: Cluster<'a>,
    node: Name,
}

impl NodeTask {
    /// Returns once it has moved the node on, or has found that the NodeRun has changed.
    pub async fn perform(self, transition: Transition) {
        let Some(record) = Record::of(&self.run, None) else { return };
        let attempt = async || {
            let node = Name::try_from(self.run.spec.node.clone()).map_err(Failure::new)?;
            let cluster = self.controller.connection.for_node(&self.run.spec.node, record.node_uid, &*self.waiting)?;
            Work { task: &self, record, cluster, node }.perform(transition).await
        };
        while let Err(Failure { message, .. }) = attempt().await {
            if self.waiting.what.borrow().as_ref() != Some(&message) {
                tracing::warn!("NodeRun {}: {message}", self.run.name_any());
            }
            self.waiting.held_up(ExitCode::FAILED, message);
            sleep(TRY_AGAIN_AFTER).await;
        }
    }
}

impl Work<'_> {
    async fn perform(&self, transition: Transition) -> Result<(), Failure> {
        let Self { record, cluster, node, .. } = self;
        match transition {
            Transition::TakeLeases { slots } => {
                let Maintenance { gate, mut terms, run, .. } = self.on_the_way_down().await?;
                terms.limit.parallel = slots;
                gate.claim(node, &Holder { run, host: format!("NodeRollout {}", self.rollout_name()) }, &terms).await?;
                self.patch(record.moved_to(Stage::Draining, None, self.now())).await.map(drop)
            }
            Transition::Drain if self.task.rollout.is_none() => self.turn_back(None).await,
            Transition::Drain => self.drain().await,
            Transition::AwaitAgent => {
                let (limit, left) = self.time(|timeouts| &timeouts.agent);
                sleep(left).await;
                self.turn_back(Some(&format!("no agent on {node} has taken the NodeRun in {limit}"))).await
            }
            Transition::Return => {
                let is_by_hand = record.run.spec.cancel && !record.run.may_have_acted();
                self.turn_back(is_by_hand.then_some("its NodeRun was cancelled")).await
            }
            Transition::PutBack => self.put_back().await,
            Transition::Release if is_cordoned(&cluster.node(node).await?) => {
                Err(Failure::new("the node is still cordoned"))
            }
            Transition::Release => {
                self.maintenance().put_back(false).await?;
                self.patch(record.moved_to(Stage::Failed, None, record.since())).await.map(drop)
            }
            Transition::Forget if cluster.look_for_node(node).await?.is_ok() => {
                Err(Failure::new("the Node is still there"))
            }
            Transition::Forget => {
                self.maintenance().put_back(false).await?;
                let stage = if record.error().is_some() { Stage::Failed } else { Stage::Gone };
                self.patch(self.calling_off(record.moved_to(stage, None, self.now()))).await.map(drop)
            }
            Transition::Drop => self.patch(finalizer_patch(record.run, false)).await.map(drop),
        }
    }

    fn now(&self) -> Timestamp {
        self.task.controller.site.host.now().time
    }

    fn rollout_name(&self) -> &str {
        self.record.run.labels().get(ROLLOUT_LABEL).map_or("", String::as_str)
    }

    /// One of the timeouts, and what is left of it in this stage.
    fn time(&self, which: fn(&Timeouts) -> &String) -> (HumanDuration, Duration) {
        let written = self.task.rollout.as_ref().and_then(|rollout| which(&rollout.spec.timeouts).parse().ok());
        let limit: HumanDuration = written.or_else(|| which(&Timeouts::default()).parse().ok()).unwrap_or_default();
        let spent = Duration::from_millis(self.now().ms_since(self.record.since()));
        (limit, limit.left_after(spent))
    }

    /// Gives the reason if the work fails or takes too long.
    async fn within<T>(
        &self,
        which: fn(&Timeouts) -> &String,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, String> {
        let (limit, left) = self.time(which);
        let timed_out = |_| {
            let waited_on = self.task.waiting.what.take().map(|what| format!(", waiting on {what}"));
            format!("timed out after {limit}{}", waited_on.unwrap_or_default())
        };
        timeout(left, work).await.map_err(timed_out)?.map_err(|failure| failure.message)
    }

    async fn patch(&self, patch: Value) -> Result<Option<NodeRun>, Failure> {
        self.cluster.patch_as_read(Api::all, self.record.run, patch).await
    }

    fn calling_off(&self, mut patch: Value) -> Value {
        if !self.record.run.is_over() {
            patch["spec"] = json!({"cancel": true});
        }
        patch
    }

    async fn turn_back(&self, error: Option<&str>) -> Result<(), Failure> {
        self.patch(self.calling_off(self.record.moved_to(Stage::Returning, error, self.now()))).await.map(drop)
    }

    fn maintenance(&self) -> Maintenance<'_> {
        let (gate, run) = (self.task.controller.gate(&self.cluster, Route::None), self.record.rollout_uid.to_owned());
        Maintenance { gate, terms: Terms::default(), node: self.node.clone(), run, drain: None }
    }

    /// With the rollout's own terms, and the way to etcd if the node shows that it has a member.
    async fn on_the_way_down(&self) -> Result<Maintenance<'_>, Failure> {
        let mut maintenance = self.maintenance();
        let Some(NodeRollout { spec, .. }) = &self.task.rollout else { return Ok(maintenance) };
        let RolloutDrain { skip, force, delete_empty_dir_data: delete_emptydir_data } = spec.drain;
        maintenance.drain = (!skip).then_some(Overrides { force, delete_emptydir_data, disable_eviction: false });
        maintenance.terms.limit.selector =
            Selector::try_from(spec.node_selector.clone()).unwrap_or_default().to_string();
        maintenance.terms.window = spec.pace.window.as_deref().unwrap_or_default().parse()?;
        maintenance.terms.pod_blockers.clone_from(&spec.blockers.pods);
        if self.task.is_of_the_control_plane {
            let node = [Facts::of(&self.cluster.node(&self.node).await?, &maintenance.gate.host.facts)];
            if self.cluster.etcd_endpoints(&node).await?.iter().any(|seen| seen.node.as_ref() == Some(&node[0].name)) {
                maintenance.gate.etcd = Route::OnNodes { ssh: None, here: None };
            }
        }
        Ok(maintenance)
    }

    async fn drain(&self) -> Result<(), Failure> {
        let maintenance = self.on_the_way_down().await?;
        let take_out = async {
            Ok(match maintenance.take_out().await? {
                Ok(baseline) => maintenance.check().await?.map(|()| baseline),
                refused => refused,
            })
        };
        match self.within(|timeouts| &timeouts.drain, take_out).await {
            Ok(Ok(baseline)) => self.patch(self.record.let_run(&baseline, self.now())).await.map(drop),
            // The node has not failed, and waits for its turn again.
            Ok(Err(_)) => self.turn_back(None).await,
            Err(error) => self.turn_back(Some(&format!("drain: {error}"))).await,
        }
    }

    async fn put_back(&self) -> Result<(), Failure> {
        let (record, maintenance) = (&self.record, self.maintenance());
        if let Err(cause) = self.check_is_well().await? {
            let error = record.error().map_or(cause.clone(), |first| format!("{first}; {cause}"));
            maintenance.leave_down(format!("NodeRollout {}: {error}", self.rollout_name())).await?;
            return self.end(Stage::LeftDown, Some(&error)).await;
        }
        maintenance.put_back(false).await?;
        match record.error() {
            _ if record.has_run_well() => self.end(Stage::Succeeded, None).await,
            Some(error) => self.end(Stage::Failed, Some(error)).await,
            None => self.withdraw().await,
        }
    }

    async fn check_is_well(&self) -> Result<Result<(), String>, Failure> {
        let Self { record: record @ Record { run, .. }, cluster, node, .. } = self;
        if run.needs_a_person() {
            return Ok(Err("the node needs a person".to_owned()));
        }
        if !record.has_run_well() {
            let found = cluster.node(node).await?;
            if cordoned_by(&found).is_some_and(|owner| owner == record.rollout_uid)
                && found.annotations().contains_key(REASON)
            {
                return Ok(Err("it had been left down before".to_owned()));
            }
        }
        if !run.may_have_acted() {
            return Ok(Ok(()));
        }
        let rebooted = run.status.as_ref().is_some_and(|status| status.rebooted == Some(true));
        let (maintenance, effects) = (self.maintenance(), Effects { rebooted, ..Effects::default() });
        Ok(self.within(|timeouts| &timeouts.ready, maintenance.prove(record.baseline(), effects)).await)
    }

    async fn end(&self, stage: Stage, error: Option<&str>) -> Result<(), Failure> {
        let (controller, run, now) = (self.task.controller.clone(), self.record.run.clone(), self.now());
        let (patch, trace) = (self.record.moved_to(stage, error, now), trace_of(self.record.rollout_uid));
        let (rollout, error) =
            (self.task.rollout.as_ref().map(|rollout| rollout.object_ref(&())), error.map(str::to_owned));
        // On its own, since this task is dropped as soon as the patch shows.
        let end = spawn_local(async move {
            let api_health = ApiHealth::default();
            let cluster = controller.connection.cluster(&api_health);
            if cluster.patch_as_read(Api::all, &run, patch).await?.is_some() {
                if let (Some(rollout), Some(error)) = (rollout, &error) {
                    cluster
                        .announce(rollout, NewEvent::warning("NodeFailed", format!("{}: {error}", run.spec.node)))
                        .await;
                }
                send_node_span(&controller, trace, &run, error, now).await;
            }
            Ok(())
        });
        end.await.unwrap_or(Ok(()))
    }

    /// Nothing has come of it, so the node waits for its turn again.
    async fn withdraw(&self) -> Result<(), Failure> {
        let run = self.record.run;
        if run.metadata.deletion_timestamp.is_some() {
            return self.patch(finalizer_patch(run, false)).await.map(drop);
        }
        self.cluster.delete_as_read(Api::all, run).await
    }
}
