//! `--dry-run`, for each command that starts a run.

use serde_json::Value;

use super::{Context, Exit};
use crate::runner::plan::{Planned, Verdict, plan};
use crate::runner::{NewRun, Site};
use crate::text::{one_line, table};
use crate::workflow::Phase;

pub async fn show(site: &Site, new: NewRun, cx: &Context) -> Exit {
    let plan = plan(site, &new.bundle, new.params).await;
    cx.print(&plan, || {
        format!(
            "A dry run of {}. Nothing has been changed.\n\n{}",
            plan.workflow,
            table(["WOULD", "STEP"], plan.steps.iter().flat_map(rows))
        )
    });
    plan.code
        .zip(plan.error)
        .map_or(Exit::SUCCESS, |(code, error)| Exit::new(code, format!("a real run would fail: {error}")))
}

fn rows(step: &Planned) -> Vec<[String; 2]> {
    let verdict = match step.verdict {
        Verdict::Read => "read",
        Verdict::Run => "run",
        Verdict::Skip => "skip",
        Verdict::Unknown => "unknown",
        Verdict::Fail => "fail",
    };
    let finally = if step.phase == Phase::Finally { " (finally)" } else { "" };
    let keys = step.with.as_object().into_iter().flatten().map(|(key, value)| format!(" {key}={}", plain(value)));
    let line = format!("{}{finally}: {}{}", step.id, step.action, keys.collect::<String>());
    std::iter::once([verdict.to_owned(), line])
        .chain(step.note.iter().map(|note| [String::new(), format!("  {note}")]))
        .collect()
}

/// Not JSON, which would double every backslash of a Windows path.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) if text.is_empty() || text.contains([' ', ',', '\n']) => {
            format!("'{}'", one_line(text.trim_end()))
        }
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => format!(
            "{{{}}}",
            entries.iter().map(|(key, value)| format!("{key}: {}", plain(value))).collect::<Vec<_>>().join(", ")
        ),
        scalar => scalar.to_string(),
    }
}
