//! What attempts have printed.

use serde::Serialize;

use crate::actions::WAITING_PREFIX;
use crate::engine::{Event, Record};
use crate::host::read_bounded;
use crate::journal::RunFolder;
use crate::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};

/// Room for the line that says how much was left out.
const LOG_BYTES_MAX: usize = LOG_HEAD_BYTES + LOG_TAIL_BYTES + 100;

/// What one attempt of a step has printed, as `logs` shows it.
#[derive(Serialize)]
pub struct AttemptLog {
    pub step: String,
    pub attempt: u32,
    pub text: String,
}

pub fn read_bytes(folder: &RunFolder, seq: u64) -> Option<Vec<u8>> {
    read_bounded(&folder.log(seq), LOG_BYTES_MAX).ok()
}

pub(super) fn read(folder: &RunFolder, seq: u64) -> Option<String> {
    Some(String::from_utf8_lossy(&read_bytes(folder, seq)?).into_owned())
}

/// Whether `label` is that step or an item of it. With no step, any is.
pub fn is_of(label: &str, step: Option<&str>) -> bool {
    step.is_none_or(|step| label == step || label.split('[').next() == Some(step))
}

pub(super) fn last_lines(folder: &RunFolder, seq: u64) -> Vec<String> {
    const LINES: usize = 8;
    const LINE_CHARS_MAX: usize = 200;
    let log = read(folder, seq).unwrap_or_default();
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(LINES)..].iter().map(|line| line.chars().take(LINE_CHARS_MAX).collect()).collect()
}

/// The logs of a run's attempts, or of one step's and its items', oldest first. Each is read when it is reached.
pub fn of_attempts<'a>(
    folder: &'a RunFolder,
    records: &'a [Record],
    only: Option<&'a str>,
) -> impl Iterator<Item = AttemptLog> {
    records.iter().filter_map(move |Record { seq, entry, .. }| {
        let (Some(step), Event::AttemptStarted { attempt, .. }) = (&entry.step, &entry.event) else { return None };
        Some(AttemptLog {
            text: is_of(step, only).then(|| read(folder, *seq))??,
            step: step.clone(),
            attempt: *attempt,
        })
    })
}

/// What a running attempt last said that it waits for.
pub fn waiting_on(folder: &RunFolder, seq: u64) -> Option<String> {
    Some(read(folder, seq)?.lines().next_back()?.strip_prefix(WAITING_PREFIX)?.to_owned())
}
