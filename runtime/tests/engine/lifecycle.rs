use std::time::Duration;

use storm_runtime::testing::{BoltHarness, SpoutHarness, TopologyHarness};
use storm_runtime::*;

use crate::parts::*;

/// Notes each call that it gets.
#[derive(Clone, Default)]
struct Diary(Log<&'static str>);

impl Diary {
    fn note(&self, call: &'static str) -> Result<()> {
        self.0.push(call);
        Ok(())
    }

    fn factory(&self) -> impl Fn() -> Self + Send + Sync + 'static {
        let diary = self.clone();
        move || diary.clone()
    }
}

impl Bolt for Diary {
    fn open(&mut self, _: &Context) -> Result<()> {
        self.note("open")
    }

    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.note("execute")
    }

    fn tick(&mut self, _: &mut Collector) -> Result<()> {
        self.note("tick")
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        self.note("flush")
    }

    fn finish(&mut self, _: &mut Collector) -> Result<()> {
        self.note("finish")
    }

    fn close(&mut self) -> Result<()> {
        self.note("close")
    }
}

impl Spout for Diary {
    type Id = ();

    fn open(&mut self, _: &Context) -> Result<()> {
        self.note("open")
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        out.emit_tracked((), (1,));
        self.note("next").map(|()| Next::Done)
    }

    fn ack(&mut self, (): ()) -> Result<()> {
        self.note("ack")
    }

    fn activate(&mut self) -> Result<()> {
        self.note("activate")
    }

    fn deactivate(&mut self) -> Result<()> {
        self.note("deactivate")
    }

    fn close(&mut self) -> Result<()> {
        self.note("close")
    }
}

#[test]
fn a_bolts_hooks_come_in_order() {
    let diary = Diary::default();
    let mut harness = BoltHarness::new(diary.factory()).config("topology.tick.tuple.freq.secs", 2);
    harness.execute((1,));
    harness.advance(5 * SECOND);
    harness.finish();
    drop(harness);
    assert_eq!(diary.0.all(), ["open", "execute", "flush", "tick", "tick", "finish", "close"]);
}

#[test]
fn an_inactive_spout_still_gets_its_acks() {
    let diary = Diary::default();
    let mut harness = SpoutHarness::new(diary.factory()).outputs(["n"]);
    assert_eq!(harness.drain(), [(1,)]);
    harness.set_active(false);
    harness.ack_all();
    harness.finish();
    assert_eq!(diary.0.all(), ["open", "activate", "next", "deactivate", "ack", "close"]);
}

/// Emits the sum of its inputs at the end.
#[derive(Default)]
struct Sum(i64);

impl Bolt for Sum {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0 += input.get::<i64>(0)?;
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        out.emit((self.0,));
        Ok(())
    }
}

#[test]
fn the_end_of_input_reaches_every_task_after_all_that_came_before() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let (mut topology, _) = numbers(100_000);
        topology.guarantee(guarantee);
        topology
            .bolt("parts", Sum::default)
            .parallelism(3)
            .tasks(7)
            .outputs(["n"])
            .shuffle_grouping("numbers");
        topology.bolt("whole", Sum::default).parallelism(2).outputs(["n"]).global_grouping("parts");
        let seen = Log::default();
        recorder(&mut topology, "sink", &seen).shuffle_grouping("whole");
        topology.run().unwrap();
        assert_eq!(sorted(seen.all()), [(0, 0), (0, 4_999_950_000)]);
    }
}

/// Storm's usual batching: it holds its inputs until the next tick.
#[derive(Default)]
struct Hoarding(Vec<Held>);

impl Bolt for Hoarding {
    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.0.push(out.hold());
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        out.emit((self.0.len(),));
        self.0.drain(..).for_each(|held| held.ack());
        Ok(())
    }
}

#[test]
fn ticks_go_on_after_the_end_of_input_until_untracked_inputs_are_settled() {
    let (mut topology, _) = numbers(7);
    topology.guarantee(Guarantee::AtMostOnce).config("topology.tick.tuple.freq.secs", 1);
    topology.bolt("batch", Hoarding::default).outputs(["size"]).shuffle_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(5 * SECOND);
    assert_eq!(harness.drain("batch"), [(7,)]);
    assert!(harness.is_finished());
}

struct Metronome;

impl Bolt for Metronome {
    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(Duration::from_millis(context.config("beat.millis")?.unwrap()));
        Ok(())
    }

    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        out.emit(());
        Ok(())
    }
}

#[test]
fn a_bolt_can_set_its_own_tick() {
    let mut harness = BoltHarness::new(|| Metronome).outputs([""; 0]).config("beat.millis", 250);
    harness.advance(10 * SECOND);
    assert_eq!(harness.drain().len(), 40);
}

#[test]
fn the_context_describes_the_topology() {
    let (mut topology, _) = numbers(10);
    let seen = Log::default();
    let shared = seen.clone();
    let look = bolt(move |input, _, context| {
        context.metric("seen").add(1.0);
        let layout: Vec<_> = context
            .components()
            .map(|each| format!("{}:{}", each.id(), each.tasks().len()))
            .collect();
        let source = context.component().inputs().next().unwrap();
        shared.push(format!(
            "{} task {} #{} of {layout:?}, colour {:?}, from {} task {} by {:?} {:?}",
            context.topology_name(),
            context.task_id(),
            context.task_index(),
            context.config::<String>("colour")?,
            input.source_component(),
            input.source_task(),
            source.grouping(),
            source.fields(),
        ));
        Ok(())
    });
    topology.config("colour", "red");
    topology.bolt("look", look).tasks(2).config("colour", "blue").all_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    assert_eq!(
        seen.all()[1],
        r#"test task 2 #1 of ["look:2", "numbers:1"], colour Some("blue"), from numbers task 3 by All ["n"]"#
    );
    assert_eq!(harness.metric("look", "seen"), 20.0);
}

#[test]
fn every_type_of_value_passes_through_a_bolt() {
    let nested = Value::Map([("list".to_string(), Value::List(vec![1.into(), "é".into()]))].into());
    let price: Decimal = "19.90".parse().unwrap();
    let placed = Timestamp::now();
    let values =
        (None::<i64>, true, -7, 0.5, price, placed, "text", &b"\0\xff"[..], nested, u64::MAX);
    let fields = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let mut harness = BoltHarness::new(|| Pass).input(fields).outputs(fields);
    harness.execute(&values);
    let output = harness.drain();
    assert_eq!(output, [&values]);
    assert_eq!(output[0].get::<u64>("j"), Ok(u64::MAX));
    assert_eq!(output[0].get::<Decimal>("e").unwrap().to_string(), "19.90");
}
