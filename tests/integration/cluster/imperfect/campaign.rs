//! Seeded mishaps and kills, through every front door.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::judge::most_down;
use super::{CONTROL_PLANE, Imperfect, REBOOT, UPGRADE};
use crate::cluster::api::{NODES, merged};
use crate::cluster::fleet::{RUNS, STAGE};
use crate::harness::{Background, campaign_size, eventually, within};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NODES_IN_A_POOL: usize = 9;
const HOOKS: &str = "-p before_drain=set-noout.yaml -p after_uncordon=unset-noout.yaml";
/// Tighter than the runs' own limit, since the dead node counts.
const MAX_DOWN: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Door {
    Reboot,
    Upgrade,
    Rollout,
    NodeRuns,
}

/// `NODESAGA_TEST_SEEDS=40` is the long campaign, and `NODESAGA_TEST_FIRST_SEED` says where it begins.
#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn every_node_that_can_be_done_is_done_and_nothing_is_left_behind() {
    let (cluster, first) = (Imperfect::up(), campaign_size("NODESAGA_TEST_FIRST_SEED", 0));
    let note = |words: &str| format!("action: exec, with: {{command: [{words}, 'noout/{{{{ params.node }}}}']}}");
    let hook = |step: String| format!("params: {{node: {{type: string}}}}\nsteps: [{{id: a, {step}}}]");
    cluster.workflow("set-noout", &hook(format!("{}, undo: {{{}}}", note("touch"), note("rm, -f"))));
    cluster.workflow("unset-noout", &hook(note("rm, -f")));
    std::fs::create_dir(cluster.path("noout")).unwrap();
    for seed in first..first + campaign_size("NODESAGA_TEST_SEEDS", 4) {
        let mut controller = Some(cluster.controller("controller", ""));
        play(&cluster, seed, &mut controller);
        cluster.clear();
    }
}

