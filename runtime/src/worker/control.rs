//! The worker's side of its connection to the supervisor, which it finds again after a restart.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::inspect::MAX_LOOKUPS;
use storm_topology::metrics::{ExecutorReport, ExecutorState, WorkerReport};
use storm_topology::protocol::{self, FromWorker, Launch, Orders, ToWorker};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, sleep, sleep_until, timeout};

use super::node_store::{Ask, Reply};
use crate::engine::watch::inspection::Inspection;
use crate::engine::worker_shared::WorkerShared;

const REDIAL_EVERY: Duration = Duration::from_millis(100);
/// The time allowed for connecting, and again for the first orders.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How often reports go for the first while, until every executor has opened.
const STARTING_INTERVAL: Duration = Duration::from_millis(100);
const STARTING_TIME_MS: u64 = 10_000;
/// Tasks count as open after this long, so that an update does not keep a version that is slow to
/// start and then dies at its first tuple.
const OPEN_FOR_MS: u64 = 900;
/// How often the catches of taps go.
const TAP_INTERVAL: Duration = Duration::from_millis(200);

pub(super) enum Event {
    Orders(Orders),
    Stop {
        drain: bool,
        within: Duration,
    },
    /// No supervisor has answered for the orphan timeout.
    Orphaned,
}

pub(super) struct Control {
    events: mpsc::Receiver<Event>,
    finishing: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Control {
    pub fn start(
        launch: &Launch,
        shared: Arc<WorkerShared>,
        report: impl Fn() -> WorkerReport + Send + Sync + 'static,
        asks: mpsc::Receiver<Ask>,
    ) -> Self {
        let (sender, events) = mpsc::channel(16);
        let finishing = watch::Sender::new(false);
        let line = SupervisorConnection {
            control_file: launch.control_file.clone(),
            secret: launch.control_secret.clone(),
            patience: Duration::from_millis(launch.orphan_timeout_ms),
            shared,
            report: Box::new(report),
            asks: asks.into(),
            asked: Mutex::default(),
            events: sender,
            finishing: finishing.subscribe(),
        };
        Self { events, finishing, task: tokio::spawn(line.keep()) }
    }

    pub async fn next(&mut self) -> Event {
        match self.events.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }

    /// Sends a last report, if a supervisor is there to take it.
    pub async fn finish(&mut self) {
        self.finishing.send_replace(true);
        self.events.close();
        let _ = (&mut self.task).await;
    }
}

struct SupervisorConnection {
    control_file: PathBuf,
    secret: String,
    patience: Duration,
    shared: Arc<WorkerShared>,
    report: Box<dyn Fn() -> WorkerReport + Send + Sync>,
    asks: tokio::sync::Mutex<mpsc::Receiver<Ask>>,
    /// The requests of this connection that have no answer yet.
    asked: Mutex<HashMap<u64, Reply>>,
    events: mpsc::Sender<Event>,
    finishing: watch::Receiver<bool>,
}

impl SupervisorConnection {
    async fn keep(self) {
        let mut waited = Duration::ZERO;
        while !*self.finishing.borrow() {
            let began = Instant::now();
            let mut answered = false;
            let ended = self.converse(&mut answered).await;
            self.asked.lock().clear();
            match ended {
                Ok(()) => return,
                Err(error) if answered => {
                    tracing::info!("lost the supervisor, and waiting for it: {error}");
                    waited = Duration::ZERO;
                }
                // The time is capped, so that a frozen machine does not use up the patience.
                Err(_) => waited += began.elapsed().min(ANSWER_TIME) + REDIAL_EVERY,
            }
            if waited >= self.patience {
                let _ = self.events.send(Event::Orphaned).await;
                return;
            }
            sleep(REDIAL_EVERY).await;
        }
    }

    /// Returns `Ok` after the last report. Whatever has taken over a dead supervisor's port sends
    /// no orders, so it does not count as having `answered`.
    async fn converse(&self, answered: &mut bool) -> io::Result<()> {
        let address: std::net::SocketAddr = std::fs::read_to_string(&self.control_file)?
            .trim()
            .parse()
            .map_err(io::Error::other)?;
        let socket = timeout(ANSWER_TIME, TcpStream::connect(address)).await??;
        // Any user may have taken the port of a supervisor that has ended.
        crate::net::owner::check_callee(&socket)?;
        socket.set_nodelay(true)?;
        let (reader, writer) = socket.into_split();
        let (replies, unsent) = mpsc::channel(MAX_LOOKUPS);
        tokio::select! {
            ended = self.listen(reader, answered, replies) => ended,
            ended = self.speak(writer, unsent) => ended,
        }
    }

