//! An exactly-once topology that counts by key for ever, and writes down when things happen to it.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, Collector, Context, Entries, Error, Guarantee, Keeps, Next, Result, Spout,
    SpoutCollector, State, TopologyBuilder, Tuple,
};

pub const NAME: &str = "state";
const COUNT: State<u64> = State::new("count");

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub keys: u64,
    pub workers: u32,
    /// Whether the spout emits about a thousand tuples a second, and not as many as it can.
    pub paced: bool,
    /// The file that gets one [`Line`] for each event.
    pub event_log: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub at: SystemTime,
    pub pid: u32,
    pub event: Event,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub enum Event {
    /// An instance has counted its first tuple.
    First,
    /// An instance has closed, and had its last tuple at this time.
    Closed(SystemTime),
    /// A snapshot that held every key is committed. `took` is the time since the snapshot, and
    /// `pause` the longest wait for a tuple since the commit before.
    Committed { took: Duration, pause: Duration },
}

impl Job {
    pub fn topology(self) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new(NAME);
        topology.guarantee(Guarantee::ExactlyOnce).workers(self.workers);
        let paced = self.paced;
        let keys = self.keys;
        topology.spout("keys", move || Keys { next: 0, keys, paced }).outputs(["key", "round"]);
        let count = move || Count {
            job: self.clone(),
            last: None,
            pause: Duration::ZERO,
            is_full: false,
            snapshot_at: None,
        };
        topology.bolt("count", count).fields_grouping("keys", ["key"]);
        topology
    }
}

struct Keys {
    next: u64,
    keys: u64,
    paced: bool,
}

impl Spout for Keys {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.next = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        out.emit((self.next % self.keys, self.next / self.keys));
        self.next += 1;
        Ok(if self.paced { Next::Idle } else { Next::More })
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.next)
    }
}

struct Count {
    job: Job,
    last: Option<Instant>,
    pause: Duration,
    is_full: bool,
    snapshot_at: Option<Instant>,
}

impl Count {
    fn note(&self, event: Event) -> Result<()> {
        let line = Line { at: SystemTime::now(), pid: std::process::id(), event };
        let mut event_log =
            std::fs::File::options().create(true).append(true).open(&self.job.event_log)?;
        Ok(event_log.write_all(format!("{}\n", serde_json::to_string(&line)?).as_bytes())?)
    }
}

impl Bolt for Count {
    fn declare(keeps: &mut Keeps) {
        keeps.state(COUNT);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let before =
            out.state(COUNT).update(input, |count| std::mem::replace(count, *count + 1))?;
        if before != input.get::<u64>(1)? {
            eprintln!("{input:?} found a count of {before}");
            std::process::abort();
        }
        self.is_full |= before > 0;
        let now = Instant::now();
        match self.last.replace(now) {
            Some(last) => self.pause = self.pause.max(now - last),
            None => self.note(Event::First)?,
        }
        Ok(())
    }

    fn snapshot(&mut self, _: &mut Entries, _: &mut Collector) -> Result<()> {
        self.snapshot_at = self.is_full.then(Instant::now);
        Ok(())
    }

    fn committed(&mut self, _: u64) -> Result<()> {
        let pause = std::mem::take(&mut self.pause);
        let Some(snapshot_at) = self.snapshot_at.take() else { return Ok(()) };
        self.note(Event::Committed { took: snapshot_at.elapsed(), pause })
    }

    fn close(&mut self) -> Result<()> {
        let last = self.last.ok_or_else(|| Error::fatal("it got no tuple"))?;
        self.note(Event::Closed(SystemTime::now() - last.elapsed()))
    }
}
