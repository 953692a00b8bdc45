//! Carries out one transition for one node.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kube::core::Selector;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::record::{BOOT_ID, ROLLOUT_LABEL, Record, Stage, Transition, finalizer_patch, trace_of};
use super::spans::send_node_span;
use crate::cluster::lease::Holder;
use crate::cluster::node::{Facts, Name, REASON, Wanted, cordoned_by, is_cordoned};
use crate::cluster::resources::{NodeRollout, NodeRun, Timeouts};
use crate::cluster::{Cluster, NewEvent, Observer, drain};
use crate::engine::{Failure, Timestamp};
use crate::fleet::ApiHealth;
use crate::fleet::context::Controller;
use crate::gate::RunLimit;
use crate::workflow::{ExitCode, HumanDuration, document};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// A node's task notes here what its transition waits on, for the rollout's status.
pub struct Waiting {
    pub what: RefCell<Option<String>>,
    pub wake: Rc<Notify>,
}

impl Observer for Waiting {
    fn held_up(&self, _: ExitCode, what: String) {
        if self.what.replace(Some(what.clone())) != Some(what) {
            self.wake.notify_one();
        }
    }

    fn note(&self, line: &str) {
        tracing::debug!("{line}");
    }
}

/// This carries out one transition for one node of a rollout, such as its drain.
pub struct NodeTask {
    pub controller: Rc<Controller>,
    pub run: NodeRun,
    /// `None` if it has been removed by force.
    pub rollout: Option<NodeRollout>,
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
        let Some(record) = Record::of(&self.run, |_| None) else { return };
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
                let holder =
                    Holder { run: record.rollout_uid.to_owned(), host: format!("NodeRollout {}", self.rollout_name()) };
                let selected = self
                    .task
                    .rollout
                    .as_ref()
                    .and_then(|rollout| Selector::try_from(rollout.spec.node_selector.clone()).ok());
                let limit = RunLimit { selector: selected.unwrap_or_default().to_string(), parallel: slots };
                self.task.controller.gate(cluster).claim(node, &holder, &limit).await?;
                self.patch(record.moved_to(Stage::Draining, None, self.now())).await.map(drop)
            }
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
                self.let_go().await?;
                self.patch(record.moved_to(Stage::Failed, None, record.since())).await.map(drop)
            }
            Transition::Forget if cluster.look_for_node(node).await?.is_ok() => {
                Err(Failure::new("the Node is still there"))
            }
            Transition::Forget => {
                self.let_go().await?;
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

    async fn drain(&self) -> Result<(), Failure> {
        let Self { record, cluster, node, .. } = self;
        let Some(NodeRollout { spec, .. }) = &self.task.rollout else { return self.turn_back(None).await };
        let options: drain::Options = document::from_value(&json!({
            "node": record.run.spec.node, "force": spec.drain.force, "delete_emptydir_data": spec.drain.delete_empty_dir_data,
        }))?;
        let drain = async {
            cluster.cordon(node, record.rollout_uid).await?;
            // One may have landed before the cordon.
            for blocker in &spec.blockers.pods {
                if blocker.pod_on(&record.run.spec.node, cluster).await?.is_some() {
                    return Ok(false);
                }
            }
            if !spec.drain.skip {
                cluster.drain(&options).await?;
                cluster.check_drained(&options).await?;
            }
            Ok(self.task.controller.gate(cluster).check(node, record.rollout_uid).await?.is_ok())
        };
        match self.within(|timeouts| &timeouts.drain, drain).await {
            Ok(true) => {
                let facts = Facts::of(&cluster.node(node).await?, &self.task.controller.site.host.facts);
                let mut patch = record.moved_to(Stage::Running, None, self.now());
                patch["metadata"]["annotations"][BOOT_ID] = facts.boot_id.into();
                patch["spec"] = json!({"suspend": false});
                self.patch(patch).await.map(drop)
            }
            Ok(false) => self.turn_back(None).await,
            Err(error) => self.turn_back(Some(&format!("drain: {error}"))).await,
        }
    }

    async fn put_back(&self) -> Result<(), Failure> {
        let Self { record, cluster, node, .. } = self;
        if let Err(cause) = self.check_is_well().await? {
            let error = record.error().map_or(cause.clone(), |first| format!("{first}; {cause}"));
            let reason = format!("NodeRollout {}: {error}", self.rollout_name());
            cluster.set_metadata(node, true, "annotations", &[(REASON.to_owned(), Some(reason))].into()).await?;
            return self.end(Stage::LeftDown, Some(&error)).await;
        }
        self.let_go().await?;
        match record.error() {
            _ if record.has_run_well() => self.end(Stage::Succeeded, None).await,
            Some(error) => self.end(Stage::Failed, Some(error)).await,
            None => self.withdraw().await,
        }
    }

    /// A `Ready` from before the run is no answer.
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
        let has_rebooted = run.status.as_ref().is_some_and(|status| status.rebooted == Some(true));
        let boot_id_other_than = run.annotations().get(BOOT_ID).filter(|id| has_rebooted && !id.is_empty()).cloned();
        let wanted =
            Wanted { ready: true, heartbeat: boot_id_other_than.is_none(), boot_id_other_than, ..Wanted::default() };
        Ok(self.within(|timeouts| &timeouts.ready, cluster.wait_for_node(node, &wanted)).await.map(drop))
    }

    async fn let_go(&self) -> Result<(), Failure> {
        self.cluster.uncordon(&self.node, Some(self.record.rollout_uid)).await?;
        self.cluster.release_leases(&self.node, Some(self.record.rollout_uid)).await.map(drop)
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
