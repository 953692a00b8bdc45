//! Keeps the values of secrets out of everything that is stored or shown.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use serde_json::Value;

use crate::engine::{Derived, Event, MASKED, Reference, References, Source, Store, Unmasked, Wait};
use crate::host::sha256;
use crate::limits::{ATTEMPTS_IN_FLIGHT_MAX, REFERENCES_MAX, SECRET_BYTES_MAX};
use crate::url_password;
use crate::workflow::Object;

/// What a URL parser encodes by itself.
const IN_ANY_PART: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
const IN_QUERY: &AsciiSet = &IN_ANY_PART.add(b'\'');
const IN_PATH: &AsciiSet = &IN_ANY_PART.add(b'`').add(b'{').add(b'}');
/// A shorter part of a secret, such as `true` or `{`, gives nothing away and would be found everywhere.
const PART_BYTES_MIN: usize = 6;
/// Keys that a Secret often has beside its password. Their values, such as `postgres`, are names of other things too.
const NAMING_KEYS: [&str; 9] =
    ["user", "username", "host", "hostname", "port", "database", "dbname", "namespace", "region"];

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The ways in which a secret tends to be written. References have their names.
fn forms(secret: &str) -> Vec<(String, String)> {
    let encoded = BASE64_STANDARD.encode(secret);
    // What stays the same when a newline follows.
    let encoded_start = encoded[..secret.len() / 3 * 4].to_owned();
    let secret = secret.trim();
    let whole = [
        ("plain", secret.to_owned()),
        ("json", escaped(secret)),
        ("json_twice", escaped(&escaped(secret))),
        ("url", url_password::encoded(secret)),
        ("query", utf8_percent_encode(secret, IN_QUERY).to_string()),
        ("path", utf8_percent_encode(secret, IN_PATH).to_string()),
    ];
    let password = url_password::find_all(secret.as_bytes()).next().map_or("", |place| &secret[place]);
    let decoded_password = percent_decode(password.as_bytes()).decode_utf8_lossy().into_owned();
    let parts = [
        ("base64", encoded),
        ("base64_start", encoded_start),
        ("password", password.into()),
        ("password_decoded", decoded_password),
    ];
    let named = |(name, text): (&str, String)| (name.to_owned(), text);
    // A key file's lines tend to be printed one by one.
    let lines = secret.lines().zip(1..).map(|(line, number)| (format!("line_{number}"), line.trim().to_owned()));
    let parts = parts.map(named).into_iter().chain(lines).filter(|(_, text)| text.len() >= PART_BYTES_MIN);
    whole.map(named).into_iter().chain(parts).filter(|(_, text)| !text.is_empty()).collect()
}

fn check_of(secret: &str) -> u16 {
    u16::from_str_radix(&sha256(secret)[..4], 16).unwrap_or_default()
}

struct Pattern {
    text: String,
    source: Option<Source>,
}

/// The secrets that a run and its children have met, and the passwords of URLs.
#[derive(Default)]
pub struct Mask {
    secrets: RefCell<HashMap<Store, String>>,
    patterns: RefCell<Vec<Pattern>>,
    /// What has been made from secrets. A list can make thousands, so only the latest are looked for inside other text.
    derived: RefCell<HashSet<String>>,
    latest_derived: RefCell<VecDeque<Pattern>>,
}

impl Mask {
    /// A value that the store had before stays masked.
    pub fn learn(&self, store: Store, secret: &str) {
        if self.secrets.borrow_mut().insert(store.clone(), secret.to_owned()).as_deref() == Some(secret) {
            return;
        }
        let (mut patterns, mut seen) = (self.patterns.borrow_mut(), HashSet::new());
        patterns.iter_mut().for_each(|pattern| drop(pattern.source.take_if(|source| source.store == store)));
        let check = check_of(secret);
        let forms = forms(secret).into_iter().filter(|(_, text)| seen.insert(text.clone()));
        patterns.extend(
            forms.map(|(form, text)| Pattern { text, source: Some(Source { store: store.clone(), form, check }) }),
        );
    }

    /// `data` is that of a Kubernetes Secret, and `with` how it was got.
    pub fn learn_object(&self, with: &Value, data: &Object) {
        for (key, encoded) in data.iter().filter_map(|(key, value)| Some((key, value.as_str()?))) {
            let store = |is_decoded| Store::Object { with: with.clone(), key: key.clone(), is_decoded };
            self.learn(store(false), encoded);
            let is_a_name =
                key.rsplit(['_', '-', '.']).next().is_some_and(|word| NAMING_KEYS.contains(&&*word.to_lowercase()));
            let decoded = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            decoded
                .filter(|text| text.trim().len() >= PART_BYTES_MIN && !is_a_name)
                .inspect(|text| self.learn(store(true), text));
        }
    }

