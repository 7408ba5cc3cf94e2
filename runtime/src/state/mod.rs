//! Managed state: what a bolt keeps by key, and any task by name, so that checkpoints hold it.
//!
//! A bolt reaches a state through a view. Behind it, each task has a `table`: a cache of typed values
//! over the `sorted` runs on disk. A flush puts what has changed in a new run. It happens at each
//! checkpoint, which then lists the runs, and whenever the worker's caches have used up their `memory`.

pub(crate) mod access;
mod cells;
mod entries;
mod items;
pub(crate) mod key;
mod keyed;
mod list;
mod map;
mod map_key;
mod memory;
pub(crate) mod record;
mod slot;
pub(crate) mod snapshot;
pub(crate) mod sorted;
mod table;
pub(crate) mod task;
#[cfg(test)]
mod tests;
pub(crate) mod timers;
mod view;
pub(crate) mod weight;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use access::Cursor;
pub use entries::{Entries, precedes_stop, put_blob};
pub use key::{AsKey, Key};
pub use list::{ListState, ListView};
pub use map::{MapState, MapView};
pub use map_key::MapKey;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use storm_topology::checkpoint::Layout;
use storm_topology::state::{self, StateVersion, TIMERS};
pub use timers::Timer;
pub use view::StateView;

use self::cells::Cell;
use self::items::Items;
use self::keyed::Keyed;
use self::slot::Slot;
use self::sorted::Storage;
use self::table::Table;
use crate::{Result, Value};

/// What a [`State`] can hold. It is stored as [`Value::from_serde`] shapes it, so a new field with
/// a serde default needs no migration.
pub trait StateValue: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> StateValue for T {}

