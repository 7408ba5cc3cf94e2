//! A running replica: starting, stopping, and answering peers.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteResponse,
};
use openraft::{Config, Instant as _, SnapshotPolicy, TokioInstant as Instant};
use parking_lot::Mutex;

use crate::adapter::{Core, Metrics, Types};
use crate::format::{Entry, Envelope, LogId, Payload, Request, Response, Vote, decode, encode};
use crate::log::Log;
use crate::machine::{Snapshot, StateMachine};
use crate::network::{Network, SNAPSHOT_TIMEOUT};
use crate::status::{LEASE, QuorumContact};
use crate::{
    ClusterId, Error, MAX_COMMAND_BYTES, MAX_WRITE_LAG, Machine, NodeId, Store, Transport,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// openraft ignores an answer that takes longer than its own heartbeat interval, so a leader on a
/// busy machine or a slow link would never have a quorum. It is given this as its interval, and
/// the heartbeats are set off from here.
const HEARTBEAT_ANSWER_MS: u64 = ELECTION_MIN_MS - 1;
/// A dead leader is replaced after the lease plus a wait between this and the lease again.
const ELECTION_MIN_MS: u64 = 600;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The log is purged after this many entries. A fifth as many are kept for slow followers.
    pub snapshot_every: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { snapshot_every: 500 }
    }
}

/// One node's replica. Clones share it.
#[derive(Clone)]
pub struct Raft(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub core: Core,
    pub network: Network,
    pub contact: Mutex<QuorumContact>,
    /// The term in which this node last looked at its members, and when it first did in that term.
    /// A member that it has not heard from counts as silent since then.
    pub watching_since: Mutex<Option<(u64, Instant)>>,
    /// Whether the replica has stopped because the leader's log contradicts what it has applied.
    has_diverged: AtomicBool,
}

