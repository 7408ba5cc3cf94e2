//! Warnings from loops that try again many times a second.

use std::time::{Duration, Instant};

/// Most faults that a loop meets are over sooner, as an election is.
const QUIET_FOR: Duration = Duration::from_secs(3);
const REPEAT_EVERY: Duration = Duration::from_secs(30);

/// Logs a fault once it has lasted a while, and then now and again.
#[derive(Default)]
pub struct Nag {
    next: Option<Instant>,
    has_spoken: bool,
}

impl Nag {
    pub fn warn(&mut self, message: impl std::fmt::Display) {
        let now = Instant::now();
        if now >= *self.next.get_or_insert(now + QUIET_FOR) {
            tracing::warn!("{message}");
            *self = Self { next: Some(now + REPEAT_EVERY), has_spoken: true };
        }
    }

    /// The fault is over. Says whether it was ever logged.
    pub fn clear(&mut self) -> bool {
        std::mem::take(self).has_spoken
    }
}
