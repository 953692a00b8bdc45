//! The plan of a change as text. However large the cluster is, it fits in a ticket.

use indexmap::IndexMap;

use super::change::{Change, Work};
use super::some_of_these;
use crate::actions::forecast::{Closed, Forecast, NodeForecast, Reason, Workload};
use crate::cluster::some_of;
use crate::text::{one_line, table};

const NODES_SHOWN_MAX: usize = 50;
/// Of workloads, and of reasons.
const LINES_SHOWN_MAX: usize = 20;

pub fn text(change: &Change) -> String {
    let (going, skipped): (Vec<_>, Vec<_>) = change.forecast.nodes.iter().partition(|node| node.skipped.is_none());
    let line = |Reason { reason, nodes }: &Reason| format!("{}: {reason}", some_of_these(nodes));
    let mut parts = vec![summary(change, &going)];
    if !going.is_empty() {
        let blocks = change.forecast.blocks.iter().map(line);
        parts.extend([
            list("The run would:", change.stages.iter().cloned()),
            nodes(change, &going),
            left_down(change.work, &going),
            pods(&change.forecast.workloads),
            Some(list("Blocked now, so the run would wait:", blocks))
                .filter(|text| !text.is_empty() || !change.forecast.gate_asked)
                .unwrap_or_else(|| "Nothing blocks a node now.\n".to_owned()),
        ]);
    }
    let mut by_reason: IndexMap<&str, Vec<&String>> = IndexMap::new();
    skipped
        .iter()
        .for_each(|node| by_reason.entry(node.skipped.as_deref().unwrap_or("")).or_default().push(&node.name));
    let reasons = by_reason.into_iter().map(|(reason, nodes)| format!("{}: {reason}", some_of_these(nodes)));
    parts.push(list("Skipped, unless mended by their turn:", reasons));
    let agents = change.agents.iter().map(|agent| format!("{}: {}", agent.node, agent.trouble));
    parts.push(list("Agents that are not ready for it:", agents));
    parts.push(list("Left out:", change.forecast.left_out.iter().map(line)));
    parts.push(list("Only a real run finds out:", change.unchecked.iter().filter(|_| !going.is_empty()).cloned()));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn summary(change: &Change, going: &[&NodeForecast]) -> String {
    let Change { cluster, forecast, .. } = change;
    let count = format!("{} of {} nodes", going.len(), forecast.cluster_nodes);
    let what = match change.work {
        Work::Upgrade => format!("Upgrade {count} to {}", change.version.as_deref().unwrap_or_default()),
        Work::Reboot if change.only_if_required => format!("Reboot up to {count}, each only if its updates need it"),
        Work::Reboot => format!("Reboot {count}"),
        Work::Decommission => format!("Remove {} for good", some_of_these(going.iter().map(|node| &node.name))),
    };
    let from = (change.work == Work::Upgrade).then(|| tally(going.iter().map(|node| &node.version)));
    let mut lines = vec![
        ("Change", what),
        ("Cluster", format!("{} {} ({})", cluster.context, cluster.server, cluster.version)),
        ("As of", change.made.clone()),
        ("From", from.unwrap_or_default()),
    ];
    lines.extend(pace(change, going).into_iter().map(|sentence| ("Pace", sentence)));
    lines.extend((!going.is_empty()).then(|| ("Window", window(change))));
    lines.extend(budgets(forecast).map(|sentence| ("Budgets", sentence)));
    lines.push(("etcd", change.etcd.clone().unwrap_or_default()));
    lines.extend((!going.is_empty()).then(|| ("Undo", way_back(change.work).to_owned())));
    lines.retain(|(_, words)| !words.is_empty());
    let mut last = "";
    let line = |(name, words): (&'static str, String)| {
        let label = if std::mem::replace(&mut last, name) == name { String::new() } else { format!("{name}:") };
        format!("{label:9}{}\n", one_line(words.trim()))
    };
    lines.into_iter().map(line).collect()
}

fn way_back(work: Work) -> &'static str {
    match work {
        Work::Upgrade => {
            "A node whose upgrade fails is taken back, or else left cordoned. Finished nodes stay upgraded."
        }
        Work::Reboot => "A node that does not come back well is left cordoned.",
        Work::Decommission => "The node is put back if a step fails before its etcd member goes or its services stop.",
    }
}

/// Each value with the number of its nodes, in the order in which they first come.
fn tally<'a>(values: impl Iterator<Item = &'a String>) -> String {
    let mut counts: IndexMap<&String, usize> = IndexMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    some_of(counts.into_iter().map(|(value, count)| format!("{value} ({count})")))
}

