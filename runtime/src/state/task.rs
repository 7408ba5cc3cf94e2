//! All the keyed state of one task, which shares one allowance of memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use storm_topology::state::TIMERS;

use super::Keeps;
use super::cells::Cell;
use super::items::Source;
use super::key::{Key, Located};
use super::keyed::Keyed;
use super::memory::Share;
use super::sorted::{Listing, Storage};
use super::table::{LARGE_WEIGHT, Table};
use super::timers::{Domain, Timer, Timers};
use crate::{Error, ErrorKind, Result, Timestamp, Value};

/// Caches that weigh more than this are freed on a thread, so that a rollback need not wait.
const SLOW_TO_FREE: usize = 4 << 20;

/// A task's keyed states and timers.
#[derive(Default)]
pub(crate) struct TaskState {
    pub groups: Range<u32>,
    /// The parts of states come last, since few calls are about them.
    tables: Vec<(&'static str, Box<dyn Table>)>,
    pub timers: Option<Timers>,
    /// It is `None` if the task keeps nothing by key.
    share: Option<Share>,
    health: Health,
}

#[derive(Default)]
enum Health {
    #[default]
    Sound,
    /// The disk has refused what had to leave memory, so the task must take no more input.
    Overfull,
    /// A read has failed, perhaps in the middle of a change, so only a rollback makes the state sound.
    Torn(Error),
    /// A value cannot be stored, for this reason. No checkpoint may follow.
    Unstorable(String),
}

/// Whether a table is [part of another state](storm_topology::state::owner_of).
#[inline]
fn is_part(name: &str) -> bool {
    name.starts_with("__")
}

impl TaskState {
    pub fn new(keeps: &Keeps, groups: Range<u32>, storage: &Arc<Storage>) -> Self {
        let tables = keeps.tables.iter().map(|(name, make)| (*name, make(&groups, storage)));
        let mut tables = Vec::from_iter(tables);
        tables.sort_by_key(|(name, _)| is_part(name));
        Self {
            tables,
            timers: keeps.spec.keyed.contains_key(TIMERS).then(|| Timers::new(&groups, storage)),
            share: (!keeps.spec.keyed.is_empty()).then(|| storage.memory.share()),
            health: Health::Sound,
            groups,
        }
    }

    #[inline]
    pub(super) fn keyed<C: Cell>(&mut self, name: &'static str) -> Result<&mut Keyed<C>> {
        let named = |it: &str| std::ptr::eq(it, name) || it == name;
        let table = self.tables.iter_mut().find(|(it, _)| named(it));
        let table = table.and_then(|(_, table)| (&mut **table as &mut dyn Any).downcast_mut());
        table.ok_or_else(|| undeclared(name))
    }

    /// Lends a key's cell in a state.
    #[inline(never)]
    pub(super) fn with<C: Cell, R>(
        &mut self,
        name: &'static str,
        key: Located<'_>,
        now: Timestamp,
        act: impl FnOnce(&mut C, &mut Source<'_>) -> Result<R>,
    ) -> Result<R> {
        let table = self.keyed::<C>(name)?;
        let result = table.with(key, now, act);
        if table.gauge.is_due() {
            self.keep_within_limit(now);
        }
        self.note_failure(result)
    }

    #[inline]
    pub(super) fn note_failure<R>(&mut self, result: Result<R>) -> Result<R> {
        if let Err(error) = &result
            && error.kind() == ErrorKind::Outage
        {
            self.health = Health::Torn(error.clone());
        }
        result
    }

    /// Why the task has to roll back, if it has to.
    #[inline]
    pub fn torn_by(&self) -> Option<&Error> {
        if let Health::Torn(error) = &self.health { Some(error) } else { None }
    }

    pub fn put_timer(
        &mut self,
        key: Located<'_>,
        timer: Timer,
        wanted: bool,
        now: Timestamp,
    ) -> Result<()> {
        let undeclared = || Error::fatal("timers are not in the bolt's `declare`");
        let timers = self.timers.as_mut().ok_or_else(undeclared)?;
        timers.put(key, timer, wanted)?;
        if timers.gauge.is_due() {
            self.keep_within_limit(now);
        }
        Ok(())
    }

    /// Removes the earliest timer, if it is due at `horizon`. Its key has the types that the task's
    /// states have for it, since the timer may have been set by any of the key's tuples.
    pub fn pop_timer(
        &mut self,
        domain: Domain,
        horizon: Timestamp,
        now: Timestamp,
    ) -> Result<Option<(Key, Timer)>> {
        let Some(timers) = &mut self.timers else { return Ok(None) };
        let Some((key, timer)) = timers.pop(domain, horizon)? else { return Ok(None) };
        if timers.gauge.is_due() {
            self.keep_within_limit(now);
        }
        match self.stored_key(key.located(), now) {
            Ok(stored) => Ok(Some((stored.unwrap_or(key), timer))),
            Err(error) => self.put_timer(key.located(), timer, true, now).and(Err(error)),
        }
    }

    /// The key with the types that its tuples have had, if it has anything in any state.
    pub fn stored_key(&mut self, key: Located<'_>, now: Timestamp) -> Result<Option<Key>> {
        if !self.groups.contains(&key.group) {
            return Ok(None);
        }
        let mut tables = self.tables.iter_mut().take_while(|(name, _)| !is_part(name));
        let found = tables.find_map(|(_, table)| table.stored_key(key, now).transpose());
        if self.tables.iter_mut().any(|(_, table)| table.gauge().is_due()) {
            self.keep_within_limit(now);
        }
        self.note_failure(found.transpose())
    }

    /// What each state has for a key.
    pub fn inspect(
        &mut self,
        key: Located<'_>,
        now: Timestamp,
    ) -> Result<BTreeMap<&'static str, Value>> {
        let mut shown = BTreeMap::new();
        for (name, table) in self.tables.iter_mut().filter(|(name, _)| !is_part(name)) {
            shown.extend(table.show(key, now)?.map(|value| (*name, value)));
        }
        Ok(shown)
    }

