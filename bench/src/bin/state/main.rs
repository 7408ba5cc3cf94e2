//! Measures managed state: its rates, what it writes, and how long it takes to come back.
//!
//! `cargo build --release --workspace && target/release/state --help`
//!
//! The program is also the topology: it submits itself with the argument `job`. Every figure comes
//! from a run whose counts have been checked against a model.

mod events;
mod flink;
mod job;
mod ours;
mod rates;
mod recovery;
mod workload;
mod writes;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use storm_bench::Node;
use tempfile::TempDir;

use self::job::Job;

/// Measures managed state, exactly-once with a checkpoint each second. Data goes under TMPDIR.
#[derive(Parser)]
enum Command {
    /// The rate of uniform updates to state that is larger than memory, beside Flink on RocksDB
    Spill(rates::Spill),
    /// The rate of uniform updates to state that fits in memory
    Fits(rates::Fits),
    /// The bytes that each of three nodes writes for a changed key, and the disk that it holds
    Writes(writes::Writes),
    /// The time of a rollback and of a worker's restart, by the number of keys
    Rollback(recovery::Rollback),
    /// How long a rescale or an update stops the flow
    Deploys(recovery::Deploys),
    /// One run with very many keys
    Huge(rates::Huge),
    #[command(hide = true)]
    Job { job: String },
}

/// Where a measurement finds its programs and keeps its files.
pub struct Setup {
    /// The folder with `storm-node` and this program.
    binaries: PathBuf,
    scratch: TempDir,
}

impl Setup {
    fn new() -> Result<Self> {
        let mut binaries = Node::binary()?;
        binaries.pop();
        Ok(Self { binaries, scratch: TempDir::new()? })
    }

    /// A job that counts small keys in one executor, as fast as it can.
    fn job(&self, name: &str, keys: u64) -> Job {
        Job {
            keys,
            padding: 0,
            workers: 1,
            parallelism: 1,
            memory_mb: None,
            rate: None,
            lap: 100_000,
            warm_up: 1,
            dir: self.scratch.path().join(name),
        }
    }
}

fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Spill(spill) => spill.run(&Setup::new()?),
        Command::Fits(fits) => fits.run(&Setup::new()?),
        Command::Writes(writes) => writes.run(&Setup::new()?),
        Command::Rollback(rollback) => rollback.run(&Setup::new()?),
        Command::Deploys(deploys) => deploys.run(&Setup::new()?),
        Command::Huge(huge) => huge.run(&Setup::new()?),
        Command::Job { job } => {
            return Ok(storm_runtime::main(serde_json::from_str::<Job>(&job)?.topology()));
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
