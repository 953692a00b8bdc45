//! `pause`, `retry`, `skip` and `--detach`.

use serde_json::json;

use crate::harness::{World, eventually, is_alive, step};

/// Logs, and fails unless the file `mended` is there.
const FRAIL: &str = r#"action: shell, with: {script: 'echo "$NODESAGA_STEP" >>effects; [ -e mended ]'}"#;
const GATED: &str =
    "action: shell, with: {script: 'touch hung; until [ -e go ]; do sleep 0.02; done; echo gated >>effects'}";

#[test]
fn a_pause_lets_the_attempt_finish_in_a_child_too_and_holds_until_a_person_resumes() {
    let world = World::with("steps: [{id: call, action: workflow.call, with: {workflow: child}}, {id: after, LOG}]");
    world.workflow("child", &format!("steps: [{{id: x, {GATED}}}, {{id: y, LOG}}]"));
    let runner = world.spawn_until_hung("run w.yaml");
    world.run("pause child --reason lunch").exits(0);
    world.write("go", "");
    runner.wait().exits(241).says("(lunch)");
    world.run("resume").exits(0);
    world.run("run w.yaml").exits(241);
    assert_eq!((world.status("w")["state"].as_str(), world.effects().as_str()), (Some("paused"), "gated"));
    assert_eq!(world.status("child")["state"], "paused");
    world.run("resume w").exits(0);
    assert_eq!(world.effects(), "gated y after");
}

#[test]
fn pausing_a_stopped_run_runs_nothing() {
    let world = World::with("steps: [{id: a, HANG}]");
    world.spawn_until_hung("run w.yaml").kill();
    for _ in 0..2 {
        world.run("pause w").exits(0);
    }
    world.run("boot").exits(0);
    assert_eq!((world.status("w")["state"].as_str(), world.effects().as_str()), (Some("paused"), "a"));
}

#[test]
fn a_retry_begins_at_the_failed_step_or_at_the_first_that_was_undone() {
    let world = World::with(&format!(
        "steps: [{{id: a, LOG}}, {{id: b, LOG, undo: {{LOG}}}}, {{id: c, LOG}}, {{id: d, {FRAIL}}}]\nfinally: [{{id: f, LOG}}]"
    ));
    world.run("run w.yaml").exits(1);
    world.run("retry w").exits(1);
    world.write("mended", "");
    world.run("retry w --reason mended").exits(0).says("(mended)");
    assert_eq!(world.effects(), "a b c d b.undo f b c d b.undo f b c d f");
    assert_eq!((world.runs().len(), &world.runs()[0]["state"]), (1, &json!("succeeded")));
    world.run("retry w").exits(2).says("it has succeeded");
}

#[test]
fn a_retry_takes_new_parameters_and_only_the_items_that_are_left() {
    let world = World::with(
        "params: {bad: {type: string, default: b}}
steps:
- id: each
  for_each: [a, b, c]
  action: shell
  with: {script: 'echo $I >>effects; [ $I != $BAD ]', env: {I: '{{ item }}', BAD: '{{ params.bad }}'}}",
    );
    world.run("run w.yaml").exits(1);
    world.run("retry w -p bda=x").exits(2).says("did you mean `bad`?");
    world.run("retry w -p bad=none").exits(0);
    assert_eq!((world.effects().as_str(), &world.status("w")["params"]), ("a b b c", &json!({"bad": "none"})));
}

#[test]
fn a_retry_is_refused_once_another_run_has_had_the_lock() {
    let world = World::with("lock: node\nsteps: [{id: a, BREAK}]");
    world.workflow("other", "lock: node\nsteps: [{id: a, action: set}]");
    world.run("run w.yaml").exits(1);
    world.run("run other.yaml").exits(0);
    world.run("retry w").exits(242).says("has had the lock `node` since");
    assert_eq!(world.status("w")["state"], "failed");
}

#[test]
fn a_retried_reset_starts_over_since_its_kubelet_has_run_again() {
    let world = World::sandbox();
    world.run("reset --yes -p healthz_stable_for=0s -p cni_state=/").exits(112);
    world.run("retry last -p cni_state=/var/lib/cni").exits(0);
    assert_eq!(world.node()["things"], json!({"cni-links": 1, "pods": 1}));
}

#[test]
fn skip_ends_a_running_step_and_passes_over_a_later_one() {
    let world = World::with(
        "steps:
- {id: a, HANG, on_interrupt: fail}
- {id: b, LOG}
- {id: c, action: sleep, with: {for: 1h}}
- {id: d, action: workflow.call, with: {workflow: child}}
- {id: e, LOG}",
    );
    world.workflow("child", "steps: [{id: x, action: approve, undo: {LOG}}]");
    let runner = world.spawn_until_hung("run w.yaml");
    world.run("skip w bb").exits(2).says("did you mean `b`?");
    world.run("skip w b").exits(0);
    world.run("skip w a --reason stuck").exits(0);
    eventually("it sleeps", || world.run("trace w").stdout.contains("sleeping"));
    assert!(!is_alive(&world.read("hung")));
    world.run("skip w a").exits(2).says("has already ended");
    world.run("skip w c").exits(0);
    runner.wait().exits(241);
    world.run("skip w d").exits(0);
    let status = world.status("w");
    assert!(["a", "b", "c", "d"].iter().all(|id| step(&status, id)["state"] == "skipped"), "{status:#}");
    assert_eq!(world.effects(), "a x.undo e");
}

