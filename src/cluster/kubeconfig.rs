//! Where the address and the credentials of a cluster come from.

use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::{Deserialize, Serialize};

use super::root_cause;
use crate::distribution::KNOWN;
use crate::engine::Failure;
use crate::host::Environment;
use crate::workflow::ExitCode;

const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

/// Names the kubeconfig files and the context to connect with. What is left out is found as kubectl would find it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub files: Vec<PathBuf>,
    pub context: Option<String>,
}

fn unusable(message: String) -> Failure {
    Failure::new(message).named(ExitCode::CLUSTER_UNREACHABLE)
}

fn merge(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| merged.merge(Kubeconfig::read_from(file)?))
}

impl Source {
    /// The host and the port of the API server, if the files tell. It asks nobody.
    pub fn server(&self) -> Option<String> {
        let merged = merge(&self.find_files(&[], &Environment::default()).ok()?).ok()?;
        let context = self.context.as_ref().or(merged.current_context.as_ref())?;
        let name = &merged.contexts.iter().find(|named| named.name == *context)?.context.as_ref()?.cluster;
        let cluster = merged.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()?;
        let url: http::Uri = cluster.server.as_ref()?.parse().ok()?;
        Some(format!("{}:{}{}", url.host()?, url.port_u16().unwrap_or(443), url.path().trim_end_matches('/')))
    }

    /// Also returns the source with nothing left out. `remembered` files stand in for a `KUBECONFIG`
    /// that this process lacks, as the one that the OS starts to resume a run does.
    pub(super) async fn load(&self, remembered: &[PathBuf]) -> Result<(Config, Self), Failure> {
        let files = self.find_files(remembered, &Environment::default())?;
        if files.is_empty() {
            let config = Config::incluster().ok().filter(|_| self.context.is_none());
            let nowhere = || unusable("cannot find a cluster; set KUBECONFIG, or name a kubeconfig".to_owned());
            return Ok((config.ok_or_else(nowhere)?, Self::default()));
        }
        let read = async {
            let merged = merge(&files)?;
            let context = self.context.clone().or_else(|| merged.current_context.clone());
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            Config::from_custom_kubeconfig(merged, &options).await.map(|config| (config, context))
        };
        match read.await {
            Ok((config, context)) => Ok((config, Self { files, context })),
            Err(error) => {
                let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
                Err(unusable(format!("cannot use the kubeconfig {}: {}", names.join(", "), root_cause(&error))))
            }
        }
    }

    /// With the files that the run's commands find, where this process would find others.
    pub(super) fn found_with(self, kept: &Environment) -> Result<Self, Failure> {
        match kept.changes().any(|(name, _)| ["KUBECONFIG", HOME].contains(&name)) {
            true => Ok(Self { files: self.find_files(&[], kept)?, ..self }),
            false => Ok(self),
        }
    }

    /// None at all means a pod's service account.
    fn find_files(&self, remembered: &[PathBuf], kept: &Environment) -> Result<Vec<PathBuf>, Failure> {
        if !self.files.is_empty() {
            return Ok(self.files.clone());
        }
        let Some(list) = kept.get("KUBECONFIG").filter(|list| !list.is_empty()) else {
            let at_home = kept
                .get(HOME)
                .map(PathBuf::from)
                .or_else(std::env::home_dir)
                .map(|home| home.join(".kube").join("config"));
            let on_a_node = KNOWN.iter().map(|known| known.admin_kubeconfig.into());
            let usual = at_home.into_iter().chain(on_a_node).find(|file| file.exists());
            return Ok(if remembered.is_empty() { usual.into_iter().collect() } else { remembered.to_vec() });
        };
        let present = std::env::split_paths(&list).filter(|file| file.exists());
        let files: Vec<PathBuf> = present.filter_map(|file| std::path::absolute(file).ok()).collect();
        if files.is_empty() {
            return Err(unusable(format!("cannot find a cluster: KUBECONFIG names no file: {}", list.display())));
        }
        Ok(files)
    }
}
