//! From what an attempt came to, to the event that records it.

use serde_json::Value;

use super::{Entry, Event, Interruption, References, Run, UnitId, Wait};
use crate::limits::ERROR_CHARS_MAX;
use crate::workflow::{ExitCode, Fault, HumanDuration};

/// How much of an output goes into the error of its `until`.
const EXCERPT_CHARS: usize = 300;

/// What an attempt came to, which [`Run::conclude`] turns into the event to record.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Succeeded(Value),
    /// It has succeeded, and its output has been masked.
    Returned(Returned),
    /// `done_if` said so, and the action was not run.
    AlreadyDone,
    Failed(Failure),
    /// The attempt goes on in the journal, for at most this long.
    Waiting(Wait, HumanDuration),
    Interrupted(Interruption),
    /// A call has passed its run's cancel on, and the child has ended.
    Cancelled,
    /// It was cancelled before it had changed anything.
    Withdrawn,
}

/// Holds a successful attempt's masked output, with the references that lead back to its secrets.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Returned {
    pub output: Value,
    pub secrets: References,
    /// Its key, if it has something to undo.
    pub undoable_child: Option<String>,
}

/// An action or the host fails with this error, whose fields decide about retries, undo and the exit code.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Failure {
    pub message: String,
    /// Another attempt would fail the same way.
    pub permanent: bool,
    /// This machine lacks what it takes, which says nothing against the workflow or its input.
    pub unavailable: bool,
    /// The attempt is sure to have changed nothing, so there is nothing to undo.
    pub has_not_acted: bool,
    /// What the command or the child run exited with, for `on_exit_codes`.
    pub command_exit_code: Option<i64>,
    /// The code that the cause names: a child run's, or that of a kind of refusal.
    pub code: Option<ExitCode>,
    pub output: Box<Value>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { unavailable: true, ..Self::permanent(message) }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self { permanent: true, ..Self::new(message) }
    }

    pub fn named(self, code: ExitCode) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn before_acting(self) -> Self {
        Self { has_not_acted: true, ..self }
    }

    /// For the failure of one part of an action, whose other parts may have acted.
    pub fn after_acting(self) -> Self {
        Self { has_not_acted: false, ..self }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::permanent(fault.message)
    }
}

/// A step's `retry`, with its templates filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct RetryPolicy {
    pub attempts: u32,
    pub delay: HumanDuration,
    pub factor: f64,
    pub max_delay: Option<HumanDuration>,
    pub jitter: f64,
    pub on_exit_codes: Option<Vec<i64>>,
}

impl Run {
    /// `pick_delay` gets the policy and the number of failed attempts. It brings in the jitter. `mask` is given
    /// an error before it is cut short, since half a secret is not recognised.
    pub fn conclude(
        &self,
        unit: UnitId,
        outcome: Outcome,
        pick_delay: impl FnOnce(&RetryPolicy, u32) -> HumanDuration,
        mask: impl Fn(&str) -> String,
    ) -> Entry {
        let success = |Returned { output, secrets, undoable_child }, has_not_acted| Event::AttemptSucceeded {
            output,
            secrets,
            undoable_child,
            has_not_acted,
        };
        let event = match outcome {
            Outcome::Succeeded(output) => {
                return self.conclude(
                    unit,
                    Outcome::Returned(Returned { output, ..Returned::default() }),
                    pick_delay,
                    mask,
                );
            }
            Outcome::Cancelled | Outcome::Withdrawn if self.is_being_skipped(unit) => Event::StepSkipped,
            // An undo that has failed in a child is not to be skipped over.
            Outcome::Failed(failure) if self.is_being_skipped(unit) && failure.code != Some(ExitCode::UNDO_FAILED) => {
                Event::StepSkipped
            }
            // A `for_each` that waits for an approval has no attempt to fail.
            Outcome::Failed(failure) if self.units[unit].group.is_some() => {
                self.failure_of(unit, Fault::new(failure.message))
            }
            // Now, while no later step has relied on it.
            Outcome::Returned(returned) if let Some(reader) = self.would_be_stranded(unit, &returned.secrets) => {
                let message = format!(
                    "step {reader} needs this output, which has a password or a part of a secret and so would be lost \
                     over a resume; back a file up with `file.copy`, or have that step make the value itself"
                );
                self.attempt_failed(unit, Failure::permanent(message), Some(returned), pick_delay)
            }
            Outcome::Returned(returned) => match self.unmet_until(unit, &returned, mask) {
                None => success(returned, false),
                Some(failure) => self.attempt_failed(unit, failure, Some(returned), pick_delay),
            },
            Outcome::AlreadyDone => success(Returned::default(), true),
            Outcome::Failed(failure) => {
                self.attempt_failed(unit, Failure { message: mask(&failure.message), ..failure }, None, pick_delay)
            }
            Outcome::Waiting(wait, limit) => Event::AttemptWaiting { wait, limit_ms: limit.millis() },
            Outcome::Interrupted(cause) => Event::AttemptInterrupted { cause },
            Outcome::Cancelled => Event::StepCancelled,
            Outcome::Withdrawn => Event::StepWithdrawn,
        };
        self.entry(unit, event)
    }

