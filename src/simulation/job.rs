//! The topology of a run, its versions, and what its output must be.
//!
//! Records go from `source` through `relay`, which rejects some and fails on demand, and then through
//! the job's `work` to `sink`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use storm_runtime::internal::simulated::spec_of;
use storm_runtime::window::{Aggregate, Windows};
use storm_runtime::{Bolt, Collector, Context, Error, Guarantee, Keeps, Key, Result, State};
use storm_runtime::{Timer, Timestamp, TopologyBuilder, Tuple, TwoPhase, Value};
use storm_scheduler::{BlobId, Definition};

use super::faults::Fault;
use super::outside::{KEYS, LogSpout, Outside, PlainSink, QueueSpout, TransactionalSink};
use crate::node::storage::hash_of;

pub const NAME: &str = "job";
pub const COMPONENTS: [&str; 4] = ["source", "relay", "work", "sink"];
/// How many records' event times one window spans.
const WINDOW: i64 = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Source {
    Log,
    Queue,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    /// Keeps no state, so the topology never rolls back unless it is exactly-once.
    Pass,
    /// Gives each record its key's count so far.
    Count,
    /// Keeps each record in state until a timer fires.
    Delay,
    /// Sums the records of each key in windows of event time.
    Window,
}

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    guarantee: Guarantee,
    source: Source,
    work: Work,
    /// Records that leave this remainder of 13 are rejected.
    bad: Option<i64>,
    checkpoint_interval_ms: u64,
}

#[derive(Debug, Clone, Copy)]
struct Version {
    workers: u32,
    /// For each of the [`COMPONENTS`].
    executors: [u32; 4],
    /// It cannot open, so an update to it must be undone.
    is_broken: bool,
}

pub struct Job {
    pub outside: Arc<Outside>,
    pub shape: Shape,
    versions: Mutex<BTreeMap<BlobId, Version>>,
}

impl Job {
    pub fn new(outside: Arc<Outside>) -> Self {
        use Guarantee::{AtLeastOnce, ExactlyOnce};
        let kinds = [
            (ExactlyOnce, Source::Log, Work::Count),
            (ExactlyOnce, Source::Log, Work::Count),
            (ExactlyOnce, Source::Log, Work::Delay),
            (ExactlyOnce, Source::Log, Work::Window),
            (AtLeastOnce, Source::Log, Work::Pass),
            (AtLeastOnce, Source::Log, Work::Delay),
            (AtLeastOnce, Source::Queue, Work::Pass),
            (AtLeastOnce, Source::Queue, Work::Delay),
        ];
        let mut random = outside.trace.random();
        let (guarantee, source, work) = random.choice(kinds).unwrap();
        let bad = random.bool().then(|| random.i64(0..13));
        let checkpoint_interval_ms = random.choice([100, 300, 1000]).unwrap();
        drop(random);
        let shape = Shape { guarantee, source, work, bad, checkpoint_interval_ms };
        Self { outside, shape, versions: Mutex::default() }
    }

    /// Makes up a version of the topology. Returns its definition, and the bytes of its bundle.
    pub fn new_version(&self, is_broken: bool) -> (Definition, Vec<u8>) {
        let mut random = self.outside.trace.random();
        let workers = random.choice([1, 2, 2, 3, 3]).unwrap();
        let version =
            Version { workers, executors: [(); 4].map(|()| random.u32(1..=2)), is_broken };
        drop(random);
        let bundle = format!("{version:?}").into_bytes();
        let id = hash_of(&bundle[..]).unwrap();
        self.versions.lock().insert(id, version);
        (Definition::new(&spec_of(&self.build(id)).unwrap(), id), bundle)
    }

