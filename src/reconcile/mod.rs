//! Brings a cluster to its description: observe, decide, run the operations as workflows, and again.

mod admin;
mod blueprint;
mod component;
mod decide;
mod dispatch;
mod file;
mod marks;
mod objects;
mod observe;
mod observed;
mod operation;
mod pki;
mod rounds;
#[cfg(test)]
mod tests;
mod tries;

use std::io;
use std::path::{Path, PathBuf};

pub use decide::{Allowances, decide};
pub use dispatch::Job;
pub use file::Desired;
pub use observe::Reach;
pub use observed::Observed;
pub use operation::{Decision, Phase};
pub use rounds::{Pass, PassResult};

use crate::journal::Journal;
use crate::runner::{RunError, Site};
use crate::workflow::Share;
use admin::Admin;
use observe::Prober;
use pki::Pki;

/// Holds the settings of `nodesaga reconcile`, and observes a cluster with them.
pub struct Reconciler {
    pub site: Site,
    pub reach: Reach,
    /// The user's own authorities.
    pub pki: Option<PathBuf>,
    pub adopts: bool,
    pub batch: Share,
    pub workflow_for: fn(Job) -> &'static str,
}

fn cannot_write(folder: &Path) -> impl Fn(io::Error) -> RunError {
    move |error| RunError::Host(format!("cannot write to {}: {error}", folder.display()))
}

impl Reconciler {
    fn folder(&self, desired: &Desired) -> PathBuf {
        self.site.state.cluster(&desired.name)
    }

    /// `None` if nodesaga has yet to make its own. `folder` gets the administrator's.
    fn credentials(&self, desired: &Desired, folder: &Path) -> Result<Option<(Pki, Admin)>, RunError> {
        let pki = match &self.pki {
            Some(own) => Pki::read(own)?
                .ok_or_else(|| RunError::invalid(format!("--pki: {} has no ca.crt", own.display())))
                .map(Some)?,
            None => Pki::read(&self.folder(desired).join("pki"))?,
        };
        pki.map(|pki| Admin::keep_in(folder, &pki, desired).map(|admin| (pki, admin)).map_err(cannot_write(folder)))
            .transpose()
    }

    async fn observe(&self, desired: &Desired, credentials: Option<&(Pki, Admin)>) -> Observed {
        let (pki, admin) = credentials.map(|(pki, admin)| (pki, admin)).unzip();
        Prober { site: &self.site, desired, reach: &self.reach, pki, admin }.observe().await
    }

    /// Changes nothing, not even in the state folder.
    pub async fn look(&self, desired: &Desired) -> Result<Observed, RunError> {
        let scratch = tempfile::tempdir().map_err(cannot_write(&std::env::temp_dir()))?;
        Ok(self.observe(desired, self.credentials(desired, scratch.path())?.as_ref()).await)
    }

    /// As it is before anything has been tried.
    pub async fn allowances(&self, desired: &Desired, journal: Option<&Journal>) -> Result<Allowances, RunError> {
        let approved = match journal {
            Some(journal) => self.approved(desired, journal).await?,
            None => Default::default(),
        };
        Ok(Allowances { adopts: self.adopts, batch: self.batch, approved, resting: Default::default() })
    }
}
