//! The real network.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Client, RequestBuilder, Url};

use super::Network;
use crate::engine::Failure;

/// How long a download may stall. The step's timeout bounds the whole of it.
const STALL_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    loopback: bool,
    tls: bool,
}

#[derive(Default)]
pub struct Http {
    clients: RefCell<HashMap<Route, Client>>,
}

impl Http {
    fn get(&self, text: &str) -> Result<RequestBuilder, Failure> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::permanent(format!("`{text}` is not an http:// or https:// address")))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let loopback =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
        let route = Route { loopback, tls: url.scheme() == "https" };
        if let Some(client) = self.clients.borrow().get(&route) {
            return Ok(client.get(url));
        }
        let client = build_client(route).map_err(describe)?;
        Ok(self.clients.borrow_mut().entry(route).or_insert(client).get(url))
    }
}

/// Has to come before any client is built.
pub fn install_tls_provider() {
    // Deprecated for its lack of post-quantum key exchange; the alternative needs CMake to build.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().install_default().ok();
}

fn build_client(route: Route) -> reqwest::Result<Client> {
    install_tls_provider();
    // No idle connections: a probe has to reach the process that listens now.
    let mut builder = Client::builder().pool_max_idle_per_host(0).connect_timeout(STALL_MAX).read_timeout(STALL_MAX);
    if route.loopback {
        builder = builder.no_proxy();
    }
    if route.loopback && !route.tls {
        // A health check must work on a node that has no root certificates.
        builder = builder.tls_certs_only([]);
    }
    builder.user_agent(concat!("nodesaga/", env!("CARGO_PKG_VERSION"))).build()
}

/// The innermost cause is the one that helps: "connection refused".
fn describe(error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return Failure::new("no answer in time");
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    Failure::new(causes.last().map(ToString::to_string).unwrap_or_default())
}

#[async_trait(?Send)]
impl Network for Http {
    async fn probe(&self, url: &str, timeout: Duration) -> Result<u16, Failure> {
        Ok(self.get(url)?.timeout(timeout).send().await.map_err(describe)?.status().as_u16())
    }

    async fn download(
        &self,
        url: &str,
        sink: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut response = self.get(url)?.send().await.map_err(describe)?;
        if !response.status().is_success() {
            return Err(Failure::new(format!("the server answered {}", response.status())));
        }
        while let Some(piece) = response.chunk().await.map_err(describe)? {
            sink(&piece)?;
        }
        Ok(())
    }
}
