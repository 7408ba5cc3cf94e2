//! What each guarantee promises through rollbacks, rescales and bad records.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;
use crate::stateful_fixtures::*;

struct Echo;

impl AsyncBolt for Echo {
    async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
        tokio::task::yield_now().await;
        out.emit(input);
        Ok(())
    }
}

/// Every number goes to `rows`, and twice to the sums: over a short way and a long one.
fn diamond(
    source: &NumberSource,
    tasks: u32,
    rows: &Database,
    totals: &Database,
) -> TopologyBuilder {
    let mut topology = source.topology(Guarantee::ExactlyOnce, tasks.min(4));
    topology
        .bolt("pass", || Pass)
        .parallelism(tasks)
        .outputs(["n", "key"])
        .shuffle_grouping("numbers");
    (topology.bolt("sum", || Sum).parallelism(tasks).outputs(["key", "total"]).combine(|| Add))
        .fields_grouping("numbers", ["key"])
        .fields_grouping("pass", ["key"]);
    rows.sink(&mut topology, "rows").parallelism(tasks).shuffle_grouping("pass");
    totals.sink(&mut topology, "totals").shuffle_grouping("sum");
    topology
}

#[track_caller]
fn assert_each_once(end: i64, rows: &Database, totals: &Database) {
    assert!(rows.committed().into_iter().map(|(n, _)| n).eq(0..end), "{:?}", rows.committed());
    assert_eq!(totals.committed(), sums((0..end).chain(0..end)));
    assert_eq!(rows.prepared() + totals.prepared(), 0);
}

/// Runs the executors some way, and not until they have settled.
fn stir(harness: &mut TopologyHarness, mut turns: u32) {
    harness.run_until(|_| {
        turns = turns.saturating_sub(1);
        turns == 0
    });
}

#[test]
fn exactly_once_shows_each_record_once_through_rollbacks_and_rescales() {
    for seed in 0..12 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let source = NumberSource::new(3000);
        let (rows, totals) = <_>::default();
        let mut harness = TopologyHarness::new(diamond(&source, 2, &rows, &totals));
        for step in 1..=20 {
            source.allow(step * 160);
            stir(&mut harness, random.u32(..6));
            match random.u8(..6) {
                0 | 1 => harness.checkpoint(),
                2 | 3 => harness.roll_back(),
                4 => harness.replace(diamond(&source, random.u32(1..6), &rows, &totals)),
                _ => harness.advance(SECOND),
            }
        }
        harness.advance(2 * SECOND);
        // After the end, nothing is emitted again.
        harness.roll_back();
        harness.advance(2 * SECOND);
        assert_each_once(3000, &rows, &totals);
    }
}

#[test]
fn a_run_on_threads_is_exact_through_an_async_bolt_backpressure_and_crashes() {
    const END: i64 = 20_000;
    let rows = Database::default();
    let totals = Database::default();
    let calls = Arc::new(AtomicU64::new(0));
    let mut topology = NumberSource::whole(END).topology(Guarantee::ExactlyOnce, 2);
    topology.config("topology.checkpoint.interval.ms", 10);
    topology
        .bolt("echo", || Concurrent::new(Echo, 32))
        .outputs(["n", "key"])
        .shuffle_grouping("numbers");
    let counted = calls.clone();
    let flaky = bolt(move |input, out, _| {
        out.emit(input);
        match counted.fetch_add(1, SeqCst) {
            3000 | 11_000 => panic!("planned"),
            7000 | 15_000 => Err(Error::retry("planned")),
            _ => Ok(()),
        }
    });
    topology.bolt("flaky", flaky).parallelism(2).outputs(["n", "key"]).shuffle_grouping("echo");
    (topology.bolt("sum", || Sum).parallelism(3).outputs(["key", "total"]).combine(|| Add))
        .fields_grouping("numbers", ["key"])
        .fields_grouping("flaky", ["key"]);
    rows.sink(&mut topology, "rows").parallelism(2).shuffle_grouping("flaky");
    totals.sink(&mut topology, "totals").shuffle_grouping("sum");
    topology.run().unwrap();
    assert!(calls.load(SeqCst) > END as u64);
    assert_each_once(END, &rows, &totals);
}

