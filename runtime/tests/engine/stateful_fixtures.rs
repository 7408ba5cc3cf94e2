//! Spouts, bolts and sinks that keep state, for the tests of checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use storm_runtime::*;

pub const KEYS: i64 = 7;
pub const TOTAL: State<i64> = State::new("total");

/// The numbers below `end`, as far as a test has let them come.
#[derive(Clone)]
pub struct NumberSource {
    end: i64,
    limit: Arc<AtomicI64>,
}

impl NumberSource {
    pub fn new(end: i64) -> Self {
        Self { end, limit: Arc::default() }
    }

    pub fn whole(end: i64) -> Self {
        Self { end, limit: Arc::new(end.into()) }
    }

    pub fn allow(&self, limit: i64) {
        self.limit.store(limit.min(self.end), SeqCst);
    }

    /// Makes a topology with a spout `numbers` of fields `n` and `key`, whose `tasks` share four
    /// partitions.
    pub fn topology(&self, guarantee: Guarantee, tasks: u32) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new("test");
        let source = self.clone();
        let make = move || RewindingSpout {
            source: source.clone(),
            next: <_>::default(),
            unacked: <_>::default(),
            failed: Vec::new(),
        };
        topology
            .guarantee(guarantee)
            .spout("numbers", make)
            .parallelism(tasks)
            .outputs(["n", "key"]);
        topology
    }
}

const PARTITIONS: i64 = 4;

struct RewindingSpout {
    source: NumberSource,
    /// The next number of each partition.
    next: BTreeMap<i64, i64>,
    unacked: BTreeSet<i64>,
    failed: Vec<i64>,
}

impl Spout for RewindingSpout {
    type Id = i64;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let tasks = context.component().tasks().len();
        let restored = context.restored();
        for partition in (0..PARTITIONS).skip(context.task_index()).step_by(tasks) {
            self.next.insert(partition, restored.get(&partition.to_string())?.unwrap_or(partition));
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<i64>) -> Result<Next> {
        let n = match (self.failed.pop(), self.next.values_mut().min()) {
            (Some(n), _) => n,
            (_, Some(next)) if *next < self.source.limit.load(SeqCst) => {
                std::mem::replace(next, *next + PARTITIONS)
            }
            (_, Some(next)) if *next < self.source.end => return Ok(Next::Idle),
            _ => return Ok(Next::Done),
        };
        self.unacked.insert(n);
        out.emit_tracked(n, (n, n % KEYS));
        Ok(Next::More)
    }

    fn ack(&mut self, n: i64) -> Result<()> {
        self.unacked.remove(&n);
        Ok(())
    }

    fn fail(&mut self, n: i64, _: &FailReason) -> Result<()> {
        self.failed.push(n);
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        self.next.iter().try_for_each(|(partition, next)| {
            let unacked = self.unacked.iter().find(|n| *n % PARTITIONS == *partition);
            entries.put(partition.to_string(), unacked.unwrap_or(next))
        })
    }
}

/// Sums the first field by key, and emits `key` and `total` for each key once the input has ended.
pub struct Sum;

impl Bolt for Sum {
    fn declare(keeps: &mut Keeps) {
        keeps.state(TOTAL);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let n = input.get::<i64>(0)?;
        out.state(TOTAL).update(input, |total| *total += n)
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let sum = partial.to_serde::<i64>()?;
        out.state(TOTAL).update(key, |total| *total += sum)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let mut cursor = Cursor::default();
        while let Some(key) = out.state(TOTAL).next_key(&mut cursor)? {
            let total = out.state(TOTAL).get(&key)?;
            out.emit((&key.values()[0], total));
        }
        Ok(())
    }
}

pub struct Add;

impl Combine for Add {
    type Partial = i64;

    fn add(&mut self, sum: &mut i64, row: Row<'_>, _: Option<Timestamp>) -> bool {
        row.get::<i64>(0).map(|n| *sum += n).is_ok()
    }
}

/// What [`Sum`] should emit for these numbers.
pub fn sums(numbers: impl Iterator<Item = i64> + Clone) -> Vec<(i64, i64)> {
    (0..KEYS).map(|key| (key, numbers.clone().filter(|n| n % KEYS == key).sum())).collect()
}

/// A database of pairs, with transactions.
#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    /// The prepared rows, by attempt, task and checkpoint.
    prepared: BTreeMap<(u64, usize, u64), Vec<(i64, i64)>>,
    committed: Vec<(i64, i64)>,
    is_down: bool,
}

impl Database {
    pub fn sink<'a>(&self, topology: &'a mut TopologyBuilder, id: &str) -> BoltDeclarer<'a> {
        let database = self.clone();
        topology.bolt(id, move || {
            TwoPhase::new(Session { database: database.clone(), me: (0, 0), open: Vec::new() })
        })
    }

    pub fn committed(&self) -> Vec<(i64, i64)> {
        crate::parts::sorted(self.0.lock().unwrap().committed.clone())
    }

    pub fn prepared(&self) -> usize {
        self.0.lock().unwrap().prepared.len()
    }

    /// While it is down, it commits nothing.
    pub fn set_down(&self, is_down: bool) {
        self.0.lock().unwrap().is_down = is_down;
    }
}

struct Session {
    database: Database,
    me: (u64, usize),
    open: Vec<(i64, i64)>,
}

impl TwoPhaseSink for Session {
    type Transaction = (u64, usize, u64);

    fn open(&mut self, context: &Context) -> Result<()> {
        self.me = (context.attempt(), context.task_index());
        Ok(())
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.open.push((input.get(0)?, input.get(1)?));
        Ok(())
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Self::Transaction>> {
        let id = (self.me.0, self.me.1, checkpoint);
        let rows = std::mem::take(&mut self.open);
        Ok((!rows.is_empty()).then(|| {
            self.database.0.lock().unwrap().prepared.insert(id, rows);
            id
        }))
    }

    fn commit(&mut self, id: &Self::Transaction) -> Result<()> {
        let Tables { prepared, committed, is_down } = &mut *self.database.0.lock().unwrap();
        if *is_down {
            return Err(Error::outage("the database is down"));
        }
        committed.extend(prepared.remove(id).unwrap_or_default());
        Ok(())
    }

    fn abort_unprepared(&mut self) -> Result<()> {
        self.database.0.lock().unwrap().prepared.retain(|(attempt, ..), _| *attempt == self.me.0);
        Ok(())
    }
}
