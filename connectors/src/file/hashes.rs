//! A hash of each record that was read of a file, to tell which records a new edition repeats.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use storm_runtime::Value;

use crate::record::reader::Decoder;

/// How many hashes stand for a file that has too many records to keep them all.
const SAMPLE: usize = 8;

/// Two files have fewer different records than this in common by chance, such as a banner.
const MIN_SHARED: usize = 5;

/// A file whose records each occur more often than this, on average, is like any other of its kind.
const MAX_REPETITION: usize = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordHashes {
    /// The hashes of all records in their order or, in a sample, the lowest in rising order.
    kept: Vec<u64>,
    is_sample: bool,
    /// The hashes of the file's first records, by which to know them among other columns.
    opening: Vec<RecordDigest>,
}

/// The hashes of a record's names, and of the values that are wanted of it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RecordDigest {
    pub names: u32,
    pub values: u32,
}

impl RecordDigest {
    #[cold]
    pub fn of(record: &str, decoder: &Decoder) -> Option<Self> {
        let hash = |text: String| xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32;
        let values = Value::List(decoder.read_alone(record)?);
        Some(Self {
            names: hash(decoder.names(record).join(",")),
            values: hash(values.to_string()),
        })
    }
}

/// Hashes a record. The hash is the same if the record is saved again with other quotes, delimiters
/// or spacing.
#[inline]
pub fn hash(record: &str, decoder: &Decoder) -> u64 {
    thread_local! {
        static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    }
    BUFFER.with_borrow_mut(|buffer| xxhash_rust::xxh3::xxh3_64(decoder.plain_form(record, buffer)))
}

impl RecordHashes {
    /// Notes the next record of the file.
    #[inline]
    pub fn add(&mut self, record: &str, decoder: &Decoder, most: usize) {
        if self.kept.len() < SAMPLE {
            self.opening.extend(RecordDigest::of(record, decoder));
        }
        self.push(hash(record, decoder), most);
    }

    pub fn opening(&self) -> &[RecordDigest] {
        &self.opening
    }

    /// Adds a hash. Once there are more than `most`, only a sample is kept.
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
            self.opening.truncate(count);
        }
    }

    /// Whether the file has two records that differ.
    pub fn is_varied(&self) -> bool {
        self.kept.iter().any(|hash| *hash != self.kept[0])
    }

    /// Whether the file is known to repeat one record throughout.
    pub fn is_uniform(&self) -> bool {
        !self.is_sample && self.kept.len() > 1 && !self.is_varied()
    }

    /// Whether the file's records differ enough for another file not to have them by chance.
    pub fn is_diverse(&self) -> bool {
        let different = self.kept.iter().collect::<HashSet<_>>().len();
        (different > 1 && different == self.kept.len())
            || (different >= MIN_SHARED && different * MAX_REPETITION >= self.kept.len())
    }

    /// Whether more of the file's records are among `found` than chance explains. `found` has those
    /// that recur in a file of `count` records.
    pub fn overlaps(&self, found: &HashSet<u64>, count: usize) -> bool {
        let counts = occurrences(&self.kept);
        let mut shared = counts.iter().filter(|(hash, _)| found.contains(hash));
        if self.is_sample {
            // Each record of a sample stands for thousands, unless it is a common one.
            return shared.any(|(_, times)| *times == 1);
        }
        let shared = shared.count();
        shared >= MIN_SHARED && 10 * shared >= counts.len().min(count) && self.is_diverse()
    }

    /// Whether nine in ten of the file's records are in `found`, equal ones as often as it has
    /// them. That tells an edition of a file with duplicates, in any order.
    pub fn is_nearly_within(&self, found: &[u64]) -> bool {
        let Some(all) = self.all().filter(|_| self.is_diverse()) else { return false };
        let found = occurrences(found);
        let own = occurrences(all);
        let shared = own.iter().filter_map(|(hash, times)| Some(found.get(hash)?.min(times)));
        10 * shared.sum::<usize>() >= 9 * all.len()
    }

    /// Whether more than half of its records are among `found`. Equal records count once in its
    /// favour, since a file that says the same over and over is like any other that does.
    pub fn mostly_recurs_in(&self, found: &HashSet<u64>) -> bool {
        let recurring: HashSet<_> = self.kept.iter().filter(|hash| found.contains(hash)).collect();
        2 * recurring.len() > self.kept.len()
    }

    /// Whether more than half of its records, in their order, are the start and the end of `found`.
    /// That tells an edition of a file with few different records, of which two must recur.
    pub fn mostly_frames(&self, found: &[u64]) -> bool {
        let Some(all) = self.all() else { return false };
        let start = all.iter().zip(found).take_while(|(own, found)| own == found).count();
        let ends = all[start..].iter().rev().zip(found[start..].iter().rev());
        let end = ends.take_while(|(own, found)| own == found).count();
        let mut frame = all[..start].iter().chain(&all[all.len() - end..]);
        let first = frame.next();
        2 * (start + end) > all.len() && frame.any(|hash| Some(hash) != first)
    }

    /// Whether an edition with the records `found`, from `first` to `last`, lacks some of its own. One
    /// that only starts later or ends sooner does not, as a sliding or half-written export.
    pub fn has_lost_any(&self, found: &HashSet<u64>, first: u64, last: u64) -> bool {
        let Some(all) = self.all() else { return false };
        let is_found = |hash: &&u64| found.contains(hash);
        let shared: HashSet<_> = all.iter().filter(is_found).collect();
        let start: HashSet<_> = all.iter().take_while(is_found).collect();
        let end: HashSet<_> = all.iter().rev().take_while(is_found).collect();
        let is_cut =
            (end == shared && end.contains(&first)) || (start == shared && start.contains(&last));
        !is_cut && !all.iter().all(|hash| found.contains(hash))
    }

    /// Whether a file that opens with `opening` goes on from within this one, as an export of the
    /// last so many rows does.
    pub fn slides_into(&self, opening: &[u64]) -> bool {
        let (Some(all), Some(first)) = (self.all(), opening.first()) else { return false };
        let shared = all.iter().position(|hash| hash == first).map_or(&[][..], |at| &all[at..]);
        opening.starts_with(shared) && occurrences(shared).len() >= MIN_SHARED && self.is_diverse()
    }
}

/// How often each record occurs in one file.
fn occurrences(hashes: &[u64]) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    for &hash in hashes {
        *counts.entry(hash).or_insert(0) += 1;
    }
    counts
}

/// How often each record occurs in the edition that has it most often.
pub fn tally<'a>(editions: impl Iterator<Item = &'a [u64]>) -> HashMap<u64, usize> {
    let mut most = HashMap::new();
    for (hash, count) in editions.flat_map(occurrences) {
        let highest = most.entry(hash).or_insert(0);
        *highest = count.max(*highest);
    }
    most
}
