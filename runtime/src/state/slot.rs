//! One cached value, with what a write-back cache has to know of it.

use super::StateValue;
use super::record::{Expiry, Flush, Payload, Scope, UNSTAMPED};
use super::weight::heap_weight;
use crate::Result;

pub(super) struct Slot<T> {
    value: Option<T>,
    written_ms: u64,
    /// The heap memory of the value, as of its last weighing.
    weight: u32,
    /// How often it has changed since it was last flushed.
    changes: u16,
    /// Whether a run may have a value for it, so that deleting it takes a tombstone.
    pub is_stored: bool,
}

impl<T: StateValue> Slot<T> {
    #[inline]
    pub fn empty(is_stored: bool) -> Self {
        Self { value: None, written_ms: UNSTAMPED, weight: 0, changes: 0, is_stored }
    }

    pub fn stored(payload: Payload<'_>) -> Result<Self> {
        let value = Some(payload.typed()?);
        let mut slot = Self { value, written_ms: payload.written_ms, ..Self::empty(true) };
        slot.weigh();
        Ok(slot)
    }

    #[inline]
    pub fn get(&self, expiry: Expiry) -> Option<&T> {
        self.value.as_ref().filter(|_| !expiry.has_passed(self.written_ms))
    }

    #[inline]
    pub fn change<R>(&mut self, expiry: Expiry, change: impl FnOnce(&mut Option<T>) -> R) -> R {
        if expiry.has_passed(self.written_ms) {
            self.value = None;
        }
        let result = change(&mut self.value);
        self.written_ms = expiry.now_ms;
        self.changes = self.changes.checked_add(1).unwrap_or(1 << 15);
        // Weighing takes as long as the value is large, so a hot one is weighed ever more rarely.
        if std::mem::needs_drop::<T>() && self.changes.is_power_of_two() {
            self.weigh();
        }
        result
    }

    /// Counts a further change and lends the value for it, unless that takes more than counting.
    #[inline]
    pub fn change_again(&mut self) -> Option<&mut Option<T>> {
        let changes = self.changes.checked_add(1).filter(|_| self.is_changed())?;
        if std::mem::needs_drop::<T>() {
            self.changes = Some(changes).filter(|it| !it.is_power_of_two())?;
        }
        Some(&mut self.value)
    }

    #[inline]
    pub fn has_value(&self) -> bool {
        self.value.is_some()
    }

    #[inline]
    pub fn is_changed(&self) -> bool {
        self.changes > 0
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight as usize
    }

    /// Writes the slot under the flush's key, if it is in the flush's scope.
    #[inline]
    pub fn flush(&mut self, types: &[u8], out: &mut Flush) {
        if !self.is_changed() && out.scope == Scope::Changes {
            return;
        }
        out.put(types, self.written_ms, self.get(out.expiry));
        if self.is_changed() && !self.changes.is_power_of_two() {
            self.weigh();
        }
        self.changes = 0;
        self.is_stored = true;
    }

    pub fn weigh(&mut self) {
        self.weight = self.value.as_ref().map_or(0, heap_weight).try_into().unwrap_or(u32::MAX);
    }
}
