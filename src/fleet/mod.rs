//! The fleet. Kubernetes' API holds what is to be done and how far it has got; each node's journal holds its steps.

pub mod agent;
mod budgets;
pub mod context;
mod controller;
mod hooks;
pub mod overview;
mod rollout;
mod serve;

use std::cell::RefCell;

use tracing::{debug, info, warn};

use crate::cluster::Observer;
use crate::workflow::ExitCode;

pub use hooks::ClusterApi;

/// This tracks whether the API server answers, for a metric. It logs an error once, and its end.
#[derive(Default)]
struct ApiHealth {
    error: RefCell<Option<String>>,
}

impl ApiHealth {
    fn gauge(&self) -> String {
        let help = "1 unless the API server is away, or refuses what is asked of it.";
        serve::gauge("api_reachable", help, [(String::new(), self.error.borrow().is_none().into())])
    }
}

impl Observer for ApiHealth {
    fn held_up(&self, _: ExitCode, what: String) {
        if self.error.replace(Some(what.clone())).as_ref() != Some(&what) {
            warn!("waiting on {what}");
        }
    }

    fn note(&self, line: &str) {
        debug!("{line}");
    }

    fn in_touch(&self) {
        if self.error.take().is_some() {
            info!("the API server answers again");
        }
    }
}
