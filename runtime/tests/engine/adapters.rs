//! Work on other threads: handles, emitters, fed spouts and async bolts.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use storm_runtime::testing::{BoltHarness, SpoutHarness, Verdict};
use storm_runtime::*;
use tokio::sync::Barrier;

use crate::parts::*;

#[derive(Default)]
struct Offload(Option<mpsc::Sender<(OwnedTuple, Held)>>);

impl Bolt for Offload {
    fn open(&mut self, context: &Context) -> Result<()> {
        let (sender, jobs) = mpsc::channel::<(OwnedTuple, Held)>();
        let emitter = context.emitter();
        std::thread::spawn(move || -> Result<()> {
            for (input, held) in jobs {
                let how = Emit::default().anchored_to(&held);
                match input.get::<i64>(0)? {
                    0 => assert_eq!(emitter.emit_and_wait(how, &input)?, [TaskId(3)]),
                    _ => emitter.emit_with(how, &input)?,
                }
                held.ack();
            }
            Ok(())
        });
        self.0 = Some(sender);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        Ok(self.0.as_ref().unwrap().send((input.to_owned(), out.hold()))?)
    }
}

#[test]
fn another_thread_emits_and_acks_and_no_ack_comes_before_delivery() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let (mut topology, fate) = numbers(20_000);
        topology.guarantee(guarantee);
        topology.bolt("offload", Offload::default).outputs(["n"]).shuffle_grouping("numbers");
        let delivered = Arc::new(AtomicUsize::new(0));
        let count = delivered.clone();
        let acked = fate.acked.clone();
        let sink = bolt(move |_, _, _| {
            let early =
                acked.len() > count.fetch_add(1, SeqCst) && guarantee == Guarantee::AtLeastOnce;
            if early { Err(Error::reject("acked before delivery")) } else { Ok(()) }
        });
        topology.bolt("sink", sink).shuffle_grouping("offload");
        topology.run().unwrap();
        assert_eq!(
            (delivered.load(SeqCst), fate.acked.len(), fate.failed.len()),
            (20_000, 20_000, 0)
        );
    }
}

#[test]
fn an_emitter_stops_with_the_instance_that_it_came_from() {
    let emitters = Log::default();
    let shared = emitters.clone();
    let mut harness = BoltHarness::new(bolt(move |input, _, context| {
        shared.push(context.emitter());
        if input.get(0)? { Err(Error::fatal("broken")) } else { Ok(()) }
    }))
    .outputs(["from"]);
    harness.execute((true,));
    harness.advance(SECOND);
    harness.execute((false,));
    let [old, new] = &emitters.all()[..] else { panic!("there should be two") };
    assert_eq!([old.emit(("old",)).is_ok(), new.emit(("new",)).is_ok()], [false, true]);
    assert_eq!(harness.drain(), [("new",)]);
}

#[test]
fn a_fed_spout_replays_confirms_and_ends_with_its_feeder() {
    let feeders = Log::default();
    let outcomes = Log::default();
    let shared = feeders.clone();
    let make = move || {
        let feeders = shared.clone();
        FeedSpout::new(move |feeder, _| {
            feeders.push(feeder);
            Ok(())
        })
    };
    let mut spout = SpoutHarness::new(make).outputs(["word"]).config("topology.max.retries", 1);
    assert_eq!(spout.drain().len(), 0);
    let feeder = feeders.take().remove(0);
    for word in ["good", "bad"] {
        let outcomes = outcomes.clone();
        feeder.send_then((word,), move |outcome| outcomes.push((word, outcome.is_ok()))).unwrap();
    }
    assert_eq!(spout.drain(), [("good",), ("bad",)]);
    spout.advance(TIMEOUT);
    assert_eq!(spout.drain(), [("good",), ("bad",)]);

    spout.ack(("good",));
    for _ in 0..2 {
        spout.fail(("bad",), Error::retry("no"));
        spout.advance(SECOND);
    }
    assert_eq!(spout.drain()[1].get::<Value>("record").unwrap().to_string(), r#"{"word":"bad"}"#);
    assert_eq!(outcomes.all(), [("good", true), ("bad", false)]);
    assert!(!spout.is_finished());
    drop(feeder);
    assert!(spout.is_finished());
}

/// Lets inputs through only when eight are in flight together.
struct Convoy {
    barrier: Barrier,
    in_flight: AtomicUsize,
}

impl AsyncBolt for Convoy {
    async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
        if self.in_flight.fetch_add(1, SeqCst) >= 8 {
            return Err(Error::reject("over the limit"));
        }
        self.barrier.wait().await;
        self.in_flight.fetch_sub(1, SeqCst);
        out.emit(input);
        Ok(())
    }
}

#[test]
fn an_async_bolt_runs_as_many_inputs_as_its_limit_and_no_more() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let (mut topology, fate) = numbers(800);
        topology.guarantee(guarantee);
        let convoy =
            || Concurrent::new(Convoy { barrier: Barrier::new(8), in_flight: 0.into() }, 8);
        topology.bolt("convoy", convoy).outputs(["n"]).shuffle_grouping("numbers");
        let seen = Log::default();
        recorder(&mut topology, "sink", &seen).shuffle_grouping("convoy");
        topology.run().unwrap();
        assert_eq!((seen.len(), fate.acked.len()), (800, 800));
    }
}

#[derive(Default)]
struct Moody(AtomicUsize);

impl AsyncBolt for Moody {
    async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
        out.emit(input);
        match input.get(0)? {
            "outage" if self.0.fetch_add(1, SeqCst) < 3 => Err(Error::outage("down")),
            "hang" => std::future::pending().await,
            "retry" => Err(Error::retry("later")),
            "reject" => Err(Error::reject("bad")),
            "panic" => panic!("boom"),
            _ => Ok(()),
        }
    }
}

#[test]
fn an_async_call_that_never_returns_gives_its_place_up() {
    let moody = BoltHarness::new(|| Concurrent::new(Moody::default(), 1)).outputs(["value"]);
    let mut harness = moody.config("topology.message.timeout.secs", 1);
    harness.execute(("hang",));
    harness.execute(("fine",));
    harness.run_until(|harness| harness.verdicts()[1] == Verdict::Acked);
    assert_eq!(harness.errors(), ["the call was cancelled at the message timeout"]);
}

#[test]
fn an_async_bolts_errors_mean_what_a_plain_bolts_do() {
    let mut harness = BoltHarness::new(|| Concurrent::new(Moody::default(), 1)).outputs(["value"]);
    for mood in ["outage", "retry", "reject", "panic"] {
        harness.execute((mood,));
    }
    harness.run_until(|harness| !harness.verdicts().contains(&Verdict::Pending));
    let kind =
        |verdict| if let Verdict::Failed(reason) = verdict { Some(reason.kind) } else { None };
    let kinds: Vec<_> = harness.verdicts().into_iter().map(kind).collect();
    assert_eq!(kinds, [None, Some(FailKind::Failed), None, Some(FailKind::Crashed)]);
    let streams: Vec<_> = harness.drain().iter().map(|tuple| tuple.stream().to_string()).collect();
    assert_eq!(streams, ["default", "__errors"]);
    assert_eq!(
        harness.errors(),
        ["down", "down", "down", "later", "rejected a record: bad", "panicked: boom"]
    );
}
