//! Dry runs of the jobs that take nodes down.

use serde_json::{Value, json};

use super::Cluster;
use super::api::{NODES, PODS, merged, of_app};
use super::control_plane::CERTIFICATES;
use super::upgrade::UPGRADE;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

impl Cluster {
    /// The API server's own counts, by their labels, of the requests that `picks`.
    fn requests(&self, picks: impl Fn(&str) -> bool) -> Vec<String> {
        let metrics = self.shell("kubectl get --raw /metrics").exits(0).stdout;
        let counts = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{") && picks(line));
        counts.map(str::to_owned).collect()
    }

    /// Leaves out the Lease that the API server renews for itself, which `our_leases` makes up for.
    fn writes(&self) -> (Vec<String>, Vec<Value>) {
        let is_a_read =
            |line: &str| ["GET", "LIST", "WATCH"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")));
        let is_a_renewal = |line: &str| line.contains("resource=\"leases\"") && line.contains("verb=\"PUT\"");
        let our_leases = self.api.list(&format!("{LEASES}?labelSelector=nodesaga.io/lease"));
        (self.requests(|line| !is_a_read(line) && !is_a_renewal(line)), our_leases)
    }

    fn lists_of_pods(&self) -> u32 {
        let lists =
            self.requests(|line| line.contains("resource=\"pods\",scope=\"cluster\"") && line.contains("\"LIST\""));
        lists.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    }
}

fn names(nodes: &Value) -> String {
    nodes.as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn it_gives_the_plan_or_the_real_code_and_changes_nothing() {
    let cluster = Cluster::with_control_plane().with_chart(&[]).with_provider();
    let api = &cluster.api;
    let (url, pki) = (cluster.etcd_url("ETCDCTL_ENDPOINTS", 0), cluster.path("cluster/pki").display().to_string());
    let access = json!({
        "etcd_endpoints": [url], "etcd_cacert": format!("{pki}/ca.crt"),
        "etcd_cert": format!("{pki}/admin.crt"), "etcd_key": format!("{pki}/admin.key"),
    });
    cluster.write("config/params/etcd-health.yaml", access.to_string());
    // Its machines are this one, so a check that let a real run through must not come to a reboot.
    cluster.write(
        "config/workflows/node-reboot.yaml",
        "name: node-reboot\nsteps: [{id: no, action: assert, with: {that: false}}]",
    );
    let in_zone = |zone: &str| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
    for (name, zone) in [("w1", "a"), ("w2", "b"), ("w3", "a"), ("w4", "b")] {
        api.add_node(name, in_zone(zone));
    }
    api.add_node("w5", merged(in_zone("a"), json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})));
    api.add_pod("web-1", "w1", of_app("web"));
    api.add_pod("db-0", "w2", of_app("db"));
    api.add_pod("backup", "w3", of_app("backup"));
    api.add_budget("db", "db", 1);
    let blockers = json!({"pods": [{"selector": {"matchLabels": {"app": "backup"}}}]});
    cluster.set_budget("pool", json!({"maxDown": 2, "blockers": blockers}));
    // From here on only the API server itself writes.
    ["controller", "scheduler"].iter().for_each(|name| cluster.kill(name));
    let (writes, files, lists) = (cluster.writes(), cluster.files("machines"), cluster.lists_of_pods());

    let upgrade = format!("{UPGRADE} --parallel 2 --by zone --canary 1 --soak 10m --dry-run");
    let change = cluster.run(&format!("{upgrade} -o json")).exits(0).json()["change"].take();
    // For the preflight, the plan and the budget's blocker, and two in the one node's procedure that is shown.
    assert_eq!(cluster.lists_of_pods() - lists, 5);
    assert_eq!(names(&change["nodes"]), "etcd0 etcd1 etcd2 w1 w3 w2 w4");
    assert_eq!(names(&change["workloads"][0]["pods"]), "default/web-1 default/backup default/db-0");
    let tomorrow = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date().tomorrow().unwrap();
    let later = tomorrow.tomorrow().unwrap();
    let shown = cluster.run(&format!("{upgrade} --window {}", later.strftime("%a"))).exits(0);
    assert_eq!(shown.stderr, "");
    shown
        .says("Upgrade 7 of 8 nodes to v1.34.3")
        .says("The workers go 2 at a time")
        .says(&format!("it opens at {later}T00:00:00Z"))
        .says("w2: the disruption budget default/db can never allow an eviction")
        .says("w3: NodeBudget pool: the pod default/backup runs on w3")
        .says("w5: at the version already")
        .says("Its members are healthy");
    cluster
        .run(&format!("{upgrade} --steps"))
        .exits(0)
        .says("rollout/control_plane[etcd0]/drain: maintenance.take_out");
    let by_agents = cluster.run(&format!("{upgrade} --via agent")).exits(0).says("It has not been asked");
    by_agents.says("7 of 8 nodes").says("save a snapshot of etcd").says("w1: no agent has announced itself");
    cluster.run(&format!("{upgrade} --hand-over")).exits(0).says("NodeRollout").says("7 of 8 nodes");
    cluster.run("run rolling-reboot --dry-run").exits(0).says("Reboot 8 of 8 nodes");
    cluster.run("run rolling-reboot --dry-run -p only_if_required=true").exits(0).says("Reboot up to 8 of 8 nodes");
    cluster.run("decommission w2 --dry-run").exits(0).says("App default/app: db-0").says("default/db can never");
    cluster.run(&format!("decommission etcd2 --dry-run {CERTIFICATES}")).exits(0).says("The member etcd2 leaves");
    assert_eq!((cluster.writes(), cluster.files("machines")), (writes, files));
    assert!(!cluster.path("state").exists() && cluster.read("ssh.log").lines().all(|line| line.ends_with("--dry-run")));

    let bare = json!({"metadata": {"ownerReferences": []}});
    let fails = |command: &str, code: i32| {
        cluster.run(&format!("{command} --dry-run")).exits(code).says("a real run would fail");
        cluster.run(command).exits(code);
    };
    fails("upgrade 1.40.0", 189);
    fails(&format!("{UPGRADE} --selector pool=none"), 1);
    fails("run rolling-reboot -p selector=a=b=c", 1);
    fails("run rolling-reboot -p by=rack", 150);
    fails("run rolling-reboot -p only_if_required=true -p window=someday", 150);
    fails("decommission w9 --yes", 173);
    api.patch(&format!("{NODES}/w1"), json!({"metadata": {"annotations": {"nodesaga.io/agent": r#"{"allow": []}"#}}}));
    cluster.run("decommission w1 --via agent --dry-run").exits(1).says("its agent does not allow `node-inspect`");
    cluster.run(&format!("{UPGRADE} --via agent --dry-run")).exits(1).says("w1: its agent does not allow `upgrade-");
    api.add_pod("bare", "w4", bare.clone());
    api.patch(&format!("{NODES}/w4"), json!({"metadata": {"labels": {"pool": "b"}}}));
    fails("decommission w4 --yes", 178);
    cluster.run(&format!("{UPGRADE} --dry-run")).exits(199).says("w4: cannot evict default/bare");
    // Its pod may have gone by the second round, and then its agent counts.
    cluster
        .run(&format!("{UPGRADE} --selector pool=b --via agent --dry-run"))
        .says("w4: no agent has announced itself");
    fails(&format!("{UPGRADE} --selector pool=b"), 199);
    cluster.run(&format!("{UPGRADE} --selector pool=b --force --dry-run")).exits(0).says("0 move, 0 stay, 1 lost");
    api.delete(&format!("{PODS}/bare"));
    api.add_pod("bare", "etcd1", bare);
    fails(UPGRADE, 178);
    api.delete(&format!("{PODS}/bare"));

    // Another run has w1 down, and waits for a person.
    cluster.workflow(
        "hold",
        "lock: other\nsteps: [{id: a, action: kubernetes.lease, with: {node: w1}}, {id: b, action: approve}]",
    );
    cluster.run("run hold.yaml").exits(241);
    cluster.run("decommission w4 --dry-run").exits(0).says("has node w1 down");
    cluster.workflow("lock", "lock: node\nsteps: [{id: a, action: approve}]");
    cluster.run("run lock.yaml").exits(241);
    fails("decommission w4 --yes", 242);
    cluster.run("cancel lock").exits(0);

    cluster.kill("etcd1");
    fails("run rolling-reboot", 184);
    fails(&format!("decommission etcd2 --yes {CERTIFICATES}"), 184);
}
