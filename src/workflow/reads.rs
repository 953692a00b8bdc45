//! The dotted names, such as `params.url`, that a step reads.

use serde::Serialize;
use serde_json::Value;

use super::definition::StepDefinition;
use super::template;

/// Lists the names that a step's templates read, grouped by what the step needs them for.
pub struct Reads {
    /// What decides whether it runs, for which items and at what pace.
    pub layout: Vec<String>,
    pub with: Vec<String>,
    other: Vec<String>,
}

/// Whether reading the name reads what is at the path: all of it, or a part.
pub fn covers(name: &str, path: &[&str]) -> bool {
    name.split('.').zip(path).all(|(part, wanted)| part == *wanted)
}

fn of_expression(source: &str) -> Vec<String> {
    template::expression_names(source).into_iter().flatten().collect()
}

fn of_templates(written: &impl Serialize) -> Vec<String> {
    fn collect(value: &Value) -> Vec<String> {
        match value {
            Value::String(text) if template::is_template(text) => {
                template::template_names(text).into_iter().flatten().collect()
            }
            Value::Array(items) => items.iter().flat_map(collect).collect(),
            Value::Object(entries) => entries.values().flat_map(collect).collect(),
            _ => Vec::new(),
        }
    }
    collect(&serde_json::to_value(written).unwrap_or_default())
}

impl Reads {
    pub fn of(step: &StepDefinition) -> Self {
        let (list, by) =
            (step.for_each.as_ref().and_then(Value::as_str), step.pace.as_ref().and_then(|pace| pace.by.as_deref()));
        let expressions = [step.when.as_deref(), list, by].into_iter().flatten().flat_map(of_expression);
        let conditions = step.guards().iter().filter_map(|guard| guard.when.as_deref()).chain(step.until.as_deref());
        // The `that` of an `assert`.
        let claim = step.with.get("that").and_then(Value::as_str);
        Self {
            layout: expressions.chain(of_templates(&(&step.for_each, &step.pace))).collect(),
            with: of_templates(&step.with),
            other: conditions
                .chain(claim)
                .flat_map(of_expression)
                .chain(of_templates(&(&step.guard, &step.done_if, &step.timeout, &step.retry)))
                .collect(),
        }
    }

    pub fn all(self) -> impl Iterator<Item = String> {
        self.layout.into_iter().chain(self.with).chain(self.other)
    }
}
