//! What running a command has in common on every OS.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdout};
use uuid::Uuid;

use super::{Command, Environment, Exit, Processes, Sink, Stream};
use crate::engine::Failure;
use crate::limits::ERROR_CHARS_MAX;

pub const ATTEMPT_VARIABLE: &str = "NODESAGA_ATTEMPT_ID";
/// Most commands print little, and a large allocation makes the allocator tidy its whole heap.
const FIRST_CHUNK_BYTES: usize = 512;
const CHUNK_BYTES: usize = 32 * 1024;
/// After its tree has ended, only a process outside it can still hold a command's pipes open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

pub fn prepare(command: &Command) -> io::Result<tokio::process::Command> {
    let (program, arguments) = command.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut prepared = tokio::process::Command::new(program);
    for (name, value) in command.kept.changes() {
        match value {
            Some(value) => prepared.env(name, value),
            None => prepared.env_remove(name),
        };
    }
    prepared.args(arguments).envs(&command.env).env(ATTEMPT_VARIABLE, &command.attempt_id).current_dir(&command.cwd);
    prepared.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(!command.outlives_runner);
    Ok(prepared)
}

/// Puts the command's input into a file that has no name, for it to read.
pub fn input_in(mut file: File, command: &Command) -> io::Result<Stdio> {
    if !command.input.is_empty() {
        file.write_all(&command.input).and_then(|()| file.rewind())?;
    }
    Ok(file.into())
}

pub fn cannot_start(command: &Command, error: &io::Error) -> Failure {
    let program = command.words.first().map_or("", String::as_str);
    let cause = match error.kind() {
        _ if !command.cwd.is_dir() => format!("there is no folder {}", command.cwd.display()),
        io::ErrorKind::NotFound if program.contains(' ') && !Path::new(program).is_absolute() => {
            "no such program; `command` is a list of words, and a pipeline needs the `shell` action".to_owned()
        }
        io::ErrorKind::NotFound => "no such program; install it, or give its full path".to_owned(),
        _ => error.to_string(),
    };
    let permanent =
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput);
    Failure { permanent, ..Failure::new(format!("cannot run `{program}`: {cause}")).before_acting() }
}

/// A full path is found as it is.
pub fn search_path(program: &str, kept: &Environment, is_program: impl Fn(&Path) -> bool) -> Option<String> {
    let folders = kept.get("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| is_program(path));
    found?.into_os_string().into_string().ok()
}

/// One of a command's two output pipes.
pub struct Pipe<R> {
    pub reader: Option<R>,
    chunk: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Pipe<R> {
    fn new(reader: Option<R>) -> Self {
        Self { reader, chunk: Vec::with_capacity(FIRST_CHUNK_BYTES) }
    }

    /// `None` once the pipe has ended.
    async fn next(&mut self) -> Option<&[u8]> {
        let has_printed = !self.chunk.is_empty();
        self.chunk.clear();
        self.chunk.reserve(if has_printed { CHUNK_BYTES } else { 0 });
        if !matches!(self.reader.as_mut()?.read_buf(&mut self.chunk).await, Ok(1..)) {
            self.reader = None;
        }
        Some(&self.chunk)
    }
}

/// Reads a running command's stdout and stderr, and hands them on as they come.
pub struct Output {
    pub stdout: Pipe<ChildStdout>,
    pub stderr: Pipe<ChildStderr>,
}

impl Output {
    pub fn of(child: &mut Child) -> Self {
        Self { stdout: Pipe::new(child.stdout.take()), stderr: Pipe::new(child.stderr.take()) }
    }

    /// Does not wait for the pipes to end, since a daemon may have them.
    pub async fn pump_until_exit(&mut self, child: &mut Child, sink: Sink<'_>) -> Result<ExitStatus, Failure> {
        let status = tokio::select! {
            status = child.wait() => status,
            () = self.pump(sink) => child.wait().await,
        };
        status.map_err(|error| Failure::new(format!("lost track of the command: {error}")))
    }

    pub async fn pump_rest(&mut self, sink: Sink<'_>) {
        tokio::time::timeout(LAST_OUTPUT_WAIT, self.pump(sink)).await.ok();
    }

    async fn pump(&mut self, sink: Sink<'_>) {
        loop {
            tokio::select! {
                biased;
                Some(chunk) = self.stdout.next() => sink(Stream::Stdout, chunk),
                Some(chunk) = self.stderr.next() => sink(Stream::Stderr, chunk),
                else => return,
            }
        }
    }
}

/// What one of the OS's own tools has said.
pub struct Answer {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Answer {
    pub fn into_stdout(self, tool: &str, arguments: &[&str]) -> Result<String, Failure> {
        let last_words = if self.stderr.is_empty() { &self.stdout } else { &self.stderr };
        let cause = match self.exit {
            Exit::Code(0) => return Ok(self.stdout),
            Exit::Code(_) if !last_words.is_empty() => last_words.replace(['\r', '\n'], " "),
            exit => format!("it {exit}"),
        };
        Err(Failure::new(format!("{tool} {}: {cause}", arguments.join(" "))))
    }
}

/// Runs a tool whose answer is short.
pub async fn ask(processes: &dyn Processes, program: &str, arguments: &[&str], cwd: &Path) -> Result<Answer, Failure> {
    let command = Command {
        words: [program].iter().chain(arguments).map(|&word| word.to_owned()).collect(),
        kept: Environment::default(),
        env: BTreeMap::new(),
        cwd: cwd.to_owned(),
        input: Vec::new(),
        attempt_id: Uuid::now_v7().to_string(),
        outlives_runner: false,
        may_leave_daemons: false,
    };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut keep = |stream, bytes: &[u8]| {
        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
        kept.extend(bytes.iter().take(ERROR_CHARS_MAX.saturating_sub(kept.len())));
    };
    let exit = processes.run(&command, &mut keep).await.map_err(Failure::after_acting)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Ok(Answer { exit, stdout: text(&stdout), stderr: text(&stderr) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_gives_no_reason_is_told_by_how_it_ended() {
        let message = |exit, stdout: &str| {
            Answer { exit, stdout: stdout.to_owned(), stderr: String::new() }
                .into_stdout("t", &["a"])
                .unwrap_err()
                .message
        };
        assert_eq!(message(Exit::Code(1), "no\nunit"), "t a: no unit");
        assert_eq!(message(Exit::Code(1), ""), "t a: it exited with 1");
        assert_eq!(message(Exit::Signal(9), "half an answer"), "t a: it was killed by signal 9");
    }
}
