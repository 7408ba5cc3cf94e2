//! A hash of each record that was read of a file, to tell which records a new edition repeats.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// How many hashes stand for a file that has too many records to keep them all.
const SAMPLE: usize = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordHashes {
    /// Those of all records in their order or, in a sample, the lowest in rising order.
    kept: Vec<u64>,
    is_sample: bool,
}

#[inline]
pub fn hash(record: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(record.as_bytes())
}

impl RecordHashes {
    /// It becomes a sample once it has more than `most`.
    #[inline]
    pub fn push(&mut self, hash: u64, most: usize) {
        if !self.is_sample {
            self.kept.push(hash);
            if self.kept.len() > most {
                self.thin();
            }
        } else if self.kept.last().is_some_and(|highest| hash < *highest) {
            self.kept.pop();
            self.kept.insert(self.kept.partition_point(|it| *it < hash), hash);
        }
    }

    /// How many hashes `thin` would give up.
    pub fn surplus(&self) -> usize {
        self.kept.len().saturating_sub(SAMPLE)
    }

    /// Keeps only a sample from now on, if it has more than one.
    #[cold]
    pub fn thin(&mut self) {
        if self.surplus() > 0 {
            self.kept.sort_unstable();
            self.kept = self.kept[..SAMPLE].to_vec();
            self.is_sample = true;
        }
    }

    /// The hashes of all records, unless it is a sample.
    pub fn all(&self) -> Option<&[u64]> {
        (!self.is_sample).then_some(&self.kept)
    }

    pub fn kept(&self) -> &[u64] {
        &self.kept
    }

    /// Forgets the records after the first `count`. A sample stays as it is.
    pub fn truncate(&mut self, count: usize) {
        if !self.is_sample {
            self.kept.truncate(count);
        }
    }

    /// Whether it has two records that differ.
    pub fn is_varied(&self) -> bool {
        self.kept.iter().any(|hash| *hash != self.kept[0])
    }

    /// Whether more than half of its records are among `found`. Equal records count once in its
    /// favour, since a file that says the same over and over is like any other that does.
    pub fn mostly_recurs_in(&self, found: &HashSet<u64>) -> bool {
        let recurring: HashSet<_> = self.kept.iter().filter(|hash| found.contains(hash)).collect();
        2 * recurring.len() > self.kept.len()
    }

    /// Whether more than half of its records, in their order, are the start and the end of `found`.
    /// That tells an edition of a file with few different records.
    pub fn mostly_frames(&self, found: &[u64]) -> bool {
        let Some(all) = self.all().filter(|_| self.is_varied()) else { return false };
        let start = all.iter().zip(found).take_while(|(own, found)| own == found).count();
        let ends = all[start..].iter().rev().zip(found[start..].iter().rev());
        2 * (start + ends.take_while(|(own, found)| own == found).count()) > all.len()
    }
}

/// How often each record occurs in the edition that has it most often.
pub fn tally<'a>(editions: impl Iterator<Item = &'a [u64]>) -> HashMap<u64, usize> {
    let mut most = HashMap::new();
    for edition in editions {
        let mut own = HashMap::new();
        for &hash in edition {
            let count = own.entry(hash).or_insert(0);
            *count += 1;
            let highest = most.entry(hash).or_insert(0);
            *highest = (*count).max(*highest);
        }
    }
    most
}
