//! Showing what is about to be done, and asking first.

use std::io::{self, BufRead, Read, Write};

use super::Exit;
use super::context::is_attended;
use crate::journal::{Journal, RunRow};
use crate::runner::plan::{Plan, Verdict};
use crate::runner::{DryRun, NewRun, RunError, Site};
use crate::text::printable;
use crate::workflow::{ExitCode, Phase};

pub fn confirm(question: &str) -> bool {
    const ANSWER_BYTES_MAX: u64 = 100;
    let mut answer = String::new();
    let asked = io::stderr().write_all(printable(question).as_bytes());
    let answered = asked.and_then(|()| io::stdin().lock().take(ANSWER_BYTES_MAX).read_line(&mut answer));
    answered.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

pub fn declined() -> Exit {
    Exit::new(ExitCode::CANCELLED, "nothing was changed")
}

/// The newest run of the workflow, if it is one that `is_meant`.
pub async fn earlier_run(
    site: &Site,
    new: &NewRun,
    is_meant: impl Fn(&RunRow) -> bool,
) -> Result<Option<RunRow>, RunError> {
    let Some(journal) = Journal::read(&site.state).await? else { return Ok(None) };
    let newest = journal.find(&new.bundle.workflow.definition.name).await?;
    journal.close().await;
    Ok(newest.filter(is_meant))
}

/// Runs the workflow's checks, shows the steps that are left, and asks. Returns how to end instead of running it.
/// `heading` says what the checks have found.
pub async fn ask_about_cluster(
    site: &Site,
    new: &NewRun,
    question: &str,
    heading: impl FnOnce(&Plan) -> String,
) -> Result<Option<Exit>, RunError> {
    if !is_attended() {
        return Err(RunError::invalid(format!("there is no terminal at which to ask \"{question}\"; add --yes")));
    }
    let is_unfinished = |row: &RunRow| row.ending.is_none() && *row.start.params == new.params;
    let shown = if let Some(row) = earlier_run(site, new, is_unfinished).await? {
        format!("Run {} is unfinished, and goes on where it was.\n", row.short_id())
    } else {
        let plan = DryRun::here(site).plan(new).await;
        if let Some((code, error)) = plan.code.clone().zip(plan.error.clone()) {
            return Ok(Some(Exit::new(code, format!("{error}; nothing was changed"))));
        }
        let steps: String = steps_to_come(new, &plan).iter().map(|words| format!("  - {words}\n")).collect();
        format!("{}\nThis will:\n{steps}", heading(&plan))
    };
    Ok((!confirm(&format!("{shown}\n{question} [y/N] "))).then(declined))
}

/// The description of each step that would act, or may.
pub fn steps_to_come(new: &NewRun, plan: &Plan) -> Vec<String> {
    let is_to_come = |id: &str| {
        let mut planned = plan.steps.iter().filter(|step| step.id.split('[').next() == Some(id));
        planned.any(|step| step.phase == Phase::Main && matches!(step.verdict, Verdict::Run | Verdict::Unknown))
    };
    let steps = new.bundle.workflow.definition.steps.iter().filter(|step| step.id.as_deref().is_some_and(is_to_come));
    steps.filter_map(|step| step.description.clone()).collect()
}
