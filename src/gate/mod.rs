//! The gate says whether a node may go down now, and why not.
//!
//! [`decide`] is the pure decision. `observe` reads what it needs from the cluster, and `claim` turns a yes into a Lease
//! that every other run, on any machine, has to count.

pub mod blockers;
mod budget;
mod claim;
pub mod decide;
pub mod observe;
mod selector;
#[cfg(test)]
mod tests;

use crate::cluster::Cluster;
use crate::host::Host;

pub use budget::Budget;
pub use decide::RunLimit;

/// What asking the gate takes.
pub struct Gate<'a> {
    pub cluster: &'a Cluster<'a>,
    pub host: &'a Host,
    /// Where to ask for alerts.
    pub prometheus: Option<&'a str>,
}
