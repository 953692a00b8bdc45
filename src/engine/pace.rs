//! Whether the next item of a list may start. It knows nothing of runs, so any scheduler can ask it.

use serde::{Deserialize, Serialize};

use super::Timestamp;
use crate::workflow::{Fault, HumanDuration, Share, Window};

/// A `pace` with its templates filled in and its percentages worked out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pacing {
    pub parallel: u32,
    pub max_failures: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: u32,
    /// Without one, the canaries are followed by an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak: Option<HumanDuration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Window,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How far a list has got. An item that is skipped counts nowhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub succeeded: u32,
    pub failed: u32,
    pub in_flight: u32,
    /// The soak is over, or the approval has been given.
    pub canaries_passed: bool,
}

/// The item that is next in line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Nothing,
    /// Of the same group as those in flight, if there are any.
    InGroup,
    OfAnotherGroup,
}

/// A pace gives this answer when it is asked whether the next item may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Start,
    /// Until an item in flight ends.
    Wait,
    Soak(HumanDuration),
    AskApproval,
    /// The window opens after this many milliseconds.
    Closed(u64),
    /// Nothing is in flight, and nothing more is going to start.
    Over,
}

impl Pacing {
    pub fn new(parallel: Share, max_failures: Share, items: usize) -> Result<Self, Fault> {
        if parallel.is_zero() {
            return Err(Fault::new("`parallel` is 1 or more"));
        }
        let (parallel, max_failures) = (parallel.of(items).max(1), max_failures.of(items));
        Ok(Self { parallel, max_failures, canary: 0, soak: None, window: Window::default() })
    }

    pub fn next_move(&self, tally: Tally, next: Next, now: Timestamp) -> Result<Move, Fault> {
        Ok(match self.move_at_any_time(tally, next) {
            Move::Start => Some(self.window.opens_in_ms(now.0)?).filter(|&ms| ms > 0).map_or(Move::Start, Move::Closed),
            other => other,
        })
    }

    /// A canary may not fail at all.
    pub fn has_too_many_failures(&self, tally: Tally) -> bool {
        tally.failed > if self.is_on_trial(tally) { 0 } else { self.max_failures }
    }

    fn is_on_trial(&self, tally: Tally) -> bool {
        self.canary > 0 && !tally.canaries_passed
    }

    /// All but the window.
    pub(super) fn move_at_any_time(&self, tally: Tally, next: Next) -> Move {
        let is_stopped = next == Next::Nothing || self.has_too_many_failures(tally);
        let has_tried_all_canaries = self.is_on_trial(tally) && tally.succeeded + tally.in_flight >= self.canary;
        let is_full = tally.in_flight >= self.parallel.max(1);
        if tally.in_flight > 0 && (is_stopped || has_tried_all_canaries || is_full || next == Next::OfAnotherGroup) {
            Move::Wait
        } else if is_stopped {
            Move::Over
        } else if has_tried_all_canaries {
            self.soak.map_or(Move::AskApproval, Move::Soak)
        } else {
            Move::Start
        }
    }

    /// How long `waiting` more items and those in flight may take, at `mean_ms` each.
    pub fn time_left_ms(&self, tally: Tally, waiting: u32, mean_ms: u64) -> u64 {
        // Those in flight are half done, on average. The last one takes its time however few are left.
        let work = mean_ms.saturating_mul(u64::from(waiting) * 2 + u64::from(tally.in_flight)) / 2;
        (work / u64::from(self.parallel.max(1))).max(if waiting > 0 { mean_ms } else { mean_ms / 2 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_down_but_something_runs() {
        let pacing = |parallel: &str, items| Pacing::new(parallel.parse().unwrap(), Share::Percent(10), items);
        let numbers = |pacing: Pacing| (pacing.parallel, pacing.max_failures);
        assert_eq!(
            [pacing("25%", 200), pacing("25%", 3), pacing("7", 19)].map(|p| p.map(numbers)),
            [Ok((50, 20)), Ok((1, 0)), Ok((7, 1))]
        );
        assert!(pacing("0", 9).is_err() && pacing("0%", 9).is_err() && "101%".parse::<Share>().is_err());
    }

    /// Plays whole rollouts, and judges them by what the keys promise.
    #[test]
    fn no_rollout_breaks_its_pace_or_idles() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (parallel, max_failures, canary) = (random.u32(1..5), random.u32(0..3), random.u32(0..3));
            let pacing = Pacing { parallel, max_failures, canary, soak: None, window: Window::default() };
            let mut waiting: Vec<u8> = (0..random.usize(0..15)).map(|_| random.u8(0..3)).collect();
            waiting.sort_unstable();
            let (mut tally, mut flying) = (Tally::default(), Vec::new());
            loop {
                let next = match (waiting.last(), flying.first()) {
                    (None, _) => Next::Nothing,
                    (Some(next), Some(group)) if next != group => Next::OfAnotherGroup,
                    _ => Next::InGroup,
                };
                let (on_trial, started) =
                    (canary > 0 && !tally.canaries_passed, tally.succeeded + tally.failed + tally.in_flight);
                let has_failed = tally.failed > max_failures || (on_trial && tally.failed > 0);
                let may_start = next == Next::InGroup
                    && tally.in_flight < parallel
                    && !has_failed
                    && !(on_trial && started == canary);
                let verdict = pacing.next_move(tally, next, Timestamp(0)).unwrap();
                assert_eq!(verdict == Move::Start, may_start, "seed {seed}");
                match verdict {
                    Move::Start => flying.extend(waiting.pop()),
                    Move::Wait => {
                        flying.pop().unwrap();
                        *if random.u8(0..6) == 0 { &mut tally.failed } else { &mut tally.succeeded } += 1;
                    }
                    Move::AskApproval => {
                        assert!(tally.succeeded == canary && started == canary && !waiting.is_empty(), "seed {seed}");
                        tally.canaries_passed = true;
                    }
                    _ => break assert!(flying.is_empty() && (waiting.is_empty() || has_failed), "seed {seed}"),
                }
                tally.in_flight = flying.len() as u32;
            }
        }
    }
}
