//! The actions on files and HTTP.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};

use serde_json::json;

use crate::harness::{Ran, World, serve, serve_requests, step};

#[test]
fn files_are_written_copied_and_read_with_their_modes() {
    let world = World::with(
        r#"steps:
- {id: a, action: file.write, with: {path: deep/er/one, content: old, mode: 0750}}
- {id: b, action: file.write, with: {path: deep/er/one, content: '{"v": 1}'}}
- {id: c, action: file.copy, with: {from: deep/er/one, path: two}}
- {id: d, action: file.read, with: {path: two}}"#,
    );
    let status = world.run("run w.yaml -o json").exits(0).json();
    assert_eq!(step(&status, "d")["output"]["json"], json!({"v": 1}));
    assert_eq!(world.path("two").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(world.files("deep").len(), 1);
}

#[test]
fn remove_follows_no_link_and_refuses_a_path_that_names_nothing() {
    let world = World::with(
        "params: {p: {type: string}}\nsteps: [{id: a, action: file.remove, with: {path: '{{ params.p }}'}}]",
    );
    world.write("kept/data", "precious");
    world.write("tree/sub/file", "");
    symlink(world.path("kept"), world.path("tree/sub/link")).unwrap();
    symlink(world.path("kept"), world.path("link")).unwrap();
    for path in ["tree", "link/", "missing/too"] {
        world.run(&format!("run w.yaml -p p={path}")).exits(0);
        assert!(!world.path(path).exists());
    }
    for path in ["", ".", "./", "kept/.."] {
        world.run(&format!("run w.yaml -p p={path}")).exits(1).says("refusing to remove");
    }
    assert_eq!(world.read("kept/data"), "precious");
}

#[test]
fn remove_overwrites_only_what_goes_with_it() {
    let world = World::with("steps: [{id: a, action: file.remove, with: {path: tree, overwrite: true}}]");
    world.write("tree/sub/key", "k".repeat(3_000_001));
    ["linked", "target"].iter().for_each(|name| world.write(name, "precious"));
    std::fs::hard_link(world.path("linked"), world.path("tree/hard")).unwrap();
    symlink(world.path("target"), world.path("tree/soft")).unwrap();
    assert!(world.program("mkfifo").arg("tree/pipe").status().unwrap().success());
    let sparse = File::create_new(world.path("tree/sparse")).unwrap();
    sparse.write_all_at(b"key", 1 << 30).unwrap();
    let (key, mut end) = (File::open(world.path("tree/sub/key")).unwrap(), [1; 3]);

    world.run("run w.yaml").exits(0);
    assert!(!world.path("tree").exists());
    assert!(std::io::read_to_string(key).unwrap() == "\0".repeat(3_000_001));
    sparse.read_exact_at(&mut end, 1 << 30).unwrap();
    assert!(end == [0; 3] && sparse.metadata().unwrap().blocks() < 10_000);
    assert_eq!([world.read("linked"), world.read("target")], ["precious"; 2]);
}

#[test]
fn a_fetch_is_kept_only_if_its_checksum_is_right() {
    const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";
    let url = serve(|request| [(200, "hullo"), (200, "hello")].get(request).copied().unwrap_or((500, "")));
    let world = World::with(&format!(
        "steps: [{{id: a, action: file.fetch, with: {{url: '{url}', path: got/file, sha256: {HELLO}}}}}]"
    ));
    world.write("got/file", "old");
    world.run("run w.yaml").exits(1).says("nothing was written");
    assert_eq!(world.files("got"), [("got/file".to_owned(), "old".to_owned())]);
    for _ in ["from the server", "already there"] {
        world.run("run w.yaml").exits(0);
        assert_eq!(world.read("got/file"), "hello");
    }
}

#[test]
fn http_wait_polls_until_2xx_and_uses_no_proxy_for_loopback() {
    let (url, proxy) = (serve(|request| (if request < 3 { 503 } else { 204 }, "")), serve(|_| (200, "")));
    let world = World::with(&format!("steps: [{{id: a, action: http.wait, with: {{url: '{url}', interval: 10ms}}}}]"));
    let mut command = world.command("run w.yaml -o json");
    let ran =
        Ran::from(command.env("http_proxy", proxy).env_remove("no_proxy").env_remove("NO_PROXY").output().unwrap());
    assert_eq!(step(&ran.exits(0).json(), "a")["output"]["status"], 204);
}

#[test]
fn a_server_that_keeps_failing_in_between_is_not_stable() {
    let url = serve(|request| (if request % 2 == 0 { 200 } else { 500 }, ""));
    let world = World::with(&format!(
        "steps: [{{id: a, action: http.wait, with: {{url: '{url}', stable_for: 100ms}}, timeout: 1s}}]"
    ));
    world.run("run w.yaml").exits(1).says(&format!("timed out after 1s, waiting on {url}"));
}

#[test]
fn a_remove_that_times_out_has_stopped_before_its_undo_begins() {
    let count = "action: shell, with: {script: 'for i in 1 2; do ls tree | wc -l >>effects; sleep 0.05; done'}";
    let world = World::with(&format!(
        "steps: [{{id: a, action: file.remove, with: {{path: tree}}, timeout: 1ms, undo: {{{count}}}}}]"
    ));
    (0..10_000).for_each(|file| world.write(&format!("tree/{file}"), ""));
    world.run("run w.yaml").exits(1);
    let effects = world.effects();
    assert!(effects.split_once(' ').is_some_and(|(before, after)| before == after), "{effects}");
}

#[test]
fn a_request_carries_its_secret_and_one_key_for_every_attempt_and_follows_no_redirect() {
    let (sender, requests) = std::sync::mpsc::channel();
    let url = serve_requests(move |number, request| {
        sender.send(request.to_owned()).unwrap();
        (if number == 0 { 307 } else { 201 }, json!({"echo": request}).to_string())
    });
    let world = World::with(&format!(
        "params: {{token: {{type: secret, default: token}}}}
steps:
- id: a
  action: http.request
  with: {{url: '{url}', headers: {{Authorization: 'Bearer {{{{ params.token }}}}'}}, json: {{say: '\"hi\"'}}}}
  retry: {{attempts: 2, delay: 0s}}"
    ));
    world.write("token", "s3cr3t-value");
    let ran = world.run("run w.yaml -o json").exits(0).says("answered 307").says("Bearer ***");
    assert_eq!(step(&ran.json(), "a")["output"]["status"], 201);
    let requests: Vec<String> = requests.try_iter().collect();
    let key = |request: &str| request.lines().find(|line| line.starts_with("idempotency-key")).unwrap().to_owned();
    assert_eq!((requests.len(), key(&requests[0])), (2, key(&requests[1])));
    let last = &requests[1];
    assert!(
        last.starts_with("POST / ") && last.contains("Bearer s3cr3t-value") && last.ends_with(r#"{"say":"\"hi\""}"#),
        "{last}"
    );
    assert!(world.files("state").iter().all(|(_, content)| !content.contains("s3cr3t")));
}

#[test]
fn no_write_widens_who_can_read_a_file() {
    const ACL: &str = "system.posix_acl_access";
    let world = World::with(
        "params: {token: {type: secret, default: token}}
steps:
- {id: a, action: file.write, with: {path: secret, content: 'token={{ params.token | upper }}'}}
- {id: b, action: file.write, with: {path: plain, content: text}}
- {id: c, action: file.copy, with: {from: plain, path: private}}
- {id: d, action: file.write, with: {path: listed, content: new}}",
    );
    ["token", "private", "listed"].iter().for_each(|name| world.write(name, "s3cr3t"));
    std::fs::set_permissions(world.path("private"), std::fs::Permissions::from_mode(0o600)).unwrap();
    // The owner and user 7 may read it, and its group may not, though the mode then says 0640.
    let entries = [(1, 6, u32::MAX), (2, 4, 7), (4, 0, u32::MAX), (16, 4, u32::MAX), (32, 0, u32::MAX)];
    let entries = entries.map(|(tag, rights, id)| [[tag, 0, rights, 0], id.to_le_bytes()].concat());
    let acl = [vec![2, 0, 0, 0], entries.concat()].concat();
    rustix::fs::setxattr(world.path("listed"), ACL, &acl, rustix::fs::XattrFlags::empty()).unwrap();

    world.run("run w.yaml").exits(0);
    let mode = |name| world.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["secret", "plain", "private", "listed"].map(mode), [0o600, 0o644, 0o600, 0o640]);
    let mut kept = [0; 100];
    let length = rustix::fs::getxattr(world.path("listed"), ACL, &mut kept).unwrap();
    assert_eq!(kept[..length], acl);
}

#[test]
fn an_empty_value_widens_no_path_and_means_no_machine() {
    let steps = [
        "file.remove, with: {path: 'pods/{{ params.id }}'}",
        "file.remove, with: {path: '{{ params.id }}/no-such-folder'}",
        "exec, with: {command: [rm, -r, 'pods/{{ params.id }}/data']}",
        "shell, with: {script: 'rm -r $A', env: {A: 'pods/{{ params.id }}*'}}",
        "workflow.call, with: {workflow: wipe, node: '{{ params.id }}'}",
        r#"exec, with: {command: [sh, -c, "rm -r 'pods/{{ params.id }}'; true"]}"#,
        "file.remove, for_each: ['pods/{{ params.id }}'], with: {path: '{{ item }}'}",
        "set, with: {path: 'pods/{{ params.id }}'}",
        "set, done_if: [test, -e, 'pods/{{ params.id }}']",
    ];
    let world_with = |step: &str| {
        let world =
            World::with(&format!("params: {{id: {{type: string, default: ''}}}}\nsteps: [{{id: a, action: {step}}}]"));
        world.workflow("wipe", "steps: [{id: a, action: file.remove, with: {path: 'pods/{{ \"\" }}data'}}]");
        world.write("pods/data", "precious");
        world
    };
    for step in steps {
        let world = world_with(step);
        world.run("run w.yaml").exits(1).says(if step.contains("node") { "write `.`" } else { "is empty" });
        assert_eq!(world.read("pods/data"), "precious", "{step}");
    }
    let world = world_with(steps[4]);
    world.run("run w.yaml -p id=.").exits(0);
    assert!(!world.path("pods/data").exists());
}

#[test]
fn a_list_begins_again_when_its_token_has_expired_but_not_when_its_first_page_is_gone() {
    let url = serve_requests({
        let has_expired = std::cell::Cell::new(false);
        move |_, request| {
            let page = |name: &str, token: &str| {
                let items = json!([{"metadata": {"name": name}}]);
                (200, json!({"metadata": {"continue": token}, "items": items}).to_string())
            };
            let is_later = request.contains("continue=");
            match is_later {
                _ if request.contains("labelSelector=gone") || (is_later && !has_expired.replace(true)) => (
                    410,
                    json!({"status": "Failure", "code": 410, "reason": "Expired", "message": "too old"}).to_string(),
                ),
                true => page("b", ""),
                false => page("a", "next"),
            }
        }
    });
    let world = World::with(
        "params: {s: {type: string, default: ''}}
steps: [{id: a, action: kubernetes.nodes, with: {selector: '{{ params.s }}'}, timeout: 5s}]
outputs: {names: \"{{ steps.a.output | map(attribute='name') | join }}\"}",
    );
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": url}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    world.write("kubeconfig", config.to_string());
    assert_eq!(world.run("run w.yaml -o json").exits(0).json()["outputs"]["names"], "ab");
    world.run("run w.yaml -p s=gone").exits(170).says("answered 410: too old");
}
