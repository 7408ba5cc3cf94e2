//! The time that an executor's threads and children have spent on a core, and waiting for one.
//!
//! It is read from Linux's `schedstat` files by whoever reports, so the executor pays nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

/// The most threads that one executor's meter follows. Threads past this are not counted.
const MAX_THREADS: usize = 256;

#[derive(Default)]
pub(crate) struct CpuMeter {
    /// The new sources. They are kept apart from the readings, so that joining never waits for a
    /// file.
    joined: Mutex<Vec<Source>>,
    readings: Mutex<Readings>,
    own_thread: OnceLock<OwnThread>,
}

/// The executor's own thread, whose time it shares with the rest of its chain.
struct OwnThread {
    path: PathBuf,
    turns: Arc<Turns>,
    /// The executor's place in the chain.
    place: usize,
}

/// The nanoseconds for which each executor of a chain has had their thread.
pub(crate) struct Turns(Box<[AtomicU64]>);

impl Turns {
    pub fn new(executors: usize) -> Self {
        Self((0..executors).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn add(&self, place: usize, time: Duration) {
        self.0[place].fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

impl OwnThread {
    /// The executor's share of the turns since the `earlier` reading, which it replaces.
    fn share_since(&self, earlier: &mut Vec<u64>) -> f64 {
        earlier.resize(self.turns.0.len(), 0);
        let gain = |(turns, earlier): (&AtomicU64, &mut u64)| {
            let now = turns.load(Relaxed);
            (now - std::mem::replace(earlier, now)) as f64
        };
        let gains = Vec::from_iter(self.turns.0.iter().zip(earlier).map(gain));
        match gains.iter().sum::<f64>() {
            0.0 => 1.0 / gains.len() as f64,
            all => gains[self.place] / all,
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Thread(PathBuf),
    /// A process, with all its threads and descendants.
    Process(u32),
}

#[derive(Default)]
struct Readings {
    sources: BTreeSet<Source>,
    /// The last reading of each thread. Only gains are added up, so the total holds when a thread
    /// ends.
    last: BTreeMap<PathBuf, [u64; 2]>,
    last_turns: Vec<u64>,
    total_nanos: [u64; 2],
}

impl CpuMeter {
    pub fn add_this_thread(&self) {
        if let Ok(thread) = fs::read_link("/proc/thread-self") {
            self.add_thread(&thread);
        }
    }

    /// Adds the share of this thread that the executor at `place` in its chain takes.
    pub fn share_this_thread(&self, turns: Arc<Turns>, place: usize) {
        if let Ok(thread) = fs::read_link("/proc/thread-self") {
            let path = Path::new("/proc").join(&thread);
            self.own_thread.get_or_init(|| OwnThread { path, turns, place });
            self.add_thread(&thread);
        }
    }

    /// Adds a thread of any process, by its path under `/proc`.
    pub fn add_thread(&self, thread: &Path) {
        self.add(Source::Thread(Path::new("/proc").join(thread)));
    }

    pub fn add_process(&self, pid: u32) {
        self.add(Source::Process(pid));
    }

    fn add(&self, source: Source) {
        let mut joined = self.joined.lock();
        if joined.len() < MAX_THREADS {
            joined.push(source);
        }
    }

    /// Microseconds on a core, and waiting for one.
    pub fn read(&self) -> [u64; 2] {
        let joined = std::mem::take(&mut *self.joined.lock());
        let Readings { sources, last, last_turns, total_nanos } = &mut *self.readings.lock();
        sources.extend(joined);
        let mut threads = Vec::new();
        sources.retain(|source| match source {
            Source::Thread(thread) => {
                threads.push(thread.clone());
                thread.exists()
            }
            Source::Process(pid) => add_family(*pid, &mut threads),
        });
        let earlier = std::mem::take(last);
        last.extend(threads.into_iter().filter_map(|it| Some((it.clone(), schedstat(&it)?))));
        for (thread, now) in &*last {
            let before = earlier.get(thread).copied().unwrap_or_default();
            let own = self.own_thread.get().filter(|own| own.path == *thread);
            let share = own.map_or(1.0, |own| own.share_since(last_turns));
            for (at, total) in total_nanos.iter_mut().enumerate() {
                *total += (now[at].saturating_sub(before[at]) as f64 * share) as u64;
            }
        }
        total_nanos.map(|nanos| nanos / 1000)
    }
}

/// Returns whether the process is still there.
fn add_family(pid: u32, threads: &mut Vec<PathBuf>) -> bool {
    let Ok(own) = fs::read_dir(format!("/proc/{pid}/task")) else { return false };
    for thread in own.flatten().map(|entry| entry.path()) {
        if threads.len() >= MAX_THREADS {
            break;
        }
        let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
        threads.push(thread);
        for child in children.split_whitespace().filter_map(|pid| pid.parse().ok()) {
            add_family(child, threads);
        }
    }
    true
}

fn schedstat(thread: &Path) -> Option<[u64; 2]> {
    let text = fs::read_to_string(thread.join("schedstat")).ok()?;
    let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}
