//! `file.send`: files that no journal, log or command line may hold.

use schemars::JsonSchema;
use serde::Deserialize;

use super::control::{other_machine, plain_program, plain_ssh};
use super::file::off_thread;
use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::FileBundle;
use crate::host::ssh::{Login, Question};
use crate::workflow::{ExitCode, HumanDuration};

pub struct Send;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendWith {
    /// A folder here, with text files of at most 4 MiB in all.
    from: String,
    /// The folder that they go to.
    path: String,
    /// These three are as for `workflow.call`.
    #[serde(default, deserialize_with = "other_machine")]
    node: String,
    #[serde(default = "plain_ssh")]
    ssh: Vec<String>,
    #[serde(default = "plain_program")]
    program: Vec<String>,
}

impl Action for Send {
    const NAME: &'static str = "file.send";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Copies a folder's files to a node over ssh, where only their owner can read them.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(2);
    const PATHS: &'static [&'static str] = &["from", "path"];
    const MACHINES: &'static [&'static str] = &["node"];
    type With = SendWith;
    type Output = ();

    async fn run(SendWith { from, path, node, ssh, program }: SendWith, cx: &Attempt) -> Result<(), Failure> {
        let here = cx.locate(&path)?;
        let file_bundle = off_thread("read", &cx.locate(&from)?, |from| FileBundle::pack(from, path)).await?;
        if node.is_empty() {
            return off_thread("write to", &here, move |folder| file_bundle.unpack(folder)).await;
        }
        cx.check_real("another machine")?;
        let login = Login { ssh: &ssh, node: &node, program: &program };
        login.check().map_err(Failure::permanent)?;
        let (input, attempt_id) = (serde_json::to_vec(&file_bundle).unwrap_or_default(), cx.identity.attempt_id());
        let question = Question {
            arguments: &["receive"],
            input,
            limit: cx.timeout,
            attempt_id,
            cwd: &cx.cwd,
            kept: &cx.environment,
        };
        let answer = login.ask(&*cx.host.processes, question).await;
        let answer =
            answer.map_err(|cause| Failure::new(format!("{node}: {cause}")).named(ExitCode::NODE_UNREACHABLE))?;
        answer.success().map(drop).map_err(|cause| Failure::new(format!("{node} has not taken the files: {cause}")))
    }
}
