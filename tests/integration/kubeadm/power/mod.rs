//! Power cuts at seeded moments of a reset, an upgrade, a rolling reboot and a decommission.

mod job;
mod reset;

use super::decommission::DECOMMISSION;
use super::guests::Guests;
use super::upgrade::{UPGRADE, assert_upgraded, certificates};
use super::witness::Witness;
use super::{NODES, cluster};
use crate::harness::campaign_size;
use job::Job;

/// This many in a hundred of all the cuts, with a source of moments of its own.
fn share(percent: u64) -> (u64, fastrand::Rng) {
    let cuts = (campaign_size("NODESAGA_TEST_POWER_CUTS", 20) * percent).div_ceil(100);
    (cuts, fastrand::Rng::with_seed(campaign_size("NODESAGA_TEST_SEED", 1) * 100 + percent))
}

/// A cut can empty a cached result of CNI, whose pod containerd 1.7 then never starts or removes. That is no job's doing.
const DELETE_EMPTY_CNI_RESULTS: &str = "/usr/bin/find /var/lib/cni/results -type f -empty -delete";

fn cluster_for_cuts() -> Guests {
    let it = cluster();
    let before_containerd = &format!("[Service]\nExecStartPre=-{DELETE_EMPTY_CNI_RESULTS}\n");
    NODES
        .iter()
        .for_each(|name| it.guest(name).put("/etc/systemd/system/containerd.service.d/cni.conf", before_containerd));
    NODES.iter().for_each(|name| _ = it.guest(name).ok("systemctl daemon-reload"));
    it
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn in_a_reset() {
    let (it, (cuts, rng)) = (cluster(), share(40));
    let node = it.guest("w1");
    node.run_a_pod_with_a_volume();
    reset::cut_at_random_moments(&node, cuts, rng);
    it.await_well(&NODES);
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn in_an_upgrade() {
    let (mut cuts, mut rng) = share(15);
    while cuts > 0 {
        let it = cluster_for_cuts();
        let (witness, certificates) = (Witness::begin(&it), certificates(&it));
        let job = Job { workflow: "cluster-upgrade", command: UPGRADE, nodes: &NODES, longest_wait: 60.0 };
        cuts -= job.run_with_cuts(it.guest("cp1"), cuts, &mut rng);
        assert_upgraded(&it, &certificates);
        witness.lost_no_write();
    }
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn in_a_rolling_reboot() {
    let (it, (mut cuts, mut rng)) = (cluster_for_cuts(), share(25));
    let nodes = NODES.map(|name| it.guest(name));
    let spy = "case \"$*\" in *reboot*) echo >>/var/log/reboots; sync;; esac; exec /usr/bin/systemctl \"$@\"";
    nodes.iter().for_each(|node| node.spy("systemctl", spy));
    for coordinator in ["cp1", "cp3"].into_iter().cycle() {
        if cuts == 0 {
            break;
        }
        nodes.iter().for_each(|node| _ = node.ok(": >/var/log/reboots; sync"));
        let (witness, boots) = (Witness::begin(&it), nodes.map(|node| node.boot_id()));
        let command = "nodesaga run rolling-reboot";
        let job = Job { workflow: "rolling-reboot", command, nodes: &NODES, longest_wait: 20.0 };
        cuts -= job.run_with_cuts(it.guest(coordinator), cuts, &mut rng);
        it.await_well(&NODES);
        witness.lost_no_write();
        for (node, before) in nodes.iter().zip(boots) {
            // A cut can take the place of the reboot.
            let asked = node.ok("wc -l </var/log/reboots");
            eprintln!("{}: has asked for {asked} reboots", node.name);
            assert!(node.boot_id() != before && ["0", "1"].contains(&asked.as_str()), "{}", node.name);
        }
    }
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn in_a_decommission() {
    let (it, (mut cuts, mut rng)) = (cluster_for_cuts(), share(20));
    let mut in_free_blocks = Vec::new();
    for (leaving, coordinator) in [("w1", "cp1"), ("cp3", "cp1"), ("cp2", "cp2")].into_iter().cycle() {
        if cuts == 0 {
            break;
        }
        let (node, witness) = (it.guest(leaving), Witness::begin(&it));
        let (credentials, stops) = (node.credentials(), node.runs_of("node-stop").len());
        let command = format!("{DECOMMISSION} {leaving} -p snapshot_on=cp1");
        let job = Job { workflow: "decommission", command: &command, nodes: &[leaving], longest_wait: 8.0 };
        cuts -= job.run_with_cuts(it.guest(coordinator), cuts, &mut rng);

        assert_eq!(node.runs_of("node-stop").len(), stops + 1);
        in_free_blocks.extend(node.search_disk(&credentials).into_iter().map(|piece| (leaving, piece)));
        node.assert_nothing_is_left(&credentials);
        let others: Vec<&str> = NODES.into_iter().filter(|name| *name != leaving).collect();
        it.await_well(&others);
        it.ok("ssh cp1 tar -cC /etc/kubernetes/pki etcd | tar -x");
        let members = it.etcdctl("--endpoints 10.77.0.11:2379 member list");
        assert_eq!(members.lines().count(), others.iter().filter(|name| name.starts_with("cp")).count(), "{members}");
        witness.lost_no_write();
        node.join_again("cp1");
    }
    assert_eq!(in_free_blocks, []);
}
