//! Reads an object of any kind.

use kube::Client;
use kube::api::{Api, DynamicObject, GroupVersionKind};
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::api::Trouble;
use super::session::build_client;
use super::{Cluster, Source};
use crate::engine::Failure;

pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl ObjectRef {
    pub async fn get(&self, cluster: &Cluster<'_>) -> Result<Option<Value>, Failure> {
        Ok(cluster.ask(async |client| self.fetch(client).await).await?)
    }

    /// With credentials of its own, such as a kubelet's, and without tying the run to that cluster.
    pub async fn get_once(&self, source: &Source) -> Result<Option<Value>, Failure> {
        let get = async {
            let client = build_client(source.load(&[]).await?.0, None).await?;
            Ok(Trouble::bound(self.fetch(client)).await?)
        };
        get.await.map_err(|failure| Failure { code: None, ..failure })
    }

    pub fn find_among(&self, objects: &[Value]) -> Option<Value> {
        let is_wanted = |object: &&Value| {
            let in_namespace = self.namespace.as_ref().is_none_or(|wanted| object["metadata"]["namespace"] == *wanted);
            object["kind"] == self.kind && object["metadata"]["name"] == self.name && in_namespace
        };
        objects.iter().find(is_wanted).cloned()
    }

    async fn fetch(&self, client: Client) -> kube::Result<Option<Value>> {
        let (group, version) = self.api_version.rsplit_once('/').unwrap_or(("", &self.api_version));
        let (resource, capabilities) = pinned_kind(&client, &GroupVersionKind::gvk(group, version, &self.kind)).await?;
        let api: Api<DynamicObject> = match (capabilities.scope, &self.namespace) {
            (Scope::Cluster, _) => Api::all_with(client, &resource),
            (Scope::Namespaced, Some(namespace)) => Api::namespaced_with(client, namespace, &resource),
            (Scope::Namespaced, None) => Api::default_namespaced_with(client, &resource),
        };
        let Some(mut found) = api.get_opt(&self.name).await? else { return Ok(None) };
        // Half of an object's size, and of no use to a workflow.
        found.metadata.managed_fields = None;
        serde_json::to_value(found).map(Some).map_err(kube::Error::SerdeError)
    }
}
