//! Every transition of a run.

use serde::Serialize;

use crate::engine::{Event, Record, Timestamp};
use crate::text::table;

/// One element of `trace -o json`. The event's own fields stand beside its name.
#[derive(Serialize)]
pub struct Transition<'a> {
    seq: u64,
    time: Timestamp,
    boot_id: &'a str,
    step: Option<&'a str>,
    #[serde(flatten)]
    event: &'a Event,
}

impl<'a> From<&'a Record> for Transition<'a> {
    fn from(Record { seq, at, entry }: &'a Record) -> Self {
        Self { seq: *seq, time: at.time, boot_id: &at.boot, step: entry.step.as_deref(), event: &entry.event }
    }
}

pub(super) fn cells(Record { seq, at, entry }: &Record) -> [String; 4] {
    [seq.to_string(), at.time.to_string(), entry.step.clone().unwrap_or_default(), entry.event.to_string()]
}

pub fn timeline(records: &[Record]) -> String {
    table(["SEQ", "TIME", "STEP", "EVENT"], records.iter().map(cells))
}
