//! The topology whose recovery is timed: a slow spout whose every record must pass through every worker.
//!
//! In its folder, `acks` gets `RECORD EMITTED_MS ACKED_MS` and `arrivals` gets `RECORD TASK`. A
//! restarted spout goes on from the first record that is not in `acks`.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use storm_runtime::{
    Bolt, Collector, Context, FailReason, Next, Result, Spout, SpoutCollector, TopologyBuilder,
    Tuple,
};

use crate::wait_for;

pub const NAME: &str = "probe";
const EMIT_EVERY_MS: u64 = 20;

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Describes the topology or serves as its worker.
pub fn main(folder: PathBuf, workers: u32) -> ExitCode {
    let acks = folder.join("acks");
    let arrivals = folder.join("arrivals");
    let mut topology = TopologyBuilder::new(NAME);
    topology.workers(workers);
    topology
        .spout("records", move || Records { acks: acks.clone(), ..Records::default() })
        .outputs(["record"]);
    topology
        .bolt("everywhere", move || Arrive { arrivals: arrivals.clone(), task: 0 })
        .parallelism(workers)
        .all_grouping("records");
    storm_runtime::main(topology)
}

/// The times of the acks of the tuples that were emitted after `since`.
pub fn acks_since(folder: &Path, since: u64) -> Vec<u64> {
    let acks = read(&folder.join("acks")).into_iter();
    acks.filter(|[_, emitted, _]| *emitted > since).map(|[_, _, acked]| acked).collect()
}

/// Milliseconds from `since` until a tuple emitted after it has been through every worker.
pub fn first_ack(folder: &Path, since: u64, timeout: Duration) -> anyhow::Result<u64> {
    let first = || {
        // The file has the times, so a slow look costs no precision, and spares the cores.
        std::thread::sleep(Duration::from_millis(200));
        acks_since(folder, since).into_iter().min()
    };
    Ok(wait_for("acks flow", timeout, first)? - since)
}

/// Fails unless every record up to the last acked one reaches every task. Gives their number.
pub fn verify(folder: &Path, tasks: u64, timeout: Duration) -> anyhow::Result<u64> {
    first_ack(folder, now_ms(), timeout)?;
    let acked = read(&folder.join("acks")).into_iter().map(|[record, _, _]| record);
    let last = acked.max().context("nothing was acked")?;
    let arrived = || all_arrived(folder, last, tasks).then_some(last + 1);
    wait_for("every record has arrived", timeout, arrived)
}

/// Whether every record up to `last` has reached each of the bolt's tasks.
fn all_arrived(folder: &Path, last: u64, tasks: u64) -> bool {
    let arrived: BTreeSet<[u64; 2]> = read(&folder.join("arrivals")).into_iter().collect();
    (0..=last).all(|record| (0..tasks).all(|task| arrived.contains(&[record, task])))
}

/// Appends a line. A kill can cut a write short, so a newline keeps the next line apart, and `;`
/// marks a whole one.
fn append(file: &Path, line: std::fmt::Arguments<'_>) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(file)?;
    Ok(file.write_all(format!("\n{line};").as_bytes())?)
}

fn read<const N: usize>(file: &Path) -> Vec<[u64; N]> {
    let numbers = |line: &str| {
        let numbers = line.strip_suffix(';')?.split(' ').map(|number| number.parse().ok());
        numbers.collect::<Option<Vec<u64>>>()?.try_into().ok()
    };
    std::fs::read_to_string(file).unwrap_or_default().lines().filter_map(numbers).collect()
}

#[derive(Default)]
struct Records {
    acks: PathBuf,
    next: u64,
    last_ms: u64,
    failed: VecDeque<u64>,
}

impl Spout for Records {
    /// The record, and when it was emitted.
    type Id = (u64, u64);

    fn open(&mut self, _: &Context) -> Result<()> {
        let acked: BTreeSet<_> = read(&self.acks).iter().map(|[record, _, _]| *record).collect();
        self.next = (0..).find(|record| !acked.contains(record)).unwrap_or_default();
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<Self::Id>) -> Result<Next> {
        let now = now_ms();
        let record = match self.failed.pop_front() {
            Some(record) => record,
            None if now < self.last_ms + EMIT_EVERY_MS => return Ok(Next::Idle),
            None => {
                self.last_ms = now;
                self.next += 1;
                self.next - 1
            }
        };
        out.emit_tracked((record, now), (record as i64,));
        Ok(Next::More)
    }

    fn ack(&mut self, (record, emitted): Self::Id) -> Result<()> {
        append(&self.acks, format_args!("{record} {emitted} {}", now_ms()))
    }

    fn fail(&mut self, (record, _): Self::Id, _: &FailReason) -> Result<()> {
        self.failed.push_back(record);
        Ok(())
    }
}

struct Arrive {
    arrivals: PathBuf,
    task: usize,
}

impl Bolt for Arrive {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.task = context.task_index();
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        append(&self.arrivals, format_args!("{} {}", input.get::<i64>(0)?, self.task))
    }
}
