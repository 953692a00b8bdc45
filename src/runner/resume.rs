//! Taking over a run that another process has left.

use std::rc::Rc;
use std::time::Duration;

use tracing::info;

use super::drive::Driver;
use super::recorder::{Fallback, Recorder};
use super::start::busy;
use super::{Driven, RunError, Runner, Stopped, operator, supervise};
use crate::actions::is_killable;
use crate::cluster;
use crate::engine::{Decision, Event, Failure, Parked, Pause, Secrets, State};
use crate::journal::{Mark, Request, RunRow};
use crate::limits::OTHER_RUNNER_WAIT;

/// On whose behalf a run is resumed.
#[derive(Clone, Copy, Default)]
pub struct Resume {
    /// How long to wait for a live runner.
    pub patience: Duration,
    /// Take a run that was begun on another machine, or whose cluster is no longer the kubeconfig's current one.
    pub force: bool,
    /// This very run is wanted, which lifts a pause by Ctrl-C.
    pub is_wanted: bool,
    /// A person has named this run, which lifts any pause.
    pub is_by_a_person: bool,
    pub is_per_boot: bool,
}

impl Resume {
    /// A person has named the run.
    pub fn by_name(force: bool) -> Self {
        Self { force, is_wanted: true, is_by_a_person: true, ..Self::default() }
    }

    /// The same `run` command has been given again, perhaps by a script.
    pub fn by_run() -> Self {
        Self { is_wanted: true, ..Self::default() }
    }

    fn lifts(self, pause: Pause) -> bool {
        match pause {
            Pause::CtrlC => self.is_wanted,
            Pause::Stale | Pause::Operator => self.is_by_a_person,
        }
    }
}

impl Runner {
    /// Goes on with a run, or reports one that has ended.
    pub async fn resume(self: &Rc<Self>, row: &RunRow, how: Resume) -> Result<Driven, RunError> {
        self.check_machine(row, how.force).await?;
        if self.site.state.run(row.id).mark() == Some(Mark::Over) {
            for descendant in self
                .journal()?
                .unfinished()
                .await?
                .iter()
                .filter(|other| other.start.root == row.id && other.id != row.id)
            {
                let mut driver = self.take(descendant, how.patience, Fallback::default()).await?;
                driver.recorder.record_unrecorded_end()?;
                driver.drive().await?;
            }
        }
        let fallback = if how.is_per_boot { Fallback::per_boot() } else { Fallback::default() };
        let mut driver = self.take(row, how.patience, fallback).await?;
        let (now, run) = (self.site.host.now(), &driver.recorder.run);
        // Its caller could not take it over and has failed, so nothing wants its work, and it still has the lock.
        let is_abandoned =
            row.parent.is_some() && !how.is_per_boot && self.journal()?.unfinished_caller(row).await?.is_none();
        if is_abandoned {
            let operator = operator(Some("its caller has ended".to_owned()));
            driver.to_self.send(Request::Cancel { operator, no_undo: false }).ok();
        }
        let has_requests = is_abandoned || !self.journal()?.requests(row).await?.is_empty();
        let is_stale = run.state() == State::Running
            && run.workflow().definition.resume_within.is_some_and(|limit| run.overdue_ms(&now) > limit.millis());
        let is_marked = self.site.state.run(row.id).mark().is_some();
        let pause_change = match run.pause() {
            _ if run.ending().is_some() => None,
            Some(pause) if how.lifts(pause) => Some(Event::Unpaused { operator: operator(None) }),
            None if is_stale && !how.is_by_a_person && !is_marked => {
                Some(Event::Paused { cause: Pause::Stale, operator: None })
            }
            _ => None,
        };

        // A run that would only park again is left as it is, so that the timer writes nothing.
        let parked = match (run.pause(), run.decide(run.last())) {
            _ if has_requests || pause_change.is_some() || is_marked => None,
            (Some(_), _) => Some(Stopped::Parked(Parked::Person, None)),
            (_, Decision::Park(Parked::Person, _)) if self.site.attended && how.is_wanted => None,
            (_, Decision::Park(Parked::Reboot, _)) if now.boot != run.last().boot => None,
            (_, Decision::Park(parked, wake_ms)) if !run.is_due(&now) => Some(Stopped::Parked(parked, wake_ms)),
            _ => None,
        };
        if let Some(stopped) = parked {
            let Recorder { row, run, .. } = driver.recorder;
            return Ok(Driven { row, run, stopped, unrecorded: None });
        }
        if !how.force && driver.recorder.run.ending().is_none() {
            let tie = self.site.state.run(row.start.root).cluster();
            self.unless_signalled(cluster::check_context(&tie)).await?.map_err(RunError::Refused)?;
        }
        // A per-boot workflow is what brings the node up.
        let has_rebooted = driver.recorder.run.last().boot != now.boot;
        self.awaits_startup.update(|awaits| !how.is_per_boot && (awaits || has_rebooted));
        driver.recover().await?;
        if let Some(event) = pause_change.filter(|_| driver.recorder.run.ending().is_none()) {
            driver.recorder.record(event.into())?;
        }
        driver.drive().await
    }

