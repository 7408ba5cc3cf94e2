//! What an executor shows the rest of its worker: counters, state, errors and signs of life.
//!
//! The executor counts in plain integers of its own, and copies them here a few times a second.
//! A reader only ever holds a lock for one copy, so watching cannot slow the stream.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use storm_topology::dead_letter::{DeadLetter, Kind};
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::{
    ComponentError, ERRORS_KEPT, ExecutorReport, ExecutorState, ExecutorStats, HeldBy, HotKey,
    Waits, WatermarkReport,
};

use super::cpu::CpuMeter;
use crate::Timestamp;
use crate::engine::transport::inbox::Inbox;
use crate::secrets::redact;

const MAX_ERROR_BYTES: usize = 4096;
/// A failing component logs this many errors in each period. All of them are counted.
const ERRORS_LOGGED: u32 = 10;
const LETTERS_LOGGED: u32 = 1000;
const ERROR_PERIOD: Duration = Duration::from_secs(10);
const MAX_METRICS_PER_TASK: usize = 256;
const MAX_METRIC_NAME_BYTES: usize = 200;
const WAITING: u64 = u64::MAX;

pub(crate) struct Monitor {
    pub component: String,
    pub cpu: CpuMeter,
    tasks: TaskRange,
    /// When the executor last had control, in nanoseconds, or [`WAITING`].
    seen: AtomicU64,
    /// The same for the twin of a hosted executor.
    twin_seen: AtomicU64,
    shown: Mutex<Shown>,
}

/// An executor's own figures at one moment.
#[derive(Default, Clone)]
pub(crate) struct MetricsSnapshot {
    pub stats: ExecutorStats,
    pub pending: u64,
    /// The tuples and bytes that its senders may have in flight.
    pub capacity: (u64, usize),
    /// What is left of the batch that it is working on.
    pub unfinished: u64,
    pub hot_keys: Vec<HotKey>,
}

#[derive(Default)]
struct Shown {
    state: ExecutorState,
    snapshot: MetricsSnapshot,
    watermark: Option<WatermarkReport>,
    errors: VecDeque<ComponentError>,
    error_count: u64,
    crashes: u64,
    feedback_dropped: u64,
    waits: Waits,
    /// The wait that is going on, if it is one that `waits` counts.
    wait: Option<(ExecutorState, Instant)>,
    /// Time spent waiting for credit inside `emit`, which may outlast many reports.
    blocked: Duration,
    blocked_since: Option<Instant>,
    /// When the bolt's inputs began to all fail, while its executor goes on.
    outage_since: Option<Instant>,
    period: Option<(Instant, u32)>,
    letters_period: Option<(Instant, u32)>,
    metrics: BTreeMap<TaskId, BTreeMap<String, Arc<AtomicU64>>>,
    trouble: Trouble,
    /// How many tasks have opened at some time, and why one has not.
    opened: u32,
    cannot_open: Option<String>,
}

/// What makes a local run end with a failure.
#[derive(Debug, Default, Clone)]
pub(crate) struct Trouble {
    /// Work that was lost and that no spout will replay, such as a failed `finish`.
    pub lost: Option<String>,
    /// Why the topology cannot go on.
    pub halted: Option<String>,
}

impl Monitor {
    pub fn new(component: &str, tasks: TaskRange) -> Self {
        Self {
            component: component.into(),
            cpu: CpuMeter::default(),
            tasks,
            seen: WAITING.into(),
            twin_seen: WAITING.into(),
            shown: Mutex::default(),
        }
    }

    pub fn working(&self, now: Duration) {
        self.seen.store(now.as_nanos() as u64, Relaxed);
    }

    /// Says since when the executor's twin has been inside one call, if it is in one.
    pub fn twin_working(&self, since: Option<Duration>) {
        self.twin_seen.store(since.map_or(WAITING, |since| since.as_nanos() as u64), Relaxed);
    }

    pub fn waiting(&self, state: ExecutorState) {
        self.seen.store(WAITING, Relaxed);
        self.set_state(state);
    }

    /// Starts to count the time that the executor spends in `state`, if that is one of the waits.
    pub fn begin_wait(&self, state: ExecutorState) {
        if Waits::default().of(state).is_some() {
            self.shown.lock().wait = Some((state, Instant::now()));
        }
    }

