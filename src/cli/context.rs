//! The options that every subcommand has, and what follows from them.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::logging::LogFormat;
use crate::fleet::steer::Target;
use crate::host::config::ConfigDir;
use crate::host::sandbox::Sandbox;
use crate::host::{Host, os};
use crate::journal::{Journal, RunRow, StateDir};
use crate::report::otel_env::OtelEnv;
use crate::runner::library::Library;
use crate::runner::{RunError, Site};
use crate::text::printable;
use crate::workflow::definition::Os;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// For `graph`
    Mermaid,
    /// For `graph`
    Dot,
    /// For `status` without a run
    Prometheus,
    /// For `trace`: OTLP/JSON
    Otlp,
    /// For `trace`: one page with the graph, the attempts and their output
    Html,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// The folder of the journal [default: /var/lib/nodesaga, or the user's state folder]
    #[arg(long, global = true, env = "NODESAGA_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The folder of installed workflows and their parameters [default: /etc/nodesaga]
    #[arg(long, global = true, env = "NODESAGA_CONFIG_DIR", value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Act on a model of a node in this folder, which has its own state and configuration
    #[arg(long, global = true, value_name = "DIR")]
    pub sandbox: Option<PathBuf>,
    /// How results are printed
    #[arg(short, long, global = true, value_enum, default_value = "text", value_name = "FORMAT")]
    pub output: Format,
    /// Print no progress
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Also append progress and errors to this file; `install` passes it on to `boot` and `resume`
    #[arg(long, global = true, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// How progress and errors are printed
    #[arg(long, global = true, value_enum, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// Why a result could not be printed.
    #[arg(skip)]
    pub print_error: Cell<Option<io::ErrorKind>>,
}

pub fn absolute(path: &Path) -> Result<PathBuf, RunError> {
    let absolute = std::path::absolute(path)
        .map_err(|error| RunError::invalid(format!("cannot use `{}`: {error}", path.display())))?;
    // One spelling for each folder, since holds and units are matched to it as text.
    Ok(absolute.components().collect())
}

pub fn own_path() -> Result<PathBuf, RunError> {
    std::env::current_exe().map_err(|error| RunError::Host(format!("cannot find this program's file: {error}")))
}

/// A word as a shell needs it.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+:=@".contains(c) || std::path::is_separator(c));
    printable(&if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) })
}

impl Context {
    pub fn state(&self) -> Result<StateDir, RunError> {
        let chosen = self.sandbox.as_ref().map(|sandbox| sandbox.join("state")).or_else(|| self.state_dir.clone());
        let path = chosen
            .or_else(os::default_state_dir)
            .ok_or_else(|| RunError::invalid("there is no home folder; give --state-dir"))?;
        Ok(StateDir::new(absolute(&path)?))
    }

    fn unchecked_library(&self) -> Result<Library, RunError> {
        let chosen = self.sandbox.as_ref().map(|sandbox| sandbox.join("config")).or_else(|| self.config_dir.clone());
        Ok(Library { config: ConfigDir(absolute(&chosen.unwrap_or_else(os::default_config_dir))?) })
    }

    pub fn library(&self) -> Result<Library, RunError> {
        let library = self.unchecked_library()?;
        if self.sandbox.is_none() {
            os::check_trusted(&library.config.0).map_err(|error| library.config.distrust(&error))?;
        }
        Ok(library)
    }

    /// It has the options with which nodesaga on another machine starts it.
    pub fn may_answer_a_peer(&self) -> bool {
        self.quiet && self.output == Format::Json && self.log_format == LogFormat::Text && !io::stderr().is_terminal()
    }

    /// A sandbox that does not exist yet becomes one of `new_os`, or else of this machine's.
    pub fn host(&self, new_os: Option<Os>) -> Result<Host, RunError> {
        let host = match &self.sandbox {
            Some(folder) => Sandbox::open(&absolute(folder)?, new_os.unwrap_or(os::NATIVE))
                .and_then(|sandbox| Rc::new(sandbox).host()),
            None => Host::real(self.state()?.path()),
        };
        host.map_err(|failure| RunError::invalid(failure.message))
    }

    pub fn site(&self, new_os: Option<Os>) -> Result<Site, RunError> {
        self.site_with(self.library()?, new_os)
    }

    /// `boot` checks the configuration folder itself, since it has to bring the node up in any case.
    pub fn site_for_boot(&self) -> Result<Site, RunError> {
        Ok(Site { attended: false, ..self.site_with(self.unchecked_library()?, None)? })
    }

    fn site_with(&self, library: Library, new_os: Option<Os>) -> Result<Site, RunError> {
        Ok(Site {
            host: Rc::new(self.host(new_os)?),
            state: self.state()?,
            library,
            sessions: Rc::default(),
            fault_injector: None,
            attended: is_attended(),
            flushes: true,
        })
    }

