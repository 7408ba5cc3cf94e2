//! Storm jars, run as they are. These tests need a JDK, and the jars that `.ci/java fetch` fetches.
//!
//! Their topologies are in `tests/java/src`, which becomes one jar.

mod api;
mod commands;
mod cycles;
mod faults;
mod flux;
mod harness;
mod jdks;
mod mixed;
#[cfg(feature = "kafka")]
mod modules;
mod published;
mod sparse;
mod start;
mod storm_jars;
mod streams;
mod trident;

pub use self::harness::*;
