//! The rule for values, as whole jobs show it.

use crate::harness::Sandbox;

/// A sandbox whose topology has these spouts and bolts, and prints what the bolt `last` emits.
fn job(spouts: &[&str], bolts: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let [spouts, bolts] = [spouts, bolts].map(|components| components.join(", "));
    let out = "{ id: out, kind: stdout, input: last }";
    sandbox.write("t.yaml", &format!("name: t\nspouts: [{spouts}]\nbolts: [{bolts}, {out}]\n"));
    sandbox
}

fn run(sandbox: &Sandbox) -> Vec<String> {
    let mut lines: Vec<_> =
        sandbox.cli(["run", "t.yaml"]).succeeds().lines().map(String::from).collect();
    lines.sort();
    lines
}

const CSV: &str = "{ id: csv, kind: file, with: { path: t.csv, format: csv }, outputs: [id, x] }";
const JSON: &str =
    "{ id: json, kind: file, with: { path: t.jsonl, format: jsonl }, outputs: [id, x] }";

#[test]
fn a_cell_is_the_number_that_it_spells() {
    for when in ["x == 500", "x != 200", "x > id * 200", "x + id == 502"] {
        let filter = format!("{{ id: last, kind: filter, input: csv, with: {{ when: {when} }} }}");
        let sandbox = job(&[CSV], &[&filter]);
        sandbox.write("t.csv", "id,x\n1,200\n2,500\n");
        assert_eq!(run(&sandbox), [r#"{"id":"2","x":"500"}"#], "{when}");
    }
}

#[test]
fn a_field_that_is_declared_text_is_joined_and_not_added() {
    let typed = CSV.replace("format: csv", "format: csv, types: { id: text }");
    let sandbox = job(
        &[&typed],
        &[
            "{ id: renamed, kind: filter, input: csv, with: { when: id > 9 }, outputs: [a, b] }",
            "{ id: last, kind: map, input: renamed, with: { keep: [], set: { ab: a + b, bb: b + b } } }",
        ],
    );
    sandbox.write("t.csv", "id,x\n10,9\n");
    assert_eq!(run(&sandbox), [r#"{"ab":"109","bb":18}"#]);
}

#[test]
fn a_cell_and_a_number_are_one_key_at_any_parallelism() {
    let rows_of = |bolt: &str, last_row: &str| {
        let sandbox = job(&[CSV, JSON], &[&format!("{{ id: last, input: [csv, json], {bolt} }}")]);
        let cells: String = (1..=20).map(|id| format!("{id},a\n")).collect();
        let objects: String = (1..=20).map(|id| format!("{{\"id\":{id},\"x\":\"b\"}}\n")).collect();
        sandbox.write("t.csv", &format!("id,x\n{cells}{last_row}"));
        sandbox.write("t.jsonl", &objects);
        run(&sandbox)
    };
    let both = |bolt: &str| rows_of(bolt, "007,a\n");
    let each = |row: fn(u32) -> String, alone: Option<&str>| {
        let mut rows: Vec<_> = (1..=20).map(row).chain(alone.map(String::from)).collect();
        rows.sort();
        rows
    };
    for tasks in [1, 4] {
        let bolt = |kind, with| {
            format!("kind: {kind}, parallelism: {tasks}, with: {{ by: [id], {with} }}")
        };
        assert_eq!(
            rows_of(&bolt("join", "left: csv, within: 1h"), ""),
            each(|id| format!(r#"{{"id":"{id}","x":"a","json_x":"b"}}"#), None)
        );
        let totals =
            each(|id| format!(r#"{{"id":{id},"count":2}}"#), Some(r#"{"id":"007","count":1}"#));
        assert_eq!(both(&bolt("count", "every: 1h")), totals);
        assert_eq!(both(&bolt("window", "count: 2, aggregates: { count: count }")), totals);
        assert_eq!(both(&bolt("dedupe", "expiry: 1h")).len(), 21);
    }
}

#[test]
fn a_share_of_two_counts_raises_its_alert() {
    let sandbox =
        job(&[JSON], &["{ id: last, kind: alert, input: json, with: { when: x / id > 0.05 } }"]);
    sandbox.write("t.jsonl", "{\"id\":100,\"x\":50}\n");
    assert_eq!(run(&sandbox), [r#"{"id":100,"x":50,"alert":"firing"}"#]);
}

#[test]
fn a_quotient_in_a_field_is_exact_if_a_later_bolt_needs_it_so() {
    let bolt = |id, kind, input, with| {
        format!("{{ id: {id}, kind: {kind}, input: {input}, with: {{ {with} }} }}")
    };
    let filter = |input, when| bolt("last", "filter", input, when);
    let window = |id, with| bolt(id, "window", "m", with);
    for (quotient, later, expected) in [
        ("x / id", vec![filter("m", "when: q != null")], r#"{"q":3}"#),
        ("x / id", vec![filter("m", "when: q > 3.05")], r#"{"q":3.5}"#),
        ("x / id", vec![filter("m", "when: q * 2 > 6")], r#"{"q":3.5}"#),
        ("x / 2", vec![filter("m", "when: q == 3")], r#"{"q":3}"#),
        ("int(x / id)", vec![filter("m", "when: q > 0.5")], r#"{"q":3}"#),
        (
            "x / 2",
            vec![bolt("last", "alert", "m", "when: q > 3.05")],
            r#"{"q":3.5,"alert":"firing"}"#,
        ),
        ("x / id", vec![window("last", "count: 1, aggregates: { a: mean(q) }")], r#"{"a":3.5}"#),
        ("x / id", vec![window("last", "count: 1, aggregates: { a: sum(q) }")], r#"{"a":3.5}"#),
        ("x / 2", vec![window("last", "count: 1, aggregates: { a: sum(q) }")], r#"{"a":3.5}"#),
        ("x / id", vec![window("last", "count: 1, aggregates: { a: min(q) }")], r#"{"a":3.5}"#),
        (
            "x / id",
            vec![window("w", "count: 1, aggregates: { a: max(q) }"), filter("w", "when: a > 3.05")],
            r#"{"a":3.5}"#,
        ),
        (
            "x / id",
            vec![
                bolt("n", "map", "m", "keep: [], set: { r: q + 1 }"),
                filter("n", "when: r > 4.05"),
            ],
            r#"{"r":4.5}"#,
        ),
    ] {
        let map = format!(
            "{{ id: m, kind: map, input: json, with: {{ keep: [], set: {{ q: {quotient} }} }} }}"
        );
        let bolts: Vec<_> = [&map].into_iter().chain(&later).map(String::as_str).collect();
        let sandbox = job(&[JSON], &bolts);
        sandbox.write("t.jsonl", "{\"id\":2,\"x\":7}\n");
        assert_eq!(run(&sandbox), [expected], "{bolts:?}");
    }
}

#[test]
fn a_quotient_of_a_sum_is_exact_although_its_terms_were_whole() {
    let sandbox = job(
        &[CSV],
        &[
            "{ id: w, kind: window, input: csv, with: { count: 2, aggregates: { s: sum(x), n: count } } }",
            "{ id: last, kind: map, input: w, with: { keep: [], set: { a: s / n, b: s / 2, c: int(s / n), d: n / 3 } } }",
        ],
    );
    sandbox.write("t.csv", "id,x\n1,5\n2,2\n");
    assert_eq!(run(&sandbox), [r#"{"a":3.5,"b":3.5,"c":3,"d":0}"#]);
}

#[test]
fn the_word_no_is_not_counted() {
    let window = "{ id: last, kind: window, input: csv, with: { count: 3, aggregates: { grades: count(id), n: count(x), s: sum(x) } } }";
    let sandbox = job(&[CSV], &[window]);
    sandbox.write("t.csv", "id,x\nA,yes\nF,no\nF,No\n");
    assert_eq!(run(&sandbox), [r#"{"grades":3,"n":1,"s":1}"#]);
}

#[test]
fn stored_input_is_joined_and_deduplicated_whatever_the_clock_says() {
    let sandbox = job(
        &[CSV, JSON],
        &[
            "{ id: once, kind: dedupe, input: csv, with: { by: [id], expiry: 1ms } }",
            "{ id: last, kind: join, input: [once, json], with: { left: once, by: [id], size: 1ms } }",
        ],
    );
    let cells: String = (0..2000).map(|id| format!("{id},a\n")).collect();
    let objects: String = (0..2000).rev().map(|id| format!("{{\"id\":{id},\"x\":1}}\n")).collect();
    sandbox.write("t.csv", &format!("id,x\n{cells}{cells}"));
    sandbox.write("t.jsonl", &objects);
    assert_eq!(run(&sandbox).len(), 2000);
}

#[test]
fn a_key_that_cannot_match_the_type_of_the_other_side_fails_the_run() {
    let join =
        "{ id: last, kind: join, input: [csv, json], with: { by: [id], left: csv, within: 1h } }";
    let timed = JSON.replace("format: jsonl", "format: jsonl, types: { id: timestamp }");
    for (spout, cell, id) in [(&*timed, "2026-03-25", r#""2026-03-25""#), (JSON, "007", "7")] {
        let sandbox = job(&[CSV, spout], &[join]);
        sandbox.write("t.csv", &format!("id,x\n{cell},a\n"));
        sandbox.write("t.jsonl", &format!("{{\"id\":{id},\"x\":1}}\n"));
        sandbox.cli(["run", "t.yaml"]).fails(1, "one type on both sides");
    }
}

#[test]
fn declared_text_is_ranked_by_its_characters_and_a_piece_of_it_by_value() {
    let typed = CSV.replace("format: csv", "format: csv, types: { x: text }");
    let sandbox = job(
        &[&typed],
        &[
            "{ id: m, kind: map, input: csv, with: { set: { n: 'x.replace(\"M\", \"\")' } } }",
            "{ id: last, kind: window, input: m, with: { count: 2, aggregates: { n: max(n), x: max(x) } } }",
        ],
    );
    sandbox.write("t.csv", "id,x\n1,3M\n2,10M\n");
    assert_eq!(run(&sandbox), [r#"{"n":"10","x":"3M"}"#]);
}

#[test]
fn an_id_that_was_written_as_a_float_finds_its_partner() {
    let join = "{ id: last, kind: join, input: [csv, json], parallelism: 4, with: { by: [id], left: csv, within: 1h } }";
    let sandbox = job(&[CSV, JSON], &[join]);
    sandbox.write("t.csv", "id,x\n1.0,a\n2.0,a\n");
    sandbox.write("t.jsonl", "{\"id\":1,\"x\":\"b\"}\n{\"id\":2.0,\"x\":\"b\"}\n");
    assert_eq!(
        run(&sandbox),
        [1, 2].map(|id| format!(r#"{{"id":"{id}.0","x":"a","json_x":"b"}}"#))
    );
}

#[test]
fn seconds_since_1970_need_no_type() {
    let window = "{ id: last, kind: window, input: csv, with: { time: x, size: 1m, aggregates: { n: count } } }";
    let sandbox = job(&[CSV], &[window]);
    sandbox.write("t.csv", "id,x\n1,1774396800\n2,1774396860.5\n3,1774396920000\n");
    let rows = run(&sandbox);
    assert_eq!(rows.len(), 3);
    for (minute, row) in rows.iter().enumerate() {
        assert!(
            row.starts_with(&format!(r#"{{"window_start":"2026-03-25T00:0{minute}:00Z""#)),
            "{row}"
        );
    }
}

#[test]
fn validate_refuses_what_the_known_types_cannot_do() {
    let orders = "{ id: orders, kind: generator, with: { records: orders } }";
    let window = |id, aggregates| {
        format!(
            "{{ id: {id}, kind: window, input: orders, with: {{ size: 1m, aggregates: {{ {aggregates} }} }} }}"
        )
    };
    let filter = |input, when| {
        format!("{{ id: last, kind: filter, input: {input}, with: {{ when: {when} }} }}")
    };
    let counts = window("w", "a: count(amount > 5), b: count");
    for (bolts, cause) in [
        (vec![filter("orders", "at > 5")], "`>` can never work on a timestamp and 5"),
        (vec![filter("orders", "amount")], "it must be true or false, and is a number"),
        (vec![window("last", "s: sum(at)")], r#"it can never read "at", which is a timestamp"#),
        (vec![window("last", "n: count(amount == 'x')")], "can never be equal"),
        (vec![counts, filter("w", "a == 'none'")], r#"an integer and "none""#),
    ] {
        let bolts: Vec<_> = bolts.iter().map(String::as_str).collect();
        let output = job(&[orders], &bolts).cli(["validate", "t.yaml"]);
        assert_ne!(output.status, Some(0), "{bolts:?}");
        assert!((output.stdout + &output.stderr).contains(cause), "{bolts:?}: {}", output.stderr);
    }
}

#[test]
fn totals_by_a_path_are_joined_to_a_table_and_totalled_again_on_input_that_ends() {
    let bolts = [
        "{ id: kept, kind: filter, input: json, parallelism: 3, with: { when: id >= 0 } }",
        "{ id: people, kind: aggregate, input: kept, parallelism: 3, outputs: [id, n, seen], with: \
         { by: [x.person], aggregates: { n: count, seen: last(id) } } }",
        "{ id: placed, kind: join, input: [people, csv], parallelism: 2, with: { table: csv, by: [id] } }",
        "{ id: last, kind: aggregate, input: placed, parallelism: 2, with: \
         { by: [x], aggregates: { n: sum(n), seen: sum(seen) } } }",
    ];
    let sandbox = job(&[CSV, JSON], &bolts);
    let visit = |id| format!("{{\"id\":{id},\"x\":{{\"person\":{},\"visit\":{id}}}}}\n", id % 3);
    sandbox.write("t.jsonl", &(0..3000).map(visit).collect::<String>());
    sandbox.write("t.csv", "id,x\n0,Oslo\n1,Oslo\n2,Oslo\n2,Rome\n");
    let expected = [r#"{"x":"Oslo","n":2000,"seen":5995}"#, r#"{"x":"Rome","n":1000,"seen":2999}"#];
    assert_eq!(run(&sandbox), expected);
}
