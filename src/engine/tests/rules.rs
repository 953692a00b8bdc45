//! One story for each rule.

use super::*;

/// Plays a story and returns the exit code. Each word of it is a move:
/// `a` has step `a` succeed, `a!` has it fail, `a~` ends it, and `a?` only checks that it runs.
fn play(steps: &str, story: &str) -> (u8, Simulation) {
    let mut simulation =
        Simulation::new(&format!("name: w\nmax_interruptions: 2\nexit_codes: {{A: 10, B: 11}}\n{steps}"));
    for (position, word) in story.split_whitespace().enumerate() {
        let idle = simulation.settle();
        match (word, idle) {
            ("CRASH", _) => simulation.crash(),
            ("REBOOT", _) => simulation.reboot(),
            ("CANCEL", _) => simulation.cancel(false),
            ("CANCEL_NO_UNDO", _) => simulation.cancel(true),
            ("WAIT", Decision::Wait(Some(ms)) | Decision::Park(_, Some(ms))) => simulation.pass_time(ms),
            _ => {
                let running: Vec<String> = simulation.run.in_flight().map(|unit| simulation.run.label(unit)).collect();
                let label = word.trim_end_matches(['!', '?', '~']);
                assert!(running.iter().any(|step| step == label), "move {position}, {word}: running are {running:?}");
                let unit = simulation.run.find(label).unwrap();
                match word.chars().last().unwrap() {
                    '?' => {}
                    '!' => simulation.conclude(unit, Outcome::Failed(Failure::new("it broke"))),
                    '~' => simulation.conclude(unit, Outcome::Interrupted(Interruption::Operator)),
                    _ => simulation.conclude(unit, simulation.good_outcome(unit)),
                }
            }
        }
    }
    match simulation.settle() {
        Decision::Ended(ending) => (ending.code.number, simulation),
        other => panic!("{story}: the run has not ended: {other:?}, {:?}", simulation.records.last()),
    }
}

fn code(steps: &str, story: &str) -> u8 {
    play(steps, story).0
}

const SAGA: &str = "
steps:
- {id: a, action: service, undo: {id: ua, action: service}}
- {id: b, action: work, undo: [{id: ub1, action: service}, {id: ub2, action: work}]}
- {id: c, action: work, exit_code: A}
finally:
- {id: f, action: work, exit_code: B}
- {id: g, action: work}";

#[test]
fn a_failure_undoes_newest_first_and_the_first_failure_gives_the_code() {
    assert_eq!(code(SAGA, "a b c f g"), 0);
    assert_eq!(code(SAGA, "a b c! ub1 ub2 ua f! g"), 10);
    assert_eq!(code(SAGA, "a b! ub1 ub2 ua f g"), 1);
    assert_eq!(code(SAGA, "a b c f! g"), 11);
}

#[test]
fn a_failed_undo_stops_the_rest() {
    let (code, simulation) = play(SAGA, "a b c! ub1! f g");
    let state = |label| simulation.run.unit(simulation.run.find(label).unwrap()).state;
    assert_eq!((code, state("a"), state("b")), (246, State::Succeeded, State::UndoFailed));
}

#[test]
fn a_crash_repeats_only_the_interrupted_attempt() {
    assert_eq!(code(SAGA, "a b? CRASH b c! ub1 CRASH ub2 ua f CRASH g"), 10);
}

#[test]
fn a_reboot_redoes_in_graph_order_and_keeps_the_first_output() {
    let (code, simulation) = play(SAGA, "a b c? REBOOT a c f REBOOT a g");
    assert_eq!((code, simulation.run.unit(0).attempts, json!(simulation.run.unit(0).output)), (0, 3, json!(1)));
}

#[test]
fn a_redo_does_not_change_the_order_of_undo() {
    assert_eq!(code(SAGA, "a b REBOOT a c! ub1 ub2 ua f g"), 10);
}

#[test]
fn an_interrupted_step_does_not_run_after_a_redo_that_failed() {
    assert_eq!(code(SAGA, "a b? REBOOT a! ub1 ub2 ua f g"), 1);
}

#[test]
fn a_failing_run_redoes_only_its_undo_and_finally() {
    assert_eq!(code(SAGA, "a b c! ub1 ub2 REBOOT ub1 ua f REBOOT ub1 ua g"), 10);
}

#[test]
fn a_cancel_ends_the_attempt_and_unwinds() {
    assert_eq!(code(SAGA, "a CANCEL b~ ub1 ub2 ua f g"), 243);
    assert_eq!(code(SAGA, "a CANCEL CRASH ub1 ub2 ua f g"), 243);
    assert_eq!(code(SAGA, "a CANCEL_NO_UNDO b~ f g"), 243);
    assert_eq!(code(SAGA, "a b c CANCEL f g"), 0);
}

#[test]
fn checkpoints_hold_back_redo_and_irreversible_steps_undo_too() {
    let steps = "
steps:
- {id: a, action: service, undo: {id: ua, action: work}}
- {id: b, action: service, irreversible: true, undo: {id: ub, action: work, checkpoint: true}}
- {id: c, action: work, undo: {id: uc, action: service}}";
    assert_eq!(code(steps, "a b? REBOOT b REBOOT b c! uc ub? REBOOT ub"), 1);
}

const RESET: &str = "
steps:
- {id: clean, action: work}
- {id: start, action: service, after_reboot: start_over}
- {id: check, action: work}
finally:
- {id: f, action: work}";

