//! `exec`, `shell` and `program.find`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::schema_of_output;
use super::data::parse_json;
use super::last_words::last_words;
use super::{Action, Attempt, IntoOutcome};
use crate::engine::{Failure, Outcome};
use crate::host::{Command, Exit, Stream};
use crate::limits::OUTPUT_BYTES_MAX;
use crate::workflow::HumanDuration;

/// How much of the end of a command's output is looked at for its error.
const LAST_WORDS_BYTES: usize = 8192;
/// How much is kept, to be looked at, of a `stdout` that is too long to be used.
const CUT_STDOUT_BYTES: usize = 4096;

/// A program and its arguments.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(inline)]
pub struct Words(pub Vec<String>);

impl TryFrom<Vec<String>> for Words {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        if words.is_empty() { Err("the list is empty; it begins with the program") } else { Ok(Self(words)) }
    }
}

/// `exec` and `shell` share most keys. `flatten` would lose the lines of errors, hence a macro.
macro_rules! with_command_options {
    (pub struct $name:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* $key: $type,)*
            /// Variables to add to the environment.
            #[serde(default)]
            env: BTreeMap<String, String>,
            cwd: Option<String>,
            #[serde(default = "only_zero")]
            ok_exit_codes: Vec<i64>,
            /// Flush the disks before the outcome is recorded. A command that writes nothing can do without.
            #[serde(default = "crate::workflow::document::yes")]
            sync: bool,
            /// If false, the command is waited for and never ended.
            #[serde(default = "crate::workflow::document::yes")]
            killable: bool,
        }

        impl $name {
            fn split(self) -> ($($type,)* Options) {
                let Self { $($key,)* env, cwd, ok_exit_codes, sync, killable } = self;
                ($($key,)* Options { env, cwd, ok_exit_codes, sync, killable })
            }
        }
    };
}

with_command_options!(
    pub struct ExecWith {
        /// The program and its arguments. No shell reads them.
        command: Words,
    }
);

with_command_options!(
    pub struct ShellWith {
        /// Never a template: pass values in `env`.
        script: String,
        /// End the script at the first command that fails.
        // A run has its defaults stored. Only one of 0.1.0 lacks this key, and its scripts were written to go on.
        #[serde(default)]
        #[schemars(extend("default" = true))]
        stop_on_error: bool,
    }
);

fn only_zero() -> Vec<i64> {
    vec![0]
}

/// These settings say how a command is run, and which of its exit codes count as success.
pub struct Options {
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    ok_exit_codes: Vec<i64>,
    sync: bool,
    killable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { env: BTreeMap::new(), cwd: None, ok_exit_codes: only_zero(), sync: false, killable: true }
    }
}

/// Whether what is left of an attempt with this `with` may be ended.
pub fn is_killable(with: &Value) -> bool {
    with.get("killable").is_none_or(|killable| crate::workflow::document::from_value(killable).unwrap_or(true))
}

#[derive(JsonSchema)]
pub struct Output {
    exit_code: i64,
    /// Without the white space around it.
    stdout: String,
    /// `stdout` parsed, if it is JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
    /// `stdout` was over the limit, so a template that uses it fails.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stdout_cut: bool,
}

/// By hand, since `to_value` would copy `json`, which can take 60 times the memory of its text.
impl From<Output> for Value {
    fn from(Output { exit_code, stdout, json, stdout_cut }: Output) -> Self {
        let always = [("exit_code", exit_code.into()), ("stdout", stdout.into())].into_iter();
        always.chain(json.map(|json| ("json", json))).chain(stdout_cut.then(|| ("stdout_cut", true.into()))).collect()
    }
}

impl IntoOutcome for Output {
    fn schema() -> Value {
        schema_of_output::<Self>()
    }

    fn into_outcome(self) -> Outcome {
        Outcome::Succeeded(self.into())
    }
}

pub struct Exec;

impl Action for Exec {
    const NAME: &'static str = "exec";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Runs a program, with no shell.";
    const PATHS: &'static [&'static str] = &["command", "env", "cwd"];
    const ARGUMENTS: &'static [&'static str] = &["command"];
    type With = ExecWith;
    type Output = Output;

    async fn run(with: ExecWith, cx: &Attempt) -> Result<Output, Failure> {
        let (Words(words), options) = with.split();
        run(words, options, cx).await
    }
}

pub struct Shell;

impl Action for Shell {
    const NAME: &'static str = "shell";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Runs a script with `/bin/sh` or what its `#!` line names, or with Windows PowerShell.";
    const VERBATIM: &'static [&'static str] = &["script"];
    const PATHS: &'static [&'static str] = &["env", "cwd"];
    type With = ShellWith;
    type Output = Output;

    async fn run(with: ShellWith, cx: &Attempt) -> Result<Output, Failure> {
        let (script, stop_on_error, options) = with.split();
        run(cx.host.processes.shell(&script, stop_on_error), options, cx).await
    }
}

