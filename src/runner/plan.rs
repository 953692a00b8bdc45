//! A dry run: which steps would run, and with what. Only steps that just read are run.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use minijinja::value::Object as Lookup;
use serde::Serialize;
use serde_json::{Value, json};

use super::Site;
use crate::actions;
use crate::engine::{Failure, label_items};
use crate::journal::Bundle;
use crate::limits::{CALL_DEPTH_MAX, ITEMS_MAX, STEPS_MAX};
use crate::workflow::document::Node;
use crate::workflow::params::ParamType;
use crate::workflow::template::{self, Scope, Variable};
use crate::workflow::{ActionKind, ExitCode, Fault, Object, Phase, Step, Workflow};

/// What a dry run expects to become of one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It only reads, and has been run.
    Read,
    Run,
    Skip,
    /// It depends on something that cannot be known here and now.
    Unknown,
    Fail,
}

/// One step as a dry run shows it, with its inputs filled in as far as they are known.
#[derive(Serialize)]
pub struct Planned {
    /// A callee's steps are `call/step`.
    pub id: String,
    pub phase: Phase,
    pub action: String,
    pub verdict: Verdict,
    /// A value that cannot be known yet stays a template.
    pub with: Value,
    pub note: Option<String>,
    /// Of a step that has been read.
    #[serde(skip)]
    output: Option<Value>,
}

/// A dry run gives this account of what a real run would do, and of any failure that is certain.
#[derive(Default, Serialize)]
pub struct Plan {
    pub workflow: String,
    pub steps: Vec<Planned>,
    /// What a real run is sure to fail with.
    pub error: Option<String>,
    #[serde(skip)]
    pub code: Option<ExitCode>,
    /// An earlier step would have changed the machine, so what is read now may not hold then.
    #[serde(skip)]
    is_out_of_date: bool,
}

impl Plan {
    pub fn output_of(&self, step: &str) -> Option<&Value> {
        self.steps.iter().find(|planned| planned.id == step)?.output.as_ref()
    }
}

pub async fn plan(site: &Site, bundle: &Bundle, params: Object) -> Plan {
    let mut plan = Plan { workflow: bundle.workflow.definition.name.clone(), ..Plan::default() };
    Planner::plan(site, bundle, params, Place { prefix: String::new(), depth: 0, is_sure: true }, &mut plan).await;
    plan
}

/// Variables of which some are unknown. Reading one of those raises the flag.
#[derive(Debug, Default)]
struct Partial {
    values: Mutex<HashMap<String, Option<Variable>>>,
    read_unknown: Arc<AtomicBool>,
}

impl Partial {
    fn set(&self, key: &str, value: Option<Variable>) {
        self.values.lock().iter_mut().for_each(|values| drop(values.insert(key.to_owned(), value.clone())));
    }
}

impl Lookup for Partial {
    fn get_value(self: &Arc<Self>, key: &Variable) -> Option<Variable> {
        let value = self.values.lock().ok()?.get(key.as_str()?)?.clone();
        self.read_unknown.fetch_or(value.is_none(), Ordering::Relaxed);
        value
    }

    /// Whoever goes through all of them meets the unknown ones too.
    fn enumerate(self: &Arc<Self>) -> minijinja::value::Enumerator {
        self.read_unknown.store(true, Ordering::Relaxed);
        minijinja::value::Enumerator::Empty
    }
}

struct Place {
    prefix: String,
    depth: usize,
    /// Every call that leads here is sure to happen.
    is_sure: bool,
}

struct Planner<'a> {
    site: &'a Site,
    bundle: &'a Bundle,
    workflow: &'a Workflow,
    place: Place,
    params: Variable,
    steps: Arc<Partial>,
    plan: &'a mut Plan,
}

