//! SIGKILL at random moments, judged by what the steps themselves write down.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::harness::{World, campaign_size};

/// Each attempt holds a lock, and so does a helper that it leaves running for far longer than the
/// test takes. So the next attempt finds the lock taken unless the whole tree has been ended.
const STEP: &str = r#"
exec 9>"lock.$NODESAGA_STEP"
flock -n 9 || echo "overlap $NODESAGA_STEP" >>effects
echo "start $NODESAGA_STEP" >>effects
setsid sleep 100 &
sleep 0.02
if [ "$(grep -cxF "fail $NODESAGA_STEP" effects)" -lt "${1:-0}" ]; then
    echo "fail $NODESAGA_STEP" >>effects
    exit 1
fi
echo "end $NODESAGA_STEP" >>effects
"#;

const GRAPH: &str = "
max_interruptions: 1000
exit_codes: {BROKE: 100}
steps:
- {id: first, RUN, undo: {id: undo_first, RUN}}
- {id: left, FLAKY, undo: [{id: undo_left, FLAKY}, {id: undo_left_too, RUN}]}
- {id: right, needs: [first], RUN, for_each: [a, b, c], pace: {parallel: 2}}
- {id: join, needs: [left, right], RUN, undo: {id: undo_join, RUN}}
- {id: doomed, action: exec, with: {command: [sh, step.sh, 999]}, exit_code: BROKE}
- {id: never, RUN}
finally:
- {id: last, RUN}";

/// Each step, and those that have to be over before it starts.
const ORDER: [(&str, &[&str]); 12] = [
    ("first", &[]),
    ("left", &["first"]),
    ("right[a]", &["first"]),
    ("right[b]", &["first"]),
    ("right[c]", &["first"]),
    ("join", &["left", "right[a]", "right[b]", "right[c]"]),
    ("doomed", &["join"]),
    ("undo_join", &["doomed"]),
    ("undo_left", &["undo_join"]),
    ("undo_left_too", &["undo_left"]),
    ("undo_first", &["undo_left_too"]),
    ("last", &["undo_first"]),
];

#[test]
fn no_ended_step_runs_again_none_is_lost_and_none_overlaps() {
    // A runner sleeps for much of its life, so several fit on a core.
    const LANES: u64 = 4;
    let each = campaign_size("NODESAGA_TEST_KILLS", 200).div_ceil(LANES);
    std::thread::scope(|scope| (0..LANES).for_each(|seed| drop(scope.spawn(move || kill_at_least(each, seed)))));
}

fn kill_at_least(count: u64, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut kills, mut runs, mut repeated_starts) = (0, 0, 0);
    while kills < count || (repeated_starts == 0 && runs < 10) {
        runs += 1;
        let flaky = "action: exec, with: {command: [sh, step.sh, 2]}, retry: {attempts: 3, delay: 10ms, jitter: 0.5}";
        let world =
            World::with(&GRAPH.replace("RUN", "action: exec, with: {command: [sh, step.sh]}").replace("FLAKY", flaky));
        world.write("step.sh", STEP);
        let mut starts_when_ended = BTreeMap::new();
        // It grows, so that a busy machine gets through too.
        let mut life_ms = 120;
        let ran = loop {
            let runner = world.spawn("run w.yaml --key once");
            std::thread::sleep(Duration::from_micros(rng.u64(..life_ms * 1000)));
            let ran = runner.kill();
            if ran.code.is_some() {
                break ran;
            }
            kills += 1;
            life_ms += 10;
            for id in ended_steps(&world) {
                starts_when_ended.entry(id.clone()).or_insert_with(|| starts(&world.read("effects"), &id));
            }
        };
        ran.exits(100);
        let effects = world.read("effects");
        judge(&effects);
        for (id, count) in starts_when_ended {
            assert_eq!(starts(&effects, &id), count, "{id} ran after it had ended:\n{effects}");
        }
        assert_eq!(world.runs().len(), 1);
        repeated_starts += starts(&effects, "first") + starts(&effects, "join") + starts(&effects, "last") - 3;
    }
    eprintln!("seed {seed}: {kills} kills in {runs} runs");
    assert!(repeated_starts > 0, "no kill fell inside a step");
}

fn ended_steps(world: &World) -> Vec<String> {
    let status = world.run("status last -o json");
    let steps =
        if status.code == Some(2) { Vec::new() } else { status.exits(0).json()["steps"].as_array().unwrap().clone() };
    let ended =
        steps.iter().filter(|step| ["succeeded", "failed", "undone"].contains(&step["state"].as_str().unwrap()));
    ended.map(|step| step["id"].as_str().unwrap().to_owned()).collect()
}

fn starts(effects: &str, id: &str) -> usize {
    effects.lines().filter(|line| line.strip_prefix("start ") == Some(id)).count()
}

fn judge(effects: &str) {
    let lines: Vec<(&str, &str)> = effects.lines().map(|line| line.split_once(' ').unwrap()).collect();
    assert!(lines.iter().all(|&(what, id)| what != "overlap" && id != "never"), "{effects}");
    let last_of =
        |id: &str| lines.iter().rposition(|line| line.1 == id).unwrap_or_else(|| panic!("{id} was lost:\n{effects}"));
    for (id, before) in ORDER {
        assert_eq!(lines[last_of(id)].0, if id == "doomed" { "fail" } else { "end" }, "{id} was lost:\n{effects}");
        let first_start = lines.iter().position(|line| line.1 == id).unwrap();
        assert!(
            before.iter().all(|earlier| last_of(earlier) < first_start),
            "a step before {id} ran after it:\n{effects}"
        );
    }
}
