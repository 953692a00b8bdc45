//! The controller of NodePolicies.
//!
//! `plan` has `crate::policy` decide from the `members` and the `runs`, and `reconciler` writes what comes of it, and the
//! `status`. From there on a rung is a NodeRun with `drain` like any other.

mod members;
mod plan;
mod reconciler;
mod runs;
mod status;

pub use plan::rules_of;
pub use reconciler::reconcile_all;
pub use runs::POLICY_LABEL;
pub use status::metrics;
