//! The delay before a retry. This is the one module that uses the backoff crate.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use crate::engine::RetryPolicy;
use crate::limits::DURATION_MAX;
use crate::workflow::HumanDuration;

/// The delay after the step's `failures`th failed attempt. It is journalled, so it is drawn only once.
pub fn pick(policy: &RetryPolicy, failures: u32) -> HumanDuration {
    let longest = policy.max_delay.map_or(DURATION_MAX, |span| span.0);
    // The crate would get here by one step for each failure; a poll may have had a million.
    let grown = policy.delay.0.as_secs_f64() * policy.factor.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
    let mut schedule = ExponentialBackoffBuilder::new()
        .with_initial_interval(Duration::try_from_secs_f64(grown).map_or(longest, |delay| delay.min(longest)))
        .with_randomization_factor(policy.jitter)
        .with_max_interval(longest)
        .with_max_elapsed_time(None)
        .build();
    // Its jitter can exceed the maximum.
    HumanDuration(schedule.next_backoff().map_or(longest, |delay| delay.min(longest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(jitter: f64) -> RetryPolicy {
        let (delay, max_delay) = (HumanDuration::seconds(1), Some(HumanDuration::seconds(30)));
        RetryPolicy { attempts: 9, delay, factor: 2.0, max_delay, jitter, on_exit_codes: None }
    }

    #[test]
    fn delays_grow_to_their_maximum() {
        let delays = [1, 2, 3, 5, 6, u32::MAX].map(|failures| pick(&policy(0.0), failures).millis());
        assert_eq!(delays, [1000, 2000, 4000, 16_000, 30_000, 30_000]);
    }

    #[test]
    fn jitter_stays_within_its_fraction_and_under_the_maximum() {
        let drawn: Vec<u64> = (0..200).map(|_| pick(&policy(0.2), 1).millis()).collect();
        assert!(drawn.iter().all(|ms| (800..=1200).contains(ms)) && drawn.iter().any(|&ms| ms != drawn[0]));
        assert!((0..200).all(|_| pick(&policy(0.2), 9).millis() <= 30_000));
    }
}
