//! Asks nodesaga on another machine, through the system's ssh client.
//!
//! ssh hands its words to a shell that may be sh, cmd.exe or PowerShell. So no word that is sent
//! means anything to any of them, and parameters travel in base64.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::actions::{Attempt, CallWith};
use crate::engine::{Ending, Failure, Verdict};
use crate::host::{Command, Exit, Stream};
use crate::limits::{ERROR_CHARS_MAX, RENDERED_BYTES_MAX};
use crate::workflow::{ExitCode, Object, Span};

/// ssh takes the first value of an option, so these outrank its configuration files, but not the caller's words.
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];
/// `cancel` goes on with a run that has no runner, which may take long, and need not be waited for.
const ANSWER_MAX: Span = Span::minutes(2);
const SSH_FAILED: i64 = 255;

/// Why a question has had no answer.
pub enum Lost {
    /// It may pass.
    Away(String),
    Refused(String),
}

impl Lost {
    pub fn with_advice(self) -> String {
        match self {
            Self::Away(cause) => format!("{cause}. ssh has to log in without asking, and to know the host's key"),
            Self::Refused(cause) => format!("{cause}. This version of nodesaga has to be installed there"),
        }
    }
}

/// The part of a run's status that its caller needs.
#[derive(Clone, Deserialize)]
pub struct Remote {
    pub id: Uuid,
    pub short_id: String,
    state: String,
    exit_code: Option<u8>,
    exit_name: Option<String>,
    error: Option<String>,
    outputs: Object,
    waiting_on: Option<String>,
    #[serde(default)]
    steps: Vec<RemoteStep>,
}

#[derive(Clone, Deserialize)]
struct RemoteStep {
    id: String,
    state: String,
}

impl Remote {
    pub fn ending(&self) -> Option<Ending> {
        let state: Verdict = serde_json::from_value(self.state.clone().into()).ok()?;
        let code = ExitCode { number: self.exit_code?, name: self.exit_name.clone()?.into() };
        Some(Ending { state, code, error: self.error.clone(), outputs: self.outputs.clone() })
    }

    pub fn doing(&self) -> String {
        let step = self.steps.iter().find(|step| step.state == "running").map(|step| format!("step {}", step.id));
        self.waiting_on.clone().or(step).unwrap_or_else(|| self.state.clone())
    }
}

pub struct Link<'a> {
    with: &'a CallWith,
    cx: &'a Attempt,
}

struct Answer {
    code: i64,
    stdout: String,
    last_words: String,
}

impl Answer {
    /// A login script may print before nodesaga does.
    fn json<T: DeserializeOwned>(&self) -> Result<T, Lost> {
        let starts =
            self.stdout.match_indices(['{', '[']).filter(|&(at, _)| at == 0 || self.stdout[..at].ends_with('\n'));
        let mut parsed = starts
            .filter_map(|(at, _)| serde_json::Deserializer::from_str(&self.stdout[at..]).into_iter().next()?.ok());
        parsed.next().ok_or_else(|| Lost::Away(format!("the answer is no status: {:.200}", self.stdout.trim())))
    }

    fn lost(&self) -> Lost {
        let cause = format!("exit code {}: {}", self.code, self.last_words);
        // What a shell gives for a missing program, and nodesaga for bad usage or a journal that it cannot read.
        if [2, 126, 127, 244, 9009].contains(&self.code) { Lost::Refused(cause) } else { Lost::Away(cause) }
    }
}