/// What a step would leave for those after it. `None` is unknown.
type Left = (Option<&'static str>, Option<Value>);

impl Planner<'_> {
    async fn plan(site: &Site, bundle: &Bundle, mut params: Object, place: Place, plan: &mut Plan) {
        let Ok(workflow) = Workflow::compile(bundle.workflow.clone()) else { return };
        for (name, _) in workflow.definition.params.iter().filter(|(_, param)| param.kind == ParamType::Secret) {
            params.insert(name.clone(), "***".into());
        }
        let mut planner = Planner {
            site,
            bundle,
            workflow: &workflow,
            place,
            params: crate::workflow::params::variable(&workflow.definition.params, &params),
            steps: Arc::default(),
            plan,
        };
        workflow.ids().for_each(|id| planner.leave(id, (Some("pending"), Some(Value::Null))));
        for phase in [Phase::Main, Phase::Finally] {
            for step in in_graph_order(&workflow, phase) {
                if phase == Phase::Main && planner.plan.error.is_some() {
                    break;
                }
                let left = planner.step(step).await;
                planner.leave(&step.id, left);
            }
        }
    }

    fn partial<const N: usize>(&self, values: [(&str, Option<Value>); N]) -> Variable {
        let partial = Partial { read_unknown: self.steps.read_unknown.clone(), ..Partial::default() };
        values.into_iter().for_each(|(key, value)| partial.set(key, value.as_ref().map(template::variable)));
        Variable::from_object(partial)
    }

    fn leave(&self, id: &str, (state, output): Left) {
        let error = state.filter(|&state| state != "failed").map(|_| json!(""));
        self.steps
            .set(id, Some(self.partial([("state", state.map(Value::from)), ("output", output), ("error", error)])));
    }

    /// `None` if the evaluation has read something unknown, whatever it made of that.
    fn known<T>(
        &self,
        step: &Step,
        item: Option<&Value>,
        evaluate: impl FnOnce(&Scope) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let error = self.plan.error.clone();
        let outcome = if error.is_some() {
            "failed"
        } else if step.phase == Phase::Main {
            "running"
        } else {
            "succeeded"
        };
        let run = [
            ("id", None),
            ("outcome", Some(json!(outcome))),
            ("error", Some(json!(error.unwrap_or_default()))),
            ("undo_failed", Some(json!(false))),
        ];
        let facts = &self.site.host.facts;
        let host = [
            ("name", Some(json!(facts.name))),
            ("os", Some(json!(self.workflow.definition.os.unwrap_or(facts.os)))),
            ("boot_id", None),
        ];
        let steps = Variable::from_dyn_object(self.steps.clone());
        let variables = [
            ("params", self.params.clone()),
            ("steps", steps),
            ("run", self.partial(run)),
            ("host", self.partial(host)),
        ];
        let result = evaluate(&Scope(Variable::from_pairs(
            variables.into_iter().chain(item.map(|item| ("item", template::variable(item)))),
        )));
        if self.steps.read_unknown.swap(false, Ordering::Relaxed) { Ok(None) } else { result.map(Some) }
    }

    fn is_wanted(&self, step: &Step, item: Option<&Value>) -> Result<Option<bool>, Fault> {
        match step.spec.when.as_ref().filter(|_| step.when_per_item == item.is_some()) {
            Some(when) => self.known(step, item, |scope| scope.holds(when)),
            None => Ok(Some(true)),
        }
    }

    async fn step(&mut self, step: &Step) -> Left {
        let wanted = self.is_wanted(step, None);
        let (Some(list), Ok(None | Some(true))) = (&step.spec.for_each, &wanted) else {
            return self.unit(step, &step.id, None, wanted).await;
        };
        let items = match self
            .known(step, None, |scope| list.as_str().map_or_else(|| scope.render(list), |list| scope.evaluate(list)))
        {
            Ok(Some(Value::Array(items))) if items.len() <= ITEMS_MAX => items,
            Ok(Some(_)) => {
                return self.fail(
                    step,
                    &step.id,
                    format!("for_each: the result is no list of up to {ITEMS_MAX} items"),
                );
            }
            Err(fault) => return self.fail(step, &step.id, fault.message),
            Ok(None) => {
                self.plan.is_out_of_date |= !actions::only_reads(&step.spec.action);
                self.note(
                    step,
                    &step.id,
                    Verdict::Unknown,
                    step.spec.with.clone().into(),
                    Some(format!("for each of {list}")),
                );
                return (None, None);
            }
        };
        let (is_sure, mut outputs) = (wanted == Ok(Some(true)), Vec::new());
        for item in label_items(&items) {
            let wanted =
                self.is_wanted(step, Some(&item.value)).map(|wanted| wanted.filter(|&wanted| is_sure || !wanted));
            let (_, output) = self.unit(step, &format!("{}[{}]", step.id, item.label), Some(&item.value), wanted).await;
            outputs.push(output);
        }
        (is_sure.then_some("succeeded"), outputs.into_iter().collect::<Option<Value>>().filter(|_| is_sure))
    }

    async fn unit(
        &mut self,
        step: &Step,
        label: &str,
        item: Option<&Value>,
        wanted: Result<Option<bool>, Fault>,
    ) -> Left {
        let (is_sure, (with, is_whole)) = match wanted {
            Ok(Some(false)) => {
                self.note(step, label, Verdict::Skip, Value::Null, None);
                return (Some("skipped"), Some(Value::Null));
            }
            Ok(wanted) => match self.render_with(step, item) {
                Ok(with) => (wanted.is_some() && self.place.is_sure, with),
                Err(_) if wanted.is_none() => (false, (step.spec.with.clone(), false)),
                Err(fault) => return self.fail(step, label, fault.message),
            },
            Err(fault) => return self.fail(step, label, format!("when: {fault}")),
        };
        let only_reads = actions::only_reads(&step.spec.action) && step.spec.done_if.is_none();
        if only_reads && is_sure && is_whole {
            return self.read(step, label, item, with).await;
        }
        let condition = step.spec.when.as_ref().filter(|_| !is_sure).map(|when| format!("if {when}"));
        let note =
            condition.or_else(|| step.spec.done_if.as_ref().map(|check| format!("unless {} succeeds", check.source)));
        self.note(
            step,
            label,
            if is_sure && !only_reads { Verdict::Run } else { Verdict::Unknown },
            with.clone().into(),
            note,
        );
        // What another machine would read cannot be read on this one.
        let is_local_call = step.kind == ActionKind::Call
            && with.get("node").is_none_or(|node| node == "" || node == crate::workflow::THIS_MACHINE);
        if is_local_call && is_whole {
            self.call(step, label, &with, is_sure).await;
        }
        self.plan.is_out_of_date |= !only_reads && !is_local_call;
        ((is_sure && !step.spec.continue_on_error).then_some("succeeded"), None)
    }

    /// Also says whether every value is known.
    fn render_with(&self, step: &Step, item: Option<&Value>) -> Result<(Object, bool), Fault> {
        let traits = self.workflow.actions.get(&step.spec.action).cloned().unwrap_or_default();
        let mut is_whole = true;
        let mut fill = |key: &String, value: &Value| {
            let filled = self.known(step, item, |scope| traits.render(key, value, scope))?;
            is_whole &= filled.is_some();
            Ok::<_, Fault>(filled.unwrap_or_else(|| value.clone()))
        };
        let mut with = Object::new();
        for (key, value) in &step.spec.with {
            // One unknown word should not hide the rest of a command.
            let filled = match value {
                Value::Array(items) => items.iter().map(|item| fill(key, item)).collect::<Result<_, _>>()?,
                whole => fill(key, whole)?,
            };
            with.insert(key.clone(), filled);
        }
        Ok((with, is_whole))
    }

    async fn read(&mut self, step: &Step, label: &str, item: Option<&Value>, with: Object) -> Left {
        let unknown = match self.site.read_masking(&step.spec.action, with.clone().into()).await {
            Ok((output, is_masked)) => {
                let holds = |until: &String| {
                    self.known(step, item, |scope| scope.with("output", &output).holds(until)) == Ok(Some(true))
                };
                if step.spec.until.as_ref().is_none_or(holds) {
                    self.note(step, label, Verdict::Read, with.into(), None);
                    self.plan.steps.last_mut().iter_mut().for_each(|read| read.output = Some(output.clone()));
                    return (Some("succeeded"), Some(output).filter(|_| !is_masked));
                }
                "its `until` is not true yet".to_owned()
            }
            Err(Failure { permanent: true, unavailable: false, message, code, .. }) if !self.plan.is_out_of_date => {
                return self.fail_for(step, label, message, code);
            }
            Err(failure) => failure.message,
        };
        self.note(step, label, Verdict::Unknown, with.into(), Some(unknown));
        (None, None)
    }

    async fn call(&mut self, step: &Step, label: &str, with: &Object, is_sure: bool) {
        let Some(reference) = with.get("workflow").and_then(Value::as_str) else { return };
        if self.place.depth >= CALL_DEPTH_MAX || self.plan.steps.len() > STEPS_MAX {
            return;
        }
        let library = &self.site.library;
        let prepare = || {
            let callee = self.bundle.callees.get(reference).cloned();
            let callee = callee.map_or_else(|| library.load_from(reference, self.bundle.folder.as_deref()), Ok)?;
            let mut binder = library.config.binder(&callee.workflow.definition)?;
            let params =
                binder.take_map(&Node::from(with.get("params").unwrap_or(&Value::Null))).and_then(|()| binder.finish());
            Ok::<_, crate::workflow::Invalid>((params.map_err(|fault| fault.in_file(reference))?, callee))
        };
        match prepare() {
            Ok((params, callee)) => {
                let place =
                    Place { prefix: format!("{}{label}/", self.place.prefix), depth: self.place.depth + 1, is_sure };
                Box::pin(Planner::plan(self.site, &callee, params, place, self.plan)).await;
            }
            Err(invalid) if is_sure => drop(self.fail(step, label, invalid.0)),
            Err(_) => {}
        }
    }

    fn fail(&mut self, step: &Step, label: &str, error: String) -> Left {
        self.fail_for(step, label, error, None)
    }

    fn fail_for(&mut self, step: &Step, label: &str, error: String, cause: Option<ExitCode>) -> Left {
        if self.place.is_sure && !step.spec.continue_on_error && self.plan.error.is_none() {
            self.plan.error = Some(format!("step {}{label}: {error}", self.place.prefix));
            self.plan.code = Some(self.workflow.exit_code(Some(step), cause));
        }
        self.note(step, label, Verdict::Fail, Value::Null, Some(error));
        (Some("failed"), Some(Value::Null))
    }

    fn note(&mut self, step: &Step, label: &str, verdict: Verdict, with: Value, note: Option<String>) {
        let id = format!("{}{label}", self.place.prefix);
        self.plan.steps.push(Planned {
            id,
            phase: step.phase,
            action: step.spec.action.clone(),
            verdict,
            with,
            note,
            output: None,
        });
    }
}

/// As written, except where a step needs a later one.
fn in_graph_order(workflow: &Workflow, phase: Phase) -> Vec<&Step> {
    let mut unmet: Vec<usize> = workflow.steps.iter().map(|step| step.needs.len()).collect();
    let mut free: BTreeSet<usize> =
        (0..unmet.len()).filter(|&index| unmet[index] == 0 && workflow.steps[index].phase == phase).collect();
    let next = || {
        let step = &workflow.steps[free.pop_first()?];
        step.dependents.iter().for_each(|&dependent| unmet[dependent] -= 1);
        free.extend(step.dependents.iter().filter(|&&dependent| unmet[dependent] == 0));
        Some(step)
    };
    std::iter::from_fn(next).collect()
}
