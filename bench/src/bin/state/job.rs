//! An exactly-once topology that counts by key for ever, and writes down when things happen to it.

use std::path::PathBuf;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, Collector, Context, Entries, Error, Guarantee, Keeps, Next, Result, Spout,
    SpoutCollector, State, TopologyBuilder, Tuple, Value,
};

use crate::events::{self, Event};
use crate::workload::{key_of, padding, term};

pub const NAME: &str = "state";
const COUNT: State<u64> = State::new("count");
const PADDED: State<(u64, Value)> = State::new("padded");

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub keys: u64,
    /// The bytes that each key keeps beside its count.
    pub padding: usize,
    pub workers: u32,
    /// The executors that count.
    pub parallelism: u32,
    pub memory_mb: Option<u32>,
    /// The records a second once every key has had one. Without it, as many as are taken.
    pub rate: Option<u64>,
    /// The records in a lap, at whose end each task notes its checksum.
    pub lap: u64,
    /// An instance notes that it runs once it has counted this many records. A paced spout starts
    /// with a burst of as many.
    pub warm_up: u64,
    /// The job's own folder.
    pub dir: PathBuf,
}

impl Job {
    /// The file that gets one line for each event.
    pub fn event_log(&self) -> PathBuf {
        self.dir.join("events")
    }

    /// A paced job removes this file if it finds it, and rolls back.
    pub fn rollback_request(&self) -> PathBuf {
        self.dir.join("roll-back")
    }

    pub fn topology(self) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new(NAME);
        topology.guarantee(Guarantee::ExactlyOnce).workers(self.workers);
        if let Some(limit) = self.memory_mb {
            topology.config("topology.worker.memory.limit.mb", limit);
        }
        let job = self.clone();
        let records = move || Records { job: job.clone(), next: 0, paced_since: None };
        topology.spout("records", records).outputs(["key", "record"]);
        let parallelism = self.parallelism;
        let count = move || Count { job: self.clone(), progress: Progress::default() };
        topology.bolt("count", count).parallelism(parallelism).fields_grouping("records", ["key"]);
        topology
    }
}

struct Records {
    job: Job,
    next: u64,
    /// When the pacing began, and with which record.
    paced_since: Option<(Instant, u64)>,
}

impl Spout for Records {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.next = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        if let Some(rate) = self.job.rate.filter(|_| self.next >= self.job.keys) {
            let (since, first) = *self.paced_since.get_or_insert((Instant::now(), self.next));
            let due = self.job.warm_up + since.elapsed().as_millis() as u64 * rate / 1000;
            if self.next - first >= due {
                return Ok(Next::Idle);
            }
        }
        out.emit((key_of(self.next, self.job.keys), self.next));
        self.next += 1;
        Ok(Next::More)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.next)
    }
}

struct Count {
    job: Job,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    task: usize,
    tasks: usize,
    counted: u64,
    /// The first record after the current lap.
    lap_end: u64,
    /// The current lap's checksum so far, unless this instance may have missed the lap's start.
    checksum: Option<u64>,
    /// When the last tuple came, and the longest wait for one since the last commit, in microseconds.
    last_tuple: Option<i64>,
    pause: i64,
    snapshot_at: Option<Instant>,
}

impl Count {
    fn note(&self, event: Event) -> Result<()> {
        Ok(events::append(&self.job.event_log(), event)?)
    }

    #[cold]
    fn end_laps_before(&mut self, record: u64) -> Result<()> {
        let lap = self.job.lap;
        if self.progress.counted == 0 {
            self.progress.lap_end = (record / lap + 1) * lap;
        }
        while record >= self.progress.lap_end {
            let Progress { task, tasks, lap_end: end, .. } = self.progress;
            if let Some(checksum) = self.progress.checksum.replace(0) {
                self.note(Event::Lap { end, task, tasks, checksum: checksum as i64 })?;
            }
            self.progress.lap_end += lap;
        }
        Ok(())
    }

    /// Adds one to the key's count, and gives the record's term of the checksum.
    #[inline]
    fn count(&self, input: &Tuple<'_>, out: &mut Collector) -> Result<u64> {
        let key = input.get::<u64>(0)?;
        if self.job.padding == 0 {
            return out.state(COUNT).update(input, |count| {
                *count += 1;
                term(key, *count, 0)
            });
        }
        out.state(PADDED).update(input, |(count, kept)| {
            if *count == 0 {
                *kept = Value::Bytes(padding(key, self.job.padding));
            }
            *count += 1;
            let last_byte =
                if let Value::Bytes(bytes) = kept { bytes.last().copied() } else { None };
            term(key, *count, last_byte.unwrap_or(0))
        })
    }
}

impl Bolt for Count {
    fn declare(keeps: &mut Keeps) {
        keeps.state(COUNT).state(PADDED);
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.progress.task = context.task_index();
        self.progress.tasks = context.component().tasks().len();
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let record = input.get::<u64>(1)?;
        if record >= self.progress.lap_end {
            self.end_laps_before(record)?;
        }
        let term = self.count(input, out)?;
        let progress = &mut self.progress;
        progress.checksum = progress.checksum.map(|checksum| checksum.wrapping_add(term));
        let now = out.wall_time().unix_micros();
        progress.pause = progress.pause.max(now - progress.last_tuple.replace(now).unwrap_or(now));
        progress.counted += 1;
        if progress.counted == self.job.warm_up {
            self.note(Event::Running)?;
        }
        let is_paced = self.job.rate.is_some() && record >= self.job.keys;
        if is_paced && std::fs::remove_file(self.job.rollback_request()).is_ok() {
            self.note(Event::Failing)?;
            return Err(Error::retry("the benchmark has asked for a rollback"));
        }
        Ok(())
    }

    fn snapshot(&mut self, _: &mut Entries, _: &mut Collector) -> Result<()> {
        self.progress.snapshot_at = Some(Instant::now());
        Ok(())
    }

    fn committed(&mut self, _: u64) -> Result<()> {
        let pause_micros = std::mem::take(&mut self.progress.pause);
        match self.progress.snapshot_at.take().filter(|_| self.progress.task == 0) {
            Some(at) => {
                let took_micros = at.elapsed().as_micros() as i64;
                self.note(Event::Committed { took_micros, pause_micros })
            }
            None => Ok(()),
        }
    }

    fn close(&mut self) -> Result<()> {
        let Some(last_tuple) = self.progress.last_tuple else { return Ok(()) };
        self.note(Event::Closed { last_tuple })
    }
}
