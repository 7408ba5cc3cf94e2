//! Taps: samples of a component's tuples, for whoever has lately asked for them.
//!
//! Each executor has an allowance of samples that grows with time. While it has none, it does not
//! look at tuples at all; while it has some, it takes the next ones, so a rare tuple is not missed.
//! A full catch drops, and every tuple that is not taken is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::layout::TaskId;
use storm_topology::tap::{Catch, Direction, LEASE_MS, MAX_PER_SEC, MAX_TAPS, Tap, TappedTuple};

use super::excerpt::Excerpt;
use crate::engine::plan::{ExecutorId, OPAQUE, PARTIALS, Plan, Stream};
use crate::engine::transport::batch::Batch;
use crate::engine::worker_shared::WorkerShared;
use crate::{Timestamp, ValueRef};

/// What a tap holds until the worker next sends it on.
const MAX_CAUGHT_TUPLES: usize = MAX_PER_SEC as usize;
const MAX_CAUGHT_BYTES: usize = 1 << 20;
/// However low the rate, an executor takes this many in a row after a quiet time.
const MIN_BURST: f64 = 4.0;
/// Decoding this much of a list or a map uses up the allowance of one more sample.
const BYTES_PER_SAMPLE: f64 = 4096.0;
/// On a fast stream up to this many emits pass first, or each sample would be a call's first one.
const MAX_SKIP: u32 = 32;

/// A worker's taps.
#[derive(Default)]
pub(crate) struct Taps {
    /// A number that rises when a tap is opened or closed.
    version: AtomicU64,
    open: Mutex<Vec<Arc<OpenTap>>>,
}

struct OpenTap {
    id: u64,
    tap: Tap,
    /// When the lease ends, by the worker's clock.
    until_ms: AtomicU64,
    /// The tuples that the tap has caught, and their size.
    caught: Mutex<(Vec<TappedTuple>, usize)>,
    dropped: AtomicU64,
}

impl OpenTap {
    fn is_leased(&self, now: Duration) -> bool {
        now.as_millis() < self.until_ms.load(Relaxed).into()
    }
}

impl Taps {
    /// Opens a tap, or keeps it open. At the limit, the one that would end first makes way.
    pub fn lease(&self, id: u64, tap: Tap, for_ms: u64, now: Duration) {
        let until_ms = now.as_millis() as u64 + for_ms.min(LEASE_MS);
        let mut open = self.open.lock();
        if let Some(known) = open.iter().find(|known| known.id == id) {
            return known.until_ms.store(until_ms, Relaxed);
        }
        open.sort_by_cached_key(|it| std::cmp::Reverse(it.until_ms.load(Relaxed)));
        open.truncate(MAX_TAPS - 1);
        let until_ms = until_ms.into();
        let new = OpenTap { id, tap, until_ms, caught: Mutex::default(), dropped: 0.into() };
        open.push(Arc::new(new));
        self.version.fetch_add(1, Relaxed);
    }

    /// Takes what each has caught, and closes those whose lease has ended.
    pub fn collect(&self, now: Duration) -> Vec<(u64, Catch)> {
        let mut open = self.open.lock();
        if open.extract_if(.., |it| !it.is_leased(now)).count() > 0 {
            self.version.fetch_add(1, Relaxed);
        }
        let catches = open.iter().map(|it| {
            let (tuples, _) = std::mem::take(&mut *it.caught.lock());
            (it.id, Catch { tuples, dropped: it.dropped.swap(0, Relaxed) })
        });
        catches.filter(|(_, catch)| *catch != Catch::default()).collect()
    }
}

/// One executor's share in the taps on its component.
#[derive(Default)]
pub(crate) struct Probes {
    version: u64,
    probes: Vec<Probe>,
}

struct Probe {
    open: Arc<OpenTap>,
    /// The ids of the streams that it watches.
    streams: Vec<u32>,
    per_sec: f64,
    /// How many samples it may take, as of `topped_up`.
    allowance: f64,
    topped_up: Duration,
    skip: u32,
    /// How many emits have been taken or counted as dropped.
    accounted: Option<u64>,
    /// How many opaque inputs it has taken from the batches that a twin is working on.
    shown: u64,
    random: fastrand::Rng,
}

