//! Starting a run, or finding the one that the request already has.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use uuid::Uuid;

use super::drive::Driver;
use super::library::Library;
use super::progress::announce;
use super::recorder::{Fallback, Recorder};
use super::secrets::read_secret;
use super::{Driven, Resume, RunError, Runner, Site};
use crate::cluster::Source;
use crate::engine::{Ending, Event, Record, References};
use crate::host::Environment;
use crate::journal::{Bundle, InTheWay, Journal, JournalError, Origin, Refusal, RunRow, Start, trace};
use crate::limits::OTHER_RUNNER_WAIT;
use crate::workflow::definition::Definition;
use crate::workflow::params::ParamType;
use crate::workflow::{Invalid, Object};

/// Asks for a run of a workflow; with a key, a repeat of the request finds the same run.
#[derive(Clone)]
pub struct NewRun {
    pub bundle: Bundle,
    pub params: Object,
    pub key: Option<String>,
    /// The span that the run is a child of.
    pub traceparent: Option<String>,
    pub origin: Origin,
}

impl NewRun {
    pub fn new(bundle: Bundle, params: Object) -> Self {
        Self { bundle, params, key: None, traceparent: None, origin: Origin::of_this_process() }
    }

    /// With these parameters over this machine's own.
    pub fn of(library: &Library, workflow: &str, params: &Value) -> Result<Self, Invalid> {
        Self::bound(library, library.load(workflow)?, params)
    }

    pub fn bound(library: &Library, bundle: Bundle, params: &Value) -> Result<Self, Invalid> {
        let mut binder = library.config.binder(&bundle.workflow.definition)?;
        let params = binder.take_map(&params.into()).and_then(|()| binder.finish());
        let params = params.map_err(|fault| fault.in_file(&bundle.workflow.definition.name))?;
        Ok(Self::new(bundle, params))
    }
}

impl Site {
    /// Refuses what cannot run here, and makes each secret's path one that holds from any folder.
    pub fn check_fit(&self, definition: &Definition, params: &mut Object, cwd: &Path) -> Result<(), Invalid> {
        if let Some(os) = definition.os.filter(|&os| os != self.host.facts.os) {
            return Err(Invalid(format!("{} is for {os}, and this host runs {}", definition.name, self.host.facts.os)));
        }
        let is_secret = |name: &str| definition.params.get(name).is_some_and(|param| param.kind == ParamType::Secret);
        for (name, value) in params.iter_mut().filter(|(name, _)| is_secret(name)) {
            if let Some(path) = value.as_str().filter(|path| !path.is_empty()) {
                let path = cwd.join(path).to_string_lossy().into_owned();
                read_secret(name, &path).map_err(Invalid)?;
                *value = path.into();
            }
        }
        Ok(())
    }

    /// The unfinished run that a request without a key would go on with. Fails if another holds the lock.
    pub async fn unfinished_like(&self, new: &NewRun) -> Result<Option<RunRow>, RunError> {
        let Some(journal) = Journal::read(&self.state).await? else { return Ok(None) };
        let (definition, cwd) = (&new.bundle.workflow.definition, std::env::current_dir().unwrap_or_default());
        let holder = journal.holder(&lock_of(definition, &new.params, None, &cwd)).await;
        journal.close().await;
        match holder? {
            Some(other) if !is_alike(&other, &definition.name, &new.params) => Err(busy(&other)),
            holder => Ok(holder),
        }
    }
}

impl Runner {
    /// Runs a workflow, or goes on with the run that has its key or is an unfinished one just like it.
    pub async fn run(self: &Rc<Self>, new: NewRun) -> Result<Driven, RunError> {
        let patience = if new.key.is_some() { OTHER_RUNNER_WAIT } else { Duration::ZERO };
        match self.begin_or_find(new).await? {
            Ok(driver) => driver.drive().await,
            Err(known) => self.resume(&known, Resume { patience, ..Resume::by_run() }).await,
        }
    }

    /// Finds or records the run as [`Self::run`] does, and leaves it for another process.
    pub async fn enrol(self: &Rc<Self>, new: NewRun) -> Result<RunRow, RunError> {
        let has_key = new.key.is_some();
        match self.begin_or_find(new).await? {
            Ok(driver) => Ok(driver.recorder.row),
            Err(known) if !has_key && self.site.state.run(known.id).has_live_runner() => Err(busy(&known)),
            Err(known) => Ok(known),
        }
    }

