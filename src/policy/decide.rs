//! Whose turn it is: the pace of a policy, and what stops it.

use std::collections::HashMap;
use std::time::Duration;

use super::episode::{Episode, Phase};
use super::member::{Member, Reading, Run};
use super::rules::Rules;
use super::step::{Act, Scene, Step};
use super::summary::{Hold, Summary};
use crate::cluster::resources::NodePolicy;
use crate::cluster::some_of;
use crate::engine::Timestamp;
use crate::gate::decide::slots_beside;
use crate::workflow::HumanDuration;

/// A node that the gate keeps waiting for longer makes way for one that it may let through. The wait grows while it lets none.
const QUEUED_FOR: (Duration, Duration) = (Duration::from_mins(5), Duration::from_hours(4));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Active,
    Observing,
    Paused,
    Deleted,
}

impl Mode {
    pub fn of(policy: &NodePolicy) -> Self {
        match () {
            () if policy.metadata.deletion_timestamp.is_some() => Self::Deleted,
            () if policy.spec.paused => Self::Paused,
            () if policy.spec.observe_only => Self::Observing,
            () => Self::Active,
        }
    }

    pub(super) fn objection(self) -> Option<&'static str> {
        match self {
            Self::Active => None,
            Self::Observing => Some("the policy only observes"),
            Self::Paused => Some("the policy is paused"),
            Self::Deleted => Some("the policy has been deleted"),
        }
    }
}

/// What one decision hands to the next. To lose it only makes a policy slower.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Memory {
    /// When the present stretch of work began, or last had a failure.
    pub wave: Option<Timestamp>,
    /// When the last of that stretch's canaries was helped. A soak may outlast their episodes.
    pub canaries_helped: Option<Timestamp>,
    /// `None` while many nodes are unhealthy.
    pub calm_since: Option<Timestamp>,
    /// How often a node has made way since the gate last let one through.
    pub ways_made: u32,
}

/// One policy and its nodes at one moment.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    /// Its UID.
    pub policy: &'a str,
    pub rules: &'a Rules,
    pub mode: Mode,
    pub members: &'a [&'a Member],
    /// For each rung, the nodes that its `runOn` selects and that can take work.
    pub helpers: &'a [Vec<String>],
    /// Nodes that were up, and have been deleted since their work began.
    pub lost: &'a [String],
    pub memory: Memory,
    /// The API has been watched without a break since then.
    pub heard_since: Timestamp,
    pub now: Timestamp,
}

pub struct Decision {
    /// At most one for each member, by its place.
    pub acts: Vec<(usize, Act)>,
    pub memory: Memory,
    /// When to decide again, even if nothing changes.
    pub wake_at: Option<Timestamp>,
    pub summary: Summary,
}

/// How many more nodes may be begun, and why no more.
struct Room {
    for_any: usize,
    /// Of those that have not had a rung yet.
    for_new: usize,
    /// Of those that are up.
    for_up: usize,
    /// No node that is up is begun until a person has looked.
    stop: Option<Hold>,
    shortage: Option<Hold>,
    canaries_helped: Option<Timestamp>,
    /// The work has helped a node in this stretch, and any canaries have passed.
    is_proven: bool,
}

