use std::time::Duration;

use storm_runtime::testing::{BoltHarness, SpoutHarness, TopologyHarness, Verdict};
use storm_runtime::*;

use crate::parts::*;

#[test]
fn a_root_is_acked_only_when_its_whole_tree_is() {
    let (mut topology, fate) = numbers(1);
    let fan_out = bolt(|input, out, _| {
        (0..3).for_each(|_| out.emit(input));
        Ok(())
    });
    topology.bolt("fan", fan_out).outputs(["n"]).shuffle_grouping("numbers");
    let leaves = holder(&mut topology, "leaves", "fan");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!(leaves.len(), 3);
    for leaf in leaves.take() {
        assert!(fate.acked.all().is_empty() && !harness.is_finished());
        leaf.ack();
        leaf.ack();
        leaf.fail(Error::retry("too late to matter"));
        harness.settle();
    }
    assert_eq!((fate.acked.all(), fate.failed.len()), (vec![0], 0));
    assert!(harness.is_finished());
}

/// Emits one tuple for every two inputs, anchored to both.
fn add_pairing_bolt(topology: &mut TopologyBuilder, source: &str) {
    let mut waiting = Vec::new();
    let pair = bolt(move |_, out, _| {
        waiting.push(out.hold());
        if waiting.len() == 2 {
            out.emit_with(Emit::default().anchored_to(&waiting), (0,));
            waiting.drain(..).for_each(|held| held.ack());
        }
        Ok(())
    });
    topology.bolt("pair", pair).outputs(["n"]).shuffle_grouping(source);
}

#[test]
fn a_tuple_with_two_anchors_settles_both_trees() {
    let (mut topology, fate) = numbers(2);
    add_pairing_bolt(&mut topology, "numbers");
    let pairs = holder(&mut topology, "sink", "pair");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    pairs.take()[0].fail(Error::retry("no room"));
    harness.advance(SECOND);
    assert_eq!(sorted(fate.fail_kinds()), [(0, FailKind::Failed), (1, FailKind::Failed)]);
    assert_eq!(fate.failed.all()[0].1.to_string(), r#"failed at "sink": no room"#);
    assert_eq!(fate.acked.len(), 0);

    pairs.take()[0].ack();
    harness.settle();
    assert_eq!(sorted(fate.acked.all()), [0, 1]);
}

#[test]
fn two_anchors_in_one_tree_do_not_cancel_out() {
    let (mut topology, fate) = numbers(1);
    let twice = bolt(|input, out, _| {
        (0..2).for_each(|_| out.emit(input));
        Ok(())
    });
    topology.bolt("twice", twice).outputs(["n"]).shuffle_grouping("numbers");
    add_pairing_bolt(&mut topology, "twice");
    let pairs = holder(&mut topology, "sink", "pair");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!((pairs.len(), fate.acked.len()), (1, 0));
    pairs.take()[0].ack();
    harness.settle();
    assert_eq!(fate.acked.all(), [0]);
}

#[test]
fn an_unanchored_tuple_holds_no_tree_open() {
    let (mut topology, fate) = numbers(1);
    let detach = bolt(|input, out, _| {
        out.emit_with(Emit::default().unanchored(), input);
        Ok(())
    });
    topology.bolt("detach", detach).outputs(["n"]).shuffle_grouping("numbers");
    let held = holder(&mut topology, "sink", "detach");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!((fate.acked.all(), held.all()[0].is_tracked()), (vec![0], true));
    // No spout waits for it, so the end of input does.
    assert!(!harness.is_finished());
    held.take()[0].ack();
    harness.settle();
    assert!(harness.is_finished());
}

#[test]
fn with_acking_off_a_spout_is_acked_at_once() {
    let switches: [fn(&mut TopologyBuilder) -> &mut TopologyBuilder; 2] = [
        |topology| topology.config("topology.acker.executors", 0),
        |topology| topology.guarantee(Guarantee::AtMostOnce),
    ];
    for switch_off in switches {
        let (mut topology, fate) = numbers(3);
        switch_off(&mut topology);
        let held = holder(&mut topology, "sink", "numbers");
        let mut harness = TopologyHarness::new(topology);
        harness.settle();
        assert_eq!(fate.acked.all(), [0, 1, 2]);
        assert_eq!(held.len(), 3);
    }
}

#[test]
fn a_tracked_tuple_with_no_subscriber_is_acked() {
    let (topology, fate) = numbers(2);
    TopologyHarness::new(topology).settle();
    assert_eq!(fate.acked.all(), [0, 1]);
}

#[test]
fn a_tuple_times_out_after_thirty_seconds_and_names_who_held_it() {
    let (mut topology, fate) = numbers(1);
    let held = holder(&mut topology, "sink", "numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(TIMEOUT - Duration::from_millis(1));
    assert_eq!(fate.failed.len(), 0);
    harness.advance(Duration::from_millis(1));
    let reason = &fate.failed.all()[0].1;
    assert_eq!((reason.kind, reason.component.as_deref()), (FailKind::Timeout, Some("sink")));

    // The late ack of the first try must not complete the replay.
    let [first, replay] = &held.take()[..] else { panic!("it was not replayed") };
    first.ack();
    harness.settle();
    assert_eq!(fate.acked.len(), 0);
    replay.ack();
    harness.settle();
    assert_eq!(fate.acked.all(), [0]);
}

#[test]
fn a_slow_tuple_whose_timeout_is_reset_is_not_replayed() {
    let (mut topology, fate) = numbers(1);
    let held = holder(&mut topology, "sink", "numbers");
    let mut harness = TopologyHarness::new(topology);
    for _ in 0..5 {
        harness.advance(TIMEOUT - SECOND);
        held.all()[0].reset_timeout();
    }
    held.take()[0].ack();
    harness.settle();
    assert_eq!((fate.acked.all(), fate.failed.len()), (vec![0], 0));
}

#[test]
fn with_timeouts_off_a_spout_at_max_pending_sees_an_ack_minutes_later() {
    let (mut topology, fate) = numbers(2);
    topology
        .config("topology.enable.message.timeouts", false)
        .config("topology.max.spout.pending", 1);
    let held = holder(&mut topology, "sink", "numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(120 * SECOND);
    assert_eq!(harness.drain("numbers"), [(0,)]);
    held.take()[0].ack();
    harness.settle();
    assert_eq!((fate.acked.all(), fate.failed.len()), (vec![0], 0));
    assert_eq!(harness.drain("numbers"), [(1,)]);
}

struct Endless(u64);

impl Spout for Endless {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        out.emit_tracked((), (self.0,));
        self.0 += 1;
        Ok(Next::More)
    }
}

#[test]
fn max_pending_holds_a_spout_back_and_has_a_finite_default() {
    let mut spout =
        SpoutHarness::new(|| Endless(0)).outputs(["n"]).config("topology.max.spout.pending", 2);
    assert_eq!(spout.drain(), [(0,), (1,)]);
    spout.ack((1,));
    assert_eq!(spout.drain(), [(2,)]);
    spout.set_active(false);
    spout.ack_all();
    assert_eq!(spout.drain().len(), 0);

    assert_eq!(SpoutHarness::new(|| Endless(0)).outputs(["n"]).drain().len(), 16_384);
}

#[test]
fn a_handle_dropped_without_an_ack_fails_its_input() {
    let mut harness = BoltHarness::new(bolt(|_, out, _| {
        out.hold();
        Ok(())
    }));
    let Verdict::Failed(reason) = harness.execute((1,)) else { panic!("it did not fail") };
    assert!(reason.cause.contains("dropped"), "{reason}");
}

/// Its flush ends as the last entry of the first log says. The second gets an entry for each input.
#[derive(Clone, Default)]
struct Batching(Log<Result<()>>, Log<()>);

impl Bolt for Batching {
    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.1.push(());
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        self.0.all().pop().unwrap()
    }
}

#[test]
fn a_batching_sink_acks_only_what_it_has_flushed() {
    let batching = Batching::default();
    let Batching(outcome, executed) = batching.clone();
    let mut sink = BoltHarness::new(move || batching.clone());
    outcome.push(Err(Error::retry("short write")));
    assert!(matches!(sink.execute((1,)), Verdict::Failed(reason) if reason.cause == "short write"));

    outcome.push(Err(Error::outage("disk full")));
    assert_eq!(sink.execute((2,)), Verdict::Pending);
    sink.advance(3 * TIMEOUT);
    sink.execute((3,));
    sink.advance(10 * SECOND);
    assert_eq!(sink.verdicts()[1..], [Verdict::Pending, Verdict::Pending]);
    assert_eq!(executed.len(), 2, "it was given input while its flush was stalled");
    outcome.push(Ok(()));
    sink.advance(5 * SECOND);
    assert_eq!(sink.verdicts()[1..], [Verdict::Acked, Verdict::Acked]);
}

struct BulkLookup;

impl Bolt for BulkLookup {
    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        out.emit((0,));
        Ok(())
    }
}

