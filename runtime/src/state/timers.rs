//! One task's timers. They are kept by key group like any state, and come due in order of time.
//!
//! Stored, a group is its timers one after another: the clock, the time, the key's length, the key.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::groups::{Frozen, Groups, Table, damaged};
use super::key::{Key, KeyBytes, Located};
use crate::value::encoding::{self, Reader};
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
    groups: Groups<Group>,
    /// The first time of each group that has a timer, in each domain.
    firsts: [BTreeSet<(Timestamp, u32)>; 2],
}

type Set = BTreeSet<(Timestamp, KeyBytes)>;

#[derive(Clone, Default)]
struct Group([Set; 2]);

impl Timers {
    pub fn new(groups: Range<u32>) -> Self {
        Self { groups: Groups::new(groups), firsts: Default::default() }
    }

    pub fn put(&mut self, key: Located<'_>, timer: Timer, wanted: bool) -> Result<()> {
        let domain = timer.domain();
        let entry = (timer.time(), KeyBytes::from(key.bytes));
        if self.groups.get(key.group)?.is_some_and(|it| it.0[domain].contains(&entry)) == wanted {
            return Ok(());
        }
        let change = |set: &mut Set| if wanted { set.insert(entry) } else { set.remove(&entry) };
        self.change(key.group, domain, change).map(drop)
    }

    pub fn first(&self, domain: Domain) -> Option<Timestamp> {
        self.firsts[domain as usize].first().map(|(time, _)| *time)
    }

    /// Removes the earliest timer, if it is due at `now`.
    pub fn pop(&mut self, domain: Domain, now: Timestamp) -> Option<(Key, Timer)> {
        let &(_, group) = self.firsts[domain as usize].first().filter(|(time, _)| *time <= now)?;
        let (time, bytes) = self.change(group, domain as usize, Set::pop_first).ok()??;
        let timer = match domain {
            Domain::Event => Timer::Event(time),
            Domain::Processing => Timer::Processing(time),
        };
        Some((Key { group, bytes }, timer))
    }

    /// Puts back a timer that could not be served.
    pub fn restore(&mut self, key: Key, timer: Timer) {
        // The group that it came from is there.
        let _ = self.change(key.group, timer.domain(), |set| set.insert((timer.time(), key.bytes)));
    }

    fn change<R>(
        &mut self,
        group: u32,
        domain: usize,
        change: impl FnOnce(&mut Set) -> R,
    ) -> Result<R> {
        let set = &mut self.groups.get_mut(group)?.0[domain];
        let first = |set: &Set| set.first().map(|(time, _)| (*time, group));
        let before = first(set);
        let result = change(set);
        let after = first(set);
        if before != after {
            before.inspect(|before| _ = self.firsts[domain].remove(before));
            self.firsts[domain].extend(after);
        }
        Ok(result)
    }
}

impl Frozen for Group {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        for (domain, set) in (0..).zip(&self.0) {
            for (time, key) in set {
                out.push(domain);
                out.extend(time.unix_micros().to_le_bytes());
                encoding::store_bytes(key, out);
            }
        }
        Ok(())
    }
}

impl Table for Timers {
    fn freeze(&mut self, take: &mut dyn FnMut(u32, Arc<dyn Frozen>)) {
        self.groups.freeze(take);
    }

    fn mark_changed(&mut self, group: u32) -> Result<()> {
        self.groups.get_mut(group).map(drop)
    }

    fn load(&mut self, group: u32, bytes: &[u8], _: u32) -> Result<()> {
        let mut reader = Reader(bytes);
        let mut timers = Group::default();
        while let Some([domain]) = reader.array() {
            let time = reader.array().map(i64::from_le_bytes).and_then(Timestamp::from_unix_micros);
            let timer = time.zip(reader.sized().map(KeyBytes::from)).ok_or_else(damaged)?;
            timers.0.get_mut(usize::from(domain)).ok_or_else(damaged)?.insert(timer);
        }
        for (firsts, set) in self.firsts.iter_mut().zip(&timers.0) {
            firsts.extend(set.first().map(|(time, _)| (*time, group)));
        }
        self.groups.set(group, timers, false)
    }
}
