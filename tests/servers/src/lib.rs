//! Internal to storm-node: real servers on loopback, for its tests and benchmarks.
//!
//! `.ci/servers` installs them. Each has a temporary folder and ports of its own, and ends with the
//! process that started it, however that ends. Like assertions, these types panic on any failure.

mod avro;
mod databases;
mod kafka;
mod kafka_wire;
mod registry;
mod s3;
mod server;
mod tokens;
mod web;

pub use avro::Avro;
pub use databases::{Redis, Sql};
pub use kafka::Kafka;
pub use kafka_wire::{Operation, Resource};
pub use registry::Registry;
pub use s3::{S3, with_duckdb};
pub use server::{Server, free_port, wait_until};
pub use tokens::TokenService;
pub use web::WebServer;

/// Every server's password for the user [`USER`]. It would need escaping in a URL.
pub const PASSWORD: &str = "s3cr#t/p@ss";
pub const USER: &str = "app";
