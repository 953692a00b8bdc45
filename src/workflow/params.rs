//! Typed parameters: their declarations, and the values that a run is given.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{self, Kind, Node};
use super::template::{self, Variable};
use super::version::Version;
use super::{Fault, HumanDuration, Object};
use crate::limits::NESTING_MAX;
use crate::url_password;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Param {
    #[serde(rename = "type")]
    pub kind: ParamType,
    /// Without one, the parameter is required.
    pub default: Option<Value>,
    pub description: Option<String>,
    /// For a `map`: its keys, each declared as a parameter is. It may have no others.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub fields: IndexMap<String, Param>,
}

impl Param {
    /// Reads a value from a file or a template.
    pub fn read(&self, node: &Node) -> Result<Value, Fault> {
        if self.fields.is_empty() {
            return self.kind.read(node);
        }
        let missing = |name: &str| format!("the field `{name}` is missing");
        let mut binder = Binder { noun: "field", missing, takes_passwords: true, ..Binder::new(&self.fields) };
        binder.take_map(node)?;
        binder.finish().map(Value::from)
    }

    /// What is wrong with the declaration.
    pub fn check(&self) -> Result<(), Fault> {
        if !self.fields.is_empty() && self.kind != ParamType::Map {
            return Err(Fault::new("only a `map` has `fields`"));
        }
        for (name, field) in &self.fields {
            let is_a_secret = field.kind == ParamType::Secret;
            let checked =
                if is_a_secret { Err(Fault::new("a secret needs a parameter of its own")) } else { field.check() };
            checked.map_err(|fault| fault.about(format_args!("field `{name}`")))?;
        }
        self.default
            .iter()
            .try_for_each(|default| self.read(&default.into()).map(drop).map_err(|fault| fault.about("the default")))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamType {
    String,
    Int,
    Bool,
    Duration,
    Version,
    List,
    Map,
    /// The path of a file that holds the value.
    Secret,
}

impl ParamType {
    fn read(self, node: &Node) -> Result<Value, Fault> {
        match self {
            Self::String | Self::Secret => node.read::<String>().map(Value::from),
            Self::Int => node.read::<i64>().map(Value::from),
            Self::Bool => node.read::<bool>().map(Value::from),
            Self::Duration => node.read::<HumanDuration>().map(|span| span.to_string().into()),
            Self::Version => node.read::<String>().and_then(|text| version(text.trim())),
            Self::List => node.read::<Vec<Value>>().map(Value::from),
            Self::Map => node.read::<Object>().map(Value::from),
        }
        .map_err(|fault| fault.at(node.line))
    }

    /// The `V` of `-p K=V`. A list is `[a, b]` or `a,b`.
    fn parse_argument(self, text: &str) -> Result<Node, Fault> {
        let plain = |text: &str| Node { line: 0, kind: Kind::Plain(text.trim().to_owned()) };
        // As in `[::1]:2379`.
        let first = text.split(',').next().unwrap_or_default().trim();
        let begins_with_an_address = first.parse::<std::net::SocketAddr>().is_ok();
        Ok(match self {
            Self::List if begins_with_an_address || !first.starts_with('[') => {
                let items = text.split(',').filter(|item| !item.trim().is_empty()).map(plain).collect();
                Node { line: 0, kind: Kind::List(items) }
            }
            Self::List | Self::Map => document::parse(text)?,
            _ => Node { line: 0, kind: Kind::Quoted(text.to_owned()) },
        })
    }
}

/// The refusal of a secret in a command's arguments.
pub fn in_arguments(key: &str) -> Fault {
    let advice = if key == "done_if" { "ask in a step of its own, which has `env`" } else { "pass it in `env`" };
    Fault::new(format!(
        "it has the text of a secret, and every user of the machine can read a command's arguments; {advice}"
    ))
    .about(key)
}

/// Keeps a version as it was typed.
fn version(text: &str) -> Result<Value, Fault> {
    let unfit = || Fault::new(format!("`{text}` is not a version; write one such as `1.30` or `v1.33.4`"));
    Version::parse(text).map(|_| text.into()).ok_or_else(unfit)
}

/// The `params` of a template, in which a version or a duration is compared as one.
pub fn variable(declared: &IndexMap<String, Param>, values: &Object) -> Variable {
    Variable::from_pairs(values.iter().map(|(name, value)| match (declared.get(name).map(|param| param.kind), value) {
        (Some(ParamType::Version | ParamType::Duration), Value::String(text)) => (name.as_str(), template::typed(text)),
        (_, Value::Object(record)) if let Some(param) = declared.get(name).filter(|param| !param.fields.is_empty()) => {
            (name.as_str(), variable(&param.fields, record))
        }
        _ => (name.as_str(), template::variable(value)),
    }))
}

/// Collects values for a workflow's parameters. A later value replaces an earlier one.
pub struct Binder<'a> {
    declared: &'a IndexMap<String, Param>,
    given: Object,
    takes_passwords: bool,
    /// What messages call one of them.
    noun: &'static str,
    /// The message for one that is missing.
    missing: fn(&str) -> String,
}

impl<'a> Binder<'a> {
    pub fn new(declared: &'a IndexMap<String, Param>) -> Self {
        let missing = |name: &str| format!("parameter `{name}` is required; give it with -p {name}=VALUE");
        Self { declared, given: Object::new(), takes_passwords: false, noun: "parameter", missing }
    }

