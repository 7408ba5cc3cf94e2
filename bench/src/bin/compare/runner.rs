//! One engine's part in one row: it starts the jobs, steers them and checks them.
//!
//! After its first error a runner does nothing more, and the row goes on without it.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use rustix::process::Signal;
use storm_bench::with_descendants;

use crate::engines::Engine;
use crate::folder::{self, Reading};
use crate::guard::signal_own;
use crate::protocol::Job;
use crate::results::Cell;
use crate::rows::Entrant;

/// How long a job may take to start, on a machine that may be busy.
pub const START_PATIENCE: Duration = Duration::from_secs(240);
/// How long any other step may take, counted from the last tuple that reached the last stage.
const TIMEOUT: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(20);
/// Asking after the engine's processes reads all of /proc, so it is done seldom.
const POLLS_PER_CHECK: u32 = 50;
/// How long a paused job must emit nothing, which is several turns of a program's side thread.
const QUIET: Duration = Duration::from_millis(100);

pub struct Runner<'a> {
    pub entrant: Entrant,
    pub engine: &'a mut dyn Engine,
    pub jobs: Vec<Job>,
    pub cell: Cell,
    /// The processes that have reported progress.
    workers: BTreeSet<u32>,
}

pub fn now_micros() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

impl<'a> Runner<'a> {
    pub fn new(entrant: Entrant, engine: &'a mut dyn Engine, jobs: Vec<Job>) -> Self {
        let cell = Cell { settings: engine.settings(&jobs[0]), ..Cell::default() };
        Self { entrant, engine, jobs, cell, workers: BTreeSet::new() }
    }

    /// Takes a step, unless an earlier one failed. A failure ends all of the engine's processes.
    pub fn attempt(&mut self, step: &str, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.cell.error.is_none()
            && let Err(error) = work(self)
        {
            let error = format!("{step}: {error:#}");
            eprintln!("  {} FAILED in {error}", self.entrant.title());
            self.cell.error = Some(error);
            signal_own(self.workers(), Signal::KILL);
            self.engine.shut_down();
        }
    }

    /// Starts the jobs, paused, and waits until their sources are open.
    pub fn start(&mut self) -> Result<()> {
        self.engine.prepare(&self.jobs[0])?;
        for job in &self.jobs {
            folder::create(job, "pause")?;
            self.engine.submit(job)?;
        }
        let is_open = |job: &Job, reading: &Reading| {
            ensure!(reading.is_open(job), "{} workers of {} report", reading.0.len(), job.workers);
            Ok(())
        };
        self.until(START_PATIENCE, is_open).map(drop)
    }

    pub fn command(&self, control: &str) -> Result<()> {
        self.jobs.iter().try_for_each(|job| folder::command(job, control))
    }

    /// Waits until every job passes the check, and gives the progress of all their processes.
    pub fn until(
        &mut self,
        timeout: Duration,
        mut check: impl FnMut(&Job, &Reading) -> Result<()>,
    ) -> Result<Reading> {
        let mut moved = Instant::now();
        let mut done = 0;
        let mut polls = 0;
        loop {
            polls += 1;
            // The processes are checked first, since one may exit once it has written what is
            // waited for.
            let alive = if polls % POLLS_PER_CHECK == 0 {
                self.engine.processes().map(drop)
            } else {
                Ok(())
            };
            let readings: Vec<_> = self.jobs.iter().map(Reading::take).collect::<Result<_>>()?;
            let checked = self.jobs.iter().zip(&readings).try_for_each(|(job, it)| check(job, it));
            let all = Reading(readings.into_iter().flat_map(|reading| reading.0).collect());
            self.workers.extend(all.0.iter().map(|it| it.pid));
            let Err(why) = checked else { return Ok(all) };
            alive.map_err(|error| anyhow!("{error:#}, and {why:#}"))?;
            if std::mem::replace(&mut done, all.done()) != all.done() {
                moved = Instant::now();
            }
            ensure!(moved.elapsed() < timeout, "after {} s, {why:#}", timeout.as_secs());
            sleep(POLL);
        }
    }

    /// Progress that is no older than this call.
    pub fn read(&mut self) -> Result<Reading> {
        let now = now_micros();
        self.until(TIMEOUT, |_, reading| {
            ensure!(reading.is_after(now), "a worker has stopped reporting");
            Ok(())
        })
    }

    /// Pauses the sources, and waits until no tuple is left to spill into another engine's lap.
    pub fn pause(&mut self) -> Result<Reading> {
        self.command("pause")?;
        loop {
            let drained = self.until(TIMEOUT, |job, reading| {
                let untimed = job.rate.map_or(0, |_| reading.emitted().abs_diff(reading.timed()));
                reading.check_drained(job)?;
                ensure!(untimed == 0, "{untimed} records have no latency");
                Ok(())
            })?;
            sleep(QUIET);
            if self.read()?.emitted() == drained.emitted() {
                return Ok(drained);
            }
        }
    }

    /// Ends the input and checks the results against our own.
    pub fn verify(&mut self) -> Result<()> {
        self.pause()?;
        self.command("stop")?;
        let mut known = Vec::new();
        let last = self.until(TIMEOUT, |job, reading| {
            reading.check_drained(job)?;
            // The right checksum takes a while to work out, so that is done once for each position.
            let position = (job.name.clone(), reading.emitted());
            if !known.iter().any(|(at, _)| *at == position) {
                known.push((position.clone(), reading.right_checksum(job)?));
            }
            ensure!(known.contains(&(position, reading.checksum())), "the results are wrong");
            Ok(())
        })?;
        self.cell.verified += last.done();
        Ok(())
    }

    pub fn clear(&mut self) {
        if let Err(error) = self.engine.clear() {
            eprintln!(
                "  {} is shut down, since its jobs did not end: {error:#}",
                self.entrant.title()
            );
            signal_own(self.workers(), Signal::KILL);
            self.engine.shut_down();
        }
        self.workers.clear();
    }

    /// The workers' processes, with their children.
    pub fn workers(&self) -> BTreeSet<u32> {
        // In our workers, the JVM that reports is the child.
        let is_hosted = self.jobs[0].storm_jar && !self.entrant.is_jvm();
        let worker = |&pid: &u32| if is_hosted { storm_bench::parent(pid) } else { Some(pid) };
        with_descendants(self.workers.iter().filter_map(worker))
    }

    pub fn processes(&mut self) -> Result<BTreeSet<u32>> {
        Ok(with_descendants(
            self.engine.processes()?.into_iter().chain(self.workers.iter().copied()),
        ))
    }

    pub fn freeze(&self, frozen: bool) {
        if self.engine.freezes() {
            signal_own(self.workers.clone(), if frozen { Signal::STOP } else { Signal::CONT });
        }
    }
}
