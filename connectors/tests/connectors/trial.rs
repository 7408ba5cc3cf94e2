//! Runs a stateful bolt over seeded events, exactly once, with seeded rollbacks and rescales.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Context, Entries, Guarantee, Timestamp, TwoPhase, TwoPhaseSink};

use super::*;

/// How much a trial gives its hot key to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Load {
    Light,
    /// So many tuples within the lateness that its panes or rows go to pages.
    Many,
    /// Fewer, each with a long `note`, so that aggregates are split into items.
    Heavy,
}

impl Load {
    fn lateness_ms(self) -> i64 {
        if self == Self::Light { 20 } else { 1000 }
    }
}

#[derive(Debug, Clone)]
pub struct Event {
    pub id: i64,
    /// The index of its spout.
    pub side: usize,
    pub key: &'static str,
    pub at: i64,
    pub cents: i64,
    /// It may be further behind than the lateness.
    pub straggles: bool,
    /// The last millisecond that the watermark had passed, if the bolt called it late.
    pub late_at: Option<i64>,
}

impl Event {
    /// One of 500 texts, which are long for the hot key.
    pub fn note(&self) -> String {
        let padding = "x".repeat(if self.key == "hot" { 8000 } else { 1 });
        format!("note {:03} {padding}.", self.cents % 500)
    }
}

/// The ids of the two spouts, and the fields of each.
pub const SPOUTS: [(&str, [&str; 4]); 2] =
    [("left", ["id", "key", "at", "amount"]), ("right", ["id", "code", "when", "amount"])];

