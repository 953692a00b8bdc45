//! The loop. It sleeps until an attempt ends, a deadline passes, a signal comes or its doorbell rings.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::warn;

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
    has_mail: bool,
    /// Requests from the calling run, which need no inbox.
    from_caller: mpsc::UnboundedReceiver<Request>,
    pub to_self: mpsc::UnboundedSender<Request>,
    /// What to do, once, if the run comes to wait for a person.
    pub instead_of_parking: Option<Request>,
    attempts: JoinSet<(UnitId, Outcome)>,
    pub halt: watch::Sender<Option<Halt>>,
    stopping: Option<StopSignal>,
}

impl Driver {
    pub fn new(recorder: Recorder, bundle: Bundle, lock: Option<FileLock>) -> Self {
        let doorbell = Doorbell::listen(&recorder.runner.site.state.run(recorder.row.id).doorbell());
        let doorbell =
            doorbell.inspect_err(|error| warn!("this runner will not hear `cancel` or `approve`: {error}")).ok();
        let (to_self, from_caller) = mpsc::unbounded_channel();
        let (bundle, attempts, halt) = (Rc::new(bundle), JoinSet::new(), watch::Sender::new(None));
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
            halt,
            stopping: None,
        }
    }

    pub async fn drive(mut self) -> Result<Driven, RunError> {
        let stopped = loop {
            let last_request = self.take_requests().await?;
            self.heed_signal()?;
            let decision = self.decide().await?;
            let Some(intents) = self.recorder.commit().await? else { continue };
            self.clear_requests(last_request).await;

            let run = &self.recorder.run;
            let cancel = run.cancel().filter(|_| run.is_cancelling()).map(|no_undo| Halt::Cancel { no_undo });
            let halt = self.stopping.map(Halt::Signal).or(cancel);
            self.halt.send_if_modified(|current| std::mem::replace(current, halt) != halt);
            for (unit, timeout) in intents {
                let attempt = supervise::attempt(&self, unit, timeout);
                self.attempts.spawn_local(async move { (unit, attempt.await) });
            }

            let waits_here =
                self.recorder.runner.site.attended && run.pause().is_none() && self.recorder.is_recording();
            match (decision, self.stopping) {
                (Decision::Ended(ending), _) => break Stopped::Ended(ending),
                (Decision::Park(Parked::Reboot, wake_ms), _) => break Stopped::Parked(Parked::Reboot, wake_ms),
                (_, Some(signal)) if self.attempts.is_empty() => break Stopped::Signalled(signal),
                (Decision::RequestReboot(unit), _) => self.request_reboot(unit).await?,
                (Decision::Park(parked, wake_ms), _) if !waits_here => break Stopped::Parked(parked, wake_ms),
                (Decision::Wait(wake_ms) | Decision::Park(_, wake_ms), _) => self.sleep(wake_ms).await?,
                (Decision::Record(_) | Decision::Conclude(..), _) => {}
            }
        };
        if matches!(stopped, Stopped::Ended(_)) {
            self.recorder.note_end();
        }
        let Recorder { row, run, fallback, .. } = self.recorder;
        Ok(Driven { row, run, stopped, unrecorded: fallback.error.get().cloned() })
    }

    /// Records every move that can be made now, and returns the first decision that is no such move.
    async fn decide(&mut self) -> Result<Decision, RunError> {
        loop {
            match self.recorder.run.decide(&self.recorder.runner.site.host.now()) {
                decision @ (Decision::Ended(_) | Decision::Park(Parked::Reboot, _)) => return Ok(decision),
                _ if self.stopping.is_some() => return Ok(Decision::Wait(None)),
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
            self.recorder.record(Event::Paused { cause: Pause::CtrlC }.into())?;
        }
        Ok(())
    }

    async fn sleep(&mut self, wake_ms: Option<u64>) -> Result<(), RunError> {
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

    /// Returns the number of the last request that came through the inbox.
    async fn take_requests(&mut self) -> Result<Option<i64>, RunError> {
        while let Ok(request) = self.from_caller.try_recv() {
            self.obey(request)?;
        }
        if !std::mem::take(&mut self.has_mail) || self.recorder.fallback.error.get().is_some() {
            return Ok(None);
        }
        let read = async { self.recorder.runner.journal()?.requests(&self.recorder.row).await }.await;
        let requests = read.inspect_err(|error| warn!("cannot read the run's requests: {error}")).unwrap_or_default();
        let last = requests.last().map(|&(number, _)| number);
        requests.into_iter().try_for_each(|(_, request)| self.obey(request))?;
        Ok(last)
    }

    async fn clear_requests(&self, up_to: Option<i64>) {
        if let (Some(number), Ok(journal)) = (up_to, self.recorder.runner.journal()) {
            // One that stays is taken again, which does no harm.
            journal.clear_requests(&self.recorder.row, number).await.ok();
        }
    }

    fn obey(&mut self, request: Request) -> Result<(), RunError> {
        let recorder = &mut self.recorder;
        match request {
            _ if recorder.run.ending().is_some() => return Ok(()),
            Request::Cancel { operator, no_undo } => {
                if recorder.run.cancel().is_none_or(|already_no_undo| no_undo && !already_no_undo) {
                    recorder.record(Event::CancelRequested { operator, no_undo }.into())?;
                }
            }
            Request::Approve { operator, step, attempt_seq } => {
                let run = &recorder.run;
                let is_asking = |&unit: &UnitId| {
                    run.unit(unit).attempt_seq == attempt_seq
                        && matches!(run.unit(unit).wait, Some(Wait::Approval { .. }))
                };
                if let Some(unit) = run.find(&step).filter(is_asking) {
                    let output = json!({"who": operator.who, "when": recorder.runner.site.host.now().time});
                    recorder.record(run.entry(unit, Event::Approved { operator }))?;
                    recorder.conclude(unit, Outcome::Succeeded(output))?;
                }
                return Ok(());
            }
            Request::LookAtChildren => {}
        }
        recorder.run.reattach_calls().into_iter().try_for_each(|entry| recorder.record(entry))
    }
}
