//! `windows.layout`: which kind of Windows node this is, and what its reset goes by.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::actions::file::read_whole;
use crate::actions::kubeclusterconfig::{Config, parse};
use crate::actions::{Action, Attempt};
use crate::distribution::windows::{AKS_CONFIG, Kind, WindowsLayout};
use crate::engine::Failure;
use crate::workflow::HumanDuration;
use crate::workflow::definition::Os;

pub struct FindLayout;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LayoutWith {
    /// An AKS-style node has this file.
    #[serde(default = "usual_config")]
    config: String,
    /// False does not look into that file, and so cannot fail on it.
    #[serde(default = "crate::workflow::document::yes")]
    reads_config: bool,
    /// For such a file that has no interval.
    #[serde(default)]
    remediator_minutes: u32,
    /// A node of no known kind gives null, and no error.
    #[serde(default)]
    if_present: bool,
}

fn usual_config() -> String {
    AKS_CONFIG.to_owned()
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    #[serde(flatten)]
    layout: WindowsLayout,
    #[serde(flatten)]
    config: Config,
    /// The values in that file that make no sense. Each counts as missing.
    faults: Vec<String>,
}

impl Action for FindLayout {
    const NAME: &'static str = "windows.layout";
    const ABOUT: &'static str = "Says how Kubernetes is set up on this Windows machine.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const ONLY_READS: bool = true;
    type With = LayoutWith;
    type Output = Option<Found>;

    async fn run(with: LayoutWith, cx: &Attempt) -> Result<Option<Found>, Failure> {
        let path = cx.locate(&with.config)?;
        // Such a file can be tried in a dry run on any machine.
        if !path.exists() && cx.host.facts.os != Os::Windows {
            cx.windows()?;
        }
        let layout = match WindowsLayout::find(&cx.host, &with.config, path.exists()).await? {
            Ok(layout) => layout,
            Err(_) if with.if_present => return Ok(None),
            Err(reason) => {
                return Err(Failure::permanent(format!(
                    "this is no kind of Windows node that nodesaga knows: {reason}. It knows those of AKS, of kubeadm \
                     with HostProcess pods, and of RKE2; for another, copy the workflow and adapt it"
                )));
            }
        };
        let in_file = |fault: crate::workflow::Fault| fault.in_file(&with.config).0;
        let (mut config, faults) = match layout.layout == Kind::Aks && with.reads_config {
            true => parse(&read_whole(&path).await?).map_err(|fault| Failure::permanent(in_file(fault)))?,
            false => (
                Config { network: layout.cni_network.clone(), healthz: layout.healthz.clone(), ..Config::default() },
                Vec::new(),
            ),
        };
        if layout.layout == Kind::Aks && !config.has_interval && with.remediator_minutes > 0 {
            config.remediator_minutes = with.remediator_minutes;
        }
        Ok(Some(Found { layout, config, faults: faults.into_iter().map(in_file).collect() }))
    }
}
