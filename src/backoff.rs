//! Delays that double from a shortest to a longest one.

use std::time::Duration;

/// The delay after this many tries in vain, counted from 0.
pub fn delay(shortest: Duration, longest: Duration, tries: u32) -> Duration {
    shortest.saturating_mul(2_u32.saturating_pow(tries)).min(longest)
}

/// Gives a retry loop its next delay, and counts the tries itself.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    shortest: Duration,
    longest: Duration,
    tries: u32,
}

impl Backoff {
    pub const fn new(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest, tries: 0 }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.tries = self.tries.saturating_add(1);
        delay(self.shortest, self.longest, self.tries - 1)
    }
}

#[test]
fn it_doubles_up_to_the_longest_and_stays_there() {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
    let seconds: Vec<u64> = (0..99).map(|_| backoff.next_delay().as_secs()).collect();
    assert_eq!((&seconds[..4], seconds[98]), (&[1, 2, 4, 5][..], 5));
}
