//! The services that make up a cluster.

use serde::{Deserialize, Serialize};

use super::file::{Options, Params};

/// Each component has a folder in it, on each machine.
pub const FOLDER: &str = "/etc/kubernetes/nodesaga";
pub const API_PORT: u16 = 6443;
pub const ETCD_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
pub const API_PROXY_PORT: u16 = 16443;
pub const ETCD_PROXY_PORT: u16 = 12379;

/// Each of these is a service that the reconciler installs on the nodes and keeps running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    /// The local proxy to the API servers.
    Rivers,
    EtcdRivers,
    Etcd,
    #[serde(rename = "kube-apiserver")]
    ApiServer,
    #[serde(rename = "kube-controller-manager")]
    ControllerManager,
    #[serde(rename = "kube-scheduler")]
    Scheduler,
    Kubelet,
    KubeProxy,
}

use Component::{ApiServer, ControllerManager, Etcd, EtcdRivers, KubeProxy, Kubelet, Rivers, Scheduler};

impl Component {
    pub const ALL: [Self; 8] = [Rivers, EtcdRivers, Etcd, ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy];

    /// Of its service.
    pub fn name(self) -> &'static str {
        match self {
            Rivers => "rivers",
            EtcdRivers => "etcd-rivers",
            Etcd => "etcd",
            ApiServer => "kube-apiserver",
            ControllerManager => "kube-controller-manager",
            Scheduler => "kube-scheduler",
            Kubelet => "kubelet",
            KubeProxy => "kube-proxy",
        }
    }

    pub fn program(self) -> &'static str {
        if matches!(self, Rivers | EtcdRivers) { "haproxy" } else { self.name() }
    }

    pub fn folder(self) -> String {
        format!("{FOLDER}/{}", self.name())
    }

    pub fn runs_on_workers(self) -> bool {
        matches!(self, Rivers | Kubelet | KubeProxy)
    }

    /// The proxy that it cannot work without.
    pub fn needs(self) -> Option<Self> {
        match self {
            Rivers | EtcdRivers | Etcd => None,
            ApiServer => Some(EtcdRivers),
            _ => Some(Rivers),
        }
    }

    /// On its own machine. etcd and the API server are asked directly, with credentials.
    pub fn health_url(self) -> Option<&'static str> {
        match self {
            ControllerManager => Some("https://127.0.0.1:10257/healthz"),
            Scheduler => Some("https://127.0.0.1:10259/healthz"),
            Kubelet => Some("http://127.0.0.1:10248/healthz"),
            KubeProxy => Some("http://127.0.0.1:10256/livez"),
            Rivers | EtcdRivers | Etcd | ApiServer => None,
        }
    }

    /// Arguments that begin so matter only to a first start, and are no reason for a restart.
    pub fn first_start_arguments(self) -> &'static [&'static str] {
        match self {
            Etcd => &["--initial-"],
            Kubelet => &["--register-with-taints", "--cgroup-driver"],
            _ => &[],
        }
    }

    pub fn options_key(self) -> &'static str {
        if self == ApiServer { "kube-api" } else { self.name() }
    }

    pub fn params(self, options: &Options) -> Params<'_> {
        match self {
            Rivers => options.rivers.params(),
            EtcdRivers => options.etcd_rivers.params(),
            Etcd => options.etcd.params(),
            ApiServer => options.kube_api.params(),
            ControllerManager => options.kube_controller_manager.params(),
            Scheduler => options.kube_scheduler.params(),
            Kubelet => options.kubelet.params(),
            KubeProxy => options.kube_proxy.params(),
        }
    }
}
