//! Notices an operation that is decided on again after it has run, and has it rest for longer each time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::operation::{Decision, Operation};

const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(10 * 60);

/// An operation's name, and one of its targets.
type Key = (String, String);

struct Tried {
    count: u32,
    /// How the last one ended, unless well.
    error: Option<String>,
    /// `None` until the last one is known to have been in vain.
    rests_until: Option<Instant>,
}

/// Remembers the operations that have run, so that one that does not help is tried less and less often.
#[derive(Default)]
pub struct Tries(HashMap<Key, Tried>);

/// What has been tried in vain.
pub struct Stall {
    pub operation: String,
    pub targets: Vec<String>,
    pub message: String,
}

fn keys(operation: &Operation) -> impl Iterator<Item = Key> {
    operation.targets.iter().map(|target| (operation.name.clone(), target.clone()))
}

impl Tried {
    fn rest(&self) -> Duration {
        crate::backoff::delay(FIRST_REST, LONGEST_REST, self.count - 1)
    }

    fn story(&self) -> String {
        let tries = if self.count == 1 { "1 try".to_owned() } else { format!("{} tries", self.count) };
        format!("no progress in {tries}{}", self.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default())
    }
}

impl Tries {
    pub fn note(&mut self, operation: &Operation, error: Option<&str>) {
        for key in keys(operation) {
            let count = self.0.get(&key).map_or(0, |tried| tried.count) + 1;
            self.0.insert(key, Tried { count, error: error.map(str::to_owned), rests_until: None });
        }
    }

    /// Puts to rest what has just run and is in the decision again. With any, the decision has to be made anew.
    pub fn find_stalls(&mut self, decision: &Decision, now: Instant) -> Vec<Stall> {
        let mut stalls = Vec::new();
        for operation in &decision.operations {
            let (mut targets, mut message) = (Vec::new(), String::new());
            for key in keys(operation) {
                if let Some(tried) = self.0.get_mut(&key).filter(|tried| tried.rests_until.is_none()) {
                    tried.rests_until = Some(now + tried.rest());
                    message =
                        format!("{}; {}. It rests for {} s", operation.reason, tried.story(), tried.rest().as_secs());
                    targets.push(key.1);
                }
            }
            stalls.extend((!targets.is_empty()).then(|| Stall { operation: operation.name.clone(), targets, message }));
        }
        stalls
    }

    /// Forgets what a decision that has met no stall no longer asks for. Each decision stops at its first rule with
    /// work, so only an idle one speaks for what has rested. Of a target that is still settling it is too soon to say.
    pub fn forget_the_done(&mut self, decision: &Decision, now: Instant) {
        let is_idle = decision.operations.is_empty();
        let settling: HashSet<&String> =
            decision.blocked.iter().filter(|one| one.may_pass).flat_map(|one| &one.targets).collect();
        self.0.retain(|(_, target), tried| {
            settling.contains(target) || tried.rests_until.is_some_and(|end| now < end || !is_idle)
        });
    }

    pub fn resting(&self, now: Instant) -> HashMap<Key, String> {
        let resting = self.0.iter().filter(|(_, tried)| tried.rests_until.is_some_and(|end| now < end));
        resting.map(|(key, tried)| (key.clone(), tried.story())).collect()
    }

    /// When the first of those that are blocked by their rest may be tried again, unless they have had `most` tries.
    pub fn next_try(&self, decision: &Decision, most: u32) -> Option<Instant> {
        self.blocking(decision).filter(|tried| tried.count < most).filter_map(|tried| tried.rests_until).min()
    }

    pub fn is_stuck(&self, decision: &Decision) -> bool {
        self.blocking(decision).next().is_some()
    }

    fn blocking(&self, decision: &Decision) -> impl Iterator<Item = &Tried> {
        let keys = decision
            .blocked
            .iter()
            .flat_map(|blocked| blocked.targets.iter().map(|target| (blocked.what.clone(), target.clone())));
        keys.filter_map(|key| self.0.get(&key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::Phase;
    use crate::reconcile::operation::{Blocked, Work};

    #[test]
    fn a_try_still_counts_after_its_target_has_looked_well_for_a_while() {
        let (targets, reason) = (vec!["w1".to_owned()], String::new());
        let decision =
            |operations, blocked| Decision { phase: Phase::Completed, operations, blocked, needs_approval: Vec::new() };
        let restart = Operation {
            name: "restart".to_owned(),
            targets: targets.clone(),
            reason: reason.clone(),
            work: Work::AwaitEtcd,
        };
        let young = decision(Vec::new(), vec![Blocked { what: "kubelet".to_owned(), targets, reason, may_pass: true }]);
        let (due, mut tries, now) = (decision(vec![restart], Vec::new()), Tries::default(), Instant::now());
        for rest in [10, 20, 40] {
            tries.note(&due.operations[0], None);
            tries.forget_the_done(&young, now);
            assert!(tries.find_stalls(&due, now)[0].message.ends_with(&format!("It rests for {rest} s")));
        }
        tries.note(&due.operations[0], None);
        tries.forget_the_done(&decision(Vec::new(), Vec::new()), now);
        assert!(tries.find_stalls(&due, now).is_empty());
    }
}