    async fn listen(
        &self,
        reader: OwnedReadHalf,
        answered: &mut bool,
        replies: mpsc::Sender<FromWorker>,
    ) -> io::Result<()> {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        loop {
            line.clear();
            let mut limited = (&mut reader).take(protocol::MAX_LINE_BYTES as u64);
            let patience = if *answered { Duration::MAX } else { ANSWER_TIME };
            timeout(patience, limited.read_until(b'\n', &mut line)).await??;
            if !line.ends_with(b"\n") {
                return Err(io::Error::other("the connection ended"));
            }
            let event = match serde_json::from_slice(&line)? {
                ToWorker::Orders(orders) => Event::Orders(orders),
                ToWorker::Stop { drain, deadline_ms } => Event::Stop {
                    drain,
                    within: Duration::from_millis(deadline_ms.min(u32::MAX.into())),
                },
                ToWorker::Answer { id, answer } => {
                    // The one who asked may have stopped waiting.
                    if let Some(reply) = self.asked.lock().remove(&id) {
                        let _ = reply.send(answer);
                    }
                    continue;
                }
                ToWorker::Tap { id, tap, for_ms } => {
                    self.shared.taps.lease(id, tap, for_ms, self.shared.clock.now());
                    continue;
                }
                ToWorker::Inspect { id, lookup } => {
                    let replies = replies.clone();
                    // With the queue full, the supervisor has long stopped waiting.
                    let reply =
                        move |answer| _ = replies.try_send(FromWorker::Inspected { id, answer });
                    Inspection::start(&self.shared, &lookup, reply);
                    continue;
                }
                ToWorker::Unknown => continue,
            };
            *answered = true;
            // A worker that is already closing takes no more orders.
            let _ = self.events.send(event).await;
        }
    }

    async fn speak(
        &self,
        mut writer: OwnedWriteHalf,
        mut replies: mpsc::Receiver<FromWorker>,
    ) -> io::Result<()> {
        let mut finishing = self.finishing.clone();
        let mut asks = self.asks.lock().await;
        let mut id = 0;
        let hello = FromWorker::Hello {
            version: protocol::VERSION,
            secret: self.secret.clone(),
            pid: std::process::id(),
        };
        send(&mut writer, &hello).await?;
        let mut catches = tokio::time::interval(TAP_INTERVAL);
        catches.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut opened_at_ms = None;
        loop {
            let last = *finishing.borrow_and_update();
            let mut report = (self.report)();
            let is_starting = |it: &ExecutorReport| it.state == ExecutorState::Starting;
            let starting = report.uptime_ms < STARTING_TIME_MS
                && (!report.checkpoints.opened || report.executors.iter().any(is_starting));
            if report.checkpoints.opened {
                let since = *opened_at_ms.get_or_insert(report.uptime_ms);
                report.checkpoints.opened = report.uptime_ms >= since + OPEN_FOR_MS;
            }
            send(&mut writer, &FromWorker::Report(report)).await?;
            if last {
                return writer.shutdown().await;
            }
            let interval = Duration::from_millis(protocol::REPORT_INTERVAL_MS);
            let next = Instant::now() + if starting { STARTING_INTERVAL } else { interval };
            loop {
                let (request, reply) = tokio::select! {
                    Some(ask) = asks.recv() => ask,
                    Some(reply) = replies.recv() => {
                        send(&mut writer, &reply).await?;
                        continue;
                    }
                    _ = catches.tick() => {
                        for (id, catch) in self.shared.taps.collect(self.shared.clock.now()) {
                            send(&mut writer, &FromWorker::Tapped { id, catch }).await?;
                        }
                        continue;
                    }
                    _ = finishing.changed() => break,
                    () = sleep_until(next) => break,
                };
                id += 1;
                self.asked.lock().insert(id, reply);
                send(&mut writer, &FromWorker::Ask { id, request }).await?;
            }
        }
    }
}

async fn send(writer: &mut OwnedWriteHalf, message: &FromWorker) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}

/// Takes every child along, for a worker with no supervisor left to do that. Only the leader of a
/// group may: any other group holds processes that are not this worker's.
pub(super) fn kill_own_process_group() {
    use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
    if getpgrp() == getpid()
        && let Err(error) = kill_current_process_group(Signal::KILL)
    {
        tracing::warn!("cannot end this worker's children: {error}");
    }
}
