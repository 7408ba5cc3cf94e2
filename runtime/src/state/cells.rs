//! What the cache holds for one key: a value, or the items of a map or a list.

use std::ops::Bound::{Excluded, Unbounded};

use storm_topology::checkpoint::Layout;

use super::StateValue;
use super::items::{Items, Known, Source};
use super::map_key::MapKey;
use super::record::Flush;
use super::slot::Slot;
use super::weight::heap_weight;
use crate::{Result, Value};

/// The most items that are shown of one key, and the memory past which no more are.
const SHOWN_ITEMS: usize = 1000;
const SHOWN_WEIGHT: usize = 256 << 10;

pub(super) trait Cell: Sized + Send + 'static {
    type Value: StateValue;

    /// The cell of a key that no run has.
    fn absent() -> Self;

    /// The cell of a key that a run may have.
    fn read(source: &mut Source<'_>) -> Result<Self>;

    /// The heap memory that it takes.
    fn weight(&self) -> usize;

    /// About how many records it has for the next flush.
    fn changes(&self) -> usize;

    /// Whether the cache loses nothing by dropping it.
    fn is_vacant(&self) -> bool;

    /// Writes its records. The flush's key is its prefix.
    fn flush(&mut self, types: &[u8], out: &mut Flush);

    /// Whether the key has anything.
    fn exists(&mut self, source: &mut Source<'_>) -> Result<bool>;

    /// What a person is shown of a key that exists.
    fn show(&mut self, source: &mut Source<'_>) -> Result<Value>;

    /// The slot of the key's value, if it is not a map or a list.
    fn as_slot(&mut self) -> Option<&mut Slot<Self::Value>> {
        None
    }
}

impl<T: StateValue> Cell for Slot<T> {
    type Value = T;

    #[inline]
    fn absent() -> Self {
        Self::empty(false)
    }

    fn read(source: &mut Source<'_>) -> Result<Self> {
        let key = source.owner.prefix();
        // A value that has expired is still there, and would come back if the lifetime grew.
        Ok(source.slot(&key)?.unwrap_or(Self::empty(source.expiry.applies())))
    }

    #[inline]
    fn weight(&self) -> usize {
        if std::mem::needs_drop::<T>() { Slot::weight(self) } else { 0 }
    }

    #[inline]
    fn changes(&self) -> usize {
        self.is_changed().into()
    }

    #[inline]
    fn is_vacant(&self) -> bool {
        !(self.has_value() || (self.is_stored && self.is_changed()))
    }

    #[inline]
    fn flush(&mut self, types: &[u8], out: &mut Flush) {
        Slot::flush(self, types, out);
    }

    fn exists(&mut self, source: &mut Source<'_>) -> Result<bool> {
        Ok(self.get(source.expiry).is_some())
    }

    fn show(&mut self, source: &mut Source<'_>) -> Result<Value> {
        Value::from_serde(&self.get(source.expiry))
    }

    fn as_slot(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}

impl<K: MapKey, T: StateValue> Cell for Items<K, T> {
    type Value = T;

    fn absent() -> Self {
        Self::new(Known::All)
    }

    fn read(_: &mut Source<'_>) -> Result<Self> {
        Ok(Self::new(Known::Nothing))
    }

    fn weight(&self) -> usize {
        Items::weight(self)
    }

    fn changes(&self) -> usize {
        Items::changes(self)
    }

    fn is_vacant(&self) -> bool {
        Items::is_vacant(self)
    }

    fn flush(&mut self, types: &[u8], out: &mut Flush) {
        Items::flush(self, types, out);
    }

    fn exists(&mut self, source: &mut Source<'_>) -> Result<bool> {
        self.fetch_first(source)?;
        Ok(self.first_cached().is_some())
    }

    fn show(&mut self, source: &mut Source<'_>) -> Result<Value> {
        let is_list = source.runs.layout() == Layout::List;
        let mut items = Vec::new();
        let mut weight = 0;
        let mut last = None;
        let more = loop {
            let start = last.as_ref().map_or(Unbounded, Excluded);
            let Some((key, value)) = self.range((start, Unbounded), 1, source)?.pop() else {
                break false;
            };
            if items.len() == SHOWN_ITEMS || weight > SHOWN_WEIGHT {
                break true;
            }
            weight += heap_weight(&value);
            let value = Value::from_serde(&value)?;
            items.push(if is_list { value } else { Value::List(vec![key.show(), value]) });
            last = Some(key);
        };
        Ok(Value::Map([("items".into(), Value::List(items)), ("more".into(), more.into())].into()))
    }
}
