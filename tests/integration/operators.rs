//! `cancel`, `approve`, and the commands that only read.

use serde_json::json;

use crate::harness::{BINARY, Background, World, is_alive, step};

const SAGA: &str = "
steps: [{id: a, LOG, undo: {LOG}}, {id: b, HANG, undo: {LOG}}, {id: c, LOG}]
finally: [{id: f, action: shell, with: {script: 'echo $O >>effects', env: {O: '{{ run.outcome }}'}}}]";

#[test]
fn a_live_runner_obeys_a_cancel() {
    let world = World::with(SAGA);
    let runner = world.spawn_until_hung("run w.yaml");
    world.run("cancel w --reason mistake").exits(0);
    runner.wait().exits(243).says("mistake");
    assert_eq!(world.effects(), "a b b.undo a.undo cancelled");
    assert!(!is_alive(&world.read("hung")));
    assert_eq!(step(&world.status("w"), "a")["state"], "undone");
    world.run("cancel w").exits(2).says("already ended");
}

#[test]
fn without_a_runner_cancel_unwinds_the_run_itself() {
    let world = World::with(SAGA);
    world.spawn_until_hung("run w.yaml").kill();
    world.run("cancel last --no-undo").exits(0);
    world.run("wait w").exits(243);
    assert_eq!(world.effects(), "a b cancelled");
}

#[test]
fn an_approval_parks_the_run_while_other_branches_finish() {
    let world = World::with(
        "steps: [{id: ask, action: approve, with: {message: Sure?}}, {id: b, LOG}, {id: side, LOG, needs: []}]",
    );
    world.run("run w.yaml").exits(241).says("Sure?").says("Next: nodesaga approve");
    world.reboot();
    let before = world.run("trace w").stdout;
    world.run("resume").exits(0);
    assert_eq!((world.effects().as_str(), world.run("trace w").stdout), ("side", before));
    world.run("wait w --timeout 10ms").exits(241);
    world.run("approve w aks").exits(2).says("did you mean `ask`?");
    world.run("approve w --reason checked").exits(0);
    assert_eq!(world.effects(), "side b");
    assert!(step(&world.status("w"), "ask")["output"]["who"].is_string());
    world.run("trace w").says("(checked)");
}

/// `script` from util-linux gives the command a terminal.
fn at_a_terminal(world: &World, arguments: &str, typed: &str) -> Background {
    world.write("typed", typed);
    let mut command = world.program("script");
    command.args(["-qec", &format!("'{BINARY}' {arguments}"), "/dev/null"]).env_remove("NODESAGA_BOOT_ID_FILE");
    Background::spawn(command.stdin(std::fs::File::open(world.path("typed")).unwrap()))
}

#[test]
fn at_a_terminal_the_runner_waits_for_the_approval() {
    let world = World::with("steps: [{id: ask, action: approve}, {id: b, LOG}]");
    let runner = at_a_terminal(&world, "run w.yaml", "");
    crate::harness::eventually("it asks", || world.run("status w").stdout.contains("waiting"));
    world.run("approve w").exits(0).says("has taken the request");
    runner.wait().exits(0).says("b: succeeded");
}

#[test]
fn at_a_terminal_reset_shows_its_plan_and_asks() {
    let world = World::sandbox();
    let reset = "--sandbox box reset -p healthz_stable_for=0s";
    at_a_terminal(&world, reset, "\n").wait().exits(243).says("remove every pod").says("Reset sandbox-node? [y/N]");
    assert_eq!(world.read("box/history.log"), "");
    at_a_terminal(&world, reset, "y\n").wait().exits(0);
}

