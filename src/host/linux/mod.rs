//! Linux with systemd.

#[cfg(target_env = "gnu")]
pub mod allocator;
mod api_server;
mod autostart;
mod filesystems;
pub mod os;
mod overwrite;
mod process;
mod remove;
pub mod scratch;
mod script;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub mod static_glibc;
mod systemd;
mod tree;

use std::fs;
use std::path::Path;
use std::rc::Rc;

use super::flush::Flusher;
use super::http::Http;
use super::{Facts, Files, Host};
use crate::engine::Failure;
use crate::workflow::definition::Os;

pub fn host(state_dir: &Path) -> Result<Host, Failure> {
    let facts = Facts {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        os: Os::Linux,
        machine_id: fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().to_owned(),
        boot_id: super::overridden_boot_id()
            .unwrap_or_else(|| super::read_boot_id("/proc/sys/kernel/random/boot_id".as_ref()))?,
    };
    let processes = Rc::new(process::Spawner::new());
    let flusher = Flusher::new(filesystems::local, filesystems::flush);
    let systemd = Rc::new(systemd::Systemd { processes: processes.clone(), state_dir: state_dir.to_owned(), flusher });
    let network = Rc::new(Http::default());
    Ok(Host {
        facts,
        files: Files::real(),
        machine: systemd.clone(),
        services: systemd,
        processes,
        network,
        modelled_objects: None,
        windows: None,
    })
}
