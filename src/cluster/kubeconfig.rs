//! Where the address and the credentials of a cluster come from.

use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};

use super::root_cause;
use crate::engine::Failure;
use crate::host::Environment;
use crate::workflow::ExitCode;

const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

/// Where kubeadm, RKE2 and k3s leave an administrator's credentials on a control-plane node.
const ON_A_NODE: [&str; 3] = ["/etc/kubernetes/admin.conf", "/etc/rancher/rke2/rke2.yaml", "/etc/rancher/k3s/k3s.yaml"];

/// This names the kubeconfig files and the context to connect with. What is left out is found as kubectl would find it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub files: Vec<PathBuf>,
    pub context: Option<String>,
}

fn unusable(message: String) -> Failure {
    Failure::new(message).named(ExitCode::CLUSTER_UNREACHABLE)
}

impl Source {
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
            let merge = |merged: Kubeconfig, file| merged.merge(Kubeconfig::read_from(file)?);
            let merged = files.iter().try_fold(Kubeconfig::default(), merge)?;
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
            let usual = at_home.into_iter().chain(ON_A_NODE.map(PathBuf::from)).find(|file| file.exists());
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
