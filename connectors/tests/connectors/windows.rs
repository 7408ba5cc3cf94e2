//! Stories of windows, joins and dedupe, on a clock that the test moves.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use storm_connectors::*;
use storm_runtime::testing::TopologyHarness;
use storm_runtime::window::{Aggregate, Windows};
use storm_runtime::{BoltDeclarer, FailReason, Row};

use super::*;

/// Rows of `key`, `at` and `x` for a spout to emit. `None` ends its input.
#[derive(Clone, Default)]
struct Queue {
    rows: Arc<Mutex<VecDeque<Option<Vec<Value>>>>>,
    acks: Arc<AtomicU64>,
}

impl Spout for Queue {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        while let Some(row) = self.rows.lock().unwrap().pop_front() {
            let Some(row) = row else { return Ok(Next::Done) };
            out.emit_tracked((), row);
        }
        Ok(Next::Idle)
    }

    fn ack(&mut self, (): ()) -> Result<()> {
        self.acks.fetch_add(1, Relaxed);
        Ok(())
    }

    fn fail(&mut self, (): (), reason: &FailReason) -> Result<()> {
        panic!("{reason:?}")
    }
}

/// The spouts `a` and `b`, of which `b` only feeds a join, and the bolt `subject`.
pub struct Story {
    queues: [Queue; 2],
    pub running: TopologyHarness,
}

pub trait Add: Fn(&mut TopologyBuilder) -> BoltDeclarer<'_> {}
impl<F: Fn(&mut TopologyBuilder) -> BoltDeclarer<'_>> Add for F {}

pub fn window(options: serde_json::Value) -> impl Add {
    let options: WindowOptions = serde_json::from_value(options).unwrap();
    bolt(move |topology| options.add_to(topology, "subject").unwrap())
}

/// Only tells the compiler the closure's lifetimes.
pub fn bolt(add: impl Fn(&mut TopologyBuilder) -> BoltDeclarer<'_>) -> impl Add {
    add
}

impl Story {
    pub fn new(add: impl Add) -> Self {
        let queues = Default::default();
        Self { running: TopologyHarness::new(Self::topology(&queues, add)), queues }
    }

    fn topology(queues: &[Queue; 2], add: impl Add) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new("story");
        for (id, queue) in ["a", "b"].into_iter().zip(queues.clone()) {
            let spout = topology.spout(id, move || queue.clone()).outputs(["key", "at", "x"]);
            spout.event_time("at", Duration::ZERO).idle_timeout(Duration::from_secs(10));
        }
        add(&mut topology).fields_grouping("a", ["key"]);
        topology
    }

    pub fn update(&mut self, add: impl Add) {
        self.running.replace(Self::topology(&self.queues, add));
    }

    /// Gives a spout rows, and lets a tenth of a second pass.
    pub fn send(&mut self, spout: usize, rows: serde_json::Value) -> Vec<String> {
        let rows: Vec<Option<Vec<Value>>> = serde_json::from_value(rows).unwrap();
        self.queues[spout].rows.lock().unwrap().extend(rows);
        self.wait(100)
    }

    /// What the bolt emits meanwhile, with times in 1970's first minute cut to their seconds.
    pub fn wait(&mut self, ms: u64) -> Vec<String> {
        self.running.advance(Duration::from_millis(ms));
        let emitted = self.running.drain("subject").into_iter().map(|tuple| {
            let stream = tuple.stream().replace("default", "");
            format!("{stream}{tuple:?}").replace("1970-01-01T00:00:", "").replace('"', "")
        });
        emitted.collect()
    }
}

pub const NOTHING: [&str; 0] = [];

