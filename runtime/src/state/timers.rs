//! One task's timers. They are stored in the order of their times, and the earliest are cached.

use std::ops::Range;
use std::sync::Arc;

use storm_topology::checkpoint::Layout;

use super::items::{ItemKey, Items, Known, Owner, Source};
use super::key::{Key, KeyBytes, Located};
use super::map_key::MapKey;
use super::record::{Expiry, Flush};
use super::sorted::{Listing, Runs, Storage};
use super::table::{self, Gauge, Table, foreign};
use crate::{Result, Timestamp};

/// When to call [`Bolt::timer`](crate::Bolt::timer) for a key.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// /// Emits each key again, a minute after it came.
/// struct Remind;
///
/// impl Bolt for Remind {
///     fn declare(keeps: &mut Keeps) {
///         keeps.timers();
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let due = Timestamp::from_unix_micros(out.wall_time().unix_micros() + 60_000_000);
///         out.set_timer(input, Timer::Processing(due.unwrap()))
///     }
///
///     fn timer(&mut self, key: &Key, _: Timer, out: &mut Collector) -> Result<()> {
///         out.emit(key.values());
///         Ok(())
///     }
/// }
///
/// let mut remind = BoltHarness::new(|| Remind).keyed_by(["value"]).outputs(["user"]);
/// remind.execute(("ann",));
/// assert!(remind.drain().is_empty());
/// remind.advance(std::time::Duration::from_secs(61));
/// assert_eq!(remind.drain(), [("ann",)]);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Timer {
    /// Once the watermark has reached this time, or the input has ended.
    Event(Timestamp),
    /// Once the machine's clock has reached this time, unless the input has ended.
    Processing(Timestamp),
}

#[derive(Clone, Copy)]
pub(crate) enum Domain {
    Event,
    Processing,
}

impl Timer {
    /// When the timer is due, on its clock.
    pub fn time(self) -> Timestamp {
        let (Timer::Event(time) | Timer::Processing(time)) = self;
        time
    }

    fn domain(self) -> usize {
        (if let Timer::Event(_) = self { Domain::Event } else { Domain::Processing }) as usize
    }
}

pub(crate) struct Timers {
    groups: Range<u32>,
    /// The timers of each domain.
    queues: [Items<Alarm, ()>; 2],
    runs: Runs,
    pub(super) gauge: Gauge,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Alarm {
    time: Timestamp,
    group: u16,
    key: KeyBytes,
}

impl ItemKey for Alarm {
    fn write(&self, out: &mut Vec<u8>) {
        (self.time, self.group).encode(out);
        out.extend_from_slice(self.key.identity());
    }

    fn read(mut bytes: &[u8], types: &[u8]) -> Option<Self> {
        let (time, group) = MapKey::decode(&mut bytes)?;
        Some(Self { time, group, key: KeyBytes::join(bytes, types) })
    }

    fn types<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        self.key.types()
    }

    fn heap_weight(&self) -> usize {
        let len = self.key.identity().len();
        if len > 14 { len + 2 * super::weight::ALLOCATION } else { 0 }
    }
}

/// Timers do not expire, so no time matters to their cache.
fn never() -> Expiry {
    Expiry::new(Timestamp::default(), None)
}

impl Timers {
    pub(super) fn new(groups: &Range<u32>, storage: &Arc<Storage>) -> Self {
        Self {
            groups: groups.clone(),
            queues: [(); 2].map(|()| Items::new(Known::All)),
            runs: Runs::new(storage, Layout::Timers, groups),
            gauge: Gauge::default(),
        }
    }

    pub(super) fn put(&mut self, key: Located<'_>, timer: Timer, wanted: bool) -> Result<()> {
        if !self.groups.contains(&key.group) {
            return Err(foreign());
        }
        let alarm = Alarm { time: timer.time(), group: key.group as u16, key: key.bytes.into() };
        let queue = &mut self.queues[timer.domain()];
        if !(wanted && queue.is_cached(&alarm)) {
            queue.change(alarm, never(), |place| *place = wanted.then_some(()));
            self.weigh();
        }
        Ok(())
    }

    /// No timer is earlier than this. It is the first one's time, unless that is still to be read.
    pub fn first(&self, domain: Domain) -> Option<Timestamp> {
        let queue = &self.queues[domain as usize];
        let cached = queue.first_cached().map(|alarm| alarm.time);
        match &queue.known {
            Known::All => cached,
            Known::Through(last) => Some(cached.map_or(last.time, |time| time.min(last.time))),
            Known::Nothing => Some(Timestamp::nearest(i64::MIN)),
        }
    }

    /// Removes the earliest timer, if it is due at `now`.
    pub(super) fn pop(&mut self, domain: Domain, now: Timestamp) -> Result<Option<(Key, Timer)>> {
        if self.first(domain).is_none_or(|first| first > now) {
            return Ok(None);
        }
        let queue = &mut self.queues[domain as usize];
        let owner = Owner::Clock(domain as u8);
        queue.fetch_first(&mut Source { runs: &mut self.runs, owner, expiry: never() })?;
        let due = queue.first_cached().filter(|alarm| alarm.time <= now).cloned();
        due.iter().for_each(|alarm| queue.remove(alarm));
        self.weigh();
        Ok(due.map(|Alarm { time, group, key }| {
            let timer = match domain {
                Domain::Event => Timer::Event(time),
                Domain::Processing => Timer::Processing(time),
            };
            (Key { group: group.into(), bytes: key }, timer)
        }))
    }

    fn weigh(&mut self) {
        self.gauge.weight = self.queues.iter().map(Items::weight).sum();
    }
}

impl Table for Timers {
    fn runs(&mut self) -> &mut Runs {
        &mut self.runs
    }

    fn gauge(&mut self) -> &mut Gauge {
        &mut self.gauge
    }

    fn flush(&mut self, now: Timestamp) -> Result<()> {
        let expiry = Expiry::new(now, None);
        let changes = self.queues.iter().map(Items::changes).sum();
        if changes > 0 {
            let has_all = self.queues.iter().all(|queue| queue.known == Known::All);
            let scope = table::scope_for(&self.runs, changes, has_all);
            let mut out = Flush::new(self.runs.writer(), scope, expiry);
            for (clock, queue) in (0..).zip(&mut self.queues) {
                out.key = Owner::Clock(clock).prefix();
                queue.flush(&[], &mut out);
            }
            self.weigh();
            out.finish(&mut self.runs)?;
        }
        self.runs.compact(expiry);
        Ok(())
    }

    fn evict(&mut self) {
        self.queues.iter_mut().for_each(Items::forget_half);
        self.weigh();
    }

    fn restore(&mut self, listing: Listing, _: u32) -> Result<()> {
        self.queues = [(); 2].map(|()| Items::new(Known::Nothing));
        table::adopt(&mut self.runs, listing)
    }
}
