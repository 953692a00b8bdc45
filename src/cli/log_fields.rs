//! The fields of a log line: its own, and those of the spans around it.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, Scope};

use crate::workflow::Object;

/// Collects a log line's fields by their names. A line's text is the field `message`.
#[derive(Default)]
pub struct Fields(pub Object);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name().to_owned(), format!("{value:?}").into());
    }
}

impl Fields {
    pub fn of<S: for<'a> LookupSpan<'a>>(event: &Event<'_>, spans: Option<Scope<'_, S>>) -> Self {
        let mut fields = Self::default();
        for span in spans.into_iter().flat_map(Scope::from_root) {
            fields.0.extend(span.extensions().get::<Self>().into_iter().flat_map(|own| own.0.clone()));
        }
        event.record(&mut fields);
        fields
    }
}

/// Keeps each span's fields with it.
pub struct KeepFields;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for KeepFields {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        cx.span(id).inspect(|span| span.extensions_mut().insert(fields));
    }
}
