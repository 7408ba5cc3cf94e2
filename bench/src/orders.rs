//! A broker with a topic full of order events, for the benchmarks that read Kafka.

use storm_servers::Kafka;

pub const TOPIC: &str = "orders";
pub const PARTITIONS: i32 = 4;

/// The events are JSON of about 90 bytes, and lie in batches that are compressed with LZ4.
pub fn broker_with_orders(count: u64) -> Kafka {
    let kafka = Kafka::with_jvm("-Xmx512m");
    kafka.create_topic(TOPIC, PARTITIONS, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let events = (0..count).map(|order| {
        let seller = random.u32(..10_000);
        let cents = random.u32(..100_000);
        let at = 1_772_323_200_000 + order;
        let event = format!(
            r#"{{"order":{order},"seller":"seller-{seller}","amount":{}.{:02},"currency":"EUR","at":{at}}}"#,
            cents / 100,
            cents % 100
        );
        ((order % PARTITIONS as u64) as i32, event)
    });
    let producer = kafka.producer(&[("compression.type", "lz4"), ("linger.ms", "20")]);
    kafka.produce_with(&producer, TOPIC, events);
    kafka
}
