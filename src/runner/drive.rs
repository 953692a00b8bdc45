//! The loop. It sleeps until an attempt ends, a deadline passes, a signal comes or its doorbell rings.

use std::collections::HashMap;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::{Instrument, warn};

use super::progress::span_of;
use super::recorder::Recorder;
use super::supervise::Halt;
use super::{RunError, supervise};
use crate::engine::{Decision, Ending, Entry, Event, Failure, Interruption, Outcome, Parked, Pause, Run, UnitId, Wait};
use crate::host::StopSignal;
use crate::host::os::Doorbell;
use crate::journal::{Bundle, FileLock, JournalError, Request, RunRow};

/// Why a process has stopped driving a run.
#[derive(Debug, Clone)]
pub enum Stopped {
    Ended(Ending),
    /// With the time until its next deadline.
    Parked(Parked, Option<u64>),
    Signalled(StopSignal),
}

/// A run as far as this process has taken it.
pub struct Driven {
    pub row: RunRow,
    pub run: Run,
    pub stopped: Stopped,
    /// Why some of that is not in the journal.
    pub unrecorded: Option<JournalError>,
}

/// A run that this process has the right to drive.
pub struct Driver {
    pub recorder: Recorder,
    pub bundle: Rc<Bundle>,
    /// Absent only where the state folder cannot be written at all.
    _lock: Option<FileLock>,
    doorbell: Option<Doorbell>,
    pub has_mail: bool,
    /// Requests from the calling run, which need no inbox.
    pub from_caller: mpsc::UnboundedReceiver<Request>,
    pub to_self: mpsc::UnboundedSender<Request>,
    /// What to do, once, if the run comes to wait for a person.
    pub instead_of_parking: Option<Request>,
    attempts: JoinSet<(UnitId, Outcome)>,
    /// For each attempt in flight.
    halts: HashMap<UnitId, watch::Sender<Option<Halt>>>,
    /// Set by a caller that is paused: start nothing more, and go back to it.
    pub caller_is_paused: watch::Sender<bool>,
    stopping: Option<StopSignal>,
}

impl Driver {
    pub fn new(recorder: Recorder, bundle: Rc<Bundle>, lock: Option<FileLock>) -> Self {
        let doorbell = Doorbell::listen(&recorder.runner.site.state.run(recorder.row.id).doorbell());
        let doorbell =
            doorbell.inspect_err(|error| warn!("this runner will not hear `cancel` or `approve`: {error}")).ok();
        let (to_self, from_caller) = mpsc::unbounded_channel();
        let (attempts, halts) = (JoinSet::new(), HashMap::new());
        Self {
            recorder,
            bundle,
            _lock: lock,
            doorbell,
            has_mail: true,
            from_caller,
            to_self,
            instead_of_parking: None,
            attempts,
            halts,
            caller_is_paused: watch::Sender::new(false),
            stopping: None,
        }
    }

    pub async fn drive(self) -> Result<Driven, RunError> {
        let span = span_of(&self.recorder.row, None, None);
        self.decide_commit_act().instrument(span).await
    }

    async fn decide_commit_act(mut self) -> Result<Driven, RunError> {
        let stopped = loop {
            let last_request = self.take_requests().await?;
            self.heed_signal()?;
            // Before the decision that goes by it, since it may change during the commit.
            let caller_is_paused = self.caller_is_paused.subscribe();
            let decision = self.decide().await?;
            let Some(intents) = self.recorder.commit().await? else { continue };
            self.clear_requests(last_request).await;

            for (unit, timeout) in intents {
                let halt = self.halts.entry(unit).or_default().subscribe();
                let attempt = supervise::attempt(&self, unit, timeout, halt);
                let Recorder { row, run, .. } = &self.recorder;
                let span = span_of(row, Some(&run.label(unit)), Some(run.unit(unit).attempts));
                self.attempts.spawn_local(async move { (unit, attempt.await) }.instrument(span));
            }
            self.tell_attempts();

            let run = &self.recorder.run;
            let waits_here =
                self.recorder.runner.site.attended && run.pause().is_none() && self.recorder.is_recording();
            match (decision, self.stopping) {
                (Decision::Ended(ending), _) => break Stopped::Ended(ending),
                (Decision::Park(Parked::Reboot, wake_ms), _) => break Stopped::Parked(Parked::Reboot, wake_ms),
                (_, Some(signal)) if self.attempts.is_empty() => break Stopped::Signalled(signal),
                _ if *self.caller_is_paused.borrow() && self.attempts.is_empty() => {
                    break Stopped::Parked(Parked::Person, None);
                }
                (Decision::RequestReboot(unit), _) => self.request_reboot(unit).await?,
                (Decision::Park(parked, wake_ms), _) if !waits_here => break Stopped::Parked(parked, wake_ms),
                (Decision::Wait(wake_ms) | Decision::Park(_, wake_ms), _) => {
                    self.sleep(wake_ms, caller_is_paused).await?
                }
                (Decision::Record(_) | Decision::Conclude(..), _) => {}
            }
        };
        if matches!(stopped, Stopped::Ended(_)) {
            self.recorder.note_end();
        }
        let Recorder { row, run, fallback, .. } = self.recorder;
        Ok(Driven { row, run, stopped, unrecorded: fallback.error.get().cloned() })
    }