impl Snapshot<'_> {
    fn episodes(&self) -> impl Iterator<Item = (&Member, &Episode)> {
        self.members.iter().filter_map(|&node| Some((node, node.episode.as_ref()?)))
    }

    /// So many nodes are unhealthy, in all or in one zone, that the cause is probably not on them.
    fn storm(&self) -> Option<String> {
        let (mut count, mut zones) = (0, HashMap::<&str, (usize, usize)>::new());
        for node in self.members {
            let is_taken_down = node.episode.as_ref().is_some_and(|open| open.was_up && open.phase == Phase::Working);
            let is_ill = !node.is_up || (node.reading == Reading::Met && !self.rules.is_routine);
            let counts = usize::from(is_ill && !is_taken_down && node.left_alone.is_none());
            let zone = zones.entry(&node.zone).or_default();
            (count, *zone) = (count + counts, (zone.0 + counts, zone.1 + 1));
        }
        let total = self.members.len();
        if count > 2 && count * 5 > total {
            return Some(format!("{count} of {total} nodes are unhealthy"));
        }
        let struck = zones.into_iter().filter(|&(zone, (ill, all))| !zone.is_empty() && ill > 1 && ill * 2 > all);
        struck.min().map(|(zone, (ill, all))| format!("{ill} of the {all} nodes of {zone} are unhealthy"))
    }

    fn stop(&self) -> Option<Hold> {
        let harmed = self.episodes().filter(|(_, episode)| episode.harmed).map(|(node, _)| node.name.clone());
        let names: Vec<String> = harmed.chain(self.lost.iter().map(|name| format!("{name} (deleted)"))).collect();
        (names.len() > self.rules.max_failures.of(self.members.len()) as usize).then(|| Hold {
            reason: "NodesHarmed",
            message: format!("it takes no more nodes down, since its work has failed on {}", some_of(names)),
        })
    }

    fn room(&self, scene: &Scene<'_>, wave: Timestamp, busy: usize) -> Room {
        let (rules, parallel) = (self.rules, self.rules.parallel_among(self.members.len()));
        let of_the_wave = || self.episodes().filter(|(_, episode)| episode.worked.is_some_and(|began| wave <= began));
        let mut successes: Vec<Timestamp> =
            of_the_wave().filter(|(_, ended)| ended.phase == Phase::Helped).map(|(_, ended)| ended.since).collect();
        successes.sort();
        let ramp = if scene.calm_since.is_none() {
            1
        } else {
            2_usize.saturating_pow(successes.len().try_into().unwrap_or(u32::MAX))
        };
        let helped = rules.canary.checked_sub(1).and_then(|last| successes.get(last).copied());
        let canaries_helped = self.memory.canaries_helped.filter(|&time| wave <= time).or(helped);
        let have_passed = rules.canary == 0 || canaries_helped.is_some_and(|time| scene.has_passed(time, rules.soak));
        let watched = of_the_wave().filter(|(node, open)| open.phase == Phase::Watching && !scene.has_its_turn(node));
        let for_new = if have_passed {
            usize::MAX
        } else if canaries_helped.is_some() {
            0
        } else {
            rules.canary.saturating_sub(successes.len() + watched.count() + busy)
        };

        let down = self.members.iter().filter(|node| !node.is_up && !scene.has_its_turn(node));
        let is_old = |node: &&&Member| {
            node.up_or_down_since <= wave || scene.has_passed(node.up_or_down_since, rules.forget_after)
        };
        let (excused, counted): (Vec<&&Member>, Vec<_>) = down.partition(is_old);
        let slots = slots_beside(excused.len(), parallel.try_into().unwrap_or(u32::MAX));
        let for_up = slots.saturating_sub(busy + counted.len());
        let shortage = match () {
            () if for_new == 0 => Some(Hold {
                reason: "Soaking",
                message: match canaries_helped.map(|time| time.plus_ms(rules.soak.millis()).to_seconds()) {
                    Some(end) => format!("the canaries have passed, and the others follow at {end}"),
                    None => format!(
                        "the canaries have to stay well for {}, and the others follow {} later",
                        rules.healthy_for, rules.soak
                    ),
                },
            }),
            () if for_up == 0 && !counted.is_empty() => Some(Hold {
                reason: "NodesDown",
                message: format!("not Ready: {}", some_of(counted.iter().map(|node| node.name.clone()))),
            }),
            () => None,
        };
        Room {
            for_any: ramp.min(parallel).saturating_sub(busy),
            for_new,
            for_up,
            stop: self.stop(),
            shortage,
            canaries_helped,
            is_proven: have_passed && (canaries_helped.is_some() || !successes.is_empty()),
        }
    }

    pub fn decide(&self) -> Decision {
        let (storm, closed) = (self.storm(), self.rules.schedule.check_is_open(self.now.0).err());
        let scene = Scene {
            snapshot: self,
            calm_since: storm.is_none().then(|| self.memory.calm_since.unwrap_or(self.now)),
            wake_at: closed.as_ref().map(|closed| self.now.plus_ms(closed.for_ms)).into(),
            closed: closed.map(|closed| closed.reason),
        };
        let (mut acts, mut line) = (Vec::new(), Vec::new());
        for (place, node) in self.members.iter().enumerate() {
            match scene.step(node) {
                Step::Wait => {}
                Step::Do(act) => acts.push((place, act)),
                Step::Turn(next) => line.push((place, next)),
            }
        }

        let busy = self.members.iter().filter(|node| scene.has_its_turn(node)).count();
        let failures = self.episodes().filter_map(|(_, episode)| episode.failed);
        let wave = failures.chain([self.memory.wave.unwrap_or(self.now)]).max().unwrap_or(self.now).min(self.now);
        let mut room = self.room(&scene, wave, busy);
        // A node that is on the ladder goes on before another is begun.
        line.sort_by_key(|(place, next)| {
            let node = self.members[*place];
            let put_off =
                node.episode.as_ref().filter(|open| open.phase == Phase::Waiting && open.failed != Some(open.since));
            let is_no_canary = node.is_of_the_control_plane && !room.is_proven;
            (
                !scene.has_its_turn(node),
                put_off.is_some(),
                next.began,
                is_no_canary,
                scene.in_line_since(node),
                &node.name,
            )
        });
        let may_begin = self.mode == Mode::Active && scene.closed.is_none();
        // An act that is about to be stored may take a place, or bring a failure to light.
        let is_settled = !acts.iter().any(|(_, act)| matches!(act, Act::Note(Some(_))));
        let mut is_anyone_left = false;
        for (place, next) in line.iter().filter(|_| may_begin && is_settled) {
            match room.admit(self.members[*place], next, scene.has_its_turn(self.members[*place])) {
                true => acts.push((*place, Act::Note(Some(next.clone())))),
                false => is_anyone_left = true,
            }
        }
        let ways_made = self.make_way(&scene, &room, (busy, is_anyone_left), &mut acts);

        let is_at_work = busy > 0 || self.episodes().any(|(_, open)| open.phase == Phase::Watching);
        // A soak may be longer than a window.
        let keeps_its_wave = may_begin || (self.mode == Mode::Active && self.rules.soak.millis() > 0);
        let goes_on = room.stop.is_none() && (is_at_work || (keeps_its_wave && !(line.is_empty() && acts.is_empty())));
        let storm = storm.map(|what| Hold {
            reason: "ManyUnhealthy",
            message: format!("{what}, so one is worked on at a time, and none is fenced"),
        });
        let closed = scene.closed.as_ref().map(|reason| {
            let opening = self.rules.schedule.next_opening(self.now.0).map(|time| Timestamp(time).to_seconds());
            let message = opening.map_or_else(|| reason.clone(), |time| format!("{reason}; it goes on at {time}"));
            Hold { reason: "WindowClosed", message }
        });
        let of_the_line = closed.or(room.shortage).filter(|_| !line.is_empty());
        let summary = Summary::of(&scene, room.stop.or(storm).or(of_the_line));
        let memory = Memory {
            wave: goes_on.then_some(wave),
            canaries_helped: room.canaries_helped.filter(|_| goes_on),
            calm_since: scene.calm_since,
            ways_made,
        };
        Decision { acts, memory, wake_at: scene.wake_at.get(), summary }
    }

    /// Withdraws runs that have not begun, and that would not be begun now. Returns the next [`Memory::ways_made`].
    fn make_way(
        &self,
        scene: &Scene<'_>,
        room: &Room,
        (busy, is_anyone_left): (usize, bool),
        acts: &mut Vec<(usize, Act)>,
    ) -> u32 {
        let is_through = |node: &&Member| {
            matches!(node.run, Some(Run::Draining | Run::Going))
                && node.episode.as_ref().is_some_and(|open| open.phase == Phase::Working)
        };
        let mut ways_made = if self.members.iter().any(is_through) { 0 } else { self.memory.ways_made };
        let patience = HumanDuration(crate::backoff::delay(QUEUED_FOR.0, QUEUED_FOR.1, ways_made));
        for (place, node) in self.members.iter().enumerate() {
            let Some(episode) = node.episode.as_ref().filter(|open| open.phase.holds_the_node()) else { continue };
            let is_queued = node.run == Some(Run::Queued);
            let why = match () {
                () if !is_queued && node.run != Some(Run::Draining) => continue,
                () if room.stop.is_some() && node.is_up && !episode.harmed => "the work has failed on another node",
                () if scene.calm_since.is_none() && busy > 1 => "many nodes are unhealthy",
                () if is_queued && is_anyone_left && scene.has_passed(episode.since, patience) => {
                    ways_made = ways_made.saturating_add(1);
                    "the gate keeps it waiting, so another node has its turn"
                }
                () => continue,
            };
            if acts.iter().all(|(other, _)| *other != place) {
                acts.push((place, Act::Withdraw(why.to_owned())));
            }
        }
        ways_made
    }
}

impl Room {
    fn admit(&mut self, node: &Member, next: &Episode, has_its_turn: bool) -> bool {
        // A node that has come to harm goes on up its own ladder.
        let (is_new, is_held_to_the_rest) = (next.worked.is_none(), node.is_up && !next.harmed);
        if is_held_to_the_rest && self.stop.is_some() {
            return false;
        }
        if has_its_turn {
            return true;
        }
        let fits = self.for_any > 0 && (self.for_new > 0 || !is_new) && (self.for_up > 0 || !is_held_to_the_rest);
        for left in [&mut self.for_any, &mut self.for_new, &mut self.for_up].into_iter().filter(|_| fits) {
            *left = left.saturating_sub(1);
        }
        fits
    }
}
