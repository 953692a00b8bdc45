//! Trace and span ids. They derive from the journal, so every process of a run finds the same ones.

use opentelemetry::{SpanId, TraceFlags, TraceId};
use uuid::Uuid;

/// What a span is of. One record can open one of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    Run,
    Step,
    Attempt,
    Wait,
    Reboot,
}

/// The span that the record `seq` of a run opens.
pub fn span_id(run: Uuid, seq: u64, kind: SpanKind) -> SpanId {
    SpanId::from(Uuid::new_v5(&run, format!("{kind:?} {seq}").as_bytes()).as_u64_pair().0)
}

/// The W3C Trace Context header that makes other spans children of an attempt.
pub fn traceparent(trace_id: &str, run: Uuid, attempt_seq: u64) -> String {
    format!("00-{trace_id}-{}-{:02x}", span_id(run, attempt_seq, SpanKind::Attempt), TraceFlags::SAMPLED)
}

/// A run's trace, and its parent span. Without a usable header, the run's id names a trace of its own.
pub fn join(run: Uuid, traceparent: Option<&str>) -> (String, Option<String>) {
    let parent = traceparent.and_then(|header| match header.trim().split('-').collect::<Vec<_>>()[..] {
        [version, trace, span, _, ..] if [version.len(), trace.len(), span.len()] == [2, 32, 16] && version != "ff" => {
            let trace = TraceId::from_hex(trace).ok().filter(|&id| id != TraceId::INVALID)?;
            Some((trace, SpanId::from_hex(span).ok().filter(|&id| id != SpanId::INVALID)?))
        }
        _ => None,
    });
    let trace = parent.map_or_else(|| TraceId::from_bytes(run.into_bytes()), |(trace, _)| trace);
    (trace.to_string(), parent.map(|(_, span)| span.to_string()))
}