    pub fn end_wait(&self) {
        let mut shown = self.shown.lock();
        if shown.outage_since.is_none() {
            shown.waits = shown.waits_so_far();
        }
        shown.wait = None;
    }

    /// Starts or ends a wait for credit inside `emit`.
    pub fn set_blocked(&self, is_blocked: bool) {
        let mut shown = self.shown.lock();
        shown.blocked = shown.blocked_so_far();
        shown.blocked_since = is_blocked.then(Instant::now);
    }

    /// The time spent in those waits.
    pub fn blocked(&self) -> Duration {
        self.shown.lock().blocked_so_far()
    }

    /// Notes whether the bolt waits for an outage to end, though its executor does not.
    pub fn set_outage(&self, is_down: bool) {
        let mut shown = self.shown.lock();
        if is_down != shown.outage_since.is_some() {
            let now = Instant::now();
            shown.waits = shown.waits_so_far();
            shown.wait = shown.wait.map(|(state, _)| (state, now));
            shown.outage_since = is_down.then_some(now);
        }
    }

    /// Whether the executor waits for an outage to end, or its bolt does.
    pub fn is_in_outage(&self) -> bool {
        let shown = self.shown.lock();
        shown.state == ExecutorState::Outage || shown.outage_since.is_some()
    }

    pub fn crashed(&self) {
        self.shown.lock().crashes += 1;
    }

    pub fn count_feedback_dropped(&self, tuples: u64) {
        self.shown.lock().feedback_dropped += tuples;
    }

    /// How long the executor has been inside one call.
    pub fn stuck_for(&self, now: Duration) -> Duration {
        let seen = self.seen.load(Relaxed).min(self.twin_seen.load(Relaxed));
        now.saturating_sub(Duration::from_nanos(seen))
    }

    pub fn set_state(&self, state: ExecutorState) {
        self.shown.lock().state = state;
    }

    pub fn state(&self) -> ExecutorState {
        self.shown.lock().state
    }

    pub fn publish(&self, snapshot: MetricsSnapshot) {
        self.shown.lock().snapshot = snapshot;
    }

    pub fn show_watermark(&self, time: Option<Timestamp>, held_by: HeldBy) {
        let unix_ms = time.map(|time| time.unix_micros().div_euclid(1000));
        self.shown.lock().watermark = Some(WatermarkReport { unix_ms, held_by });
    }

    pub fn error(&self, task: TaskId, error: &dyn Display) {
        let message = redact(&error.to_string());
        let in_period = {
            let mut shown = self.shown.lock();
            shown.keep_error(task, &message);
            count_in(&mut shown.period)
        };
        if in_period <= ERRORS_LOGGED {
            tracing::error!("{} task {task}: {message}", self.component);
        } else if in_period == ERRORS_LOGGED + 1 {
            tracing::warn!("{}: more errors are only counted, for a few seconds", self.component);
        }
    }

    /// Logs a record that has become a dead letter, unless very many have of late.
    pub fn log_dead_letter(&self, task: TaskId, letter: &DeadLetter) {
        let DeadLetter { record, cause, .. } = letter;
        let mut shown = self.shown.lock();
        if letter.kind == Kind::Rejected {
            shown.keep_error(task, &format!("rejected a record: {cause}"));
        }
        let in_period = count_in(&mut shown.letters_period);
        drop(shown);
        let component = &self.component;
        match letter.kind {
            _ if in_period == LETTERS_LOGGED + 1 => {
                tracing::warn!("{component}: more dead letters are only stored, for a few seconds")
            }
            _ if in_period > LETTERS_LOGGED => {}
            Kind::Rejected => tracing::error!("{component} task {task} rejected {record}: {cause}"),
            Kind::Late => tracing::warn!("{component} task {task} got {record} late: {cause}"),
        }
    }

    /// Reports an error whose work nothing will do again.
    pub fn lose(&self, task: TaskId, error: &dyn Display) {
        self.error(task, error);
        self.shown.lock().trouble.lost.get_or_insert_with(|| error.to_string());
    }

    pub fn opened(&self) {
        self.shown.lock().opened += 1;
    }

    pub fn cannot_open(&self, problem: &str) {
        self.shown.lock().cannot_open = Some(redact(&format!("{:?} {problem}", self.component)));
    }