#[test]
fn skipping_the_failed_step_of_an_ended_run_goes_on_after_it() {
    let world = World::with(&format!("steps: [{{id: a, LOG}}, {{id: b, {FRAIL}}}, {{id: c, LOG}}]"));
    world.run("run w.yaml").exits(1);
    world.run("skip w a").exits(2).says("has already ended");
    assert_eq!(world.status("w")["state"], "failed");
    world.run("skip w b").exits(0);
    assert_eq!(world.effects(), "a b c");
}

#[test]
fn a_detached_run_goes_on_after_the_command_has_returned() {
    let world = World::with(&format!("steps: [{{id: a, {GATED}}}]"));
    let started = world.run("run w.yaml --detach --key k -o json").exits(0).json();
    assert_eq!(started["state"], "running");
    assert_eq!(world.run("run w.yaml --detach --key k -o json").exits(0).json()["id"], started["id"]);
    world.run("run w.yaml --detach").exits(242);
    world.write("go", "");
    world.run("wait w").exits(0);
    assert_eq!(world.effects(), "gated");
}

#[test]
fn a_skip_holds_over_later_retries_and_does_not_apply_to_an_ended_run_s_undo() {
    let world = World::with(&format!(
        "steps: [{{id: a, LOG, undo: {{id: ua, LOG}}}}, {{id: b, {FRAIL}}}, {{id: c, {FRAIL}}}]\nfinally: [{{id: f, action: set}}]"
    ));
    world.run("run w.yaml").exits(1);
    for step in ["ua", "f"] {
        world.run(&format!("skip w {step}")).exits(2).says("the run has ended");
    }
    world.run("skip w b").exits(1);
    world.run("skip w c").exits(0);
    assert_eq!(world.effects(), "a b ua a c ua a");
}

#[test]
fn work_that_was_undone_is_asked_for_under_a_new_key() {
    let key = "action: shell, with: {script: 'echo $NODESAGA_IDEMPOTENCY_KEY >>effects; [ $NODESAGA_STEP != b ]'}";
    let world = World::with(&format!("steps: [{{id: a, {key}, undo: {{{key}}}}}, {{id: b, {key}}}]"));
    world.run("run w.yaml").exits(1);
    world.run("retry w").exits(1);
    let effects = world.effects();
    let keys: Vec<&str> = effects.split(' ').collect();
    assert_eq!([0, 1, 2].map(|step| keys[step] == keys[step + 3]), [false, true, false]);
}

#[test]
fn a_retry_refuses_a_parameter_that_a_settled_step_has_gone_by() {
    let world = World::with(
        "params: {drain: {type: bool, default: false}, list: {type: list, default: [x]}}
steps: [{id: a, LOG, when: params.drain}, {id: b, BREAK, for_each: params.list}]",
    );
    world.run("run w.yaml").exits(1);
    world.run("retry w -p drain=true").exits(2).says("step a has already gone by the old value of `drain`");
    world.run("retry w -p list=y").exits(2).says("step b");
    world.run("retry w -p drain=false").exits(1);
}

#[test]
fn a_pause_can_be_lifted_while_its_runner_still_waits_for_an_attempt() {
    for lift in ["resume w", "skip w b"] {
        let world = World::with(&format!("steps: [{{id: a, {GATED}}}, {{id: b, action: set}}]"));
        let runner = world.spawn_until_hung("run w.yaml");
        world.run("pause w").exits(0);
        world.run(lift).exits(0);
        assert_eq!(world.run("status w").stdout.contains("to be skipped"), lift.starts_with("skip"));
        world.write("go", "");
        runner.wait().exits(0);
    }
}

#[test]
fn a_retry_does_not_write_over_what_has_been_mended_by_hand() {
    let workflow = "steps:
- {id: read, action: file.read, with: {path: conf}}
- {id: made, action: set, with: {text: '{{ steps.read.output.content | upper }}'}}
- {id: write, action: file.write, with: {path: conf, content: '{{ steps.made.output.text }}'}, undo: {LOG}}
- {id: check, action: exec, with: {command: [grep, MENDED, conf]}}";
    let world = World::with(workflow);
    world.write("conf", "broken");
    world.run("run w.yaml").exits(1);
    world.write("conf", "mended");
    world.edit("w.yaml", "grep", "egrep");
    world.run("retry w").exits(0).says("has been edited");
    assert_eq!(world.read("conf"), "MENDED");

    // A write that stays has gone by what was read.
    let world = World::with(&workflow.replace(", undo: {LOG}", ""));
    world.write("conf", "broken");
    world.run("run w.yaml").exits(1);
    world.write("conf", "MENDED");
    assert_eq!(step(&world.run("retry w -o json").exits(0).json(), "read")["attempts"], 1);
}