#[test]
fn a_transaction_that_was_prepared_is_committed_after_a_restore_and_a_later_one_is_not() {
    let source = NumberSource::new(10);
    let rows = Database::default();
    let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
    rows.sink(&mut topology, "rows").parallelism(2).shuffle_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    source.allow(4);
    harness.settle();
    rows.set_down(true);
    harness.checkpoint();
    source.allow(10);
    harness.advance(5 * SECOND);
    assert_eq!((rows.committed().len(), rows.prepared()), (0, 2));
    harness.roll_back();
    rows.set_down(false);
    harness.advance(10 * SECOND);
    assert!(rows.committed().into_iter().map(|(n, _)| n).eq(0..10));
}

#[test]
fn a_record_that_always_fails_is_rejected_after_its_retries_and_the_rest_count_once() {
    for fail in [|| Err(Error::retry("bad")), || panic!("bad")] as [fn() -> Result<()>; 2] {
        let totals = Database::default();
        let tries = Log::default();
        let mut topology = NumberSource::whole(50).topology(Guarantee::ExactlyOnce, 1);
        topology.config("topology.max.retries", 3);
        let seen = tries.clone();
        let picky = bolt(move |input, out, _| {
            if input.get::<i64>(0)? == 13 {
                seen.push(());
                return fail();
            }
            out.emit(input);
            Ok(())
        });
        topology
            .bolt("picky", picky)
            .parallelism(2)
            .outputs(["n", "key"])
            .shuffle_grouping("numbers");
        topology.bolt("sum", || Sum).outputs(["key", "total"]).fields_grouping("picky", ["key"]);
        totals.sink(&mut topology, "totals").shuffle_grouping("sum");
        let mut harness = TopologyHarness::new(topology);
        harness.advance(5 * SECOND);
        assert_eq!((tries.len(), totals.committed()), (4, sums((0..50).filter(|n| *n != 13))));
        let rejected = harness.drain("picky").into_iter().find(|it| it.stream() == "__errors");
        let cause = rejected.unwrap().get::<String>("cause").unwrap();
        assert!(cause.starts_with("gave up after 3 retries") && cause.ends_with("bad"), "{cause}");
    }
}

#[test]
fn a_call_that_meets_an_outage_after_it_has_emitted_counts_once() {
    let rows = Database::default();
    let down = Log::default();
    (0..3).for_each(|_| down.push(()));
    let mut topology = NumberSource::whole(10).topology(Guarantee::ExactlyOnce, 1);
    let hasty = bolt(move |input, _, context| {
        context.emitter().emit(input)?;
        Ok(())
    });
    topology.bolt("hasty", hasty).outputs(["n", "key"]).shuffle_grouping("numbers");
    let eager = bolt(move |input, out, _| {
        out.emit(input);
        let mut left = down.take();
        let is_down = input.get::<i64>(0)? == 5 && left.pop().is_some();
        left.into_iter().for_each(|()| down.push(()));
        if is_down { Err(Error::outage("down")) } else { Ok(()) }
    });
    topology.bolt("eager", eager).outputs(["n", "key"]).shuffle_grouping("hasty");
    rows.sink(&mut topology, "rows").shuffle_grouping("eager");
    TopologyHarness::new(topology).advance(10 * SECOND);
    assert!(rows.committed().into_iter().map(|(n, _)| n).eq(0..10));
}

#[test]
fn equal_records_that_fail_together_use_up_one_retry() {
    let mut topology = NumberSource::whole(1).topology(Guarantee::ExactlyOnce, 1);
    let copies = bolt(|_, out, _| {
        (0..30).for_each(|_| out.emit(("the",)));
        Ok(())
    });
    topology.bolt("copies", copies).outputs(["word"]).shuffle_grouping("numbers");
    let held = holder(&mut topology, "holder", "copies");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    held.take().iter().for_each(|held| held.fail(Error::retry("a blip")));
    harness.advance(SECOND / 2);
    assert_eq!(held.len(), 30);
}

