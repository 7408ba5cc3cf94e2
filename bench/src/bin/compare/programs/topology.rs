//! Our own workloads, on the public API and with no setting but the guarantee, the counts of
//! workers and executors, whether hot keys may be folded, and whether stages may be chained.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use storm_runtime::multilang::{Shell, ShellBolt};
use storm_runtime::window::{Aggregate, Windows};
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Combine, Guarantee, Keeps, Key, Result, Row, State, Timestamp,
    TopologyBuilder, Tuple, Value,
};

use super::source::{Cycle, ORDER_FIELDS, Order};
use super::tally::{self, Tally};
use super::{Counts, word_checksum};
use crate::protocol::{self, Job, WINDOW_MS, Workload};

pub fn main(mut job: Job) -> ExitCode {
    if job.workload == Workload::Probe {
        return storm_bench::probe::main(job.dir, job.workers);
    }
    // As on Flink and timely, each thread has a source, which is chained to the first bolt.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let has_lines = matches!(job.workload, Workload::Identity | Workload::WordCount);
    if has_lines && job.workers == 1 && job.parallelism as usize <= cores {
        job.spouts = job.parallelism;
    }
    tally::report_to(&job.dir);
    let status = storm_runtime::main(topology(&Arc::new(job)));
    tally::publish();
    status
}

fn topology(job: &Arc<Job>) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new(&job.name);
    // A window would fold by default, and then do less work than its peers.
    topology.config("topology.combine", job.pre_aggregate);
    // Tuples that are meant to cross between workers would stay in a chain.
    topology.config("topology.chaining", job.workers == 1 || job.local_shuffle);
    topology.workers(job.workers).guarantee(match job.guarantee {
        protocol::Guarantee::AtMostOnce => Guarantee::AtMostOnce,
        protocol::Guarantee::AtLeastOnce => Guarantee::AtLeastOnce,
        protocol::Guarantee::ExactlyOnce => Guarantee::ExactlyOnce,
    });
    match job.workload {
        Workload::Orders => orders(&mut topology, job),
        Workload::WordCount => word_count(&mut topology, job),
        _ => pass_through(&mut topology, job),
    }
    topology
}

fn lines(topology: &mut TopologyBuilder, job: &Arc<Job>) {
    let shared = job.clone();
    let spout = topology.spout("lines", move || Cycle::<&str>::new(shared.clone()));
    spout.chainable().parallelism(job.spouts).outputs(["line"]);
}

fn shuffled<'a>(bolt: BoltDeclarer<'a>, from: &str, job: &Job) -> BoltDeclarer<'a> {
    let bolt = bolt.parallelism(job.parallelism);
    if job.local_shuffle {
        bolt.local_or_shuffle_grouping(from)
    } else {
        bolt.shuffle_grouping(from)
    }
}

fn pass_through(topology: &mut TopologyBuilder, job: &Arc<Job>) {
    lines(topology, job);
    let bolt = if job.workload == Workload::Python {
        let shell = Shell::new(&job.command);
        topology.bolt("pass", move || ShellBolt::new(shell.clone()))
    } else {
        topology.bolt("pass", || Identity).chainable()
    };
    shuffled(bolt, "lines", job).outputs(["line"]);
    shuffled(topology.bolt("sink", || LineSink(Tally::of_stage())).chainable(), "pass", job);
}

fn word_count(topology: &mut TopologyBuilder, job: &Arc<Job>) {
    lines(topology, job);
    shuffled(topology.bolt("split", || Split).chainable(), "lines", job).outputs(["word"]);
    let count = if job.pre_aggregate {
        topology.bolt("count", || ManagedCount(Tally::of_stage())).combine(|| AddOne)
    } else if job.guarantee == protocol::Guarantee::ExactlyOnce {
        topology.bolt("count", || ManagedCount(Tally::of_stage()))
    } else {
        topology.bolt("count", || Count(Counts::default(), Tally::of_stage()))
    };
    count.parallelism(job.parallelism).fields_grouping("split", ["word"]);
}

fn orders(topology: &mut TopologyBuilder, job: &Arc<Job>) {
    let shared = job.clone();
    topology
        .spout("orders", move || Cycle::<Order>::new(shared.clone()))
        .parallelism(job.spouts)
        .outputs(ORDER_FIELDS)
        .event_time("at", Duration::ZERO);
    let windows = Windows::tumbling(Duration::from_millis(WINDOW_MS)).by_event_time("at");
    topology
        .window("revenue", windows, Revenue)
        .parallelism(job.parallelism)
        .outputs(["seller", "window_start", "window_end", "orders", "cents"])
        .fields_grouping("orders", ["seller"]);
    shuffled(topology.bolt("sink", || RevenueSink(Tally::of_stage())), "revenue", job);
}

struct Identity;

impl Bolt for Identity {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.emit(input);
        Ok(())
    }
}

struct LineSink(&'static Tally);

impl Bolt for LineSink {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0.checksum.add(input.get::<&str>(0)?.len() as u64);
        self.0.done.add(1);
        Ok(())
    }
}

struct Split;

impl Bolt for Split {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        for word in input.get::<&str>(0)?.split_ascii_whitespace() {
            out.emit((word,));
        }
        Ok(())
    }
}

struct Count(Counts, &'static Tally);

impl Bolt for Count {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let word: &str = input.get(0)?;
        self.1.checksum.add(word.len() as u64 * self.0.add(word, 1));
        self.1.done.add(1);
        Ok(())
    }
}

const TOTAL: State<u64> = State::new("total");

struct ManagedCount(&'static Tally);

impl Bolt for ManagedCount {
    fn declare(keeps: &mut Keeps) {
        keeps.state(TOTAL);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let length = input.get::<&str>(0)?.len() as u64;
        out.state(TOTAL).update(input, |total| {
            *total += 1;
            self.0.checksum.add(length * *total);
            self.0.done.add(1);
        })
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let word: String = key.values()[0].to_serde()?;
        let more: u64 = partial.to_serde()?;
        out.state(TOTAL).update(key, |total| {
            *total += more;
            self.0.checksum.add(word_checksum(word.len(), *total, more));
            self.0.done.add(more);
        })
    }
}

struct AddOne;

impl Combine for AddOne {
    type Partial = u64;

    fn add(&mut self, count: &mut u64, _: Row<'_>, _: Option<Timestamp>) -> bool {
        *count += 1;
        true
    }
}

struct Revenue;

thread_local! {
    /// The counters are the thread's own, since all executors share an aggregate.
    static ADDED: &'static Tally = Tally::of_stage();
}

impl Aggregate for Revenue {
    /// The number of orders and their cents.
    type State = (i64, i64);

    fn add(&self, (orders, cents): &mut Self::State, row: Row<'_>) -> Result<()> {
        *cents += row.get::<i64>("cents")?;
        *orders += 1;
        ADDED.with(|tally| tally.done.add(1));
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        *state = (state.0 + other.0, state.1 + other.1);
    }

    fn result(&self, &(orders, cents): &Self::State) -> Vec<Value> {
        vec![Value::Int(orders), Value::Int(cents)]
    }
}

struct RevenueSink(&'static Tally);

impl Bolt for RevenueSink {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0.checksum.add(input.get::<u64>("orders")? * input.get::<u64>("cents")?);
        Ok(())
    }
}
