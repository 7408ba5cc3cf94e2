//! Who is in the cluster: how a node enters it, stays in it, leads it and leaves it.

mod bootstrap;
mod foreign_cluster;
pub mod heal;
mod heartbeat;
mod leader;
mod leave;

pub use bootstrap::{Bootstrap, Origin};
pub use foreign_cluster::ForeignClusterCalls;
pub use heartbeat::Membership;
pub use leader::Leader;
pub use leave::{evacuate, remove};
