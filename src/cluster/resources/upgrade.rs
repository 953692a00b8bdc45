//! What a NodeRollout has besides, if it is an upgrade that has been handed over.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeRollout, any_map};
use crate::workflow::Object;
use crate::workflow::jobs::UPGRADE;

/// What the preflight has found, and how the checks have ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// There is none until the preflight has passed.
    pub plan: Option<UpgradePlan>,
    pub validated: Option<bool>,
    /// Why the preflight or the validation has failed.
    pub error: Option<String>,
    /// The value of `spec.retries` at the time.
    pub retries: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePlan {
    /// A publication is read once.
    pub version: String,
    /// Those that are not at the version, in their order.
    pub control_plane: Vec<String>,
    /// The first of those has to upgrade the cluster's own configuration.
    pub needs_first: bool,
    pub has_workers: bool,
    pub etcd_version: String,
    /// For each kind of node, the `workflow` and the `params` that upgrade it.
    #[serde(default, deserialize_with = "any_map::read")]
    #[schemars(schema_with = "any_map::schema")]
    pub providers: Object,
    /// Where etcd's snapshot is, as NODE:PATH.
    pub snapshot: String,
}

impl NodeRollout {
    pub fn is_an_upgrade(&self) -> bool {
        self.spec.workflow == UPGRADE
    }

    pub fn upgrade(&self) -> Option<&UpgradeStatus> {
        self.status.as_ref()?.upgrade.as_ref().filter(|_| self.is_an_upgrade())
    }

    pub fn upgrade_plan(&self) -> Option<&UpgradePlan> {
        self.upgrade()?.plan.as_ref()
    }

    /// Unless a retry has been asked for since.
    pub fn upgrade_error(&self) -> Option<&str> {
        self.upgrade().filter(|upgrade| upgrade.retries == Some(self.spec.retries.into()))?.error.as_deref()
    }
}
