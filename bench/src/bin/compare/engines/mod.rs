//! The drivers, each of which starts and ends one engine's processes.
//!
//! The harness calls `build` once, and then for each row `prepare`, `submit` and `clear`. It watches
//! a job through its folder alone. On Ctrl-C and at its end it kills every process that descends
//! from it, orphans too, so a driver need only be tidy between rows.

mod flink;
mod native;
mod ours;
mod storm;

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::protocol::Job;
use crate::rows::Entrant;

/// Where a driver finds and keeps things.
#[derive(Clone)]
pub struct Places {
    /// The `bench` folder of the source tree.
    pub source: PathBuf,
    /// The folder for what is built, which outlives the run: `target/bench`.
    pub built: PathBuf,
    /// The `storm-node` that is measured.
    pub node: PathBuf,
    /// The `compare` whose topologies it runs, and which is linked with the runtime that is measured.
    pub program: PathBuf,
    /// The folder for the engine's data and logs, which is kept after the run only if a row failed.
    pub scratch: PathBuf,
}

/// A machine of a cluster, as far as one machine can stand for several.
#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// The node or supervisor.
    pub daemon: u32,
    pub workers: Vec<u32>,
}

pub trait Engine {
    /// Builds the program if need be, and gives the engine's name and version, as `Storm 2.8.3`.
    /// After an error the engine is reported as missing, and the run goes on without it.
    fn build(&mut self) -> Result<String>;

    /// Every setting that is not the engine's default, for the report.
    fn settings(&self, _job: &Job) -> Vec<String> {
        Vec::new()
    }

    /// Whether the engine can run the job as asked. If not, its cell stays empty.
    fn supports(&self, job: &Job) -> bool;

    /// Starts the daemons that the job needs, unless fitting ones run, and waits until they serve.
    /// For `Workload::Probe`, a fault must be found as late as it would be by default.
    fn prepare(&mut self, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Starts the job. It need not wait for it. Only a job with nodes is submitted beside others.
    fn submit(&mut self, job: &Job) -> Result<()>;

    /// The processes that the driver started and that run now, daemons too. The harness adds their
    /// descendants. An error says that one has died, and ends the wait for a job.
    fn processes(&mut self) -> Result<Vec<u32>>;

    /// Whether a paused job burns CPU. If so, the processes in its `progress/` are stopped with
    /// SIGSTOP during each lap of another engine, which lasts a few seconds.
    fn freezes(&self) -> bool {
        false
    }

    /// Ends every job, and waits until its workers are gone. Daemons may stay for the next row.
    fn clear(&mut self) -> Result<()>;

    /// Ends the daemons too, whatever state they are in. `prepare` may follow.
    fn shut_down(&mut self);

    /// Each of the job's `nodes`, always in the same order, with the workers that run on it now.
    fn hosts(&mut self) -> Result<Vec<Host>> {
        bail!("it has no cluster")
    }

    /// Starts the daemon of a host again, after the harness has killed it and its workers.
    fn restart_host(&mut self, _host: usize) -> Result<()> {
        bail!("it has no cluster")
    }
}

pub fn new(entrant: Entrant, places: Places) -> Box<dyn Engine> {
    match entrant {
        Entrant::StormNode | Entrant::Base => Box::new(ours::StormNode::new(places)),
        Entrant::Limit => Box::new(native::Native::limit(places)),
        Entrant::Timely => Box::new(native::Native::timely(places)),
        Entrant::Flink => Box::new(flink::Flink::new(places)),
        Entrant::Storm => Box::new(storm::Storm::new(places)),
        Entrant::DuckDb => unreachable!("DuckDB is in no row of jobs"),
    }
}