fn pace(Change { pace, work, .. }: &Change, going: &[&NodeForecast]) -> Vec<String> {
    let workers = || going.iter().filter(|node| node.role == "worker");
    let number = |key: &str| pace[key].as_u64().unwrap_or_default();
    let (has_workers, by) = (workers().next().is_some(), pace["by"].as_str().unwrap_or_default());
    let after_canaries = pace["soak"].as_str().map_or("an approval".to_owned(), |soak| format!("a soak of {soak}"));
    let sentences = [
        (workers().count() < going.len(), "The control plane goes first, one node at a time.".to_owned()),
        (
            has_workers,
            format!("The workers go {} at a time, and {} may fail.", number("parallel"), number("max_failures")),
        ),
        (
            number("canary") > 0 && number("canary") < workers().count() as u64,
            format!("After the first {}, the others wait for {after_canaries}.", number("canary")),
        ),
        (has_workers && !by.is_empty(), format!("They go by {by}: {}.", tally(workers().map(|node| &node.group)))),
    ];
    let applying = sentences.into_iter().filter(|(applies, _)| *applies && *work != Work::Decommission);
    applying.map(|(_, sentence)| sentence).collect()
}

fn opening(closed: &Closed) -> String {
    closed.opens.as_ref().map_or("it is not going to open".to_owned(), |time| format!("it opens at {time}"))
}

fn window(Change { pace, forecast, .. }: &Change) -> String {
    let window = pace["window"].as_str().unwrap_or_default();
    match &forecast.window {
        _ if window.is_empty() || !forecast.gate_asked => String::new(),
        Some(closed) => format!("{window} is closed, and {}.", opening(closed)),
        None => format!("{window} is open now."),
    }
}

fn budgets(forecast: &Forecast) -> impl Iterator<Item = String> {
    let sentences = forecast.node_budgets.iter().map(|budget| match &budget.window {
        Some(closed) => format!("NodeBudget {} is closed, and {}.", budget.name, opening(closed)),
        None => format!("NodeBudget {} lets {} more go down now.", budget.name, budget.room),
    });
    sentences.take(LINES_SHOWN_MAX).chain(more(forecast.node_budgets.len(), LINES_SHOWN_MAX))
}

fn nodes(change: &Change, going: &[&NodeForecast]) -> String {
    let rows = going.iter().zip(1..).take(NODES_SHOWN_MAX).map(|(node, place): (_, usize)| {
        let role = if node.group.is_empty() { node.role.to_owned() } else { format!("{}, {}", node.role, node.group) };
        let to = change.version.as_ref().map(|to| format!(" -> {to}")).unwrap_or_default();
        let lost = if node.pods_lost > 0 { format!(", {} lost", node.pods_lost) } else { String::new() };
        let pods = format!("{} move, {} stay{lost}", node.pods_moving, node.pods_staying);
        [place.to_string(), node.name.clone(), role, format!("{}{to}", node.version), pods]
    });
    let rest = more(going.len(), NODES_SHOWN_MAX).map(|line| line + "\n");
    table(["#", "NODE", "ROLE", "VERSION", "PODS"], rows) + &rest.unwrap_or_default()
}

fn left_down(work: Work, going: &[&NodeForecast]) -> String {
    let lines = going.iter().filter_map(|node| Some(format!("{}: {}", node.name, node.left_down.as_ref()?)));
    let text = list("Left down by an earlier run, and taken over:", lines);
    match work {
        Work::Reboot if !text.is_empty() => {
            text + "If that was a rolling reboot, `nodesaga retry rolling-reboot` spares the nodes that it has finished.\n"
        }
        _ => text,
    }
}

fn pods(workloads: &[Workload]) -> String {
    let mut workloads: Vec<&Workload> = workloads.iter().collect();
    // Those that come to harm must not be among the ones that are left out.
    workloads.sort_by_key(|workload| (workload.warnings.is_empty(), std::cmp::Reverse(workload.pods.len())));
    let lines = workloads.iter().map(|Workload { owner, pods, warnings }| {
        let name = |pod: &str| if owner.is_some() { pod.rsplit('/').next().unwrap_or(pod) } else { pod }.to_owned();
        let warnings: String = warnings.iter().map(|harm| format!("; {harm}")).collect();
        let owner = owner.as_deref().unwrap_or("No controller");
        format!("{owner}: {}{warnings}", some_of(pods.iter().map(|pod| name(&pod.name))))
    });
    list(
        &format!("Pods that are evicted ({}):", workloads.iter().map(|workload| workload.pods.len()).sum::<usize>()),
        lines,
    )
}

/// Empty if there are no lines.
fn list(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: Vec<String> = lines.collect();
    let shown = lines.iter().take(LINES_SHOWN_MAX).map(|line| format!("  - {}\n", one_line(line)));
    let rest = more(lines.len(), LINES_SHOWN_MAX).map(|line| format!("  {line}\n"));
    if lines.is_empty() { String::new() } else { format!("{heading}\n{}", shown.chain(rest).collect::<String>()) }
}

fn more(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("... and {} more, which `-o json` lists", all - shown))
}
