//! The variables that decide what a command acts on. A run keeps those that it began with, whoever resumes it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

const PLAIN: [&str; 6] = ["KUBECONFIG", "PATH", "HOME", "USERPROFILE", "NO_PROXY", "no_proxy"];
const PROXIES: [&str; 6] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

/// A run keeps these variables as it began with them, since they decide what its commands act on.
/// One that is not set is `None`. It holds no credential.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Environment(BTreeMap<String, Option<String>>);

fn without_credentials(proxy: &str) -> String {
    let Some((before, server)) = proxy.rsplit_once('@') else { return proxy.to_owned() };
    let scheme = before.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()));
    scheme.map_or_else(|| server.to_owned(), |(scheme, _)| format!("{scheme}://{server}"))
}

/// As it is stored. `None` for what is no text, which then cannot be kept.
fn own(name: &str) -> Option<Option<String>> {
    let value = std::env::var_os(name).map(OsString::into_string).transpose().ok()?;
    Some(if PROXIES.contains(&name) { value.as_deref().map(without_credentials) } else { value })
}

impl Environment {
    pub fn of_this_process() -> Self {
        Self(PLAIN.into_iter().chain(PROXIES).filter_map(|name| Some((name.to_owned(), own(name)?))).collect())
    }

    /// Those that this process has otherwise. A proxy that it has too keeps this process's password.
    pub fn changes(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let changed = self.0.iter().filter(|&(name, kept)| own(name).as_ref() != Some(kept));
        changed.map(|(name, kept)| (name.as_str(), kept.as_deref()))
    }

    /// This process's own, if it is not among those that are kept.
    pub fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).map_or_else(|| std::env::var_os(name), |kept| kept.as_ref().map(OsString::from))
    }
}
