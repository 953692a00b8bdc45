//! The case that `nodesaga demo upgrade` shows.

use std::sync::Arc;

use serde::Serialize;

use super::case::{Setup, Start};
use super::fault::{Fault, Mischief};
use super::{Rehearsal, shipped_scenario};
use crate::host::config::ConfigDir;
use crate::host::sandbox::Scenario;
use crate::runner::library::Library;
use crate::runner::{NewRun, RunError};
use crate::workflow::jobs::UPGRADE;

/// The first power cut is of a node, in the middle of this step.
const ON_A_NODE: &str = "cp-2:upgrade-kubeadm/kubeadm";
/// The second is of the workstation, in the last drain.
const ON_THE_WORKSTATION: &str = "node-maintenance/drain";

/// An upgrade of the modelled cluster that has met two power cuts, and has ended as one without them does.
#[derive(Serialize)]
pub struct Upgrade {
    /// As `--case` takes them.
    pub case: Vec<String>,
    pub story: Vec<String>,
}

pub fn upgrade() -> Result<Upgrade, RunError> {
    let text = shipped_scenario(UPGRADE).unwrap_or_default();
    let scenario = Arc::new(Scenario::parse(text.as_bytes()).map_err(|fault| fault.in_file(UPGRADE))?);
    let NewRun { bundle, params, .. } =
        NewRun::of(&Library { config: ConfigDir::empty() }, UPGRADE, &scenario.params.clone().into())?;
    let rehearsal = Rehearsal { bundle, params, scenario, variant: String::new() };
    let mut faults = vec![Fault::AtStep { mischief: Mischief::Reboot, step: ON_A_NODE.to_owned(), attempt: 1 }];
    let points = rehearsal.play_aside(Setup { faults: &faults, ..Setup::default() }, false)?.notes.points;
    let second =
        points.into_iter().rfind(|it| it.step == ON_THE_WORKSTATION && it.is_after_effect && it.fault.reboots());
    faults.extend(second.map(|point| point.fault));
    let played = rehearsal.play_aside(Setup { faults: &faults, tells_story: true, ..Setup::default() }, false)?;
    match rehearsal.begin(Start::Described, Vec::new())?.judge.judge(&played) {
        Some(finding) => Err(RunError::Host(format!("the demo failed: {}", finding.problem))),
        None => Ok(Upgrade { case: faults.iter().map(ToString::to_string).collect(), story: played.story }),
    }
}
