//! The Kafka spout and sinks against a real broker, which most of the tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rdkafka::producer::Producer;
use serde_json::json;
use storm_connectors::internal::{KafkaSpout, KafkaTransaction, KafkaTransactionalSink};
use storm_connectors::kind::{Kind, Place};
use storm_connectors::{
    FieldType, KafkaFormat, KafkaSinkOptions, KafkaSpoutOptions, KafkaStart, Sasl, SaslMechanism,
};
use storm_runtime::testing::{SpoutHarness, TopologyHarness};
use storm_runtime::{
    Context, Error, Guarantee, Result, Timestamp, TopologyBuilder, Tuple, TwoPhase, TwoPhaseSink,
};
use storm_servers::{Kafka, PASSWORD, USER, wait_until};

use crate::services::{STEP, own_certificate, run_with_clock, take};
use crate::{add_rows, sorted, watch};

const PATIENCE: Duration = Duration::from_secs(60);

/// Makes the topic, and reads it in a group of the same name.
pub fn topic(name: &str, partitions: i32) -> (&'static Kafka, KafkaSpoutOptions) {
    let kafka = Kafka::shared();
    kafka.create_topic(name, partitions, &[]);
    let mut options = KafkaSpoutOptions::new(kafka.address(), name);
    options.group = Some(name.into());
    (kafka, options)
}

pub fn numbers(partition: i32, range: std::ops::Range<i32>) -> impl Iterator<Item = (i32, String)> {
    range.map(move |n| (partition, n.to_string()))
}

pub fn spout(options: KafkaSpoutOptions) -> SpoutHarness {
    SpoutHarness::new(move || KafkaSpout::new(options.clone()))
        .outputs(["offset"])
        .config("topology.enable.message.timeouts", false)
}

pub fn reading(options: &KafkaSpoutOptions, tasks: u32, guarantee: Guarantee) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new(&options.topics[0]);
    let options = options.clone();
    topology.guarantee(guarantee).config("topology.enable.message.timeouts", false);
    options.add_to(&mut topology, "in").unwrap().parallelism(tasks).outputs(["value"]);
    topology
}

/// Runs until the spout has emitted this many more numbers.
pub fn read(harness: &mut TopologyHarness, count: usize) -> Vec<i32> {
    let mut numbers = Vec::new();
    run_with_clock(harness, |harness| {
        let tuples = harness.drain("in");
        numbers.extend(tuples.iter().map(|it| it.get::<&str>(0).unwrap().parse::<i32>().unwrap()));
        numbers.len() >= count
    });
    sorted(numbers)
}

