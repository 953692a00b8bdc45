//! `upgrade`, with the test as the kubelets. Each machine is a state folder behind a stand-in for ssh.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::Cluster;
use super::api::{BUDGETS, NODES, name_of, of_app};
use super::control_plane::CERTIFICATES;
use super::kubelet::{Repeating, beat, kubelets};
use crate::harness::{BINARY, eventually, serve_requests, step, within};
use crate::providers::{KUBEADM, WINDOWS};

/// It notes each upgrade in `applied`. The file `fate/NODE` makes it fail (`rolls-back`) or end the kubelet (`dies`).
const PROVIDER: &str = r#"name: upgrade-test
params: {stage: {type: string}, version: {type: version}, node: {type: map}}
steps:
- id: apply
  when: params.stage == 'apply'
  action: shell
  with:
    env: {NODE: "{{ params.node.name }}", ROLE: "{{ params.node.role }}"}
    script: |
      fate=$(cat "fate/$NODE" 2>/dev/null || true)
      echo "$NODE $ROLE ${fate:-upgrades}" >>applied
      [ "$fate" != rolls-back ]
outputs: {upgrades_etcd: "{{ params.node.role != 'worker' }}"}"#;

pub const UPGRADE: &str = "upgrade 1.34.3 --provider test";

#[derive(Default)]
pub struct Fleet {
    lines_played: usize,
    restarting: Vec<String>,
    /// Only a heartbeat shows that they are well.
    alive: HashSet<String>,
}

impl Cluster {
    pub fn with_provider(self) -> Self {
        self.stand_in_ssh("--state-dir machines/$host");
        self.write("config/workflows/upgrade-test.yaml", PROVIDER);
        self.write("config/params/cluster-upgrade.yaml", "settle: 0s");
        self
    }

