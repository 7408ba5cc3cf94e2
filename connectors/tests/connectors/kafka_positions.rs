//! What the Kafka spout does when the log or the group changes under its positions.

use storm_connectors::{KafkaSpoutOptions, KafkaStart};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Error, Guarantee, TopologyBuilder};

use crate::kafka::{numbers, read, reading, spout, topic, wait_for_commit};
use crate::services::{run_with_clock, take};
use crate::watch;

fn has_reported(harness: &TopologyHarness, words: &str) -> bool {
    harness.errors("in").iter().any(|error| error.contains(words))
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_recreated_topic_is_read_from_its_start_live_and_on_resume() {
    let (kafka, mut options) = topic("recreated", 2);
    kafka.create_topic("bystander", 1, &[]);
    options.topics.push("bystander".into());
    options.start = KafkaStart::CommittedOrLatest;
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::ExactlyOnce));
    run_with_clock(&mut harness, |_| {
        kafka.committed("recreated", "recreated", 2) == [0, 0]
            && kafka.committed("recreated", "bystander", 1) == [0]
    });
    kafka.produce("recreated", numbers(0, 0..100).chain(numbers(1, 100..110)));
    kafka.produce("bystander", numbers(0, 110..120));
    assert_eq!(read(&mut harness, 120).len(), 120);

    // The task does not run meanwhile, so its client meets the new topic with the old offset.
    kafka.recreate_topic("recreated", 1);
    kafka.produce("recreated", numbers(0, 1000..1150));
    assert_eq!(read(&mut harness, 150), Vec::from_iter(1000..1150));
    assert!(has_reported(&harness, "\"recreated\" was deleted and recreated"));
    kafka.produce("bystander", numbers(0, 120..121));
    assert_eq!(read(&mut harness, 1), [120]);

    // A rollback goes to the positions in the deleted topic.
    harness.checkpoint();
    harness.set_active(false);
    kafka.recreate_topic("recreated", 3);
    kafka.produce("recreated", numbers(0, 2000..2200).chain(numbers(2, 2200..2210)));
    harness.roll_back();
    harness.set_active(true);
    assert_eq!(read(&mut harness, 210), Vec::from_iter(2000..2210));

    harness.replace(reading(&options, 2, Guarantee::ExactlyOnce));
    kafka.produce("recreated", numbers(0, 3000..3001));
    assert_eq!(read(&mut harness, 1), [3000]);
    assert!(!has_reported(&harness, "recreated"));
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_record_of_a_deleted_topic_is_still_replayed() {
    let (kafka, options) = topic("outlived", 1);
    kafka.produce("outlived", numbers(0, 0..5));
    let mut spout = spout(options);
    assert_eq!(take(&mut spout, 5).len(), 5);
    (0..4).for_each(|offset| spout.ack((offset,)));
    kafka.recreate_topic("outlived", 1);
    kafka.produce("outlived", numbers(0, 0..2));
    assert_eq!(take(&mut spout, 2), [(0,), (1,)]);
    (0..2).for_each(|offset| spout.ack((offset,)));
    wait_for_commit(kafka, &mut spout, "outlived", 2);
    spout.fail((4,), Error::retry("once"));
    assert_eq!(take(&mut spout, 1), [(4,)]);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_offset_of_a_quiet_partition_is_committed_again() {
    let (kafka, options) = topic("quiet", 1);
    kafka.produce("quiet", numbers(0, 0..2));
    let mut spout = spout(options);
    assert_eq!(take(&mut spout, 2).len(), 2);
    spout.ack_all();
    wait_for_commit(kafka, &mut spout, "quiet", 2);
    kafka.delete_group("quiet");
    wait_for_commit(kafka, &mut spout, "quiet", 2);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_header_whose_name_is_not_utf8_is_a_reject() {
    let (kafka, mut options) = topic("headers", 1);
    kafka.produce_with_header("headers", b"first", b"\xff\xfe");
    kafka.produce_with_header("headers", b"second", b"name");
    options.stop_at_end = true;
    let mut topology = TopologyBuilder::new("headers");
    options.add_to(&mut topology, "in").unwrap().outputs(["value", "headers"]);
    let good = watch(&mut topology, "good", "in");
    let bad = watch(&mut topology, "bad", ("in", "__errors"));
    run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());
    assert_eq!(good(), [r#"["second",{"name":""}]"#]);
    let bad = bad().concat();
    assert!(bad.contains("first") && bad.contains("headers is not UTF-8"), "{bad}");
}

fn read_to_end(options: &KafkaSpoutOptions) -> TopologyHarness {
    let mut options = options.clone();
    options.stop_at_end = true;
    TopologyHarness::new(reading(&options, 1, Guarantee::AtLeastOnce))
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn stop_at_end_ends_and_says_so_when_retention_takes_the_unread_tail() {
    let (kafka, mut options) = topic("tail", 1);
    let producer = kafka.producer(&[("batch.num.messages", "10")]);
    kafka.produce_with(&producer, "tail", numbers(0, 0..1000));
    // The client fetches one batch ahead, and no more.
    for key in ["queued.min.messages", "max.partition.fetch.bytes"] {
        options.properties.insert(key.into(), "1".into());
    }
    let mut harness = read_to_end(&options);
    assert!(read(&mut harness, 1).len() < 1000);
    kafka.delete_records("tail", 0, 1000);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    assert!(has_reported(&harness, "deleted unread"), "{:?}", harness.errors("in"));
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_start_past_the_end_is_reported_and_skips_nothing() {
    let (kafka, mut options) = topic("beyond", 1);
    kafka.produce("beyond", numbers(0, 0..3));
    kafka.commit("beyond", "beyond", 0, 500);
    options.properties.insert("message.max.bytes".into(), "10000000".into());
    let mut harness = read_to_end(&options);
    assert_eq!(read(&mut harness, 3), [0, 1, 2]);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    assert!(has_reported(&harness, "offset 500, is past the end"));
}
