//! Decides, from the failures of one attempt to write some records, who is at fault and what the
//! next attempt sends. This module does no I/O.
//!
//! The broker refuses a whole batch for one record. librdkafka then gives that record's code to the
//! whole batch. If several records have faults, of whatever kind, it calls those invalid and clears
//! the others. So a record is refused only if it failed alone, or if its neighbours were cleared, or
//! if it is like one that was refused in either way.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::limits::{Limits, Reason};
use super::records::Record;

/// When this many records are invalid and none has passed, the broker is suspected instead of the
/// records.
const INVALID_IN_A_ROW: usize = 8;

/// What became of the records of one attempt.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The places of the records that were not written, in order.
    pub failed: Vec<(usize, Code)>,
    /// The producer's `batch.size`. A record of this size or more had a batch to itself.
    pub batch_bytes: usize,
}

/// A failure that costs no record.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Clock,
    /// The topic is compacted, and the sink has no `key`.
    NeedsKey,
    /// Every record that was tried is invalid.
    NonePassed,
    Service,
}

/// The progress in writing one buffer of records, which it knows by their places.
#[derive(Debug, Clone, Default)]
pub struct Triage {
    /// The records that are neither written nor refused, in order.
    unwritten: Vec<usize>,
    /// The record that the next attempt sends alone.
    suspect: Option<usize>,
    /// The suspects that passed alone.
    cleared: BTreeSet<usize>,
    /// Whether the broker has taken or cleared any of the records.
    has_passed: bool,
    pub refused: BTreeMap<usize, Reason>,
}

impl Triage {
    pub fn new(count: usize) -> Self {
        Self { unwritten: (0..count).collect(), ..Self::default() }
    }

    /// The places of the records to send.
    pub fn next(&self) -> &[usize] {
        self.suspect.as_ref().map_or(&self.unwritten, std::slice::from_ref)
    }

    pub fn is_trying_a_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    /// Whether records were refused as invalid, with no sign that the broker takes any.
    pub fn is_in_doubt(&self) -> bool {
        !self.has_passed && self.refused.values().any(|reason| *reason == Reason::Invalid)
    }

