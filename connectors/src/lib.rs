//! Built-in spouts and bolts for storm-node.
//!
//! Each is an options struct, whose fields are the keys of `with` in a topology file. Make one with
//! `new`, or with `default` if no option is required, set any other fields, and call `add_to`. That
//! checks the options, and declares what follows from them alone: the component's key, and perhaps
//! its outputs. What depends on its inputs is checked when it opens.
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! use storm_connectors::{CountOptions, FileSinkOptions, FileSpoutOptions, SplitOptions};
//! use storm_runtime::{Result, TopologyBuilder};
//!
//! fn main() -> Result<ExitCode> {
//!     let mut topology = TopologyBuilder::new("wordcount");
//!     FileSpoutOptions::new("book.txt").add_to(&mut topology, "lines")?;
//!     SplitOptions::default().add_to(&mut topology, "split")?.shuffle_grouping("lines");
//!     CountOptions::new(["word"]).add_to(&mut topology, "sum")?.fields_grouping("split", ["word"]);
//!     FileSinkOptions::new("counts.jsonl").add_to(&mut topology, "out")?.global_grouping("sum");
//!     Ok(storm_runtime::main(topology))
//! }
//! ```
//!
//! The features `http`, `kafka`, `redis` and `sql` add the connectors of those names, and `cel` adds
//! the bolts that run expressions. `redis` and `sql` each add `lookup`, for their own servers.
//! With `parquet` the file spout and sink have that format, and with `s3` they take `s3://` paths.
//!
//! Options can also be read with serde. Their `JsonSchema` is for storm-node's own manual: it is no
//! part of this API, and any release may move to another version of schemars.

#![warn(missing_docs)]

#[cfg(feature = "kafka")]
mod avro;
#[cfg(any(feature = "kafka", feature = "redis"))]
mod background;
mod by_guarantee;
#[cfg(feature = "parquet")]
mod columnar;
mod copy;
#[cfg(any(
    feature = "http",
    feature = "kafka",
    feature = "redis",
    feature = "s3",
    feature = "sql"
))]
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
/// This module is for the `storm-node` binary of the same release only.
#[doc(hidden)]
pub mod kind;
mod local_path;
mod location;
#[cfg(any(feature = "redis", feature = "sql"))]
mod lookup;
#[cfg(any(feature = "parquet", feature = "s3"))]
mod objects;
mod options;
mod output;
mod record;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "s3")]
mod s3;
#[cfg(any(
    feature = "http",
    feature = "kafka",
    feature = "parquet",
    feature = "redis",
    feature = "s3",
    feature = "sql"
))]
mod service;
#[cfg(feature = "sql")]
mod sql;
mod transform;
mod types;
#[cfg(any(feature = "http", feature = "kafka", feature = "s3"))]
mod web;

#[cfg(any(
    feature = "http",
    feature = "kafka",
    feature = "redis",
    feature = "s3",
    feature = "sql"
))]
pub use self::credentials::{Credential, Tls};
pub use self::file::{FileSpoutOptions, FileStart};
pub use self::generator::{Generated, GeneratorOptions};
#[cfg(feature = "http")]
pub use self::http::{HttpMethod, HttpRequestOptions, HttpSpoutOptions, WebhookOptions};
#[cfg(feature = "kafka")]
pub use self::kafka::{
    KafkaEnd, KafkaFormat, KafkaHeaders, KafkaKeyFormat, KafkaSinkFormat, KafkaSinkOptions,
    KafkaSpoutOptions, KafkaStart, Sasl, SaslMechanism, SchemaRegistry,
};
pub use self::keyed::aggregate::AggregateOptions;
#[cfg(feature = "cel")]
pub use self::keyed::alert::AlertOptions;
pub use self::keyed::count::CountOptions;
pub use self::keyed::dedupe::DedupeOptions;
pub use self::keyed::join::{JoinOptions, JoinType};
pub use self::keyed::window::WindowOptions;
#[cfg(any(feature = "redis", feature = "sql"))]
pub use self::lookup::{LookupOptions, Names};
pub use self::output::column_type::ColumnType;
pub use self::output::file::{Compression, FileMode, FileSinkFormat, FileSinkOptions, Roll};
pub use self::output::stdout::StdoutSinkOptions;
pub use self::record::reader::FileFormat;
pub use self::record::{FieldType, Notation, RepeatedHour, Totals};
#[cfg(feature = "redis")]
pub use self::redis::{RedisSinkOptions, RedisSpoutOptions, RedisStart};
#[cfg(feature = "s3")]
pub use self::s3::S3Options;
#[cfg(feature = "sql")]
pub use self::sql::SqlSinkOptions;
pub use self::transform::explode::{ExplodeOptions, Unmatched};
#[cfg(feature = "cel")]
pub use self::transform::filter::FilterOptions;
#[cfg(feature = "cel")]
pub use self::transform::map::MapOptions;
pub use self::transform::parse::{ParseFormat, ParseOptions};
pub use self::transform::split::SplitOptions;

/// This module is for the crate's own tests only, which put single components in a harness.
#[doc(hidden)]
pub mod internal {
    /// Each fuzz target's name, `run` and `seeds`.
    #[cfg(all(fuzzing, feature = "kafka"))]
    pub const FUZZ_TARGETS: [(&str, fn(&[u8]) -> usize, fn() -> Vec<Vec<u8>>); 1] =
        [("avro", crate::avro::fuzz::run, crate::avro::fuzz::seeds)];

    #[cfg(feature = "http")]
    pub use crate::http::{HttpRequest, HttpSpout, Webhook};
    #[cfg(feature = "kafka")]
    pub use crate::kafka::{KafkaSpout, KafkaTransaction, KafkaTransactionalSink};
    pub use crate::keyed::count::Count;
    #[cfg(feature = "redis")]
    pub use crate::redis::{RedisSink, RedisSpout};
    #[cfg(feature = "sql")]
    pub use crate::sql::SqlSink;
    #[cfg(feature = "cel")]
    pub use crate::{
        keyed::alert::Alert,
        transform::{filter::Filter, map::Map, parse::Parse},
    };
}
