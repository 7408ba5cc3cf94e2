//! The memory that one worker's state may take, and who has to give some back.
//!
//! Segments take what they need for their indexes, and for filters while there is room. The caches of
//! the tasks share the rest. One task may use it all, until the others want their equal shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How far the large values of all tasks together may go beyond the limit.
const SLACK: usize = 16 << 20;

pub(crate) struct Memory {
    limit: usize,
    /// The bytes that segments take, and those that caches take.
    charged: AtomicUsize,
    cached: AtomicUsize,
    caches: AtomicUsize,
}

/// How much a filter would help.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Low,
    High,
}

/// Memory that a segment takes for as long as this lives.
pub(crate) struct Charge {
    memory: Arc<Memory>,
    bytes: usize,
}

/// One task's part in the memory for caches.
pub(super) struct Share {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, charged: 0.into(), cached: 0.into(), caches: 0.into() })
    }

    pub fn used(&self) -> usize {
        self.charged.load(Relaxed) + self.cached.load(Relaxed)
    }

    pub(super) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.charged.fetch_add(bytes, Relaxed);
        Charge { memory: self.clone(), bytes }
    }

    pub(super) fn has_room_for_filter(&self, need: Need) -> bool {
        let quarters = match need {
            Need::Low => 1,
            Need::High => 3,
        };
        self.charged.load(Relaxed) < self.limit / 4 * quarters
    }

    pub(super) fn share(self: &Arc<Self>) -> Share {
        self.caches.fetch_add(1, Relaxed);
        Share { memory: self.clone(), bytes: 0 }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.charged.fetch_sub(self.bytes, Relaxed);
    }
}

impl Share {
    /// Says what the task's caches take now. Returns whether that is too much.
    pub fn report(&mut self, bytes: usize) -> bool {
        let Memory { limit, charged, cached, caches } = &*self.memory;
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        let total = cached.fetch_add(growth, Relaxed).wrapping_add(growth);
        let room = limit.saturating_sub(charged.load(Relaxed)).max(limit / 4);
        total > room && bytes > room / caches.load(Relaxed)
    }

    /// How far the task's large values may go beyond the limit.
    pub fn slack(&self) -> usize {
        SLACK / self.memory.caches.load(Relaxed)
    }

    /// What the task last reported.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How far a cache may grow before it reports again.
    pub fn step(&self) -> usize {
        (self.memory.limit / 64).min(64 << 10)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.memory.cached.fetch_sub(self.bytes, Relaxed);
        self.memory.caches.fetch_sub(1, Relaxed);
    }
}

#[test]
fn a_task_gives_memory_back_once_all_is_taken_and_it_has_over_its_share() {
    let memory = Memory::new(1000);
    let mut large = memory.share();
    let mut small = memory.share();
    assert!(!large.report(900));
    assert!(!small.report(200));
    assert!(large.report(900));
    assert!(!large.report(700));
    let _index = memory.charge(200);
    assert!(large.report(700));
}
