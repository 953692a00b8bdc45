//! The journal's disk fails, at each system call in turn.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{RUN, WHOLE, has_gone_on, has_unwound, saga};
use crate::harness::{BINARY, Background, Ran, World, eventually};

const SYNCS: &str = "fsync,fdatasync";
const WRITES: &str = "pwrite64";

/// Has strace do `fault` to those of `calls` that touch the journal. All of its writes and syncs go to the file `calls`.
fn run_with(world: &World, calls: &str, fault: &str) -> Ran {
    let files =
        ["", "-wal", "-journal"].map(|suffix| format!("-P {}{suffix}", world.path("state/journal.db").display()));
    let tracing = format!("-f -qq -y -s0 -o calls -e signal=none -e trace={SYNCS},{WRITES} {}", files.join(" "));
    world.run_under(&format!("strace {tracing} -e inject={calls}:{fault}"), RUN)
}

fn with_a_journal() -> World {
    let world = saga();
    world.run("boot").exits(0);
    world
}

/// Calls `case` with 1, 2, 3 and so on until it finds no such call. Returns how many there were.
fn for_each_call(case: impl Fn(u32) -> bool) -> usize {
    (1..).take_while(|&number| case(number)).count()
}

#[test]
#[ignore = "needs strace: tests/testbed/run faults"]
fn a_failed_write_or_sync_at_any_commit_leaves_the_work_done_or_undone() {
    let faults = [(SYNCS, "EIO"), (WRITES, "ENOSPC"), (WRITES, "EROFS")];
    // Once, which a second try gets over; for a while; and for good.
    let spans: [fn(u32) -> String; 3] = [|n| format!("{n}"), |n| format!("{n}..{}", n + 1), |n| format!("{n}+")];
    for ((calls, error), span) in faults.into_iter().flat_map(|fault| spans.map(|span| (fault, span))) {
        let cases = for_each_call(|number| {
            // A commit is several writes, and which of them fails makes little difference.
            let number = if calls == WRITES { number * 5 - 4 } else { number };
            let (world, fault) = (with_a_journal(), format!("error={error}:when={}", span(number)));
            let ran = run_with(&world, calls, &fault);
            let (effects, case) = (world.effects(), format!("{calls}:{fault}: {}\n{}", world.effects(), ran.stderr));
            match ran.code {
                Some(0) => assert_eq!(effects, WHOLE, "{case}"),
                Some(244) => assert!(["", WHOLE].contains(&&*effects) || has_unwound(&effects), "{case}"),
                _ => panic!("{case}"),
            }
            world.run("resume");
            assert_eq!(world.effects(), effects, "a node that is back is left alone; {case}");
            for run in world.runs().iter().filter(|run| run["workflow"] == "w") {
                let is_right = if run["state"] == "succeeded" { effects == WHOLE } else { run["exit_code"] == 244 };
                assert!(is_right && (ran.code != Some(0) || run["exit_code"] == 0), "{run}; {case}");
            }
            assert!(!world.run("trace w -o json").stdout.contains("attempt_failed"), "{case}");
            world.read("calls").contains("INJECTED")
        });
        eprintln!("{calls} {error} {}: {cases} cases", span(1));
        assert!(cases > 8);
    }
}

/// Blanks some or all of what strace has seen written and not synced.
fn drop_unsynced(world: &World, mut is_lost: impl FnMut() -> bool) {
    let calls = world.read("calls");
    let mut unsynced: HashMap<&str, Vec<(usize, u64)>> = HashMap::new();
    for line in calls.lines().filter(|line| !line.ends_with("= ?")) {
        let Some((path, rest)) = line.split_once('<').and_then(|(_, rest)| rest.split_once('>')) else { continue };
        match rest.split([',', ')']).map(str::trim).collect::<Vec<_>>()[..] {
            [_, _, length, offset, _] => {
                unsynced.entry(path).or_default().push((length.parse().unwrap(), offset.parse().unwrap()));
            }
            _ if line.ends_with("= 0") => drop(unsynced.remove(path)),
            _ => {}
        }
    }
    for (path, writes) in unsynced {
        let Ok(file) = File::options().write(true).open(path) else { continue };
        for (length, offset) in writes.into_iter().filter(|_| is_lost()) {
            file.write_all_at(&vec![0; length], offset).unwrap();
        }
    }
    fs::remove_file(world.path("state/journal.db-shm")).ok();
    world.reboot();
}

#[test]
#[ignore = "needs strace: tests/testbed/run faults"]
fn a_power_cut_in_any_commit_repeats_no_ended_step() {
    // From an empty folder, the first commits are those of the migration.
    for (calls, new_world) in [(WRITES, with_a_journal as fn() -> World), (SYNCS, saga)] {
        let cases = for_each_call(|number| {
            let (world, mut rng) = (new_world(), fastrand::Rng::with_seed(number.into()));
            if run_with(&world, calls, &format!("signal=KILL:when={number}")).code.is_some() {
                return false;
            }
            drop_unsynced(&world, || number % 2 == 0 || rng.bool());
            let before = world.effects();
            world.run("boot").exits(0);
            world.run(RUN).exits(0);
            assert!(has_gone_on(&before, &world.effects()), "{calls} {number}: {before}, then {}", world.effects());
            assert!(world.files("state").iter().all(|(name, _)| !name.contains("damaged")), "{calls} {number}");
            true
        });
        eprintln!("a power cut at each {calls}: {cases} cases");
        assert!(cases > 8);
    }
}