    fn unmet_until(&self, unit: UnitId, returned: &Returned, mask: impl Fn(&str) -> String) -> Option<Failure> {
        let (until, output) = (self.step(unit).spec.until.as_ref()?, &returned.output);
        match self.scope_with_output(unit, output, &returned.secrets).holds(until) {
            Ok(true) => None,
            Ok(false) => {
                let seen: String =
                    mask(&output.get("stdout").unwrap_or(output).to_string()).chars().take(EXCERPT_CHARS).collect();
                Some(Failure::new(format!("until: `{until}` is false of {seen}")))
            }
            // Not permanent: what is polled may lack the field until it is ready.
            Err(fault) => Some(Failure::new(format!("until: {fault}"))),
        }
    }

    fn attempt_failed(
        &self,
        unit: UnitId,
        failure: Failure,
        polled: Option<Returned>,
        pick_delay: impl FnOnce(&RetryPolicy, u32) -> HumanDuration,
    ) -> Event {
        let failures = self.units[unit].failures + 1;
        let covers = |policy: &RetryPolicy| match &policy.on_exit_codes {
            Some(codes) if polled.is_none() => failure.command_exit_code.is_some_and(|code| codes.contains(&code)),
            _ => true,
        };
        let retry_in_ms = (self.retry_policy(unit).ok().flatten())
            .filter(|policy| failures < policy.attempts && !failure.permanent && !self.is_halting() && covers(policy))
            .map(|policy| pick_delay(&policy, failures).millis());
        let code = match failure.code {
            Some(code) if code == ExitCode::UNDO_FAILED => code,
            of_cause => self.workflow().exit_code(Some(self.step(unit)), of_cause),
        };
        let mut error: String = failure.message.chars().take(ERROR_CHARS_MAX).collect();
        if failures > 1 && retry_in_ms.is_none() {
            error += &format!(" (after {failures} attempts)");
        }
        let Returned { output, secrets, undoable_child } =
            polled.unwrap_or(Returned { output: *failure.output, ..Returned::default() });
        let has_not_acted = failure.has_not_acted;
        Event::AttemptFailed { error, code, output, secrets, undoable_child, retry_in_ms, has_not_acted }
    }

    pub(super) fn retry_policy(&self, unit: UnitId) -> Result<Option<RetryPolicy>, Fault> {
        let Some(retry) = &self.step(unit).spec.retry else { return Ok(None) };
        let scope = self.scope(Some(unit));
        let on_exit_codes = retry.on_exit_codes.as_ref().map(|codes| scope.resolve("retry: on_exit_codes", codes));
        Ok(Some(RetryPolicy {
            attempts: scope.resolve("retry: attempts", &retry.attempts)?,
            delay: scope.resolve("retry: delay", &retry.delay)?,
            factor: scope.resolve("retry: factor", &retry.factor)?.max(1.0),
            max_delay: retry.max_delay.as_ref().map(|delay| scope.resolve("retry: max_delay", delay)).transpose()?,
            jitter: scope.resolve("retry: jitter", &retry.jitter)?.clamp(0.0, 1.0),
            on_exit_codes: on_exit_codes.transpose()?,
        }))
    }
}
