//! NodePolicies on a real API server: here with real agents, and in `incidents` with a played fleet.

mod fence;
mod incidents;
mod played;

use serde_json::{Value, json};

use super::Cluster;
use super::api::{Api, NODES, merged};
use super::fleet::{RUNS, free_address};
use super::kubelet::{Repeating, beat};
use crate::bmc::Bmc;
use crate::harness::{Background, PROJECT, eventually};

const POLICIES: &str = "/apis/nodesaga.io/v1/nodepolicies";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn cluster() -> Cluster {
    let it = Cluster::up_with(&[("WITHOUT", "controller scheduler")]).with_chart(&[]);
    it.api.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "default"}}));
    it
}

/// For the nodes of one pool, with seconds for minutes.
fn policy(name: &str, pool: &str, spec: Value) -> Value {
    let quick = json!({
        "nodeSelector": {"matchLabels": {"pool": pool}},
        "healthyFor": "3s",
        "drain": {"settle": "0s"},
        "timeouts": {"agent": "4s"},
    });
    json!({"apiVersion": "nodesaga.io/v1", "kind": "NodePolicy", "metadata": {"name": name}, "spec": merged(quick, spec)})
}

fn condition(node: &Value, kind: &str) -> Value {
    node["status"]["conditions"].as_array().unwrap().iter().find(|one| one["type"] == kind).cloned().unwrap_or_default()
}

fn is_out_of_service(node: &Value) -> bool {
    node["spec"]["taints"].to_string().contains(OUT_OF_SERVICE)
}

impl Cluster {
    /// A sandbox has no network, so this agent is on the real machine, where it may do nothing but ask the BMC.
    fn bmc_gateway(&self) -> Background {
        let config = "{node: gateway, kubeconfig: ../cluster/gateway.kubeconfig, allow: {power-cycle: {node: any, stage: [fence, restore]}}}";
        self.write("config/agent.yaml", config);
        self.api.patch(&format!("{NODES}/gateway"), json!({"metadata": {"labels": {"pool": "other", "role": "bmc"}}}));
        Background::logging_to(self.path("gateway.log"), &mut self.command("agent"))
    }

    fn give_bmc(&self, node: &str, bmc: &Bmc, attempts: u32) {
        self.write("password", "secret");
        let params = json!({"systems": {node: bmc.system}, "user": "admin", "password": self.path("password"), "attempts": attempts});
        self.write("config/params/power-cycle.yaml", params.to_string());
    }
}

impl Api {
    /// As if it had been so for a minute, since the procedure leaves a node alone that has only just gone down.
    fn set_condition(&self, node: &str, kind: &str, status: &str) {
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(1);
        let new = json!({"type": kind, "status": status, "lastTransitionTime": format!("{since:.0}")});
        let patch = json!({"status": {"conditions": [new]}});
        self.send_as("application/strategic-merge-patch+json", "PATCH", &format!("{NODES}/{node}/status"), &patch)
            .unwrap();
    }

