//! What the controller's loops share.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cluster::Connection;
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
