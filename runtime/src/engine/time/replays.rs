//! Holds a spout's watermark behind the tuples that may come again.
//!
//! A watermark waits until every tuple that was emitted before it is acked. One that fails keeps it
//! waiting through a [`ReplayHold`], since only the spout knows which later emit is the replay.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Marks;

/// A failure holds the watermark for this long in a spout that does not use `Retries`.
const GRACE: Duration = Duration::from_secs(1);
/// Past this many waiting watermarks, each new one replaces the last.
const MAX_WAITING: usize = 256;

/// While one is kept, the watermark does not pass the tuples whose failure it came with.
#[derive(Debug, Clone)]
pub(crate) struct ReplayHold {
    _share: Arc<()>,
}

/// A hold that is yet to be taken. Keeping it holds nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct WeakReplayHold(Weak<()>);

impl WeakReplayHold {
    pub fn take(&self) -> Option<ReplayHold> {
        self.0.upgrade().map(|_share| ReplayHold { _share })
    }
}

/// A hold is no part of the reason for a failure that it travels in.
impl PartialEq for WeakReplayHold {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for WeakReplayHold {}

/// The failures whose replays are not acked yet.
#[derive(Default)]
pub(crate) struct ReplayHolds(Vec<Failure>);

struct Failure {
    /// When the first of its tuples was emitted.
    emitted_at: Duration,
    hold: Arc<()>,
    /// The reading time until which it counts even if no hold is kept.
    grace_until: Duration,
}

impl ReplayHolds {
    /// `now` is the reading time.
    pub fn add(&mut self, emitted_at: Duration, now: Duration) -> WeakReplayHold {
        let hold = Arc::new(());
        let weak = WeakReplayHold(Arc::downgrade(&hold));
        self.0.push(Failure { emitted_at, hold, grace_until: now + GRACE });
        weak
    }

    /// Forgets the failures that no longer count.
    pub fn prune(&mut self, now: Duration) {
        self.0.retain(|it| now < it.grace_until || Arc::strong_count(&it.hold) > 1);
    }

    /// When the oldest tuple that may still be replayed was first emitted.
    pub fn oldest(&self) -> Option<Duration> {
        self.0.iter().map(|failure| failure.emitted_at).min()
    }
}

/// The watermarks that wait for the tuples before them.
#[derive(Default)]
pub(super) struct ReplayGate {
    /// The waiting watermarks, each with the time at which it was made.
    waiting: VecDeque<(Marks, Duration)>,
    passed: Marks,
}

impl ReplayGate {
    /// Takes the latest watermarks, and returns those that may be sent. `oldest` tells when the
    /// oldest tuple that may come again was emitted.
    pub fn pass(
        &mut self,
        mut latest: Marks,
        now: Duration,
        oldest: impl FnOnce() -> Option<Duration>,
    ) -> Marks {
        if latest != *self.waiting.back().map_or(&self.passed, |(marks, _)| marks) {
            self.waiting.truncate(MAX_WAITING - 1);
            self.waiting.push_back((latest.clone(), now));
        }
        if self.is_holding() {
            let oldest = oldest().unwrap_or(Duration::MAX);
            while let Some((mark, _)) = self.waiting.pop_front_if(|(_, made)| *made < oldest) {
                self.passed = mark;
            }
        }
        // A spout that has woken says so at once.
        let mut passed = self.passed.clone();
        for (passed, latest) in passed.all_mut().zip(latest.all_mut()) {
            passed.flow = passed.flow.min(latest.flow);
        }
        passed
    }

    pub fn is_holding(&self) -> bool {
        !self.waiting.is_empty()
    }
}
