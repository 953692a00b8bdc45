//! `boot` and the per-boot workflows.

use crate::harness::{World, eventually};

fn with_per_boot(workflow: &str) -> World {
    let world = World::new();
    world.workflow("config/workflows/each", workflow);
    world.edit("config/workflows/each.yaml", "config/workflows/", "");
    world.write("config/on-boot", "# comment\r\neach\r\n");
    world
}

#[test]
fn per_boot_workflows_run_first_whoever_holds_their_lock() {
    let world = with_per_boot("lock: node\nsteps: [{id: each, LOG}]");
    world.workflow("w", "lock: node\nsteps: [{id: a, HANG}, {id: b, BREAK}]");
    world.spawn_until_hung("run w.yaml").kill();
    world.reboot();
    world.run("boot").exits(0);
    assert_eq!((world.effects().as_str(), world.status("w")["state"].as_str()), ("a each a", Some("failed")));
    world.run("resume").exits(0);
    assert_eq!(world.effects(), "a each a", "resume never starts a run");
}

#[test]
fn resume_makes_up_once_for_a_boot_that_dies_at_any_boundary() {
    for boundary in 1.. {
        let world = with_per_boot("steps: [{id: each, action: set}]");
        world.workflow("config/workflows/first", "steps: [{id: first, action: set}]");
        world.edit("config/workflows/first.yaml", "config/workflows/", "");
        world.run("run each").exits(0);
        world.reboot();
        let boot = world.command("boot --with first").env("NODESAGA_CRASH_AT_BOUNDARY", boundary.to_string()).output();
        (0..2).for_each(|_| drop(world.run("resume").exits(0)));
        let runs: Vec<_> =
            world.runs().iter().map(|run| format!("{} {}", run["workflow"], run["state"]).replace('"', "")).collect();
        assert_eq!(runs, ["each succeeded", "first succeeded", "each succeeded"], "boundary {boundary}");
        if boot.unwrap().status.success() {
            return;
        }
    }
}

#[test]
fn boot_resumes_an_unfinished_per_boot_run_even_a_child() {
    let world = with_per_boot("steps: [{id: x, LOG}, {id: y, HANG}]");
    world.workflow("w", "steps: [{id: call, action: workflow.call, with: {workflow: each}}, {id: after, LOG}]");
    world.spawn_until_hung("run w.yaml").kill();
    world.reboot();
    world.run("boot").exits(0);
    assert_eq!((world.effects().as_str(), world.runs().len()), ("x y y after", 2));
}

#[test]
fn boot_starts_afresh_if_the_resumed_run_fails() {
    let world = with_per_boot("steps: [{id: x, HANG, on_interrupt: fail}]");
    world.spawn_until_hung("run each").kill();
    world.reboot();
    let waiter = world.spawn("wait each --this-boot");
    world.run("boot").exits(0);
    waiter.wait().exits(0);
    assert_eq!(
        world.runs().iter().map(|run| run["state"].as_str().unwrap()).collect::<Vec<_>>(),
        ["succeeded", "failed"]
    );
}

#[test]
fn boot_waits_for_a_live_runner_and_resume_waits_for_boot() {
    let world = with_per_boot(
        "steps: [{id: a, action: shell, with: {script: 'echo a >>effects; until [ -e go ]; do sleep 0.02; done'}}]",
    );
    let runner = world.spawn("run each");
    eventually("the step has started", || world.effects() == "a");
    let boot = world.spawn("boot");
    let verdict_lock = format!("state/runs/{}/verdict.lock", world.status("each")["id"].as_str().unwrap());
    eventually("boot waits", || world.path(&verdict_lock).exists());
    let mut resume = world.spawn("resume");
    assert_eq!(world.status("each")["state"], "running");
    assert!(!resume.has_exited());
    world.write("go", "");
    [runner, boot, resume].into_iter().for_each(|process| drop(process.wait().exits(0)));
    assert_eq!(world.effects(), "a");
}

#[test]
fn this_boot_never_takes_an_earlier_result() {
    let world = with_per_boot("steps: [{id: a, BREAK, exit_code: ERR_KUBELET_START_FAIL}]");
    world.run("boot").exits(34);
    world.reboot();
    world.run("wait each").exits(34);
    world.run("wait each --this-boot --timeout 50ms").exits(241);
    let waiter = world.spawn("wait each --this-boot --result-file result");
    world.run("boot").exits(34);
    waiter.wait().exits(34);
    assert!(world.read("result").starts_with("ExitCode: |34|"));
}

#[test]
fn install_runs_nothing_and_boot_uses_its_parameters() {
    let world = World::sandbox();
    world.workflow(
        "w",
        "params: {v: {type: version}}\nsteps: [{id: a, action: exec, with: {command: [use, '{{ params.v }}']}}]",
    );
    world.run("install --on-boot w.yaml").exits(2).says("parameter `v` is required");
    assert!(!world.path("box/config").exists());
    world.run("install --on-boot w.yaml -p v=1.30").exits(0);
    world.run("install --on-boot w").exits(0);
    assert_eq!((world.read("box/config/on-boot").as_str(), world.runs().len()), ("w\n", 0));
    world.run("boot").exits(0);
    world.run("uninstall --on-boot w").exits(0);
    world.run("boot").exits(0);
    world.run("uninstall").exits(0);
    assert_eq!(world.read("box/history.log"), "install\ninstall\nrun use 1.30\nuninstall\n");
}

#[test]
fn one_long_run_does_not_hold_up_the_others() {
    let world = World::with("steps: [{id: a, HANG}]");
    world.workflow("slow", "steps: [{id: a, action: sleep, with: {for: 1h}}]");
    let sleeper = world.spawn("run slow.yaml");
    eventually("it sleeps", || world.run("trace slow").stdout.contains("sleeping"));
    sleeper.kill();
    world.spawn_until_hung("run w.yaml").kill();
    let boot = world.spawn("boot");
    world.run("wait w --timeout 1m").exits(0);
    world.run("cancel slow").exits(0);
    boot.wait().exits(243);
}

#[test]
fn a_per_boot_workflow_that_reboots_and_then_fails_is_no_boot_loop() {
    let world = with_per_boot("steps: [{id: r, action: host.reboot, with: {command: ['true']}}, {id: b, BREAK}]");
    world.run("boot").exits(240);
    world.reboot();
    world.run("boot").exits(1);
}
