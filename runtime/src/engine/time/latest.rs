//! The latest time of one partition, which one wrong clock cannot move.
//!
//! A time up to `max_ahead` past the latest is accepted at once. One that is further ahead begins a
//! *jump*, which is accepted only if the times that follow keep agreeing with it. A time that is
//! further ahead of the machine's clock waits for that clock.
//!
//! | A jump with | Must stand for |
//! |---|---|
//! | Very many times | No time |
//! | A partition's first times | A moment |
//! | Times that jump again and again | Two seconds |
//! | Times that are close together | The idle timeout shared among them, and five seconds at least |
//! | One time | The idle timeout, and only if another clock bears it out |

use std::collections::VecDeque;
use std::time::Duration;

use super::Moment;
use super::timing::Rules;

/// A jump is accepted as far as the earliest of this many of its times.
const TIMES_KEPT: usize = 8;
/// A jump with this many times is accepted at once, so that a backlog is not held up.
const SURE_AT: u32 = 10_000;
/// A jump is forgotten after this many times in a row that go on from before it.
const REFUTED_AT: u32 = 3;
const DENSE_WAIT: Duration = Duration::from_secs(5);
const SPARSE_WAIT: Duration = Duration::from_secs(2);
const FIRST_WAIT: Duration = Duration::from_millis(50);

/// Times are microseconds since 1970.
pub(super) struct Latest {
    accepted: Option<i64>,
    /// A time up to this needs no more than a comparison.
    plain_until: i64,
    jump: Option<Jump>,
    /// The first and last of an unbroken run of times that are ahead of the machine's clock.
    future: Option<[i64; 2]>,
    /// Whether a time has come, or been accepted, since the last report.
    has_changed: bool,
}

#[derive(Default)]
struct Jump {
    /// Each of its times adds one, and each time that goes on from before the jump takes two.
    votes: u32,
    /// How many times in a row have contradicted it.
    against: u32,
    since: Duration,
    /// The last of the jump's times that nothing has contradicted, each with when it came.
    times: VecDeque<(i64, Duration)>,
}

impl Default for Latest {
    fn default() -> Self {
        Self { accepted: None, plain_until: i64::MIN, jump: None, future: None, has_changed: false }
    }
}

impl Latest {
    pub fn accepted(&self) -> Option<i64> {
        self.accepted
    }

    /// The latest time that it has, accepted or not, unless a later one is in doubt.
    pub fn claimed(&self) -> Option<i64> {
        self.accepted.or_else(|| Some(self.jump.as_ref()?.times.back()?.0))
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    #[inline]
    pub fn observe(&mut self, time: i64, rules: &Rules, now: &Moment) {
        if time <= self.plain_until {
            self.accept(time);
        } else {
            self.weigh(time, rules, *now);
        }
    }

    #[inline]
    fn accept(&mut self, time: i64) {
        self.accepted = self.accepted.max(Some(time));
        self.has_changed = true;
    }

    #[cold]
    fn weigh(&mut self, time: i64, rules: &Rules, now: Moment) {
        let horizon = now.horizon(rules.max_ahead);
        self.plain_until = i64::MIN;
        if time > horizon {
            self.future.get_or_insert([time; 2])[1] = time;
            return;
        }
        self.future = None;
        self.has_changed = true;
        let new_jump = || Jump { since: now.elapsed, ..Jump::default() };
        match time.saturating_sub(self.accepted.unwrap_or(i64::MIN)) {
            // A clock that is far behind must not keep the others from a jump.
            ahead if ahead < -rules.max_ahead => {}
            ahead if ahead <= rules.max_ahead => {
                self.accept(time);
                self.jump = self.jump.take().and_then(Jump::contradicted);
            }
            _ => self.jump.get_or_insert_with(new_jump).support(time, now),
        }
        if let (Some(accepted), None) = (self.accepted, &self.jump) {
            self.plain_until = accepted.saturating_add(rules.max_ahead).min(horizon);
        }
    }

    /// Accepts what has stood for long enough. Returns when more will have. `elsewhere` is a time
    /// that other partitions have reached.
    pub fn settle(
        &mut self,
        rules: &Rules,
        now: Moment,
        elsewhere: Option<i64>,
    ) -> Option<Duration> {
        let horizon = now.horizon(rules.max_ahead);
        // The clock has reached the first of the run, and the partition is still as far ahead.
        if let Some([first, last]) = self.future
            && first <= horizon
            && first < last
            && self.accepted < Some(last.min(horizon))
        {
            self.accept(last.min(horizon));
        }
        loop {
            let due = self.jump.as_ref()?.due(self.accepted.is_none(), rules, now, elsewhere)?;
            if now.elapsed < due {
                return Some(due);
            }
            let times = self.jump.take()?.times;
            let mut sorted: Vec<_> = times.iter().map(|(time, _)| *time).collect();
            sorted.sort_unstable();
            // A partition must not start from a clock that is far behind the others either.
            let is_full_start = self.accepted.is_none() && sorted.len() == TIMES_KEPT;
            self.accept(*sorted.get(if is_full_start { TIMES_KEPT / 2 - 1 } else { 0 })?);
            for (time, elapsed) in times {
                self.weigh(time, rules, Moment { elapsed, ..now });
            }
        }
    }
}

impl Jump {
    fn support(&mut self, time: i64, now: Moment) {
        self.votes = self.votes.saturating_add(1);
        self.against = 0;
        if self.times.len() == TIMES_KEPT {
            self.times.pop_front();
        }
        self.times.push_back((time, now.elapsed));
    }

