//! Writes and current reads, from any node.
//!
//! A command is sent only after the leader has just proved its quorum, and is never sent again
//! once it may have been logged. So a write to a dead or cut-off leader waits for the next one or
//! fails cleanly, and no write is applied twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{Instant as _, ReadPolicy};
use tokio::time::{Instant, sleep, timeout};

use crate::adapter::{Command, Metrics};
use crate::format::{Request, Response};
use crate::{Error, MAX_COMMAND_BYTES, NodeId, Raft};

/// How long after the last sign of a quorum a write still waits for an election. Later ones fail
/// at once.
const ELECTION_WAIT: Duration = Duration::from_millis(3500);
/// The longest wait for a leader that seems well, or for this node to catch up with it.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A probe has this long for a round trip to the leader and two from it. A new leader ends the wait
/// sooner.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A voter that takes longer than this to refuse a call may only be slow.
const PING_WAIT: Duration = Duration::from_millis(100);
pub const POLL: Duration = Duration::from_millis(25);

impl Raft {
    /// Commits `command` and returns the machine's reply. This node then shows its effect, unless
    /// it has been cut off in between.
    pub async fn write(&self, command: Vec<u8>) -> Result<Vec<u8>, Error> {
        if command.len() > MAX_COMMAND_BYTES {
            return Err(Error::TooLarge(command.len()));
        }
        let start = Instant::now();
        loop {
            let (leader, index) = self.find_leader(start).await?;
            let outcome = if leader == self.node_id() {
                self.write_here(command.clone()).await
            } else {
                self.forward(leader, Request::Write { command: command.clone(), sent_at: index })
                    .await
            };
            match outcome {
                Ok((index, reply)) => {
                    // The write is committed, so it must be reported as done in any case.
                    let _ = self.wait_applied(index).await;
                    return Ok(reply);
                }
                Err(Error::NotLeader) => sleep(POLL).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Commits `command` only if this node leads: for decisions that are a leader's own.
    pub async fn write_as_leader(&self, command: Vec<u8>) -> Result<Vec<u8>, Error> {
        Ok(self.write_here(command).await?.1)
    }

    /// Waits until this node shows every write that was confirmed, anywhere, before the call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let (_, index) = self.find_leader(Instant::now()).await?;
        self.wait_applied(index).await
    }

    /// A leader that has just heard from a majority, and the index that it had committed.
    async fn find_leader(&self, start: Instant) -> Result<(NodeId, u64), Error> {
        let has_failed = AtomicBool::new(false);
        let probe = async {
            loop {
                let leader = self.metrics().current_leader;
                let wait = self.0.core.wait(None);
                let index = tokio::select! {
                    biased;
                    index = self.read_index_of(leader) => index,
                    Ok(_) = wait.metrics(|now| now.current_leader != leader, "a new leader") => continue,
                };
                if let Some(found) = leader.zip(index) {
                    return found;
                }
                has_failed.store(true, Ordering::Relaxed);
                sleep(POLL).await;
            }
        };
        tokio::select! {
            biased;
            error = self.give_up(start, &has_failed) => Err(error),
            found = probe => Ok(found),
        }
    }

    /// Waits until there is no leader worth waiting for.
    async fn give_up(&self, start: Instant, has_failed: &AtomicBool) -> Error {
        let mut last_ping = Instant::now();
        let mut is_first = true;
        loop {
            let metrics = self.metrics();
            if let Err(fatal) = &metrics.running_state {
                return Error::Stopped(fatal.to_string());
            }
            if self.contact(&metrics).at.elapsed() > ELECTION_WAIT || start.elapsed() > MAX_WAIT {
                return Error::NoQuorum;
            }
            let looks_bad = has_failed.load(Ordering::Relaxed) || self.leader(&metrics).is_none();
            if (is_first && looks_bad) || last_ping.elapsed() > PING_INTERVAL {
                if self.most_voters_are_down(&metrics).await {
                    self.forget_leader();
                    return Error::NoQuorum;
                }
                last_ping = Instant::now();
                is_first = false;
            }
            sleep(POLL).await;
        }
    }

    async fn read_index_of(&self, leader: Option<NodeId>) -> Option<u64> {
        match leader? {
            leader if leader == self.node_id() => self.read_index_here().await.ok(),
            leader => match self.ask(leader, Request::ReadIndex, PROBE_TIMEOUT).await {
                Ok(Response::ReadIndex(index)) => Some(index),
                _ => None,
            },
        }
    }

    /// Whether calls to a majority fail outright, in which case there is no election to wait for.
    async fn most_voters_are_down(&self, metrics: &Metrics) -> bool {
        let voters = metrics.membership_config.get_joint_config().last();
        let Some(voters) = voters else { return false };
        let is_down = async |&voter: &NodeId| {
            let call = timeout(PING_WAIT, self.ask(voter, Request::Ping, PING_INTERVAL));
            voter != metrics.id && matches!(call.await, Ok(Err(_)))
        };
        let down = join_all(voters.iter().map(is_down)).await.into_iter().filter(|down| *down);
        voters.len() - down.count() <= voters.len() / 2
    }

    pub(crate) async fn read_index_here(&self) -> Result<u64, Error> {
        let probe = self.0.core.get_read_linearizer(ReadPolicy::ReadIndex);
        match timeout(PROBE_TIMEOUT, probe).await {
            Ok(Ok(read)) => Ok(read.read_log_id().index()),
            _ => Err(Error::NotLeader),
        }
    }

    pub(crate) async fn write_here(&self, command: Vec<u8>) -> Result<(u64, Vec<u8>), Error> {
        if command.len() > MAX_COMMAND_BYTES {
            return Err(Error::TooLarge(command.len()));
        }
        match self.while_quorum(self.0.core.client_write(Command(command))).await? {
            Ok(written) => Ok((written.log_id.index, written.data)),
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Err(Error::NotLeader),
            Err(_) => Err(Error::Unconfirmed),
        }
    }

    async fn forward(&self, leader: NodeId, write: Request) -> Result<(u64, Vec<u8>), Error> {
        match self.while_quorum(self.ask(leader, write, MAX_WAIT)).await? {
            Ok(Response::Written { index, reply }) => Ok((index, reply)),
            Ok(Response::Refused(_)) => Err(Error::NotLeader),
            _ => Err(Error::Unconfirmed),
        }
    }

    async fn ask(&self, to: NodeId, request: Request, limit: Duration) -> Result<Response, String> {
        let membership = self.metrics().membership_config;
        let Some(node) = membership.get_node(&to) else {
            return Ok(Response::Refused("the leader's address is not known yet".into()));
        };
        self.0.network.call(to, &node.addr, request, limit).await
    }

    async fn wait_applied(&self, index: u64) -> Result<(), Error> {
        let wait = self.0.core.wait(None);
        match self.while_quorum(wait.applied_index_at_least(Some(index), "catching up")).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::NoQuorum),
        }
    }

    /// Waits for work that needs a quorum, which would hang for as long as there is none.
    pub(crate) async fn while_quorum<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let lost = async {
            loop {
                sleep(4 * POLL).await;
                if self.contact(&self.metrics()).at.elapsed() > ELECTION_WAIT {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            _ = timeout(MAX_WAIT, lost) => Err(Error::Unconfirmed),
        }
    }
}
