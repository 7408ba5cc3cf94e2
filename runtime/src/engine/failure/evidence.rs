//! Tells a bad record from an outage, by what becomes of the other records at the same bolt.
//!
//! A record is *proven* bad once another has succeeded since its first failure, unless new records
//! have all failed since, or the successes are only a blip among the failures. Only a proven record
//! is given up on. A worker has one [`Evidence`] for each bolt, which its tasks share and which outlives
//! rollbacks. A record is known by a hash of its values.

use std::time::Duration;

use storm_topology::ids::AttemptId;

use crate::ValueRef;
use crate::engine::plan::{PARTIALS, Stream};
use crate::value::{encoding, key};

/// A record that has not failed for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(600);
/// Inputs are compared with the suspects for this long after a rollback.
const POISON_CHECK_FOR: Duration = Duration::from_secs(60);
/// Past this many records, all that have caused no rollback are forgotten.
const MAX_RECORDS: usize = 1 << 17;
/// So many different records in a row do not fail by chance.
const OUTAGE_AT: u32 = 8;
/// With this many failing records for each success, a service is taken to flicker in its outage.
const FAILURES_PER_BLIP: u64 = 16;

#[derive(Default)]
pub(crate) struct Evidence {
    successes: u64,
    /// How many records have failed for the first time since the last success.
    new_failures: u32,
    /// How many different records have failed since then, and the most successes that any of them has
    /// seen since its first failure.
    failing: u64,
    most_seen: u64,
    /// Whether the latest failure was proven for want of any later record.
    was_last: bool,
    /// When the bolt was found to fail everything, unless a record has succeeded since.
    failing_since: Option<Duration>,
    records: foldhash::HashMap<u64, Failed>,
    next_sweep: Duration,
}

struct Failed {
    /// The bolt's successes at the record's first failure.
    successes_before: u64,
    /// The bolt's successes at the record's latest failure.
    successes_at_last: Option<u64>,
    failures: u32,
    last: Duration,
    rollbacks: Option<Rollbacks>,
}

/// Whether other records may yet come, and show whose fault a failure is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    GoesOn,
    Ended,
    /// The input has ended, and an outage has been waited for in vain.
    LongEnded,
}

struct Rollbacks {
    /// How many have used up a retry.
    count: u32,
    attempt: AttemptId,
    culprit: Culprit,
    cause: String,
}

/// Whose fault a failure is, as far as the other records show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Culprit {
    /// The record is proven bad.
    Record,
    /// Nothing shows yet whose fault it is.
    Unknown,
    /// All records fail, so an outside service is down.
    Service,
}

impl Culprit {
    /// Whether a failure uses up a retry, of which the record has used so many. Half of them are
    /// kept for when there is proof, so that the end of an outage costs no record.
    pub fn uses_retry(self, used: u32, max_retries: u32) -> bool {
        match self {
            _ if max_retries == 0 => true,
            Self::Record => true,
            Self::Unknown => used < max_retries.div_ceil(2),
            Self::Service => false,
        }
    }
}

/// What a bolt does, after a rollback, with a record that has caused several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Suspicion {
    /// The record is rejected with this cause.
    Exhausted(String),
    /// The record is tried after the records that follow it, which may bring the proof.
    Postponed,
}

/// The records that had caused several rollbacks when an attempt began.
#[derive(Default)]
pub(crate) struct Suspects {
    records: foldhash::HashMap<u64, Suspicion>,
    until: Duration,
}

impl Suspects {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The record's fingerprint is only worked out if there are suspects.
    pub fn find(&self, fingerprint: impl FnOnce() -> u64) -> Option<&Suspicion> {
        if self.is_empty() { None } else { self.records.get(&fingerprint()) }
    }

    pub fn expire(&mut self, now: Duration) {
        if now > self.until {
            self.records.clear();
        }
    }
}

