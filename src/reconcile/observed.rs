//! What one look at a cluster has found. Its JSON is what `--save-observed` writes, and holds no key.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::component::Component;
use super::file::Taint;
use crate::actions::inspect::{Process, Service};
use crate::cluster::etcd::Id;

/// Of the files on a machine. The numbers are CKE's; 1 stands for what something else has set up.
pub const LAYOUT: u32 = 2;

/// Holds a part of an observation, or the reason that it is missing.
/// What could not be read is neither there nor absent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen<T> {
    Known(T),
    Unknown(String),
}

impl<T> Seen<T> {
    pub fn get(&self) -> Result<&T, &str> {
        match self {
            Self::Known(value) => Ok(value),
            Self::Unknown(cause) => Err(cause),
        }
    }
}

impl<T> From<Result<T, String>> for Seen<T> {
    fn from(result: Result<T, String>) -> Self {
        result.map_or_else(Self::Unknown, Self::Known)
    }
}

/// The cluster as one look found it, which a decision compares with the cluster file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub cluster: String,
    pub machines: BTreeMap<IpAddr, Seen<Machine>>,
    pub etcd: Seen<Vec<Member>>,
    /// Those that are ready, in the file's order.
    pub api_servers: Vec<IpAddr>,
    pub kubernetes: Seen<Kubernetes>,
}

/// What a look has found on one machine: whose it is, and which components it has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub owner: Owner,
    pub has_etcd_data: bool,
    pub components: BTreeMap<Component, Instance>,
}

/// Says whether a machine is unclaimed, belongs to this cluster, or belongs to something else.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    #[default]
    Nobody,
    Us {
        layout: u32,
    },
    /// With what gives it away.
    Other(String),
}

/// The file by which a machine says whose it is.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub cluster: String,
    pub authority: String,
    pub layout: u32,
}

/// One component as it was found on one machine, to be compared with its blueprint.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    #[serde(flatten)]
    pub service: Service,
    /// The digests of the files in its folder.
    pub files: BTreeMap<String, String>,
    /// A certificate or a key of it that is missing, foreign or near its end.
    pub unfit_credential: Option<String>,
}

/// A member of etcd as it was observed, with what the rules need to know of its health.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: Id,
    /// That of its peer URL.
    pub host: String,
    pub peer_urls: Vec<String>,
    pub has_started: bool,
    pub is_learner: bool,
    /// A voter has caught up with the cluster and has no alarm; a learner knows its leader.
    pub trouble: Option<String>,
}

/// What a look has found in the API: the Nodes, and the objects that the reconciler keeps.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kubernetes {
    pub nodes: BTreeMap<String, NodeObject>,
    /// Those that matter, by `Kind/namespace/name`, and of each only what is compared.
    pub objects: BTreeMap<String, Value>,
}

/// Keeps as much of an observed Node as the rules need.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeObject {
    pub uid: String,
    pub addresses: Vec<String>,
    pub is_ready: bool,
    pub is_silent: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

impl Machine {
    pub fn process(&self, component: Component) -> Option<&Process> {
        self.components.get(&component)?.service.process.as_ref()
    }

    pub fn has_installed(&self, component: Component) -> bool {
        self.components.get(&component).is_some_and(|instance| instance.service.is_installed)
    }
}

impl Member {
    pub fn is_in_sync(&self) -> bool {
        self.trouble.is_none() && !self.is_learner
    }
}
