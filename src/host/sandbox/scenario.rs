//! `scenario.yaml`: what a sandbox's node is like, and what its commands answer.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use serde::Deserialize;

use crate::host::{HnsNetwork, StartType};
use crate::workflow::Span;
use crate::workflow::definition::Os;

/// The text that a new sandbox begins with.
pub fn default_scenario(os: Os) -> &'static str {
    match os {
        Os::Linux => include_str!("linux.yaml"),
        Os::Windows => include_str!("windows.yaml"),
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub os: Os,
    pub name: String,
    /// What `program.find` finds.
    #[serde(default)]
    pub programs: Vec<String>,
    #[serde(default)]
    pub services: BTreeMap<String, ServiceModel>,
    #[serde(default)]
    pub lost_at_reboot: Vec<String>,
    /// The files of a new node, with their content.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub commands: Vec<CommandRule>,
    /// The scheduled tasks of a new node.
    #[serde(default)]
    pub tasks: Vec<String>,
    #[serde(default)]
    pub hns: HnsModel,
    /// What the Kubernetes API has.
    #[serde(default)]
    pub objects: Vec<serde_json::Value>,
    /// Kills a runner at this boundary of its journal, from 1. Each commit has one before and one after.
    pub crash_at_boundary: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ServiceModel {
    pub start_type: StartType,
    /// It runs on a new node, whatever its start type.
    pub runs_at_first: bool,
    /// Services that start before it. On Windows it stops when one of them does.
    pub needs: Vec<String>,
    /// Services that its own start script starts.
    pub starts: Vec<String>,
    /// Addresses that answer 200 while it and all that it needs run, unless it is not `healthy`.
    pub serves: Vec<String>,
    pub healthy: Option<bool>,
    /// It is not healthy while one of these files has this content.
    pub broken_by: BTreeMap<String, String>,
    /// How many probes fail after each start.
    pub failed_probes: u32,
    /// It stops only when it is killed.
    pub hangs_on_stop: bool,
    /// Things of which each start adds one.
    pub makes: Vec<String>,
    /// Files to which each start adds a line.
    pub appends_to: Vec<String>,
    /// The HNS network to which each start adds an endpoint and a policy list. It is made if need be.
    pub uses_network: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HnsModel {
    /// Those of a new node.
    pub networks: Vec<HnsNetwork>,
    pub dhcp_ipv6: Option<Ipv6Addr>,
    /// Until the service `hns` is restarted.
    pub boots_with_wrong_ipv6: bool,
    /// How many looks find port pools held after a network is removed.
    pub port_pool_looks: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CommandRule {
    pub contains: String,
    /// A service without which the command fails.
    pub needs: Option<String>,
    pub takes: Span,
    pub exit_code: i64,
    pub stdout: String,
    /// Things that it prints, one on each line.
    pub lists: Option<String>,
    /// Things of which none is left if the command succeeds.
    pub removes: Vec<String>,
}
