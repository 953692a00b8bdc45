//! A local call: a child run, driven by the attempt that calls it.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::drive::Driver;
use super::recorder::{Fallback, Recorder};
use super::start::NewRun;
use super::supervise::{self, Halt};
use super::{RunError, Runner, Stopped};
use crate::actions::{Attempt, CallWith, Caller};
use crate::cluster::Observer;
use crate::engine::{
    Ending, Failure, Interruption, Located, Operator, Outcome, Parked, Returned, State, UnitId, Verdict, Wait,
};
use crate::journal::{Bundle, JournalError, LockRule, Request, RunRow};
use crate::limits::{CALL_DEPTH_MAX, OTHER_RUNNER_WAIT};
use crate::workflow::definition::{AfterReboot, Definition};
use crate::workflow::document::Node;
use crate::workflow::params::ParamType;
use crate::workflow::{ExitCode, HumanDuration, Phase};

const LOCK_LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Carries out a `workflow.call` on this machine, by driving the child run inside the calling attempt.
pub struct ChildCaller {
    runner: Rc<Runner>,
    caller: RunRow,
    bundle: Rc<Bundle>,
    key: String,
    traceparent: String,
    is_redone: bool,
    timeout: HumanDuration,
    halt: watch::Receiver<Option<Halt>>,
    fallback: Fallback,
    /// The caller no longer goes forward: a child that has begun is finished, but none is begun.
    only_finishes: bool,
    /// The child has succeeded, and is to undo its work.
    undoes: bool,
    /// The step has a `done_if` or a guard.
    has_checks: bool,
}

enum Taken {
    Child(Box<Driver>),
    /// Another run holds the lock of this name.
    /// With the one holder that is in the way, if its caller holds the lock too.
    Locked(String, Option<Uuid>),
    Withdrawn,
}

impl ChildCaller {
    pub fn new(
        driver: &Driver,
        unit: UnitId,
        to_undo: Option<&String>,
        timeout: HumanDuration,
        halt: watch::Receiver<Option<Halt>>,
    ) -> Self {
        let Recorder { runner, row, run, fallback, .. } = &driver.recorder;
        let is_main = run.step(unit).phase == Phase::Main;
        Self {
            runner: runner.clone(),
            caller: row.clone(),
            bundle: driver.bundle.clone(),
            key: to_undo.map_or_else(|| format!("{}/{}", row.id, run.call_key(unit)), String::clone),
            traceparent: supervise::identity(row, run, unit).traceparent,
            is_redone: run.step(unit).after_reboot == AfterReboot::Redo,
            timeout,
            halt,
            fallback: Fallback { goes_forward: fallback.goes_forward || !is_main, ..fallback.clone() },
            only_finishes: run.is_halting() || run.is_being_skipped(unit),
            undoes: to_undo.is_some(),
            has_checks: run.step(unit).spec.done_if.is_some() || !run.step(unit).spec.guards().is_empty(),
        }
    }

    /// The call's key, and the child that has it.
    async fn find_child(&self) -> Result<(String, Option<RunRow>), JournalError> {
        let is_undone = |child: &RunRow| {
            let succeeded = child.ending.as_ref().is_some_and(|ending| ending.state == Verdict::Succeeded);
            self.is_redone && succeeded && child.ended_boot.as_deref() != Some(&self.runner.site.host.facts.boot_id)
        };
        let mut key = self.key.clone();
        loop {
            match self.runner.journal()?.run_with_key(&key).await? {
                // It ended just before a reboot, and its caller never heard.
                Some(child) if is_undone(&child) && !self.only_finishes => key.push('+'),
                child => return Ok((key, child)),
            }
        }
    }

    async fn take_child(&self, with: &CallWith, cx: &Attempt) -> Result<Taken, RunError> {
        let found = match self.find_child().await {
            Err(error) if self.undoes => return Err(RunError::Host(format!("cannot undo its child: {error}"))),
            Ok((_, None)) if self.undoes => return Err(RunError::Host("its child is not in the journal".to_owned())),
            Err(error) if self.fallback.goes_forward => {
                self.fallback.note(error);
                (self.key.clone(), None)
            }
            found => found?,
        };
        // The cancel may have come while it waited for its turn.
        let begins_nothing = self.only_finishes || matches!(*self.halt.borrow(), Some(Halt::Cancel { .. }));
        let row = match found {
            (_, Some(row)) => row,
            (_, None) if begins_nothing => return Ok(Taken::Withdrawn),
            (key, None) => return self.begin_child(with, key, cx).await,
        };
        let mut driver = self.runner.take(&row, OTHER_RUNNER_WAIT, self.fallback.clone()).await?;
        if self.undoes && row.ending.as_ref().is_some_and(|ending| ending.undoable) {
            let has_to_take = self.runner.has_to_take(&row.lock, &self.caller, &self.fallback).await;
            let (who, lock) =
                (format!("run {}", self.caller.short_id()), if has_to_take { LockRule::Free } else { LockRule::Any });
            if begins_nothing {
                return Ok(Taken::Withdrawn);
            } else if driver.reopen_for_undo(who, lock).await?.is_some() {
                return Ok(Taken::Locked(row.lock, None));
            }
        }
        let run = &driver.recorder.run;
        let is_overdue = self.runner.site.host.now().ms_since(run.last()) >= self.timeout.millis();
        if run.state() == State::Waiting && is_overdue {
            driver.to_self.send(self.timed_out()).ok();
        }
        if self.only_finishes {
            driver.instead_of_parking =
                Some(self.cancel_request("its caller has stopped going forward".to_owned(), false));
        }
        driver.recover().await?;
        Ok(Taken::Child(driver.into()))
    }

