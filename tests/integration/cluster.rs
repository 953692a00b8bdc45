//! A real kube-apiserver and etcd, on loopback.

use crate::harness::{PROJECT, Ran, World, step};

pub struct Cluster<'a>(&'a World);

impl<'a> Cluster<'a> {
    pub fn up(world: &'a World) -> Self {
        let cache = std::env::var("NODESAGA_TESTBED").expect("run this with tests/testbed/run");
        let cluster = Self(world);
        cluster.script(&["up", &cache, "cluster"]).exits(0);
        cluster
    }

    fn script(&self, arguments: &[&str]) -> Ran {
        self.0.program(&format!("{PROJECT}/tests/testbed/cluster.sh")).args(arguments).output().unwrap().into()
    }

    /// With kubectl on the PATH, and the cluster's variables.
    pub fn shell(&self, command: &str) -> Ran {
        self.0
            .program("bash")
            .args(["-c", &format!(". cluster/env; PATH=$TESTBED_BIN:$PATH; {command}")])
            .output()
            .unwrap()
            .into()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.script(&["down", "cluster"]);
    }
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn get_reads_any_kind_and_tells_missing_from_unreachable() {
    let world = World::with(
        "params: {name: {type: string, default: n1}}
steps:
- {id: node, action: kubernetes.get, with: {kind: Node, name: '{{ params.name }}', kubeconfig: cluster/kubeconfig}}
- id: role
  action: kubernetes.get
  with: {api_version: rbac.authorization.k8s.io/v1, kind: Role, namespace: kube-system, name: extension-apiserver-authentication-reader}
- {id: absent, action: kubernetes.get, with: {kind: ConfigMap, name: absent, if_present: true}}",
    );
    let cluster = Cluster::up(&world);
    world.write("kubeconfig", world.read("cluster/kubeconfig"));
    world.write("node.yaml", "apiVersion: v1\nkind: Node\nmetadata: {name: n1}\nspec: {podCIDR: 10.60.1.0/24}");
    cluster.shell("kubectl create -f node.yaml").exits(0);

    let status = world.run("run w.yaml -o json").exits(0).json();
    assert_eq!(step(&status, "node")["output"]["spec"]["podCIDR"], "10.60.1.0/24");
    assert!(step(&status, "role")["output"]["rules"].is_array() && step(&status, "absent")["output"].is_null());
    world.run("run w.yaml -p name=n2").exits(1).says("there is no Node `n2`");
    world.run("run w.yaml -p name=../namespaces/default").exits(1).says("cannot be a name");
    drop(cluster);
    world.run("run w.yaml").exits(1).says("cannot reach the API server");
}
