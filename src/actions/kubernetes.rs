//! `kubernetes.get`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::ObjectRef;
use crate::workflow::Span;

pub struct Get;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetWith {
    #[serde(default = "core_api")]
    api_version: String,
    kind: String,
    name: String,
    /// The default is that of the kubeconfig's context.
    namespace: Option<String>,
    /// The default is `KUBECONFIG`, `~/.kube/config`, or a pod's service account.
    kubeconfig: Option<String>,
    /// A missing object is no error, and gives null.
    #[serde(default)]
    if_present: bool,
}

fn core_api() -> String {
    "v1".to_owned()
}

impl Action for Get {
    const NAME: &'static str = "kubernetes.get";
    const TIMEOUT: Span = Span::minutes(1);
    const ONLY_READS: bool = true;
    type With = GetWith;
    type Output = Value;

    async fn run(with: GetWith, cx: &Attempt) -> Result<Value, Failure> {
        let GetWith { api_version, kind, name, namespace, kubeconfig, if_present } = with;
        // They become parts of a URL.
        let is_segment = |part: &str| !part.trim_matches('.').is_empty() && !part.contains(['/', '?', '#', '%', ' ']);
        if let Some(part) =
            api_version.splitn(2, '/').chain([name.as_str()]).chain(namespace.as_deref()).find(|part| !is_segment(part))
        {
            return Err(Failure::permanent(format!("`{part}` cannot be a name in Kubernetes")));
        }
        let kubeconfig = kubeconfig.map(|path| cx.locate(&path)).transpose()?;
        let object = ObjectRef { api_version, kind, name, namespace };
        match cx.host.kubernetes.get(kubeconfig.as_deref(), &object).await? {
            None if !if_present => Err(Failure::new(format!("there is no {} `{}`", object.kind, object.name))),
            found => Ok(found.unwrap_or_default()),
        }
    }
}
