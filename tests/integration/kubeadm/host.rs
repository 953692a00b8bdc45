//! One worker: its reset under faults, and the actions on the host.

use super::guests::{Guest, tell, until};
use super::{cluster, package};
use crate::harness::step;

pub const HEALTHZ: &str = "curl -sf http://127.0.0.1:10248/healthz";
const POD: &str = r#"{"spec": {"nodeName": "w1", "volumes": [{"name": "data", "emptyDir": {}}],
    "containers": [{"name": "c", "image": "localhost/busybox:1", "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}"#;

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn a_real_node_comes_back_whatever_interrupts_its_reset() {
    let it = cluster();
    let node = it.guest("w1");
    node.run_a_pod_with_a_volume();
    node.ok("systemd-analyze verify /etc/systemd/system/nodesaga-*");
    SPIES.iter().for_each(|(name, script)| node.spy(name, script));
    tell(
        &node,
        &[
            ("refusals", refusals),
            ("a power cut after the pods are removed", power_cut),
            ("what is left of a host port, and Podman", network_of_others),
            ("a runner killed on the same boot", killed_runner),
            ("a kubelet in a crash loop", crash_loop),
            ("start types, mounts and a full disk", host_actions),
            ("host.reboot", planned_reboot),
            ("a command just after a boot", command_after_a_boot),
            ("a damaged journal with the kubelet held", damaged_journal),
            ("the self-test", self_test),
            ("uninstall", uninstall),
            ("the package", package::is_installed_upgraded_and_removed),
        ],
    );
}

fn self_test(node: &Guest) {
    let others = || node.ssh("systemctl show --property MainPID kubelet containerd").exits(0).stdout;
    let before = others();
    eprintln!(
        "{}",
        node.ssh("nodesaga doctor --self-test").exits(0).says("a service that is killed stays down").stdout
    );
    node.ok("! ls /tmp /run/systemd/system | grep self-test && ! systemctl list-units --all | grep self-test");
    assert_eq!(others(), before);
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups nodesaga doctor --self-test";
    node.ssh(nobody).exits(1).says("has failed: control of services\n");
}

fn refusals(node: &Guest) {
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/tmp/nobody nodesaga";
    node.ssh(&format!("{nobody} reset --yes")).exits(2).says("this needs root");
    node.ssh("unshare --mount sh -c 'mount -t tmpfs tmpfs /run/systemd && nodesaga reset --yes'")
        .exits(2)
        .says("this needs systemd");
    node.ok("test ! -e /tmp/nobody && test ! -e /var/lib/nodesaga/journal.db");
    node.ok(&format!("cd /tmp && {nobody} demo"));
}

fn power_cut(node: &Guest) {
    let volume = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/data";
    let untouched = format!("cat {volume}/file /etc/cni/net.d/*");
    node.ok(&format!("cd {volume} && echo precious >file && sync"));
    let (before, old_container) = (node.ok(&untouched), node.container());

    let run = node.reset_until_pods_are_gone();
    assert_eq!(node.ok("ctr -n k8s.io containers list --quiet"), "");
    node.cut_power();
    node.boot();

    // Watched from outside, so that nobody is logged in while the run goes on.
    until("the pod runs again", || ![&old_container, ""].contains(&node.container().as_str()));
    node.ok(&format!("nodesaga wait {run} --this-boot --timeout 5m"));
    let status = node.status(&run);
    assert_eq!(step(&status, "remove_pods")["attempts"], 1, "{status:#}");
    assert_eq!(step(&status, "stop_kubelet")["attempts"], 2, "{status:#}");
    assert_eq!(node.ok("grep -c '^containers delete' /var/log/ctr-calls"), "1");
    assert_eq!(node.ok("journalctl -b _PID=1 | grep -c 'Started kubelet'"), "1", "the hold kept it down at boot");
    assert_eq!(node.ok(&untouched), before);
    node.assert_no_stale_address();
    node.assert_healthy();
}

fn network_of_others(node: &Guest) {
    let stale = "iptables -t nat -N CNI-DN-0a && iptables -t nat -A PREROUTING -p tcp -j CNI-DN-0a";
    node.ok(&format!("{stale} && iptables -N CNI-ADMIN && nodesaga reset --yes"));
    assert_eq!(node.ok("iptables-save | grep -o -e CNI-DN-0a -e CNI-ADMIN"), "CNI-ADMIN");

    // As Podman has it.
    node.ok(r#"iptables -t nat -N CNI-DN-1b && iptables -t nat -A PREROUTING -m comment --comment 'dnat name: "podman" id: "1"' -j CNI-DN-1b"#);
    let theirs = "/var/lib/cni/networks/podman/10.88.0.2 /var/lib/cni/results/podman-1-eth0";
    node.ok(&format!("mkdir -p /var/lib/cni/networks/podman /var/lib/cni/results && touch {theirs} /var/lib/cni/results/pods-gone-eth0"));
    node.ok(&format!("{stale} && ip netns add cni-theirs && ip netns add cni-gone"));
    node.ok("systemd-run --unit theirs ip netns exec cni-theirs sleep 1000 && nodesaga reset --yes");
    node.ok(&format!(
        "ls {theirs} /run/netns/cni-theirs && iptables -t nat -S CNI-DN-1b && ! iptables -t nat -S CNI-DN-0a"
    ));
    node.ok("test ! -e /run/netns/cni-gone && test ! -e /var/lib/cni/results/pods-gone-eth0");
    node.ok("systemctl stop theirs && ip netns delete cni-theirs && rm -r /var/lib/cni/networks/podman");
}

fn killed_runner(node: &Guest) {
    let (old_container, old_bridge) = (node.container(), node.ok("cat /sys/class/net/cni0/ifindex"));
    let run = node.reset_until_pods_are_gone();
    node.ok("rm /run/stall && kill -KILL $(cat /run/runner.pid)");
    node.ok(&format!("nodesaga wait {run} --timeout 10m"));
    node.ssh("journalctl -b -u nodesaga-resume").says("of linux-node-reset: resumed");
    node.ssh("kill -0 $(cat /run/stalled.pid)").exits(1);
    until("the pod runs again", || ![&old_container, ""].contains(&node.container().as_str()));
    assert_ne!(node.ok("cat /sys/class/net/cni0/ifindex"), old_bridge);
    node.assert_healthy();
}

fn crash_loop(node: &Guest) {
    node.ok(
        "cp /var/lib/kubelet/config.yaml /root/good.yaml && echo 'cgroupRoot: /missing' >>/var/lib/kubelet/config.yaml",
    );
    node.ssh("nodesaga reset --yes -p healthz_timeout=60s --result-file /root/result").exits(34);
    node.ssh("cat /root/result").says("ExitCode: |34|, Output: |ERR_KUBELET_START_FAIL|, Error: |step kubelet_healthy");
    assert_ne!(node.ok("journalctl -b -u kubelet | grep -c 'Scheduled restart job'"), "0");
    node.ok("cp /root/good.yaml /var/lib/kubelet/config.yaml && nodesaga reset --yes");
    node.assert_healthy();
}

fn host_actions(node: &Guest) {
    let failing = "- {id: fail, action: exec, with: {command: ['false']}}";
    let disable = |unit| {
        format!(
            "- {{id: {unit}, action: service.disable, with: {{name: {unit}}}, undo: {{action: service.enable, with: {{name: {unit}}}}}}}"
        )
    };
    let look = "- {id: look, action: exec, with: {command: [systemctl, is-enabled, kubelet], ok_exit_codes: [1]}}";
    node.put(
        "/root/w.yaml",
        &format!("name: w\nsteps:\n{}\n{}\n{look}\n{failing}", disable("kubelet"), disable("containerd")),
    );
    node.ssh("systemctl -q disable containerd && nodesaga run /root/w.yaml").exits(1);
    assert_eq!(step(&node.status("w"), "look")["output"]["stdout"], "disabled");
    assert_eq!(node.ssh("systemctl is-enabled kubelet containerd").stdout, "enabled\ndisabled\n");
    node.ok("systemctl -q enable containerd");

    node.put(
        "/etc/systemd/system/deaf.service",
        "[Service]\nExecStart=/bin/sh -c 'trap \"\" TERM; sleep inf'\nTimeoutStopSec=1h\n",
    );
    let steps = [
        "start, with: {name: deaf}",
        "wait, with: {name: deaf, stable_for: 2s}",
        "stop, with: {name: deaf, kill_after: 3s}",
    ];
    let steps: String =
        steps.iter().zip(0..).map(|(step, id)| format!("- {{id: s{id}, action: service.{step}}}\n")).collect();
    node.put("/root/w.yaml", &format!("name: w\nsteps:\n{steps}"));
    node.ssh("nodesaga run /root/w.yaml && nodesaga logs w && ! systemctl is-active deaf")
        .exits(0)
        .says("is being killed");

    node.ok("mkdir -p /root/tree/mount /root/volume && touch /root/volume/data && mount --bind /root/volume /root/tree/mount");
    node.put("/root/w.yaml", "name: w\nsteps: [{id: a, action: file.remove, with: {path: /root/tree}}]");
    node.ssh("nodesaga run /root/w.yaml").exits(1).says("is a mount point");
    node.ok("test -e /root/volume/data");
    node.ok("echo kept >/root/volume/data && touch /root/file && mount --bind /root/volume/data /root/file");
    node.put(
        "/root/w.yaml",
        "name: w\nsteps: [{id: a, action: file.remove, with: {path: /root/file, overwrite: true}}]",
    );
    node.ssh("nodesaga run /root/w.yaml").exits(1).says("is a mount point");
    assert_eq!(node.ok("cat /root/volume/data"), "kept");

    let fill = "- {id: fill, action: shell, with: {script: 'cat /dev/zero >/mnt/filler || true'}}";
    node.put("/root/w.yaml", &format!("name: w\nsteps:\n{fill}\n- {{id: after, action: set}}"));
    node.ok("mount -t tmpfs -o size=8m tmpfs /mnt && nodesaga --state-dir /mnt/state run /root/w.yaml");
    node.ok("test ! -e /mnt/state/reserve && umount /mnt");
}

fn planned_reboot(node: &Guest) {
    // Ordered after everything that nodesaga's own unit could hold up.
    let late = "[Unit]\nAfter=multi-user.target nodesaga-boot.service\n[Service]\nExecStart=/bin/sleep inf\n";
    node.put("/etc/systemd/system/late.service", late);
    node.put(
        "/root/w.yaml",
        "name: w\nsteps:\n- {id: reboot, action: host.reboot}\n- {id: late, action: service.start, with: {name: late}}",
    );
    let before = node.boot_id();
    node.ssh("nodesaga --state-dir /root/elsewhere run /root/w.yaml").exits(1).says("nodesaga install");
    node.ssh("nodesaga run /root/w.yaml; echo $? >/root/code; sync");
    node.await_boot_after(&before);
    node.ok("nodesaga wait w --this-boot --timeout 5m && systemctl is-active late");
    let output = step(&node.status("w"), "reboot")["output"].clone();
    assert_eq!((&output["boot_id_before"], &output["boot_id_after"]), (&before.into(), &node.boot_id().into()));
    assert_eq!(node.ok("cat /root/code"), "240");
    until("healthz answers", || node.ssh(HEALTHZ).stdout == "ok");
}

/// A workflow that knows nothing of Kubernetes' start, and gives each step one try.
fn command_after_a_boot(node: &Guest) {
    let ask = r#"kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node w1 -o json | grep -q "$(cat /proc/sys/kernel/random/boot_id)""#;
    node.script("/root/check", &format!("set -e; ctr version; {HEALTHZ}; {ask}"));
    let cut = "- {id: cut, action: shell, with: {script: '[ -e /root/was-cut ] || { touch /root/was-cut; sync; sleep 600; }; /root/check'}}";
    node.put("/root/w.yaml", &format!("name: w\nsteps:\n{cut}"));
    // A kubelet that is slow to start, so that the run is sure to be there first.
    node.put("/etc/systemd/system/kubelet.service.d/slow.conf", "[Service]\nExecStartPre=/bin/sleep 10\n");
    node.ok("nodesaga run /root/w.yaml --detach && until [ -e /root/was-cut ]; do sleep 1; done; sync");
    node.cut_power();
    node.boot();
    node.ok("nodesaga wait w --this-boot --timeout 5m && rm /etc/systemd/system/kubelet.service.d/slow.conf && systemctl daemon-reload");
    node.ssh("nodesaga logs w").says("waiting on the machine to finish booting");
}

fn damaged_journal(node: &Guest) {
    node.ok("nodesaga install --on-boot linux-node-reset -p healthz_timeout=4m");
    let (before, lost) = (node.boot_id(), node.reset_until_pods_are_gone());
    node.ok("kill -TERM $(cat /run/runner.pid); systemctl stop nodesaga-resume.timer; while [ -e /proc/$(cat /run/runner.pid)/exe ]; do sleep 1; done");
    assert_eq!(node.status(&lost)["state"], "interrupted");
    node.ok("cd /var/lib/nodesaga && rm -f journal.db-* && dd if=/dev/urandom of=journal.db bs=4k count=2 conv=notrunc,fsync");
    node.ssh("nodesaga status").exits(244);
    node.ssh("systemctl reboot");
    node.await_boot_after(&before);
    until("the journal is new", || node.holds("nodesaga status"));
    node.ok(
        "nodesaga wait linux-node-reset --this-boot --timeout 8m && test -s /var/lib/nodesaga/damaged-*/journal.db",
    );
    node.ssh("journalctl -b -u nodesaga-boot").says("the journal is damaged").says(&format!("held by run {lost}"));
    node.assert_healthy();
}

fn uninstall(node: &Guest) {
    node.ok("nodesaga uninstall && test -s /var/lib/nodesaga/journal.db");
    assert_eq!(
        node.ok("find /etc/systemd/system -name 'nodesaga*'; systemctl list-timers --no-legend 'nodesaga*'"),
        ""
    );
}

/// Both pass every call on to the real program. One keeps count, outside the journal, and the other
/// stops the reset at a known point for as long as /run/stall is there.
const SPIES: [(&str, &str); 2] = [
    ("ctr", "echo \"$*\" >>/var/log/ctr-calls; sync /var/log/ctr-calls /var/log; exec /usr/bin/ctr \"$@\""),
    ("ip", "[ ! -e /run/stall ] || { echo $$ >/run/stalled.pid; exec sleep inf; }; exec /usr/bin/ip \"$@\""),
];

impl Guest<'_> {
    pub fn run_a_pod_with_a_volume(&self) {
        self.all.kubectl(&format!("run keeper --image localhost/busybox:1 --overrides '{POD}'"));
        until("the pod runs", || !self.container().is_empty());
    }

    /// The id of that pod's container as the API server has it; empty unless it runs.
    pub fn container(&self) -> String {
        self.all.kubectl("get pod keeper -o 'jsonpath={.status.containerStatuses[?(@.state.running)].containerID}'")
    }

    #[track_caller]
    pub fn assert_no_stale_address(&self) {
        until("each address and namespace is a pod's", || {
            let listed = self
                .all
                .kubectl("get pods -A --field-selector spec.nodeName=w1 -o 'jsonpath={.items[*].status.podIP}'");
            let pods = listed.matches("10.244.").count();
            self.ok("ls /var/lib/cni/networks/pods | grep -c '^10\\.'; ls /run/netns | wc -l")
                == format!("{pods}\n{pods}")
        });
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        assert_eq!(self.ok(HEALTHZ), "ok");
        let holds =
            "find /etc/systemd/system -name nodesaga-hold.conf; systemctl show -p NeedDaemonReload --value kubelet";
        assert_eq!(self.ok(holds), "no");
    }

    fn reset_until_pods_are_gone(&self) -> String {
        until("the pod has its network", || self.holds("test -e /sys/class/net/cni0"));
        self.ok("rm -f /run/stalled.pid; touch /run/stall; nodesaga reset --yes >/root/reset.log 2>&1 </dev/null & echo $! >/run/runner.pid");
        until("the pods are gone", || self.holds("test -e /run/stalled.pid"));
        let status = self.status("last");
        assert_eq!(step(&status, "remove_pods")["state"], "succeeded", "{status:#}");
        status["id"].as_str().unwrap().to_owned()
    }
}
