//! State that has a sorted map for each key, whose items are stored apart.

use std::marker::PhantomData;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeBounds;
use std::time::Duration;

use super::access::{Access, Cursor};
use super::items::Items;
use super::key::{AsKey, Key};
use super::map_key::MapKey;
use super::{State, StateValue};
use crate::{Result, Value};

/// How many items [`MapView::clear`] removes between two looks at the memory that they take.
const CLEAR_STEP: usize = 512;

/// Names a sorted map that a bolt keeps for each key. Its items are stored apart, so it may be larger
/// than memory, and a checkpoint writes only those that have changed.
///
/// ```
/// # use storm_runtime::{testing::BoltHarness, *};
/// const VISITS: MapState<String, i64> = MapState::new("visits");
///
/// struct Visits;
///
/// impl Bolt for Visits {
///     fn declare(keeps: &mut Keeps) {
///         keeps.map(VISITS);
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let page = input.get::<&str>("page")?;
///         let visits = out.map(VISITS).update(input, page.into(), |visits| {
///             *visits += 1;
///             *visits
///         })?;
///         out.emit((page, visits));
///         Ok(())
///     }
/// }
///
/// let mut visits = BoltHarness::new(|| Visits)
///     .input(["user", "page"])
///     .keyed_by(["user"])
///     .outputs(["page", "visits"]);
/// for page in ["/", "/cart", "/"] {
///     visits.execute(("ann", page));
/// }
/// assert_eq!(visits.drain(), [("/", 1), ("/cart", 1), ("/", 2)]);
/// ```
#[derive(derive_more::Debug)]
#[debug("Map{state:?}")]
pub struct MapState<K, T> {
    pub(super) state: State<T>,
    keys: PhantomData<fn() -> K>,
}

impl<K, T> MapState<K, T> {
    /// See [`State::new`].
    pub const fn new(name: &'static str) -> Self {
        Self::of(State::new(name))
    }

    /// See [`State::named`].
    pub fn named(name: &str) -> Self {
        Self::of(State::named(name))
    }

    /// See [`State::version`].
    #[must_use]
    pub const fn version(self, version: u32) -> Self {
        Self::of(self.state.version(version))
    }

    /// Converts the value of each item, as [`State::migrate`] does. The type of keys cannot change.
    #[must_use]
    pub const fn migrate(self, migrate: fn(u32, Value) -> Result<T>) -> Self {
        Self::of(self.state.migrate(migrate))
    }

    /// Each item expires by itself, as [`State::expire_after`] says.
    #[must_use]
    pub const fn expire_after(self, lifetime: Duration) -> Self {
        Self::of(self.state.expire_after(lifetime))
    }

    pub(crate) const fn name(self) -> &'static str {
        self.state.name
    }

    const fn of(state: State<T>) -> Self {
        Self { state, keys: PhantomData }
    }
}

impl<K, T> Clone for MapState<K, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, T> Copy for MapState<K, T> {}

/// One task's maps of a [`MapState`], from [`Collector::map`](crate::Collector::map). Its calls fail
/// as those of a [`StateView`](crate::StateView) do.
#[derive(derive_more::Debug)]
#[debug("MapView({access:?})")]
pub struct MapView<'a, K, T> {
    pub(super) access: Access<'a>,
    items: PhantomData<(K, T)>,
}

impl<'a, K: MapKey, T: StateValue> MapView<'a, K, T> {
    pub(crate) fn new(access: Access<'a>) -> Self {
        Self { access, items: PhantomData }
    }

    /// A copy of an item's value.
    pub fn get(&mut self, key: &impl AsKey, item: &K) -> Result<Option<T>> {
        self.read(key, item, T::clone)
    }

    /// Looks at an item's value, if it has one.
    pub fn read<R>(
        &mut self,
        key: &impl AsKey,
        item: &K,
        look: impl FnOnce(&T) -> R,
    ) -> Result<Option<R>> {
        self.access
            .read(key, |items: &mut Items<K, T>, source| Ok(items.get(item, source)?.map(look)))
    }

    /// Sets an item's value, without reading the old one.
    pub fn put(&mut self, key: &impl AsKey, item: K, value: T) -> Result<()> {
        self.access.write(key, |items: &mut Items<K, T>, source| {
            items.change(item, source.expiry, |place| *place = Some(value));
            Ok(())
        })
    }

    /// Changes an item's value, which starts as the default.
    pub fn update<R>(
        &mut self,
        key: &impl AsKey,
        item: K,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R>
    where
        T: Default,
    {
        self.modify(key, item, |place| change(place.get_or_insert_default()))
    }

    /// Sets, changes or deletes an item's value.
    pub fn modify<R>(
        &mut self,
        key: &impl AsKey,
        item: K,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R> {
        self.access.write(key, |items: &mut Items<K, T>, source| {
            items.fetch(&item, source)?;
            Ok(items.change(item, source.expiry, change))
        })
    }

    /// Removes an item, and returns its value.
    pub fn delete(&mut self, key: &impl AsKey, item: &K) -> Result<Option<T>> {
        self.modify(key, item.clone(), Option::take)
    }

    /// Removes an item, without reading it.
    pub fn remove(&mut self, key: &impl AsKey, item: K) -> Result<()> {
        self.access.write(key, |items: &mut Items<K, T>, source| {
            items.change(item, source.expiry, |place| *place = None);
            Ok(())
        })
    }

    /// Copies of the first `limit` items within a range, in ascending order. To read more, ask again
    /// from the last of them.
    pub fn range(
        &mut self,
        key: &impl AsKey,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, T)>> {
        let bounds = (range.start_bound(), range.end_bound());
        self.access.read(key, |items: &mut Items<K, T>, source| items.range(bounds, limit, source))
    }

    /// A copy of the least item.
    pub fn first(&mut self, key: &impl AsKey) -> Result<Option<(K, T)>> {
        Ok(self.range(key, (Unbounded::<K>, Unbounded), 1)?.pop())
    }

    /// Removes all of the key's items.
    pub fn clear(&mut self, key: &impl AsKey) -> Result<()> {
        let mut last = None;
        loop {
            // After an eviction, starting anew would pass over every tombstone again.
            let start = last.take().map_or(Unbounded, Excluded);
            let page = self.range(key, (start, Unbounded), CLEAR_STEP)?;
            if page.is_empty() {
                return Ok(());
            }
            last = page.get(CLEAR_STEP - 1).map(|(item, _)| item.clone());
            self.access.write(key, |items: &mut Items<K, T>, source| {
                for (item, _) in page {
                    items.change(item, source.expiry, |place| *place = None);
                }
                Ok(())
            })?;
            if last.is_none() {
                return Ok(());
            }
        }
    }

    /// The next key that has an item, as in [`StateView::next_key`](crate::StateView::next_key).
    pub fn next_key(&mut self, cursor: &mut Cursor) -> Result<Option<Key>> {
        self.access.next_key::<Items<K, T>>(cursor)
    }
}
