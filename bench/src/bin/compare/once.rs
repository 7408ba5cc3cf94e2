//! Runs one of our own jobs in one process on a fixed number of records, as a profiler needs.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::folder::{self, Reading};
use crate::protocol::Job;

/// The `wrapper` command gets the job's process alone, without the making and checking of input.
pub fn run(job: &Job, program: &Path, wrapper: &[String]) -> Result<()> {
    folder::create(job, "run")?;
    let own = program.to_string_lossy().into_owned();
    let words = [wrapper, &[own, "job".into(), job.to_json()]].concat();
    let began = Instant::now();
    let status = Command::new(&words[0]).args(&words[1..]).status();
    let status = status.with_context(|| format!("cannot start {}", words[0]))?;
    let secs = began.elapsed().as_secs_f64();
    ensure!(status.success(), "it ended with {status}");
    let reading = Reading::take(job)?;
    ensure!(Some(reading.emitted()) == job.records, "it emitted {} records", reading.emitted());
    reading.check_drained(job)?;
    ensure!(reading.checksum() == reading.right_checksum(job)?, "the results are wrong");
    let tuples = reading.done();
    let name = &job.name;
    let rate = tuples as f64 / secs / 1e6;
    println!("{name}: {tuples} tuples verified; {secs:.2} s with start-up, {rate:.2} million/s");
    Ok(())
}
