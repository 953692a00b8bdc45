//! The Leases that bound how many nodes are down, whoever takes them down.
//!
//! A run takes, in this order so that no two wait for each other: the node's own Lease, the one
//! Lease of the control plane if the node belongs to it, and one of the numbered slots. Taking is
//! creating, so the API server decides a race. None expires. Each is owned by its Node, and goes with it.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, OwnerReference};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::node::{Facts, Name, cordoned_by};
use super::watch_cache::{WatchCache, selecting};
use super::{Cluster, some_of};
use crate::engine::Failure;
use crate::workflow::ExitCode;

const NAMESPACE: &str = "kube-system";
/// Its value is the kind of Lease.
const KIND: &str = "nodesaga.io/lease";
/// The UID of the Node, for an operator's selector: a name may be too long for a label.
const NODE_UID: &str = "nodesaga.io/node-uid";
const HOST: &str = "nodesaga.io/host";

pub struct Holder {
    pub run: String,
    /// The machine that has the run's journal, or the NodeRollout.
    pub host: String,
}

fn leases(client: Client) -> Api<Lease> {
    Api::namespaced(client, NAMESPACE)
}

pub(super) fn holder_of(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn node_of(lease: &Lease) -> &str {
    lease.owner_references().first().map_or("", |owner| &owner.name)
}

fn describe(lease: &Lease) -> String {
    let host = lease.annotations().get(HOST).map_or("?", String::as_str);
    format!("run {} on {host} has node {} down", holder_of(lease), node_of(lease))
}

fn new_lease(name: String, kind: &str, node: &Facts, holder: &Holder) -> Lease {
    let owner = OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: node.name.clone(),
        uid: node.uid.clone(),
        ..OwnerReference::default()
    };
    let metadata = ObjectMeta {
        name: Some(name),
        labels: Some([(KIND.to_owned(), kind.to_owned()), (NODE_UID.to_owned(), node.uid.clone())].into()),
        annotations: Some([(HOST.to_owned(), holder.host.clone())].into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    };
    let (holder_identity, acquire_time) = (Some(holder.run.clone()), Some(MicroTime(jiff::Timestamp::now())));
    Lease { metadata, spec: Some(LeaseSpec { holder_identity, acquire_time, ..LeaseSpec::default() }) }
}

impl Cluster<'_> {
    /// Waits until this node may go down as one of at most `slots`. Returns the names of its Leases.
    pub async fn take_leases(&self, node: &Facts, slots: u32, holder: &Holder) -> Result<Vec<String>, Failure> {
        let mut kinds = vec![("node", vec![format!("nodesaga-node-{}", node.uid)])];
        if node.control_plane || node.etcd {
            kinds.push(("control-plane", vec!["nodesaga-control-plane".to_owned()]));
        }
        kinds.push(("slot", (0..slots).map(|slot| format!("nodesaga-slot-{slot}")).collect()));

        let (mut watch_cache, mut taken) = (WatchCache::new(self, leases, selecting().labels(KIND)), Vec::new());
        watch_cache.changed().await?;
        for (kind, names) in kinds {
            taken.push(self.take_one(&mut watch_cache, kind, &names, node, holder).await?);
        }
        Ok(taken)
    }

    async fn take_one(
        &self,
        watch_cache: &mut WatchCache<'_, Lease>,
        kind: &str,
        names: &[String],
        node: &Facts,
        holder: &Holder,
    ) -> Result<String, Failure> {
        let is_for_the_node = |lease: &Lease| lease.labels().get(NODE_UID) == Some(&node.uid);
        let competes = |lease: &&Lease| {
            lease.labels().get(KIND).is_some_and(|other| other == kind) && (kind != "node" || is_for_the_node(lease))
        };
        loop {
            let held: Vec<&Lease> = watch_cache.iter().filter(competes).collect();
            if let Some(own) = held.iter().find(|lease| holder_of(lease) == holder.run && is_for_the_node(lease)) {
                return Ok(own.name_any());
            }
            // A run that allows more nodes down may hold slots past these, and they count too.
            let mut free = names.iter().filter(|name| held.iter().all(|lease| lease.name_any() != **name));
            if let Some(name) = free.next().filter(|_| held.len() < names.len()) {
                let lease = new_lease(name.clone(), kind, node, holder);
                let create = async |client| leases(client).create(&PostParams::default(), &lease).await;
                if self.call_or(&[409], create).await?.is_some() {
                    return Ok(name.clone());
                }
            } else {
                let uid = held.first().and_then(|lease| lease.labels().get(NODE_UID)).map_or("", String::as_str);
                let what = format!(
                    "a Lease: {}. Finish that run, or give its command again there; if it is lost, `kubectl -n {NAMESPACE} delete lease -l {NODE_UID}={uid}`",
                    some_of(held.iter().map(|lease| describe(lease)))
                );
                self.observer.held_up(ExitCode::LEASE_BUSY, what);
            }
            watch_cache.changed().await?;
        }
    }

    async fn leases_of(&self, node: &str) -> Result<Vec<Lease>, Failure> {
        let mut all = self.list(leases, ListParams::default().labels(KIND)).await?;
        all.retain(|lease| node_of(lease) == node);
        Ok(all)
    }

    /// Takes over the node's Leases from a run that `has_ended`, so that the node never stops counting as down.
    pub async fn inherit_leases(
        &self,
        node: &Facts,
        holder: &Holder,
        has_ended: impl AsyncFn(&str) -> bool,
    ) -> Result<(), Failure> {
        for lease in self.leases_of(&node.name).await? {
            if holder_of(&lease) != holder.run && has_ended(holder_of(&lease)).await {
                self.patch_as_read(leases, &lease, json!({"spec": {"holderIdentity": holder.run}})).await?;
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
        let mut held = self.leases_of(&node.to_string()).await?;
        held.retain(|lease| run.is_none_or(|run| holder_of(lease) == run));
        for lease in &held {
            self.delete_as_read(leases, lease).await?;
        }
        Ok(held.iter().map(ResourceExt::name_any).collect())
    }
}
