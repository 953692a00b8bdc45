//! The Kubernetes API.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kube::api::{Api, DynamicObject, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::discovery::{Scope, pinned_kind};
use kube::{Client, Config};
use serde_json::Value;

use crate::engine::Failure;
use crate::host::{Kubernetes, ObjectRef, install_tls_provider};

const REQUEST_MAX: Duration = Duration::from_secs(15);

pub struct ApiServer;

async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Failure> {
    install_tls_provider();
    let config = match kubeconfig {
        Some(path) => {
            async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await }
                .await
                .map_err(|error| {
                    Failure::new(format!("cannot use the kubeconfig {}: {}", path.display(), root_cause(&error)))
                })
        }
        None => Config::infer().await.map_err(|error| Failure::new(format!("cannot find a cluster: {error}"))),
    };
    let mut config = config?;
    // A step's `retry` decides that, and in the open.
    config.default_retry = false;
    (config.connect_timeout, config.read_timeout) = (Some(REQUEST_MAX), Some(REQUEST_MAX));
    Client::try_from(config).map_err(describe)
}

/// Only the first line: a parser's error goes on to quote the file, which holds a key.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&cause| cause.source()).last().map(ToString::to_string);
    cause.unwrap_or_default().lines().next().unwrap_or_default().to_owned()
}

fn describe(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => {
            Failure::new(format!("the API server answered {}: {}", status.code, status.message))
        }
        kube::Error::Discovery(cause) => Failure::permanent(format!("the API server does not serve that: {cause}")),
        other => Failure::new(format!("cannot reach the API server: {}", root_cause(&other))),
    }
}

#[async_trait(?Send)]
impl Kubernetes for ApiServer {
    async fn get(&self, kubeconfig: Option<&Path>, object: &ObjectRef) -> Result<Option<Value>, Failure> {
        let client = connect(kubeconfig).await?;
        let (group, version) = object.api_version.rsplit_once('/').unwrap_or(("", &object.api_version));
        let (resource, capabilities) =
            pinned_kind(&client, &GroupVersionKind::gvk(group, version, &object.kind)).await.map_err(describe)?;
        let api: Api<DynamicObject> = match (capabilities.scope, &object.namespace) {
            (Scope::Cluster, _) => Api::all_with(client, &resource),
            (Scope::Namespaced, Some(namespace)) => Api::namespaced_with(client, namespace, &resource),
            (Scope::Namespaced, None) => Api::default_namespaced_with(client, &resource),
        };
        let Some(mut found) = api.get_opt(&object.name).await.map_err(describe)? else { return Ok(None) };
        // Half of an object's size, and of no use to a workflow.
        found.metadata.managed_fields = None;
        serde_json::to_value(found).map(Some).map_err(|error| Failure::permanent(error.to_string()))
    }
}
