//! A broker with a topic full of order events, for the benchmarks that read Kafka.

use storm_servers::{Avro, Kafka, Registry};

pub const TOPIC: &str = "orders";
pub const AVRO_TOPIC: &str = "orders-avro";
pub const PARTITIONS: i32 = 4;

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "order", "type": "long"},
    {"name": "seller", "type": "string"},
    {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "currency", "type": "string"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}"#;

struct Order {
    number: u64,
    seller: u32,
    cents: u32,
    unix_millis: u64,
}

/// The events are JSON of about 90 bytes.
pub fn broker_with_orders(count: u64) -> Kafka {
    let kafka = Kafka::with_jvm("-Xmx512m");
    fill(&kafka, TOPIC, count, |Order { number, seller, cents, unix_millis }| {
        format!(
            r#"{{"order":{number},"seller":"seller-{seller}","amount":{}.{:02},"currency":"EUR","at":{unix_millis}}}"#,
            cents / 100,
            cents % 100
        )
    });
    kafka
}

/// Writes the same events to [`AVRO_TOPIC`].
pub fn add_avro_orders(kafka: &Kafka, registry: &Registry, count: u64) {
    let id = registry.register(&format!("{AVRO_TOPIC}-value"), SCHEMA);
    fill(kafka, AVRO_TOPIC, count, |Order { number, seller, cents, unix_millis }| {
        let head = Avro::with_schema(id).long(number as i64).bytes(format!("seller-{seller}"));
        head.decimal(cents as i32).bytes("EUR").long(unix_millis as i64)
    });
}

/// The records lie in batches that are compressed with LZ4.
fn fill<V: AsRef<[u8]>>(kafka: &Kafka, topic: &str, count: u64, write: impl Fn(Order) -> V) {
    kafka.create_topic(topic, PARTITIONS, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let events = (0..count).map(|number| {
        let seller = random.u32(..10_000);
        let cents = random.u32(..100_000);
        let order = Order { number, seller, cents, unix_millis: 1_772_323_200_000 + number };
        ((number % PARTITIONS as u64) as i32, write(order))
    });
    let producer = kafka.producer(&[("compression.type", "lz4"), ("linger.ms", "20")]);
    kafka.produce_with(&producer, topic, events);
}