impl<'a> Link<'a> {
    pub fn new(with: &'a CallWith, cx: &'a Attempt) -> Result<Self, Failure> {
        cx.check_real("another machine")?;
        let is_of = |word: &str, also: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        let fault = if !is_of(&with.node, "._-@:%[]/") || with.node.starts_with('-') {
            format!("node: `{}` is not a host for ssh", with.node)
        } else if !is_of(&with.workflow, "._-")
            || with.workflow.starts_with('-')
            || super::library::is_path(&with.workflow)
        {
            format!("workflow: a node is given the name of a workflow that it has, not `{}`", with.workflow)
        } else if with.ssh.is_empty() || with.program.is_empty() {
            "`ssh` and `program` each begin with a program".to_owned()
        } else if let Some(word) = with.program.iter().find(|word| !is_of(word, r"._-+=:/\")) {
            format!("program: `{word}` would mean something to the node's shell; use words without spaces or quotes")
        } else {
            return Ok(Self { with, cx });
        };
        Err(Failure::permanent(fault).before_acting())
    }

    pub async fn find(&self, key: &str) -> Result<Option<Remote>, Lost> {
        let answer = self.ask(&["status", "--key", key]).await?;
        if answer.code == 0 { Ok(answer.json::<Vec<Remote>>()?.pop()) } else { Err(answer.lost()) }
    }

    /// Starts the run, or resumes it if it has no runner, and waits a while for it. The node may refuse to.
    pub async fn run(&self, key: &str, params: &str, wait: Span) -> Result<Result<Remote, Failure>, Lost> {
        let (wait, workflow, span) = (wait.to_string(), &self.with.workflow, &self.cx.identity.traceparent);
        let words = [
            "run",
            workflow,
            "--key",
            key,
            "--params-base64",
            params,
            "--traceparent",
            span,
            "--detach",
            "--wait",
            &wait,
        ];
        let answer = self.ask(&words).await?;
        let refusal =
            [ExitCode::INVALID, ExitCode::BUSY].into_iter().find(|code| i64::from(code.number) == answer.code);
        match refusal {
            Some(code) => {
                Ok(Err(Failure::permanent(format!("{} refuses: {}", self.with.node, answer.last_words)).named(code)))
            }
            None if answer.code == 0 => answer.json().map(Ok),
            None => Err(answer.lost()),
        }
    }

    /// Whatever nodesaga answers, the run has heard or has ended. Its status says which.
    pub async fn cancel(&self, id: Uuid, reason: &str, no_undo: bool) -> Result<(), Lost> {
        let id = id.to_string();
        let words: Vec<&str> =
            ["cancel", &id, "--reason", reason].into_iter().chain(no_undo.then_some("--no-undo")).collect();
        self.ask(&words).await.map(drop)
    }

    async fn ask(&self, arguments: &[&str]) -> Result<Answer, Lost> {
        let CallWith { ssh, node, program, .. } = self.with;
        let mut words = ssh.clone();
        words.extend(OPTIONS.iter().flat_map(|option| ["-o", option]).chain(["-T", "--", node]).map(str::to_owned));
        words.extend(
            program
                .iter()
                .map(String::as_str)
                .chain(["-q", "-o", "json"])
                .chain(arguments.iter().copied())
                .map(str::to_owned),
        );
        let attempt_id = self.cx.identity.attempt_id();
        let command = Command {
            words,
            env: BTreeMap::new(),
            cwd: self.cx.cwd.clone(),
            attempt_id,
            outlives_runner: false,
            may_leave_daemons: true,
        };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let mut keep = |stream, bytes: &[u8]| {
            let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
            kept.extend(bytes.iter().take(RENDERED_BYTES_MAX.saturating_sub(kept.len())));
        };
        let exit = tokio::time::timeout(ANSWER_MAX.0, self.cx.host.processes.run(&command, &mut keep)).await;
        let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(ERROR_CHARS_MAX / 2)..]).into_owned();
        let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last_words = lines[lines.len().saturating_sub(2)..].join(" ");
        match exit {
            Ok(Ok(Exit::Code(code))) if code != SSH_FAILED => {
                Ok(Answer { code, stdout: String::from_utf8_lossy(&stdout).into_owned(), last_words })
            }
            Ok(Ok(_)) if last_words.is_empty() => Err(Lost::Away("the connection was lost".to_owned())),
            Ok(Ok(_)) => Err(Lost::Away(last_words.trim_end_matches('.').to_owned())),
            Ok(Err(failure)) => Err(Lost::Away(failure.message)),
            Err(_) => Err(Lost::Away(format!("no answer in {ANSWER_MAX}"))),
        }
    }
}
