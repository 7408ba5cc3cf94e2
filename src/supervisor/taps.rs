//! The taps that this node's workers serve, and the latest of what each has caught.
//!
//! Readers who want the same tuples share a tap, and each keeps its own place. None is waited for:
//! the oldest samples make way, and a reader that missed them is told how many. With no tap open,
//! this holds nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use storm_topology::protocol::ToWorker;
use storm_topology::tap::{Catch, LEASE_MS, MAX_PER_SEC, MAX_TAPS, Tap, TappedTuple};
use storm_web::{Samples, TapMark};
use tokio::sync::watch;

const MAX_LEASE: Duration = Duration::from_millis(LEASE_MS);
/// A tap holds a few seconds of samples at the highest rate.
const MAX_HELD_TUPLES: usize = 4 * MAX_PER_SEC as usize;
const MAX_HELD_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "a node serves {MAX_TAPS} different taps at once. One ends {} s after it was last read",
    MAX_LEASE.as_secs()
)]
pub struct TooManyTaps;

#[derive(Default)]
pub struct Taps {
    open: Mutex<Vec<OpenTap>>,
    renewals: watch::Sender<()>,
}

struct OpenTap {
    topology_id: String,
    tap: Tap,
    until: Instant,
    /// The place after the newest sample.
    end: TapMark,
    held: VecDeque<TappedTuple>,
    held_bytes: usize,
}

impl Taps {
    /// Opens a tap or keeps it open, for `lease` from now.
    ///
    /// A reader with no place in it among `after` starts at its end.
    pub fn read(
        &self,
        topology_id: String,
        tap: Tap,
        after: &[TapMark],
        lease: Duration,
        now: Instant,
    ) -> Result<Samples, TooManyTaps> {
        self.expire(now);
        let lease = lease.min(MAX_LEASE);
        let until = now + lease;
        let mut open = self.open.lock();
        let known = open.iter_mut().find(|it| it.topology_id == topology_id && it.tap == tap);
        if let Some(known) = known {
            // A lease is renewed only now and then, so that the workers do not hear of every read.
            if until >= known.until + lease / 10 {
                known.until = until;
                self.renewals.send_replace(());
            }
            let place = after.iter().find(|mark| mark.tap == known.end.tap);
            return Ok(known.since(*place.unwrap_or(&known.end)));
        }
        if open.len() == MAX_TAPS {
            return Err(TooManyTaps);
        }
        // The id is random, since workers and readers outlive this process.
        let end = TapMark { tap: fastrand::u64(..), caught: 0, dropped: 0 };
        let held = VecDeque::new();
        open.push(OpenTap { topology_id, tap, until, end, held, held_bytes: 0 });
        self.renewals.send_replace(());
        Ok(Samples { tuples: Vec::new(), dropped: 0, mark: end })
    }

    pub fn expire(&self, now: Instant) {
        self.open.lock().retain(|it| now < it.until);
    }

    /// Changes whenever workers are to be sent their [`Taps::leases`].
    pub fn renewals(&self) -> watch::Receiver<()> {
        self.renewals.subscribe()
    }

    pub fn leases(&self, topology_id: &str, now: Instant) -> Vec<ToWorker> {
        let lease = |open: &OpenTap| {
            let for_ms = open.until.checked_duration_since(now)?.as_millis() as u64;
            Some(ToWorker::Tap { id: open.end.tap, tap: open.tap.clone(), for_ms })
        };
        let open = self.open.lock();
        open.iter().filter(|it| it.topology_id == topology_id).filter_map(lease).collect()
    }

    /// Takes in what a worker of this topology has caught.
    pub fn catch(&self, topology_id: &str, id: u64, catch: Catch) {
        let mut open = self.open.lock();
        if let Some(open) = open.iter_mut().find(|it| it.end.tap == id)
            && open.topology_id == topology_id
        {
            open.end.dropped = open.end.dropped.saturating_add(catch.dropped);
            catch.tuples.into_iter().for_each(|tuple| open.hold(tuple));
        }
    }
}

