//! The file in which a job's tasks note what happens to them, and what the harness reads from it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::workload::Model;

/// A job that notes nothing new for this long has failed.
const SILENCE: Duration = Duration::from_secs(120);
pub const SECOND: i64 = 1_000_000;

/// Times are in microseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Line {
    pub at: i64,
    pub pid: u32,
    pub event: Event,
}

#[derive(Clone, Copy, Serialize, Deserialize, PartialEq)]
pub enum Event {
    /// An instance has counted its first records.
    Running,
    /// A task has counted its share of the lap that ends before the record `end`.
    Lap { end: u64, task: usize, tasks: usize, checksum: i64 },
    /// A checkpoint is committed: the time since its snapshot, and the longest wait for a tuple since
    /// the commit before.
    Committed { took_micros: i64, pause_micros: i64 },
    /// A task is about to cause a rollback.
    Failing,
    /// An instance has closed, and had its last tuple at this time.
    Closed { last_tuple: i64 },
}

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

pub fn seconds(micros: i64) -> f64 {
    micros as f64 / SECOND as f64
}

pub fn append(event_log: &Path, event: Event) -> io::Result<()> {
    let line = serde_json::to_string(&Line { at: now(), pid: std::process::id(), event })? + "\n";
    File::options().append(true).open(event_log)?.write_all(line.as_bytes())
}

/// A lap that every task has finished.
#[derive(Clone, Copy)]
pub struct Lap {
    pub at: i64,
    pub end: u64,
    checksum: i64,
}

/// The events of one job so far.
pub struct Events {
    job: Job,
    file: File,
    /// The start of a line that is not whole yet.
    rest: String,
    pub lines: Vec<Line>,
    /// The checksum of each task, by a lap's end and the number of tasks.
    unfinished: BTreeMap<(u64, usize), BTreeMap<usize, i64>>,
    laps: Vec<Lap>,
}

impl Events {
    /// Makes the job's folder and its empty log.
    pub fn create(job: &Job) -> Result<Self> {
        std::fs::create_dir_all(&job.dir)?;
        File::create(job.event_log())?;
        Ok(Self {
            job: job.clone(),
            file: File::open(job.event_log())?,
            rest: String::new(),
            lines: Vec::new(),
            unfinished: BTreeMap::new(),
            laps: Vec::new(),
        })
    }

    fn read(&mut self) -> Result<()> {
        self.file.read_to_string(&mut self.rest)?;
        let whole = self.rest.rfind('\n').map_or(0, |at| at + 1);
        for line in self.rest.drain(..whole).as_str().lines() {
            let line: Line = serde_json::from_str(line)?;
            let Event::Lap { end, task, tasks, checksum } = line.event else {
                self.lines.push(line);
                continue;
            };
            let shares = self.unfinished.entry((end, tasks)).or_default();
            shares.insert(task, checksum);
            if shares.len() == tasks {
                let checksum = shares.values().copied().fold(0, i64::wrapping_add);
                self.laps.push(Lap { at: line.at, end, checksum });
                self.unfinished.remove(&(end, tasks));
            }
        }
        Ok(())
    }

    fn wait<T>(&mut self, what: &str, probe: impl Fn(&Self) -> Option<T>) -> Result<T> {
        let progress = |events: &Self| events.laps.iter().map(|lap| lap.end).max();
        let mut moved = (now(), progress(self));
        loop {
            self.read()?;
            if let Some(found) = probe(self) {
                return Ok(found);
            }
            if progress(self) != moved.1 {
                moved = (now(), progress(self));
            }
            ensure!(now() - moved.0 < SILENCE.as_micros() as i64, "gave up waiting until {what}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The first event after `time` that is `wanted`.
    pub fn next(&mut self, what: &str, time: i64, wanted: fn(&Event) -> bool) -> Result<Line> {
        self.wait(what, |events| {
            events.lines.iter().find(|line| line.at > time && wanted(&line.event)).copied()
        })
    }

    pub fn running_after(&mut self, time: i64) -> Result<Line> {
        self.next("tuples flow", time, |event| *event == Event::Running)
    }

    pub fn commit_after(&mut self, time: i64) -> Result<Line> {
        self.next("a checkpoint commits", time, |event| matches!(event, Event::Committed { .. }))
    }

    /// The first lap that ends after `time`, and after every key has had a record.
    pub fn lap_after(&mut self, time: i64) -> Result<Lap> {
        self.wait("a lap ends", |events| {
            events.laps.iter().find(|lap| lap.at > time && lap.end >= events.job.keys).copied()
        })
    }

    /// Waits until a checkpoint holds every key.
    pub fn filled(&mut self) -> Result<Line> {
        let full = self.lap_after(0)?;
        let begun_earlier = self.commit_after(full.at)?;
        self.commit_after(begun_earlier.at)
    }

    /// Fails if a task has started again, which would spoil a figure.
    pub fn ensure_undisturbed(&self) -> Result<()> {
        let starts = self.lines.iter().filter(|line| line.event == Event::Running).count();
        ensure!(starts == self.job.parallelism as usize, "a task was started again");
        Ok(())
    }

    /// Fails unless every lap so far has the checksum that the model gives.
    pub fn verify(&self) -> Result<()> {
        let mut laps = self.laps.clone();
        laps.sort_by_key(|lap| lap.end);
        ensure!(laps.last().is_some_and(|lap| lap.end > self.job.keys), "no key was counted twice");
        let mut model = Model::new(self.job.keys, self.job.padding);
        for repeats in laps.chunk_by(|one, next| one.end == next.end) {
            let end = repeats[0].end;
            let expected = model.checksum(end - self.job.lap..end) as i64;
            let is_right = repeats.iter().all(|lap| lap.checksum == expected);
            ensure!(is_right, "the counts are wrong in the lap before record {end}");
        }
        Ok(())
    }
}
