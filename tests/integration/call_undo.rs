//! A child that has succeeded is undone along with its caller.

use crate::harness::{World, step};

const CHILD: &str = "steps: [{id: x, LOG, undo: {LOG}}, {id: y, LOG, undo: {LOG}}]\nfinally: [{id: f, LOG}]";

/// `more` are keys of the call.
fn failing_after(child: &str, more: &str) -> World {
    let world = World::with(&format!(
        "steps:
- {{id: before, LOG, undo: {{LOG}}}}
- {{id: call, action: workflow.call, with: {{workflow: child}}, {more}}}
- {{id: last, action: exec, with: {{command: [test, -e, mended]}}}}"
    ));
    world.workflow("child", child);
    world
}

#[test]
fn it_is_undone_in_its_place_and_done_again_by_a_retry() {
    let world = failing_after(CHILD, "");
    let status = world.run("run w.yaml -o json").exits(1).json();
    assert_eq!(world.effects(), "before x y f y.undo x.undo f before.undo");
    assert_eq!([&step(&status, "call")["state"], &world.status("child")["state"]], ["undone", "cancelled"]);
    world.run("trace child").says("its caller is being undone");
    world.run("retry child").exits(2).says(&format!("retry run {}", status["short_id"].as_str().unwrap()));
    world.write("effects", "");
    world.write("mended", "");
    world.run("retry w").exits(0);
    assert_eq!(world.effects(), "before x y f");
}

#[test]
fn an_undo_of_the_call_or_an_irreversible_step_keeps_it() {
    let passing = "steps: [{id: x, LOG, undo: {LOG}}, {id: y, LOG, irreversible: true, undo: {LOG}}]";
    let cases = [
        (CHILD, "undo: {LOG}", "before x y f call.undo before.undo"),
        (CHILD, "undo: []", "before x y f before.undo"),
        (CHILD, "irreversible: true", "before x y f"),
        (passing, "", "before x y before.undo"),
        ("steps: [{id: x, LOG, done_if: ['true'], undo: {LOG}}]\nfinally: [{id: f, LOG}]", "", "before f before.undo"),
    ];
    for (child, more, effects) in cases {
        let world = failing_after(child, more);
        world.run("run w.yaml").exits(1);
        assert_eq!((world.effects().as_str(), world.status("child")["state"].as_str()), (effects, Some("succeeded")));
    }
}

#[test]
fn items_grandchildren_and_a_child_whose_until_is_false_are_undone() {
    let world =
        failing_after("steps: [{id: c, action: workflow.call, with: {workflow: grandchild}}]", "for_each: [1, 2]");
    world.workflow("grandchild", "steps: [{id: x, LOG, undo: {LOG}}]");
    world.run("run w.yaml").exits(1);
    assert_eq!(world.effects(), "before x x x.undo x.undo before.undo");

    let world = failing_after(CHILD, "until: 'false', retry: {attempts: 2, delay: 0s}");
    world.run("run w.yaml").exits(1);
    assert_eq!(world.effects(), "before x y f x y f y.undo x.undo f y.undo x.undo f before.undo");
}

#[test]
fn its_failed_undo_stops_its_caller_s() {
    let world = failing_after("steps: [{id: x, LOG, undo: {BREAK}}]", "");
    world.run("run w.yaml").exits(246).says("of child): `false` exited with 1; it was undoing: step last: ");
    assert_eq!(world.effects(), "before x");
}

#[test]
fn it_is_undone_wherever_the_runner_dies() {
    for boundary in 1.. {
        let world = failing_after("steps: [{id: x, LOG, undo: {LOG}}]", "");
        let status = world
            .command("run w.yaml")
            .env("NODESAGA_CRASH_AT_BOUNDARY", boundary.to_string())
            .output()
            .unwrap()
            .status;
        if status.code().is_some() {
            assert!(boundary > 20);
            break;
        }
        if boundary % 2 == 0 {
            world.reboot();
        }
        world.run(if world.runs().is_empty() { "run w.yaml" } else { "resume" });
        world.run("wait w").exits(1);
        let effects = world.effects();
        let mut effects: Vec<&str> = effects.split(' ').collect();
        effects.dedup();
        assert_eq!(effects, ["before", "x", "x.undo", "before.undo"], "at boundary {boundary}");
    }
}

#[test]
fn it_is_undone_on_another_machine_over_a_lost_connection() {
    let world = failing_after(CHILD, "");
    world.edit("w.yaml", "workflow: child", "workflow: child, node: n1");
    world.edit("w.yaml", "[test, -e, mended]", "[sh, -c, 'touch away; false']");
    world.write("node/config/workflows/child.yaml", world.read("child.yaml"));
    world.stand_in_ssh("--state-dir node/state --config-dir node/config");
    let caller = world.spawn("run w.yaml");
    crate::harness::eventually("it waits for the node", || world.run("status w").stdout.contains("Connection refused"));
    caller.kill();
    std::fs::remove_file(world.path("away")).unwrap();
    world.run("resume").exits(1);
    assert_eq!(world.effects(), "before x y f y.undo x.undo f before.undo");
}

#[test]
fn a_step_that_is_always_undone_outlasts_a_failed_undo_and_an_irreversible_step() {
    let cases = [
        ("{id: c, LOG, undo: {BREAK}}", 246),
        ("{id: c, action: workflow.call, with: {workflow: child}}", 246),
        ("{id: c, LOG, irreversible: true}", 1),
    ];
    for (step_c, code) in cases {
        let world = World::with(&format!(
            "steps: [{{id: a, LOG, undo: {{LOG}}, always_undo: true}}, {{id: b, LOG, undo: {{LOG}}}}, {step_c}, {{id: d, BREAK}}]"
        ));
        world.workflow("child", "steps: [{id: c, LOG, undo: {BREAK}}, {id: x, BREAK}]");
        let status = world.run("run w.yaml -o json").exits(code).json();
        assert_eq!(world.effects(), "a b c a.undo", "{step_c}");
        assert_eq!(["a", "b"].map(|id| &step(&status, id)["state"]), ["undone", "succeeded"]);
    }
}
