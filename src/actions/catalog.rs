//! The actions by name, with their types erased.

use std::pin::Pin;
use std::sync::OnceLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{ACTIONS, Action, Attempt, IntoOutcome, command, control, data};
use crate::engine::{Failure, GuardInputs, Inputs, Outcome};
use crate::workflow::document::{self, Kind, Node};
use crate::workflow::{ActionTraits, Catalog, Fault, Object, Shape};

type Running<'a> = Pin<Box<dyn Future<Output = Result<Outcome, Failure>> + 'a>>;

/// The catalog keeps one of these for each action, to check its `with` and run it without knowing its type.
pub(super) struct Listing {
    pub name: &'static str,
    pub about: &'static str,
    only_reads: bool,
    needs_the_node: bool,
    pub traits: fn() -> ActionTraits,
    pub schema: fn() -> Value,
    pub output: fn() -> Value,
    read: fn(&Node) -> Result<(), Fault>,
    run: for<'a> fn(Value, &'a Attempt) -> Running<'a>,
}

impl Listing {
    pub const fn of<A: Action>() -> Self {
        Self {
            name: A::NAME,
            about: A::ABOUT,
            only_reads: A::ONLY_READS,
            needs_the_node: A::NEEDS_THE_NODE,
            traits: || ActionTraits {
                kind: A::KIND,
                timeout: A::TIMEOUT,
                after_reboot: A::AFTER_REBOOT,
                only_reads: A::ONLY_READS,
                keeps_deadline: A::KEEPS_DEADLINE,
                goes_stale: A::GOES_STALE,
                defaults: Object::new(),
                verbatim: A::VERBATIM.iter().map(|&key| key.to_owned()).collect(),
                expressions: A::EXPRESSIONS.iter().map(|&key| key.to_owned()).collect(),
                paths: A::PATHS.iter().map(|&key| key.to_owned()).collect(),
                arguments: A::ARGUMENTS.iter().chain(&["done_if"]).map(|&key| key.to_owned()).collect(),
                machines: A::MACHINES.iter().map(|&key| key.to_owned()).collect(),
            },
            schema: schema_of::<A::With>,
            output: A::Output::schema,
            read: |with| with.read::<A::With>().map(drop),
            run: |with, cx| {
                let with = Node::from(with).read().map_err(unfit);
                Box::pin(async move { Ok(A::run(with?, cx).await?.into_outcome()) })
            },
        }
    }
}

/// For input that keeps an action from beginning.
fn unfit(fault: Fault) -> Failure {
    Failure::from(fault).before_acting()
}

fn inlining() -> SchemaSettings {
    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true)
}

fn schema_of<T: JsonSchema>() -> Value {
    inlining().into_generator().into_root_schema_for::<T>().to_value()
}

pub(super) fn schema_of_output<T: JsonSchema>() -> Value {
    inlining().for_serialize().into_generator().into_root_schema_for::<T>().to_value()
}

/// An action, and the JSON Schema of its `with`.
fn find(name: &str) -> Option<(&'static Listing, &'static Value)> {
    static SCHEMAS: [OnceLock<Value>; ACTIONS.len()] = [const { OnceLock::new() }; ACTIONS.len()];
    let (listing, schema) = ACTIONS.iter().zip(&SCHEMAS).find(|(listing, _)| listing.name == name)?;
    Some((listing, schema.get_or_init(listing.schema)))
}

pub fn only_reads(action: &str) -> bool {
    ACTIONS.iter().any(|listing| listing.name == action && listing.only_reads)
}

pub fn needs_the_node(action: &str) -> bool {
    ACTIONS.iter().any(|listing| listing.name == action && listing.needs_the_node)
}

async fn run(action: &str, with: Result<Value, Fault>, cx: &Attempt) -> Result<Outcome, Failure> {
    let listing = ACTIONS.iter().find(|listing| listing.name == action);
    let listing = listing.ok_or_else(|| Failure::permanent(format!("this nodesaga has no action `{action}`")))?;
    cx.check_not_ending()?;
    (listing.run)(with.map_err(unfit)?, cx).await
}

async fn pass_guard(GuardInputs { action, timeout, with }: GuardInputs, cx: &Attempt) -> Result<(), Failure> {
    let passed = tokio::time::timeout(timeout.0, run(&action, with, cx)).await;
    passed.unwrap_or_else(|_| Err(cx.timed_out(timeout))).map(drop).map_err(|failure| {
        Failure { message: format!("guard: {}", failure.message), output: Box::default(), ..failure }.before_acting()
    })
}

