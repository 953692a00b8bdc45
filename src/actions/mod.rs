//! What a step can do. A new action is one type, and one line in [`ACTIONS`].

mod attempt;
mod catalog;
mod command;
mod control;
mod data;
mod etcd;
mod fetch;
mod file;
pub mod forecast;
mod gce;
mod hns;
mod http;
pub mod inspect;
pub mod kubeclusterconfig;
mod kubernetes;
mod last_words;
mod log;
mod machine;
mod maintenance;
mod mask;
mod node;
#[cfg(test)]
mod reference;
mod rollout;
mod schema;
mod send;
mod service;
mod snapshots;
mod windows;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use attempt::{Attempt, Caller, Identity, Progress};
pub use catalog::{Actions, needs_the_node, only_reads, pass_guards, perform};
pub use command::is_killable;
pub use control::{CallWith, Via, request_reboot};
pub use log::WAITING_PREFIX;
pub use mask::Mask;
pub use node::wait::await_startup;
pub use schema::workflow_schema;

use crate::engine::{Failure, Outcome};
use crate::workflow::definition::AfterReboot;
use crate::workflow::{ActionKind, HumanDuration};
use catalog::Listing;

const ACTIONS: &[Listing] = &[
    Listing::of::<command::Exec>(),
    Listing::of::<command::Shell>(),
    Listing::of::<command::FindProgram>(),
    Listing::of::<data::Set>(),
    Listing::of::<data::Assert>(),
    Listing::of::<data::ResolvePace>(),
    Listing::of::<control::Sleep>(),
    Listing::of::<control::Approve>(),
    Listing::of::<control::Reboot>(),
    Listing::of::<control::Call>(),
    Listing::of::<http::Wait>(),
    Listing::of::<http::Request>(),
    Listing::of::<http::Get>(),
    Listing::of::<file::Read>(),
    Listing::of::<file::Write>(),
    Listing::of::<file::Copy>(),
    Listing::of::<fetch::Fetch>(),
    Listing::of::<send::Send>(),
    Listing::of::<file::Remove>(),
    Listing::of::<service::Start>(),
    Listing::of::<service::Stop>(),
    Listing::of::<service::Restart>(),
    Listing::of::<service::Enable>(),
    Listing::of::<service::Disable>(),
    Listing::of::<service::Wait>(),
    Listing::of::<service::Find>(),
    Listing::of::<machine::HostFacts>(),
    Listing::of::<inspect::Inspect>(),
    Listing::of::<machine::AddOnBoot>(),
    Listing::of::<machine::RemoveOnBoot>(),
    Listing::of::<node::FindLayout>(),
    Listing::of::<node::wait::Wait>(),
    Listing::of::<node::runtime::Version>(),
    Listing::of::<node::FindRemains>(),
    Listing::of::<node::kubeadm::BackUp>(),
    Listing::of::<node::kubeadm::Repair>(),
    Listing::of::<node::Scrub>(),
    Listing::of::<snapshots::Sqlite>(),
    Listing::of::<kubernetes::read::Connect>(),
    Listing::of::<kubernetes::read::Get>(),
    Listing::of::<kubernetes::objects::Apply>(),
    Listing::of::<kubernetes::objects::Delete>(),
    Listing::of::<kubernetes::objects::WaitForApi>(),
    Listing::of::<kubernetes::read::OneNode>(),
    Listing::of::<kubernetes::read::Nodes>(),
    Listing::of::<kubernetes::read::ControlPlanePods>(),
    Listing::of::<kubernetes::node::Cordon>(),
    Listing::of::<kubernetes::node::Uncordon>(),
    Listing::of::<kubernetes::node::Label>(),
    Listing::of::<kubernetes::node::Annotate>(),
    Listing::of::<kubernetes::node::Taint>(),
    Listing::of::<kubernetes::node::Delete>(),
    Listing::of::<kubernetes::node::Wait>(),
    Listing::of::<kubernetes::gate::Lease>(),
    Listing::of::<kubernetes::gate::Check>(),
    Listing::of::<kubernetes::gate::Release>(),
    Listing::of::<kubernetes::pods::PlanDrain>(),
    Listing::of::<kubernetes::pods::Drain>(),
    Listing::of::<kubernetes::pods::CheckDrained>(),
    Listing::of::<kubernetes::pods::WaitForVolumes>(),
    Listing::of::<kubernetes::upgrade::PlanUpgrade>(),
    Listing::of::<kubernetes::upgrade::Versions>(),
    Listing::of::<kubernetes::upgrade::CheckBudgets>(),
    Listing::of::<kubernetes::publication::ResolveVersion>(),
    Listing::of::<rollout::Preflight>(),
    Listing::of::<rollout::Down>(),
    Listing::of::<rollout::CheckEtcd>(),
    Listing::of::<rollout::Plan>(),
    Listing::of::<rollout::Report>(),
    Listing::of::<maintenance::Assess>(),
    Listing::of::<maintenance::Mark>(),
    Listing::of::<maintenance::Unmark>(),
    Listing::of::<maintenance::TakeOut>(),
    Listing::of::<maintenance::Check>(),
    Listing::of::<maintenance::Prove>(),
    Listing::of::<maintenance::PutBack>(),
    Listing::of::<maintenance::Settle>(),
    Listing::of::<maintenance::LeaveDown>(),
    Listing::of::<etcd::find::Find>(),
    Listing::of::<etcd::Health>(),
    Listing::of::<etcd::CheckRemoval>(),
    Listing::of::<etcd::Snapshot>(),
    Listing::of::<etcd::change::MoveLeader>(),
    Listing::of::<etcd::change::Remove>(),
    Listing::of::<etcd::change::WaitForRemoval>(),
    Listing::of::<etcd::change::AddLearner>(),
    Listing::of::<etcd::change::Promote>(),
    Listing::of::<gce::survey::Survey>(),
    Listing::of::<gce::draft::Draft>(),
    Listing::of::<gce::DeleteInstance>(),
    Listing::of::<gce::Create>(),
    Listing::of::<gce::SetTemplate>(),
    Listing::of::<gce::Recreate>(),
    Listing::of::<gce::DeleteTemplates>(),
    Listing::of::<node::windows::FindLayout>(),
    Listing::of::<kubeclusterconfig::Read>(),
    Listing::of::<windows::Register>(),
    Listing::of::<windows::Unregister>(),
    Listing::of::<windows::ProcessOfService>(),
    Listing::of::<windows::Kill>(),
    Listing::of::<windows::WaitForProcess>(),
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
    /// For the reference, and for editors.
    const ABOUT: &'static str;
    const TIMEOUT: HumanDuration = HumanDuration::minutes(10);
    const AFTER_REBOOT: AfterReboot = AfterReboot::Keep;
    const KIND: ActionKind = ActionKind::Ordinary;
    /// It changes nothing and waits for nothing, so a dry run runs it, and it can be a guard.
    const ONLY_READS: bool = false;
    /// It runs a program or uses the network, and so may fail on a machine that is still coming up. The others go on at
    /// once after a boot, which lets a workflow repair what keeps the node down.
    const NEEDS_THE_NODE: bool = false;
    /// What it waits for goes on without the runner, so a crash does not wind its timeout back.
    const KEEPS_DEADLINE: bool = false;
    /// People mend what it has read, so a retry reads again.
    const GOES_STALE: bool = false;
    /// Keys of `with` that are never templates.
    const VERBATIM: &'static [&'static str] = &[];
    /// Keys of `with` that are expressions.
    const EXPRESSIONS: &'static [&'static str] = &[];
    /// Keys of `with` that have the paths of what it changes, or hands on to a step that may.
    const PATHS: &'static [&'static str] = &[];
    /// Keys of `with` that name the machine to act on.
    const MACHINES: &'static [&'static str] = &[];
    /// Keys of `with` that become a command's arguments, and so may have no secret.
    const ARGUMENTS: &'static [&'static str] = &[];

    type With: DeserializeOwned + JsonSchema;
    type Output: IntoOutcome;

    /// Reaches the world through `cx` alone. May be dropped at any await.
    async fn run(with: Self::With, cx: &Attempt) -> Result<Self::Output, Failure>;
}

/// The `with` of an action that takes nothing.
#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoKeys {}

#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    /// False if it was so already.
    changed: bool,
}

impl From<bool> for Changed {
    fn from(changed: bool) -> Self {
        Self { changed }
    }
}

/// Most actions end with data. Those that belong to the engine name their outcome themselves.
trait IntoOutcome {
    fn schema() -> serde_json::Value {
        serde_json::Value::Null
    }

    fn into_outcome(self) -> Outcome;
}

impl<T: Serialize + JsonSchema> IntoOutcome for T {
    fn schema() -> serde_json::Value {
        catalog::schema_of_output::<T>()
    }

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
