//! The status of runs, for people.

use super::RunStatus;
use crate::engine::State;
use crate::text::{duration, one_line, table};
use crate::workflow::Phase;

const ITEMS_SHOWN_MAX: u32 = 10;

/// `program` is what precedes a subcommand, for the command to type next.
pub fn run_page(status: &RunStatus, program: &str) -> String {
    let mut facts = vec![
        ("Run", format!("{} ({})", status.short_id, status.id)),
        ("Workflow", format!("{} on {}", status.workflow, status.host)),
        ("State", state_and_code(status)),
        ("Started", status.started.to_seconds()),
    ];
    facts.extend(status.started_by.as_ref().map(|origin| ("By", origin.to_string())));
    facts.extend(status.started_by.as_ref().and_then(|origin| Some(("Digest", origin.digest.clone()?))));
    facts.extend(status.ended.map(|ended| ("Took", duration(ended.ms_since(status.started)))));
    facts.extend(status.parent.map(|parent| ("Caller", parent.to_string())));
    facts.extend(status.progress.as_ref().map(|child| ("Progress", format!("{}: {}", child.step, child.list))));
    facts.extend(status.waiting_on.clone().map(|what| ("Waiting", what)));
    facts.extend(status.error.clone().map(|error| ("Error", error)));
    let mut page: String =
        facts.iter().map(|(name, value)| format!("{:10}{}\n", format!("{name}:"), one_line(value))).collect();

    // Of a long list, only the items that need a look.
    let mut is_long = false;
    let shown = status.steps.iter().flatten().filter(|step| {
        let is_item = step.id.contains('[');
        is_long = step.items.map_or(is_long && is_item, |[_, total]| total > ITEMS_SHOWN_MAX);
        !(is_long && is_item && matches!(step.state, State::Pending | State::Succeeded | State::Skipped))
    });
    let rows = shown.map(|step| {
        let name = match step.phase {
            Phase::Main => step.id.clone(),
            Phase::Undo if step.id.contains(".undo") => step.id.clone(),
            Phase::Undo => format!("{} (undo)", step.id),
            Phase::Finally => format!("{} (finally)", step.id),
        };
        let attempts = if step.attempts == 0 { String::new() } else { step.attempts.to_string() };
        let note = step.waiting_on.as_ref().map(|what| format!("waiting on {what}")).or_else(|| step.error.clone());
        let note = step.to_be_skipped.then(|| "to be skipped".to_owned()).or(note);
        let note = note.or_else(|| step.progress.map(|progress| progress.to_string()));
        [
            name,
            step.state.as_str().to_owned(),
            attempts,
            step.duration_ms.map(duration).unwrap_or_default(),
            note.unwrap_or_default(),
        ]
    });
    page += "\n";
    page += &table(["STEP", "STATE", "ATTEMPTS", "TOOK", "NOTE"], rows);
    if !status.last_output.is_empty() {
        page += "\nLast output of the failed step:\n";
        page.extend(status.last_output.iter().map(|line| format!("  {}\n", one_line(line))));
    }
    if let Some(next) = status.next_move(program) {
        page += &format!("\nNext: {next}\n");
    }
    page
}

pub fn run_list(runs: &[RunStatus]) -> String {
    let rows = runs.iter().map(|run| {
        let took = run.ended.map(|ended| duration(ended.ms_since(run.started))).unwrap_or_default();
        let workflow = if run.parent.is_some() { format!("{} (called)", run.workflow) } else { run.workflow.clone() };
        let by = run.started_by.as_ref().map(ToString::to_string).unwrap_or_default();
        [run.short_id.clone(), workflow, run.started.to_seconds(), took, state_and_code(run), by]
    });
    table(["RUN", "WORKFLOW", "STARTED", "TOOK", "STATE", "BY"], rows)
}

fn state_and_code(status: &RunStatus) -> String {
    match (status.exit_code, &status.exit_name) {
        (Some(number @ 1..), Some(name)) => format!("{} ({number} {name})", status.state.as_str()),
        _ => status.state.as_str().to_owned(),
    }
}
