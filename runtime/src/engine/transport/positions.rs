//! Gives a bolt's emits the source position of each input, as its executor goes through a batch.

use super::channels::Channels;
use crate::Tuple;

pub(crate) struct PositionFollower {
    /// The first tuple whose position the channels do not have.
    next_tuple: u32,
    /// It is `None` until the channels have been given a whole position.
    place: Option<Place>,
}

struct Place {
    /// The index of the entry that starts at the next tuple.
    next_entry: usize,
    /// Where the name of the channels' part is in the batch.
    part: [u32; 2],
    /// The channels' count of changes, which shows whether they still have that part.
    part_changes: u64,
}

impl PositionFollower {
    /// Starts at this tuple of a batch, whatever position the channels have.
    pub fn at(tuple: u32) -> Self {
        Self { next_tuple: tuple, place: None }
    }

    /// Takes the tuples in order.
    #[inline(always)]
    pub fn advance(&mut self, tuple: &Tuple<'_>, channels: &mut Channels) {
        if tuple.index < self.next_tuple {
            return;
        }
        let entries = &tuple.batch.positions;
        let next = match &mut self.place {
            Some(place)
                if let Some(entry) = entries.get(place.next_entry)
                    && entry.part == place.part
                    && place.part_changes == channels.part_changes() =>
            {
                channels.renumber(entry.number());
                place.next_entry += 1;
                place.next_entry
            }
            _ => self.seek(tuple, channels),
        };
        self.next_tuple = entries.get(next).map_or(u32::MAX, |entry| entry.first_tuple);
    }

    /// Returns the index of the entry after the tuple's.
    #[inline(never)]
    fn seek(&mut self, tuple: &Tuple<'_>, channels: &mut Channels) -> usize {
        let next = tuple.batch.positions_through(tuple.index);
        channels.set_position(tuple.position());
        self.place = tuple.batch.positions[..next].last().map(|entry| Place {
            next_entry: next,
            part: entry.part,
            part_changes: channels.part_changes(),
        });
        next
    }
}
