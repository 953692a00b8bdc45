//! `decommission --wipe`: what is left on the disk, and whether the machine can join again.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::guests::{Guest, Guests, tell, until};
use super::witness::Witness;
use super::{NODES, agent, cluster};
use crate::harness::{Background, step};

pub const DECOMMISSION: &str = "nodesaga decommission --yes --wipe -p load_balancer_pause=1s";
pub const ETCD: &str =
    "--etcd-cacert etcd/ca.crt --etcd-cert etcd/healthcheck-client.crt --etcd-key etcd/healthcheck-client.key";

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn nodes_are_decommissioned_and_join_again() {
    let it = cluster();
    it.ok("ssh cp1 tar -cC /etc/kubernetes/pki etcd | tar -x");
    tell(
        &it,
        &[
            ("etcd's leader, on the node itself", on_the_node_itself),
            ("etcd's leader, from outside", from_outside),
            ("a worker, over dropped connections", over_dropped_connections),
            ("through agents", agent::through_agents),
        ],
    );
}

impl Guests {
    pub fn etcdctl(&self, arguments: &str) -> String {
        self.ok(&format!("etcdctl {} --dial-timeout 20s --command-timeout 20s {arguments}", ETCD.replace("etcd-", "")))
    }

    /// The node whose member leads, and another.
    fn leader(&self) -> (Guest<'_>, Guest<'_>) {
        let status = self.etcdctl("--endpoints 10.77.0.11:2379,10.77.0.12:2379,10.77.0.13:2379 endpoint status");
        let place = status.lines().position(|line| line.split(", ").nth(4) == Some("true")).unwrap();
        (self.guest(NODES[place]), self.guest(NODES[(place + 1) % 3]))
    }
}

