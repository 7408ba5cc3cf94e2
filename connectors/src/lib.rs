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

#[cfg(feature = "cel")]
mod alert;
mod append;
mod count;
mod dedupe;
#[cfg(feature = "cel")]
mod expression;
mod fields;
mod file;
mod generator;
#[cfg(feature = "http")]
mod http;
mod join;
#[cfg(feature = "kafka")]
mod kafka;
/// For the `storm-node` binary of the same release only.
#[doc(hidden)]
pub mod kind;
mod options;
mod parse;
mod parts;
mod record;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
mod service;
mod sinks;
mod split;
#[cfg(feature = "sql")]
mod sql;
mod window;

#[cfg(feature = "redis")]
pub use self::redis::{
    RedisEntryId, RedisSink, RedisSinkOptions, RedisSpout, RedisSpoutOptions, RedisStart,
};
#[cfg(feature = "cel")]
mod transform;

#[cfg(feature = "cel")]
pub use alert::{Alert, AlertOptions};
pub use count::{Count, CountOptions};
pub use dedupe::DedupeOptions;
pub use file::{FileSpout, FileSpoutOptions};
pub use generator::{Generated, Generator, GeneratorOptions};
#[cfg(feature = "http")]
pub use http::{
    HttpMethod, HttpRequest, HttpRequestOptions, HttpSpout, HttpSpoutOptions, Webhook,
    WebhookOptions,
};
pub use join::{JoinOptions, JoinType};
#[cfg(feature = "kafka")]
pub use kafka::{
    KafkaFormat, KafkaRecordId, KafkaSink, KafkaSinkOptions, KafkaSpout, KafkaSpoutOptions,
    KafkaStart, KafkaTransaction, KafkaTransactionalSink, Sasl, SaslMechanism,
};
pub use parse::{Parse, ParseFormat, ParseOptions};
pub use record::reader::FileFormat;
pub use record::{FieldType, Notation};
#[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
pub use service::{Credential, Tls};
pub use sinks::{FileMode, FileSink, FileSinkOptions, StdoutSink, StdoutSinkOptions};
pub use split::{Split, SplitOptions};
#[cfg(feature = "sql")]
pub use sql::{SqlSink, SqlSinkOptions};
#[cfg(feature = "cel")]
pub use transform::{Filter, FilterOptions, Map, MapOptions};
pub use window::WindowOptions;
