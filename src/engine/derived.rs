//! Finds what templates have made from secrets, in whatever way, by filling them in once more with the secrets masked.

use std::collections::HashSet;

use serde_json::Value;

use crate::workflow::template::{self, Scope};

/// Collects the values that templates have made from secrets, so that they can be masked too.
#[derive(Default)]
pub struct Derived {
    /// The texts and numbers that have come out otherwise.
    pub texts: Vec<String>,
    /// What has come out with the secrets masked.
    pub blind: HashSet<String>,
}

fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(entries) => entries.values().flat_map(scalars).collect(),
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

impl Derived {
    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.texts.extend(other.texts);
        self.blind.extend(other.blind);
    }

    pub(super) fn add(&mut self, filled: &Value, blind: &Value) {
        if filled != blind {
            let blind: HashSet<String> = scalars(blind).into_iter().collect();
            let texts = scalars(filled).into_iter().filter(|text| !blind.contains(text)).collect();
            self.extend(Self { texts, blind });
        }
    }

    /// One by one, since a template may fail on a masked value.
    pub(super) fn add_templates(&mut self, written: &Value, filled: &Value, blind: &Scope) {
        match written {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(place, item)| self.add_templates(item, &filled[place], blind));
            }
            Value::Object(entries) => {
                entries.iter().for_each(|(key, value)| self.add_templates(value, &filled[key], blind))
            }
            _ if template::occurs_in(written) => self.add(filled, &blind.render(written).unwrap_or_default()),
            _ => {}
        }
    }
}