impl Probes {
    /// Whether there is anything for [`Probes::follow`] to do.
    #[inline]
    pub fn are_due(&self, taps: &Taps) -> bool {
        !self.probes.is_empty() || self.version != taps.version.load(Relaxed)
    }

    /// Call it at the start of a step. `emitted` gives a stream's count of emits.
    pub fn follow(
        &mut self,
        shared: &WorkerShared,
        me: ExecutorId,
        now: Duration,
        emitted: impl Fn(u32) -> u64,
    ) {
        let version = shared.taps.version.load(Relaxed);
        if std::mem::replace(&mut self.version, version) != version {
            let open = shared.taps.open.lock().clone();
            self.probes.retain(|probe| open.iter().any(|it| Arc::ptr_eq(it, &probe.open)));
            for open in open {
                let is_new = !self.probes.iter().any(|probe| Arc::ptr_eq(&open, &probe.open));
                if is_new && open.tap.component == shared.plan.component_of(me).spec.id {
                    self.probes.push(Probe::new(open, shared, me));
                }
            }
        }
        for probe in &mut self.probes {
            probe.top_up(now);
            if probe.open.tap.direction == Direction::Out {
                let passed = probe.streams.iter().map(|&id| emitted(id)).sum();
                let accounted = probe.accounted.replace(passed).unwrap_or(passed);
                probe.count_dropped(passed.saturating_sub(accounted));
            }
        }
    }

    /// Whether the next emit on this stream should be offered.
    pub fn want(&self, stream: u32) -> bool {
        self.probes.iter().any(|probe| probe.wants(stream))
    }