pub fn wait_for_commit(kafka: &Kafka, spout: &mut SpoutHarness, name: &str, offset: i64) {
    spout.run_until(|spout| {
        spout.advance(Duration::from_secs(1));
        kafka.committed(name, name, 1) == [offset]
    });
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_failed_record_is_retried_at_max_pending_and_holds_the_commit_until_it_is_acked() {
    let (kafka, options) = topic("retried", 1);
    kafka.produce("retried", numbers(0, 0..30));
    let mut spout = spout(options).config("topology.max.spout.pending", 10);
    assert_eq!(take(&mut spout, 10).len(), 10);
    spout.fail((1,), Error::retry("once"));
    (0..10).filter(|n| *n != 1).for_each(|n| spout.ack((n,)));
    let mut replayed = 0;
    for _ in 0..100 {
        let offsets: Vec<i64> = take(&mut spout, 1).iter().map(|it| it.get(0).unwrap()).collect();
        offsets.iter().filter(|n| **n != 1).for_each(|n| spout.ack((*n,)));
        replayed += offsets.len();
        if replayed == 21 {
            break;
        }
    }
    wait_for_commit(kafka, &mut spout, "retried", 1);
    spout.ack((1,));
    wait_for_commit(kafka, &mut spout, "retried", 30);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn commits_pass_gaps_and_a_record_that_is_deleted_while_it_awaits_its_retry() {
    let (kafka, options) = topic("gaps", 1);
    let producer = kafka.producer(&[("transactional.id", "gaps")]);
    producer.init_transactions(PATIENCE).unwrap();
    for commits in [true, false, true] {
        producer.begin_transaction().unwrap();
        kafka.produce_with(&producer, "gaps", numbers(0, 0..2));
        let end = if commits { Producer::commit_transaction } else { Producer::abort_transaction };
        end(&producer, PATIENCE).unwrap();
    }
    let mut spout = spout(options);
    assert_eq!(take(&mut spout, 4), [(0,), (1,), (6,), (7,)]);
    kafka.delete_records("gaps", 0, 7);
    spout.fail((1,), Error::retry("once"));
    assert_eq!(take(&mut spout, 1), [(1,)]);
    spout.ack_all();
    wait_for_commit(kafka, &mut spout, "gaps", 9);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn an_outage_is_named_though_a_commit_is_under_way_and_the_commit_lands_after_it() {
    let kafka = Kafka::new();
    kafka.create_topic("silent", 1, &[]);
    kafka.produce("silent", numbers(0, 0..2));
    let mut options = KafkaSpoutOptions::new(kafka.address(), "silent");
    options.group = Some("silent".into());
    let mut spout = spout(options);
    assert_eq!(take(&mut spout, 2), [(0,), (1,)]);

    kafka.freeze();
    spout.ack((0,));
    spout.checkpoint();
    spout.run_until(|spout| {
        spout.advance(STEP);
        spout.errors().iter().any(|error| error.contains("cannot read from Kafka at"))
    });
    spout.ack((1,));
    kafka.thaw();
    wait_for_commit(&kafka, &mut spout, "silent", 2);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_new_submission_starts_where_it_is_told() {
    let (kafka, mut options) = topic("starts", 2);
    kafka.produce("starts", numbers(0, 0..3).chain(numbers(1, 10..12)));
    let time = Timestamp::from_unix_micros(Timestamp::now().unix_micros() + 2000).unwrap();
    wait_until("that time has passed", || Timestamp::now() > time);
    kafka.produce("starts", numbers(0, 3..4));
    options.stop_at_end = true;
    for (case, (start, expected)) in [
        (KafkaStart::Committed, &[2, 3, 10, 11][..]),
        (KafkaStart::CommittedOrLatest, &[2, 3]),
        (KafkaStart::Earliest, &[0, 1, 2, 3, 10, 11]),
        (KafkaStart::Latest, &[]),
        (KafkaStart::Time(time), &[3]),
    ]
    .into_iter()
    .enumerate()
    {
        let group = format!("starts-{case}");
        kafka.commit(&group, "starts", 0, 2);
        options.start = start;
        options.group = Some(group.clone());
        let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::AtLeastOnce));
        let numbers = read(&mut harness, expected.len());
        run_with_clock(&mut harness, |harness| harness.is_finished());
        assert_eq!((&numbers[..], harness.drain("in").len()), (expected, 0), "{start:?}");
        harness.finish();
        wait_until("the group is at the end", || kafka.committed(&group, "starts", 2) == [4, 2]);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_restart_resumes_whatever_the_start_and_new_partitions_are_read_whole() {
    for (name, start, old) in
        [("earliest", KafkaStart::Earliest, 2), ("latest", KafkaStart::Latest, 0)]
    {
        let (kafka, mut options) = topic(name, 2);
        kafka.produce(name, numbers(0, 0..2));
        options.start = start;
        let mut harness = TopologyHarness::new(reading(&options, 2, Guarantee::ExactlyOnce));
        assert_eq!(read(&mut harness, old).len(), old);
        run_with_clock(&mut harness, |_| kafka.committed(name, name, 2) == [2, 0]);

        kafka.produce(name, numbers(0, 2..4).chain(numbers(1, 4..6)));
        assert_eq!(read(&mut harness, 4), [2, 3, 4, 5]);
        harness.checkpoint();
        kafka.add_partitions(name, 3);
        kafka.produce(name, numbers(2, 6..8).chain(numbers(0, 8..9)));
        harness.roll_back();
        assert_eq!(read(&mut harness, 3), [6, 7, 8]);

        harness.replace(reading(&options, 3, Guarantee::ExactlyOnce));
        kafka.produce(name, (0..3).flat_map(|it| numbers(it, 9 + it..10 + it)));
        assert_eq!(read(&mut harness, 3), [9, 10, 11]);
        run_with_clock(&mut harness, |harness| {
            let gauges = ["position", "end"].map(|it| format!("kafka.{it}/{name}/0"));
            gauges.iter().all(|gauge| harness.metric("in", gauge) == 6.0)
        });
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn at_most_once_commits_before_it_emits() {
    let (kafka, options) = topic("ahead", 1);
    kafka.produce("ahead", numbers(0, 0..5));
    let mut harness = TopologyHarness::new(reading(&options, 1, Guarantee::AtMostOnce));
    let mut emitted = 0;
    while emitted < 5 {
        emitted += read(&mut harness, 1).len() as i64;
        assert!(kafka.committed("ahead", "ahead", 1)[0] >= emitted);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn an_unreadable_record_is_rejected_with_its_position_and_the_rest_flow_on() {
    let (kafka, mut options) = topic("unreadable", 1);
    let values: [&[u8]; 4] = [br#"{"n": "1.50"}"#, b"{", b"\xff", "\u{feff}{\"N\": 2}".as_bytes()];
    kafka.produce("unreadable", values.map(|value| (0, value)));
    options.format = KafkaFormat::Json;
    options.stop_at_end = true;
    options.types = [("n".into(), FieldType::Decimal)].into();
    let mut topology = TopologyBuilder::new("unreadable");
    options.add_to(&mut topology, "in").unwrap().outputs(["kafka_offset", "n"]);
    let good = watch(&mut topology, "good", "in");
    let bad = watch(&mut topology, "bad", ("in", "__errors"));
    run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());
    assert_eq!(good(), ["[0,1.50]", "[3,2]"]);
    let bad = bad().concat();
    assert!(
        bad.contains(r#"offset 1 of partition 0 of \"unreadable\": it is not a JSON object"#),
        "{bad}"
    );
    assert!(
        bad.contains(r#"offset 2 of partition 0 of \"unreadable\": its value is not UTF-8"#),
        "{bad}"
    );
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_sink_rejects_only_the_records_that_the_broker_refuses() {
    let kafka = Kafka::shared();
    kafka.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    let mut rows: Vec<_> = (0..9).map(|n| json!([(n != 4).then(|| format!("k{n}")), n])).collect();
    rows.extend([json!(["gone", null]), json!(["large", "x".repeat(1_000_000)])]);
    let mut topology = TopologyBuilder::new("compacted");
    add_rows(&mut topology, "rows", &["k", "v"], rows.into());
    let mut options = KafkaSinkOptions::new(kafka.address(), "compacted");
    options.key = Some("k".into());
    options.value = Some("v".into());
    options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
    let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
    run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());

    let good = (0..9).filter(|n| *n != 4).map(|n| [Some(format!("k{n}")), Some(n.to_string())]);
    assert_eq!(
        sorted(kafka.read("compacted")),
        sorted(good.chain([[Some("gone".into()), None]]).collect())
    );
    let rejected = rejected();
    assert_eq!(rejected.len(), 2);
    assert!(rejected.iter().any(|it| it.contains("message.max.bytes")));
    assert!(rejected.iter().any(|it| it.contains(r#""v":4"#) && it.contains("Kafka refused")));
}

/// Dies just before its first commit, and just after its second, which nobody then knows of.
struct Doomed(KafkaTransactionalSink, Arc<AtomicUsize>);

impl TwoPhaseSink for Doomed {
    type Transaction = KafkaTransaction;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.0.write(input)
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<KafkaTransaction>> {
        self.0.prepare(checkpoint)
    }

    fn commit(&mut self, transaction: &KafkaTransaction) -> Result<()> {
        if self.1.load(Relaxed) > 0 {
            self.0.commit(transaction)?;
        }
        if self.1.fetch_add(1, Relaxed) < 2 { Err(Error::fatal("killed")) } else { Ok(()) }
    }

    fn abort_unprepared(&mut self) -> Result<()> {
        self.0.abort_unprepared()
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn committed_readers_see_each_record_once_though_the_sink_dies_around_its_commit() {
    let (kafka, mut options) = topic("once", 2);
    kafka.produce("once", numbers(0, 0..50).chain(numbers(1, 50..100)));
    kafka.create_topic("once-out", 2, &[("max.message.bytes", "20000")]);
    kafka.produce("once", [(0, "x".repeat(30_000))]);
    // What a task leaves that dies in the middle of a commit.
    let zombie = kafka.producer(&[("transactional.id", "once-out-0")]);
    zombie.init_transactions(PATIENCE).and_then(|()| zombie.begin_transaction()).unwrap();
    kafka.produce_with(&zombie, "once-out", numbers(0, 0..3));

    options.stop_at_end = true;
    let mut topology = reading(&options, 2, Guarantee::ExactlyOnce);
    let mut sink = KafkaSinkOptions::new(kafka.address(), "once-out");
    let commits = Arc::default();
    sink.value = Some("value".into());
    let counted: Arc<AtomicUsize> = Arc::clone(&commits);
    let make =
        move || TwoPhase::new(Doomed(KafkaTransactionalSink::new(sink.clone()), counted.clone()));
    topology.bolt("out", make).global_grouping("in");
    let mut harness = TopologyHarness::new(topology);
    run_with_clock(&mut harness, |harness| harness.is_finished() && commits.load(Relaxed) > 2);

    let written = || kafka.read("once-out").into_iter().map(|[_, it]| it.unwrap().parse().unwrap());
    run_with_clock(&mut harness, |harness| {
        harness.advance(Duration::from_secs(1));
        written().count() >= 100
    });
    assert_eq!(sorted(written().collect::<Vec<i32>>()), (0..100).collect::<Vec<_>>());
    assert!(zombie.commit_transaction(PATIENCE).is_err());
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn tls_and_sasl_carry_records_and_a_wrong_password_is_named_but_not_shown() {
    let (kafka, mut options) = topic("secure", 1);
    kafka.produce("secure", numbers(0, 0..2));
    let mut tls = own_certificate();
    tls.ca = Some(kafka.path("tls.crt"));
    tls.certificate = Some(kafka.path("tls.crt"));
    tls.key = Some(std::fs::read_to_string(kafka.path("tls.key")).unwrap().into());
    options.brokers = vec![format!("127.0.0.1:{}", kafka.secure_port)];
    options.tls = Some(tls);
    options.sasl = Some(Sasl::new(SaslMechanism::ScramSha512, USER, PASSWORD));
    assert_eq!(take(&mut spout(options.clone()), 2), [(0,), (1,)]);

    let check = |change: fn(&mut KafkaSpoutOptions)| {
        let mut options = options.clone();
        change(&mut options);
        let place = Place { inputs: &[], outputs: None };
        options.connect(&place, ".".as_ref()).unwrap()
    };
    let found = check(|it| it.sasl = Some(Sasl::new(SaslMechanism::Plain, USER, PASSWORD)));
    assert!(found.unwrap().contains("\"secure\" with 1 partitions"));
    assert!(
        check(|it| it.topics = vec!["absent".into()]).unwrap_err().contains("no topic \"absent\"")
    );
    let wrong =
        check(|it| it.sasl = Some(Sasl::new(SaslMechanism::Plain, USER, "hunter2"))).unwrap_err();
    assert!(
        wrong.contains("Invalid username or password") && !wrong.contains("hunter2"),
        "{wrong}"
    );
    let untrusted = check(|it| it.tls.as_mut().unwrap().ca = None).unwrap_err();
    assert!(untrusted.contains("certificate verify failed"), "{untrusted}");
}
