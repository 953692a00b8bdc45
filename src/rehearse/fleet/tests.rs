//! The rules of a policy, held against seeded histories of a modelled fleet.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};

use super::Manifests;
use super::model::{CONTROL_PLANE, Cure, Fleet, MINUTE};
use crate::engine::Timestamp;
use crate::policy::{Episode, Member, Memory, Mode, Phase, Reading, Rules, Snapshot, Summary, Trigger};

/// A Saturday, at 21:00.
const START: Timestamp = Timestamp(1_798_923_600_000_000);
const PATCHING: usize = 0;
const REPAIR: usize = 1;

fn manifests(objects: &[(&str, Value)]) -> Result<Manifests, String> {
    let document = |(place, (kind, spec)): (usize, &(&str, Value))| {
        json!({"apiVersion": "nodesaga.io/v1", "kind": kind, "metadata": {"name": format!("o{place}")}, "spec": spec})
            .to_string()
    };
    let text = objects.iter().enumerate().map(document).collect::<Vec<_>>().join("\n---\n");
    Manifests::parse(text.as_bytes(), |policy| Rules::of(&policy.spec)).map_err(|fault| fault.message)
}

fn patching(pace: &Value) -> (&'static str, Value) {
    (
        "NodePolicy",
        json!({"allNodes": true, "when": {"condition": "RebootRequired"}, "do": [{"workflow": "node-reboot"}], "pace": pace}),
    )
}

fn repair(pace: &Value) -> (&'static str, Value) {
    let ladder = json!([
        {"workflow": "restart-kubelet", "within": "2m"},
        {"workflow": "linux-node-reset", "within": "10m"},
        {"workflow": "node-reboot", "within": "15m"},
        {"workflow": "power-cycle", "within": "20m", "runOn": {}, "fences": true},
    ]);
    ("NodePolicy", json!({"allNodes": true, "when": {"condition": "Ready", "for": "3m"}, "do": ladder, "pace": pace}))
}

#[test]
fn each_incident_ends_as_it_should() {
    let pace = json!({"parallel": "10%", "canary": 1, "window": "sat,sun 22:00-06:00"});
    let budget = ("NodeBudget", json!({"nodeSelector": {}, "maxDown": 2}));
    let both = manifests(&[patching(&pace), repair(&json!({"parallel": 5})), budget]).unwrap();
    let told = |played: &super::Played| {
        let done = played.done.iter().map(|tally| format!("{} x{}", tally.workflow, tally.runs));
        assert_eq!(played.is_right, Some(true), "{}: {:#?}", played.incident, played.story);
        format!("{}: {}", played.incident, done.collect::<Vec<_>>().join(", "))
    };
    let expected = [
        "all-due: node-reboot x33",
        "stopped-kubelet: restart-kubelet x1",
        "flapping: restart-kubelet x1, linux-node-reset x1, node-reboot x1",
        "zone-outage: ",
        "many-down: ",
        "api-away: ",
        "broken-check: ",
        "bad-patch: node-reboot x1",
        "marker-stays: node-reboot x1",
        "death-in-a-rollout: node-reboot x33, power-cycle x1",
        "control-plane: restart-kubelet x2, linux-node-reset x2, node-reboot x2",
    ];
    assert_eq!(both.play(30, None, START).iter().map(told).collect::<Vec<_>>(), expected);
}

#[test]
fn a_careless_policy_ends_wrong() {
    let spec =
        json!({"allNodes": true, "when": {"condition": "Ready", "for": "10s"}, "do": [{"workflow": "node-reboot"}]});
    let played =
        manifests(&[("NodePolicy", spec), patching(&json!({"maxFailures": 3}))]).unwrap().play(30, None, START);
    let wrong: Vec<_> = played.iter().filter(|one| one.is_right == Some(false)).map(|one| one.incident).collect();
    assert_eq!(wrong, ["stopped-kubelet", "api-away", "bad-patch"]);
}

