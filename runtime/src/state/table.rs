//! One state of one task, whatever its type: a write-back cache over runs.

use std::any::Any;

use storm_topology::checkpoint::Layout;

use super::key::{Key, Located};
use super::record::Scope;
use super::sorted::{Listing, Runs};
use crate::{Error, Result, Timestamp, Value};

/// A state of up to this size is written whole, so that its checkpoints list one run.
const TINY_BYTES: u64 = 4096;

/// A cache that weighs more than this does not fit in the processor's own.
pub(super) const LARGE_WEIGHT: usize = 1 << 20;

pub(crate) trait Table: Any + Send {
    fn runs(&mut self) -> &mut Runs;

    fn gauge(&mut self) -> &mut Gauge;

    /// Reads the cached entries of keys with these heads, only to bring them near the processor.
    fn prefetch(&self, _heads: &[u64]) {}

    /// Puts all changes in a new run. After an error the cache is whole, but the runs are not.
    fn flush(&mut self, now: Timestamp) -> Result<()>;

    /// Whether the cache's weight is in few values.
    fn has_large_values(&self) -> bool {
        false
    }

    /// Drops about half of the cache, which must be flushed.
    fn evict(&mut self);

    /// Starts from a checkpoint's runs, whose values were stored under `version`.
    fn restore(&mut self, listing: Listing, version: u32) -> Result<()>;

    /// Adds a value from a checkpoint of format 1.
    fn import(&mut self, _: Located<'_>, _: Value, _version: u32, _: Timestamp) -> Result<()> {
        Err(other_layout(Layout::Value, self.runs().layout()))
    }

    /// The key with the types that it is stored with, if it has anything here.
    fn stored_key(&mut self, _: Located<'_>, _: Timestamp) -> Result<Option<Key>> {
        Ok(None)
    }

    /// What a person is shown of a key, if it has anything here.
    fn show(&mut self, _: Located<'_>, _: Timestamp) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// The memory that a cache takes, in bytes.
#[derive(Default)]
pub(crate) struct Gauge {
    pub weight: usize,
    /// The weight at which the task has to see whether it takes too much.
    pub check_at: usize,
}

impl Gauge {
    #[inline]
    pub fn is_due(&self) -> bool {
        self.weight > self.check_at
    }
}

/// Writing everything anew spares a merge, if the cache has it all and much of it has changed.
pub(super) fn scope_for(runs: &Runs, changes: usize, has_all: bool) -> Scope {
    let stored = runs.size();
    let is_cheap = stored.bytes <= TINY_BYTES || changes as u64 >= stored.records / 2;
    if has_all && is_cheap { Scope::All } else { Scope::Changes }
}

/// Gives a table its stored runs.
pub(super) fn adopt(runs: &mut Runs, listing: Listing) -> Result<()> {
    if listing.layout != runs.layout() {
        return Err(other_layout(listing.layout, runs.layout()));
    }
    runs.pushed = listing.pushed;
    listing.runs.into_iter().for_each(|parts| runs.push(parts));
    Ok(())
}

pub(super) fn other_layout(stored: Layout, declared: Layout) -> Error {
    Error::fatal(format_args!(
        "it is stored as {stored}, and declared as {declared}: give the new state another name"
    ))
}

#[cold]
pub(super) fn foreign() -> Error {
    Error::fatal("the key's state is another task's: only a fields grouping leads to the right one")
}
