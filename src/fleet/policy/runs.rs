//! The NodeRuns that a policy makes, and what it reads from them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::cluster::resources::{ASK, NEEDED, NodePolicy, NodeRun, NodeRunSpec, on_behalf_of, read_time};
use crate::engine::{Timestamp, Verdict};
use crate::fleet::rollout::order::{ORDER, Order, TARGET, target_of, why_withdrawn};
use crate::fleet::rollout::record::{CANCELLED_BY_HAND, Record, Stage};
use crate::fleet::rollout::{HOOK_OF, fence_of};
use crate::gate::RunLimit;
use crate::policy::{End, Episode, Job, Outcome, Rules, Run};

pub const POLICY_LABEL: &str = "nodesaga.io/policy";
const POLICY_UID: &str = "nodesaga.io/policy-uid";
/// The episode says so too, but that goes with the Node.
const HARMED: &str = "nodesaga.io/harmed";

/// All NodeRuns, as one policy sees them.
#[derive(Default)]
pub struct Runs {
    /// By their names.
    pub own: HashMap<String, Arc<NodeRun>>,
    pub own_uids: HashSet<String>,
    /// The names of the nodes that those of others are at work on.
    pub held: HashSet<String>,
    /// Those that turn a machine off, by the name of the run that they are for.
    fences: HashMap<String, Arc<NodeRun>>,
}

impl Runs {
    pub fn of(policy: &NodePolicy, all: Vec<Arc<NodeRun>>) -> Self {
        let mut runs = Self::default();
        for run in all {
            if run.annotations().get(POLICY_UID).is_some_and(|uid| policy.metadata.uid.as_ref() == Some(uid)) {
                runs.own_uids.extend(run.uid());
                runs.own.insert(run.name_any(), run);
            } else if let Some(of) = fence_of(&run) {
                runs.fences.insert(of.clone(), run);
            } else if is_at_work(&run) && !is_a_part_of_the_procedure(&run) {
                runs.held.insert(target_of(&run).clone());
            }
        }
        runs
    }

    pub fn state_of(&self, name: &str) -> Option<Run> {
        Some(state_of(self.own.get(name)?, self.fences.get(name).map(Arc::as_ref)))
    }

    /// The nodes that were up, and that have been deleted during their work or after it had harmed them.
    pub fn losses(&self, is_there: impl Fn(&str) -> bool) -> Vec<String> {
        let is_a_loss = |record: &Record<'_>| {
            let has_failed = record.stage.is_failure() && record.run.may_have_acted() && !record.was_down();
            has_failed || record.is_lost() || record.run.annotations().contains_key(HARMED)
        };
        let records = self.own.values().filter_map(|run| Record::of(run, None)).filter(is_a_loss);
        let names: BTreeSet<&String> = records.map(|record| target_of(record.run)).collect();
        names.into_iter().filter(|name| !is_there(name)).cloned().collect()
    }
}

/// The run that it is for holds the node, and may be the policy's own.
fn is_a_part_of_the_procedure(run: &NodeRun) -> bool {
    run.annotations().contains_key(HOOK_OF) || run.spec.workflow == crate::gate::etcd::WORKFLOW
}

/// One that no agent has taken, or that has been given up, would otherwise keep a dead node from its repair for ever.
pub fn is_at_work(run: &NodeRun) -> bool {
    match Record::of(run, None) {
        Some(record) => record.stage.is_in_flight(),
        None => run.status.is_some() && !run.is_over() && !run.is_called_off(),
    }
}

/// It follows from the episode, so the API server lets no step of that have a second one.
pub fn name_of_run(policy: &NodePolicy, node: &Node, episode: &Episode) -> Option<String> {
    let step = format!("{} {} {}", node.metadata.uid.as_ref()?, episode.began, episode.runs);
    let id = Uuid::new_v5(&episode.policy.parse().ok()?, step.as_bytes());
    episode.phase.has_a_run().then(|| NodeRun::name_for(&policy.name_any(), &node.name_any(), id))
}

