//! The next move of one node's episode, whatever the other nodes do.

use std::cell::Cell;
use std::time::Duration;

use super::decide::{Mode, Snapshot};
use super::episode::{Episode, Phase};
use super::member::{End, Member, Outcome, Reading, Run};
use super::rules::{Rung, Trigger};
use crate::engine::Timestamp;
use crate::workflow::HumanDuration;

/// A node that has had to give up its turn goes to the back of the line.
const WITHDRAWN_FOR: HumanDuration = HumanDuration::seconds(30);
const REFUSED_FOR: (Duration, Duration) = (Duration::from_secs(60), Duration::from_hours(12));
/// An agent that is there answers at once. One that is not must not hold up the other nodes.
const ASKING_KEEPS_ITS_TURN_FOR: HumanDuration = HumanDuration::seconds(10);
/// A fence that has not begun by then has the agent asked again.
const SILENCE_HOLDS_FOR: HumanDuration = HumanDuration::minutes(5);
/// A node that is down for less after its rung has not been harmed by it.
const BLIP: HumanDuration = HumanDuration::minutes(1);

/// A NodeRun that is to be made, for the episode's rung.
#[derive(Debug, Clone, PartialEq)]
pub enum Job {
    Ask,
    Prepare,
    /// With the node that runs it, if that is another.
    Work(Option<String>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Act {
    /// Stores the episode, or with `None` forgets it.
    Note(Option<Episode>),
    Create(Job),
    /// Cancels the episode's run, for this reason.
    Withdraw(String),
}

pub(super) enum Step {
    Wait,
    Do(Act),
    /// It goes on like this once it is its turn.
    Turn(Episode),
}

fn note(episode: Episode) -> Step {
    Step::Do(Act::Note(Some(episode)))
}

/// What holds for all of a policy's nodes at one moment.
pub(super) struct Scene<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// Why no node may go down now.
    pub closed: Option<String>,
    /// `None` while so many nodes are unhealthy that the cause is probably not on them.
    pub calm_since: Option<Timestamp>,
    /// The nearest moment that has been asked about, and is still to come.
    pub wake_at: Cell<Option<Timestamp>>,
}

impl Scene<'_> {
    pub fn has_passed(&self, since: Timestamp, span: HumanDuration) -> bool {
        let end = since.plus_ms(span.millis());
        if self.snapshot.now < end {
            self.wake_at.update(|known| Some(known.map_or(end, |known| known.min(end))));
        }
        end <= self.snapshot.now
    }

    /// Time in which nothing could be seen does not count.
    fn has_been_seen_for(&self, since: Timestamp, span: HumanDuration) -> bool {
        self.has_passed(since.max(self.snapshot.heard_since), span)
    }

    fn lasting(&self) -> HumanDuration {
        match self.snapshot.rules.trigger {
            Trigger::Condition { lasting, .. } => lasting,
            Trigger::Every(_) => HumanDuration::default(),
        }
    }

    /// The period of `every`, and when it has begun for this node. `None` for one that is in an episode.
    pub fn period_of(&self, node: &Member) -> Option<(Timestamp, HumanDuration)> {
        let rules = self.snapshot.rules;
        let Trigger::Every(period) = rules.trigger else { return None };
        // Or weekly work would come a little later each week, until it has missed its window.
        let period = HumanDuration(if rules.schedule.has_windows() { period.0 / 10 * 9 } else { period.0 });
        let Some(last) = &node.episode else { return Some((node.created, period)) };
        let is_over = last.phase.has_ended() || last.phase == Phase::GivenUp && !last.harmed;
        is_over.then(|| (last.worked.unwrap_or(last.began), period))
    }

    fn is_met(&self, node: &Member) -> bool {
        match (&self.snapshot.rules.trigger, self.period_of(node)) {
            (Trigger::Condition { .. }, _) => node.reading == Reading::Met,
            (_, Some((since, period))) => self.has_passed(since, period),
            (_, None) => node.episode.as_ref().is_some_and(|open| open.phase != Phase::Watching),
        }
    }

    /// The longest wait goes first, or a window that is too short for all would never reach the last names. The control
    /// plane lets the workers of its own round pass.
    pub fn in_line_since(&self, node: &Member) -> Timestamp {
        let (since, round) = self.period_of(node).unwrap_or((node.reading_since, self.snapshot.rules.forget_after));
        match () {
            () if node.is_of_the_control_plane => since.plus_ms(round.millis()),
            () if self.snapshot.rules.wanted().is_none() && node.episode.is_none() => Timestamp::default(),
            () => since,
        }
    }

    /// Whether it meets `when`.
    pub fn is_due(&self, node: &Member) -> bool {
        self.is_met(node) && self.has_been_seen_for(node.reading_since, self.lasting())
    }

