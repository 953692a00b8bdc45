//! What has happened to users of other tools, under the commands.

use serde_json::json;

use super::stand_ins::each_stand_in_catches_a_careless_operator;
use super::{CONTROL_PLANE, Imperfect, MARKS, REBOOT, UPGRADE};
use crate::cluster::api::{NODES, PODS, of_app};
use crate::harness::eventually;

macro_rules! stories {
    ($($story:ident),*) => { &[$((stringify!($story), $story as fn(&Imperfect))),*] };
}
pub(super) use stories;

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_rollout_goes_on_where_kubectl_would() {
    Imperfect::up().tell(stories![
        an_operator_holds_its_budget_until_the_cordon,
        a_pod_is_pinned_to_its_node,
        a_node_is_scaled_away_and_another_is_virtual,
        nodes_that_cannot_be_done_are_listed,
        a_dead_control_plane_node_stops_only_its_own_kind,
        there_is_a_way_on_from_a_node_that_is_left_down,
        a_decommission_waits_for_a_restart_but_not_for_ever,
        a_machine_that_dies_in_its_work_is_given_up_with_its_node
    ]);
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_rollout_stops_where_an_sre_would() {
    Imperfect::up().tell(stories![
        each_stand_in_catches_a_careless_operator,
        nodes_die_after_their_turn,
        a_node_flaps_while_it_waits_for_a_full_budget,
        the_network_the_pods_and_the_volumes_are_waited_for,
        a_person_s_cordon_and_marks_stay,
        a_drain_ends_with_its_cordon_and_says_when_the_node_is_silent,
        the_node_is_uncordoned_while_its_machine_is_busy,
        a_mistyped_label_and_a_reboot_that_is_no_longer_required,
        hooks_run_in_their_places_and_are_undone
    ]);
}

fn an_operator_holds_its_budget_until_the_cordon(cluster: &Imperfect) {
    cluster.add_nodes("a1 a2");
    cluster.add_database();
    cluster.run(REBOOT).exits(0);
    assert_eq!(cluster.worked(), "a1 a2");
    cluster.assert_clean(&[]);
}

fn a_pod_is_pinned_to_its_node(cluster: &Imperfect) {
    cluster.add_nodes("b1");
    cluster.add_workload(
        "replicasets",
        "pinned",
        json!({"stays": ""}),
        json!({"template": {"spec": {"nodeName": "b1"}}}),
    );
    eventually("it has its pod", || cluster.api.pods_on("b1").len() == 2);
    cluster.await_pods();
    cluster.run(&format!("{REBOOT} -p drain_timeout=20s")).exits(0);
    let made = cluster.api.list("/api/v1/events?fieldSelector=involvedObject.name=pinned,reason=SuccessfulCreate");
    assert_eq!((cluster.worked().as_str(), made.len()), ("b1", 2));
    cluster.assert_clean(&[]);
}

fn a_node_is_scaled_away_and_another_is_virtual(cluster: &Imperfect) {
    cluster.add_nodes("c1 c2 c3 c4 c5:type=virtual-kubelet");
    let version = json!({"status": {"nodeInfo": {"kubeletVersion": "v1.25.0-vk-1.6.1"}}});
    cluster.api.patch(&format!("{NODES}/c5/status"), version);
    // One goes before its turn, and one during its drain.
    let runner = cluster.until_it_drains("c1", || cluster.spawn(UPGRADE));
    ["c2", "c1"].iter().for_each(|node| cluster.api.delete(&format!("{NODES}/{node}")));
    cluster.end_the_drain();
    runner.wait().exits(0);
    cluster.run(&format!("{UPGRADE} --selector type!=virtual-kubelet")).exits(0);
    assert_eq!(cluster.worked(), "c3 c4");
    cluster.assert_clean(&[]);
}

fn nodes_that_cannot_be_done_are_listed(cluster: &Imperfect) {
    cluster.add_nodes("d1 d2 d3 d4");
    cluster.add_bare_pod("d2");
    ["d1", "d3"].iter().for_each(|node| cluster.set_power(node, false));
    let runner = cluster.until_it_drains("d4", || cluster.spawn(UPGRADE));
    cluster.set_power("d3", true);
    cluster.end_the_drain();
    let ended = runner.wait().exits(199).says("all nodes are done but d1, d2.");
    let ended = ended.says("d1: it is not Ready").says("d2: cannot evict default/bare");
    assert!(!ended.says("selector=kubernetes.io/hostname in (d1,d2)").stderr.contains("nodesaga retry"));
    assert_eq!(cluster.worked(), "d4 d3");
    cluster.run("retry last").exits(2).says("give its command again");
    cluster.run("decommission d1 --yes").exits(176).says("nodesaga decommission d1 --unreachable");
    cluster.assert_clean(&[]);
    cluster.set_power("d1", true);
    cluster.run(&format!("{UPGRADE} --force")).exits(0);
    assert_eq!(cluster.worked(), "d4 d3 d1 d2");
}

fn a_dead_control_plane_node_stops_only_its_own_kind(cluster: &Imperfect) {
    cluster.add_nodes(&format!("e1 e2:{CONTROL_PLANE}=true:late=pods e3:{CONTROL_PLANE}=true"));
    ["e2", "e3"].iter().for_each(|node| cluster.add_api_server_pod(node));
    cluster.set_power("e3", false);
    cluster.run(&format!("{UPGRADE} -p etcd=false")).exits(175).says("e3");
    cluster.run(REBOOT).exits(199).says("e2: e3 of the control plane is not Ready");
    cluster.set_power("e3", true);
    cluster.await_pods();
    let _watch = cluster.watch_nodes();
    cluster.run(&format!("{REBOOT} -p parallel=3")).exits(0);
    assert_eq!((cluster.worked().as_str(), cluster.most_unavailable()), ("e1 e2 e3 e1", 1));
    cluster.assert_clean(&[]);
}

fn there_is_a_way_on_from_a_node_that_is_left_down(cluster: &Imperfect) {
    cluster.add_nodes("f1:dies=boot f2:dies=boot f3:dies=boot f4");
    let reboot = format!("{REBOOT} -p ready_timeout=2s -p lease_timeout=5s");
    let leave_down = |node: &str| {
        let ran = cluster.run(&format!("--state-dir {node}.state {reboot}")).exits(246);
        let ran = ran.says(&format!("Next: repair {node}, and then run")).says(&format!("kubectl uncordon {node}"));
        assert_eq!(ran.stderr.matches("timed out after").count(), 3, "{}", ran.stderr);
        cluster.write(&format!("off/{node}"), "");
    };
    // A run from another machine passes over the one that is down already.
    ["f1", "f2", "f3"].into_iter().for_each(leave_down);
    cluster.assert_clean(&["f1", "f2", "f3"]);
    let plan = cluster.run(&format!("{reboot} --dry-run")).exits(0);
    plan.says("Left down by an earlier run").says("report a new boot").says("rolling-reboot` spares");
    assert_eq!((cluster.worked().as_str(), cluster.api.leases().len()), ("f1 f2 f3", 6));
    cluster
        .run("decommission f4 --yes -p node_steps=false -p lease_timeout=1s")
        .exits(177)
        .says("node-release -p node=f");

    cluster.run("decommission f1 --unreachable --yes").exits(0);
    cluster.run("run node-release -p node=f2").exits(0);
    cluster.shell("kubectl uncordon f3").exits(0);
    cluster.run("decommission f4 --yes -p node_steps=false").exits(0);
    cluster.assert_clean(&[]);
}

fn a_decommission_waits_for_a_restart_but_not_for_ever(cluster: &Imperfect) {
    cluster.add_nodes("i1");
    let runner = cluster.until_it_drains("i1", || cluster.spawn(REBOOT));
    cluster.set_power("i1", false);
    let decommission = "--state-dir other decommission i1 --yes -p node_steps=false";
    cluster.run(&format!("{decommission} -p lease_timeout=2s")).exits(177).says("has node i1 down");
    cluster.set_power("i1", true);
    cluster.end_the_drain();
    runner.wait().exits(0);

    let runner = cluster.until_it_drains("i1", || cluster.spawn(REBOOT));
    cluster.set_power("i1", false);
    let holder = || {
        cluster.api.list("/apis/coordination.k8s.io/v1/leases?labelSelector=nodesaga.io/lease=slot")[0]["spec"]["holderIdentity"].take()
    };
    let (first, waiting) = (holder(), cluster.spawn(decommission));
    eventually("it waits", || cluster.run("--state-dir other status last").stdout.contains("has node i1 down"));
    let long_down = json!([
        {"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"},
        {"type": "NetworkUnavailable", "status": "False"},
    ]);
    cluster.api.patch(&format!("{NODES}/i1/status"), json!({"status": {"conditions": long_down}}));
    eventually("it takes over", || holder() != first);
    cluster.end_the_drain();
    waiting.wait().exits(0);
    runner.wait();
    assert!(cluster.api.node("i1").is_null());
    cluster.assert_clean(&[]);
}

fn a_machine_that_dies_in_its_work_is_given_up_with_its_node(cluster: &Imperfect) {
    cluster.add_nodes("g1 g2");
    cluster.edit(
        "config/workflows/node-reboot.yaml",
        "echo $LINE >>worked",
        "[ $LINE != g1 ] || touch off/g1; echo $LINE >>worked",
    );
    cluster.edit("bin/ssh", "[ ! -e away ] || exit", r#"[ ! -e "off/$host" ] || exit"#);
    cluster.write("off/none", "");
    let runner = cluster.spawn(&format!("{REBOOT} -p max_failures=1"));
    eventually("it is at work", || cluster.worked() == "g1");
    cluster.set_power("g1", false);
    cluster.await_status("nodesaga decommission g1 --unreachable");
    cluster.run("decommission g1 --unreachable --yes").exits(0);
    runner.wait().exits(175).says("the Node has been deleted since its work began");
    assert_eq!(cluster.worked(), "g2");
    cluster.assert_clean(&[]);
}

fn nodes_die_after_their_turn(cluster: &Imperfect) {
    cluster.add_nodes("a1:dies=uncordon a2:dies=uncordon a3");
    cluster.run(REBOOT).exits(175).says("a1 has gone down again");
    assert_eq!(cluster.worked(), "a1");
    // Later than its settling, and while the next is drained.
    cluster.api.delete(&format!("{NODES}/a2"));
    cluster.add_nodes("a4");
    let runner = cluster.until_it_drains("a4", || cluster.spawn(&format!("{REBOOT} -p lease_timeout=2s")));
    cluster.set_power("a3", false);
    cluster.end_the_drain();
    runner.wait().exits(175).says("parallel is 1, and these are down: a3, a1");
    assert_eq!(cluster.worked(), "a1 a3");
    cluster.assert_clean(&[]);
}

fn a_node_flaps_while_it_waits_for_a_full_budget(cluster: &Imperfect) {
    cluster.add_nodes("g1 g2");
    cluster.set_budget("one", json!({"maxDown": 1}));
    cluster.shell("kubectl cordon g2").exits(0);
    cluster.workflow("claim", "steps: [{id: a, action: kubernetes.lease, with: {node: g1}, timeout: 1s}]");
    let runner = cluster.spawn(&format!("{REBOOT} -p selector=kubernetes.io/hostname=g1 -p lease_timeout=6s"));
    cluster.await_status("1 may be down");
    cluster.set_power("g1", false);
    runner.wait().exits(197).says("1 may be down, and these are: g2");
    // Nor does one that has gone down just before it asks.
    cluster.run("run claim.yaml").exits(197);
    assert_eq!(cluster.worked(), "");
    cluster.assert_clean(&["g2"]);
}

fn the_network_the_pods_and_the_volumes_are_waited_for(cluster: &Imperfect) {
    cluster.add_nodes("b1:late=network");
    cluster.add_workload("replicasets", "data", json!({"volume": "pv"}), json!({}));
    eventually("its volume is attached", || !cluster.api.list(super::ATTACHMENTS).is_empty());
    cluster.add_nodes("b2:late=pods");
    cluster.put_under_controllers("b1", "karpenter");
    cluster.put_under_controllers("b2", "cluster-autoscaler");
    let service = json!({"metadata": {"name": "lb"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    cluster.api.create("/api/v1/namespaces/default/services", service);
    let ended = cluster.run(&format!("{REBOOT} -p load_balancer_pause=1s")).exits(0);
    ended.says("volumes to detach: pv").says("load_balancers: started");
    cluster.api.delete("/api/v1/namespaces/default/services/lb");
    assert_eq!(cluster.worked(), "b1 b2");
    cluster.assert_clean(&[]);
}

fn a_person_s_cordon_and_marks_stay(cluster: &Imperfect) {
    cluster.add_nodes("c1:by-hand c2:by-hand");
    let theirs = json!({MARKS[0].1: "true", MARKS[1].1: "false"});
    cluster.api.patch(&format!("{NODES}/c1"), json!({"metadata": {"annotations": theirs}}));
    cluster.workflow("w", "steps: [{id: a, action: kubernetes.cordon, with: {node: c1}}]");
    cluster.run("run w.yaml").exits(0);
    cluster.shell("kubectl uncordon c1 && kubectl cordon c1").exits(0);
    let runner = cluster.until_it_drains("c2", || cluster.spawn(REBOOT));
    // While it cannot look, since the drain would end between the two.
    runner.while_stopped(|| drop(cluster.shell("kubectl uncordon c2 && kubectl cordon c2").exits(0)));
    cluster.end_the_drain();
    runner.wait().exits(0);
    let mut annotations = cluster.api.node("c1")["metadata"]["annotations"].take();
    annotations.as_object_mut().unwrap().retain(|key, _| !key.starts_with("node.alpha"));
    assert_eq!((cluster.worked().as_str(), annotations), ("c1 c2", theirs));
    cluster.api.patch(&format!("{NODES}/c1"), json!({"metadata": {"annotations": null}}));
    cluster.assert_clean(&["c1", "c2"]);
}

fn a_drain_ends_with_its_cordon_and_says_when_the_node_is_silent(cluster: &Imperfect) {
    cluster.add_nodes("h1");
    cluster.api.add_pod("only", "h1", of_app("only"));
    cluster.api.add_budget("only", "only", 1);
    let runner = cluster.spawn(REBOOT);
    cluster.await_status("the eviction of pod default/only");
    cluster.set_power("h1", false);
    cluster.await_status("nodesaga decommission h1 --unreachable");
    cluster.shell("kubectl uncordon h1").exits(0);
    runner.wait().exits(181).says("not cordoned");
    assert!(cluster.api.get(&format!("{PODS}/only"))["metadata"]["deletionTimestamp"].is_null());
    cluster.assert_clean(&[]);
}

fn the_node_is_uncordoned_while_its_machine_is_busy(cluster: &Imperfect) {
    cluster.add_nodes("d1");
    cluster.workflow("busy", "lock: node\nsteps: [{id: a, HANG}]");
    let runner = cluster.until_it_drains("d1", || cluster.spawn(REBOOT));
    let _other = cluster.spawn_until_hung("--state-dir machines/d1 run busy.yaml");
    cluster.end_the_drain();
    eventually("it waits for the machine", || cluster.run("status node-maintenance").stdout.contains("of busy"));
    cluster.shell("kubectl uncordon d1").exits(0);
    cluster.api.add_pod("newcomer", "d1", json!({}));
    runner.wait().exits(181).says("not cordoned");
    cluster.run("--state-dir machines/d1 cancel busy").exits(0);
    assert!(cluster.worked().is_empty() && cluster.api.get(&format!("{PODS}/newcomer")).is_object());
    cluster.assert_clean(&[]);
}

fn a_mistyped_label_and_a_reboot_that_is_no_longer_required(cluster: &Imperfect) {
    cluster.add_nodes("e1:rack=1 e2:rack=2 e3:rack=3");
    for command in [REBOOT, UPGRADE] {
        cluster.run(&format!("{command} -p by=rock")).exits(150).says("the label rock is missing on e1, e2, e3");
    }
    cluster.write("content/e3", "");
    let runner =
        cluster.until_it_drains("e1", || cluster.spawn(&format!("{REBOOT} -p only_if_required=true -p by=rack")));
    cluster.write("content/e2", "");
    cluster.end_the_drain();
    runner.wait().exits(0);
    assert_eq!(cluster.worked(), "e1");
    cluster.assert_clean(&[]);
}

fn hooks_run_in_their_places_and_are_undone(cluster: &Imperfect) {
    let points = ["before_drain", "after_drain", "before_uncordon", "after_uncordon"];
    let note = r#". cluster/env; echo "$1$($TESTBED_BIN/kubectl get node $2 -o jsonpath='{.spec.unschedulable}' | sed s/true/!/)" >>effects"#;
    cluster.script("note", &format!("{note}; [ ! -e veto-$1 ]"));
    for point in points {
        let step = |word: &str| format!("action: exec, with: {{command: [note, {word}, '{{{{ params.node }}}}']}}");
        let steps = format!("steps: [{{id: a, {}, undo: {{{}}}}}]", step(point), step(&format!("undo_{point}")));
        cluster.workflow(point, &format!("params: {{node: {{type: string}}}}\n{steps}"));
    }
    let hooks = points.map(|point| format!("-p {point}={point}.yaml")).join(" ");
    cluster.run(&format!("{REBOOT} -p before_uncordon=smoke-tset")).exits(2).says("unknown workflow `smoke-tset`");
    // A `!` stands for a cordon.
    let effects = |node: &str, code| {
        cluster.write("effects", "");
        cluster.add_nodes(&format!("{node}:of={}", &node[..2]));
        cluster.run(&format!("{REBOOT} {hooks} -p selector=of={} -p ready_timeout=2s", &node[..2])).exits(code);
        cluster.effects()
    };
    assert_eq!(effects("f1", 0), "before_drain after_drain! before_uncordon! after_uncordon");
    assert_eq!(effects("f2:dies=boot", 246), "before_drain after_drain! undo_after_drain! undo_before_drain!");
    cluster.write("veto-after_uncordon", "");
    let undone = "undo_after_uncordon undo_after_drain undo_before_drain";
    assert_eq!(effects("f3", 163), format!("before_drain after_drain! before_uncordon! after_uncordon {undone}"));

    cluster.write("effects", "");
    let runner = cluster.until_it_drains("f1", || cluster.spawn(&format!("{REBOOT} {hooks} -p selector=of=f1")));
    cluster.run("cancel rolling-reboot").exits(0);
    runner.wait().exits(243);
    assert_eq!(cluster.effects(), "before_drain undo_before_drain");
    cluster.assert_clean(&["f2"]);
}