fn state_of(run: &NodeRun, fence: Option<&NodeRun>) -> Run {
    let (record, status) = (Record::of(run, None), run.status.as_ref());
    let stage = record.map(|record| record.stage).or(run.spec.drain.as_ref().map(|_| Stage::Queued));
    let is_fenced = fence.is_some_and(|fence| fence.status.is_some());
    let is_over = match stage {
        Some(stage) => !stage.is_in_flight() || (record.is_none() && run.is_called_off()),
        None => run.is_over(),
    };
    match stage {
        _ if is_over || run.metadata.deletion_timestamp.is_some() => {}
        _ if run.is_called_off() => return Run::Unwinding,
        None | Some(Stage::Queued) if status.is_none() => return Run::Queued,
        Some(Stage::Preparing | Stage::Draining | Stage::Fencing | Stage::Running)
            if status.is_none() && !is_fenced =>
        {
            return Run::Draining;
        }
        _ => return Run::Going,
    }
    let (verdict, is_left_down) = (status.and_then(|status| status.verdict()), stage == Some(Stage::LeftDown));
    let error = record.map_or(status.and_then(|status| status.error.as_deref()), |record| record.error());
    let is_cancelled = error == Some(CANCELLED_BY_HAND)
        || (verdict == Some(Verdict::Cancelled) && run.may_have_acted() && !is_left_down);
    let is_needless =
        status.and_then(|status| status.outputs.as_ref()?.get(NEEDED)).is_some_and(|needed| needed == false);
    let (end, error) = match why_withdrawn(run) {
        _ if run.needs_a_person() => (End::ForAPerson, error),
        Some(why) => (End::Withdrawn, Some(why)),
        None if run.spec.workflow != ASK && (is_cancelled || run.metadata.deletion_timestamp.is_some()) => {
            (End::ForAPerson, Some(CANCELLED_BY_HAND))
        }
        None if stage.is_none() && is_needless => (End::NotNeeded, None),
        None if stage.map_or(verdict == Some(Verdict::Succeeded), |stage| stage == Stage::Succeeded) => {
            (End::Succeeded, None)
        }
        None => (End::Failed, error),
    };
    Run::Over(Outcome {
        end,
        has_acted: run.may_have_acted() || fence.is_some_and(NodeRun::may_have_acted),
        is_left_down,
        ended: status.and_then(|status| read_time(status.ended.as_ref()?)),
        error: error.unwrap_or_default().to_owned(),
    })
}

/// For one that has worked on one of these nodes, and does not say yet that it has done harm.
pub fn harm_patch(run: &NodeRun, harmed: &HashSet<&str>) -> Option<Value> {
    let has_worked = run.spec.drain.is_some() && run.may_have_acted() && harmed.contains(target_of(run).as_str());
    (has_worked && !run.annotations().contains_key(HARMED)).then(|| json!({"metadata": {"annotations": {HARMED: ""}}}))
}

/// From when on it is only history. `None` while it is needed.
pub fn idle_since(run: &NodeRun) -> Option<Timestamp> {
    match Record::of(run, None) {
        // Its Leases are released by it.
        Some(record) => (!record.stage.is_in_flight() && record.stage != Stage::LeftDown).then(|| record.since()),
        None => Some(Timestamp(run.creation_timestamp()?.0.as_microsecond())),
    }
}

pub fn new_run(
    (policy, rules): (&NodePolicy, &Rules),
    (node, episode): (&Node, &Episode),
    job: Job,
    parallel: usize,
) -> Option<NodeRun> {
    let (rung, name) = (rules.ladder.get(episode.rung)?, node.name_any());
    let (workflow, mut params) = (rung.spec.workflow.clone(), rung.spec.params.clone());
    let mut run = NodeRun::new(&name_of_run(policy, node, episode)?, NodeRunSpec::default());
    run.spec = match job {
        Job::Ask => {
            let question = json!({"workflow": workflow, "params": params}).as_object()?.clone();
            let params = if rung.run_on.is_none() { question } else { serde_json::Map::new() };
            NodeRunSpec { node: name, workflow: ASK.to_owned(), params, ..run.spec }
        }
        Job::Prepare => {
            params.extend(rung.spec.prepare.clone()?);
            NodeRunSpec { node: name, workflow, params, ..run.spec }
        }
        Job::Work(helper) => {
            let order = Order {
                limit: RunLimit {
                    selector: rules.selector.to_string(),
                    parallel: parallel.try_into().unwrap_or(u32::MAX),
                },
                schedule: rules.schedule.clone(),
                only_if: rules.wanted().cloned(),
                only_if_up: rules.is_routine,
                fences: rung.spec.fences,
            };
            run.annotations_mut().insert(ORDER.to_owned(), json!(order).to_string());
            if helper.is_some() {
                run.annotations_mut().insert(TARGET.to_owned(), name.clone());
                params.insert("node".to_owned(), name.clone().into());
            }
            params.extend(rung.spec.fences.then(|| ("stage".to_owned(), "restore".into())));
            let mut timeouts = policy.spec.timeouts.clone();
            if !episode.was_up {
                timeouts.ready = rung.within.to_string();
            }
            // To give up on a run is of use only where there is something else to try.
            if episode.rung + 1 < rules.ladder.len() {
                timeouts.silent = rung.within.to_string();
            }
            // A silent machine could not run its hooks, and they must not stand in the way of its repair.
            let hooks = (episode.was_up || helper.is_none()).then(|| policy.spec.hooks.clone());
            let drain = Some(rung.spec.drain.as_ref().unwrap_or(&policy.spec.drain).clone());
            NodeRunSpec {
                node: helper.unwrap_or(name),
                workflow,
                params,
                drain,
                hooks,
                timeouts: Some(timeouts),
                ..run.spec
            }
        }
    };
    run.labels_mut().insert(POLICY_LABEL.to_owned(), policy.name_any());
    run.annotations_mut().insert(POLICY_UID.to_owned(), episode.policy.clone());
    run.annotations_mut().extend([on_behalf_of(policy)]);
    run.owner_references_mut().extend(policy.controller_owner_ref(&()));
    Some(run)
}