impl Guest<'_> {
    /// A piece of each key and token that it has, as files have them and as kubeconfigs do, and the workload's Secret.
    pub fn credentials(&self) -> BTreeSet<String> {
        let keys = self.ok("cd /etc/kubernetes; { cat pki/*.key pki/*/*.key /var/lib/kubelet/pki/*; sed -n 's/.*client-key-data: //p' *.conf | base64 -d; } 2>/dev/null |
            grep -A 2 'BEGIN.*PRIVATE KEY' | grep -v '^-'");
        let encoded = self.ok("sed -n 's/.*client-key-data: //p' /etc/kubernetes/*.conf | cut -c 200-260");
        let of_pods =
            self.ok("for token in /var/lib/kubelet/pods/*/volumes/*/*/token; do tail -c 60 $token; echo; done");
        let bootstrap = self.all.kubectl("-n kube-system get secrets -o 'jsonpath={.items[*].data.token-secret}'");
        let bootstrap =
            bootstrap.split(' ').map(|secret| String::from_utf8(BASE64_STANDARD.decode(secret).unwrap()).unwrap());
        let lines = keys
            .lines()
            .skip(1)
            .step_by(2)
            .chain(encoded.lines())
            .chain(of_pods.lines())
            .chain(["correct-horse-battery-staple"]);
        lines.map(str::to_owned).chain(bootstrap).filter(|piece| piece.len() >= 16).collect()
    }

    /// Which of them are anywhere on its disk, in a file or in a block that is free.
    pub fn search_disk(&self, credentials: &BTreeSet<String>) -> BTreeSet<String> {
        self.all.write("credentials", Vec::from_iter(credentials.clone()).join("\n"));
        self.ok("sync");
        let found = self.all.ok(&format!(
            "tar -cSf - -C ${{KUBECONFIG%/*}} {}/disk | tr '\\0' '\\n' | LC_ALL=C grep -aoFf credentials | sort -u",
            self.name
        ));
        found.lines().map(str::to_owned).collect()
    }

    /// Gives it a pod of the service, and what operators leave on a control-plane node. Returns what a wipe has to remove.
    fn live_a_while(&self) -> BTreeSet<String> {
        let others = NODES.iter().filter(|name| **name != self.name).copied().collect::<Vec<_>>().join(" ");
        self.all.ok(&format!("kubectl cordon {others} && kubectl delete $(kubectl get pods -l app=web -o name | head -n 1) && kubectl wait deployment/web --for jsonpath={{.status.readyReplicas}}=3 --timeout 3m && kubectl uncordon {others}"));
        self.ok("nodesaga run etcd-snapshot && nodesaga run etcd-snapshot -p snapshot_dir=/srv/backups && echo mine >/srv/backups/notes
            install -D /etc/kubernetes/admin.conf /root/.kube/config && install -D /etc/kubernetes/admin.conf /home/sre/.kube/config");
        let credentials = self.credentials();
        assert!(self.search_disk(&credentials).len() > 15, "the search finds too little of {credentials:?}");
        credentials
    }

    fn files_with(&self, credentials: &BTreeSet<String>) -> String {
        self.put("/dev/shm/credentials", &Vec::from_iter(credentials.clone()).join("\n"));
        self.ssh("grep -rlFf /dev/shm/credentials /etc /var /root /home /srv /run /tmp").stdout
    }

    #[track_caller]
    pub fn assert_wiped(&self, credentials: &BTreeSet<String>) {
        let found = self.search_disk(credentials);
        assert!(found.is_empty(), "{found:?} in:\n{}", self.files_with(credentials));
        self.assert_nothing_is_left(credentials);
    }

    /// As far as its files, containers, mounts and network show.
    #[track_caller]
    pub fn assert_nothing_is_left(&self, credentials: &BTreeSet<String>) {
        assert_eq!(self.files_with(credentials), "");
        let left = "ctr -n k8s.io containers list --quiet; iptables-save | grep KUBE; ip -o link | grep -E 'cni|veth'
            grep -E 'kubelet/|/run/containerd|/run/netns/' /proc/mounts; find /var/log/pods/ /var/lib/kubelet/ /etc/kubernetes/ -mindepth 1";
        assert_eq!(self.ok(left), "");
        self.all.shell(&format!("curl -m 3 http://$(ssh {} hostname -i):30080", self.name)).exits(7);
    }

    #[track_caller]
    pub fn join_again(&self, via: &str) {
        self.all.drive("kubeadm.sh", "join", &[self.name, via]);
        until("it has registered", || self.all.items("nodes").len() == NODES.len());
        self.all.await_well(&NODES);
    }
}

fn retire_the_leader(it: &Guests, decommission: impl Fn(Guest, Guest)) {
    let (leader, other) = it.leader();
    let credentials = leader.live_a_while();
    let witness = Witness::begin(it);
    assert_eq!(it.leader().0.name, leader.name);
    decommission(leader, other);
    leader.assert_wiped(&credentials);
    assert_eq!(leader.ok("ls /srv/backups"), "notes");
    let members =
        it.etcdctl(&format!("--endpoints $(ssh {} hostname -i):2379 endpoint health --cluster 2>&1", other.name));
    assert_eq!(members.matches("is healthy").count(), 2, "{members}");
    it.await_well(&NODES.into_iter().filter(|name| *name != leader.name).collect::<Vec<_>>());
    witness.kept_the_budget().lost_no_write();
    leader.join_again(other.name);
}

fn on_the_node_itself(it: &Guests) {
    retire_the_leader(it, |leader, other| {
        leader.ssh(&format!("{DECOMMISSION} {}", leader.name)).exits(153);
        leader.ok(&format!("{DECOMMISSION} {} -p snapshot_on={}", leader.name, other.name));
    });
}

fn from_outside(it: &Guests) {
    retire_the_leader(it, |leader, _| _ = it.ok(&format!("{DECOMMISSION} {} {ETCD} 2>>log", leader.name)));
}

/// Its kubelet's folder is a link to another disk's, with a volume mounted in it.
fn over_dropped_connections(it: &Guests) {
    let node = it.guest("w1");
    node.ok("systemctl stop kubelet && cut -d' ' -f2 /proc/mounts | grep ^/var/lib/kubelet | xargs -r umount
        mv /var/lib/kubelet /srv && ln -s /srv/kubelet /var/lib && nodesaga reset --yes
        mkdir -p /root/volume '/srv/kubelet/a volume' && touch /root/volume/data && mount --bind /root/volume '/srv/kubelet/a volume'
        iptables -N MINE && iptables -A INPUT -j MINE && nodesaga install --on-boot linux-node-reset");
    it.await_well(&NODES);
    let (credentials, resets) = (node.credentials(), node.runs_of("linux-node-reset").len());
    node.spy("ctr", "touch /run/stalled; while [ -e /run/stall ]; do sleep 1; done; exec /usr/bin/ctr \"$@\"");
    node.ok("touch /run/stall");

    let coordinator = Background::spawn(&mut it.outside(&format!("exec {DECOMMISSION} w1")));
    until("the node is removing its pods", || node.holds("test -e /run/stalled"));
    // With sshd gone too, the run has to go on by itself.
    node.ssh("systemd-run --on-active=15 --timer-property=AccuracySec=1s sh -c 'rm /run/stall; sleep 15; systemctl start ssh' && systemctl stop ssh && pkill -KILL sshd");
    coordinator.wait().exits(0).says("waiting on w1: ");
    assert_eq!(
        (node.runs_of("node-stop").len(), &step(&node.status("node-stop"), "remove_pods")["attempts"]),
        (1, &json!(1))
    );
    node.assert_wiped(&credentials);
    assert_eq!(
        node.ok("ls /root/volume; iptables -S INPUT | tail -n 1; rm /usr/local/sbin/ctr"),
        "data\n-A INPUT -j MINE"
    );

    let before = node.boot_id();
    node.ssh("systemctl reboot");
    node.await_boot_after(&before);
    node.ssh("systemctl is-system-running --wait; while systemctl -q is-active nodesaga-boot; do sleep 1; done");
    assert_eq!(node.ok("journalctl -b -q -u kubelet | wc -l; systemctl is-active kubelet || true"), "0\ninactive");
    assert_eq!(node.runs_of("linux-node-reset").len(), resets);
    node.join_again("cp1");
}
