//! From the text of a workflow to a checked graph. Nothing here touches the machine.
//!
//! [`parse`] checks a file against the action catalog and gives a [`Frozen`] workflow, which the
//! journal stores. [`Workflow::compile`] turns that into the graph that the engine walks.
//! [`lint`] goes further for `validate`, and finds what would fail only once a run comes to it.

mod catalog;
mod check;
mod check_step;
pub mod codes;
pub mod definition;
pub mod document;
mod duration;
mod fault;
mod graph;
pub mod jobs;
pub mod lint;
mod names;
mod pace;
pub mod params;
pub mod reads;
mod schedule;
mod shape;
mod sites;
pub mod template;
#[cfg(test)]
pub mod tests;
mod version;
mod window;

pub use catalog::{ActionKind, ActionTraits, Catalog, THIS_MACHINE};
pub use check::{Call, Checked, parse};
pub use codes::ExitCode;
pub use duration::HumanDuration;
pub use fault::{Fault, Invalid};
pub use graph::{Frozen, Phase, Step, StepIndex, Workflow};
pub use pace::{Pace, Share};
pub use schedule::Schedule;
pub use shape::Shape;
pub use window::Window;

/// A JSON object, in the order in which it was written.
pub type Object = serde_json::Map<String, serde_json::Value>;
