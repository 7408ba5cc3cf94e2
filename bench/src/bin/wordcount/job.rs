//! The topology: one spout, two splitters and two counters, with default settings.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, Collector, Context, Error, FailReason, Guarantee, Next, Result, Spout, SpoutCollector,
    TopologyBuilder, Tuple,
};

use crate::text::{self, Counts, Text};

pub const NAME: &str = "bench";
pub const TASKS: u32 = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub sentences: usize,
    pub acked: bool,
    pub apart: bool,
    /// Where each task leaves its [`Part`], named by its id.
    pub out: PathBuf,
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
        topology.workers(2).guarantee(if self.acked {
            Guarantee::AtLeastOnce
        } else {
            Guarantee::AtMostOnce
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
        let count =
            topology.bolt("count", move || Count(Counts::default(), c.clone())).parallelism(2);
        let count = count.fields_grouping("split", ["word"]);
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

    fn open(&mut self, context: &Context) -> Result<()> {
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
