//! Progress and errors, on stderr.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::report::text::printable;

/// The target of what `--quiet` does not hide: why the exit code is not 0.
pub const ALWAYS: &str = "result";

pub fn init(quiet: bool) {
    let default = if quiet { "warn" } else { "warn,nodesaga=info" };
    let wanted =
        std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty()).unwrap_or_else(|| default.to_owned());
    let filter = EnvFilter::builder().parse_lossy(format!("error,{wanted},{ALWAYS}=info"));
    // After a hang-up stderr is gone, and complaining about that on stderr would panic.
    let builder = tracing_subscriber::fmt().log_internal_errors(false).with_writer(std::io::stderr);
    builder.with_env_filter(filter).event_format(Plain).init();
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
