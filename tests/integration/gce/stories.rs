//! Whole upgrades, and what can go wrong in one.

use serde_json::{Value, json};

use super::compute::{Effect, OLD_ENV, REPLICA, TEMPLATES, ZONE, metadata};
use super::{Cloud, NODE_NAMES, UPGRADE};
use crate::harness::{PROJECT, Ran, shipped_workflows};

const MASTER: &str = "delete k-master, insert k-master";
const TEMPLATES_MADE: &str = "insert k-minion-big-template-v1-34-3, insert k-minion-template-v1-34-3";
/// Another cluster's group has the other old template.
const NODES: &str =
    "set k-minion-big, recreate b1, set k-minion-group, recreate a1, recreate a2, delete k-minion-template";

impl Cloud {
    fn assert_upgraded(&self) {
        assert_eq!(self.api.get("/version")["gitVersion"], "v1.34.3");
        for node in NODE_NAMES.map(|name| self.api.node(name)) {
            assert_eq!(
                (&node["status"]["nodeInfo"]["kubeletVersion"], &node["spec"]["unschedulable"]),
                (&json!("v1.34.3"), &Value::Null)
            );
        }
        assert_eq!(self.api.leases(), [""; 0]);
        let resources = self.compute().resources.clone();
        let master = &resources[&format!("{ZONE}/instances/k-master")];
        let (data, nic) = (&master["disks"][1], &master["networkInterfaces"][0]);
        assert!(
            data["source"].as_str().unwrap().ends_with("/disks/k-master-pd")
                && data["autoDelete"] == false
                && data["deviceName"] == "master-pd"
        );
        assert_eq!((&nic["accessConfigs"][0]["natIP"], &nic["networkIP"]), (&json!("127.0.0.1"), &json!("10.128.0.1")));
        let token =
            metadata(master, "kube-env").lines().find(|line| line.starts_with("NODE_PROBLEM_DETECTOR_TOKEN")).unwrap();
        assert_eq!(token.split('\'').nth(1).unwrap().len(), 32);
        let template = |name: &str| &resources[&format!("{TEMPLATES}/k-minion-{name}-v1-34-3")]["properties"];
        for (machine, size) in
            [(master, "e2-medium"), (template("template"), "e2-small"), (template("big-template"), "e2-highmem-8")]
        {
            let (env, hash) = (metadata(machine, "kube-env"), format!("SERVER_BINARY_TAR_HASH: '{}'", "5".repeat(128)));
            let kept = OLD_ENV.lines().filter(|line| line.contains("hunter2"));
            assert!(kept.chain([token, &hash]).all(|line| env.contains(line)) && !env.contains("1.33.4"), "{env}");
            assert_eq!((metadata(machine, "user-data"), &machine["labels"]), ("a, b = 'é'\n", &json!({"team": ""})));
            assert_eq!(
                machine["serviceAccounts"][0]["scopes"],
                json!(["https://www.googleapis.com/auth/devstorage.read_only"])
            );
            assert!(machine["machineType"].as_str().unwrap().ends_with(size) && machine["canIpForward"] == true);
        }
        assert!(
            template("template")["disks"][0]["initializeParams"]["sourceImage"].as_str().unwrap().ends_with("/cos-1")
        );
        let secrets = format!("grep -rlE 'hunter2|{}' state calls gcloud log", token.split('\'').nth(1).unwrap());
        assert_eq!(self.shell(&secrets).stdout, "");
    }

    fn fails(&self, fault: &'static str) -> Ran {
        self.compute().faults.insert(fault);
        let ran = self.upgrade("-p ready_timeout=40s");
        self.compute().faults.clear();
        self.write("log", self.read("log") + &ran.stderr);
        ran
    }
}

