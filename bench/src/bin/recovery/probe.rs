//! The topology under test: a slow spout whose every tuple must pass through every worker.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use storm_runtime::{Bolt, Collector, Next, Result, Spout, SpoutCollector, TopologyBuilder, Tuple};

pub const NAME: &str = "probe";
pub const WORKERS: u32 = 3;
const EMIT_EVERY_MS: u64 = 10;

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Describes the topology or serves as its worker. The spout notes its acks in `journal`.
pub fn main(journal: PathBuf) -> ExitCode {
    let mut topology = TopologyBuilder::new(NAME);
    topology.spout("clock", move || Clock { journal: journal.clone(), last: 0 }).outputs(["at"]);
    topology.bolt("everywhere", || Ack).parallelism(WORKERS).all_grouping("clock");
    storm_runtime::main(topology)
}

/// The times of the acks of the tuples that were emitted after `since`.
pub fn acks_since(journal: &Path, since: u64) -> Vec<u64> {
    let text = std::fs::read_to_string(journal).unwrap_or_default();
    let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let ack = |line: &str| {
        let (emitted, acked) = line.split_once(' ')?;
        acked.parse().ok().filter(|_| emitted.parse().is_ok_and(|at: u64| at > since))
    };
    lines.filter_map(ack).collect()
}

struct Clock {
    journal: PathBuf,
    last: u64,
}

impl Spout for Clock {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        let now = now_ms();
        if now >= self.last + EMIT_EVERY_MS {
            self.last = now;
            out.emit_tracked(now, (now as i64,));
        }
        Ok(Next::Idle)
    }

    fn ack(&mut self, emitted: u64) -> Result<()> {
        let mut journal = File::options().create(true).append(true).open(&self.journal)?;
        Ok(journal.write_all(format!("{emitted} {}\n", now_ms()).as_bytes())?)
    }
}

struct Ack;

impl Bolt for Ack {
    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        Ok(())
    }
}