#[test]
fn a_spout_that_cannot_rewind_hears_an_ack_only_once_a_checkpoint_covers_it() {
    let (mut topology, fate) = numbers(3);
    topology.bolt("sum", || Sum).outputs(["key", "total"]).fields_grouping("numbers", ["n"]);
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!(fate.acked.len(), 0);
    harness.drain("sum");
    harness.roll_back();
    harness.advance(SECOND / 2);
    assert_eq!(fate.fail_kinds(), [0, 1, 2].map(|n| (n, FailKind::WorkerLost)));
    assert_eq!((fate.acked.len(), harness.drain("sum").len()), (0, 3));
    harness.checkpoint();
    assert_eq!(sorted(fate.acked.all()), [0, 1, 2]);
}

#[test]
fn at_least_once_never_stores_a_position_past_a_pending_tuple() {
    let source = NumberSource::new(8);
    let mut topology = source.topology(Guarantee::AtLeastOnce, 1);
    topology.bolt("sum", || Sum).outputs(["key", "total"]).fields_grouping("numbers", ["key"]);
    let held = holder(&mut topology, "holder", "numbers");
    let mut harness = TopologyHarness::new(topology);
    source.allow(4);
    harness.settle();
    held.all().iter().enumerate().filter(|(n, _)| *n != 2).for_each(|(_, held)| held.ack());
    harness.settle();
    harness.checkpoint();
    harness.drain("numbers");
    harness.roll_back();
    harness.settle();
    assert_eq!(harness.drain("numbers"), [(2, 2)]);
}

#[test]
fn a_spout_that_crashes_without_a_rollback_starts_from_its_last_position() {
    struct Once(i64, Log<i64>);
    impl Spout for Once {
        type Id = ();
        fn rewinds() -> bool {
            true
        }
        fn open(&mut self, context: &Context) -> Result<()> {
            self.0 = context.restored().get("at")?.unwrap_or(0);
            self.1.push(self.0);
            Ok(())
        }
        fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
            self.0 = 5;
            assert!(self.1.len() > 1 || out.now() < 2 * SECOND, "planned");
            Ok(Next::Idle)
        }
        fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
            entries.put("at", &self.0)
        }
    }
    let mut topology = TopologyBuilder::new("test");
    let starts = Log::default();
    let shared = starts.clone();
    topology.spout("once", move || Once(0, shared.clone()));
    TopologyHarness::new(topology).advance(3 * SECOND);
    assert_eq!(starts.all(), [0, 5]);
}

#[test]
fn a_checkpoint_waits_for_held_inputs_and_spouts_pause_when_none_commits() {
    let source = NumberSource::new(10);
    let rows = Database::default();
    let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
    topology
        .config("topology.checkpoint.timeout.secs", 2)
        .config("topology.max.uncommitted.secs", 10);
    rows.sink(&mut topology, "rows").shuffle_grouping("numbers");
    let held = holder(&mut topology, "holder", "numbers");
    let mut harness = TopologyHarness::new(topology);
    source.allow(1);
    harness.advance(5 * SECOND);
    // An aborted checkpoint lets the flow go on.
    source.allow(2);
    harness.advance(7 * SECOND);
    source.allow(3);
    harness.advance(5 * SECOND);
    assert_eq!((held.len(), rows.committed().len()), (2, 0));
    held.all().iter().for_each(Held::ack);
    harness.advance(3 * SECOND);
    assert_eq!((held.len(), rows.committed().len()), (3, 2));
}

