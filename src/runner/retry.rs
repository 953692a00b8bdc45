//! Opening a run again that has failed or was cancelled.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::progress::announce;
use super::recorder::Fallback;
use super::{RunError, Runner};
use crate::engine::{Event, Operator, Record, Run, Verdict};
use crate::journal::{LockRule, RunRow};
use crate::workflow::params::Binder;
use crate::workflow::{ExitCode, Object};

/// Shows, on a run that is then thrown away, what a retry would leave to do.
pub(super) fn try_out_retry(run: &mut Run, operator: &Operator, params: Object) {
    let entry = Event::Retried { operator: operator.clone(), params }.into();
    run.apply(&Record { seq: run.seq() + 1, at: run.last().clone(), entry }).ok();
}

impl Runner {
    /// Leaves the run unfinished and without a runner. `arguments` are `K=V`.
    pub async fn reopen(
        self: &Rc<Self>,
        row: &RunRow,
        arguments: &[String],
        operator: Operator,
    ) -> Result<RunRow, RunError> {
        let id = row.short_id();
        let refuse = |why: &str| Err(RunError::invalid(format!("cannot retry run {id}: {why}")));
        let mut driver = self.take(row, Duration::ZERO, Fallback::default()).await?;
        let run = &driver.recorder.run;
        match run.ending().map(|ending| ending.state) {
            None => return refuse("it has not ended; resume it"),
            Some(Verdict::Succeeded) => return refuse("it has succeeded"),
            _ if run.ending().is_some_and(|ending| ending.code == ExitCode::NODES_SKIPPED) => {
                return refuse("it would not look at the nodes that it has skipped; give its command again");
            }
            _ if row.parent.is_some() => {
                return refuse(&format!("it was called by another run; retry run {}", row.short_id_of_root()));
            }
            _ if self.site.state.run(row.id).mark().is_some() => {
                return refuse("not all that it did is in the journal; start a new run");
            }
            _ if row.start.machine_id != self.site.host.facts.machine_id => return refuse("it ran on another machine"),
            Some(_) => {}
        }
        let definition = &run.workflow().definition;
        let mut binder = Binder::new(&definition.params);
        arguments
            .iter()
            .try_for_each(|argument| binder.take_argument(argument))
            .map_err(|fault| fault.in_file(&row.workflow))?;
        let mut params = binder.given().clone();
        self.site.check_fit(definition, &mut params, &std::env::current_dir().unwrap_or_default())?;

        let mut reopened = RunRow { ending: None, ended: None, ended_boot: None, ..row.clone() };
        Arc::make_mut(&mut reopened.start.params).extend(params.clone());
        params.retain(|name, value| row.start.params.get(name) != Some(value));
        let (seq, run) = (run.seq() + 1, &mut driver.recorder.run);
        try_out_retry(run, &operator, params.clone());
        if let Some((step, name)) = run.decided_by(&params) {
            return refuse(&format!("step {step} has already gone by the old value of `{name}`; start a new run"));
        }
        let record = Record { seq, at: self.site.host.now(), entry: Event::Retried { operator, params }.into() };
        if let Some(other) = self.journal()?.reopen(&reopened, &record, LockRule::Untouched).await? {
            return Err(RunError::Busy(format!(
                "cannot retry run {id}: run {} of {} has had the lock `{}` since, so its steps may no longer hold; start a new run",
                other.short_id(),
                other.workflow,
                row.lock
            )));
        }
        let as_it_is_now = self.site.library.load_from(&row.workflow, driver.bundle.folder.as_deref());
        if as_it_is_now.is_ok_and(|now| !now.has_the_files_of(&driver.bundle)) {
            tracing::warn!(
                "{} has been edited, but a retry keeps the steps that the run began with; `run` takes the new ones",
                row.workflow
            );
        }
        announce(row, &record.entry);
        Ok(reopened)
    }
}