    /// A cloned image brings its journal along, and the run in it is about another machine.
    pub(super) async fn check_machine(&self, row: &RunRow, force: bool) -> Result<(), RunError> {
        let machine_id = &self.site.host.facts.machine_id;
        match (row.ending.is_some() || row.start.machine_id == *machine_id, force) {
            (true, _) => Ok(()),
            (false, true) => Ok(self.journal()?.adopt(row, machine_id).await?),
            (false, false) => Err(RunError::invalid(format!(
                "run {} was begun on another machine ({}); if it is meant for this one, add --force",
                row.short_id(),
                row.start.host_name
            ))),
        }
    }

    /// Locks a run and reads it.
    pub(super) async fn take(
        self: &Rc<Self>,
        row: &RunRow,
        patience: Duration,
        fallback: Fallback,
    ) -> Result<Driver, RunError> {
        let lock =
            self.unless_signalled(self.site.state.run(row.id).lock(patience)).await??.ok_or_else(|| busy(row))?;
        let bundle = self.journal()?.bundle(row).await?;
        let run = self.journal()?.replay(row, bundle.workflow.clone(), fallback.goes_forward).await?;
        Ok(Driver::new(Recorder::new(self.clone(), row.clone(), run, fallback), bundle.into(), Some(lock)))
    }
}

impl Driver {
    /// Ends what the last runner left running, and records what has happened since.
    pub(super) async fn recover(&mut self) -> Result<(), RunError> {
        if self.recorder.run.ending().is_none() || self.recorder.row.parent.is_some() {
            self.recall_secrets().await;
        }
        let Recorder { runner, row, run, .. } = &self.recorder;
        if run.ending().is_some() {
            return Ok(());
        }
        let mark = runner.site.state.run(row.id).mark();
        if mark == Some(Mark::Over) {
            return self.recorder.record_unrecorded_end();
        }
        let processes = &runner.site.host.processes;
        for unit in run.in_flight() {
            let attempt_id = supervise::identity(row, run, unit).attempt_id();
            let still_there =
                |failure: Failure| RunError::NotFinished(format!("step {}: {}", run.label(unit), failure.message));
            if run.inputs(unit, &Secrets::new()).with.is_ok_and(|with| !is_killable(&with)) {
                if run.last().boot == runner.site.host.facts.boot_id {
                    info!("{}: waiting for its last command to exit", run.label(unit));
                }
                runner
                    .unless_signalled(processes.outwait_command(&attempt_id, OTHER_RUNNER_WAIT))
                    .await?
                    .map_err(still_there)?;
            }
            processes.end_attempt(&attempt_id).await.map_err(still_there)?;
        }
        let mut entries = run.recovery(&runner.site.host.now());
        if mark.is_some() && !run.only_unwinds() {
            let error = "the journal failed while this run was under way".to_owned();
            entries.push(Event::JournalFailed { error, phase: run.phase() }.into());
        }
        entries.into_iter().try_for_each(|entry| self.recorder.record(entry))
    }
}
