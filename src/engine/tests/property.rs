//! Generated graphs under random failures, crashes, reboots and cancels, judged from the records alone.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::Value;

use super::*;
use crate::engine::event::Rewind;
use crate::workflow::definition::{AfterReboot, OnInterrupt};
use crate::workflow::{Phase, Step, Workflow};

/// `NODESAGA_TEST_SEEDS` asks for a longer campaign.
fn seeds() -> u64 {
    std::env::var("NODESAGA_TEST_SEEDS").map_or(1500, |count| count.parse().unwrap())
}

/// Checks each seed, on every core, and names all that fail.
fn for_seeds<T: Send>(seeds: &[u64], check: impl Fn(&str, &mut Rng) -> T + Sync) -> Vec<T> {
    let try_seed = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let text = generate(rng).to_string();
        catch_unwind(AssertUnwindSafe(|| check(&text, rng))).map_err(|_| format!("seed {seed}: {text}"))
    };
    let share = seeds.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
    let results: Vec<_> = std::thread::scope(|scope| {
        let lanes: Vec<_> =
            seeds.chunks(share).map(|lane| scope.spawn(|| lane.iter().map(try_seed).collect::<Vec<_>>())).collect();
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    let failures: Vec<&str> = results.iter().filter_map(|result| result.as_ref().err().map(String::as_str)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    results.into_iter().flatten().collect()
}

/// Seeds at which a longer campaign has found a fault.
const FOUND: [u64; 1] = [165_273];

#[test]
fn every_history_keeps_the_rules() {
    let verdicts = for_seeds(&FOUND.into_iter().chain(0..seeds()).collect::<Vec<_>>(), |text, rng| {
        let (simulation, ending) = drive(text, rng, None);
        Judge::new(&simulation.origin.workflow).judge(&simulation.records, &ending);
        ending.code.number
    });
    let expected = HashSet::from([0, 1, 243, 245, 246]);
    assert_eq!(HashSet::from_iter(verdicts), expected, "the generator should reach every kind of ending");
}

#[test]
fn a_run_whose_journal_fails_never_succeeds_and_loses_no_finally_step() {
    for_seeds(&(0..seeds() / 3).collect::<Vec<_>>(), |text, rng| {
        let turn = rng.usize(..25);
        let (Simulation { run, .. }, ending) = drive(text, rng, Some(turn));
        assert!(!run.only_unwinds() || ending.state != Verdict::Succeeded);
        let is_whole = |&unit: &UnitId| run.step(unit).phase == Phase::Finally && !run.label(unit).contains('[');
        for unit in run.listed_units().into_iter().filter(is_whole) {
            assert!(matches!(run.unit(unit).state, State::Succeeded | State::Skipped | State::Failed));
        }
    });
}

#[test]
fn a_run_that_has_succeeded_is_undone_whole_for_its_caller() {
    let mut undone = 0;
    for seed in 0..seeds() {
        let rng = &mut Rng::with_seed(seed);
        let text = generate(rng).to_string();
        let (mut simulation, ending) = drive(&text, rng, None);
        if !ending.undoable {
            continue;
        }
        let operator = Operator { who: "root".to_owned(), reason: None };
        simulation.record(Event::UndoRequested { operator }.into());
        let ending = (0..2000).find_map(|_| simulation.move_on_well(seed)).unwrap();
        assert_eq!(ending.state, Verdict::Cancelled, "seed {seed}: {text}");
        let run = &simulation.run;
        for unit in run.listed_units().into_iter().filter(|&unit| run.step(unit).phase != Phase::Main) {
            let may_have_failed_before =
                run.step(unit).phase == Phase::Finally && run.step(unit).spec.continue_on_error;
            assert!(
                may_have_failed_before || matches!(run.unit(unit).state, State::Succeeded | State::Skipped),
                "seed {seed}: {text}"
            );
            undone += usize::from(run.step(unit).phase == Phase::Undo);
        }
    }
    assert!(undone > 20);
}

impl Simulation {
    /// One move, in which nothing goes wrong.
    fn move_on_well(&mut self, seed: u64) -> Option<Ending> {
        let idle = self.settle();
        let running = self.run.in_flight().next();
        match (idle, running) {
            (Decision::Ended(ending), _) => return Some(ending),
            (_, Some(unit)) => self.conclude(unit, self.good_outcome(unit)),
            (Decision::Wait(Some(ms)), None) => self.pass_time(ms),
            (Decision::Park(Parked::Reboot, _), None) => self.reboot(),
            (stuck, None) => panic!("seed {seed}: stuck at {stuck:?}"),
        }
        None
    }
}

#[test]
fn whatever_is_skipped_a_retried_run_ends_with_every_step_done() {
    let operator = Operator { who: "root".to_owned(), reason: None };
    for seed in 0..seeds() / 3 {
        let rng = &mut Rng::with_seed(seed);
        let text = generate(rng).to_string();
        let (mut simulation, ending) = drive(&text, rng, None);
        if ending.state == Verdict::Succeeded {
            continue;
        }
        simulation.record(Event::Retried { operator: operator.clone(), params: Object::new() }.into());
        let ending = (0..2000).find_map(|_| {
            if let Some(unit) = rng
                .choice(simulation.run.listed_units())
                .filter(|&unit| rng.u8(..9) == 0 && simulation.run.can_skip(unit))
            {
                simulation.record(simulation.run.entry(unit, Event::SkipRequested { operator: operator.clone() }));
            }
            simulation.move_on_well(seed)
        });
        let run = &simulation.run;
        let is_done = |&unit: &UnitId| {
            matches!(run.unit(unit).state, State::Succeeded | State::Skipped) || run.step(unit).spec.continue_on_error
        };
        // So many planned reboots with a call to redo count as a boot loop.
        let code = ending.unwrap_or_else(|| panic!("seed {seed}: no end: {text}")).code.number;
        assert!(code == 245 || (code == 0 && run.listed_units().iter().all(is_done)), "seed {seed}: {code}: {text}");
    }
}

fn generate(rng: &mut Rng) -> Value {
    let starts_over = rng.u8(..4) == 0;
    let mut list = |prefix: &str, count: usize, with_undo: bool| -> Vec<Value> {
        let steps = (0..count).map(|index| {
            let mut step = generate_step(rng, starts_over, true);
            step["id"] = json!(format!("{prefix}{index}"));
            if rng.bool() {
                step["needs"] = (0..index).filter(|_| rng.u8(..3) == 0).map(|need| format!("{prefix}{need}")).collect();
            }
            if with_undo && rng.bool() {
                let may_loop = step.get("for_each").is_none();
                step["undo"] = (0..rng.usize(1..3)).map(|_| generate_step(rng, starts_over, may_loop)).collect();
            }
            step
        });
        steps.collect()
    };
    json!({"name": "w", "max_interruptions": 3, "steps": list("s", 7, true), "finally": list("f", 2, false)})
}

fn generate_step(rng: &mut Rng, starts_over: bool, may_loop: bool) -> Value {
    let actions = ["work", "work", "work", "service", "service", "sleep", "call", "reboot"];
    let action = actions[rng.usize(..actions.len() - usize::from(starts_over))];
    let keys = [
        ("when", json!("false"), true),
        ("retry", json!({"attempts": 3}), true),
        ("continue_on_error", json!(true), true),
        ("for_each", json!([1, 2, 3]), may_loop),
        ("after_reboot", json!("start_over"), starts_over),
        ("checkpoint", json!(true), !starts_over),
        ("irreversible", json!(true), !starts_over && rng.bool()),
        ("on_interrupt", json!("fail"), !starts_over && action != "call"),
    ];
    let mut step = json!({"action": action});
    for (key, value, _) in keys.into_iter().filter(|(.., allowed)| *allowed && rng.u8(..7) == 0) {
        step[key] = value;
    }
    if step.get("for_each").is_some() {
        step["pace"] = json!({"parallel": rng.u8(1..3), "max_failures": rng.u8(..2)});
    }
    step
}

/// Injects faults for a while, then stops and requires the run to end.
fn drive(text: &str, rng: &mut Rng, journal_fails_at: Option<usize>) -> (Simulation, Ending) {
    let mut simulation = Simulation::new(text);
    let (fault_percent, failure_percent) = (rng.u8(..30), rng.u8(..25));
    for turn in 0..2000 {
        let idle = simulation.settle();
        let running: Vec<UnitId> = simulation.run.in_flight().collect();
        match (idle, rng.choice(running)) {
            (Decision::Ended(ending), _) => return (simulation, ending),
            _ if journal_fails_at == Some(turn) => {
                simulation.record(Event::JournalFailed { error: "x".to_owned(), phase: simulation.run.phase() }.into());
            }
            _ if turn < 60 && rng.u8(..100) < fault_percent => match rng.u8(..20) {
                0 => simulation.cancel(rng.u8(..4) == 0),
                1..10 => simulation.crash(),
                _ => simulation.reboot(),
            },
            (_, Some(unit)) if rng.u8(..100) < failure_percent => {
                // A call that takes over knows more than its history shows, which the judge cannot follow.
                let can_tell = simulation.run.step(unit).spec.action == "work";
                let outcome = match rng.u8(..4) {
                    0 if can_tell => Outcome::AlreadyDone,
                    1 if can_tell => Outcome::Failed(Failure::new("x").before_acting()),
                    _ => Outcome::Failed(Failure::new("x")),
                };
                simulation.conclude(unit, outcome);
            }
            (_, Some(unit)) => simulation.conclude(unit, simulation.good_outcome(unit)),
            (Decision::Wait(Some(ms)), None) => simulation.pass_time(ms),
            (Decision::Park(Parked::Reboot, _), None) => simulation.reboot(),
            (stuck, None) => panic!("stuck at {stuck:?}:\n{}", crate::report::trace::timeline(&simulation.records)),
        }
    }
    panic!("the run does not end");
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Seen {
    Running,
    InDoubt,
    Waiting,
    Succeeded { boot: u32 },
    Failed,
    Skipped,
    Cancelled,
}

/// The rules of the design, restated over the whole history and with none of the engine's bookkeeping.
struct Judge<'a> {
    workflow: &'a Workflow,
    seen: HashMap<String, Seen>,
    begun: Vec<String>,
    /// For each label, its attempts: those that may have acted, and those that found the work done.
    attempts: HashMap<String, (u32, u32)>,
    undone: Vec<String>,
    /// The undo steps of the calls that have a child to undo.
    children: HashSet<String>,
    boot: u32,
    failing: bool,
    cancelled: bool,
    no_undo: bool,
    undo_failed: bool,
}

impl<'a> Judge<'a> {
    fn new(workflow: &'a Workflow) -> Self {
        let (seen, begun, attempts, undone, children) = Default::default();
        Self {
            workflow,
            seen,
            begun,
            attempts,
            undone,
            children,
            boot: 0,
            failing: false,
            cancelled: false,
            no_undo: false,
            undo_failed: false,
        }
    }

    fn step(&self, label: &str) -> &'a Step {
        &self.workflow.steps[self.workflow.find(label.split('[').next().unwrap()).unwrap()]
    }

    fn ancestors(&self, step: &'a Step) -> Vec<&'a Step> {
        let needs = step.needs.iter().map(|&need| &self.workflow.steps[need]);
        needs.flat_map(|need| self.ancestors(need).into_iter().chain([need])).collect()
    }

    fn is_before_begun(&self, step: &Step, is_barrier: impl Fn(&Step) -> bool) -> bool {
        let barriers = self.begun.iter().map(|label| self.step(label)).filter(|barrier| is_barrier(barrier));
        barriers.flat_map(|barrier| self.ancestors(barrier)).any(|before| before.id == step.id)
    }

    fn judge(mut self, records: &[Record], ending: &Ending) {
        let mut phase = Phase::Main;
        for Record { entry, .. } in records {
            match (&entry.step, &entry.event) {
                (Some(label), event) => self.judge_step(label, event),
                (None, Event::Rebooted { .. }) => self.boot += 1,
                (None, Event::RunFailing { .. }) => self.failing = true,
                (None, Event::PhaseEntered { phase: entered }) => {
                    phase = *entered;
                    let is_forgotten = |step: &Step| {
                        phase == Phase::Undo
                            && step.phase == Phase::Finally
                            && step.spec.on_interrupt == OnInterrupt::Rerun
                    };
                    let forgotten: Vec<String> =
                        self.seen.keys().filter(|label| is_forgotten(self.step(label))).cloned().collect();
                    for label in forgotten {
                        if matches!(self.seen[&label], Seen::Succeeded { .. } | Seen::Skipped | Seen::Failed) {
                            self.seen.remove(&label);
                        }
                    }
                }
                (None, Event::CancelRequested { no_undo, .. }) => {
                    self.cancelled = true;
                    self.no_undo |= no_undo;
                    self.failing |= phase == Phase::Main;
                }
                (None, Event::Rewound { to: Rewind::StartOver, .. }) => {
                    self.children.retain(|undo| !matches!(self.seen.get(undo), Some(Seen::Succeeded { .. })));
                    self.seen.clear();
                    self.undone.clear();
                    (self.failing, self.undo_failed, phase) = (self.cancelled, false, Phase::Main);
                }
                _ => {}
            }
        }
        self.judge_ending(ending);
    }

    fn judge_step(&mut self, label: &str, event: &Event) {
        let step = self.step(label);
        let (acted, found_done) = self.attempts.entry(label.to_owned()).or_default();
        match event {
            Event::AttemptStarted { .. } => *acted += 1,
            Event::AttemptSucceeded { undoable_child: Some(_), .. } => {
                self.children.insert(format!("{}.undo{}", step.id, &label[step.id.len()..]));
            }
            Event::AttemptSucceeded { has_not_acted: true, .. } => (*acted, *found_done) = (*acted - 1, 1),
            Event::AttemptFailed { has_not_acted: true, .. } => {
                *acted -= 1;
                if *acted + *found_done == 0 {
                    self.begun.retain(|begun| begun != label);
                }
            }
            _ => {}
        }
        let seen = match event {
            Event::AttemptStarted { .. } => {
                self.judge_start(label, step);
                Seen::Running
            }
            Event::AttemptInterrupted { .. } => Seen::InDoubt,
            Event::AttemptSucceeded { .. } | Event::StepSucceeded => Seen::Succeeded { boot: self.boot },
            Event::AttemptFailed { retry_in_ms: None, .. } | Event::StepFailed { .. } => {
                let is_item = step.spec.for_each.is_some() && label.contains('[');
                self.failing |= !step.spec.continue_on_error && !is_item;
                self.undo_failed |= !step.spec.continue_on_error && !is_item && step.phase == Phase::Undo;
                Seen::Failed
            }
            Event::StepSkipped => Seen::Skipped,
            Event::StepCancelled => Seen::Cancelled,
            _ => Seen::Waiting,
        };
        if step.phase == Phase::Undo && !self.undone.iter().any(|done| done == label) {
            self.undone.push(label.to_owned());
        }
        self.seen.insert(label.to_owned(), seen);
    }

    fn judge_start(&mut self, label: &str, step: &'a Step) {
        let before = self.seen.get(label).copied();
        match before {
            Some(Seen::Succeeded { boot }) => {
                assert!(step.after_reboot == AfterReboot::Redo && boot < self.boot, "{label} ran again");
                assert!(!self.is_before_begun(step, Step::is_checkpoint), "{label} was redone past a checkpoint");
            }
            Some(Seen::InDoubt) => assert_eq!(step.spec.on_interrupt, OnInterrupt::Rerun, "{label} ran twice"),
            Some(Seen::Waiting) | None => {}
            Some(other) => panic!("{label} started when {other:?}"),
        }
        let finishing = self.failing && step.phase == Phase::Main;
        assert!(!finishing || before == Some(Seen::InDoubt), "{label} started after a failure");
        let running =
            || self.seen.iter().filter(|(_, seen)| **seen == Seen::Running).map(|(other, _)| self.step(other));
        assert!(running().all(|other| !other.runs_alone && !step.runs_alone), "{label} ran beside a reboot");

        // A call that was under way may be finished first, wherever it stands.
        if !(step.kind == ActionKind::Call && before == Some(Seen::InDoubt)) {
            for need in self.ancestors(step) {
                match self.seen.get(&need.id) {
                    Some(Seen::Succeeded { boot }) if need.after_reboot == AfterReboot::Redo && *boot < self.boot => {
                        let sealed = self.is_before_begun(need, Step::is_checkpoint) || self.is_finally_sealed(need);
                        assert!(sealed, "{label} started before {} was redone", need.id);
                    }
                    Some(Seen::Succeeded { .. } | Seen::Skipped) => {}
                    Some(Seen::Failed) if need.spec.continue_on_error || need.phase == Phase::Finally => {}
                    other => panic!("{label} started while {} was {other:?}", need.id),
                }
            }
        }
        if !self.begun.iter().any(|begun| begun == label) {
            self.begun.push(label.to_owned());
        }
    }

    fn is_finally_sealed(&self, step: &Step) -> bool {
        let mut begun = self.begun.iter().map(|label| self.step(label));
        step.phase == Phase::Main && begun.any(|other| other.phase == Phase::Finally && other.is_checkpoint())
    }

    fn judge_ending(&self, ending: &Ending) {
        let has_ended = |step: &Step| {
            matches!(self.seen.get(&step.id), Some(Seen::Succeeded { .. } | Seen::Skipped | Seen::Failed))
        };
        let of = |phase| self.workflow.steps.iter().filter(move |step| step.phase == phase);
        assert!(of(Phase::Finally).all(has_ended), "a finally step was lost");
        assert!(
            !self.seen.values().any(|seen| matches!(seen, Seen::Running | Seen::InDoubt | Seen::Waiting)),
            "a step was left open"
        );
        assert_eq!(ending.code.number == 246, self.undo_failed);
        if ending.state == Verdict::Succeeded {
            assert!(of(Phase::Main).all(has_ended) && !self.failing && self.undone.is_empty(), "a false success");
        }
        if self.undone.is_empty() && of(Phase::Main).all(has_ended) {
            return;
        }

        let to_undo = self
            .begun
            .iter()
            .rev()
            .filter(|label| self.attempts[*label].0 > 0)
            .filter(|label| !self.is_before_begun(self.step(label), |step| step.spec.irreversible));
        let expected: Vec<String> = to_undo
            .flat_map(|label| {
                let item = label.find('[').map_or("", |start| &label[start..]);
                self.step(label).undo.clone().map(move |undo| format!("{}{item}", self.workflow.steps[undo].id))
            })
            .filter(|undo| !self.step(undo).undoes_a_child || self.children.contains(undo))
            .collect();
        let undone: Vec<String> = self
            .undone
            .iter()
            .filter(|label| self.step(label).spec.for_each.is_none() || !label.contains('['))
            .cloned()
            .collect();
        if self.undo_failed || self.no_undo {
            assert!(expected.starts_with(&undone), "undone {undone:?}, expected {expected:?}");
        } else {
            assert_eq!(undone, expected);
        }
    }
}