#[test]
fn status_trace_logs_and_the_result_file_tell_one_story() {
    let world = World::with(
        r#"exit_code: WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK
steps:
- {id: a, action: set, with: {x: 1}}
- {id: b, action: shell, with: {script: 'printf "no|way \033[2J" >&2; exit 3'}, retry: {attempts: 2, delay: 0s}}"#,
    );
    let ran = world.run("run w.yaml --result-file result").exits(32).says("Next: nodesaga retry");
    let status = world.status("last");
    assert_eq!(status["exit_name"], "WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK");
    assert_eq!([&step(&status, "a")["output"], &step(&status, "b")["attempts"]], [&json!({"x": 1}), &json!(2)]);
    for reference in [&status["id"], &status["short_id"], &status["workflow"]] {
        assert_eq!(world.status(reference.as_str().unwrap()), status);
    }
    for shown in [ran.stderr, world.run("status w").stdout, world.run("trace w").stdout, world.run("logs w").stdout] {
        assert!(shown.contains("no|way") && !shown.contains('\x1b'), "{shown}");
    }
    assert_eq!(
        world.read("result"),
        "ExitCode: |32|, Output: |WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK|, \
         Error: |step b: `/bin/sh` exited with 3: no%7Cway  [2J (after 2 attempts)|\r\n"
    );
    world.run("logs w b").exits(0).says("==> b, attempt 2\nno|way");

    let trace = world.run("trace w -o json").json();
    let told = trace
        .as_array()
        .unwrap()
        .iter()
        .map(|record| format!("{} {}", record["step"].as_str().unwrap_or("-"), record["event"].as_str().unwrap()));
    let expected = "- run_started, a attempt_started, a attempt_succeeded, b attempt_started, b attempt_failed, b retry_due, \
                    b attempt_started, b attempt_failed, - phase_entered, - phase_entered, - run_ended";
    assert_eq!(told.collect::<Vec<_>>().join(", "), expected);
    assert_eq!((&trace[10]["seq"], &trace[10]["boot_id"]), (&json!(11), &json!("first")));
}

#[test]
fn status_reads_a_copy_from_a_dead_node() {
    let world = World::with(SAGA);
    world.spawn_until_hung("run w.yaml").kill();
    for file in ["journal.db", "journal.db-wal"] {
        world.write(&format!("copy/{file}"), std::fs::read(world.path("state").join(file)).unwrap());
    }
    let copy = world.status("last --state-dir copy");
    assert_eq!([&copy["state"], &step(&copy, "a")["state"]], ["interrupted", "succeeded"]);
    world.run("resume").exits(0);
}

#[test]
fn with_no_journal_nothing_makes_one() {
    let world = World::new();
    assert!(world.runs().is_empty());
    world.run("resume").exits(0);
    world.run("status last").exits(2).says("there is no run `last`");
    world.run("list").exits(0).says("linux-node-reset");
    world.run("exit-codes").exits(0).says("UNDO_FAILED").says("ERR_KUBELET_START_FAIL").says("CNI_CLEANUP_FAILED");
    assert!(!world.path("state").exists());
}

#[test]
fn list_leaves_out_internal_workflows_and_none_is_replaced_by_accident() {
    let world = World::new();
    let listed = world.run("list").exits(0).says("rolling-reboot").says("node-maintenance").stdout;
    assert!(!listed.contains("reconcile-") && !listed.contains("gce-node"), "{listed}");
    world.run("list --all").exits(0).says("gce-node");
    world.write("config/workflows/gce-node.yaml", "name: gce-node\nsteps: [{id: a, action: set}]");
    world.run("list").exits(0).says("replaces_shipped");
}

/// What needs a second reading belongs in an action's output, or in a step of its own.
#[test]
fn no_expression_of_a_shipped_workflow_is_longer_than_a_line() {
    fn expressions(key: &str, value: &serde_json::Value) -> Vec<String> {
        match value {
            serde_json::Value::Object(map) => map.iter().flat_map(|(key, value)| expressions(key, value)).collect(),
            serde_json::Value::Array(list) => list.iter().flat_map(|value| expressions(key, value)).collect(),
            serde_json::Value::String(text) if ["when", "that", "until", "for_each"].contains(&key) => {
                vec![text.clone()]
            }
            serde_json::Value::String(text) if key != "script" => {
                let text = text.replace("{%", "{{").replace("%}", "}}");
                text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once(" }}")?.0.to_owned())).collect()
            }
            _ => Vec::new(),
        }
    }
    let read = |file| serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let all: Vec<String> =
        crate::harness::shipped_workflows().iter().flat_map(|file| expressions("", &read(file))).collect();
    let long: Vec<&String> = all.iter().filter(|text| text.trim().len() > 120).collect();
    assert!(all.len() > 500 && long.is_empty(), "{long:#?}");
}
