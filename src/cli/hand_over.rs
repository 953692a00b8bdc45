//! `upgrade --hand-over` creates a NodeRollout, so that the controller makes the upgrade.

use kube::Api;
use kube::api::{DynamicObject, PostParams};
use kube::core::ApiResource;

use super::cluster_options::Kubeconfig;
use super::pack::print_manifest;
use super::run::Options;
use super::{Context, Exit, Outcome};
use crate::cluster::node::Name;
use crate::cluster::resources::NodeRollout;
use crate::cluster::skew::Release;
use crate::fleet::upgrade::rollout_of;
use crate::fleet::with_the_chart;
use crate::runner::RunError;
use crate::workflow::jobs::UPGRADE;

pub async fn run(name: String, options: &Options, kubeconfig: &Kubeconfig, cx: &Context) -> Outcome {
    let (site, new) = options.prepare(UPGRADE, cx)?;
    let (declared, mut given) = (&new.bundle.workflow.definition.params, new.params.clone());
    let default_of =
        |name: &String| declared.get(name).and_then(|param| param.read(&param.default.as_ref()?.into()).ok());
    given.retain(|name, value| default_of(name).as_ref() != Some(value));
    let version = given.get("version").and_then(|version| version.as_str()).unwrap_or_default();
    let by_version = format!(
        "upgrade-{}",
        version.to_lowercase().trim_start_matches('v').replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    );
    let name = if name.is_empty() { by_version } else { name };
    if version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()) && Release::parse(version).is_none() {
        return Err(RunError::invalid(format!("`{version}` is no version such as 1.34.3")));
    }
    if name.len() > 63 || Name::try_from(name.clone()).is_err() {
        return Err(RunError::invalid(format!(
            "`{name}` cannot be a rollout's name; use up to 63 small letters, digits and `-`"
        )));
    }
    let manifest = rollout_of(&name, given).map_err(|fault| RunError::invalid(fault.message))?;
    if options.dry_run {
        print_manifest(&manifest, cx);
        super::dry_run::of_hand_over(&site, new, options.steps).await;
        return Ok(Exit::SUCCESS);
    }
    let mut rollout: DynamicObject =
        serde_json::from_value(manifest).map_err(|error| RunError::invalid(error.to_string()))?;
    let (kind, params) = (ApiResource::erase::<NodeRollout>(&()), PostParams::default());
    let connection = kubeconfig.connect(cx).await?;
    let created = with_the_chart(&connection, async |cluster| {
        cluster.sign_as_creator(&mut rollout).await;
        let create = async |client| Api::all_with(client, &kind).create(&params, &rollout).await;
        cluster.call_or(&[409], create).await.map_err(RunError::Refused)
    });
    let taken =
        || RunError::invalid(format!("rollout/{name} exists; `retry` it, or give --hand-over=NAME for another"));
    let created = created.await?.ok_or_else(taken)?;
    cx.print(&created, || {
        format!("rollout/{name} is the controller's now; `nodesaga status rollout/{name} --watch` follows it\n")
    });
    Ok(Exit::SUCCESS)
}
