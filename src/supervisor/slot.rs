//! The driver of one slot: it starts the wanted worker, watches it, and starts it again.
//!
//! A slot is free only once its last worker's whole family is dead, so a draining worker delays
//! the next one.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, sleep};

use super::control::Stop;
use super::health::{Backoff, Health, Limits};
use super::plan::{Fate, Placement, Wanted};
use super::ports::Claim;
use super::worker::Worker;
use super::{Phase, Shared, StatusCell, WorkerStatus, code, files};
use crate::clock::unix_ms;

/// How soon a death is noticed. An adopted worker is not our child, so it has to be polled.
const TICK: Duration = Duration::from_millis(100);
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);
/// For close hooks, when there is no drain.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// For a worker to exit once its own deadline has passed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// A cause travels in every heartbeat, and may quote a worker.
const MAX_CAUSE_BYTES: usize = 2000;

pub struct Slot {
    shared: Arc<Shared>,
    claim: Claim,
    wanted: watch::Receiver<Wanted>,
    status: StatusCell,
}

enum Outcome {
    /// The placement is no longer wanted, and nothing of it runs.
    Ended,
    /// The node is stopping, and the worker runs on.
    Left,
    Failed {
        cause: String,
        ran_for: Duration,
        killed_from_outside: bool,
    },
}

impl Slot {
    pub fn new(
        shared: Arc<Shared>,
        claim: Claim,
        wanted: watch::Receiver<Wanted>,
        status: StatusCell,
        adopted: Option<&Worker>,
    ) -> Self {
        let slot = Self { shared, claim, wanted, status };
        if let Some(worker) = adopted {
            slot.occupy(&worker.placement, worker.restarts);
        }
        slot
    }

    pub async fn run(mut self, mut adopted: Option<Worker>) {
        loop {
            let placement = match &adopted {
                Some(worker) => worker.placement.clone(),
                None => {
                    let Some(placement) = self.next_placement().await else { return };
                    self.occupy(&placement, 0);
                    placement
                }
            };
            if let Outcome::Left = self.keep_running(&placement, adopted.take()).await {
                return;
            }
            let folder = self.shared.folders.slot(self.claim.port);
            // The slot's next worker would report a folder that cannot be deleted.
            let _ = spawn_blocking(move || files::remove_folder(&folder)).await;
            *self.status.lock() = None;
        }
    }

    /// `None` once the node is stopping.
    async fn next_placement(&mut self) -> Option<Placement> {
        let (node, port) = (self.shared.node, self.claim.port);
        let is_news = |wanted: &Wanted| wanted.is_ending() || wanted.in_slot(node, port).is_some();
        Some(self.wanted.wait_for(is_news).await.ok()?.in_slot(node, port)?.0)
    }

    async fn keep_running(
        &mut self,
        placement: &Placement,
        mut adopted: Option<Worker>,
    ) -> Outcome {
        let mut restarts = adopted.as_ref().map_or(0, |worker| worker.restarts);
        let mut backoff = Backoff::default();
        loop {
            let worker = match adopted.take() {
                Some(worker) => Ok(worker),
                None => self.start(placement, restarts).await,
            };
            let outcome = match worker {
                Ok(worker) => {
                    restarts += 1;
                    self.watch(worker).await
                }
                Err(outcome) => outcome,
            };
            let Outcome::Failed { mut cause, ran_for, killed_from_outside } = outcome else {
                return outcome;
            };
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            let wait = backoff.after_failure(ran_for, killed_from_outside);
            let (topology, port) = (&placement.topology_id, self.claim.port);
            let headline = cause.lines().next().unwrap_or_default();
            tracing::warn!(%topology, port, retry_in = ?wait, "{headline}");
            self.update(|status| {
                (status.phase, status.pid, status.memory_bytes) = (Phase::BackingOff, None, None);
                status.failures += 1;
                status.error = Some((unix_ms(), cause));
            });
            if self.while_wanted(placement, sleep(wait)).await.is_none() {
                return Outcome::Ended;
            }
        }
    }

    async fn start(&mut self, placement: &Placement, restarts: u32) -> Result<Worker, Outcome> {
        let failed = |error: anyhow::Error| Outcome::Failed {
            cause: format!("the worker cannot start: {error:#}"),
            ran_for: Duration::ZERO,
            killed_from_outside: false,
        };
        let (shared, port) = (self.shared.clone(), self.claim.port);
        // An adopted worker can die before the node has learnt whether it is still wanted.
        let _ = self.wanted.wait_for(|wanted| *wanted != Wanted::Unknown).await;
        let current = |wanted: &Wanted| match wanted.in_slot(shared.node, port) {
            Some((wanted, topology)) if wanted == *placement => Ok(topology),
            _ => Err(Outcome::Ended),
        };

        let topology = current(&self.wanted.borrow())?;
        self.update(|status| status.phase = Phase::Preparing);
        let code = self.while_wanted(placement, code::prepare(&shared, &topology)).await;
        let code = code.ok_or(Outcome::Ended)?;
        self.update(|status| status.lacks_room = code.as_ref().is_err_and(files::is_disk_full));
        let code = code.map_err(failed)?;

        // Preparing can take minutes, in which orders change.
        let (topology, placement) = (current(&self.wanted.borrow())?, placement.clone());
        let started = spawn_blocking(move || {
            Worker::start(&shared, port, placement, &topology, code, restarts)
        });
        let worker = started.await.map_err(|panic| failed(panic.into()))?.map_err(failed)?;
        let (topology, pid) = (&worker.placement.topology_id, worker.process.pid());
        tracing::info!(%topology, port, pid, "started worker {}", worker.placement.worker);
        Ok(worker)
    }

