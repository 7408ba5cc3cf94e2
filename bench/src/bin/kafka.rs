//! A Kafka spout that feeds a bolt, against a bare rdkafka consumer of the same topic.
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
use storm_bench::orders::{PARTITIONS, TOPIC, broker_with_orders};
use storm_connectors::{KafkaSpoutOptions, KafkaStart};
use storm_runtime::{Bolt, Collector, Guarantee, Result, TopologyBuilder, Tuple};

const CASES: [&str; 4] = ["bare", "at-least-once", "exactly-once", "at-most-once"];
const ROUNDS: usize = 3;
/// The variable that holds a case, the broker's address and the number of records. A topology's
/// arguments are not its own.
const CASE_ENV: &str = "BENCH_CASE";

/// Prints the rate once it has seen every record.
struct Meter {
    records: u64,
    seen: u64,
    bytes: usize,
    began: Option<Instant>,
}

impl Meter {
    fn see(&mut self, value: &[u8]) {
        let began = *self.began.get_or_insert_with(Instant::now);
        self.seen += 1;
        self.bytes += value.len();
        if self.seen == self.records {
            println!("{} {}", self.seen as f64 / began.elapsed().as_secs_f64(), self.bytes);
        }
    }
}

impl Bolt for Meter {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.see(input.get::<&str>(4)?.as_bytes());
        Ok(())
    }
}

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(case) = std::env::var(CASE_ENV) {
        let [case, broker, records] = case.split(' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("{CASE_ENV} is wrong")
        };
        return run(case, broker, records.parse()?);
    }
    let records = std::env::args().nth(1).map_or(Ok(3_000_000), |count| count.parse());
    let records: u64 = records.context("usage: kafka [RECORDS]")?;
    let kafka = broker_with_orders(records);
    let measure = |case: &str| {
        let mut command = Command::new(std::env::current_exe()?);
        let output =
            command.env(CASE_ENV, format!("{case} {} {records}", kafka.address())).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout)?;
        let (rate, bytes) = printed.trim().split_once(' ').context("it missed some records")?;
        Ok((rate.parse::<f64>()?, bytes.parse::<u64>()?))
    };
    // This also warms the broker up.
    let (_, all_bytes) = measure("bare")?;
    let mut rates = CASES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (case, rates) in CASES.iter().zip(&mut rates) {
            let (rate, bytes) = measure(case)?;
            ensure!(bytes == all_bytes, "{case} read {bytes} bytes of {all_bytes}");
            rates.push(rate);
        }
    }
    println!("{records} records of {} bytes, median of {ROUNDS} runs\n", all_bytes / records);
    println!("| Reader | Records/s | Of the bare consumer |\n|---|---|---|");
    let rates = rates.map(median);
    for (case, rate) in CASES.iter().zip(rates) {
        println!("| {case} | {rate:.0} | {:.0}% |", 100.0 * rate / rates[0]);
    }
    Ok(ExitCode::SUCCESS)
}

fn run(case: &str, broker: &str, records: u64) -> anyhow::Result<ExitCode> {
    let meter = move || Meter { records, seen: 0, bytes: 0, began: None };
    let guarantee = match case {
        "bare" => return consume(broker, meter()).map(|()| ExitCode::SUCCESS),
        "at-most-once" => Guarantee::AtMostOnce,
        "exactly-once" => Guarantee::ExactlyOnce,
        _ => Guarantee::AtLeastOnce,
    };
    let mut options = KafkaSpoutOptions::new(broker, TOPIC);
    options.start = KafkaStart::Earliest;
    options.stop_at_end = true;
    let mut topology = TopologyBuilder::new(format!("pass-{}", std::process::id()));
    topology.guarantee(guarantee);
    options.add_to(&mut topology, "in").expect("the options are valid");
    topology.bolt("meter", meter).shuffle_grouping("in");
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
        meter.see(message.payload().unwrap_or_default());
    }
    Ok(())
}