#[test]
fn a_late_tuple_is_acked_once_counted_and_sent_to_its_own_stream() {
    let options = json!({ "by": ["key"], "time": "at", "size": 1, "aggregates": { "n": "count" } });
    let mut story = Story::new(window(options));
    assert_eq!(story.send(0, json!([["k", 900, 0], ["k", 999, 0]])), NOTHING);
    assert_eq!(story.send(0, json!([["k", 100, 0], ["k", 1500, 0]])), ["[k,00Z,01Z,3]"]);
    story.running.checkpoint();
    story.running.roll_back();
    assert_eq!(
        story.send(0, json!([["k", 999, 7], ["k", 1000, 0]])),
        ["__late[{at:999,key:k,x:7},01.499999Z,subject]"]
    );
    // Far longer than the message timeout.
    assert_eq!(story.wait(100_000), NOTHING);
    assert_eq!(
        (story.queues[0].acks.load(Relaxed), story.running.metric("subject", "late")),
        (6, 1.0)
    );
    assert_eq!(story.send(0, json!([null])), ["[k,01Z,02Z,2]"]);
}

#[test]
fn a_tuple_with_a_bad_time_or_value_is_rejected_and_opens_no_window() {
    let options = json!({ "by": ["key"], "time": "at", "gap": 1, "aggregates": { "x": "sum(x)" } });
    let mut story = Story::new(window(options));
    let rows =
        json!([["k", "noon", 1], ["k", 5, "a lot"], ["k", "9999-12-31T23:59:59.5Z", 1], null]);
    let emitted = story.send(0, rows);
    assert_eq!(emitted.len(), 3, "{emitted:?}");
    for (line, cause) in emitted.iter().zip(["is no time", "not a finite number", "out of range"]) {
        assert!(line.starts_with("__errors") && line.contains(cause), "{line}");
    }
}

#[test]
fn windows_by_the_clock_fire_on_time_and_at_the_end_of_input_but_not_at_a_kill() {
    let sliding = json!({ "by": ["key"], "size": 2, "slide": 1, "aggregates": { "x": "sum(x)" } });
    let mut story = Story::new(window(sliding.clone()));
    story.send(0, json!([["k", 0, 1]]));
    assert_eq!(story.wait(899), NOTHING);
    assert_eq!(story.wait(1), ["[k,1969-12-31T23:59:59Z,01Z,1]"]);
    assert_eq!(story.send(0, json!([["k", 0, 2], null])), ["[k,00Z,02Z,3]", "[k,01Z,03Z,2]"]);

    let mut story = Story::new(window(sliding));
    story.send(0, json!([["k", 0, 1]]));
    story.running.finish();
    assert!(story.running.drain("subject").is_empty());

    let mut story = Story::new(window(json!({ "by": ["key"], "gap": 1, "aggregates": {} })));
    for _ in 0..3 {
        story.send(0, json!([["k", 0, 1]]));
        assert_eq!(story.wait(800), NOTHING);
    }
    assert_eq!(story.wait(100), ["[k,00Z,02.8Z]"]);
}

#[test]
#[should_panic = "`size` would change from `10s` to `2s`"]
fn open_windows_are_never_loaded_under_another_size() {
    let sized = |size| {
        window(json!({ "by": ["key"], "time": "at", "size": size, "aggregates": { "n": "count" } }))
    };
    let mut story = Story::new(sized(10));
    story.send(0, json!([["k", 1000, 0], ["quiet", 1000, 0]]));
    story.update(sized(2));
}

#[test]
fn a_changed_expiry_applies_to_the_keys_that_dedupe_remembers() {
    let dedupe = |secs| {
        let options = storm_connectors::DedupeOptions::new(["key"], Duration::from_secs(secs));
        bolt(move |topology| {
            options.add_to(topology, "subject").unwrap().outputs(["key", "at", "x"])
        })
    };
    let row = || json!([["k", 0, 0]]);
    let mut story = Story::new(dedupe(5));
    assert_eq!(story.send(0, row()), ["[k,0,0]"]);
    story.update(dedupe(100));
    story.wait(20_000);
    assert_eq!(story.send(0, row()), NOTHING);
    story.update(dedupe(1));
    story.wait(2_000);
    assert_eq!(story.send(0, row()), ["[k,0,0]"]);
}

/// Counts tuples, and the merges, which in a tumbling window only pre-aggregation causes.
struct Merges;

impl Aggregate for Merges {
    type State = (u64, bool);

    fn add(&self, state: &mut Self::State, _: Row<'_>) -> Result<()> {
        state.0 += 1;
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        *state = (state.0 + other.0, true);
    }

