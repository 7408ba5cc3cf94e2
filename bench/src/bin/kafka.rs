//! A Kafka spout that feeds a bolt, against a bare rdkafka consumer of the same topic. Then the same
//! spout reads the fields of those records, from JSON and from Avro.
//!
//! `.ci/servers && cargo build --release --workspace && target/release/kafka [RECORDS]`
//!
//! Each case is a process of its own, which times itself from its first record to its last. The
//! bare consumer has the spout's fetch settings, without which it stalls for a second at a time.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use storm_bench::median;
use storm_bench::orders::{AVRO_TOPIC, PARTITIONS, TOPIC, add_avro_orders, broker_with_orders};
use storm_connectors::{FieldType, KafkaFormat, KafkaSpoutOptions, KafkaStart, SchemaRegistry};
use storm_runtime::{Bolt, Collector, Guarantee, Result, Timestamp, TopologyBuilder, Tuple};
use storm_servers::Registry;

const PASSING: &[&str] = &["bare", "at-least-once", "exactly-once", "at-most-once"];
const DECODING: &[&str] = &["json", "avro"];
const ROUNDS: usize = 3;
/// The variable that holds a case, the addresses of the broker and the registry, and the number of
/// records. A topology's arguments are not its own.
const CASE_ENV: &str = "BENCH_CASE";

/// Prints the rate and a sum over the records, once it has seen them all.
struct Meter {
    records: u64,
    seen: u64,
    sum: u64,
    began: Option<Instant>,
}

impl Meter {
    fn see(&mut self, term: u64) {
        let began = *self.began.get_or_insert_with(Instant::now);
        self.seen += 1;
        self.sum = self.sum.wrapping_add(term);
        if self.seen == self.records {
            println!("{} {}", self.seen as f64 / began.elapsed().as_secs_f64(), self.sum);
        }
    }
}

impl Bolt for Meter {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.see(input.get::<&str>(4)?.len() as u64);
        Ok(())
    }
}

/// Sums something of each field, so that both formats are seen to give the same values.
struct FieldMeter(Meter);

impl Bolt for FieldMeter {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let order = input.get::<i64>(0)? as u64;
        let texts = input.get::<&str>(1)?.len() + input.get::<&str>(3)?.len();
        let at = input.get::<Timestamp>(4)?.unix_micros() as u64;
        // Parsing every amount would cost as much as reading its record.
        let cents = if order.is_multiple_of(1000) { input.get::<f64>(2)? * 100.0 } else { 0.0 };
        self.0.see(order + texts as u64 + at + cents.round() as u64);
        Ok(())
    }
}

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(case) = std::env::var(CASE_ENV) {
        let [case, broker, registry, records] = case.split(' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("{CASE_ENV} is wrong")
        };
        return run(case, broker, registry, records.parse()?);
    }
    let records = std::env::args().nth(1).map_or(Ok(3_000_000), |count| count.parse());
    let records: u64 = records.context("usage: kafka [RECORDS]")?;
    let kafka = broker_with_orders(records);
    let registry = Registry::new();
    add_avro_orders(&kafka, &registry, records);
    let measure = |case: &str| {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(CASE_ENV, format!("{case} {} {} {records}", kafka.address(), registry.url()));
        let output = command.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout)?;
        let (rate, sum) = printed.trim().split_once(' ').context("it missed some records")?;
        Ok((rate.parse::<f64>()?, sum.parse::<u64>()?))
    };
    // This also warms the broker up.
    let (_, all_bytes) = measure("bare")?;
    println!("{records} records of {} bytes, median of {ROUNDS} runs", all_bytes / records);
    compare(PASSING, "Reader", "the bare consumer", measure)?;
    compare(DECODING, "Format", "JSON", measure)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints a table of the cases' rates, each also as a share of the first.
fn compare(
    cases: &[&str],
    heading: &str,
    first: &str,
    measure: impl Fn(&str) -> anyhow::Result<(f64, u64)>,
) -> anyhow::Result<()> {
    let mut rates = vec![Vec::new(); cases.len()];
    let mut expected = None;
    for _ in 0..ROUNDS {
        for (case, rates) in cases.iter().zip(&mut rates) {
            let (rate, sum) = measure(case)?;
            ensure!(sum == *expected.get_or_insert(sum), "{case} read other values than {first}");
            rates.push(rate);
        }
    }
    println!("\n| {heading} | Records/s | Of {first} |\n|---|---|---|");
    let rates: Vec<_> = rates.into_iter().map(median).collect();
    for (case, rate) in cases.iter().zip(&rates) {
        println!("| {case} | {rate:.0} | {:.0}% |", 100.0 * rate / rates[0]);
    }
    Ok(())
}

fn run(case: &str, broker: &str, registry: &str, records: u64) -> anyhow::Result<ExitCode> {
    let meter = move || Meter { records, seen: 0, sum: 0, began: None };
    let guarantee = match case {
        "bare" => return consume(broker, meter()).map(|()| ExitCode::SUCCESS),
        "at-most-once" => Guarantee::AtMostOnce,
        "at-least-once" => Guarantee::AtLeastOnce,
        _ => Guarantee::ExactlyOnce,
    };
    let mut options =
        KafkaSpoutOptions::new(broker, if case == "avro" { AVRO_TOPIC } else { TOPIC });
    options.start = KafkaStart::Earliest;
    options.stop_at_end = true;
    if DECODING.contains(&case) {
        options.format = if case == "avro" { KafkaFormat::Avro } else { KafkaFormat::Json };
        options.registry = (case == "avro").then(|| SchemaRegistry::new(registry));
        options.types =
            [("amount".into(), FieldType::Decimal), ("at".into(), FieldType::Timestamp)].into();
    }
    let mut topology = TopologyBuilder::new(format!("pass-{}", std::process::id()));
    topology.guarantee(guarantee);
    let spout = options.add_to(&mut topology, "in").expect("the options are valid");
    if DECODING.contains(&case) {
        spout.outputs(["order", "seller", "amount", "currency", "at"]);
        topology.bolt("meter", move || FieldMeter(meter())).chainable().shuffle_grouping("in");
    } else {
        topology.bolt("meter", meter).chainable().shuffle_grouping("in");
    }
    Ok(storm_runtime::main(topology))
}

fn consume(broker: &str, mut meter: Meter) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", broker)
        .set("group.id", "bare")
        .set("enable.auto.commit", "false");
    config.set("enable.auto.offset.store", "false").set("fetch.queue.backoff.ms", "2");
    config.set("fetch.max.bytes", "2097152").set("queued.min.messages", "50000");
    let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "200").create()?;
    let mut partitions = TopicPartitionList::new();
    (0..PARTITIONS)
        .try_for_each(|it| partitions.add_partition_offset(TOPIC, it, Offset::Beginning))?;
    consumer.assign(&partitions)?;
    while meter.seen < meter.records {
        let message = consumer.poll(Duration::from_secs(30)).context("no record came")??;
        meter.see(message.payload().unwrap_or_default().len() as u64);
    }
    Ok(())
}
