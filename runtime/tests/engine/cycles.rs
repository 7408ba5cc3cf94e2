use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;

/// Counts its inputs, and emits the count when the input ends.
#[derive(Default)]
struct Total(i64);

impl Bolt for Total {
    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        out.emit((self.0,));
        Ok(())
    }
}

/// Emits `n - 1` twice for each `n` above zero.
fn halves(input: &Tuple<'_>, out: &mut Collector, _: &Context) -> Result<()> {
    let n: i64 = input.get(0)?;
    (0..2).filter(|_| n > 0).for_each(|_| out.emit((n - 1,)));
    Ok(())
}

#[test]
fn a_recursion_that_fans_out_completes_before_the_end_passes_with_or_without_acks() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let (mut topology, fate) = numbers(16);
        topology.guarantee(guarantee);
        let fork = topology.bolt("fork", bolt(halves)).outputs(["n"]).parallelism(3);
        fork.shuffle_grouping("numbers").shuffle_grouping("back");
        topology.bolt("back", || Pass).outputs(["n"]).parallelism(2).shuffle_grouping("fork");
        topology.bolt("total", Total::default).outputs(["n"]).shuffle_grouping("fork");
        let totals = Log::default();
        recorder(&mut topology, "out", &totals).shuffle_grouping("total");
        topology.run().unwrap();
        assert_eq!(totals.all(), [(0, (0..16).map(|n| (2 << n) - 2).sum())]);
        assert_eq!((fate.acked.len(), fate.failed.len()), (16, 0));
    }
}

#[test]
fn a_bolt_in_a_loop_finishes_once_the_loop_is_empty_and_what_it_emits_then_goes_round() {
    let (mut topology, _) = numbers(4);
    topology.guarantee(Guarantee::AtMostOnce);
    let fork = topology.bolt("fork", bolt(halves)).outputs(["n"]);
    fork.shuffle_grouping("numbers").shuffle_grouping("fork").shuffle_grouping("negate");
    topology.bolt("total", Total::default).outputs(["n"]).shuffle_grouping("fork");
    let negate = bolt(|input, out, _| {
        out.emit((-input.get::<i64>(0)?,));
        Ok(())
    });
    topology.bolt("negate", negate).outputs(["n"]).shuffle_grouping("total");
    let totals = Log::default();
    recorder(&mut topology, "out", &totals).shuffle_grouping("negate");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert!(harness.is_finished());
    assert_eq!(totals.all(), [(0, -22)]);
}

/// Adds a bolt that feeds itself 80 MiB for each of its first `times` new inputs.
fn add_flood(topology: &mut TopologyBuilder, times: u64) {
    let floods = Arc::new(AtomicU64::new(0));
    let flood = bolt(move |input, out, _| {
        if input.source_component() == "numbers" && floods.fetch_add(1, Relaxed) < times {
            let text = "x".repeat(1 << 20);
            (0..80).for_each(|_| out.emit((&*text,)));
        }
        Ok(())
    });
    let flood = topology.bolt("flood", flood).outputs(["text"]);
    flood.shuffle_grouping("numbers").shuffle_grouping("flood");
}

#[test]
fn a_full_feedback_edge_fails_its_trees_at_no_retry_or_reports_the_loss() {
    let (mut topology, fate) = numbers(1);
    topology.config("topology.max.retries", 0);
    add_flood(&mut topology, 2);
    topology.run().unwrap();
    assert_eq!(fate.fail_kinds(), [(0, FailKind::Failed); 2]);
    assert_eq!(fate.failed.all()[0].1.cause, r#"the feedback edge to "flood" is full"#);
    assert_eq!(fate.acked.all(), [0]);

    let (mut topology, _) = numbers(1);
    topology.guarantee(Guarantee::AtMostOnce);
    add_flood(&mut topology, 1);
    let error = topology.run().unwrap_err().to_string();
    assert!(error.contains("is full, so 1 tuples are dropped that no spout can replay"), "{error}");
}

#[test]
fn new_input_waits_for_a_busy_loop_so_that_it_does_not_fill_up() {
    // All 1,500 tuples of 64 KiB at once would be more than the edge holds.
    let (mut topology, fate) = numbers(1500);
    let text = "x".repeat(64 << 10);
    let circle = bolt(move |input, out, _| {
        let is_new = input.source_component() == "numbers";
        let laps = if is_new { 20 } else { input.get::<i64>(0)? - 1 };
        if laps > 0 {
            out.emit((laps, &*text));
        }
        Ok(())
    });
    let circle = topology.bolt("circle", circle).outputs(["laps", "text"]);
    circle.shuffle_grouping("numbers").shuffle_grouping("circle");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!((fate.acked.len(), fate.failed.len()), (1500, 0));
}
