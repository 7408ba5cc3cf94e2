//! Kafka, through librdkafka: a spout, and a sink with and without transactions.

mod client;
mod committer;
mod decode;
mod encoder;
mod grants;
mod headers;
mod limits;
mod metadata_thread;
mod options;
mod partition;
mod pending_offsets;
mod positions;
mod receipt;
mod records;
mod session;
mod sink;
mod spout;
mod start;
mod task;
mod transactions;
mod triage;
mod warm_up;
mod writer;

pub use self::options::{
    KafkaFormat, KafkaSinkOptions, KafkaSpoutOptions, KafkaStart, Sasl, SaslMechanism,
};
pub use self::spout::KafkaSpout;
pub use self::transactions::{KafkaTransaction, KafkaTransactionalSink};
