//! Where etcd is, and the certificates that it wants.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{Id, unreachable};
use crate::distribution::KNOWN;
use crate::engine::Failure;
use crate::host::read_bounded;
use crate::limits::DOCUMENT_BYTES_MAX;

/// Where etcd is, and the files with which to log in to it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Access {
    /// Client URLs. One is enough to learn of the others.
    pub endpoints: Vec<String>,
    /// The default of these three is etcdctl's variables, or else the files of kubeadm, RKE2 or k3s.
    pub cacert: String,
    pub cert: String,
    pub key: String,
    /// An endpoint that answers for another cluster is not listened to.
    pub cluster_id: Option<Id>,
}

impl Access {
    /// Leaves nothing to the environment or the working folder, so that another process finds the same.
    pub fn complete(mut self, cwd: &Path) -> Result<Self, Failure> {
        for endpoint in &mut self.endpoints {
            *endpoint = endpoint.trim().trim_end_matches('/').to_owned();
            if !endpoint.contains("://") {
                endpoint.insert_str(0, "https://");
            }
        }
        let files = [&mut self.cacert, &mut self.cert, &mut self.key];
        let of_etcdctl =
            ["ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_KEY"].map(|name| std::env::var_os(name).map(PathBuf::from));
        let known = KNOWN.iter().map(|known| known.etcd_certificates).find(|[cacert, ..]| Path::new(cacert).exists());
        for (place, (file, variable)) in files.into_iter().zip(of_etcdctl).enumerate() {
            let given = Some(PathBuf::from(&*file)).filter(|_| !file.is_empty());
            let found = given.or(variable).or_else(|| Some(known?[place].into()));
            *file = found.map(|path| cwd.join(path).display().to_string()).unwrap_or_default();
        }
        if self.endpoints.is_empty() {
            return Err(Failure { permanent: true, ..unreachable("no etcd endpoint is given".to_owned()) });
        }
        Ok(self)
    }

    /// `None` if no endpoint has TLS.
    pub(super) fn tls(&self) -> Result<Option<ClientTlsConfig>, Failure> {
        if self.endpoints.iter().all(|endpoint| endpoint.starts_with("http://")) {
            return Ok(None);
        }
        let lacking = |message: String| Failure { permanent: true, ..unreachable(message) };
        let read = |path: &String| {
            read_bounded(path.as_ref(), DOCUMENT_BYTES_MAX)
                .map_err(|error| lacking(format!("cannot read {path}: {error}")))
        };
        if [&self.cacert, &self.cert, &self.key].iter().any(|path| path.is_empty()) {
            return Err(lacking(
                "this machine has no certificates for etcd; run this on a control-plane node, or give etcd_cacert, etcd_cert and etcd_key".to_owned(),
            ));
        }
        let identity = Identity::from_pem(read(&self.cert)?, read(&self.key)?);
        Ok(Some(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&self.cacert)?)).identity(identity)))
    }
}
