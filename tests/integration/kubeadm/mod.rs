//! A real cluster that kubeadm has made of four guests, each with systemd, containerd and a kubelet.

mod agent;
mod decommission;
mod from_afar;
pub mod guests;
mod host;
mod machines;
mod model;
mod month;
mod package;
mod packages;
mod patches;
mod policies;
mod power;
mod rancher;
mod reconcile;
mod runtime;
mod service;
mod upgrade;
mod witness;

use serde_json::{Value, json};

use guests::{Guest, Guests, tell, until};
use witness::Witness;

const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];
const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";

/// At the old version, with nodesaga installed on every node.
fn cluster() -> Guests {
    let it = Guests::new();
    if guests::held().is_none() {
        it.drive("kubeadm.sh", "up", &[]);
    }
    NODES.iter().for_each(|name| it.guest(name).install_nodesaga());
    it
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn a_cluster_is_upgraded_reset_and_rebooted() {
    let it = cluster();
    tell(
        &it,
        &[
            ("refusals", upgrade::refusals),
            ("an upgrade", upgrade::undisturbed),
            ("resets", resets),
            ("a rolling reboot", rolling_reboot),
        ],
    );
    packages::stories(&it);
}

fn resets(it: &Guests) {
    let witness = Witness::begin(it);
    for node in ["w1", "cp1"].map(|name| it.guest(name)) {
        let containers = || node.ok("ctr -n k8s.io containers list --quiet");
        let before = containers();
        assert!(!node.ok("nodesaga doctor").contains("warn"));
        node.ok("nodesaga reset --yes");
        it.await_well(&NODES);
        assert!(containers().lines().all(|container| !before.contains(container)));
    }
    witness.lost_no_write();
}

fn rolling_reboot(it: &Guests) {
    let (witness, boots) = (Witness::begin(it), NODES.map(|name| it.guest(name).boot_id()));
    it.write("hook.yaml", upgrade::CONTROL_PLANE_IS_READY);
    it.ok("nodesaga run rolling-reboot -p before_drain=$PWD/hook.yaml 2>>log");
    assert!(NODES.iter().zip(boots).all(|(name, before)| it.guest(name).boot_id() != before));
    it.await_well(&NODES);
    witness.kept_the_budget().lost_no_write();

    let only_if_required =
        || it.shell("nodesaga run rolling-reboot -p only_if_required=true -o json 2>>log").exits(0).json();
    assert_eq!(only_if_required()["outputs"]["nodes"], json!([]));
    it.guest("w1").ok("touch /var/run/reboot-required");
    assert_eq!(only_if_required()["outputs"]["nodes"], json!(["w1"]));
}

impl Guests {
    /// The load balancer may still send a request to a server that has just gone.
    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        self.ok(&format!(
            "for _ in $(seq 20); do kubectl --request-timeout 20s {arguments} && exit; sleep 3; done; exit 1"
        ))
    }

    fn items(&self, what: &str) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.kubectl(&format!("get {what} -o json"))).unwrap()["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// These are the Nodes, no run has left anything on them, and every pod runs and can be reached from each.
    #[track_caller]
    fn await_well(&self, nodes: &[&str]) {
        assert_eq!(self.kubectl("get nodes -o 'jsonpath={.items[*].metadata.name}'"), nodes.join(" "));
        assert_eq!(self.kubectl("get nodes -o 'jsonpath={.items[*].spec.unschedulable}'"), "");
        assert_eq!(self.kubectl("get leases -A -l nodesaga.io/lease -o name"), "");
        until("every pod is Ready and can be reached", || {
            let pods = self.kubectl("get pods -l app=web -o 'jsonpath={.items[*].status.podIP}'");
            let reach = format!(
                "for at in $(hostname):30080 $(printf '%s:8080 ' {pods}); do curl -fsm 5 http://$at || exit; done
                busybox nslookup web.default.svc.cluster.local 10.96.0.10"
            );
            let ready = "kubectl wait -A --for condition=Ready --all --timeout 5s";
            pods.split(' ').count() == 3
                && nodes.iter().all(|name| {
                    self.guest(name).holds(&reach)
                        && (*name == "w1" || self.guest(name).holds("curl -fskm 5 https://localhost:6443/readyz"))
                })
                && self.shell(&format!("{ready} nodes && {ready} pods")).code == Some(0)
        });
    }
}

impl Guest<'_> {
    /// The kubelet's version, whether the Node is Ready and cordoned, and how many Leases there are.
    fn in_the_api(&self) -> Value {
        let node = self.all.items(&format!("nodes --field-selector metadata.name={}", self.name)).remove(0);
        let ready =
            node["status"]["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == "Ready");
        let leases = self.all.items("leases -A -l nodesaga.io/lease").len();
        json!([
            node["status"]["nodeInfo"]["kubeletVersion"],
            ready.unwrap()["status"],
            node["spec"]["unschedulable"],
            leases
        ])
    }
}
