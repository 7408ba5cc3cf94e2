//! What all parts of a run share: its clock, its random numbers, its trace and its count of faults.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use super::faults::Fault;

pub struct Trace {
    start: Instant,
    is_shown: bool,
    inner: Mutex<Inner>,
}

struct Inner {
    random: Rng,
    hasher: DefaultHasher,
    /// The faults that strike at their next chance.
    armed: BTreeSet<Fault>,
    faults: BTreeMap<Fault, u64>,
}

impl Trace {
    pub fn new(seed: u64, is_shown: bool) -> Self {
        let inner = Inner {
            random: Rng::with_seed(seed),
            hasher: DefaultHasher::new(),
            armed: BTreeSet::new(),
            faults: BTreeMap::new(),
        };
        Self { start: Instant::now(), is_shown, inner: Mutex::new(inner) }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn instant_of(&self, time: Duration) -> Instant {
        self.start + time
    }

    pub fn random(&self) -> MappedMutexGuard<'_, Rng> {
        MutexGuard::map(self.inner.lock(), |inner| &mut inner.random)
    }

    /// A time in this range of milliseconds. Short times are far likelier than long ones.
    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        let mut random = self.random();
        let most = (range.end() - range.start()) >> random.u32(..6);
        Duration::from_millis(range.start() + random.u64(..=most))
    }

    pub fn note(&self, event: impl Display) {
        let event = event.to_string();
        if self.is_shown {
            println!("{:8.3} {event}", self.now().as_secs_f64());
        }
        self.hash(event);
    }

    /// Adds to the trace's hash what is too bulky to show.
    pub fn hash(&self, value: impl Hash) {
        (self.now(), value).hash(&mut self.inner.lock().hasher);
    }

    /// Counts a fault that has struck.
    pub fn count(&self, fault: Fault, victim: impl Display) {
        self.note(format_args!("FAULT {fault:?}: {victim}"));
        *self.inner.lock().faults.entry(fault).or_default() += 1;
    }

    pub fn arm(&self, fault: Fault) {
        self.inner.lock().armed.insert(fault);
    }

    pub fn disarm_all(&self) {
        self.inner.lock().armed.clear();
    }

    /// Whether a fault is armed, in which case it strikes now.
    pub fn strikes(&self, fault: Fault, victim: impl Display) -> bool {
        let is_armed = self.inner.lock().armed.remove(&fault);
        if is_armed {
            self.count(fault, victim);
        }
        is_armed
    }

    pub fn faults(&self) -> BTreeMap<Fault, u64> {
        self.inner.lock().faults.clone()
    }

    pub fn finish(&self) -> u64 {
        self.inner.lock().hasher.finish()
    }
}
