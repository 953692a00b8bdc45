//! `node.wait`, and the same wait for a run that goes on just after a boot.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use crate::actions::{Action, Attempt};
use crate::cluster::node::{ControlPlanePod, Facts, Wanted};
use crate::cluster::{Connection, Observer, Source};
use crate::distribution::{Disk, Layout, kubeadm};
use crate::engine::Failure;
use crate::limits::STARTUP_MAX;
use crate::workflow::definition::AfterReboot;
use crate::workflow::{ExitCode, HumanDuration};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitWith {
    /// How long all of it has to hold.
    #[serde(default)]
    stable_for: HumanDuration,
}

impl Action for Wait {
    const NAME: &'static str = "node.wait";
    const ABOUT: &'static str = "Waits until this machine's Node and its control-plane pods are Ready in this boot.";
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = WaitWith;
    type Output = Option<Facts>;

    async fn run(WaitWith { stable_for }: WaitWith, cx: &Attempt) -> Result<Option<Facts>, Failure> {
        if cx.host.modelled_objects.is_some() {
            return Ok(None);
        }
        timeout(startup_left(cx), await_system(cx)).await.ok();
        await_node(stable_for.0, cx).await.map(Some)
    }
}

fn startup_left(cx: &Attempt) -> Duration {
    STARTUP_MAX.saturating_sub(Duration::from_millis(cx.host.now().uptime_ms))
}

/// Holds a step back while the machine is still coming up. A node that stays down must not hold up the run that may be
/// there to mend it, so this ends in any case.
pub async fn await_startup(cx: &Attempt) {
    let left = startup_left(cx);
    if left.is_zero() || cx.host.modelled_objects.is_some() {
        return;
    }
    let wait = async {
        await_system(cx).await;
        await_node(Duration::ZERO, cx).await
    };
    if timeout(left, wait).await.is_err() {
        tracing::warn!(
            "{}: going on, although the node is not up {} after its boot",
            cx.identity.step,
            HumanDuration(STARTUP_MAX)
        );
    }
    cx.stop_waiting();
}

async fn await_system(cx: &Attempt) {
    while cx.host.machine.is_starting_up().await {
        cx.held_up(ExitCode::NODE_NOT_READY, "the machine to finish booting".to_owned());
        sleep(LOOK_INTERVAL).await;
    }
}

/// Asks as the kubelet, whose credentials every node has.
async fn await_node(stable_for: Duration, cx: &Attempt) -> Result<Facts, Failure> {
    let (layout, disk) = (Layout::find(&cx.host, "").await?, Disk::of(&cx.host));
    if !layout.running || layout.kubeconfig.is_empty() {
        return Err(Failure::new("no kubelet with a kubeconfig runs on this machine").named(ExitCode::NODE_NOT_READY));
    }
    let connection = Connection::open(Source { files: vec![layout.kubeconfig.into()], context: None }).await?;
    let cluster = connection.cluster(cx);
    let name = cluster.own_node().await?;
    // A status has whole seconds.
    let uptime = SignedDuration::from_millis(cx.host.now().uptime_ms.cast_signed() + 1000);
    let boot = Timestamp::now().checked_sub(uptime).ok();
    let on_disk = kubeadm::images(&disk).into_iter().map(|(component, image)| ControlPlanePod {
        component: component.to_owned(),
        image,
        ..ControlPlanePod::default()
    });
    let wanted =
        Wanted { ready: true, newer_than: boot, control_plane: on_disk.collect(), stable_for, ..Wanted::default() };
    Ok(Facts::of(&cluster.wait_for_node(&name, &wanted).await?, &cx.host.facts))
}