#[test]
fn what_a_flush_emits_is_anchored_to_the_inputs_that_waited_for_it() {
    let (mut topology, fate) = numbers(50);
    topology.bolt("lookup", || BulkLookup).outputs(["n"]).shuffle_grouping("numbers");
    let results = holder(&mut topology, "sink", "lookup");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!(fate.acked.len(), 0);
    results.take().iter().for_each(Held::ack);
    harness.settle();
    assert_eq!(fate.acked.len(), 50);
}

#[test]
fn counters_are_exact() {
    let (mut topology, _) = numbers(1000);
    let mut failed = std::collections::HashSet::new();
    let flaky = bolt(move |input, out, _| match input.get::<i64>(0)? {
        n if n % 100 == 0 && failed.insert(n) => Err(Error::retry("once")),
        _ => {
            out.emit(input);
            Ok(())
        }
    });
    topology.bolt("flaky", flaky).outputs(["n"]).shuffle_grouping("numbers");
    recorder(&mut topology, "sink", &Log::default()).parallelism(3).all_grouping("flaky");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(SECOND);

    let stats = |component| internal::reports(&harness, component).next().unwrap().stats;
    let spout = stats("numbers");
    let flaky = stats("flaky");
    let out = &spout.outputs[0];
    assert_eq!([out.emitted, out.transferred, out.acked, out.failed], [1010, 1010, 1000, 10]);
    let fails = &spout.fails[0];
    assert_eq!(
        (fails.reason, fails.component.as_deref(), fails.count),
        (FailKind::Failed, Some("flaky"), 10)
    );
    let input = &flaky.inputs[0];
    assert_eq!([input.executed, input.acked, input.failed], [1010, 1000, 10]);
    assert_eq!(
        [flaky.outputs[0].emitted, flaky.outputs[0].transferred, flaky.errors],
        [1000, 3000, 10]
    );
    assert!(input.execute_latency.count() > 0 && out.complete_latency.count() > 0);
}
