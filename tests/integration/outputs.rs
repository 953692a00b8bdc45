//! A run with more output than it keeps in memory.

use serde_json::json;

use crate::harness::{BINARY, Ran, World, step};

/// Prints 1 MB that begins with the item.
const PRINT: &str = r#"action: shell, with: {env: {N: "{{ item }}"}, script: 'printf "%-999999sx" "$N"', sync: false}"#;
const MEMORY: &str = "action: shell, with: {script: 'set -- $(grep VmHWM /proc/$PPID/status); echo $2', sync: false}";

#[test]
fn memory_does_not_grow_with_outputs_and_old_ones_can_still_be_read() {
    let world = World::with(&format!(
        r#"steps:
- {{id: early, for_each: range(12), {PRINT}}}
- {{id: before, {MEMORY}}}
- {{id: late, for_each: "range(12, 72)", {PRINT}}}
- {{id: after, {MEMORY}}}
- {{id: ask, action: approve}}
- {{id: resumed, {MEMORY}}}
outputs:
  first: "{{{{ steps.early.output[0].stdout[:2] }}}}"
  sum: "{{{{ steps.late.output[:3] | map(attribute='stdout') | map('first') | join }}}}"
  kilobytes: "{{{{ [steps.before, steps.after, steps.resumed] | map(attribute='output.json') | list }}}}""#
    ));
    world.run("run w.yaml").exits(241);
    world.run("approve w").exits(0);
    let status = world.status("w");
    assert_eq!((&status["outputs"]["first"], &status["outputs"]["sum"]), (&json!("0 "), &json!("111")));
    assert!(step(&status, "early[3]")["output"]["stdout"].as_str().unwrap().starts_with("3 "));
    let [before, after, resumed] = [0, 1, 2].map(|place| status["outputs"]["kilobytes"][place].as_u64().unwrap());
    assert!(after.max(resumed) < before + 20_000, "{before} {after} {resumed}");
}

#[test]
fn trace_and_logs_take_no_more_memory_for_more_outputs() {
    let list = r#"action: shell, with: {script: 'echo "[$(yes 0, | head -n 50000 | tr -d "\n")0]"', sync: false}"#;
    let world = World::with(&format!("steps: [{{id: a, for_each: range(40), {list}}}]"));
    world.run("run w.yaml").exits(0);
    for command in ["trace w", "trace w -o json", "trace w -o otlp", "trace w -o html", "logs w", "logs w -o json"] {
        // Parsed all at once, the outputs take 140 MB.
        let mut capped = world.program("sh");
        capped.args(["-c", &format!("ulimit -d 100000; exec {BINARY} {command} >printed")]);
        Ran::from(capped.output().unwrap()).exits(0);
        assert!(world.read("printed").contains("a[39]"), "{command}");
    }
}

#[test]
fn an_undo_has_its_output_without_the_journal() {
    let undo = r#"{action: file.write, with: {path: undone, content: "{{ steps.first.output[0].stdout[:1] }}"}}"#;
    let world = World::with(&format!(
        "steps:
- {{id: first, for_each: [7], {PRINT}, undo: {undo}}}
- {{id: more, for_each: range(12), {PRINT}}}
- {{id: delete, action: shell, with: {{script: 'rm state/journal.db*'}}}}"
    ));
    let status = world.run("run w.yaml -o json").exits(244).json();
    assert_eq!(step(&status, "more[0]")["output"], json!(null));
    assert_eq!(world.read("undone"), "7");
}

#[test]
fn only_the_fields_that_an_undo_reads_stay_in_memory_and_they_outlast_the_journal() {
    let steps = (0..60).map(|n| {
        let print = format!(r#"{{script: 'printf "{{\"n\": {n}, \"pad\": \"%999000s\"}}"', sync: false}}"#);
        let undo =
            format!(r#"{{script: 'echo $N >>undone', env: {{N: "{{{{ steps.s{n}.output.json.n }}}}"}}, sync: false}}"#);
        let before = if n == 12 { format!("- {{id: before, {MEMORY}}}\n") } else { String::new() };
        format!("{before}- {{id: s{n}, action: shell, with: {print}, undo: {{action: shell, with: {undo}}}}}\n")
    });
    let world = World::with(&format!(
        "steps:\n{}- {{id: after, {MEMORY}}}\n- {{id: delete, action: shell, with: {{script: 'rm state/journal.db*'}}}}",
        String::from_iter(steps)
    ));
    let status = world.run("run w.yaml -o json").exits(244).json();
    assert_eq!(world.read("undone"), String::from_iter((0..60).rev().map(|n| format!("{n}\n"))));
    assert_eq!(step(&status, "s0")["output"], json!(null), "a part must not pass for all of it");
    let [before, after] = ["before", "after"].map(|id| step(&status, id)["output"]["json"].as_u64().unwrap());
    assert!(after < before + 20_000, "{before} {after}");
}