    fn phase(&self, node: &str, policy: &str) -> String {
        let noted = self.node(node)["metadata"]["annotations"][format!("episode.nodesaga.io/{policy}")].take();
        let episode: Value = serde_json::from_str(noted.as_str().unwrap_or("{}")).unwrap();
        episode["phase"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    fn await_phase(&self, node: &str, policy: &str, phase: &str) {
        let (limit, interval) = (std::time::Duration::from_mins(5), std::time::Duration::from_millis(100));
        crate::harness::within(limit, interval, &format!("{policy} has {node} {phase}"), || {
            self.phase(node, policy) == phase
        });
    }

    /// Nothing of nodesaga's is on it but its episodes.
    #[track_caller]
    fn assert_in_service(&self, node: &str) {
        let found = self.node(node);
        let marks = json!([found["metadata"]["labels"], found["metadata"]["annotations"]]).to_string();
        let is_marked = ["\"nodesaga.io/marked", "medik8s", "cordoned-by"].iter().any(|mark| marks.contains(mark));
        assert!(found["spec"]["unschedulable"].is_null() && !is_marked && !is_out_of_service(&found), "{found:#}");
    }
}

/// Each Node says what its sandbox shows. A reboot removes the marker, as that of a tmpfs does.
fn kubelets_of_sandboxes(it: &Cluster, names: &'static [&'static str]) -> Repeating<Vec<String>> {
    let machines = it.path("machines");
    Repeating::start(&it.api, vec![String::new(); names.len()], move |api, told| {
        for (name, told) in names.iter().zip(told) {
            let text = std::fs::read_to_string(machines.join(name).join("node.json")).unwrap_or_default();
            let Ok(node) = serde_json::from_str::<Value>(&text) else { continue };
            let is_up = node["services"]["kubelet"]["running"] == true && !machines.join(name).join("dead").exists();
            let boot = std::fs::read_to_string(machines.join(name).join("boot"))
                .unwrap_or_else(|_| format!("sandbox-boot-{}", node["boots"]));
            if std::mem::replace(told, format!("{is_up} {boot}")) != *told {
                api.patch(&format!("{NODES}/{name}/status"), json!({"status": {"nodeInfo": {"bootID": boot}}}));
                api.set_condition(name, "Ready", if is_up { "True" } else { "Unknown" });
            }
            if node["boots"] != 1 {
                std::fs::remove_file(machines.join(name).join("root/var/run/reboot-required")).ok();
            }
            if is_up {
                beat(api, name);
            }
        }
    })
}

#[test]
#[ignore = "needs a cluster: tests/testbed/run cluster"]
fn agents_publish_their_checks_and_nodes_are_rebooted_mended_and_fenced() {
    const NAMES: [&str; 4] = ["a", "b", "c", "gateway"];
    let presets = "patching.enabled=true,repair.enabled=true,repair.bmcGateways.role=bmc";
    let (it, bmc) = (cluster(), Bmc::start());
    let helm = format!(
        "{}/helm/bin/helm template n {PROJECT}/deploy -s templates/policies.yaml --set image=i,{presets} >presets.yaml",
        super::cache()
    );
    it.shell(&format!("{helm} && kubectl apply -f presets.yaml")).exits(0);
    for misplaced in ["observeOnly=true", "patching.window=sat", "repair.pace.windwo=sat"] {
        it.shell(&helm.replace(" >presets.yaml", &format!(",{misplaced}"))).exits(1);
    }
    it.run("rehearse presets.yaml --nodes 10").exits(0).says("patching: os-patch on 13 node(s)");
    assert_eq!(it.shell("kubectl delete nodepolicies --all -o name").exits(0).stdout.lines().count(), 4);
    for (spec, cause) in [
        (json!({"nodeSelector": {"matchLabels": null}}), "allNodes"),
        (json!({"when": {"every": "1d"}}), "either condition"),
    ] {
        let usual = json!({"when": {"condition": "X"}, "do": [{"workflow": "w"}]});
        assert!(
            it.api
                .send("POST", POLICIES, &merged(policy("p", "a", usual), json!({"spec": spec})))
                .unwrap_err()
                .contains(cause)
        );
    }

    for name in NAMES {
        it.add_agent_machine(name);
        it.write(&format!("machines/{name}/config/params/restart-kubelet.yaml"), "stable_for: 0s");
        it.edit(
            &format!("machines/{name}/config/agent.yaml"),
            "# - {use: reboot-required}",
            "- {use: reboot-required, every: 2s}",
        );
    }
    it.give_bmc("c", &bmc, 60);
    let _gateway = it.bmc_gateway();
    let (_kubelets, address) = (kubelets_of_sandboxes(&it, &NAMES), free_address());
    let ([_a, _b], c) = (["a", "b"].map(|name| it.agent(name, "")), it.agent("c", ""));
    let _controller = it.controller("controller", &format!("--listen {address}"));
    let marker = |name: &str| condition(&it.api.node(name), "RebootRequired");
    eventually("the checks have run", || NAMES[..3].iter().all(|name| marker(name)["status"] == "False"));

    let reboot = json!([{"workflow": "node-reboot", "prepare": {"stage": "prepare"}}]);
    it.api.create(
        POLICIES,
        policy("reboots", "a", json!({"when": {"condition": "RebootRequired"}, "do": reboot, "observeOnly": true})),
    );
    let (path, unwritten) = (format!("{POLICIES}/reboots"), it.api.node("c")["metadata"]["resourceVersion"].take());
    ["a", "b"].iter().for_each(|name| it.write(&format!("machines/{name}/root/var/run/reboot-required"), ""));
    it.api.patch(&format!("{NODES}/b"), json!({"metadata": {"labels": {"nodesaga.io/opt-out": ""}}}));
    let notes = json!([{"name": "a", "stage": "observed", "message": "would run node-reboot"}, {"name": "b", "stage": "left-alone", "message": "it has opted out"}]);
    it.await_object(&path, json!({"status": {"state": "observing", "nodes": notes}}));
    assert!(it.api.list(RUNS).is_empty());
    it.api.patch(&path, json!({"spec": {"observeOnly": false}}));
    it.api.await_phase("a", "reboots", "helped");
    let listed = |filter: &str| it.run(&format!("status --cluster{filter}")).exits(0).stdout;
    assert!(!listed("").contains("(prepare)") && listed(" --node a").contains("node-reboot (prepare)"));
    let mut story = it.await_events("a", "Helped");
    story.retain(|reason| !reason.starts_with("NodeRun"));
    story.sort();
    assert_eq!(story, ["Helped", "PutBack", "RungBegun", "TakenOutOfService"]);
    let boots = |name: &str| it.on(name, "sandbox show -o json").json()["boots"].take();
    assert_eq!(
        (["a", "b", "c"].map(boots), it.api.node("c")["metadata"]["resourceVersion"].take()),
        ([json!(2), json!(1), json!(1)], unwritten)
    );

    let ladder = |first: &str| {
        let fence = json!({"workflow": "power-cycle", "runOn": {"matchLabels": {"role": "bmc"}}, "fences": true});
        json!([{"workflow": first, "within": "20s"}, fence])
    };
    it.api.create(POLICIES, policy("repair", "a", json!({"when": {"condition": "Ready", "status": ["Unknown", false], "for": "1s"}, "do": ladder("node-wipe")})));
    it.api.add_pod("web", "a", json!({}));
    it.workflow("stop", "steps: [{id: a, action: service.stop, with: {name: kubelet}}]");
    it.on("a", "run stop.yaml").exits(0);
    let path = format!("{POLICIES}/repair");
    it.await_object(&path, json!({"status": {"needAPerson": 1, "message": "left for a person: a"}}));
    assert!(it.metrics_at(&address).contains(r#"nodesaga_policy_healthy{policy="repair"} 0"#));
    it.api.patch(&path, json!({"spec": {"do": ladder("restart-kubelet")}}));
    it.shell("kubectl annotate node a episode.nodesaga.io/repair-").exits(0);
    it.api.await_phase("a", "repair", "helped");
    assert!(
        it.api.get("/api/v1/namespaces/default/pods/web")["metadata"]["deletionTimestamp"].is_null() && boots("a") == 2
    );

    it.api.add_pod("db", "c", json!({}));
    drop(c);
    it.write("machines/c/dead", "");
    eventually("it is out of service", || is_out_of_service(&it.api.node("c")));
    assert_eq!(bmc.resets(), "off");
    it.api.delete("/api/v1/namespaces/default/pods/db");
    eventually("it is turned on", || bmc.resets() == "off on");
    assert!(!is_out_of_service(&it.api.node("c")));
    it.write("machines/c/boot", "after the power cycle");
    std::fs::remove_file(it.path("machines/c/dead")).unwrap();
    it.api.await_phase("c", "repair", "helped");

    // A policy that is deleted while a machine is off turns it on.
    it.shell("kubectl annotate node c episode.nodesaga.io/repair-").exits(0);
    it.api.add_pod("db", "c", json!({}));
    it.write("machines/c/dead", "");
    eventually("it is out of service", || is_out_of_service(&it.api.node("c")));
    it.shell("kubectl delete nodepolicies --all --timeout 1m").exits(0);
    assert_eq!((bmc.resets(), it.api.leases()), ("off on off on".into(), vec![]));
    NAMES.iter().for_each(|name| it.api.assert_in_service(name));
    assert!(!it.api.get(NODES).to_string().contains("episode.nodesaga.io/repair\":\"{"));

    it.edit("machines/c/config/agent.yaml", "- {use: reboot-required, every: 2s}", "");
    let _c = it.agent("c", "");
    eventually("the condition of a check that is gone has gone", || marker("c").is_null());
}
