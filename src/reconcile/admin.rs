//! The administrator's credentials for the API and for etcd.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::component::API_PORT;
use super::file::Desired;
use super::pki::{Authority, Identity, Pki};
use crate::cluster::etcd::Access;
use crate::cluster::{Source, https_url};
use crate::host::write_atomically;

/// These are the files of credentials with which the reconciler and its workflows reach the API and etcd.
pub struct Admin {
    /// It has a context for each API server, named by its address.
    pub kubeconfig: PathBuf,
    etcd_authority: PathBuf,
    etcd_identity: PathBuf,
}

fn keep(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|present| present == text) {
        Ok(())
    } else {
        write_atomically(path, text.as_bytes(), Some(0o600))
    }
}

impl Admin {
    /// Writes only what is missing or out of date.
    pub fn keep_in(folder: &Path, pki: &Pki, desired: &Desired) -> io::Result<Self> {
        let identity = |file: &str, authority, group| {
            let present = fs::read_to_string(folder.join(file)).ok().filter(|pem| pki.vouches_for(authority, pem));
            let identity = Identity { authority, name: "nodesaga-admin".to_owned(), group, hosts: Vec::new() };
            let pem = present.map_or_else(|| pki.issue(&identity), Ok)?;
            keep(&folder.join(file), &pem).map(|()| pem)
        };
        identity("etcd-admin.pem", Authority::Etcd, None)?;
        let user = pem::parse_many(identity("admin.pem", Authority::Kubernetes, Some("system:masters"))?)
            .map_err(io::Error::other)?;
        let part = |place: usize| user.get(place).map(|block| BASE64_STANDARD.encode(pem::encode(block)));
        let authority = BASE64_STANDARD.encode(pki.certificate(Authority::Kubernetes));
        let servers: Vec<String> = desired.control_plane().map(|node| node.address.to_string()).collect();
        let cluster = |name| json!({"name": name, "cluster": {"server": https_url(name, API_PORT), "certificate-authority-data": authority}});
        let context = |name| json!({"name": name, "context": {"cluster": name, "user": desired.name}});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": servers.first(),
            "clusters": servers.iter().map(String::as_str).map(cluster).collect::<Vec<_>>(),
            "contexts": servers.iter().map(context).collect::<Vec<_>>(),
            "users": [{"name": desired.name, "user": {"client-certificate-data": part(0), "client-key-data": part(1)}}],
        });
        let admin = Self {
            kubeconfig: folder.join("admin.conf"),
            etcd_authority: pki.path_of(Authority::Etcd),
            etcd_identity: folder.join("etcd-admin.pem"),
        };
        keep(&admin.kubeconfig, &format!("{kubeconfig:#}\n")).map(|()| admin)
    }

    pub fn source(&self, server: IpAddr) -> Source {
        Source { files: vec![self.kubeconfig.clone()], context: Some(server.to_string()) }
    }

    pub fn etcd(&self, endpoints: Vec<String>) -> Access {
        let [cacert, cert, key] =
            [&self.etcd_authority, &self.etcd_identity, &self.etcd_identity].map(|path| path.display().to_string());
        Access { endpoints, cacert, cert, key, cluster_id: None }
    }
}