    /// Whether [`Self::prefetch`] is worth its time.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.bytes() > LARGE_WEIGHT)
    }

    pub fn prefetch(&self, heads: &[u64]) {
        self.tables.iter().for_each(|(_, table)| table.prefetch(heads));
    }

    pub fn table(&mut self, name: &str) -> Option<&mut dyn Table> {
        self.tables().find(|(it, _)| *it == name).map(|(_, table)| table)
    }

    fn tables(&mut self) -> impl Iterator<Item = (&'static str, &mut dyn Table)> {
        let timers = self.timers.as_mut().map(|timers| (TIMERS, timers as &mut dyn Table));
        self.tables.iter_mut().map(|(name, table)| (*name, &mut **table)).chain(timers)
    }

    /// Flushes each state, and lists its runs. The error says which value cannot be stored.
    pub fn snapshot(&mut self, now: Timestamp) -> Result<Vec<(&'static str, Listing)>, String> {
        self.flush(now);
        // A task that is idle has no other occasion to give memory back.
        self.keep_within_limit(now);
        if let Health::Unstorable(why) = &self.health {
            return Err(why.clone());
        }
        Ok(self.tables().map(|(name, table)| (name, table.runs().listing())).collect())
    }

    /// Fails for as long as the disk refuses what has to leave memory.
    #[inline]
    pub fn recover(&mut self) -> Result<()> {
        if let Health::Overfull = self.health {
            self.spill()?;
            self.health = Health::Sound;
        }
        Ok(())
    }

    #[cold]
    pub fn keep_within_limit(&mut self, now: Timestamp) {
        if self.report_weight() && matches!(self.health, Health::Sound) {
            self.flush(now);
            if let Health::Sound = self.health {
                let spares = self.spared() > 0;
                let tables = self.tables().filter(|(_, it)| !(spares && it.has_large_values()));
                tables.for_each(|(_, table)| table.evict());
                self.report_weight();
                if self.spill().is_err() {
                    self.health = Health::Overfull;
                }
            }
        }
        let step = self.share.as_ref().map_or(0, Share::step);
        for (_, table) in self.tables() {
            let gauge = table.gauge();
            gauge.check_at = gauge.weight + step;
        }
    }

    /// Drops all state, for a rollback.
    pub fn discard(&mut self) {
        let is_slow = self.weight() > SLOW_TO_FREE;
        let mut old = std::mem::take(self);
        old.share = None;
        if is_slow {
            // If no thread starts, the state is dropped here.
            let _ = std::thread::Builder::new().name("free".into()).spawn(move || drop(old));
        }
    }

    fn weight(&mut self) -> usize {
        self.tables().map(|(_, table)| table.gauge().weight).sum()
    }

    /// Tells the worker what the caches weigh, and returns whether they must shrink.
    fn report_weight(&mut self) -> bool {
        let weight = self.weight();
        self.report(weight) && {
            let counted = weight - self.spared();
            self.report(counted)
        }
    }

    fn report(&mut self, weight: usize) -> bool {
        self.share.as_mut().is_some_and(|share| share.report(weight))
    }

    /// The weight of the caches of large values, unless that is more than the task's slack. Such a
    /// value takes long to read again, so a few may stay beyond the limit.
    fn spared(&mut self) -> usize {
        let large = self.tables().filter(|(_, table)| table.has_large_values());
        let weight = large.map(|(_, table)| table.gauge().weight).sum();
        if weight <= self.share.as_ref().map_or(0, Share::slack) { weight } else { 0 }
    }

    fn flush(&mut self, now: Timestamp) {
        if let Health::Unstorable(_) = self.health {
            return;
        }
        let failure = self.tables().find_map(|(name, table)| Some((name, table.flush(now).err()?)));
        if let Some((name, error)) = failure {
            self.health = Health::Unstorable(format!("state {name:?} cannot be stored: {error}"));
        }
    }

    fn spill(&mut self) -> Result<()> {
        self.tables().try_for_each(|(_, table)| table.runs().spill())
    }
}

#[cold]
fn undeclared(name: &str) -> Error {
    Error::fatal(format_args!("state {name:?} is not in the bolt's `declare`, with this type"))
}