    fn result(&self, state: &Self::State) -> Vec<Value> {
        vec![state.0.into(), state.1.into()]
    }
}

#[test]
fn a_hot_key_is_aggregated_in_its_sender_and_an_idle_senders_partial_is_late_as_a_whole() {
    let mut story = Story::new(bolt(|topology| {
        let windows = Windows::tumbling(Duration::from_secs(1)).by_event_time("at");
        let bolt = topology.window("subject", windows, Merges).fields_grouping("b", ["key"]);
        bolt.outputs(["key", "start", "end", "tuples", "was_merged"])
    }));
    let hot = || json!(vec![json!(["k", 500, 0]); 100]);
    story.send(0, json!([["k", 0, 0]]));
    story.send(0, hot());
    story.send(1, json!([["k", 5000, 0]]));
    assert_eq!(story.wait(11_000), ["[k,00Z,01Z,101,true]"]);

    let late = story.send(0, hot());
    assert!(late.len() < 20 && late.iter().all(|line| line.starts_with("__late")), "{late:?}");
    assert_eq!(story.running.metric("subject", "late"), 100.0);
}

#[test]
fn a_join_by_the_clock_pairs_at_once_and_gives_up_in_time() {
    let options = json!({ "left": "a", "by": ["key"], "type": "left", "within": 1 });
    let options: JoinOptions = serde_json::from_value(options).unwrap();
    let mut story = Story::new(bolt(|topology| {
        let bolt = options.add_to(topology, "subject").unwrap().fields_grouping("b", ["key"]);
        bolt.outputs(["key", "at", "x", "b_at", "b_x"])
    }));
    let lefts = json!([["k", 0, 1], ["alone", 0, 2], [null, 0, 3]]);
    assert_eq!(story.send(0, lefts), ["[null,0,3,null,null]"]);
    assert_eq!(story.send(1, json!([["k", 0, 4], [null, 0, 5]])), ["[k,0,1,0,4]"]);
    assert_eq!(story.wait(800), NOTHING);
    assert_eq!(story.wait(1), ["[alone,0,2,null,null]"]);
    assert_eq!(story.send(1, json!([["alone", 0, 6], ["k", 0, 7]])), NOTHING);

    for (depth, outputs) in [(56, 0), (57, 1)] {
        let nested = (0..depth).fold(json!(1), |inner, _| json!([inner]));
        let rejected = story.send(0, json!([["deep", 0, nested]]));
        assert!(rejected.len() == outputs && rejected.iter().all(|it| it.starts_with("__errors")));
        story.running.checkpoint();
    }
}

#[test]
fn dedupe_forgets_a_key_when_it_expires() {
    let mut story = Story::new(bolt(|topology| {
        let options = DedupeOptions::new(["key"], Duration::from_secs(1));
        options.add_to(topology, "subject").unwrap().outputs(["key", "at", "x"])
    }));
    assert_eq!(story.send(0, json!([[5, 0, 1], [5.0, 0, 2], ["5", 0, 3]])), ["[5,0,1]"]);
    story.wait(800);
    assert_eq!(story.send(0, json!([[5, 0, 4]])), NOTHING);
    assert_eq!(story.send(0, json!([[5, 0, 5]])), ["[5,0,5]"]);
    assert_eq!(story.send(0, json!([[null, 0, 6], [null, 0, 7]])), ["[null,0,6]", "[null,0,7]"]);
    assert_eq!(story.send(0, json!([["", 0, 8], ["", 0, 9]])), ["[,0,8]", "[,0,9]"]);
    assert_eq!(story.running.metric("subject", "duplicates"), 3.0);
}

fn counts(more: serde_json::Value) -> impl Add {
    let mut options = json!({ "by": ["key"], "time": "at", "aggregates": { "n": "count" } });
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    window(options)
}

