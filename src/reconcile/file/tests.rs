//! Tests of what a cluster file may say, and of how its mistakes are reported.

use super::Desired;

const GOOD: &str = "name: a
service_subnet: 10.96.7.9/16
nodes:
  - {address: 10.0.0.1, user: core, control_plane: true}
";

#[test]
fn a_key_of_cke_s_without_meaning_is_named_and_empty_ones_are_not() {
    let more = "  - {address: 'fd00::2', hostname: w, labels: {a: ''}, taints: null}
dns_service: ''
reboot: {command: [reboot]}
options:
  kube-api: {extra_binds: null}
  kubelet:
    extra_binds: [{source: /a, destination: /a}]
    config: {clusterDomain: b.local}
";
    let desired = Desired::parse(format!("{GOOD}{more}").as_bytes()).unwrap();
    let named: Vec<&str> = desired.notes.iter().filter_map(|note| note.split(" has no meaning").next()).collect();
    assert_eq!(named, ["7: `reboot`", "11: `options.kubelet.extra_binds`"]);
    assert_eq!(desired.service_subnet.first_address.to_string(), "10.96.0.1");
    assert_eq!((desired.options.kubelet.domain(), desired.nodes[1].labels["a"].as_str()), ("b.local", ""));
}

#[test]
fn a_mistake_is_refused_at_its_line() {
    let cases = [
        ("  - {address: 10.0.0.1}", "has its address or its name"),
        ("  - {address: 10.0.0.2, hostname: 10.0.0.1}", "has its address or its name"),
        ("  - {address: 127.0.0.2}", "the other nodes reach it"),
        ("  - {address: 'fd00::2'}", "give it a `hostname`"),
        ("  - {address: node2}", "IP address"),
        ("  - {address: 10.0.0.2, user: -oProxyCommand}", "user:"),
        ("  - {address: 10.0.0.2, controlplane: true}", "did you mean `control_plane`?"),
        ("  - {address: 10.0.0.2, labels: {a: b c}}", "`b c` is not"),
        ("  - {address: 10.0.0.2, labels: {cluster.nodesaga.io/a: b}}", "nodesaga's own"),
        ("  - {address: 10.0.0.2, taints: [{key: a, effect: noschedule}]}", "did you mean `NoSchedule`?"),
        ("dns_service: dns", "NAMESPACE/NAME"),
        ("etcd_backup: {enabled: true}", "needs `pvc_name`"),
        ("options: {kube-apiserver: {extra_args: [a]}}", "unknown key `kube-apiserver`"),
        ("options: {kube-api: {extra_args: [\"a\\nExecStartPre=b\"]}}", "one line"),
        ("options: {etcd: {volume_name: ../..}}", "volume_name"),
        ("options: {etcd: {extra_args: [--data-dir=/d]}}", "mount its disk there"),
        ("options: {kubelet: {domain: 'a {'}}", "domain"),
        ("options: {kubelet: {cni_conf_file: {name: a.conf, content: b}}}", "not JSON"),
        ("options: {kube-scheduler: {config: {apiVersion: kubescheduler.config.k8s.io/v1alpha2}}}", "reads only"),
    ];
    for (line, cause) in cases {
        let fault = Desired::parse(format!("{GOOD}{line}").as_bytes()).unwrap_err();
        assert!(fault.message.contains(cause) && fault.line == Some(5), "{line}: {fault:?}");
    }
    for (old, new, cause) in
        [("true", "false", "no node has"), ("/16", "/32", "not a subnet"), ("name: a", "name: ../a", "letters")]
    {
        assert!(Desired::parse(GOOD.replace(old, new).as_bytes()).unwrap_err().message.contains(cause), "{new}");
    }
}
