//! `host.inspect`: what some services really run, and what some files really hold.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::{off_thread, open_regular};
use super::http::read_authority;
use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::{self, read_bounded, sha256};
use crate::limits::OUTPUT_BYTES_MAX;
use crate::workflow::HumanDuration;

const PROBE_MAX: HumanDuration = HumanDuration::seconds(3);
const FILES_IN_A_FOLDER_MAX: usize = 100;
/// Looked in after the PATH, which over ssh or sudo often lacks them.
const USUAL_FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin"];

pub struct Inspect;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct InspectWith {
    pub services: Vec<Wanted>,
    /// The one variable of their environments to give.
    pub variable: String,
    /// The authority of those `health` addresses that have TLS.
    pub cacert: String,
    /// Files to describe, or folders of such.
    pub describe: Vec<String>,
    /// Those of these that exist are listed.
    pub look_for: Vec<String>,
    /// Text files to give whole.
    pub read: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub name: String,
    pub program: String,
    /// An address that answers 2xx while it is well.
    pub health: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Inspection {
    /// In the order asked.
    pub services: Vec<Service>,
    /// By their paths.
    pub files: BTreeMap<String, File>,
    pub found: Vec<String>,
    pub texts: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Service {
    /// Where the program is now, if anywhere.
    pub program: Option<String>,
    pub is_installed: bool,
    pub process: Option<Process>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub arguments: Vec<String>,
    pub variable: String,
    pub age_seconds: u64,
    /// False once the program's file has been replaced.
    pub is_current: bool,
    pub is_healthy: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct File {
    pub sha256: String,
    /// Its PEM certificates, and nothing else of it.
    pub certificates: String,
}

impl Action for Inspect {
    const NAME: &'static str = "host.inspect";
    const ABOUT: &'static str = "Gives the command lines and the health of some Linux services, and digests of files.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const ONLY_READS: bool = true;
    type With = InspectWith;
    type Output = Inspection;

    async fn run(with: InspectWith, cx: &Attempt) -> Result<Inspection, Failure> {
        let services = try_join_all(with.services.iter().map(|wanted| service(wanted, &with, cx))).await?;
        let (mut files, mut found, mut texts) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for path in &with.describe {
            let described = off_thread("read", &cx.locate(path)?, describe).await?;
            files.extend(described.into_iter().map(|(name, file)| (format!("{path}{name}"), file)));
        }
        for path in with.look_for {
            found.extend(off_thread("read", &cx.locate(&path)?, Path::try_exists).await?.then_some(path));
        }
        for path in with.read {
            let text = off_thread("read", &cx.locate(&path)?, read_if_present).await?;
            texts.extend(text.map(|bytes| (path, String::from_utf8_lossy(&bytes).into_owned())));
        }
        Ok(Inspection { services, files, found, texts })
    }
}

async fn service(wanted: &Wanted, with: &InspectWith, cx: &Attempt) -> Result<Service, Failure> {
    let places = USUAL_FOLDERS.map(|folder| format!("{folder}/{}", wanted.program));
    let program =
        [&wanted.program].into_iter().chain(&places).find_map(|name| cx.host.processes.find(name, &cx.environment));
    let state = cx.host.services.look(&wanted.name).await?;
    let Some(running) = cx.host.services.process_of(&wanted.name).await? else {
        return Ok(Service { program, is_installed: state.is_some(), process: None });
    };
    let answers = async |url: &str| {
        let authority = if url.starts_with("https:") { read_authority(&with.cacert, cx).await.ok()? } else { None };
        cx.host.network.probe(url, PROBE_MAX.0, authority.as_deref()).await.ok()
    };
    let is_healthy = match &wanted.health {
        Some(url) => matches!(answers(url).await, Some(200..300)),
        None => state.is_some_and(|state| state.is_up),
    };
    let host::Running { words, environment, executable, age } = running;
    // The words of a script begin with its interpreter.
    let own = words.iter().position(|word| Path::new(word).ends_with(&wanted.program)).unwrap_or(0);
    let is_current =
        own > 0 || program.as_ref().and_then(|path| Path::new(path).canonicalize().ok()) == Some(executable);
    let variable = environment.get(&with.variable).cloned().unwrap_or_default();
    let arguments = words.into_iter().skip(own + 1).collect();
    let process = Process { arguments, variable, age_seconds: age.as_secs(), is_current, is_healthy };
    Ok(Service { program, is_installed: true, process: Some(process) })
}

fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match open_regular(path).and_then(|_| read_bounded(path, OUTPUT_BYTES_MAX)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Each with what is to be added to the path.
fn describe(path: &Path) -> io::Result<Vec<(String, File)>> {
    let mut files: Vec<(String, PathBuf)> = vec![(String::new(), path.to_owned())];
    if path.is_dir() {
        let entries = path.read_dir()?.flatten().filter(|entry| entry.path().is_file()).take(FILES_IN_A_FOLDER_MAX);
        files = entries.map(|entry| (format!("/{}", entry.file_name().display()), entry.path())).collect();
    }
    let mut described = Vec::new();
    for (name, path) in files {
        let file = |bytes: Vec<u8>| File { sha256: sha256(&bytes), certificates: certificates_in(&bytes) };
        described.extend(read_if_present(&path)?.map(|bytes| (name, file(bytes))));
    }
    Ok(described)
}

fn certificates_in(bytes: &[u8]) -> String {
    let blocks = pem::parse_many(bytes).unwrap_or_default();
    pem::encode_many(&blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").collect::<Vec<_>>())
}
