//! Adds the tuples of a hot key to panes in their sender.

use std::sync::Arc;

use serde::Serialize;

use super::items::Store;
use super::key_windows::{Horizon, KeyWindows};
use super::panes::Arrival;
use super::{Aggregate, Plan};
use crate::value::encoding::encoded_len;
use crate::{Combine, Row, Timestamp, ValueRef};

/// A partial must fit in a tuple, so it stands for no more bytes than this.
const MAX_PARTIAL_BYTES: usize = 1 << 20;

/// How many bytes the tuples of a partial have had.
#[derive(Default)]
pub struct Room(usize);

impl Room {
    /// Counts a tuple, and returns whether it fits.
    #[inline]
    pub fn take(&mut self, row: Row<'_>) -> bool {
        let bytes = row.values().map(|value| match value {
            ValueRef::String(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            ValueRef::Nested(nested) => encoded_len(nested).unwrap_or(MAX_PARTIAL_BYTES),
            _ => size_of::<u64>(),
        });
        self.0 += bytes.sum::<usize>();
        self.0 <= MAX_PARTIAL_BYTES
    }
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Partial<S> {
    panes: Option<KeyWindows<S>>,
    #[serde(skip)]
    room: Room,
}

pub struct PreAggregate<A>(pub Arc<Plan<A>>);

impl<A: Aggregate> Combine for PreAggregate<A> {
    type Partial = Partial<A::State>;

    fn add(
        &mut self,
        partial: &mut Self::Partial,
        row: Row<'_>,
        watermark: Option<Timestamp>,
    ) -> bool {
        let Plan { windows, zone, aggregate, .. } = &*self.0;
        let shape = windows.shape;
        let due = watermark.map(|passed| zone.position(&shape, passed.unix_micros() + 1));
        let at = match (self.0.time_of(row), due) {
            (Ok(None), _) => 0,
            (Ok(Some(time)), Some(due)) if shape.is_ahead(zone.position(&shape, time), due) => {
                zone.position(&shape, time)
            }
            // Only the receiver can tell whether it is late, and it needs the tuple to say so.
            _ => return false,
        };
        if !partial.room.take(row) {
            return false;
        }
        let panes = partial
            .panes
            .get_or_insert_with(|| KeyWindows::new(shape, zone.clone(), Horizon::NONE));
        let add = |state: &mut A::State| aggregate.add(state, row);
        match panes.add_to_newest(at, aggregate, add) {
            Some(added) => added.is_ok(),
            // Folding gains little where tuples are spread over so many panes.
            None if panes.is_long() => false,
            None => panes.add(Arrival::one(at), aggregate, &mut Store::none(), add).is_ok(),
        }
    }
}
