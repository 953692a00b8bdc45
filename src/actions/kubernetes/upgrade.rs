//! What an upgrade reads before it begins: its plan, the table of versions, and budgets that can never free.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TIMEOUT;
use crate::actions::{Action, Attempt, NoKeys};
use crate::cluster::skew::{Goal, Plan};
use crate::engine::Failure;
use crate::workflow::HumanDuration;

pub struct PlanUpgrade;

impl Action for PlanUpgrade {
    const NAME: &'static str = "kubernetes.plan_upgrade";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Checks the version skew, and lists the nodes to upgrade.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = Goal;
    type Output = Plan;

    async fn run(goal: Goal, cx: &Attempt) -> Result<Plan, Failure> {
        cx.cluster().await?.plan_upgrade(&goal, &cx.host.facts).await
    }
}

pub struct Versions;

#[derive(Serialize, JsonSchema)]
pub struct Row {
    node: String,
    kubelet: String,
    /// Empty unless it runs one as a static pod.
    api_server: String,
    os_image: String,
}

impl Action for Versions {
    const NAME: &'static str = "kubernetes.versions";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Prints and gives a row for each node.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = NoKeys;
    type Output = Vec<Row>;

    async fn run(_: NoKeys, cx: &Attempt) -> Result<Vec<Row>, Failure> {
        let cluster = cx.cluster().await?;
        let mut servers = cluster.api_servers().await?.by_node;
        let rows = cluster.brief_facts(&[], &cx.host.facts).await?.into_iter().map(|node| Row {
            api_server: servers.remove(&node.name).unwrap_or_default(),
            node: node.name,
            kubelet: node.kubelet_version,
            os_image: node.os_image,
        });
        let rows: Vec<Row> = rows.collect();
        let cells = rows.iter().map(|row| [&row.node, &row.kubelet, &row.api_server, &row.os_image].map(Clone::clone));
        let table = crate::text::table(["NODE", "KUBELET", "API SERVER", "OS"], cells);
        cx.note(table.trim_end());
        tracing::info!("{}", table.trim_end());
        Ok(rows)
    }
}

pub struct CheckBudgets;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckBudgetsWith {
    /// Those that are going to be drained.
    nodes: HashSet<String>,
}

impl Action for CheckBudgets {
    const NAME: &'static str = "kubernetes.check_budgets";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails if a budget can never let a pod of these nodes go.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = CheckBudgetsWith;
    type Output = ();

    async fn run(CheckBudgetsWith { nodes }: CheckBudgetsWith, cx: &Attempt) -> Result<(), Failure> {
        cx.cluster().await?.check_budgets(&nodes).await
    }
}
