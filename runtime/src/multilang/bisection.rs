//! Finds the input to blame when a child that works on many at once crashes, or fails them together,
//! so that no other record uses up its retries. Pure; time is an argument.
//!
//! Each of those inputs becomes a suspect. When a suspect comes again, the child is given only half as
//! many inputs at a time. The innocent are acked and cleared. A suspect that is down to being sent
//! alone, and fails again, is to blame. An outage makes suspects of all, so each batch of them that
//! succeeds doubles the size of the next.
//!
//! An input that hangs its child has often timed out before it is blamed, so that its spout never
//! hears of the blame. Such kills are counted here.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Past this many, all are forgotten and the search starts again.
const MAX_SUSPECTS: usize = 1 << 18;
/// How long the same values are rejected untried. The copy that is rejected first may have timed
/// out in the queue, so this outlasts the longest wait before its spout replays it.
const REJECTED_FOR: Duration = Duration::from_secs(120);

/// A child that sat on a smaller batch may only have been waiting for its service, so the search
/// begins again after this long.
const ABANDONED_FOR: Duration = Duration::from_secs(300);

/// The search knows an input by the hash of its values, and outlives the task's instance.
#[derive(Default)]
pub(super) struct Bisection {
    suspects: HashMap<u64, Suspect>,
    /// How many batches with suspects have succeeded since the last failure.
    successes: u32,
    hangs: HashMap<u64, Hangs>,
    /// Until when no batch is halved, since the child has sat on a smaller one without settling it.
    abandoned_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Suspect {
    /// The input has failed once while the child had others, none of which has failed with it.
    Unconfirmed,
    /// The input is tried in a batch of this size, or in a larger one while others succeed.
    InBatchOf(usize),
    /// The input has failed even while others succeeded, and is only tried alone.
    Isolated,
}

#[derive(Default)]
struct Hangs {
    count: u32,
    rejected_since: Option<Instant>,
}

impl Bisection {
    /// How many inputs the child may have unsettled together with a suspect, the suspect included.
    pub fn limit(&self, hash: u64) -> Option<usize> {
        match self.suspects.get(&hash)? {
            Suspect::Unconfirmed => None,
            Suspect::InBatchOf(size) => Some(size.saturating_mul(1 << self.successes.min(20))),
            Suspect::Isolated => Some(1),
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned_until.is_some()
    }

    pub fn abandon(&mut self, now: Instant) {
        self.abandoned_until = Some(now + ABANDONED_FOR);
        self.suspects.clear();
    }

    pub fn resume_if_due(&mut self, now: Instant) {
        self.abandoned_until.take_if(|until| now >= *until);
    }

    /// Notes a failure that may be the first of a batch. Returns whether the input had none before.
    pub fn note_first_failure(&mut self, hash: u64) -> bool {
        self.make_room();
        self.suspects.insert(hash, Suspect::Unconfirmed).is_none()
    }

    fn make_room(&mut self) {
        if self.suspects.len() > MAX_SUSPECTS {
            self.suspects.clear();
        }
    }

    /// Notes that an input which was sent under this limit has failed in a batch of at most this size.
    pub fn narrow(&mut self, hash: u64, limit: Option<usize>, batch_size: usize) {
        self.make_room();
        let suspect = self.suspects.entry(hash).or_insert(Suspect::Unconfirmed);
        *suspect = match *suspect {
            Suspect::Unconfirmed => Suspect::InBatchOf((batch_size / 2).max(1)),
            Suspect::InBatchOf(1) if limit > Some(1) => Suspect::Isolated,
            Suspect::InBatchOf(size) => Suspect::InBatchOf((batch_size.min(size) / 2).max(1)),
            Suspect::Isolated => Suspect::Isolated,
        };
        self.successes = 0;
    }

    pub fn acked(&mut self, hash: u64) {
        self.suspects.remove(&hash);
        self.hangs.remove(&hash);
    }

    /// The last suspect that the child had has been acked.
    pub fn batch_succeeded(&mut self) {
        self.successes += 1;
    }

    pub fn hung(&mut self, hash: u64) {
        if self.hangs.len() > MAX_SUSPECTS {
            self.hangs.clear();
        }
        self.hangs.entry(hash).or_default().count += 1;
    }

    /// Whether to reject an input for its hangs. In time, the same values get one more try, in case
    /// the fault was never in them.
    pub fn gives_up(&mut self, hash: u64, max_retries: u32, now: impl Fn() -> Instant) -> bool {
        let Some(hangs) = self.hangs.get_mut(&hash).filter(|hangs| hangs.count > max_retries)
        else {
            return false;
        };
        let is_rejected = now() < *hangs.rejected_since.get_or_insert_with(&now) + REJECTED_FOR;
        if !is_rejected {
            *hangs = Hangs { count: max_retries, rejected_since: None };
        }
        is_rejected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replay_of_an_input_rejected_for_its_hangs_is_rejected_too() {
        let mut search = Bisection::default();
        let start = Instant::now();
        let is_rejected = |search: &mut Bisection, secs| {
            search.gives_up(7, 1, || start + Duration::from_secs(secs))
        };
        search.hung(7);
        assert!(!is_rejected(&mut search, 0));
        search.hung(7);
        let answers = [0, 0, 100, 130, 131].map(|secs| is_rejected(&mut search, secs));
        assert_eq!(answers, [true, true, true, false, false]);
        search.hung(7);
        assert!(is_rejected(&mut search, 140));
    }

    #[test]
    fn only_the_poison_in_a_batch_is_ever_blamed() {
        const POISON: u64 = 637;
        let mut search = Bisection::default();
        let mut queue: std::collections::VecDeque<u64> = (0..1000).collect();
        for _crash_or_batch in 0..40 {
            let mut batch = Vec::new();
            let mut most = usize::MAX;
            while let Some(input) = queue.pop_front_if(|_| batch.len() < most) {
                most = most.min(search.limit(input).unwrap_or(most));
                batch.push((input, search.limit(input)));
            }
            if batch.iter().all(|(input, _)| *input != POISON) {
                batch.into_iter().for_each(|(input, _)| search.acked(input));
                search.batch_succeeded();
            } else if let Some((blamed, _)) = batch.iter().find(|(_, limit)| *limit == Some(1)) {
                return assert_eq!(*blamed, POISON);
            } else {
                batch.iter().for_each(|(input, limit)| search.narrow(*input, *limit, batch.len()));
                queue.extend(batch.iter().map(|(input, _)| input));
            }
        }
        panic!("nothing was blamed");
    }

    #[test]
    fn an_abandoned_search_still_narrows_crashes_and_begins_again_in_time() {
        let mut search = Bisection::default();
        let start = Instant::now();
        search.abandon(start);
        search.narrow(7, None, 8);
        assert_eq!(search.limit(7), Some(4));
        search.resume_if_due(start + ABANDONED_FOR / 2);
        assert!(search.is_abandoned());
        search.resume_if_due(start + ABANDONED_FOR);
        assert!(!search.is_abandoned());
    }

    #[test]
    fn batches_grow_again_once_an_outage_has_ended() {
        let mut search = Bisection::default();
        search.narrow(7, None, 1);
        (0..3).for_each(|_| search.batch_succeeded());
        assert_eq!(search.limit(7), Some(8));
        search.narrow(8, None, 100);
        assert_eq!(search.limit(7), Some(1));
    }

    #[test]
    fn the_search_starts_again_when_there_are_too_many_suspects() {
        let mut search = Bisection::default();
        (0..=262_144).for_each(|hash| search.narrow(hash, None, 4));
        assert_eq!([0, 262_144].map(|it| search.limit(it)), [Some(2), Some(2)]);
        search.narrow(262_145, None, 4);
        assert_eq!([0, 262_144, 262_145].map(|it| search.limit(it)), [None, None, Some(2)]);
    }

    #[test]
    fn the_count_starts_again_at_a_hang_that_finds_too_many_suspects() {
        let mut search = Bisection::default();
        (0..=262_144).for_each(|hash| search.hung(hash));
        assert!(search.gives_up(0, 0, Instant::now));
        search.hung(262_145);
        let counted = [0, 262_144, 262_145].map(|hash| search.gives_up(hash, 0, Instant::now));
        assert_eq!(counted, [false, false, true]);
    }
}
