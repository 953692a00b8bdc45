//! Whether the API server answers, for a metric and the log.

use std::cell::RefCell;

use tracing::{debug, info, warn};

use super::serve;
use crate::cluster::Observer;
use crate::workflow::ExitCode;

/// Tracks whether the API server answers, for a metric. It logs an error once, and its end.
#[derive(Default)]
pub struct ApiHealth {
    error: RefCell<Option<String>>,
}

impl ApiHealth {
    pub fn gauge(&self) -> String {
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
