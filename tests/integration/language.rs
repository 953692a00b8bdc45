//! Writing workflows: what `validate` finds, what `show` prints, the time in templates, and how errors read.

use serde_json::json;

use crate::harness::{PROJECT, World, shipped_workflows, step};

const MARK: &str = "# <- ";

/// With a `child.yaml` to call.
fn world_with(text: &str) -> World {
    let world = World::new();
    world.write("w.yaml", text);
    world.workflow(
        "child",
        "params: {wait: {type: map, default: {}, fields: {drain: {type: string, default: ''}}}}
steps: [{id: a, action: set}]
outputs: {rebooted: true}",
    );
    world
}

/// `validate` reports just the marked lines, each with the words after its mark.
#[track_caller]
fn assert_reported(text: &str) {
    let ran = world_with(text).run("validate --strict w.yaml -o json").exits(2);
    let marked: Vec<_> = text.lines().zip(1..).filter_map(|(it, line)| Some((line, it.split_once(MARK)?.1))).collect();
    let verdicts = ran.json();
    let problems = verdicts[0]["problems"].as_array().unwrap();
    assert_eq!(problems.len(), marked.len(), "{}", ran.stderr);
    for (problem, (line, advice)) in problems.iter().zip(marked) {
        let message = problem["message"].as_str().unwrap();
        assert!(message.starts_with(&format!("w.yaml:{line}: ")) && message.contains(advice), "{advice}: {message}");
    }
}

#[test]
fn twenty_typical_mistakes_are_each_named_with_their_line_and_a_fix() {
    let text = include_str!("mistakes.txt").replace("\r\n", "\n");
    let (start, mistakes) = text.split_once("---\n").unwrap();
    world_with(start).run("validate --strict w.yaml").exits(0);
    assert_eq!(mistakes.split("---\n").map(|mistake| assert_reported(&format!("{start}{mistake}"))).count(), 20);
}

#[test]
fn the_mistakes_of_a_file_are_reported_together() {
    assert_reported(
        r#"name: w
params: {names: {type: string}}
steps:
  - {id: list-nodes, action: kubernetes.nodes}
  - {id: a, action: set, when: "steps['list-node'].output"} # <- did you mean `list-nodes`?
  - {id: b, action: set, for_each: "steps['list-nodes'].output", with: {n: "{{ item.nmae }}"}} # <- `name`?
  - {id: c, action: set, for_each: params.names} # <- is no list
  - id: d
    for_each: [{path: a}, {path: b, mode: c}]
    action: exec
    with: {command: [ls -l, "{{ item.mode }}"]} # <- no shell splits
    until: output.stdot # <- did you mean `stdout`?
    undo: {action: file.remove, with: {path: "{{ item.pth }}"}} # <- did you mean `path`?
  - id: e
    action: file.write
    with:
      path: params.names # <- is plain text here
      content: |
        {% for node in steps['list-nodes'].output %}
        {{ node.name }}
        {{ node.naem }} # <- did you mean `name`?
        {% endfor %}
  - id: f
    action: workflow.call
    with:
      workflow: child.yaml
      params:
        wait: {drian: "{{ run.id }}"} # <- did you mean `drain`?
        wiat: {} # <- did you mean `wait`?
  - {id: g, action: set, when: "steps.d.output | map(attribute='stdot') | list"} # <- did you mean `stdout`?
  - {id: h, action: set, when: "steps.d.output[0].stdot | default('')"} # <- did you mean `stdout`?
  - {id: i, action: set, when: "[1] | select('od') | list"} # <- did you mean `odd`?
  - {id: j, action: set, when: "host.os == 'Linux'"} # <- did you mean `linux`?
  - {id: k, action: set, when: "host.hostname"} # <- did you mean `name`?
  - {id: l, action: set, with: {at: "{{ now }}"}} # <- write `now()`
  - {id: m, action: set, when: "steps.n.output.x"} # <- runs only after this one
  - {id: n, action: set, with: {x: 1}}
  - {id: o, action: set, when: "'a' is match('(')"} # <- is not valid
finally:
  - {id: z, action: set, with: {x: "{{ steps.n.output.x }}"}} # <- if the run fails before it
outputs:
  x: "{{ steps.n.output.x.y }}" # <- is a single value
"#,
    );
    assert_reported(
        "name: w
steps:
  - {id: a, action: set, register: x} # <- steps.ID.output
  - {id: b, action: sett} # <- did you mean `set`?
  - {id: c, action: set, loop: [1]} # <- did you mean `for_each`?
",
    );
}

