//! Whether one API server is ready.

use std::time::Duration;

use kube::Config;
use tokio::time::sleep;

use super::api::ApiError;
use super::identity::Route;
use super::session::build_client;
use super::{Observer, Source, host_of, https_url};
use crate::engine::Failure;
use crate::workflow::ExitCode;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Anyone may read `/readyz`, but not with credentials that do not work.
async fn check(config: Config, route: Option<Route>) -> Result<(), String> {
    let server = route.as_ref().map_or_else(|| config.cluster_url.to_string(), |route| route.url.clone());
    let ask = async {
        let client = build_client(config, route).await?;
        let request = http::Request::get("/readyz").body(Vec::new()).unwrap_or_default();
        ApiError::bound(client.request_text(request)).await
    };
    ask.await.map(drop).map_err(|error| {
        // The page has a line for each check, and most of them pass.
        let text = error.to_string().replace("\\n", "\n");
        let failing: Vec<&str> = text.lines().filter_map(|line| line.split_once("[-]")?.1.split(' ').next()).collect();
        if failing.is_empty() { format!("{server}: {text}") } else { format!("{server} lacks {}", failing.join(", ")) }
    })
}

impl Source {
    /// One look.
    pub async fn check_ready(&self) -> Result<(), String> {
        check(self.load(&[]).await.map_err(|failure| failure.message)?.0, None).await
    }

    /// At that `address`, unless it is empty.
    pub async fn await_ready(&self, address: &str, observer: &dyn Observer) -> Result<(), Failure> {
        let (config, _) = self.load(&[]).await?;
        if config.accept_invalid_certs {
            let message = "the kubeconfig has insecure-skip-tls-verify; give it the cluster's certificate authority";
            return Err(Failure::permanent(message).named(ExitCode::CLUSTER_UNREACHABLE));
        }
        let url = https_url(address, config.cluster_url.port_u16().unwrap_or(443));
        let tls_name = config.tls_server_name.clone().or_else(|| host_of(&config.cluster_url.to_string()));
        let route = (!address.is_empty()).then_some(Route { url, tls_name });
        while let Err(cause) = check(config.clone(), route.clone()).await {
            observer.held_up(ExitCode::CLUSTER_UNREACHABLE, cause);
            sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }
}
