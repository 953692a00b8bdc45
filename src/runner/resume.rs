//! Taking over a run that another process has left.

use std::rc::Rc;
use std::time::Duration;

use tracing::info;

use super::drive::Driver;
use super::recorder::{Fallback, Recorder};
use super::start::busy;
use super::{Driven, RunError, Runner, Stopped, operator, supervise};
use crate::actions::is_killable;
use crate::engine::{Decision, Event, Parked, Pause, Secrets, State};
use crate::journal::{FileLock, RunRow};
use crate::limits::OTHER_RUNNER_WAIT;

/// On whose behalf a run is resumed.
#[derive(Clone, Copy, Default)]
pub struct Resume {
    /// How long to wait for a live runner.
    pub patience: Duration,
    /// Take a run that was begun on another machine.
    pub force: bool,
    /// This very run is wanted, which lifts a pause by Ctrl-C.
    pub is_wanted: bool,
    /// A person has named this run, and so has seen how old it is.
    pub lifts_stale: bool,
    pub is_per_boot: bool,
}

impl Resume {
    /// A person has named the run.
    pub fn by_name(force: bool) -> Self {
        Self { force, is_wanted: true, lifts_stale: true, ..Self::default() }
    }

    /// The same `run` command has been given again, perhaps by a script.
    pub(super) fn by_run() -> Self {
        Self { is_wanted: true, ..Self::default() }
    }

    fn lifts(self, pause: Pause) -> bool {
        match pause {
            Pause::CtrlC => self.is_wanted,
            Pause::Stale => self.lifts_stale,
        }
    }
}

impl Runner {
    /// Goes on with a run, or reports one that has ended.
    pub async fn resume(self: &Rc<Self>, row: &RunRow, how: Resume) -> Result<Driven, RunError> {
        self.check_machine(row, how.force).await?;
        let fallback = if how.is_per_boot { Fallback::per_boot() } else { Fallback::default() };
        let mut driver = self.take(row, how.patience, fallback).await?;
        let (now, run) = (self.site.host.now(), &driver.recorder.run);
        let has_requests = !self.journal()?.requests(row).await?.is_empty();
        let is_stale = run.state() == State::Running
            && run.workflow().definition.resume_within.is_some_and(|limit| run.overdue_ms(&now) > limit.millis());
        let is_marked = self.site.state.run(row.id).is_unwind_only();
        let pause_change = match run.pause() {
            _ if run.ending().is_some() => None,
            Some(pause) if how.lifts(pause) => Some(Event::Unpaused { operator: operator(None) }),
            None if is_stale && !how.lifts_stale && !is_marked => Some(Event::Paused { cause: Pause::Stale }),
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
        driver.recover().await?;
        if let Some(event) = pause_change {
            driver.recorder.record(event.into())?;
        }
        driver.drive().await
    }

    /// Goes on with every run that has no live runner and waits for no person, per-boot runs first.
    pub async fn resume_all(self: &Rc<Self>, force: bool) -> Result<Vec<Result<Driven, RunError>>, RunError> {
        let boot_lock = self.site.state.boot_lock();
        if FileLock::is_held(&boot_lock) {
            info!("waiting for `nodesaga boot` to finish");
            let waited = self.unless_signalled(FileLock::wait_for(&boot_lock, OTHER_RUNNER_WAIT)).await??;
            waited
                .ok_or_else(|| RunError::Busy("`nodesaga boot` is still running; see `nodesaga status`".to_owned()))?;
        }
        self.resume_unfinished(force, &[]).await
    }

    pub(super) async fn resume_unfinished(
        self: &Rc<Self>,
        force: bool,
        done: &[uuid::Uuid],
    ) -> Result<Vec<Result<Driven, RunError>>, RunError> {
        let mut rows = self.journal()?.unfinished().await?;
        rows.retain(|row| row.parent.is_none() && !done.contains(&row.id));
        let per_boot = if rows.is_empty() { Vec::new() } else { self.site.library.per_boot_names() };
        rows.sort_by_key(|row| !per_boot.contains(&row.workflow));
        let mut results = Vec::new();
        for row in rows {
            let how = Resume { force, is_per_boot: per_boot.contains(&row.workflow), ..Resume::default() };
            let last_seq = self.journal()?.last_seq(&row).await?;
            match self.resume(&row, how).await {
                Err(RunError::Busy(_)) => {}
                Ok(Driven { stopped: Stopped::Parked(Parked::Person, _), run, .. }) if run.seq() == last_seq => {}
                result => {
                    // A reboot that was asked for long ago and has not come must not hold up the other runs.
                    let is_last = self.is_going_down(&result)
                        && !result.as_ref().is_ok_and(|driven| driven.run.seq() == last_seq);
                    results.push(result);
                    if is_last {
                        break;
                    }
                }
            }
        }
        Ok(results)
    }

    /// Whether it is too late to take up another run.
    pub(super) fn is_going_down(&self, last: &Result<Driven, RunError>) -> bool {
        self.signalled().is_some()
            || matches!(last, Ok(Driven { stopped: Stopped::Parked(Parked::Reboot, _) | Stopped::Signalled(_), .. }))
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
        let run = self.journal()?.replay(row, bundle.workflow.clone()).await?;
        Ok(Driver::new(Recorder::new(self.clone(), row.clone(), run, fallback), bundle, Some(lock)))
    }
}

impl Driver {
    /// Ends what the last runner left running, and records what has happened since.
    pub(super) async fn recover(&mut self) -> Result<(), RunError> {
        let Recorder { runner, row, run, .. } = &self.recorder;
        if run.ending().is_some() {
            return Ok(());
        }
        let processes = &runner.site.host.processes;
        for unit in run.in_flight() {
            let attempt_id = supervise::identity(row, run, unit).attempt_id();
            let gone = if run.inputs(unit, &Secrets::new()).with.is_ok_and(|with| !is_killable(&with)) {
                info!("{}: waiting for whatever is left of its last attempt", run.label(unit));
                runner.unless_signalled(processes.outwait_attempt(&attempt_id, OTHER_RUNNER_WAIT)).await?
            } else {
                processes.end_attempt(&attempt_id).await
            };
            gone.map_err(|failure| RunError::NotFinished(format!("step {}: {}", run.label(unit), failure.message)))?;
        }
        let mut entries = run.recovery(&runner.site.host.now());
        if runner.site.state.run(row.id).is_unwind_only() && !run.only_unwinds() {
            let error = "the journal failed while this run was under way".to_owned();
            entries.push(Event::JournalFailed { error, phase: run.phase() }.into());
        }
        entries.into_iter().try_for_each(|entry| self.recorder.record(entry))
    }
}