    /// Takes in an attempt in a transaction, where one failure undoes it all.
    pub fn after_transaction(
        &mut self,
        records: &[Record<'_>],
        outcome: &Outcome,
        limits: &mut Limits,
    ) -> Result<(), Stop> {
        let sent = self.next().len();
        self.classify(records, sent, outcome, limits)
    }

    /// Takes in an attempt with the first `sent` of the [`next`](Self::next) records, of which the
    /// accepted ones stay written.
    ///
    /// A record that has passed an older one of its key, as it can without idempotence, is sent
    /// again, so that the key ends with it.
    pub fn after_plain_write(
        &mut self,
        records: &[Record<'_>],
        sent: usize,
        outcome: &Outcome,
        limits: &mut Limits,
    ) -> Result<(), Stop> {
        let sent_places = self.next()[0]..=self.next()[sent - 1];
        let judged = self.classify(records, sent, outcome, limits);
        let mut delayed_keys = BTreeSet::new();
        self.unwritten.retain(|place| {
            let key = records[*place].key;
            if outcome.failed.binary_search_by_key(place, |(place, _)| *place).is_ok() {
                delayed_keys.extend(key);
                return true;
            }
            if place < sent_places.start() {
                delayed_keys.extend(key);
            }
            !sent_places.contains(place) || key.is_some_and(|key| delayed_keys.contains(key))
        });
        judged
    }

    fn classify(
        &mut self,
        records: &[Record<'_>],
        sent: usize,
        outcome: &Outcome,
        limits: &mut Limits,
    ) -> Result<(), Stop> {
        let suspect = self.suspect.take();
        let with = |codes: &[Code]| -> Vec<usize> {
            outcome.failed.iter().filter(|(_, code)| codes.contains(code)).map(|it| it.0).collect()
        };
        let too_large = with(&[Code::MessageSizeTooLarge, Code::MessageBatchTooLarge]);
        let invalid = with(&[Code::InvalidRecord]);
        let innocent = with(&[Code::InvalidDifferentRecord]);
        self.has_passed |= outcome.failed.len() < sent || !innocent.is_empty();
        if outcome.failed.is_empty() {
            self.cleared.extend(suspect);
            return Ok(());
        }
        let mistimed = with(&[Code::InvalidTimestamp]);
        if !mistimed.is_empty() {
            return self.judge_mistimed(records, &mistimed);
        }
        if too_large.is_empty() && invalid.is_empty() {
            return Err(Stop::Service);
        }
        if !too_large.is_empty() {
            self.judge_too_large(records, &too_large, outcome.batch_bytes, limits);
        }
        let judged = match invalid.len() {
            0 => Ok(()),
            2.. if innocent.is_empty() => self.choose_suspect(records, &invalid),
            _ => self.judge_invalid(records, &invalid, &innocent, limits),
        };
        self.unwritten.retain(|place| !self.refused.contains_key(place));
        judged
    }

    fn judge_too_large(
        &mut self,
        records: &[Record<'_>],
        blamed: &[usize],
        batch_bytes: usize,
        limits: &mut Limits,
    ) {
        let size = |place: usize| records[place].size();
        let was_alone = |place: &usize| blamed.len() == 1 || size(*place) >= batch_bytes;
        let alone: Vec<_> = blamed.iter().copied().filter(was_alone).collect();
        match alone.iter().map(|&place| size(place)).min() {
            None => {
                let total: usize = blamed.iter().map(|&place| size(place)).sum();
                let half = (total.min(batch_bytes) / 2).max(1);
                // The topic's settings may have given the right size meanwhile.
                if limits.batch_bytes >= batch_bytes {
                    limits.batch_bytes = half;
                }
            }
            Some(_) if limits.is_compressed => self.refuse(&alone, Reason::TooLarge),
            Some(least) => self.refuse_all(Reason::TooLarge, |place| size(place) >= least),
        }
    }

    /// One record of a batch has a timestamp that is too late or too early. Unless the records have
    /// timestamps of their own, the machine's clock is to blame.
    fn judge_mistimed(&mut self, records: &[Record<'_>], blamed: &[usize]) -> Result<(), Stop> {
        let time = |place: &usize| records[*place].unix_millis;
        if let [alone] = blamed
            && time(alone).is_some()
        {
            self.refuse(blamed, Reason::Mistimed);
            self.unwritten.retain(|place| place != alone);
            return Ok(());
        }
        let is_untried = |place: &usize| time(place).is_some() && !self.cleared.contains(place);
        let untried = blamed.iter().copied().filter(is_untried);
        let is_latest_next = self.cleared.len().is_multiple_of(2);
        self.suspect =
            if is_latest_next { untried.max_by_key(time) } else { untried.min_by_key(time) };
        self.suspect.map(drop).ok_or(Stop::Clock)
    }

    /// Chooses the record to send alone. One with no key is the likeliest to be at fault. Otherwise
    /// the first is chosen, which overtakes no older one.
    fn choose_suspect(&mut self, records: &[Record<'_>], invalid: &[usize]) -> Result<(), Stop> {
        let untried = invalid
            .iter()
            .copied()
            .filter(|place| !self.cleared.contains(place) && !self.refused.contains_key(place));
        self.suspect = untried.min_by_key(|&place| records[place].key.is_some());
        self.suspect.map(drop).ok_or(Stop::Service)
    }

    fn judge_invalid(
        &mut self,
        records: &[Record<'_>],
        invalid: &[usize],
        innocent: &[usize],
        limits: &Limits,
    ) -> Result<(), Stop> {
        let is_keyless = |place: usize| records[place].key.is_none();
        let is_compacted = limits.topic.is_none_or(|topic| topic.is_compacted)
            && invalid.iter().all(|&place| is_keyless(place))
            && !innocent.iter().any(|&place| is_keyless(place));
        if is_compacted && !limits.is_keyed {
            return Err(Stop::NeedsKey);
        }
        if is_compacted {
            self.refuse_all(Reason::NoKey, is_keyless);
            return Ok(());
        }
        self.refuse(invalid, Reason::Invalid);
        let in_a_row = self.refused.values().filter(|reason| **reason == Reason::Invalid).count();
        if !self.has_passed && in_a_row >= INVALID_IN_A_ROW {
            *self = Self::new(records.len());
            return Err(Stop::NonePassed);
        }
        Ok(())
    }

    fn refuse(&mut self, places: &[usize], reason: Reason) {
        self.refused.extend(places.iter().map(|&place| (place, reason)));
    }

    fn refuse_all(&mut self, reason: Reason, is_alike: impl Fn(usize) -> bool) {
        let alike = self.unwritten.iter().copied().filter(|&place| is_alike(place));
        self.refused.extend(alike.map(|place| (place, reason)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits =
        Limits { topic: None, batch_bytes: 4096, is_compressed: false, is_keyed: true };

    /// Answers as a broker and librdkafka do, for one partition.
    fn attempt(
        records: &[Record<'_>],
        places: &[usize],
        batch_bytes: usize,
        fault: impl Fn(Record<'_>) -> Option<Code>,
    ) -> Outcome {
        let mut rest = places;
        while !rest.is_empty() {
            let bytes = |count: usize| rest[..count].iter().map(|&it| records[it].size()).sum();
            let count = (2..=rest.len()).take_while(|&it| batch_bytes > bytes(it)).count() + 1;
            let faults: Vec<_> =
                rest[..count].iter().filter_map(|&it| fault(records[it])).collect();
            let code = |at: usize| match fault(records[rest[at]]) {
                _ if at >= count => Code::PurgeQueue,
                _ if bytes(count) > 500 => Code::MessageSizeTooLarge,
                _ if faults.len() == 1 => faults[0],
                None => Code::InvalidDifferentRecord,
                Some(_) => Code::InvalidRecord,
            };
            if !faults.is_empty() || bytes(count) > 500 {
                let failed = (0..rest.len()).map(|at| (rest[at], code(at))).collect();
                return Outcome { failed, batch_bytes };
            }
            rest = &rest[count..];
        }
        Outcome { failed: Vec::new(), batch_bytes }
    }

    /// Gives the places that were written, in the order of writing, and the count of attempts.
    fn write(
        records: &[Record<'_>],
        mut limits: Limits,
        fault: impl Fn(Record<'_>) -> Option<Code>,
    ) -> Result<(Vec<usize>, usize), Stop> {
        let mut triage = Triage::new(records.len());
        let mut written = Vec::new();
        let mut attempts = 0;
        while !triage.next().is_empty() {
            let outcome = attempt(records, triage.next(), limits.batch_bytes, &fault);
            written.extend(&triage.next()[..triage.next().len() - outcome.failed.len()]);
            triage.after_plain_write(records, triage.next().len(), &outcome, &mut limits)?;
            attempts += 1;
        }
        assert_eq!(written.len() + triage.refused.len(), records.len());
        Ok((written, attempts))
    }

    fn keyed(value: &[u8]) -> Record<'_> {
        Record { key: Some(b"k"), value: Some(value), ..Record::default() }
    }

    #[test]
    fn exactly_the_bad_records_are_refused_in_few_attempts_and_the_rest_keep_their_order() {
        let filler = [0; 2000];
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let records: Vec<_> = (0..300)
                .map(|_| match random.u8(..10) {
                    0 => Record { key: None, value: Some(b"v"), ..Record::default() },
                    1 => keyed(&filler[..random.usize(500..2000)]),
                    _ => keyed(&filler[..random.usize(..100)]),
                })
                .collect();
            let fault = |it: Record<'_>| it.key.is_none().then_some(Code::InvalidRecord);
            let (written, attempts) = write(&records, LIMITS, fault).unwrap();
            let good =
                (0..300).filter(|&it| records[it].key.is_some() && records[it].size() <= 500);
            assert_eq!(written, good.collect::<Vec<_>>(), "seed {seed}");
            assert!(attempts <= 16, "seed {seed}: {attempts}");
        }
    }

    #[test]
    fn a_fault_that_all_records_share_costs_none() {
        let records = [keyed(b"v"); 20];
        assert_eq!(write(&records, LIMITS, |_| Some(Code::InvalidTimestamp)), Err(Stop::Clock));
        assert_eq!(write(&records, LIMITS, |_| Some(Code::InvalidRecord)), Err(Stop::NonePassed));
        assert_eq!(write(&records[..1], LIMITS, |_| Some(Code::Unknown)), Err(Stop::Service));
        let keyless = [Record::default(); 20];
        let limits = Limits { is_keyed: false, ..LIMITS };
        assert_eq!(write(&keyless, limits, |_| Some(Code::InvalidRecord)), Err(Stop::NeedsKey));
    }

    #[test]
    fn an_invalid_record_is_refused_when_its_neighbours_pass() {
        let records = [keyed(b"bad"), keyed(b"good"), keyed(b"bad"), keyed(b"good")];
        let fault = |it: Record<'_>| (it.value == Some(b"bad")).then_some(Code::InvalidRecord);
        assert_eq!(write(&records, LIMITS, fault), Ok((vec![1, 3], 2)));
    }

    #[test]
    fn a_record_whose_own_timestamp_is_refused_costs_no_other() {
        for bad in [1, 9] {
            let records =
                [5, bad, 4, 6].map(|time| Record { unix_millis: Some(time), ..Record::default() });
            let fault =
                |it: Record<'_>| (it.unix_millis == Some(bad)).then_some(Code::InvalidTimestamp);
            let (mut written, _) = write(&records, LIMITS, fault).unwrap();
            written.sort_unstable();
            assert_eq!(written, [0, 2, 3]);
        }
    }

    #[test]
    fn a_record_that_passed_an_older_one_of_its_key_is_sent_again() {
        let other = Record { key: Some(b"other"), value: None, ..Record::default() };
        let records = [keyed(b"old"), Record::default(), other, keyed(b"new")];
        let failed = vec![(0, Code::InvalidDifferentRecord), (1, Code::InvalidRecord)];
        let mut triage = Triage::new(4);
        let outcome = Outcome { failed, batch_bytes: 4096 };
        triage.after_plain_write(&records, 4, &outcome, &mut LIMITS.clone()).unwrap();
        assert_eq!(triage.next(), [0, 3]);
    }
}
