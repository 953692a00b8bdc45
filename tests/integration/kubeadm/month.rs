//! `reconcile --watch` gets a bad month's work in a few minutes. Its disk and its memory have to level off.

use super::guests::{from_the_testbed, until};
use super::machines::Machines;
use crate::harness::Background;

const FILE: &str = "name: test
service_subnet: 10.96.0.0/16
resources: [ours.yaml]
nodes: [{address: 10.77.0.11, hostname: c1, control_plane: true}]";
const KUBECTL: &str = "kubectl --kubeconfig state/clusters/test/admin.conf";
/// So the journal is full after ten days.
const REPAIRS_IN_A_DAY: usize = 100;

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn a_month_of_repairs_and_snapshots_levels_off() {
    let it = Machines::new();
    it.add(&["cp1"]);
    it.write("cluster.yml", FILE);
    let object = |number| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{namespace: default, name: o{number}, labels: {{ours: x}}}}}}"
        )
    };
    it.write("ours.yaml", (0..REPAIRS_IN_A_DAY).map(object).collect::<Vec<_>>().join("\n---\n"));
    it.reconcile_under_kills();
    let program = from_the_testbed("NODESAGA_LINUX_BUILD");
    let line =
        format!("echo $$ >pid; exec {program} reconcile cluster.yml --watch --adopt --interval 1s >watched 2>>log");
    let _watch = Background::spawn(&mut it.outside(&line));

    let kilobytes = |line: &str| it.ok(line).parse::<u64>().unwrap();
    let day = |number| {
        // Adopting a machine again costs a snapshot of etcd.
        it.guest("cp1").ok("rm /etc/kubernetes/nodesaga/cluster.json");
        it.ok(&format!("{KUBECTL} delete --raw '/api/v1/namespaces/default/configmaps?labelSelector=ours' >/dev/null"));
        until("all is repaired", || {
            it.ok(&format!("{KUBECTL} get configmaps -l ours -o name")).lines().count() == REPAIRS_IN_A_DAY
                && it.guest("cp1").holds("test -e /etc/kubernetes/nodesaga/cluster.json")
        });
        // Or the next day's repair would pass for one that has not helped.
        std::thread::sleep(std::time::Duration::from_secs(2));
        // A snapshot grows with etcd's history, so they are counted and not weighed.
        let (disk, snapshots) =
            (kilobytes("du -sk --exclude snapshots state | cut -f 1"), it.files("state/snapshots").len());
        let memory = kilobytes("awk '/^VmHWM/ {print $2}' /proc/$(<pid)/status");
        eprintln!("day {number}: {disk} kB of disk, {snapshots} snapshots, a peak of {memory} kB of memory");
        (disk, snapshots, memory)
    };
    let days: Vec<_> = (1..=30).map(day).collect();
    let (middle, last) = (days[14], days[29]);
    assert!(last.0 * 100 <= middle.0 * 105 && last.2 * 100 <= middle.2 * 105, "{days:?}");
    assert_eq!((middle.1, last.1), (4, 4));
}
