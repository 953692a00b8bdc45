//! The wall clock jumps by years, for nodesaga alone.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Background, World, eventually, step};

/// Its wall clock is what `FAKETIME` says, or else the file `clock` at each moment.
pub fn faked(command: &mut Command) -> &mut Command {
    let library = std::env::var_os("NODESAGA_LIBFAKETIME").expect("run this with tests/testbed/run");
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", "clock").env("FAKETIME_NO_CACHE", "1")
}

fn set_clock(world: &World, offset: &str) {
    world.write("clock.new", offset);
    std::fs::rename(world.path("clock.new"), world.path("clock")).unwrap();
}

fn spawn(world: &World, arguments: &str) -> Background {
    Background::spawn(faked(&mut world.command(arguments)).env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
}

fn year(time: &Value) -> i32 {
    time.as_str().unwrap()[..4].parse().unwrap()
}

#[test]
#[ignore = "needs libfaketime: tests/testbed/run faults"]
fn a_jump_neither_ends_a_wait_nor_makes_it_longer() {
    let workflow = "resume_within: 1h
steps:
- {id: nap, action: sleep, with: {for: 2s}}
- {id: flaky, needs: [], action: shell, with: {script: '[ $NODESAGA_ATTEMPT = 2 ]'}, retry: {attempts: 2, delay: 2s}}
- {id: slow, needs: [], action: exec, with: {command: [sleep, '2']}, timeout: 1h}";
    for (offset, is_killed) in [("+30y", false), ("-30y", false), ("+30y", true), ("-30y", true)] {
        let world = World::with(workflow);
        set_clock(&world, "+0");
        let mut runner = spawn(&world, "run w.yaml");
        eventually("it waits", || world.run("trace w -o json").stdout.contains("retry_in_ms"));
        set_clock(&world, offset);
        if is_killed {
            std::mem::replace(&mut runner, spawn(&world, "list")).kill();
            runner = spawn(&world, "resume");
        }
        eventually("it has ended", || runner.has_exited());
        runner.wait().exits(0);
        let status = world.status("w");
        assert!(year(&status["ended"]).abs_diff(year(&status["started"])) >= 29, "{status}");
        assert!(["nap", "flaky"].iter().all(|id| step(&status, id)["duration_ms"].as_u64() >= Some(1990)), "{status}");
    }
}

#[test]
#[ignore = "needs libfaketime: tests/testbed/run faults"]
fn a_boot_into_the_past_makes_no_sleep_longer() {
    let world = World::with("steps: [{id: a, action: sleep, with: {for: 2s}}, {id: b, LOG}]");
    let runner = world.spawn("run w.yaml");
    eventually("it sleeps", || world.run("trace w").stdout.contains("sleeping 2s"));
    runner.kill();
    world.reboot();
    set_clock(&world, "-50y");
    let mut booted = spawn(&world, "boot");
    eventually("it has ended", || booted.has_exited());
    booted.wait().exits(0);
    assert_eq!(world.effects(), "b");
}

#[test]
#[ignore = "needs libfaketime: tests/testbed/run faults"]
fn the_order_of_runs_and_their_keys_outlast_a_clock_that_is_put_right() {
    let world = World::with("lock: node\nsteps: [{id: a, LOG}]");
    world.workflow("flaky", "lock: node\nsteps: [{id: b, action: exec, with: {command: [test, -e, go]}}]");
    for offset in ["-50y", "+30y"] {
        set_clock(&world, offset);
        spawn(&world, &format!("run w.yaml --key={offset}")).wait().exits(0);
    }
    world.run("run flaky.yaml").exits(1);
    assert_eq!(world.status("last")["workflow"], "flaky");
    world.write("go", "");
    world.run("retry last").exits(0);
    world.run("run w.yaml --key=-50y").exits(0);
    assert_eq!((world.effects().as_str(), world.runs().len()), ("a a", 3));
}
