//! What the Kafka sinks do when the broker refuses records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rdkafka::consumer::Consumer;
use serde_json::{Value, json};
use storm_connectors::internal::{KafkaTransaction, KafkaTransactionalSink};
use storm_connectors::{GeneratorOptions, KafkaSinkOptions, Sasl, SaslMechanism};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{
    Context, Entries, Error, Guarantee, Next, Result, Spout, SpoutCollector, TopologyBuilder,
    Tuple, TwoPhase, TwoPhaseSink,
};
use storm_servers::{Kafka, Operation, PASSWORD, Resource, wait_until};

use crate::kafka::{numbers, reading, topic};
use crate::kafka_grants::check;
use crate::services::run_with_clock;
use crate::watch;

const GUARANTEES: [Guarantee; 2] = [Guarantee::AtLeastOnce, Guarantee::ExactlyOnce];
const SMALL_AND_COMPACTED: &[(&str, &str)] =
    &[("max.message.bytes", "2000"), ("cleanup.policy", "compact")];

type Row = [Option<String>; 2];

/// Emits rows of `k` and `v`, and goes back to its checkpoint.
struct Rows {
    rows: Vec<Row>,
    next: usize,
}

impl Spout for Rows {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.next = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        for [key, value] in &self.rows[self.next..] {
            out.emit_tracked((), (key.as_deref(), value.as_deref()));
        }
        self.next = self.rows.len();
        Ok(Next::Done)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.next)
    }
}

/// A topology named after the topic, with the spout `rows`.
pub fn emitting(name: &str, guarantee: Guarantee, rows: &[Row]) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new(name);
    topology.guarantee(guarantee).config("topology.enable.message.timeouts", false);
    let rows = rows.to_vec();
    topology.spout("rows", move || Rows { rows: rows.clone(), next: 0 }).outputs(["k", "v"]);
    topology
}

fn sink(name: &str, settings: &[(&str, &str)]) -> KafkaSinkOptions {
    Kafka::shared().create_topic(name, 1, settings);
    let mut options = KafkaSinkOptions::new(Kafka::shared().address(), name);
    options.key = Some("k".into());
    options.value = Some("v".into());
    options
}

/// Logs in as a user who may write, but may not read the topic's settings.
fn without_settings(mut options: KafkaSinkOptions) -> KafkaSinkOptions {
    let kafka = Kafka::shared();
    let id = format!("{}-out-0", options.topic);
    kafka.grant("guest", Operation::Write, Resource::Topic, &options.topic);
    kafka.grant("guest", Operation::Read, Resource::Topic, &options.topic);
    kafka.grant("guest", Operation::Read, Resource::Group, &id);
    kafka.grant("guest", Operation::Write, Resource::TransactionalId, &id);
    options.brokers = vec![format!("127.0.0.1:{}", kafka.guest_port)];
    options.sasl = Some(Sasl::new(SaslMechanism::Plain, "guest", PASSWORD));
    wait_until("the grants hold", || {
        check(&options, &options.topic, Guarantee::ExactlyOnce).is_ok()
    });
    options
}

/// One key with rising values. One row in fifty has no key, and one is too large.
fn mixed_rows(count: usize) -> (Vec<Row>, Vec<Row>, Vec<Value>) {
    let row = |n: usize| match n % 50 {
        7 => [None, Some(n.to_string())],
        31 => [Some("k".into()), Some(format!("{n:>10000}"))],
        _ => [Some("k".into()), Some(n.to_string())],
    };
    let (bad, good): (Vec<_>, Vec<_>) = (0..count).partition(|n| [7, 31].contains(&(n % 50)));
    let bad = bad.into_iter().map(row).map(|[k, v]| json!({ "k": k, "v": v }));
    ((0..count).map(row).collect(), good.into_iter().map(row).collect(), bad.collect())
}

