//! The commands that nodesaga on another machine gives over ssh. `read` and `receive` take JSON on stdin.

use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::{Context, Exit, Outcome, detach};
use crate::host::FileBundle;
use crate::limits::RENDERED_BYTES_MAX;
use crate::runner::{RunError, operator};
use crate::workflow::HumanDuration;

fn input<T: DeserializeOwned>() -> Result<T, RunError> {
    // Only the place of a fault, since the text may hold a key.
    let unfit = |error: serde_json::Error| {
        RunError::invalid(format!("stdin is not the JSON expected, at column {}", error.column()))
    };
    serde_json::from_reader(io::stdin().lock().take(RENDERED_BYTES_MAX as u64)).map_err(unfit)
}

pub async fn read(action: &str, cx: &Context) -> Outcome {
    cx.print_json(&cx.site(None)?.read(action, input()?).await.map_err(RunError::Refused)?);
    Ok(Exit::SUCCESS)
}

pub fn receive(cx: &Context) -> Outcome {
    let file_bundle: FileBundle = input()?;
    let unpacked = file_bundle.unpack(&cx.host(None)?.files.locate(Path::new(""), &file_bundle.folder));
    unpacked
        .map(|()| Exit::SUCCESS)
        .map_err(|error| RunError::Host(format!("cannot write to {}: {error}", file_bundle.folder)))
}

pub async fn undo(run: &str, wait: HumanDuration, cx: &Context) -> Outcome {
    let (journal, row) = cx.find_run(run).await?;
    journal.close().await;
    detach::start(&cx.site(None)?, wait, cx, async |runner| runner.reopen_for_undo(&row, operator(None).who).await)
        .await
}