    /// Returns what has cut the wait short.
    async fn await_lock(
        &self,
        lock: &str,
        only: Option<Uuid>,
        deadline: Instant,
        cx: &Attempt,
    ) -> Result<Option<Outcome>, RunError> {
        let (mut halt, journal) = (self.halt.clone(), self.runner.journal()?);
        let holder = async || match only {
            Some(id) => journal.run(id).await.map(|row| Some(row).filter(|row| row.ending.is_none())),
            None => journal.holder(lock).await,
        };
        while let Some(holder) = holder().await? {
            cx.held_up(
                ExitCode::BUSY,
                format!("the lock `{lock}`, which run {} of {} holds", holder.short_id(), holder.title()),
            );
            let told = *halt.borrow_and_update();
            match told {
                Some(Halt::Cancel { .. }) => return Ok(Some(Outcome::Withdrawn)),
                Some(Halt::Pause) => return Ok(Some(Outcome::Interrupted(Interruption::Reattach))),
                Some(signal) => return Ok(Some(Outcome::Interrupted(signal.into()))),
                None if deadline <= Instant::now() => {
                    return Ok(Some(Outcome::Failed(cx.timed_out(self.timeout).before_acting())));
                }
                None => timeout(LOCK_LOOK_INTERVAL, halt.changed()).await.ok(),
            };
        }
        cx.stop_waiting();
        // What the checks have found may no longer hold, so a new attempt makes them again.
        Ok(self.has_checks.then_some(Outcome::Interrupted(Interruption::Reattach)))
    }

    fn timed_out(&self) -> Request {
        self.cancel_request(format!("the call timed out after {}", self.timeout), false)
    }

    async fn begin_child(&self, with: &CallWith, key: String, cx: &Attempt) -> Result<Taken, RunError> {
        if self.caller.start.depth >= CALL_DEPTH_MAX {
            return Err(RunError::invalid(format!("calls nest past the limit of {CALL_DEPTH_MAX}")));
        }
        let library = &self.runner.site.library;
        let bundle = match self.bundle.callees.get(&with.workflow) {
            Some(frozen) => frozen.clone(),
            None if with.workflow == self.caller.workflow => Bundle::clone(&self.bundle),
            None => library.load_from(&with.workflow, self.bundle.folder.as_deref())?,
        };
        let mut binder = library.config.binder(&bundle.workflow.definition)?;
        if cx.is_given_a_secret {
            binder.take_passwords();
        }
        let params = binder.take_map(&Node::from(&with.params)).and_then(|()| binder.finish());
        let mut params = params.map_err(|fault| fault.in_file(&with.workflow))?;
        let Definition { params: declared, lock, .. } = &bundle.workflow.definition;
        let is_a_path = |name: &String| declared.get(name).is_some_and(|param| param.kind == ParamType::Secret);
        let (lock, secrets) = (
            lock.clone().unwrap_or_default(),
            cx.mask.entries(params.iter_mut().filter(|(name, _)| cx.is_given_a_secret && !is_a_path(name))),
        );
        let new = NewRun { key: Some(key), traceparent: Some(self.traceparent.clone()), ..NewRun::new(bundle, params) };
        let begun = self.runner.begin_child(new, secrets, &self.caller, self.fallback.clone()).await?;
        Ok(begun.map_or_else(|only| Taken::Locked(lock, only), |driver| Taken::Child(driver.into())))
    }

    fn cancel_request(&self, reason: String, no_undo: bool) -> Request {
        Request::Cancel {
            operator: Operator { who: format!("run {}", self.caller.short_id()), reason: Some(reason) },
            no_undo,
        }
    }
}

/// A child run, as an error names it.
pub(super) struct Child<'a> {
    /// `run ID` or `NodeRun NAME`.
    pub run: &'a str,
    pub workflow: &'a str,
    pub machine: Option<&'a str>,
}

impl Child<'_> {
    fn locate(&self, error: &str) -> String {
        Located::read(error).in_run(self.run, self.workflow, self.machine).to_string()
    }
}

/// What a child's ending means for the undo of its call.
pub(super) fn outcome_of_undo(child: &Child<'_>, ending: Ending) -> Outcome {
    match ending.state {
        Verdict::Cancelled => Outcome::Succeeded(Value::Null),
        _ => Outcome::Failed(Failure::permanent(
            child.locate(ending.error.as_deref().unwrap_or("it has not been undone")),
        )),
    }
}