    /// Takes those in which a template has changed a secret past recognition.
    pub fn learn_derived(&self, derived: &Derived) {
        for text in &derived.texts {
            let masked = self.text(text);
            if masked.trim() != MASKED && !derived.blind.contains(&masked) {
                self.learn_text(text.clone());
            }
        }
    }

    /// For a secret that no store has.
    pub fn learn_text(&self, text: String) {
        let pattern = Pattern { text: text.trim().to_owned(), source: None };
        if pattern.text.len() >= PART_BYTES_MIN {
            self.derived.borrow_mut().insert(text);
            let mut latest = self.latest_derived.borrow_mut();
            latest.retain(|known| known.text != pattern.text);
            latest.push_front(pattern);
            latest.truncate(2 * ATTEMPTS_IN_FLIGHT_MAX);
        }
    }

    pub fn knows(&self, store: &Store) -> bool {
        self.secrets.borrow().contains_key(store)
    }

    /// `None` if the store's value has changed.
    pub fn look_up(&self, Source { store, form, check }: &Source) -> Option<String> {
        let forms = forms(self.secrets.borrow().get(store).filter(|secret| check_of(secret) == *check)?);
        forms.into_iter().find(|(name, _)| name == form).map(|(_, text)| text)
    }

    /// The secrets in `text`, in order. Two that overlap count as one, which no store has.
    fn find(&self, text: &[u8]) -> Vec<(Range<usize>, Option<Source>)> {
        let (patterns, derived) = (self.patterns.borrow(), self.latest_derived.borrow());
        let fitting = patterns.iter().chain(derived.iter()).filter(|pattern| pattern.text.len() <= text.len());
        let known = fitting.flat_map(|pattern| {
            memmem::find_iter(text, &pattern.text)
                .map(|start| (start..start + pattern.text.len(), pattern.source.as_ref()))
        });
        let mut all: Vec<_> = known.chain(url_password::find_all(text).map(|place| (place, None))).collect();
        all.sort_by_key(|(place, source)| (place.start, std::cmp::Reverse(place.end), source.is_none()));
        let mut found: Vec<(Range<usize>, Option<Source>)> = Vec::new();
        for (place, source) in all {
            match found.last_mut() {
                Some((last, _)) if place.end <= last.end => {}
                Some((last, source)) if place.start < last.end => (last.end, *source) = (place.end, None),
                _ => found.push((place, source.cloned())),
            }
        }
        found
    }

