//! `http.wait`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Action, Attempt};
use crate::engine::Failure;
use crate::workflow::Span;
use crate::workflow::definition::AfterReboot;

/// Keeps `interval: 0s` from flooding the server.
const INTERVAL_MIN: Span = Span::from_millis(10);

pub struct Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitWith {
    url: String,
    #[serde(default = "default_interval")]
    interval: Span,
    #[serde(default = "default_request_timeout")]
    request_timeout: Span,
    /// How long it has to keep answering, since a process in a crash loop may answer between crashes.
    #[serde(default)]
    stable_for: Span,
}

fn default_interval() -> Span {
    super::attempt::LOOK_INTERVAL
}

fn default_request_timeout() -> Span {
    Span::seconds(10)
}

#[derive(Serialize, JsonSchema)]
pub struct Answer {
    status: u16,
}

impl Action for Wait {
    const NAME: &'static str = "http.wait";
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = WaitWith;
    type Output = Answer;

    async fn run(with: WaitWith, cx: &Attempt) -> Result<Answer, Failure> {
        let mut healthy_since = None;
        cx.waiting_on(format!("{}: no answer yet", with.url));
        loop {
            let probed = cx.host.network.probe(&with.url, with.request_timeout.0).await;
            if !matches!(probed, Ok(200..300)) {
                healthy_since = None;
            }
            let state = match probed {
                Ok(status @ 200..300)
                    if healthy_since.get_or_insert_with(Instant::now).elapsed() >= with.stable_for.0 =>
                {
                    return Ok(Answer { status });
                }
                Ok(200..300) => format!("it answers, but has not yet for {}", with.stable_for),
                Ok(status) => format!("status {status}"),
                Err(failure) if failure.permanent => return Err(failure),
                Err(failure) => failure.message,
            };
            cx.waiting_on(format!("{}: {state}", with.url));
            sleep(with.interval.max(INTERVAL_MIN).0).await;
        }
    }
}
