//! A Rust program's half of the protocol: its tasks' counters, and the side thread that reads
//! `control` and writes their sum. The timely program includes this file too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use crate::protocol::{Progress, Source};

const PERIOD: Duration = Duration::from_millis(20);
/// A latency is rounded down to this many leading bits, which is by at most 1/32.
const LATENCY_BITS: u32 = 6;

static DIR: OnceLock<PathBuf> = OnceLock::new();
static CONTROL: AtomicU8 = AtomicU8::new(b'p');
static TALLIES: Mutex<Vec<&'static Tally>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Pause,
    Run,
    Stop,
}

#[inline]
pub fn control() -> Control {
    match CONTROL.load(Relaxed) {
        b'r' => Control::Run,
        b's' => Control::Stop,
        _ => Control::Pause,
    }
}

/// A counter that only one thread adds to, so that adding costs no more than with a plain integer.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One task's counters, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct Tally {
    pub emitted: Counter,
    pub acked: Counter,
    pub failed: Counter,
    pub done: Counter,
    pub checksum: Counter,
    /// A source's index, the number of sources, and whether they hear acks.
    source: Option<(u64, u64, bool)>,
    latency: OnceLock<Box<[Counter]>>,
}

impl Tally {
    pub fn of_stage() -> &'static Self {
        Self::default().register()
    }

    pub fn of_source(index: u64, of: u64, acks: bool) -> &'static Self {
        Self { source: Some((index, of, acks)), ..Self::default() }.register()
    }

    pub fn record_latency(&self, latency: Duration) {
        let new = || (0..u64::BITS << LATENCY_BITS).map(|_| Counter::default()).collect();
        let micros = latency.as_micros() as u64;
        let shift = (u64::BITS - micros.leading_zeros()).saturating_sub(LATENCY_BITS);
        let bucket = (u64::from(shift) << LATENCY_BITS) + (micros >> shift);
        self.latency.get_or_init(new)[bucket as usize].add(1);
    }

    fn register(self) -> &'static Self {
        let tally = Box::leak(Box::new(self));
        let mut all = TALLIES.lock().expect("no panics");
        if all.is_empty() {
            std::thread::spawn(|| {
                loop {
                    publish();
                    std::thread::sleep(PERIOD);
                }
            });
        }
        all.push(tally);
        tally
    }
}

/// Names the job's folder. The side thread starts with the first tally.
pub fn report_to(dir: &Path) {
    DIR.get_or_init(|| dir.into());
}

/// Reads `control` and writes the progress. The side thread calls it, and a program once more
/// before it exits.
pub fn publish() {
    let tallies = TALLIES.lock().expect("no panics");
    let Some(dir) = DIR.get().filter(|_| !tallies.is_empty()) else { return };
    if let Ok(&[first, ..]) = std::fs::read(dir.join("control")).as_deref() {
        CONTROL.store(first, Relaxed);
    }
    let progress = sum(&tallies);
    let new = dir.join(format!("progress/{}.new", progress.pid));
    let json = serde_json::to_vec(&progress).expect("it is all numbers");
    // If this fails, the harness sees no progress and says so.
    let _ =
        std::fs::write(&new, json).and_then(|()| std::fs::rename(&new, new.with_extension("json")));
}

fn sum(tallies: &[&Tally]) -> Progress {
    let micros = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
    let mut sum = Progress { pid: std::process::id(), micros, ..Progress::default() };
    let mut latency = BTreeMap::new();
    for tally in tallies {
        sum.done += tally.done.get();
        sum.failed += tally.failed.get();
        sum.checksum = sum.checksum.wrapping_add(tally.checksum.get() as i64);
        if let Some((index, of, acks)) = tally.source {
            sum.sources.push(Source { index, of, emitted: tally.emitted.get() });
            sum.acked = acks.then(|| sum.acked.unwrap_or(0) + tally.acked.get());
        }
        let buckets = tally.latency.get().filter(|_| control() != Control::Run);
        for (bucket, count) in (0..).zip(buckets.into_iter().flatten()).filter(|it| it.1.get() > 0)
        {
            let micros: u64 = (bucket % (1 << LATENCY_BITS)) << (bucket >> LATENCY_BITS);
            *latency.entry(micros).or_default() += count.get();
        }
    }
    Progress { latency: latency.into_iter().collect(), ..sum }
}