    /// How to call nodesaga so that it finds the same journal.
    pub fn program(&self) -> String {
        let from_env = std::env::var_os("NODESAGA_STATE_DIR").map(PathBuf::from).or_else(os::default_state_dir);
        match (&self.sandbox, &self.state_dir) {
            (Some(sandbox), _) => format!("nodesaga --sandbox {}", shell_word(sandbox)),
            (None, Some(state)) if Some(state) != from_env.as_ref() => {
                format!("nodesaga --state-dir {}", shell_word(state))
            }
            _ => "nodesaga".to_owned(),
        }
    }

    pub fn own_program(&self) -> Result<crate::fleet::steer::Program, RunError> {
        Ok((own_path()?, self.global_arguments()?))
    }

    /// What makes another nodesaga process act where this one does, and log as it does.
    pub fn global_arguments(&self) -> Result<Vec<PathBuf>, RunError> {
        let given = [
            ("--state-dir", &self.state_dir),
            ("--config-dir", &self.config_dir),
            ("--sandbox", &self.sandbox),
            ("--log-file", &self.log_file),
        ];
        let pairs = given
            .into_iter()
            .filter_map(|(option, path)| Some(absolute(path.as_ref()?).map(|path| [option.into(), path])));
        let format = self.log_format.to_possible_value().map(|format| format!("--log-format={}", format.get_name()));
        let logging = format.into_iter().chain(self.quiet.then(|| "--quiet".to_owned())).map(PathBuf::from);
        Ok(pairs.collect::<Result<Vec<_>, _>>()?.concat().into_iter().chain(logging).collect())
    }

    /// The run that `reference` means, and the journal, opened for reading.
    pub async fn find_run(&self, reference: &str) -> Result<(Journal, RunRow), RunError> {
        let state = self.state()?;
        if let Some(journal) = Journal::read(&state).await?
            && let Some(row) = journal.find(reference).await?
        {
            return Ok((journal, row));
        }
        let (folder, program) = (state.path().display(), self.program());
        let may_be_in_a_cluster =
            reference != "last" && !reference.contains('/') && Target::parse(&format!("rollout/{reference}")).is_ok();
        let in_a_cluster = may_be_in_a_cluster
            .then(|| format!(". For one in a cluster, write rollout/{reference} or noderun/{reference}"));
        let of_a_cluster = (reference == "last").then(|| ", and with --cluster those of a cluster".to_owned());
        Err(RunError::invalid(format!(
            "there is no run `{reference}` in {folder}; `{program} status` lists the runs{}",
            in_a_cluster.or(of_a_cluster).unwrap_or_default()
        )))
    }

    /// Prints a result in the chosen format.
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        match self.output {
            Format::Json => self.print_json(value),
            _ => self.print_text(&text()),
        }
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.write(|stdout| {
            serde_json::to_writer_pretty(&mut *stdout, value).map_err(io::Error::from).and_then(|()| writeln!(stdout))
        });
    }

    /// For a list of which only one element is to be in memory at a time.
    pub fn json_list(&self) -> JsonList<'_> {
        JsonList { cx: self, has_begun: false }
    }

    /// A step's own output. It is made printable for a pipe too, which may well end at a terminal.
    pub fn print_log(&self, text: &str) {
        let text = printable(&text.replace("\r\n", "\n"));
        self.write(|stdout| writeln!(stdout, "{}", text.strip_suffix('\n').unwrap_or(&text)));
    }

    /// Whether printing has failed, as it does once a reader such as `head` has seen enough.
    pub fn is_unread(&self) -> bool {
        self.print_error.get().is_some()
    }

    pub fn otel_env(&self) -> Result<OtelEnv, RunError> {
        Ok(OtelEnv::read(&self.library()?.config))
    }

    pub fn print_text(&self, text: &str) {
        self.write(|stdout| stdout.write_all(printable(text).as_bytes()));
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        let error = write(&mut stdout).and_then(|()| stdout.flush()).err().map(|error| error.kind());
        self.print_error.set(error.or(self.print_error.get()));
    }
}

/// Prints what [`Context::print_json`] would for all of its elements.
pub struct JsonList<'a> {
    cx: &'a Context,
    has_begun: bool,
}

impl JsonList<'_> {
    pub fn push(&mut self, element: &impl Serialize) {
        let before = if std::mem::replace(&mut self.has_begun, true) { ',' } else { '[' };
        self.cx.write(|stdout| {
            write!(stdout, "{before}\n  {}", serde_json::to_string_pretty(element)?.replace('\n', "\n  "))
        });
    }

    pub fn end(self) {
        self.cx.print_text(if self.has_begun { "\n]\n" } else { "[]\n" });
    }
}

pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}
