//! `guard`: checks that are made inside the attempt that they protect.

use crate::harness::{World, step};

const GUARDED: &str = "steps:
- {id: first, LOG, undo: {LOG}}
- {id: last, HANG, irreversible: true, undo: {LOG}, guard: [{action: file.read, with: {path: permit}}]}";

#[test]
fn a_step_that_its_guard_refuses_has_not_begun() {
    let world = World::with(GUARDED);
    world.run("run w.yaml").exits(1).says("step last: guard: cannot read");
    assert_eq!(world.effects(), "first first.undo");
}

#[test]
fn a_guard_is_asked_again_after_a_crash_and_the_step_may_then_have_acted() {
    let world = World::with(GUARDED);
    world.write("permit", "");
    world.spawn_until_hung("run w.yaml").kill();
    std::fs::remove_file(world.path("permit")).unwrap();
    world.run("resume").exits(1).says("guard: cannot read");
    assert_eq!(world.effects(), "first last last.undo");
    assert_eq!(step(&world.status("last"), "first")["state"], "succeeded");
}

#[test]
fn a_guard_only_reads_and_is_checked_like_a_step() {
    let refused =
        |guard: &str| World::with(&format!("steps:\n- {{id: a, LOG, guard: {guard}}}")).run("validate w.yaml").exits(2);
    refused("{action: exec, with: {command: ['true']}}").says("w.yaml:3").says("`exec` does more than read");
    refused("{action: file.raed}").says("file.read");
    refused("{action: assert, with: {that: params.typo}}").says("guard").says("typo");
}
