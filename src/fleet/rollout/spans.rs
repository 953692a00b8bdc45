//! The spans of a rollout and of its nodes, under which the agents' runs hang. One that is not taken is lost.

use kube::{Resource, ResourceExt};
use opentelemetry::SpanId;
use uuid::Uuid;

use super::record::trace_of;
use crate::cluster::resources::{NodeRollout, NodeRun};
use crate::engine::Timestamp;
use crate::fleet::context::Controller;
use crate::journal::trace::{SpanKind, join, span_id};
use crate::report::export::send_span;
use crate::report::otlp::LoneSpan;

fn created(object: &impl Resource) -> Timestamp {
    Timestamp(object.creation_timestamp().map_or(0, |time| time.0.as_microsecond()))
}

pub async fn send_node_span(
    controller: &Controller,
    trace: Uuid,
    run: &NodeRun,
    error: Option<String>,
    end: Timestamp,
) {
    let (_, own) = join(trace, run.spec.traceparent.as_deref());
    let Some(id) = own.and_then(|id| SpanId::from_hex(&id).ok()) else { return };
    let (name, parent) = (format!("node {}", run.spec.node), Some(span_id(trace, 0, SpanKind::Run)));
    send_span(
        &controller.site.host,
        &controller.otel,
        LoneSpan { trace, id, parent, name, start: created(run), end, error },
    )
    .await;
}

pub async fn send_rollout_span(controller: &Controller, rollout: &NodeRollout, error: Option<String>, end: Timestamp) {
    let trace = trace_of(&rollout.uid().unwrap_or_default());
    let (name, id) = (format!("rollout {}", rollout.name_any()), span_id(trace, 0, SpanKind::Run));
    let span = LoneSpan { trace, id, parent: None, name, start: created(rollout), end, error };
    send_span(&controller.site.host, &controller.otel, span).await;
}