#[test]
fn the_pace_begins_with_one_and_doubles_after_each_success() {
    let manifests = manifests(&[patching(&json!({"parallel": 8, "canary": 1}))]).unwrap();
    let mut fleet = Fleet::new(&manifests, 60, START);
    for _ in 0..2 {
        fleet.deeds.clear();
        fleet
            .machines
            .iter_mut()
            .skip(CONTROL_PLANE)
            .for_each(|machine| machine.conditions = ["RebootRequired".to_owned()].into());
        fleet.pass(48 * 60 * MINUTE);
        let batches: Vec<usize> = fleet.deeds.chunk_by(|one, next| one.at == next.at).map(<[_]>::len).collect();
        assert_eq!(
            (&batches[..2], batches.iter().sum::<usize>(), fleet.most_at_once),
            (&[1, 2][..], 60, 8),
            "{batches:?}"
        );
    }
}

#[test]
fn a_soak_outlasts_a_window_and_the_canary_s_episode() {
    let manifests =
        manifests(&[patching(&json!({"parallel": 8, "canary": 1, "soak": "3d", "window": "sat 22-24"}))]).unwrap();
    let mut fleet = Fleet::new(&manifests, 10, START);
    fleet.machines.iter_mut().for_each(|machine| machine.conditions = ["RebootRequired".to_owned()].into());
    let after_a_week = || {
        fleet.pass(7 * 24 * 60 * MINUTE);
        fleet.deeds.len()
    };
    assert_eq!(std::iter::repeat_with(after_a_week).take(2).collect::<Vec<_>>(), [1, 13]);
}

#[test]
fn a_canary_that_dies_after_its_rung_stops_the_policy_even_if_a_person_has_it() {
    let manifests = manifests(&[patching(&json!({"parallel": 8}))]).unwrap();
    let mut fleet = Fleet::new(&manifests, 10, START);
    fleet.machines[CONTROL_PLANE].conditions = ["RebootRequired".to_owned()].into();
    fleet.pass(6 * MINUTE);
    (fleet.machines[CONTROL_PLANE].has_no_kubelet, fleet.machines[CONTROL_PLANE].has_opted_out) = (true, true);
    fleet.pass(2 * MINUTE);
    fleet.machines.iter_mut().for_each(|machine| machine.conditions = ["RebootRequired".to_owned()].into());
    fleet.pass(72 * 60 * MINUTE);
    assert_eq!((fleet.deeds.len(), fleet.summaries[0].state), (1, "stopped"));
}

#[test]
fn the_gentle_rungs_are_still_there_for_an_agent_that_is_back_before_its_fence() {
    let manifests = manifests(&[repair(&json!({}))]).unwrap();
    let mut fleet = Fleet::new(&manifests, 10, START);
    (fleet.machines[CONTROL_PLANE].has_no_kubelet, fleet.machines[CONTROL_PLANE].has_no_agent) = (true, true);
    fleet.helpers.clear();
    fleet.pass(8 * MINUTE);
    assert!(fleet.story.iter().any(|(_, line)| line.contains("power-cycle cannot begin")), "{:?}", fleet.story);
    fleet.machines[CONTROL_PLANE].has_no_agent = false;
    fleet.pass(60 * MINUTE);
    assert_eq!(fleet.deeds.iter().map(|deed| deed.rung).collect::<Vec<_>>(), [0]);
}

#[test]
fn weekly_work_keeps_its_window() {
    let spec = json!({"allNodes": true, "when": {"every": "7d"}, "do": [{"workflow": "os-patch"}], "pace": {"window": "sat 22-24"}});
    let manifests = manifests(&[("NodePolicy", spec)]).unwrap();
    let mut fleet = Fleet::new(&manifests, 5, START);
    fleet.machines.iter_mut().for_each(|machine| machine.is_old = true);
    fleet.pass(20 * 7 * 24 * 60 * MINUTE);
    assert_eq!(fleet.deeds.len(), 20 * 8);
}

