//! What templates can see of a run, built without copying what they do not read.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object as Lookup};
use serde_json::{Value, json};

use super::parsed::Parsed;
use super::run::UnwindCause;
use super::unit::Progress;
use super::{Derived, Entry, Event, MASKED, Output, Reference, References, Run, Source, State, UnitId, Unmasked};
use crate::limits::OUTPUT_BYTES_MAX;
use crate::workflow::definition::Guard;
use crate::workflow::params::in_arguments;
use crate::workflow::reads::{Reads, covers};
use crate::workflow::template::{self, Scope, Usable, Variable};
use crate::workflow::{ActionKind, Fault, HumanDuration, Object, Phase, StepIndex, Workflow};

/// The value of each secret parameter, or why it could not be read.
pub type Secrets = BTreeMap<String, Result<String, String>>;

/// What an attempt needs from its step. An error matters only once the attempt gets that far.
pub struct Inputs {
    pub done_if: Option<Result<Vec<String>, Fault>>,
    pub guards: Vec<GuardInputs>,
    pub with: Result<Value, Fault>,
    pub from_secrets: Derived,
}

impl Inputs {
    pub fn of(with: Value) -> Self {
        Self { done_if: None, guards: Vec::new(), with: Ok(with), from_secrets: Derived::default() }
    }
}

#[derive(Clone)]
pub struct GuardInputs {
    pub action: String,
    pub timeout: HumanDuration,
    pub with: Result<Value, Fault>,
}

/// The `steps` variable. A scope shares it, and is gone again before the run next changes it.
#[derive(Debug, Clone)]
pub(super) struct StepsVariable {
    workflow: Arc<Workflow>,
    cells: Vec<Cell>,
}

#[derive(Debug, Clone, Default)]
struct Cell {
    state: State,
    output: Output,
    secrets: References,
    error: String,
    /// For an output that has secrets, with those put back.
    revealed: Option<Parsed>,
}

impl StepsVariable {
    pub fn new(workflow: Arc<Workflow>) -> Self {
        Self { cells: vec![Cell::default(); workflow.steps.len()], workflow }
    }
}

/// One step's entry of `steps`. Its output is parsed only if that is read.
#[derive(Debug)]
struct OneStep(Arc<Steps>, StepIndex);

impl Lookup for OneStep {
    fn get_value(self: &Arc<Self>, key: &Variable) -> Option<Variable> {
        let Steps { variable, view, is_for_unwinding } = &*self.0;
        let Cell { state, output, secrets, error, revealed } = &variable.cells[self.1];
        Some(match key.as_str()? {
            "state" => state.as_str().into(),
            "output" => template::meet(match revealed.as_ref().filter(|_| *view == View::Unmasked) {
                Some(parsed) => parsed.get_or(output.bytes(), || secrets.reveal(&output.value()?, copy_of_output)),
                None if *is_for_unwinding => output.variable_in_unwinding(),
                None => output.variable(),
            }),
            "error" => error.into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["state", "output", "error"])
    }
}

/// Whether a scope follows references, or has what is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
enum View {
    Unmasked,
    Masked,
}

#[derive(Debug)]
struct Steps {
    variable: Arc<StepsVariable>,
    view: View,
    is_for_unwinding: bool,
}

impl Lookup for Steps {
    fn get_value(self: &Arc<Self>, id: &Variable) -> Option<Variable> {
        Some(Variable::from_object(OneStep(self.clone(), self.variable.workflow.find(id.as_str()?)?)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.variable.workflow.ids().map(Variable::from).collect())
    }
}

/// The field by which a command's output says that it is not whole.
pub(super) const CUT: &str = "stdout_cut";

pub(super) fn is_cut(output: &Object) -> bool {
    output.get(CUT) == Some(&Value::Bool(true))
}

/// Half of a command's output must not pass for all of it.
pub(super) fn output_variable(output: Value) -> Variable {
    match output {
        Value::Array(items) => items.into_iter().map(output_variable).collect(),
        Value::Object(fields) if is_cut(&fields) => {
            let limit = OUTPUT_BYTES_MAX >> 20;
            let cut = Err(format!("stdout was cut at the limit of {limit} MiB; write it to a file instead"));
            let fields = fields.iter().map(|(key, value)| (key.as_str(), Ok(template::variable(value))));
            template::map(fields.chain([("stdout", cut.clone()), ("json", cut)]))
        }
        other => template::into_variable(other),
    }
}

fn copy_of_output(output: &Value) -> Variable {
    output_variable(output.clone())
}

impl Run {
    /// Fills in the step's `done_if`, `guard` and `with`. A secret that is not in `secrets` stays a path.
    pub fn inputs(&self, unit: UnitId, secrets: &Secrets) -> Inputs {
        let step = self.step(unit);
        let scope_of = |secrets, view| self.build_scope(Some(unit), secrets, view, None);
        let (scope, none) = (scope_of(secrets, View::Unmasked), Secrets::new());
        let applies = |guard: &Guard| guard.when.as_ref().map_or(Ok(true), |when| scope.holds(when));
        let guards = step.spec.guards().iter().filter(|guard| applies(guard) != Ok(false)).map(|guard| GuardInputs {
            action: guard.action.clone(),
            timeout: self.workflow().actions.get(&guard.action).map(|traits| traits.timeout).unwrap_or_default(),
            with: applies(guard).and_then(|_| self.render_with(&guard.action, &guard.with, &scope)),
        });
        // A child is given a secret's path, and reads it for itself.
        let secrets_in_with = if step.kind == ActionKind::Call { &none } else { secrets };
        let has_any = self.has_secrets || !secrets.is_empty();
        let traits = self.workflow().actions.get(&step.spec.action);
        let derive = |key: &str, written: &Value, filled: &Value, secrets: &Secrets| {
            let mut derived = Derived::default();
            if has_any {
                derived.add_templates(written, filled, &self.build_scope(Some(unit), secrets, View::Masked, None));
            }
            let is_argument = traits.is_some_and(|traits| traits.arguments.iter().any(|argument| argument == key));
            if is_argument && !derived.is_empty() { Err(in_arguments(key)) } else { Ok(derived) }
        };
        let done_if = step.spec.done_if.as_ref().map(|command| {
            scope.check_paths(&command.source)?;
            if has_any {
                derive("done_if", &command.source, &scope.render(&command.source).unwrap_or_default(), secrets)?;
            }
            scope.resolve("done_if", command)
        });
        let own_scope = (secrets_in_with != secrets).then(|| scope_of(&none, View::Unmasked));
        let mut from_secrets = Derived::default();
        let with = self.render_with(&step.spec.action, &step.spec.with, own_scope.as_ref().unwrap_or(&scope)).and_then(
            |with| {
                for (key, written) in
                    step.spec.with.iter().filter(|(key, _)| traits.is_some_and(|traits| traits.is_template(key)))
                {
                    from_secrets.extend(derive(key, written, &with[key], secrets_in_with)?);
                }
                Ok(with)
            },
        );
        Inputs { done_if, guards: guards.collect(), with, from_secrets }
    }

