//! The state of a run, as its records so far leave it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use super::event::Rewind;
use super::output::{Held, OutputStore};
use super::parsed::Queue;
use super::scope::StepsVariable;
use super::unit::{Fatal, Item, Unit};
use super::unknowns::Unknowns;
use super::unwinding_reads::Part;
use super::{Ending, Entry, Event, Now, Pause, References, State, Timestamp, UnitId};
use crate::workflow::definition::Os;
use crate::workflow::template::Variable;
use crate::workflow::{Object, Phase, Step, StepIndex, Workflow, params};

/// What a run begins with and keeps.
#[derive(Debug, Clone)]
pub struct Origin {
    pub id: Uuid,
    pub workflow: Arc<Workflow>,
    pub params: Arc<Object>,
    pub secrets: References,
    pub host_name: String,
    pub host_os: Os,
}

/// Why a run no longer goes forward. The first reason stays.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum UnwindCause {
    Failed(Fatal),
    Cancelled,
}

/// A run remembers with this who has cancelled it, and whether its steps are to be undone.
#[derive(Debug, Clone)]
pub(super) struct Cancel {
    pub description: String,
    pub no_undo: bool,
}

/// The whole state of one run, folded from its records.
/// The sets are kept up as records are applied, so that no decision scans the graph.
#[derive(Debug)]
pub struct Run {
    pub(super) origin: Origin,
    pub(super) params: Variable,
    /// A parameter, an item or an output has been masked.
    pub(super) has_secrets: bool,
    pub(super) steps_variable: Arc<StepsVariable>,
    pub(super) unknowns: Unknowns,
    pub(super) units: Vec<Unit>,
    pub(super) item_units: HashMap<(StepIndex, String), UnitId>,
    pub(super) held_outputs: Queue<Held>,
    pub(super) output_store: OnceCell<Arc<dyn OutputStore>>,
    /// For each step, what undo and `finally` steps read of its output.
    pub(super) read_in_unwinding: OnceCell<Vec<Part>>,

    pub(super) seq: u64,
    pub(super) started: Timestamp,
    pub(super) last: Now,
    pub(super) phase: Phase,
    pub(super) pass: u32,

    /// Units that have a move to make.
    pub(super) ready: BTreeSet<UnitId>,
    /// Units that are under way.
    pub(super) open: BTreeSet<UnitId>,
    /// Deadlines on the monotonic clock, soonest first.
    pub(super) deadlines: BTreeSet<(u64, UnitId)>,
    pub(super) running: usize,
    /// The open unit that lets no other start.
    pub(super) alone: Option<UnitId>,
    /// Units of this phase that have not yet ended with all that they need.
    pub(super) unsettled: usize,

    /// Units in the order in which they first began; undo goes through it backwards.
    pub(super) begun: Vec<UnitId>,
    /// The undo units in their order, once undo has been entered.
    pub(super) undo_plan: Option<Vec<UnitId>>,
    pub(super) next_undo: HashMap<UnitId, UnitId>,

    pub(super) unwind_cause: Option<UnwindCause>,
    pub(super) undo_failure: Option<String>,
    /// The units whose failures those two are.
    pub(super) blamed: [Option<UnitId>; 2],
    pub(super) cancel: Option<Cancel>,
    pub(super) paused: Option<Pause>,
    pub(super) journal_failed: bool,
    pub(super) unplanned_reboots: u32,
    /// What the main steps relied on may be gone, and a failing run does not redo it.
    pub(super) rebooted_while_unwinding: bool,
    pub(super) start_over_armed: bool,
    pub(super) rewind_due: Option<Rewind>,
    pub(super) ending: Option<Ending>,
}

impl Run {
    /// A run before its first record.
    pub fn new(origin: Origin) -> Self {
        let mut run = Self {
            params: params::variable(&origin.workflow.definition.params, &origin.params),
            has_secrets: !origin.secrets.is_empty(),
            steps_variable: Arc::new(StepsVariable::new(origin.workflow.clone())),
            units: (0..origin.workflow.steps.len()).map(|step| Unit { step, ..Unit::default() }).collect(),
            origin,
            unknowns: Unknowns::default(),
            item_units: HashMap::new(),
            held_outputs: Queue::new(),
            output_store: OnceCell::new(),
            read_in_unwinding: OnceCell::new(),
            seq: 0,
            started: Timestamp::default(),
            last: Now::default(),
            phase: Phase::Main,
            pass: 1,
            ready: BTreeSet::new(),
            open: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            running: 0,
            alone: None,
            unsettled: 0,
            begun: Vec::new(),
            undo_plan: None,
            next_undo: HashMap::new(),
            unwind_cause: None,
            undo_failure: None,
            blamed: [None; 2],
            cancel: None,
            paused: None,
            journal_failed: false,
            unplanned_reboots: 0,
            rebooted_while_unwinding: false,
            start_over_armed: false,
            rewind_due: None,
            ending: None,
        };
        run.lay_out(Phase::Main);
        run
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn workflow(&self) -> &Workflow {
        &self.origin.workflow
    }

    pub fn step(&self, unit: UnitId) -> &Step {
        &self.origin.workflow.steps[self.units[unit].step]
    }

    /// `id`, or `id[item]`.
    pub fn label(&self, unit: UnitId) -> String {
        let id = &self.step(unit).id;
        self.units[unit].item.as_ref().map_or_else(|| id.clone(), |item| format!("{id}[{}]", item.label))
    }

    pub fn find(&self, label: &str) -> Option<UnitId> {
        match label.strip_suffix(']').and_then(|label| label.split_once('[')) {
            Some((id, item)) => self.item_units.get(&(self.workflow().find(id)?, item.to_owned())).copied(),
            None => self.workflow().find(label),
        }
    }

    pub fn entry(&self, unit: UnitId, event: Event) -> Entry {
        Entry { step: Some(self.label(unit)), event }
    }

    /// The unit for one item of a step. An item keeps its unit, and so its counts, over rewinds.
    pub(super) fn item_unit(&mut self, step: StepIndex, item: Item) -> UnitId {
        let id = *self.item_units.entry((step, item.label.clone())).or_insert(self.units.len());
        if id == self.units.len() {
            self.units.push(Unit { step, ..Unit::default() });
        }
        self.units[id].item = Some(item);
        id
    }

    pub(super) fn in_phase(&self, unit: UnitId) -> bool {
        self.step(unit).phase == self.phase
    }

    pub(super) fn skips_undo(&self) -> bool {
        (self.undo_failure.is_some() && !self.undoes_past_failures())
            || self.cancel.as_ref().is_some_and(|cancel| cancel.no_undo)
    }

    pub(super) fn undoes_past_failures(&self) -> bool {
        self.workflow().steps.iter().any(|step| step.spec.always_undo)
    }

    /// Whether this is an undo that is left out because another has failed.
    pub(super) fn is_barred_undo(&self, unit: UnitId) -> bool {
        let is_barred = |target| !self.step(target).spec.always_undo || self.unit_state(target) == State::UndoFailed;
        self.undo_failure.is_some() && self.units[unit].undoes.is_some_and(is_barred)
    }

    pub(super) fn has_too_many_reboots(&self) -> bool {
        self.unplanned_reboots >= self.workflow().definition.max_interruptions.saturating_mul(2)
    }
}
