//! What a decision consists of.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use super::component::Component;
use super::marks::Marks;
use crate::cluster::etcd::Id;
use crate::cluster::{Manifest, Takeover, some_of};

/// Names the stage that reconciling has reached. The phases are CKE's, in the order of its rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    UpgradeAborted,
    Upgrade,
    Rivers,
    EtcdBootAborted,
    EtcdBoot,
    EtcdStart,
    EtcdWait,
    K8sStart,
    EtcdMaintain,
    K8sMaintain,
    StopControlPlane,
    Completed,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// Says what to do about one observation: which operations to run, and what is blocked.
#[derive(Debug, Serialize)]
pub struct Decision {
    pub phase: Phase,
    pub operations: Vec<Operation>,
    pub blocked: Vec<Blocked>,
    /// What a person has to agree to before some of the blocked work is done.
    pub needs_approval: Vec<String>,
}

/// One change to the cluster that has been decided on, with its targets and its reason.
#[derive(Debug, Serialize)]
pub struct Operation {
    /// CKE's.
    pub name: String,
    /// Names of nodes, members or objects.
    pub targets: Vec<String>,
    pub reason: String,
    #[serde(skip)]
    pub work: Work,
}

/// Tells the operator of work that is needed but cannot be done yet, and why.
#[derive(Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub what: String,
    pub targets: Vec<String>,
    pub reason: String,
    /// It tends to pass within a minute or so.
    #[serde(skip)]
    pub may_pass: bool,
}

/// Says whether a component is started from a stop, restarted, or started to found etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// It does not run.
    Cold,
    Again,
    /// As one of the members of a new etcd.
    Founding,
}

/// What an operation does, in enough detail to choose its workflow and fill in the parameters.
#[derive(Debug)]
pub enum Work {
    Stamp {
        nodes: Vec<IpAddr>,
    },
    Start {
        component: Component,
        nodes: Vec<IpAddr>,
        how: Start,
    },
    Stop {
        component: Component,
        nodes: Vec<IpAddr>,
    },
    AwaitEtcd,
    /// `stale` is a member for that address which has to go first.
    AddMember {
        node: IpAddr,
        stale: Option<Id>,
    },
    Promote {
        member: Id,
    },
    /// `wipe` is its machine, if that is ours and in reach.
    RemoveMember {
        member: Id,
        wipe: Option<IpAddr>,
    },
    AwaitKubernetes,
    /// `recreate` is for what cannot be changed in place.
    Apply {
        object: Manifest,
        takeover: Takeover,
        recreate: bool,
    },
    Delete {
        object: Manifest,
    },
    Mark {
        nodes: Vec<Marks>,
    },
    RemoveNode {
        name: String,
        uid: String,
        is_silent: bool,
    },
}

fn title(what: &str, targets: &[String], reason: &str) -> String {
    format!("{}: {reason}", format!("{what} {}", some_of(targets.iter().cloned())).trim())
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&title(&self.name, &self.targets, &self.reason))
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&title(&self.what, &self.targets, &self.reason))
    }
}