#[test]
fn a_window_that_is_too_short_for_all_starves_no_node() {
    const WEEK: u64 = 7 * 24 * 60 * MINUTE;
    let pace = json!({"window": "sat 22-23", "canary": 1});
    let weekly = json!({"allNodes": true, "when": {"every": "7d"}, "do": [{"workflow": "os-patch"}], "pace": pace});
    for policy in [("NodePolicy", weekly), patching(&pace)] {
        let manifests = manifests(&[policy]).unwrap();
        let mut fleet = Fleet::new(&manifests, 20, START);
        fleet.machines.iter_mut().for_each(|machine| machine.is_old = true);
        for _ in 0..6 {
            let before = fleet.deeds.len();
            fleet.machines.iter_mut().for_each(|machine| machine.conditions = ["RebootRequired".to_owned()].into());
            fleet.pass(WEEK);
            assert!(fleet.deeds.len() - before < 20 && fleet.deeds[before].node >= CONTROL_PLANE);
        }
        let done: BTreeSet<usize> = fleet.deeds.iter().map(|deed| deed.node).collect();
        assert_eq!(done, (0..20 + CONTROL_PLANE).collect());
    }
}

#[test]
fn a_policy_with_nothing_due_says_what_comes_next() {
    let outlook = |pace: Value| {
        let spec = json!({"allNodes": true, "when": {"every": "10d"}, "do": [{"workflow": "os-patch"}], "pace": pace});
        let manifests = manifests(&[("NodePolicy", spec)]).unwrap();
        let mut fleet = Fleet::new(&manifests, 5, START);
        fleet.pass(MINUTE);
        fleet.summaries[0].outlook.clone().unwrap()
    };
    assert_eq!(outlook(json!({})), "no node is due; the next is cp-1, at 2027-01-12T21:00:00Z");
    assert_eq!(
        outlook(json!({"window": "sat 22-24"})),
        "no node is due; the next is cp-1, at 2027-01-11T21:00:00Z, and waits for the window at 2027-01-16T22:00:00Z"
    );
}

#[test]
fn a_policy_that_waits_says_until_when() {
    let manifests = manifests(&[patching(&json!({"window": "sat 22-24", "canary": 1, "soak": "1h"}))]).unwrap();
    let mut fleet = Fleet::new(&manifests, 5, START);
    fleet.machines.iter_mut().for_each(|machine| machine.conditions = ["RebootRequired".to_owned()].into());
    let mut hold_after = |minutes| {
        fleet.pass(minutes * MINUTE);
        let Summary { hold, notes, .. } = &fleet.summaries[0];
        format!("{}. {}", hold.as_ref().unwrap().message, notes[0].message)
    };
    assert_eq!(
        hold_after(30),
        "no window is open: sat 22:00-00:00 UTC; it goes on at 2027-01-02T22:00:00Z. for node-reboot"
    );
    assert!(hold_after(38).starts_with(
        "the canaries have to stay well for 10m, and the others follow 1h later. after node-reboot; it has to stay well until 2027-01-02T22:1"
    ));
    assert!(hold_after(30).starts_with("the canaries have passed, and the others follow at 2027-01-02T23:1"));
}

#[test]
fn a_refused_node_is_never_promised_a_time_that_has_passed() {
    let manifests = manifests(&[patching(&json!({}))]).unwrap();
    let note = |reading, retry: Timestamp| {
        let refused = Episode::default().moved_to(Phase::Refused, retry, "no");
        let node = Member { reading, is_up: true, episode: Some(refused), ..Member::default() };
        let (rules, memory) = (&manifests.policies[0].rules, Memory::default());
        let snapshot = Snapshot {
            policy: "",
            rules,
            mode: Mode::Active,
            members: &[&node],
            helpers: &[],
            lost: &[],
            memory,
            heard_since: Timestamp(0),
            now: START,
        };
        let summary = snapshot.decide().summary;
        assert_eq!(summary.state, "waiting");
        summary.notes[0].message.clone()
    };
    assert_eq!(note(Reading::Met, START.plus_ms(60_000)), "no; it is tried again at 2027-01-02T21:01:00Z");
    assert!(note(Reading::Met, START).ends_with("waits for its turn to be tried again"));
    assert!(note(Reading::Clear, START).ends_with("is forgotten once it has been well for 10m"));
}

