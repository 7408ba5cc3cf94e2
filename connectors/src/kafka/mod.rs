//! Kafka, through librdkafka: a spout, and a sink with and without transactions.

mod client;
mod committer;
mod decode;
mod ledger;
mod options;
mod records;
mod scout;
mod sink;
mod spout;
mod start;
mod task;
mod transactions;
mod writer;

pub use self::options::{
    KafkaFormat, KafkaSinkOptions, KafkaSpoutOptions, KafkaStart, Sasl, SaslMechanism,
};
use self::sink::KafkaSink;
pub use self::spout::KafkaSpout;
pub use self::transactions::{KafkaTransaction, KafkaTransactionalSink};
