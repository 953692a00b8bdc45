//! `upgrade` from 1.33 to 1.34: undisturbed, failing, and under power cuts.

use std::collections::BTreeSet;

use serde_json::json;

use super::guests::{Guest, Guests, tell, until};
use super::witness::Witness;
use super::{NEW, NODES, OLD, cluster};
use crate::harness::{Background, step};

/// The guests' etcd is 3.5.16 under every tag.
pub const UPGRADE: &str = "nodesaga upgrade 1.34.3 --yes --allow-old-etcd --source '/opt/release/{version}'";

/// For `--before-drain`, with one try: no node may be begun while an API server is not ready.
pub const CONTROL_PLANE_IS_READY: &str = "name: hook
params: {node: {type: string}}
steps:
- {id: ready, for_each: [11, 12, 13], action: exec, with: {command: [curl, -sSk, --fail-with-body, 'https://10.77.0.{{ item }}:6443/readyz']}}";

/// Each manifest in kubeadm's order, with a part of its new image.
const MANIFESTS: [(&str, &str); 4] =
    [("etcd", "etcd:3.6"), ("kube-apiserver", NEW), ("kube-controller-manager", NEW), ("kube-scheduler", NEW)];

pub fn refusals(it: &Guests) {
    it.shell(&format!("{UPGRADE} -p ssh=ssh,-o,UserKnownHostsFile=none"))
        .exits(176)
        .says("Host key verification failed");
    it.shell(&UPGRADE.replace("--allow-old-etcd", "")).exits(167).says("from 3.5.26 or later; a member runs 3.5.16");
    let refused = it.shell(&UPGRADE.replace("--yes", "")).exits(160).says("give --yes");
    assert!(!format!("{refused:?}").contains("retry"), "{refused:?}");

    let cp1 = it.guest("cp1");
    it.kubectl("-n kube-system patch configmap coredns --patch \"$(kubectl -n kube-system get configmap coredns -o yaml | sed 's/^    .:53 {/&\\n        unheard-of/')\"");
    it.shell(UPGRADE).exits(166).says("[ERROR CoreDNS");
    it.kubectl("-n kube-system patch configmap coredns --patch \"$(kubectl -n kube-system get configmap coredns -o yaml | sed '/unheard-of/d')\"");
    assert_eq!(cp1.in_the_api(), json!([OLD, "True", null, 0]));
}

pub fn undisturbed(it: &Guests) {
    let (witness, certificates) = (Witness::begin(it), certificates(it));
    it.write("hook.yaml", CONTROL_PLANE_IS_READY);
    it.ok(&format!("{UPGRADE} --before-drain hook.yaml 2>>log"));
    assert_upgraded(it, &certificates);
    witness.kept_the_budget().lost_no_write();

    let runs = NODES.map(|name| it.guest(name).status(""));
    it.ok(UPGRADE);
    assert_eq!(NODES.map(|name| it.guest(name).status("")), runs);
}

/// A digest of each certificate that kubeadm renews, with its node and file.
pub fn certificates(it: &Guests) -> BTreeSet<String> {
    let list = "cd /etc/kubernetes; { for file in pki/{apiserver*,front-proxy-client,etcd/{server,peer,healthcheck-client}}.crt; do sha256sum $file; done
        for file in {admin,controller-manager,scheduler}.conf; do echo $(grep client-cert $file | sha256sum) $file; done; } | sed \"s/^/$(hostname) /\"";
    NODES[..3].iter().flat_map(|name| it.guest(name).ok(list).lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}

#[track_caller]
pub fn assert_upgraded(it: &Guests, old_certificates: &BTreeSet<String>) {
    until("kube-proxy and CoreDNS have been rolled out", || {
        it.shell("kubectl -n kube-system rollout status daemonset,deployment --timeout 10s").code == Some(0)
    });
    it.await_well(&NODES);
    let wanted = it.guest("w1").ok(&format!("kubeadm config images list --kubernetes-version {NEW} | grep -v pause"));
    let wanted: BTreeSet<&str> = wanted.lines().collect();
    until("only the new images are in use", || {
        let images = it.kubectl("-n kube-system get pods -o 'jsonpath={.items[*].spec.containers[*].image}'");
        images.split(' ').collect::<BTreeSet<_>>() == wanted && images.split(' ').count() == 3 * 4 + 4 + 2
    });
    assert!(
        it.kubectl("-n kube-system get configmap kubeadm-config -o yaml")
            .contains(&format!("kubernetesVersion: {NEW}"))
    );
    for node in NODES.map(|name| it.guest(name)) {
        assert_eq!(node.in_the_api(), json!([NEW, "True", null, 0]));
        node.ok(&format!(
            "for name in kube{{adm,let,ctl}}; do cmp /usr/bin/$name /opt/release/{NEW}/$name || exit; done"
        ));
        node.ok(
            "cd /var/lib/kubelet && grep -q 'Endpoint: unix:' config.yaml && ! grep runtime-endpoint kubeadm-flags.env",
        );
        assert_eq!(
            node.ok(
                "find /etc/kubernetes /usr/bin /var/lib/kubelet/*.* -name '*nodesaga*'; ls /var/lib/nodesaga/staged"
            ),
            ""
        );
        assert!(node.name == "w1" || node.ok("curl -sk https://localhost:6443/version").contains(NEW));
    }
    assert_eq!(
        certificates(it).intersection(old_certificates).collect::<Vec<_>>(),
        Vec::<&String>::new(),
        "not renewed"
    );
}