    pub fn build(&self, bundle: BlobId) -> TopologyBuilder {
        let Version { workers, executors, is_broken } = self.versions.lock()[&bundle];
        let shape = self.shape;
        let mut topology = TopologyBuilder::new(NAME);
        topology
            .workers(workers)
            .guarantee(shape.guarantee)
            .config("topology.checkpoint.interval.ms", shape.checkpoint_interval_ms)
            .config("topology.checkpoint.timeout.secs", 3)
            .config("topology.message.timeout.secs", 4)
            .config("topology.key.groups", 8)
            // No record is to be given up on for faults that were injected.
            .config("topology.max.retries", 10_000);

        let outside = self.outside.clone();
        let source = match shape.source {
            // Timers of processing time do not fire once the input has ended.
            Source::Log => topology
                .spout("source", move || LogSpout::new(outside.clone(), shape.work != Work::Delay)),
            Source::Queue => topology.spout("source", move || QueueSpout {
                outside: outside.clone(),
                unacked: BTreeSet::new(),
            }),
        };
        let source = source.parallelism(executors[0]).outputs(["record", "key", "at"]);
        if shape.work == Work::Window {
            source.event_time("at", Duration::ZERO);
        }

        let outside = self.outside.clone();
        let relay = move || Relay { outside: outside.clone(), shape, is_broken };
        let relay = topology.bolt("relay", relay).parallelism(executors[1]);
        relay.outputs(["record", "key", "at"]).shuffle_grouping("source");

        let windows = Windows::tumbling(Duration::from_secs(WINDOW as u64)).by_event_time("at");
        let work = match shape.work {
            Work::Pass => topology.bolt("work", || Pass).outputs(["record", "count"]),
            Work::Count => topology.bolt("work", || Count).outputs(["record", "count"]),
            Work::Delay => topology.bolt("work", || Delay).outputs(["record", "count"]),
            Work::Window => {
                topology.window("work", windows, Sum).outputs(["key", "start", "end", "sum"])
            }
        };
        work.parallelism(executors[2]).fields_grouping("relay", ["key"]);

        let outside = self.outside.clone();
        let row_of = if shape.work == Work::Window { window_row } else { record_row };
        let sink = match shape.guarantee {
            Guarantee::ExactlyOnce => topology.bolt("sink", move || {
                TwoPhase::new(TransactionalSink::new(outside.clone(), row_of))
            }),
            _ => topology.bolt("sink", move || PlainSink(outside.clone())),
        };
        sink.parallelism(executors[3]).shuffle_grouping("work");
        topology
    }

    /// Checks what must hold at every moment.
    pub fn check_safety(&self) {
        let data = self.outside.data();
        assert_eq!(data.violation, None);
        if self.shape.guarantee == Guarantee::ExactlyOnce {
            let mut shown = BTreeSet::new();
            for ((id, _), times) in &data.visible {
                assert!(*times == 1 && shown.insert(id), "{id} is in the output twice");
            }
        }
        // Where work keeps a record in state, the output may follow the ack.
        if self.shape.work == Work::Pass {
            let is_lost =
                |it: &&i64| !self.shape.is_bad(**it) && !data.visible.contains_key(&(**it, 0));
            assert_eq!(data.acked.iter().find(is_lost), None, "a record is acked and not written");
        }
    }

    /// Says what is still missing or wrong, given the records of the stored dead letters.
    pub fn check_output(&self, dead_letters: &[i64]) -> Result<(), String> {
        let data = self.outside.data();
        let (bad, good): (Vec<_>, Vec<_>) =
            (0..self.outside.records).partition(|record| self.shape.is_bad(*record));
        let mut found = Vec::from_iter(data.visible.keys().copied());
        let mut expected = Vec::from_iter(good.iter().map(|record| (*record, 0)));
        match self.shape.work {
            Work::Pass | Work::Delay => {}
            // The records of a key may come in any order, but must use each count once.
            Work::Count => {
                same("records", found.iter().map(|it| it.0).collect(), good.clone())?;
                found.iter_mut().for_each(|row| row.0 %= KEYS);
                let of_key = |key| (1..).zip(good.iter().filter(move |it| *it % KEYS == key));
                expected =
                    (0..KEYS).flat_map(|key| of_key(key).map(move |it| (key, it.0))).collect();
            }
            Work::Window => {
                let mut sums = BTreeMap::<_, i64>::new();
                for record in good {
                    *sums.entry(record / WINDOW * WINDOW + record % KEYS).or_default() += record;
                }
                expected = sums.into_iter().collect();
            }
        }
        same("rows", found, expected)?;
        let mut dead_letters = dead_letters.to_vec();
        if self.shape.guarantee != Guarantee::ExactlyOnce {
            dead_letters = Vec::from_iter(BTreeSet::from_iter(dead_letters));
        }
        same("dead letters", dead_letters, bad)?;
        same("open transactions", data.prepared.keys().collect(), Vec::new())?;
        match self.shape.source {
            Source::Log => Ok(()),
            Source::Queue => same(
                "acks",
                data.acked.iter().copied().collect(),
                (0..self.outside.records).collect(),
            ),
        }
    }
}

