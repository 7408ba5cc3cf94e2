//! The receipt that says what an exactly-once sink task has written. This module does no I/O.
//!
//! A receipt is the metadata of an offset of the consumer group that is named after the task's
//! transactional id, and is committed in the same transaction as the records. It also names the
//! records that were left out, so that they are rejected even if the task dies right after the commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::limits::Reason;
use super::records::Record;

const VERSION: u32 = 1;
/// A little less than a broker's `offset.metadata.max.bytes`.
const MAX_BYTES: usize = 4000;
/// How many instances of a task a receipt remembers.
const WRITERS_KEPT: usize = 64;
/// How many records of a transaction a receipt names one by one.
const PLACES_KEPT: usize = 100;

/// A transaction's writer and checkpoint.
pub type TransactionName = (i64, u64);
/// The places of the records that the broker refused.
pub type Refused = BTreeMap<usize, Reason>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    version: u32,
    /// The last checkpoint that each writer has had written, the latest writer last.
    written: Vec<TransactionName>,
    /// The latest transactions that left records out, as many as fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<(TransactionName, LeftOut)>,
}

/// The records that a transaction left out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum LeftOut {
    /// The records at these indexes were left out.
    Places(Vec<usize>),
    /// The records with no key were left out, or those of at least this size.
    Alike { keyless: bool, bytes: Option<usize> },
}

/// What a task's group holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Found {
    /// A group with no offset counts as an empty receipt.
    Receipt(Receipt),
    /// An offset with no metadata, as Kafka's tools leave it.
    Reset,
    Foreign,
}

impl Found {
    pub fn read(metadata: &str, group: &str) -> Result<Self, String> {
        let json: serde_json::Value = serde_json::from_str(metadata).unwrap_or_default();
        match json["version"].as_u64() {
            _ if metadata.is_empty() => Ok(Self::Reset),
            Some(version) if version != u64::from(VERSION) => Err(format!(
                "the group {group:?} has a receipt of format {version}, and this release reads \
                 format {VERSION}"
            )),
            _ => Ok(Receipt::deserialize(json).map_or(Self::Foreign, Self::Receipt)),
        }
    }
}

impl Receipt {
    pub fn covers(&self, (writer, checkpoint): TransactionName) -> bool {
        self.written.iter().any(|&(it, written)| it == writer && written >= checkpoint)
    }

    /// The records that were left out of a transaction that it covers.
    pub fn left_out(&self, name: TransactionName, records: &[Record<'_>]) -> Refused {
        let found = self.left_out.iter().find(|(it, _)| *it == name);
        found.map(|(_, left_out)| left_out.select(records)).unwrap_or_default()
    }

    /// The receipt once this transaction has been written too.
    pub fn with(
        mut self,
        name: TransactionName,
        records: &[Record<'_>],
        refused: &Refused,
    ) -> Self {
        self.version = VERSION;
        self.written.retain(|(writer, _)| *writer != name.0);
        self.written.push(name);
        self.written.drain(..self.written.len().saturating_sub(WRITERS_KEPT));
        if !refused.is_empty() {
            self.left_out.push((name, LeftOut::describe(records, refused)));
        }
        while self.to_metadata().len() > MAX_BYTES && self.left_out.len() > 1 {
            self.left_out.remove(0);
        }
        self
    }

    pub fn to_metadata(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl LeftOut {
    /// Describes the refused records. Where it cannot be exact, it names too many and never too
    /// few.
    fn describe(records: &[Record<'_>], refused: &Refused) -> Self {
        let others = refused.iter().filter(|(_, reason)| **reason != Reason::NoKey);
        let alike = Self::Alike {
            keyless: refused.values().any(|reason| *reason == Reason::NoKey),
            bytes: others.map(|(&place, _)| records[place].size()).min(),
        };
        if refused.len() > PLACES_KEPT || alike.select(records).keys().eq(refused.keys()) {
            return alike;
        }
        Self::Places(refused.keys().copied().collect())
    }

    fn select(&self, records: &[Record<'_>]) -> Refused {
        let reason = |place: usize, record: &Record<'_>| match self {
            Self::Places(places) => places.contains(&place).then_some(Reason::Invalid),
            Self::Alike { keyless: true, .. } if record.key.is_none() => Some(Reason::NoKey),
            Self::Alike { bytes, .. } => (record.size() >= (*bytes)?).then_some(Reason::TooLarge),
        };
        let records = records.iter().enumerate();
        records.filter_map(|(place, record)| Some((place, reason(place, record)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(receipt: &Receipt) -> Found {
        Found::read(&receipt.to_metadata(), "g").unwrap()
    }

    #[test]
    fn a_receipt_covers_each_writers_own_checkpoints() {
        let add = |receipt: Receipt, name| receipt.with(name, &[], &Refused::new());
        let receipt = [(7, 4), (8, 1), (7, 5)].into_iter().fold(Receipt::default(), add);
        assert_eq!(receipt.to_metadata(), r#"{"version":1,"written":[[8,1],[7,5]]}"#);
        assert_eq!(stored(&receipt), Found::Receipt(receipt.clone()));
        assert!(Found::read(r#"{"version":2}"#, "g").unwrap_err().contains("format 2"));
        assert_eq!(Found::read("theirs", "g"), Ok(Found::Foreign));
        assert_eq!(Found::read("", "g"), Ok(Found::Reset));
        assert!(receipt.covers((7, 4)) && receipt.covers((8, 1)));
        assert!(!receipt.covers((7, 6)) && !receipt.covers((8, 2)) && !receipt.covers((9, 1)));
    }

    #[test]
    fn a_receipt_names_the_records_left_out_and_stays_within_the_brokers_limit() {
        let small = Record { key: Some(b"k"), value: None, ..Record::default() };
        let large = Record { key: Some(b"k"), value: Some(b"large"), ..Record::default() };
        let records = [small, large, Record::default()].repeat(200);
        let every = |first, reason| (first..600).step_by(3).map(move |place| (place, reason));
        let alike: Refused = every(1, Reason::TooLarge).chain(every(2, Reason::NoKey)).collect();
        let scattered: Refused = every(0, Reason::Invalid).skip(100).collect();
        let mut receipt = Receipt::default();
        for (n, refused) in (0..100).zip([alike, scattered].iter().cycle()) {
            let name = (i64::MAX - n, u64::MAX);
            receipt = receipt.with(name, &records, refused);
            assert_eq!(stored(&receipt), Found::Receipt(receipt.clone()));
            assert_eq!(&receipt.left_out(name, &records), refused);
            assert!(receipt.to_metadata().len() <= MAX_BYTES);
        }
    }
}
