//! The Leases by which runs hold nodes. The gate says when one may be taken.
//!
//! Taking is creating, so the API server decides a race. None expires. Each is owned by its Node, and goes with it.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, OwnerReference};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::Cluster;
use super::node::{Name, cordoned_by, has_control_plane_role};
use super::watch_cache::{WatchCache, selecting};
use crate::engine::Failure;
use crate::workflow::ExitCode;

const NAMESPACE: &str = "kube-system";
/// Its value is the kind of Lease.
const KIND: &str = "nodesaga.io/lease";
/// The UID of the Node, for an operator's selector: a name may be too long for a label.
pub const NODE_UID: &str = "nodesaga.io/node-uid";
pub const OF_THE_CONTROL_PLANE: &str = "nodesaga-control-plane";
const HOST: &str = "nodesaga.io/host";

/// What a Lease stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// No other run works on the node.
    Node,
    /// No other control-plane or etcd node is taken down.
    ControlPlane,
    /// The node counts as down.
    Slot,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::ControlPlane => "control-plane",
            Self::Slot => "slot",
        }
    }

    /// Those that a run needs to take this node down, in the order in which it takes them.
    pub fn all_for(node: &Node) -> &'static [Self] {
        if has_control_plane_role(node) {
            &[Self::Node, Self::ControlPlane, Self::Slot]
        } else {
            &[Self::Node, Self::Slot]
        }
    }

    pub fn is_that_of(self, lease: &Lease) -> bool {
        lease.labels().get(KIND).is_some_and(|label| label == self.label())
    }
}

/// A run, as its Leases name it.
pub struct Holder {
    pub run: String,
    /// The machine that has the run's journal, or the NodeRollout.
    pub host: String,
}

pub fn api(client: Client) -> Api<Lease> {
    Api::namespaced(client, NAMESPACE)
}

pub fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

pub fn node_of(lease: &Lease) -> &str {
    lease.owner_references().first().map_or("", |owner| &owner.name)
}

pub fn node_uid_of(lease: &Lease) -> &str {
    lease.labels().get(NODE_UID).map_or("", String::as_str)
}

pub fn describe_holder(lease: &Lease) -> String {
    format!("run {} on {}", holder_of(lease), lease.annotations().get(HOST).map_or("?", String::as_str))
}

/// What a run waits on while the Leases of the node with this UID are in its way.
pub fn advice(reason: &str, uid: &str) -> String {
    format!(
        "a Lease: {reason}. Finish that run, or give its command again there; if it is lost, `kubectl -n {NAMESPACE} delete lease -l {NODE_UID}={uid}`"
    )
}

impl Holder {
    pub fn holds(&self, lease: &Lease, node_uid: &str) -> bool {
        holder_of(lease) == self.run && node_uid_of(lease) == node_uid
    }

    pub fn holds_all(&self, leases: &[Lease], node: &Node) -> bool {
        let uid = node.uid().unwrap_or_default();
        Kind::all_for(node)
            .iter()
            .all(|kind| leases.iter().any(|lease| kind.is_that_of(lease) && self.holds(lease, &uid)))
    }

    pub fn new_lease(&self, name: String, kind: Kind, node: &str, node_uid: &str) -> Lease {
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: node.to_owned(),
            uid: node_uid.to_owned(),
            ..OwnerReference::default()
        };
        let metadata = ObjectMeta {
            name: Some(name),
            labels: Some(
                [(KIND.to_owned(), kind.label().to_owned()), (NODE_UID.to_owned(), node_uid.to_owned())].into(),
            ),
            annotations: Some([(HOST.to_owned(), self.host.clone())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        let (holder_identity, acquire_time) = (Some(self.run.clone()), Some(MicroTime(jiff::Timestamp::now())));
        Lease { metadata, spec: Some(LeaseSpec { holder_identity, acquire_time, ..LeaseSpec::default() }) }
    }
}

impl Cluster<'_> {
    pub fn watch_leases(&self) -> WatchCache<'_, Lease> {
        WatchCache::new(self, api, selecting().labels(KIND))
    }

    pub async fn leases(&self) -> Result<Vec<Lease>, Failure> {
        self.list(api, ListParams::default().labels(KIND)).await
    }

    /// Returns false if its name is taken.
    pub async fn create_lease(&self, lease: &Lease) -> Result<bool, Failure> {
        let create = async |client| api(client).create(&PostParams::default(), lease).await;
        Ok(self.call_or(&[409], create).await?.is_some())
    }

    /// Waits until no other run works on the node, and returns the name of its Lease.
    pub async fn take_node_lease(
        &self,
        watch: &mut WatchCache<'_, Lease>,
        node: &Node,
        holder: &Holder,
    ) -> Result<String, Failure> {
        let (uid, kind) = (node.uid().unwrap_or_default(), Kind::Node);
        let name = format!("nodesaga-node-{uid}");
        loop {
            match watch.iter().find(|lease| lease.name_any() == name) {
                Some(lease) if holder.holds(lease, &uid) => return Ok(name),
                Some(lease) => {
                    let reason = format!("{} has node {} down", describe_holder(lease), node_of(lease));
                    self.observer.held_up(ExitCode::LEASE_BUSY, advice(&reason, node_uid_of(lease)));
                }
                None if self.create_lease(&holder.new_lease(name.clone(), kind, &node.name_any(), &uid)).await? => {
                    return Ok(name);
                }
                None => {}
            }
            watch.changed().await?;
        }
    }

    async fn leases_of(&self, node: &Name) -> Result<Vec<Lease>, Failure> {
        let (mut all, node) = (self.leases().await?, node.to_string());
        all.retain(|lease| node_of(lease) == node);
        Ok(all)
    }

    /// Takes over the node's Leases from a run that `has_ended`, so that the node never stops counting as down.
    pub async fn inherit_leases(
        &self,
        node: &Name,
        holder: &Holder,
        has_ended: impl AsyncFn(&str) -> bool,
    ) -> Result<(), Failure> {
        for lease in self.leases_of(node).await? {
            if holder_of(&lease) != holder.run && has_ended(holder_of(&lease)).await {
                self.patch_as_read(api, &lease, json!({"spec": {"holderIdentity": holder.run}})).await?;
            }
        }
        Ok(())
    }

    /// Gives up what that run holds for the node, unless a run's cordon is still on it. With `None`: all of them, regardless.
    pub async fn release_leases(&self, node: &Name, run: Option<&str>) -> Result<Vec<String>, Failure> {
        if run.is_some() && self.look_for_node(node).await?.is_ok_and(|found| cordoned_by(&found).is_some()) {
            self.observer.note(&format!("the Leases are kept, since a run has left {node} cordoned"));
            return Ok(Vec::new());
        }
        let mut held = self.leases_of(node).await?;
        held.retain(|lease| run.is_none_or(|run| holder_of(lease) == run));
        for lease in &held {
            self.delete_as_read(api, lease).await?;
        }
        Ok(held.iter().map(ResourceExt::name_any).collect())
    }
}
