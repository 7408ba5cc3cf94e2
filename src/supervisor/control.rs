//! The loopback socket that workers dial, to take orders, to report, and to keep checkpoints.
//!
//! A slot sees only a [`Link`], which outlasts connections: whenever its worker calls, it is told
//! all that currently holds.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use parking_lot::Mutex;
use storm_runtime::internal::check_caller;
use storm_scheduler::Asker;
use storm_topology::checkpoint::{Request, StoreError};
use storm_topology::metrics::WorkerReport;
use storm_topology::protocol::{FromWorker, Launch, MAX_LINE_BYTES, Orders, ToWorker};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::plan::Placement;
use super::{Caller, Lookups, Store, Taps, files};

/// Limits on callers that have not yet shown a worker's secret.
const MAX_UNAUTHENTICATED: usize = 64;
const MAX_HELLO_BYTES: usize = 4096;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// How many requests to the store one worker may have open.
const MAX_OPEN_REQUESTS: usize = 256;

type Lines = FramedRead<OwnedReadHalf, LinesCodec>;
type Reports = watch::Sender<Option<Arc<WorkerReport>>>;

#[derive(Clone)]
pub struct Commands {
    pub orders: Orders,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stop {
    pub drain: bool,
    pub deadline: Instant,
}

#[derive(Clone)]
struct Expected {
    commands: watch::Receiver<Commands>,
    reports: Reports,
    caller: Arc<Caller>,
}

pub struct Control {
    store: Store,
    pub taps: Taps,
    pub lookups: Lookups,
    /// The start of the secret of every worker that was ever started from this data folder.
    prefix: String,
    /// The workers that may call, by secret.
    expected: Mutex<HashMap<String, Expected>>,
    is_leaving: AtomicBool,
}

pub struct Link {
    pub commands: watch::Sender<Commands>,
    pub reports: watch::Receiver<Option<Arc<WorkerReport>>>,
    secret: String,
    control: Arc<Control>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.control.expected.lock().remove(&self.secret);
    }
}

/// Binds a free port, and writes its address to `file`.
pub async fn listen(file: &Path) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    files::replace(file, listener.local_addr()?.to_string().as_bytes())?;
    Ok(listener)
}

impl Control {
    pub fn new(file: &Path, store: Store) -> Self {
        let hash = ring::digest::digest(&ring::digest::SHA256, file.as_os_str().as_encoded_bytes());
        let prefix = hex::encode(&hash.as_ref()[..8]);
        Self {
            store,
            taps: Taps::default(),
            lookups: Lookups::default(),
            prefix,
            expected: Mutex::default(),
            is_leaving: AtomicBool::new(false),
        }
    }

    pub fn new_secret(&self) -> anyhow::Result<String> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new()).ok();
        Ok(self.prefix.clone() + &hex::encode(random.context("no source of randomness")?.expose()))
    }

    pub fn expect(self: &Arc<Self>, launch: &Launch, placement: &Placement) -> Link {
        let secret = &launch.control_secret;
        let orders = launch.orders.clone();
        let Placement { topology_id: topology, generation, epoch, .. } = placement.clone();
        let asker = Asker { topology, generation, epoch };
        let caller = Arc::new(Caller { asker, scratch_dir: launch.scratch_dir.clone() });
        let (commands, commands_end) = watch::channel(Commands { orders, stop: None });
        let (reports_end, reports) = watch::channel(None);
        let expected = Expected { commands: commands_end, reports: reports_end, caller };
        self.expected.lock().insert(secret.into(), expected);
        Link { commands, reports, secret: secret.into(), control: self.clone() }
    }

    /// From now on a worker whose link is dropped is one for the node's next run, not a leftover.
    pub fn leave_workers(&self) {
        self.is_leaving.store(true, Ordering::SeqCst);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let unauthenticated = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // The process is most likely out of file descriptors, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if let Err(why) = check_caller(&stream) {
                tracing::debug!("closed a connection: {why}");
                continue;
            }
            let Ok(permit) = unauthenticated.clone().try_acquire_owned() else { continue };
            let control = self.clone();
            tokio::spawn(async move {
                if let Err(error) = control.serve_connection(stream, permit).await {
                    tracing::debug!("a worker's connection ended: {error:#}");
                }
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, permit: impl Send) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let (reader, mut writer) = stream.into_split();
        let mut lines = Lines::new(reader, LinesCodec::new_with_max_length(MAX_HELLO_BYTES));
        let hello = timeout(HELLO_TIMEOUT, lines.next()).await?.context("no hello")??;
        let FromWorker::Hello { secret, .. } = serde_json::from_str(&hello)? else {
            bail!("the first message is not a hello");
        };
        let Some(Expected { commands, reports, caller }) =
            self.expected.lock().get(&secret).cloned()
        else {
            ensure!(!self.is_leaving.load(Ordering::SeqCst), "the node is stopping");
            // While another node on this machine restarts, its workers dial the port that it had.
            ensure!(secret.starts_with(&self.prefix), "it is another node's worker");
            // The caller is a leftover that could not be adopted. It ends itself, so no pid
            // need be trusted.
            send(&mut writer, &ToWorker::Stop { drain: false, deadline_ms: 1000 }).await?;
            // Closing with its reports unread would reset the connection, and lose the message.
            let drained = async { while let Some(Ok(_)) = lines.next().await {} };
            return Ok(timeout(HELLO_TIMEOUT, drained).await?);
        };
        drop(permit);
        *lines.decoder_mut() = LinesCodec::new_with_max_length(MAX_LINE_BYTES);
        let (answers, answered) = mpsc::channel(MAX_OPEN_REQUESTS);
        self.lookups.connect(caller.asker.clone(), &answers);
        let mut requests = JoinSet::new();
        let ask = |id, request| {
            while requests.try_join_next().is_some() {}
            if requests.len() >= MAX_OPEN_REQUESTS {
                let busy =
                    StoreError::Unavailable(format!("{MAX_OPEN_REQUESTS} requests are open"));
                // A worker that does not even read its answers is cut off.
                return Ok(answers.try_send(ToWorker::Answer { id, answer: Err(busy) })?);
            }
            let answer = (self.store)(caller.clone(), request);
            let answers = answers.clone();
            requests.spawn(async move {
                answers.send(ToWorker::Answer { id, answer: answer.await }).await.is_ok()
            });
            Ok(())
        };
        let taps = &self.taps;
        let topology_id = &caller.asker.topology;
        tokio::select! {
            result = pass_commands(commands, answered, taps, topology_id, writer) => result,
            result = take_messages(lines, reports, self, topology_id, ask) => result,
        }
    }
}