/// A replay folds other tuples together, so a partial result is known by its key alone.
pub(crate) fn fingerprint<'a>(stream: &Stream, values: impl Iterator<Item = ValueRef<'a>>) -> u64 {
    hash(values.take(if stream.id == PARTIALS { 1 } else { usize::MAX }))
}

pub(crate) fn hash<'a>(values: impl Iterator<Item = ValueRef<'a>>) -> u64 {
    let values: smallvec::SmallVec<[_; 16]> = values.collect();
    encoding::key_hash(key::identity(values.iter().copied(), &mut Vec::new()))
}

impl Evidence {
    pub fn succeeded(&mut self, records: u64) {
        if records > 0 {
            self.successes += records;
            self.new_failures = 0;
            self.failing = 0;
            self.most_seen = 0;
            self.failing_since = None;
        }
    }

    pub fn successes(&self) -> u64 {
        self.successes
    }

    pub fn has_failed(&self, record: u64) -> bool {
        self.records.contains_key(&record)
    }

    pub fn failing_since(&self) -> Option<Duration> {
        self.failing_since
    }

    /// Notes that a record now waits for others to succeed. Returns whether it is the first to.
    pub fn start_waiting(&mut self, now: Duration) -> bool {
        let is_first = self.failing_since.is_none();
        self.failing_since.get_or_insert(now);
        is_first
    }

    /// Whether the bolt has had successes, and too few failures since to be sure of an outage.
    pub fn has_few_failures(&self) -> bool {
        self.successes > 0 && self.failing < OUTAGE_AT.into()
    }

    /// The successes that must rise for the latest failure's record to be proven, if any must.
    pub fn proof_needed(&self) -> Option<u64> {
        (!self.was_last).then_some(self.successes)
    }

    /// Notes a failure. Returns whose fault it is, and how often the record had failed before. At the end
    /// of the input, one record that fails after successes is proven at once, and a few after a wait.
    pub fn failed(&mut self, record: u64, input: Input, now: Duration) -> (Culprit, u32) {
        self.sweep(now);
        let failed = self.records.entry(record).or_insert_with(|| {
            self.new_failures = self.new_failures.saturating_add(1);
            Failed {
                successes_before: self.successes,
                successes_at_last: None,
                failures: 0,
                last: now,
                rollbacks: None,
            }
        });
        let earlier = failed.failures;
        failed.failures = earlier.saturating_add(1);
        failed.last = now;
        let seen = self.successes - failed.successes_before;
        if failed.successes_at_last.replace(self.successes) != Some(self.successes) {
            self.failing += 1;
            self.most_seen = self.most_seen.max(seen);
        }
        self.was_last = match input {
            Input::GoesOn => false,
            Input::Ended => self.successes > 0 && self.new_failures == 1 && seen == 0,
            Input::LongEnded => self.has_few_failures(),
        };
        let is_blip = self.most_seen > 0 && self.failing > self.most_seen * FAILURES_PER_BLIP;
        let culprit = if self.new_failures >= OUTAGE_AT || is_blip {
            Culprit::Service
        } else if seen > 0 || self.was_last {
            Culprit::Record
        } else {
            Culprit::Unknown
        };
        (culprit, earlier)
    }

    /// Has a record that has just failed be rejected after the next rollback.
    pub fn exhaust(&mut self, record: u64, cause: String) {
        let attempt = AttemptId::default();
        let rollbacks = Rollbacks { count: u32::MAX, attempt, culprit: Culprit::Record, cause };
        self.records.entry(record).and_modify(|failed| failed.rollbacks = Some(rollbacks));
    }

    /// Forgets a record that has been settled, so that an equal one starts afresh.
    pub fn settled(&mut self, record: u64) {
        if self.records.get(&record).is_some_and(|it| it.rollbacks.is_none()) {
            self.records.remove(&record);
        }
    }

