//! Counts the rollbacks that each record has caused, so that a bad one cannot cause them for ever.
//!
//! A rollback replays a record with no memory of its failures, so it is known by a hash of its
//! values. Once it has used up its retries, it is rejected without being executed.

use std::time::Duration;

use storm_topology::assignment::Epoch;

use super::plan::PARTIALS;
use crate::value::{encoding, key};
use crate::{Tuple, ValueRef};

/// A record that has not failed for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Suspects(foldhash::HashMap<(usize, u64), Suspect>);

struct Suspect {
    failures: u32,
    attempt: Epoch,
    last: Duration,
    cause: String,
}

/// A replay folds other tuples together, so a partial result is known by its key alone.
pub(crate) fn fingerprint(tuple: &Tuple<'_>) -> u64 {
    hash(tuple.values().take(if tuple.stream.id == PARTIALS { 1 } else { usize::MAX }))
}

pub(crate) fn hash<'a>(values: impl Iterator<Item = ValueRef<'a>>) -> u64 {
    let values: smallvec::SmallVec<[_; 16]> = values.collect();
    encoding::key_hash(key::identity(values.iter().copied(), &mut Vec::new()))
}

impl Suspects {
    /// Returns in how many attempts a component's record has now failed. Equal ones may fail together.
    pub fn blame(
        &mut self,
        record: (usize, u64),
        attempt: Epoch,
        cause: String,
        now: Duration,
    ) -> u32 {
        if self.0.len().is_multiple_of(64) {
            self.0.retain(|_, suspect| now < suspect.last + MEMORY);
        }
        let earlier = self.0.get(&record).filter(|suspect| now < suspect.last + MEMORY);
        let failures = earlier.map_or(1, |it| it.failures + u32::from(it.attempt != attempt));
        self.0.insert(record, Suspect { failures, attempt, last: now, cause });
        failures
    }

    /// The records that a component is to reject, each with the cause.
    pub fn condemned(
        &self,
        component: usize,
        max_retries: u32,
        now: Duration,
    ) -> foldhash::HashMap<u64, String> {
        let condemned = self.0.iter().filter(|((of, _), suspect)| {
            *of == component && suspect.failures > max_retries && now < suspect.last + MEMORY
        });
        let cause = |it: &Suspect| format!("gave up after {max_retries} retries: {}", it.cause);
        condemned.map(|((_, record), suspect)| (*record, cause(suspect))).collect()
    }
}
