//! `kubernetes.connect`, `kubernetes.get`, `kubernetes.node`, `kubernetes.nodes` and `kubernetes.control_plane_pods`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::TIMEOUT;
use crate::actions::{Action, Attempt};
use crate::cluster::node::{ControlPlanePod, Facts, Name};
use crate::cluster::{ObjectRef, Source};
use crate::distribution::{Distribution, all_services};
use crate::engine::Failure;
use crate::host::surroundings;
use crate::workflow::HumanDuration;

pub fn source(kubeconfig: &str, context: String, cx: &Attempt) -> Result<Source, Failure> {
    let file = (!kubeconfig.is_empty()).then(|| cx.locate(kubeconfig)).transpose()?;
    Ok(Source { files: file.into_iter().collect(), context: Some(context).filter(|context| !context.is_empty()) })
}

pub struct Connect;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectWith {
    /// The default is `KUBECONFIG`, `~/.kube/config`, a control-plane node's own, or a pod's service account.
    #[serde(default)]
    kubeconfig: String,
    #[serde(default)]
    context: String,
    /// A node that is going away: make sure of an API server that is not on it.
    away_from: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
pub struct Connected {
    context: Option<String>,
    server: String,
    version: String,
    /// Its `name`, and how it differs from others.
    distribution: &'static Distribution,
    /// Those that make a machine a node, of every distribution, in the order in which to stop them.
    node_services: Vec<&'static str>,
}

impl Action for Connect {
    const NAME: &'static str = "kubernetes.connect";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Says which cluster the run works on.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = ConnectWith;
    type Output = Connected;

    async fn run(with: ConnectWith, cx: &Attempt) -> Result<Connected, Failure> {
        let cluster = cx.cluster_from(source(&with.kubeconfig, with.context, cx)?).await?;
        if let Some(name) = with.away_from {
            cluster.keep_away_from(&Facts::of(&cluster.node(&name).await?, &cx.host.facts)).await?;
        }
        let (context, server) = cluster.whereabouts();
        let version = cluster.version().await?;
        let (distribution, node_services) = (Distribution::of_version(&version), all_services());
        Ok(Connected { context, server, version, distribution, node_services })
    }
}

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
    /// For this one read, instead of the cluster that the run works on.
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
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Gives one object, or null. The values of a Secret are masked, and reach later steps by reference.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const ONLY_READS: bool = true;
    type With = GetWith;
    type Output = Value;

    async fn run(with: GetWith, cx: &Attempt) -> Result<Value, Failure> {
        let GetWith { api_version, kind, name, namespace, kubeconfig, if_present } = with;
        let again = json!({"kind": kind, "name": name, "namespace": namespace, "kubeconfig": kubeconfig});
        let object = ObjectRef { api_version, kind, name, namespace }.checked()?;
        let mut found = match (cx.host.modelled_objects.as_ref().filter(|_| !surroundings::are_modelled()), kubeconfig)
        {
            (Some(objects), _) => object.find_among(objects),
            (None, Some(file)) => object.get_once(&source(&file, String::new(), cx)?).await?,
            (None, None) => object.get(&cx.cluster().await?).await?,
        };
        if let Some(secret) = found.as_mut().filter(|_| object.api_version == core_api() && object.kind == "Secret") {
            // kubectl keeps another copy of the values there.
            let annotations = secret.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            annotations.map(|all| all.shift_remove("kubectl.kubernetes.io/last-applied-configuration"));
            secret["data"].as_object().inspect(|data| cx.mask.learn_object(&again, data));
        }
        match found {
            None if !if_present => Err(Failure::new(format!("there is no {} `{}`", object.kind, object.name))),
            found => Ok(found.unwrap_or_default()),
        }
    }
}

pub struct OneNode;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeWith {
    pub node: Name,
}

impl Action for OneNode {
    const NAME: &'static str = "kubernetes.node";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives the facts of a node.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = NodeWith;
    type Output = Facts;

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<Facts, Failure> {
        Ok(Facts::of(&cx.cluster().await?.node(&node).await?, &cx.host.facts))
    }
}

pub struct Nodes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodesWith {
    /// Labels, as for `kubectl -l`.
    #[serde(default)]
    selector: String,
    /// False leaves the nodes' labels out, which on thousands of nodes are too much for a template.
    #[serde(default = "crate::workflow::document::yes")]
    labels: bool,
}

impl Action for Nodes {
    const NAME: &'static str = "kubernetes.nodes";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives the facts of each node.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = NodesWith;
    type Output = Vec<Facts>;

    async fn run(NodesWith { selector, labels }: NodesWith, cx: &Attempt) -> Result<Vec<Facts>, Failure> {
        cx.cluster().await?.node_facts(&selector, labels, &cx.host.facts).await
    }
}

pub struct ControlPlanePods;

impl Action for ControlPlanePods {
    const NAME: &'static str = "kubernetes.control_plane_pods";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives the static pods of a node's control plane.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = NodeWith;
    type Output = Vec<ControlPlanePod>;

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<Vec<ControlPlanePod>, Failure> {
        cx.cluster().await?.control_plane_pods_on(&node).await
    }
}
