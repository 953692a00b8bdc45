//! Checks the names that templates read, before anything runs.

use std::collections::HashSet;

use super::document::Node;
use super::params::{ParamType, in_arguments};
use super::{Fault, Workflow, template};

const RUN_FIELDS: [&str; 4] = ["id", "outcome", "error", "undo_failed"];
const HOST_FIELDS: [&str; 3] = ["name", "os", "boot_id"];
const STEP_FIELDS: [&str; 3] = ["output", "state", "error"];

/// The names that a template may read in one place.
pub struct Names<'a> {
    pub workflow: &'a Workflow,
    /// Beside those that every template has.
    pub local: &'a [&'a str],
}

impl Names<'_> {
    pub fn check_expression(&self, node: &Node) -> Result<(), Fault> {
        let source: String = node.read()?;
        template::expression_names(&source).and_then(|names| self.check_all(names)).map_err(|fault| fault.at(node.line))
    }

    pub fn check_templates(&self, node: &Node) -> Result<(), Fault> {
        node.scalars().into_iter().filter(|(text, _)| template::is_template(text)).try_for_each(|(text, line)| {
            template::template_names(text).and_then(|names| self.check_all(names)).map_err(|fault| fault.at(line))
        })
    }

    /// For what becomes a command's arguments.
    pub fn check_no_secret(&self, key: &str, node: &Node) -> Result<(), Fault> {
        let is_secret = |name: &String| {
            let param = name
                .strip_prefix("params.")
                .and_then(|rest| self.workflow.definition.params.get(rest.split('.').next()?));
            param.is_some_and(|param| param.kind == ParamType::Secret)
        };
        let reads_one = |text| template::template_names(text).is_ok_and(|names| names.iter().any(is_secret));
        let found = node.scalars().into_iter().find(|(text, _)| template::is_template(text) && reads_one(text));
        found.map_or(Ok(()), |(_, line)| Err(in_arguments(key).at(line)))
    }

    fn check_all(&self, names: HashSet<String>) -> Result<(), Fault> {
        // The first by name, so that the same file always gives the same error.
        let wrong = names.iter().filter_map(|name| Some((name, self.check(name).err()?))).min_by_key(|(name, _)| *name);
        wrong.map_or(Ok(()), |(_, fault)| Err(fault))
    }

    fn check(&self, dotted: &str) -> Result<(), Fault> {
        let one_of = |what: &str, name: &str, known: &[&str]| match known.contains(&name) {
            true => Ok(()),
            false => Err(Fault::unknown(what, name, known.iter().copied())),
        };
        let params = &self.workflow.definition.params;
        match dotted.split('.').collect::<Vec<_>>()[..] {
            ["params", name, ..] if !params.contains_key(name) => {
                Err(unknown_member("parameter", "params", name, params.keys().map(String::as_str).collect()))
            }
            ["steps", id, ..] if self.workflow.find(id).is_none() => {
                Err(unknown_member("step", "steps", id, self.workflow.ids().collect()))
            }
            ["steps", _, field, ..] => one_of("field of a step", field, &STEP_FIELDS),
            ["run", field, ..] => one_of("field of `run`", field, &RUN_FIELDS),
            ["host", field, ..] => one_of("field of `host`", field, &HOST_FIELDS),
            [root, ..] if !template::is_function(root) => {
                let roots = [&["params", "steps", "run", "host"], self.local].concat();
                one_of("name", root, &roots).map_err(|fault| self.with_hyphen_hint(fault, root))
            }
            _ => Ok(()),
        }
    }

    /// `steps.a-b` reads as `steps.a - b`, so the `b` shows up as an unknown name.
    fn with_hyphen_hint(&self, fault: Fault, name: &str) -> Fault {
        let params = self.workflow.definition.params.keys().map(|name| ("params", name.as_str()));
        let mut members = self.workflow.ids().map(|id| ("steps", id)).chain(params);
        match members.find(|(_, member)| member.split('-').skip(1).any(|part| part == name)) {
            Some((root, member)) => Fault::new(format!("`-` is a minus here; write {root}['{member}']")),
            None => fault,
        }
    }
}

fn unknown_member(what: &str, root: &str, name: &str, known: Vec<&str>) -> Fault {
    match known.iter().find(|member| member.split_once('-').is_some_and(|(head, _)| head == name)) {
        Some(member) => Fault::new(format!("`-` is a minus here; write {root}['{member}']")),
        None => Fault::unknown(what, name, known),
    }
}