/// A call that has to wait for its machine passes them again, since what they have found may no longer hold.
pub async fn pass_guards(cx: &Attempt) -> Result<(), Failure> {
    let guards = cx.progress.guards.borrow().clone();
    for guard in guards {
        pass_guard(guard, cx).await?;
    }
    Ok(())
}

/// Asks `done_if`, and unless that says yes passes the guards and runs the action.
pub async fn perform(action: &str, inputs: Inputs, cx: &Attempt) -> Outcome {
    let attempt = async {
        let is_settled = match &cx.caller {
            Some(caller) if inputs.done_if.is_some() || !inputs.guards.is_empty() => {
                caller.is_settled_on_calling(cx).await
            }
            _ => false,
        };
        cx.progress.guards.replace(inputs.guards);
        if !is_settled {
            cx.set_at_checks(true);
            if let Some(words) = inputs.done_if.transpose().map_err(unfit)?
                && command::is_done(words, cx).await.map_err(Failure::before_acting)?
            {
                return Ok(Outcome::AlreadyDone);
            }
            pass_guards(cx).await?;
            cx.set_at_checks(false);
        }
        run(action, inputs.with, cx).await
    };
    attempt.await.unwrap_or_else(Outcome::Failed)
}

/// The parser looks up the built-in actions in this catalog when it checks a workflow.
pub struct Actions;

impl Catalog for Actions {
    fn names(&self) -> Vec<&'static str> {
        ACTIONS.iter().map(|listing| listing.name).collect()
    }

    fn traits(&self, action: &str) -> Option<ActionTraits> {
        let (listing, schema) = find(action)?;
        let keys = schema["properties"].as_object().into_iter().flatten();
        let defaults = keys.filter_map(|(key, property)| Some((key.clone(), property.get("default")?.clone())));
        Some(ActionTraits { defaults: defaults.collect(), ..(listing.traits)() })
    }

    fn output(&self, action: &str, with: &Object) -> Shape {
        let scalars = |names: [&str; 2]| Shape::Map(names.map(|name| (name.to_owned(), Shape::Scalar)).into());
        match action {
            data::Set::NAME => Shape::of_entries(with),
            // The engine and the runner make the outputs of these.
            control::Sleep::NAME => Shape::Null,
            control::Approve::NAME => scalars(["who", "when"]),
            control::Reboot::NAME => scalars(["boot_id_before", "boot_id_after"]),
            _ => find(action).map(|(listing, _)| Shape::of_schema(&(listing.output)())).unwrap_or_default(),
        }
    }

    fn check(&self, action: &str, with: &Node) -> Result<(), Fault> {
        let Some((listing, schema)) = find(action) else { return Ok(()) };
        let traits = (listing.traits)();
        let is_known_later = |entry: &&document::Entry| {
            traits.expressions.contains(&entry.key)
                || (entry.value.has_template() && !traits.verbatim.contains(&entry.key))
        };
        let later: Vec<_> = with.entries().iter().filter(is_known_later).collect();
        if later.is_empty() {
            return (listing.read)(with);
        }
        let Some(keys) = schema["properties"].as_object() else { return Ok(()) };
        if let Some(entry) = with.entries().iter().find(|entry| !keys.contains_key(&entry.key)) {
            return Err(Fault::unknown("key", &entry.key, keys.keys().map(String::as_str)).at(entry.line));
        }
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(key) = required.find(|key| with.get(key).is_none()) {
            return Err(Fault::new(format!("`{key}` is missing")));
        }
        for entry in &later {
            let is_whole = entry.value.text().is_none_or(|text| text.starts_with("{{") && text.ends_with("}}"));
            if !is_whole && keys[&entry.key]["type"] == "array" {
                return Err(Fault::new("expected a list, such as [a, b]").about(&entry.key).at(entry.line));
            }
        }
        // Read the rest by itself. It can lack only what has been left out here.
        let known_now = with.entries().iter().filter(|entry| !is_known_later(entry)).cloned().collect();
        match (listing.read)(&Node { line: with.line, kind: Kind::Map(known_now) }) {
            Err(fault) if later.iter().any(|entry| fault.message == format!("`{}` is missing", entry.key)) => Ok(()),
            read => read,
        }
    }
}
