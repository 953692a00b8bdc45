//! Progress and errors, on stderr and in a log file.

use std::fmt;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::json;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::log_fields::{Fields, KeepFields};
use super::log_file::LogFile;
use crate::engine::Timestamp;
use crate::runner::progress;
use crate::text::printable;
use crate::url_password;

/// The target of what `--quiet` does not hide: why the exit code is not 0.
pub const ALWAYS: &str = "result";
/// A line that wraps could not be erased.
const PASSING_CHARS_MAX: usize = 70;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line: time, level and message, and the run, step, attempt and node that it is about
    Json,
}

#[derive(Clone, Copy)]
enum Style {
    /// Just the message: the journal and the system's log have the times.
    Plain,
    /// A step's start shows only until the next line takes its place.
    Live {
        colours: bool,
    },
    Timed,
    Json,
}

/// A log file that cannot be opened is no reason to leave a node down.
pub fn init(quiet: bool, format: LogFormat, log_file: Option<&Path>) {
    let is_live = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let (on_stderr, in_file) = match format {
        LogFormat::Json => (Style::Json, Style::Json),
        LogFormat::Text if is_live => {
            (Style::Live { colours: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }, Style::Timed)
        }
        LogFormat::Text => (Style::Plain, Style::Timed),
    };
    let log =
        log_file.map(|path| LogFile::open(path).map_err(|error| format!("cannot write {}: {error}", path.display())));
    let (log, trouble) = log.transpose().map_or_else(|trouble| (None, Some(trouble)), |log| (log, None));
    let to_file = log.map(|log| layer(Arc::new(log), in_file, false));
    let is_own_span = filter_fn(|about| about.is_span() && about.target().starts_with("nodesaga"));
    let keep_fields = (format == LogFormat::Json).then(|| KeepFields.with_filter(is_own_span));
    tracing_subscriber::registry().with(keep_fields).with(layer(io::stderr, on_stderr, quiet)).with(to_file).init();
    trouble.inspect(|trouble| tracing::warn!("{trouble}"));
}

/// Passes over a directive that it cannot read, as `EnvFilter` does, which would add 700 kB of regular expressions.
fn targets(directives: &str) -> Targets {
    let readable = directives.split(',').map(str::trim).filter(|one| !one.is_empty() && one.parse::<Targets>().is_ok());
    Vec::from_iter(readable).join(",").parse().unwrap_or_default()
}

fn layer<S>(writer: impl for<'a> MakeWriter<'a> + 'static, style: Style, quiet: bool) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let default = if quiet { "nodesaga=warn" } else { "nodesaga=info" };
    let wanted =
        std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty()).unwrap_or_else(|| default.to_owned());
    let filter = targets(&format!("{wanted},nodesaga::cli::exit=warn,{ALWAYS}=info"));
    // After a hang-up stderr is gone, and complaining about that on stderr would panic.
    tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .event_format(style)
        .with_writer(writer)
        .with_filter(filter)
}

impl<S, N> FormatEvent<S, N> for Style
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, cx: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        const ERASE: &str = "\r\x1b[K";
        let (level, target) = (*event.metadata().level(), event.metadata().target());
        let Fields(mut fields) = Fields::of(event, cx.event_scope());
        let message =
            url_password::masked(fields.shift_remove("message").unwrap_or_default().as_str().unwrap_or_default());
        let (prefix, colour) = match (level, target) {
            (Level::ERROR, _) => ("error: ", Some(31)),
            (Level::WARN, _) => ("warning: ", Some(33)),
            (_, progress::FAILURE) => ("", Some(31)),
            _ => ("", None),
        };
        let (time, line) = (Timestamp::from(SystemTime::now()), format!("{prefix}{}", printable(&message)));
        match (self, colour) {
            (Self::Plain, _) => writeln!(writer, "{line}"),
            (Self::Timed, _) => line.lines().try_for_each(|line| writeln!(writer, "{time}: {line}")),
            (Self::Json, _) => {
                let mut line = json!({"time": time, "level": level.as_str().to_lowercase(), "message": message});
                fields.into_iter().for_each(|(name, value)| line[name] = value);
                writeln!(writer, "{line}")
            }
            (Self::Live { .. }, _) if target == progress::START => {
                write!(writer, "{ERASE}{line:.PASSING_CHARS_MAX$} ...")
            }
            (Self::Live { colours: true }, Some(colour)) => writeln!(writer, "{ERASE}\x1b[{colour}m{line}\x1b[0m"),
            (Self::Live { .. }, _) => writeln!(writer, "{ERASE}{line}"),
        }
    }
}

#[test]
fn a_directive_that_is_empty_or_wrong_leaves_the_others_in_force() {
    let enables_info = |directives| targets(directives).would_enable("nodesaga::runner", &Level::INFO);
    assert_eq!(["info,", "a=b, nodesaga=debug", "error,a=b"].map(enables_info), [true, true, false]);
}
