//! Stories of aggregates over all time, and of keys that are paths.

use std::time::Duration;

use serde_json::json;
use storm_connectors::kind::Kind;
use storm_connectors::*;
use storm_runtime::testing::TopologyHarness;

use super::windows::{Add, NOTHING, Story, bolt};
use super::*;

fn options(more: serde_json::Value) -> AggregateOptions {
    let mut options = json!({ "by": ["key"], "aggregates": { "x": "sum(x)" } });
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    with(options)
}

fn add(options: AggregateOptions) -> impl Add {
    bolt(move |topology| options.add_to(topology, "subject").unwrap())
}

fn sums(more: serde_json::Value) -> impl Add {
    add(options(more))
}

#[test]
fn the_keys_that_have_changed_are_emitted_each_second_or_after_each_tuple() {
    let mut story = Story::new(sums(json!({})));
    assert_eq!(story.send(0, json!([["k", 0, 1], ["j", 0, 5], ["k", 0, 2]])), NOTHING);
    assert_eq!(sorted(story.wait(1000)), ["[j,5]", "[k,3]"]);
    story.send(0, json!([["k", 0, 4]]));
    story.running.checkpoint();
    story.running.roll_back();
    assert_eq!(story.wait(5000), ["[k,7]"]);
    story.update(sums(json!({ "emit_every": 0 })));
    assert_eq!(story.send(0, json!([["k", 0, 1], ["k", 0, 1]])), ["[k,8]", "[k,9]"]);
    assert_eq!(story.send(0, json!([null])), NOTHING);
}

#[test]
fn stored_input_gives_one_row_for_each_key_and_none_expires_meanwhile() {
    let stored = || {
        let mut options = options(json!({ "expiry": 1 }));
        options.apply_stored_input();
        add(options)
    };
    let mut story = Story::new(stored());
    story.send(0, json!([["k", 0, 1], ["j", 0, 5]]));
    assert_eq!(story.wait(10_000), NOTHING);
    assert_eq!(sorted(story.send(0, json!([["k", 0, 2], null]))), ["[j,5]", "[k,3]"]);
    story.update(stored());
    assert_eq!(story.send(0, json!([["k", 0, 4], null])), ["[k,7]"]);
}

#[test]
fn a_key_expires_by_the_clock_after_its_last_tuple_but_not_right_after_a_restart() {
    let each = |expiry| sums(json!({ "expiry": expiry, "emit_every": 0 }));
    let one = || json!([["k", 0, 1]]);
    let mut story = Story::new(each(10));
    for total in ["[k,1]", "[k,2]", "[k,3]"] {
        assert_eq!(story.send(0, one()), [total]);
        story.wait(9000);
    }
    story.running.checkpoint();
    story.running.roll_back();
    story.wait(5000);
    assert_eq!(story.send(0, one()), ["[k,4]"]);
    story.wait(10_000);
    assert_eq!(story.send(0, one()), ["[k,1]"]);
    story.update(each(100));
    story.wait(50_000);
    assert_eq!(story.send(0, one()), ["[k,2]"]);
}

#[test]
fn a_gap_in_event_time_starts_a_key_again_and_its_newest_total_is_its_last_row() {
    let mut story = Story::new(sums(json!({ "time": "at", "expiry": 2, "lateness": 5 })));
    story.send(0, json!([["k", 14_000, 4], ["k", 10_000, 1]]));
    assert_eq!(story.wait(1000), ["[k,1]", "[k,4]"]);
    story.send(0, json!([["k", 11_000, 2]]));
    assert_eq!(story.wait(1000), ["[k,3]", "[k,4]"]);
    story.send(0, json!([["k", 12_500, 10]]));
    assert_eq!(story.wait(1000), ["[k,17]"]);
    story.send(0, json!([["j", 30_000, 0]]));
    assert!(story.send(0, json!([["k", 14_500, 1]]))[0].starts_with("__late"));
    assert!(story.send(0, json!([["k", 24_000, 1], null])).contains(&"[k,1]".into()));
}

#[test]
fn a_key_may_be_a_path_and_reaches_one_task_however_the_rest_of_its_field_differs() {
    let mut topology = TopologyBuilder::new("paths");
    let order = |n: i64| json!([{ "id": n % 7, "visit": n }, { "price": n }, n % 2]);
    let odd = [json!([null, { "price": 1000 }, 0]), json!(["ann", { "price": 1 }, 0])];
    let orders = Vec::from_iter((0..70).map(order).chain(odd));
    add_rows(&mut topology, "orders", &["customer", "item", "shop.id"], json!(orders));
    let people = Vec::from_iter((0..7).map(|id| json!([{ "id": id.to_string() }, id * 10])));
    add_rows(&mut topology, "people", &["person", "age"], json!(people));
    let by = ["customer.id"];
    let aggregates = json!({ "spent": "sum(item.price)" });

    let totals: AggregateOptions = with(json!({ "by": by, "aggregates": aggregates }));
    totals.add_to(&mut topology, "totals").unwrap().parallelism(3).fields_grouping("orders", by);
    let tens: WindowOptions = with(json!({ "by": by, "count": 10, "aggregates": aggregates }));
    tens.add_to(&mut topology, "tens").unwrap().parallelism(3).fields_grouping("orders", by);
    let count = CountOptions::new(["shop.id"]).add_to(&mut topology, "shops").unwrap();
    count.parallelism(3).fields_grouping("orders", ["shop.id"]);
    let dedupe = DedupeOptions::new(by, Duration::from_secs(60));
    let dedupe = dedupe.add_to(&mut topology, "firsts").unwrap().outputs(["a", "b", "c"]);
    dedupe.parallelism(3).fields_grouping("orders", by);
    let join: JoinOptions = with(json!({ "table": "people", "by": by, "right_by": ["person.id"] }));
    let join = join.add_to(&mut topology, "pairs").unwrap().outputs(["a", "b", "c", "d", "e"]);
    join.parallelism(3).fields_grouping("orders", by).fields_grouping("people", ["person.id"]);

    let mut running = TopologyHarness::new(topology);
    running.advance(Duration::from_millis(500));
    assert!(running.is_finished());
    let mut rows = |id| {
        let (rows, errors): (Vec<_>, _) =
            running.drain(id).into_iter().partition(|it| it.stream() == "default");
        let causes = shown(errors);
        assert!(causes.iter().all(|it| it.contains("leads through a string")), "{causes:?}");
        (sorted(shown(rows)), causes.len())
    };
    let totals = (0..7).map(|id| format!("[{id},{}]", 315 + 10 * id)).chain(["[null,1000]".into()]);
    let totals = (Vec::from_iter(totals), 1);
    assert_eq!(rows("totals"), totals);
    assert_eq!(rows("tens"), totals);
    assert_eq!(rows("shops"), (vec!["[0,37]".into(), "[1,35]".into()], 0));
    assert_eq!(
        [rows("firsts"), rows("pairs")].map(|(rows, bad)| (rows.len(), bad)),
        [(8, 1), (70, 1)]
    );
}
