//! Picks the tuples whose latency is measured: all of a slow stream, few of a fast one.
//!
//! The gap to the next sample is drawn before its tuples are seen, and each sample is weighted by
//! the mean gap, so slow tuples are neither favoured nor missed.

use std::time::Duration;

/// Two clock reads this far apart cost well under 1%.
const AIM: Duration = Duration::from_micros(100);
const MAX_WEIGHT: u32 = 1024;

pub(crate) struct Sampler {
    countdown: u32,
    weight: u32,
    last: Duration,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            countdown: 1,
            weight: 1,
            last: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Whether to measure this tuple. If so, call [`Sampler::take`].
    #[inline]
    pub fn due(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// How many tuples come before the one that is due.
    #[inline]
    pub fn until_due(&self) -> u32 {
        self.countdown - 1
    }

    /// Lets so many of those go by.
    #[inline]
    pub fn pass(&mut self, tuples: u32) {
        self.countdown -= tuples;
    }

    /// Returns how many tuples this sample stands for.
    pub fn take(&mut self, now: Duration) -> u32 {
        let weight = self.weight;
        let gap = now.saturating_sub(std::mem::replace(&mut self.last, now));
        if gap < AIM {
            self.weight = (weight * 2).min(MAX_WEIGHT);
        } else if gap > AIM * 10 {
            self.weight = (weight / 2).max(1);
        }
        self.countdown = self.random.u32(1..self.weight * 2);
        weight
    }

    /// Goes back to every tuple once a fast stream has slowed down.
    pub fn catch_up(&mut self, now: Duration) {
        if now.saturating_sub(self.last) > AIM * 1000 {
            self.countdown = 1;
            self.weight = 1;
        }
    }
}
