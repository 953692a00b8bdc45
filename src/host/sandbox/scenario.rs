//! `scenario.yaml`: what a sandbox's node is like, and what its commands answer.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::host::StartType;
use crate::workflow::Span;
use crate::workflow::definition::Os;

pub const LINUX: &str = include_str!("linux.yaml");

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
    /// Kills a runner at this boundary of its journal, from 1. Each commit has one before and one after.
    pub crash_at_boundary: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ServiceModel {
    pub start_type: StartType,
    /// Services that start with it.
    pub needs: Vec<String>,
    /// Addresses that answer 200 while it and all that it needs run, if it is `healthy`.
    pub serves: Vec<String>,
    pub healthy: bool,
    /// Things of which each start adds one.
    pub makes: Vec<String>,
    /// Files to which each start adds a line.
    pub appends_to: Vec<String>,
}

impl Default for ServiceModel {
    fn default() -> Self {
        let (needs, serves, makes, appends_to) = Default::default();
        Self { start_type: StartType::Manual, needs, serves, healthy: true, makes, appends_to }
    }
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
    /// Things of which none is left if the command succeeds.
    pub removes: Vec<String>,
}
