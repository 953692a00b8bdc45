//! `upgrade`, `rolling-reboot` and `decommission`, run here and reaching the guest over its real sshd.

use std::process::Command;

use serde_json::{Value, json};

use super::Node;
use crate::harness::{Background, Ran, step};

#[test]
#[ignore = "needs the QEMU guest: tests/testbed/run vm"]
fn a_real_node_is_upgraded_rebooted_and_retired() {
    let node = Node::join("1.33.4");
    node.tell(&[
        ("an unknown host key", host_key),
        ("kubeadm's command lines", kubeadm),
        ("a broken kubelet", broken_kubelet),
        ("a power cut during the swap", power_cut),
        ("back to 1.33 with apt", apt),
        ("a rolling reboot", rolling_reboot),
        ("a NodeRollout over a reboot", agent),
        ("a decommission over dropped connections", decommission),
    ]);
}

const DRAIN: &str = "-p force=true -p delete_emptydir_data=true";

impl Node {
    fn command(&self, arguments: &str) -> Command {
        self.world.command(&format!("{arguments} {DRAIN} -p ssh=ssh,-F,ssh_config"))
    }

    fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    fn upload(&self, version: &str, program: &str, path: &str) {
        self.script("vm.sh", &["copy", &self.path("n1"), &format!("{}/k8s-{version}/bin/{program}", self.cache), path]);
    }