    /// What the templates of a list, or of the run's outputs, have made from secrets.
    pub fn derived_in(&self, entry: &Entry) -> Derived {
        let (mut derived, unit) = (Derived::default(), || self.find(entry.step.as_ref()?));
        let blind = || self.build_scope(unit(), &Secrets::new(), View::Masked, None);
        match &entry.event {
            _ if !self.has_secrets => {}
            Event::RunEnded(ending) => {
                derived.add_templates(
                    &self.workflow().definition.outputs.clone().into(),
                    &ending.outputs.clone().into(),
                    &blind(),
                );
            }
            Event::StepExpanded { items, .. } => {
                let list = unit().and_then(|unit| self.step(unit).spec.for_each.as_ref()).unwrap_or(&Value::Null);
                let unlike = list.as_str().map_or_else(|| blind().render(list), |list| blind().evaluate(list));
                derived.add(&items.clone().into(), &unlike.unwrap_or_default());
            }
            _ => {}
        }
        derived
    }

    /// An undo or `finally` step that reads a part of this output which a resume would lose.
    pub(super) fn would_be_stranded(&self, unit: UnitId, secrets: &References) -> Option<&str> {
        if !secrets.would_lose(&[]) {
            return None;
        }
        let (id, is_item) = (&self.step(unit).id, self.units[unit].member_of.is_some());
        let reads_it = |name: String| {
            let path: Vec<&str> = name.split('.').skip(3).filter(|_| !is_item).collect();
            name.contains('.') && covers(&name, &["steps", id, "output"]) && secrets.would_lose(&path)
        };
        let mut unwinding = self
            .workflow()
            .written()
            .iter()
            .filter(|step| step.phase != Phase::Main && self.step(unit).phase == Phase::Main);
        unwinding.find(|step| Reads::of(&step.spec).all().any(reads_it)).map(|step| step.id.as_str())
    }

    fn render_with(&self, action: &str, written: &Object, scope: &Scope) -> Result<Value, Fault> {
        let traits = self.workflow().actions.get(action).ok_or_else(|| Fault::new("unknown action"))?;
        let mut with: Object = traits.defaults.clone();
        for (key, value) in written {
            with.insert(key.clone(), traits.render(key, value, scope)?);
        }
        Ok(with.into())
    }