/// What a child's ending means for its call, wherever the child ran.
pub(super) fn outcome_of(
    child: &Child<'_>,
    key: &str,
    ending: Ending,
    halt: Option<Halt>,
    only_finishes: bool,
) -> Outcome {
    match ending.state {
        Verdict::Succeeded => Outcome::Returned(Returned {
            output: ending.outputs.into(),
            secrets: ending.secrets,
            undoable_child: ending.undoable.then(|| key.to_owned()),
        }),
        Verdict::Cancelled if matches!(halt, Some(Halt::Cancel { .. })) => Outcome::Cancelled,
        _ if only_finishes && [ExitCode::CANCELLED, ExitCode::JOURNAL_ERROR].contains(&ending.code) => {
            Outcome::Cancelled
        }
        _ => Outcome::Failed(Failure {
            permanent: ending.code == ExitCode::UNDO_FAILED,
            command_exit_code: Some(ending.code.number.into()),
            code: Some(ending.code).filter(|code| ![ExitCode::FAILED, ExitCode::CANCELLED].contains(code)),
            ..Failure::new(child.locate(&ending.error.unwrap_or_default()))
        }),
    }
}

#[async_trait(?Send)]
impl Caller for ChildCaller {
    async fn is_settled_on_calling(&self, _: &Attempt) -> bool {
        self.only_finishes || self.find_child().await.is_ok_and(|(_, child)| child.is_some())
    }

    async fn call(&self, with: CallWith, cx: &Attempt) -> Result<Outcome, Failure> {
        let deadline = Instant::now() + self.timeout.0;
        let drive = async {
            let (_slot, driver) = loop {
                let slot = self.runner.child_slots.enter(self.caller.start.depth).await;
                let (lock, only) = match self.take_child(&with, cx).await? {
                    Taken::Child(driver) => break (slot, driver),
                    Taken::Withdrawn => return Ok(Err(Outcome::Withdrawn)),
                    Taken::Locked(lock, only) => (lock, only),
                };
                // The holder may need the slot.
                drop(slot);
                if let Some(outcome) = self.await_lock(&lock, only, deadline, cx).await? {
                    return Ok(Err(outcome));
                }
            };
            // The child has its own, and those of a rollout are large.
            drop(with);
            let (to_child, is_paused, mut halt) =
                (driver.to_self.clone(), driver.caller_is_paused.clone(), self.halt.clone());
            let pass_on_halts = async {
                loop {
                    let told = *halt.borrow_and_update();
                    is_paused.send_replace(told == Some(Halt::Pause));
                    if let Some(Halt::Cancel { no_undo }) = told {
                        to_child
                            .send(self.cancel_request("its caller was cancelled, or skips it".to_owned(), no_undo))
                            .ok();
                    }
                    if halt.changed().await.is_err() {
                        return pending().await;
                    }
                }
            };
            let time_out = async {
                tokio::time::sleep(self.timeout.0).await;
                to_child.send(self.timed_out()).ok();
                pending().await
            };
            // Only the child can finish this race, so its commits are never dropped.
            tokio::select! {
                biased;
                never = pass_on_halts => never,
                never = time_out => never,
                driven = Box::pin(driver.drive()) => driven.map(|driven| match driven.stopped {
                    // It waits for nothing of its own, and goes on as soon as this run does.
                    Stopped::Parked(Parked::Person, None) if *is_paused.borrow() => {
                        Err(Outcome::Interrupted(Interruption::Reattach))
                    }
                    _ => Ok(driven),
                }),
            }
        };
        let driven = match drive.await {
            Ok(Ok(driven)) => driven,
            Ok(Err(outcome)) => return Ok(outcome),
            Err(RunError::Journal(error)) if self.undoes => {
                return Err(Failure::permanent(format!("cannot undo its child: {error}")));
            }
            // An error of the journal is never a step's failure.
            Err(RunError::Journal(error)) => {
                self.fallback.note(error);
                return Ok(Outcome::Cancelled);
            }
            Err(RunError::Signalled(signal)) => return Ok(Outcome::Interrupted(Halt::Signal(signal).into())),
            // Only a child that has not begun has its workflow or its parameters refused.
            Err(RunError::Invalid(invalid)) => return Err(Failure::permanent(invalid.0).before_acting()),
            Err(error) => return Err(Failure::permanent(error.to_string())),
        };
        Ok(match driven.stopped {
            Stopped::Ended(ending) => {
                let run = format!("run {}", driven.row.short_id());
                let child = Child { run: &run, workflow: &driven.row.workflow, machine: None };
                match self.undoes {
                    true => outcome_of_undo(&child, ending),
                    false => outcome_of(
                        &child,
                        driven.row.key.as_deref().unwrap_or_default(),
                        ending,
                        *self.halt.borrow(),
                        self.only_finishes,
                    ),
                }
            }
            Stopped::Parked(parked, wake_ms) => {
                let wait = if parked == Parked::Reboot { Wait::ChildReboot } else { Wait::ChildPerson };
                Outcome::Waiting(wait, wake_ms.map_or(self.timeout, HumanDuration::from_millis).min(self.timeout))
            }
            Stopped::Signalled(signal) => Outcome::Interrupted(Halt::Signal(signal).into()),
        })
    }
}
