//! Spans as OpenTelemetry's messages.

use opentelemetry::{SpanId, TraceId};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{self as otel, ResourceSpans, ScopeSpans};
use serde_json::{Value, json};
use uuid::Uuid;

use super::otel_env::OtelEnv;
use super::spans::{Span, Status};
use crate::engine::{Event, Record, Timestamp};
use crate::host::Facts;
use crate::journal::RunRow;
use crate::journal::trace::SpanKind;
use crate::workflow::definition::Os;

pub fn resource_spans(row: &RunRow, spans: &[Span<'_>], env: &OtelEnv) -> ResourceSpans {
    of_host(&row.start.host_name, row.start.host_os, spans.iter().map(|span| message(row, span)).collect(), env)
}

/// A span that comes from no journal, such as a rollout's, and is sent by itself.
pub struct LoneSpan {
    pub trace: Uuid,
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub error: Option<String>,
}

impl LoneSpan {
    pub fn on(self, host: &Facts, env: &OtelEnv) -> ResourceSpans {
        let code = if self.error.is_some() { StatusCode::Error } else { StatusCode::Ok };
        let span = otel::Span {
            trace_id: self.trace.into_bytes().into(),
            span_id: self.id.to_bytes().into(),
            parent_span_id: self.parent.map(|parent| parent.to_bytes().into()).unwrap_or_default(),
            name: self.name,
            kind: otel::span::SpanKind::Internal.into(),
            start_time_unix_nano: nanoseconds(self.start),
            end_time_unix_nano: nanoseconds(self.end.max(self.start)),
            status: Some(otel::Status { message: self.error.unwrap_or_default(), code: code.into() }),
            ..otel::Span::default()
        };
        of_host(&host.name, host.os, vec![span], env)
    }
}

fn of_host(name: &str, os: Os, spans: Vec<otel::Span>, env: &OtelEnv) -> ResourceSpans {
    let own = json!({
        "service.name": "nodesaga",
        "service.version": env!("CARGO_PKG_VERSION"),
        "host.name": name,
        "os.type": os,
    });
    let mut resource = own.as_object().cloned().unwrap_or_default();
    resource.extend(env.resource().into_iter().map(|(key, value)| (key, value.into())));
    let scope = InstrumentationScope { name: "nodesaga".to_owned(), ..InstrumentationScope::default() };
    ResourceSpans {
        resource: Some(Resource { attributes: attributes("", &resource.into()), ..Resource::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    }
}

fn message(row: &RunRow, span: &Span<'_>) -> otel::Span {
    let code = span.records.iter().rev().find_map(|record| match &record.entry.event {
        Event::RunEnded(ending) => Some(&ending.code),
        Event::AttemptFailed { code, .. } | Event::StepFailed { code, .. } => Some(code),
        _ => None,
    });
    let fields = json!({
        "kind": format!("{:?}", span.kind).to_lowercase(),
        "run_id": row.id,
        "workflow": (span.kind == SpanKind::Run).then_some(&row.workflow),
        "step": span.step,
        "exit_code": code.map(|code| code.number),
        "exit_name": code.map(|code| &code.name),
        "unfinished": (span.status == Status::Open).then_some(true),
    });
    let (code, message) = match &span.status {
        Status::Ok => (StatusCode::Ok, String::new()),
        Status::Error(error) => (StatusCode::Error, error.clone()),
        Status::Open | Status::Unset => (StatusCode::Unset, String::new()),
    };
    otel::Span {
        trace_id: TraceId::from_hex(&row.start.trace_id).unwrap_or(TraceId::INVALID).to_bytes().into(),
        span_id: span.id.to_bytes().into(),
        parent_span_id: span.parent.map(|parent| parent.to_bytes().into()).unwrap_or_default(),
        name: span.name.clone(),
        kind: otel::span::SpanKind::Internal.into(),
        start_time_unix_nano: nanoseconds(span.start),
        end_time_unix_nano: nanoseconds(span.end),
        attributes: attributes("nodesaga.", &fields),
        events: span.records.iter().copied().map(event).collect(),
        status: Some(otel::Status { message, code: code.into() }),
        ..otel::Span::default()
    }
}

/// Outputs stay on the node: they can be large, and are nobody else's business.
fn event(record: &Record) -> otel::span::Event {
    let mut fields = serde_json::to_value(&record.entry.event).unwrap_or_default();
    let name = fields["event"].take().as_str().unwrap_or_default().to_owned();
    (fields["output"], fields["seq"], fields["boot_id"]) = (Value::Null, record.seq.into(), json!(record.at.boot));
    otel::span::Event {
        time_unix_nano: nanoseconds(record.at.time),
        name,
        attributes: attributes("nodesaga.", &fields),
        dropped_attributes_count: 0,
    }
}

/// Of a map's fields, those that are text, whole numbers or booleans.
fn attributes(prefix: &str, fields: &Value) -> Vec<KeyValue> {
    let scalars = fields.as_object().into_iter().flatten().filter_map(|(key, value)| {
        let value = match value {
            Value::String(text) => any_value::Value::StringValue(text.clone()),
            Value::Bool(flag) => any_value::Value::BoolValue(*flag),
            number => any_value::Value::IntValue(number.as_i64()?),
        };
        Some(KeyValue {
            key: format!("{prefix}{key}"),
            value: Some(AnyValue { value: Some(value) }),
            ..KeyValue::default()
        })
    });
    scalars.collect()
}

fn nanoseconds(time: Timestamp) -> u64 {
    u64::try_from(time.0).unwrap_or(0).saturating_mul(1000)
}
