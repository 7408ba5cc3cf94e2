//! Keeps a key's order while a producer is new. This module does no I/O.
//!
//! A broker refuses a batch that comes after a failed one, by its sequence number. But it takes any
//! number from a producer that has written nothing to the partition yet. So a new producer has only
//! one record of a key under way until one has been written.

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::records::Record;

/// With this many keys for each partition, the odds that one has had none are about 1 in 10^7.
const KEYS_PER_PARTITION: usize = 32;

pub enum WarmUp {
    /// The hashes of the keys that the producer has written.
    Keys(HashSet<u64>),
    /// The producer has written to every partition.
    Done,
}

impl Default for WarmUp {
    fn default() -> Self {
        Self::Keys(HashSet::default())
    }
}

impl WarmUp {
    /// How many of the records at these places may be sent together.
    pub fn may_send(&self, records: &[Record<'_>], places: &[usize]) -> usize {
        let Self::Keys(written) = self else { return places.len() };
        let mut new = HashSet::default();
        let may_join = |place: &&usize| {
            records[**place]
                .key
                .map(xxh3_64)
                .is_none_or(|key| written.contains(&key) || new.insert(key))
        };
        places.iter().take_while(may_join).count()
    }

    pub fn written(&mut self, records: &[Record<'_>], places: &[usize], partitions: usize) {
        let Self::Keys(written) = self else { return };
        written.extend(places.iter().filter_map(|&place| records[place].key).map(xxh3_64));
        if written.len() >= KEYS_PER_PARTITION * partitions {
            *self = Self::Done;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_repeated_only_once_it_has_been_written() {
        let keys = [Some(&b"a"[..]), None, None, Some(b"a"), Some(b"b"), Some(b"a"), Some(b"b")];
        let records = keys.map(|key| Record { key, value: None, ..Record::default() });
        let mut warm_up = WarmUp::default();
        assert_eq!(warm_up.may_send(&records, &[0, 1, 2, 3, 4, 5, 6]), 3);
        warm_up.written(&records, &[0, 1, 2], 1);
        assert_eq!(warm_up.may_send(&records, &[3, 4, 5, 6]), 3);

        let keys: Vec<_> = (0..32u8).map(|n| [n]).collect();
        let many: Vec<_> = keys
            .iter()
            .map(|key| Record { key: Some(key), value: None, ..Record::default() })
            .collect();
        warm_up.written(&many, &Vec::from_iter(0..32), 1);
        assert_eq!(warm_up.may_send(&records, &[3, 4, 5, 6]), 4);
    }
}
