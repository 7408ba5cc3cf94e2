//! What a run must not violate, and the state machine through which that is observed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::format::{LogId, Seal, Vote};
use crate::{Error, Machine, NodeId, Records};

/// Every write of a run is a different number.
pub type Write = u64;

pub struct Checker {
    start: Instant,
    trace: DefaultHasher,
    prints_trace: bool,
    pub faults: BTreeMap<&'static str, u64>,
    pub violation: Option<String>,
    pub next_write: Write,
    /// The one order in which every replica must apply writes. The first to apply a position sets it.
    pub order: Vec<Write>,
    /// The length of the shortest prefix of `order` that holds every confirmed write.
    pub confirmed_prefix: usize,
    pub confirmed_count: u64,
    pub snapshots: u64,
    /// The writes whose writers were told that nothing was changed.
    refused: BTreeSet<Write>,
    /// The highest vote, as a term and a node, that each node has acknowledged to a peer.
    pub promises: BTreeMap<NodeId, (u64, NodeId)>,
}

impl Checker {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            trace: DefaultHasher::new(),
            prints_trace: std::env::var_os("SIM_TRACE").is_some(),
            faults: BTreeMap::new(),
            violation: None,
            next_write: 0,
            order: Vec::new(),
            confirmed_prefix: 0,
            confirmed_count: 0,
            snapshots: 0,
            refused: BTreeSet::new(),
            promises: BTreeMap::new(),
        }
    }

    /// Adds an event and its time to the trace. `describe` is called only to print it.
    pub fn trace(&mut self, event: impl Hash, describe: impl FnOnce() -> String) {
        let millis = self.start.elapsed().as_millis();
        (millis, event).hash(&mut self.trace);
        if self.prints_trace {
            println!("{millis:>7} {}", describe());
        }
    }

    pub fn trace_hash(&self) -> u64 {
        self.trace.finish()
    }

    pub fn count_fault(&mut self, kind: &'static str, host: usize) {
        *self.faults.entry(kind).or_default() += 1;
        self.trace((kind, host), || format!("FAULT {kind}: host {host}"));
    }

    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(format!("at {:?}, {}", self.start.elapsed(), violation()));
        }
    }

    pub fn on_write_outcome(&mut self, write: Write, outcome: Result<Vec<u8>, Error>) {
        self.trace((write, outcome.is_ok()), || format!("write {write}: {outcome:?}"));
        match outcome {
            Ok(reply) => {
                let position = usize::from_le_bytes(reply.try_into().unwrap());
                let is_there = self.order.get(position) == Some(&write);
                self.require(is_there, || format!("write {write} got the reply to another"));
                self.confirmed_prefix = self.confirmed_prefix.max(position + 1);
                self.confirmed_count += 1;
            }
            Err(Error::Unconfirmed) => {}
            Err(error) => {
                let is_applied = self.order.contains(&write);
                self.require(!is_applied, || format!("write {write} is applied, yet got: {error}"));
                self.refused.insert(write);
            }
        }
    }

    /// Notes that a node has acknowledged a vote, and the entries up to `last`. Its seal must show
    /// both, unless it has gone on to a later leader, which may have replaced the entries.
    pub fn on_acknowledged(&mut self, seal: &Seal, vote: Vote, last: Option<LogId>) {
        let node = seal.identity.node;
        let sealed = seal.vote.map(|vote| (vote.term, vote.node));
        let has_entries = seal.last.map(|id| id.index) >= last.map(|id| id.index);
        let is_durable = sealed > Some((vote.term, vote.node))
            || (sealed == Some((vote.term, vote.node)) && has_entries);
        self.require(is_durable, || {
            format!("node {node} acknowledged {vote:?} and {last:?}, but has synced only {seal:?}")
        });
        let promise = self.promises.entry(node).or_default();
        *promise = (vote.term, vote.node).max(*promise);
    }

    pub fn on_start(&mut self, node: NodeId, stored: Option<Vote>) {
        let stored = stored.map(|vote| (vote.term, vote.node));
        let promised = self.promises.get(&node).copied();
        self.require(stored >= promised, || {
            format!("node {node} acknowledged the vote {promised:?}, and restarted with {stored:?}")
        });
    }

    fn on_apply(&mut self, node: NodeId, position: usize, write: Write) {
        self.trace((node, write), || format!("node {node} applies write {write} at {position}"));
        if position == self.order.len() {
            self.require(!self.order.contains(&write), || {
                format!("write {write} is applied twice")
            });
            let is_refused = self.refused.contains(&write);
            self.require(!is_refused, || format!("write {write} was refused, and then applied"));
            self.order.push(write);
        }
        let other = self.order.get(position).copied();
        self.require(other == Some(write), || {
            format!("node {node} applied write {write} at {position}, where another has {other:?}")
        });
    }
}

/// A state machine that lists the writes that it has applied, and replies with their positions.
pub struct WriteList {
    pub node: NodeId,
    pub checker: Arc<Mutex<Checker>>,
    /// The list, at eight bytes for a write.
    pub bytes: Vec<u8>,
    /// The number of writes in the list, for the clients of this replica.
    pub length: Arc<AtomicUsize>,
}

/// The list is cut into records of this size, so that most do not change with each write.
const RECORD_BYTES: usize = 64 * size_of::<Write>();

impl Machine for WriteList {
    fn apply(&mut self, command: &[u8]) -> Result<Vec<u8>, String> {
        let position = self.length.fetch_add(1, Relaxed);
        let write = Write::from_le_bytes(command.try_into().unwrap());
        self.checker.lock().on_apply(self.node, position, write);
        self.bytes.extend(command);
        Ok(position.to_le_bytes().into())
    }

    fn records(&self) -> Records {
        let keys = (0u16..).map(|number| number.to_be_bytes().into());
        keys.zip(self.bytes.chunks(RECORD_BYTES).map(Vec::from)).collect()
    }

    fn restore(&mut self, records: &Records) -> Result<(), String> {
        self.bytes = Vec::from_iter(records.values().cloned()).concat();
        let writes = self.bytes.as_chunks().0.iter().map(|bytes| Write::from_le_bytes(*bytes));
        let writes = Vec::from_iter(writes);
        let checker = &mut *self.checker.lock();
        checker.require(checker.order.starts_with(&writes), || {
            format!("node {} restored writes that no replica applied in that order", self.node)
        });
        self.length.store(writes.len(), Relaxed);
        Ok(())
    }
}
