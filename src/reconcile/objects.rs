//! The API objects that a cluster is to have, and what counts as a difference. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::file::Desired;
use super::observed::Kubernetes;
use crate::cluster::{Manifest, ObjectRef};
use crate::host::sha256;
use crate::workflow::template::{Scope, variable};
use crate::workflow::{Fault, document};

pub const ETCD_SERVICE: &str = "cke-etcd";
pub const BACKUP: &str = "etcdbackup";
pub const BACKUP_SECRET: &str = "Secret/kube-system/etcdbackup";
pub const REVISION: &str = "cluster.nodesaga.io/revision";
/// The controller manager makes it, so with it the control plane works.
pub const SIGN_OF_LIFE: &str = "ServiceAccount/kube-system/default";
pub const CLUSTER_DNS: &str = "Service/kube-system/cluster-dns";

static TEMPLATES: LazyLock<Result<Value, Fault>> =
    LazyLock::new(|| document::parse(include_str!("objects.yaml"))?.read());

/// These are the API objects that the reconciler keeps in a cluster, grouped as its rules need them.
pub struct Objects {
    /// The built-in ones, then the user's. Each has its revision.
    pub resources: Vec<Manifest>,
    pub cluster_dns: Manifest,
    pub node_dns: Manifest,
    pub api_endpoints: Manifest,
    pub etcd_service: Manifest,
    pub etcd_endpoints: Manifest,
    /// By the word for each in the names of operations.
    pub backup: BTreeMap<String, Manifest>,
}

fn reference(kind: &str, namespace: &str, name: &str) -> ObjectRef {
    ObjectRef {
        api_version: "v1".to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        namespace: Some(namespace.to_owned()),
    }
}

fn upstream_service(desired: &Desired) -> Option<ObjectRef> {
    desired.dns_service.as_ref()?.split_once('/').map(|(namespace, name)| reference("Service", namespace, name))
}

pub fn cluster_ip(kubernetes: &Kubernetes, service: &str) -> Option<IpAddr> {
    kubernetes.objects.get(service)?["spec"]["clusterIP"].as_str()?.parse().ok()
}

fn with_revision(mut object: Manifest) -> Manifest {
    let revision = sha256(object.content.to_string());
    object.content["metadata"]["annotations"][REVISION] = revision[..16].into();
    object
}

impl Objects {
    pub fn wanted(desired: &Desired, kubernetes: &Kubernetes, ready: &[IpAddr]) -> Result<Self, Fault> {
        let upstream = upstream_service(desired).and_then(|service| cluster_ip(kubernetes, &service.to_string()));
        let addresses = |is_ready| {
            let chosen = desired.control_plane().filter(|node| ready.contains(&node.address) == is_ready);
            chosen.map(|node| json!({"ip": node.address})).collect::<Vec<_>>()
        };
        let backup = &desired.etcd_backup;
        let variables = json!({
            "images": desired.images, "domain": desired.options.kubelet.domain(),
            "upstreams": upstream.map_or_else(|| desired.dns_servers.clone(), |address| vec![address]),
            "cluster_dns": cluster_ip(kubernetes, CLUSTER_DNS), "ready": addresses(true), "not_ready": addresses(false),
            "rotate": backup.kept(), "claim": backup.pvc_name, "schedule": backup.schedule,
        });
        let all = Scope(variable(&variables)).render(TEMPLATES.as_ref().map_err(Clone::clone)?)?;
        let one = |value: &Value| Manifest::new(value.clone());
        let mut resources = all["built_in"].as_array().into_iter().flatten().map(one).collect::<Result<Vec<_>, _>>()?;
        let mut theirs = desired.user_objects.clone();
        theirs
            .sort_by_key(|object| !["Namespace", "CustomResourceDefinition"].contains(&object.reference.kind.as_str()));
        resources.extend(theirs);
        let backup = all["backup"].as_object().into_iter().flatten();
        Ok(Self {
            resources: resources.into_iter().map(with_revision).collect(),
            cluster_dns: one(&all["cluster_dns"])?,
            node_dns: one(&all["node_dns"])?,
            api_endpoints: one(&all["api_endpoints"])?,
            etcd_service: one(&all["etcd_service"])?,
            etcd_endpoints: one(&all["etcd_endpoints"])?,
            backup: backup
                .map(|(word, value)| Ok((word.clone(), with_revision(one(value)?))))
                .collect::<Result<_, Fault>>()?,
        })
    }

    fn all(&self) -> impl Iterator<Item = &Manifest> {
        let single = [&self.cluster_dns, &self.node_dns, &self.api_endpoints, &self.etcd_service, &self.etcd_endpoints];
        self.resources.iter().chain(single).chain(self.backup.values())
    }
}

/// Every object that a decision looks at.
pub fn of_interest(desired: &Desired) -> Result<Vec<ObjectRef>, Fault> {
    let objects = Objects::wanted(desired, &Kubernetes::default(), &[])?;
    let read_only =
        upstream_service(desired).into_iter().chain([reference("ServiceAccount", "kube-system", "default")]);
    Ok(objects.all().map(|object| object.reference.clone()).chain(read_only).collect())
}

pub fn own_keys(desired: &Desired) -> Result<BTreeSet<String>, Fault> {
    let objects = Objects::wanted(desired, &Kubernetes::default(), &[])?;
    Ok(objects.all().map(|object| object.reference.to_string()).collect())
}

/// The part of an object that is compared, or read. The same comes of one as it is wanted, and as it is stored.
pub fn gist(object: &Value) -> Value {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let ports = |holder: &Value| {
        list(&holder["ports"]).iter().map(|port| json!([port["name"], port["port"]])).collect::<Value>()
    };
    let addresses = |value: &Value| list(value).iter().map(|entry| entry["ip"].to_string()).collect::<BTreeSet<_>>();
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let mut gist = match object["kind"].as_str().unwrap_or_default() {
        "ConfigMap" => {
            json!({"data": sha256(json!(serde_json::from_value::<BTreeMap<String, Value>>(object["data"].clone()).ok()).to_string())})
        }
        "Service" => json!({"spec": {"type": spec["type"], "clusterIP": spec["clusterIP"], "ports": ports(spec)}}),
        "CronJob" => json!({"schedule": spec["schedule"]}),
        "Endpoints" => {
            let subset =
                |one: &Value| json!([addresses(&one["addresses"]), addresses(&one["notReadyAddresses"]), ports(one)]);
            json!({"subsets": list(&object["subsets"]).iter().map(subset).collect::<Value>()})
        }
        _ => json!({}),
    };
    gist["revision"] = metadata["annotations"][REVISION].clone();
    gist
}
