//! A workflow as a graph of steps, with every name resolved.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definition::{AfterReboot, Definition, StepDefinition};
use super::{ActionKind, ActionTraits, ExitCode, Fault, HumanDuration, template};

/// A checked definition, with all that it takes from the binary. This is what the journal keeps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub definition: Definition,
    pub actions: BTreeMap<String, ActionTraits>,
    /// The number of each exit code that the definition names.
    pub codes: BTreeMap<String, u8>,
    /// The steps that call a workflow that reboots. Like a reboot, they run alone.
    #[serde(default)]
    pub rebooting_calls: Vec<String>,
}

/// A place in a [`Workflow`]'s list of steps, by which steps refer to each other.
pub type StepIndex = usize;

/// Says whether a step does a workflow's main work, undoes that work, or belongs to `finally`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Main,
    Undo,
    Finally,
}

/// One step of a compiled workflow, with its action's defaults and its links to other steps resolved.
#[derive(Debug)]
pub struct Step {
    pub id: String,
    pub phase: Phase,
    /// What was written. Its `needs` and its `undo` are resolved below.
    pub spec: Arc<StepDefinition>,
    pub kind: ActionKind,
    pub default_timeout: HumanDuration,
    pub after_reboot: AfterReboot,
    pub runs_alone: bool,
    /// The step's `when` reads `item`, so it is asked for each item and not once for the list.
    pub when_per_item: bool,
    pub needs: Vec<StepIndex>,
    pub dependents: Vec<StepIndex>,
    pub undo: Range<StepIndex>,
    /// Nobody has written it: it is the undo of a call that has none, and has the call's child undo its work.
    pub undoes_a_child: bool,
}

impl Step {
    pub fn is_checkpoint(&self) -> bool {
        self.spec.checkpoint || self.spec.irreversible || self.kind == ActionKind::Reboot
    }
}

/// A definition compiled into the graph of steps that the engine walks.
#[derive(Debug)]
pub struct Workflow {
    /// Without its steps, which are below.
    pub definition: Definition,
    /// The main steps, then the `finally` steps, then each main step's undo steps, and last those that undo a child.
    pub steps: Vec<Step>,
    pub actions: BTreeMap<String, ActionTraits>,
    codes: BTreeMap<String, u8>,
    by_id: HashMap<String, StepIndex>,
}

/// A fault in one key of one step. Only the parser knows on which line that is.
#[derive(Debug)]
pub struct StepFault {
    pub step: StepIndex,
    pub key: &'static str,
    pub fault: Fault,
}

impl Workflow {
    pub fn compile(frozen: Frozen) -> Result<Self, StepFault> {
        let Frozen { mut definition, actions, codes, rebooting_calls } = frozen;
        let (main, finally) = (std::mem::take(&mut definition.steps), std::mem::take(&mut definition.finally));
        let (steps, by_id) = (Vec::with_capacity(main.len()), HashMap::with_capacity(main.len()));
        let mut workflow = Self { definition, steps, actions, codes, by_id };
        for (phase, specs) in [(Phase::Main, main), (Phase::Finally, finally)] {
            specs.into_iter().try_for_each(|spec| workflow.add(phase, spec, None))?;
        }
        let has_no_undo =
            |step: &Step| step.phase == Phase::Main && step.spec.undo.is_none() && !step.spec.irreversible;
        let is_bare_call =
            |&index: &StepIndex| workflow.steps[index].kind == ActionKind::Call && has_no_undo(&workflow.steps[index]);
        let bare_calls: Vec<StepIndex> = (0..workflow.steps.len()).filter(is_bare_call).collect();
        for index in 0..workflow.steps.len() {
            workflow.link(index)?;
            workflow.add_undo(index)?;
        }
        for id in rebooting_calls {
            if let Some(index) = workflow.find(&id) {
                workflow.steps[index].runs_alone = true;
            }
        }
        bare_calls.into_iter().try_for_each(|call| workflow.add_undo_of_child(call))?;
        workflow.refuse_cycles()?;
        Ok(workflow)
    }

