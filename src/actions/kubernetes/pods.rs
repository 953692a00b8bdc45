//! The drain, the checks before and after it, and the wait for its volumes.

use super::TIMEOUT;
use super::read::NodeWith;
use crate::actions::{Action, Attempt};
use crate::cluster::drain::{Options, Report};
use crate::engine::Failure;
use crate::workflow::HumanDuration;

pub struct PlanDrain;

impl Action for PlanDrain {
    const NAME: &'static str = "kubernetes.plan_drain";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Says what a drain would do, or why it would refuse.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = Options;
    type Output = Report;

    async fn run(options: Options, cx: &Attempt) -> Result<Report, Failure> {
        cx.cluster().await?.plan_drain(&options).await
    }
}

pub struct Drain;

impl Action for Drain {
    const NAME: &'static str = "kubernetes.drain";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Evicts the pods of a cordoned node.";
    const KEEPS_DEADLINE: bool = true;
    type With = Options;
    type Output = Report;

    async fn run(options: Options, cx: &Attempt) -> Result<Report, Failure> {
        cx.cluster().await?.drain(&options).await
    }
}

pub struct CheckDrained;

impl Action for CheckDrained {
    const NAME: &'static str = "kubernetes.check_drained";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless a node is still cordoned and drained.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = Options;
    type Output = ();

    async fn run(options: Options, cx: &Attempt) -> Result<(), Failure> {
        cx.cluster().await?.check_drained(&options).await
    }
}

pub struct WaitForVolumes;

impl Action for WaitForVolumes {
    const NAME: &'static str = "kubernetes.wait_for_volumes";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until a node's volumes have detached.";
    const KEEPS_DEADLINE: bool = true;
    type With = NodeWith;
    type Output = ();

    async fn run(NodeWith { node }: NodeWith, cx: &Attempt) -> Result<(), Failure> {
        cx.cluster().await?.wait_for_volumes(&node).await
    }
}
