use std::collections::BTreeMap;

use storm_runtime::testing::{BoltHarness, TopologyHarness, Verdict};
use storm_runtime::*;

use crate::parts::*;

fn add_error_sink(topology: &mut TopologyBuilder, source: &str) -> Log<OwnedTuple> {
    let rejected = Log::default();
    let shared = rejected.clone();
    let keep = bolt(move |input, _, _| {
        shared.push(input.to_owned());
        Ok(())
    });
    topology.bolt("dead letters", keep).shuffle_grouping((source, "__errors"));
    rejected
}

fn record(n: i64) -> Value {
    BTreeMap::from([("n".to_string(), n.into())]).into()
}

fn fails_on_one(
    error: Error,
) -> impl Fn(&Tuple<'_>, &mut Collector, &Context) -> Result<()> + Clone {
    move |input, _, _| if input.get::<i64>(0)? == 1 { Err(error.clone()) } else { Ok(()) }
}

#[test]
fn a_rejected_record_goes_to_errors_with_its_cause_and_the_rest_flow_on() {
    let (mut topology, fate) = numbers(3);
    topology.bolt("picky", bolt(fails_on_one(Error::reject("odd")))).shuffle_grouping("numbers");
    let rejected = add_error_sink(&mut topology, "picky");
    topology.run().unwrap();
    assert_eq!(rejected.all(), [(record(1), "odd", "picky")]);
    assert_eq!((sorted(fate.acked.all()), fate.failed.len()), (vec![0, 1, 2], 0));
}