impl Guest<'_> {
    /// It has no terminal and no timer but that of `install`.
    fn coordinate(&self) {
        self.ok(&format!("{UPGRADE} --detach"));
    }

    #[track_caller]
    fn await_the_upgrade(&self) {
        self.ok("nodesaga wait cluster-upgrade --timeout 20m");
        assert_eq!(self.runs_of("cluster-upgrade").len(), 1);
    }

    /// Returns with the power off. The folder is synced first, as any commit of etcd's would do it, and the file is not.
    #[track_caller]
    fn cut_after_the_swap_of(&self, (component, image): (&str, &str)) {
        self.ok(&format!(
            "cd /etc/kubernetes/manifests; exec 3<> <(:)
            until [[ -e {component}.yaml && $(<{component}.yaml) == *{image}* ]] 2>/dev/null; do ((SECONDS < 900)) || exit 1; read -t 0.1 -u 3; done; sync ."
        ));
        self.cut_power();
    }

    /// What `kubeadm.repair` has had to restore, over all boots.
    fn restored(&self) -> String {
        self.ok("grep -rah '^restored ' /var/lib/nodesaga/runs | cut -d' ' -f2 | xargs")
    }
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn the_power_is_cut_just_after_each_manifest_is_swapped() {
    let it = cluster();
    let (witness, certificates, coordinator) = (Witness::begin(&it), certificates(&it), it.guest("cp3"));
    coordinator.coordinate();
    // `upgrade apply`, `upgrade node`, and the same on the coordinator's own machine, which has etcd's last old member.
    for node in NODES[..3].iter().map(|name| it.guest(name)) {
        for manifest in MANIFESTS {
            node.cut_after_the_swap_of(manifest);
            node.boot();
            eprintln!("{}: cut after the swap of {}", node.name, manifest.0);
        }
    }
    coordinator.await_the_upgrade();
    assert_upgraded(&it, &certificates);
    witness.lost_no_write();
    for node in NODES[..3].iter().map(|name| it.guest(name)) {
        eprintln!("{}: restored {}", node.name, node.restored());
        assert!(node.restored().contains("manifests/etcd.yaml"), "the cut has done no damage");
        assert!(step(&node.status("upgrade-kubeadm"), "kubeadm")["attempts"].as_u64() >= Some(5));
    }
}

#[test]
#[ignore = "needs the guests: tests/testbed/run kubeadm"]
fn an_upgrade_that_has_failed_is_finished_by_the_same_command() {
    tell(
        &cluster(),
        &[
            ("kubeadm dies half-way", kubeadm_dies),
            ("a node left without etcd", left_without_etcd),
            ("snapshots", snapshots_level_off),
        ],
    );
}

fn versions(node: &Guest) -> String {
    node.ok("sed -n 's/.*image: .*://p' /etc/kubernetes/manifests/kube-* | xargs")
}

/// It is killed once it has swapped the API server, and at once in its other tries.
fn kubeadm_dies(it: &Guests) {
    let cp1 = it.guest("cp1");
    let _killer = Background::spawn(&mut cp1.command(&format!(
        "until grep -qs {NEW} /etc/kubernetes/manifests/kube-apiserver.yaml; do sleep 1; done
        until [ -e /run/enough ]; do pkill -KILL -f 'kubeadm upgrad[e] apply'; sleep 0.5; done"
    )));
    it.shell(&format!(r#"{UPGRADE} -p 'provider_params={{"kubeadm_retry_delay": "1s"}}'"#))
        .exits(166)
        .says("killed by signal 9");
    cp1.ok("touch /run/enough");
    assert_eq!((versions(&cp1), cp1.in_the_api()), ([OLD; 3].join(" "), json!([OLD, "True", null, 0])));
}

/// As a power cut left a node where nothing resumed its run: with an empty manifest, and kubeadm's own backup of it.
fn left_without_etcd(it: &Guests) {
    let cp1 = it.guest("cp1");
    cp1.put("/root/break.yaml", "name: upgrade-break
params: {stage: {type: string}, version: {type: version}, node: {type: map}}
steps:
- {id: empty, when: params.stage == 'apply', action: shell, with: {script: ': >/etc/kubernetes/manifests/etcd.yaml; rm -rf /etc/kubernetes/tmp/nodesaga*; systemctl restart kubelet; sleep 30'}}");
    cp1.ok("mkdir -p /etc/nodesaga/workflows && mv /root/break.yaml /etc/nodesaga/workflows/upgrade-break.yaml");
    it.shell("nodesaga upgrade 1.34.3 --provider break -l kubernetes.io/hostname=cp1 -p ready_timeout=30s").exits(246);
    assert_eq!(cp1.in_the_api()[2], true);
    it.ok(&format!("{UPGRADE} -l kubernetes.io/hostname=cp1 2>>log"));
    assert!(cp1.restored().contains("manifests/etcd.yaml"));
    it.shell(&UPGRADE.replace("--allow-old-etcd", "")).exits(167).says("too late to go there first");
    assert_eq!((versions(&cp1), cp1.in_the_api()), ([NEW; 3].join(" "), json!([NEW, "True", null, 0])));
    it.await_well(&NODES);
}

fn snapshots_level_off(it: &Guests) {
    let cp3 = it.guest("cp3");
    let snapshot = "nodesaga run etcd-snapshot -q";
    cp3.ok(&format!("for _ in 1 2 3 4 5 6; do {snapshot} && {snapshot} -p snapshot_dir=/root/mine || exit; done"));
    assert_eq!(cp3.ok("ls /var/lib/nodesaga/snapshots | wc -l; ls /root/mine | wc -l"), "4\n6");
}