#[test]
fn start_over_forgets_a_failure_but_not_a_cancel() {
    assert_eq!(code(RESET, "clean? REBOOT clean start? REBOOT clean start check f"), 0);
    assert_eq!(code(RESET, "clean start check! f? REBOOT clean start check f"), 0);
    assert_eq!(code(RESET, "clean start CANCEL check~ f? REBOOT f"), 243);
}

#[test]
fn there_is_no_boot_loop() {
    assert_eq!(code(SAGA, "a CRASH CRASH ub1 ub2 ua f g"), 245);
    assert_eq!(code(RESET, "clean start REBOOT clean start REBOOT clean start f"), 245);
    assert_eq!(code(RESET, "clean start REBOOT clean REBOOT clean start check REBOOT clean REBOOT f"), 245);
}

#[test]
fn a_step_that_may_run_only_once_fails_when_interrupted() {
    assert_eq!(code("steps: [{id: a, action: work, on_interrupt: fail, retry: {attempts: 3}}]", "CRASH"), 1);
}

#[test]
fn retries_outlive_the_process_and_an_interruption_uses_none() {
    let steps = "steps: [{id: a, action: work, retry: {attempts: 3}, until: output > 3}]";
    assert_eq!(code(steps, "a! CRASH WAIT a? CRASH a WAIT a"), 0);
    assert_eq!(code(steps, "a! REBOOT a WAIT a"), 1);
}

#[test]
fn a_clock_that_jumps_never_makes_a_sleep_longer() {
    const YEAR_US: i64 = 365 * 86_400 * 1_000_000;
    let mut simulation = Simulation::new("name: w\nsteps: [{id: a, action: sleep}]");
    simulation.settle();
    simulation.conclude(0, simulation.good_outcome(0));
    simulation.pass_time(20_000);
    simulation.now.time.0 -= YEAR_US;
    simulation.crash();
    assert_eq!(simulation.settle(), Decision::Wait(Some(40_000)));
    simulation.reboot();
    assert_eq!(simulation.settle(), Decision::Wait(Some(40_000)));
    simulation.reboot();
    assert_eq!(simulation.settle(), Decision::Wait(Some(39_000)));
}

#[test]
fn a_reboot_step_runs_alone_and_ends_only_on_a_new_boot() {
    let steps = "
steps:
- {id: a, action: service}
- {id: side, action: work, needs: []}
- {id: r, action: reboot, needs: a}
- {id: z, action: work}";
    assert_eq!(code(steps, "a side r CRASH CRASH CRASH REBOOT z"), 0);
    assert_eq!(code(steps, "a side r WAIT"), 1);
}

#[test]
fn branches_in_flight_finish_after_a_failure() {
    let steps = "
steps:
- {id: a, action: work, undo: {id: ua, action: work}}
- {id: b, action: work, needs: [], undo: {id: ub, action: work}}
- {id: c, action: work}";
    assert_eq!(code(steps, "a! b ub ua"), 1);
    assert_eq!(code(steps, "a! CRASH b ub ua"), 1);
    assert_eq!(code(steps, "a! REBOOT ub ua"), 1);
}

#[test]
fn items_slide_through_their_window_until_the_failures_are_too_many() {
    let steps = "
steps:
- id: n
  action: work
  for_each: [a, b, c, d, e, f]
  when: item != 'c'
  pace: {parallel: 2, max_failures: 1}
  undo: {id: u, action: work}";
    assert_eq!(code(steps, "n[b] n[d] n[e] n[f] n[a]"), 0);
    assert_eq!(code(steps, "n[a]! n[d]! n[b] u[d] u[b] u[a]"), 1);
    assert_eq!(code(steps, "n[a]! n[b] n[d] n[e] n[f] u[f] u[e] u[d] u[b] u[a]"), 1);
}

#[test]
fn items_are_redone_in_their_order() {
    let steps = "steps: [{id: n, action: service, for_each: [a, b, c], retry: {attempts: 2}}]";
    assert_eq!(code(steps, "n[a] n[b] n[c]? REBOOT n[a] n[b]? REBOOT n[a] n[b] n[c]"), 0);
    assert_eq!(code(steps, "n[a] n[b]! REBOOT n[a] n[b] n[c]"), 0);
}

#[test]
fn a_list_with_a_cancelled_item_has_not_succeeded() {
    let steps = "steps: [{id: n, action: work, for_each: [a], retry: {attempts: 2}}, {id: b, action: work, needs: []}]";
    assert_eq!(play(steps, "n[a]! b!").1.run.unit(0).state, State::Cancelled);
}

#[test]
fn finally_comes_after_the_undo_of_a_redo_that_fails() {
    assert_eq!(code(SAGA, "a b c f g? REBOOT a! ub1 ub2 ua f g"), 1);
}

#[test]
fn an_impossible_history_is_an_error() {
    let mut simulation = Simulation::new(&format!("name: w\nexit_codes: {{A: 10, B: 11}}\n{SAGA}"));
    let succeeded = Event::AttemptSucceeded {
        output: json!(null),
        secrets: Default::default(),
        undoable_child: None,
        has_not_acted: false,
    };
    for (seq, step, event) in
        [(2, Some("a"), succeeded.clone()), (2, Some("x"), succeeded), (3, None, Event::RunResumed)]
    {
        let record = Record { seq, at: simulation.now.clone(), entry: Entry { step: step.map(String::from), event } };
        assert!(simulation.run.apply(&record).is_err(), "{record:?}");
    }
}
