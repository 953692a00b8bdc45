//! Why a run could not be started or taken over.

use crate::engine::Failure;
use crate::host::StopSignal;
use crate::journal::JournalError;
use crate::workflow::Invalid;

/// A command fails with this error outside any step, and the variant decides its exit code.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    NotFinished(String),
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The machine refused something outside any step.
    #[error("{0}")]
    Host(String),
    /// It ends the command with the code that it names.
    #[error("{}", .0.message)]
    Refused(Failure),
    #[error("stopped by a signal")]
    Signalled(StopSignal),
}

impl RunError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(Invalid(message.into()))
    }
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        Self::Host(failure.message)
    }
}
