//! Finds etcd from what the cluster says of itself.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Etcd, PROBE_MAX, Survey, bounded, call, unreachable, wire};
use crate::cluster::node::Facts;
use crate::cluster::{Cluster, host_of, https_url, is_loopback};
use crate::engine::Failure;

const KUBEADM_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";
const CLIENT_PORT: u16 = 2379;

/// A client URL, and the node that it is known to be on.
pub struct KnownEndpoint {
    pub url: String,
    pub node: Option<String>,
}

fn endpoints<'a>(urls: Option<&'a str>, pod: Option<&'a Pod>) -> impl Iterator<Item = KnownEndpoint> {
    let node = pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone());
    urls.into_iter()
        .flat_map(|urls| urls.split(','))
        .map(move |url| KnownEndpoint { url: url.to_owned(), node: node.clone() })
}

fn etcd_servers(api_server: &Pod) -> Option<&str> {
    let containers = api_server.spec.iter().flat_map(|spec| &spec.containers);
    let mut words = containers.flat_map(|container| container.command.iter().chain(&container.args).flatten());
    words.find_map(|word| word.strip_prefix("--etcd-servers="))
}

impl Cluster<'_> {
    /// From kubeadm's etcd pods, or the etcd nodes of RKE2 and k3s, or else the API servers' own flags.
    pub async fn etcd_endpoints(&self, nodes: &[Facts]) -> Result<Vec<KnownEndpoint>, Failure> {
        let pods = self.control_plane_pods("etcd").await?;
        let of_pods =
            pods.iter().flat_map(|pod| endpoints(pod.annotations().get(KUBEADM_URLS).map(String::as_str), Some(pod)));
        let of_nodes = nodes.iter().filter(|node| node.etcd).filter_map(|node| {
            let address = node.etcd_annotation("node-address").or(node.addresses.first().map(String::as_str))?;
            Some(KnownEndpoint { url: https_url(address, CLIENT_PORT), node: Some(node.name.clone()) })
        });
        let mut found: Vec<KnownEndpoint> = of_pods.chain(of_nodes).collect();
        if found.is_empty() {
            let api_servers = self.control_plane_pods("kube-apiserver").await?;
            found.extend(api_servers.iter().flat_map(|pod| endpoints(etcd_servers(pod), None)));
            // Seen from here, that would be whatever etcd this machine runs.
            found.retain(|sighting| host_of(&sighting.url).is_some_and(|host| !is_loopback(&host)));
        }
        Ok(found)
    }
}

impl Etcd<'_> {
    /// Fails if this is another cluster's etcd, whose members may well have the same names. Under another
    /// key prefix, or with namespaces encrypted, that cannot be told.
    pub async fn check_serves(&self, cluster: &Cluster<'_>, survey: &Survey) -> Result<(), Failure> {
        let uid = cluster.session.identity.borrow().uid.clone();
        let Some((uid, member)) = uid.zip(survey.survivor(None)) else { return Ok(()) };
        let read = async {
            let namespace = wire::Range { key: b"/registry/namespaces/kube-system".into() };
            call::<_, wire::Values>(&mut self.connect(&member.endpoint).await?, wire::RANGE, namespace).await
        };
        let stored = bounded(PROBE_MAX, read).await.unwrap_or_default().found.pop().map(|value| value.bytes);
        if stored.is_none_or(|bytes| {
            bytes.starts_with(b"k8s:enc:") || memchr::memmem::find(&bytes, uid.as_bytes()).is_some()
        }) {
            return Ok(());
        }
        let message = format!("the etcd at {} holds another Kubernetes cluster; check the endpoints", member.endpoint);
        Err(Failure { permanent: true, ..unreachable(message) })
    }
}
