//! Crashes, signals and reboots, on the real host.

use rustix::process::Signal;

use crate::harness::{BINARY, Background, World, eventually, is_alive, step};

#[test]
fn a_resumed_run_keeps_the_definition_and_the_folder_that_it_began_with() {
    let world = World::with("steps: [{id: a, LOG}, {id: b, HANG}, {id: c, LOG}]");
    world.spawn_until_hung("run w.yaml").kill();
    let status = world.status("w");
    assert_eq!(
        [&status["state"], &step(&status, "b")["state"], &step(&status, "c")["state"]],
        ["interrupted", "interrupted", "pending"]
    );
    assert!(is_alive(&world.read("hung")));
    world.write("w.yaml", "rubbish");
    assert!(world.command("resume").current_dir("/").output().unwrap().status.success());
    assert_eq!(world.effects(), "a b b c");
    assert!(!is_alive(&world.read("hung")));
}

#[test]
fn an_orphan_is_found_even_without_its_environment() {
    let script = "[ -e hung ] || { echo $$ >pid; /bin/mv pid hung; exec /bin/sleep 100; }";
    let world = World::with(&format!(
        "steps: [{{id: a, action: exec, with: {{command: [env, -i, /bin/sh, -c, '{script}']}}}}]"
    ));
    world.spawn_until_hung("run w.yaml").kill();
    world.run("resume").exits(0);
    assert!(!is_alive(&world.read("hung")));
}

#[test]
fn a_command_that_may_not_be_killed_outlives_its_runner_and_is_waited_for() {
    let script = "sleep 1000 & echo start >>effects; touch hung; until [ -e go ]; do echo tick; sleep 0.02; done; seq 99999; echo end >>effects";
    let world = World::with(&format!(
        "steps: [{{id: a, action: shell, timeout: 1ms, with: {{script: '{script}', killable: false}}}}]"
    ));
    world.spawn_until_hung("run w.yaml").kill();
    let resumed = world.spawn("resume");
    eventually("it is being resumed", || world.status("w")["state"] == "running");
    world.write("go", "");
    resumed.wait().exits(0);
    assert_eq!(world.effects(), "start end start end");
}

#[test]
fn a_terminating_signal_leaves_the_run_interrupted() {
    for signal in [Signal::TERM, Signal::HUP] {
        let world = World::with("steps: [{id: a, HANG, undo: {LOG}}]\nfinally: [{id: f, LOG}]");
        // The tests may be running under nohup, which nodesaga would respect.
        let runner = Background::spawn(world.program("env").args(["--default-signal=HUP", BINARY, "run", "w.yaml"]));
        eventually("the step has started", || world.path("hung").exists());
        runner.signal(signal).exits(143);
        assert!(!is_alive(&world.read("hung")));
        assert_eq!(world.status("w")["state"], "interrupted");
        world.run("resume").exits(0);
        assert_eq!(world.effects(), "a a f");
    }
}

#[test]
fn ctrl_c_pauses_until_the_run_is_asked_for() {
    let world = World::with("steps: [{id: a, HANG}]");
    world.spawn_until_hung("run w.yaml").signal(Signal::INT).exits(130).says("Next: nodesaga resume");
    world.run("resume").exits(0);
    world.run("boot").exits(0);
    assert_eq!(world.status("w")["state"], "paused");
    world.run("resume w").exits(0);
    assert_eq!(world.effects(), "a a");
}

#[test]
fn a_step_that_kills_its_runner_every_time_fails_the_run() {
    let world = World::with(
        "max_interruptions: 2\nsteps: [{id: a, action: shell, with: {script: 'kill -KILL $PPID'}, undo: {LOG}}]",
    );
    let codes = ["run w.yaml", "resume", "resume"].map(|command| world.run(command).code);
    assert_eq!((codes, world.effects().as_str()), ([None, None, Some(245)], "a.undo"));
}

#[test]
fn a_sleep_is_a_deadline_that_outlives_its_runner() {
    let world = World::with("steps: [{id: a, action: sleep, with: {for: 1s}}, {id: b, LOG}]");
    let runner = world.spawn("run w.yaml");
    eventually("it sleeps", || world.run("trace w").stdout.contains("sleeping 1s"));
    runner.kill();
    world.reboot();
    world.run("resume").exits(0);
    let status = world.status("w");
    assert_eq!((&step(&status, "a")["attempts"], world.effects().as_str()), (&1.into(), "b"));
    assert!(step(&status, "a")["duration_ms"].as_u64().unwrap() >= 990);
}

#[test]
fn host_reboot_ends_only_on_another_boot() {
    let world = World::with(
        "steps:
- {id: a, LOG, after_reboot: redo}
- {id: r, action: host.reboot, with: {command: [sh, -c, 'echo reboot >>effects']}}
- {id: b, LOG}",
    );
    world.run("run w.yaml").exits(240);
    let before = world.run("trace w").stdout;
    world.run("resume").exits(240);
    assert_eq!((world.status("w")["state"].as_str(), world.run("trace w").stdout), (Some("waiting"), before));
    world.reboot();
    world.run("boot").exits(0);
    assert_eq!(world.effects(), "a reboot b");
    assert_eq!(step(&world.status("w"), "r")["output"]["boot_id_after"], "first+");
}

#[test]
fn a_reboot_that_never_comes_is_a_failed_attempt() {
    let world = World::with("steps: [{id: r, action: host.reboot, with: {command: ['true']}, timeout: 1s}]");
    world.run("run w.yaml");
    eventually("the deadline has passed", || world.run("resume w").code != Some(240));
    world.run("wait w").exits(1).says("the host did not reboot");
}

#[test]
fn host_reboot_refuses_unless_something_would_resume_the_run() {
    let world = World::sandbox();
    world.workflow("w", "steps: [{id: r, action: host.reboot}]");
    world.run("run w.yaml").exits(1).says("nodesaga install");
    world.run("install").exits(0);
    world.run("run w.yaml").exits(240);
    world.run("boot").exits(0);
    assert_eq!(world.read("box/history.log"), "install\nreboot\n");
}

#[test]
fn a_run_found_too_late_is_paused_for_a_person() {
    let world = World::with("resume_within: 1ms\nsteps: [{id: a, HANG}]");
    world.spawn_until_hung("run w.yaml").kill();
    world.run("resume").exits(241);
    world.run("run w.yaml").exits(241);
    assert_eq!((world.status("w")["state"].as_str(), world.effects().as_str()), (Some("paused"), "a"));
    world.run("resume w").exits(0);
}

#[test]
fn a_cloned_machine_resumes_only_by_force() {
    let world = World::with("steps: [{id: a, HANG}]");
    world.spawn_until_hung("run w.yaml").kill();
    world.sql("UPDATE runs SET machine_id = 'another'");
    for command in ["resume", "resume w", "run w.yaml", "cancel w", "boot"] {
        world.run(command).exits(2).says("--force");
    }
    world.run("resume w --force").exits(0);
    assert_eq!(world.effects(), "a a");
}