#[test]
#[ignore = "needs strace: tests/testbed/run faults"]
fn a_signal_during_a_commit_is_taken_after_it() {
    for (signal, code) in [("TERM", 143), ("INT", 130)] {
        let cases = for_each_call(|number| {
            let world = with_a_journal();
            let ran = run_with(&world, SYNCS, &format!("signal={signal}:when={number}"));
            let before = world.effects();
            assert!(ran.code == Some(code) || (ran.code == Some(0) && before == WHOLE), "{number}: {ran:?}");
            world.run(RUN).exits(0);
            assert!(has_gone_on(&before, &world.effects()), "{number}: {before}, then {}", world.effects());
            ran.code != Some(0)
        });
        assert!(cases > 6, "{cases}");
    }
}

/// `b` waits for the file `go`.
fn waiting_at_b() -> World {
    let world = saga();
    let script = "touch hung; until [ -e go ]; do sleep 0.01; done; echo b >>effects";
    world.workflow("child", &format!("steps: [{{id: b, action: shell, with: {{script: '{script}'}}}}]"));
    world
}

#[test]
fn a_journal_that_is_locked_for_a_while_is_waited_for() {
    let world = waiting_at_b();
    let runner = world.spawn_until_hung(RUN);
    world.sql_and_then("BEGIN IMMEDIATE", || {
        world.write("go", "");
        eventually("the step has ended", || world.effects() == "a b");
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert_eq!((world.status("w")["state"].as_str(), world.effects().as_str()), (Some("running"), "a b"));
    });
    runner.wait().exits(0);
    assert_eq!(world.effects(), WHOLE);
}

#[test]
#[ignore = "needs libfaketime: tests/testbed/run faults"]
fn a_journal_that_stays_locked_unwinds_the_run() {
    let world = waiting_at_b();
    // Thirty times as fast, so the 60 s pass in 2.
    let mut command = world.command(RUN);
    let runner = crate::harness::Background::spawn(super::clock::faked(&mut command).env("FAKETIME", "+0 x30"));
    eventually("the step has started", || world.path("hung").exists());
    world.sql_and_then("BEGIN IMMEDIATE", || {
        world.write("go", "");
        runner.wait().exits(244).says("stayed locked for 60 s");
    });
    world.run("resume").exits(244);
    assert_eq!(world.effects(), "a b b.undo a.undo f");
}

#[test]
fn a_read_only_folder_starts_nothing_and_lets_a_run_unwind() {
    // Without its capabilities, root is bound by permissions too.
    let bound =
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-all --inh-caps=-all" } else { "env" };
    let world = saga();
    let chmod = |mode| assert!(world.program("chmod").args(["-R", mode, "state"]).status().unwrap().success());
    world.workflow("other", "steps: [{id: other, LOG}]");
    world.run_until_boundary(5);
    assert_eq!(world.effects(), "a");
    chmod("a-w");
    world.run_under(bound, "run other.yaml").exits(244);
    world.run_under(bound, "status w").exits(0).says("interrupted");
    let resumed = [world.run_under(bound, "resume"), world.run_under(bound, "resume")];
    chmod("u+w");
    assert_eq!(resumed.map(|ran| ran.code), [Some(244); 2]);
    world.run("resume").exits(244);
    assert_eq!(world.effects(), "a a.undo f");
}

#[test]
#[ignore = "needs strace: tests/testbed/run faults"]
fn a_child_that_commits_while_a_pause_is_lifted_goes_on() {
    let until = |file: &str| format!("until [ -e {file} ]; do sleep 0.05; done");
    let world = World::with(&format!(
        "steps:
- {{id: alive, action: shell, with: {{script: '{}', sync: false}}}}
- {{id: children, needs: [], for_each: range(40), pace: {{parallel: 40}}, action: workflow.call,
   with: {{workflow: child, params: {{n: '{{{{ item }}}}'}}}}}}",
        until("enough")
    ));
    let nap = format!(
        "{{env: {{N: '{{{{ params.n / 30 }}}}'}}, script: 'echo >>begun; {}; sleep $N', sync: false}}",
        until("go")
    );
    let steps = format!("steps: [{{id: a, action: shell, with: {nap}}}, {{id: b, action: set}}]");
    world.workflow("child", &format!("params: {{n: {{type: int}}}}\n{steps}"));
    // With slow commits, some child is nearly always in one.
    let slowly = "-D -fqq -o calls --seccomp-bpf -e trace=fdatasync -e inject=fdatasync:delay_enter=15ms";
    let runner = Background::spawn(world.program("strace").args(slowly.split(' ')).args([BINARY, "run", "w.yaml"]));
    eventually("all have begun", || world.read("begun").len() == 40);
    world.run("pause w").exits(0);
    world.write("go", "");
    world.run("resume w").exits(0);
    world.write("enough", "");
    world.run("wait w --timeout 60s").exits(0);
    runner.wait().exits(0);
}
