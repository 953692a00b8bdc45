//! One workflow's run within a dry run, and what is in doubt about its steps.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::engine::{self, Certainty, Ending, Entry, MASKED, Now, Origin, Record, Run, UnitId};
use crate::host::Facts;
use crate::runner::NewRun;
use crate::workflow::params::ParamType;
use crate::workflow::{ExitCode, Workflow};

/// The run of one workflow, at the top or for a call.
pub struct Frame<'a> {
    pub new: &'a NewRun,
    pub run: Run,
    pub call: Call,
    /// Of each list: how certain its items are, and how many of them have come up.
    pub lists: HashMap<UnitId, (Certainty, usize)>,
}

/// Where a frame stands among the calls.
#[derive(Default)]
pub struct Call {
    pub prefix: String,
    pub depth: usize,
    pub place: usize,
    /// That it happens, and with these parameters.
    pub certainty: Certainty,
}

impl<'a> Frame<'a> {
    /// No template is given a secret.
    pub fn new(new: &'a NewRun, call: Call, facts: &Facts) -> Result<Self, Box<Ending>> {
        let NewRun { bundle, params, .. } = new;
        let workflow = Workflow::compile(bundle.workflow.clone()).map_err(|wrong| broken(wrong.fault.message))?;
        let definition = &bundle.workflow.definition;
        let secrets = definition.params.iter().filter(|(_, param)| param.kind == ParamType::Secret);
        let given: Vec<&String> =
            secrets.map(|(name, _)| name).filter(|name| params.get(*name).is_some_and(|path| path != "")).collect();
        let mut params = params.clone();
        params.extend(given.iter().map(|&name| (name.clone(), MASKED.into())));
        let mut run = Run::new(Origin {
            id: Uuid::nil(),
            workflow: Arc::new(workflow),
            params: params.into(),
            secrets: Default::default(),
            host_name: facts.name.clone(),
            host_os: definition.os.unwrap_or(facts.os),
        });
        given.iter().for_each(|name| run.doubt(&["params", name], Certainty::Masked));
        run.doubt(&["run", "id"], Certainty::Unknown);
        run.doubt(&["host", "boot_id"], Certainty::Unknown);
        Ok(Self { new, run, call, lists: HashMap::new() })
    }

    pub fn record(&mut self, entry: Entry, now: &Now) -> Result<(), Box<Ending>> {
        let record = Record { seq: self.run.seq() + 1, at: now.clone(), entry };
        self.run.apply(&record).map_err(|illegal| broken(illegal.to_string()))
    }

    /// An item's doubts are its list's, through which alone templates see it.
    pub fn doubt(&mut self, unit: UnitId, path: &[&str], certainty: Certainty) {
        let id = self.run.step(unit).id.clone();
        let path = if self.run.list_of(unit).is_some() { &path[..1] } else { path };
        self.run.doubt(&[&["steps", &id], path].concat(), certainty);
    }

    pub fn doubt_its_end(&mut self, unit: UnitId, certainty: Certainty) {
        // A list whose items are in doubt still succeeds, unless it may fail without harm.
        if self.run.list_of(unit).is_none() || self.run.step(unit).spec.continue_on_error {
            ["state", "error"].iter().for_each(|field| self.doubt(unit, &[field], certainty));
        }
        self.doubt(unit, &["output"], certainty);
    }
}

/// For a move of the engine's that no dry run should lead to.
pub fn broken(cause: String) -> Box<Ending> {
    Ending::new(engine::Verdict::Failed, ExitCode::FAILED, Some(format!("the dry run cannot go on: {cause}"))).into()
}
