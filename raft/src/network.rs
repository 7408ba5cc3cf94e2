//! The sending side of openraft's RPCs, in our wire types, over a [`Transport`].

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{VoteOf, WatchReceiverOf};
use openraft::{AnyError, BasicNode, RaftNetworkFactory, RaftNetworkV2};

use crate::adapter::{Metrics, Types};
use crate::format::{
    Applied, Candidacy, Entry, Envelope, LogId, Request, Response, Vote, decode, encode,
};
use crate::machine::Snapshot;
use crate::status::leads_a_quorum;
use crate::{ClusterId, NodeId, Records, Transport};

/// openraft would allow an append one heartbeat interval, which a busy disk exceeds.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Network {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub transport: Arc<dyn Transport>,
    /// The metrics are set as soon as the core exists, which needs the network first.
    pub metrics: Arc<OnceLock<WatchReceiverOf<Types, Metrics>>>,
}

impl Network {
    pub async fn call(
        &self,
        to: NodeId,
        address: &str,
        request: Request,
        timeout: Duration,
    ) -> Result<Response, String> {
        let message = encode(&Envelope { cluster: self.cluster, from: self.node, to, request });
        // openraft drops a heartbeat that is slow. On its own task it still arrives, and the
        // connection is kept.
        let call = self.transport.call(to, address, message, timeout);
        match tokio::spawn(tokio::time::timeout(timeout, call)).await {
            Ok(Ok(answer)) => decode(&answer?).map_err(|error| error.to_string()),
            _ => Err(format!("{address} did not answer in time")),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, to: NodeId, node: &BasicNode) -> Link {
        Link { network: self.clone(), to, first_address: node.addr.clone() }
    }
}

pub struct Link {
    network: Network,
    to: NodeId,
    first_address: String,
}

impl Link {
    /// The member's present address. openraft keeps a link when its member's address changes.
    fn address(&self) -> String {
        let recorded = self.network.metrics.get().and_then(|metrics| {
            Some(metrics.borrow_watched().membership_config.get_node(&self.to)?.addr.clone())
        });
        recorded.unwrap_or_else(|| self.first_address.clone())
    }

    async fn call(&self, request: Request) -> Result<Response, Unreachable<Types>> {
        let timeout = match request {
            Request::Snapshot { .. } => SNAPSHOT_TIMEOUT,
            _ => CALL_TIMEOUT,
        };
        self.network.call(self.to, &self.address(), request, timeout).await.map_err(unreachable)
    }

    async fn ballot(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request).await? {
            Response::Ballot { vote, granted, last } => {
                Ok(VoteResponse::new(vote.core(), last.map(LogId::core), granted))
            }
            other => Err(unexpected(other).into()),
        }
    }
}

fn unreachable(cause: String) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

fn unexpected(response: Response) -> Unreachable<Types> {
    match response {
        Response::Refused(cause) => unreachable(cause),
        _ => unreachable("the answer does not fit the request".into()),
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Arc<Records>;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let metrics = self.network.metrics.get();
        let request = Request::Append {
            vote: Vote::of(append.vote),
            previous: append.prev_log_id.map(LogId::of),
            entries: append.entries.into_iter().map(Entry::of).collect(),
            committed: append.leader_commit.map(LogId::of),
            has_quorum: metrics.is_some_and(|metrics| leads_a_quorum(&metrics.borrow_watched())),
        };
        Ok(match self.call(request).await? {
            Response::Done => AppendEntriesResponse::Success,
            Response::AppendedUpTo(id) => {
                AppendEntriesResponse::PartialSuccess(id.map(LogId::core))
            }
            // openraft panics on a conflict with nothing.
            Response::Conflict if append.prev_log_id.is_some() => AppendEntriesResponse::Conflict,
            Response::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.core()),
            other => return Err(unexpected(other).into()),
        })
    }

    /// Sends appends one at a time, and ends a stream that has lost its entries to a purge.
    ///
    /// openraft purges under a stream that it has abandoned, but tells the stream so only once it has
    /// nothing left to send. The stream would send empty appends for ever, and its follower would
    /// never catch up. A stream that ends is begun again from the follower's present position.
    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let appends = stream::unfold(Some(appends), |appends| async {
            let mut appends = appends?;
            let append = appends.next().await?;
            let is_stuck = append.entries.is_empty() && append.prev_log_id < append.leader_commit;
            Some((append, (!is_stuck).then_some(appends)))
        });
        stream_append_sequential(self, Box::pin(appends), option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Request::Vote(Candidacy::of(request))).await
    }

    /// openraft's default would grant every pre-vote without asking.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Request::PreVote(Candidacy::of(request))).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = Request::Snapshot {
            vote: Vote::of(vote),
            applied: Applied::of(&snapshot.meta),
            records: Arc::unwrap_or_clone(snapshot.snapshot),
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            response = self.call(request) => match response? {
                Response::Installed(vote) => Ok(SnapshotResponse::new(vote.core())),
                other => Err(unexpected(other).into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = Request::TransferLeader {
            vote: Vote::of(*transfer.from_leader()),
            to: *transfer.to_node_id(),
            last: transfer.last_log_id().copied().map(LogId::of),
        };
        match self.call(request).await? {
            Response::Done => Ok(Ok(())),
            other => Err(unexpected(other).into()),
        }
    }
}