    /// The kubelet's version, whether the Node is Ready and cordoned, and how many Leases there are.
    fn in_the_api(&self) -> Value {
        let node = self.in_cluster("kubectl get node n1 -o json").exits(0).json();
        let ready =
            node["status"]["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == "Ready");
        let leases = self.in_cluster("kubectl get leases -A -l nodesaga.io/lease -o name").stdout.lines().count();
        json!([
            node["status"]["nodeInfo"]["kubeletVersion"],
            ready.unwrap()["status"],
            node["spec"]["unschedulable"],
            leases
        ])
    }

    fn runs_of(&self, workflow: &str) -> Vec<Value> {
        let mut runs = self.status("").as_array().unwrap().clone();
        runs.retain(|run| run["workflow"] == workflow);
        runs
    }
}

fn host_key(node: &Node) {
    // The testbed's own configuration, which is included for the port, turns the check off.
    let config = format!(
        "HostKeyAlias n1\nUserKnownHostsFile {}\nInclude {}\n",
        node.path("known_hosts"),
        node.path("n1/ssh_config")
    );
    node.world.write("ssh_config", config);
    node.run("decommission n1 --yes").exits(176).says("Host key verification failed");
    node.world.write("known_hosts", format!("n1 {}\n", node.ok("cat /etc/ssh/ssh_host_ed25519_key.pub")));
}

/// What `kubeadm init` and `join` would have left, as far as `kubeadm upgrade node` needs it on a worker.
const KUBEADM_STATE: &str = r#"k() { kubectl -n kube-system "$@"; }
k create configmap kubeadm-config --from-literal ClusterConfiguration='{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3"}' &&
k create configmap kubelet-config --from-literal kubelet='{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd", "maxPods": 77}' &&
k create role kubeadm --verb get --resource configmaps && k create rolebinding kubeadm --role kubeadm --group system:nodes &&
k annotate node n1 kubeadm.alpha.kubernetes.io/cri-socket=unix:///run/containerd/containerd.sock"#;

fn kubeadm(node: &Node) {
    node.in_cluster(KUBEADM_STATE).exits(0);
    ["kubeadm", "kubelet"]
        .iter()
        .for_each(|program| node.upload("1.34.3", program, &format!("/opt/release/{program}")));
    node.ok("cd /opt/release && for file in kube*; do sha256sum $file >$file.sha256; done
        cp /etc/kubernetes/kubelet.yaml /var/lib/kubelet/config.yaml
        echo old >/usr/local/bin/kubeadm && chmod +x /usr/local/bin/kubeadm
        echo 'KUBELET_KUBEADM_ARGS=\"--container-runtime-endpoint=unix:///run/containerd/containerd.sock\"' >/var/lib/kubelet/kubeadm-flags.env");
    let lines = crate::providers::kubeadm_command_lines();
    assert_eq!(lines.len(), 7, "{lines:?}");
    for line in lines {
        let ran = node.ssh(&format!("/opt/release/kubeadm {line}"));
        // There is no control plane on the guest, which kubeadm finds out only once it has taken the command.
        let needs_a_control_plane = line.contains("upgrade apply") || line.contains("upgrade plan");
        if needs_a_control_plane {
            ran.exits(1).says("admin.conf")
        } else {
            ran.exits(0)
        };
    }
    node.ok("cp /etc/kubernetes/kubelet.yaml /var/lib/kubelet/config.yaml && sync");
}

fn broken_kubelet(node: &Node) {
    node.put("/opt/broken/kubelet", "#!/bin/sh\n[ \"$1\" = --version ] && echo Kubernetes v1.34.3\n");
    node.ok("cd /opt/broken && ln ../release/kubeadm* . && sha256sum kubelet >kubelet.sha256");
    let upgrade = r#"upgrade 1.34.3 --source /opt/broken -p provider_params={"healthz_timeout":"90s"}"#;
    node.run(upgrade).exits(34).says("step healthy: timed out");
    assert_eq!(node.in_the_api(), json!(["v1.33.4", "True", null, 0]));
    node.ok("cmp /etc/kubernetes/kubelet.yaml /var/lib/kubelet/config.yaml");
    assert_eq!(
        node.ok("kubelet --version; find /usr/local/bin /var/lib/kubelet -name '*nodesaga*' ! -name nodesaga"),
        "Kubernetes v1.33.4"
    );
}

fn power_cut(node: &Node) {
    let (upgrade, before) = ("upgrade 1.34.3 --source /opt/release", node.boot_id());
    let coordinator = Background::spawn(&mut node.command(upgrade));
    // The kubelet is held, and the new binary is half written.
    node.ok("for _ in $(seq 12000); do
            if [ -e /etc/systemd/system/kubelet.service.d/nodesaga-hold.conf ] && [ -s /usr/local/bin/.nodesaga-*.tmp ]; then exec pkill -STOP -x nodesaga; fi
            sleep 0.05
        done; exit 1");
    node.script("vm.sh", &["powercut", &node.path("n1")]);
    assert_eq!(coordinator.kill().code, None);
    let coordinator = Background::spawn(&mut node.command(upgrade));
    node.script("vm.sh", &["up", &node.cache, &node.path("n1")]);
    coordinator.wait().exits(0).says("resumed");

    assert_eq!(node.in_the_api(), json!(["v1.34.3", "True", null, 0]));
    assert_ne!(node.boot_id(), before);
    assert_eq!(step(&node.status("swap-binary"), "swap")["attempts"], 2);
    assert_eq!(step(&node.status("upgrade-kubeadm"), "kubeadm")["attempts"], 1);
    node.ok("grep -q 'maxPods: 77' /var/lib/kubelet/config.yaml && cmp /opt/release/kubeadm /usr/local/bin/kubeadm");
    assert_eq!(node.ok("ls -A /usr/local/bin /var/lib/nodesaga/staged | grep -v :"), "kubeadm\nkubelet\nnodesaga");

    let runs = node.status("");
    node.run(upgrade).exits(0);
    assert_eq!(node.status(""), runs);
}

/// Repositories laid out as Kubernetes' own. The packages of 1.34 are installed and held; its kubeadm is a stand-in.
const REPOSITORIES: &str = r#"set -e
for version in 1.33.4 1.34.3; do
  repository=/opt/apt/stable:/v${version%.*}/deb
  mkdir -p "$repository" && cd "$repository"
  for name in kubeadm kubelet; do
    mkdir -p $name/DEBIAN $name/usr/bin
    printf '#!/bin/sh\necho v%s\n' $version >$name/usr/bin/$name
    [ $name$version != kubelet1.33.4 ] || mv /opt/kubelet-1.33 $name/usr/bin/$name
    chmod +x $name/usr/bin/$name
    printf 'Package: %s\nVersion: %s-1.1\nArchitecture: amd64\nMaintainer: nobody\nDescription: test\n' $name $version >$name/DEBIAN/control
    dpkg-deb -Znone -b $name $name.deb
    { cat $name/DEBIAN/control; echo "Filename: ./$name.deb"; echo "Size: $(stat -c %s $name.deb)"; echo "SHA256: $(sha256sum <$name.deb | cut -c-64)"; echo; } >>Packages
  done
done
dpkg -i ./*.deb && apt-mark hold kubelet
echo "deb [trusted=yes] copy:$repository /" >/etc/apt/sources.list.d/kubernetes.list"#;

fn apt(node: &Node) {
    node.upload("1.33.4", "kubelet", "/opt/kubelet-1.33");
    node.ok(REPOSITORIES);
    node.run("upgrade 1.33.4 --nodes-only --source apt").exits(189).says("is a downgrade");
    node.run("upgrade 1.33.4 --nodes-only --source apt --allow-downgrade --prepare-only").exits(0);
    node.ok("grep -q v1.34 /etc/apt/sources.list.d/kubernetes.list");
    node.run("upgrade 1.33.4 --nodes-only --source apt --allow-downgrade").exits(0);
    node.ok("grep -q v1.33 /etc/apt/sources.list.d/kubernetes.list");
    assert_eq!(node.in_the_api(), json!(["v1.33.4", "True", null, 0]));
    assert_eq!(
        node.ok("dpkg-query -W kubeadm kubelet; apt-mark showhold"),
        "kubeadm\t1.33.4-1.1\nkubelet\t1.33.4-1.1\nkubelet"
    );
}

fn rolling_reboot(node: &Node) {
    let (reboot, before) = ("run rolling-reboot -p only_if_required=true -o json", node.boot_id());
    assert_eq!(node.run(reboot).exits(0).json()["outputs"]["nodes"], json!([]));
    node.ok("touch /var/run/reboot-required");
    assert_eq!(node.run(reboot).exits(0).json()["outputs"]["nodes"], json!(["n1"]));
    let reported = node.in_cluster("kubectl get node n1 -o jsonpath={.status.nodeInfo.bootID}").stdout;
    assert!(reported != before && reported == node.boot_id());
    assert_eq!(node.in_the_api(), json!(["v1.33.4", "True", null, 0]));
}

fn agent(node: &Node) {
    node.script("cluster.sh", &["chart", &node.cache, &node.path("cluster")]);
    node.ssh("nodesaga install --agent").exits(2).says("agent.yaml is missing");
    node.put("/etc/nodesaga/agent.yaml", "allow: {node-reboot: {stage: [apply], node: any}}");
    node.ok("nodesaga install --agent && systemd-analyze verify /etc/systemd/system/nodesaga-agent.service");
    let mut controller = node.world.command("controller --kubeconfig cluster/controller.kubeconfig");
    let _controller = Background::logging_to(node.world.path("controller.log"), &mut controller);
    let spec =
        json!({"workflow": "node-reboot", "params": {"stage": "apply", "node": {"name": "n1"}}, "nodeSelector": {}});
    let (before, reboots) = (node.boot_id(), node.runs_of("node-reboot").len());
    let rollout =
        json!({"apiVersion": "nodesaga.io/v1", "kind": "NodeRollout", "metadata": {"name": "r"}, "spec": spec});
    node.in_cluster(&format!("kubectl create -f - <<<'{rollout}'")).exits(0);
    node.in_cluster("kubectl wait noderollout/r --for condition=Finished --timeout 10m").exits(0);
    let overview = node.world.run("status --cluster r -o json").json();
    let run = &overview["runs"][0];
    assert_eq!((&run["stage"], &run["status"]["rebooted"]), (&json!("succeeded"), &json!(true)), "{overview:#}");
    assert_eq!(node.status("node-reboot")["id"], run["status"]["runId"]);
    assert!(node.boot_id() != before && node.runs_of("node-reboot").len() == reboots + 1);
    assert_eq!(node.in_the_api(), json!(["v1.33.4", "True", null, 0]));
    node.ok("nodesaga uninstall --agent && ! systemctl -q is-active nodesaga-agent && systemctl -q is-enabled nodesaga-boot");
}

fn decommission(node: &Node) {
    let static_pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"},
        "spec": {"containers": [{"name": "c", "image": "localhost/busybox:1"}]}});
    node.put("/etc/kubernetes/manifests/static.json", &static_pod.to_string());
    node.until("the static pod runs", || node.in_cluster("kubectl get pod static-n1").stdout.contains("Running"));
    node.ok("nodesaga install --on-boot linux-node-reset && touch /run/stall
        mkdir -p /root/volume '/var/lib/kubelet/a volume' && touch /root/volume/data && mount --bind /root/volume '/var/lib/kubelet/a volume'");
    node.spy("ctr", "touch /run/stalled; while [ -e /run/stall ]; do sleep 1; done; exec /usr/bin/ctr \"$@\"");

    let coordinator = Background::spawn(&mut node.command("decommission n1 --yes --wipe"));
    node.until("the node is removing its pods", || node.ssh("test -e /run/stalled").code == Some(0));
    // With sshd gone too, the run has to go on by itself.
    node.ssh("systemd-run --on-active=40 sh -c 'rm /run/stall; sleep 20; systemctl start ssh' && systemctl stop ssh && pkill -KILL sshd");
    node.until("the coordinator has noticed", || node.world.run("status last").stdout.contains("n1: "));
    coordinator.wait().exits(0);
    assert_eq!(
        (node.runs_of("node-stop").len(), &step(&node.status("node-stop"), "remove_pods")["attempts"]),
        (1, &json!(1))
    );
    assert_eq!(
        node.ok("ctr -n k8s.io tasks list --quiet; find /var/lib/kubelet /etc/kubernetes -mindepth 1; ls /root/volume"),
        "data"
    );

    let before = node.boot_id();
    node.ssh("systemctl reboot");
    node.await_boot_after(&before);
    node.ssh("systemctl is-system-running --wait; while systemctl -q is-active nodesaga-boot; do sleep 1; done");
    assert_eq!(node.ok("journalctl -b -q -u kubelet | wc -l; systemctl is-active kubelet || true"), "0\ninactive");
    assert!(node.runs_of("linux-node-reset").is_empty());
    assert_eq!(node.in_cluster("kubectl get nodes -o name").exits(0).stdout, "");
}
