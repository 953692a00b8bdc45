//! The `kubernetes.*` actions. All of a run's go to the one cluster that it began on.

pub mod gate;
pub mod node;
pub mod objects;
pub mod pods;
pub mod publication;
pub mod read;
pub mod upgrade;

use crate::workflow::HumanDuration;

/// An API server that is away is waited for, and this outlasts its restart.
pub const TIMEOUT: HumanDuration = HumanDuration::minutes(5);
