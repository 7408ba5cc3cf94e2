//! Answers what hosted components ask for beside tuples: Trident's state, and DRPC.
//!
//! A worker of a cluster passes each request to its node. A local run answers by itself. Every call
//! blocks its thread.

mod local;
mod node;

use storm_topology::service::{Reply, Request};

pub(crate) use self::local::LocalServices;
pub(crate) use self::node::NodeServices;

pub(crate) trait Services: Send + Sync {
    /// Waits for as long as the cause of a failure may pass, unless `is_stopping` says to give up.
    fn answer(&self, request: Request, is_stopping: &dyn Fn() -> bool) -> Result<Reply, String>;
}
