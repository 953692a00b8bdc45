//! What a run costs, counted in system calls and never in time.

use std::fs;
use std::time::Duration;

use crate::harness::{BINARY, Ran, World, eventually};

fn calls(count: usize, step: &str) -> String {
    let steps: String = (0..count).map(|id| format!("- {{id: s{id}, {step}}}\n")).collect();
    let world = World::with(&format!("steps:\n{steps}"));
    let traced = world
        .program("strace")
        .args([
            "-f",
            "-qq",
            "-e",
            "trace=fsync,fdatasync,syncfs,exit_group",
            "-o",
            "calls",
            BINARY,
            "-q",
            "run",
            "w.yaml",
        ])
        .output();
    Ran::from(traced.expect("run this with tests/testbed/run syscalls")).exits(0);
    world.read("calls")
}

fn fsyncs(count: usize, step: &str) -> usize {
    calls(count, step).matches("sync(").count()
}

#[test]
#[ignore = "needs strace: tests/testbed/run syscalls"]
fn the_disks_are_flushed_between_a_command_and_its_outcome() {
    let flushed = calls(3, "action: exec, with: {command: ['true']}");
    let after_each_command: Vec<&str> = flushed.split("exit_group(").skip(1).take(3).collect();
    assert_eq!(after_each_command.len(), 3);
    for calls in after_each_command {
        assert!(calls.rfind("syncfs").is_some_and(|flush| Some(flush) < calls.find("sync(")), "{calls}");
    }
    assert!(!calls(3, "action: exec, with: {command: ['true'], sync: false}").contains("syncfs"));
}

#[test]
#[ignore = "needs strace: tests/testbed/run syscalls"]
fn a_sequential_step_costs_one_fsync() {
    for step in ["action: set", "action: exec, with: {command: ['true']}"] {
        assert_eq!(fsyncs(110, step) - fsyncs(10, step), 100, "{step}");
    }
}

#[test]
#[ignore = "needs strace: tests/testbed/run syscalls"]
fn steps_side_by_side_share_their_fsyncs() {
    assert!(fsyncs(1000, "action: set, needs: []") < 200);
}

#[test]
fn a_waiting_runner_never_wakes() {
    let world = World::with("steps: [{id: a, action: sleep, with: {for: 1h}}, {id: b, HANG, needs: []}]");
    let runner = world.spawn_until_hung("run w.yaml");
    let switches = || -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", runner.pid().as_raw_pid())).unwrap();
        let statuses = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        statuses.map(|status| status.lines().filter(|line| line.contains("ctxt_switches")).collect()).collect()
    };
    eventually("a whole second passes without a wake-up", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(1));
        switches() == before
    });
    world.run("cancel w").exits(0);
    runner.wait().exits(243);
}
