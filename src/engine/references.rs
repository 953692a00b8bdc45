//! A stored value has `***` in place of each secret, and beside it a reference that says where to get that again. These
//! types are journal format.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::url_password::MASKED;
use crate::workflow::template::{self, Usable, Variable};

/// Where a secret is kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "in", rename_all = "snake_case")]
pub enum Store {
    /// That of a `secret` parameter.
    File { path: String },
    /// One key of a Kubernetes Secret, with the `with` of the `kubernetes.get` that gives it.
    Object { with: Value, key: String, is_decoded: bool },
}

/// Says how to get a masked secret again: where it is kept, and in which form it was written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    #[serde(flatten)]
    pub store: Store,
    /// How it is written, such as `plain` or `base64`.
    pub form: String,
    /// Of the store's value: enough to tell that it has changed, and too little to find it from.
    pub check: u16,
}

/// A value that is known to this process alone.
#[derive(Clone, PartialEq)]
pub struct Unmasked(pub Value);

impl fmt::Debug for Unmasked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASKED)
    }
}

/// Marks one masked place in a stored value, so that the secret can be put back for a template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// A JSON pointer into the masked value.
    pub at: String,
    /// Of the `***` in the text there. Without one, the reference stands for all that is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
    /// Without one, it is lost with the process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(skip)]
    pub unmasked: Option<Result<Unmasked, String>>,
}

/// These are the masked places of one stored value. Those in one text are in the order of their offsets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct References(pub Vec<Reference>);

fn pointer_to(key: impl fmt::Display) -> String {
    format!("/{}", key.to_string().replace('~', "~0").replace('/', "~1"))
}

impl Reference {
    fn unmasked(&self) -> Result<&Value, String> {
        const LOST: &str = "it had a password or a part of a secret, which is not stored, and so is lost over a resume; \
                            read it, or make it from the secret, in the step that needs it";
        match &self.unmasked {
            Some(Ok(Unmasked(value))) => Ok(value),
            Some(Err(reason)) => Err(reason.clone()),
            None => Err(LOST.to_owned()),
        }
    }
}

impl References {
    /// For the outputs of a run on another machine.
    pub fn of_another_machine(places: Vec<String>) -> Self {
        let reason = "it has a secret, which stays on the machine that has read it";
        let withheld = |at| Reference { at, offset: None, source: None, unmasked: Some(Err(reason.to_owned())) };
        Self(places.into_iter().map(withheld).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The pointers to what has been masked.
    pub fn places(&self) -> Vec<String> {
        let mut places: Vec<String> = self.0.iter().map(|reference| reference.at.clone()).collect();
        places.dedup();
        places
    }

    /// Gives for each entry or item those into it, as seen from there.
    pub(super) fn split(&self) -> impl Fn(&dyn fmt::Display) -> Self {
        let mut parts: HashMap<&str, Self> = HashMap::new();
        for reference in &self.0 {
            let end = reference.at.match_indices('/').nth(1).map_or(reference.at.len(), |(end, _)| end);
            let (part, at) = reference.at.split_at(end);
            parts.entry(part).or_default().0.push(Reference { at: at.to_owned(), ..reference.clone() });
        }
        move |key| {
            if parts.is_empty() { Self::default() } else { parts.get(&*pointer_to(key)).cloned().unwrap_or_default() }
        }
    }

    /// Whether a part that is at this path, above it or under it would be lost with the process.
    pub(super) fn would_lose(&self, path: &[&str]) -> bool {
        let is_on_the_path =
            |reference: &Reference| reference.at.split('/').skip(1).zip(path).all(|(part, name)| part == *name);
        self.0.iter().any(|reference| reference.source.is_none() && is_on_the_path(reference))
    }

    /// Adds those into one entry or item.
    pub fn add_under(&mut self, key: impl fmt::Display, inner: &Self) {
        let moved = |reference: &Reference| Reference { at: pointer_to(&key) + &reference.at, ..reference.clone() };
        self.0.extend(inner.0.iter().map(moved));
    }

    /// The value as it was before it was masked.
    pub(super) fn reveal(&self, masked: &Value, convert: fn(&Value) -> Variable) -> Usable {
        if let Some(whole) = self.0.iter().find(|reference| reference.at.is_empty() && reference.offset.is_none()) {
            return whole.unmasked().map(convert);
        }
        let under = self.split();
        match masked {
            _ if self.is_empty() => Ok(convert(masked)),
            Value::String(text) => self.fill(text).map(Variable::from),
            Value::Array(items) => {
                items.iter().enumerate().map(|(place, item)| under(&place).reveal(item, convert)).collect()
            }
            Value::Object(entries) if !super::scope::is_cut(entries) => {
                Ok(template::map(entries.iter().map(|(key, value)| (key.as_str(), under(key).reveal(value, convert)))))
            }
            _ => Ok(convert(masked)),
        }
    }

    fn fill(&self, masked: &str) -> Result<String, String> {
        let (mut text, mut done) = (String::new(), 0);
        for reference in &self.0 {
            let offset = reference.offset.unwrap_or_default();
            text += masked.get(done..offset).unwrap_or_default();
            text += reference.unmasked()?.as_str().unwrap_or_default();
            done = offset.saturating_add(MASKED.len());
        }
        Ok(text + masked.get(done..).unwrap_or_default())
    }
}
