//! Locks and keys: one process for a run, one unfinished run for a lock.

use crate::harness::{World, eventually};

const GATED: &str = "
params: {n: {type: int, default: 1}}
steps:
- {id: a, action: shell, with: {script: 'echo a >>effects; until [ -e go ]; do sleep 0.02; done'}}";

#[test]
fn of_twenty_at_once_one_runs_and_the_rest_are_busy() {
    let world = World::with(GATED);
    let mut runners: Vec<_> = (0..20).map(|_| world.spawn("run w.yaml")).collect();
    eventually("all but one have exited", || {
        runners.iter_mut().map(|runner| runner.has_exited()).filter(|&exited| exited).count() >= 19
    });
    world.write("go", "");
    let mut ran: Vec<_> = runners.into_iter().map(|runner| runner.wait()).collect();
    ran.sort_by_key(|ran| ran.code);
    ran.remove(0).exits(0);
    let runs = world.runs();
    for loser in ran {
        loser.exits(242).says(runs[0]["id"].as_str().unwrap());
    }
    assert_eq!((runs.len(), world.effects().as_str()), (1, "a"));
    assert_eq!(world.path("state/runs").read_dir().unwrap().count(), 1);
    assert_eq!(world.run("boot").exits(0).stderr, "", "boot checks every page");
}

#[test]
fn an_unfinished_run_holds_its_lock_without_a_runner() {
    let world = World::with("lock: node\nparams: {n: {type: int, default: 1}}\nsteps: [{id: a, HANG}]");
    world.workflow("rival", "lock: node\nsteps: [{id: rival, LOG}]");
    world.workflow("other", "steps: [{id: other, LOG}]");
    let runner = world.spawn_until_hung("run w.yaml");
    world.run("resume w").exits(242);
    world.run("resume").exits(0);
    runner.kill();
    world.run("run rival.yaml").exits(242).says("of w holds the lock `node`");
    world.run("run w.yaml -p n=2").exits(242);
    world.run("run other.yaml").exits(0);
    world.run("run w.yaml -p n=1").exits(0);
    world.run("run rival.yaml").exits(0);
    assert_eq!((world.effects().as_str(), world.runs().len()), ("a other a rival", 3));
}

#[test]
fn a_key_waits_for_and_then_reports_its_one_run() {
    let world = World::with(GATED);
    let runners = [world.spawn("run w.yaml --key k"), world.spawn("run w.yaml --key k")];
    eventually("the step has started", || world.effects() == "a");
    world.write("go", "");
    runners.into_iter().for_each(|runner| drop(runner.wait().exits(0)));
    world.run("run w.yaml --key k").exits(0);
    world.run("run w.yaml --key k -p n=2").exits(2).says("other parameters");
    assert_eq!(world.effects(), "a");
}

#[test]
fn runs_are_pruned_by_age_unless_they_are_unfinished() {
    let world = World::with("steps: [{id: a, action: set}]");
    world.workflow("asking", "steps: [{id: a, action: approve}]");
    world.run("run asking.yaml").exits(241);
    world.run("run w.yaml").exits(0);
    world.sql("UPDATE runs SET ended_us = 1 WHERE ended_us IS NOT NULL");
    world.reboot();
    let newest = world.run("run w.yaml -o json").exits(0).json();
    let runs = world.runs();
    assert_eq!((runs.len(), &runs[0]["id"], runs[1]["workflow"].as_str()), (2, &newest["id"], Some("asking")));
    assert_eq!(world.path("state/runs").read_dir().unwrap().count(), 2);
}

#[test]
fn runs_are_pruned_by_number() {
    let world = World::with("steps: [{id: a, action: set}]");
    let oldest = world.run("run w.yaml -o json").exits(0).json();
    // They stand in for runs as long as nothing reads them.
    world.sql(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 998)
         INSERT INTO runs (id, workflow, lock, start, checksum, machine_id, ended_us)
         SELECT printf('%032d', i), workflow, lock, start, 0, machine_id, ended_us FROM runs, n",
    );
    for code in [0, 2] {
        world.run("run w.yaml").exits(0);
        world.run(&format!("status {}", oldest["id"].as_str().unwrap())).exits(code);
    }
}

#[test]
fn the_same_command_resumes_only_a_run_of_the_same_files() {
    let world =
        World::with("steps: [{id: a, action: approve}, {id: b, action: workflow.call, with: {workflow: child}}]");
    world.workflow("child", "steps: [{id: old, LOG}]");
    world.run("run w.yaml").exits(241);
    ["w.yaml", "child.yaml"].iter().for_each(|name| world.write(&format!("copy/{name}"), world.read(name)));
    world.run("run copy/w.yaml").exits(242).says("began with another file");
    world.edit("w.yaml", "steps:", "# A comment changes nothing.\nsteps:");
    world.run("run copy/../w.yaml").exits(241);
    for (file, old, new) in [("child.yaml", "old", "new"), ("w.yaml", "id: b", "id: c")] {
        world.edit(file, old, new);
        world.run("run w.yaml").exits(242).says("nodesaga resume").says("nodesaga cancel");
        world.edit(file, new, old);
    }
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_key_stays_used_after_its_run_is_pruned() {
    let world = World::with("steps: [{id: a, LOG}]");
    world.run("run w.yaml --key once").exits(0);
    world.run("prune --keep 0").exits(0);
    world.run("run w.yaml --key once").exits(2).says("ended with 0 SUCCESS and has been pruned");
    assert_eq!((world.effects().as_str(), world.runs().len()), ("a", 0));
}

#[test]
fn a_lock_per_cluster_excludes_runs_on_that_cluster_and_those_that_name_none() {
    let world = World::new();
    let contexts = ["a", "b", "also-a"].map(|name| serde_json::json!({"name": name, "context": {"cluster": name}}));
    let clusters = [("a", "one"), ("b", "two"), ("also-a", "one:443/")]
        .map(|(name, host)| serde_json::json!({"name": name, "cluster": {"server": format!("https://{host}")}}));
    world.write(
        "kubeconfig",
        serde_json::json!({"current-context": "a", "contexts": contexts, "clusters": clusters}).to_string(),
    );
    let steps = "steps: [{id: ask, action: approve}]";
    world.workflow(
        "w",
        &format!("lock: l\nlock_per_cluster: true\nparams: {{context: {{type: string, default: ''}}}}\n{steps}"),
    );
    world.workflow("any", &format!("lock: l\n{steps}"));
    world.run("run w.yaml").exits(241);
    world.run("run w.yaml -p context=b").exits(241);
    world.run("run w.yaml -p context=also-a").exits(242).says("`l@one:443`");
    world.run("run any.yaml").exits(242);
    world.runs().iter().for_each(|run| drop(world.run(&format!("cancel {}", run["id"].as_str().unwrap())).exits(0)));
    world.run("run any.yaml").exits(241);
    world.run("run w.yaml").exits(242);
}