    fn params_with(&self, secrets: &Secrets, view: View) -> Variable {
        if secrets.is_empty() && (view == View::Masked || self.origin.secrets.is_empty()) {
            return self.params.clone();
        }
        let under = self.origin.secrets.split();
        template::map(self.origin.params.iter().map(|(name, stored)| {
            let value = match (secrets.get(name), under(name)) {
                (Some(Ok(secret)), _) if view == View::Masked && !secret.is_empty() => Ok(MASKED.into()),
                (Some(Ok(secret)), _) => Ok(secret.into()),
                (Some(Err(reason)), _) => Err(reason.clone()),
                (None, inside) if view == View::Unmasked && !inside.is_empty() => inside.reveal(stored, copy_of_output),
                (None, _) => Ok(self.params.get_attr(name).unwrap_or_default()),
            };
            (name.as_str(), value)
        }))
    }

    pub(super) fn scope(&self, unit: Option<UnitId>) -> Scope {
        self.build_scope(unit, &Secrets::new(), View::Unmasked, None)
    }

    pub(super) fn scope_with_output(&self, unit: UnitId, output: &Value, secrets: &References) -> Scope {
        self.build_scope(Some(unit), &Secrets::new(), View::Unmasked, Some(secrets.reveal(output, copy_of_output)))
    }

    fn build_scope(&self, unit: Option<UnitId>, secrets: &Secrets, view: View, output: Option<Usable>) -> Scope {
        let outcome = match (&self.unwind_cause, self.phase) {
            (None, Phase::Main) => State::Running,
            (None, _) => State::Succeeded,
            (Some(UnwindCause::Cancelled), _) if self.undo_failure.is_none() => State::Cancelled,
            (Some(_), _) => State::Failed,
        };
        let run = json!({
            "id": self.origin.id,
            "started": self.started.to_seconds(),
            "outcome": outcome,
            "error": self.error().unwrap_or_default(),
            "undo_failed": self.undo_failure.is_some(),
        });
        let host = json!({"name": self.origin.host_name, "os": self.origin.host_os, "boot_id": self.last.boot});
        let item = unit.and_then(|unit| self.units[unit].item.as_ref());
        // An `until` polls, so its time has to go on.
        let begun =
            unit.map(|unit| &self.units[unit]).filter(|unit| unit.progress != Progress::Pending && output.is_none());
        let now = begun.and_then(|unit| unit.first_began).unwrap_or(self.last.time);
        let is_for_unwinding = unit.is_some_and(|unit| self.step(unit).phase != Phase::Main);
        let always = [
            (template::NOW, (now.0 / 1_000_000).into()),
            ("params", self.params_with(secrets, view)),
            ("steps", Variable::from_object(Steps { variable: self.steps_variable.clone(), view, is_for_unwinding })),
            ("run", template::variable(&run)),
            ("host", template::variable(&host)),
        ];
        let item = item.map(|item| match view {
            View::Unmasked => ("item", item.value.value().and_then(|it| item.secrets.reveal(&it, template::variable))),
            View::Masked => ("item", item.value.value().map(template::into_variable)),
        });
        let output = output.map(|output| ("output", output));
        let variables = always.into_iter().map(|(name, value)| (name, Ok(value))).chain(item).chain(output);
        Scope(self.unknowns.watch(template::map(variables)))
    }

    fn references(&mut self) -> impl Iterator<Item = &mut Reference> {
        let of_units = self
            .units
            .iter_mut()
            .flat_map(|unit| unit.item.iter_mut().map(|item| &mut item.secrets).chain([&mut unit.secrets]));
        let of_ending = self.ending.iter_mut().map(|ending| &mut ending.secrets);
        of_units.chain(of_ending).chain([&mut self.origin.secrets]).flat_map(|references| &mut references.0)
    }

    /// Where the secrets are that its records refer to, and that it does not have.
    pub fn lacking_secrets(&mut self) -> Vec<Source> {
        self.references().filter(|reference| reference.unmasked.is_none()).filter_map(|it| it.source.clone()).collect()
    }

    /// Gives it those secrets, or why they cannot be had.
    pub fn supply_secrets(&mut self, read: impl Fn(&Source) -> Result<String, String>) {
        for reference in self.references().filter(|reference| reference.unmasked.is_none()) {
            reference.unmasked = reference.source.as_ref().map(|source| read(source).map(|text| Unmasked(text.into())));
        }
        (0..self.workflow().steps.len()).for_each(|step| self.publish(step));
    }

    /// Shows a step's new state and output to templates.
    pub(super) fn publish(&mut self, unit: UnitId) {
        let error = self.unit(unit).error.unwrap_or_default().to_owned();
        let (output, secrets) = (self.units[unit].output.clone(), self.units[unit].secrets.clone());
        let revealed = (!secrets.is_empty()).then(Parsed::default);
        let cell = Cell { state: self.unit_state(unit), output, secrets, error, revealed };
        if let Some(slot) = Arc::make_mut(&mut self.steps_variable).cells.get_mut(unit) {
            *slot = cell;
        }
    }
}
