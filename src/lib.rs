//! Internal to the `storm-node` binary: a cluster's node, its workers, and the client that drives
//! them. Topology authors want `storm-runtime`.
//!
//! Each folder uses only those after it: `cli`, `node`, `supervisor`, `bundle`, `catalog`, and
//! last `java` and `security`.

mod address;
mod bundle;
mod catalog;
mod cli;
mod clock;
mod invalid;
mod java;
mod node;
mod python;
mod security;
#[cfg(test)]
mod simulation;
mod supervisor;
mod temporary;

pub use cli::main;
use invalid::Invalid;
