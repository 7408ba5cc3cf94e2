//! Reads several runs as one, in the order of their keys.

use std::collections::VecDeque;

use storm_topology::checkpoint::Layout;

use super::format::{Span, head_of};
use super::run::parts_from;
use super::{Part, malformed};
use crate::Result;
use crate::state::record::timer_group;

pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    /// It is `None` for a tombstone.
    pub value: Option<&'a [u8]>,
}

pub(crate) struct Scan {
    /// One for each run that has records left, the newest first.
    cursors: Vec<Cursor>,
    /// The cursors that are at the key which was given last.
    taken: Vec<usize>,
    last_key: Vec<u8>,
}

struct Cursor {
    layout: Layout,
    /// The current part, and those after it.
    parts: VecDeque<Part>,
    next_block: usize,
    block: Vec<u8>,
    record: Span,
}

impl Scan {
    /// Starts at a key, and ends with a head. The runs come oldest first.
    pub fn new<'a>(
        layout: Layout,
        runs: impl DoubleEndedIterator<Item = &'a [Part]>,
        from: &[u8],
        last_head: u64,
    ) -> Result<Self> {
        let mut cursors = Vec::new();
        for parts in runs.rev() {
            let parts = parts_from(parts, from)?.iter().take_while(|it| it.heads.0 <= last_head);
            let parts = parts.filter_map(|it| it.clone().within_heads((head_of(from), last_head)));
            let mut cursor = Cursor {
                layout,
                parts: parts.collect(),
                next_block: 0,
                block: Vec::new(),
                record: Span::default(),
            };
            if cursor.seek(from)? {
                cursors.push(cursor);
            }
        }
        Ok(Self { cursors, taken: Vec::new(), last_key: Vec::new() })
    }

    /// The newest record of the next key.
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        while let Some(at) = self.taken.pop() {
            if !self.cursors[at].advance()? {
                self.cursors.remove(at);
            }
        }
        let Some(mut least) = self.cursors.first() else { return Ok(None) };
        self.taken.push(0);
        for (at, cursor) in self.cursors.iter().enumerate().skip(1) {
            let by_head = cursor.record.head.cmp(&least.record.head);
            let order = by_head.then_with(|| cursor.key().cmp(least.key()));
            if order.is_lt() {
                least = cursor;
                self.taken.clear();
            }
            if order.is_le() {
                self.taken.push(at);
            }
        }
        if *least.key() <= *self.last_key {
            return Err(malformed());
        }
        least.key().clone_into(&mut self.last_key);
        Ok(Some(Record { key: least.key(), value: least.record.value(&least.block) }))
    }
}

impl Cursor {
    #[inline]
    fn key(&self) -> &[u8] {
        &self.block[self.record.key.clone()]
    }

    /// Goes to the first record that is not below a key. Returns whether there is one.
    fn seek(&mut self, from: &[u8]) -> Result<bool> {
        self.enter_part(from)?;
        while self.advance()? {
            if self.key() >= from {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn enter_part(&mut self, from: &[u8]) -> Result<()> {
        self.block.clear();
        if let Some(part) = self.parts.front() {
            let first = part.heads.0.to_be_bytes();
            self.next_block = part.segment.index()?.block_for(from.max(&first[..])).unwrap_or(0);
        }
        Ok(())
    }

    /// Goes to the next record that counts. Returns whether there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        while let Some(part) = self.parts.front() {
            let mut at = self.record.end();
            if at >= self.block.len() {
                let Some(frame) = part.segment.index()?.frame_of(self.next_block) else {
                    self.leave_part()?;
                    continue;
                };
                part.segment.read_frame(frame, &mut self.block)?;
                self.next_block += 1;
                at = 0;
            }
            self.record = Span::parse(&self.block, at).ok_or_else(malformed)?;
            if self.record.head > part.heads.1 {
                self.leave_part()?;
            } else if self.record.head >= part.heads.0 && self.is_in_groups(part) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn leave_part(&mut self) -> Result<()> {
        self.parts.pop_front();
        self.enter_part(&[])
    }

    #[inline]
    fn is_in_groups(&self, part: &Part) -> bool {
        let groups = part.groups.0..=part.groups.1;
        self.layout != Layout::Timers
            || timer_group(self.key()).is_some_and(|it| groups.contains(&it))
    }
}