/// The records of these tuples of `__errors`, in the order of their values.
fn records(rejected: Vec<String>) -> Vec<Value> {
    let record = |tuple: String| serde_json::from_str::<Value>(&tuple).unwrap()[0].take();
    let mut records: Vec<_> = rejected.into_iter().map(record).collect();
    records.sort_by_key(|it| it["v"].as_str().unwrap().trim().parse::<u32>().unwrap());
    records
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn exactly_the_refused_records_are_rejected_and_a_keys_order_holds() {
    let (rows, good, bad) = mixed_rows(3000);
    for (case, guarantee) in GUARANTEES.into_iter().enumerate() {
        for knows_settings in [true, false] {
            let name = format!("refusals-{case}-{knows_settings}");
            let options = sink(&name, SMALL_AND_COMPACTED);
            let options = if knows_settings { options } else { without_settings(options) };
            let mut topology = emitting(&name, guarantee, &rows);
            options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
            let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
            let mut harness = TopologyHarness::new(topology);
            run_with_clock(&mut harness, |harness| harness.is_finished());
            assert!(Kafka::shared().read(&name) == good, "{name}");
            assert!(records(rejected()) == bad, "{name}");
            assert_eq!(harness.errors("out"), [""; 0]);
        }
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_large_record_is_written_if_it_fits_once_it_is_compressed() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(5000).collect();
    let rows = [noise, "x".repeat(10_000)].map(|value| [None, Some(value)]);
    for (case, guarantee) in GUARANTEES.into_iter().enumerate() {
        let name = format!("compressed-{case}");
        let mut options = sink(&name, &[("max.message.bytes", "2000")]);
        options.key = None;
        options.properties.insert("compression.type".into(), "gzip".into());
        let mut topology = emitting(&name, guarantee, &rows);
        options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
        let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
        run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());
        assert_eq!(Kafka::shared().read(&name), rows[1..]);
        let rejected: Value = serde_json::from_str(&rejected().concat()).unwrap();
        assert_eq!(rejected[0], json!({ "k": null, "v": rows[0][1] }));
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_topic_that_refuses_every_record_is_an_outage_with_its_cause() {
    let rows: Vec<_> = (0..20).map(|n| [Some("k".into()), Some(n.to_string())]).collect();
    // The first topic takes a record that has lingered for a slow clock. Its limit must leave room for
    // the broker's own markers, since a transaction whose marker is refused never ends.
    let causes = [
        ("clock", ("message.timestamp.before.max.ms", "1500"), "2000"),
        ("`key`", ("cleanup.policy", "compact"), "10"),
        ("no record fits", ("max.message.bytes", "0"), "10"),
    ];
    for (case, guarantee) in GUARANTEES.into_iter().enumerate() {
        for (number, (cause, setting, linger)) in causes.into_iter().enumerate() {
            let name = format!("refuses-all-{case}-{number}");
            let mut options = sink(&name, &[setting]);
            options.key = None;
            options.properties.insert("linger.ms".into(), linger.into());
            let mut topology = emitting(&name, guarantee, &rows);
            options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
            let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
            let mut harness = TopologyHarness::new(topology);
            run_with_clock(&mut harness, |it| it.errors("out").concat().contains(cause));
            Kafka::shared().configure(&name, &[]);
            run_with_clock(&mut harness, |harness| harness.is_finished());
            let values = |rows: Vec<Row>| Vec::from_iter(rows.into_iter().map(|[_, value]| value));
            assert_eq!(values(Kafka::shared().read(&name)), values(rows.clone()), "{name}");
            assert_eq!(rejected(), [""; 0]);
        }
    }
}

/// Dies after its first commit, of which nobody then knows, once `meanwhile` has run.
struct Doomed {
    sink: KafkaTransactionalSink,
    has_died: Arc<AtomicBool>,
    meanwhile: fn(),
}

impl TwoPhaseSink for Doomed {
    type Transaction = KafkaTransaction;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.sink.open(context)
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.sink.write(input)
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<KafkaTransaction>> {
        self.sink.prepare(checkpoint)
    }

    fn commit(&mut self, transaction: &KafkaTransaction) -> Result<()> {
        self.sink.commit(transaction)?;
        if self.has_died.swap(true, Relaxed) {
            return Ok(());
        }
        (self.meanwhile)();
        Err(Error::fatal("killed"))
    }

    fn rejects_at_commit(&self) -> bool {
        self.sink.rejects_at_commit()
    }

    fn take_rejected(&mut self) -> Vec<(storm_runtime::Value, String)> {
        self.sink.take_rejected()
    }
}

fn doomed(options: KafkaSinkOptions, rows: &[Row], meanwhile: fn()) -> TopologyBuilder {
    let mut topology = emitting(&options.topic, Guarantee::ExactlyOnce, rows);
    let has_died = Arc::new(AtomicBool::new(false));
    let make = move || {
        let sink = KafkaTransactionalSink::new(options.clone());
        TwoPhase::new(Doomed { sink, has_died: has_died.clone(), meanwhile })
    };
    topology.bolt("out", make).global_grouping("rows");
    topology
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn records_that_a_commit_left_out_are_rejected_though_the_sink_dies_right_after_it() {
    let (rows, good, bad) = mixed_rows(200);
    let options = without_settings(sink("left-out", SMALL_AND_COMPACTED));
    // Only the receipt can then tell which records the topic did not take.
    let mut topology = doomed(options, &rows, || Kafka::shared().configure("left-out", &[]));
    let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
    let mut harness = TopologyHarness::new(topology);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    assert!(harness.errors("out").concat().contains("killed"));
    assert_eq!(Kafka::shared().read("left-out"), good);
    assert!(records(rejected()) == bad);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_receipt_that_is_reset_while_a_commit_is_in_doubt_has_a_way_out() {
    let rows = [[Some("k".into()), Some("v".into())]];
    let reset = || Kafka::shared().commit("doubt-out-0", "doubt", 0, 0);
    let mut harness = TopologyHarness::new(doomed(sink("doubt", &[]), &rows, reset));
    run_with_clock(&mut harness, |it| it.errors("out").concat().contains("--delete --group"));
    assert_eq!(Kafka::shared().read("doubt"), rows);
    Kafka::shared().delete_group("doubt-out-0");
    run_with_clock(&mut harness, |harness| harness.is_finished());
    assert_eq!(Kafka::shared().read("doubt").len(), 2);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_receipts_group_has_no_lag_and_a_reset_of_it_does_not_stop_the_sink() {
    let (kafka, input) = topic("receipt", 1);
    kafka.create_topic("receipt-copy", 1, &[]);
    kafka.produce("receipt", numbers(0, 0..5));
    kafka.commit("receipt-out-0", "receipt-copy", 0, 0);
    let mut topology = reading(&input, 1, Guarantee::ExactlyOnce);
    let options = KafkaSinkOptions::new(kafka.address(), "receipt-copy");
    options.add_to(&mut topology, "out").unwrap().global_grouping("in");
    let mut harness = TopologyHarness::new(topology);
    let mut emitted = 0;
    run_with_clock(&mut harness, |harness| {
        emitted += harness.drain("in").len();
        emitted == 5
    });
    harness.finish();
    assert_eq!(kafka.read("receipt-copy").len(), 5);
    let watermarks = kafka.consumer("any").fetch_watermarks("receipt-copy", 0, None).unwrap();
    assert_eq!(kafka.committed("receipt-out-0", "receipt-copy", 1), [watermarks.1]);
}

#[test]
fn a_setting_that_would_break_a_guarantee_or_show_a_password_is_refused() {
    let refusal = |options: KafkaSinkOptions| {
        let mut topology = TopologyBuilder::new("settings");
        GeneratorOptions::default().add_to(&mut topology, "in").unwrap();
        options.add_to(&mut topology, "out").err().unwrap().to_string()
    };
    for key in ["acks", "topic.acks", "topic.request.required.acks", "topic.message.timeout.ms"] {
        let mut options = KafkaSinkOptions::new("127.0.0.1:1", "out");
        options.properties.insert(key.into(), "0".into());
        assert!(refusal(options).contains("the connector sets"), "{key}");
    }
    let refusal = refusal(KafkaSinkOptions::new("app:hunter2@127.0.0.1:1", "out"));
    assert!(refusal.contains("`sasl`") && !refusal.contains("hunter2"), "{refusal}");
}
