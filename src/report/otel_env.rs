//! OpenTelemetry's standard variables, from the environment or else from the configuration's `env` file.

use std::collections::HashMap;
use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::host::read_bounded;
use crate::limits::DOCUMENT_BYTES_MAX;
use crate::workflow::document;

pub struct OtelEnv(HashMap<String, String>);

impl OtelEnv {
    /// The file is read here and not only by systemd, since Windows and a person's shell need it too.
    pub fn read(env_file: &Path) -> Self {
        let text = read_bounded(env_file, DOCUMENT_BYTES_MAX)
            .ok()
            .and_then(|bytes| document::decode(&bytes).ok())
            .unwrap_or_default();
        let from_file = text.lines().filter_map(|line| {
            let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
            Some((name.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned()))
        });
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self(
            from_file.chain(inherited).filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty()).collect(),
        )
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The setting for traces, or else that for every signal.
    fn exporter(&self, setting: &str) -> Option<&str> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    /// `None` unless sending has been asked for. There is no default.
    pub fn url(&self) -> Option<String> {
        let is_off = self.get("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || self.get("OTEL_TRACES_EXPORTER").is_some_and(|exporters| !exporters.contains("otlp"));
        let under_base =
            || Some(format!("{}/v1/traces", self.get("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        self.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").map(str::to_owned).or_else(under_base).filter(|_| !is_off)
    }

    pub fn protocol(&self) -> &str {
        self.exporter("PROTOCOL").unwrap_or("http/protobuf")
    }

    pub fn headers(&self) -> Vec<(String, String)> {
        pairs(self.exporter("HEADERS"))
    }

    pub fn resource(&self) -> Vec<(String, String)> {
        let name = self.get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.to_owned()));
        pairs(self.get("OTEL_RESOURCE_ATTRIBUTES")).into_iter().chain(name).collect()
    }
}

/// `a=1,b=two%20words`.
fn pairs(list: Option<&str>) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    list.unwrap_or_default()
        .split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}