/// Names a value that a bolt keeps for each key. It survives failures, rescales and updates.
///
/// The key is the bolt's [`keyed_by`](crate::BoltDeclarer::keyed_by), or else the fields of the
/// input's fields grouping. With neither, all tuples share one key.
///
/// ```
/// # use storm_runtime::{testing::BoltHarness, *};
/// const TOTAL: State<i64> = State::new("total");
///
/// struct Count;
///
/// impl Bolt for Count {
///     fn declare(keeps: &mut Keeps) {
///         keeps.state(TOTAL);
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let total = out.state(TOTAL).update(input, |total| {
///             *total += 1;
///             *total
///         })?;
///         out.emit((input.get::<&str>(0)?, total));
///         Ok(())
///     }
/// }
///
/// let mut count = BoltHarness::new(|| Count).keyed_by(["value"]).outputs(["word", "total"]);
/// count.execute(("be",));
/// count.checkpoint();
/// count.roll_back();
/// count.execute(("be",));
/// assert_eq!(count.drain(), [("be", 1), ("be", 2)]);
/// ```
#[derive(derive_more::Debug)]
#[debug("State({name:?}, version {version})")]
pub struct State<T> {
    pub(crate) name: &'static str,
    version: u32,
    migrate: Option<Migration<T>>,
    merge: Option<fn(&mut T, T)>,
    lifetime: Option<Duration>,
}

type Migration<T> = fn(u32, Value) -> Result<T>;
/// A migration that may have data of its own, such as a process that does the work.
pub(crate) type SharedMigration<T> = Arc<dyn Fn(u32, Value) -> Result<T> + Send + Sync>;

impl<T> State<T> {
    /// Version 1 of the state called `name`, which may not start with `__`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, version: 1, migrate: None, merge: None, lifetime: None }
    }

    /// Makes a state whose name is only known at run time, to be declared with
    /// [`BoltDeclarer::keeps`](crate::BoltDeclarer::keeps). The process keeps one copy of each
    /// name.
    pub fn named(name: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock();
        let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
        names.insert(name);
        Self::new(name)
    }

    /// Raise it when stored values would be misread. Without a migration, `update` then refuses.
    #[must_use]
    pub const fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Converts each value that was stored under another version, given that version.
    #[must_use]
    pub const fn migrate(self, migrate: fn(u32, Value) -> Result<T>) -> Self {
        Self { migrate: Some(migrate), ..self }
    }

    /// Makes one value of two that release 0.1.0 stored under keys which are now one, such as `1`
    /// and `"1"`. Without it, a checkpoint that has such a pair is refused.
    #[must_use]
    pub const fn merge(self, merge: fn(&mut T, T)) -> Self {
        Self { merge: Some(merge), ..self }
    }

    /// A value is gone once it has not been written for this long, by the machine's clock. Reading it
    /// does not count. Values that were stored without a lifetime start theirs with the update.
    #[must_use]
    pub const fn expire_after(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for State<T> {}

/// Makes an empty table for a range of key groups.
type MakeTable = Arc<dyn Fn(&Range<u32>, &Arc<Storage>) -> Box<dyn Table> + Send + Sync>;

/// What a bolt keeps, as [`Bolt::declare`](crate::Bolt::declare) says. Keeping anything makes its
/// topology take checkpoints, and roll back to them.
#[derive(Default, derive_more::Debug)]
#[debug("{spec:?}")]
pub struct Keeps {
    pub(crate) spec: state::Keeps,
    tables: BTreeMap<&'static str, MakeTable>,
    pub(crate) mistakes: Vec<String>,
    /// Whether the end of input leaves event time where it is.
    pub(crate) timers_last: bool,
    /// Whether the bolt is told which of its sources have ended.
    pub(crate) follows_sources: bool,
    /// Whether the bolt's entries are output that waits for a commit.
    pub(crate) is_sink: bool,
}

/// Says that under `exactly-once` a bolt puts the output that it has prepared in entries. That alone
/// makes no topology take checkpoints.
pub fn keep_output(keeps: &mut Keeps) {
    keeps.is_sink = true;
}

/// Says that a bolt asks [`has_ended`](crate::internal::has_ended). It then gets a `flush` when one of its
/// sources ends, before any later watermark is passed on.
pub fn follow_sources(keeps: &mut Keeps) {
    keeps.follows_sources = true;
}

impl Keeps {
    /// The bolt uses [`Collector::state`](crate::Collector::state) with this state.
    pub fn state<T: StateValue>(&mut self, state: State<T>) -> &mut Self {
        self.keyed::<Slot<T>>(state, Layout::Value)
    }

    /// The bolt uses [`Collector::map`](crate::Collector::map) with this state.
    pub fn map<K: MapKey, T: StateValue>(&mut self, map: MapState<K, T>) -> &mut Self {
        self.keyed::<Items<K, T>>(map.state, Layout::Map)
    }

    /// The bolt uses [`Collector::list`](crate::Collector::list) with this state.
    pub fn list<T: StateValue>(&mut self, list: ListState<T>) -> &mut Self {
        self.keyed::<Items<u64, T>>(list.0.state, Layout::List)
    }

    fn keyed<C: Cell>(&mut self, state: State<C::Value>, layout: Layout) -> &mut Self {
        let migrate = state.migrate.map(|it| Arc::new(it) as SharedMigration<C::Value>);
        self.migrated::<C>(state, layout, migrate)
    }

    /// Declares a state whose migration is not a plain function.
    pub(crate) fn state_migrated_by(&mut self, state: State<Value>, by: SharedMigration<Value>) {
        self.migrated::<Slot<Value>>(state, Layout::Value, Some(by));
    }

    fn migrated<C: Cell>(
        &mut self,
        state: State<C::Value>,
        layout: Layout,
        migrate: Option<SharedMigration<C::Value>>,
    ) -> &mut Self {
        let State { name, version, .. } = state;
        let migrates = migrate.is_some();
        let make: MakeTable = Arc::new(move |groups, storage| {
            Box::new(Keyed::<C>::new(state, migrate.clone(), layout, groups, storage))
        });
        let is_part =
            state::owner_of(name) != name && self.tables.contains_key(state::owner_of(name));
        if name.starts_with("__") && !is_part {
            self.mistakes.push(format!("state {name:?} starts with `__`, which is reserved"));
        } else if self.tables.insert(name, make).is_some() {
            self.mistakes.push(format!("state {name:?} is declared twice"));
        }
        if !is_part {
            self.spec.keyed.insert(name.into(), StateVersion { version, migrates });
        }
        self
    }

    /// The bolt uses [`Collector::set_timer`](crate::Collector::set_timer).
    pub fn timers(&mut self) -> &mut Self {
        self.spec.keyed.insert(TIMERS.into(), StateVersion { version: 1, migrates: false });
        self
    }

    /// The bolt uses [`timers`](Self::timers), but the end of input fires none and leaves the
    /// watermark where it is. The bolt emits what is open in [`finish`](crate::Bolt::finish), and
    /// can correct that when the topology is resumed on more input.
    pub fn lasting_timers(&mut self) -> &mut Self {
        self.timers_last = true;
        self.timers()
    }

    /// The bolt puts [`Entries`] in [`Bolt::snapshot`](crate::Bolt::snapshot).
    pub fn entries(&mut self) -> &mut Self {
        self.spec.entries = true;
        self
    }
}