    /// What is left of it after a time that goes on from before the jump.
    fn contradicted(mut self) -> Option<Self> {
        self.votes = self.votes.checked_sub(2).filter(|votes| *votes > 0)?;
        self.against += 1;
        self.times.clear();
        (self.against < REFUTED_AT).then_some(self)
    }

    /// When the jump is accepted, if nothing else comes.
    fn due(
        &self,
        is_first: bool,
        rules: &Rules,
        now: Moment,
        elsewhere: Option<i64>,
    ) -> Option<Duration> {
        let mut latest_first = self.times.iter().rev().map(|(time, _)| *time);
        let last = latest_first.next()?;
        let is_near_clock = last.saturating_sub(now.wall).saturating_abs() <= rules.max_ahead;
        let is_near_others = is_first && Some(last.saturating_sub(rules.max_ahead)) <= elsewhere;
        let wait = match latest_first.next() {
            None if !is_near_clock && !is_near_others => return None,
            Some(_) if self.votes >= SURE_AT => Duration::ZERO,
            _ if is_first => FIRST_WAIT,
            None => rules.idle,
            Some(before) if last - before > rules.max_ahead => SPARSE_WAIT.min(rules.idle),
            Some(_) => (rules.idle / (self.votes.max(2) - 1)).max(DENSE_WAIT.min(rules.idle)),
        };
        Some(self.since.saturating_add(wait))
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    const MINUTE: i64 = 60_000_000;
    const DAY: i64 = 24 * 60;
    /// The machine's time at the start, in minutes.
    const NOW: i64 = 20_000 * DAY;
    const RULES: Rules =
        Rules { fields: 1, lateness: None, max_ahead: 60 * MINUTE, idle: Duration::from_secs(30) };

    #[derive(Default)]
    struct Story(Latest, Duration);

    impl Story {
        /// Gives it times in minutes, lets seconds pass, and returns the latest in minutes.
        fn then(&mut self, minutes: impl IntoIterator<Item = i64>, secs: u64) -> Option<i64> {
            let moment = |elapsed: Duration| Moment {
                elapsed,
                wall: NOW * MINUTE + elapsed.as_micros() as i64,
            };
            for minute in minutes {
                self.0.observe(minute * MINUTE, &RULES, &moment(self.1));
            }
            self.1 += Duration::from_secs(secs);
            self.0.settle(&RULES, moment(self.1), None);
            self.0.accepted().map(|time| time / MINUTE)
        }
    }

    #[test]
    fn a_wrong_first_time_is_passed_over() {
        for wrong in [30 * DAY, NOW + 9000 * DAY] {
            let mut story = Story::default();
            assert_eq!(story.then([wrong], 600), None);
            assert_eq!(story.then([5, 6], 1), Some(6));
        }
    }

    #[test]
    fn a_wrong_clock_among_right_ones_is_passed_over() {
        let mut story = Story::default();
        assert_eq!(story.then([1, 2], 1), Some(2));
        assert_eq!(story.then([DAY], 600), Some(2));
        assert_eq!(story.then((3..100).flat_map(|minute| [DAY + minute, minute]), 600), Some(99));
        assert_eq!(story.then(repeat_n(DAY, 500).chain([100]), 600), Some(100));
        assert_eq!(story.then(repeat_n(NOW + DAY, 50_000), 600), Some(100));
    }

    #[test]
    fn a_jump_that_stands_is_accepted_without_a_wrong_time_in_it() {
        let mut story = Story::default();
        assert_eq!(story.then([1, 2], 1), Some(2));
        assert_eq!(story.then((DAY..DAY + 20).chain([90 * DAY; 2]), 4), Some(2));
        assert_eq!(story.then([], 1), Some(DAY + 19));
        assert_eq!(story.then(repeat_n(2 * DAY, SURE_AT as usize + 1), 0), Some(2 * DAY));
    }

    #[test]
    fn a_sparse_stream_advances_to_its_last_time_but_one() {
        let mut story = Story::default();
        assert_eq!(story.then((1..=20).map(|day| day * DAY), 2), Some(19 * DAY));
        assert_eq!(story.then([21 * DAY], 0), Some(20 * DAY));
        assert_eq!(story.then([NOW], 30), Some(NOW));
    }

    #[test]
    fn a_clock_that_is_far_behind_holds_nothing_back() {
        let mut story = Story::default();
        let mixed = |day| (0..50).flat_map(move |minute| [0, day + minute, day + minute]);
        assert_eq!(story.then(mixed(DAY), 1), Some(DAY + 49));
        assert_eq!(story.then(mixed(2 * DAY), 5), Some(2 * DAY + 49));
    }

    #[test]
    fn a_burst_from_a_wrong_clock_is_forgotten() {
        let mut story = Story::default();
        assert_eq!(story.then([1, 2], 1), Some(2));
        assert_eq!(story.then(repeat_n(DAY, 100).chain(3..9), 7), Some(8));
        assert_eq!(story.then([DAY, DAY], 7), Some(8));
    }

    #[test]
    fn a_whole_stream_that_is_ahead_of_the_clock_follows_the_clock() {
        let mut story = Story::default();
        assert_eq!(story.then([NOW + 120], 30 * 60), None);
        assert_eq!(story.then([NOW + 150], 40 * 60), Some(NOW + 130));
    }
}
