//! How fast keys are updated: in state that fits in memory, and in state that does not.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use storm_bench::{median, memory_mb};

use crate::events::{Event, Events, SECOND, now, seconds};
use crate::job::Job;
use crate::{Setup, flink, ours, recovery};

/// A key and its count, at eight bytes each.
pub const SMALL_KEY_BYTES: u64 = 16;
const COLUMNS: &str = "First pass, keys/s | Updates/s | Commits/s | Peak memory";

#[derive(Args)]
pub struct Spill {
    /// The worker's memory limit, and the memory of Flink's RocksDB
    #[arg(long, default_value_t = 128)]
    memory_mb: u32,
    /// The size of the state, in times that memory
    #[arg(long, default_value_t = 10.0)]
    times: f64,
    /// The bytes of a key with its value
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(17..100_000))]
    bytes: u64,
    /// The executors that count, in both engines
    #[arg(long, default_value_t = 2)]
    parallelism: u32,
    /// How long updates are timed
    #[arg(long, default_value_t = 30)]
    seconds: i64,
    /// Leaves Flink out
    #[arg(long)]
    no_flink: bool,
    /// The `bench` folder. Flink's program is built into `target/bench` beside it
    #[arg(long, default_value = env!("CARGO_MANIFEST_DIR"), hide_default_value = true)]
    source: PathBuf,
}

#[derive(Args)]
pub struct Fits {
    #[arg(long, value_delimiter = ',', default_value = "50000,2000000")]
    keys: Vec<u64>,
    /// How long updates are timed in each round
    #[arg(long, default_value_t = 4)]
    seconds: i64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// A folder with the `storm-node` and `state` of another build, which takes turns with this one
    #[arg(long)]
    base: Option<PathBuf>,
}

#[derive(Args)]
pub struct Huge {
    #[arg(long, default_value_t = 100_000_000)]
    keys: u64,
    /// The worker's memory limit
    #[arg(long, default_value_t = 1024)]
    memory_mb: u32,
    /// How long updates are timed
    #[arg(long, default_value_t = 15)]
    seconds: i64,
}

struct Figures {
    /// The records a second while each key got its first, and afterwards.
    fill_rate: f64,
    rate: f64,
    commit_rate: f64,
    /// The medians of a checkpoint's time and of the longest pause between two, in seconds.
    checkpoint: f64,
    pause: f64,
    peak_mb: f64,
}

impl Figures {
    /// Times the updates of a job that is starting, once it has every key.
    fn measure(events: &mut Events, span_secs: i64) -> Result<Self> {
        let started = events.running_after(0)?;
        let full = events.lap_after(0)?;
        let settled = events.filled()?;
        let first = events.lap_after(settled.at)?;
        let last = events.lap_after(first.at + span_secs * SECOND)?;
        let last_commit = events.commit_after(last.at)?;
        events.ensure_undisturbed()?;
        let timed = events.lines.iter().filter(|it| it.at > settled.at && it.at <= last_commit.at);
        let commits = Vec::from_iter(timed.filter_map(|line| match line.event {
            Event::Committed { took_micros, pause_micros } => Some((took_micros, pause_micros)),
            _ => None,
        }));
        Ok(Self {
            fill_rate: full.end as f64 / seconds(full.at - started.at),
            rate: (last.end - first.end) as f64 / seconds(last.at - first.at),
            commit_rate: commits.len() as f64 / seconds(last_commit.at - settled.at),
            checkpoint: median(commits.iter().map(|(took, _)| seconds(*took))),
            pause: median(commits.iter().map(|(_, pause)| seconds(*pause))),
            peak_mb: memory_mb(started.pid, "VmHWM")?,
        })
    }

    /// The cells under [`COLUMNS`].
    fn cells(&self) -> String {
        let Self { fill_rate, rate, commit_rate, peak_mb, .. } = self;
        format!("{fill_rate:.0} | {rate:.0} | {commit_rate:.2} | {peak_mb:.0} MB")
    }
}

fn measure_ours(binaries: &Path, job: &Job, span_secs: i64) -> Result<Figures> {
    let mut run = ours::Run::start(binaries, 1, job)?;
    let figures = Figures::measure(&mut run.events, span_secs)?;
    drop(run.cluster);
    run.events.verify()?;
    Ok(figures)
}

impl Spill {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let state_bytes = f64::from(self.memory_mb) * self.times * f64::from(1 << 20);
        let keys = state_bytes as u64 / self.bytes;
        let job = |name| Job {
            padding: (self.bytes - SMALL_KEY_BYTES) as usize,
            parallelism: self.parallelism,
            memory_mb: Some(self.memory_mb),
            lap: keys.clamp(1, 20_000),
            ..setup.job(name, keys)
        };
        println!("{keys} keys of {} bytes, in {} MiB of memory\n", self.bytes, self.memory_mb);
        println!("| Engine | {COLUMNS} |\n|---|---|---|---|---|");
        let ours = measure_ours(&setup.binaries, &job("ours"), self.seconds)?;
        println!("| storm-node | {} |", ours.cells());
        if self.no_flink {
            return Ok(());
        }
        let mut run = flink::Run::start(&self.source, &job("flink"))?;
        let theirs = Figures::measure(&mut run.events, self.seconds)?;
        run.events.verify()?;
        println!("| Flink {} on RocksDB | {} |", run.version, theirs.cells());
        println!("\nstorm-node updates at {:.2} times Flink's rate", ours.rate / theirs.rate);
        Ok(())
    }
}

impl Fits {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let base = self.base.as_deref().map(Path::canonicalize).transpose()?;
        let mut builds = vec![("this", &setup.binaries)];
        builds.extend(base.iter().map(|base| ("base", base)));
        println!("| Keys | Build | Updates/s | Range | Checkpoint | Longest pause | Peak memory |");
        println!("|---|---|---|---|---|---|---|");
        for &keys in &self.keys {
            let job = setup.job("fits", keys);
            let mut rounds: Vec<Vec<Figures>> = builds.iter().map(|_| Vec::new()).collect();
            for _ in 0..self.rounds {
                for ((_, binaries), rounds) in builds.iter().zip(&mut rounds) {
                    rounds.push(measure_ours(binaries, &job, self.seconds)?);
                }
            }
            for ((name, _), rounds) in builds.iter().zip(&rounds) {
                let middle = |figure: fn(&Figures) -> f64| median(rounds.iter().map(figure));
                let rates = || rounds.iter().map(|round| round.rate);
                println!(
                    "| {keys} | {name} | {:.0} | {:.0} to {:.0} | {:.2} s | {:.0} ms | {:.0} MB |",
                    middle(|it| it.rate),
                    rates().fold(f64::MAX, f64::min),
                    rates().fold(0.0, f64::max),
                    middle(|it| it.checkpoint),
                    middle(|it| it.pause * 1e3),
                    middle(|it| it.peak_mb),
                );
            }
        }
        Ok(())
    }
}

impl Huge {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let job = Job { memory_mb: Some(self.memory_mb), ..setup.job("huge", self.keys) };
        let mut run = ours::Run::start(&setup.binaries, 1, &job)?;
        let figures = Figures::measure(&mut run.events, self.seconds)?;
        let held_mb = run.held_bytes(0)? as f64 / 1e6;
        let restart = recovery::restart(&mut run.events)?;
        run.events.lap_after(now())?;
        drop(run.cluster);
        run.events.verify()?;
        println!("| Keys | {COLUMNS} | Disk | Restart |\n|---|---|---|---|---|---|---|");
        println!("| {} | {} | {held_mb:.0} MB | {restart:.2} s |", self.keys, figures.cells());
        Ok(())
    }
}
