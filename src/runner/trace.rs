//! Trace and span ids. They derive from the journal, so every process of a run finds the same ones.

use opentelemetry::{SpanId, TraceFlags, TraceId};
use uuid::Uuid;

pub fn trace_id(root_run: Uuid) -> TraceId {
    TraceId::from_bytes(root_run.into_bytes())
}

/// The span that the record `seq` of a run opens.
fn span_id(run: Uuid, seq: u64) -> SpanId {
    SpanId::from(Uuid::new_v5(&run, &seq.to_be_bytes()).as_u64_pair().0)
}

/// The W3C Trace Context header that makes a command's spans children of its attempt.
pub fn traceparent(trace_id: &str, run: Uuid, seq: u64) -> String {
    format!("00-{trace_id}-{}-{:02x}", span_id(run, seq), TraceFlags::SAMPLED)
}
