//! What can happen to a run. These types are the journal's format: add to them, never change them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pace::Pacing;
use super::{Now, References};
use crate::workflow::{ExitCode, Object, Phase};

/// An event as the journal holds it.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// From 1, without gaps, within one run.
    pub seq: u64,
    pub at: Now,
    pub entry: Entry,
}

/// An event, and the step that it is about.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// `id`, or `id[item]`; `None` for an event of the whole run.
    pub step: Option<String>,
    pub event: Event,
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self { step: None, event }
    }
}

/// Each change to a run is journalled as one of these, and the run's state follows from them alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    RunStarted,
    /// A new process has taken the run.
    RunResumed,
    Rebooted {
        planned: bool,
    },
    Rewound {
        to: Rewind,
        pass: u32,
    },
    PhaseEntered {
        phase: Phase,
    },
    /// A failure that is no step's.
    RunFailing {
        error: String,
        #[serde(flatten)]
        code: ExitCode,
    },
    /// A commit failed while the recorded run was in `phase`; from here on it only unwinds.
    JournalFailed {
        error: String,
        phase: Phase,
    },
    CancelRequested {
        #[serde(flatten)]
        operator: Operator,
        no_undo: bool,
    },
    Paused {
        cause: Pause,
        #[serde(flatten)]
        operator: Option<Operator>,
    },
    Unpaused {
        #[serde(flatten)]
        operator: Operator,
    },
    /// These keys of the parameter `pace` have new values.
    PaceChanged {
        #[serde(flatten)]
        operator: Operator,
        pace: Object,
    },
    RunEnded(Ending),
    /// An ended run is open again, with these parameters changed.
    Retried {
        #[serde(flatten)]
        operator: Operator,
        params: Object,
    },
    /// A run that has succeeded is open again, to be undone along with its caller.
    UndoRequested {
        #[serde(flatten)]
        operator: Operator,
    },

    SkipRequested {
        #[serde(flatten)]
        operator: Operator,
    },
    StepSkipped,
    /// The items of a `for_each` and its pace are fixed.
    StepExpanded {
        items: Vec<Value>,
        #[serde(default, skip_serializing_if = "References::is_empty")]
        secrets: References,
        /// Under `by`: for each item, the number of its group.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        batches: Vec<u32>,
        #[serde(flatten)]
        pacing: Pacing,
    },
    /// A `for_each` starts no item for at most `limit_ms`.
    PaceHeld {
        #[serde(flatten)]
        wait: Wait,
        limit_ms: u64,
    },
    /// What a change of the run's pace comes to for one `for_each`.
    ListRepaced {
        #[serde(flatten)]
        pacing: Pacing,
    },
    /// The soak is over, or the window is due to open.
    PaceReleased,
    /// Every item of a `for_each` has ended well.
    StepSucceeded,
    /// The step fails outside any attempt.
    StepFailed {
        error: String,
        #[serde(flatten)]
        code: ExitCode,
    },
    /// The step was under way when the run stopped going forward.
    StepCancelled,
    /// The same, and its attempt had changed nothing.
    StepWithdrawn,

    /// The intent: from here on the step may have acted.
    AttemptStarted {
        attempt: u32,
        timeout_ms: u64,
    },
    /// The attempt goes on without a process, for at most `limit_ms`.
    AttemptWaiting {
        #[serde(flatten)]
        wait: Wait,
        limit_ms: u64,
    },
    AttemptSucceeded {
        output: Value,
        #[serde(default, skip_serializing_if = "References::is_empty")]
        secrets: References,
        /// The key of a child run that has something to undo.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        undoable_child: Option<String>,
        /// `done_if` has found the work done.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_not_acted: bool,
    },
    AttemptFailed {
        error: String,
        #[serde(flatten)]
        code: ExitCode,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        output: Value,
        #[serde(default, skip_serializing_if = "References::is_empty")]
        secrets: References,
        /// Its child has succeeded, and its `until` is false.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        undoable_child: Option<String>,
        /// Without one, the step has failed.
        #[serde(skip_serializing_if = "Option::is_none")]
        retry_in_ms: Option<u64>,
        /// It was refused before it changed anything.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_not_acted: bool,
    },
    AttemptInterrupted {
        cause: Interruption,
    },
    RetryDue,
    RebootRequested,
    Approved {
        #[serde(flatten)]
        operator: Operator,
    },
}

/// Says how far a run goes back: to the steps that a reboot has undone, or to its beginning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rewind {
    Redo,
    StartOver,
}

/// The journal notes with this who asked for a cancel, a retry or a like move, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operator {
    pub who: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The cause of a run's pause, which decides what kind of resume may lift it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    CtrlC,
    /// Interrupted for longer than `resume_within`.
    Stale,
    Operator,
}

/// Says what a step waits for when the wait is kept in the journal, and so outlives the process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    /// `times_out` if the step's timeout ends the sleep early.
    Sleep {
        times_out: bool,
    },
    Approval {
        message: String,
    },
    Reboot,
    ChildReboot,
    ChildPerson,
    Soak,
    Window {
        window: String,
    },
}

impl Wait {
    /// It takes only time to end.
    pub fn is_timed(&self) -> bool {
        matches!(self, Self::Sleep { .. } | Self::Soak | Self::Window { .. })
    }
}

/// Says why an attempt stopped without having succeeded or failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interruption {
    /// The runner died, by itself or with the machine.
    Crash,
    /// A signal or a shutdown stopped the runner.
    Signal,
    /// Ctrl-C or a cancel.
    Operator,
    /// A call that was waiting looks at its child again.
    Reattach,
    /// The intent could not be committed, so the attempt never acted.
    Withdrawn,
}

/// A run that has ended has done so in one of these three ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Cancelled,
}

impl Event {
    /// That of an attempt; null for any other event.
    pub fn take_output(&mut self) -> Value {
        match self {
            Self::AttemptSucceeded { output, .. } | Self::AttemptFailed { output, .. } => output.take(),
            _ => Value::Null,
        }
    }
}

/// A run's final result, from which its caller and the command line take the exit code and outputs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub state: Verdict,
    #[serde(flatten)]
    pub code: ExitCode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub outputs: Object,
    #[serde(default, skip_serializing_if = "References::is_empty")]
    pub secrets: References,
    /// It has succeeded, has something to undo, and has passed no irreversible step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undoable: bool,
}

impl Ending {
    pub fn new(state: Verdict, code: ExitCode, error: Option<String>) -> Self {
        Self { state, code, error, outputs: Object::new(), secrets: References::default(), undoable: false }
    }
}
