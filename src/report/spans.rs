//! A run's records as a tree of spans. Each record belongs to exactly one.
//!
//! Spans come in the order in which they open, and an ended run's never change. A `retry` or a caller's undo only adds
//! more, under a run span of its own.

use std::collections::HashMap;

use opentelemetry::SpanId;

use crate::engine::{Event, Record, Timestamp, Verdict};
use crate::journal::RunRow;
use crate::journal::trace::{SpanKind, span_id};

/// Says whether a span is still open, and otherwise how it has ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Status {
    Open,
    Ok,
    /// It has ended, neither well nor badly: it was skipped, cancelled or interrupted.
    Unset,
    Error(String),
}

/// One timed part of a run, such as a step or an attempt, for a trace or the HTML page.
pub struct Span<'a> {
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub kind: SpanKind,
    pub name: String,
    pub step: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub status: Status,
    pub records: Vec<&'a Record>,
}

/// Indices of a step's span, and of those under it that are open.
#[derive(Clone, Copy)]
struct OfStep {
    step: usize,
    attempt: Option<usize>,
    wait: Option<usize>,
}

struct Builder<'a> {
    row: &'a RunRow,
    spans: Vec<Span<'a>>,
    run: usize,
    steps: HashMap<&'a str, OfStep>,
}

pub fn of_run<'a>(row: &'a RunRow, records: &'a [Record]) -> Vec<Span<'a>> {
    let (Some(first), Some(last)) = (records.first(), records.last()) else { return Vec::new() };
    let mut builder = Builder { row, spans: Vec::new(), run: 0, steps: HashMap::new() };
    builder.open(first, SpanKind::Run, row.workflow.clone(), None);
    builder.spans[0].parent = row.start.parent_span.as_deref().and_then(|id| SpanId::from_hex(id).ok());
    for (previous, record) in std::iter::once(first).chain(records).zip(records) {
        let reopened_for = match record.entry.event {
            Event::Retried { .. } => Some("retry"),
            Event::UndoRequested { .. } => Some("undo"),
            _ => None,
        };
        if let Some(purpose) = reopened_for {
            builder.steps.clear();
            builder.run = builder.open(record, SpanKind::Run, format!("{} ({purpose})", row.workflow), Some(0));
        } else if record.at.boot != previous.at.boot {
            // From the last sign of life to the first. When the machine went down in between is not known.
            let reboot = builder.open(record, SpanKind::Reboot, "reboot".to_owned(), Some(builder.run));
            (builder.spans[reboot].start, builder.spans[reboot].status) =
                (previous.at.time.min(record.at.time), Status::Unset);
        }
        match &record.entry.step {
            Some(label) => builder.add_to_step(label, record),
            None => builder.add_to_run(record),
        }
    }
    builder
        .spans
        .iter_mut()
        .filter(|span| span.status == Status::Open)
        .for_each(|span| span.end = last.at.time.max(span.start));
    builder.spans
}

impl<'a> Builder<'a> {
    fn open(&mut self, record: &'a Record, kind: SpanKind, name: String, parent: Option<usize>) -> usize {
        let (id, parent, time) =
            (span_id(self.row.id, record.seq, kind), parent.map(|parent| self.spans[parent].id), record.at.time);
        let step = record.entry.step.as_deref();
        self.spans.push(Span {
            id,
            parent,
            kind,
            name,
            step,
            start: time,
            end: time,
            status: Status::Open,
            records: Vec::new(),
        });
        self.spans.len() - 1
    }

    /// A clock that was set back must not make a span end before it starts.
    fn set(&mut self, span: Option<usize>, record: &Record, status: Status) {
        if let Some(span) = span.map(|index| &mut self.spans[index]) {
            (span.end, span.status) = (record.at.time.max(span.start), status);
        }
    }

    fn add_to_run(&mut self, record: &'a Record) {
        self.spans[self.run].records.push(record);
        let Event::RunEnded(ending) = &record.entry.event else { return };
        let open: Vec<usize> =
            (self.run..self.spans.len()).filter(|&span| self.spans[span].status == Status::Open).collect();
        open.into_iter().for_each(|span| self.set(Some(span), record, Status::Unset));
        let status = if ending.state == Verdict::Succeeded {
            Status::Ok
        } else {
            Status::Error(ending.error.clone().unwrap_or_default())
        };
        self.set(Some(self.run), record, status);
    }

    fn add_to_step(&mut self, label: &'a str, record: &'a Record) {
        let mut of = self.steps.get(label).copied().unwrap_or_else(|| {
            let list = label.split_once('[').and_then(|(id, _)| self.steps.get(id)).map_or(self.run, |list| list.step);
            OfStep { step: self.open(record, SpanKind::Step, label.to_owned(), Some(list)), attempt: None, wait: None }
        });
        let event = &record.entry.event;
        // A skip ends a wait of the engine's own at once, and anything else with a later record.
        let skips_a_wait = matches!(event, Event::SkipRequested { .. }) && of.wait.is_some();
        let is_list_approved = matches!(event, Event::Approved { .. }) && of.attempt.is_none();
        if skips_a_wait
            || is_list_approved
            || !matches!(event, Event::SkipRequested { .. } | Event::RebootRequested | Event::Approved { .. })
        {
            self.set(of.wait.take(), record, Status::Unset);
        }
        if let Event::AttemptStarted { attempt, .. } = event {
            of.attempt =
                Some(self.open(record, SpanKind::Attempt, format!("{label} attempt {attempt}"), Some(of.step)));
        }
        self.spans[of.attempt.unwrap_or(of.step)].records.push(record);

        let (attempt_status, step_status) = match event {
            Event::AttemptSucceeded { .. } | Event::StepSucceeded => (Some(Status::Ok), Status::Ok),
            Event::AttemptFailed { error, retry_in_ms: Some(_), .. } => {
                (Some(Status::Error(error.clone())), Status::Open)
            }
            Event::AttemptFailed { error, .. } | Event::StepFailed { error, .. } => {
                (Some(Status::Error(error.clone())), Status::Error(error.clone()))
            }
            Event::AttemptInterrupted { .. } => (Some(Status::Unset), Status::Open),
            Event::StepSkipped | Event::StepCancelled | Event::StepWithdrawn => (Some(Status::Unset), Status::Unset),
            _ if skips_a_wait => (Some(Status::Unset), Status::Unset),
            _ => (None, Status::Open),
        };
        if let Some(status) = attempt_status {
            self.set(of.attempt.take(), record, status);
        }
        self.set(Some(of.step), record, step_status);
        of.wait = match event {
            Event::AttemptWaiting { wait, .. } => {
                Some(self.open(record, SpanKind::Wait, format!("waiting for {wait}"), of.attempt))
            }
            Event::PaceHeld { wait, .. } => {
                Some(self.open(record, SpanKind::Wait, format!("waiting for {wait}"), Some(of.step)))
            }
            Event::AttemptFailed { retry_in_ms: Some(_), .. } => {
                Some(self.open(record, SpanKind::Wait, "retry delay".to_owned(), Some(of.step)))
            }
            _ => of.wait,
        };
        self.steps.insert(label, of);
    }
}
