//! What lies outside the cluster and never crashes: a log and a queue to read, and a database.
//!
//! The records are the numbers from zero up. They become available one after another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use storm_runtime::{Bolt, Collector, Context, Entries, Error, FailReason, Next, Result};
use storm_runtime::{Spout, SpoutCollector, Timestamp, Tuple, TwoPhaseSink};

use super::faults::Fault;
use super::trace::Trace;

pub const KEYS: i64 = 5;
const PARTITIONS: i64 = 4;

/// What a sink writes: a record and its key's count so far, or a window's id and its sum.
pub type Row = (i64, i64);

pub struct Outside {
    pub trace: Arc<Trace>,
    pub records: i64,
    /// The time between two records.
    pub spacing: Duration,
    data: Mutex<Data>,
}

#[derive(Default)]
pub struct Data {
    /// The rows that readers of the database can see, each with how often it was written.
    pub visible: BTreeMap<Row, u32>,
    /// The transactions that are staged, each with the attempt that staged it.
    pub prepared: BTreeMap<u64, (u64, Vec<Row>)>,
    committed: BTreeSet<u64>,
    transactions: u64,
    /// The queue's next new record, and those that it is to deliver again.
    next_new: i64,
    returned: BTreeSet<i64>,
    pub acked: BTreeSet<i64>,
    /// The engine catches a component's panic, so a component reports a broken promise here.
    pub violation: Option<String>,
}

impl Outside {
    pub fn new(trace: Arc<Trace>, records: i64, spacing: Duration) -> Arc<Self> {
        Arc::new(Self { trace, records, spacing, data: Mutex::default() })
    }

    pub fn data(&self) -> MutexGuard<'_, Data> {
        self.data.lock()
    }

    fn has(&self, record: i64) -> bool {
        record < self.records && self.spacing * record as u32 <= self.trace.now()
    }

    fn publish(&self, rows: Vec<Row>) {
        self.trace.note(format_args!("the database shows {rows:?}"));
        let mut data = self.data();
        rows.into_iter().for_each(|row| *data.visible.entry(row).or_default() += 1);
    }

    fn check_database(&self) -> Result<()> {
        match self.trace.strikes(Fault::DatabaseOutage, "a sink") {
            true => Err(Error::outage("the database is down")),
            false => Ok(()),
        }
    }
}

/// A record's event time is its number in seconds.
fn emit(record: i64, out: &mut SpoutCollector<i64>) -> Result<Next> {
    let at = Timestamp::from_unix_micros(record * 1_000_000);
    out.emit_tracked(record, (record, record % KEYS, at));
    Ok(Next::More)
}

/// Reads partitions from stored positions, as a Kafka spout does.
pub struct LogSpout {
    outside: Arc<Outside>,
    /// Whether it says so when it has read all.
    ends: bool,
    /// The next record of each of its partitions.
    next: BTreeMap<i64, i64>,
    unacked: BTreeSet<i64>,
    failed: BTreeSet<i64>,
}

impl LogSpout {
    pub fn new(outside: Arc<Outside>, ends: bool) -> Self {
        Self {
            outside,
            ends,
            next: BTreeMap::new(),
            unacked: BTreeSet::new(),
            failed: BTreeSet::new(),
        }
    }
}

impl Spout for LogSpout {
    type Id = i64;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let tasks = context.component().tasks().len();
        for partition in (0..PARTITIONS).skip(context.task_index()).step_by(tasks) {
            let stored = context.restored().get(&partition.to_string())?;
            self.next.insert(partition, stored.unwrap_or(partition));
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<i64>) -> Result<Next> {
        let record = match (self.failed.pop_first(), self.next.values_mut().min()) {
            (Some(record), _) => record,
            (_, Some(next)) if self.outside.has(*next) => {
                std::mem::replace(next, *next + PARTITIONS)
            }
            (_, Some(next)) if *next < self.outside.records || !self.ends => return Ok(Next::Idle),
            _ => return Ok(Next::Done),
        };
        self.unacked.insert(record);
        emit(record, out)
    }

    fn ack(&mut self, record: i64) -> Result<()> {
        self.unacked.remove(&record);
        Ok(())
    }

    fn fail(&mut self, record: i64, _: &FailReason) -> Result<()> {
        self.failed.insert(record);
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        self.next.iter().try_for_each(|(partition, next)| {
            let unacked = self.unacked.iter().find(|it| *it % PARTITIONS == *partition);
            entries.put(partition.to_string(), unacked.unwrap_or(next))
        })
    }
}

/// Reads a queue that forgets a record once it is acked. The rest return when the reader goes.
pub struct QueueSpout {
    pub outside: Arc<Outside>,
    pub unacked: BTreeSet<i64>,
}

impl Spout for QueueSpout {
    type Id = i64;

    fn next(&mut self, out: &mut SpoutCollector<i64>) -> Result<Next> {
        let mut data = self.outside.data();
        let record = match data.returned.pop_first() {
            Some(record) => record,
            None if self.outside.has(data.next_new) => {
                data.next_new += 1;
                data.next_new - 1
            }
            None => return Ok(Next::Idle),
        };
        self.unacked.insert(record);
        emit(record, out)
    }

    fn ack(&mut self, record: i64) -> Result<()> {
        self.outside.trace.note(format_args!("the queue forgets {record}"));
        self.unacked.remove(&record);
        self.outside.data().acked.insert(record);
        Ok(())
    }

    fn fail(&mut self, record: i64, _: &FailReason) -> Result<()> {
        self.unacked.remove(&record);
        self.outside.data().returned.insert(record);
        Ok(())
    }
}

impl Drop for QueueSpout {
    fn drop(&mut self) {
        self.outside.data().returned.append(&mut self.unacked);
    }
}

/// Writes each row at once.
pub struct PlainSink(pub Arc<Outside>);

impl Bolt for PlainSink {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0.check_database()?;
        self.0.publish(vec![(input.get(0)?, input.get(1)?)]);
        Ok(())
    }
}

pub struct TransactionalSink {
    outside: Arc<Outside>,
    row_of: fn(&Tuple<'_>) -> Result<Row>,
    attempt: u64,
    open: Vec<Row>,
}

impl TransactionalSink {
    pub fn new(outside: Arc<Outside>, row_of: fn(&Tuple<'_>) -> Result<Row>) -> Self {
        Self { outside, row_of, attempt: 0, open: Vec::new() }
    }
}

impl TwoPhaseSink for TransactionalSink {
    type Transaction = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.attempt = context.attempt();
        Ok(())
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.open.push((self.row_of)(input)?);
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Option<u64>> {
        if self.open.is_empty() {
            return Ok(None);
        }
        self.outside.check_database()?;
        let data = &mut *self.outside.data();
        data.transactions += 1;
        data.prepared.insert(data.transactions, (self.attempt, std::mem::take(&mut self.open)));
        Ok(Some(data.transactions))
    }

    fn commit(&mut self, id: &u64) -> Result<()> {
        self.outside.check_database()?;
        let mut data = self.outside.data();
        let is_new = data.committed.insert(*id);
        match data.prepared.remove(id) {
            Some((_, rows)) => {
                drop(data);
                self.outside.publish(rows);
            }
            None if is_new => {
                data.violation = Some(format!("transaction {id} was aborted too soon"))
            }
            None => {}
        }
        Ok(())
    }

    fn abort_unprepared(&mut self) -> Result<()> {
        self.outside.data().prepared.retain(|_, (attempt, _)| *attempt >= self.attempt);
        Ok(())
    }
}
