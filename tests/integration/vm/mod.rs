//! A real node: systemd, containerd and a kubelet in a QEMU guest, joined to a real control plane.
//! Each test tells several stories, since the guest takes minutes to boot and join.

mod package;
mod power;
mod reset;
mod rollout;
mod worker;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{PROJECT, Ran, World, within};

type Story = (&'static str, fn(&Node));

const HEALTHZ: &str = "curl -sf http://127.0.0.1:10248/healthz";
const POD: &str = r#"{"spec": {"volumes": [{"name": "data", "emptyDir": {}}], "automountServiceAccountToken": false,
    "tolerations": [{"operator": "Exists"}],
    "containers": [{"name": "web", "image": "localhost/busybox:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}"#;

struct Node {
    world: World,
    cache: String,
}

impl Node {
    /// With the kubelet of that version of Kubernetes, under a control plane of the default one.
    fn join(kubelet: &str) -> Self {
        let cache = std::env::var("NODESAGA_TESTBED").expect("run this with tests/testbed/run vm");
        let node = Self { world: World::new(), cache };
        let (cluster, guest) = (node.path("cluster"), node.path("n1"));
        let mut up = Command::new(format!("{PROJECT}/tests/testbed/cluster.sh"));
        Ran::from(up.args(["up", &node.cache, &cluster]).env("K8S", kubelet).output().unwrap()).exits(0);
        node.script("vm.sh", &["up", &node.cache, &guest, node.in_cluster("echo $API_PORT").stdout.trim()]);
        node.script("vm.sh", &["join", &guest, &cluster]);
        node.script("cluster.sh", &["down", &cluster]);
        node.script("cluster.sh", &["up", &node.cache, &cluster]);
        node.world.write("kubeconfig", node.world.read("cluster/kubeconfig"));
        node.in_cluster(&format!("kubectl run web --image localhost/busybox:1 --overrides '{POD}'")).exits(0);
        let binary = std::env::var("NODESAGA_LINUX_BUILD").expect("run this with tests/testbed/run vm");
        node.script("vm.sh", &["copy", &guest, &binary, "/usr/local/bin/nodesaga"]);
        node.ok("nodesaga install && sync");
        node.ok("systemd-analyze verify /etc/systemd/system/nodesaga-*");
        node.until("the pod runs", || !node.container().is_empty());
        assert!(!node.ok("nodesaga doctor").contains("warn"));
        node
    }

    fn tell(&self, stories: &[Story]) {
        for (name, story) in stories {
            let start = Instant::now();
            story(self);
            eprintln!("{name}: passed in {} s", start.elapsed().as_secs());
        }
    }

    /// A program that comes first on the guest's PATH.
    fn spy(&self, name: &str, script: &str) {
        self.put(&format!("/usr/local/sbin/{name}"), &format!("#!/bin/sh\n{script}\n"));
        self.ok("chmod +x /usr/local/sbin/* && sync");
    }

    fn path(&self, name: &str) -> String {
        self.world.path(name).display().to_string()
    }

    fn testbed(&self, script: &str, arguments: &[&str]) -> Ran {
        Command::new(format!("{PROJECT}/tests/testbed/{script}")).args(arguments).output().unwrap().into()
    }

    #[track_caller]
    fn script(&self, script: &str, arguments: &[&str]) {
        self.testbed(script, arguments).exits(0);
    }

    fn in_cluster(&self, command: &str) -> Ran {
        self.world
            .program("bash")
            .args(["-c", &format!(". cluster/env; PATH=$TESTBED_BIN:$PATH; {command}")])
            .output()
            .unwrap()
            .into()
    }

    fn ssh(&self, command: &str) -> Ran {
        self.testbed("vm.sh", &["ssh", &self.path("n1"), command])
    }

    #[track_caller]
    fn ok(&self, command: &str) -> String {
        self.ssh(command).exits(0).stdout.trim().to_owned()
    }

    fn put(&self, path: &str, content: &str) {
        self.world.write("outgoing", content);
        self.script("vm.sh", &["copy", &self.path("n1"), &self.path("outgoing"), path]);
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl FnMut() -> bool) {
        within(Duration::from_secs(600), Duration::from_secs(2), what, holds);
    }

    fn status(&self, run: &str) -> Value {
        self.ssh(&format!("nodesaga status {run} -o json")).exits(0).json()
    }

    fn boot_id(&self) -> String {
        self.ssh("cat /proc/sys/kernel/random/boot_id").stdout.trim().to_owned()
    }

    fn await_boot_after(&self, before: &str) {
        self.until("the guest has rebooted", || ![before, ""].contains(&self.boot_id().as_str()));
    }

    #[track_caller]
    fn assert_healthy(&self) {
        assert_eq!(self.ok(HEALTHZ), "ok");
        assert_eq!(
            self.ok(
                "find /etc/systemd/system -name nodesaga-hold.conf; systemctl show -p NeedDaemonReload --value kubelet"
            ),
            "no"
        );
    }

    /// The id of the pod's container as the API server has it; empty unless it runs.
    fn container(&self) -> String {
        self.in_cluster("kubectl get pod web -o 'jsonpath={.status.containerStatuses[?(@.state.running)].containerID}'")
            .stdout
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "nodesaga status last; tail -n 30 /root/reset.log; journalctl -n 60 -u 'nodesaga*'; journalctl -n 15 -u kubelet";
            eprintln!("{}", self.ssh(logs).stdout);
        }
        self.testbed("vm.sh", &["powercut", &self.path("n1")]);
        self.testbed("cluster.sh", &["down", &self.path("cluster")]);
    }
}
