//! Tests of the `storm-node` binary, as real processes on loopback sockets. They need Linux.

mod failover;
mod harness;
mod jobs;
mod membership;
mod usage;
mod validate;