#[test]
fn what_is_allowed_for_is_no_mistake() {
    let world = world_with(
        r#"name: w
params: {free: {type: map, default: {a: {b: 1}}}}
steps:
  - {id: look, action: exec, with: {command: [echo, '{"a": [1]}']}}
  - {id: call, action: workflow.call, with: {workflow: child.yaml}}
  - {id: beside, needs: [], action: set, until: "steps.look.state != 'cancelled'"}
  - id: use
    needs: [call, beside]
    action: set
    with:
      inside: "{{ steps.look.output.json.a[0] + params.free.a.b }} {{ steps.look.output.stdout[1:] }}"
      optional: "{{ steps.call.output.unknown | default('') }}"
      asked: "{{ steps.call.output.later if steps.call.output.later is defined else 0 }}"
      among: "{% if 'newer' in steps.call.output %}{{ steps.call.output.newer }}{% endif %}"
      set: "{% if params.free %}{% set x = 1 %}{% else %}{% set x = 2 %}{% endif %}{% set y = y | default(3) %}{{ x + y }}"
      loop: "{% for item in [1, 2] %}{{ loop.cycle('a', 'b') }}{{ item }}{% endfor %}"
      pairs: "{% for run, host in params.free | items %}{{ run }}{{ host.b }}{% endfor %}"
      keys: "{% for key in steps.look.output %}{{ key[0] }}{% endfor %}"
      macro: "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{% set n = namespace(v=1) %}{% set n.v = 2 %}{{ twice(n.v) }}"
      raw: "{% raw %}{{ .Id | nothing }}{% endraw %}"
    undo: {action: set, with: {a: "{{ steps.look.output.stdout }} {{ steps.use.output.set }} {{ steps.last.state }}"}}
  - {id: last, action: set, when: "steps.use.state in ['succeeded', 'skipped']", with: {a: 1}}
finally:
  - {id: tell, when: "steps.last.state == 'succeeded'", action: set, with: {a: "{{ steps.last.output.a }}"}}
  - {id: also, action: set, with: {a: "{{ (steps.last.output or {}).a | default(0) }} {{ steps.tell.state }}"}}
outputs: {all: "{{ steps.use.output.set }} {{ steps.use.output.loop }} {{ steps.use.output.macro }}"}
"#,
    );
    assert_eq!(world.run("validate --strict w.yaml").exits(0).stderr, "");
    assert_eq!(world.run("run w.yaml -o json").exits(0).json()["outputs"]["all"], "4 a1b2 22");
}

#[test]
fn a_mistake_that_a_run_may_never_come_to_does_not_refuse_it() {
    let world = World::with("steps: [{id: a, LOG, undo: {action: set, with: {x: '{{ run.id | tirm }}'}}}]");
    world.run("validate w.yaml").exits(2).says("error: w.yaml:2: step `a.undo`: unknown filter `tirm`");
    world.run("run w.yaml").exits(0).says("warning: w.yaml:2: step `a.undo`: unknown filter `tirm`");
    world.workflow("w", "steps: [{id: a, action: set, with: {x: '${{ run.id }}'}}]");
    world.run("validate w.yaml").exits(0).says("warning: w.yaml:2").says("w.yaml: valid");
}

