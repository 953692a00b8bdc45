//! `decommission` of a worker. Its machine is a sandbox, behind a stand-in for ssh.

use std::fs;

use serde_json::{Value, json};

use super::Cluster;
use super::api::{NODES, PODS, of_app};
use super::kubelet::kubelets;
use crate::harness::{BINARY, Ran, eventually, step};

pub const QUICK: &str = "--yes -p load_balancer_pause=0s";

impl Cluster {
    /// A new sandbox with a per-boot reset, and a Node that reports its machine id.
    pub fn add_machine(&self, name: &str, os: &str, more: Value) {
        self.stand_in_ssh("--sandbox machines/$host");
        fs::remove_dir_all(self.path(&format!("machines/{name}"))).ok();
        self.on(name, &format!("install --on-boot {os}-node-reset -p healthz_stable_for=0s")).exits(0);
        let node = self.on(name, "sandbox show -o json").json();
        let info = json!({"status": {"nodeInfo": {"machineID": node["machine_id"], "bootID": "sandbox-boot-1", "operatingSystem": os}}});
        self.api.add_node(name, super::api::merged(info, more));
    }

    pub fn on(&self, name: &str, command: &str) -> Ran {
        self.run(&format!("--sandbox machines/{name} {command}"))
    }

    /// The kubelet's state and start type, and the per-boot workflows.
    pub fn machine(&self, name: &str) -> Value {
        let kubelet = &self.on(name, "sandbox show -o json").json()["services"]["kubelet"];
        json!([kubelet["running"], kubelet["start_type"], self.read(&format!("machines/{name}/config/on-boot"))])
    }
}

