//! An operator's moves. Each goes through the inbox, whether or not the run has a live runner.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Driven, Resume, RunError, Runner};
use crate::engine::{Operator, State, Wait};
use crate::journal::{Request, RunRow};
use crate::limits::REQUEST_WAIT;
use crate::workflow::Fault;

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub enum Moved {
    /// A live runner has the request in its journal.
    Delivered,
    /// There was none, so this process went on with the run.
    Driven(Box<Driven>),
}

impl Runner {
    pub async fn cancel(
        self: &Rc<Self>,
        row: &RunRow,
        operator: Operator,
        no_undo: bool,
        force: bool,
    ) -> Result<Moved, RunError> {
        refuse_ended(row)?;
        self.deliver(row, &Request::Cancel { operator, no_undo }, force).await
    }

    /// Approves the step that waits, in the run or in a child of it. If several do, `step` picks one.
    pub async fn approve(
        self: &Rc<Self>,
        row: &RunRow,
        step: Option<&str>,
        operator: Operator,
        force: bool,
    ) -> Result<Moved, RunError> {
        refuse_ended(row)?;
        let journal = self.journal()?;
        let (mut asking, mut family) = (Vec::new(), vec![row.clone()]);
        while let Some(member) = family.pop() {
            let run = journal.load(&member).await?;
            let approvals = run.waits().filter(|(_, wait)| matches!(wait, Wait::Approval { .. }));
            asking.extend(approvals.map(|(unit, _)| (member.clone(), run.label(unit), run.unit(unit).attempt_seq)));
            family.extend(journal.children(&member).await?.into_iter().filter(|child| child.ending.is_none()));
        }
        let labels: Vec<&str> = asking.iter().map(|(_, label, _)| label.as_str()).collect();
        let chosen: Vec<_> = asking.iter().filter(|(_, label, _)| step.is_none_or(|step| step == label)).collect();
        match (&chosen[..], step) {
            ([(member, step, attempt_seq)], _) => {
                self.deliver(
                    member,
                    &Request::Approve { operator, step: step.clone(), attempt_seq: *attempt_seq },
                    force,
                )
                .await
            }
            ([], Some(step)) if !labels.is_empty() => {
                Err(RunError::invalid(Fault::unknown("waiting step", step, labels).message))
            }
            ([], _) => Err(RunError::invalid(format!("no step of run {} waits for approval", row.short_id()))),
            (several, _) => {
                let choices: Vec<String> =
                    several.iter().map(|(member, label, _)| format!("{} {label}", member.short_id())).collect();
                Err(RunError::invalid(format!("several steps wait for approval; name one: {}", choices.join(", "))))
            }
        }
    }

    async fn deliver(self: &Rc<Self>, row: &RunRow, request: &Request, force: bool) -> Result<Moved, RunError> {
        self.check_machine(row, force).await?;
        let journal = self.journal()?;
        let number = journal.post(row, request).await?;
        let mut root = journal.run(row.id).await?;
        while let Some(parent) = root.parent {
            root = journal.run(parent).await?;
            journal.post(&root, &Request::LookAtChildren).await?;
        }
        // A runner that is just leaving never sees the request, so keep trying to take its place.
        let deadline = Instant::now() + REQUEST_WAIT;
        while Instant::now() < deadline {
            if journal.requests(row).await?.iter().all(|&(pending, _)| pending != number) {
                return Ok(Moved::Delivered);
            }
            if !self.site.state.run(root.id).has_live_runner() {
                match self.resume(&root, Resume::by_name(force)).await {
                    Err(RunError::Busy(_)) => {}
                    driven => return driven.map(|driven| Moved::Driven(Box::new(driven))),
                }
            }
            self.unless_signalled(sleep(LOOK_INTERVAL)).await?;
        }
        Err(RunError::NotFinished(format!(
            "the runner of {} does not answer; the request stays in its inbox",
            root.short_id()
        )))
    }
}

fn refuse_ended(row: &RunRow) -> Result<(), RunError> {
    match &row.ending {
        Some(ending) => Err(RunError::invalid(format!(
            "run {} has already ended: {}",
            row.short_id(),
            State::from(ending.state).as_str()
        ))),
        None => Ok(()),
    }
}