#[test]
fn a_straggler_counts_in_the_sliding_windows_that_are_still_open() {
    let mut story = Story::new(counts(json!({ "size": 3, "slide": 1 })));
    assert_eq!(story.send(0, json!([["j", 4000, 0], ["j", 5000, 0]])), ["[j,02Z,05Z,1]"]);
    assert_eq!(
        story.send(0, json!([["k", 3500, 0], ["k", 2500, 0]])),
        [
            "__late[{at:3500,key:k,x:0},04.999999Z,subject]",
            "__late[{at:2500,key:k,x:0},04.999999Z,subject]"
        ]
    );
    let rest = story.send(0, json!([null]));
    assert_eq!(Vec::from_iter(rest.iter().filter(|it| it.starts_with("[k"))), ["[k,03Z,06Z,1]"]);
}

#[test]
fn a_straggler_starts_or_extends_a_session_unless_it_belongs_to_one_that_has_closed() {
    let mut story = Story::new(counts(json!({ "gap": 2 })));
    assert_eq!(story.send(0, json!([["k", 1000, 0], ["j", 4000, 0]])), ["[k,01Z,03Z,1]"]);
    let stragglers = story.send(0, json!([["j", 2100, 0], ["i", 3000, 0], ["k", 2900, 0]]));
    assert_eq!(stragglers, ["__late[{at:2900,key:k,x:0},03.999999Z,subject]"]);
    assert_eq!(story.send(0, json!([null])), ["[i,03Z,05Z,1]", "[j,02.1Z,06Z,2]"]);
}

#[test]
fn a_late_tuple_corrects_a_window_for_as_long_as_that_accepts_it() {
    let mut story = Story::new(counts(json!({ "size": 1, "accept_late": 2 })));
    assert_eq!(story.send(0, json!([["k", 100, 0], ["k", 1500, 0]])), ["[k,00Z,01Z,1]"]);
    story.running.checkpoint();
    story.running.roll_back();
    assert_eq!(story.send(0, json!([["k", 200, 0]])), ["[k,00Z,01Z,2]"]);
    assert_eq!(story.send(0, json!([["new", 200, 0]])), ["[new,00Z,01Z,1]"]);
    assert_eq!(story.send(0, json!([["k", 3000, 0]])), ["[k,01Z,02Z,1]"]);
    assert_eq!(
        story.send(0, json!([["k", 300, 0], ["k", 1300, 0]])),
        ["__late[{at:300,key:k,x:0},02.999999Z,subject]", "[k,01Z,02Z,2]"]
    );
}

#[test]
fn a_window_that_closed_before_an_update_to_accept_late_is_not_overwritten_by_a_part_of_it() {
    let mut story = Story::new(counts(json!({ "size": 1 })));
    assert_eq!(story.send(0, json!([["k", 100, 0], ["k", 1500, 0]])), ["[k,00Z,01Z,1]"]);
    story.update(counts(json!({ "size": 1, "accept_late": 60 })));
    assert!(story.send(0, json!([["k", 200, 0]]))[0].starts_with("__late"));
}

#[test]
fn early_rows_show_the_windows_that_have_changed() {
    let mut story = Story::new(counts(json!({ "size": 10, "emit_every": 1 })));
    assert_eq!(story.send(0, json!([["k", 100, 0], ["j", 200, 0]])), NOTHING);
    assert_eq!(sorted(story.wait(1000)), ["[j,00Z,10Z,1]", "[k,00Z,10Z,1]"]);
    story.send(0, json!([["k", 300, 0]]));
    story.running.checkpoint();
    story.running.roll_back();
    assert_eq!(story.wait(5000), ["[k,00Z,10Z,2]"]);
    assert_eq!(story.send(0, json!([["k", 400, 0], ["k", 10_000, 0]])), ["[k,00Z,10Z,3]"]);
}

#[test]
fn a_session_that_is_swallowed_after_its_row_gets_an_empty_one() {
    let mut story = Story::new(counts(json!({ "gap": 2, "accept_late": 60 })));
    let rows = json!([["k", 0, 0], ["k", 3000, 0], ["j", 9000, 0]]);
    assert_eq!(story.send(0, rows), ["[k,00Z,02Z,1]", "[k,03Z,05Z,1]"]);
    assert_eq!(story.send(0, json!([["k", 1500, 0]])), ["[k,03Z,05Z,0]", "[k,00Z,05Z,3]"]);
}

