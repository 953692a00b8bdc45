//! One attempt: its inputs, its timeout, and its end when it is told to stop.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;

use super::child::ChildCaller;
use super::drive::Driver;
use super::fault_injector::InjectionPoint;
use super::recorder::Recorder;
use super::remote::RemoteCaller;
use super::undo::InTurn;
use super::{Runner, secrets};
use crate::actions::{self, Attempt, CallWith, Caller, Identity};
use crate::engine::{Failure, Inputs, Interruption, Outcome, Run, UnitId};
use crate::host::StopSignal;
use crate::journal::{RunRow, trace};
use crate::limits::KILL_WAIT;
use crate::workflow::{ActionKind, HumanDuration, document};

const REBOOT_REQUEST_MAX: HumanDuration = HumanDuration::minutes(2);
/// How long an attempt whose processes are gone gets to hand over their last output.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(50);

/// What an attempt in flight is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Signal(StopSignal),
    Cancel {
        no_undo: bool,
    },
    /// It may finish, but a child run is to start nothing more.
    Pause,
}

impl From<Halt> for Interruption {
    fn from(halt: Halt) -> Self {
        if halt == Halt::Signal(StopSignal::Terminate) { Self::Signal } else { Self::Operator }
    }
}

/// Reads what the attempt needs from the run now, and returns the work, which borrows nothing.
pub fn attempt(
    driver: &Driver,
    unit: UnitId,
    timeout: HumanDuration,
    halt: watch::Receiver<Option<Halt>>,
) -> impl Future<Output = Outcome> + use<> {
    let (cx, inputs) = prepare(driver, unit, timeout, &halt);
    let spent = Duration::from_millis(driver.recorder.run.timeout_spent_ms(unit));
    let time_left = timeout.left_after(spent);
    let step = driver.recorder.run.step(unit);
    let (action, is_call) = (step.spec.action.clone(), step.kind == ActionKind::Call);
    let runner = driver.recorder.runner.clone();
    let injection = InjectionPoint::of(&driver.recorder, unit);
    let needs_the_node = match is_call {
        true => remote_call(&inputs).is_some(),
        false => inputs.done_if.is_some() || actions::needs_the_node(&action),
    };
    async move {
        // Before the timeout begins. A call that is cancelled still has to tell its child.
        if needs_the_node
            && runner.awaits_startup.get()
            && let Some(halt) = await_startup(&runner, &cx, halt.clone()).await
            && (!is_call || matches!(halt, Halt::Signal(_)))
        {
            return Outcome::Interrupted(halt.into());
        }
        let work = async {
            let perform = actions::perform(&action, inputs, &cx);
            if let Some(injection) = injection { Box::pin(injection.play(perform)).await } else { perform.await }
        };
        let outcome = bounded(work, &cx, time_left, halt).await;
        let outcome = match (outcome, runner.signalled()) {
            (outcome, _) if is_call => outcome,
            // The signal that stops this process has often reached the command first.
            (Outcome::Failed(_), Some(signal)) => Outcome::Interrupted(Halt::Signal(signal).into()),
            (Outcome::Failed(_), None) if cx.host.machine.is_shutting_down().await => {
                Outcome::Interrupted(Interruption::Signal)
            }
            (outcome, _) => outcome,
        };
        // Outside the timeout, which must not depend on how much others have written.
        if runner.site.flushes && !matches!(outcome, Outcome::Interrupted(_)) {
            cx.flush().await;
        }
        outcome
    }
}

/// Returns the halt that has cut the wait short.
async fn await_startup(runner: &Runner, cx: &Attempt, mut halt: watch::Receiver<Option<Halt>>) -> Option<Halt> {
    tokio::select! {
        () = Box::pin(actions::await_startup(cx)) => runner.awaits_startup.set(false),
        Ok(halt) = halt.wait_for(|halt| halt.is_some_and(|halt| halt != Halt::Pause)) => return *halt,
    }
    None
}

fn remote_call(inputs: &Inputs) -> Option<CallWith> {
    let with = inputs.with.as_ref().ok().filter(|with| !with["node"].is_null())?;
    document::from_value::<CallWith>(with).ok().filter(|with| !with.node.is_empty())
}

pub async fn request_reboot(driver: &Driver, unit: UnitId) -> Result<(), Failure> {
    let (_never_sent, halt) = watch::channel(None);
    let (cx, inputs) = prepare(driver, unit, REBOOT_REQUEST_MAX, &halt);
    let with = inputs.with?;
    let request =
        async { actions::request_reboot(&with, &cx).await.map_or_else(Outcome::Failed, |()| Outcome::AlreadyDone) };
    let runner = &driver.recorder.runner;
    // The shutdown that was asked for may end the command that asked for it, or signal this process.
    match runner.unless_signalled(bounded(request, &cx, REBOOT_REQUEST_MAX.0, halt)).await {
        Ok(Outcome::Failed(failure)) if !cx.host.machine.is_shutting_down().await => Err(failure),
        _ => Ok(()),
    }
}

