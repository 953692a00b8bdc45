//! Faults that are injected under the real binary, and judged by what its steps write down.

pub mod clock;
mod damage;
mod machine;
mod store;

use crate::harness::{BINARY, Ran, World};

/// `b` is a child run, so that its commits are covered too.
fn saga() -> World {
    let world = World::with(
        "steps:
- {id: a, LOG, undo: {LOG}}
- {id: b, action: workflow.call, with: {workflow: child}, undo: {LOG}}
- {id: c, LOG, undo: {LOG}}
finally: [{id: f, LOG}]",
    );
    world.workflow("child", "steps: [{id: b, LOG}]");
    world
}

const RUN: &str = "run w.yaml --key once";
const WHOLE: &str = "a b c f";

/// Whether the steps that ran after an interruption are the rest, with at most the last one again.
fn has_gone_on(before: &str, effects: &str) -> bool {
    let last = before.rsplit(' ').next().unwrap();
    effects == WHOLE || effects == WHOLE.replacen(last, &format!("{last} {last}"), 1)
}

/// Whether some steps have run and been undone, newest first. One more may have begun and done nothing.
fn has_unwound(effects: &str) -> bool {
    let steps = ["a", "b", "c"];
    let story = |done: usize, begun: usize| {
        let undone = steps[..begun].iter().rev().map(|step| format!("{step}.undo"));
        steps[..done]
            .iter()
            .map(ToString::to_string)
            .chain(undone)
            .chain(["f".to_owned()])
            .collect::<Vec<_>>()
            .join(" ")
    };
    (0..=3).any(|done| effects == story(done, done) || (done < 3 && effects == story(done, done + 1)))
}

impl World {
    /// Runs nodesaga under a program that takes a command, such as strace.
    fn run_under(&self, wrapper: &str, arguments: &str) -> Ran {
        let mut words = wrapper.split_whitespace();
        let mut command = self.program(words.next().unwrap());
        let output = command.args(words).arg(BINARY).args(arguments.split_whitespace()).output();
        output.expect("run this with tests/testbed/run faults").into()
    }

    fn run_until_boundary(&self, boundary: u32) {
        assert_eq!(self.run_under(&format!("env NODESAGA_CRASH_AT_BOUNDARY={boundary}"), RUN).code, None);
    }
}