    /// Whether every task has opened at some time or, if one has failed to, why.
    pub fn opening(&self) -> Result<bool, String> {
        let shown = self.shown.lock();
        match &shown.cannot_open {
            Some(why) if shown.opened < self.tasks.count() => Err(why.clone()),
            _ => Ok(shown.opened == self.tasks.count()),
        }
    }

    pub fn halt(&self, why: String) {
        self.shown.lock().trouble.halted.get_or_insert(why);
    }

    pub fn trouble(&self) -> Trouble {
        self.shown.lock().trouble.clone()
    }

    /// The bits of a task's `f64` metric. One past the limits works, but is not reported.
    pub fn metric(&self, task: TaskId, name: &str) -> Arc<AtomicU64> {
        let mut shown = self.shown.lock();
        let metrics = shown.metrics.entry(task).or_default();
        if let Some(metric) = metrics.get(name) {
            return metric.clone();
        }
        if metrics.len() < MAX_METRICS_PER_TASK && name.len() <= MAX_METRIC_NAME_BYTES {
            return metrics.entry(name.into()).or_default().clone();
        }
        drop(shown);
        let limits = format!(
            "a metric is not reported: a task may have {MAX_METRICS_PER_TASK}, with names of up to \
             {MAX_METRIC_NAME_BYTES} bytes"
        );
        self.error(task, &limits);
        Arc::default()
    }

    pub fn report(&self, inbox: &Inbox) -> ExecutorReport {
        let (queued, queued_bytes) = inbox.queued();
        let [cpu_micros, starved_micros] = self.cpu.read();
        let shown = self.shown.lock();
        let MetricsSnapshot { stats, pending, capacity, unfinished, hot_keys } =
            shown.snapshot.clone();
        let blocked_micros = stats.blocked_micros + shown.blocked_so_far().as_micros() as u64;
        let crashes = shown.crashes;
        let waits = shown.waits_so_far();
        let feedback_dropped = shown.feedback_dropped;
        let stats = ExecutorStats { feedback_dropped, crashes, waits, blocked_micros, ..stats };
        let queued = queued + unfinished;
        let fill = (queued as f64 / capacity.0.max(1) as f64)
            .max(queued_bytes as f64 / capacity.1.max(1) as f64);
        let mut custom = BTreeMap::<String, f64>::new();
        for (name, bits) in shown.metrics.values().flatten() {
            *custom.entry(redact(name)).or_default() += f64::from_bits(bits.load(Relaxed));
        }
        // JSON has no way to write the others.
        custom.retain(|_, value| value.is_finite());
        ExecutorReport {
            tasks: self.tasks,
            component: self.component.clone(),
            state: shown.outage_since.map_or(shown.state, |_| ExecutorState::Outage),
            stats: ExecutorStats { errors: shown.error_count, cpu_micros, starved_micros, ..stats },
            queued,
            queue_fill: fill.min(1.0),
            pending,
            errors: shown.errors.iter().cloned().collect(),
            custom,
            hot_keys,
            call_ms: 0,
            chain: None,
            watermark: shown.watermark.clone(),
        }
    }
}

/// Counts one more line in a period of logging, and returns how many that has had.
fn count_in(period: &mut Option<(Instant, u32)>) -> u32 {
    period.take_if(|(start, _)| start.elapsed() >= ERROR_PERIOD);
    let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
    *count = count.saturating_add(1);
    *count
}

impl Shown {
    fn blocked_so_far(&self) -> Duration {
        self.blocked + self.blocked_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn waits_so_far(&self) -> Waits {
        let mut waits = self.waits;
        let outage = self.outage_since.map(|since| (ExecutorState::Outage, since));
        if let Some((state, since)) = outage.or(self.wait)
            && let Some(micros) = waits.of(state)
        {
            *micros += since.elapsed().as_micros() as u64;
        }
        waits
    }

    fn keep_error(&mut self, task: TaskId, message: &str) {
        self.error_count += 1;
        if self.errors.len() == ERRORS_KEPT {
            self.errors.pop_front();
        }
        let message = message[..message.floor_char_boundary(MAX_ERROR_BYTES)].into();
        let unix_ms = (Timestamp::now().unix_micros() / 1000) as u64;
        self.errors.push_back(ComponentError { unix_ms, task, message });
    }
}
