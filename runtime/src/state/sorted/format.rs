//! The bytes of a segment: blocks of records, a filter, an index, and the index's length.
//!
//! Each block, the filter and the index is a *frame*, which ends with the XXH3 of its other bytes.
//! `docs/formats.md` has the details.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use storm_topology::checkpoint::Layout;
use xxhash_rust::xxh3::xxh3_64;

use super::filter;

/// A block takes no further record that would bring it past this size.
const BLOCK_BYTES: usize = 4096;
pub(crate) const HEAD_BYTES: usize = 8;
pub(super) const FOOTER_BYTES: u64 = 4;

#[inline]
pub(crate) fn head_of(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(head) => u64::from_be_bytes(*head),
        None => {
            (0..HEAD_BYTES).fold(0, |head, at| head << 8 | u64::from(*key.get(at).unwrap_or(&0)))
        }
    }
}

/// What a filter knows a whole key by. It knows a state's key by its head.
#[inline]
pub(super) fn filter_hash(layout: Layout, key: &[u8]) -> u64 {
    if layout == Layout::Map { xxh3_64(key) } else { head_of(key) }
}

#[inline]
pub(crate) fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Where a record lies in its block.
#[derive(Clone, Default)]
pub(super) struct Span {
    pub head: u64,
    pub key: Range<usize>,
    /// Where the value, which follows the key, ends. A tombstone has none.
    pub value_end: Option<usize>,
}

impl Span {
    /// The record that starts at `at`, or `None` if it is malformed.
    #[inline]
    pub fn parse(block: &[u8], at: usize) -> Option<Self> {
        let mut rest = block.get(at..)?;
        let key_len = take_varint(&mut rest)? as usize;
        let value_len = (take_varint(&mut rest)? as usize).checked_sub(1);
        let start = block.len() - rest.len();
        let (key, rest) = rest.split_at_checked(key_len)?;
        rest.get(..value_len.unwrap_or(0))?;
        let head = u64::from_be_bytes(*key.first_chunk()?);
        let key = start..start + key_len;
        Some(Self { head, value_end: value_len.map(|len| key.end + len), key })
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.value_end.unwrap_or(self.key.end)
    }

    #[inline]
    pub fn value<'a>(&self, block: &'a [u8]) -> Option<&'a [u8]> {
        self.value_end.map(|end| &block[self.key.end..end])
    }
}

/// Says which block a key would be in.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    blocks: Vec<Block>,
    /// What the blocks' separators have after their heads.
    tails: Vec<u8>,
}

/// A block's *separator* is above every earlier key, and not above its own first. That of the first
/// block is its whole first key.
#[derive(Serialize, Deserialize)]
struct Block {
    head: u64,
    tail: (u32, u32),
    /// The offset in the segment at which the block's frame ends.
    end: u64,
}

impl Index {
    /// The last block whose separator is not above the key.
    #[inline]
    pub fn block_for(&self, key: &[u8]) -> Option<usize> {
        let head = head_of(key);
        let tail = key.get(HEAD_BYTES..).unwrap_or_default();
        let tail_of =
            |(start, end)| self.tails.get(start as usize..end as usize).unwrap_or_default();
        let is_before =
            |it: &Block| it.head < head || (it.head == head && tail_of(it.tail) <= tail);
        self.blocks.partition_point(is_before).checked_sub(1)
    }

    pub fn frame_of(&self, block: usize) -> Option<Range<u64>> {
        let end = self.blocks.get(block)?.end;
        Some(block.checked_sub(1).map_or(0, |before| self.blocks[before].end)..end)
    }

    /// Where the filter's frame starts.
    pub fn blocks_end(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.end)
    }

    pub fn weight(&self) -> usize {
        self.blocks.capacity() * size_of::<Block>() + self.tails.capacity()
    }
}

/// Ends the frame that starts at `start` with its checksum.
pub(crate) fn seal_frame(bytes: &mut Vec<u8>, start: usize) {
    let checksum = xxh3_64(&bytes[start..]);
    bytes.extend(checksum.to_le_bytes());
}

/// The length of a frame's contents, if its checksum is right.
#[inline]
pub(super) fn check_frame(frame: &[u8]) -> Option<usize> {
    let (contents, checksum) = frame.split_last_chunk()?;
    (xxh3_64(contents) == u64::from_le_bytes(*checksum)).then_some(contents.len())
}

/// Makes a segment of records that come in the order of their keys.
#[derive(Default)]
pub(super) struct SegmentBuilder {
    /// What has not been drained, and where in it the open block starts.
    bytes: Vec<u8>,
    block_start: usize,
    pub drained: u64,
    index: Index,
    hashes: Vec<u64>,
    last_key: Vec<u8>,
    pub records: u64,
}

impl SegmentBuilder {
    pub fn add(&mut self, layout: Layout, key: &[u8], value: Option<&[u8]>) {
        debug_assert!(key.len() >= HEAD_BYTES && *self.last_key < *key, "keys are in order");
        let value_len = value.map_or(0, <[u8]>::len);
        if self.records == 0 {
            self.open_block(key);
        } else if self.bytes.len() - self.block_start + key.len() + value_len > BLOCK_BYTES {
            self.close_block();
            let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
            self.open_block(&key[..(shared + 1).clamp(HEAD_BYTES, key.len())]);
        }
        let head = head_of(key);
        if layout != Layout::Timers && (self.records == 0 || head != head_of(&self.last_key)) {
            self.hashes.push(head);
        }
        if layout == Layout::Map {
            self.hashes.push(filter_hash(layout, key));
        }
        put_varint(key.len() as u64, &mut self.bytes);
        put_varint(value.map_or(0, |_| value_len as u64 + 1), &mut self.bytes);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        key.clone_into(&mut self.last_key);
        self.records += 1;
    }

    pub fn len(&self) -> u64 {
        self.drained + self.bytes.len() as u64
    }

    /// The first head and the last.
    pub fn heads(&self) -> (u64, u64) {
        (self.index.blocks.first().map_or(0, |block| block.head), head_of(&self.last_key))
    }

    /// The blocks that are complete, and have not been drained.
    pub fn complete(&self) -> &[u8] {
        &self.bytes[..self.block_start]
    }

    pub fn drain_complete(&mut self) {
        self.bytes.drain(..self.block_start);
        self.drained += std::mem::take(&mut self.block_start) as u64;
    }

    /// All that has not been drained.
    pub fn finish(mut self) -> Vec<u8> {
        self.close_block();
        let mut bytes = self.bytes;
        filter::build(&self.hashes, &mut bytes);
        seal_frame(&mut bytes, self.block_start);
        let index_start = bytes.len();
        let mut bytes = postcard::to_extend(&self.index, bytes).expect("an index is plain data");
        seal_frame(&mut bytes, index_start);
        let index_len = (bytes.len() - index_start) as u32;
        bytes.extend(index_len.to_le_bytes());
        bytes
    }

    fn open_block(&mut self, separator: &[u8]) {
        let Index { blocks, tails } = &mut self.index;
        let start = tails.len() as u32;
        tails.extend(&separator[HEAD_BYTES..]);
        blocks.push(Block { head: head_of(separator), tail: (start, tails.len() as u32), end: 0 });
    }

    fn close_block(&mut self) {
        seal_frame(&mut self.bytes, self.block_start);
        self.block_start = self.bytes.len();
        let end = self.len();
        if let Some(block) = self.index.blocks.last_mut() {
            block.end = end;
        }
    }
}