pub fn retired() -> Value {
    json!([false, "disabled", ""])
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_worker_leaves_or_is_put_back() {
    let cluster = Cluster::up();
    let _kubelets = kubelets(&cluster.api);
    for story in [refusals, a_budget_that_never_frees, a_pod_that_arrives_meanwhile, the_plan, a_dead_one, either_os] {
        story(&cluster);
    }
}

fn refusals(cluster: &Cluster) {
    cluster.add_machine("w1", "linux", json!({}));
    let before = (cluster.node_as_set("w1"), cluster.machine("w1"));
    let refused = |more: &str| cluster.run(&format!("decommission {more} {QUICK}"));
    cluster.run("decommission w1").exits(2).says("add --yes");
    refused("W_1").exits(2).says("cannot be a Node's name");
    refused("w9").exits(173).says("there is no Node `w9`");
    refused("w1 --unreachable").exits(190).says("its pods may still run");
    refused("w1 --address another").exits(152).says("check the address");
    cluster.api.patch(&format!("{NODES}/w1/status"), json!({"status": {"nodeInfo": {"bootID": "of a clone"}}}));
    refused("w1").exits(152).says("name and boot id");
    cluster.api.patch(&format!("{NODES}/w1/status"), json!({"status": {"nodeInfo": {"bootID": "sandbox-boot-1"}}}));
    refused("w1 -p services=kubelite").exits(155).says("none of the services kubelite");
    refused("w1 -p via=telnet").exits(150);
    refused("w1 --context other").exits(170).says("cannot use the kubeconfig");
    cluster.write("away", "");
    refused("w1").exits(176).says("Connection refused");
    fs::remove_file(cluster.path("away")).unwrap();
    cluster.api.add_pod(
        "bare",
        "w1",
        json!({"metadata": {"ownerReferences": []}, "spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}),
    );
    refused("w1")
        .exits(178)
        .says("default/bare: its emptyDir data would be lost; allow it with delete_emptydir_data=true");
    refused("w1 --delete-emptydir-data").exits(178).says("allow it with force=true");
    cluster.run("decommission w1 --dry-run").exits(178);
    assert_eq!((cluster.node_as_set("w1"), cluster.machine("w1")), before);

    refused("w1 --delete-emptydir-data --force -p node_steps=false").exits(0);
    assert_eq!((cluster.api.node("w1"), cluster.machine("w1")), (Value::Null, before.1));
}

fn a_budget_that_never_frees(cluster: &Cluster) {
    let label = "node.kubernetes.io/exclude-from-external-load-balancers";
    cluster.add_machine("w2", "linux", json!({}));
    cluster.api.add_pod("db-0", "w2", of_app("db"));
    cluster.api.add_budget("db-budget", "db", 1);
    for theirs in [json!({}), json!({"spec": {"unschedulable": true}, "metadata": {"labels": {label: ""}}})] {
        cluster.api.patch(&format!("{NODES}/w2"), theirs);
        let before = (cluster.node_as_set("w2"), cluster.machine("w2"));
        let runner = cluster.spawn(&format!("decommission w2 {QUICK} --drain-timeout 4s -p always_exclude=true"));
        cluster.await_status("pod default/db-0: The disruption budget db-budget");
        assert_eq!(
            (&cluster.api.node("w2")["metadata"]["labels"][label], cluster.api.leases().len()),
            (&json!("true"), 2)
        );
        runner.wait().exits(179).says("default/db-0").says("db-budget");
        assert_eq!(cluster.status("last")["exit_name"], "BUDGET_BLOCKED");
        assert_eq!((cluster.node_as_set("w2"), cluster.machine("w2")), before);
        assert_eq!(cluster.api.pods_on("w2"), ["db-0"]);
    }
    cluster.run("retry last -p node=w1").exits(2).says("old value of `node`");
    cluster.run("retry last -p node_steps=false").exits(2).says("old value of `node_steps`");
    cluster.run("retry last -p disable_eviction=true").exits(0);
    assert_eq!((cluster.api.node("w2"), cluster.machine("w2")), (Value::Null, retired()));
}

/// The runner dies once the machine has been disabled, and the machine reboots.
fn a_pod_that_arrives_meanwhile(cluster: &Cluster) {
    cluster.add_machine("w3", "linux", json!({}));
    let before = (cluster.node_as_set("w3"), cluster.machine("w3"));
    let command = format!("decommission w3 {QUICK}");
    let is_disabled = || cluster.machine("w3")[1] == "disabled";
    // Each runner gets a step or two further.
    while !is_disabled() {
        assert_eq!(
            cluster.command(&command).env("NODESAGA_CRASH_AT_BOUNDARY", "5").output().unwrap().status.code(),
            None
        );
    }
    cluster.on("w3", "sandbox reboot").exits(0);
    assert_eq!(cluster.machine("w3"), retired());
    cluster.api.add_pod("newcomer", "w3", json!({}));
    cluster.run(&command).exits(181).says("guard: node w3 has pods that a drain would take: default/newcomer");
    assert_eq!((cluster.node_as_set("w3"), cluster.machine("w3")), before);
    cluster.api.delete(&format!("{PODS}/newcomer"));
}

fn the_plan(cluster: &Cluster) {
    cluster.api.add_pod("web", "w3", json!({}));
    cluster.api.patch(&format!("{NODES}/w3/status"), json!({"status": {"nodeInfo": {"bootID": "sandbox-boot-2"}}}));
    let answer =
        |answer: &str| cluster.shell(&format!("echo {answer} | script -qec '{BINARY} decommission w3' /dev/null"));
    let declined =
        answer("n").exits(243).says("Node:    w3 (worker)").says("Pods:    1 go, 0 stay").says("- cordon it");
    assert!(!declined.stdout.contains("etcd") && !declined.stdout.contains("load balancers"), "{declined:?}");
    assert_eq!(cluster.api.pods_on("w3"), ["web"]);
    answer("y").exits(0);
    answer("n").exits(0).says("has already decommissioned w3");
}

fn a_dead_one(cluster: &Cluster) {
    let stuck = json!({"metadata": {"labels": {"stuck": ""}}});
    cluster.api.add_node("dead", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    cluster.api.add_pod("lost", "dead", stuck);
    cluster
        .run(&format!("decommission dead {QUICK} -p node_steps=false --drain-timeout 2s"))
        .exits(180)
        .says("pods to terminate: default/lost");
    cluster.write("ssh.log", "");
    let status = cluster.run(&format!("decommission dead {QUICK} --unreachable -o json")).exits(0).json();
    assert_eq!(step(&status, "drain")["output"]["left"][0]["pod"], "default/lost");
    assert_eq!((cluster.api.node("dead"), cluster.read("ssh.log")), (Value::Null, String::new()));
}

fn either_os(cluster: &Cluster) {
    for (os, state) in [("linux", "var/lib/kubelet/pods"), ("windows", "c/k/config")] {
        cluster.add_machine(os, os, json!({}));
        cluster.on(os, "boot").exits(0);
        let state = format!("machines/{os}/root/{state}");
        cluster.write(&format!("{state}/file"), "");
        cluster.run(&format!("decommission {os} {QUICK} --wipe")).exits(0);
        cluster.on(os, "sandbox reboot").exits(0);
        cluster.on(os, "boot").exits(0);
        assert_eq!((cluster.api.node(os), cluster.machine(os)), (Value::Null, retired()));
        assert!(!cluster.path(&format!("{state}/file")).exists());
        eventually("no Lease is left", || cluster.api.leases().is_empty());
    }
}
