//! `kubernetes.apply`, `kubernetes.delete` and `kubernetes.wait_for_api`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::TIMEOUT;
use super::read::source;
use crate::actions::file::read_whole;
use crate::actions::{Action, Attempt, Changed};
use crate::cluster::{Manifest, Takeover};
use crate::engine::Failure;
use crate::workflow::HumanDuration;
use crate::workflow::definition::AfterReboot;

async fn read(file: &str, cx: &Attempt) -> Result<Vec<Manifest>, Failure> {
    let bytes = read_whole(&cx.locate(file)?).await?;
    Manifest::parse_all(&bytes).map_err(|fault| Failure::permanent(fault.in_file(file).0).before_acting())
}

pub struct Apply;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyWith {
    /// Objects in YAML or JSON. The journal gets none of them, so they may be Secrets.
    file: String,
    /// When to take a field from another manager.
    #[serde(default)]
    force: Takeover,
}

impl Action for Apply {
    const NAME: &'static str = "kubernetes.apply";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Applies the objects in a file, on the server's side.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = ApplyWith;
    type Output = ();

    async fn run(ApplyWith { file, force }: ApplyWith, cx: &Attempt) -> Result<(), Failure> {
        for manifest in read(&file, cx).await? {
            manifest.apply(&cx.cluster().await?, force).await?;
        }
        Ok(())
    }
}

pub struct Delete;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteWith {
    /// As for `kubernetes.apply`.
    file: String,
}

impl Action for Delete {
    const NAME: &'static str = "kubernetes.delete";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Deletes the objects in a file, and waits until they have gone.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = DeleteWith;
    type Output = Changed;

    async fn run(DeleteWith { file }: DeleteWith, cx: &Attempt) -> Result<Changed, Failure> {
        let mut changed = false;
        for manifest in read(&file, cx).await? {
            changed |= manifest.reference.delete(&cx.cluster().await?).await?;
        }
        Ok(changed.into())
    }
}

pub struct WaitForApi;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForApiWith {
    /// These two are as for `kubernetes.connect`, but do not tie the run.
    #[serde(default)]
    kubeconfig: String,
    #[serde(default)]
    context: String,
    /// Ask this one of the servers behind the kubeconfig's, which has to have that one's certificate.
    #[serde(default)]
    address: String,
}

impl Action for WaitForApi {
    const NAME: &'static str = "kubernetes.wait_for_api";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until an API server, verified and with credentials, says that it is ready.";
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = WaitForApiWith;
    type Output = ();

    async fn run(WaitForApiWith { kubeconfig, context, address }: WaitForApiWith, cx: &Attempt) -> Result<(), Failure> {
        cx.check_real("a cluster")?;
        source(&kubeconfig, context, cx)?.await_ready(&address, cx).await
    }
}
