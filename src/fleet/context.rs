//! What the controller's loops share.

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use super::runtime::Reflector;
use crate::cluster::resources::{NodeRollout, NodeRun};
use crate::cluster::{Cluster, Connection};
use crate::gate::Gate;
use crate::gate::etcd::Route;
use crate::report::otel_env::OtelEnv;
use crate::runner::Site;

/// The controller's settings, and its connection to the cluster.
pub struct Controller {
    pub connection: Connection,
    pub site: Site,
    pub otel: OtelEnv,
    /// Of the Lease.
    pub namespace: String,
    pub lease_duration: Duration,
    pub listen: Option<SocketAddr>,
    pub prometheus: Option<String>,
}

/// What the leader knows of the cluster.
#[derive(Default)]
pub struct Stores {
    pub nodes: Reflector<Node>,
    pub runs: Reflector<NodeRun>,
    pub rollouts: Reflector<NodeRollout>,
}

impl Controller {
    pub fn gate<'a>(&'a self, cluster: &'a Cluster<'a>, etcd: Route<'a>) -> Gate<'a> {
        Gate { cluster, host: &self.site.host, prometheus: self.prometheus.clone(), etcd }
    }
}
