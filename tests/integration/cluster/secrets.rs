//! Three secrets are planted, and looked for everywhere that they must not be.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use serde_json::json;

use super::Cluster;
use super::fleet::{ROLLOUTS, RUNS};
use crate::harness::{eventually, serve_requests};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
/// Each has this in it. The others are the Secret and the login in base64.
const PLANTED: [&str; 3] = ["pl4nted", "cGw0bnRlZC1pbi1rOHM", "bWU6cGw0bnRlZC1pbi1uZXRyYw"];

const WORKFLOW: &str = r#"params: {token: {type: secret, default: token}, url: {type: string}}
steps:
- {id: get, action: kubernetes.get, with: {kind: Secret, name: db}}
- id: made
  action: set
  with: {password: '{{ steps.get.output.data.password | b64decode }}', address: 'https://me:{{ params.token }}@db'}
- {id: there, action: workflow.call, with: {workflow: job, node: n1, via: agent}}
- {id: hang, HANG}
- {id: ask, action: http.request, with: {url: '{{ params.url }}', json: '{{ steps.made.output }}'}, retry: {attempts: 2, delay: 0s}}
- id: use
  action: shell
  with:
    env: {A: '{{ steps.made.output.password }}', B: '{{ steps.made.output.address }}'}
    script: echo $A $B | tee used; cat config/proxy; test -e mended"#;

fn has_one(text: &str) -> bool {
    PLANTED.iter().any(|planted| text.contains(planted))
}

fn arguments_with_one() -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let arguments = processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
    arguments.filter(|arguments| has_one(arguments)).collect()
}

/// Stops the watch also when the test fails.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs a control plane: tests/testbed/run cluster"]
fn a_planted_secret_is_found_nowhere_after_a_failure_a_retry_and_a_resume() {
    let cluster = Cluster::up_with(&[("WITHOUT", "controller scheduler")]).with_chart(&[]);
    cluster.add_agent_machine("n1");
    let (_agent, _controller) = (cluster.agent("n1", ""), cluster.controller("controller", ""));
    let applied =
        json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"stringData": {"old": "pl4nted-before"}}"#});
    cluster.api.create(
        SECRETS,
        json!({"metadata": {"name": "db", "annotations": applied}, "stringData": {"password": "pl4nted-in-k8s"}}),
    );
    cluster.write("token", "pl4nted-in-a-file\n");
    cluster.write("config/netrc", "machine 127.0.0.1 login me password pl4nted-in-netrc\n");
    cluster.shell("chmod 600 config/netrc").exits(0);
    cluster.write("config/proxy", "http://me:pl4nted-in-a-url@proxy\n");
    cluster.workflow("w", WORKFLOW);
    let (sender, requests) = mpsc::channel();
    let url = serve_requests(move |number, request| {
        sender.send(request.to_owned()).unwrap();
        (if number == 0 { 500 } else { 200 }, request.to_owned())
    });

    let is_done = AtomicBool::new(false);
    let printed = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(arguments_with_one(), [""; 0]);
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let _done = Done(&is_done);
        let planned = cluster.run(&format!("run w.yaml -p url={url} --dry-run")).exits(0);
        let killed = cluster.spawn_until_hung(&format!("run w.yaml -p url={url} --log-file log")).kill();
        let failed = cluster.run("resume w --log-file log").exits(1);
        assert_eq!(cluster.commands_on("n1"), ["work", "undo"]);
        cluster.write("mended", "");
        [planned, killed, failed, cluster.run("retry w -o json --log-file log").exits(0)]
    });
    assert_eq!(cluster.read("used"), "pl4nted-in-k8s https://me:pl4nted-in-a-file@db\n");
    let request = requests.try_iter().last().unwrap();
    assert!([PLANTED[2], "pl4nted-in-k8s", "pl4nted-in-a-file"].iter().all(|sent| request.contains(sent)));

    // The object that a person has made has it. Nothing else may repeat it.
    let spec =
        json!({"workflow": "job", "nodeSelector": {}, "params": {"then": "https://me:pl4nted-in-a-rollout@mirror"}});
    cluster.api.create(
        ROLLOUTS,
        json!({"apiVersion": "nodesaga.io/v1", "kind": "NodeRollout", "metadata": {"name": "r"}, "spec": spec}),
    );
    let status = || cluster.api.get(&format!("{ROLLOUTS}/r"))["status"].to_string();
    eventually("the rollout is refused", || status().contains("`netrc`"));

    let objects = [RUNS, "/api/v1/events", "/api/v1/nodes"].map(|path| json!(cluster.api.list(path)).to_string());
    let logs = ["log", "n1.log", "controller.log"].map(|file| cluster.read(file));
    let of_the_node = cluster.files("machines/n1").into_iter().map(|(_, text)| text);
    let printed = printed.map(|ran| ran.stdout + &ran.stderr);
    for text in objects.into_iter().chain([status()]).chain(logs).chain(of_the_node).chain(printed) {
        assert!(!has_one(&text), "{text:.2000}");
    }
    PLANTED.iter().for_each(|planted| cluster.assert_kept_from(planted));
}