    fn is_well(&self, node: &Member) -> bool {
        let is_as_it_should_be = node.is_up || !self.snapshot.rules.is_routine;
        !self.is_met(node) && node.reading == Reading::Clear && !node.is_left_down && is_as_it_should_be
    }

    /// From when `healthyFor` counts, if it is well.
    pub fn well_since(&self, node: &Member, since: Timestamp) -> Option<Timestamp> {
        let up_since = if self.snapshot.rules.is_routine { node.up_or_down_since } else { since };
        self.is_well(node).then(|| node.reading_since.max(up_since).max(since).max(self.snapshot.heard_since))
    }

    fn has_stayed_well(&self, node: &Member, since: Timestamp) -> bool {
        self.well_since(node, since).is_some_and(|since| self.has_passed(since, self.snapshot.rules.healthy_for))
    }

    /// Why no work on it may begin, whatever its condition says.
    pub fn left_alone(&self, node: &Member) -> Option<&'static str> {
        node.left_alone.or((self.snapshot.rules.is_routine && !node.is_up).then_some("it is not Ready"))
    }

    /// Why what has been set out for it is not to begin after all.
    fn objection(&self, node: &Member) -> Option<String> {
        let cleared = (!self.is_met(node)).then_some("its condition has cleared");
        self.snapshot.mode.objection().or(cleared).or(self.left_alone(node)).map(str::to_owned)
    }

    fn rung(&self, episode: &Episode) -> Option<&Rung> {
        self.snapshot.rules.ladder.get(episode.rung)
    }

    fn within(&self, episode: &Episode) -> HumanDuration {
        self.rung(episode).map(|rung| rung.within).unwrap_or_default()
    }

    /// Whether it takes up one of the places of the pace.
    pub fn has_its_turn(&self, node: &Member) -> bool {
        node.episode.as_ref().is_some_and(|episode| match episode.phase {
            Phase::Asking => !self.has_passed(episode.since, ASKING_KEEPS_ITS_TURN_FOR),
            Phase::Preparing | Phase::Working => true,
            Phase::Watching => !self.is_well(node) && !self.has_been_seen_for(episode.since, self.within(episode)),
            _ => false,
        })
    }

    /// The nodes come back one by one after a wide outage, and the last of them are not dead.
    fn may_fence(&self, node: &Member) -> bool {
        let calm = HumanDuration(self.lasting().0 + self.snapshot.rules.agent_timeout.0);
        node.is_silent && self.calm_since.is_some_and(|since| self.has_passed(since, calm))
    }

    pub fn step(&self, node: &Member) -> Step {
        let Snapshot { now, mode, .. } = *self.snapshot;
        let Some(episode) = &node.episode else { return self.begin(node, 0) };
        if mode == Mode::Deleted && matches!(node.run, None | Some(Run::Over(_))) {
            return Step::Do(Act::Note(None));
        }
        match episode.phase {
            Phase::Preparing | Phase::Working => self.follow(node, episode),
            Phase::Watching => self.judge(node, episode),
            Phase::Helped | Phase::Over => self.after_its_end(node, episode),
            _ if self.has_stayed_well(node, episode.began) => note(episode.moved_to(Phase::Over, now, "")),
            Phase::GivenUp if self.snapshot.rules.wanted().is_none() && !episode.harmed => self.begin(node, 0),
            Phase::GivenUp => Step::Wait,
            _ if self.rung(episode).is_none() => note(episode.moved_to(Phase::GivenUp, now, "no rung is left")),
            Phase::Asking | Phase::Silent => self.ask(node, episode),
            Phase::Waiting | Phase::Refused if self.has_passed(episode.since, HumanDuration::default()) => {
                self.turn(node, episode.moved_to(Phase::Asking, now, ""))
            }
            Phase::Waiting | Phase::Refused => Step::Wait,
        }
    }

    fn turn(&self, node: &Member, next: Episode) -> Step {
        if self.is_due(node) && self.left_alone(node).is_none() { Step::Turn(next) } else { Step::Wait }
    }

    fn begin(&self, node: &Member, rung: usize) -> Step {
        if !self.is_due(node) {
            return Step::Wait;
        }
        let Snapshot { now, policy, .. } = *self.snapshot;
        let new = Episode { rung, began: now, policy: policy.to_owned(), ..Episode::default() };
        self.turn(node, new.moved_to(Phase::Asking, now, ""))
    }

    fn after_its_end(&self, node: &Member, last: &Episode) -> Step {
        let Snapshot { rules, now, .. } = *self.snapshot;
        match (self.has_passed(last.since, rules.forget_after), rules.wanted()) {
            (true, None) if last.harmed => note(Episode { harmed: false, ..last.clone() }),
            (_, None) => self.begin(node, 0),
            (true, _) => Step::Do(Act::Note(None)),
            (false, _) if self.rung(last).is_some() => self.begin(node, last.rung),
            // Another update so soon is no fault, and can wait.
            (false, _) if rules.is_routine || !self.is_due(node) || node.left_alone.is_some() => Step::Wait,
            (false, _) => {
                let why = format!("it has relapsed within {}, and no rung is left", rules.forget_after);
                note(Episode { began: now, ..last.moved_to(Phase::GivenUp, now, why) })
            }
        }
    }

    fn put_off(&self, episode: &Episode, why: impl Into<String>) -> Step {
        note(episode.turned_back().moved_to(Phase::Waiting, self.snapshot.now.plus_ms(WITHDRAWN_FOR.millis()), why))
    }

    /// The next rung would be harsher, and is no answer to a mistake in `agent.yaml` or to a drain that hangs.
    fn refuse(&self, episode: &Episode, why: &str) -> Step {
        let pause = crate::backoff::delay(REFUSED_FOR.0, REFUSED_FOR.1, episode.refusals.saturating_mul(2));
        let refused = episode.turned_back().moved_to(
            Phase::Refused,
            self.snapshot.now.plus_ms(HumanDuration(pause).millis()),
            why,
        );
        note(Episode { refusals: episode.refusals.saturating_add(1), ..refused })
    }

    fn climb(&self, episode: &Episode, why: String) -> Step {
        let next = Episode { rung: episode.rung.saturating_add(1), refusals: 0, ..episode.clone() };
        let phase = if self.rung(&next).is_some() { Phase::Waiting } else { Phase::GivenUp };
        note(next.moved_to(phase, self.snapshot.now, why))
    }

    fn ask(&self, node: &Member, episode: &Episode) -> Step {
        let Snapshot { rules, now, .. } = *self.snapshot;
        let work = |rung: usize| {
            let phase = if rules.ladder[rung].spec.prepare.is_some() { Phase::Preparing } else { Phase::Working };
            let skipped_from = (rung > episode.rung).then_some(episode.rung);
            self.turn(node, Episode { rung, skipped_from, was_up: node.is_up, ..episode.moved_to(phase, now, "") })
        };
        let rung = &rules.ladder[episode.rung];
        match (self.objection(node), &node.run) {
            (Some(why), _) => self.put_off(episode, why),
            (_, None) => Step::Do(Act::Create(Job::Ask)),
            (_, Some(Run::Over(_))) if rung.spec.fences => {
                self.climb(episode, "its agent answers, so the machine is alive and is not fenced".to_owned())
            }
            (_, Some(Run::Over(answer))) if answer.end != End::Succeeded && rung.run_on.is_none() => {
                self.refuse(episode, &answer.error)
            }
            (_, Some(Run::Over(_))) => work(episode.rung),
            _ if !self.has_been_seen_for(episode.since, rules.agent_timeout) => Step::Wait,
            _ if episode.phase == Phase::Asking => {
                let why = format!("its agent has not answered in {}", rules.agent_timeout);
                note(episode.moved_to(Phase::Silent, episode.since, why))
            }
            _ => {
                let may_run = |rung: &Rung| rung.run_on.is_some() && (!rung.spec.fences || self.may_fence(node));
                (episode.rung..rules.ladder.len()).find(|&rung| may_run(&rules.ladder[rung])).map_or(Step::Wait, work)
            }
        }
    }

    fn follow(&self, node: &Member, episode: &Episode) -> Step {
        let fences = self.rung(episode).is_some_and(|rung| rung.spec.fences);
        let objection = || {
            let may_be_alive = || !self.may_fence(node) || self.has_passed(episode.since, SILENCE_HOLDS_FOR);
            let of_a_fence = (fences && may_be_alive()).then(|| "it may be alive, and is not fenced".to_owned());
            self.objection(node).or_else(|| self.closed.clone()).or(of_a_fence)
        };
        let withdraw = |why: Option<String>| why.map_or(Step::Wait, |why| Step::Do(Act::Withdraw(why)));
        match &node.run {
            None => objection().map_or_else(|| self.create(node, episode), |why| self.put_off(episode, why)),
            Some(Run::Queued) if episode.phase == Phase::Preparing => {
                let is_silent = self.has_been_seen_for(episode.since, self.snapshot.rules.agent_timeout);
                withdraw(objection().or(is_silent.then(|| "its agent has fallen silent".to_owned())))
            }
            Some(Run::Queued | Run::Draining) => withdraw(objection()),
            // Nothing bounds the wait for a machine that has died in a run without a drain.
            Some(Run::Going) if episode.phase == Phase::Preparing => withdraw(objection()),
            Some(Run::Unwinding) if episode.phase == Phase::Preparing => self.put_off(episode, "it was called off"),
            Some(Run::Going) => withdraw(self.snapshot.mode.objection().map(str::to_owned)),
            Some(Run::Unwinding) => Step::Wait,
            Some(Run::Over(outcome)) => self.conclude(episode, outcome),
        }
    }

    fn create(&self, node: &Member, episode: &Episode) -> Step {
        let Some(rung) = self.rung(episode) else { return self.put_off(episode, "") };
        if episode.phase == Phase::Preparing || rung.run_on.is_none() {
            return Step::Do(Act::Create(if episode.phase == Phase::Preparing {
                Job::Prepare
            } else {
                Job::Work(None)
            }));
        }
        let helpers: Vec<&String> =
            self.snapshot.helpers[episode.rung].iter().filter(|&name| *name != node.name).collect();
        // After a refusal another has its turn.
        match helpers.get(episode.refusals as usize % helpers.len().max(1)) {
            Some(&helper) => Step::Do(Act::Create(Job::Work(Some(helper.clone())))),
            None => self.refuse(episode, "runOn selects no other Node that is Ready and not cordoned"),
        }
    }

    fn conclude(&self, episode: &Episode, outcome: &Outcome) -> Step {
        let (Snapshot { rules, now, .. }, error) = (*self.snapshot, &outcome.error);
        let has_acted = outcome.has_acted && episode.phase == Phase::Working;
        let has_failed = outcome.is_left_down || outcome.end == End::Failed;
        let ended = outcome.ended.unwrap_or(episode.since).clamp(episode.since.min(now), now);
        let after = match has_acted {
            true => Episode {
                worked: Some(episode.since),
                harmed: episode.harmed || (episode.was_up && has_failed),
                refusals: 0,
                skipped_from: None,
                ..episode.clone()
            },
            false => episode.turned_back(),
        };
        match outcome.end {
            End::ForAPerson => {
                let rung = after.rung.saturating_add(has_acted.into());
                note(Episode { rung, failed: Some(now), ..after.moved_to(Phase::GivenUp, now, error) })
            }
            End::Failed if has_acted && rules.is_routine => self.has_not_helped(&after, error),
            _ if has_acted => note(after.moved_to(Phase::Watching, ended, error)),
            End::NotNeeded => note(after.moved_to(Phase::Watching, ended, "it has found nothing to do")),
            End::Succeeded => note(after.moved_to(Phase::Working, now, "")),
            End::Withdrawn => self.put_off(episode, error),
            End::Failed => self.refuse(episode, error),
        }
    }

    fn has_not_helped(&self, episode: &Episode, cause: &str) -> Step {
        let workflow = self.rung(episode).map_or("its rung", |rung| &rung.spec.workflow);
        let why = format!("{workflow} has not helped: {cause}");
        self.climb(&Episode { failed: Some(self.snapshot.now), ..episode.clone() }, why)
    }

    fn judge(&self, node: &Member, episode: &Episode) -> Step {
        let Snapshot { rules, now, .. } = *self.snapshot;
        if self.has_stayed_well(node, episode.since) {
            let has_worked = episode.worked.is_some();
            let ended = episode.moved_to(if has_worked { Phase::Helped } else { Phase::Over }, now, "");
            return note(Episode { rung: episode.rung.saturating_add(has_worked.into()), harmed: false, ..ended });
        }
        if node.is_left_down && !self.is_met(node) {
            let why = format!("it stays cordoned: {}", episode.note);
            return note(Episode {
                rung: episode.rung.saturating_add(1),
                failed: Some(now),
                ..episode.moved_to(Phase::GivenUp, now, why)
            });
        }
        let is_overdue = node.left_alone.is_none() && self.has_been_seen_for(episode.since, self.within(episode));
        let also = if episode.note.is_empty() { String::new() } else { format!("; {}", episode.note) };
        // At once, before something replaces it.
        let has_gone_down = episode.was_up && !node.is_up && !node.is_held && episode.worked.is_some();
        if has_gone_down && self.has_been_seen_for(node.up_or_down_since.max(episode.since), BLIP) {
            self.has_not_helped(&Episode { harmed: true, ..episode.clone() }, &format!("the node has gone down{also}"))
        } else if is_overdue && self.is_due(node) {
            self.has_not_helped(episode, &format!("the condition holds after {}{also}", self.within(episode)))
        } else if !self.is_well(node) && self.has_been_seen_for(episode.since, rules.forget_after) {
            self.has_not_helped(episode, &format!("the node has not stayed well in {}", rules.forget_after))
        } else {
            Step::Wait
        }
    }
}
