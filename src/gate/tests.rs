use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kube::core::SelectorExt;
use serde_json::{Value, json};

use super::claim::free_slot;
use super::decide::{
    BudgetState, Claim, ClusterState, ControlPlane, Counted, NodeState, Request, RunLimit, Terms, decide,
};
use super::{Budget, selector};
use crate::cluster::node::Facts;
use crate::cluster::resources::NodeBudget;
use crate::cluster::servers::Server;
use crate::engine::Timestamp;

/// Thursday, 1 January 1970, at midnight.
const NOW: Timestamp = Timestamp(0);

/// `a1` is in the zone `a`. A `!` after it means broken, a `c` cordoned by a person, and an `h` held by a run.
fn node(text: &str) -> NodeState {
    let labels = [("zone", &text[..1]), ("number", &text[1..2])].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let (name, state) = text.split_at(2);
    let (is_broken, is_cordoned) = (state == "!", state == "c");
    NodeState {
        name: name.into(),
        uid: name.into(),
        labels: std::rc::Rc::new(labels.into()),
        is_broken,
        is_cordoned,
        ..NodeState::default()
    }
}

fn budget(mut spec: Value) -> Budget {
    spec.as_object_mut().unwrap().entry("nodeSelector").or_insert(json!({}));
    NodeBudget::new("b", serde_json::from_value(spec).unwrap()).into()
}

fn limit(selector: &str, parallel: u32) -> RunLimit {
    RunLimit { selector: selector.to_owned(), parallel }
}

fn claim(node: &NodeState, limit: RunLimit, state: &ClusterState) -> Result<(), String> {
    let request = Request { node, run: "own", terms: &Terms { limit, ..Terms::default() }, is_claimed: false };
    decide(&request, state).map_err(|refusal| refusal.reason)
}

fn state_of(budget: Budget, nodes: &[NodeState]) -> BudgetState {
    let nodes = nodes.iter().filter(|node| budget.selector.matches(&node.labels)).cloned().collect();
    BudgetState { budget, nodes, lately_taken: BTreeSet::new(), blocker: None }
}

/// May the first of the nodes go down?
fn ask(spec: Value, nodes: &str, change: impl FnOnce(&mut BudgetState)) -> Result<(), String> {
    let all: Vec<NodeState> = nodes.split(' ').map(node).collect();
    let held = nodes.split(' ').filter(|text| text.ends_with('h'));
    let claims =
        held.map(|text| Claim { node: node(text), holder: "a run".into(), limit: None, is_abandoned: false }).collect();
    let mut state = state_of(budget(spec), &all);
    change(&mut state);
    claim(&all[0], limit("", 99), &ClusterState { claims, budgets: vec![state], now: NOW, ..ClusterState::default() })
}

#[test]
fn a_budget_counts_every_node_that_is_down_and_blocks_on_what_it_cannot_check() {
    let cases = [
        (json!({"maxDown": 2}), "a1 a2! a3", ""),
        (json!({"maxDown": 2}), "a1 a2! a3c", "2 may be down, and these are: a2, a3"),
        (json!({"maxDown": 1}), "a1 a2h", "these are: a2"),
        (json!({"maxDown": 1}), "a1! a2h", ""),
        (json!({"maxDown": 1}), "a1c a2h", ""),
        (json!({"maxDown": "50%"}), "a1 a2h a3 a4 a5", ""),
        (json!({"maxDown": "50%"}), "a1 a2h a3", "1 may be down"),
        (json!({"maxDown": "10%"}), "a1 a2", ""),
        (json!({"maxDown": 0}), "a1", "maxDown is 0"),
        (json!({"maxDown": 0}), "a1c", "maxDown is 0"),
        (json!({"maxDown": 0}), "a1!", ""),
        (json!({"maxDown": "200%"}), "a1", "maxDown: "),
        (json!({"maxDown": 1, "nodeSelector": {"matchLabels": {"zone": "a"}}}), "a1 b2h", ""),
        (json!({"by": "number"}), "a1 b1h c1!", ""),
        (json!({"by": "number"}), "a1 b1h b2c", "another number are down: b2"),
        (json!({"by": "rack"}), "a1 a2", "the label rack is missing on a1, a2"),
        (json!({"windows": ["wed 23:00-01:00", "sat"]}), "a1", ""),
        (json!({"windows": ["thu", "fri 22:00-06:00"]}), "a1", "in quotes"),
        (json!({"windows": ["sat 00:00-24:00", "thu 01:00-02:00"]}), "a1c", "no window is open"),
        (json!({"freezes": ["1970-01-01..2099-01-01"]}), "a1", "there is a freeze"),
        (json!({"windows": ["caturday"]}), "a1", "windows: "),
        (json!({"rate": {"nodes": 2, "per": "1h"}}), "a1 a2h", ""),
        (json!({"rate": {"nodes": 2, "per": "1h"}}), "a1 a2h a3h", "2 have gone down in the last 1h"),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "zone", "operator": "In"}]}}), "a1", "nodeSelector: "),
    ];
    for (spec, nodes, reason) in cases {
        let answer = ask(spec.clone(), nodes, |_| {});
        let is_right =
            answer.as_ref().map_or_else(|said| !reason.is_empty() && said.contains(reason), |()| reason.is_empty());
        assert!(is_right, "{spec} over {nodes}: {answer:?}");
    }
    let rate = json!({"rate": {"nodes": 2, "per": "1h"}});
    assert!(ask(rate.clone(), "a1 a2h", |state| state.lately_taken = ["a2".into()].into()).is_ok());
    assert!(ask(rate.clone(), "a1 a2h", |state| state.lately_taken = ["gone".into()].into()).is_err());
    assert!(ask(rate, "a1 a2h", |state| state.lately_taken = ["a1".into(), "a2".into()].into()).is_ok());
    assert_eq!(ask(json!({}), "a1", |state| state.blocker = Some("firing".into())), Err("NodeBudget b: firing".into()));
}

