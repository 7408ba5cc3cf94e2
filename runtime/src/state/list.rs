//! State that has a list for each key. It is a map from the numbers that a task gives to its pushes.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::StateValue;
use super::access::{Access, Cursor};
use super::items::Items;
use super::key::{AsKey, Key};
use super::map::{MapState, MapView};
use crate::{Result, Value};

/// How many items [`ListView::for_each`] holds at a time.
const PAGE: usize = 512;

/// Names a list that a bolt keeps for each key. Its items are stored apart, so it may be larger than
/// memory, and a push costs the same however long it is.
///
/// ```
/// # use storm_runtime::{testing::BoltHarness, *};
/// const CART: ListState<String> = ListState::new("cart");
///
/// /// Emits a user's items when they pay.
/// struct Cart;
///
/// impl Bolt for Cart {
///     fn declare(keeps: &mut Keeps) {
///         keeps.list(CART);
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let action = input.get::<&str>("action")?;
///         if action != "pay" {
///             return out.list(CART).push(input, action.into());
///         }
///         while let Some(item) = out.list(CART).pop_front(input)? {
///             out.emit((item,));
///         }
///         Ok(())
///     }
/// }
///
/// let mut cart =
///     BoltHarness::new(|| Cart).input(["user", "action"]).keyed_by(["user"]).outputs(["item"]);
/// for action in ["tea", "milk", "pay"] {
///     cart.execute(("ann", action));
/// }
/// assert_eq!(cart.drain(), [("tea",), ("milk",)]);
/// ```
#[derive(derive_more::Debug)]
#[debug("List{:?}", _0.state)]
pub struct ListState<T>(pub(crate) MapState<u64, T>);

impl<T> ListState<T> {
    /// See [`State::new`](crate::State::new).
    pub const fn new(name: &'static str) -> Self {
        Self(MapState::new(name))
    }

    /// See [`State::named`](crate::State::named).
    pub fn named(name: &str) -> Self {
        Self(MapState::named(name))
    }

    /// See [`State::version`](crate::State::version).
    #[must_use]
    pub const fn version(self, version: u32) -> Self {
        Self(self.0.version(version))
    }

    /// Converts each item, as [`State::migrate`](crate::State::migrate) does.
    #[must_use]
    pub const fn migrate(self, migrate: fn(u32, Value) -> Result<T>) -> Self {
        Self(self.0.migrate(migrate))
    }

    /// Each item expires by itself, as [`State::expire_after`](crate::State::expire_after) says.
    #[must_use]
    pub const fn expire_after(self, lifetime: Duration) -> Self {
        Self(self.0.expire_after(lifetime))
    }
}

impl<T> Clone for ListState<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ListState<T> {}

/// One task's lists of a [`ListState`], from [`Collector::list`](crate::Collector::list). Its calls
/// fail as those of a [`StateView`](crate::StateView) do.
#[derive(derive_more::Debug)]
#[debug("ListView({:?})", _0.access)]
pub struct ListView<'a, T>(MapView<'a, u64, T>);

impl<'a, T: StateValue> ListView<'a, T> {
    pub(crate) fn new(access: Access<'a>) -> Self {
        Self(MapView::new(access))
    }

    /// Adds an item at the end, without reading the list.
    pub fn push(&mut self, key: &impl AsKey, value: T) -> Result<()> {
        self.0.access.write(key, |items: &mut Items<u64, T>, source| {
            source.runs.pushed = source.runs.pushed.saturating_add(1);
            items.change(source.runs.pushed, source.expiry, |place| *place = Some(value));
            Ok(())
        })
    }

    /// Removes the oldest item, and returns it.
    pub fn pop_front(&mut self, key: &impl AsKey) -> Result<Option<T>> {
        self.0.access.write(key, |items: &mut Items<u64, T>, source| {
            items.fetch_first(source)?;
            let first = items.first_cached().copied();
            Ok(first.and_then(|first| items.change(first, source.expiry, Option::take)))
        })
    }

    /// Copies of the oldest `limit` items.
    pub fn front(&mut self, key: &impl AsKey, limit: usize) -> Result<Vec<T>> {
        Ok(self.0.range(key, .., limit)?.into_iter().map(|(_, value)| value).collect())
    }

    /// Looks at each item, the oldest first.
    pub fn for_each(&mut self, key: &impl AsKey, mut look: impl FnMut(&T)) -> Result<()> {
        let mut start = Unbounded;
        loop {
            let page = self.0.range(key, (start, Unbounded), PAGE)?;
            page.iter().for_each(|(_, value)| look(value));
            let Some((last, _)) = page.get(PAGE - 1) else { return Ok(()) };
            start = Excluded(*last);
        }
    }

    /// Removes all of the key's items.
    pub fn clear(&mut self, key: &impl AsKey) -> Result<()> {
        self.0.clear(key)
    }

    /// The next key that has an item, as in [`StateView::next_key`](crate::StateView::next_key).
    pub fn next_key(&mut self, cursor: &mut Cursor) -> Result<Option<Key>> {
        self.0.next_key(cursor)
    }
}
