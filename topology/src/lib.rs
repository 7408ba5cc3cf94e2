//! Internal to storm-node: the vocabulary of topologies.
//!
//! What a topology is, how its tasks are numbered and placed, and what workers report. No sockets
//! and no async runtime, so that every other crate can depend on it.

pub mod assignment;
pub mod carry;
pub mod checkpoint;
pub mod config;
pub mod cycles;
pub mod dead_letter;
pub mod histogram;
pub mod ids;
pub mod inspect;
pub mod java;
pub mod layout;
pub mod metrics;
pub mod problem;
pub mod protocol;
pub mod secrets;
pub mod service;
pub mod spec;
pub mod state;
pub mod tap;
pub mod trident;
pub mod validate;
pub mod versioned;
#[cfg(feature = "yaml")]
pub mod yaml;