async fn pass_commands(
    mut commands: watch::Receiver<Commands>,
    mut answers: mpsc::Receiver<ToWorker>,
    taps: &Taps,
    topology_id: &str,
    mut writer: OwnedWriteHalf,
) -> anyhow::Result<()> {
    let mut sent_stop = None;
    let mut renewals = taps.renewals();
    renewals.mark_changed();
    loop {
        let Commands { orders, stop } = commands.borrow_and_update().clone();
        send(&mut writer, &ToWorker::Orders(orders)).await?;
        if let Some(Stop { drain, deadline }) = stop.filter(|_| stop != sent_stop) {
            let deadline_ms = deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
            send(&mut writer, &ToWorker::Stop { drain, deadline_ms }).await?;
            sent_stop = stop;
        }
        loop {
            tokio::select! {
                biased;
                changed = commands.changed() => break changed?,
                Some(answer) = answers.recv() => send(&mut writer, &answer).await?,
                Ok(()) = renewals.changed() => {
                    for lease in taps.leases(topology_id, Instant::now()) {
                        send(&mut writer, &lease).await?;
                    }
                }
            }
        }
    }
}

async fn take_messages(
    mut lines: Lines,
    reports: Reports,
    control: &Control,
    topology_id: &str,
    mut ask: impl FnMut(u64, Request) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    while let Some(line) = lines.next().await {
        match serde_json::from_str(&line?) {
            Ok(FromWorker::Report(report)) => drop(reports.send_replace(Some(Arc::new(report)))),
            Ok(FromWorker::Ask { id, request }) => ask(id, request)?,
            Ok(FromWorker::Tapped { id, catch }) => control.taps.catch(topology_id, id, catch),
            Ok(FromWorker::Inspected { id, answer }) => {
                control.lookups.answer(topology_id, id, answer)
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("cannot read a worker's message: {error}"),
        }
    }
    Ok(())
}

async fn send(writer: &mut OwnedWriteHalf, message: &ToWorker) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, BufReader};

    use super::*;

    #[tokio::test]
    async fn a_leftover_is_told_to_stop_and_another_nodes_worker_is_not() {
        let store: Store = Arc::new(|_, _| Box::pin(std::future::pending()));
        let [own, other] =
            ["a", "b"].map(|file| Arc::new(Control::new(Path::new(file), store.clone())));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(own.clone().serve(listener));
        for (starter, is_stopped) in [(own, true), (other, false)] {
            let secret = starter.new_secret().unwrap();
            let hello = serde_json::to_string(&FromWorker::Hello { version: 1, secret, pid: 1 });
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.write_all((hello.unwrap() + "\n").as_bytes()).await.unwrap();
            let answer = BufReader::new(socket).lines().next_line().await.unwrap();
            assert_eq!(answer.map(|line| line.contains("stop")), is_stopped.then_some(true));
        }
    }
}
