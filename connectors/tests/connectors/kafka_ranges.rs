//! What the Kafka spout reads: up to an `end`, and the topics that match a `pattern`.

use std::time::Duration;

use rdkafka::producer::Producer;
use storm_connectors::{KafkaEnd, KafkaStart, Sasl, SaslMechanism};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Guarantee, Timestamp};
use storm_servers::{Kafka, Operation, PASSWORD, Resource};

use crate::kafka::{numbers, read, reading, topic};
use crate::services::run_with_clock;

fn time(millis: i64) -> Timestamp {
    Timestamp::from_unix_micros(millis * 1000).unwrap()
}

/// Runs to the end, and gives the numbers that are emitted on the way.
fn read_to_end(harness: &mut TopologyHarness) -> Vec<i32> {
    run_with_clock(harness, |harness| harness.is_finished());
    read(harness, 0)
}

/// Writes numbers whose timestamps are that many seconds after a recent time, and gives that time.
fn produce_timed(topic: &str, numbers: &[(i32, i64)]) -> i64 {
    let base = Timestamp::now().unix_micros() / 1000 - 600_000;
    let records = numbers.iter().map(|(partition, n)| (*partition, base + n * 1000, n.to_string()));
    Kafka::shared().produce_timed(topic, records);
    base
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_rerun_reads_exactly_its_times_in_any_order_and_needs_no_right_to_the_group() {
    let (kafka, mut options) = topic("rerun", 3);
    let base = produce_timed(
        "rerun",
        &[(0, 5), (0, 10), (0, 9), (0, 20), (0, 19), (0, 25), (1, 30), (1, 15)],
    );
    kafka.commit("rerun", "rerun", 0, 4);
    options.start = KafkaStart::Time(time(base + 10_000));
    options.end = Some(KafkaEnd::Time(time(base + 20_000)));
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::AtMostOnce));
    assert_eq!(read_to_end(&mut harness), [10, 15, 19]);

    kafka.grant("guest", Operation::Read, Resource::Topic, "rerun");
    options.brokers = vec![format!("127.0.0.1:{}", kafka.guest_port)];
    options.sasl = Some(Sasl::new(SaslMechanism::Plain, "guest", PASSWORD));
    let mut harness = TopologyHarness::new(reading(&options, 2, Guarantee::ExactlyOnce));
    assert_eq!(read_to_end(&mut harness), [10, 15, 19]);
    harness.checkpoint();
    assert!(!harness.errors("in").concat().contains("group"));
    assert_eq!(kafka.committed("rerun", "rerun", 3), [4, -1, -1]);

    options.end = Some(KafkaEnd::Time(time(base + 40_000)));
    harness.replace(reading(&options, 2, Guarantee::ExactlyOnce));
    run_with_clock(&mut harness, |harness| {
        harness.errors("in").iter().any(|it| it.contains("another `start` or `end`"))
    });
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_run_in_a_group_leaves_all_from_its_first_late_record_on_to_the_next_run() {
    let (kafka, mut options) = topic("daily", 1);
    let base = produce_timed("daily", &[(0, 1), (0, 11), (0, 2), (0, 21)]);
    for (end, expected, committed) in [(10, &[1][..], 1), (20, &[2, 11], 3)] {
        options.end = Some(KafkaEnd::Time(time(base + end * 1000)));
        let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::AtLeastOnce));
        assert_eq!(read_to_end(&mut harness), expected);
        harness.finish();
        storm_servers::wait_until("the group is at the end", || {
            kafka.committed("daily", "daily", 1) == [committed]
        });
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_end_is_fixed_once_and_a_restart_with_other_tasks_keeps_it() {
    let (kafka, mut options) = topic("fixed", 2);
    kafka.produce("fixed", numbers(0, 0..2).chain(numbers(1, 2..4)));
    options.start = KafkaStart::Earliest;
    options.end = Some(KafkaEnd::Latest);
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::ExactlyOnce));
    harness.set_active(false);
    run_with_clock(&mut harness, |harness| harness.metric("in", "kafka.end/fixed/1") == 2.0);
    harness.checkpoint();
    kafka.produce("fixed", numbers(0, 4..6).chain(numbers(1, 6..8)));
    harness.replace(reading(&options, 2, Guarantee::ExactlyOnce));
    harness.set_active(true);
    assert_eq!(read_to_end(&mut harness), [0, 1, 2, 3]);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn topics_that_come_to_match_are_read_whole_also_after_a_restart_and_one_may_be_deleted() {
    let (kafka, mut options) = topic("named", 1);
    let add = |name: &str, range| {
        kafka.create_topic(name, 1, &[]);
        kafka.produce(name, numbers(0, range));
    };
    add("match-m", 0..1);
    add("no-match-a", 100..101);
    options.pattern = Some("match-.".into());
    options.start = KafkaStart::Latest;
    let mut harness = TopologyHarness::new(reading(&options, 2, Guarantee::ExactlyOnce));
    run_with_clock(&mut harness, |_| {
        kafka.committed("named", "match-m", 1) == [1] && kafka.committed("named", "named", 1) == [0]
    });
    kafka.produce("match-m", numbers(0, 1..2));
    kafka.produce("named", numbers(0, 2..3));
    add("match-z", 3..5);
    assert_eq!(read(&mut harness, 4), [1, 2, 3, 4]);
    harness.checkpoint();

    add("match-a", 5..7);
    kafka.delete_topic("match-z");
    harness.replace(reading(&options, 3, Guarantee::ExactlyOnce));
    kafka.produce("match-m", numbers(0, 7..8));
    assert_eq!(read(&mut harness, 3), [5, 6, 7]);
    assert_eq!(harness.errors("in"), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_end_lies_past_a_transaction_that_is_open() {
    let (kafka, mut options) = topic("open", 1);
    let patience = Duration::from_secs(60);
    let producer = kafka.producer(&[("transactional.id", "open")]);
    kafka.produce("open", numbers(0, 0..1));
    producer.init_transactions(patience).and_then(|()| producer.begin_transaction()).unwrap();
    kafka.produce_with(&producer, "open", numbers(0, 1..2));
    kafka.produce("open", numbers(0, 2..3));
    options.start = KafkaStart::Earliest;
    options.end = Some(KafkaEnd::Latest);
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::ExactlyOnce));
    assert_eq!(read(&mut harness, 1), [0]);
    producer.commit_transaction(patience).unwrap();
    assert_eq!(read_to_end(&mut harness), [1, 2]);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_run_with_an_end_finishes_though_a_match_that_it_has_read_is_gone() {
    let (kafka, mut options) = topic("nightly", 1);
    kafka.create_topic("nightly-old", 1, &[]);
    kafka.produce("nightly-old", numbers(0, 0..2));
    options.pattern = Some("nightly-.*".into());
    options.end = Some(KafkaEnd::Latest);
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::ExactlyOnce));
    assert_eq!(read_to_end(&mut harness), [0, 1]);
    harness.checkpoint();
    kafka.delete_topic("nightly-old");
    options.end = Some(KafkaEnd::Time(time(1000)));
    harness.replace(reading(&options, 1, Guarantee::ExactlyOnce));
    assert_eq!(read_to_end(&mut harness), [0; 0]);
}
