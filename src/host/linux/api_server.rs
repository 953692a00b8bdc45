//! Keeps a kube-apiserver from holding up a reboot.
//!
//! At its first SIGTERM it takes no more requests, and then waits a minute for watches that never end. At a second it
//! exits at once. So it gets the first one here, and systemd's is the second.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tokio::time::{Instant, sleep};

use super::tree::pids;
use crate::engine::Failure;

/// For the requests that it has begun.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// With these, its owner has planned its shutdown, as for a load balancer, or it holds audit events until it has ended well.
const NEEDS_ITS_TIME: [&str; 4] = ["--shutdown-", "--openshift-config", "--audit-webhook-", "--audit-log-mode"];

fn is_to_be_hurried(name: &str, cgroup: &str, command_line: &str) -> bool {
    let needs_its_time = NEEDS_ITS_TIME.iter().any(|flag| command_line.contains(flag));
    name.trim_end() == "kube-apiserver" && cgroup.contains("kubepods") && !needs_its_time
}

fn terminate(among: impl Iterator<Item = i32>) -> Vec<i32> {
    let is_server = |pid: &i32| {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        is_to_be_hurried(&read("comm"), &read("cgroup"), &read("cmdline"))
    };
    let is_told = |&pid: &i32| Pid::from_raw(pid).is_some_and(|pid| kill_process(pid, Signal::TERM).is_ok());
    among.filter(is_server).filter(is_told).collect()
}

/// Begins the shutdown of each such server, and then asks for the reboot.
pub async fn hurry_for(reboot: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let (told, deadline) = (terminate(pids()), Instant::now() + GRACE);
    let is_alive = |&pid: &i32| Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid).is_ok());
    // The kubelet would soon start one again that has exited.
    while Instant::now() < deadline && told.iter().any(is_alive) {
        sleep(LOOK_INTERVAL).await;
    }
    // It serves nothing any more, and the kubelet starts another only once it has gone.
    reboot.await.inspect_err(|_| drop(terminate(told.into_iter())))
}

#[test]
fn only_a_pod_with_the_default_shutdown_is_hurried() {
    let in_a_pod = "0::/kubepods.slice/kubepods-burstable.slice/cri-containerd-1.scope\n";
    assert!(is_to_be_hurried("kube-apiserver\n", in_a_pod, "kube-apiserver\0--secure-port=6443\0"));
    assert!(!is_to_be_hurried("kube-apiserver\n", in_a_pod, "kube-apiserver\0--shutdown-delay-duration=70s\0"));
    assert!(!is_to_be_hurried("kube-apiserver\n", in_a_pod, "kube-apiserver\0--audit-webhook-config-file=a\0"));
    assert!(!is_to_be_hurried("kube-apiserver\n", "0::/user.slice\n", "") && !is_to_be_hurried("etcd\n", in_a_pod, ""));
}
