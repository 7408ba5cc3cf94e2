//! The records of one partition that await their acks, and so where a restart must resume.
//!
//! It knows only the records that were read, so a gap in the offsets, as compaction, retention and
//! transactions leave, holds nothing back. A replay comes from here and not from the broker.

use std::collections::VecDeque;

use super::fetched::Record;

#[derive(Default)]
pub struct PendingOffsets {
    /// The records in the order of reading, from the oldest that is unacked.
    records: VecDeque<Option<Record>>,
    /// The ticket of the first of `records`.
    first: u64,
    /// Records with tickets before this one are of a topic that has since been deleted.
    first_current: u64,
    /// Where the records that have not been read start.
    pub next: i64,
}

impl PendingOffsets {
    pub fn new(next: i64) -> Self {
        Self { next, ..Self::default() }
    }

    /// Goes on in a new topic of the same name. The old one's records can still be replayed.
    pub fn start_over(&mut self, next: i64) {
        self.first_current = self.ticket();
        self.next = next;
    }

    /// The ticket that the next record to be kept will have.
    pub fn ticket(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    #[inline]
    pub fn keep(&mut self, record: Record) {
        self.records.push_back(Some(record));
    }

    pub fn get(&self, ticket: u64) -> Option<&Record> {
        self.records.get(ticket.checked_sub(self.first)? as usize)?.as_ref()
    }

    /// Gives the record, and how many places that frees.
    #[inline]
    pub fn settle(&mut self, ticket: u64) -> Option<(Record, usize)> {
        let record = self.records.get_mut(ticket.checked_sub(self.first)? as usize)?.take()?;
        let before = self.records.len();
        while let Some(None) = self.records.front() {
            self.records.pop_front();
            self.first += 1;
        }
        if self.records.is_empty() {
            // Many partitions must not each keep the room of their busiest moment.
            self.records.shrink_to(4096);
        }
        Some((record, before - self.records.len()))
    }

    /// Every record before this offset is settled.
    pub fn position(&self) -> i64 {
        let outdated = self.first_current.saturating_sub(self.first) as usize;
        let oldest = self.records.iter().skip(outdated).flatten().next();
        oldest.map_or(self.next, |record| record.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_position_waits_for_the_oldest_record_and_passes_gaps() {
        let mut pending = PendingOffsets::new(0);
        for offset in [3, 4, 90] {
            let mut record = Record::default();
            record.offset = offset;
            pending.next = offset + 1;
            pending.keep(record);
        }
        let mut settle =
            |ticket| (pending.settle(ticket).map(|(_, freed)| freed), pending.position());
        assert_eq!(settle(1), (Some(0), 3));
        assert_eq!(settle(1), (None, 3));
        assert_eq!(settle(0), (Some(2), 90));
        assert_eq!(settle(2), (Some(1), 91));
    }

    #[test]
    fn a_record_of_a_deleted_topic_is_kept_but_holds_no_position() {
        let mut pending = PendingOffsets::new(100);
        let mut record = Record::default();
        record.offset = 99;
        pending.keep(record);
        pending.start_over(3);
        assert_eq!(pending.position(), 3);
        assert_eq!(pending.get(0).map(|record| record.offset), Some(99));
    }
}
