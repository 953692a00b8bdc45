//! What the fuzzer feeds to each reader of ours. A panic is a finding; a refusal is none.

use std::sync::{Arc, LazyLock};

use uuid::Uuid;

use crate::actions::{Actions, kubeclusterconfig};
use crate::engine::{Decision, Entry, Event, Now, Origin, Record, Run, Secrets};
use crate::report::trace;
use crate::workflow::definition::Os;
use crate::workflow::params::Binder;
use crate::workflow::{self, Frozen, Object, Workflow, document};

/// Enough moves to get through a workflow that a fuzzer has written.
const MOVES_MAX: usize = 200;

/// It has every type of parameter, and every kind of step that the engine tells apart.
static SAMPLE: LazyLock<Option<Arc<Workflow>>> = LazyLock::new(|| {
    let text = "name: sample
params:
  string: {type: string, default: a}
  int: {type: int, default: 1}
  bool: {type: bool, default: true}
  duration: {type: duration, default: 1s}
  version: {type: version, default: '1.34'}
  list: {type: list, default: [x, y]}
  map: {type: map, default: {}}
  secret: {type: secret, default: ''}
steps:
  - {id: a, action: set, after_reboot: redo, retry: {attempts: 2}, undo: [{action: set}, {action: set, checkpoint: true}]}
  - {id: b, action: set, after_reboot: redo, for_each: params.list, pace: {canary: 1}, undo: {action: set}}
  - {id: c, action: workflow.call, with: {workflow: other}, needs: [a]}
  - {id: d, action: host.reboot, needs: [b, c]}
finally: [{id: f, action: set, for_each: [1, 2]}]";
    Workflow::compile(workflow::parse(text.as_bytes(), &Actions).ok()?.frozen).ok().map(Arc::new)
});

struct History {
    run: Run,
    records: Vec<Record>,
    now: Now,
}

impl History {
    fn begin(workflow: Arc<Workflow>) -> Option<Self> {
        let params = Binder::new(&workflow.definition.params).finish().unwrap_or_else(|_| Object::new());
        let origin = Origin {
            id: Uuid::nil(),
            workflow,
            params: params.into(),
            secrets: Default::default(),
            host_name: String::new(),
            host_os: Os::Linux,
        };
        let mut history = Self { run: Run::new(origin), records: Vec::new(), now: Now::default() };
        history.record(Event::RunStarted.into()).then_some(history)
    }

    fn record(&mut self, entry: Entry) -> bool {
        let record = Record { seq: self.run.seq() + 1, at: self.now.clone(), entry };
        self.run.apply(&record).map(|()| self.records.push(record)).is_ok()
    }

    /// Makes the move that a runner would, if every attempt succeeded at once.
    fn go_on(&mut self) -> bool {
        let conclude = |unit, outcome| self.run.conclude(unit, outcome, |policy, _| policy.delay, str::to_owned);
        let entry = match (self.run.decide(&self.now), self.run.in_flight().next()) {
            (Decision::Record(entry), _) => entry,
            (Decision::Conclude(unit, outcome), _) => conclude(unit, outcome),
            (_, Some(unit)) => {
                let with = self.run.inputs(unit, &Secrets::new()).with;
                conclude(unit, crate::engine::Outcome::Succeeded(with.unwrap_or_default()))
            }
            _ => return false,
        };
        self.record(entry)
    }

    fn finish(mut self) {
        (0..MOVES_MAX).all(|_| self.go_on());
        for unit in self.run.listed_units() {
            std::hint::black_box((self.run.unit(unit), self.run.list_progress(unit), self.run.can_skip(unit)));
        }
        std::hint::black_box(trace::timeline(&self.records));
    }
}

/// A workflow that is accepted has to come back from the journal, and to run.
pub fn workflow(bytes: &[u8]) {
    workflow::lint::lint(bytes, &Actions, &mut |_| None);
    let Ok(checked) = workflow::parse(bytes, &Actions) else { return };
    let stored = serde_json::to_string(&checked.frozen).and_then(|text| serde_json::from_str::<Frozen>(&text));
    let compiled = Workflow::compile(stored.expect("it cannot be read back")).expect("it cannot be compiled again");
    History::begin(Arc::new(compiled)).expect("it cannot begin").finish();
}

/// As a file, and as one `-p`.
pub fn parameters(bytes: &[u8]) {
    let mut binder = Binder::new(&SAMPLE.as_ref().expect("the sample is wrong").definition.params);
    document::decode(bytes).and_then(|text| document::parse(&text)).and_then(|map| binder.take_map(&map)).ok();
    binder.take_argument(&String::from_utf8_lossy(bytes)).ok();
    let params = binder.finish().expect("each has a default");
    let stored = serde_json::to_string(&params).and_then(|text| serde_json::from_str::<Object>(&text));
    assert_eq!(stored.ok(), Some(params), "they do not come back from the journal");
}

pub fn kubeclusterconfig(bytes: &[u8]) {
    kubeclusterconfig::parse(bytes).ok();
}

/// Each line is `STEP EVENT`, with no step for the run's own. So that deep states are in reach, `.` makes the
/// runner's next move and `!` is a reboot.
pub fn events(bytes: &[u8]) {
    let mut history = SAMPLE.clone().and_then(History::begin).expect("the sample is wrong");
    for line in String::from_utf8_lossy(bytes).lines() {
        history.now.uptime_ms += 400;
        match line.split_once(' ') {
            Some((step, event)) => {
                let step = (!step.is_empty()).then(|| step.to_owned());
                serde_json::from_str(event).map(|event| history.record(Entry { step, event })).ok();
            }
            None if line == "!" => {
                history.now.boot = history.run.seq().to_string().into();
                history.run.recovery(&history.now).into_iter().all(|entry| history.record(entry));
            }
            None => drop(line.chars().take(MOVES_MAX).all(|_| history.go_on())),
        }
    }
    history.finish();
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn no_reader_panics_on_a_seed_or_on_what_the_fuzzer_has_found() {
        let readers = [
            ("workflow", super::workflow as fn(&[u8])),
            ("parameters", super::parameters),
            ("kubeclusterconfig", super::kubeclusterconfig),
            ("events", super::events),
        ];
        for (name, read) in readers {
            let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/seeds").join(name).read_dir().unwrap();
            assert_ne!(files.map(|file| read(&std::fs::read(file.unwrap().path()).unwrap())).count(), 0);
        }
    }
}