#[test]
fn a_resumed_run_corrects_the_windows_that_get_more_tuples_and_repeats_no_other() {
    let mut story = Story::new(counts(json!({ "size": 10 })));
    let rows = story.send(0, json!([["j", 1000, 0], ["k", 2000, 0], null]));
    assert_eq!(sorted(rows), ["[j,00Z,10Z,1]", "[k,00Z,10Z,1]"]);
    story.update(counts(json!({ "size": 10 })));
    assert_eq!(story.send(0, json!([["k", 3000, 0], ["k", 4000, 0]])), NOTHING);
    assert_eq!(story.send(0, json!([["k", 11_000, 0], null])), ["[k,00Z,10Z,3]", "[k,10Z,20Z,1]"]);
}

fn left_join() -> impl Add {
    let options = json!({ "left": "a", "by": ["key"], "time": "at", "type": "left", "within": 2 });
    let options: JoinOptions = serde_json::from_value(options).unwrap();
    bolt(move |topology| {
        let bolt = options.add_to(topology, "subject").unwrap().fields_grouping("b", ["key"]);
        bolt.outputs(["key", "at", "x", "b_at", "b_x"])
    })
}

#[test]
fn a_straggler_meets_the_partners_that_a_join_holds_and_is_late_only_if_one_has_gone() {
    let mut story = Story::new(left_join());
    story.send(0, json!([["k", 1000, 1], ["k", 3000, 2], ["j", 3000, 3], ["z", 4000, 0]]));
    assert_eq!(story.send(1, json!([["y", 4000, 0]])), ["[k,1000,1,null,null]"]);
    assert_eq!(story.send(1, json!([["j", 2500, 4]])), ["[j,3000,3,2500,4]"]);
    assert_eq!(
        story.send(1, json!([["k", 2500, 5]])),
        ["[k,3000,2,2500,5]", "__late[{at:2500,key:k,x:5},03.999999Z,subject]"]
    );
}

#[test]
fn a_resumed_join_pairs_what_the_earlier_run_read() {
    let mut story = Story::new(left_join());
    story.send(0, json!([["k", 1000, 1], null]));
    assert_eq!(story.send(1, json!([null])), ["[k,1000,1,null,null]"]);
    story.update(left_join());
    story.send(0, json!([null]));
    assert_eq!(story.send(1, json!([["k", 2000, 2], null])), ["[k,1000,1,2000,2]"]);
}

#[test]
fn an_alert_goes_by_the_last_row_of_the_latest_window() {
    let mut story = Story::new(bolt(|topology| {
        let options = json!({ "when": "x > 5", "after": 2, "by": ["key"], "time": "at" });
        let options: AlertOptions = serde_json::from_value(options).unwrap();
        options.add_to(topology, "subject").unwrap().outputs(["key", "at", "x", "alert"])
    }));
    assert_eq!(story.send(0, json!([["k", 1, 6], ["k", 1, 7]])), NOTHING);
    assert_eq!(story.send(0, json!([["k", 2, 0], ["k", 2, 8]])), ["[k,2,8,firing]"]);
    assert_eq!(story.send(0, json!([["k", 3, 0], ["k", 4, 0]])), ["[k,4,0,resolved]"]);
    assert_eq!(story.send(0, json!([["k", 1, 9], ["k", 2, 9]])), NOTHING);
}

#[test]
fn a_resumed_run_empties_a_session_that_it_swallows() {
    let sessions = || counts(json!({ "gap": 2, "lateness": 60 }));
    let mut story = Story::new(sessions());
    assert_eq!(story.send(0, json!([["k", 0, 0], ["k", 3000, 0], null])).len(), 2);
    story.update(sessions());
    assert_eq!(story.send(0, json!([["k", 1500, 0], null])), ["[k,03Z,05Z,0]", "[k,00Z,05Z,3]"]);
}

/// Sums `x` in the order of arrival, as the digits of a number, and counts its merges.
struct Digits(Arc<AtomicU64>);

const PRIME: i64 = 1_000_003;

