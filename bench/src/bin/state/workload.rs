//! The records of a job, and what counting them must give. `peers/flink/StateJob.java` does the same.
//!
//! The first `keys` records bring each key once. The keys of all later ones are uniformly random.

use std::ops::Range;

/// SplitMix64's output for a step.
#[inline]
fn mix(step: u64) -> u64 {
    let bits = step.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The key of a record. There are at most 2^32 keys.
#[inline]
pub fn key_of(record: u64, keys: u64) -> u64 {
    if record < keys { record } else { ((mix(record) >> 32) * keys) >> 32 }
}

/// The bytes that a key keeps beside its count. They do not compress.
pub fn padding(key: u64, bytes: usize) -> Vec<u8> {
    (0..).flat_map(|word| mix((key << 16) + word).to_le_bytes()).take(bytes).collect()
}

/// What a record adds to the checksum, given its key's count with it and the last byte of its padding.
#[inline]
pub fn term(key: u64, count: u64, last_byte: u8) -> u64 {
    (key + 1) * u64::from(count as u16) + u64::from(last_byte)
}

/// Counts the records with no engine, to check those that have one.
pub struct Model {
    counts: Vec<u16>,
    padding_bytes: usize,
    next: u64,
}

impl Model {
    pub fn new(keys: u64, padding_bytes: usize) -> Self {
        Self { counts: vec![0; keys as usize], padding_bytes, next: 0 }
    }

    /// The checksum of some records, which come after those of the last call.
    pub fn checksum(&mut self, records: Range<u64>) -> u64 {
        let mut checksum = 0u64;
        for record in self.next..records.end {
            let key = key_of(record, self.counts.len() as u64);
            let count = &mut self.counts[key as usize];
            *count = count.wrapping_add(1);
            if record >= records.start {
                let last = self.padding_bytes.checked_sub(1);
                let last_byte =
                    last.map_or(0, |at| mix((key << 16) + at as u64 / 8).to_le_bytes()[at % 8]);
                checksum = checksum.wrapping_add(term(key, u64::from(*count), last_byte));
            }
        }
        self.next = records.end;
        checksum
    }
}
