//! What a step can do. A new action is one type, and one line in [`ACTIONS`].

mod attempt;
mod catalog;
mod command;
mod control;
mod data;
mod file;
mod hns;
mod http;
mod kubeclusterconfig;
mod kubernetes;
mod log;
mod mask;
mod schema;
mod service;
mod windows;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use attempt::{Attempt, Caller, Identity, Progress};
pub use catalog::{Actions, only_reads, perform};
pub use command::is_killable;
pub use control::{CallWith, request_reboot};
pub use log::WAITING_PREFIX;
pub use mask::Mask;
pub use schema::workflow_schema;

use crate::engine::{Failure, Outcome};
use crate::workflow::definition::AfterReboot;
use crate::workflow::{ActionKind, Span};
use catalog::Listing;

const ACTIONS: &[Listing] = &[
    Listing::of::<command::Exec>(),
    Listing::of::<command::Shell>(),
    Listing::of::<command::FindProgram>(),
    Listing::of::<data::Set>(),
    Listing::of::<data::Assert>(),
    Listing::of::<control::Sleep>(),
    Listing::of::<control::Approve>(),
    Listing::of::<control::Reboot>(),
    Listing::of::<control::Call>(),
    Listing::of::<http::Wait>(),
    Listing::of::<http::Request>(),
    Listing::of::<file::Read>(),
    Listing::of::<file::Write>(),
    Listing::of::<file::Copy>(),
    Listing::of::<file::Fetch>(),
    Listing::of::<file::Remove>(),
    Listing::of::<service::Start>(),
    Listing::of::<service::Stop>(),
    Listing::of::<service::Restart>(),
    Listing::of::<service::Enable>(),
    Listing::of::<service::Disable>(),
    Listing::of::<service::Wait>(),
    Listing::of::<kubernetes::Get>(),
    Listing::of::<kubeclusterconfig::Read>(),
    Listing::of::<windows::Register>(),
    Listing::of::<windows::Unregister>(),
    Listing::of::<windows::Kill>(),
    Listing::of::<windows::WaitForDhcpIpv6>(),
    Listing::of::<hns::Networks>(),
    Listing::of::<hns::RemovePolicyLists>(),
    Listing::of::<hns::RemoveEndpoints>(),
    Listing::of::<hns::RemoveNetwork>(),
    Listing::of::<hns::CreateNetwork>(),
    Listing::of::<hns::WaitForNetwork>(),
    Listing::of::<hns::WaitForPortPools>(),
];

trait Action: 'static {
    const NAME: &'static str;
    const TIMEOUT: Span = Span::minutes(10);
    const AFTER_REBOOT: AfterReboot = AfterReboot::Keep;
    const KIND: ActionKind = ActionKind::Ordinary;
    /// It changes nothing and waits for nothing, so a dry run runs it.
    const ONLY_READS: bool = false;
    /// Keys of `with` that are never templates.
    const VERBATIM: &'static [&'static str] = &[];
    /// Keys of `with` that are expressions.
    const EXPRESSIONS: &'static [&'static str] = &[];

    type With: DeserializeOwned + JsonSchema;
    type Output: IntoOutcome;

    /// Reaches the world through `cx` alone. May be dropped at any await.
    async fn run(with: Self::With, cx: &Attempt) -> Result<Self::Output, Failure>;
}

/// The `with` of an action that takes nothing.
#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoKeys {}

/// Most actions end with data. Those that belong to the engine name their outcome themselves.
trait IntoOutcome {
    fn into_outcome(self) -> Outcome;
}

impl<T: Serialize + JsonSchema> IntoOutcome for T {
    fn into_outcome(self) -> Outcome {
        match serde_json::to_value(self) {
            Ok(output) => Outcome::Succeeded(output),
            Err(error) => Outcome::Failed(Failure::permanent(format!("the output cannot be stored: {error}"))),
        }
    }
}

impl IntoOutcome for Outcome {
    fn into_outcome(self) -> Outcome {
        self
    }
}