    /// For the values still to come, which are going to be masked.
    pub fn take_passwords(&mut self) {
        self.takes_passwords = true;
    }

    /// Takes each entry of a map.
    pub fn take_map(&mut self, map: &Node) -> Result<(), Fault> {
        if map.entries().is_empty() {
            map.read::<Object>()?;
        }
        map.entries().iter().try_for_each(|entry| {
            self.take(&entry.key, |param| param.read(&entry.value)).map_err(|fault| fault.at(entry.line))
        })
    }

    /// Takes one `K=V`.
    pub fn take_argument(&mut self, argument: &str) -> Result<(), Fault> {
        let (name, text) = argument
            .split_once('=')
            .ok_or_else(|| Fault::new(format!("`{argument}` has no value; write NAME=VALUE")))?;
        self.take(name.trim(), |param| param.read(&param.kind.parse_argument(text)?))
    }

    fn take(&mut self, name: &str, read: impl FnOnce(&Param) -> Result<Value, Fault>) -> Result<(), Fault> {
        let known = || self.declared.keys().map(String::as_str);
        let param = self.declared.get(name).ok_or_else(|| Fault::unknown(self.noun, name, known()))?;
        // What comes as JSON has not met the limit of a file, and the journal could not read it back.
        let within_limit = |value| match document::depth(&value) {
            ..=NESTING_MAX if !self.takes_passwords && url_password::is_in(&value) => {
                Err(Fault::new(url_password::REFUSAL))
            }
            ..=NESTING_MAX => Ok(value),
            _ => Err(document::too_deep()),
        };
        let value =
            read(param).and_then(within_limit).map_err(|fault| fault.about(format_args!("{} `{name}`", self.noun)))?;
        self.given.insert(name.to_owned(), value);
        Ok(())
    }

    /// Takes a call's `params` as written, where a template stands for any value of the right type.
    pub fn take_unrendered(&mut self, map: &Node) -> Result<(), Fault> {
        map.entries().iter().try_for_each(|entry| {
            let read =
                |param: &Param| if entry.value.has_template() { Ok(Value::Null) } else { param.read(&entry.value) };
            self.take(&entry.key, read).map_err(|fault| fault.at(entry.line))
        })
    }

    /// The values given so far, without defaults.
    pub fn given(&self) -> &Object {
        &self.given
    }

    /// A value for every parameter, in the order of their declarations.
    pub fn finish(mut self) -> Result<Object, Fault> {
        self.declared
            .iter()
            .map(|(name, param)| {
                let value = match (self.given.remove(name), &param.default) {
                    (Some(value), _) => value,
                    (None, Some(default)) => param.read(&default.into())?,
                    (None, None) => return Err(Fault::new((self.missing)(name))),
                };
                Ok((name.clone(), value))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ParamType::*;
    use super::{Fault, Param, ParamType, Value, document};

    impl ParamType {
        fn read_argument(self, text: &str) -> Result<Value, Fault> {
            self.read(&self.parse_argument(text)?)
        }
    }

    #[test]
    fn a_record_has_its_fields_by_their_types_and_no_others() {
        let declare = |text: &str| document::parse(text).unwrap().read::<Param>().unwrap();
        let record = declare("{type: map, fields: {wait: {type: duration}, force: {type: bool, default: no}}}");
        let read = |text| record.read(&document::parse(text).unwrap()).map_err(|fault| fault.message);
        assert_eq!(read("{wait: 90s}"), Ok(json!({"wait": "1m30s", "force": false})));
        assert!(read("{wait: 1s, forse: yes}").unwrap_err().contains("unknown field `forse`"));
        assert!(read("{force: yes}").unwrap_err().contains("`wait` is missing") && read("{wait: 5}").is_err());
        for wrong in [
            "{type: list, fields: {a: {type: int}}}",
            "{type: map, fields: {a: {type: secret}}}",
            "{type: map, fields: {a: {type: int, default: x}}}",
        ] {
            assert!(declare(wrong).check().is_err(), "{wrong}");
        }
    }

    #[test]
    fn arguments_are_read_by_their_type() {
        let read = [
            (String, "{{ 7 * 7 }}", json!("{{ 7 * 7 }}")),
            (String, "", json!("")),
            (Int, "-3", json!(-3)),
            (Int, "70.0", json!(70)),
            (Bool, "True", json!(true)),
            (Duration, "90 s", json!("1m30s")),
            (Version, "1.30", json!("1.30")),
            (Version, "v1.33.4+rke2r1", json!("v1.33.4+rke2r1")),
            (List, "a, 1.30,2", json!(["a", "1.30", 2])),
            (List, "['a,b']", json!(["a,b"])),
            (List, "", json!([])),
            (Map, "{\"a\": 1}", json!({"a": 1})),
        ];
        for (kind, text, value) in read {
            assert_eq!(kind.read_argument(text), Ok(value), "{text}");
        }
        for (kind, text) in [(Int, "1.5"), (Bool, "maybe"), (Duration, "5"), (Version, "1.x"), (Map, "a")] {
            assert!(kind.read_argument(text).is_err(), "{text}");
        }
    }
}
