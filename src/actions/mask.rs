//! Keeps the values of secrets out of everything that is stored or shown.

use std::borrow::Cow;

use memchr::memmem;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::engine::{Outcome, Secrets, Wait};
use crate::limits::SECRET_BYTES_MAX;

const MASKED: &str = "***";
/// What a URL parser encodes by itself.
const IN_ANY_PART: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
const IN_QUERY: &AsciiSet = &IN_ANY_PART.add(b'\'');
const IN_PATH: &AsciiSet = &IN_ANY_PART.add(b'`').add(b'{').add(b'}');

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[derive(Default)]
pub struct Mask {
    /// Longest first, so that a secret that contains another is masked whole.
    patterns: Vec<String>,
}

impl Mask {
    pub fn new(secrets: &Secrets) -> Self {
        let mut patterns = Vec::new();
        for secret in secrets.values().flatten().map(|secret| secret.trim()).filter(|secret| !secret.is_empty()) {
            // As it is, and as `http.request` itself may have written it: in JSON, in JSON that is quoted again, or in a URL.
            let in_json = escaped(secret);
            patterns.extend([secret.to_owned(), escaped(&in_json), in_json]);
            patterns.extend([IN_QUERY, IN_PATH].map(|encoded| utf8_percent_encode(secret, encoded).to_string()));
            // A key file's lines tend to be printed one by one. Short ones, such as `{`, give nothing away.
            patterns.extend(secret.lines().map(str::trim).filter(|line| line.len() >= 8).map(str::to_owned));
        }
        patterns.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        patterns.dedup();
        Self { patterns }
    }

    pub fn text(&self, text: &str) -> String {
        self.patterns.iter().fold(text.to_owned(), |text, pattern| text.replace(pattern, MASKED))
    }

    pub fn outcome(&self, mut outcome: Outcome) -> Outcome {
        match &mut outcome {
            _ if self.patterns.is_empty() => {}
            Outcome::Succeeded(output) => self.value(output),
            Outcome::Failed(failure) => {
                failure.message = self.text(&failure.message);
                self.value(&mut failure.output);
            }
            Outcome::Waiting(Wait::Approval { message }, _) => *message = self.text(message),
            _ => {}
        }
        outcome
    }

    fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(entries) => {
                entries.values_mut().for_each(|value| self.value(value));
                *entries = std::mem::take(entries).into_iter().map(|(key, value)| (self.text(&key), value)).collect();
            }
            _ => {}
        }
    }

    /// Masks one piece of a stream. `held` carries an end that may be the beginning of a secret.
    pub(super) fn piece<'a>(&self, held: &mut Vec<u8>, piece: &'a [u8]) -> Cow<'a, [u8]> {
        if self.patterns.is_empty() {
            return piece.into();
        }
        held.extend_from_slice(piece);
        let patterns = || self.patterns.iter().map(String::as_bytes);
        let unfinished = |pattern: &[u8]| {
            (held.len().saturating_sub(pattern.len() - 1)..held.len())
                .find(|&start| pattern.starts_with(&held[start..]))
        };
        let mut cut = patterns().filter_map(unfinished).min().unwrap_or(held.len());
        // The end of one secret can look like the beginning of another, and must stay with the rest of it.
        let straddling = |cut: usize, pattern: &[u8]| {
            let from = cut.saturating_sub(pattern.len() - 1);
            memmem::find(&held[from..], pattern).map(|start| from + start).filter(|&start| start < cut)
        };
        while let Some(start) = patterns().filter_map(|pattern| straddling(cut, pattern)).min() {
            cut = start;
        }
        // Output that is one secret overlapping itself without end must not fill the memory.
        let cut = if held.len() - cut > 4 * SECRET_BYTES_MAX { held.len() } else { cut };
        let masked = self.bytes(&held[..cut]);
        held.drain(..cut);
        masked.into()
    }

    pub(super) fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.patterns.iter().fold(bytes.to_vec(), |bytes, pattern| replace(&bytes, pattern.as_bytes()))
    }
}

fn replace(bytes: &[u8], pattern: &[u8]) -> Vec<u8> {
    let (mut masked, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for start in memmem::find_iter(bytes, pattern) {
        masked.extend_from_slice(&bytes[done..start]);
        masked.extend_from_slice(MASKED.as_bytes());
        done = start + pattern.len();
    }
    masked.extend_from_slice(&bytes[done..]);
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_as_a_request_would_have_sent_it() {
        let mask = Mask::new(&[("a".to_owned(), Ok("x\"y é+".to_owned()))].into());
        assert_eq!(mask.text(r#"?k=x%22y%20%C3%A9+ x\\\"y é+"#), "?k=*** ***");
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let secrets = [("a", "hunter2\n"), ("b", "hunter2\"x"), ("c", "tooth")];
        let mask = Mask::new(&secrets.map(|(name, value)| (name.to_owned(), Ok(value.to_owned()))).into());
        let stream = br#"hunt hunter2 hunter2\"x tooth hunter2"#;
        for size in 1..=stream.len() {
            let mut held = Vec::new();
            let mut shown: Vec<u8> =
                stream.chunks(size).flat_map(|piece| mask.piece(&mut held, piece).into_owned()).collect();
            shown.extend(mask.bytes(&held));
            assert_eq!(String::from_utf8(shown).unwrap(), "hunt *** *** *** ***", "pieces of {size}");
        }
    }
}
