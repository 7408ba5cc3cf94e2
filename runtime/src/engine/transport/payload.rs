//! The values of an emit: either lent by the caller, or still in the batch of the input that it
//! passes on.

use super::batch::{Batch, Slot};
use crate::value::{Nested, NestedForm};
use crate::{Tuple, ValueRef};

pub(crate) trait Payload {
    fn count(&self) -> usize;

    fn value(&self, at: usize) -> ValueRef<'_>;

    /// The values, if they have been read.
    fn as_slice(&self) -> Option<&[ValueRef<'_>]>;

    /// At least the bytes that the values take in a batch, if it takes no call to find that out.
    fn size_bound(&self) -> Option<usize>;

    fn write(&self, batch: &mut Batch);
}

impl Payload for [ValueRef<'_>] {
    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn value(&self, at: usize) -> ValueRef<'_> {
        self[at]
    }

    #[inline(always)]
    fn as_slice(&self) -> Option<&[ValueRef<'_>]> {
        Some(self)
    }

    #[inline(always)]
    fn size_bound(&self) -> Option<usize> {
        let mut size = self.len() * size_of::<Slot>();
        for value in self {
            size += match value {
                ValueRef::String(text) => text.len(),
                ValueRef::Decimal(decimal) => decimal.borrowed_text()?.len(),
                ValueRef::Bytes(bytes) | ValueRef::Nested(Nested(NestedForm::Encoded(bytes))) => {
                    bytes.len()
                }
                ValueRef::Nested(_) => return None,
                _ => 0,
            };
        }
        Some(size)
    }

    #[inline(always)]
    fn write(&self, batch: &mut Batch) {
        batch.write_values(self);
    }
}

impl Payload for Tuple<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    fn value(&self, at: usize) -> ValueRef<'_> {
        self.batch.value(&self.slots[at])
    }

    #[inline(always)]
    fn as_slice(&self) -> Option<&[ValueRef<'_>]> {
        None
    }

    #[inline(always)]
    fn size_bound(&self) -> Option<usize> {
        Some(size_of_val(self.slots) + self.batch.text.len() + self.batch.bytes.len())
    }

    #[inline(always)]
    fn write(&self, batch: &mut Batch) {
        batch.copy_values(self.batch, self.slots);
    }
}
