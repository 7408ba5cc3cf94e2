use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;

/// A slow bolt under a clock that the test moves: after `quick` inputs, its first task takes one
/// at each tick.
struct Paced {
    every: Duration,
    quick: usize,
    slow_task: bool,
}

fn paced(every: Duration, quick: usize) -> impl Fn() -> Paced + Send + Sync + 'static {
    move || Paced { every, quick, slow_task: false }
}

impl Bolt for Paced {
    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(self.every);
        self.slow_task = context.task_index() == 0;
        Ok(())
    }

    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.quick = self.quick.saturating_sub(1);
        out.pause_input(self.slow_task && self.quick == 0);
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        out.pause_input(false);
        Ok(())
    }
}

#[test]
fn a_backlog_far_longer_than_the_timeout_causes_no_timeouts() {
    let (mut topology, fate) = numbers(i64::MAX);
    topology.bolt("first", || Pass).outputs(["n"]).shuffle_grouping("numbers");
    topology.bolt("second", || Pass).parallelism(2).outputs(["n"]).shuffle_grouping("first");
    let slow = paced(Duration::from_millis(100), 0);
    topology.bolt("slow", slow).shuffle_grouping("second");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(300 * SECOND);
    assert_eq!((fate.acked.len(), fate.failed.len()), (3001, 0));
    let in_flight = harness.drain("numbers").len() - 3001;
    assert!(in_flight < 100, "{in_flight} tuples are in flight");
    let slow = internal::reports(&harness, "slow").next().unwrap();
    assert!(slow.queue_fill > 0.5, "{slow:?}");
}

#[test]
fn a_bolt_that_turns_slow_works_off_its_queue_with_no_replay() {
    let (mut topology, fate) = numbers(i64::MAX);
    topology.bolt("slow", paced(Duration::from_millis(100), 50_000)).shuffle_grouping("numbers");
    TopologyHarness::new(topology).advance(100 * SECOND);
    assert_eq!((fate.acked.len(), fate.failed.len()), (51_000, 0));
}

/// Takes `ticks` seconds over each input, and acks it at the end.
struct Laborious {
    ticks: u32,
    resets: bool,
    working: Option<(Held, u32)>,
}

impl Bolt for Laborious {
    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(SECOND);
        Ok(())
    }

    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.working = Some((out.hold(), self.ticks));
        out.pause_input(true);
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let Some((held, left)) = &mut self.working else { return Ok(()) };
        *left -= 1;
        if *left == 0 {
            held.ack();
            self.working = None;
            out.pause_input(false);
        } else if self.resets {
            held.reset_timeout();
        }
        Ok(())
    }
}

fn behind_two_hops(ticks: u32, resets: bool) -> (TopologyHarness, Fate) {
    let (mut topology, fate) = numbers(20);
    topology.bolt("first", || Pass).outputs(["n"]).shuffle_grouping("numbers");
    topology
        .bolt("slow", move || Laborious { ticks, resets, working: None })
        .shuffle_grouping("first");
    (TopologyHarness::new(topology), fate)
}

#[test]
fn tuples_that_wait_their_turn_at_a_very_slow_bolt_do_not_time_out() {
    for (ticks, resets) in [(12, false), (25, false), (60, true)] {
        let (mut harness, fate) = behind_two_hops(ticks, resets);
        harness.advance(20 * ticks * SECOND);
        assert_eq!((fate.acked.len(), fate.failed.len()), (20, 0), "at {ticks} s a tuple");
    }
}

#[test]
fn tuples_that_wait_for_a_stuck_bolt_do_time_out() {
    let (mut harness, fate) = behind_two_hops(u32::MAX, false);
    harness.advance(TIMEOUT - SECOND);
    let pending = harness.drain("numbers").len();
    harness.advance(2 * SECOND);
    assert!(pending > 1);
    assert_eq!(fate.failed.len(), pending);
}

#[test]
fn a_shuffle_eases_off_from_a_slow_task() {
    let (mut topology, fate) = numbers(10_000);
    let slow_at_first_task = paced(SECOND, 0);
    topology.bolt("uneven", slow_at_first_task).parallelism(2).shuffle_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(20 * SECOND);
    assert_eq!((fate.acked.len(), fate.failed.len()), (10_000, 0));
}

#[test]
fn ticks_and_acks_are_served_under_backpressure() {
    struct Ticking(Log<()>);
    impl Bolt for Ticking {
        fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
            Pass.execute(input, out)
        }

        fn tick(&mut self, _: &mut Collector) -> Result<()> {
            self.0.push(());
            Ok(())
        }
    }
    let (mut topology, fate) = numbers(i64::MAX);
    let ticks = Log::default();
    let shared = ticks.clone();
    let middle = topology.bolt("middle", move || Ticking(shared.clone())).outputs(["n"]);
    middle.config("topology.tick.tuple.freq.secs", 1).shuffle_grouping("numbers");
    topology.bolt("slow", paced(5 * SECOND, 0)).shuffle_grouping("middle");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(20 * SECOND);
    assert_eq!((ticks.len(), fate.acked.len()), (20, 5));
    for component in ["numbers", "middle"] {
        assert_eq!(
            format!("{:?}", internal::reports(&harness, component).next().unwrap().state),
            "Backpressure"
        );
    }
}

/// A bolt that blocks its thread at the first input until the gate opens.
fn add_gate(topology: &mut TopologyBuilder, source: &str) -> (Arc<AtomicBool>, Arc<AtomicUsize>) {
    let open = Arc::new(AtomicBool::new(false));
    let passed = Arc::new(AtomicUsize::new(0));
    let shared = (open.clone(), passed.clone());
    let gate = bolt(move |_, _, _| {
        wait_until(|| shared.0.load(SeqCst));
        shared.1.fetch_add(1, SeqCst);
        Ok(())
    });
    topology.bolt("gate", gate).shuffle_grouping(source);
    (open, passed)
}

#[test]
fn an_emit_blocked_on_credit_resumes_when_a_paused_bolt_does() {
    let (mut topology, fate) = numbers(2);
    let emitted = Arc::new(AtomicUsize::new(0));
    let shared = emitted.clone();
    let explode = bolt(move |input, out, _| {
        for _ in 0..200_000 {
            out.emit(input);
            shared.fetch_add(1, SeqCst);
        }
        Ok(())
    });
    topology.bolt("explode", explode).outputs(["n"]).shuffle_grouping("numbers");
    let (open, passed) = add_gate(&mut topology, "explode");
    let run = std::thread::spawn(move || topology.run());
    // One tuple in flight and a backlog of seven; the next emit waits.
    wait_until(|| emitted.load(SeqCst) >= 8);
    assert_eq!(emitted.load(SeqCst), 8);
    open.store(true, SeqCst);
    run.join().unwrap().unwrap();
    assert_eq!((passed.load(SeqCst), fate.acked.len()), (400_000, 2));
}

#[test]
fn a_slow_bolts_output_is_sent_before_its_next_call() {
    let (mut topology, _) = numbers(1000);
    let seen = Log::default();
    let lags = Log::default();
    let shared = (seen.clone(), lags.clone());
    let slow = bolt(move |input, out, _| {
        shared.1.push(input.get::<usize>(0)? - shared.0.len());
        out.emit(input);
        Ok(())
    });
    topology.bolt("slow", slow).outputs(["n"]).shuffle_grouping("numbers");
    recorder(&mut topology, "sink", &seen).shuffle_grouping("slow");
    TopologyHarness::new(topology).settle();
    assert_eq!(lags.all(), [0; 1000]);
}
