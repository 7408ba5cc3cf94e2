//! The topology: one spout, two splitters and two counters, with default settings.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, Collector, Combine, Context, Cursor, Entries, Error, FailReason, Guarantee, Keeps, Key,
    Next, Result, Spout, SpoutCollector, State, Timestamp, TopologyBuilder, Tuple, Value, ValueRef,
};

use crate::text::{self, Counts, Text};

pub const NAME: &str = "bench";
pub const TASKS: u32 = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub sentences: usize,
    pub counting: Counting,
    pub apart: bool,
    /// Where each task leaves its [`Part`], named by its id.
    pub out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Counting {
    /// In a plain map.
    Unacked,
    Acked,
    /// In managed state, with a checkpoint every second.
    ExactlyOnce,
    /// The same, with hot keys folded in the splitters.
    Folded,
}

/// The spout's is written when the warm-up ends, and a bolt's when its input does.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub at: SystemTime,
    pub pid: u32,
    pub cpu_secs: f64,
    pub counts: Vec<(String, u64)>,
}

impl Job {
    /// The sentences that are not timed, which leaves start-up out.
    pub fn warm_up(&self) -> usize {
        self.sentences / 10
    }

    pub fn topology(self) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new(NAME);
        let counting = self.counting;
        topology.workers(2).guarantee(match counting {
            Counting::Unacked => Guarantee::AtMostOnce,
            Counting::Acked => Guarantee::AtLeastOnce,
            Counting::ExactlyOnce | Counting::Folded => Guarantee::ExactlyOnce,
        });
        let (apart, reporter) = (self.apart, Reporter { job: self, task: 0 });
        let [a, b, c] = [(); 3].map(|()| reporter.clone());
        let spout = topology.spout("sentences", move || Sentences {
            text: Text::new(),
            next: 0,
            reporter: a.clone(),
        });
        let spout = spout.outputs(["sentence"]);
        if apart {
            spout.placement("side", "a");
        }
        let split = topology.bolt("split", move || Split(b.clone())).parallelism(2);
        let split = split.outputs(["word"]).shuffle_grouping("sentences");
        if apart {
            split.placement("side", "b");
        }
        let count = match counting {
            Counting::ExactlyOnce => topology.bolt("count", move || Managed(c.clone())),
            Counting::Folded => topology.bolt("count", move || Managed(c.clone())).combine(|| One),
            _ => topology.bolt("count", move || Count(Counts::default(), c.clone())),
        };
        let count = count.parallelism(2).fields_grouping("split", ["word"]);
        if apart {
            count.placement("side", "a");
        }
        topology
    }
}

#[derive(Clone)]
struct Reporter {
    job: Job,
    task: u32,
}

impl Reporter {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.task = context.task_id().0;
        Ok(())
    }

    fn report(&self, counts: Counts) -> Result<()> {
        let (at, pid) = (SystemTime::now(), std::process::id());
        let cpu_secs = storm_bench::cpu_secs(pid).map_err(Error::fatal)?;
        let part = Part { at, pid, cpu_secs, counts: counts.into_iter().collect() };
        let path = self.job.out.join(self.task.to_string());
        std::fs::write(path.with_extension("new"), serde_json::to_vec(&part)?)?;
        Ok(std::fs::rename(path.with_extension("new"), path)?)
    }
}

struct Sentences {
    text: Text,
    next: usize,
    reporter: Reporter,
}

impl Spout for Sentences {
    type Id = usize;

    fn rewinds() -> bool {
        true
    }

    /// A fail ends the run, so all before this will be acked.
    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.next)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.next = context.restored().get("next")?.unwrap_or(0);
        self.reporter.open(context)
    }

    fn next(&mut self, out: &mut SpoutCollector<usize>) -> Result<Next> {
        if self.next == self.reporter.job.sentences {
            return Ok(Next::Done);
        }
        if self.next == self.reporter.job.warm_up() {
            self.reporter.report(Counts::default())?;
        }
        out.emit_tracked(self.next, (self.text.sentence(self.next),));
        self.next += 1;
        Ok(Next::More)
    }

    /// Starting over makes the totals wrong, and so the run invalid.
    fn fail(&mut self, _: usize, reason: &FailReason) -> Result<()> {
        Err(Error::fatal(reason))
    }
}

struct Split(Reporter);

impl Bolt for Split {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        for word in input.get::<&str>(0)?.split_whitespace() {
            out.emit((word,));
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Collector) -> Result<()> {
        self.0.report(Counts::default())
    }
}

struct Count(Counts, Reporter);

impl Bolt for Count {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.1.open(context)
    }

    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        text::add(&mut self.0, input.get(0)?, 1);
        Ok(())
    }

    fn finish(&mut self, _: &mut Collector) -> Result<()> {
        self.1.report(std::mem::take(&mut self.0))
    }
}

const TOTAL: State<u64> = State::new("total");

struct Managed(Reporter);

impl Bolt for Managed {
    fn declare(keeps: &mut Keeps) {
        keeps.state(TOTAL);
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.state(TOTAL).update(input, |total| *total += 1)
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let count: u64 = partial.to_serde()?;
        out.state(TOTAL).update(key, |total| *total += count)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let (mut counts, mut cursor) = (Counts::default(), Cursor::default());
        while let Some(key) = out.state(TOTAL).next_key(&mut cursor)? {
            counts.insert(key.values()[0].to_serde()?, out.state(TOTAL).get(&key)?.unwrap_or(0));
        }
        self.0.report(counts)
    }
}

struct One;

impl Combine for One {
    type Partial = u64;

    fn add(
        &mut self,
        count: &mut u64,
        _: &[String],
        _: &[ValueRef<'_>],
        _: Option<Timestamp>,
    ) -> bool {
        *count += 1;
        true
    }
}
