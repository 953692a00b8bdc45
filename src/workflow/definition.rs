//! A workflow as it is written. These types are the file format.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::params::Param;
use super::{HumanDuration, Object, Pace, document, template};

/// The newest version of the file format.
pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The version of the file format.
    #[serde(default = "first_format")]
    pub format: u32,
    /// Letters, digits, `-`, `_` and `.`.
    pub name: String,
    pub description: Option<String>,
    /// Needed in an installed file that has the name of a workflow that the shipped ones call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces_shipped: bool,
    /// Refuse to run on any other OS.
    pub os: Option<Os>,
    /// One unfinished run holds a lock at a time. The default is the name.
    pub lock: Option<String>,
    /// Runs on different clusters do not share the lock. The cluster is the parameter `cluster`, or else the API server that
    /// the parameters `kubeconfig` and `context` lead to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lock_per_cluster: bool,
    #[serde(default)]
    pub params: IndexMap<String, Param>,
    /// Names for numbers from 3 to 239 but not 130 or 143, beside those of `nodesaga exit-codes`.
    #[serde(default)]
    pub exit_codes: IndexMap<String, u8>,
    /// The name for a failed step that names none. The default is `FAILED`.
    pub exit_code: Option<String>,
    /// How often in a row a step may be interrupted.
    #[serde(default = "default_max_interruptions")]
    pub max_interruptions: u32,
    /// A run found interrupted for longer is paused until a person gives `resume RUN`. It counts from the run's
    /// last record, so make it longer than the longest step.
    pub resume_within: Option<HumanDuration>,
    pub steps: Vec<Arc<StepDefinition>>,
    /// Steps that run however the run ends. Each runs even if another fails.
    #[serde(default)]
    pub finally: Vec<Arc<StepDefinition>>,
    /// Templates, for a caller and for `status`.
    #[serde(default)]
    pub outputs: Object,
}

fn first_format() -> u32 {
    1
}

fn default_max_interruptions() -> u32 {
    5
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Os {
    Linux,
    Windows,
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Linux => "linux",
            Self::Windows => "windows",
        })
    }
}

/// Keys that are not set are left out of the journal, where a workflow may have 20,000 steps.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepDefinition {
    /// Letters, digits, `_` and `-`. Required, except in an undo, where it is `STEP.undo` or `STEP.undo.N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What `show` says of the step, as do the plans of `reset` and `decommission`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub action: String,
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub with: Object,
    /// Steps that must have ended first. The default is the step above, and `[]` is none. Ready steps run side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<OneOrMany<String>>,
    /// An expression; false skips the step. Those after it still run, and its output is null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// For one attempt, afresh on resume except for waits on a cluster. Each action has a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Templated<HumanDuration>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<Retry>>,
    /// An expression over `output`; false fails the attempt, so with `retry` it polls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// A command, asked before each attempt. If it exits 0 the step succeeds with a null output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_if: Option<Templated<Vec<String>>>,
    /// Checks that are made inside each attempt, just before the action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<OneOrMany<Guard>>,
    /// For an attempt with no recorded outcome. The default is `rerun`, which uses up no attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_interrupt: OnInterrupt,
    /// What a reboot means for the step. The default is `keep`, or `redo` where the action says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_reboot: Option<AfterReboot>,
    /// Once this step has begun, none that it needs is redone. In an undo: none that ran before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: bool,
    /// A checkpoint, and no step that it needs is undone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irreversible: bool,
    /// Runs after a failure or a cancel, if an attempt of the step may have acted. For a call the default is that
    /// its child undoes its work, and `[]` is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<OneOrMany<StepDefinition>>,
    /// Its undo runs even after another undo has failed, or an irreversible step has begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub always_undo: bool,
    /// The failure is recorded, and does not fail the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continue_on_error: bool,
    /// The name to exit with if this step fails the run. The default is that of a child run or of a cluster's
    /// refusal, or else the workflow's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<String>,
    /// A list, or an expression that gives one. The step runs once for each `item`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pace: Option<Box<Pace>>,
}

impl StepDefinition {
    pub fn guards(&self) -> &[Guard] {
        self.guard.as_ref().map_or(&[], |guards| &guards.0)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    /// An expression; false leaves the guard out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// One that only reads.
    pub action: String,
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub with: Object,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnInterrupt {
    /// Try again, without using up an attempt.
    #[default]
    Rerun,
    /// Fail the step, so that it runs at most once.
    Fail,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AfterReboot {
    #[default]
    Keep,
    /// Do the step again, since a reboot undoes it.
    Redo,
    /// Once this step has begun, a reboot sends the run back to its first step.
    StartOver,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Retry {
    /// In all, counting the first.
    pub attempts: Templated<u32>,
    pub delay: Templated<HumanDuration>,
    /// Each delay is this many times the one before.
    pub factor: Templated<f64>,
    pub max_delay: Option<Templated<HumanDuration>>,
    /// Each delay is moved by up to this fraction, either way, but never past `max_delay`.
    pub jitter: Templated<f64>,
    /// Retry only these exit codes of a command or a child run, and a false `until`. The default is any failure.
    pub on_exit_codes: Option<Templated<Vec<i64>>>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: Templated::new(1),
            delay: Templated::new("1s"),
            factor: Templated::new(1),
            max_delay: None,
            jitter: Templated::new(0),
            on_exit_codes: None,
        }
    }
}

/// A `T`, or a template that gives one. A literal is checked when the file is read.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent, bound = "")]
pub struct Templated<T> {
    pub source: Value,
    #[serde(skip)]
    result: PhantomData<T>,
}

impl<T> Templated<T> {
    pub(super) fn new(source: impl Into<Value>) -> Self {
        Self { source: source.into(), result: PhantomData }
    }
}

impl<T: DeserializeOwned> Templated<T> {
    pub fn literal(&self) -> Option<T> {
        document::from_value(&self.source).ok()
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Templated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = Value::deserialize(deserializer)?;
        if !template::occurs_in(&source) {
            document::from_value::<T>(&source).map_err(de::Error::custom)?;
        }
        Ok(Self::new(source))
    }
}

impl<T: JsonSchema> JsonSchema for Templated<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Templated_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<T>(), {"type": "string", "pattern": r"\{[{%]"}]})
    }
}

/// A list, which may be written as its only item.
#[derive(Debug, Clone, Serialize)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    // Not `untagged`, which would lose the line and the cause of an error in an item.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one item or a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }

            fn visit_map<A: MapAccess<'de>>(self, item: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(item))?])
            }

            fn visit_str<E: de::Error>(self, item: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(de::value::StrDeserializer::new(item))?])
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(Self)
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()]})
    }
}
