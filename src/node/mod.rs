//! A node: Raft, a supervisor and the web server in one process, and Nimbus while it leads.
//!
//! [`Node`] is what they share. Each of its loops lives with the rest of its job, and reads the
//! replicated state afresh on every turn, so none has anything to hand over or to recover.

mod api;
mod args;
pub mod backup;
mod blobs;
mod checkpoints;
mod folder;
mod membership;
mod nag;
mod net;
mod start;
mod state;
mod workers;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;
use storm_raft::Raft;
use storm_scheduler::BlobId;
use storm_scheduler::stats::StatsStore;
use storm_topology::assignment::NodeId;
use tokio::sync::{Semaphore, watch};

pub use api::submit::COPIES_UNCONFIRMED;
pub use args::{Args, DEFAULT_DATA_DIR};
pub use folder::{examine_store, is_data_folder};
use membership::{Claims, Leadership, Pledge};
use net::peers::{Peer, Peers};
use net::rpc::Placements;
pub use start::run;
use state::ChangeError;

use crate::security::ClusterToken;
use crate::supervisor::Supervisor;

struct Node {
    id: NodeId,
    /// As advertised.
    address: String,
    options: args::Options,
    token: Option<Arc<ClusterToken>>,
    started: Instant,
    peers: Arc<Peers>,
    /// Set once the node has a cluster.
    raft: OnceLock<Raft>,
    /// What is wrong with the node's Raft store, until the node has replaced it.
    damage: Mutex<Option<String>>,
    state: state::Replicated,
    pledge: Pledge,
    /// Whether the leader has said, since this process started, that the node has its seat.
    seated: AtomicBool,
    /// Whether it has since tried to fetch every bundle that it should keep.
    stocked: AtomicBool,
    /// The same for checkpoints.
    checkpoints_stocked: AtomicBool,
    claims: Claims,
    leadership: Leadership,
    blobs: blobs::Blobs,
    shelves: checkpoints::Shelves,
    /// A turn for each blob that is being fetched, so that it is fetched once.
    fetching: DashMap<BlobId, Arc<tokio::sync::Mutex<()>>>,
    /// The specs in the bundles that the API has read.
    specs: api::specs::Specs,
    submits: Semaphore,
    checks: Semaphore,
    supervisor: Supervisor,
    /// The revision of the last state that the supervisor was given.
    supervised: AtomicU64,
    /// The leader's last word on this node's workers, given while its appends did not arrive.
    placements: watch::Sender<Placements>,
    stats: Mutex<StatsStore>,
}

/// Why a node ends without a fault.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stop {
    /// It may be a restart, so workers are left for the next process to adopt.
    Terminated,
    Interrupted,
    Removed,
}

impl Node {
    fn raft(&self) -> Result<&Raft, ChangeError> {
        let waiting = || ChangeError::Unavailable("this node has not joined a cluster yet".into());
        self.raft.get().ok_or_else(waiting)
    }

    /// Each with whether it votes.
    fn members(&self) -> Vec<(Peer, bool)> {
        let members = self.raft.get().map(|raft| raft.status().members).unwrap_or_default();
        let locate = |id, address| self.peers.locate(NodeId(id), address);
        members.iter().map(|(&id, member)| (locate(id, &member.address), member.voter)).collect()
    }

    /// Only while it has a quorum.
    fn leader(&self) -> Option<Peer> {
        let status = self.raft.get()?.status();
        match NodeId(status.leader?) {
            id if id == self.id => Some(Peer { id: Some(id), address: self.address.clone() }),
            id => Some(self.peers.locate(id, &status.members.get(&id.0)?.address)),
        }
    }
}
