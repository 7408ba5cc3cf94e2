//! For random rotations, each line comes once.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::file_identity::Folder;
use super::*;

const SEEDS: u64 = 30;
const STEPS: usize = 40;
const LOGS: [&str; 2] = ["a.log", "b.log"];

/// Writes numbered lines to logs, and does to the files what people and their tools do.
struct World {
    folder: Folder,
    random: Rng,
    written: Vec<String>,
    read: Vec<String>,
    /// The files that logs have been rotated to.
    archives: Vec<String>,
    /// How many of the lines in `read` the last checkpoint covers.
    committed: usize,
    /// The logs whose present file the last checkpoint knows.
    known: Vec<&'static str>,
    names: u32,
    /// What has been done, for a failure to show.
    story: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut folder = Folder::new("*.log*", json!({ "follow": seed.is_multiple_of(2) }));
        let mut random = Rng::with_seed(seed);
        folder.tasks = random.u32(1..=4);
        Self {
            folder,
            random,
            written: Vec::new(),
            read: Vec::new(),
            archives: Vec::new(),
            committed: 0,
            known: Vec::new(),
            names: 0,
            story: Vec::new(),
        }
    }

    fn follows(&self) -> bool {
        self.folder.options["follow"] == true
    }

    fn lines(&mut self) -> String {
        let first = self.written.len();
        let count = self.random.choice([2, 3, 7, 150]).unwrap();
        self.written.extend((first..first + count).map(|n| format!("line number {n}")));
        self.written[first..].iter().map(|line| format!("{line}\n")).collect()
    }

    fn new_name(&mut self, log: &str) -> String {
        self.names += 1;
        let n = self.names;
        match self.random.u8(0..4) {
            0 => format!("{log}.{n}"),
            1 => format!("{log}-2026{n:04}"),
            2 => format!("{}-2026-{n}.log", &log[..1]),
            _ => format!("other{n}.log"),
        }
    }

    /// Every file of a log starts with the same line.
    fn start_file(&mut self, log: &'static str) {
        self.known.retain(|known| *known != log);
        let text = format!("started\n{}", self.lines());
        self.written.push("started".into());
        self.folder.write(log, text);
    }

    fn step(&mut self) {
        let log = self.random.choice(LOGS).unwrap();
        let name = self.new_name(log);
        let archive = self.random.choice(0..self.archives.len());
        let deed = match (self.random.u8(0..12), archive) {
            (0, _) => {
                self.folder.rename(log, &name);
                self.archives.push(name.clone());
                self.start_file(log);
                "rename"
            }
            (1, _) => {
                self.folder.copy(log, &name);
                self.archives.push(name.clone());
                self.start_file(log);
                "copy and truncate"
            }
            (2, Some(at)) if !self.archives[at].ends_with(".gz") => {
                let plain = std::mem::replace(&mut self.archives[at], format!("{name}.gz"));
                let text = fs::read_to_string(self.folder.path(&plain)).unwrap();
                self.folder.write(&self.archives[at], gzip(&text));
                self.folder.remove(&plain);
                "pack an archive"
            }
            (3, Some(at)) if !self.archives[at].ends_with(".gz") => {
                self.folder.rename(&std::mem::replace(&mut self.archives[at], name.clone()), &name);
                "rename an archive"
            }
            (4, _) => {
                let link = self.folder.path(&format!("link-to-{log}"));
                let _ = fs::remove_file(&link);
                std::os::unix::fs::symlink(log, link).unwrap();
                "link"
            }
            (5, _) => {
                // It is never written through, and goes before the log is next changed.
                fs::hard_link(self.folder.path(log), self.folder.path(&name)).unwrap();
                self.run();
                self.folder.remove(&name);
                "link for a run"
            }
            (6, _) => {
                let text = fs::read_to_string(self.folder.path(log)).unwrap() + &self.lines();
                self.folder.replace(log, text);
                "replace with more"
            }
            // Two files that are first seen together are both read, whatever they hold.
            (7, _) if self.known.contains(&log) => {
                self.folder.copy(log, &name);
                self.run();
                "copy"
            }
            (8, _) if self.follows() => {
                let text = self.lines();
                let (start, rest) = text.split_at(self.random.usize(..text.len()));
                self.folder.append(log, start);
                self.run();
                self.folder.append(log, rest);
                "write in two parts"
            }
            _ => {
                let text = self.lines();
                self.folder.append(log, text);
                "append"
            }
        };
        self.story.push(format!("{deed}: {log}, {name}, {archive:?}, {}", self.written.len()));
        if self.random.bool() {
            self.run();
        }
    }

    /// Reads for a while, and may then roll back, or stop to go on with another number of tasks.
    fn run(&mut self) {
        let millis = self.random.choice([0, 60, 300, 1000, 5000]).unwrap();
        self.run_for(millis);
        if self.random.u8(0..8) == 0 {
            self.folder.harness().roll_back();
            self.read.truncate(self.committed);
            self.story.push("roll back".into());
            self.run_for(3000);
        }
        if !self.follows() || self.random.u8(0..3) == 0 {
            self.committed = self.read.len();
            if self.committed == self.written.len() {
                self.known = LOGS.into();
            }
            self.folder.tasks = self.random.u32(1..=4);
            self.folder.stop();
            self.story.push("stop".into());
        }
    }

    fn run_for(&mut self, millis: u64) {
        // A run of finite files goes on to their end.
        let millis = if self.follows() { millis } else { 2000 };
        self.read.extend(self.folder.read_for(Duration::from_millis(millis)));
        self.story.push(format!("run for {millis} ms: {} read", self.read.len()));
        assert_eq!(self.folder.rejects, [""; 0], "{:#?}", self.story);
        assert_eq!(self.folder.harness().errors("in"), [""; 0], "{:#?}", self.story);
    }
}

#[test]
fn each_line_comes_once_through_random_rotations_restarts_and_rescales() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        LOGS.into_iter().for_each(|log| world.start_file(log));
        (0..STEPS).for_each(|_| world.step());
        world.run_for(10_000);
        let mut balance = std::collections::BTreeMap::<&str, i32>::new();
        world.read.iter().for_each(|line| *balance.entry(line).or_default() += 1);
        world.written.iter().for_each(|line| *balance.entry(line).or_default() -= 1);
        balance.retain(|_, surplus| *surplus != 0);
        assert!(balance.is_empty(), "seed {seed}: {balance:?} after {:#?}", world.story);
    }
}