#[test]
fn a_run_s_limit_binds_other_runs_on_its_own_nodes_while_it_lasts() {
    let ask = |asking: &str, own: RunLimit, is_abandoned| {
        let claims =
            vec![Claim { node: node("a2"), holder: "a run".into(), limit: Some(limit("zone=a", 1)), is_abandoned }];
        claim(&node(asking), own, &ClusterState { claims, ..ClusterState::default() }).is_ok()
    };
    assert!(!ask("a1", limit("", 9), false) && !ask("b1", limit("", 1), false));
    assert!(ask("b1", limit("zone=b", 1), false) && ask("b1", limit("", 2), false));
    assert!(ask("a1!", limit("", 1), false));
    assert!(ask("a1", limit("", 2), true) && !ask("a1", limit("", 1), true));
}

#[test]
fn nodes_that_were_down_before_a_rollout_slow_it_and_those_that_go_down_under_it_stop_it() {
    // Those of the zone `b` were down before.
    let may_go = |parallel, nodes: &str| {
        let selected: Vec<NodeState> = nodes.split(' ').map(node).collect();
        let held = |text| Claim { node: node(text), holder: "a run".into(), limit: None, is_abandoned: false };
        let claims = nodes.split(' ').filter(|text| text.ends_with('h')).map(held).collect();
        let counted = Counted::DownNodes(vec!["b1".into(), "b2".into()]);
        let terms = Terms { limit: limit("", parallel), counted, ..Terms::default() };
        let request = Request { node: &selected[0].clone(), run: "own", terms: &terms, is_claimed: false };
        decide(&request, &ClusterState { claims, selected, ..ClusterState::default() }).is_ok()
    };
    assert!(may_go(1, "a1 b1! b2! a2c") && may_go(2, "a1 a2!") && may_go(3, "a1 b1! a2h") && may_go(1, "a1! a2!"));
    assert!(!may_go(1, "a1 a2!") && !may_go(2, "a1 a2! a3h") && !may_go(2, "a1 b1! a2h") && !may_go(2, "a1 a2c a3h"));
    assert!(!may_go(1, "a1 b1h"));
}

#[test]
fn a_run_s_window_has_to_be_open_for_the_act_too() {
    let code = |window: &str, is_claimed| {
        let terms = Terms { schedule: window.parse::<crate::workflow::Window>().unwrap().into(), ..Terms::default() };
        let request = Request { node: &node("a1"), run: "own", terms: &terms, is_claimed };
        decide(&request, &ClusterState::default()).map_or_else(|refusal| refusal.code.number, |()| 0)
    };
    let windows = ["wed 23:00-01:00", "wed 22:00-23:59", "thu 00:30-02:00"];
    assert_eq!(windows.map(|window| [code(window, false), code(window, true)]), [[0, 0], [198, 198], [198, 198]]);
}

