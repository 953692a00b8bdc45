//! The reset, and the actions on the host.

use super::{HEALTHZ, Node, package, power};
use crate::harness::step;

#[test]
#[ignore = "needs the QEMU guest: tests/testbed/run vm"]
fn a_real_node_comes_back_whatever_interrupts_its_reset() {
    let node = Node::join("1.34.3");
    SPIES.iter().for_each(|(name, script)| node.spy(name, script));
    node.tell(&[
        ("refusals", refusals),
        ("a power cut after the pods are removed", power_cut),
        ("a runner killed on the same boot", killed_runner),
        ("a kubelet in a crash loop", crash_loop),
        ("start types, mounts and a full disk", host_actions),
        ("host.reboot", planned_reboot),
        ("power cuts at random moments", power::cuts_at_random_moments),
        ("a damaged journal with the kubelet held", damaged_journal),
        ("uninstall", uninstall),
        ("the package", package::is_installed_upgraded_and_removed),
    ]);
}

fn refusals(node: &Node) {
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/tmp/nobody nodesaga";
    node.ssh(&format!("{nobody} reset --yes")).exits(2).says("this needs root");
    node.ssh("unshare --mount sh -c 'mount -t tmpfs tmpfs /run/systemd && nodesaga reset --yes'")
        .exits(2)
        .says("this needs systemd");
    node.ok("test ! -e /tmp/nobody && test ! -e /var/lib/nodesaga/journal.db");
    node.ok(&format!("cd /tmp && {nobody} demo"));
}

fn power_cut(node: &Node) {
    let volume = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/data";
    let untouched = format!("cat {volume}/file /etc/cni/net.d/*");
    node.ok(&format!("cd {volume} && echo precious >file && sync"));
    let (before, old_container) = (node.ok(&untouched), node.container());

    let run = node.reset_until_pods_are_gone();
    assert_eq!(node.ok("ctr -n k8s.io containers list --quiet"), "");
    node.script("vm.sh", &["powercut", &node.path("n1")]);
    node.script("vm.sh", &["up", &node.cache, &node.path("n1")]);

    // Watched from outside, so that nobody is logged in while the run goes on.
    node.until("the pod runs again", || ![&old_container, ""].contains(&node.container().as_str()));
    node.ok(&format!("nodesaga wait {run} --this-boot --timeout 5m"));
    let status = node.status(&run);
    assert_eq!(step(&status, "remove_pods_ctr")["attempts"], 1, "{status:#}");
    assert_eq!(step(&status, "stop_kubelet")["attempts"], 2, "{status:#}");
    assert_eq!(node.ok("grep -c '^containers delete' /var/log/ctr-calls"), "1");
    assert_eq!(node.ok("journalctl -b _PID=1 | grep -c 'Started kubelet'"), "1", "the hold kept it down at boot");
    assert_eq!(node.ok(&untouched), before);
    assert_eq!(node.ok("ls /var/lib/cni/networks/pods | grep -c '^10\\.'; ls /run/netns | wc -l"), "1\n1");
    node.assert_healthy();
}

fn killed_runner(node: &Node) {
    let (old_container, old_bridge) = (node.container(), node.ok("cat /sys/class/net/cni0/ifindex"));
    let run = node.reset_until_pods_are_gone();
    node.ok("rm /run/stall && kill -KILL $(cat /run/runner.pid)");
    node.ok(&format!("nodesaga wait {run} --timeout 10m"));
    node.ssh("journalctl -b -u nodesaga-resume").says("of linux-node-reset: resumed");
    node.ssh("kill -0 $(cat /run/stalled.pid)").exits(1);
    node.until("the pod runs again", || ![&old_container, ""].contains(&node.container().as_str()));
    assert_ne!(node.ok("cat /sys/class/net/cni0/ifindex"), old_bridge);
    node.assert_healthy();
}

fn crash_loop(node: &Node) {
    node.ok(
        "cp /etc/kubernetes/kubelet.yaml /root/good.yaml && echo 'cgroupRoot: /missing' >>/etc/kubernetes/kubelet.yaml",
    );
    node.ssh("nodesaga reset --yes -p healthz_timeout=60s --result-file /root/result").exits(34);
    node.ssh("cat /root/result").says("ExitCode: |34|, Output: |ERR_KUBELET_START_FAIL|, Error: |step kubelet_healthy");
    assert_ne!(node.ok("journalctl -b -u kubelet | grep -c 'Scheduled restart job'"), "0");
    node.ok("cp /root/good.yaml /etc/kubernetes/kubelet.yaml && nodesaga reset --yes");
    node.assert_healthy();
}

fn host_actions(node: &Node) {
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
    node.ssh("nodesaga run /root/w.yaml").exits(1);
    assert_eq!(step(&node.status("w"), "look")["output"]["stdout"], "disabled");
    assert_eq!(node.ssh("systemctl is-enabled kubelet containerd").stdout, "enabled\ndisabled\n");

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

    let fill = "- {id: fill, action: shell, with: {script: 'cat /dev/zero >/mnt/filler; true'}}";
    node.put("/root/w.yaml", &format!("name: w\nsteps:\n{fill}\n- {{id: after, action: set}}"));
    node.ok("mount -t tmpfs -o size=8m tmpfs /mnt && nodesaga --state-dir /mnt/state run /root/w.yaml");
    node.ok("test ! -e /mnt/state/reserve && umount /mnt");
}

fn planned_reboot(node: &Node) {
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
    node.until("healthz answers", || node.ssh(HEALTHZ).stdout == "ok");
}

fn damaged_journal(node: &Node) {
    node.ok("nodesaga install --on-boot linux-node-reset -p healthz_timeout=4m");
    let (before, lost) = (node.boot_id(), node.reset_until_pods_are_gone());
    node.ok("kill -TERM $(cat /run/runner.pid); systemctl stop nodesaga-resume.timer; while [ -e /proc/$(cat /run/runner.pid)/exe ]; do sleep 1; done");
    assert_eq!(node.status(&lost)["state"], "interrupted");
    node.ok("cd /var/lib/nodesaga && rm -f journal.db-* && dd if=/dev/urandom of=journal.db bs=4k count=2 conv=notrunc,fsync");
    node.ssh("nodesaga status").exits(244);
    node.ssh("systemctl reboot");
    node.await_boot_after(&before);
    node.until("the journal is new", || node.ssh("nodesaga status").code == Some(0));
    node.ok(
        "nodesaga wait linux-node-reset --this-boot --timeout 8m && test -s /var/lib/nodesaga/damaged-*/journal.db",
    );
    node.ssh("journalctl -b -u nodesaga-boot").says("the journal is damaged").says(&format!("held by run {lost}"));
    node.assert_healthy();
}

fn uninstall(node: &Node) {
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

impl Node {
    fn reset_until_pods_are_gone(&self) -> String {
        self.until("the pod has its network", || self.ssh("test -e /sys/class/net/cni0").code == Some(0));
        self.ok("rm -f /run/stalled.pid; touch /run/stall; nodesaga reset --yes >/root/reset.log 2>&1 </dev/null & echo $! >/run/runner.pid");
        self.until("the pods are gone", || self.ssh("test -e /run/stalled.pid").code == Some(0));
        let status = self.status("last");
        assert_eq!(step(&status, "remove_pods_ctr")["state"], "succeeded", "{status:#}");
        status["id"].as_str().unwrap().to_owned()
    }
}