#[test]
fn a_mistake_in_a_policy_is_named() {
    for (change, cause) in [
        (json!({"allNodes": false}), "give a nodeSelector"),
        (json!({"allNodes": false, "nodeSelector": {"matchLabels": {}}}), "give a nodeSelector"),
        (json!({"when": {}}), "either condition or every"),
        (json!({"when": {"every": "7d", "for": "1m"}}), "belong to a condition"),
        (json!({"when": {"condition": "Ready", "status": true}}), "every node that is well"),
        (json!({"when": {"condition": "Disk", "status": ["True", "Unknown"]}}), "triggers nothing"),
        (json!({"when": {"condition": "Disk", "status": "bad"}}), "is not True, False or Unknown"),
        (json!({"when": {"condition": "Disk", "fro": "1m"}}), "when: `fro` is not a key"),
        (json!({"when": {"condition": "NotReady"}}), "write Ready"),
        (json!({"do": [{"workflow": "power-cycle", "runOn": {}}]}), "add `fences: true`"),
        (json!({"do": []}), "from 1 to 16"),
        (json!({"do": [{"workflow": "w", "fences": true}]}), "needs runOn"),
        (json!({"do": [{"workflow": "w", "fences": true, "runOn": {}}]}), "cannot fence"),
        (json!({"pace": {"parallel": 0}}), "set paused"),
        (json!({"pace": {"freezes": ["christmas"]}}), "is no freeze"),
        (json!({"forgetAfter": "5m"}), "longer than healthyFor"),
    ] {
        let (kind, mut spec) = patching(&json!({}));
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let refusal = manifests(&[(kind, spec)]).err().unwrap_or_default();
        assert!(refusal.contains(cause), "{change}: {refusal}");
    }
}

/// What an onlooker knows, without the episodes.
#[derive(Default)]
struct Witness {
    /// By policy and node.
    met_since: HashMap<(usize, usize), Timestamp>,
    last_deed: HashMap<(usize, usize), (Timestamp, usize)>,
    agent_heard: HashMap<usize, Timestamp>,
    storm_seen: Timestamp,
    in_touch_since: Timestamp,
    /// The nodes that had a run before then.
    under_way: Vec<usize>,
    seen: BTreeSet<&'static str>,
}

impl Witness {
    fn look(&mut self, fleet: &Fleet<'_>) {
        for (node, machine) in fleet.machines.iter().enumerate() {
            for policy in [PATCHING, REPAIR] {
                match machine.reading(fleet.rules(policy)) {
                    Reading::Met => drop(self.met_since.entry((policy, node)).or_insert(fleet.now)),
                    _ => drop(self.met_since.remove(&(policy, node))),
                }
            }
            self.agent_heard.extend((!machine.has_no_agent).then_some((node, fleet.now)));
        }
        let ill = fleet.machines.iter().filter(|machine| machine.has_no_kubelet && !machine.has_opted_out).count();
        let held = fleet.at_work().filter(|&(policy, _)| policy == PATCHING).count() + 1;
        if ill > 2 + held && ill.saturating_sub(held) * 5 > fleet.machines.len() {
            self.storm_seen = fleet.now;
            self.seen.insert("storm");
        }
    }

