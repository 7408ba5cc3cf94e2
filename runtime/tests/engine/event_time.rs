//! Watermarks and timers.

use std::time::Duration;

use storm_runtime::testing::{BoltHarness, TopologyHarness};
use storm_runtime::*;

use crate::parts::*;

fn at(millis: i64) -> Timestamp {
    Timestamp::from_unix_micros(millis * 1000).unwrap()
}

/// Takes a key and a time. It sets a timer, or emits the time negated if that is late, and emits
/// each timer's key and time.
struct Alarm(fn(Timestamp) -> Timer);

impl Bolt for Alarm {
    fn declare(keeps: &mut Keeps) {
        keeps.timers();
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let key = input.get::<&str>(0)?;
        let time = input.get::<i64>(1)?;
        if time < 0 {
            return out.cancel_timer(input, self.0(at(-time)));
        }
        if Some(at(time)) <= out.watermark() {
            out.emit((key, -time));
            return Ok(());
        }
        out.set_timer(input, self.0(at(time)))
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        out.emit((&key.values()[0], timer.time().unix_micros() / 1000));
        Ok(())
    }
}

fn alarm(timer: fn(Timestamp) -> Timer) -> BoltHarness {
    BoltHarness::new(move || Alarm(timer))
        .input(["key", "at"])
        .keyed_by(["key"])
        .outputs(["key", "at"])
}

#[test]
fn event_timers_fire_in_order_behind_the_watermark_and_outlive_a_rollback() {
    let mut bolt = alarm(Timer::Event).event_time("at", Duration::from_millis(10));
    for input in [("b", 12), ("a", 11), ("a", 11), ("c", 13), ("c", -13), ("d", 22)] {
        bolt.execute(input);
    }
    assert_eq!(bolt.drain(), [("a", 11)]);
    bolt.checkpoint();
    bolt.roll_back();
    bolt.execute(("late", 11));
    bolt.execute(("e", 40));
    assert_eq!(bolt.drain(), [("late", -11), ("b", 12), ("d", 22)]);
    bolt.end_input();
    assert_eq!(bolt.drain(), [("e", 40)]);
}

#[test]
fn a_kill_fires_no_event_timer() {
    let mut bolt = alarm(Timer::Event).event_time("at", Duration::ZERO);
    bolt.execute(("a", 5));
    bolt.finish();
    assert_eq!(bolt.drain().len(), 0);
}

#[test]
fn processing_timers_fire_by_the_clock() {
    let mut bolt = alarm(Timer::Processing);
    bolt.execute(("a", 2500));
    bolt.advance(Duration::from_millis(2499));
    bolt.roll_back();
    assert_eq!(bolt.drain().len(), 0);
    bolt.advance(Duration::from_millis(1));
    assert_eq!(bolt.drain(), [("a", 2500)]);
}

/// Emits what a test puts in its queue.
struct Queue(Log<(&'static str, i64)>);

impl Spout for Queue {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        self.0.take().into_iter().for_each(|tuple| out.emit(tuple));
        Ok(Next::Idle)
    }
}

fn queue(topology: &mut TopologyBuilder, id: &str) -> Log<(&'static str, i64)> {
    let queue = Log::default();
    let shared = queue.clone();
    (topology.spout(id, move || Queue(shared.clone())).outputs(["key", "at"]))
        .event_time("at", Duration::ZERO)
        .idle_timeout(5 * SECOND);
    queue
}

#[test]
fn the_slower_input_holds_the_watermark_through_bolts_until_it_is_idle() {
    let mut topology = TopologyBuilder::new("test");
    let fast = queue(&mut topology, "fast");
    let slow = queue(&mut topology, "slow");
    (topology.bolt("pass", || Pass).parallelism(3).outputs(["key", "at"]))
        .shuffle_grouping("fast")
        .shuffle_grouping("slow");
    (topology.bolt("alarm", || Alarm(Timer::Event)).parallelism(2).outputs(["key", "at"]))
        .fields_grouping("pass", ["key"]);
    let mut harness = TopologyHarness::new(topology);
    [("a", 10), ("a", 20), ("a", 30)].into_iter().for_each(|tuple| fast.push(tuple));
    slow.push(("a", 15));
    harness.advance(4 * SECOND);
    assert_eq!(harness.drain("alarm"), [("a", 10)]);
    // An input that is not being read is not idle.
    harness.set_active(false);
    harness.advance(20 * SECOND);
    assert_eq!(harness.drain("alarm").len(), 0);
    harness.set_active(true);
    fast.push(("a", 31));
    harness.advance(2 * SECOND);
    assert_eq!(harness.drain("alarm"), [("a", 15), ("a", 20), ("a", 30)]);
}

#[test]
fn a_watermark_does_not_overtake_an_input_that_a_bolt_holds() {
    let mut topology = TopologyBuilder::new("test");
    let kept = Log::default();
    let input = queue(&mut topology, "input");
    let shared = kept.clone();
    let keep = bolt(move |input, out, context| {
        shared.push((input.to_owned(), out.hold(), context.emitter()));
        Ok(())
    });
    topology.bolt("keep", keep).outputs(["key", "at"]).shuffle_grouping("input");
    topology
        .bolt("alarm", || Alarm(Timer::Event))
        .outputs(["key", "at"])
        .fields_grouping("keep", ["key"]);
    let mut harness = TopologyHarness::new(topology);
    input.push(("a", 10));
    input.push(("a", 20));
    harness.advance(SECOND / 2);
    for (tuple, held, emitter) in kept.take().into_iter().rev() {
        emitter.emit(&tuple).unwrap();
        held.ack();
        harness.advance(SECOND / 5);
    }
    assert_eq!(harness.drain("alarm"), [("a", 10)]);
}