#[test]
#[ignore = "needs gcloud and a control plane: tests/testbed/run gce"]
fn each_failure_is_seen_and_the_next_run_goes_on() {
    let cloud = Cloud::up();
    cloud.run(&UPGRADE.replace("--yes", "")).exits(160).says("Nothing has been changed");
    cloud.upgrade("-p groups=k-minion-group").exits(196).says("no group has b1");
    cloud.upgrade("--nodes-only").exits(189).says("upgrade the control plane first");
    assert_eq!(cloud.changes(), "");

    // The cluster has no master now, and a new run has only the draft.
    cloud.fails("no quota for masters").exits(195).says("Quota 'CPUS' exceeded");
    assert_eq!(cloud.changes(), "delete k-master");
    assert_eq!(
        cloud.shell("find state/drafts -type f -perm /077; grep -rlc hunter2-key state/drafts | wc -l").stdout,
        "2\n"
    );

    cloud.fails("recreate fails").exits(194).says("The group is not ready");
    assert_eq!(cloud.changes(), format!("insert k-master, {TEMPLATES_MADE}, set k-minion-big"));
    cloud.fails("recreate does nothing").exits(194).says("b1 has not been recreated");
    cloud.changes();
    assert_eq!((&cloud.api.node("b1")["spec"]["unschedulable"], cloud.api.leases()), (&Value::Null, vec![]));

    cloud.compute().faults.insert("no quota for nodes");
    cloud.upgrade("-p ready_timeout=3s").exits(246).says("Quota 'CPUS' exceeded");
    assert_eq!(
        (cloud.changes().as_str(), &cloud.api.node("b1")["spec"]["unschedulable"]),
        ("recreate b1", &json!(true))
    );
    cloud.compute().faults.clear();

    let ran = cloud.shell(
        "PROJECT=p ZONE=z-a INSTANCE_PREFIX=k NODE_UPGRADE_PARALLELISM=2 SHIM -N -c v1.34.3"
            .replace("SHIM", super::shim::SHIM)
            .as_str(),
    );
    ran.exits(0)
        .says("Instance template name: k-minion-template-v1-34-3")
        .says(r#"name: "a2", osImage: "", kubeletVersion: "v1.34.3""#);
    assert_eq!(
        cloud.changes().replace("a2, recreate a1", "a1, recreate a2"),
        "set k-minion-group, recreate a1, recreate a2, delete k-minion-template"
    );
    cloud.assert_upgraded();
    cloud.upgrade("").exits(0);
    assert_eq!(cloud.changes(), "");

    let shim = format!(
        "PROJECT=p ZONE=z-a INSTANCE_PREFIX=k KUBE_NODE_OS_DISTRIBUTION=debian NODE_SCOPES= {} -P -o v1.34.4",
        super::shim::SHIM
    );
    cloud.shell(&shim).exits(0).says("Instance template name: k-minion-big-template-v1-34-4");
    let template = cloud.compute().resources[&format!("{TEMPLATES}/k-minion-template-v1-34-4")]["properties"].clone();
    assert!(template["disks"][0]["initializeParams"]["sourceImage"].as_str().unwrap().ends_with("debian-12"));
    assert!(template["serviceAccounts"][0]["scopes"].as_array().is_none_or(Vec::is_empty), "{template}");
}

#[test]
#[ignore = "needs gcloud and a control plane: tests/testbed/run gce"]
fn masters_go_one_at_a_time_and_none_while_another_is_down() {
    let cloud = Cloud::up();
    cloud
        .shell(&format!("kubectl apply -f {PROJECT}/deploy/crds && kubectl wait --for condition=Established crd --all"))
        .exits(0);
    cloud.set_budget("freeze", json!({"maxDown": 0}));
    cloud.api.add_node("k-master", json!({}));
    cloud.upgrade("--control-plane-only -p lease_timeout=2s").exits(197).says("maxDown is 0");
    assert_eq!((cloud.changes().as_str(), cloud.api.leases()), ("", vec![]));
    cloud.api.delete("/api/v1/nodes/k-master");

    cloud.compute().add_master(REPLICA, "127.0.0.2");
    cloud.upgrade("--control-plane-only").exits(170).says("127.0.0.2");
    assert_eq!(cloud.changes(), "");

    cloud.compute().effects.push(Effect::ReplicaStarts { address: "127.0.0.2".to_owned() });
    cloud.upgrade("--control-plane-only").exits(0);
    assert_eq!(cloud.changes(), format!("{MASTER}, delete {REPLICA}, insert {REPLICA}"));
    assert!(cloud.read("cluster/127.0.0.3.log").contains("accepting connection"), "it was asked at its new address");
    let [first, second] = ["k-master", REPLICA]
        .map(|name| metadata(&cloud.compute().resources[&format!("{ZONE}/instances/{name}")], "kube-env").to_owned());
    assert!(first == second && first.contains("v1.34.3") && !first.contains("TOKEN: ''"), "{first}\n{second}");
}

/// One upgrade dies at every boundary in turn: each life is let one boundary further than the last, until the journal
/// has moved on. So that no step fails for being interrupted, the workflows are installed with a higher limit.
#[test]
#[ignore = "needs gcloud and a control plane: tests/testbed/run gce"]
fn killed_at_every_boundary_it_ends_in_the_same_state() {
    let cloud = Cloud::up();
    for file in shipped_workflows() {
        let text = std::fs::read_to_string(&file).unwrap();
        if !text.contains("max_interruptions") {
            let name = file.file_name().unwrap().display();
            cloud
                .write(&format!("config/workflows/{name}"), text + "max_interruptions: 9999\nreplaces_shipped: true\n");
        }
    }
    let progress = || {
        let query = "SELECT count(DISTINCT run || ' ' || coalesce(step, '') || ' ' || json_extract(event, '\\$.event')) FROM events \
                     WHERE event NOT LIKE '%interrupt%' AND event NOT LIKE '%resum%'";
        cloud.shell(&format!("sqlite3 -readonly state/journal.db \"{query}\"")).stdout
    };
    let (mut boundary, mut before, mut commits, mut kills, mut without_master) = (1, String::new(), 0, 0, 0);
    loop {
        let command = if kills == 0 || before.trim().parse().unwrap_or(0) == 0 { UPGRADE } else { "resume" };
        let ran =
            Ran::from(cloud.command(command).env("NODESAGA_CRASH_AT_BOUNDARY", boundary.to_string()).output().unwrap());
        cloud.write("log", cloud.read("log") + &ran.stderr);
        if ran.code.is_some() {
            ran.exits(0);
            break;
        }
        kills += 1;
        without_master += u32::from(!cloud.compute().resources.contains_key(&format!("{ZONE}/instances/k-master")));
        let now = progress();
        (boundary, commits) = if now == before { (boundary + 1, commits) } else { (1, commits + 1) };
        before = now;
    }
    assert_eq!(
        (cloud.status("gce-upgrade")["state"].as_str(), cloud.changes()),
        (Some("succeeded"), [MASTER, TEMPLATES_MADE, NODES].join(", "))
    );
    cloud.assert_upgraded();
    assert!(without_master > 0);
    eprintln!("{kills} kills, around {commits} commits; {without_master} of them while there was no master");
}