    /// Called before it has looked at what the deed has changed.
    fn judge(&mut self, fleet: &Fleet<'_>, deed: &super::model::Deed) -> Result<(), &'static str> {
        let (rules, machine, key) = (fleet.rules(deed.policy), &fleet.machines[deed.node], (deed.policy, deed.node));
        let Trigger::Condition { lasting, .. } = rules.trigger else { return Ok(()) };
        let met_ms = self.met_since.get(&key).map(|&since| deed.at.ms_since(since));
        let earlier = self.last_deed.insert(key, (deed.at, deed.rung));
        let is_remembered = |&(at, _): &(Timestamp, usize)| deed.at.ms_since(at) < rules.forget_after.millis();
        let next_rung = earlier.filter(is_remembered).map_or(0, |(_, rung)| rung + 1);
        let silent_ms = deed.at.ms_since(*self.agent_heard.get(&deed.node).unwrap_or(&START));
        self.seen.extend(
            [
                deed.has_fenced.then_some("fence"),
                earlier.filter(is_remembered).map(|_| "climb"),
                deed.has_drained.then_some("drain"),
                earlier.filter(|&(at, _)| at < self.in_touch_since).map(|_| "climb after an absence"),
            ]
            .into_iter()
            .flatten(),
        );
        let broken = [
            ("2: a rung has run twice", earlier.filter(is_remembered).is_some_and(|(_, rung)| deed.rung <= rung)),
            ("3: the condition has not lasted, or has cleared", met_ms.is_none_or(|ms| ms < lasting.millis())),
            ("4: the node has opted out", machine.has_opted_out),
            ("6: a fence in a wide outage", deed.has_fenced && deed.at.ms_since(self.storm_seen) < lasting.millis()),
            (
                "7: a fence of a machine that answers",
                deed.has_fenced && (silent_ms + STEP_MS < rules.agent_timeout.millis() || machine.is_up()),
            ),
            (
                "9: `for` has not counted afresh",
                deed.at.ms_since(self.in_touch_since) < lasting.millis() && !self.under_way.contains(&deed.node),
            ),
            ("10: the policy is not active", fleet.mode != Mode::Active),
            ("11: it is not the next rung", !deed.has_fenced && deed.rung != next_rung),
            ("its window is closed", rules.schedule.check_is_open(deed.at.0).is_err()),
        ];
        broken.into_iter().find(|(_, is_broken)| *is_broken).map_or(Ok(()), |(rule, _)| Err(rule))
    }
}

const STEP_MS: u64 = 30_000;

fn disturb(fleet: &mut Fleet<'_>, witness: &mut Witness, rng: &mut Rng) {
    let count = fleet.machines.len();
    let machine = &mut fleet.machines[rng.usize(..count)];
    match rng.u32(..120) {
        0..3 => (machine.has_no_kubelet, machine.cure) = (true, rng.choice([Cure::AnyRung, Cure::Nothing]).unwrap()),
        3 => (machine.has_no_kubelet, machine.has_no_agent, machine.cure) = (true, true, Cure::FromOutside),
        4..12 => (machine.has_no_kubelet, machine.has_no_agent, machine.cure) = (false, false, Cure::AnyRung),
        12..24 => drop(machine.conditions.insert("RebootRequired".to_owned())),
        24 => machine.conditions.clear(),
        25 => machine.has_opted_out ^= true,
        26 => machine.has_broken_checks ^= true,
        27 if rng.u8(..4) == 0 => {
            let is_out = rng.bool();
            fleet
                .machines
                .iter_mut()
                .filter(|one| one.zone == 0)
                .for_each(|one| (one.has_no_kubelet, one.has_no_agent) = (is_out, is_out));
        }
        cause @ (28 | 50 | 51) => {
            if cause == 28 {
                fleet.lose_touch()
            } else {
                fleet.change_leader()
            }
            fleet.pass(rng.u64(..10) * MINUTE);
            fleet.regain_touch();
            (witness.in_touch_since, witness.under_way) = (fleet.now, fleet.with_a_run().collect());
        }
        29 => fleet.mode = rng.choice([Mode::Paused, Mode::Observing]).unwrap(),
        30..40 => fleet.mode = Mode::Active,
        40..50 if let Some(node) = rng.choice(Vec::from_iter(fleet.with_a_run())) => {
            fleet.machines[node].conditions.clear()
        }
        _ => {}
    }
}

/// `NODESAGA_TEST_SEEDS` asks for a longer campaign.
#[test]
fn no_history_breaks_a_rule_of_a_policy() {
    let mut seen = BTreeSet::new();
    for seed in 0..std::env::var("NODESAGA_TEST_SEEDS").map_or(30, |count| count.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let (parallel, has_windows) = ([rng.usize(1..6), rng.usize(1..6)], rng.bool());
        let short = |number: u32| format!("{0}:{1}0-{0}:{1}7", (21 + number / 6) % 24, number % 6);
        let windows: Vec<String> = (0..36).filter(|_| has_windows).map(short).collect();
        let pace = json!({"parallel": parallel[PATCHING], "canary": rng.u8(..3), "windows": windows, "maxFailures": rng.u8(..3)});
        let manifests = manifests(&[patching(&pace), repair(&json!({"parallel": parallel[REPAIR]}))]).unwrap();
        let (mut fleet, mut witness) = (Fleet::new(&manifests, rng.usize(3..20), START), Witness::default());
        for _ in 0..600 {
            disturb(&mut fleet, &mut witness, &mut rng);
            let (judged, end) = (fleet.deeds.len(), fleet.now.plus_ms(STEP_MS));
            witness.look(&fleet);
            fleet.pass_until(end.ms_since(fleet.now), |fleet| fleet.deeds.len() > judged);
            for deed in &fleet.deeds[judged..] {
                witness
                    .judge(&fleet, deed)
                    .unwrap_or_else(|rule| panic!("seed {seed}, rule {rule}: {deed:?} {:#?}", fleet.story));
            }
            let at_work: Vec<_> = fleet.at_work().collect();
            assert_eq!(
                at_work.iter().map(|(_, node)| node).collect::<BTreeSet<_>>().len(),
                at_work.len(),
                "seed {seed}, rule 4"
            );
            for policy in [PATCHING, REPAIR] {
                let helped = fleet
                    .story
                    .iter()
                    .filter(|(_, line)| line.starts_with(&format!("o{policy}")) && line.ends_with("has helped"))
                    .count();
                let most = parallel[policy].min(1 << helped.min(8));
                assert!(
                    at_work.iter().filter(|(of, _)| *of == policy).count() <= most,
                    "seed {seed}, rule 5: {:#?}",
                    fleet.story
                );
            }
        }
        fleet.mode = Mode::Deleted;
        fleet.pass(0);
        assert!(
            fleet.at_work().count() == 0
                && fleet.summaries.iter().all(|summary| summary.in_flight + summary.need_a_person == 0),
            "seed {seed}, rule 10"
        );
        seen.extend(witness.seen);
    }
    assert_eq!(seen, ["climb", "climb after an absence", "drain", "fence", "storm"].into());
}

/// Rule 1: an exit code of 0 proves nothing.
#[test]
fn a_rung_has_helped_only_if_the_node_stays_well() {
    let manifests = manifests(&[repair(&json!({}))]).unwrap();
    for seed in 0..20 {
        let (mut fleet, well_ms) = (Fleet::new(&manifests, 5, START), Rng::with_seed(seed).u64(..20 * MINUTE));
        fleet.machines[CONTROL_PLANE].has_no_kubelet = true;
        fleet.pass_until(60 * MINUTE, |fleet| fleet.machines[CONTROL_PLANE].is_up());
        fleet.pass(well_ms);
        (fleet.machines[CONTROL_PLANE].has_no_kubelet, fleet.machines[CONTROL_PLANE].cure) = (true, Cure::Nothing);
        fleet.pass(5 * MINUTE);
        let has_helped = fleet.story.iter().any(|(_, line)| line.ends_with("restart-kubelet has helped"));
        let rungs: Vec<usize> = fleet.deeds.iter().map(|deed| deed.rung).collect();
        assert_eq!((has_helped, rungs), (well_ms >= 10 * MINUTE, vec![0, 1]), "seed {seed}");
    }
}