    pub(super) fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let (mut masked, mut done) = (Vec::new(), 0);
        for (place, _) in self.find(bytes) {
            masked.extend([&bytes[done..place.start], MASKED.as_bytes()].concat());
            done = place.end;
        }
        if done == 0 { bytes.into() } else { [&masked, &bytes[done..]].concat().into() }
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Masks a value that later steps may read, and says how to get it back.
    pub fn value(&self, value: &mut Value) -> References {
        let whole =
            |value| Reference { at: String::new(), offset: None, source: None, unmasked: Some(Ok(Unmasked(value))) };
        let has_one = |text: &str| !self.find(text.as_bytes()).is_empty();
        let mut references = References::default();
        match value {
            Value::String(text) if self.derived.borrow().contains(text) => {
                references.0.push(whole(std::mem::replace(value, MASKED.into())));
            }
            Value::String(text) => {
                let found = self.find(text.as_bytes());
                if found.is_empty() {
                    return references;
                }
                let unmasked = std::mem::replace(text, self.text(text));
                if found.len() > REFERENCES_MAX {
                    return References(vec![whole(unmasked.into())]);
                }
                let (mut offset, mut done) = (0, 0);
                for (place, source) in found {
                    offset += place.start - done;
                    references.0.push(Reference {
                        offset: Some(offset),
                        source,
                        ..whole(unmasked[place.clone()].into())
                    });
                    (offset, done) = (offset + MASKED.len(), place.end);
                }
            }
            Value::Number(number) if has_one(&number.to_string()) => {
                references.0.push(whole(std::mem::replace(value, MASKED.into())));
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(place, item)| references.add_under(place, &self.value(item)));
            }
            Value::Object(entries) if entries.keys().any(|key| has_one(key)) => {
                references.0.push(whole(entries.clone().into()));
                entries.values_mut().for_each(|value| drop(self.value(value)));
                *entries = std::mem::take(entries).into_iter().map(|(key, value)| (self.text(&key), value)).collect();
            }
            Value::Object(entries) => {
                entries.iter_mut().for_each(|(key, value)| references.add_under(key, &self.value(value)));
            }
            _ => {}
        }
        references
    }

    /// As [`Self::value`], for entries whose names were written in a workflow.
    pub fn entries<'a>(&self, entries: impl IntoIterator<Item = (&'a String, &'a mut Value)>) -> References {
        let mut references = References::default();
        entries.into_iter().for_each(|(name, value)| references.add_under(name, &self.value(value)));
        references
    }

    /// Everything is recorded through this. The output of a success has been masked before it is judged.
    pub fn event(&self, event: &mut Event) {
        match event {
            Event::AttemptFailed { output, secrets, .. } if secrets.is_empty() => {
                *secrets = self.value(output);
            }
            Event::StepExpanded { items, secrets, .. } => {
                items.iter_mut().enumerate().for_each(|(place, item)| secrets.add_under(place, &self.value(item)));
            }
            Event::RunEnded(ending) => ending.secrets = self.entries(&mut ending.outputs),
            _ => {}
        }
        if let Event::AttemptFailed { error: text, .. }
        | Event::StepFailed { error: text, .. }
        | Event::RunFailing { error: text, .. }
        | Event::AttemptWaiting { wait: Wait::Approval { message: text }, .. } = event
        {
            *text = self.text(text);
        }
    }

    /// Masks one piece of a stream. `held` carries an end that may be the beginning of a secret.
    pub(super) fn piece(&self, held: &mut Vec<u8>, piece: &[u8]) -> Vec<u8> {
        held.extend_from_slice(piece);
        let unfinished = |Pattern { text, .. }: &Pattern| {
            (held.len().saturating_sub(text.len() - 1)..held.len())
                .find(|&start| text.as_bytes().starts_with(&held[start..]))
        };
        let (patterns, derived) = (self.patterns.borrow(), self.latest_derived.borrow());
        let open =
            patterns.iter().chain(derived.iter()).filter_map(unfinished).chain(url_password::unfinished(held)).min();
        let mut cut = open.unwrap_or(held.len());
        // The end of one secret can look like the beginning of another, and a password is known only by its URL.
        while cut < held.len() {
            let straddling = self.find(held).into_iter().map(|(place, _)| place).find(|place| place.contains(&cut));
            let earlier = straddling.map(|place| place.start).into_iter().chain(url_password::unfinished(&held[..cut]));
            match earlier.min().filter(|&start| start < cut) {
                Some(start) => cut = start,
                None => break,
            }
        }
        // Output that is one secret overlapping itself without end must not fill the memory.
        let cut = if held.len() - cut > 4 * SECRET_BYTES_MAX { held.len() } else { cut };
        let masked = self.bytes(&held[..cut]).into_owned();
        held.drain(..cut);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(secrets: &[&str]) -> Mask {
        let mask = Mask::default();
        secrets.iter().for_each(|&secret| mask.learn(Store::File { path: secret.len().to_string() }, secret));
        mask
    }

    #[test]
    fn a_secret_is_masked_as_a_request_or_a_script_would_have_written_it() {
        assert_eq!(knowing(&["x\"y é+"]).text(r#"?k=x%22y%20%C3%A9+ x\\\"y é+"#), "?k=*** ***");
        assert_eq!(knowing(&["hunter2"]).text("aHVudGVyMg== aHVudGVyMgo="), "*** ***Mgo=");
        assert_eq!(knowing(&["https://me:hunter%32@host"]).text("hunter2 hunter%32"), "*** ***");
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let mask = knowing(&["hunter2\n", "hunter2\"x", "tooth"]);
        let stream = br#"hunt hunter2 hunter2\"x http://me:t@t@host/ tooth hunter2 a://b:c@d"#;
        for size in 1..=stream.len() {
            let mut held = Vec::new();
            let mut shown: Vec<u8> = stream.chunks(size).flat_map(|piece| mask.piece(&mut held, piece)).collect();
            shown.extend(mask.bytes(&held).iter());
            let wanted = "hunt *** *** http://me:***@host/ *** *** a://b:***@d";
            assert_eq!(String::from_utf8(shown).unwrap(), wanted, "pieces of {size}");
        }
    }
}
