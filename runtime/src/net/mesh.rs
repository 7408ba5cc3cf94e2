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

use super::endpoint::Endpoint;
use super::handshake::{HandshakeError, Identity};
use super::link_security::LinkSecurity;
use super::{Wire, session};

/// The time allowed for connecting and the handshake together.
const GREETING_TIME: Duration = Duration::from_secs(5);
/// The wait between calls grows from the first to the second.
const REDIAL: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];
/// Callers past this many unfinished handshakes are hung up on, and a true peer calls again.
const MAX_HANDSHAKES: usize = 256;

/// A connection whose handshake is done.
struct Greeted {
    wire: Box<dyn Wire>,
    peer_epoch: Epoch,
    attempt: Option<AttemptId>,
}

pub(crate) struct Mesh {
    assignment: watch::Sender<Assignment>,
    leaving: watch::Sender<bool>,
    peers: JoinSet<()>,
    listening: JoinSet<()>,
}

impl Mesh {
    pub fn start(
        listener: TcpListener,
        endpoint: &Arc<Endpoint>,
        me: Identity,
        security: LinkSecurity,
        assignment: Assignment,
    ) -> Self {
        let assignment = watch::Sender::new(assignment);
        let leaving = watch::Sender::new(false);
        let mut peers = JoinSet::new();
        let mut incoming = Vec::new();
        for (worker, _) in endpoint.links.others() {
            let (sender, calls) = mpsc::channel(1);
            incoming.push(sender);
            let peer = Peer {
                endpoint: endpoint.clone(),
                me: me.clone(),
                security: security.clone(),
                worker,
                assignment: assignment.subscribe(),
                leaving: leaving.subscribe(),
                calls,
            };
            peers.spawn(peer.keep());
        }
        let acceptor = Acceptor {
            endpoint: endpoint.clone(),
            me,
            security,
            assignment: assignment.subscribe(),
            incoming,
        };
        let mut listening = JoinSet::new();
        listening.spawn(Arc::new(acceptor).listen(listener));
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

/// Answers the calls of the workers with lower indexes.
struct Acceptor {
    endpoint: Arc<Endpoint>,
    me: Identity,
    security: LinkSecurity,
    assignment: watch::Receiver<Assignment>,
    /// Where each caller's connections go, by its index.
    incoming: Vec<mpsc::Sender<Greeted>>,
}

impl Acceptor {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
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
            let acceptor = self.clone();
            tokio::spawn(async move {
                match within_greeting_time(acceptor.answer(socket)).await {
                    Ok((worker, greeted)) => drop(acceptor.incoming[worker].send(greeted).await),
                    Err(HandshakeError::OtherAttempt) => {}
                    Err(error) => tracing::info!("closed a connection from {address}: {error}"),
                }
                drop(permit);
            });
        }
    }

    async fn answer(&self, socket: TcpStream) -> Result<(usize, Greeted), HandshakeError> {
        let mut wire = self.security.accept(socket).await?;
        let attempt = *self.endpoint.attempt.borrow();
        let assignment = self.assignment.borrow().clone();
        let hello = Identity { attempt, ..self.me.clone() }.answer(&mut wire, &assignment).await?;
        Ok((hello.from as usize, Greeted { wire, peer_epoch: hello.from_epoch, attempt }))
    }
}

async fn within_greeting_time<T>(
    greeting: impl Future<Output = Result<T, HandshakeError>>,
) -> Result<T, HandshakeError> {
    timeout(GREETING_TIME, greeting).await.map_err(io::Error::from)?
}

/// Keeps up the connection to one other worker.
struct Peer {
    endpoint: Arc<Endpoint>,
    me: Identity,
    security: LinkSecurity,
    worker: usize,
    assignment: watch::Receiver<Assignment>,
    leaving: watch::Receiver<bool>,
    calls: mpsc::Receiver<Greeted>,
}

impl Peer {
    async fn keep(mut self) {
        let endpoint = self.endpoint.clone();
        let worker = self.worker;
        let mut leaving = self.leaving.clone();
        let mut attempts = endpoint.attempt.subscribe();
        let mut newer = None;
        loop {
            let Greeted { wire, peer_epoch, attempt } = match newer.take() {
                Some(greeted) => greeted,
                None => tokio::select! {
                    biased;
                    _ = leaving.wait_for(|leaving| *leaving) => return,
                    _ = attempts.changed() => continue,
                    greeted = self.connect() => greeted,
                },
            };
            let Some(session) = endpoint.connect(worker, attempt) else { continue };
            tracing::info!("connected to worker {worker}");
            let ended = tokio::select! {
                biased;
                _ = attempts.wait_for(|current| *current != attempt) => Ok(()),
                ended = session::run(wire, &endpoint, worker, session, leaving.clone()) => ended,
                () = moved(&mut self.assignment, worker, Some(peer_epoch)) => {
                    Err(io::Error::other("it has been moved"))
                }
                Some(greeted) = self.calls.recv() => {
                    newer = Some(greeted);
                    Err(io::Error::other("it has connected anew"))
                }
            };
            endpoint.disconnect(worker, ended.err().map(|error| error.to_string()));
        }
    }

    async fn connect(&mut self) -> Greeted {
        if self.worker < self.me.worker as usize {
            return match self.calls.recv().await {
                Some(greeted) => greeted,
                None => std::future::pending().await,
            };
        }
        self.me.attempt = *self.endpoint.attempt.borrow();
        if self.me.attempt.is_none() || self.endpoint.shared.checkpoints.is_suspended() {
            return std::future::pending().await;
        }
        let mut pause = REDIAL[0];
        let mut complaint = String::new();
        loop {
            let assignment = self.assignment.borrow().clone();
            let place = place_of(&assignment, self.worker);
            let call = async {
                let Some(Place { host, port, epoch, .. }) = place else {
                    return std::future::pending().await;
                };
                let dialing =
                    dial(&self.me, &self.security, (host, *port), self.worker, &assignment);
                match within_greeting_time(dialing).await {
                    Ok(wire) => {
                        return Some(Greeted {
                            wire,
                            peer_epoch: *epoch,
                            attempt: self.me.attempt,
                        });
                    }
                    // A failure is logged once it has lasted, since workers never start at quite the same time.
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
    security: &LinkSecurity,
    (host, port): (&str, u16),
    worker: usize,
    assignment: &Assignment,
) -> Result<Box<dyn Wire>, HandshakeError> {
    let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
    let mut wire = security.connect(socket).await?;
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
