//! How the process ends. Every exit code is chosen here.

use std::io::Write;
use std::path::PathBuf;

use tracing::{error, info, warn};

use super::Outcome;
use super::context::Context;
use crate::engine::{Ending, Parked, Verdict};
use crate::host::StopSignal;
use crate::host::ssh::EXIT_CODE_LINE;
use crate::report::{RunStatus, result_line};
use crate::runner::{Driven, RunError, Site, Stopped};
use crate::workflow::ExitCode;

/// A subcommand ends with this, which gives the process its exit code and the user a last message.
pub struct Exit {
    pub code: ExitCode,
    message: Option<String>,
    /// The command to type next.
    next: Option<String>,
}

impl Exit {
    pub const SUCCESS: Self = Self { code: ExitCode::SUCCESS, message: None, next: None };

    pub fn new(code: ExitCode, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()), next: None }
    }

    /// For a command that has printed why.
    pub fn already_told(code: ExitCode) -> Self {
        Self { code, ..Self::SUCCESS }
    }

    fn of(driven: &Driven, status: &RunStatus, program: &str) -> Self {
        let id = &status.short_id;
        let next = status.next_move(program);
        let waiting =
            status.waiting_on.as_ref().map_or_else(|| "is paused".to_owned(), |what| format!("waits at {what}"));
        match (&driven.unrecorded, &driven.stopped) {
            (Some(error), _) => {
                Self::new(ExitCode::JOURNAL_ERROR, format!("run {id} was not recorded to its end: {error}"))
            }
            (_, Stopped::Ended(ending)) => Self { next, ..ending.into() },
            (_, Stopped::Parked(Parked::Reboot, _)) => {
                Self::new(ExitCode::REBOOT_PENDING, format!("run {id} goes on after the reboot"))
            }
            (_, Stopped::Parked(Parked::Person, _)) => {
                Self { next, ..Self::new(ExitCode::NOT_FINISHED, format!("run {id} {waiting}")) }
            }
            (_, Stopped::Signalled(signal)) => {
                Self { next, ..Self::new(signal_code(*signal), format!("run {id} is {}", status.state.as_str())) }
            }
        }
    }

    /// Prints where one run has got to, and ends as it did.
    pub fn report(driven: &Driven, site: &Site, cx: &Context) -> Self {
        let status = status_of(driven, site);
        cx.print(&status, || summary(&status));
        Self::of(driven, &status, &cx.program())
    }

    /// Prints where several runs have got to, and returns how each ended.
    pub fn report_all(results: Vec<Result<Driven, RunError>>, site: &Site, cx: &Context) -> Vec<Self> {
        let mut statuses = Vec::new();
        let mut exit_of = |driven: Driven| {
            let status = statuses.push_mut(status_of(&driven, site));
            Self::of(&driven, status, &cx.program())
        };
        let exits = results.into_iter().map(|result| result.map_or_else(Self::from, &mut exit_of)).collect();
        cx.print(&statuses, || statuses.iter().map(summary).collect());
        exits
    }

    /// The first that is no success. The others are only told.
    pub fn first_of(exits: Vec<Self>) -> Self {
        let mut unsuccessful = exits.into_iter().filter(|exit| exit.code != ExitCode::SUCCESS);
        let first = unsuccessful.next().unwrap_or(Self::SUCCESS);
        unsuccessful.for_each(|other| other.tell());
        first
    }

    pub fn tell(&self) {
        let is_pause = [ExitCode::REBOOT_PENDING, ExitCode::NOT_FINISHED, ExitCode::PAUSED, ExitCode::INTERRUPTED]
            .contains(&self.code);
        let next = self.next.as_ref().map(|next| format!("\nNext: {next}")).unwrap_or_default();
        match self.message.as_ref().map(|message| format!("{message}{next}")) {
            Some(message) if is_pause || self.code == ExitCode::CANCELLED => {
                info!(target: super::logging::ALWAYS, "{message}")
            }
            Some(message) => error!("{message}"),
            None => {}
        }
    }

    pub fn finish(self, cx: &Context) -> std::process::ExitCode {
        self.tell();
        if self.code.number > 1 && cx.may_answer_a_peer() {
            writeln!(std::io::stderr(), "{EXIT_CODE_LINE}{}", self.code.number).ok();
        }
        match cx.print_error.get() {
            // A reader that has seen enough is no error.
            Some(kind) if self.code == ExitCode::SUCCESS && kind != std::io::ErrorKind::BrokenPipe => {
                error!("cannot print the result: {kind}");
                ExitCode::FAILED.number.into()
            }
            _ => self.code.number.into(),
        }
    }
}

fn status_of(driven: &Driven, site: &Site) -> RunStatus {
    RunStatus::of(&driven.row, &driven.run, &site.state, &site.host.now(), false)
}

pub fn summary(status: &RunStatus) -> String {
    format!("{} {} {}\n", status.short_id, status.workflow, status.state.as_str())
}

fn signal_code(signal: StopSignal) -> ExitCode {
    match signal {
        StopSignal::CtrlC => ExitCode::PAUSED,
        StopSignal::Terminate => ExitCode::INTERRUPTED,
    }
}

impl From<&Ending> for Exit {
    fn from(ending: &Ending) -> Self {
        Self {
            code: ending.code.clone(),
            message: ending.error.clone().filter(|_| ending.state != Verdict::Succeeded),
            next: None,
        }
    }
}

impl From<RunError> for Exit {
    fn from(error: RunError) -> Self {
        let code = match &error {
            RunError::Invalid(_) => ExitCode::INVALID,
            RunError::Busy(_) => ExitCode::BUSY,
            RunError::NotFinished(_) => ExitCode::NOT_FINISHED,
            RunError::Journal(_) => ExitCode::JOURNAL_ERROR,
            RunError::Host(_) => ExitCode::FAILED,
            RunError::Refused(failure) => failure.code.clone().unwrap_or(ExitCode::FAILED),
            RunError::Signalled(signal) => signal_code(*signal),
        };
        Self::new(code, error.to_string())
    }
}

#[derive(clap::Args)]
pub struct ResultFile {
    /// Write the result here, as the one line that Azure's Windows provisioning reads
    #[arg(long, value_name = "FILE")]
    result_file: Option<PathBuf>,
}

impl ResultFile {
    /// Records however the command ended, a refusal too. A success that cannot be recorded is none.
    pub fn record(&self, outcome: Outcome) -> Exit {
        let exit = outcome.unwrap_or_else(Exit::from);
        let Some(path) = &self.result_file else { return exit };
        let cause = exit.message.as_deref().unwrap_or_default();
        match result_line::write(path, &exit.code, cause) {
            Ok(true) => {}
            Ok(false) => warn!("{} records a failure and is left as it is; remove it to start afresh", path.display()),
            Err(error) => {
                return Exit::first_of(vec![
                    exit,
                    RunError::Host(format!("cannot write {}: {error}", path.display())).into(),
                ]);
            }
        }
        exit
    }
}