/// A check that cannot be started, or is killed, has not said no.
pub async fn is_done(words: Vec<String>, cx: &Attempt) -> Result<bool, Failure> {
    match run(words, Options::default(), cx).await {
        Ok(_) => {
            // What it has found may be the work of an attempt that was killed before its flush.
            cx.owe_flush();
            Ok(true)
        }
        Err(failure) if failure.command_exit_code.is_some() => Ok(false),
        Err(failure) => {
            Err(Failure { message: format!("done_if: {}", failure.message), output: Box::default(), ..failure })
        }
    }
}

pub async fn run(words: Vec<String>, options: Options, cx: &Attempt) -> Result<Output, Failure> {
    cx.check_not_ending()?;
    if !options.killable {
        cx.commit_to_finishing();
    }
    if options.sync {
        cx.owe_flush();
    }
    let command = Command {
        words,
        kept: cx.environment.clone(),
        env: options.env.into_iter().chain(cx.identity.environment()).collect(),
        cwd: options.cwd.map_or_else(|| cx.cwd.clone(), |cwd| cx.cwd.join(cwd)),
        input: Vec::new(),
        attempt_id: cx.identity.attempt_id(),
        outlives_runner: !options.killable,
        may_leave_daemons: false,
    };
    let mut capture = Capture::default();
    let exit = cx.host.processes.run(&command, &mut |stream, piece| capture.take(stream, piece, cx)).await;
    capture.finish(cx);

    let program = command.words.first().map_or("", String::as_str);
    let exit = exit?;
    let (exit_code, command_exit_code) = match exit {
        Exit::Code(code) if options.ok_exit_codes.contains(&code) => return Ok(capture.output(code, cx)),
        Exit::Code(code) => (code, Some(code)),
        Exit::Signal(signal) => (128 + i64::from(signal), None),
    };
    let message = format!("`{program}` {exit}{}", capture.last_words());
    let output = Value::from(capture.output(exit_code, cx)).into();
    Err(Failure { command_exit_code, output, ..Failure::new(message) })
}

/// Masks a command's output for the log and for its error, and keeps `stdout` as it is.
#[derive(Default)]
struct Capture {
    held: [Vec<u8>; 2],
    ends: [Vec<u8>; 2],
    stdout: Vec<u8>,
}

impl Capture {
    fn take(&mut self, stream: Stream, piece: &[u8], cx: &Attempt) {
        if stream == Stream::Stdout {
            self.stdout.extend_from_slice(&piece[..piece.len().min(OUTPUT_BYTES_MAX + 1 - self.stdout.len())]);
        }
        let masked = cx.mask.piece(&mut self.held[stream as usize], piece);
        self.keep(stream, &masked, cx);
    }

    fn finish(&mut self, cx: &Attempt) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let held = std::mem::take(&mut self.held[stream as usize]);
            self.keep(stream, &cx.mask.bytes(&held), cx);
        }
    }

    fn keep(&mut self, stream: Stream, bytes: &[u8], cx: &Attempt) {
        cx.log(bytes);
        let end = &mut self.ends[stream as usize];
        end.extend_from_slice(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]);
        end.drain(..end.len().saturating_sub(LAST_WORDS_BYTES));
    }

    /// The end of stderr, or failing that of stdout.
    fn last_words(&self) -> String {
        let end = self.ends.iter().rev().map(|end| String::from_utf8_lossy(end)).find(|end| !end.trim().is_empty());
        end.map(|end| format!(": {}", last_words(&end))).unwrap_or_default()
    }

    fn output(&self, exit_code: i64, cx: &Attempt) -> Output {
        let stdout_cut = self.stdout.len() > OUTPUT_BYTES_MAX;
        // Masked before it is cut, since half a secret is not recognised.
        let masked = stdout_cut.then(|| cx.mask.bytes(&self.stdout));
        let kept = masked.as_ref().map_or(&self.stdout[..], |masked| &masked[..masked.len().min(CUT_STDOUT_BYTES)]);
        let stdout = String::from_utf8_lossy(kept).trim().to_owned();
        Output { exit_code, json: parse_json(&stdout).filter(|_| !stdout_cut), stdout, stdout_cut }
    }
}

pub struct FindProgram;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindWith {
    /// Programs that would do, best first.
    names: Vec<String>,
    /// Finding none is no error, and gives an empty name.
    #[serde(default)]
    if_present: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Found {
    name: String,
    path: String,
}

impl Action for FindProgram {
    const NAME: &'static str = "program.find";
    const ABOUT: &'static str = "Finds the first of some programs on the PATH.";
    const ONLY_READS: bool = true;
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    type With = FindWith;
    type Output = Found;

    async fn run(FindWith { names, if_present }: FindWith, cx: &Attempt) -> Result<Found, Failure> {
        let found = names
            .iter()
            .find_map(|name| Some(Found { path: cx.host.processes.find(name, &cx.environment)?, name: name.clone() }));
        found
            .or_else(|| if_present.then(Found::default))
            .ok_or_else(|| Failure::unavailable(format!("none of these is on the PATH: {}", names.join(", "))))
    }
}
