//! A called workflow takes the lock that it names.

use crate::harness::{World, eventually};

/// `holder` has the lock `db`, and waits for an approval. `more` are keys of the call.
fn held(more: &str) -> World {
    let world =
        World::with(&format!("steps: [{{id: call, action: workflow.call, with: {{workflow: child}}, {more}}}]"));
    world.workflow("child", "lock: db\nsteps: [{id: x, LOG, undo: {LOG}}]");
    world.workflow("holder", "lock: db\nsteps: [{id: ask, action: approve}, {id: h, LOG}]");
    world.run("run holder.yaml").exits(241);
    world
}

fn await_the_wait(world: &World) {
    // Not any line, since an earlier run's error has the same words.
    let is_the_wait = |line: &str| line.starts_with("Waiting:") && line.contains("the lock `db`, which run");
    eventually("it waits", || world.run("status w").stdout.lines().any(is_the_wait));
}

#[test]
fn it_waits_for_the_holder_over_a_crash_and_a_pause() {
    let world = held("");
    let caller = world.spawn("run w.yaml");
    await_the_wait(&world);
    caller.kill();
    let caller = world.spawn("resume w");
    await_the_wait(&world);
    world.run("pause w").exits(0);
    caller.wait().exits(241);
    let caller = world.spawn("resume w");
    await_the_wait(&world);
    world.run("approve holder").exits(0);
    caller.wait().exits(0);
    assert_eq!(world.effects(), "h x");
}

#[test]
fn a_timeout_or_a_cancel_ends_the_wait_with_nothing_to_undo() {
    let world = held("timeout: 300ms, undo: {LOG}");
    world.run("run w.yaml").exits(242).says("the lock `db`");
    world.edit("w.yaml", "300ms", "1h");
    let caller = world.spawn("run w.yaml");
    await_the_wait(&world);
    world.run("cancel w").exits(0);
    caller.wait().exits(243);
    assert_eq!(world.effects(), "");
}

#[test]
fn a_guard_has_to_hold_after_the_wait() {
    let world = held("guard: {action: file.read, with: {path: drained}}");
    world.write("drained", "");
    let caller = world.spawn("run w.yaml");
    await_the_wait(&world);
    std::fs::remove_file(world.path("drained")).unwrap();
    world.run("approve holder").exits(0);
    caller.wait().exits(1).says("guard");
    assert_eq!(world.effects(), "h");
}

#[test]
fn a_child_holds_its_lock_against_other_runs_and_other_items() {
    let world = World::with(
        "steps: [{id: call, action: workflow.call, with: {workflow: child}, for_each: [1, 2, 3], pace: {parallel: 3}}]",
    );
    world.workflow("child", "lock: db\nsteps: [{id: x, HANG}, {id: y, LOG}]");
    let caller = world.spawn_until_hung("run w.yaml");
    world.run("run child.yaml").exits(242).says("holds the lock `db`");
    caller.kill();
    world.run("resume").exits(0);
    assert_eq!(world.effects(), "x x y x y x y");
}

#[test]
fn a_lock_that_a_caller_has_is_not_waited_for_nor_is_any_at_boot() {
    let world = World::with("lock: db\nsteps: [{id: call, action: workflow.call, with: {workflow: between}}]");
    world.workflow("between", "lock: other\nsteps: [{id: call, action: workflow.call, with: {workflow: child}}]");
    world.workflow("child", "lock: db\nsteps: [{id: x, LOG}]");
    world.run("run w.yaml").exits(0);

    let world = held("");
    world.run(&format!("boot --with {}", world.path("w.yaml").display())).exits(0);
    assert!(world.read("effects") == "x\n");
}

#[test]
fn its_undo_waits_for_the_lock_past_the_timeout_of_the_call() {
    let world = held("timeout: 3s");
    world.run("cancel holder").exits(0);
    world.edit("w.yaml", "3s}]", "3s}, {id: ask, action: approve}]");
    world.run("run w.yaml").exits(241);
    world.run("run holder.yaml").exits(241);
    let caller = world.spawn("cancel w");
    await_the_wait(&world);
    std::thread::sleep(std::time::Duration::from_secs(3));
    world.run("approve holder").exits(0);
    caller.wait().exits(0);
    assert_eq!(world.effects(), "x h x.undo");
}
