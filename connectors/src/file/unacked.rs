//! The records from the oldest unacked one on, in the order of reading, with their text for replay.
//!
//! A split's position moves only as records leave at the front, so it never passes an unacked one.

use std::collections::VecDeque;
use std::rc::Rc;

use super::split::Origin;
use crate::record::reader::Mark;

/// Past this, the task waits for acks.
const MAX_BYTES: usize = 32 << 20;

/// Text that has left is cleared away once there is this much of it, and more than remains.
const SLACK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Unacked {
    records: VecDeque<Record>,
    /// The id of the record at the front.
    first: u64,
    text: String,
    /// How much text has been cleared away.
    cleared: u64,
}

struct Record {
    origin: Rc<Origin>,
    line: u64,
    end: Mark,
    /// The offset of the record's text, which counts text that has been cleared too.
    start: u64,
    length: u32,
    /// How many records with a hash it stands for.
    hashes: u32,
    is_acked: bool,
}

impl Unacked {
    /// Adds a record, and returns its id.
    #[inline]
    pub fn keep(&mut self, origin: &Rc<Origin>, line: u64, end: Mark, text: &str) -> u64 {
        let start = self.cleared + self.text.len() as u64;
        let length = text.len() as u32;
        self.text.push_str(text);
        let origin = origin.clone();
        let hashes = u32::from(length > 0);
        self.records.push_back(Record {
            origin,
            line,
            end,
            start,
            length,
            hashes,
            is_acked: false,
        });
        self.first + self.records.len() as u64 - 1
    }

    /// Lets the position pass something that was not emitted.
    pub fn pass(&mut self, origin: &Rc<Origin>, end: Mark, text: &str) {
        let id = self.keep(origin, 0, end, text);
        self.ack(id);
    }

    /// Lets the position pass a run of records, of which so many have a hash.
    pub fn pass_many(&mut self, origin: &Rc<Origin>, end: Mark, hashes: u32) {
        let id = self.keep(origin, 0, end, "");
        self.records.back_mut().into_iter().for_each(|run| run.hashes = hashes);
        self.ack(id);
    }

    /// A record's text, file, line and end.
    pub fn get(&self, id: u64) -> Option<(&str, &Origin, u64, Mark)> {
        let record = self.records.get(id.checked_sub(self.first)? as usize)?;
        let text = &self.text[(record.start - self.cleared) as usize..][..record.length as usize];
        Some((text, &record.origin, record.line, record.end))
    }

    #[inline]
    pub fn ack(&mut self, id: u64) {
        if let Some(record) = self.records.get_mut(id.wrapping_sub(self.first) as usize) {
            record.is_acked = true;
        }
        while let Some(record) = self.records.pop_front_if(|record| record.is_acked) {
            record.origin.reach(record.end, record.hashes);
            self.first += 1;
        }
        let left = self.left_bytes();
        if left > SLACK_BYTES && left >= self.text.len() / 2 {
            self.text.drain(..left);
            self.cleared += left as u64;
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.text.len() - self.left_bytes() + self.records.len() * size_of::<Record>() >= MAX_BYTES
    }

    #[inline]
    fn left_bytes(&self) -> usize {
        self.records.front().map_or(self.text.len(), |first| (first.start - self.cleared) as usize)
    }
}
