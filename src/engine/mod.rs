//! The pure core: what a run's history means, and what to do next.
//!
//! [`Run::apply`] folds the journal's records, and [`Run::decide`] answers with one next move. Time
//! and chance come in as arguments, so running, resuming and `status` cannot disagree.

mod apply;
mod conclude;
mod decide;
mod derived;
mod describe;
mod event;
mod list;
mod located;
mod output;
pub mod pace;
mod parsed;
mod references;
mod rewind;
mod run;
mod schedule;
mod scope;
mod steer;
#[cfg(test)]
mod tests;
mod time;
mod unit;
mod unknowns;
mod unwinding_reads;
mod view;

pub use conclude::{Failure, Outcome, RetryPolicy, Returned};
pub use decide::{Decision, Parked};
pub use derived::Derived;
pub use event::{Ending, Entry, Event, Interruption, Operator, Pause, Record, Verdict, Wait};
pub use list::ListProgress;
pub use located::Located;
pub use output::{Output, OutputStore};
pub use references::{MASKED, Reference, References, Source, Store, Unmasked};
pub use run::{Origin, Run};
pub use scope::{GuardInputs, Inputs, Secrets};
pub use time::{BootId, Now, Timestamp};
pub use unit::UnitId;
pub use unknowns::Certainty;
pub use view::State;
