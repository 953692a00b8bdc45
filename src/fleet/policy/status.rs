//! What a policy says of itself and of its nodes: its status, its Events and its metrics.

use std::sync::Arc;

use kube::ResourceExt;

use crate::cluster::NewEvent;
use crate::cluster::node::EPISODE_PREFIX;
use crate::cluster::resources::{ConditionFacts, NodePolicy, NodePolicyStatus, clip, read_time};
use crate::engine::Timestamp;
use crate::fleet::serve::gauge;
use crate::policy::{Memory, Summary};

/// These are as it should be.
const HARMLESS: [&str; 4] = ["AsPlanned", "WindowClosed", "Soaking", "NoNodes"];

pub fn status_of(policy: &NodePolicy, summary: Summary, memory: Memory, now: Timestamp) -> NodePolicyStatus {
    let way_on = format!(
        "; to go on, repair and uncordon each, and `kubectl annotate node NODE {EPISODE_PREFIX}{}-`",
        policy.name_any()
    );
    let way_on = if summary.state == "stopped" { way_on.as_str() } else { "" };
    let (reason, message) =
        summary.hold.map_or((HARMLESS[0], None), |hold| (hold.reason, Some(clip(&(hold.message + way_on)))));
    let (generation, count) = (policy.metadata.generation.unwrap_or_default(), |count: usize| count.try_into().ok());
    let facts = ConditionFacts { verdict: None, reason, message: message.as_deref().unwrap_or_default(), generation };
    let before = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let first = summary.notes.first().map(|note| clip(&format!("{}: {}, {}", note.name, note.stage, note.message)));
    NodePolicyStatus {
        observed_generation: Some(generation),
        state: Some(summary.state.to_owned()),
        conditions: [("Healthy", HARMLESS.contains(&reason)), ("Stalled", summary.state == "invalid")]
            .map(|(kind, holds)| facts.condition(kind, Some(holds), before, now))
            .into(),
        message: message.or(first).or(summary.outlook),
        total: count(summary.total),
        waiting: count(summary.waiting),
        in_flight: count(summary.in_flight),
        need_a_person: count(summary.need_a_person),
        unknown: count(summary.unknown),
        nodes: Some(summary.notes).filter(|notes| !notes.is_empty()),
        wave_began: memory.wave.map(|time| time.to_string()),
        canaries_helped: memory.canaries_helped.map(|time| time.to_string()),
    }
}

/// What an earlier leader has left.
pub fn memory_in(policy: &NodePolicy) -> Memory {
    let time = |pick: fn(&NodePolicyStatus) -> &Option<String>| read_time(pick(policy.status.as_ref()?).as_ref()?);
    Memory {
        wave: time(|status| &status.wave_began),
        canaries_helped: time(|status| &status.canaries_helped),
        ..Memory::default()
    }
}

/// For a new reason to worry, and for each node that it would now work on if it did not only observe.
pub fn events(before: Option<&NodePolicyStatus>, after: &NodePolicyStatus) -> Vec<NewEvent> {
    let known = before.and_then(|before| before.conditions.first()).map(|condition| &condition.reason);
    let worry = after.conditions.first().into_iter().filter(|now| now.status == "False" && known != Some(&now.reason));
    let listed = before.and_then(|before| before.nodes.as_deref()).unwrap_or_default();
    let observed = after.nodes.iter().flatten().filter(|note| note.stage == "observed" && !listed.contains(note));
    let observed = observed.map(|note| NewEvent::normal("Observed", format!("{}: {}", note.name, note.message)));
    worry.map(|condition| NewEvent::warning(&condition.reason, &condition.message)).chain(observed).collect()
}

pub fn metrics(policies: &[Arc<NodePolicy>]) -> String {
    let policies: Vec<_> = policies.iter().filter_map(|one| Some((one.name_any(), one.status.as_ref()?))).collect();
    let nodes = policies.iter().flat_map(|(name, status)| {
        let NodePolicyStatus { waiting, in_flight, need_a_person, unknown, .. } = status;
        [("waiting", waiting), ("in_flight", in_flight), ("need_a_person", need_a_person), ("unknown", unknown)]
            .map(|(state, count)| (format!(r#"policy="{name}",state="{state}""#), count.unwrap_or_default()))
    });
    let healthy = policies.iter().map(|(name, status)| {
        (format!(r#"policy="{name}""#), status.conditions.first().is_none_or(|healthy| healthy.status == "True").into())
    });
    gauge("policy_nodes", "A policy's nodes that are not simply well.", nodes)
        + &gauge("policy_healthy", "0 while a policy needs a look.", healthy)
}