    /// A new run, or else the one that answers the request.
    async fn begin_or_find(self: &Rc<Self>, mut new: NewRun) -> Result<Result<Driver, RunRow>, RunError> {
        let has_key = new.key.is_some();
        let row = self.new_row(&mut new, None)?;
        let is_alike = |other: &RunRow| is_alike(other, &row.workflow, &row.start.params);
        let bundle = Rc::new(new.bundle);
        match self.begin(row.clone(), bundle.clone(), Fallback::default(), Some(&|_| true)).await? {
            Ok(driver) => Ok(Ok(driver)),
            Err(Refusal::KeyTaken(known)) if is_alike(&known) => Ok(Err(*known)),
            Err(Refusal::KeyTaken(known)) => Err(RunError::invalid(format!(
                "this key belongs to run {} of {}, which has other parameters; use those, or another key",
                known.short_id(),
                known.workflow
            ))),
            Err(Refusal::KeyOfPrunedRun(workflow, Ending { code, .. })) => Err(RunError::invalid(format!(
                "this key belongs to a run of {workflow} that ended with {} {} and has been pruned; use another key to run it again",
                code.number, code.name
            ))),
            Err(Refusal::LockHeld(holders)) => {
                let alike = holders.iter().find(|holder| holder.parent.is_none() && !has_key && is_alike(holder));
                match (alike, holders.first()) {
                    (Some(unfinished), _) if self.journal()?.bundle(unfinished).await?.has_the_files_of(&bundle) => {
                        Ok(Err(unfinished.clone()))
                    }
                    (Some(unfinished), _) => Err(RunError::Busy(format!(
                        "run {0} of {1} is unfinished, and began with another file or before an edit; \
                         `nodesaga resume {0}` goes on with its old steps, and `nodesaga cancel {0}` undoes them",
                        unfinished.short_id(),
                        unfinished.workflow
                    ))),
                    (None, holder) => Err(busy(holder.unwrap_or(&row))),
                }
            }
        }
    }

    /// Begins a per-boot run, whoever holds its lock. It gives instead a run of the same workflow that is not among the
    /// `known` ones, and so has just begun.
    pub(super) async fn begin_per_boot(
        self: &Rc<Self>,
        mut new: NewRun,
        known: &[RunRow],
    ) -> Result<Result<Driver, RunRow>, RunError> {
        let row = self.new_row(&mut new, None)?;
        let is_new = |holder: &RunRow| is_a_twin(holder, &row) && known.iter().all(|other| other.id != holder.id);
        match self.begin(row.clone(), new.bundle.into(), Fallback::per_boot(), Some(&is_new)).await? {
            Ok(driver) => Ok(Ok(driver)),
            Err(Refusal::LockHeld(mut twins)) => twins.pop().map(Err).ok_or_else(|| busy(&row)),
            Err(_) => Err(busy(&row)),
        }
    }

    /// Otherwise it has to wait for its lock: until that is free, or only until the run that is given has ended.
    pub(super) async fn begin_child(
        self: &Rc<Self>,
        mut new: NewRun,
        secrets: References,
        caller: &RunRow,
        fallback: Fallback,
    ) -> Result<Result<Driver, Option<Uuid>>, RunError> {
        let names_a_lock = new.bundle.workflow.definition.lock.is_some();
        let mut row = self.new_row(&mut new, Some(caller))?;
        row.start.secrets = secrets;
        let needs_lock = self.has_to_take(&row.lock, caller, &fallback).await;
        // A per-boot run has begun without asking for the lock that the caller holds.
        let may_wait = needs_lock || (names_a_lock && !fallback.is_per_boot);
        let is_in_the_way = |holder: &RunRow| needs_lock || (holder.parent.is_none() && is_a_twin(holder, &row));
        match self.begin(row.clone(), new.bundle.into(), fallback, may_wait.then_some(&is_in_the_way)).await? {
            Ok(driver) => Ok(Ok(driver)),
            Err(Refusal::LockHeld(holders)) => Ok(Err(holders.first().filter(|_| !needs_lock).map(|twin| twin.id))),
            Err(_) => Err(busy(&row)),
        }
    }

    /// Whether a child of `caller` has to wait for this lock. A node that is on its way back does not.
    pub(super) async fn has_to_take(&self, lock: &str, caller: &RunRow, fallback: &Fallback) -> bool {
        let is_held = async { self.journal()?.is_held_for(lock, caller).await };
        !fallback.is_per_boot && fallback.error.get().is_none() && matches!(is_held.await, Ok(false))
    }

