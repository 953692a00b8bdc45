//! Runs an action that only reads, outside any run: for a dry run, and for `doctor`.

use serde_json::Value;

use super::Site;
use crate::actions::{self, Attempt, Identity, Progress};
use crate::engine::{Failure, Inputs, Outcome};
use crate::workflow::HumanDuration;

const READ_MAX: HumanDuration = HumanDuration::seconds(20);

impl Site {
    pub async fn read(&self, action: &str, with: Value) -> Result<Value, Failure> {
        self.read_masking(action, with).await.map(|(output, _)| output)
    }

    /// Also says whether the output has been masked.
    pub(super) async fn read_masking(&self, action: &str, with: Value) -> Result<(Value, bool), Failure> {
        if !actions::only_reads(action) {
            return Err(Failure::permanent(format!("`{action}` does more than read")));
        }
        let cx = Attempt { cwd: std::env::current_dir().unwrap_or_default(), ..self.outside_any_run(READ_MAX) };
        match tokio::time::timeout(READ_MAX.0, actions::perform(action, Inputs::of(with), &cx)).await {
            Ok(Outcome::Succeeded(mut output)) => {
                let is_masked = !cx.mask.value(&mut output).is_empty();
                Ok((output, is_masked))
            }
            Ok(Outcome::Failed(failure)) => Err(Failure { message: cx.mask.text(&failure.message), ..failure }),
            _ => Err(Failure::new(format!("no answer in {READ_MAX}"))),
        }
    }

    /// No run has the empty id, so there is no folder for a log to be written to.
    pub(super) fn outside_any_run(&self, timeout: HumanDuration) -> Attempt {
        Attempt {
            host: self.host.clone(),
            state: self.state.clone(),
            config: self.library.config.clone(),
            sessions: self.sessions.clone(),
            identity: Identity { number: 1, ..Identity::default() },
            timeout,
            cwd: Default::default(),
            environment: Default::default(),
            mask: Default::default(),
            is_given_a_secret: false,
            caller: None,
            progress: Progress::default(),
        }
    }
}