    fn tell_attempts(&self) {
        let run = &self.recorder.run;
        let cancel = run.cancel().filter(|_| run.is_cancelling()).map(|no_undo| Halt::Cancel { no_undo });
        let pause = (run.pause().is_some() || *self.caller_is_paused.borrow()).then_some(Halt::Pause);
        for (&unit, sender) in &self.halts {
            let skip = run.is_being_skipped(unit).then_some(Halt::Cancel { no_undo: false });
            let halt = self.stopping.map(Halt::Signal).or(cancel).or(skip).or(pause);
            sender.send_if_modified(|current| std::mem::replace(current, halt) != halt);
        }
    }

    /// Records every move that can be made now, and returns the first decision that is no such move.
    async fn decide(&mut self) -> Result<Decision, RunError> {
        loop {
            match self.recorder.run.decide(&self.recorder.runner.site.host.now()) {
                decision @ (Decision::Ended(_) | Decision::Park(Parked::Reboot, _)) => return Ok(decision),
                _ if self.stopping.is_some() || *self.caller_is_paused.borrow() => return Ok(Decision::Wait(None)),
                Decision::Record(ending @ Entry { event: Event::RunEnded(_), .. }) => {
                    if self.release_holds().await? {
                        self.recorder.record(ending)?;
                    }
                }
                Decision::Record(entry) => self.recorder.record(entry)?,
                Decision::Conclude(unit, outcome) => self.recorder.conclude(unit, outcome)?,
                Decision::Park(Parked::Person, _) if self.refuse_to_park()? => {}
                decision => return Ok(decision),
            }
        }
    }

    /// Returns whether it has done something about a wait that nobody is going to end.
    fn refuse_to_park(&mut self) -> Result<bool, RunError> {
        let approval = self.recorder.run.waits().find(|(_, wait)| matches!(wait, Wait::Approval { .. }));
        if let Some((unit, _)) =
            approval.filter(|_| !self.recorder.is_recording() && self.recorder.run.pause().is_none())
        {
            let failure = Failure::permanent("no approval can reach a run that is not recorded");
            return self.recorder.conclude(unit, Outcome::Failed(failure)).map(|()| true);
        }
        self.instead_of_parking.take().map_or(Ok(false), |request| self.obey(request).map(|()| true))
    }

    /// Frees what the run still holds. Returns false if the run may not end after all.
    async fn release_holds(&mut self) -> Result<bool, RunError> {
        let services = self.recorder.runner.site.host.services.clone();
        let mut holds = services.holds().inspect_err(|failure| warn!("{}", failure.message)).unwrap_or_default();
        holds.retain(|hold| hold.owner == self.recorder.row.id);
        // The last outcome goes first, or a crash could repeat its step without the hold.
        if !holds.is_empty() && self.recorder.commit().await?.is_none() {
            return Ok(false);
        }
        for hold in holds {
            if let Err(failure) = services.release(&hold.service).await {
                warn!("{} is still held, until the next `nodesaga boot`: {}", hold.service, failure.message);
            }
        }
        Ok(true)
    }

    fn heed_signal(&mut self) -> Result<(), RunError> {
        let Some(signal) = self.recorder.runner.signalled().filter(|_| self.stopping.is_none()) else { return Ok(()) };
        self.stopping = Some(signal);
        // A child is resumed by its caller, so only the caller is paused.
        if signal == StopSignal::CtrlC && self.recorder.row.parent.is_none() && self.recorder.run.ending().is_none() {
            self.recorder.record(Event::Paused { cause: Pause::CtrlC, operator: None }.into())?;
        }
        Ok(())
    }

    async fn sleep(
        &mut self,
        wake_ms: Option<u64>,
        mut caller_is_paused: watch::Receiver<bool>,
    ) -> Result<(), RunError> {
        let mut signal = self.recorder.runner.signal.clone();
        let deadline = async {
            match wake_ms {
                Some(ms) => tokio::time::sleep(Duration::from_millis(ms)).await,
                None => pending().await,
            }
        };
        let doorbell = async {
            match &mut self.doorbell {
                Some(doorbell) => doorbell.rung().await,
                None => pending().await,
            }
        };
        let mut ended = None;
        tokio::select! {
            biased;
            _ = signal.wait_for(Option::is_some), if self.stopping.is_none() => {}
            _ = caller_is_paused.changed() => {}
            () = doorbell => self.has_mail = true,
            Some(request) = self.from_caller.recv() => self.obey(request)?,
            Some(attempt) = self.attempts.join_next() => ended = Some(attempt),
            () = deadline => {}
        }
        // Whatever else has ended by now shares the next commit.
        while let Some(attempt) = ended.take().or_else(|| self.attempts.try_join_next()) {
            let (unit, outcome) = attempt.map_err(|error| RunError::Host(format!("an attempt was lost: {error}")))?;
            if outcome == Outcome::Interrupted(Interruption::Signal) && self.recorder.runner.signalled().is_none() {
                // The host is shutting down, and its signal has not come yet.
                self.stopping = Some(StopSignal::Terminate);
            }
            self.halts.remove(&unit);
            self.recorder.conclude(unit, outcome)?;
        }
        Ok(())
    }

    async fn request_reboot(&mut self, unit: UnitId) -> Result<(), RunError> {
        let requested = match self.recorder.is_recording() {
            true => supervise::request_reboot(self, unit).await,
            false => Err(Failure::permanent("a reboot that is not recorded could repeat without end")),
        };
        match requested {
            Ok(()) => self.recorder.record(self.recorder.run.entry(unit, Event::RebootRequested)),
            Err(failure) => self.recorder.conclude(unit, Outcome::Failed(failure)),
        }
    }
}
