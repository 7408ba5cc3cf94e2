//! Counts the rollbacks that each record has caused, so that a bad one cannot cause them for ever.
//!
//! A rollback replays a record with no memory of its failures, so it is known by a hash of its
//! values. Once it has used up its retries, it is rejected without being executed.

use std::time::Duration;

use crate::Values;
use crate::value::encoding;

/// A record that has not failed for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Suspects(foldhash::HashMap<(usize, u64), Suspect>);

struct Suspect {
    failures: u32,
    last: Duration,
    cause: String,
}

pub(crate) fn fingerprint(tuple: &impl Values) -> u64 {
    tuple.lend(|values| encoding::key_hash(encoding::key(values.iter().copied(), &mut Vec::new())))
}

impl Suspects {
    /// Returns how often it has now failed in this component.
    pub fn blame(&mut self, component: usize, record: u64, cause: String, now: Duration) -> u32 {
        self.0.retain(|_, suspect| now < suspect.last + MEMORY);
        let failures = self.0.get(&(component, record)).map_or(0, |it| it.failures) + 1;
        self.0.insert((component, record), Suspect { failures, last: now, cause });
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
