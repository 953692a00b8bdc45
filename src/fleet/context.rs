//! What the controller's loops share.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cluster::{Cluster, Connection};
use crate::gate::Gate;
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

impl Controller {
    pub fn gate<'a>(&'a self, cluster: &'a Cluster<'a>) -> Gate<'a> {
        Gate { cluster, host: &self.site.host, prometheus: self.prometheus.as_deref() }
    }
}
