//! `reconcile` makes the guest a worker, under a control plane on a test machine.

use std::time::Duration;

use crate::harness::{Background, PROJECT, within};
use crate::reconcile::{KUBECTL, Machines, RECONCILE};

/// QEMU gives the guest 10.0.2.15, and hands what it sends to 10.0.2.100 to its own loopback.
const FILE: &str = "name: test
service_subnet: 10.96.0.0/16
resources: [pod.yaml]
options:
  kubelet: {cgroup_driver: systemd, extra_env: {NOTE: 'a \"b\" $c %d \\e'}, extra_args: ['--root-dir=/var/lib/k 100%$x']}
nodes:
  - {address: 10.0.2.100, hostname: c1, control_plane: true}
  - {address: 10.0.2.15, hostname: n1, user: root}
";
const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {namespace: kube-system, name: web}, spec: {nodeName: n1, containers: [{name: c, image: 'localhost/busybox:1'}]}}";

/// Returns how many operations it took. While it starts pods, the emulated guest can be too slow for a look.
fn reconcile_patiently(it: &Machines) -> u64 {
    let mut operations_run = 0;
    for _ in 0..10 {
        let ran = it.shell(&format!("{RECONCILE} 2>>log"));
        let report = ran.json();
        operations_run += report["operations_run"].as_u64().unwrap();
        let guest_is_late = report["blocked"].as_array().unwrap().iter().any(|blocked| {
            blocked["targets"][0] == "n1" && blocked["reason"].as_str().unwrap().contains("no answer in")
        });
        if ran.code != Some(191) || !guest_is_late {
            assert_eq!(ran.exits(0).json()["phase"], "completed");
            return operations_run;
        }
        eprintln!("again, after {report}");
    }
    panic!("the guest never answers in time");
}

#[test]
#[ignore = "needs a guest: tests/testbed/run vm"]
fn the_guest_joins_as_a_worker_and_comes_back_after_a_power_cut() {
    let (it, vm) = (Machines::network(), format!("{PROJECT}/tests/testbed/vm.sh"));
    it.machine("add", 100, "");
    let _relay = Background::spawn(
        &mut it.within("exec socat TCP-LISTEN:6443,bind=127.0.0.1,fork,reuseaddr TCP:10.0.2.100:6443"),
    );
    // The guest is reached by the real ssh, and the test machine by the stand-in.
    let stand_in = it.read("bin/ssh");
    it.script("ssh", &format!("case \"$*\" in *10.0.2.100*) ;; *' vm '*) exec /usr/bin/ssh \"$@\" ;; *) exec /usr/bin/ssh -F n1/ssh_config -o StrictHostKeyChecking=no \"$@\" ;; esac\n{stand_in}"));
    let (boot, guest) =
        (format!("{vm} up $NODESAGA_TESTBED n1 6443"), |line: &str| it.ok(&format!("{vm} ssh n1 '{line}'")));
    it.ok(&boot);
    for (file, name) in [
        ("$NODESAGA_LINUX_BUILD", "nodesaga"),
        ("$NODESAGA_TESTBED/k8s-1.34.3/bin/kubelet", "kubelet"),
        ("$NODESAGA_TESTBED/k8s-1.34.3/bin/kube-proxy", "kube-proxy"),
    ] {
        it.ok(&format!("{vm} copy n1 {file} /usr/local/bin/{name}"));
    }
    guest("systemctl enable --now containerd && ctr -n k8s.io images import /opt/busybox.tar");
    it.write("cluster.yml", FILE);
    it.write("pod.yaml", POD);

    let pod_runs = || {
        it.ok(&format!(
            "{KUBECTL} -n kube-system wait --for condition=Ready pod/web --timeout 300s --request-timeout 0"
        ))
    };
    assert_ne!(reconcile_patiently(&it), 0);
    assert_eq!(it.ok(&format!("{KUBECTL} get node n1 --no-headers | awk '{{print $2, $5}}'")), "Ready v1.34.3");
    pod_runs();
    assert_eq!(guest("systemd-analyze verify /etc/systemd/system/{rivers,kubelet,kube-proxy}.service 2>&1"), "");
    assert_eq!(
        guest("grep -z NOTE /proc/$(pgrep -x kubelet)/environ | tr -d \"\\0\"; ls -d /var/lib/k\\ *"),
        r#"NOTE=a "b" $c %d \e/var/lib/k 100%$x"#
    );
    assert_eq!(reconcile_patiently(&it), 0);

    it.ok(&format!("{vm} powercut n1 && {boot}"));
    within(Duration::from_secs(600), Duration::from_secs(15), "all is as described, with no operation", || {
        let plan = it.reconcile("--plan", 0);
        eprintln!("{plan}");
        plan["phase"] == "completed" && plan["blocked"] == serde_json::json!([])
    });
}
