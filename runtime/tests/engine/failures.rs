//! Failures that cost neither a rollback, a record nor its place in the order.

use std::time::Duration;

use storm_runtime::internal::{Overwrites, overwrites};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;
use crate::stateful_fixtures::*;

const SECOND: Duration = Duration::from_secs(1);

/// Adds `sink`, which stands for an upsert and logs the numbers that it gets from `flaky`.
fn upsert(topology: &mut TopologyBuilder) -> Log<i64> {
    let got = Log::default();
    let log = got.clone();
    let sink = bolt(move |input, _, _| {
        log.push(input.get(0)?);
        Ok(())
    });
    overwrites(topology.bolt("sink", sink), Some(Overwrites::Rows)).shuffle_grouping("flaky");
    got
}

/// Adds `flaky`, which fails each number as often as `failures` says, and logs every try.
fn flaky(topology: &mut TopologyBuilder, failures: fn(i64) -> usize) -> Log<i64> {
    let tries = Log::default();
    let log = tries.clone();
    let flaky = bolt(move |input, out, _| {
        let n = input.get(0)?;
        let earlier =
            if failures(n) > 0 { log.all().iter().filter(|it| **it == n).count() } else { 0 };
        log.push(n);
        if earlier < failures(n) {
            return Err(Error::retry("not now"));
        }
        out.emit((n,));
        Ok(())
    });
    topology.bolt("flaky", flaky).outputs(["n"]).shuffle_grouping("numbers");
    tries
}

#[test]
fn a_record_that_is_retried_keeps_its_place_before_an_upsert() {
    let exact = NumberSource::whole(50).topology(Guarantee::ExactlyOnce, 1);
    for mut topology in [exact, numbers(50).0] {
        flaky(&mut topology, |n| [4, 0, 0, 2, 0, 1, 0][n as usize % 7]);
        let got = upsert(&mut topology);
        TopologyHarness::new(topology).advance(5 * SECOND);
        assert_eq!(got.all(), Vec::from_iter(0..50));
    }
}

#[test]
fn one_bad_record_in_a_hundred_rolls_nothing_back_and_holds_nothing_up() {
    let mut topology = NumberSource::whole(5000).topology(Guarantee::ExactlyOnce, 1);
    let tries = flaky(&mut topology, |n| if n % 100 == 7 { usize::MAX } else { 0 });
    let got = upsert(&mut topology);
    let mut harness = TopologyHarness::new(topology);
    harness.advance(SECOND / 2);
    assert!(got.all().into_iter().eq((0..5000).filter(|n| n % 100 != 7)));
    assert_eq!(tries.len(), 5000 + 50 * 10);
}

/// Emits its inputs in one hook, which then meets an outage once.
struct Hasty {
    hook: &'static str,
    inputs: Vec<OwnedTuple>,
    outages: Log<()>,
}

impl Hasty {
    fn call(&mut self, hook: &str, out: &mut Collector) -> Result<()> {
        if hook != self.hook || self.inputs.is_empty() {
            return Ok(());
        }
        self.inputs.iter().for_each(|input| out.emit(input));
        if !self.outages.take().is_empty() {
            return Err(Error::outage("down"));
        }
        self.inputs.clear();
        Ok(())
    }
}

impl Bolt for Hasty {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.inputs.push(input.to_owned());
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.call("flush", out)
    }

    fn snapshot(&mut self, _: &mut Entries, out: &mut Collector) -> Result<()> {
        self.call("snapshot", out)
    }
}

#[test]
fn a_flush_or_a_snapshot_that_meets_an_outage_after_it_has_emitted_counts_once() {
    for hook in ["flush", "snapshot"] {
        let source = NumberSource::new(100);
        source.allow(10);
        let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
        let outages = Log::default();
        outages.push(());
        let hasty = move || Hasty { hook, inputs: Vec::new(), outages: outages.clone() };
        topology.bolt("hasty", hasty).outputs(["n", "key"]).shuffle_grouping("numbers");
        let rows = Database::default();
        rows.sink(&mut topology, "rows").shuffle_grouping("hasty");
        TopologyHarness::new(topology).advance(10 * SECOND);
        assert!(rows.committed().into_iter().map(|(n, _)| n).eq(0..10), "{hook}");
    }
}
