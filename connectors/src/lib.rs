//! Built-in spouts and bolts for storm-node.
//!
//! Each is made from an options struct, whose fields are the keys of `with` in a topology file.
//!
//! ```no_run
//! use std::process::ExitCode;
//! use storm_connectors::*;
//! use storm_runtime::TopologyBuilder;
//!
//! fn main() -> ExitCode {
//!     let mut topology = TopologyBuilder::new("wordcount");
//!     topology
//!         .spout("lines", || FileSpout::new(FileSpoutOptions::new("book.txt")))
//!         .outputs(["line"]);
//!     topology
//!         .bolt("split", || Split::new(SplitOptions::default()))
//!         .outputs(["word"])
//!         .shuffle_grouping("lines");
//!     CountOptions::new(["word"]).add_to(&mut topology, "count").fields_grouping("split", ["word"]);
//!     topology
//!         .bolt("out", || FileSink::new(FileSinkOptions::new("counts.jsonl")))
//!         .global_grouping("count");
//!     storm_runtime::main(topology)
//! }
//! ```

#![warn(missing_docs)]

#[cfg(any(feature = "http", feature = "kafka", feature = "redis", feature = "sql"))]
mod credentials;
#[cfg(feature = "cel")]
mod expression;
mod fields;
mod file;
mod generator;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod keyed;
/// For the `storm-node` binary of the same release only.
#[doc(hidden)]
pub mod kind;
mod options;
mod output;
mod record;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
mod service;
#[cfg(feature = "sql")]
mod sql;
mod transform;

#[cfg(any(feature = "http", feature = "kafka", feature = "redis", feature = "sql"))]
pub use self::credentials::{Credential, Tls};
pub use self::file::{FileSpout, FileSpoutOptions};
pub use self::generator::{Generated, Generator, GeneratorOptions};
#[cfg(feature = "http")]
pub use self::http::{
    HttpMethod, HttpRequest, HttpRequestOptions, HttpSpout, HttpSpoutOptions, Webhook,
    WebhookOptions,
};
#[cfg(feature = "kafka")]
pub use self::kafka::{
    KafkaFormat, KafkaSink, KafkaSinkOptions, KafkaSpout, KafkaSpoutOptions, KafkaStart,
    KafkaTransaction, KafkaTransactionalSink, Sasl, SaslMechanism,
};
#[cfg(feature = "cel")]
pub use self::keyed::alert::{Alert, AlertOptions};
pub use self::keyed::count::{Count, CountOptions};
pub use self::keyed::dedupe::DedupeOptions;
pub use self::keyed::join::{JoinOptions, JoinType};
pub use self::keyed::window::WindowOptions;
pub use self::output::file::{FileMode, FileSink, FileSinkOptions};
pub use self::output::stdout::{StdoutSink, StdoutSinkOptions};
pub use self::record::reader::FileFormat;
pub use self::record::{FieldType, Notation};
#[cfg(feature = "redis")]
pub use self::redis::{
    RedisEntryId, RedisSink, RedisSinkOptions, RedisSpout, RedisSpoutOptions, RedisStart,
};
#[cfg(feature = "sql")]
pub use self::sql::{SqlSink, SqlSinkOptions};
#[cfg(feature = "cel")]
pub use self::transform::filter::{Filter, FilterOptions};
#[cfg(feature = "cel")]
pub use self::transform::map::{Map, MapOptions};
pub use self::transform::parse::{Parse, ParseFormat, ParseOptions};
pub use self::transform::split::{Split, SplitOptions};
