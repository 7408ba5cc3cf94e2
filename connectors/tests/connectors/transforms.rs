//! `parse`, `filter`, `map`, `alert` and `generator`.

use std::time::Duration;

use serde_json::json;
use storm_connectors::internal::{Alert, Filter, Map, Parse};
use storm_connectors::{
    FileSpoutOptions, FilterOptions, GeneratorOptions, ParseFormat, ParseOptions,
};
use storm_runtime::Guarantee;
use storm_runtime::testing::{BoltHarness, TopologyHarness};

use super::*;

/// What comes of each text, given as the field `text` after a `key`.
fn parse(options: serde_json::Value, outputs: &[&str], texts: &[&str]) -> Vec<String> {
    let bolt = BoltHarness::new(move || Parse::new(with(options.clone())));
    let mut bolt = bolt.input(["text", "key"]).outputs(outputs.iter().copied());
    texts.iter().for_each(|text| drop(bolt.execute((text, 7))));
    shown(bolt.drain())
}

#[test]
fn each_format_gives_the_same_typed_fields_and_rejects_what_does_not_fit() {
    let types = json!({ "amount": "decimal", "at": "timestamp" });
    let pattern = r"(?<at>\S+) paid (?<amount>\S+)( by (?<card>\w+))?";
    for (mut options, good, cause) in [
        (
            json!({ "format": "json" }),
            "\u{feff}{\"At\":\"25.03.2026\",\"amount\":12.50}",
            "not a JSON",
        ),
        (json!({ "format": "csv" }), "12.50;25/03/2026\r\n", "1 cell(s)"),
        (
            json!({ "format": "regex", "pattern": pattern }),
            "2026-03-25 paid 12.50",
            "does not match",
        ),
    ] {
        (options["types"], options["keep"]) = (types.clone(), json!(["key"]));
        let emitted = parse(options, &["amount", "key", "at"], &[good, " ", "oops", good]);
        let [one, bad, two] = &emitted[..] else { panic!("{emitted:?}") };
        assert_eq!([one, two], [r#"[12.50,7,"2026-03-25T00:00:00Z"]"#; 2]);
        assert!(bad.starts_with(r#"[{"key":7,"text":"oops"},"#) && bad.contains(cause), "{bad}");
    }
}

#[test]
fn a_row_of_csv_is_cut_only_at_the_one_delimiter_of_its_stream() {
    let csv = || json!({ "format": "csv" });
    let rows = ["3,red;green,blue", "1,red;green", "2,blue", "red;green", "error|timeout"];
    let emitted = parse(csv(), &["id", "tags"], &rows);
    assert_eq!(emitted[2], r#"["2","blue"]"#);
    assert!([0, 1, 3, 4].iter().all(|&at| emitted[at].contains("set `delimiter`")), "{emitted:?}");
    assert_eq!(parse(csv(), &["id", "tags"], &["4\t1,5, or so"]), [r#"["4","1,5, or so"]"#]);
    let typed = json!({ "format": "csv", "types": { "n": "integer" } });
    let emitted = parse(typed, &["name", "n"], &["a;7", "b;8", "tag;7,5", "7,5"]);
    assert_eq!(emitted[..2], [r#"["a",7]"#, r#"["b",8]"#]);
    assert!([2, 3].iter().all(|&at| emitted[at].contains("set `delimiter`")), "{emitted:?}");
    let options = json!({ "format": "csv", "delimiter": ",", "quotes": false, "escape": "\\" });
    let emitted = parse(options, &["id", "tags"], &[rows[1], r#"2,"a\,b"#]);
    assert_eq!(emitted, [r#"["1","red;green"]"#, r#"["2","\"a,b"]"#]);
}

#[test]
fn several_tasks_of_parse_cut_only_at_commas_unless_told() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.txt");
    std::fs::write(&path, "red;green\n1,blue\n").unwrap();
    let mut topology = TopologyBuilder::new("rows");
    with::<FileSpoutOptions>(json!({ "path": path }))
        .add_to(&mut topology, "lines")
        .unwrap()
        .outputs(["line"]);
    let rows = ParseOptions::new(ParseFormat::Csv).add_to(&mut topology, "rows").unwrap();
    rows.outputs(["id", "color"]).parallelism(2).shuffle_grouping("lines");
    let mut harness = TopologyHarness::new(topology);
    harness.advance(Duration::from_secs(1));
    let emitted = sorted(shown(harness.drain("rows")));
    let [good, bad] = &emitted[..] else { panic!("{emitted:?}") };
    assert_eq!(good, r#"["1","blue"]"#);
    assert!(bad.contains("set `delimiter`"), "{bad}");
}

#[test]
fn parse_takes_no_pass_through_a_repeated_hour_from_the_order_of_its_texts() {
    let notation = json!({ "timezone": "CET-1CEST,M3.5.0,M10.5.0/3" });
    let mut options =
        json!({ "format": "csv", "types": { "at": "timestamp" }, "notation": notation });
    let texts = ["2026-10-25 01:50", "2026-10-25 02:40", "2026-10-25 02:10"];
    let emitted = parse(options.clone(), &["at"], &texts);
    assert!([1, 2].iter().all(|&at| emitted[at].contains("repeated_hour")), "{emitted:?}");
    options["notation"]["repeated_hour"] = "second".into();
    assert_eq!(parse(options, &["at"], &texts[2..]), [r#"["2026-10-25T01:10:00Z"]"#]);
}

#[test]
fn access_logs_are_read_whatever_their_clients_sent() {
    let lines = [
        r#"::1 - ann lee [25/Mar/2026:15:05:00 +0100] "GET /a b HTTP/1.1" 200 12 "-" "say \"hi\"" "x" 0.1"#,
        r#"10.0.0.1 - - [25/Mar/2026:14:05:00 +0000] "\x16\x03" 400 -"#,
        r#"10.0.0.1 - - [2026-03-25T14:05:00+00:00] "" 400 0 "-" "-""#,
        r#"10.0.0.1 - - [25/Mar/2026:14:05:00 +0000] "GET / HT"#,
    ];
    let fields = ["remote_user", "time", "method", "path", "status", "bytes", "user_agent"];
    let emitted = parse(json!({ "format": "nginx" }), &fields, &lines);
    let expected = [
        r#"["ann lee","2026-03-25T14:05:00Z","GET","/a b",200,12,"say \\\"hi\\\""]"#,
        r#"[null,"2026-03-25T14:05:00Z",null,"\\x16\\x03",400,null,null]"#,
        r#"[null,"2026-03-25T14:05:00Z",null,null,400,0,null]"#,
    ];
    assert_eq!(emitted[..3], expected);
    assert!(emitted[3].contains("not a line of an access log"));
}

#[test]
fn a_filter_and_a_map_reject_only_the_tuple_that_they_fail_on() {
    let mut filter =
        BoltHarness::new(|| Filter::new(FilterOptions::new("value > 1"))).outputs(["value"]);
    let options = json!({ "set": { "b": "b * a", "c": "b + 1" }, "keep": ["b"] });
    let map = BoltHarness::new(move || Map::new(with(options.clone())));
    let mut map = map.input(["a", "b"]).outputs(["b", "c"]);
    for value in [Value::Int(1), "x".into(), Value::Int(2)] {
        filter.execute((&value,));
        map.execute((&value, 5));
    }
    let filtered = shown(filter.drain());
    let mapped = shown(map.drain());
    assert!(
        filtered[0].contains("cannot evaluate `when`") && filtered[1..] == ["[2]"],
        "{filtered:?}"
    );
    assert!(mapped[1].contains("cannot evaluate `b`"), "{mapped:?}");
    assert_eq!([&mapped[0], &mapped[2]], ["[5,6]", "[10,6]"]);
}

#[test]
fn an_alert_fires_and_resolves_once_for_each_key_and_survives_a_rollback() {
    let options = json!({ "when": "load > 5", "until": "load < 2", "after": 2, "by": ["host"] });
    let alert = BoltHarness::new(move || Alert::new(with(options.clone())));
    let mut alert =
        alert.input(["host", "load"]).keyed_by(["host"]).outputs(["host", "load", "alert"]);
    for input in [("a", 6), ("a", 1), ("a", 7), ("b", 9), ("a", 8), ("a", 9), ("a", 3), ("a", 3)] {
        alert.execute(input);
    }
    assert_eq!(alert.drain(), [("a", 8, "firing")]);
    alert.checkpoint();
    alert.roll_back();
    for input in [("a", 9), ("a", 9), ("a", 1), ("b", 6), ("a", 0), ("a", 0)] {
        alert.execute(input);
    }
    assert_eq!(alert.drain(), [("b", 6, "firing"), ("a", 0, "resolved")]);
}

fn orders(seed: u64, tasks: u32) -> TopologyBuilder {
    let options = json!({ "records": "orders", "rate": 100, "count": 300, "seed": seed });
    let mut topology = TopologyBuilder::new("orders");
    topology.guarantee(Guarantee::ExactlyOnce);
    let spout = with::<GeneratorOptions>(options).add_to(&mut topology, "orders").unwrap();
    spout.parallelism(tasks);
    topology.bolt("sink", || Each(|_: &Tuple<'_>| Ok(()))).shuffle_grouping("orders");
    topology
}

#[test]
fn a_generator_keeps_its_rate_and_makes_the_same_records_through_a_rescale() {
    let made = |harness: &mut TopologyHarness, seconds| {
        harness.advance(Duration::from_secs(seconds));
        shown(harness.drain("orders"))
    };
    let whole = made(&mut TopologyHarness::new(orders(1, 1)), 4);
    assert_eq!(whole.len(), 300);
    assert!(
        whole[10].starts_with(r#"[10,"seller-"#)
            && whole[10].ends_with(r#""2026-01-01T00:00:01Z"]"#)
    );
    assert_ne!(whole, made(&mut TopologyHarness::new(orders(2, 1)), 4));

    let mut harness = TopologyHarness::new(orders(1, 3));
    let first = made(&mut harness, 1);
    assert!((95..=105).contains(&first.len()), "{}", first.len());
    harness.replace(orders(1, 5));
    assert!(sorted([first, made(&mut harness, 4)].concat()) == sorted(whole));
}
