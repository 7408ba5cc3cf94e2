//! Executors that share a thread.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;

/// Adds a bolt that passes its inputs on, and notes the thread that it does so on.
fn witness<'a>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    threads: &Log<ThreadId>,
) -> BoltDeclarer<'a> {
    let threads = threads.clone();
    let pass = bolt(move |input, out, _| {
        threads.push(thread::current().id());
        out.emit(input);
        Ok(())
    });
    topology.bolt(id, pass).outputs(["n"])
}

#[test]
fn only_bolts_that_say_so_share_a_thread_and_every_tuple_is_acked() {
    let (mut topology, fate) = numbers(2000);
    let [first, second, blocking] = [(); 3].map(|()| Log::default());
    witness(&mut topology, "first", &first).chainable().parallelism(2).shuffle_grouping("numbers");
    witness(&mut topology, "second", &second).chainable().parallelism(2).shuffle_grouping("first");
    witness(&mut topology, "blocking", &blocking).parallelism(2).shuffle_grouping("second");
    topology.run().unwrap();
    let [first, second, blocking] =
        [first, second, blocking].map(|log| HashSet::<_>::from_iter(log.all()));
    assert_eq!((first.len(), &first), (2, &second));
    assert!(first.is_disjoint(&blocking));
    assert_eq!(sorted(fate.acked.all()), Vec::from_iter(0..2000));
}

#[test]
fn one_call_that_floods_its_chain_waits_for_the_bolt_behind_it() {
    const SIDE: i64 = 30_000;
    let (mut topology, fate) = numbers(1);
    let in_flight = Arc::new(AtomicI64::new(0));
    // The first input of each of these two is answered by a flood, so both wait inside `emit`.
    for (id, from) in [("first", "numbers"), ("second", "first")] {
        let in_flight = in_flight.clone();
        let flood = bolt(move |input, out, _| {
            let count = if input.get::<i64>(0)? == 0 { SIDE } else { 1 };
            in_flight.fetch_sub(i64::from(id == "second"), SeqCst);
            for n in 0..count {
                assert!(in_flight.fetch_add(1, SeqCst) < SIDE / 2, "the backlog grows");
                out.emit((n, "x".repeat(1000)));
            }
            Ok(())
        });
        topology.bolt(id, flood).chainable().outputs(["n", "ballast"]).shuffle_grouping(from);
    }
    let seen = Log::default();
    let shared = seen.clone();
    let sink = bolt(move |input, _, _| {
        in_flight.fetch_sub(1, SeqCst);
        shared.push(input.get::<i64>(0)?);
        Ok(())
    });
    topology.bolt("sink", sink).shuffle_grouping("second");
    topology.run().unwrap();
    assert_eq!((seen.len() as i64, fate.acked.all()), (2 * SIDE - 1, vec![0]));
}

#[test]
fn each_bolt_of_a_chain_has_its_own_counters_and_errors() {
    let (mut topology, fate) = numbers(100);
    topology.bolt("first", || Pass).chainable().outputs(["n"]).shuffle_grouping("numbers");
    let mut has_failed = false;
    let fails_once = bolt(move |_, _, _| match std::mem::replace(&mut has_failed, true) {
        true => Ok(()),
        false => Err(Error::retry("not yet")),
    });
    topology.bolt("second", fails_once).chainable().shuffle_grouping("first");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(TIMEOUT);
    let failed = |id| internal::reports(&harness, id).next().unwrap().stats.inputs[0].failed;
    assert_eq!((failed("first"), failed("second"), fate.acked.len()), (0, 1, 100));
}
