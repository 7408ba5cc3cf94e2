//! Finds the input that crashes a child which works on many at once, so that no other record
//! uses up its retries.
//!
//! Each input that was unsettled at a crash becomes a suspect. When it is replayed, the child is
//! given only half as many inputs at a time. The innocent are acked and cleared; a suspect that is
//! down to being sent alone, and is there at another crash, is to blame.
//!
//! An input that hangs its child has often timed out before it is blamed, so that its spout never
//! hears of the blame. Such kills are counted here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Past this many, all are forgotten and the search starts again.
const MAX_SUSPECTS: usize = 1 << 18;
/// How long the same values are rejected untried. The copy that is rejected first may have timed
/// out in the queue, so this outlasts the longest wait before its spout replays it.
const REJECTED_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Hangs {
    count: u32,
    rejected_since: Option<Instant>,
}

thread_local! {
    /// From the hash of an input's values to its limit. It has to outlive the bolt, whose
    /// replacement runs on the same thread.
    static SUSPECTS: RefCell<HashMap<u64, usize>> = RefCell::default();
    /// From the same hash to the number of children that hung on it.
    static HANGS: RefCell<HashMap<u64, Hangs>> = RefCell::default();
}

pub(super) fn hung(hash: u64) {
    HANGS.with_borrow_mut(|hangs| {
        if hangs.len() > MAX_SUSPECTS {
            hangs.clear();
        }
        hangs.entry(hash).or_default().count += 1;
    });
}

/// Whether to reject an input for its hangs. In time, the same values get one more try, in case
/// the fault was never in them.
pub(super) fn gives_up(hash: u64, max_retries: u32, now: impl Fn() -> Instant) -> bool {
    HANGS.with_borrow_mut(|hangs| {
        let Some(hangs) = hangs.get_mut(&hash).filter(|hangs| hangs.count > max_retries) else {
            return false;
        };
        let is_rejected = now() < *hangs.rejected_since.get_or_insert_with(&now) + REJECTED_FOR;
        if !is_rejected {
            *hangs = Hangs { count: max_retries, rejected_since: None };
        }
        is_rejected
    })
}

pub(super) fn forget_hangs(hash: u64) {
    HANGS.with_borrow_mut(|hangs| {
        if !hangs.is_empty() {
            hangs.remove(&hash);
        }
    });
}

/// For a suspect, how many inputs the child may have unsettled together with it, itself included.
pub(super) fn limit(hash: u64) -> Option<usize> {
    SUSPECTS.with_borrow(|suspects| suspects.get(&hash).copied())
}

pub(super) fn clear(hash: u64) {
    SUSPECTS.with_borrow_mut(|suspects| suspects.remove(&hash));
}

/// Notes a crash with these inputs unsettled. Returns the place of the one to blame, if known.
pub(super) fn crashed(hashes: &[u64]) -> Option<usize> {
    let limits: Vec<_> = hashes.iter().map(|hash| limit(*hash).unwrap_or(usize::MAX)).collect();
    SUSPECTS.with_borrow_mut(|suspects| {
        if suspects.len() > MAX_SUSPECTS {
            suspects.clear();
        }
        let halved = limits.iter().map(|limit| (hashes.len().min(*limit) / 2).max(1));
        suspects.extend(hashes.iter().copied().zip(halved));
    });
    limits.iter().position(|limit| *limit == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replay_of_an_input_rejected_for_its_hangs_is_rejected_too() {
        let start = Instant::now();
        let is_rejected = |secs| gives_up(7, 1, || start + Duration::from_secs(secs));
        hung(7);
        assert!(!is_rejected(0));
        hung(7);
        assert_eq!([0, 0, 100, 130, 131].map(is_rejected), [true, true, true, false, false]);
        hung(7);
        assert!(is_rejected(140));
    }

    #[test]
    fn only_the_poison_in_a_batch_is_ever_blamed() {
        const POISON: u64 = 637;
        let mut queue: std::collections::VecDeque<u64> = (0..1000).collect();
        for _crash_or_batch in 0..40 {
            let (mut batch, mut most) = (Vec::new(), usize::MAX);
            while let Some(input) = queue.pop_front_if(|_| batch.len() < most) {
                most = most.min(limit(input).unwrap_or(most));
                batch.push(input);
            }
            if !batch.contains(&POISON) {
                batch.into_iter().for_each(clear);
            } else if let Some(blamed) = crashed(&batch) {
                return assert_eq!(batch[blamed], POISON);
            } else {
                queue.extend(batch);
            }
        }
        panic!("nothing was blamed");
    }

    #[test]
    fn the_search_starts_again_at_a_crash_that_finds_too_many_suspects() {
        crashed(&Vec::from_iter(0..262_144));
        crashed(&[262_144]);
        assert_eq!([0, 262_144].map(limit), [Some(131_072), Some(1)]);
        crashed(&[262_145]);
        assert_eq!([0, 262_144, 262_145].map(limit), [None, None, Some(1)]);
    }

    #[test]
    fn the_count_starts_again_at_a_hang_that_finds_too_many_suspects() {
        let is_counted = |hash| gives_up(hash, 0, Instant::now);
        HANGS.with_borrow_mut(|hangs| hangs.reserve(262_145));
        (0..=262_144).for_each(hung);
        assert_eq!([0, 262_144].map(is_counted), [true, true]);
        hung(262_145);
        assert_eq!([0, 262_144, 262_145].map(is_counted), [false, false, true]);
    }
}