fn play(cluster: &Imperfect, seed: u64, controller: &mut Option<Background>) {
    let (mut random, door) =
        (Rng::with_seed(seed), [Door::Reboot, Door::Upgrade, Door::Rollout, Door::NodeRuns][seed as usize % 4]);
    let mut names: Vec<String> = (0..NODES_IN_A_POOL).map(|number| format!("s{seed}n{number}")).collect();
    random.shuffle(&mut names);
    let [dead, bare, flapping, removed, by_hand, dying, leaving, servers @ ..] = &names[..] else { unreachable!() };
    let joined = format!("s{seed}new");
    eprintln!(
        "seed {seed}: {door:?}; dead {dead}, bare {bare}, flapping {flapping}, removed {removed}, by hand {by_hand}, dying {dying}, leaving {leaving}, control plane {servers:?}"
    );
    let quirk = |name| format!("{name}:late={}", random.choice(["pods", "network", "nothing"]).unwrap());
    cluster.add_nodes(&names.iter().map(quirk).collect::<Vec<_>>().join(" "));
    for (server, autoscaler) in servers.iter().zip(["cluster-autoscaler", "karpenter"]) {
        cluster.set_label(server, CONTROL_PLANE, Some("true"));
        cluster.add_api_server_pod(server);
        cluster.put_under_controllers(server, autoscaler);
    }
    cluster.set_power(dead, false);
    cluster
        .api
        .patch(&format!("{NODES}/{dead}"), json!({"spec": {"taints": [{"key": "dead", "effect": "NoSchedule"}]}}));
    cluster.add_bare_pod(bare);
    cluster.add_workload("replicasets", "web", json!({}), json!({"replicas": 6}));
    cluster.add_workload("replicasets", "data", json!({"volume": "pv"}), json!({}));
    cluster.api.add_budget("web", "web", 3);
    cluster.add_database();
    cluster.set_budget("b", json!({"maxDown": MAX_DOWN}));
    let watch = (cluster.watch_nodes(), cluster.watch("leases --namespace kube-system", "lease-events"));

    let command = match door {
        Door::Upgrade => format!("-q {UPGRADE} --yes -p etcd=false -p parallel=5 {HOOKS}"),
        _ => format!("-q {REBOOT} -p parallel=5 {HOOKS}"),
    };
    let mut runner = matches!(door, Door::Reboot | Door::Upgrade).then(|| cluster.spawn(&command));
    let hook = |workflow: &str| json!({"workflow": workflow, "runOn": {"matchLabels": {CONTROL_PLANE: "true"}}});
    let hooks = json!({"beforeDrain": hook("set-noout"), "afterUncordon": hook("unset-noout")});
    let spec = json!({"timeouts": {"agent": "5s"}, "drain": {"settle": "1s"}, "hooks": hooks});
    let rollout =
        (door == Door::Rollout).then(|| cluster.roll_out("a", merged(json!({"pace": {"parallel": 5}}), spec.clone())));
    for name in names.iter().filter(|_| door == Door::NodeRuns) {
        cluster.run_with_drain(name, name, spec.clone());
    }
    let decommission = format!(
        "-q --state-dir live decommission {leaving} --yes -p node_steps=false -p max_unavailable=5 -p etcd_member=none \
         --before-drain set-noout.yaml --after-drain unset-noout.yaml"
    );
    let mut decommissioning = None;

    // A node that goes down, or is uncordoned, under a run rightly fails it. So the mishaps keep off those that one holds.
    let when_free = |name: &str, patch: Value| {
        within(Duration::from_secs(120), Duration::from_millis(50), "no run has it", || {
            let node = cluster.api.node(name);
            let slots = format!("{LEASES}?labelSelector=nodesaga.io/lease=slot,nodesaga.io/node-uid=");
            let is_claimed = !cluster.api.list(&(slots + node["metadata"]["uid"].as_str().unwrap())).is_empty();
            let as_read = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}});
            !is_claimed
                && cluster.api.send("PATCH", &format!("{NODES}/{name}"), &merged(as_read, patch.clone())).is_ok()
        });
    };
    // The garbage collector of pods would take a minute.
    let collect_pods = |node: &str| {
        cluster.shell(&format!("kubectl delete pods --force --grace-period 0 --field-selector spec.nodeName={node}"));
    };
    let mut mishaps = ["flap", "die", "remove", "join", "cordon", "decommission", "kill", "kill", "kill"];
    random.shuffle(&mut mishaps);
    for mishap in mishaps {
        std::thread::sleep(Duration::from_millis(random.u64(300..2500)));
        match mishap {
            "flap" => {
                when_free(flapping, json!({"metadata": {"labels": {"power": "off"}}}));
                std::thread::sleep(Duration::from_millis(random.u64(300..1500)));
                cluster.set_label(flapping, "power", None);
            }
            "remove" => {
                when_free(
                    removed,
                    json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}),
                );
                cluster.api.delete(&format!("{NODES}/{removed}"));
                collect_pods(removed);
            }
            "die" => {
                when_free(dying, json!({"metadata": {"labels": {"power": "off"}}}));
                cluster.set_power(dying, false);
                std::thread::sleep(Duration::from_millis(random.u64(..3000)));
                cluster.run(&format!("--state-dir other decommission {dying} --unreachable --yes")).exits(0);
                collect_pods(dying);
            }
            "decommission" => {
                let first = cluster.spawn(&decommission);
                std::thread::sleep(Duration::from_millis(random.u64(..2000)));
                drop(first.kill());
                decommissioning = Some(cluster.spawn(&decommission));
            }
            "join" => {
                let status = json!({"allocatable": {"pods": "99"}, "nodeInfo": {"kubeletVersion": "v1.34.3"}});
                cluster.api.add_node(&joined, json!({"metadata": {"labels": {"pool": "new"}}, "status": status}));
            }
            "cordon" => {
                when_free(by_hand, json!({"metadata": {"labels": {"by-hand": ""}}, "spec": {"unschedulable": true}}))
            }
            _ => match runner.as_mut().map(Background::has_exited) {
                Some(true) => {}
                Some(false) if runner.take().unwrap().kill().code.is_none() => runner = Some(cluster.spawn(&command)),
                Some(false) => panic!("seed {seed}: it has ended just as it was killed"),
                None => drop(controller.replace(cluster.controller("controller", "")).map(Background::kill)),
            },
        }
    }

    let wait = |what: &str, holds: &dyn Fn() -> bool| {
        within(Duration::from_secs(180), Duration::from_millis(200), what, holds)
    };
    let ended = decommissioning.unwrap().wait();
    // The first may have ended before it was killed.
    assert!(matches!(ended.code, Some(0 | 173)) && cluster.api.node(leaving).is_null(), "{}", ended.stderr);
    collect_pods(leaving);
    if let Some(runner) = runner {
        runner.wait().exits(199).says(dead).says(bare);
    } else if let Some(path) = rollout {
        let status = || cluster.api.get(&path)["status"].take();
        let waits_for_the_person =
            || status()["message"].to_string().contains(by_hand.as_str()) && status()["state"] == "waiting";
        wait("it ends, or names what it waits for", &|| status()["ended"].is_string() || waits_for_the_person());
    } else {
        let in_flight = format!("{RUNS}?labelSelector={STAGE},{STAGE}+notin+(succeeded,skipped,gone,failed)");
        wait("all have ended", &|| cluster.api.list(&in_flight).is_empty());
    }
    cluster.assert_clean(&[by_hand]);
    cluster.shell(&format!("kubectl uncordon {by_hand}")).exits(0);
    if door == Door::Rollout {
        cluster.await_rollout(&format!("{}/a", crate::cluster::fleet::ROLLOUTS), "failed", "2 of ");
    }
    cluster.run(&format!("decommission {dead} --unreachable --yes")).exits(0);
    cluster.assert_clean(&[]);
    eventually("no hook is left in force", || cluster.files("noout").is_empty());

    let worked = cluster.worked();
    let mut worked: Vec<&str> = worked.split(' ').filter(|name| *name != joined).collect();
    let mut able: Vec<&str> =
        names.iter().filter(|name| ![dead, bare, removed, dying, leaving].contains(name)).map(String::as_str).collect();
    [&mut worked, &mut able].into_iter().for_each(|names| names.sort_unstable());
    assert_eq!(worked, able, "seed {seed}");
    drop(watch);
    let most = most_down(&(cluster.read("node-events") + &cluster.read("lease-events")));
    assert!((2..=MAX_DOWN).contains(&most.nodes) && most.servers == 1, "seed {seed}: {most:?}");
    eprintln!("seed {seed}: at most {} down", most.nodes);
}
