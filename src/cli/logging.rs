//! Progress and errors, on stderr.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::log_file::LogFile;
use crate::report::text::printable;

/// The target of what `--quiet` does not hide: why the exit code is not 0.
pub const ALWAYS: &str = "result";

/// A log file that cannot be opened is no reason to leave a node down.
pub fn init(quiet: bool, log_file: Option<&Path>) {
    let log = log_file
        .map(|path| LogFile::open(path).map_err(|error| format!("cannot write {}: {error}", path.display())))
        .transpose();
    let (log, trouble) = log.map_or_else(|trouble| (None, Some(trouble)), |log| (log, None));
    let to_file = log.map(|log| layer(Arc::new(log), false));
    tracing_subscriber::registry().with(layer(std::io::stderr, quiet)).with(to_file).init();
    trouble.inspect(|trouble| tracing::warn!("{trouble}"));
}

fn layer<S>(writer: impl for<'a> MakeWriter<'a> + 'static, quiet: bool) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let default = if quiet { "nodesaga=warn" } else { "nodesaga=info" };
    let wanted =
        std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty()).unwrap_or_else(|| default.to_owned());
    let filter = EnvFilter::builder().parse_lossy(format!("{wanted},nodesaga::cli::exit=warn,{ALWAYS}=info"));
    // After a hang-up stderr is gone, and complaining about that on stderr would panic.
    tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .event_format(Plain)
        .with_writer(writer)
        .with_filter(filter)
}

/// Just the message: the journal and the system's log have the times.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, cx: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        cx.format_fields(Writer::new(&mut message), event)?;
        let prefix = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        writeln!(writer, "{prefix}{}", printable(&message))
    }
}