    pub fn offer_emit(&mut self, from: TaskId, stream: &Stream, values: &[ValueRef<'_>]) {
        for probe in self.probes.iter_mut().filter(|probe| probe.wants(stream.id)) {
            if probe.skip > 0 {
                probe.skip -= 1;
                continue;
            }
            probe.take(from, stream, values.iter().copied());
            probe.accounted = probe.accounted.map(|accounted| accounted + 1);
            if probe.allowance < 1.0 {
                probe.skip = probe.random.u32(..MAX_SKIP);
            }
        }
    }

    /// How many tuples a twin should show in this direction, since the engine cannot read them.
    pub fn appetite(&self, direction: Direction) -> u32 {
        let hungry = self.probes.iter().filter(|it| it.allowance >= 1.0);
        let probes = hungry.filter(|it| it.open.tap.direction == direction);
        probes.map(|probe| probe.allowance as u32 + probe.skip).max().unwrap_or_default()
    }

    /// Offers the values of an opaque input, which a twin has shown.
    pub fn offer_input(&mut self, to: TaskId, stream: &Stream, values: &[ValueRef<'_>]) {
        for probe in self.probes.iter_mut().filter(|it| it.open.tap.direction == Direction::In) {
            if probe.allowance >= 1.0 && probe.streams.contains(&stream.id) {
                probe.take(to, stream, values.iter().copied());
                probe.shown += 1;
            }
        }
    }

    /// Counts the opaque tuples that were not taken, of a batch that a twin has finished.
    pub fn count_unshown(&mut self, batch: &Batch) {
        for probe in self.probes.iter_mut().filter(|it| it.open.tap.direction == Direction::In) {
            let watched =
                batch.runs.iter().filter(|run| probe.streams.contains(&(run.stream ^ OPAQUE)));
            let passed: u64 = watched.map(|run| u64::from(run.tuples)).sum();
            let shown = std::mem::take(&mut probe.shown);
            probe.count_dropped(passed.saturating_sub(shown));
        }
    }

    /// Shows each probe of inputs a batch that has just come.
    #[inline]
    pub fn offer_batch(&mut self, plan: &Plan, batch: &Batch) {
        for probe in self.probes.iter_mut().filter(|it| it.open.tap.direction == Direction::In) {
            probe.sample(plan, batch);
        }
    }
}

impl Probe {
    fn new(open: Arc<OpenTap>, shared: &WorkerShared, me: ExecutorId) -> Self {
        let plan = &shared.plan;
        let Tap { component, direction, stream, per_sec } = &open.tap;
        let mut streams = match direction {
            Direction::In => plan.component_of(me).inputs.clone(),
            Direction::Out => plan.streams_of(component).map(|stream| stream.id).collect(),
        };
        streams.retain(|&id| stream.as_ref().is_none_or(|name| *name == plan.stream(id).name));
        let index = plan.executors[me.index()].component;
        let executors = plan.executors.iter().filter(|it| it.component == index).count();
        Self {
            streams,
            per_sec: f64::from((*per_sec).min(MAX_PER_SEC)) / executors as f64,
            allowance: f64::MAX,
            topped_up: Duration::ZERO,
            skip: 0,
            accounted: None,
            shown: 0,
            random: fastrand::Rng::with_seed(shared.tuning.seed_for(me)),
            open,
        }
    }

    fn top_up(&mut self, now: Duration) {
        let gap = now.saturating_sub(std::mem::replace(&mut self.topped_up, now));
        // The lease ends here too, for a worker that has lost its supervisor.
        let most = if self.open.is_leased(now) { self.per_sec.max(MIN_BURST) } else { 0.0 };
        self.allowance = (self.allowance + gap.as_secs_f64() * self.per_sec).min(most);
        // So much is left over only once the stream has slowed down.
        if self.allowance >= most / 2.0 {
            self.skip = 0;
        }
    }

    fn wants(&self, stream: u32) -> bool {
        self.allowance >= 1.0
            && self.open.tap.direction == Direction::Out
            && self.streams.contains(&stream)
    }

    /// Takes as many of a batch's tuples as it may, evenly spaced from a random start.
    fn sample(&mut self, plan: &Plan, batch: &Batch) {
        let mut matching = 0;
        let mut folded = 0;
        let mut slot = 0;
        for run in &batch.runs {
            let arity = plan.stream(run.stream).fields.len();
            if self.streams.contains(&run.stream) {
                matching += run.tuples;
            } else if self.streams.contains(&(run.stream & !PARTIALS)) {
                let partials = batch.slots[slot..].chunks(arity).take(run.tuples as usize);
                folded += partials.map(|it| folded_into(batch.value(&it[2]))).sum::<u64>();
            }
            slot += arity * run.tuples as usize;
        }
        let wanted = matching.min(self.allowance as u32);
        let mut taken = 0;
        let mut slot = 0;
        let mut seen = 0;
        if let Some(gap) = matching.checked_div(wanted) {
            let mut next = self.random.u32(..gap);
            for run in &batch.runs {
                let stream = plan.stream(run.stream);
                let arity = stream.fields.len();
                if self.streams.contains(&run.stream) {
                    while next < seen + run.tuples && self.allowance >= 1.0 {
                        let slots = &batch.slots[slot + (next - seen) as usize * arity..][..arity];
                        let values = slots.iter().map(|slot| batch.value(slot));
                        self.take(TaskId(run.target.into()), stream, values);
                        next += gap;
                        taken += 1;
                    }
                    seen += run.tuples;
                }
                slot += arity * run.tuples as usize;
            }
        }
        self.count_dropped(u64::from(matching - taken) + folded);
    }

    fn take<'a>(&mut self, task: TaskId, of: &Stream, values: impl Iterator<Item = ValueRef<'a>>) {
        let excerpt = Excerpt::of(values);
        self.allowance -= 1.0 + (excerpt.decoded as f64 / BYTES_PER_SAMPLE).floor();
        let tuple = TappedTuple {
            unix_ms: (Timestamp::now().unix_micros() / 1000) as u64,
            task,
            source: of.component.clone(),
            stream: of.name.clone(),
            fields: of.fields.clone(),
            cut: excerpt.cut,
            values: excerpt.into_json(),
        };
        let (tuples, bytes) = &mut *self.open.caught.lock();
        if tuples.len() < MAX_CAUGHT_TUPLES && *bytes < MAX_CAUGHT_BYTES {
            *bytes += tuple.size();
            tuples.push(tuple);
        } else {
            self.count_dropped(1);
        }
    }

    fn count_dropped(&self, tuples: u64) {
        if tuples > 0 {
            self.open.dropped.fetch_add(tuples, Relaxed);
        }
    }
}

fn folded_into(count: ValueRef<'_>) -> u64 {
    if let ValueRef::Int(count) = count { count.clamp(0, u32::MAX.into()) as u64 } else { 0 }
}
