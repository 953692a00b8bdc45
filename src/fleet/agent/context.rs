//! What the agent's watch and its reconcilers share.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::journal::StateDir;
use crate::runner::{RunError, Site};

/// The service on a node that watches for its NodeRuns, and starts a reconciler for each.
pub struct Agent<'a> {
    pub state: StateDir,
    /// As a process that starts now would find it: a sandbox can reboot under the agent.
    pub site: &'a dyn Fn() -> Result<Site, RunError>,
    /// nodesaga, and the options that have it act where the agent does.
    pub program: (PathBuf, Vec<PathBuf>),
    pub listen: Option<SocketAddr>,
}
