//! The numbers that tell what is current from what is stale.
//!
//! A cluster draws them all from one counter, its [`Revision`], so they only rise and none is
//! given out twice. Each is stored and sent as a bare integer.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

ids! {
    /// A version of the cluster's replicated state.
    Revision;
    /// One placement of one worker in a slot. A worker that moves gets a higher epoch, by which
    /// its peers refuse the process that it left behind. A restart in place keeps the epoch.
    Epoch;
    /// One assignment of a topology's executors to workers. A new generation restarts them all.
    Generation;
    /// The run of a topology between two rollbacks.
    AttemptId;
    /// One update of a topology to a new version.
    UpdateId;
    /// One request that a topology settle its tuples and commit a checkpoint before it restarts.
    HandoverId;
    /// One wait that the leader times.
    TimerId;
}

impl Epoch {
    /// The revision at which the worker was placed. An older state cannot know of the placement.
    pub fn placed_at(self) -> Revision {
        Revision(self.0)
    }
}