/// Runs `work` until it ends, times out or is halted, and leaves none of its processes behind.
async fn bounded(
    work: impl Future<Output = Outcome>,
    cx: &Attempt,
    time_left: Duration,
    mut halt: watch::Receiver<Option<Halt>>,
) -> Outcome {
    let mut work = pin!(work);
    let halted = tokio::select! {
        biased;
        outcome = &mut work => return outcome,
        Ok(halt) = halt.wait_for(|halt| halt.is_some_and(|halt| halt != Halt::Pause || cx.yields_to_a_pause())) => *halt,
        () = tokio::time::sleep(time_left) => None,
    };
    let has_not_acted = cx.is_at_checks();
    let timed_out = Failure { has_not_acted, ..cx.timed_out(cx.timeout) };
    if !cx.begin_ending() {
        return work.await;
    }
    // The work is polled meanwhile, so that what its processes say as they die is logged.
    let mut has_ended = false;
    let polled = async {
        (&mut work).await;
        has_ended = true;
        pending().await
    };
    let attempt_id = cx.identity.attempt_id();
    let mut ended = tokio::select! {
        ended = cx.host.processes.end_attempt(&attempt_id) => ended,
        never = polled => never,
    };
    let patience = if cx.works_off_thread() { KILL_WAIT } else { LAST_OUTPUT_WAIT };
    if !has_ended && tokio::time::timeout(patience, work).await.is_err() && cx.works_off_thread() {
        ended = Err(Failure::permanent("it does not stop, and may be stuck on a disk"));
    }
    match (ended, halted) {
        (_, Some(Halt::Cancel { .. })) if has_not_acted => Outcome::Withdrawn,
        (_, Some(halt @ Halt::Signal(_))) | (Ok(()), Some(halt)) => Outcome::Interrupted(halt.into()),
        (Err(stuck), _) => Outcome::Failed(stuck),
        (Ok(()), None) => Outcome::Failed(timed_out),
    }
}

fn prepare(
    driver: &Driver,
    unit: UnitId,
    timeout: HumanDuration,
    halt: &watch::Receiver<Option<Halt>>,
) -> (Attempt, Inputs) {
    let Recorder { row, run, mask, .. } = &driver.recorder;
    let inputs = run.inputs(unit, &secrets::read_all(run, mask));
    mask.learn_derived(&inputs.from_secrets);
    let one_caller = |to_undo| -> Box<dyn Caller> {
        match remote_call(&inputs) {
            Some(with) => Box::new(RemoteCaller::new(driver, unit, to_undo, with, halt.clone())),
            None => Box::new(ChildCaller::new(driver, unit, to_undo, timeout, halt.clone())),
        }
    };
    let caller = || match run.children_to_undo(unit) {
        [] => one_caller(None),
        keys => Box::new(InTurn(keys.iter().rev().map(Some).map(one_caller).collect())),
    };
    let cx = Attempt {
        identity: identity(row, run, unit),
        is_given_a_secret: !inputs.from_secrets.is_empty(),
        caller: (run.step(unit).kind == ActionKind::Call).then(caller),
        ..outside_any_step(&driver.recorder, timeout)
    };
    (cx, inputs)
}

/// For what a run does on its own account.
pub fn outside_any_step(recorder: &Recorder, timeout: HumanDuration) -> Attempt {
    let Recorder { runner, row, mask, .. } = recorder;
    Attempt {
        identity: Identity { run: row.id, root: row.start.root, step: row.workflow.clone(), ..Identity::default() },
        cwd: working_folder(recorder),
        environment: row.start.environment.clone(),
        mask: mask.clone(),
        ..runner.site.outside_any_run(timeout)
    }
}

pub fn identity(row: &RunRow, run: &Run, unit: UnitId) -> Identity {
    let (number, seq) = (run.unit(unit).attempts, run.unit(unit).attempt_seq);
    let traceparent = trace::traceparent(&row.start.trace_id, row.id, seq);
    Identity {
        run: row.id,
        root: row.start.root,
        step: run.label(unit),
        generation: run.unit(unit).generation,
        number,
        seq,
        traceparent,
    }
}

/// If the folder that the run began in is gone, relative paths must not come to mean `/`.
fn working_folder(recorder: &Recorder) -> PathBuf {
    let begun_in = Path::new(&recorder.row.start.cwd);
    if begun_in.is_dir() {
        begun_in.to_owned()
    } else {
        recorder.runner.site.state.run(recorder.row.id).path().to_owned()
    }
}