pub fn amount(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

pub struct Trial {
    pub random: Rng,
    pub events: Vec<Event>,
    /// With one, the tuples of a spout arrive in order.
    pub partitions: i64,
    pub sides: usize,
    pub load: Load,
}

impl Trial {
    /// One key is hot. Times begin before 1970, and every third trial has tuples far behind.
    pub fn new(seed: u64, sides: usize, load: Load) -> Self {
        println!("seed {seed}, {load:?}");
        let lateness = load.lateness_ms();
        let mut random = Rng::with_seed(seed);
        let has_stragglers = seed.is_multiple_of(3);
        let mut now = -50;
        let event = |id| {
            let pause = if random.u8(..20) == 0 { random.i64(0..60) } else { random.i64(0..2) };
            // Two sides share the tuples, so they come more densely.
            now += if load == Load::Light { pause } else { pause / sides as i64 };
            let behind =
                if has_stragglers && random.u8(..8) == 0 { 15 * lateness } else { lateness };
            Event {
                id,
                side: random.usize(..sides),
                key: ["a", "b", "c", "d"].get(random.usize(..10 / sides)).unwrap_or(&"hot"),
                at: now - random.i64(0..=behind),
                cents: random.i64(0..10_000),
                straggles: behind > lateness,
                late_at: None,
            }
        };
        let count = match load {
            Load::Light => 250 / sides as i64,
            Load::Many => 1500,
            Load::Heavy => 700,
        };
        let events = (0..count).map(event).collect();
        Self { random, events, partitions: 2, sides, load }
    }

    /// Runs the bolt `subject` that `add` adds, and gives what it committed, as sorted JSON. The
    /// events that it called late are marked so.
    pub fn run(&mut self, is_timed: bool, add: impl Fn(&mut TopologyBuilder, u32)) -> Vec<String> {
        let released = Arc::new(AtomicUsize::new(0));
        let [results, late] = <[Shown; 2]>::default();
        let events = Arc::new(self.events.clone());
        let sides = self.sides;
        let partitions = self.partitions;
        let load = self.load;
        let build = |random: &mut Rng| {
            let mut topology = TopologyBuilder::new("trial");
            topology.guarantee(Guarantee::ExactlyOnce).config("topology.combine", random.bool());
            topology.config("topology.key.groups", 16);
            if load == Load::Many && random.bool() {
                topology.config("topology.worker.state.limit.mb", 1);
            }
            for (side, (id, fields)) in SPOUTS.into_iter().enumerate().take(sides) {
                let events = events.clone();
                let released = released.clone();
                let next = BTreeMap::new();
                let source = Events { events, released, side, partitions, load, next };
                let outputs = fields.into_iter().chain((load == Load::Heavy).then_some("note"));
                let spout = topology.spout(id, move || source.clone()).outputs(outputs);
                let spout = spout.parallelism(random.u32(1..=partitions as u32));
                spout.event_time(fields[2], Duration::from_millis(load.lateness_ms() as u64));
            }
            add(&mut topology, random.u32(1..=4));
            let sinks = [("results", "default", &results), ("late", "__late", &late)];
            for (id, stream, shown) in sinks.into_iter().take(1 + usize::from(is_timed)) {
                let shown = shown.clone();
                let make = move || TwoPhase::new(Sink(shown.clone(), Vec::new()));
                topology.bolt(id, make).shuffle_grouping(("subject", stream));
            }
            topology
        };
        let random = &mut self.random;
        let mut running = TopologyHarness::new(build(random));
        while released.fetch_add(random.usize(..(events.len() / 8).max(60)), Relaxed) < events.len()
        {
            running.advance(Duration::from_millis(random.u64(..150)));
            match random.u8(..6) {
                0 | 1 => running.checkpoint(),
                2 => running.roll_back(),
                3 => running.replace(build(random)),
                _ => {}
            }
        }
        released.store(usize::MAX, Relaxed);
        running.advance(Duration::from_secs(5));
        assert!(running.is_finished());
        assert_eq!(running.errors("subject"), [""; 0]);

        for line in late.lines() {
            let (record, watermark, _): (serde_json::Value, String, String) =
                serde_json::from_str(&line).unwrap();
            let event = &mut self.events[record["id"].as_u64().unwrap() as usize];
            assert!(event.straggles, "{line} is within the lateness");
            let passed = watermark.parse::<Timestamp>().unwrap().unix_micros().div_euclid(1000);
            assert_eq!(event.late_at.replace(passed), None, "{line} is late twice");
        }
        results.lines()
    }
}

/// Emits the events that the test has released. An event's id gives its partition.
#[derive(Clone)]
struct Events {
    events: Arc<Vec<Event>>,
    released: Arc<AtomicUsize>,
    side: usize,
    partitions: i64,
    load: Load,
    /// The next id of each partition that this task reads.
    next: BTreeMap<i64, i64>,
}

impl Spout for Events {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let tasks = context.component().tasks().len();
        for partition in (context.task_index() as i64..self.partitions).step_by(tasks) {
            let stored = context.restored().get(&partition.to_string())?;
            self.next.insert(partition, stored.unwrap_or(partition));
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        let released = self.released.load(Relaxed);
        self.next.keys().for_each(|partition| out.open_partition(*partition as u64));
        for (partition, next) in &mut self.next {
            out.set_partition(*partition as u64);
            while let Some(event) =
                self.events.get(*next as usize).filter(|_| (*next as usize) < released)
            {
                if event.side == self.side {
                    let amount: storm_runtime::Decimal = amount(event.cents).parse()?;
                    match self.load {
                        Load::Heavy => {
                            out.emit((event.id, event.key, event.at, amount, event.note()))
                        }
                        _ => out.emit((event.id, event.key, event.at, amount)),
                    }
                }
                *next += self.partitions;
            }
        }
        Ok(if released == usize::MAX { Next::Done } else { Next::Idle })
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        self.next.iter().try_for_each(|(partition, next)| entries.put(partition.to_string(), next))
    }
}

/// The committed transactions.
#[derive(Clone, Default)]
struct Shown(Arc<Mutex<BTreeMap<u64, Vec<String>>>>);

impl Shown {
    fn lines(&self) -> Vec<String> {
        sorted(self.0.lock().unwrap().values().flatten().cloned().collect())
    }
}

struct Sink(Shown, Vec<String>);

impl TwoPhaseSink for Sink {
    type Transaction = (u64, Vec<String>);

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.1.push(format!("{input:?}"));
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Option<Self::Transaction>> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Ok((!self.1.is_empty()).then(|| (IDS.fetch_add(1, Relaxed), std::mem::take(&mut self.1))))
    }

    fn commit(&mut self, (id, lines): &Self::Transaction) -> Result<()> {
        self.0.0.lock().unwrap().insert(*id, lines.clone());
        Ok(())
    }
}
