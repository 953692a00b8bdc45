//! The engine, driven by a simulated runner.

mod property;
mod rules;

use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::*;
use crate::workflow::definition::Os;
use crate::workflow::tests::compiled;
use crate::workflow::{ActionKind, HumanDuration, Object};

/// A runner and a machine with no I/O. A crash keeps only the records, by way of their JSON.
struct Simulation {
    origin: Origin,
    run: Run,
    records: Vec<Record>,
    now: Now,
    boots: u32,
}

impl Simulation {
    fn new(workflow: &str) -> Self {
        let origin = Origin {
            id: Uuid::nil(),
            secrets: Default::default(),
            workflow: Arc::new(compiled(workflow)),
            params: Object::new().into(),
            host_name: "node".to_owned(),
            host_os: Os::Linux,
        };
        let now = Now { time: Timestamp(1_800_000_000_000_000), uptime_ms: 50_000, boot: "boot-0".into() };
        let mut simulation = Self { run: Run::new(origin.clone()), origin, records: Vec::new(), now, boots: 0 };
        simulation.record(Event::RunStarted.into());
        simulation
    }

    fn record(&mut self, entry: Entry) {
        let event = serde_json::from_str(&serde_json::to_string(&entry.event).unwrap()).unwrap();
        let record = Record { seq: self.run.seq() + 1, at: self.now.clone(), entry: Entry { event, ..entry } };
        self.run.apply(&record).unwrap();
        self.records.push(record);
    }

    fn conclude(&mut self, unit: UnitId, outcome: Outcome) {
        self.record(self.run.conclude(unit, outcome, |policy, _| policy.delay, str::to_owned));
    }

    /// Makes every move that needs no time and no outcome.
    fn settle(&mut self) -> Decision {
        loop {
            match self.run.decide(&self.now) {
                Decision::Record(entry) => self.record(entry),
                Decision::Conclude(unit, outcome) => self.conclude(unit, outcome),
                Decision::RequestReboot(unit) => self.record(self.run.entry(unit, Event::RebootRequested)),
                idle => return idle,
            }
        }
    }

    /// The outcome of an attempt that goes well.
    fn good_outcome(&self, unit: UnitId) -> Outcome {
        let step = self.run.step(unit);
        match step.kind {
            ActionKind::Reboot => Outcome::Waiting(Wait::Reboot, HumanDuration::minutes(10)),
            _ if step.spec.action == "sleep" => {
                Outcome::Waiting(Wait::Sleep { times_out: false }, HumanDuration::minutes(1))
            }
            ActionKind::Call if !unit.is_multiple_of(3) => {
                Outcome::Returned(super::Returned { undoable_child: Some("key".to_owned()), ..Default::default() })
            }
            _ => Outcome::Succeeded(json!(self.run.unit(unit).attempts)),
        }
    }

    fn pass_time(&mut self, ms: u64) {
        self.now.time = self.now.time.plus_ms(ms);
        self.now.uptime_ms += ms;
    }

    fn crash(&mut self) {
        self.run = Run::new(self.origin.clone());
        self.records.iter().for_each(|record| self.run.apply(record).unwrap());
        self.run.recovery(&self.now).into_iter().for_each(|entry| self.record(entry));
    }

    fn reboot(&mut self) {
        self.boots += 1;
        self.now.boot = format!("boot-{}", self.boots).into();
        self.now.uptime_ms = 0;
        self.pass_time(1000);
        self.crash();
    }

    fn cancel(&mut self, no_undo: bool) {
        self.record(
            Event::CancelRequested { operator: Operator { who: "root".to_owned(), reason: None }, no_undo }.into(),
        );
    }
}
