//! A disk in memory, which takes time, and can lose its power between any two of its steps.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{self, Excluded, Included};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sled::IVec;

use crate::disk::{Batch, Disk, Scan};

type Tree = BTreeMap<Vec<u8>, IVec>;

/// What a disk holds while it has no power.
#[derive(Clone, Default)]
pub struct Image {
    pub tree: Tree,
    pub seal: Vec<u8>,
}

/// A disk from one start of its host until its power is cut. After that every write fails.
pub struct MemoryDisk(Mutex<State>);

struct State {
    durable: Image,
    /// The durable tree with the unsynced batches applied. Reads see this one.
    current: Tree,
    unsynced: Vec<Batch>,
    /// How many more writes and syncs succeed before the power is cut.
    steps_left: u64,
    has_power: bool,
    max_latency_ms: u64,
}

impl MemoryDisk {
    pub fn new(image: Image) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            current: image.tree.clone(),
            durable: image,
            unsynced: Vec::new(),
            steps_left: u64::MAX,
            has_power: true,
            max_latency_ms: 4,
        })))
    }

    pub fn has_power(&self) -> bool {
        self.0.lock().has_power
    }

    pub fn cut_power_after(&self, steps: u64) {
        self.0.lock().steps_left = steps;
    }

    pub fn set_max_latency_ms(&self, millis: u64) {
        self.0.lock().max_latency_ms = millis;
    }

    /// What the last sync left on the disk.
    pub fn synced_image(&self) -> Image {
        self.0.lock().durable.clone()
    }

    pub fn synced_seal(&self) -> Vec<u8> {
        self.0.lock().durable.seal.clone()
    }

    /// Cuts the power. Returns what is left, and how many unsynced batches were lost.
    pub fn cut_power(&self) -> (Image, usize) {
        let mut state = self.0.lock();
        state.has_power = false;
        let mut image = state.durable.clone();
        let kept = if fastrand::bool() { 0 } else { fastrand::usize(..=state.unsynced.len()) };
        state.unsynced[..kept].iter().for_each(|batch| apply(&mut image.tree, batch));
        (image, state.unsynced.len() - kept)
    }
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.has_power &= self.steps_left > 0;
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.has_power { Ok(()) } else { Err(io::Error::other("the power is cut")) }
    }
}

fn apply(tree: &mut Tree, batch: &Batch) {
    for (key, value) in batch {
        match value {
            Some(value) => tree.insert(key.to_vec(), value.clone()),
            None => tree.remove(&**key),
        };
    }
}

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> io::Result<Option<IVec>> {
        Ok(self.0.lock().current.get(key).cloned())
    }

    fn scan(&self, from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Scan {
        // sled takes a range that ends before it starts as empty, where `BTreeMap` panics.
        if let (Included(start) | Excluded(start), Included(end) | Excluded(end)) = (&from, &to)
            && start > end
        {
            return Box::new(std::iter::empty());
        }
        let state = self.0.lock();
        let items = state.current.range((from, to));
        let items = items.map(|(key, value)| Ok((IVec::from(&key[..]), value.clone())));
        Box::new(Vec::from_iter(items).into_iter())
    }

    fn write(&self, batch: Batch) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        apply(&mut state.current, &batch);
        state.unsynced.push(batch);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.step()?;
        state.unsynced.drain(..).for_each(|batch| apply(&mut state.durable.tree, &batch));
        Ok(())
    }

    fn replace_seal(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        state.durable.seal = bytes.to_vec();
        Ok(())
    }

    fn overwrite_seal(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock();
        let had_power = state.has_power;
        let outcome = state.step();
        let written = match outcome {
            Ok(()) => bytes.len(),
            // A slot is mostly padding, so only a tear near its start changes anything.
            Err(_) if had_power => fastrand::usize(..64),
            Err(_) => 0,
        };
        state.durable.seal[offset..][..written].copy_from_slice(&bytes[..written]);
        outcome
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        let latency = Duration::from_millis(fastrand::u64(..=self.0.lock().max_latency_ms));
        super::spawn(async move {
            tokio::time::sleep(latency).await;
            work();
        });
    }
}
