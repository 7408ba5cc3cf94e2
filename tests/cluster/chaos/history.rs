//! All that a run recorded, which is all that the checker sees.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

#[derive(Debug, Default)]
pub struct History {
    /// The source held the records from 0 up to this.
    pub records: u64,
    /// The audit's entries, in the order in which they happened.
    pub audit: Vec<Entry>,
    /// What the exactly-once workload published, which has no audit.
    pub committed: Option<super::exact::Committed>,
    pub writes: Vec<Write>,
    /// The reads that a node did not mark as stale.
    pub reads: Vec<Read>,
    /// What each node said of the cluster once it was healed and quiet, by the node's address.
    pub views: BTreeMap<String, Value>,
    /// Processes that were still there when their topologies, or their nodes, had been stopped.
    pub leftovers: Vec<String>,
    /// Nodes that exited unasked, and panics in any log.
    pub crashes: Vec<String>,
}

/// One emit of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub record: u64,
    pub ticket: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Entry {
    /// One of its two halves reached the sink.
    Delivered(Attempt, usize),
    Acked(Attempt),
}

/// Reads the workload's `audit` file, less the lines that a kill cut short.
pub fn parse_audit(text: &str) -> Vec<Entry> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let number = |at: usize| words.get(at)?.parse::<u64>().ok();
        let attempt = Attempt { record: number(1)?, ticket: number(2)? };
        match words[0] {
            "delivered" => Some(Entry::Delivered(attempt, number(3)? as usize)),
            "acked" => Some(Entry::Acked(attempt)),
            _ => None,
        }
    };
    let whole = text.lines().filter_map(|line| line.strip_suffix(';'));
    whole.map(|line| parse(line).expect(line)).collect()
}

/// From a request to its reply, on the test's clock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub start: Duration,
    pub end: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    /// A name is submitted at most once.
    Submit,
    Kill,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Confirmed,
    /// The node said that nothing was changed, or was never reached.
    Refused,
    /// It may take effect at any later time, or never.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub name: String,
    pub change: Change,
    pub outcome: Outcome,
    /// The reply or the error, for the report of a violation.
    pub told: String,
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Read {
    pub node: String,
    /// Each listed topology's name, and whether it has been killed.
    pub listed: BTreeMap<String, Listed>,
    pub span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Listed {
    Live,
    Killed,
}