    /// A kubelet that is upgraded is NotReady for a moment, and then reports the new version.
    pub fn play_fleet(&self) -> Repeating<Fleet> {
        let applied = self.path("applied");
        Repeating::start(&self.api, Fleet::default(), move |api, fleet| {
            let report = |node: &str, status| api.patch(&format!("{NODES}/{node}/status"), json!({"status": status}));
            let ready = |status| json!([{"type": "Ready", "status": status}]);
            for node in fleet.restarting.drain(..) {
                report(&node, json!({"conditions": ready("True"), "nodeInfo": {"kubeletVersion": "v1.34.3"}}));
            }
            for line in fs::read_to_string(&applied).unwrap_or_default().lines().skip(fleet.lines_played) {
                let [node, _, fate] = line.split(' ').collect::<Vec<_>>()[..] else { break };
                fleet.lines_played += 1;
                // A real provider waits for its kubelet, so a run never meets the restart of one that has the version.
                if fate == "rolls-back" || api.node(node)["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3" {
                    fleet.alive.insert(node.to_owned());
                    continue;
                }
                report(node, json!({"conditions": ready("False")}));
                fleet.restarting.extend((fate == "upgrades").then(|| node.to_owned()));
            }
            fleet.alive.iter().for_each(|node| beat(api, node));
        })
    }

    pub fn applied(&self) -> Vec<String> {
        self.read("applied").lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    }

    /// Of each Node that is not simply at the new version: `old`, `cordoned` and `down`.
    fn states(&self) -> Vec<String> {
        let describe = |node: &Value| {
            let flags = [
                (" old", node["status"]["nodeInfo"]["kubeletVersion"] != "v1.34.3"),
                (" cordoned", node["spec"]["unschedulable"] == true),
                (" down", node["status"]["conditions"][0]["status"] != "True"),
            ];
            let flags: String = flags.iter().filter(|(_, is_so)| *is_so).map(|(flag, _)| *flag).collect();
            (!flags.is_empty()).then(|| format!("{}{flags}", name_of(node)))
        };
        self.api.list(NODES).iter().filter_map(describe).collect()
    }
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn two_hundred_nodes_keep_the_pace_over_failures_and_kills() {
    let cluster = Cluster::up().with_provider();
    // The test decides which nodes are Ready, and so spares itself 200 heartbeats.
    cluster.kill("controller");
    (0..200).for_each(|number| cluster.api.add_node(&format!("n{number:03}"), json!({})));
    [("n003", "rolls-back"), ("n010", "dies"), ("n020", "rolls-back"), ("n021", "rolls-back")]
        .iter()
        .for_each(|(node, fate)| cluster.write(&format!("fate/{node}"), fate));
    let (_fleet, _watch) = (cluster.play_fleet(), cluster.watch_nodes());
    let command = format!("{UPGRADE} --parallel 4% --max-failures 2 -p ready_timeout=10s");

    // The third failure stops it, and the node that dies is a fourth. Only the node that is still broken stays down, and says why.
    cluster.run(&command).exits(246).says("4 of 200 items failed").says("s left");
    let stopped = cluster.status("maintenance-rollout");
    let begun = cluster.applied().len();
    assert!((22..60).contains(&begun), "{begun}");
    assert_eq!(
        step(&stopped, "workers")["progress"],
        json!({"total": 200, "done": begun - 4, "in_flight": 0, "failed": 4, "left_ms": null})
    );
    let states = cluster.states();
    assert_eq!(
        (&states[..4], states.len()),
        (&["n003 old", "n010 old cordoned down", "n020 old", "n021 old"].map(String::from)[..], 204 - begun)
    );
    assert!(states[4..].iter().all(|state| state.ends_with(" old")));
    let reason = cluster.api.node("n010")["metadata"]["annotations"]["nodesaga.io/reason"].to_string();
    assert!(reason.contains("node n010 to report kubelet v1.34.3"), "{reason}");
    assert!(reason.contains(cluster.status("cluster-upgrade")["id"].as_str().unwrap()), "{reason}");
    assert_eq!(cluster.api.leases().len(), 2);

    fs::remove_dir_all(cluster.path("fate")).unwrap();
    let mut random = fastrand::Rng::with_seed(6);
    let mut kills = 0;
    while cluster.applied().len() < 180 {
        let (runner, goal) =
            (cluster.spawn(if kills == 0 { "-q retry last" } else { "-q resume" }), cluster.applied().len() + 15);
        within(Duration::from_secs(180), Duration::from_millis(20), "it has got further", || {
            cluster.applied().len() >= goal.min(195)
        });
        std::thread::sleep(Duration::from_millis(random.u64(0..500)));
        assert_eq!(runner.kill().code, None);
        assert_eq!(cluster.status("last")["progress"]["step"], "workers");
        kills += 1;
    }
    cluster.run(&command).exits(0).says("resumed");

    let mut twice = cluster.applied();
    twice.sort();
    let twice: Vec<&String> = twice.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| &pair[0]).collect();
    assert_eq!(twice, ["n003", "n010", "n020", "n021"]);
    assert_eq!((cluster.states(), cluster.api.leases()), (vec![], vec![]));
    assert!((2..=8).contains(&cluster.most_unavailable()), "{}", cluster.most_unavailable());
    assert!(cluster.api.node("n010")["metadata"]["annotations"]["nodesaga.io/reason"].is_null());
    eprintln!("stopped after {begun} nodes; then killed {kills} times; at most {} down", cluster.most_unavailable());

    cluster.write("ssh.log", "");
    cluster.run(&command).exits(0);
    assert_eq!((cluster.read("ssh.log").as_str(), cluster.applied().len()), ("", 204));
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn the_control_plane_goes_first_after_its_checks_and_a_yes() {
    let cluster = Cluster::with_control_plane().with_provider();
    let api = &cluster.api;
    let in_zone = |zone: &str| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
    [("w1", "a"), ("w2", "b"), ("w3", "a"), ("w4", "b")]
        .iter()
        .for_each(|(name, zone)| api.add_node(name, in_zone(zone)));
    let (_kubelets, fleet, _watch) = (kubelets(api), cluster.play_fleet(), cluster.watch_nodes());
    let etcd = format!("--etcd-endpoints {} {CERTIFICATES}", cluster.etcd_url("ETCDCTL_ENDPOINTS", 0));
    let upgrade = |more: &str| cluster.run(&format!("{UPGRADE} {etcd} {more}"));

    cluster.run("upgrade 1.36.0").exits(189).says("one minor version at a time");
    cluster.run("upgrade 1.35.0 --nodes-only").exits(189);
    cluster.run("upgrade 1.33.0").exits(189).says("is a downgrade");
    upgrade("--nodes-only --control-plane-only").exits(2);
    upgrade("--parallel 0").exits(2).says("1 or more");
    upgrade("-p window=someday").exits(150).says("no day or time zone");
    upgrade("--selector pool=none").exits(1).says("no Node has the labels");
    cluster.run(&format!("upgrade 1.34.3 {etcd} --provider typo")).exits(1).says("unknown workflow `upgrade-typo`");
    api.add_pod("db-0", "w2", of_app("db"));
    api.add_budget("db", "db", 1);
    upgrade("--prepare-only").exits(0).says("default/db (pod db-0 on w2)");
    api.add_pod("bare", "etcd2", json!({"metadata": {"ownerReferences": []}}));
    upgrade("").exits(178).says("etcd2: cannot evict default/bare");
    api.delete(&format!("{}/bare", super::api::PODS));
    api.delete(&format!("{BUDGETS}/db"));
    cluster.kill("etcd1");
    upgrade("").exits(184).says("etcd1");
    cluster.revive();
    within(Duration::from_secs(30), Duration::from_millis(200), "etcd is whole", || {
        upgrade("--prepare-only").code == Some(0)
    });
    upgrade("").exits(160).says("cannot be taken back");
    let at_a_terminal = |answer: &str| {
        cluster
            .shell(&format!("echo {answer} | script -qec '{BINARY} {UPGRADE} {etcd} --control-plane-only' /dev/null"))
    };
    at_a_terminal("n").exits(160);
    assert_eq!((cluster.applied(), api.pods_on("w2")), (vec![], vec!["db-0".to_owned()]));

    at_a_terminal("y").exits(0).says("NODE   KUBELET").says("control_plane: 2 of 3 done");
    assert_eq!(
        cluster.read("applied"),
        "etcd0 first upgrades\netcd1 control-plane upgrades\netcd2 control-plane upgrades\n"
    );
    assert_eq!((cluster.files("state/snapshots").len(), cluster.most_unavailable()), (1, 1));

    // A publication is read once, though the run waits for a person and the publication moves on.
    drop(fleet);
    cluster.write("applied", "");
    let _fleet = cluster.play_fleet();
    let publications = serve_requests(|number, request| {
        assert!(request.starts_with("GET //release/stable.txt "), "{request}");
        (200, if number == 0 { "v1.34.3\n" } else { "v1.35.0\n" }.to_owned())
    });
    let hook = |name: &str| {
        format!(
            "params: {{node: {{type: string}}}}\nsteps: [{{id: a, action: shell, with: {{env: {{N: '{{{{ params.node }}}}'}}, script: 'echo {name}-$N >>effects; [ ! -e veto-{name}-$N ]'}}}}]"
        )
    };
    ["before", "after"].iter().for_each(|name| cluster.workflow(name, &hook(name)));
    ["veto-before-w3", "veto-after-w2"].iter().for_each(|veto| cluster.write(veto, ""));
    let hooks = "--before-drain before.yaml --after-node after.yaml";
    let pace = "--canary 1 --by zone --parallel 2 --max-failures 2";
    cluster.run(&format!("upgrade stable --provider test -p publications={publications} {hooks} {pace}")).exits(241);
    assert_eq!(cluster.effects(), "before-w1 after-w1");
    cluster.run("approve last").exits(163).says("2 of 4 items failed");
    assert!(cluster.effects().starts_with("before-w1 after-w1 before-w3 before-w"));
    assert_eq!(cluster.states(), ["w2 cordoned", "w3 old"]);

    ["veto-before-w3", "veto-after-w2"].iter().for_each(|veto| fs::remove_file(cluster.path(veto)).unwrap());
    assert_eq!(step(&cluster.status("last"), "version")["output"]["is"], "v1.34.3");
    cluster.run("retry last -p parallel=1").exits(2).says("old value of `parallel`");
    // A new run takes over the node that was left down, although it is at the version.
    let status = cluster.run(&format!("{UPGRADE} -o json")).exits(0).json();
    assert_eq!((cluster.states(), api.leases(), &status["outputs"]["nodes"]), (vec![], vec![], &json!(["w2", "w3"])));
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_mixed_cluster_of_sandboxes_is_upgraded_by_node_and_rebooted_where_required() {
    let cluster = Cluster::up();
    cluster.stand_in_ssh("--sandbox machines/$host");
    let machines = [("linux", KUBEADM, "kubelet"), ("windows", WINDOWS, "c/k/kubelet.exe")];
    for (os, provider, _) in &machines {
        cluster.write(&format!("machines/{os}/scenario.yaml"), provider.scenario(false));
        cluster.write(
            &format!("machines/{os}/config/params/windows-node-reset.yaml"),
            "{healthz_stable_for: 0s, network_pause: 0s}",
        );
        cluster.api.add_node(os, json!({"status": {"nodeInfo": {"operatingSystem": os, "bootID": "sandbox-boot-1"}}}));
    }
    let folder = cluster.path("machines");
    let _kubelets = Repeating::start(&cluster.api, (), move |api, ()| {
        for (os, _, kubelet) in &machines {
            let read = |file: &str| fs::read_to_string(folder.join(os).join(file)).unwrap_or_default();
            let version = if read(&format!("root/{kubelet}")) == "new" { "v1.34.3" } else { "v1.33.4" };
            let boots =
                serde_json::from_str::<Value>(&read("node.json")).map_or(json!(1), |node| node["boots"].clone());
            let info = json!({"kubeletVersion": version, "bootID": format!("sandbox-boot-{boots}")});
            api.patch(&format!("{NODES}/{os}/status"), json!({"status": {"nodeInfo": info}}));
            beat(api, os);
        }
    });
    let sources = r#"--source /release -p windows_provider_params={"source":"/release","proxy_stable_for":"0s"} -p provider_params={"healthz_stable_for":"0s"}"#;
    cluster.script("nodesaga.exe", r#"exec nodesaga "$@""#);
    cluster.run(&format!("upgrade 1.34.3 {sources} -p windows_node_program=nodesaga.exe")).exits(0);
    let log = cluster.read("ssh.log");
    assert!(
        log.lines().all(|line| line.contains("-- windows nodesaga.exe ") || line.contains("-- linux nodesaga ")),
        "{log}"
    );
    assert_eq!(cluster.states(), [""; 0]);
    assert!(cluster.read("machines/linux/history.log").contains("kubeadm upgrade node"));
    assert!(cluster.read("machines/windows/history.log").contains("stop kubeproxy"));

    let boots = || ["linux", "windows"].map(|os| cluster.api.node(os)["status"]["nodeInfo"]["bootID"].clone());
    cluster.run("run rolling-reboot").exits(164).says("run `nodesaga install` there");
    ["linux", "windows"].iter().for_each(|os| drop(cluster.on(os, "install").exits(0)));
    cluster.write("machines/linux/root/var/run/reboot-required", "");
    cluster.run("run rolling-reboot -p only_if_required=true").exits(0);
    assert_eq!(boots(), ["sandbox-boot-2", "sandbox-boot-1"]);
    cluster.run("run rolling-reboot -p parallel=2").exits(0);
    assert_eq!(
        (boots(), cluster.states(), cluster.api.leases()),
        (["sandbox-boot-3", "sandbox-boot-2"].map(Value::from), vec![], vec![])
    );
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn it_can_be_paused_and_cancelled_while_its_own_nodes_fill_a_budget() {
    let cluster = Cluster::up_with(&[("WITHOUT", "controller scheduler")]).with_chart(&[]).with_provider();
    ["n1", "n2", "n3"].iter().for_each(|name| cluster.api.add_node(name, json!({})));
    cluster.set_budget("b", json!({"maxDown": 1}));
    let wrong = json!({"nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "In"}]}});
    let refusal = cluster.api.send("PATCH", &format!("{}/b", super::budgets::BUDGETS), &json!({"spec": wrong}));
    assert!(refusal.unwrap_err().contains("need values"));
    let has_applied = |count: usize| eventually("a provider has run", || cluster.applied().len() == count);
    let comes_back = |place: usize| {
        let status = json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}});
        cluster.api.patch(&format!("{NODES}/{}/status", cluster.applied()[place]), status);
    };
    let await_the_wait = || {
        eventually("it waits", || {
            cluster.runs().iter().any(|run| run["waiting_on"].to_string().contains("to report kubelet"))
        })
    };

    // The other two wait for the first, which the pause stops short of its uncordon.
    let runner = cluster.spawn(&format!("{UPGRADE} --parallel 3"));
    has_applied(1);
    await_the_wait();
    cluster.run("pause last").exits(0);
    comes_back(0);
    runner.wait().exits(241);

    // This time the pause is lifted while the runner still lives.
    let runner = cluster.spawn("resume last");
    has_applied(2);
    await_the_wait();
    cluster.run("pause last").exits(0);
    cluster.run("resume last");
    comes_back(1);
    has_applied(3);
    await_the_wait();

    cluster.run("cancel last").exits(0);
    comes_back(2);
    let last = cluster.applied().remove(2);
    let _heartbeat = Repeating::start(&cluster.api, (), move |api, ()| beat(api, &last));
    runner.wait().exits(243);
    assert_eq!((cluster.states(), cluster.api.leases()), (vec![], vec![]));
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn its_pace_is_changed_on_the_way_and_outlasts_its_runner() {
    let cluster = Cluster::up_with(&[("WITHOUT", "controller scheduler")]).with_provider();
    (0..10).for_each(|number| cluster.api.add_node(&format!("n{number}"), json!({})));
    let (_fleet, _watch) = (cluster.play_fleet(), cluster.watch_nodes());
    let hold = "until [ -e go ] || [ -e go-$NODE ] || [ $NODE = n0 ]; do sleep 0.1; done; fate=";
    cluster.edit("config/workflows/upgrade-test.yaml", "      fate=", &format!("      {hold}"));
    let runner = cluster.spawn(UPGRADE);
    eventually("the second is at work", || cluster.applied() == ["n0"] && cluster.cordoned() == ["n1"]);
    cluster.run("pace last --window sun").exits(2).says("keeps its soak and its window");
    cluster.run("pace last --parallel 30% --reason quicker").exits(0);
    cluster.write("go-n1", "");
    eventually("three are down", || cluster.cordoned().len() == 3);
    runner.signal(rustix::process::Signal::TERM);
    cluster.write("go", "");
    cluster.run("resume").exits(0);
    assert_eq!((cluster.applied().len(), cluster.most_unavailable(), cluster.states()), (10, 3, vec![]));
    cluster.run("trace maintenance-rollout").says(r#"pace changed to {"parallel":3}"#).says("3 at a time from here");
    cluster.run("pace last --parallel 1").exits(2).says("is not going through the nodes");
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_large_cluster_is_watched_and_not_listed_for_each_node() {
    let cluster = Cluster::up().with_provider();
    cluster.kill("controller");
    for number in 0..210 {
        let version = if number < 20 { "v1.33.4" } else { "v1.34.3" };
        cluster.api.add_node(&format!("n{number:03}"), json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
    }
    let lists = || {
        let count = r#"awk '/^apiserver_request_total.*resource="nodes".*verb="LIST"/ {n += $2} END {print n + 0}'"#;
        cluster.shell(&format!("kubectl get --raw /metrics | {count}")).stdout.trim().parse::<u32>().unwrap()
    };
    let down = r#"{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}"#;
    cluster.script(
        "fail",
        &format!(". cluster/env; $TESTBED_BIN/kubectl patch node n200 --subresource status -p '{down}'"),
    );
    let hook = "params: {node: {type: string}}\nsteps: [{id: a, when: params.node == 'n019', action: exec, with: {command: [fail]}}]";
    cluster.workflow("hook", hook);
    let (_fleet, before) = (cluster.play_fleet(), lists());

    // The other node fails after the last one has passed the gate, and before its drain.
    let ran = cluster.run(&format!("{UPGRADE} -p before_drain=hook.yaml -p lease_timeout=1s"));
    ran.exits(175).says("these are down: n200");
    assert_eq!(cluster.applied().len(), 19);
    // Three for each node are of that node alone. Without the watch there would be six more.
    assert!(lists() - before < 120, "{}", lists() - before);
}