impl Shape {
    fn is_bad(self, record: i64) -> bool {
        self.bad == Some(record % 13)
    }
}

fn same<T: Ord + std::fmt::Debug>(
    what: &str,
    mut found: Vec<T>,
    mut expected: Vec<T>,
) -> Result<(), String> {
    found.sort();
    expected.sort();
    if found == expected {
        return Ok(());
    }
    let missing = Vec::from_iter(expected.iter().filter(|it| found.binary_search(it).is_err()));
    let wrong = Vec::from_iter(found.iter().filter(|it| expected.binary_search(it).is_err()));
    let counts = format!("{} {what} in place of {}", found.len(), expected.len());
    Err(format!("there are {counts}: {missing:?} are missing, and {wrong:?} are wrong"))
}

fn record_row(input: &Tuple<'_>) -> Result<(i64, i64)> {
    Ok((input.get(0)?, input.get(1)?))
}

/// A window's id is its start plus its key.
fn window_row(input: &Tuple<'_>) -> Result<(i64, i64)> {
    let start = input.get::<Timestamp>("start")?.unix_micros() / 1_000_000;
    Ok((start + input.get::<i64>("key")?, input.get("sum")?))
}

struct Relay {
    outside: Arc<Outside>,
    shape: Shape,
    is_broken: bool,
}

impl Bolt for Relay {
    fn open(&mut self, _: &Context) -> Result<()> {
        if self.is_broken { Err(Error::fatal("this version is broken")) } else { Ok(()) }
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let record = input.get::<i64>("record")?;
        let trace = &self.outside.trace;
        if self.shape.is_bad(record) {
            return Err(Error::reject("the record is bad"));
        }
        if trace.strikes(Fault::FailRecord, record) {
            return Err(Error::retry("injected"));
        }
        out.emit(input);
        if trace.strikes(Fault::FailAfterEmit, record) {
            return Err(Error::retry("injected"));
        }
        if trace.strikes(Fault::CrashTask, record) {
            return Err(Error::fatal("injected"));
        }
        Ok(())
    }
}

struct Pass;

impl Bolt for Pass {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.emit((input.get::<i64>("record")?, 0));
        Ok(())
    }
}

struct Count;

const COUNT: State<i64> = State::new("count");

impl Bolt for Count {
    fn declare(keeps: &mut Keeps) {
        keeps.state(COUNT);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let count = out.state(COUNT).get(input)?.unwrap_or(0) + 1;
        out.state(COUNT).put(input, count)?;
        out.emit((input.get::<i64>("record")?, count));
        Ok(())
    }
}

struct Delay;

const WAITING: State<Vec<i64>> = State::new("waiting");
const DELAY_MICROS: i64 = 400_000;

impl Bolt for Delay {
    fn declare(keeps: &mut Keeps) {
        keeps.state(WAITING).timers();
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let record = input.get::<i64>("record")?;
        out.state(WAITING).update(input, |waiting| waiting.push(record))?;
        let due = Timestamp::from_unix_micros(out.wall_time().unix_micros() + DELAY_MICROS);
        out.set_timer(input, Timer::Processing(due.unwrap()))
    }

    fn timer(&mut self, key: &Key, _: Timer, out: &mut Collector) -> Result<()> {
        let waiting = out.state(WAITING).update(key, std::mem::take)?;
        waiting.into_iter().for_each(|record| out.emit((record, 0)));
        Ok(())
    }
}

struct Sum;

impl Aggregate for Sum {
    type State = i64;

    fn add(&self, sum: &mut i64, row: storm_runtime::Row<'_>) -> Result<()> {
        *sum += row.get::<i64>("record")?;
        Ok(())
    }

    fn merge(&self, sum: &mut i64, other: &i64) {
        *sum += other;
    }

    fn result(&self, sum: &i64) -> Vec<Value> {
        vec![Value::Int(*sum)]
    }
}