/// The number that some digits make, and ten to the power of how many they are.
fn digits(of: impl Iterator<Item = i64>) -> (i64, i64) {
    of.fold((0, 1), |(number, power), digit| ((number * 10 + digit) % PRIME, power * 10 % PRIME))
}

impl Aggregate for Digits {
    type State = Option<(i64, i64)>;

    fn add(&self, state: &mut Self::State, row: Row<'_>) -> Result<()> {
        let (number, power) = state.unwrap_or((0, 1));
        *state = Some(((number * 10 + row.get::<i64>("x")?) % PRIME, power * 10 % PRIME));
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        self.0.fetch_add(1, Relaxed);
        let [(number, power), (later, shift)] = [*state, *other].map(|it| it.unwrap_or((0, 1)));
        *state = Some(((number * shift + later) % PRIME, power * shift % PRIME));
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn result(&self, state: &Self::State) -> Vec<Value> {
        vec![state.map_or(0, |(number, _)| number).into()]
    }
}

#[test]
fn a_row_of_a_sliding_window_takes_a_few_merges_however_long_the_window_is() {
    const TUPLES: usize = 2500;
    let mut random = fastrand::Rng::with_seed(1);
    let values: Vec<i64> = (0..TUPLES).map(|_| random.i64(0..10)).collect();
    let millis = |count| Duration::from_millis(count as u64);
    for (size, by_time) in [(20, false), (1000, false), (20, true), (1000, true)] {
        let merges = Arc::new(AtomicU64::new(0));
        let mut story = Story::new(bolt(|topology| {
            let windows = match by_time {
                true => Windows::sliding(millis(size), millis(1)).by_event_time("at"),
                false => Windows::sliding_count(size as u64, 1),
            };
            let bolt = topology.window("subject", windows, Digits(merges.clone()));
            bolt.outputs(
                if by_time { &["key", "start", "end", "n"][..] } else { &["key", "n"] }.to_vec(),
            )
        }));
        let tuples: Vec<_> = values.iter().zip(0..).map(|(x, at)| json!(["k", at, x])).collect();
        let mut rows = Vec::new();
        for (part, tuples) in tuples.chunks(300).enumerate() {
            rows.extend(story.send(0, json!(tuples)));
            if part == 4 {
                story.running.checkpoint();
                story.running.roll_back();
            }
        }
        rows.extend(story.send(0, json!([null])));
        assert_eq!(rows.len(), if by_time { TUPLES + size - 1 } else { TUPLES });
        for (row, end) in rows.iter().zip(1usize..) {
            let (expected, _) =
                digits(values[end.saturating_sub(size)..end.min(TUPLES)].iter().copied());
            assert!(row.ends_with(&format!(",{expected}]")), "{row} ends at {end}, of {size}");
        }
        let merges = merges.load(Relaxed) as usize;
        assert!(merges <= 5 * rows.len(), "{merges} merges for {} rows of {size}", rows.len());
    }
}

#[test]
fn a_straggler_shows_in_the_later_rows_of_a_long_sliding_window() {
    let mut story = Story::new(counts(json!({ "size": 20, "slide": 1 })));
    assert_eq!(story.send(0, json!([["k", 500, 0], ["k", 1500, 0], ["k", 2500, 0]])).len(), 2);
    assert!(story.send(0, json!([["k", 600, 0]]))[0].starts_with("__late"));
    assert!(story.send(0, json!([["k", 3500, 0]]))[0].ends_with(",03Z,4]"));
}

#[test]
fn first_and_last_go_by_event_time_and_else_by_arrival() {
    let aggregates = json!({ "a": "first(x)", "b": "last(x)", "c": "last2(x)" });
    let rows = json!([["k", 300, 3], ["k", 100, 1], ["k", 400, null], ["k", 200, 2], null]);
    let timed = json!({ "by": ["key"], "time": "at", "size": 1, "aggregates": aggregates });
    assert_eq!(Story::new(window(timed)).send(0, rows.clone()), ["[k,00Z,01Z,1,3,[2,3]]"]);
    let counted = json!({ "by": ["key"], "count": 4, "aggregates": aggregates });
    assert_eq!(Story::new(window(counted)).send(0, rows), ["[k,3,2,[1,2]]"]);
}
