//! Where a rehearsal has its say in a run.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use super::Runner;
use super::recorder::Recorder;
use crate::engine::{Failure, Operator, Outcome, UnitId};
use crate::journal::Request;
use crate::workflow::Phase;

/// An attempt, as a director sees it.
pub struct Cue {
    /// A child's steps are `workflow/step`.
    pub step: String,
    pub action: String,
    /// It belongs to an undo, to `finally` or to a per-boot workflow, or is called by one.
    pub mends: bool,
    pub is_irreversible: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// Before its effect.
    Fail,
    /// After its effect, and before its outcome.
    Cancel,
}

pub trait Director {
    /// Asked before and after each commit.
    fn dies_at_boundary(&self, is_committed: bool) -> bool;

    fn before_attempt(&self, cue: &Cue) -> Option<Mishap>;

    fn after_attempt(&self, cue: &Cue);
}

impl Runner {
    /// Called before and after each commit. A test or a rehearsal may end the process here.
    pub(super) async fn at_boundary(&self, is_committed: bool) {
        self.site.host.at_journal_boundary();
        if self.site.director.as_ref().is_some_and(|director| director.dies_at_boundary(is_committed)) {
            pending().await
        }
    }
}

/// One attempt under a director.
pub(super) struct Scene {
    director: Rc<dyn Director>,
    runner: Rc<Runner>,
    root: uuid::Uuid,
    cue: Cue,
}

impl Scene {
    pub fn of(Recorder { runner, row, run, fallback, .. }: &Recorder, unit: UnitId) -> Option<Self> {
        let (director, step) = (runner.site.director.clone()?, run.step(unit));
        let cue = Cue {
            step: row.parent.map_or_else(|| run.label(unit), |_| format!("{}/{}", row.workflow, run.label(unit))),
            action: step.spec.action.clone(),
            mends: step.phase != Phase::Main || fallback.goes_forward,
            is_irreversible: step.spec.irreversible,
        };
        Some(Self { director, runner: runner.clone(), root: row.start.root, cue })
    }

    pub async fn play(self, work: impl Future<Output = Outcome>) -> Outcome {
        let mishap = self.director.before_attempt(&self.cue);
        let outcome = match mishap {
            Some(Mishap::Fail) => Outcome::Failed(Failure::permanent("the rehearsal makes this fail")),
            _ => work.await,
        };
        self.director.after_attempt(&self.cue);
        if mishap == Some(Mishap::Cancel) {
            let cancel = Request::Cancel {
                operator: Operator { who: "the rehearsal".to_owned(), reason: None },
                no_undo: false,
            };
            if let Ok(journal) = self.runner.journal()
                && let Ok(root) = journal.run(self.root).await
            {
                journal.post(&root, &cancel).await.ok();
            }
            // Simulated time passes only once the runner has heard, and has ended this attempt.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        outcome
    }
}
