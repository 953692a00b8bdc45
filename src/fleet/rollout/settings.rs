//! What the work on one node goes by: the spec of its rollout, or that of a NodeRun with `drain`.

use kube::core::Selector;

use crate::cluster::drain::Overrides;
use crate::cluster::resources::{Drain, Hooks, NodeRollout, NodeRun, Timeouts};
use crate::gate::{Counted, RunLimit, Terms};
use crate::workflow::{Fault, HumanDuration, Window};

#[derive(Default)]
pub struct Settings {
    pub drain: Drain,
    pub hooks: Hooks,
    pub timeouts: Timeouts,
}

/// Picks one of the durations.
pub type Which = fn(&Settings) -> &String;

impl Settings {
    /// A rollout that has been removed by force leaves the defaults.
    pub fn of(rollout: Option<&NodeRollout>, NodeRun { spec: own, .. }: &NodeRun) -> Self {
        rollout.map_or_else(
            || Self {
                drain: own.drain.clone().unwrap_or_default(),
                hooks: own.hooks.clone().unwrap_or_default(),
                timeouts: own.timeouts.clone().unwrap_or_default(),
            },
            Self::from,
        )
    }

    pub fn check(&self) -> Result<(), Fault> {
        let Self { drain, timeouts: Timeouts { drain: of_drain, agent, ready, hook, silent }, hooks } = self;
        let timeouts = [of_drain, agent, ready, hook, silent].map(|text| ("timeouts", text));
        for (key, text) in timeouts.into_iter().chain([("drain", &drain.load_balancer_pause), ("drain", &drain.settle)])
        {
            HumanDuration::written(key, text)?;
        }
        // Every node could read it in the NodeRuns.
        match crate::url_password::is_in(&serde_json::json!(hooks)) {
            true => Err(Fault::new(crate::url_password::REFUSAL).about("hooks")),
            false => Ok(()),
        }
    }

    /// One that has been made unreadable on the way is the default.
    pub fn duration(&self, which: Which) -> HumanDuration {
        which(self).parse().or_else(|_| which(&Self::default()).parse()).unwrap_or_default()
    }

    pub fn overrides(&self) -> Option<Overrides> {
        let Drain { skip, force, delete_empty_dir_data: delete_emptydir_data, .. } = self.drain;
        (!skip).then_some(Overrides { force, delete_emptydir_data, disable_eviction: false })
    }
}

impl From<&NodeRollout> for Settings {
    fn from(NodeRollout { spec, .. }: &NodeRollout) -> Self {
        Self { drain: spec.drain.clone(), hooks: spec.hooks.clone(), timeouts: spec.timeouts.clone() }
    }
}

/// Its plan counts the nodes that are down, and so the gate has to count only what other runs hold.
pub fn terms_of(NodeRollout { spec, .. }: &NodeRollout) -> Result<Terms, Fault> {
    let selector = Selector::try_from(spec.node_selector.clone()).unwrap_or_default().to_string();
    Ok(Terms {
        limit: RunLimit { selector, parallel: 1 },
        counted: Counted::LiveClaims,
        schedule: spec.pace.window.as_deref().unwrap_or_default().parse::<Window>()?.into(),
        pod_blockers: spec.blockers.pods.clone(),
        for_good: false,
        unreachable: false,
    })
}