#[test]
fn the_control_plane_keeps_an_api_server_and_its_other_nodes() {
    // The first asks. `R` is Ready with its API server up, `r` Ready without that, and `!` not Ready.
    let code = |nodes: &str, for_good: bool, asks_etcd: bool| {
        let facts = |kind: char| Facts { ready: kind != '!', control_plane: true, etcd: true, ..Facts::default() };
        let up = nodes.chars().enumerate().filter(|&(place, kind)| kind == 'R' || place == 0);
        let api_servers = up.map(|(place, _)| Server { url: String::new(), is_on_the_node: place == 0 }).collect();
        let others = nodes.chars().skip(1).map(facts).collect();
        let control_plane = Some(ControlPlane { node: facts('R'), others, api_servers, claim: None, asks_etcd });
        let node = NodeState { is_broken: nodes.starts_with('!'), ..node("a1") };
        let request =
            Request { node: &node, run: "own", terms: &Terms { for_good, ..Terms::default() }, is_claimed: false };
        decide(&request, &ClusterState { control_plane, ..ClusterState::default() })
            .map_or_else(|refusal| refusal.code.number, |()| 0)
    };
    // For a while; for good with etcd's own word to follow; for good without it.
    let cases = [
        ("RRR", [0, 0, 0]),
        ("R", [0, 172, 172]),
        ("Rrr", [172, 172, 172]),
        ("RR!", [175, 0, 184]),
        ("RRRR!", [175, 0, 0]),
        ("!RR", [0, 0, 0]),
        ("!R!", [0, 0, 184]),
    ];
    for (nodes, codes) in cases {
        assert_eq!([code(nodes, false, true), code(nodes, true, true), code(nodes, true, false)], codes, "{nodes}");
    }
}

/// Where one run is in [`super::claim`]'s order of reading, creating, reading again and giving back.
#[derive(Clone, PartialEq)]
enum Stage {
    Waiting,
    Decided(String),
    Created(String),
    Refused(String),
    Down(String),
    Done,
}

#[test]
fn no_interleaving_exceeds_a_budget_or_a_limit_and_none_is_stuck() {
    let nodes = ["a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2"].map(node);
    let mut given_back = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let selectors = [json!({}), json!({"matchLabels": {"zone": "a"}}), json!({"matchLabels": {"number": "1"}})];
        let specs = selectors.map(|selector| json!({"nodeSelector": selector, "maxDown": rng.u32(1..5), "by": rng.bool().then_some("number")}));
        let limits = nodes.each_ref().map(|node| limit(&format!("zone in ({},b)", node.labels["zone"]), rng.u32(1..5)));
        let (mut stages, mut slots) = (vec![Stage::Waiting; nodes.len()], BTreeMap::<String, usize>::new());
        let may_go = |run: usize, slots: &BTreeMap<String, usize>| {
            let of_run = |&other: &usize| Claim {
                node: nodes[other].clone(),
                holder: String::new(),
                limit: Some(limits[other].clone()),
                is_abandoned: false,
            };
            let claims = slots.values().filter(|&&other| other != run).map(of_run).collect();
            let budgets =
                specs.iter().cloned().map(budget).filter(|budget| budget.selector.matches(&nodes[run].labels));
            let budgets = budgets.map(|budget| state_of(budget, &nodes)).collect();
            claim(&nodes[run], limits[run].clone(), &ClusterState { claims, budgets, ..ClusterState::default() })
                .is_ok()
        };
        for turn in 0.. {
            let Some(run) = rng.choice((0..nodes.len()).filter(|&run| stages[run] != Stage::Done).collect::<Vec<_>>())
            else {
                break;
            };
            assert!(turn < 5000, "seed {seed} is stuck");
            stages[run] = match stages[run].clone() {
                Stage::Waiting if may_go(run, &slots) => Stage::Decided(free_slot(&slots.keys().cloned().collect())),
                Stage::Decided(slot) if *slots.entry(slot.clone()).or_insert(run) == run => Stage::Created(slot),
                Stage::Created(slot) if may_go(run, &slots) => Stage::Down(slot),
                Stage::Created(slot) => Stage::Refused(slot),
                Stage::Refused(slot) => {
                    slots.remove(&slot).map(|_| Stage::Waiting).inspect(|_| given_back += 1).unwrap()
                }
                Stage::Down(slot) if rng.u8(..4) == 0 => slots.remove(&slot).map(|_| Stage::Done).unwrap(),
                Stage::Waiting | Stage::Decided(_) => Stage::Waiting,
                other => other,
            };
            let down: Vec<usize> = (0..nodes.len()).filter(|&run| matches!(stages[run], Stage::Down(_))).collect();
            let among = |selector: kube::core::Selector| -> Vec<&NodeState> {
                down.iter().map(|&run| &nodes[run]).filter(|node| selector.matches(&node.labels)).collect()
            };
            for spec in &specs {
                let counted = among(budget(spec.clone()).selector);
                let groups: BTreeSet<&String> = counted.iter().map(|node| &node.labels["number"]).collect();
                assert!(counted.len() as u64 <= spec["maxDown"].as_u64().unwrap(), "seed {seed}");
                assert!(spec["by"].is_null() || groups.len() <= 1, "seed {seed}");
            }
            for limit in down.iter().map(|&run| &limits[run]) {
                assert!(
                    among(selector::parse(&limit.selector).unwrap()).len() <= limit.parallel as usize,
                    "seed {seed}"
                );
            }
        }
    }
    assert!(given_back > 0, "no race was met");
}