    /// Gives up on `work` as soon as the placement is no longer wanted.
    async fn while_wanted<T>(
        &mut self,
        placement: &Placement,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let (node, port) = (self.shared.node, self.claim.port);
        let is_over =
            |wanted: &Wanted| !matches!(wanted.fate(node, port, placement), Fate::Keep(_));
        tokio::select! {
            biased;
            _ = self.wanted.wait_for(is_over) => None,
            result = work => Some(result),
        }
    }

    async fn watch(&mut self, mut worker: Worker) -> Outcome {
        let limits = Limits::read(&worker.launch.spec.config);
        self.update(|status| {
            status.memory_limit_bytes = Some(limits.memory_mb << 20);
            (status.phase, status.pid) = (Phase::Starting, Some(worker.process.pid()));
            status.restarts = worker.restarts;
        });
        let mut health = Health::new(limits);
        let mut stop: Option<Stop> = None;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last_tick, mut last_measured) = (Instant::now(), Instant::now());
        self.wanted.mark_changed();

        let verdict = loop {
            tokio::select! {
                changed = self.wanted.changed() => {
                    let fate = self.fate_of(&worker);
                    let last_orders = self.wanted.borrow().last_orders(&worker.placement);
                    last_orders.into_iter().for_each(|orders| worker.order(orders));
                    match changed.map_or(Fate::Leave, |()| fate) {
                        Fate::Leave => return Outcome::Left,
                        Fate::Keep(orders) => orders.into_iter().for_each(|it| worker.order(it)),
                        Fate::Drain => self.stop(&worker, &mut stop, true, limits.drain),
                        Fate::Stop => self.stop(&worker, &mut stop, false, STOP_DEADLINE),
                    }
                }
                Ok(()) = worker.link.reports.changed() => {
                    let report = worker.link.reports.borrow_and_update().clone();
                    report.iter().for_each(|report| health.reported(report));
                    let phase = if stop.is_some() { Phase::Stopping } else { Phase::Running };
                    self.update(|status| (status.phase, status.report) = (phase, report));
                }
                _ = ticks.tick() => {
                    health.time_passed(std::mem::replace(&mut last_tick, Instant::now()).elapsed());
                    if last_measured.elapsed() >= MEMORY_INTERVAL {
                        let bytes = worker.process.memory().await;
                        health.measured(bytes);
                        self.update(|status| status.memory_bytes = Some(bytes).filter(|it| *it > 0));
                        last_measured = Instant::now();
                    }
                    if worker.process.has_exited() {
                        break None;
                    }
                    if stop.is_some_and(|stop| Instant::now() > stop.deadline + EXIT_GRACE) {
                        break Some("it did not stop within its deadline".into());
                    }
                    if let Some(verdict) = health.verdict() {
                        break Some(verdict);
                    }
                }
            }
        };
        self.bury(worker, verdict, stop.is_some()).await
    }

    fn fate_of(&mut self, worker: &Worker) -> Fate {
        let (wanted, placement) = (self.wanted.borrow_and_update(), &worker.placement);
        let peers = &worker.launch.orders.assignment;
        match wanted.fate(self.shared.node, self.claim.port, placement) {
            Fate::Drain if wanted.is_drain_futile(&placement.topology_id, peers) => Fate::Stop,
            fate => fate,
        }
    }

    /// A later order can only bring the deadline forward.
    fn stop(&self, worker: &Worker, stop: &mut Option<Stop>, drain: bool, within: Duration) {
        let deadline = Instant::now() + within;
        if stop.is_none_or(|earlier| deadline < earlier.deadline) {
            let (topology, port) = (&worker.placement.topology_id, self.claim.port);
            tracing::info!(%topology, port, drain, "stopping worker {}", worker.placement.worker);
            *stop = Some(Stop { drain, deadline });
            worker.link.commands.send_modify(|commands| commands.stop = *stop);
            self.update(|status| status.phase = Phase::Stopping);
        }
    }

    /// Kills what is left of a worker, and says in its log how it ended.
    async fn bury(&self, worker: Worker, verdict: Option<String>, was_told: bool) -> Outcome {
        let status = worker.process.kill().await;
        let from_outside = [Signal::KILL, Signal::TERM].map(|signal| Some(signal.as_raw()));
        let killed_from_outside = verdict.is_none()
            && status.is_none_or(|status| from_outside.contains(&status.signal()));
        let mut last_words = String::new();
        let cause = match (&verdict, status) {
            (Some(verdict), _) => format!("killed the worker: {verdict}"),
            (None, None) => "the worker ended".into(),
            (None, Some(status)) => {
                if !killed_from_outside {
                    last_words = worker.log.last_words(worker.log_start);
                }
                format!("the worker ended ({status})")
            }
        };
        worker.log.note(&cause);
        if was_told {
            let (topology, port) = (&worker.placement.topology_id, self.claim.port);
            tracing::info!(%topology, port, "{cause}");
            return Outcome::Ended;
        }
        let (cause, ran_for) = (cause + &last_words, worker.since.elapsed());
        Outcome::Failed { cause, ran_for, killed_from_outside }
    }

    fn occupy(&self, placement: &Placement, restarts: u32) {
        *self.status.lock() = Some(WorkerStatus {
            topology_id: placement.topology_id.clone(),
            bundle: placement.bundle.clone(),
            worker: placement.worker,
            port: self.claim.port,
            epoch: placement.epoch,
            phase: Phase::Preparing,
            pid: None,
            restarts,
            failures: 0,
            memory_bytes: None,
            memory_limit_bytes: None,
            error: None,
            lacks_room: false,
            report: None,
        });
    }

    fn update(&self, change: impl FnOnce(&mut WorkerStatus)) {
        self.status.lock().as_mut().map(change);
    }
}
