//! The driver of one slot: it starts the wanted worker, watches it, and starts it again.
//!
//! A slot is free only once its last worker's whole process tree is dead, so a draining worker
//! delays the next one.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, sleep};

use super::control::Stop;
use super::health::{Backoff, Failure, Health, Limits};
use super::plan::{Placement, SlotAction, Wanted};
use super::ports::PortLock;
use super::worker::Worker;
use super::{Phase, Shared, StatusCell, WorkerStatus, code, files};
use crate::clock::unix_ms;

/// How soon a death is noticed. An adopted worker is not our child, so it has to be polled.
const TICK: Duration = Duration::from_millis(100);
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a worker that does not drain gets for its close hooks.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// How long a worker gets to exit once its own deadline has passed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// A cause travels in every heartbeat, and may quote a worker.
const MAX_CAUSE_BYTES: usize = 2000;

pub struct Slot {
    shared: Arc<Shared>,
    lock: PortLock,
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
        failure: Failure,
    },
}

impl Slot {
    pub fn new(
        shared: Arc<Shared>,
        lock: PortLock,
        wanted: watch::Receiver<Wanted>,
        status: StatusCell,
        adopted: Option<&Worker>,
    ) -> Self {
        let slot = Self { shared, lock, wanted, status };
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
            let folder = self.shared.folders.slot(self.lock.port);
            // The slot's next worker would report a folder that cannot be deleted.
            let _ = spawn_blocking(move || files::remove_folder(&folder)).await;
            *self.status.lock() = None;
        }
    }

    /// Waits for a worker that belongs in this slot, or gives `None` once the node is stopping.
    async fn next_placement(&mut self) -> Option<Placement> {
        let node = self.shared.config.node;
        let port = self.lock.port;
        let is_decided =
            |wanted: &Wanted| wanted.is_ending() || wanted.in_slot(node, port).is_some();
        Some(self.wanted.wait_for(is_decided).await.ok()?.in_slot(node, port)?.0)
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
            let Outcome::Failed { mut cause, ran_for, failure } = outcome else {
                return outcome;
            };
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            let wait = backoff.after_failure(ran_for, failure);
            let headline = cause.lines().next().unwrap_or_default();
            let topology = &placement.topology_id;
            tracing::warn!(%topology, port = self.lock.port, retry_in = ?wait, "{headline}");
            self.update(|status| {
                status.phase = Phase::BackingOff;
                status.pid = None;
                status.memory_bytes = None;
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
            failure: Failure::Own,
        };
        let shared = self.shared.clone();
        let port = self.lock.port;
        // An adopted worker can die before the node has learnt whether it is still wanted.
        let _ = self.wanted.wait_for(|wanted| *wanted != Wanted::Unknown).await;
        let current = |wanted: &Wanted| match wanted.in_slot(shared.config.node, port) {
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
        let topology = current(&self.wanted.borrow())?;
        let placement = placement.clone();
        let started = spawn_blocking(move || {
            Worker::start(&shared, port, placement, &topology, code, restarts)
        });
        let worker = started.await.map_err(|panic| failed(panic.into()))?.map_err(failed)?;
        let topology = &worker.placement.topology_id;
        let pid = worker.process.pid();
        tracing::info!(%topology, port, pid, "started worker {}", worker.placement.worker);
        Ok(worker)
    }

    /// Gives up on `work` as soon as the placement is no longer wanted.
    async fn while_wanted<T>(
        &mut self,
        placement: &Placement,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let node = self.shared.config.node;
        let port = self.lock.port;
        let is_over = |wanted: &Wanted| {
            !matches!(wanted.action_for(node, port, placement), SlotAction::Keep(_))
        };
        tokio::select! {
            biased;
            _ = self.wanted.wait_for(is_over) => None,
            result = work => Some(result),
        }
    }

    async fn watch(&mut self, mut worker: Worker) -> Outcome {
        let limits = Limits::read(&worker.launch.spec);
        self.update(|status| {
            status.memory_limit_bytes = Some(limits.memory_mb << 20);
            status.phase = Phase::Starting;
            status.pid = Some(worker.process.pid());
            status.restarts = worker.restarts;
        });
        let mut health = Health::new(limits);
        let mut stop: Option<Stop> = None;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_tick = Instant::now();
        let mut last_measured = Instant::now();
        self.wanted.mark_changed();

        let kill_reason = loop {
            tokio::select! {
                changed = self.wanted.changed() => {
                    let action = self.action_for(&worker);
                    let last_orders = self.wanted.borrow().last_orders(&worker.placement);
                    last_orders.into_iter().for_each(|orders| worker.order(orders));
                    match changed.map_or(SlotAction::Leave, |()| action) {
                        SlotAction::Leave => return Outcome::Left,
                        SlotAction::Keep(Some(orders)) => worker.order(orders),
                        SlotAction::Keep(None) => {}
                        SlotAction::Drain => self.stop(&worker, &mut stop, true, limits.drain),
                        SlotAction::Stop => self.stop(&worker, &mut stop, false, STOP_DEADLINE),
                    }
                }
                Ok(()) = worker.link.reports.changed() => {
                    let report = worker.link.reports.borrow_and_update().clone();
                    report.iter().for_each(|report| health.reported(report));
                    let phase = if stop.is_some() { Phase::Stopping } else { Phase::Running };
                    self.update(|status| {
                        status.phase = phase;
                        status.report = report;
                    });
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
                    if let Some(kill_reason) = health.kill_reason() {
                        break Some(kill_reason);
                    }
                }
            }
        };
        self.reap(worker, kill_reason, stop).await
    }

    fn action_for(&mut self, worker: &Worker) -> SlotAction {
        let wanted = self.wanted.borrow_and_update();
        let placement = &worker.placement;
        let peers = &worker.launch.orders.assignment;
        match wanted.action_for(self.shared.config.node, self.lock.port, placement) {
            SlotAction::Drain if wanted.is_drain_futile(&placement.topology_id, peers) => {
                SlotAction::Stop
            }
            action => action,
        }
    }

    /// Orders the worker to stop. A later order can only bring the deadline forward.
    fn stop(&self, worker: &Worker, stop: &mut Option<Stop>, drain: bool, within: Duration) {
        let deadline = Instant::now() + within;
        if stop.is_none_or(|earlier| deadline < earlier.deadline) {
            let Placement { topology_id: topology, worker: index, .. } = &worker.placement;
            tracing::info!(%topology, port = self.lock.port, drain, "stopping worker {index}");
            *stop = Some(Stop { drain, deadline });
            worker.link.commands.send_modify(|commands| commands.stop = *stop);
            self.update(|status| status.phase = Phase::Stopping);
        }
    }

    /// Kills what is left of a worker, and says in its log how it ended.
    async fn reap(
        &self,
        worker: Worker,
        kill_reason: Option<String>,
        stop: Option<Stop>,
    ) -> Outcome {
        let status = worker.process.kill().await;
        let latest = worker.link.reports.borrow().clone();
        self.update(|status| {
            status.report = latest.or(status.report.take());
            status.final_report.clone_from(&status.report);
        });
        let from_outside = [Signal::KILL, Signal::TERM].map(|signal| Some(signal.as_raw()));
        let is_from_outside = kill_reason.is_none()
            && status.is_none_or(|status| from_outside.contains(&status.signal()));
        let failure = if is_from_outside { Failure::KilledFromOutside } else { Failure::Own };
        let mut last_output = String::new();
        let cause = match (&kill_reason, status) {
            (Some(kill_reason), _) => format!("killed the worker: {kill_reason}"),
            (None, None) => "the worker ended".into(),
            (None, Some(status)) => {
                if failure == Failure::Own {
                    last_output = worker.log.last_output(worker.log_start);
                }
                format!("the worker ended ({status})")
            }
        };
        worker.log.note(&cause);
        if stop.is_some() {
            let topology = &worker.placement.topology_id;
            tracing::info!(%topology, port = self.lock.port, "{cause}");
            return Outcome::Ended;
        }
        let cause = cause + &last_output;
        let ran_for = worker.since.elapsed();
        Outcome::Failed { cause, ran_for, failure }
    }

    fn occupy(&self, placement: &Placement, restarts: u32) {
        *self.status.lock() = Some(WorkerStatus {
            topology_id: placement.topology_id.clone(),
            bundle: placement.bundle.clone(),
            worker: placement.worker,
            port: self.lock.port,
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
            final_report: None,
        });
    }

    fn update(&self, change: impl FnOnce(&mut WorkerStatus)) {
        self.status.lock().as_mut().map(change);
    }
}
