//! The names of the shipped workflows that work on a whole cluster.

/// A NodeRollout of this workflow is the upgrade itself. Its nodes run their providers.
pub const UPGRADE: &str = "cluster-upgrade";
pub const GCE_UPGRADE: &str = "gce-upgrade";
pub const ROLLING_REBOOT: &str = "rolling-reboot";
pub const DECOMMISSION: &str = "decommission";