#[test]
fn a_mistake_in_a_callee_is_placed_in_its_own_file() {
    let world = World::with("steps: [{id: call, action: workflow.call, with: {workflow: child.yaml}}]");
    for (wrong, commands) in [("run.id | tirm", &["validate"][..]), ("params.x", &["validate", "run"])] {
        world.workflow("child", &format!("steps: [{{id: a, action: set, when: {wrong}}}]"));
        for command in commands {
            let stderr = world.run(&format!("{command} w.yaml")).exits(2).stderr;
            assert!(stderr.contains("child.yaml:2: step `a`: unknown"), "{stderr}");
            assert!(stderr.lines().count() == 1 && !stderr.contains("`call`"), "{stderr}");
        }
    }
}

#[test]
fn the_shipped_workflows_and_the_examples_have_no_mistakes() {
    let examples = std::fs::read_dir(format!("{PROJECT}/workflows/examples")).unwrap().map(|file| file.unwrap().path());
    let examples = examples.filter(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    let names = shipped_workflows().into_iter().map(|path| path.file_stem().unwrap().into());
    let output = World::new().command("validate").args(names.chain(examples)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn now_is_the_same_after_a_crash_and_a_reboot() {
    let world = World::with(
        r#"steps:
  - id: note
    action: shell
    with:
      script: 'echo "$AT" >>effects; [ -e hung ] || { sleep 1.1; touch hung; sleep 100; }'
      env: {AT: "{{ now() }},{{ run.started }}"}
    after_reboot: redo
  - {id: ask, action: approve}
  - {id: later, action: assert, with: {that: now() > run.started}}"#,
    );
    world.spawn_until_hung("run w.yaml").kill();
    world.run("resume w").exits(241);
    world.reboot();
    world.run("approve w").exits(0);
    let effects = world.effects();
    let times: Vec<&str> = effects.split(' ').collect();
    assert_eq!(times, [times[0]; 3]);
    let started = world.status("w")["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    for time in times[0].split(',') {
        assert!((time.parse::<jiff::Timestamp>().unwrap().as_second() - started.as_second()).abs() < 60, "{time}");
    }
}

#[test]
fn what_a_filter_takes_out_of_a_secret_is_masked() {
    let world = World::with(
        r#"params: {login: {type: secret}}
steps:
  - id: parts
    action: set
    with:
      json: "{{ (params.login | from_json).password }}"
      yaml: "{{ params.login | from_yaml }}"
      found: "{{ params.login | regex_search('hun[a-z0-9]+') }}"
      all: "{{ params.login | regex_findall('hun[a-z0-9]+') }}"
      changed: "{{ params.login | regex_replace('password', 'p') | to_json }}"
  - id: use
    action: shell
    with: {script: 'echo "$P"; echo "$P" >effects; exit 1', env: {P: "{{ steps.parts.output.yaml.password }}"}}"#,
    );
    world.write("login", r#"{"password": "hunter2hunter2"}"#);
    let ran = world.run("run w.yaml -p login=login -o json").exits(1);
    assert_eq!(
        (world.effects().as_str(), &step(&ran.json(), "parts")["output"]["found"]),
        ("hunter2hunter2", &json!("***"))
    );
    for (name, text) in world.files("state").into_iter().chain([(ran.stdout.clone(), ran.stdout + &ran.stderr)]) {
        assert!(!text.contains("hunter2"), "{name}");
    }
}

#[test]
fn an_error_has_one_path_and_one_cause_however_deep_it_happened() {
    let world = World::with(
        "steps:
  - {id: nodes, for_each: [a, b, c], pace: {max_failures: 3}, action: workflow.call, with: {workflow: middle.yaml, params: {n: '{{ item }}'}}}",
    );
    world.workflow(
        "middle",
        "params: {n: {type: string}}
steps: [{id: patch, when: params.n != 'a', action: workflow.call, with: {workflow: inner.yaml}}]",
    );
    world.workflow("inner", "steps: [{id: install, action: shell, with: {script: 'echo no space; exit 3'}}]");
    let ran = world.run("run w.yaml").exits(1).says("Next: nodesaga retry");
    let status = world.status("w");
    let error = status["error"].as_str().unwrap();
    let id =
        error.strip_prefix("step nodes[b]/patch/install (run ").and_then(|rest| rest.split(' ').next()).expect(error);
    assert!(
        error.ends_with(&format!("{id} of inner; 2 of 3 items failed): `/bin/sh` exited with 3: no space")),
        "{error}"
    );
    assert_eq!(status["last_output"], json!(["no space"]));
    let ran = ran.says(&format!("error: {error}\n"));
    // Where it happened in each of the two items, and in the run's error.
    assert_eq!(ran.stderr.matches("exited with 3").count(), 3, "{}", ran.stderr);
    world.run(&format!("logs {id}")).exits(0).says("no space");

    world.workflow(
        "inner",
        "steps: [{id: stop, LOG, undo: {BREAK}}, {id: install, action: assert, with: {that: false, message: unfit}}]",
    );
    let ran = world.run("run middle.yaml -p n=b").exits(246).says("error: step patch/stop.undo (run ");
    ran.says("exited with 1; it was undoing: step install: unfit\nNext: repair the node by hand, and then run nodesaga retry");

    world.workflow("inner", "steps: [{id: stop, LOG, undo: {BREAK}}, {id: install, BREAK}]");
    let ran = world.run("run middle.yaml -p n=b").exits(246).says("error: step patch/install (run ");
    ran.says("of inner): `false` exited with 1; step stop.undo then failed in the same way\n");
    // The item whose undo has failed is also what has failed the run, and is told of once.
    world.run("run w.yaml").exits(246);
    assert_eq!(world.status("w")["error"].as_str().unwrap().matches("stop.undo").count(), 1);
}

#[test]
fn an_option_that_run_lacks_leads_to_parameters() {
    World::new().run("run rolling-reboot --delete-emptydir-data").exits(2).says("write -p delete_emptydir_data=VALUE");
}

#[test]
fn show_describes_a_workflow() {
    let world = World::with(
        r#"description: "Mend \e[2J it."
params:
  node: {type: string, description: Which one.}
  wait: {type: map, default: {}, fields: {drain: {type: duration, default: 10m}}}
exit_codes: {BROKEN: 100}
steps:
  - {id: mend, description: Mend it., LOG, exit_code: BROKEN, undo: {LOG}}
  - {id: call, when: params.node, action: workflow.call, with: {workflow: child.yaml}}
finally: [{id: tidy, LOG}]
outputs: {done: true}"#,
    );
    world.workflow("child", "exit_codes: {WORSE: 101}\nsteps: [{id: a, LOG, exit_code: WORSE}]");
    let page = world.run("show w.yaml").exits(0).stdout;
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!("show", page.replace(world.path("").to_str().unwrap(), ""));
    });
    let shown = world.run("show w.yaml -o json").exits(0).json();
    assert_eq!(
        (&shown["steps"][1]["calls"], &shown["params"]["node"]["type"]),
        (&json!("child.yaml"), &json!("string"))
    );
    assert_eq!((&shown["exit_codes"][3]["code"], &shown["exit_codes"][3]["steps"]), (&json!(101), &json!(["call"])));
    world.run("show restart-kubelt").exits(2).says("did you mean `restart-kubelet`?");
}

#[test]
fn a_copy_of_a_shipped_workflow_runs_with_those_that_it_calls() {
    let world = World::sandbox();
    for path in shipped_workflows() {
        let source = world.command("show --source").arg(path.file_stem().unwrap()).output().unwrap().stdout;
        assert!(source == std::fs::read(&path).unwrap(), "{}", path.display());
    }
    world.write("mine.yaml", world.run("show linux-node-reset --source").exits(0).stdout);
    world.run("run mine.yaml").exits(0);
    assert!(world.runs().iter().any(|run| !run["parent"].is_null()));
}

#[test]
fn a_name_that_no_run_here_has_may_be_a_rollout_s() {
    World::new().run("approve patch-3").exits(2).says("write rollout/patch-3 or noderun/patch-3");
}
