//! Tests of the `storm-node` binary, as real processes on loopback sockets. They need Linux.

mod harness;
mod usage;
