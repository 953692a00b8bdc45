//! YAML and JSON as a tree that remembers lines, and each scalar as it was typed.

mod de;
mod parse;
mod text;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use de::boolean_word;
pub use parse::{parse, parse_all, parse_settings, too_deep};
pub use text::decode;

use super::{Fault, Object};

/// The default of a key that is on unless it is turned off.
pub fn yes() -> bool {
    true
}

/// One value of a YAML or JSON document, which keeps its line so that an error can point to it.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// 0 for a value that came from no file.
    pub line: u32,
    pub kind: Kind,
}

/// The content of a [`Node`], with scalars kept as the text that was typed.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// Unquoted, so the type that reads it decides whether it is text, a number or a boolean.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

/// One key of a map with its value, and the line on which the key stands.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub key: String,
    pub line: u32,
    pub value: Node,
}

impl Node {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        T::deserialize(self).map_err(|fault| fault.at(self.line))
    }

    /// As Kubernetes' own reader of YAML 1.1 would have it, to which `0644` and `1.0` are numbers, and `no` is false.
    pub fn read_as_kubernetes(&self) -> Value {
        match &self.kind {
            _ if self.is_null() => Value::Null,
            Kind::List(items) => items.iter().map(Self::read_as_kubernetes).collect(),
            Kind::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.read_as_kubernetes())).collect()
            }
            Kind::Quoted(text) => text.as_str().into(),
            Kind::Plain(text) => match text.as_str() {
                "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => true.into(),
                "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => false.into(),
                _ if let Some(Ok(octal)) =
                    text.strip_prefix('0').map(|rest| u32::from_str_radix(rest.trim_start_matches('o'), 8)) =>
                {
                    octal.into()
                }
                _ => text.parse().map_or_else(|_| text.as_str().into(), Value::Number),
            },
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// The items of a list; anything else stands for a list of itself.
    pub fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// The line of `key`, or of this node if it has none.
    pub fn line_of(&self, key: &str) -> u32 {
        self.entries().iter().find(|entry| entry.key == key).map_or(self.line, |entry| entry.line)
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn has_template(&self) -> bool {
        self.scalars().iter().any(|(text, _)| super::template::is_template(text))
    }

    /// Every scalar in or under this node, with its line.
    pub fn scalars(&self) -> Vec<(&str, u32)> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => vec![(text, self.line)],
            Kind::List(items) => items.iter().flat_map(Self::scalars).collect(),
            Kind::Map(entries) => entries.iter().flat_map(|entry| entry.value.scalars()).collect(),
        }
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self { line: 0, kind: Kind::List(items.iter().map(Self::from).collect()) },
            Value::Object(entries) => entries.into(),
            scalar => scalar.clone().into(),
        }
    }
}

impl From<&Object> for Node {
    fn from(entries: &Object) -> Self {
        let entries = entries.iter().map(|(key, value)| Entry { key: key.clone(), line: 0, value: value.into() });
        Self { line: 0, kind: Kind::Map(entries.collect()) }
    }
}

/// Frees each part of the value as it goes.
impl From<Value> for Node {
    fn from(value: Value) -> Self {
        let kind = match value {
            Value::String(text) => Kind::Quoted(text),
            Value::Array(items) => Kind::List(items.into_iter().map(Self::from).collect()),
            Value::Object(entries) => {
                Kind::Map(entries.into_iter().map(|(key, value)| Entry { key, line: 0, value: value.into() }).collect())
            }
            scalar => Kind::Plain(scalar.to_string()),
        };
        Self { line: 0, kind }
    }
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads a computed value by the same rules, and with the same messages, as one in a file.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    Node::from(value).read()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value, Fault> {
        parse(text)?.read()
    }

    #[test]
    fn a_scalar_is_a_number_only_if_it_prints_as_typed() {
        let value = read("[1.30, 1.3, 0644, 7, -2, 1e3, no, true, ~, '5', .inf]").unwrap();
        assert_eq!(value, json!(["1.30", 1.3, "0644", 7, -2, "1e3", "no", true, null, "5", ".inf"]));
    }

    #[test]
    fn an_object_for_kubernetes_is_read_as_kubectl_reads_it() {
        let documents = parse_all("[0644, 0, 0.5, 1.30, no, 'no', 100m, ~]\n---\na: b").unwrap();
        let values: Vec<Value> = documents.iter().map(Node::read_as_kubernetes).collect();
        assert_eq!(values, [json!([420, 0, 0.5, 1.3, false, "no", "100m", null]), json!({"a": "b"})]);
    }

    #[test]
    fn json_indented_with_tabs_is_read() {
        assert_eq!(read("{\n\t\"a\": [\n\t\t1,\"\\u00e9\\ud83d\\ude00\"\n\t]\n}").unwrap(), json!({"a": [1, "é😀"]}));
    }

    #[test]
    fn aliases_and_merges_copy() {
        let value = read("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}").unwrap();
        assert_eq!(value["b"], json!({"y": 3, "x": 1}));
    }

    #[test]
    fn empty_documents_and_keys_for_anchors_are_passed_over() {
        let root = parse_settings(b"---\n# ours\n---\nx-base: &base {x-kept: 1}\na: *base\n---\n").unwrap();
        assert_eq!(root.read(), Ok(json!({"a": {"x-kept": 1}})));
    }

    #[test]
    fn refuses_what_would_lose_or_exhaust_something() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        for level in 1..40 {
            bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        }
        let deep_by_alias = format!("a: &a {0}{1}\nb: {0}*a{1}", "[".repeat(40), "]".repeat(40));
        let cases = [
            ("a: 1\nb: 2\na: 3".to_owned(), "twice", Some(3)),
            ("a: 1\n---\nb: 2".to_owned(), "second document", Some(3)),
            ("a: {{ params.x }}".to_owned(), "quotes", Some(1)),
            ("a:\u{a0}1\nb: 2".to_owned(), "line 1 has a no-break space", Some(2)),
            ("a: !secret x".to_owned(), "tag", Some(1)),
            ("[".repeat(100) + &"]".repeat(100), "limit of 64", Some(1)),
            (deep_by_alias, "limit of 64", Some(2)),
            (bomb, "aliases", None),
        ];
        for (text, cause, line) in cases {
            let fault = read(&text).unwrap_err();
            assert!(fault.message.contains(cause), "{fault:?}");
            assert!(line.is_none() || fault.line == line, "{fault:?}");
        }
    }
}