#[test]
fn a_full_sink_waits_for_a_commit_and_takes_as_much_again_while_none_comes() {
    struct Full(Log<()>);
    impl storm_runtime::TwoPhaseSink for Full {
        type Transaction = ();
        fn write(&mut self, _: &Tuple<'_>) -> Result<()> {
            self.0.push(());
            Ok(())
        }
        fn is_full(&self) -> bool {
            true
        }
        fn prepare(&mut self, _: u64) -> Result<Option<()>> {
            Ok(None)
        }
        fn commit(&mut self, (): &()) -> Result<()> {
            Ok(())
        }
    }
    for commits in [true, false] {
        let source = NumberSource::new(10);
        let written = Log::default();
        let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
        topology.config("topology.checkpoint.timeout.secs", 1000);
        let log = written.clone();
        let sink = move || storm_runtime::TwoPhase::new(Full(log.clone()));
        topology.bolt("full", sink).shuffle_grouping("numbers");
        let held = holder(&mut topology, "holder", "numbers");
        let mut harness = TopologyHarness::new(topology);
        source.allow(1);
        harness.advance(2 * SECOND);
        source.allow(4);
        harness.advance(2 * SECOND);
        assert_eq!(written.len(), 2);
        if commits {
            held.all().iter().for_each(Held::ack);
        }
        harness.advance(if commits { SECOND / 2 } else { 40 * SECOND });
        assert_eq!(written.len(), if commits { 4 } else { 3 });
        harness.advance(35 * SECOND);
        assert_eq!(written.len(), 4);
    }
}

#[test]
fn exactly_once_refuses_a_spout_that_cannot_rewind_by_name() {
    let (mut topology, _) = numbers(1);
    topology.guarantee(Guarantee::ExactlyOnce);
    assert!(topology.run().unwrap_err().to_string().contains("spout `numbers` cannot"));
}

#[test]
fn a_hot_key_is_folded_before_its_hop_under_every_guarantee() {
    struct Watched(Log<()>);
    impl Bolt for Watched {
        fn declare(keeps: &mut Keeps) {
            Sum::declare(keeps);
        }
        fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
            self.0.push(());
            Sum.execute(input, out)
        }
        fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
            self.0.push(());
            Sum.merge(key, partial, out)
        }
        fn finish(&mut self, out: &mut Collector) -> Result<()> {
            Sum.finish(out)
        }
    }
    for guarantee in [Guarantee::AtMostOnce, Guarantee::AtLeastOnce, Guarantee::ExactlyOnce] {
        let mut topology = NumberSource::whole(1).topology(guarantee, 1);
        let calls = Log::default();
        let skewed = bolt(|_, out, _| {
            (0..10_000).for_each(|n| out.emit((1, if n % 10 == 0 { n + 1 } else { 0 })));
            Ok(())
        });
        topology.bolt("skewed", skewed).outputs(["n", "key"]).shuffle_grouping("numbers");
        let shared = calls.clone();
        (topology.bolt("sum", move || Watched(shared.clone())).parallelism(3).combine(|| Add))
            .outputs(["key", "total"])
            .fields_grouping("skewed", ["key"]);
        let mut harness = TopologyHarness::new(topology);
        harness.settle();
        let totals = harness.drain("sum");
        assert!(totals.len() == 1001 && totals.iter().any(|total| *total == (0, 9000)));
        assert!(calls.len() < 1100, "{} calls", calls.len());
        let executed =
            internal::reports(&harness, "sum").map(|report| report.stats.inputs[0].executed);
        assert_eq!(executed.sum::<u64>(), 10_000);
    }
}

#[test]
fn a_value_that_cannot_be_stored_stops_the_topology_and_is_named() {
    const NEST: State<Value> = State::new("nest");
    struct Nest;
    impl Bolt for Nest {
        fn declare(keeps: &mut Keeps) {
            keeps.state(NEST);
        }
        fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
            out.state(NEST).put(input, (0..100).fold(Value::Null, |it, _| Value::List(vec![it])))
        }
    }
    let mut topology = NumberSource::whole(1).topology(Guarantee::ExactlyOnce, 1);
    topology.bolt("b", || Nest).fields_grouping("numbers", ["n"]);
    let error = topology.run().unwrap_err().to_string();
    assert!(error.contains(r#"bolt "b": state "nest" cannot be stored: it nests over"#), "{error}");
}
