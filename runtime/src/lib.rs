//! Write spouts, bolts and topologies for storm-node.
//!
//! A program declares its topology with a [`TopologyBuilder`] and hands it to [`main`]. Run it to
//! try the topology in one process, and give it to `storm-node submit` to run it on a cluster.
//!
//! ```no_run
//! use std::process::ExitCode;
//! use storm_runtime::{Bolt, Collector, Next, Result, Spout, SpoutCollector, TopologyBuilder, Tuple};
//!
//! struct Greeting;
//!
//! impl Spout for Greeting {
//!     type Id = ();
//!
//!     fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
//!         out.emit(("hello stream",));
//!         Ok(Next::Done)
//!     }
//! }
//!
//! struct Split;
//!
//! impl Bolt for Split {
//!     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
//!         for word in input.get::<&str>(0)?.split_whitespace() {
//!             out.emit((word,)); // Anchored to `input`, which `Ok` acks.
//!         }
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> ExitCode {
//!     let mut topology = TopologyBuilder::new("words");
//!     topology.spout("lines", || Greeting).outputs(["line"]);
//!     topology.bolt("split", || Split).parallelism(4).outputs(["word"]).shuffle_grouping("lines");
//!     storm_runtime::main(topology)
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Read a source | [`Spout`] with [`Retries`], or [`FeedSpout`] |
//! | Work on tuples | [`Bolt`], or [`AsyncBolt`] to await I/O |
//! | Ack later, or emit from another thread | [`Held`], [`Emitter`] |
//! | Say what an error means | [`ErrorKind`] |
//! | Keep state | [`State`], [`Timer`], [`Entries`], [`window`] |
//! | Write each record once | [`TwoPhaseSink`] |
//! | Run another language | [`multilang`] |
//! | Test | [`testing`] |
//!
//! A cluster with a token needs the `tls` feature, which encrypts the links between workers.

#![warn(missing_docs, missing_debug_implementations)]

mod adapters;
mod bolt;
mod builder;
mod checkpoint;
mod collector;
mod context;
mod dead_letters;
mod durable;
mod emit;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod handles;
mod host;
mod log_rotation;
pub mod multilang;
mod net;
mod position;
mod proc;
mod program;
mod python;
mod retries;
mod row;
mod secrets;
mod services;
mod spill;
mod spout;
mod state;
pub mod testing;
#[cfg(feature = "tls")]
mod tls;
mod tuple;
mod value;
pub mod window;
mod worker;

pub use adapters::{
    AsyncBolt, AsyncCollector, Concurrent, FeedId, FeedSpout, Feeder, TwoPhase, TwoPhaseSink,
};
pub use bolt::{Bolt, Combine, CustomGrouping};
pub use builder::{BoltDeclarer, Source, SpoutDeclarer, TopologyBuilder};
pub use collector::Collector;
pub use context::{ComponentInfo, Context, InputInfo, Metric};
pub use emit::Emit;
pub use error::{Error, ErrorKind, Result};
pub use handles::{Emitter, Held};
pub use position::SourcePart;
pub use program::main;
pub use retries::{Due, Retries};
pub use row::Row;
pub use spout::{FailReason, Next, Spout, SpoutCollector};
pub use state::{
    AsKey, Cursor, Entries, Keeps, Key, ListState, ListView, MapKey, MapState, MapView, State,
    StateValue, StateView, Timer,
};
pub use storm_topology::layout::TaskId;
pub use storm_topology::metrics::FailKind;
pub use storm_topology::spec::{DEFAULT_STREAM, ERRORS_STREAM, Grouping, Guarantee};
pub use tuple::{Field, OwnedTuple, Tuple};
pub use value::{
    Decimal, DecimalRef, FromValue, Nested, Timestamp, ToValue, Value, ValueRef, Values,
};

/// These items are only for the `storm-node` binary and connectors of the same release, and this
/// crate's tests.
#[doc(hidden)]
pub mod internal {
    pub use storm_topology::protocol::OUTPUT_DIR_ENV;
    pub use storm_topology::spec::{InputOrder, Overwrites, find_field};
    pub use storm_topology::state::COPY_ID;

    pub use crate::bolt::Batching;
    pub use crate::builder::{
        batching_bolt, bounded, keeps_of, overwrites, skips_backlog, state_traits_of, with_spec,
    };
    pub use crate::collector::has_ended;
    pub use crate::context::{can_resume, commits_are_final, is_local_run};
    pub use crate::engine::arrival_order::{ArrivalOrder, arrival_order, needs_order};
    pub use crate::engine::transport::bulletins::{post_bulletin, read_bulletin, remote_tasks};
    pub use crate::host::{HostLaunch, HostSite, add_hosted};
    pub use crate::net::owner::{check_caller, check_listener};
    pub use crate::program::{run_local, serve_worker};
    pub use crate::row::{Column, row_of};
    pub use crate::spout::{is_acking, wants_more};
    pub use crate::state::follow_sources;
    pub use crate::state::{keep_output, precedes_stop, put_blob};
    pub use crate::testing::topology::reports;
    pub use crate::tuple::value_at;
    pub use crate::value::encoding::{read_value, write_value};
    pub use crate::value::path::FieldPath;
    pub use crate::value::{decimal_ref, rule};
    pub use crate::window::running::{Running, add_running};
    pub use crate::window::spelling::{NONE, spell_span};

    pub mod durable {
        pub use crate::durable::*;
    }

    pub mod log_rotation {
        pub use crate::log_rotation::*;
    }

    pub mod python {
        pub use crate::python::{Declared, DeclaredState, Python};
    }

    pub mod simulated {
        pub use crate::worker::simulated::*;
    }

    pub mod spill {
        pub use crate::spill::*;
    }

    pub mod proc {
        pub use crate::proc::*;
    }

    /// Each target's name, `run` and `seeds`.
    #[cfg(fuzzing)]
    pub const FUZZ_TARGETS: [(&str, fn(&[u8]) -> usize, fn() -> Vec<Vec<u8>>); 3] = [
        ("checkpoints", crate::checkpoint::fuzz::run, crate::checkpoint::fuzz::seeds),
        ("frames", crate::net::fuzz::run, crate::net::fuzz::seeds),
        ("multilang", crate::multilang::fuzz::run, crate::multilang::fuzz::seeds),
    ];

    #[cfg(feature = "tls")]
    pub mod tls {
        pub use crate::tls::*;
    }
}

/// Gives the same cases on every run, so that a property test cannot be flaky.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5707),
        failure_persistence: None,
        ..Config::default()
    }
}
