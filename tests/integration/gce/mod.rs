//! The GCE provider: the real gcloud, a mock of the Compute API, and a real API server as the master's.

mod compute;
mod shim;
mod stories;

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::api::{Api, NODES};
use crate::cluster::kubelet::{Repeating, beat};
use crate::harness::{BINARY, PROJECT, Ran, serve_requests};
use compute::{Compute, Effect};

const UPGRADE: &str =
    "upgrade release/stable --provider gce --yes -p project=p -p zone=z-a -p master=k-master -p node_prefix=k-minion";
const NODE_NAMES: [&str; 3] = ["a1", "a2", "b1"];

struct Cloud {
    _machines: Repeating<()>,
    cluster: Cluster,
    compute: Arc<Mutex<Compute>>,
}

impl Deref for Cloud {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn node(name: &str, version: &str) -> Value {
    let info = json!({"kubeletVersion": version, "bootID": format!("boot-of-{version}")});
    json!({"metadata": {"name": name}, "status": {"nodeInfo": info, "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// `b1` comes back as a new Node, as it does where a cloud controller has missed its instance.
fn play(effect: Effect, api: &Api) {
    let folder = api.kubeconfig.parent().unwrap();
    let shell = |line: String| {
        assert!(std::process::Command::new("bash").args(["-c", &line]).current_dir(folder).status().unwrap().success())
    };
    match effect {
        Effect::MasterStops => shell("pid=$(<apiserver.pid); kill -KILL $pid; while grep -qs . /proc/$pid/task/*/cmdline; do sleep 0.1; done; sleep 1".to_owned()),
        Effect::MasterStarts { version } => {
            shell(format!("K8S={} WITHOUT='controller scheduler' {PROJECT}/tests/testbed/cluster.sh up \"$NODESAGA_TESTBED\" .", &version[1..]));
        }
        // A relay to the one real API server. It ends with the test's folder.
        Effect::ReplicaStarts { address } => shell(format!(
            ". ./env; (socat -d -d TCP-LISTEN:$API_PORT,bind={address},fork,reuseaddr TCP:127.0.0.1:$API_PORT & \
             while [[ -f env ]]; do sleep 1; done; kill $!) >{address}.log 2>&1 &"
        )),
        Effect::NodeBoots { name, version } if name == "b1" => {
            // As the garbage collector would.
            let owned = format!("labelSelector=nodesaga.io/node-uid={}", api.node(&name)["metadata"]["uid"].as_str().unwrap());
            api.delete(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?{owned}"));
            api.delete(&format!("{NODES}/{name}"));
            api.add_node(&name, node(&name, &version));
        }
        Effect::NodeBoots { name, version } => api.patch(&format!("{NODES}/{name}/status"), node(&name, &version)),
    }
}

impl Cloud {
    /// At 1.33.4, with a publication that says 1.34.3.
    fn up() -> Self {
        let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
        assert_eq!(
            interfaces.matches(':').count(),
            1,
            "run this with tests/testbed/run gce, which leaves it only loopback"
        );
        let cluster = Cluster::up_with(&[("K8S", "1.33.4"), ("WITHOUT", "controller scheduler")]);
        NODE_NAMES.iter().for_each(|name| cluster.api.add_node(name, node(name, "v1.33.4")));
        let compute = Arc::new(Mutex::new(Compute::with_cluster()));
        let (served, played) = (compute.clone(), compute.clone());
        let url = serve_requests(move |_, request| {
            let [method, url, ..] = request.split(' ').collect::<Vec<_>>()[..] else { return (400, String::new()) };
            let body = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
            match url.rsplit('.').next() {
                Some("txt") => (200, "v1.34.3\n".to_owned()),
                Some("sha512") => (200, "5".repeat(128)),
                _ => Some(served.lock().unwrap().answer(method, url, &body))
                    .map(|(status, answer)| (status, answer.to_string()))
                    .unwrap(),
            }
        });
        let _machines = Repeating::start(&cluster.api, (), move |api, ()| {
            let (effects, is_beating) = {
                let mut compute = played.lock().unwrap();
                compute.pass_time();
                (std::mem::take(&mut compute.effects), compute.faults.iter().any(|fault| fault.starts_with("recreate")))
            };
            effects.into_iter().for_each(|effect| play(effect, api));
            NODE_NAMES.iter().filter(|_| is_beating).for_each(|name| beat(api, name));
        });
        let settings = format!(
            "CLOUDSDK_CONFIG={} CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE={url}compute/v1/ CLOUDSDK_AUTH_ACCESS_TOKEN=none \
             CLOUDSDK_CORE_CHECK_GCE_METADATA=false CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true \
             CLOUDSDK_COMPUTE_DISABLE_BATCH_REQUEST=true CLOUDSDK_PYTHON=$NODESAGA_TESTBED/gcloud/bin/python",
            cluster.path("gcloud").display()
        );
        let warning = "echo 'WARNING: a newer gcloud is there' >&2";
        cluster.script(
            "gcloud",
            &format!("echo \"$*\" >>calls; {warning}\n{settings} exec \"$NODESAGA_TESTBED/gcloud/bin/gcloud\" \"$@\""),
        );
        cluster.script("nodesaga", &format!("exec {BINARY} \"$@\""));
        cluster.write("config/params/gce-upgrade.yaml", format!("publications: '{}'", url.trim_end_matches('/')));
        Self { _machines, cluster, compute }
    }

    fn compute(&self) -> MutexGuard<'_, Compute> {
        self.compute.lock().unwrap()
    }

    fn upgrade(&self, more: &str) -> Ran {
        self.run(&format!("{UPGRADE} {more}"))
    }

    /// Since the last call.
    fn changes(&self) -> String {
        std::mem::take(&mut self.compute().changes).join(", ")
    }
}
