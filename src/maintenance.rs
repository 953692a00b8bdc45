//! The one procedure that takes a node out of service, proves it well after the work, and puts it back.
//!
//! The workflow `node-maintenance` goes through these phases with a journal, and the controller with the stages of a
//! NodeRun. Each phase is safe to repeat. The gate has to have given the node to the run before the first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::drain::Overrides;
use crate::cluster::node::{ControlPlanePod, Facts, Name, REASON, Wanted, cordoned_by, is_version};
use crate::engine::Failure;
use crate::gate::{Gate, Refusal, Terms};

/// The maintenance of one node by one run.
pub struct Maintenance<'a> {
    pub gate: Gate<'a>,
    pub terms: Terms,
    pub node: Name,
    /// The holder of its Leases and of its cordon.
    pub run: String,
    /// `None` leaves its pods on it.
    pub drain: Option<Overrides>,
}

/// How a node was just before the work, so that a status from before then does not pass for one from after it.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Baseline {
    pub boot_id: String,
    pub kubelet_version: String,
    pub control_plane: Vec<ControlPlanePod>,
}

/// What the work has changed of what the node reports.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Effects {
    pub rebooted: bool,
    /// Its machine has been made anew, and may register as a new Node.
    pub recreated: bool,
    /// Empty is any.
    pub kubelet_version: String,
}

/// How a node was when its work was planned.
#[derive(Debug, Default, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Planned {
    boot_id: String,
    kubelet_version: String,
    cordoned_by: String,
}

impl Planned {
    /// False if another run has done the work since. That is an upgrade to `version`, or without one a reboot.
    pub fn is_still_due(&self, now: &Facts, version: &str) -> bool {
        // Its kubelet was at the version, so it is the API server that is behind.
        let is_half_upgraded =
            now.control_plane && self.cordoned_by.is_empty() && self.kubelet_version == now.kubelet_version;
        match version {
            _ if !now.cordoned_by.is_empty() => true,
            "" => now.boot_id == self.boot_id,
            _ => !is_version(&now.kubelet_version, version) || is_half_upgraded,
        }
    }
}

impl Baseline {
    fn wanted_after(self, Effects { rebooted, recreated, kubelet_version }: Effects) -> Wanted {
        let boot_id_other_than = Some(self.boot_id).filter(|id| rebooted && !id.is_empty());
        let kubelet_version = Some(kubelet_version).filter(|version| !version.is_empty());
        let is_as_before = kubelet_version.as_ref().is_none_or(|wanted| is_version(&self.kubelet_version, wanted));
        // The work may have changed their images.
        let pods = self.control_plane.into_iter().map(|pod| ControlPlanePod { image: String::new(), ..pod });
        Wanted {
            ready: true,
            heartbeat: boot_id_other_than.is_none() && is_as_before,
            boot_id_other_than,
            kubelet_version,
            may_be_replaced: recreated,
            control_plane: pods.collect(),
            ..Wanted::default()
        }
    }
}

impl Maintenance<'_> {
    /// Cordons and drains the node.
    pub async fn take_out(&self) -> Result<Result<Baseline, Refusal>, Failure> {
        let Self { gate: gate @ Gate { cluster, .. }, node, run, terms, .. } = self;
        cluster.cordon(node, run).await?;
        // A pod that blocks may have landed before the cordon, and the claim may be days old.
        if let Err(refusal) = gate.check_without_etcd(&cluster.node(node).await?, run, terms).await? {
            return Ok(Err(refusal));
        }
        if let Some(overrides) = self.drain {
            cluster.drain(&overrides.on(node.clone())).await?;
        }
        // Now and not earlier, or a reboot during the drain would pass for the one that is asked for.
        let Facts { boot_id, kubelet_version, control_plane, etcd, .. } =
            Facts::of(&cluster.node(node).await?, &gate.host.facts);
        let control_plane = if control_plane || etcd { cluster.control_plane_pods_on(node).await? } else { Vec::new() };
        Ok(Ok(Baseline { boot_id, kubelet_version, control_plane }))
    }

    /// The last question before the work.
    pub async fn check(&self) -> Result<Result<(), Refusal>, Failure> {
        if let Some(overrides) = self.drain {
            self.gate.cluster.check_drained(&overrides.on(self.node.clone())).await?;
        }
        self.gate.check(&self.node, &self.run, &self.terms).await
    }

    /// Waits until the node is well, by a status that is newer than the work.
    pub async fn prove(&self, before: Baseline, effects: Effects) -> Result<(), Failure> {
        self.gate.cluster.wait_for_node(&self.node, &before.wanted_after(effects)).await.map(drop)
    }

    /// Uncordons the node and gives its Leases back. With `takes_over`, the cordon of an earlier run goes too.
    pub async fn put_back(&self, takes_over: bool) -> Result<(), Failure> {
        self.gate.cluster.uncordon(&self.node, (!takes_over).then_some(&self.run)).await?;
        self.gate.cluster.release_leases(&self.node, Some(&self.run)).await.map(drop)
    }

    /// Writes on a node that keeps its cordon and its Leases why it does.
    pub async fn leave_down(&self, reason: String) -> Result<(), Failure> {
        let (cluster, entries) = (self.gate.cluster, [(REASON.to_owned(), Some(reason))].into());
        if cluster.look_for_node(&self.node).await?.is_ok_and(|found| cordoned_by(&found).is_some()) {
            cluster.set_metadata(&self.node, true, "annotations", &entries).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_due_until_someone_has_finished_it() {
        let planned = Planned { boot_id: "1".into(), kubelet_version: "v1.33.4".into(), cordoned_by: String::new() };
        let node = |boot_id: &str, version: &str, cordoned_by: &str| Facts {
            boot_id: boot_id.into(),
            kubelet_version: version.into(),
            cordoned_by: cordoned_by.into(),
            ..Facts::default()
        };
        assert!(
            planned.is_still_due(&node("1", "v1.33.4", ""), "") && !planned.is_still_due(&node("2", "v1.33.4", ""), "")
        );
        assert!(planned.is_still_due(&node("2", "v1.33.4", ""), "v1.34.3"));
        assert!(!planned.is_still_due(&node("1", "v1.34.3+k3s1", ""), "v1.34.3"));
        assert!(planned.is_still_due(&node("2", "v1.34.3", "a run"), "v1.34.3"));
        assert!(planned.is_still_due(&Facts { control_plane: true, ..node("1", "v1.33.4", "") }, "v1.33.4"));
    }

    #[test]
    fn a_heartbeat_is_wanted_where_nothing_else_tells_a_new_status_from_an_old_one() {
        let needs_a_heartbeat = |boot_id: &str, rebooted, version: &str| {
            let before = Baseline { boot_id: boot_id.into(), kubelet_version: "v1.33.4".into(), ..Baseline::default() };
            before.wanted_after(Effects { rebooted, kubelet_version: version.into(), recreated: false }).heartbeat
        };
        assert!(
            needs_a_heartbeat("1", false, "")
                && needs_a_heartbeat("1", false, "v1.33.4")
                && needs_a_heartbeat("", true, "")
        );
        assert!(!needs_a_heartbeat("1", true, "") && !needs_a_heartbeat("1", false, "v1.34.3"));
    }
}
