//! Stories of a join with a table. Spout `a` has the tuples, and `b` the table's rows.

use serde_json::json;
use storm_connectors::JoinOptions;
use storm_connectors::kind::Kind;

use super::windows::{Add, NOTHING, Story, bolt};
use super::with;

fn join(is_stored: bool, more: serde_json::Value) -> impl Add {
    let mut options = json!({ "table": "b", "by": ["key"] });
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut options: JoinOptions = with(options);
    if is_stored {
        options.apply_stored_source("b");
    }
    bolt(move |topology| {
        let bolt = options.add_to(topology, "subject").unwrap().fields_grouping("b", ["key"]);
        bolt.outputs(["key", "at", "x", "b_at", "b_x"])
    })
}

#[test]
fn a_tuple_takes_the_latest_row_of_a_live_table_or_waits_for_the_first() {
    let mut story = Story::new(join(false, json!({ "right_time": "at" })));
    assert_eq!(story.send(0, json!([["k", 0, 1], ["k", 0, 2], ["never", 0, 3]])), NOTHING);
    story.running.checkpoint();
    story.running.roll_back();
    assert_eq!(story.send(1, json!([["k", 5, "old"]])), ["[k,0,1,5,old]", "[k,0,2,5,old]"]);
    assert_eq!(story.send(1, json!([["k", 7, "new"], ["k", 6, "stale"]])), NOTHING);
    assert_eq!(story.send(0, json!([["k", 0, 4]])), ["[k,0,4,7,new]"]);
    // Spouts that are not asked let an hour pass at once.
    story.running.set_active(false);
    assert_eq!(story.wait(3_500_000), NOTHING);
    let given_up = story.wait(200_000);
    assert!(
        matches!(&given_up[..], [it] if it.starts_with("__errors") && it.contains("key:never"))
    );
}

#[test]
fn a_tuple_that_has_waited_as_long_as_it_may_is_emitted_alone_or_left_out() {
    for (kind, expected) in [("left", &["[k,0,1,null,null]"][..]), ("inner", &[])] {
        let mut story = Story::new(join(false, json!({ "type": kind, "within": 1 })));
        story.send(0, json!([["k", 0, 1]]));
        story.wait(500);
        assert_eq!(story.send(0, json!([["k", 0, 2]])), NOTHING);
        assert_eq!(story.wait(400), expected);
        assert_eq!(story.send(1, json!([["k", 0, 9]])), ["[k,0,2,0,9]"]);
    }
}

#[test]
fn a_stored_table_is_read_whole_before_a_live_tuple_is_paired() {
    let mut story = Story::new(join(true, json!({ "type": "left" })));
    story.send(1, json!([["k", 0, "old"]]));
    let many = Vec::from_iter((0..300).map(|x| json!(["k", 0, x])));
    assert_eq!(story.send(0, json!(many)), NOTHING);
    story.running.checkpoint();
    story.running.roll_back();
    let rows = story.send(1, json!([["k", 0, "new"], null]));
    assert_eq!(rows, Vec::from_iter((0..300).map(|x| format!("[k,0,{x},0,new]"))));
    let later = story.send(0, json!([["k", 0, 1], ["j", 0, 2]]));
    assert_eq!(later, ["[k,0,1,0,new]", "[j,0,2,null,null]"]);
}

#[test]
fn a_unique_table_pairs_at_once_and_refuses_a_second_row() {
    let mut story = Story::new(join(true, json!({ "unique": true })));
    story.send(0, json!([["k", 0, 1]]));
    assert_eq!(story.send(1, json!([["k", 0, 9], ["k", 0, 9]])), ["[k,0,1,0,9]"]);
    assert!(story.send(1, json!([["k", 0, 8]]))[0].contains("`unique`"));
}

#[test]
fn by_event_time_a_tuple_takes_the_row_of_its_time_and_a_straggler_is_late_if_that_is_gone() {
    let mut story = Story::new(join(false, json!({ "time": "at", "type": "left" })));
    let tuples = json!([["k", 500, 1], ["k", 1500, 2], ["k", 2000, 3], ["z", 3000, 0]]);
    assert_eq!(story.send(0, tuples), NOTHING);
    assert_eq!(
        story.send(1, json!([["k", 1000, "old"], ["k", 2000, "new"], ["k", 2900, "next"]])),
        ["[k,500,1,null,null]", "[k,1500,2,1000,old]", "[k,2000,3,2000,new]"]
    );
    assert_eq!(story.send(0, json!([["k", 2100, 4]])), ["[k,2100,4,2000,new]"]);
    assert!(story.send(0, json!([["k", 1600, 5]]))[0].starts_with("__late"));
    assert!(story.send(1, json!([["k", 2050, "missed"]]))[0].starts_with("__late"));
    assert_eq!(story.send(1, json!([["k", 2200, "harmless"]])), NOTHING);
}
