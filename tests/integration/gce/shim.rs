//! deploy/gce/upgrade.sh, with stand-ins for all that it calls.

use crate::harness::{Ran, World};

pub const SHIM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/gce/upgrade.sh");
const AGREED: &str = "STORAGE_MEDIA_TYPE=application/json TEST_ALLOW_IMPLICIT_ETCD_UPGRADE=true";

fn world() -> World {
    let world = World::new();
    ["gcloud", "nodesaga", "kubectl"]
        .iter()
        .for_each(|name| world.script(name, &format!("echo {name} \"$*\" >>calls")));
    world
}

fn shim(world: &World, line: &str) -> Ran {
    let line = format!("export PROJECT=p ZONE=z; {}", line.replace("SHIM", SHIM));
    world.program("bash").args(["-c", &line]).output().unwrap().into()
}

#[test]
fn what_conflicts_or_lacks_a_yes_is_refused_before_any_call() {
    let cases = [
        ("SHIM -M -N v1", "exclude each other"),
        ("SHIM -P -M v1", "exclude each other"),
        ("SHIM -x v1", "no flag -x"),
        ("SHIM", "one VERSION"),
        ("SHIM v1 v2", "one VERSION"),
        ("SHIM -l", "add -M"),
        ("KUBERNETES_PROVIDER=aws SHIM -N v1", "only on GCE"),
        ("NODE_UPGRADE_PARALLELISM=0 SHIM -N -c v1", "1 or more"),
        ("ZONE= SHIM -N v1", "set PROJECT and ZONE"),
        ("SHIM -N -o v1", "KUBE_NODE_OS_DISTRIBUTION"),
        ("SHIM v1", "set STORAGE_MEDIA_TYPE"),
        ("STORAGE_BACKEND=etcd2 ETCD_IMAGE=3.5 SHIM -M v1", "set ETCD_IMAGE and ETCD_VERSION"),
        ("echo yes | script -qec 'SHIM v1' /dev/null", "Go on? [y/N]"),
        (&format!("{AGREED} SHIM -M -l"), "-l needs"),
    ];
    let world = world();
    for (line, cause) in cases {
        shim(&world, line).exits(1).says(cause);
    }
    shim(&world, "SHIM -h").exits(0).says("-P  only create");
    assert_eq!(world.read("calls"), "");
}

#[test]
fn its_flags_and_variables_become_those_of_upgrade() {
    let archives = "mkdir -p kubernetes _output/release-tars; echo v1.35.0-dirty >kubernetes/version; \
                    for name in server-linux-amd64 manifests; do tar czf _output/release-tars/kubernetes-$name.tar.gz kubernetes; done";
    let cases = [
        (
            "NODE_UPGRADE_PARALLELISM=4 SHIM -N ci/latest",
            &["--parallel 1 --force --delete-emptydir-data", "--nodes-only", "-- ci/latest"][..],
        ),
        (
            "NODE_UPGRADE_PARALLELISM=4 KUBE_CONTEXT=c NODESAGA_UPGRADE_OPTIONS='-l a=b' SHIM -c -P v1",
            &["json -l a=b --provider gce --parallel 4", "--context c", "--prepare-only"],
        ),
        (
            "printf 'y\\ny\\n' | script -qec 'SHIM v1' /dev/null",
            &["--yes", "master=kubernetes-master -p node_prefix=kubernetes-minion"],
        ),
        (
            "STORAGE_BACKEND=etcd2 TEST_ETCD_IMAGE=i ETCD_VERSION=3.5 SHIM v1",
            &["master_env={STORAGE_BACKEND: 'etcd2', ETCD_IMAGE: 'i', ETCD_VERSION: '3.5', }"],
        ),
        (
            &format!("{archives}; {AGREED} KUBE_STAGING_BUCKET=b SHIM -M -l"),
            &["gcloud storage cp", "storage.googleapis.com/b/kubernetes-devel/", "-- v1.35.0-dirty"],
        ),
    ];
    for (line, parts) in cases {
        let world = world();
        shim(&world, line).exits(0);
        assert!(parts.iter().all(|part| world.read("calls").contains(part)), "{line}: {}", world.read("calls"));
    }
}
