//! A node that was wiped and then started without `--join` founds an empty cluster at an address
//! where its former cluster still looks for it. It takes no work while that cluster calls on it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::node::cluster::Cluster;
use crate::node::folder::how_to_clear;

/// A fresh founder holds back for this long after its former cluster last called.
const HOLD_BACK_FOR: Duration = Duration::from_secs(10);

pub struct ForeignClusterCalls {
    /// This node's address and data folder, for the advice to the operator.
    address: String,
    data_dir: PathBuf,
    latest: Mutex<Option<ForeignCall>>,
}

/// A call from another cluster that took this node for a member that it has lost.
struct ForeignCall {
    at: Instant,
    cluster: u64,
    /// Whether the log has told of the conflict. The first call can come before Raft has started.
    is_logged: bool,
}

impl ForeignClusterCalls {
    pub fn new(address: String, data_dir: PathBuf) -> Self {
        Self { address, data_dir, latest: Mutex::default() }
    }

    pub fn record(&self, foreign: u64, own: Option<&Cluster>) {
        let is_conflict = own.is_some_and(Cluster::is_fresh);
        let call = ForeignCall { at: Instant::now(), cluster: foreign, is_logged: is_conflict };
        let earlier = self.latest.lock().replace(call);
        if is_conflict && !earlier.is_some_and(|call| call.is_logged) {
            tracing::error!("{}", self.advice(foreign));
        }
    }

    /// Fails while this node's own cluster is fresh, and another one has called lately.
    pub fn check(&self, own: &Cluster) -> Result<(), String> {
        match &*self.latest.lock() {
            Some(call) if call.at.elapsed() < HOLD_BACK_FOR && own.is_fresh() => {
                Err(self.advice(call.cluster))
            }
            _ => Ok(()),
        }
    }

    fn advice(&self, foreign: u64) -> String {
        let address = &self.address;
        format!(
            "this node founded a new cluster, but cluster {foreign:016x} still has a member at \
             {address}, so it takes no topologies and no nodes. To rejoin that cluster, stop this \
             node, {}, and start it with --join. To keep both, run `storm-node remove {address}` \
             on the other",
            how_to_clear(&self.data_dir),
        )
    }
}