    fn new_row(&self, new: &mut NewRun, caller: Option<&RunRow>) -> Result<RunRow, Invalid> {
        let (id, facts, definition) = (Uuid::now_v7(), &self.site.host.facts, &new.bundle.workflow.definition);
        let here = || std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
        let cwd = caller.map_or_else(here, |caller| caller.start.cwd.clone());
        self.site.check_fit(definition, &mut new.params, cwd.as_ref())?;
        let (trace_id, parent_span) = trace::join(id, new.traceparent.as_deref());
        Ok(RunRow {
            number: 0,
            id,
            workflow: definition.name.clone(),
            lock: lock_of(definition, &new.params, caller, cwd.as_ref()),
            key: new.key.take(),
            parent: caller.map(|caller| caller.id),
            start: Start {
                params: std::mem::take(&mut new.params).into(),
                secrets: References::default(),
                host_name: facts.name.clone(),
                host_os: facts.os,
                machine_id: facts.machine_id.clone(),
                cwd,
                environment: caller
                    .map_or_else(Environment::of_this_process, |caller| caller.start.environment.clone()),
                trace_id,
                parent_span,
                root: caller.map_or(id, |caller| caller.start.root),
                depth: caller.map_or(0, |caller| caller.start.depth + 1),
                origin: caller.map_or_else(|| Some(new.origin.clone()), |caller| caller.start.origin.clone()),
            },
            ending: None,
            ended: None,
            ended_boot: None,
        })
    }

    async fn begin(
        self: &Rc<Self>,
        mut row: RunRow,
        bundle: Rc<Bundle>,
        fallback: Fallback,
        is_in_the_way: InTheWay<'_>,
    ) -> Result<Result<Driver, Refusal>, RunError> {
        let folder = self.site.state.run(row.id);
        let first = Record { seq: 1, at: self.site.host.now(), entry: Event::RunStarted.into() };
        // Locked before it is admitted, so that nobody ever sees it without a runner.
        let mut lock = None;
        let admit = async {
            lock = folder.lock(Duration::ZERO).await?;
            let journal = fallback.error.get().cloned().map_or_else(|| self.journal(), Err)?;
            self.at_boundary(false).await;
            journal.admit(&row, &serde_json::to_string(&bundle)?, &first, is_in_the_way).await
        };
        match admit.await {
            Ok(Ok(number)) => row.number = number,
            Err(error) if fallback.goes_forward => fallback.note(error),
            Ok(Err(refusal)) => {
                folder.discard(lock);
                return Ok(Err(refusal));
            }
            Err(error) => {
                folder.discard(lock);
                return Err(error.into());
            }
        }
        self.at_boundary(true).await;
        announce(&row, &first.entry);
        let mut run = row.unstarted(bundle.workflow.clone())?;
        run.apply(&first).map_err(|illegal| JournalError::Damaged(illegal.to_string()))?;
        Ok(Ok(Driver::new(Recorder::new(self.clone(), row, run, fallback), bundle, lock)))
    }
}

fn is_alike(other: &RunRow, workflow: &str, params: &Object) -> bool {
    other.workflow == workflow && *other.start.params == *params
}

/// It would do the same work on the same machine, for someone else.
fn is_a_twin(other: &RunRow, row: &RunRow) -> bool {
    other.workflow == row.workflow
        && other.start.root != row.start.root
        && other.start.machine_id == row.start.machine_id
}

fn lock_of(definition: &Definition, params: &Object, caller: Option<&RunRow>, cwd: &Path) -> String {
    // A lock by default would keep a list from calling one workflow for several items at once.
    let lock = definition.lock.as_ref().or(caller.map(|caller| &caller.lock)).unwrap_or(&definition.name);
    let cluster = definition.lock_per_cluster.then(|| cluster_of(params, cwd)).flatten();
    cluster.map_or_else(|| lock.clone(), |cluster| format!("{lock}@{cluster}"))
}

fn cluster_of(params: &Object, cwd: &Path) -> Option<String> {
    let text = |name| params.get(name).and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned);
    let files = text("kubeconfig").map(|file| cwd.join(file)).into_iter().collect();
    text("cluster").or_else(|| Source { files, context: text("context") }.server())
}

pub(super) fn busy(holder: &RunRow) -> RunError {
    let (id, short) = (holder.id, holder.short_id());
    RunError::Busy(format!(
        "run {id} of {} holds the lock `{}`; see `nodesaga status {short}`, then wait for it, resume it or cancel it",
        holder.workflow, holder.lock
    ))
}
