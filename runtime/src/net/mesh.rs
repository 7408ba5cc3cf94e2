//! Keeps this worker connected to each other worker of its topology, as they start, die and move.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::assignment::{Assignment, Place};
use storm_topology::ids::{AttemptId, Epoch};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cover::Cover;
pub(crate) use super::handshake::Identity;
use super::handshake::OTHER_ATTEMPT;
use super::{Wire, session};
use crate::checkpoint::desk::Blame;
use crate::engine::worker_shared::WorkerShared;

/// For connecting and the handshake together.
const GREETING_TIME: Duration = Duration::from_secs(5);
/// The wait between calls grows from the first to the second.
const REDIAL: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];
/// Callers past this many unfinished handshakes are hung up on, and a true peer calls again.
const MAX_HANDSHAKES: usize = 256;

/// A connection whose handshake is done, the peer's epoch, and the attempt.
type Greeted = (Box<dyn Wire>, Epoch, Option<AttemptId>);

pub(crate) struct Mesh {
    assignment: watch::Sender<Assignment>,
    leaving: watch::Sender<bool>,
    peers: JoinSet<()>,
    listening: JoinSet<()>,
}

impl Mesh {
    pub fn start(
        listener: TcpListener,
        shared: &Arc<WorkerShared>,
        me: Identity,
        cover: Cover,
        assignment: Assignment,
    ) -> Self {
        let (assignment, leaving) = (watch::Sender::new(assignment), watch::Sender::new(false));
        let (mut peers, mut listening, mut doors) = (JoinSet::new(), JoinSet::new(), Vec::new());
        for worker in (0..shared.plan.worker_count).filter(|worker| *worker != shared.plan.worker) {
            let (door, calls) = mpsc::channel(1);
            doors.push(door);
            let (shared, me, cover) = (shared.clone(), me.clone(), cover.clone());
            let (assignment, leaving) = (assignment.subscribe(), leaving.subscribe());
            peers.spawn(Peer { shared, me, cover, worker, assignment, leaving, calls }.keep());
        }
        listening.spawn(listen(
            listener,
            shared.clone(),
            me,
            cover,
            assignment.subscribe(),
            doors.into(),
        ));
        Self { assignment, leaving, peers, listening }
    }

    pub fn reassign(&self, assignment: Assignment) {
        self.assignment.send_if_modified(|known| std::mem::replace(known, assignment) != *known);
    }

    /// Sends all that is queued and says goodbye, for a worker that has finished its work.
    pub async fn leave(&mut self) {
        // A peer calls again after a goodbye. If answered, it would take this worker for a new one,
        // and wait to tell it of the end.
        self.listening.shutdown().await;
        self.leaving.send_replace(true);
        while self.peers.join_next().await.is_some() {}
    }
}

/// `doors` start with those of the workers that call this one, in their order.
async fn listen(
    listener: TcpListener,
    shared: Arc<WorkerShared>,
    me: Identity,
    cover: Cover,
    assignment: watch::Receiver<Assignment>,
    doors: Arc<[mpsc::Sender<Greeted>]>,
) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(REDIAL[1]).await;
                continue;
            }
        };
        let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
        let (mut me, assignment, doors) = (me.clone(), assignment.clone(), doors.clone());
        let (cover, joined) = (cover.clone(), shared.desk.joined.subscribe());
        tokio::spawn(async move {
            let greeting = async {
                let mut wire = cover.answer(socket).await?;
                me.attempt = *joined.borrow();
                let assignment = assignment.borrow().clone();
                Ok((me.answer(&mut wire, &assignment).await?, wire, me.attempt))
            };
            match within_greeting_time(greeting).await {
                Ok(((worker, epoch), wire, attempt)) => {
                    drop(doors[worker].send((wire, epoch, attempt)).await)
                }
                Err(error) if error.to_string() == OTHER_ATTEMPT => {}
                Err(error) => tracing::info!("closed a connection from {address}: {error}"),
            }
            drop(permit);
        });
    }
}