    /// Notes that a record's latest failure rolls back. Returns how many of its retries rollbacks
    /// have used up, and whether this one did. Equal records may fail together in one attempt.
    pub fn rolled_back(
        &mut self,
        record: u64,
        (culprit, cause): (Culprit, String),
        attempt: AttemptId,
        max_retries: u32,
    ) -> (u32, bool) {
        let Some(failed) = self.records.get_mut(&record) else { return (1, true) };
        let used = failed.rollbacks.as_ref().map_or(0, |it| it.count);
        let is_new = failed.rollbacks.as_ref().is_none_or(|it| it.attempt != attempt);
        let counts = culprit.uses_retry(used, max_retries);
        let count = used.saturating_add((is_new && counts).into());
        failed.rollbacks = Some(Rollbacks { count, attempt, culprit, cause });
        (count, counts)
    }

    pub fn suspects(&self, max_retries: u32, now: Duration) -> Suspects {
        let recent = self.records.iter().filter(|(_, failed)| now < failed.last + MEMORY);
        let suspects = recent.filter_map(|(record, failed)| {
            let Rollbacks { count, culprit, cause, .. } = failed.rollbacks.as_ref()?;
            let suspicion = if *count > max_retries {
                Suspicion::Exhausted(gave_up(max_retries, cause))
            } else if !culprit.uses_retry(*count, max_retries) {
                Suspicion::Postponed
            } else {
                return None;
            };
            Some((*record, suspicion))
        });
        Suspects { records: suspects.collect(), until: now + POISON_CHECK_FOR }
    }

    fn sweep(&mut self, now: Duration) {
        let is_full = self.records.len() >= MAX_RECORDS;
        if is_full || now >= self.next_sweep {
            self.next_sweep = now + MEMORY / 10;
            self.records
                .retain(|_, it| now < it.last + MEMORY && (!is_full || it.rollbacks.is_some()));
        }
    }
}

pub(crate) fn gave_up(max_retries: u32, cause: &dyn std::fmt::Display) -> String {
    format!("gave up after {max_retries} retries: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn culprit(evidence: &mut Evidence, record: u64, is_last: bool) -> Culprit {
        let input = if is_last { Input::Ended } else { Input::GoesOn };
        evidence.failed(record, input, Duration::ZERO).0
    }

    #[test]
    fn a_record_is_proven_bad_only_while_others_succeed() {
        let mut evidence = Evidence::default();
        evidence.succeeded(50);
        assert_eq!(culprit(&mut evidence, 1, false), Culprit::Unknown);
        assert_eq!(culprit(&mut evidence, 1, false), Culprit::Unknown);
        evidence.succeeded(1);
        assert_eq!(culprit(&mut evidence, 1, false), Culprit::Record);
        (2..10).for_each(|record| _ = culprit(&mut evidence, record, false));
        assert_eq!(culprit(&mut evidence, 1, false), Culprit::Service);
    }

    #[test]
    fn the_last_record_is_proven_only_if_it_fails_alone_after_a_success() {
        let mut evidence = Evidence::default();
        assert_eq!(culprit(&mut evidence, 1, true), Culprit::Unknown);
        evidence.succeeded(1);
        assert_eq!(culprit(&mut evidence, 2, true), Culprit::Record);
        assert_eq!(culprit(&mut evidence, 3, true), Culprit::Unknown);
        assert_eq!(evidence.failed(3, Input::LongEnded, Duration::ZERO).0, Culprit::Record);
    }

    #[test]
    fn one_success_in_an_outage_proves_nothing_of_the_backlog() {
        let mut evidence = Evidence::default();
        let fail_all = |evidence: &mut Evidence| -> Vec<_> {
            (0..200).map(|record| culprit(evidence, record, false)).collect()
        };
        fail_all(&mut evidence);
        evidence.succeeded(1);
        fail_all(&mut evidence);
        assert_eq!(fail_all(&mut evidence), [Culprit::Service; 200]);
        evidence.succeeded(20);
        assert_eq!(fail_all(&mut evidence), [Culprit::Record; 200]);
    }
}
