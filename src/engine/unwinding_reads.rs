//! The parts of outputs that undo and `finally` steps read. A run has to be able to unwind when its journal has failed, so
//! those stay in memory.

use std::collections::BTreeMap;

use serde_json::Value;

use super::scope::CUT;
use crate::workflow::reads::Reads;
use crate::workflow::{Phase, Workflow};

/// What is read of a value.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Whole,
    Fields(BTreeMap<String, Self>),
}

impl Part {
    pub const NOTHING: Self = Self::Fields(BTreeMap::new());

    /// Of each step's output.
    pub fn read_in_unwinding(workflow: &Workflow) -> Vec<Self> {
        let unwinding = workflow.steps.iter().filter(|step| step.phase != Phase::Main);
        let mut parts = vec![Self::NOTHING; workflow.steps.len()];
        for name in unwinding.flat_map(|step| Reads::of(&step.spec).all()) {
            match &name.split('.').collect::<Vec<_>>()[..] {
                ["steps"] => parts.fill(Self::Whole),
                ["steps", id, path @ ..] if path.first().is_none_or(|key| *key == "output") => {
                    workflow.find(id).iter().for_each(|&step| parts[step].add(path.get(1..).unwrap_or_default()));
                }
                _ => {}
            }
        }
        parts
    }

    fn add(&mut self, path: &[&str]) {
        match (self, path) {
            (part, []) => *part = Self::Whole,
            (Self::Whole, _) => {}
            (Self::Fields(fields), [key, rest @ ..]) => {
                fields.entry((*key).to_owned()).or_insert(Self::NOTHING).add(rest)
            }
        }
    }

    /// Drops what is not read.
    pub fn trim(&self, value: &mut Value) {
        if let (Self::Fields(read), Value::Object(fields)) = (self, value) {
            fields.retain(|key, field| read.get(key).inspect(|part| part.trim(field)).is_some() || key == CUT);
        }
    }
}

#[test]
fn only_what_is_read_is_kept() {
    use serde_json::json;
    let mut part = Part::NOTHING;
    for path in ["json.a.b", "json.a", "json.a.c", "json.list.first", "json.absent", "json.inner.x"] {
        part.add(&path.split('.').collect::<Vec<_>>());
    }
    let mut output = json!({"stdout": "", CUT: true, "json": {"a": {"b": 1, "d": 2}, "list": [3], "inner": {"x": 4, "y": 5}, "z": 6}});
    part.trim(&mut output);
    assert_eq!(output, json!({CUT: true, "json": {"a": {"b": 1, "d": 2}, "list": [3], "inner": {"x": 4}}}));
}