#[test]
fn a_rejected_record_with_no_subscriber_fails_the_run() {
    let (mut topology, fate) = numbers(3);
    topology.bolt("picky", bolt(fails_on_one(Error::reject("odd")))).shuffle_grouping("numbers");
    let error = topology.run().unwrap_err().to_string();
    assert!(error.contains(r#""picky" rejected 1 record"#), "{error}");
    assert_eq!(fate.acked.len(), 3);
}

#[test]
fn a_record_that_keeps_failing_is_rejected_after_its_retries() {
    let (mut topology, fate) = numbers(3);
    topology.config("topology.max.retries", 4);
    topology.bolt("picky", bolt(fails_on_one(Error::retry("not now")))).shuffle_grouping("numbers");
    let rejected = add_error_sink(&mut topology, "numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(SECOND);
    assert_eq!(fate.fail_kinds(), [(1, FailKind::Failed); 5]);
    assert_eq!(
        rejected.all(),
        [(1, r#"gave up after 4 retries: failed at "picky": not now"#, "numbers")]
    );
    assert!(harness.is_finished());
}

#[test]
fn an_error_on_a_tuple_that_nothing_can_replay_rejects_it() {
    let (mut topology, _) = numbers(3);
    topology.guarantee(Guarantee::AtMostOnce);
    topology.bolt("picky", bolt(fails_on_one(Error::retry("not now")))).shuffle_grouping("numbers");
    let rejected = add_error_sink(&mut topology, "picky");
    TopologyHarness::new(topology).settle();
    assert_eq!(rejected.all(), [(record(1), "not now", "picky")]);
}

#[test]
fn an_outage_is_waited_out_and_uses_up_no_retries() {
    let (mut topology, fate) = numbers(100_000);
    topology.config("topology.max.retries", 0);
    let stored = Log::default();
    let shared = stored.clone();
    let store = bolt(move |input, _, context| {
        if context.now() < 600 * SECOND {
            return Err(Error::outage("the database is down"));
        }
        shared.push(input.get::<i64>(0)?);
        Ok(())
    });
    topology.bolt("relay", || Pass).outputs(["n"]).shuffle_grouping("numbers");
    topology.bolt("store", store).shuffle_grouping("relay");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(599 * SECOND);
    assert!(harness.drain("numbers").len() < 100, "backpressure did not hold the spout");
    assert_eq!(harness.errors("store").last().unwrap(), "the database is down");
    harness.advance(10 * SECOND);
    assert!(harness.is_finished());
    assert!(sorted(fate.acked.all()).into_iter().eq(0..100_000));
    assert_eq!((stored.len(), fate.failed.len()), (100_000, 0));
}

#[test]
fn a_panicking_bolt_is_replaced_and_its_tuples_are_replayed() {
    let (mut topology, fate) = numbers(3);
    let panicked = Log::default();
    let held = Log::default();
    let fragile = bolt(move |input, out, _| {
        match (input.get::<i64>(0)?, panicked.len()) {
            (0, 0) => held.push(out.hold()),
            (1, 0) => {
                panicked.push(());
                panic!("index out of range");
            }
            _ => {}
        }
        Ok(())
    });
    topology.bolt("fragile", fragile).shuffle_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(SECOND);
    assert_eq!(harness.errors("fragile"), ["panicked: index out of range"]);
    assert_eq!(sorted(fate.fail_kinds()), [(0, FailKind::Restarted), (1, FailKind::Crashed)]);
    assert_eq!(sorted(fate.acked.all()), [0, 1, 2]);
}

#[test]
fn an_emit_that_breaks_the_declaration_is_fatal_and_says_why() {
    let cause = |emit: fn(&mut Collector)| {
        let mut harness = BoltHarness::new(bolt(move |_, out, _| {
            emit(out);
            Ok(())
        }))
        .outputs(["a"]);
        match harness.execute((1,)) {
            Verdict::Failed(reason) if reason.kind == FailKind::Crashed => reason.cause,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        cause(|out| out.emit((1, 2))),
        r#"emitted 2 values on stream "default", whose fields are ["a"]"#
    );
    assert!(
        cause(|out| _ = out.emit_with(Emit::on("odd"), (1,)))
            .contains(r#""odd", which is not among"#)
    );
}

#[test]
fn a_direct_emit_to_a_task_that_does_not_subscribe_is_not_dropped_silently() {
    let (mut topology, fate) = numbers(1);
    let astray = bolt(|input, out, context| {
        out.emit_with(Emit::default().direct(context.task_id()), input);
        Ok(())
    });
    topology.bolt("astray", astray).outputs(["n"]).shuffle_grouping("numbers");
    recorder(&mut topology, "sink", &Log::default()).direct_grouping("astray");
    TopologyHarness::new(topology).settle();
    assert!(fate.failed.all()[0].1.cause.contains("does not subscribe"));
}

#[test]
fn a_value_of_the_wrong_type_or_an_oversized_output_rejects_the_input() {
    let inflate = bolt(|input, out, _| {
        out.emit(("x".repeat(input.get("size")?),));
        Ok(())
    });
    let mut harness = BoltHarness::new(inflate).input(["size"]).outputs(["text"]);
    let mut outcome = |size: Value| {
        assert_eq!(harness.execute([size]), Verdict::Acked);
        let output = harness.drain().pop().unwrap();
        output.get::<String>("cause").unwrap_or_else(|_| output.stream().into())
    };
    assert_eq!(outcome((15 << 20).into()), "default");
    assert!(outcome((16 << 20).into()).contains("over the limit"));
    assert_eq!(
        outcome("big".into()),
        r#"field "size" holds a string, which cannot be read as usize"#
    );
}

struct NoDatabase;

impl Bolt for NoDatabase {
    fn open(&mut self, _: &Context) -> Result<()> {
        Ok(std::fs::File::open("/no/such/database").map(drop)?)
    }

    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        unreachable!("it never opens")
    }
}

#[test]
fn a_component_that_cannot_open_ends_a_local_run() {
    let (mut topology, _) = numbers(i64::MAX);
    topology.bolt("store", || NoDatabase).shuffle_grouping("numbers");
    let error = topology.run().unwrap_err().to_string();
    assert!(error.starts_with(r#"bolt "store" cannot open: No such file"#), "{error}");
}

struct Broken;

impl Spout for Broken {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        out.emit_tracked((), (1,));
        panic!("bad offset");
    }
}

#[test]
fn a_spout_that_keeps_crashing_ends_a_local_run() {
    let mut topology = TopologyBuilder::new("test");
    topology.config("topology.max.retries", 2).spout("broken", || Broken).outputs(["n"]);
    let error = topology.run().unwrap_err().to_string();
    assert_eq!(error, r#"spout "broken" keeps failing: panicked: bad offset"#);
}

#[test]
fn a_bolt_that_crashes_on_everything_ends_a_local_run() {
    let (mut topology, _) = numbers(1000);
    topology.config("topology.max.retries", 0);
    topology.bolt("undeclared", || Pass).shuffle_grouping("numbers");
    let error = topology.run().unwrap_err().to_string();
    assert!(error.starts_with(r#"bolt "undeclared" keeps failing: emitted on stream"#), "{error}");
}

struct Bloated;

impl Bolt for Bloated {
    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        out.emit([(0..70).fold(Value::Null, |inner, _| Value::List(vec![inner]))]);
        Ok(())
    }
}

#[test]
fn an_output_of_a_hook_that_no_batch_can_hold_is_rejected() {
    let (mut topology, _) = numbers(1);
    topology.bolt("bloated", || Bloated).outputs(["tree"]).shuffle_grouping("numbers");
    let error = topology.run().unwrap_err().to_string();
    assert!(error.contains(r#""bloated" rejected 1 record"#), "{error}");
}

#[test]
fn a_drain_says_how_many_tuples_it_left_unfinished() {
    let (mut topology, _) = numbers(3);
    let held = holder(&mut topology, "sink", "numbers");
    let mut harness = TopologyHarness::new(topology);
    harness.settle();
    held.all()[0].ack();
    harness.settle();
    harness.finish();
    assert_eq!(harness.errors("numbers"), ["it was stopped with 2 tuples failed or unacked"]);
}
