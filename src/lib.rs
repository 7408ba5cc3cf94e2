//! Internal to the `storm-node` binary: a cluster's node, its workers, and the client that drives
//! them. Topology authors want `storm-runtime`.

mod bundle;
mod catalog;
mod cli;
mod node;
mod security;
mod supervisor;

pub use cli::main;
