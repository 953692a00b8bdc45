//! A run as one page that needs nothing else: no script, and nothing from the network.

use std::collections::HashMap;

use minijinja::Environment;
use serde_json::{Value, json};

use super::spans::{Span, Status};
use super::{RunStatus, logs};
use crate::engine::{Event, Record, Run, Timestamp};
use crate::journal::RunFolder;
use crate::journal::trace::SpanKind;
use crate::text::{duration, one_line, printable};
use crate::workflow::template::variable;

const ROW_HEIGHT: usize = 19;
const GRAPH_X: usize = 60;
const BARS_X: f64 = 480.0;
const BARS_WIDTH: f64 = 690.0;
const NAME_CHARS_MAX: usize = 44;
/// Of each output, and of all together. `logs` has the rest.
const TEXT_CHARS_MAX: usize = 20_000;
const ALL_TEXT_BYTES_MAX: usize = 16 << 20;

/// Maps times to the page's coordinates.
struct Axis {
    start: Timestamp,
    length_us: f64,
}

impl Axis {
    fn x(&self, time: Timestamp) -> f64 {
        (BARS_X + BARS_WIDTH * (time.0 as f64 - self.start.0 as f64) / self.length_us).round()
    }

    fn bar(&self, span: &Span<'_>) -> Value {
        let width = (self.x(span.end) - self.x(span.start)).max(2.0);
        json!({"x": self.x(span.start), "width": width, "class": class(span), "title": title(span)})
    }
}

fn class(span: &Span<'_>) -> &'static str {
    match (span.kind, &span.status) {
        (SpanKind::Wait, _) => "wait",
        (_, Status::Ok) => "ok",
        (_, Status::Error(_)) => "error",
        (_, Status::Unset) => "unset",
        (_, Status::Open) => "open",
    }
}

fn title(span: &Span<'_>) -> String {
    let last = span.records.last().map(|record| format!(": {}", record.entry.event)).unwrap_or_default();
    one_line(&format!("{}, {}{last}", span.name, duration(span.end.ms_since(span.start))))
}

pub fn render(
    mut status: RunStatus,
    run: &Run,
    records: &[Record],
    spans: &[Span<'_>],
    texts: Texts,
) -> Result<String, minijinja::Error> {
    let start = spans.iter().map(|span| span.start).min().unwrap_or_default();
    let length_ms = spans.iter().map(|span| span.end.ms_since(start)).max().unwrap_or(0) + 1;
    let axis = Axis { start, length_us: length_ms as f64 * 1000.0 };
    let ticks = (0..=4)
        .map(|quarter| length_ms * quarter / 4)
        .map(|ms| json!({"x": axis.x(start.plus_ms(ms)), "title": duration(ms)}));

    let mut bars: HashMap<&str, Vec<Value>> = HashMap::new();
    for span in spans.iter().filter(|span| matches!(span.kind, SpanKind::Attempt | SpanKind::Wait)) {
        bars.entry(span.step.unwrap_or_default()).or_default().push(axis.bar(span));
    }
    let units = run.listed_units();
    let y_of: HashMap<usize, usize> = units.iter().zip(2..).map(|(&unit, row)| (unit, row * ROW_HEIGHT)).collect();
    // Their outputs must stay out of the page's context.
    let steps = status.steps.take().unwrap_or_default();
    let rows = units.iter().zip(&steps).map(|(unit, step)| {
        let name: String = one_line(&step.id).chars().take(NAME_CHARS_MAX).collect();
        json!({"y": y_of[unit], "name": name, "state": step.state, "bars": bars.remove(step.id.as_str()).unwrap_or_default()})
    });
    let edges = super::graph::edges(run.workflow()).filter_map(|(from, to, is_undo)| {
        let (from, to) = (*y_of.get(&from)?, *y_of.get(&to)?);
        // The further it reaches the wider it swings, so that edges stay apart.
        let swing = GRAPH_X - (from.abs_diff(to) / ROW_HEIGHT - 1).saturating_mul(9).min(GRAPH_X);
        Some(json!({"is_undo": is_undo, "path": format!("M{GRAPH_X},{from} C{swing},{from} {swing},{to} {GRAPH_X},{to}")}))
    });

    let context = json!({
        "run": status,
        "height": (units.len() + 2) * ROW_HEIGHT,
        "ticks": ticks.collect::<Value>(),
        "reboots": spans.iter().filter(|span| span.kind == SpanKind::Reboot).map(|span| axis.bar(span)).collect::<Value>(),
        "edges": edges.collect::<Value>(),
        "rows": rows.collect::<Value>(),
        "attempts": attempts(spans, texts),
        "transitions": records.iter().map(super::trace::cells).collect::<Vec<_>>(),
    });
    // The name's ending is what turns on the escaping of every value.
    Environment::new().render_named_str("page.html", include_str!("page.html"), variable(&context))
}

/// The ends of the attempts' logs and outputs, by the record that has begun or ended each.
#[derive(Default)]
pub struct Texts {
    by_seq: HashMap<u64, String>,
    bytes: usize,
}

impl Texts {
    /// Leaves the record without its output.
    pub fn take_from(&mut self, record: &mut Record, folder: &RunFolder) {
        let kept = TEXT_CHARS_MAX.min(ALL_TEXT_BYTES_MAX.saturating_sub(self.bytes));
        let text = match record.entry.event.take_output() {
            Value::Null if kept > 0 && matches!(record.entry.event, Event::AttemptStarted { .. }) => {
                logs::read(folder, record.seq)
            }
            Value::Null => None,
            output => Some(format!("{output:#}")),
        };
        let Some(text) = text else { return };
        let left_out = text.chars().count().saturating_sub(kept);
        let text: String = text.chars().skip(left_out).collect();
        self.bytes += text.len();
        let text = if left_out > 0 { format!("[{left_out} characters left out]\n{text}") } else { text };
        self.by_seq.insert(record.seq, printable(&text));
    }
}

fn attempts(spans: &[Span<'_>], mut texts: Texts) -> Value {
    let describe = |span: &Span<'_>| {
        let texts: Value = span.records.iter().filter_map(|record| texts.by_seq.remove(&record.seq)).collect();
        json!({"class": class(span), "title": title(span), "texts": texts})
    };
    spans.iter().filter(|span| span.kind == SpanKind::Attempt).map(describe).collect()
}