impl OpenTap {
    fn hold(&mut self, tuple: TappedTuple) {
        self.end.caught += 1;
        self.held_bytes += tuple.size();
        self.held.push_back(tuple);
        while self.held.len() > MAX_HELD_TUPLES || self.held_bytes > MAX_HELD_BYTES {
            self.held_bytes -= self.held.pop_front().map_or(0, |oldest| oldest.size());
        }
    }

    fn since(&self, place: TapMark) -> Samples {
        let unread = self.end.caught.saturating_sub(place.caught);
        let still_held = unread.min(self.held.len() as u64);
        let passed = self.end.dropped.saturating_sub(place.dropped);
        Samples {
            tuples: self.held.range(self.held.len() - still_held as usize..).cloned().collect(),
            dropped: passed.saturating_add(unread - still_held),
            mark: self.end,
        }
    }
}

#[cfg(test)]
mod tests {
    use storm_topology::layout::TaskId;
    use storm_topology::tap::Direction;

    use super::*;

    fn tap(per_sec: u32) -> Tap {
        Tap { component: "c".into(), direction: Direction::Out, stream: None, per_sec }
    }

    fn catch(tuples: usize, bytes: usize, dropped: u64) -> Catch {
        let tuple = TappedTuple {
            unix_ms: 0,
            task: TaskId(1),
            source: Default::default(),
            stream: Default::default(),
            fields: Default::default(),
            values: "x".repeat(bytes),
            cut: false,
        };
        Catch { tuples: vec![tuple; tuples], dropped }
    }

    #[test]
    fn readers_share_a_tap_and_a_stalled_one_is_told_all_that_it_missed() {
        let taps = Taps::default();
        let now = Instant::now();
        let read =
            |after: &[TapMark]| taps.read("t".into(), tap(1), after, MAX_LEASE, now).unwrap();
        let stalled = read(&[]).mark;
        taps.catch("t", stalled.tap, catch(2, 1, 5));
        taps.catch("another", stalled.tap, catch(9, 1, 9));
        let keen = read(&[stalled]);
        let late = read(&[]);
        assert_eq!((keen.tuples.len(), keen.dropped), (2, 5));
        assert_eq!((late.tuples.len(), late.dropped, late.mark), (0, 0, keen.mark));

        taps.catch("t", stalled.tap, catch(1000, 8000, 1));
        let missed = read(&[stalled]);
        assert!(missed.tuples.iter().map(TappedTuple::size).sum::<usize>() <= MAX_HELD_BYTES);
        assert_eq!(missed.tuples.len() as u64 + missed.dropped, 1008);
        let forged = TapMark { caught: u64::MAX, dropped: u64::MAX, ..stalled };
        assert_eq!(read(&[forged]), read(&[]));
    }

    #[test]
    fn only_so_many_are_open_and_each_ends_unless_it_is_read() {
        let taps = Taps::default();
        let start = Instant::now();
        let read =
            |per_sec, after| taps.read("t".into(), tap(per_sec), &[], MAX_LEASE, start + after);
        (0..MAX_TAPS as u32).for_each(|per_sec| drop(read(per_sec, Duration::ZERO).unwrap()));
        assert_eq!(read(99, MAX_LEASE / 2), Err(TooManyTaps));

        let renewals = taps.renewals();
        let id = read(3, MAX_LEASE / 2).unwrap().mark.tap;
        assert!(renewals.has_changed().unwrap());
        taps.expire(start + MAX_LEASE);
        let lease = ToWorker::Tap { id, tap: tap(3), for_ms: LEASE_MS / 2 };
        assert_eq!(taps.leases("t", start + MAX_LEASE), [lease]);
        assert_eq!(taps.leases("another", start + MAX_LEASE), []);
        assert!(read(99, MAX_LEASE).is_ok());
    }
}
