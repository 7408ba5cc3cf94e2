//! A node that has founded a cluster where a member of another one used to be. It takes no work
//! while that other cluster still calls on it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::node::Node;
use crate::node::folder::how_to_clear;

/// A fresh founder holds back for this long after its former cluster last called.
const CLAIM_LASTS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Claims {
    /// When a node of another cluster last took this one for a member that it has lost.
    latest: Mutex<Option<(Instant, u64)>>,
    /// Whether the log has told of that claim. The first can come before this node has a member.
    is_logged: AtomicBool,
}

impl Node {
    pub fn note_claim(&self, cluster: u64) {
        *self.claims.latest.lock() = Some((Instant::now(), cluster));
        let checked = self.check_not_rival();
        let said = self.claims.is_logged.swap(checked.is_err(), Ordering::Relaxed);
        if let (false, Err(why)) = (said, checked) {
            tracing::error!("{why}");
        }
    }

    /// Fails on a node that was wiped and then started without `--join`, which has founded an
    /// empty cluster where its former one still looks for it.
    pub fn check_not_rival(&self) -> Result<(), String> {
        let claim = self.claims.latest.lock().filter(|(at, _)| at.elapsed() < CLAIM_LASTS);
        match claim {
            Some((_, cluster)) if self.is_fresh_founder() => Err(format!(
                "this node founded a new cluster, but cluster {cluster:016x} still has a member at \
                 {}, so it takes no topologies and no nodes. To rejoin that cluster, stop this \
                 node, {}, and start it with --join. To keep both, run `storm-node remove {}` \
                 on the other",
                self.address,
                how_to_clear(&self.options.data_dir),
                self.address,
            )),
            _ => Ok(()),
        }
    }

    pub fn is_fresh_founder(&self) -> bool {
        self.members().len() == 1 && self.state.get().topologies().next().is_none()
    }
}