async fn within_greeting_time<T>(greeting: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(GREETING_TIME, greeting).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

struct Peer {
    shared: Arc<WorkerShared>,
    me: Identity,
    cover: Cover,
    worker: usize,
    assignment: watch::Receiver<Assignment>,
    leaving: watch::Receiver<bool>,
    calls: mpsc::Receiver<Greeted>,
}

impl Peer {
    async fn keep(mut self) {
        let (shared, worker, mut leaving) =
            (self.shared.clone(), self.worker, self.leaving.clone());
        let (mut newer, mut joined) = (None, shared.desk.joined.subscribe());
        loop {
            let (wire, epoch, attempt) = match newer.take() {
                Some(greeted) => greeted,
                None => tokio::select! {
                    biased;
                    _ = leaving.wait_for(|leaving| *leaving) => return,
                    _ = joined.changed() => continue,
                    greeted = self.connect() => greeted,
                },
            };
            // The attempt cannot end between the look and the connection.
            let session = {
                let joined = joined.borrow_and_update();
                if *joined != attempt || shared.desk.is_suspended() {
                    continue;
                }
                shared.links[worker].connect()
            };
            tracing::info!("connected to worker {worker}");
            shared.links_changed();
            let ended = tokio::select! {
                biased;
                _ = joined.changed() => Ok(()),
                ended = session::run(wire, &shared, worker, session, leaving.clone()) => ended,
                () = moved(&mut self.assignment, worker, Some(epoch)) => {
                    Err(io::Error::other("it has been moved"))
                }
                Some(greeted) = self.calls.recv() => {
                    newer = Some(greeted);
                    Err(io::Error::other("it has connected anew"))
                }
            };
            let rolls_back = shared.plan.mode.rolls_back();
            if let (Err(why), true) = (&ended, rolls_back) {
                shared.roll_back(format!("lost worker {worker}: {why}"), Blame::Elsewhere);
            }
            shared.links[worker].disconnect();
            shared.desk.post(|papers| papers.links_lost += 1);
            if let (Err(why), false) = (ended, rolls_back) {
                tracing::warn!("lost worker {worker}, so pending tuples fail: {why}");
                shared.announce_loss();
            }
            shared.links_changed();
        }
    }

    async fn connect(&mut self) -> Greeted {
        if self.worker < self.me.worker as usize {
            return match self.calls.recv().await {
                Some(greeted) => greeted,
                None => std::future::pending().await,
            };
        }
        self.me.attempt = *self.shared.desk.joined.borrow();
        if self.me.attempt.is_none() || self.shared.desk.is_suspended() {
            return std::future::pending().await;
        }
        let (mut pause, mut complaint) = (REDIAL[0], String::new());
        loop {
            let assignment = self.assignment.borrow().clone();
            let place = place_of(&assignment, self.worker);
            let call = async {
                let Some(Place { host, port, epoch, .. }) = place else {
                    return std::future::pending().await;
                };
                let dialing = dial(&self.me, &self.cover, (host, *port), self.worker, &assignment);
                match within_greeting_time(dialing).await {
                    Ok(wire) => return Some((wire, *epoch, self.me.attempt)),
                    // Said once it has lasted, since workers never start at quite the same time.
                    Err(error) if pause == REDIAL[1] && complaint != error.to_string() => {
                        tracing::warn!(
                            "cannot reach worker {} at {host}:{port}: {error}",
                            self.worker
                        );
                        complaint = error.to_string();
                    }
                    Err(_) => {}
                }
                sleep(pause).await;
                pause = pause.mul_f64(1.25).min(REDIAL[1]);
                None
            };
            let epoch = place.map(|place| place.epoch);
            tokio::select! {
                greeted = call => if let Some(greeted) = greeted { return greeted },
                () = moved(&mut self.assignment, self.worker, epoch) => pause = REDIAL[0],
            }
        }
    }
}

async fn dial(
    me: &Identity,
    cover: &Cover,
    (host, port): (&str, u16),
    worker: usize,
    assignment: &Assignment,
) -> io::Result<Box<dyn Wire>> {
    let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
    let mut wire = cover.call(socket).await?;
    me.greet(&mut wire, worker as u32, assignment).await?;
    Ok(wire)
}

fn place_of(assignment: &Assignment, worker: usize) -> Option<&Place> {
    assignment.workers.get(worker)?.place.as_ref()
}

/// Resolves once `worker` is no longer placed with `epoch`.
async fn moved(assignment: &mut watch::Receiver<Assignment>, worker: usize, epoch: Option<Epoch>) {
    let changed =
        |assignment: &Assignment| place_of(assignment, worker).map(|place| place.epoch) != epoch;
    if assignment.wait_for(changed).await.is_err() {
        std::future::pending().await
    }
}
