//! What a release has written, under today's binary.

use serde_json::Value;

use crate::harness::{BINARY, Background, PROJECT, Ran, World, eventually};

/// Each run of `tests/journals/write.sh`: how it ends, and the commands that it still has to run.
const RUNS: [(&str, i32, &[&str]); 12] = [
    ("succeeded", 0, &[]),
    ("failed", 100, &[]),
    ("halfway", 0, &["b"]),
    ("undoing", 1, &["undo", "f"]),
    ("sleeping", 0, &["b"]),
    ("asking", 0, &["c"]),
    ("paused", 0, &["a"]),
    ("cancelled", 243, &["undo"]),
    ("listing", 0, &["y", "z"]),
    ("callee", 0, &["b"]),
    ("rebooting", 0, &["b"]),
    ("last-of-all", 0, &["a"]),
];

/// Later releases may add fields. Those that depend on the time of reading are left out.
fn still_has(now: &Value, then: &Value) -> bool {
    let is_stable = |key: &str| !["duration_ms", "waiting_on"].contains(&key);
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(key, then)| !is_stable(key) || still_has(&now[key], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| still_has(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn the_journal_of_each_format_opens_whole_and_its_runs_go_on() {
    let formats = std::fs::read_dir(format!("{PROJECT}/migrations")).unwrap().count();
    for format in 1..=formats {
        let world = World::sandbox_from("");
        let archive = format!("{PROJECT}/tests/journals/format-{format}.tar.gz");
        Ran::from(world.program("tar").args(["-C", "box", "--no-same-owner", "-xzf", &archive]).output().unwrap())
            .exits(0);
        let statuses = world.read("box/status.json");
        let statuses: Vec<Value> =
            serde_json::Deserializer::from_str(&statuses).into_iter().map(Result::unwrap).collect();
        assert_eq!(statuses.len(), world.runs().len());
        for then in &statuses {
            let now = world.status(then["id"].as_str().unwrap());
            assert!(still_has(&now, then), "{now:#}\nwas\n{then:#}");
        }

        world.run("boot").exits(1);
        for command in ["approve asking", "resume paused", "wait calling", "wait linux-node-reset"] {
            world.run(command).exits(0);
        }
        let history = world.read("box/history.log");
        for (name, code, commands) in RUNS {
            world.run(&format!("wait {name} --timeout 1s")).exits(code);
            let prefix = format!("run {name}-");
            assert_eq!(history.lines().filter_map(|line| line.strip_prefix(&prefix)).collect::<Vec<_>>(), commands);
        }
        assert_eq!(world.node()["services"]["kubelet"]["running"], true);
    }
}

#[test]
fn a_run_may_replace_nodesaga_itself() {
    let replace = "install $NEW bin/new && mv bin/new bin/nodesaga && nodesaga status w >seen";
    let world = World::with(&format!(
        "steps:
- {{id: replace, action: shell, with: {{script: '{replace}', env: {{NEW: '{BINARY}'}}}}}}
- {{id: old, LOG}}
- {{id: either, HANG}}
- {{id: new, LOG}}"
    ));
    Ran::from(world.program("install").args(["-D", BINARY, "bin/nodesaga"]).output().unwrap()).exits(0);
    let old = Background::spawn(world.program("nodesaga").args(["run", "w.yaml"]));
    eventually("the old one has gone on", || world.path("hung").exists());
    let program = std::fs::read_link(format!("/proc/{}/exe", old.pid().as_raw_pid())).unwrap();
    assert!(program.ends_with("nodesaga (deleted)") && world.read("seen").contains("running"));
    old.kill();
    Ran::from(world.program("nodesaga").arg("resume").output().unwrap()).exits(0);
    assert_eq!(world.effects(), "old either either new");
}
