//! Power cuts at random moments of a reset.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::super::guests::{Guest, until};
use super::super::host::HEALTHZ;

/// Steps that count, in a file that they do not sync, stand on both sides of the reset.
const WORKFLOW: &str = "name: counted
lock: node
steps:
- &count {id: before, for_each: 'range(10)', action: shell, with: {script: 'echo $N >>/var/log/count', env: {N: '{{ item }}'}}}
- {id: reset, action: workflow.call, with: {workflow: linux-node-reset, params: {healthz_stable_for: 0s}}}
- {<<: *count, id: after, for_each: 'range(10, 20)'}";

/// Cuts the power `after` the run has begun, unless it ends first. Returns the progress that has reached this
/// machine, which no power cut can change, and how long the run took.
fn run(node: &Guest, after: Option<Duration>) -> (Vec<String>, Duration) {
    until("the pod has its network", || node.holds("test -e /sys/class/net/cni0"));
    node.ok(": >/var/log/count; sync");
    let mut ssh = node.command("nodesaga run /root/counted.yaml 2>&1");
    let mut ssh = ssh.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut progress = BufReader::new(ssh.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert!(progress.next().unwrap().ends_with("of counted: started"));
    let start = Instant::now();
    if let Some(delay) = after {
        std::thread::sleep(delay);
        node.cut_power();
        // Or ssh would take half a minute to give up.
        node.boot();
    }
    let progress = progress.collect();
    ssh.wait().unwrap();
    (progress, start.elapsed())
}

pub fn cut_at_random_moments(node: &Guest, wanted: u64, mut rng: fastrand::Rng) {
    node.put("/root/counted.yaml", WORKFLOW);
    let ((_, mut whole), mut cuts) = (run(node, None), 0);
    while cuts < wanted {
        let (progress, _) = run(node, Some(whole.mul_f64(rng.f64())));
        node.ok("nodesaga wait counted --timeout 10m");
        until("healthz answers", || node.ssh(HEALTHZ).stdout == "ok");
        node.assert_healthy();

        let mut counted: Vec<u32> = node.ok("cat /var/log/count").lines().map(|line| line.parse().unwrap()).collect();
        let with_repeats = counted.len();
        counted.dedup();
        assert!(counted.iter().copied().eq(0..20) && with_repeats <= 21, "{counted:?}");
        let runs = ["counted", "linux-node-reset", "node-remove-pods", "node-remove-network"];
        let traces = runs.map(|run| node.ok(&format!("nodesaga trace {run} -o json")));
        for label in progress.iter().filter_map(|line| line.strip_suffix(": succeeded")) {
            // A reset that starts over calls a new child.
            let depth = runs.iter().position(|run| label.starts_with(&format!("{run}/"))).unwrap_or(0);
            if depth < 2 || !traces[1].contains("start_over") {
                assert_recorded_and_not_repeated(
                    &traces[depth],
                    label.trim_start_matches(&format!("{}/", runs[depth])),
                );
            }
        }
        // A reset has to deal with those itself, but this cut may have come after it.
        if !traces[1].contains("rebooted") {
            node.ssh(super::DELETE_EMPTY_CNI_RESULTS);
        }
        if traces[0].contains("rebooted") {
            cuts += 1;
            eprintln!("cut {cuts}: after `{}`", progress.last().map_or("", String::as_str));
        } else {
            whole = whole.mul_f64(0.8);
        }
    }
}

/// Its success has to be in the journal before the reboot, and only a rewind may start it again.
fn assert_recorded_and_not_repeated(trace: &str, step: &str) {
    let records: Vec<serde_json::Value> = serde_json::from_str(trace).unwrap();
    let (before, after) =
        records.split_at(records.iter().position(|record| record["event"] == "rebooted").unwrap_or(records.len()));
    let has = |records: &[serde_json::Value], event: &str| {
        records.iter().any(|record| record["step"] == step && record["event"].as_str().unwrap().ends_with(event))
    };
    let is_rewound = after
        .iter()
        .any(|record| record["to"] == "start_over" || (record["to"] == "redo" && !step.starts_with("remove_")));
    assert!(has(before, "_succeeded") && (is_rewound || !has(after, "attempt_started")), "{step}: {trace}");
}