impl Raft {
    /// Starts on a store that has founded or joined a cluster.
    pub async fn start(
        store: Store,
        machine: Box<dyn Machine>,
        transport: Arc<dyn Transport>,
        settings: Settings,
    ) -> io::Result<Self> {
        let cluster = store.cluster_id()?.ok_or(io::Error::other("the node is in no cluster"))?;
        let node = store.node_id();
        let config = Config {
            heartbeat_interval: HEARTBEAT_ANSWER_MS,
            enable_heartbeat: false,
            election_timeout_min: ELECTION_MIN_MS,
            election_timeout_max: LEASE.as_millis() as u64,
            install_snapshot_timeout: SNAPSHOT_TIMEOUT.as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(settings.snapshot_every),
            max_in_snapshot_log_to_keep: settings.snapshot_every / 5,
            backoff: "50ms 100ms 200ms ...400ms".into(),
            enable_pre_vote: Some(true),
            enable_leader_restore: Some(false),
            // A wiped or damaged store gets a new id. Only a folder that is put back from a copy,
            // seal and all, still goes backwards, and the leader then sends it what it forgot.
            allow_log_reversion: Some(true),
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let network = Network { cluster, node, transport, metrics: Arc::default() };
        let machine = StateMachine::open(store.clone(), machine)?;
        let core = Core::new(node, config, network.clone(), Log(store), machine)
            .await
            .map_err(|error| io::Error::other(error.to_string()))?;
        let _ = network.metrics.set(core.metrics());
        let contact = Mutex::new(QuorumContact { leader: None, at: Instant::now() });
        let inner = Arc::new(Inner {
            core,
            network,
            contact,
            watching_since: Mutex::default(),
            has_diverged: AtomicBool::new(false),
        });
        tokio::spawn(send_heartbeats(Arc::downgrade(&inner)));
        Ok(Self(inner))
    }

    pub fn node_id(&self) -> NodeId {
        self.0.network.node
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.0.network.cluster
    }

    pub async fn shutdown(&self) {
        let _ = self.0.core.shutdown().await;
    }

    /// Waits until the replica stops, as it does when its disk fails or fills, and says why.
    pub async fn stopped(&self) -> Error {
        let mut metrics = self.0.core.metrics();
        loop {
            let open = metrics.changed().await.is_ok();
            if self.0.has_diverged.load(Ordering::Relaxed) {
                return Error::Diverged;
            }
            match &metrics.borrow_watched().running_state {
                Err(fatal) => return Error::Stopped(fatal.to_string()),
                Ok(()) if !open => return Error::Stopped("its task ended".into()),
                Ok(()) => {}
            }
        }
    }

    pub(crate) fn metrics(&self) -> Metrics {
        self.0.core.metrics().borrow_watched().clone()
    }

    /// Answers a message from a peer's [`Transport`]. Any bytes are safe to pass.
    pub async fn handle(&self, message: &[u8]) -> Vec<u8> {
        let response = match decode::<Envelope>(message) {
            Err(error) => Err(error.into()),
            Ok(envelope) if envelope.cluster != self.cluster_id() => {
                Err("this node belongs to another cluster".into())
            }
            Ok(envelope) if envelope.to != self.node_id() => {
                Err("another node now has this address".into())
            }
            Ok(envelope) => self.answer(envelope.from, envelope.request).await,
        };
        encode(&response.unwrap_or_else(|cause| Response::Refused(cause.to_string())))
    }

    /// A current leader has every applied entry, unless voters have forgotten what they confirmed.
    /// Following one that has not would leave the nodes with different states, or overwrite the
    /// last copy of a confirmed write.
    async fn stop_if_diverged(
        &self,
        vote: Vote,
        of_leader: impl IntoIterator<Item = LogId>,
    ) -> Result<(), Error> {
        let metrics = self.metrics();
        let Some(applied) = metrics.last_applied.map(LogId::of) else { return Ok(()) };
        let own = Vote::of(metrics.vote);
        let is_current = (vote.term, vote.node) >= (own.term, own.node);
        let replaces_applied =
            |id: LogId| id.index <= applied.index && id.leadership() > applied.leadership();
        if !is_current || !of_leader.into_iter().any(replaces_applied) {
            return Ok(());
        }
        self.0.has_diverged.store(true, Ordering::Relaxed);
        self.shutdown().await;
        Err(Error::Diverged)
    }

    async fn answer(
        &self,
        from: NodeId,
        request: Request,
    ) -> Result<Response, Box<dyn std::error::Error + Send + Sync>> {
        let core = &self.0.core;
        Ok(match request {
            Request::Append { vote, previous, entries, committed, has_quorum } => {
                check_append(vote, previous, &entries)?;
                let ids = previous.into_iter().chain(entries.iter().map(|entry| entry.id));
                self.stop_if_diverged(vote, ids).await?;
                let append = AppendEntriesRequest {
                    vote: vote.core(),
                    prev_log_id: previous.map(LogId::core),
                    entries: entries.into_iter().map(Entry::core).collect::<io::Result<_>>()?,
                    leader_commit: committed.map(LogId::core),
                };
                let response = core.append_entries(append).await?;
                if has_quorum && !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                    *self.0.contact.lock() =
                        QuorumContact { leader: Some(from), at: Instant::now() };
                }
                match response {
                    AppendEntriesResponse::Success => Response::Done,
                    AppendEntriesResponse::PartialSuccess(id) => {
                        Response::AppendedUpTo(id.map(LogId::of))
                    }
                    AppendEntriesResponse::Conflict => Response::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => Response::HigherVote(Vote::of(vote)),
                }
            }
            Request::PreVote(candidacy) => ballot(core.pre_vote(candidacy.core()).await?),
            Request::Vote(candidacy) => ballot(core.vote(candidacy.core()).await?),
            Request::Snapshot { vote, applied, records } => {
                check_append(vote, applied.last, &[])?;
                self.stop_if_diverged(vote, applied.last).await?;
                let snapshot = Snapshot { meta: applied.core()?, snapshot: Arc::new(records) };
                let response = core.install_full_snapshot(vote.core(), snapshot).await?;
                Response::Installed(Vote::of(response.vote))
            }
            Request::TransferLeader { vote, to, last } => {
                let transfer = TransferLeaderRequest::new(vote.core(), to, last.map(LogId::core));
                core.handle_transfer_leader(transfer).await??;
                Response::Done
            }
            Request::Ping => Response::Done,
            Request::ReadIndex => Response::ReadIndex(self.read_index_here().await?),
            Request::Write { sent_at, .. }
                if self.metrics().last_log_index > Some(sent_at.saturating_add(MAX_WRITE_LAG)) =>
            {
                return Err("the write was held up on its way".into());
            }
            Request::Write { command, .. } => match self.write_here(command).await {
                Ok((index, reply)) => Response::Written { index, reply },
                Err(Error::Unconfirmed) => Response::Unconfirmed,
                Err(refusal) => return Err(refusal.into()),
            },
        })
    }
}

/// Sets off a leader's heartbeats, until the replica is dropped.
async fn send_heartbeats(replica: Weak<Inner>) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        let Some(replica) = replica.upgrade() else { return };
        let leads = replica.core.metrics().borrow_watched().state.is_leader();
        if leads && replica.core.trigger().heartbeat().await.is_err() {
            return;
        }
    }
}

fn ballot(response: VoteResponse<Types>) -> Response {
    Response::Ballot {
        vote: Vote::of(response.vote),
        granted: response.vote_granted,
        last: response.last_log_id.map(LogId::of),
    }
}

/// openraft asserts what a sound leader would send, so an unsound message must not reach it.
fn check_append(
    vote: Vote,
    previous: Option<LogId>,
    entries: &[Entry],
) -> Result<(), &'static str> {
    let mut last = previous;
    for entry in entries {
        if !entry.id.follows(last) {
            return Err("the entries are out of order");
        }
        if matches!(&entry.payload, Payload::Command(bytes) if bytes.len() > MAX_COMMAND_BYTES) {
            return Err("an entry is too large");
        }
        last = Some(entry.id);
    }
    if !vote.committed || last.is_some_and(|id| id.leadership() > (vote.term, vote.node)) {
        return Err("the sender is not the leader of these entries");
    }
    Ok(())
}