    pub fn find(&self, id: &str) -> Option<StepIndex> {
        self.by_id.get(id).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.id.as_str())
    }

    /// The code for a failure: the step's own, else its cause's, else the workflow's.
    pub fn exit_code(&self, step: Option<&Step>, of_cause: Option<ExitCode>) -> ExitCode {
        let named = |name: &Option<String>| {
            let name = name.as_ref()?;
            Some(ExitCode { number: *self.codes.get(name)?, name: name.clone().into() })
        };
        step.and_then(|step| named(&step.spec.exit_code))
            .or(of_cause)
            .or_else(|| named(&self.definition.exit_code))
            .unwrap_or(ExitCode::FAILED)
    }

    fn add(&mut self, phase: Phase, spec: Arc<StepDefinition>, default_id: Option<String>) -> Result<(), StepFault> {
        let step = self.steps.len();
        let refuse = |key, message: String| StepFault { step, key, fault: Fault::new(message) };
        let id = spec.id.clone().or(default_id).ok_or_else(|| refuse("id", "`id` is missing".to_owned()))?;
        let traits = self.actions.get(&spec.action);
        let traits = traits.ok_or_else(|| refuse("action", format!("unknown action `{}`", spec.action)))?;
        if self.by_id.insert(id.clone(), step).is_some() {
            return Err(refuse("id", format!("duplicate id `{id}`; give each step its own")));
        }
        let reads_item = |when: &String| {
            template::expression_names(when)
                .is_ok_and(|names| names.iter().any(|name| name.split('.').next() == Some("item")))
        };
        self.steps.push(Step {
            id,
            phase,
            kind: traits.kind,
            default_timeout: traits.timeout,
            after_reboot: spec.after_reboot.unwrap_or(traits.after_reboot),
            runs_alone: traits.kind == ActionKind::Reboot,
            when_per_item: spec.for_each.is_some() && spec.when.as_ref().is_some_and(reads_item),
            needs: Vec::new(),
            dependents: Vec::new(),
            undo: 0..0,
            undoes_a_child: false,
            spec,
        });
        Ok(())
    }

    fn add_undo(&mut self, index: StepIndex) -> Result<(), StepFault> {
        let Some(specs) = self.steps[index].spec.undo.clone() else { return Ok(()) };
        let (first, count) = (self.steps.len(), specs.0.len());
        for (spec, position) in specs.0.into_iter().zip(1..) {
            let suffix = if count == 1 { String::new() } else { format!(".{position}") };
            self.add(Phase::Undo, spec.into(), Some(format!("{}.undo{suffix}", self.steps[index].id)))?;
        }
        self.steps[index].undo = first..first + count;
        Ok(())
    }

    /// It reaches the child as the call did, but not within its timeout, since the child's lock may be held by now.
    fn add_undo_of_child(&mut self, index: StepIndex) -> Result<(), StepFault> {
        let (call, undo) = (&self.steps[index], self.steps.len());
        let mut with = call.spec.with.clone();
        with.remove("params");
        let (action, runs_alone) = (call.spec.action.clone(), call.runs_alone);
        let spec = StepDefinition { action, with, ..StepDefinition::default() };
        self.add(Phase::Undo, spec.into(), Some(format!("{}.undo", call.id)))?;
        (self.steps[undo].undoes_a_child, self.steps[undo].runs_alone) = (true, runs_alone);
        self.steps[index].undo = undo..undo + 1;
        Ok(())
    }

    /// The steps that are in the file.
    pub fn written(&self) -> &[Step] {
        &self.steps[..self.steps.partition_point(|step| !step.undoes_a_child)]
    }

    fn link(&mut self, index: StepIndex) -> Result<(), StepFault> {
        let phase = self.steps[index].phase;
        let resolve = |id: &String| match self.find(id) {
            Some(need) if self.steps[need].phase == phase => Ok(need),
            Some(_) => Err(Fault::new(format!("`{id}` is in another list; a step can need only those of its own"))),
            None => Err(Fault::unknown("step", id, self.ids())),
        };
        let mut needs: Vec<StepIndex> = match &self.steps[index].spec.needs {
            Some(ids) => ids.0.iter().map(resolve).collect::<Result<_, _>>(),
            None => Ok(index.checked_sub(1).filter(|&above| self.steps[above].phase == phase).into_iter().collect()),
        }
        .map_err(|fault| StepFault { step: index, key: "needs", fault })?;
        needs.sort_unstable();
        needs.dedup();
        for &need in &needs {
            self.steps[need].dependents.push(index);
        }
        self.steps[index].needs = needs;
        Ok(())
    }

    fn refuse_cycles(&self) -> Result<(), StepFault> {
        let mut unmet: Vec<usize> = self.steps.iter().map(|step| step.needs.len()).collect();
        let mut free: Vec<StepIndex> = (0..unmet.len()).filter(|&index| unmet[index] == 0).collect();
        while let Some(index) = free.pop() {
            for &dependent in &self.steps[index].dependents {
                unmet[dependent] -= 1;
                if unmet[dependent] == 0 {
                    free.push(dependent);
                }
            }
        }
        let Some(stuck) = unmet.iter().position(|&count| count > 0) else { return Ok(()) };

        // Each stuck step needs another, so walking that far is sure to end up on the cycle.
        let next = |&index: &StepIndex| self.steps[index].needs.iter().copied().find(|&need| unmet[need] > 0);
        let start = std::iter::successors(Some(stuck), next).nth(unmet.len()).unwrap_or(stuck);
        let rest = std::iter::successors(next(&start), next).take_while(|&index| index != start);
        let cycle: Vec<StepIndex> = std::iter::once(start).chain(rest).collect();
        let path: Vec<&str> = cycle.iter().take(10).chain([&start]).map(|&index| &*self.steps[index].id).collect();
        let message = format!("a cycle: {}; without `needs`, a step needs the one above it", path.join(" needs "));
        let written = cycle.into_iter().find(|&index| self.steps[index].spec.needs.is_some());
        Err(StepFault { step: written.unwrap_or(start), key: "needs", fault: Fault::new(message) })
    }
}
