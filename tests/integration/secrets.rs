//! Secrets reach the steps that need them unaltered, and nothing else.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::harness::{World, campaign_size, serve_requests, step};

const TOKEN: &str = "params: {token: {type: secret, default: token}}";

impl World {
    /// Fails if a file of the state folder, or a report on a run, has `planted`.
    #[track_caller]
    pub fn assert_kept_from(&self, planted: &str) {
        let ids = self.runs().into_iter().map(|run| run["id"].as_str().unwrap().to_owned());
        let reports = ["status", "status -o json", "logs", "trace", "trace -o json", "trace -o otlp", "trace -o html"];
        let reports = ids.flat_map(|id| {
            reports.map(|report| (format!("{report} {id}"), self.run(&format!("{report} {id}")).exits(0).stdout))
        });
        for (place, text) in self.files("state").into_iter().chain(reports) {
            assert!(!text.contains(planted), "{place} has it");
        }
    }
}

#[test]
fn what_a_step_has_read_is_written_as_it_was_also_after_a_resume() {
    let world = World::with(&format!(
        r#"{TOKEN}
steps:
- {{id: read, action: file.read, with: {{path: config}}}}
- {{id: print, action: exec, with: {{command: [cat, config.json]}}, until: output.json.token | length == 13}}
- {{id: made, action: set, with: {{header: 'Bearer {{{{ params.token }}}}'}}}}
- {{id: ask, action: approve}}
- {{id: write, action: file.write, with: {{path: copy, content: '{{{{ steps.read.output.content }}}}'}}}}
- id: each
  for_each: ['{{{{ steps.made.output.header }}}}', '{{{{ steps.print.output.json.token }}}}']
  action: workflow.call
  with: {{workflow: child, params: {{text: '{{{{ item }}}}'}}}}
- {{id: back, action: file.write, with: {{path: returned, content: '{{{{ steps.each.output | map(attribute="said") | join(",") }}}}'}}}}"#
    ));
    world.workflow(
        "child",
        "params: {text: {type: string}}\nsteps: [{id: ask, action: approve}]\noutputs: {said: '<{{ params.text }}>'}",
    );
    world.write("token", "hunter2-value\n");
    world.write("config", "token=hunter2-value\nstars=***\n");
    world.write("config.json", r#"{"token": "hunter2-value"}"#);
    world.run("run w.yaml").exits(241);
    world.run("approve w").exits(241);
    world.run("approve w").exits(241);
    let status = world.run("approve w -o json").exits(0).json();
    assert_eq!(world.read("copy"), world.read("config"));
    assert_eq!(world.read("returned"), "<Bearer hunter2-value>,<hunter2-value>");
    assert_eq!(fs::metadata(world.path("copy")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(step(&status, "made")["output"], json!({"header": "Bearer ***"}));
    world.assert_kept_from("hunter2");
}

fn random_value(rng: &mut fastrand::Rng, pieces: &[&str], depth: u32) -> Value {
    let text = |rng: &mut fastrand::Rng| (0..rng.u8(..5)).map(|_| *rng.choice(pieces).unwrap()).collect::<String>();
    match rng.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => json!([1234567, 7][rng.usize(..2)]),
        1 | 2 => text(rng).into(),
        3 => (0..rng.u8(..4)).map(|_| random_value(rng, pieces, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), random_value(rng, pieces, depth - 1))).collect(),
    }
}

#[test]
fn any_value_arrives_whole_or_fails_the_step_that_wants_it() {
    let (mut rng, mut resumed_whole) = (fastrand::Rng::with_seed(12), 0);
    for _ in 0..campaign_size("NODESAGA_TEST_VALUES", 40) {
        let secret =
            rng.choice(["hunter2", "1234567", "a \"b\"\\é", "abababab", "line one\nline two", "*secret*"]).unwrap();
        let pieces = [secret, secret, "***", "*", "ab", "/", "~0", " ", "é", "line two", "https://me:p4ssw0rd@host"];
        let value = random_value(&mut rng, &pieces, 2);
        let write = |id| {
            format!(
                "- {{id: {id}, action: file.write, with: {{path: {id}, content: '{{{{ steps.made.output.v | tojson }}}}'}}}}"
            )
        };
        let world = World::with(&format!(
            "{TOKEN}\nsteps:
- {{id: read, action: exec, with: {{command: [cat, value]}}}}
- {{id: made, action: set, with: {{v: '{{{{ steps.read.output.json }}}}'}}}}
{}\n- {{id: ask, action: approve}}\n{}",
            write("before"),
            write("after")
        ));
        world.write("token", secret);
        world.write("value", value.to_string());
        world.run("run w.yaml").exits(241);
        let written = |name| serde_json::from_str::<Value>(&world.read(name)).ok();
        assert_eq!(written("before").as_ref(), Some(&value));
        let resumed = world.run("approve w");
        if resumed.code == Some(0) {
            assert_eq!(written("after"), Some(value));
            resumed_whole += 1;
        } else {
            resumed.exits(1).says("lost over a resume");
            assert!(!world.path("after").exists());
        }
        let stored = world.files("state");
        assert!(stored.iter().all(|(_, text)| !text.contains(secret) && !text.contains("p4ssw0rd")), "{secret}");
    }
    assert!(resumed_whole > 10);
}

#[test]
fn what_a_template_makes_of_a_secret_is_masked_too() {
    let world = World::with(&format!(
        "{TOKEN}\nsteps:
- {{id: made, action: set, with: {{basic: \"{{{{ ('me:' ~ params.token) | b64encode }}}}\"}}}}
- {{id: say, action: shell, with: {{script: 'echo $A $B | tee said', env: {{A: '{{{{ params.token | upper }}}}', B: '{{{{ steps.made.output.basic }}}}'}}}}}}"
    ));
    world.write("token", "hunter2");
    world.run("run w.yaml").exits(0);
    assert_eq!(world.read("said"), "HUNTER2 bWU6aHVudGVyMg==\n");
    ["HUNTER2", "bWU6aHVudGVy"].iter().for_each(|planted| world.assert_kept_from(planted));
}

#[test]
fn a_secret_is_refused_in_arguments_and_on_its_way_to_another_machine() {
    let run = |keys: &str| {
        let made = "{id: made, action: set, with: {v: 'x{{ params.token }}'}}";
        let world = World::with(&format!("{TOKEN}\nsteps: [{made}, {{id: a, undo: {{LOG}}, {keys}}}]"));
        world.write("token", "hunter2");
        world.stand_in_ssh("");
        let ran = world.run("run w.yaml");
        assert_eq!(world.effects() + &world.read("ssh.log"), "");
        ran
    };
    run("action: exec, with: {command: [echo, '{{ params.token }}']}").exits(2).says("pass it in `env`");
    run("LOG, done_if: [test, '{{ params.token }}']").exits(2).says("a step of its own");
    run("LOG, done_if: [test, \"{{ params['token'] }}\"]").exits(2).says("a step of its own");
    run("action: exec, with: {command: [echo, '{{ params.token[1:] }}']}").exits(2).says("pass it in `env`");
    run("action: exec, with: {command: [echo, '{{ steps.made.output.v }}']}").exits(1).says("pass it in `env`");
    run("LOG, done_if: [test, \"{{ params['to' ~ 'ken'] }}\"]").exits(1).says("a step of its own");
    run("LOG, done_if: [test, '{{ steps.made.output.v }}']").exits(1).says("a step of its own");
    run("action: workflow.call, with: {workflow: far, node: n1, params: {v: '{{ steps.made.output.v }}'}}")
        .exits(1)
        .says("cannot go to another machine");
}

#[test]
fn a_masked_output_of_another_machine_does_not_pass_for_its_value() {
    let world = World::with(
        "steps:
- {id: call, action: workflow.call, with: {workflow: far, node: n1}}
- {id: plain, action: file.write, with: {path: plain, content: '{{ steps.call.output.stars }}'}}
- {id: write, action: file.write, with: {path: copy, content: '{{ steps.call.output.header }}'}}",
    );
    let far = "steps: [{id: a, action: set, with: {v: 'Bearer {{ params.token }}'}}]\noutputs: {header: '{{ steps.a.output.v }}', stars: '***'}";
    world.write("node/config/workflows/far.yaml", format!("name: far\n{TOKEN}\n{far}"));
    world.write("token", "hunter2");
    world.stand_in_ssh("--state-dir node/state --config-dir node/config");
    world.run("run w.yaml").exits(1).says("stays on the machine");
    assert!(world.read("plain") == "***" && !world.path("copy").exists());
}

#[test]
fn a_url_with_a_password_is_refused_wherever_it_would_be_stored() {
    let url = "https://me:hunter2/x@mirror/";
    let world = World::with("params: {url: {type: string}}\nsteps: [{id: a, BREAK}]");
    world.run("run w.yaml -p url=plain").exits(1);
    world.write("params.yaml", format!("url: {url}"));
    world.workflow("spelt", &format!("steps: [{{id: a, action: http.get, with: {{url: '{url}'}}}}]"));
    let commands = [
        "run w.yaml --params params.yaml",
        "run w.yaml -p url=URL --dry-run",
        "retry w -p url=URL",
        "run spelt.yaml",
        "upgrade v1.34.3 --source URL",
    ];
    for command in commands {
        let ran = world.run(&command.replace("URL", url)).exits(2).says("`netrc`");
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    }
    world.assert_kept_from("hunter2");
}

#[test]
fn a_password_from_netrc_or_a_secret_is_sent_and_not_stored() {
    const EMPTY: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    let (sender, requests) = mpsc::channel();
    let url = serve_requests(move |_, request| {
        sender.send(request.to_owned()).unwrap();
        if request.contains("/bad") { (500, request.to_owned()) } else { (200, String::new()) }
    });
    let with_login = url.replace("//", "//you:{{ params.token | urlencode }}@");
    let world = World::with(&format!(
        "{TOKEN}\nsteps:
- {{id: fetch, action: file.fetch, with: {{url: '{url}', path: fetched, sha256: {EMPTY}}}}}
- {{id: wait, action: http.wait, with: {{url: '{url}'}}}}
- {{id: get, action: http.get, with: {{url: '{url}'}}}}
- {{id: say, action: shell, with: {{script: 'cat config/proxy; cat config/proxy >&2; exit 1'}}, continue_on_error: true}}
- {{id: ask, action: http.request, with: {{url: '{with_login}bad'}}}}"
    ));
    world.write("token", "hunter2/secret");
    world.write("config/proxy", "http://me:hunter2-printed@proxy:3128");
    world.write(
        "config/netrc",
        "\u{feff}# ours\r\nmachine 127.0.0.1 login me password \"hunter2 #%41\"\r\ndefault login a password b\r\n",
    );
    world.run("run w.yaml").exits(1).says("chmod 600");
    fs::set_permissions(world.path("config/netrc"), fs::Permissions::from_mode(0o600)).unwrap();
    let ran = world.run("run w.yaml").exits(1).says("http://you:***@127.0.0.1");
    let logins: Vec<String> = requests
        .try_iter()
        .filter_map(|request| Some(request.split("Basic ").nth(1)?.lines().next()?.to_owned()))
        .collect();
    let (mine, yours) = ("bWU6aHVudGVyMiAjJTQx", "eW91Omh1bnRlcjIvc2VjcmV0");
    assert_eq!(logins, [mine, mine, mine, yours]);
    assert!(!ran.stderr.contains("hunter2"));
    ["hunter2", mine, yours].iter().for_each(|planted| world.assert_kept_from(planted));
}

#[test]
fn a_login_follows_no_redirect_to_another_server() {
    let other = serve_requests(|number, request| (if number < 2 { 302 } else { 200 }, request.to_lowercase()));
    let first = serve_requests(move |number, request| match (request.contains("Basic "), number) {
        (false, _) => (401, String::new()),
        (true, 0) => (302, String::new()),
        (true, _) => (302, other.clone()),
    });
    let url = first.replace("//", "//me:{{ params.token }}@");
    let world = World::with(&format!("{TOKEN}\nsteps: [{{id: get, action: http.get, with: {{url: '{url}'}}}}]"));
    world.write("token", "hunter2");
    let status = world.run("run w.yaml -o json").exits(0).json();
    let last_request = step(&status, "get")["output"]["body"].as_str().unwrap();
    assert!(last_request.starts_with("get /moved") && !last_request.contains("authorization"), "{last_request}");
}

#[test]
fn what_a_list_or_the_outputs_make_of_a_secret_is_masked() {
    let world = World::with(&format!(
        "{TOKEN}\nsteps:
- {{id: made, action: set, with: {{v: '{{{{ params.token }}}}', both: '{{{{ params.token }}}}:{{{{ params.token | upper }}}}'}}}}
- {{id: each, for_each: '[steps.made.output.v | reverse]', action: file.write, with: {{path: item, content: '{{{{ item }}}}'}}}}
outputs: {{v: '{{{{ steps.made.output.v | title }}}}'}}"
    ));
    world.write("token", "hunter2");
    let ran = world.run("run w.yaml").exits(0);
    assert!(world.read("item") == "2retnuh" && !ran.stderr.contains("2retnuh"));
    ["HUNTER2", "2retnuh", "Hunter2"].iter().for_each(|planted| world.assert_kept_from(planted));
}

#[test]
fn an_undo_never_restores_other_text_than_was_read() {
    let world = World::with(&format!(
        "{TOKEN}\nsteps:
- {{id: old, action: file.read, with: {{path: file}}}}
- id: new
  action: file.write
  with: {{path: file, content: rotated}}
  undo: {{action: file.write, with: {{path: file, content: '{{{{ steps.old.output.content }}}}'}}}}
- {{id: ask, action: approve}}"
    ));
    world.write("token", "hunter2");
    world.write("file", "proxy=http://me:pw@proxy");
    world.run("run w.yaml").exits(1).says("step new.undo needs this output");
    assert_eq!(world.read("file"), "proxy=http://me:pw@proxy");

    world.write("file", "token=hunter2");
    world.run("run w.yaml").exits(241);
    world.write("token", "rotated");
    world.run("cancel w").says("it has changed since");
    assert_eq!(world.status("w")["exit_code"], 246);
}
