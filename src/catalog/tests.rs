use serde_json::json;
use storm_connectors::CountOptions;
use storm_topology::spec::{DEFAULT_STREAM, Grouping};

use super::*;

/// A topology of a spout `in`, which emits `a` and `1`, and these bolts.
fn load(bolts: &str) -> Result<TopologySpec, String> {
    let spout = "{ id: in, kind: shell, with: { command: [x] }, outputs: [a, 1] }";
    let text = format!("name: t\nspouts: [{spout}]\nbolts: [{bolts}]");
    let loaded = load_posted(text.as_bytes(), &yaml::Options::default());
    loaded.map(|loaded| loaded.spec).map_err(|report| report.to_string())
}

fn kind<K: kinds::Builtin>(bolt: &str) -> K {
    let spec = load(&format!("{{ id: b, input: in, {bolt} }}")).unwrap();
    let kind: Box<dyn std::any::Any> = kinds(&spec).last().unwrap().1;
    *kind.downcast().unwrap()
}

#[test]
fn the_manuals_example_loads() {
    let manual = include_str!("../../docs/topology-files.md");
    let example =
        manual.split("```yaml file=topology.yaml").nth(1).unwrap().split("```").next().unwrap();
    let spec = load_posted(example.as_bytes(), &yaml::Options::default()).unwrap().spec;
    assert_eq!(spec.component("count").unwrap().outputs[DEFAULT_STREAM], ["word", "count"]);
    assert_eq!(check(&spec, false), Problems::default());
}

#[test]
fn input_is_grouped_by_the_key_of_a_keyed_kind() {
    let grouping = |bolt: &str| {
        let spec = load(&format!("{{ id: b, input: in, parallelism: 2, {bolt} }}")).unwrap();
        spec.components[1].inputs[0].grouping.clone()
    };
    assert_eq!(grouping("kind: count, with: { by: a }"), Grouping::Fields(vec!["a".into()]));
    assert_eq!(grouping("kind: count, with: { by: [] }"), Grouping::Global);
    assert_eq!(grouping("kind: split"), Grouping::Shuffle);
}

#[test]
fn options_are_read_as_people_write_them() {
    for every in ["90", "'90'", "90.0", "90s", "1m 30s", "90000ms", "90 seconds"] {
        let count: CountOptions = kind(&format!("kind: Count, with: {{ by: 1, every: {every} }}"));
        assert_eq!((count.by, count.every.as_secs()), (vec!["1".to_owned()], 90));
    }
    let with = "{ command: [sleep, 1.10, 5, no], env: { A: 1, B: true }, cwd: }";
    let shell: shell::BoltOptions = kind(&format!("kind: shell, with: {with}"));
    assert_eq!(shell.command, ["sleep", "1.10", "5", "no"]);
    assert_eq!((json!(shell.env), shell.cwd), (json!({ "A": "1", "B": "true" }), None));
}

#[test]
fn outputs_rename_a_kinds_fields_but_cannot_add_any() {
    let with_outputs = |rest: &str| load(&format!("{{ id: b, input: in, {rest} }}"));
    let renamed = with_outputs("kind: split, outputs: [order]").unwrap();
    assert_eq!(renamed.components[1].outputs[DEFAULT_STREAM], ["order"]);
    assert!(
        with_outputs("kind: split, outputs: [a, b]").unwrap_err().contains("emits just `word`")
    );
    assert!(with_outputs("kind: stdout, outputs: [a]").unwrap_err().contains("is a sink"));
}

#[test]
fn a_bolt_whose_kind_is_wrong_causes_no_errors_downstream() {
    let report = load(
        "{ id: b, input: in, kind: splt }, { id: c, input: b, kind: count, with: { by: word } }",
    );
    assert_eq!(report.unwrap_err().matches("error:").count(), 1);
}

#[test]
fn a_bundles_spec_is_held_to_the_rules_of_a_file() {
    let spec = load("{ id: b, input: in, kind: count, with: { by: a } }").unwrap();
    let fault = |change: fn(&mut ComponentSpec)| {
        let mut spec = spec.clone();
        change(&mut spec.components[1]);
        check(&spec, false).to_string()
    };
    assert_eq!(fault(|_| {}), "");
    assert!(fault(|bolt| bolt.builtin = None).contains("has no kind"));
    assert!(fault(|bolt| bolt.keyed_by = None).contains("do not follow from its kind"));
    assert!(fault(|bolt| bolt.builtin.as_mut().unwrap().with.clear()).contains("`by` is missing"));
    assert!(fault(|bolt| bolt.parallelism = u32::MAX).contains("parallelism of"));
}

#[test]
fn outputs_follow_from_those_upstream_in_any_order_of_declaration() {
    let spec = load(
        "{ id: d, input: c, kind: alert, with: { when: total > 1, by: a } },
         { id: c, input: b, kind: map, with: { set: { total: n * 2 } } },
         { id: b, input: in, kind: parse, with: { format: json, keep: a }, outputs: [n] }",
    );
    let spec = spec.unwrap();
    assert_eq!(spec.component("d").unwrap().outputs[DEFAULT_STREAM], ["n", "a", "total", "alert"]);
    assert_eq!(check(&spec, false), Problems::default());
    let cycle = "{ id: c, input: b, kind: map, with: { set: { a: a - 1 } } },
                 { id: b, input: [c, in], kind: filter, with: { when: a > 0 } },
                 { id: out, input: c, kind: file, with: { path: /out } }";
    let spec = load(cycle).unwrap();
    assert_eq!(spec.component("c").unwrap().outputs[DEFAULT_STREAM], ["a", "1"]);
    assert_eq!(check(&spec, false), Problems::default());
    let widening = load(&cycle.replace("a: a - 1", "more: a")).unwrap_err();
    assert!(widening.contains("emits other fields"), "{widening}");
}

#[test]
fn a_transform_or_a_call_that_cannot_work_is_refused_with_its_cause() {
    for (bolt, cause) in [
        ("filter, with: { when: b > 1 }", "reads unknown field `b`"),
        ("map, with: { set: { x: 'a +' } }", "not valid CEL at column"),
        ("map, with: { keep: b }", "reads unknown field `b`"),
        ("parse, with: { format: json }", "it has no `outputs`"),
        ("parse, with: { format: nginx }, outputs: [code]", "no field \"code\""),
        ("parse, with: { format: regex, pattern: '(x)' }", "names no group"),
        (
            "parse, with: { format: csv, types: { y: decimal } }, outputs: [x]",
            "not among its outputs",
        ),
        ("parse, with: { format: nginx, notation: { timezone: Mars } }", "no time zone"),
        ("parse, with: { format: nginx, notation: { zone: UTC } }", "unknown option `zone`"),
        ("webhook, with: { url: 'example.com' }", "not an http"),
        ("webhook, with: { url: 'http://example.com', tls: true }", "write `https://`"),
        ("alert, with: { when: 'true', after: 0 }", "at least 1"),
        ("webhook, with: { url: 'http://{a}/' }", "only in its path or query"),
        ("http, with: { url: 'http://example.com/{b}' }", "reads unknown field `b`"),
    ] {
        let report = load(&format!("{{ id: b, input: in, kind: {bolt} }}")).unwrap_err();
        assert!(report.contains(cause) && report.matches("error:").count() == 1, "{report}");
    }
}

#[test]
fn a_cluster_takes_no_spout_that_reads_stdin_or_is_open_to_anyone() {
    for (spout, cause) in [
        ("file, with: { path: '-' }", "only `run` has"),
        ("http, with: { listen: '0.0.0.0:8081' }", "add `token"),
    ] {
        let text = format!("name: t\nspouts: [{{ id: in, kind: {spout} }}]");
        let report = load_posted(text.as_bytes(), &yaml::Options::default()).unwrap_err();
        assert!(report.to_string().contains(cause), "{report}");
    }
}

#[test]
fn exactly_once_takes_the_spouts_that_rewind_and_says_why_another_cannot() {
    let load = |spout: &str| {
        let text =
            format!("name: t\nguarantee: exactly-once\nspouts: [{{ id: in, kind: {spout} }}]");
        load_posted(text.as_bytes(), &yaml::Options::default()).map_err(|report| report.to_string())
    };
    for spout in ["generator", "file, with: { path: /in.txt }"] {
        assert!(load(spout).unwrap().spec.components[0].keeps.entries);
    }
    let report = load("http, with: { listen: '127.0.0.1:8081' }").unwrap_err();
    assert!(
        report.contains("only its clients") && report.matches("error:").count() == 1,
        "{report}"
    );
}

/// The spouts `in` and `other`, which both emit `id` and `at`, and then `rest`.
fn load_timed(spout: &str, rest: &str) -> Result<TopologySpec, String> {
    let shell = "kind: shell, with: { command: [x] }, outputs: [id, at]";
    let text = format!(
        "name: t\nspouts: [{{ id: in, {shell}, {spout} }}, {{ id: other, {shell} }}]\n{rest}"
    );
    let loaded = load_posted(text.as_bytes(), &yaml::Options::default());
    let spec = loaded.map(|loaded| loaded.spec).map_err(|report| report.to_string())?;
    assert_eq!(check(&spec, false), Problems::default());
    Ok(spec)
}

/// Who reads which times, with the written lateness in milliseconds and the time that it shifts.
fn event_times(spec: &TopologySpec) -> Vec<String> {
    let times = spec.components.iter().filter_map(|it| Some((&it.id, it.event_time.as_ref()?)));
    let described = times.map(|(id, it)| {
        let fields: Vec<_> = it.fields().cloned().collect();
        let lateness = it.lateness_ms.map(|ms| format!(" {ms}")).unwrap_or_default();
        let follows = it.follows.as_ref().map(|old| format!(" from {old}")).unwrap_or_default();
        format!("{id}.{}{lateness}{follows}", fields.join("+"))
    });
    described.collect()
}

#[test]
fn the_example_of_a_window_loads() {
    let manual = include_str!("../../docs/windows.md");
    let example = manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let spec = load_posted(example.as_bytes(), &yaml::Options::default()).unwrap().spec;
    let fields = &spec.component("minutes").unwrap().outputs[DEFAULT_STREAM];
    assert!(example.contains(&format!("# emits: {}\n", fields.join(", "))));
}

#[test]
fn watermarks_start_as_far_upstream_as_the_time_is_known_unless_they_are_declared() {
    let times = |spout, more: &str| {
        let bolts = format!(
            "bolts:
            - {{ id: once, kind: dedupe, input: in, with: {{ by: id, expiry: 7d }} }}
            - {{ id: w, kind: window, input: once, with: {{ time: at, size: 1m, aggregates: {{}}, {more} }} }}
            - {{ id: h, kind: window, input: w, with: {{ time: window_start, size: 1h, aggregates: {{}} }} }}"
        );
        load_timed(spout, &bolts).map(|spec| event_times(&spec))
    };
    assert_eq!(times("", "").unwrap(), ["in.at"]);
    assert_eq!(times("event_time: id", "").unwrap(), ["in.id+at"]);
    let declared = "event_time: { field: at, lateness: 1m 30s, idle: 2, max_ahead: 36500d }";
    assert_eq!(times(declared, "").unwrap(), ["in.at 90000"]);
    assert!(times("event_time: when", "").unwrap_err().contains("emits no field"));
    assert!(
        times("event_time: { field: at, idle: -1 }", "").unwrap_err().contains("must be a time")
    );
}

#[test]
fn a_join_groups_each_input_by_its_own_name_for_the_key() {
    let join = |with: &str, wiring: &str| {
        let with = format!("{{ left: other, by: id, time: at, within: 1m, {with} }}");
        load_timed("", &format!("bolts:\n- id: j\n  kind: join\n  with: {with}\n{wiring}"))
    };
    let spec = join("right_by: at, right_time: id", "  input: [in, other]").unwrap();
    let groupings = spec.components[2].inputs.iter().map(|input| input.grouping.fields());
    assert_eq!(groupings.collect::<Vec<_>>(), [["at"], ["id"]]);
    assert_eq!(spec.components[2].outputs[DEFAULT_STREAM], ["id", "at", "in_id"]);
    assert_eq!(event_times(&spec), ["in.id", "other.at"]);

    let scattered = "  input: in\nstreams: [{ from: other, to: j, grouping: GLOBAL }]";
    assert!(join("", scattered).unwrap_err().contains("groups them otherwise"));
    assert!(join("", "  input: in").unwrap_err().contains("needs two inputs"));
    assert!(join("right_by: no", "  input: [in, other]").unwrap_err().contains("has no field"));
}

#[test]
fn a_window_that_cannot_work_is_refused_with_the_cause() {
    for (with, cause) in [
        ("aggregates: {}", "exactly one of"),
        ("aggregates: {}, size: 1m, gap: 1m", "exactly one of"),
        ("aggregates: {}, size: 0", "cannot be zero"),
        ("aggregates: {}, size: 1m, slide: 0", "cannot be zero"),
        ("aggregates: {}, size: 1m, slide: 2m", "longer than the window"),
        ("aggregates: {}, size: 30d, slide: 1s", "pieces"),
        ("aggregates: {}, size: 1 month", "must be a time"),
        ("aggregates: {}, count: 5, time: at", "no event time"),
        ("aggregates: {}, count: 5, emit_every: 1s", "which window"),
        ("aggregates: {}, size: 1m, accept_late: 1m", "of event time"),
        ("aggregates: {}, gap: 1m, timezone: Europe/Berlin", "fixed size"),
        ("aggregates: {}, size: 1d, timezone: Europe/Bonn", "time zones"),
        ("aggregates: {}, size: 1m, time: ta", "unknown field"),
        ("aggregates: { a: total(id) }, size: 1m", "no function"),
        ("aggregates: { a: sum(di) }, size: 1m", "unknown field"),
        ("aggregates: { id: count }, size: 1m, by: id", "duplicate field"),
    ] {
        let bolts = format!("bolts: [{{ id: w, kind: window, input: in, with: {{ {with} }} }}]");
        let report = load_timed("", &bolts).unwrap_err();
        assert!(report.contains(cause), "{with}: {report}");
    }
}

#[test]
fn each_sink_states_what_it_really_gives() {
    let mut spec = load(
        "{ id: a, input: in, kind: file, with: { path: a } }, \
         { id: p, input: in, kind: file, with: { path: p/, mode: parts } }",
    )
    .unwrap();
    use storm_topology::spec::Guarantee::*;
    for (guarantee, expected) in [
        (AtMostOnce, ["at-most-once", "at-most-once"]),
        (AtLeastOnce, ["at-least-once", "at-least-once"]),
        (ExactlyOnce, ["exactly-once", "exactly-once"]),
    ] {
        spec.guarantee = guarantee;
        assert_eq!(
            sink_guarantees(&spec).iter().map(|it| it.guarantee).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_time_is_read_where_it_is_made() {
    let times = |spout, bolts: &[&str], time: &str| {
        let options = format!("time: {time}, size: 1m, aggregates: {{}}");
        let window = format!("id: w, kind: window, input: m, with: {{ {options} }}");
        let bolts: Vec<_> =
            bolts.iter().chain([&&*window]).map(|it| format!("{{ {it} }}")).collect();
        event_times(&load_timed(spout, &format!("bolts: [{}]", bolts.join(", "))).unwrap())
    };
    let renames = "id: m, kind: map, input: in, with: { set: { t: at } }";
    assert_eq!(times("", &[renames], "t"), ["in.at"]);
    let shifts = "id: m, kind: map, input: in, with: { set: { at: \"at - duration('1h')\" } }";
    assert_eq!(
        times("event_time: { field: at, lateness: 9 }", &[shifts], "at"),
        ["in.at 9000", "m.at 9000"]
    );
    let beside = "id: v, kind: window, input: in, with: { time: at, size: 1m, aggregates: {} }";
    assert_eq!(times("", &[shifts, beside], "at"), ["in.at", "m.at"]);

    let join = "kind: join, input: [in, other], with: { left: in, by: id, time: at, within: 1m }";
    let declared = format!("id: m, {join}, event_time: {{ field: at, lateness: 5m }}");
    assert_eq!(times("", &[&declared], "other_at"), ["in.at", "other.at"]);
    let behind = "id: m, kind: map, input: j, with: { set: { t: \"other_at + duration('1h')\" } }";
    let all = times("", &[&format!("id: j, {join}"), behind], "t");
    assert_eq!(all, ["in.at", "other.at", "m.t from other_at"]);
}

#[test]
fn a_window_corrects_its_rows_only_where_that_does_no_harm() {
    let corrections = |options: &str, bolts: &[&str]| {
        let size = if options.contains("gap") { "" } else { "size: 1m," };
        let with = format!("by: id, time: at, {size} aggregates: {{ n: count }}, {options}");
        let window = format!("id: w, kind: window, input: in, with: {{ {with} }}");
        let bolts: Vec<_> =
            bolts.iter().chain([&&*window]).map(|it| format!("{{ {it} }}")).collect();
        let spec = load_timed("", &format!("bolts: [{}]", bolts.join(", ")))?;
        Ok::<_, String>(format!("{:?}", spec.component("w").unwrap().corrections.unwrap()))
    };
    let upsert = |input: &str, key: &str| {
        let with = format!("url: 'postgres://localhost/x', table: t, key: [{key}]");
        format!("id: sql, kind: sql, input: {input}, with: {{ {with} }}")
    };
    let by_window = upsert("w", "id, window_end");
    let prints = "id: out, kind: stdout, input: w";
    let alert = "id: a, kind: alert, input: w, with: { when: n > 1 }";
    assert_eq!(corrections("", &[&by_window, alert]).unwrap(), "Replace");
    assert_eq!(corrections("", &[&by_window, prints]).unwrap(), "Append");
    assert_eq!(corrections("", &[&upsert("w", "id")]).unwrap(), "Append");
    assert_eq!(corrections("", &[&upsert("w", "id, window_end, n")]).unwrap(), "Append");
    assert_eq!(corrections("emit_every: 1s", &[prints]).unwrap(), "Append");

    assert_eq!(corrections("gap: 1m", &[&upsert("w", "id, window_start")]).unwrap(), "Replace");
    assert_eq!(corrections("gap: 1m", &[&by_window]).unwrap(), "Double");
    let refusal = corrections("gap: 1m, emit_every: 1s", &[&by_window]).unwrap_err();
    assert!(refusal.contains("a session's end moves"), "{refusal}");

    let map = "id: m, kind: map, input: w, with: { set: { minute: window_start } }";
    let filter = "id: m, kind: filter, input: w, with: { when: n < 3 }";
    assert_eq!(corrections("", &[map, &upsert("m", "id, minute")]).unwrap(), "Replace");
    assert_eq!(corrections("", &[filter, &upsert("m", "id, window_end")]).unwrap(), "Append");
    let refusal = corrections("emit_every: 1s", &[filter, &upsert("m", "id, window_end")]);
    assert!(refusal.unwrap_err().contains("drop a newer"));
    let shuffled = format!("{map}, parallelism: 2");
    assert_eq!(corrections("", &[&shuffled, &upsert("m", "id, minute")]).unwrap(), "Replace");

    let count = "id: c, kind: count, input: m, with: { by: id }";
    assert_eq!(corrections("", &[filter, count]).unwrap(), "Double");
    let refusal = corrections("accept_late: 1m", &[filter, count]).unwrap_err();
    assert!(refusal.contains("`c` would count each"), "{refusal}");
}

#[test]
fn a_windows_rows_reach_an_alert_in_order() {
    let grouping = |by: &str, last: &str| {
        let with = format!("by: [{by}], time: at, size: 1m, aggregates: {{ n: count }}");
        let window = format!("id: w, kind: window, input: in, with: {{ {with} }}");
        let map = "id: m, kind: map, input: w, parallelism: 3, with: { set: { twice: n * 2 } }";
        let spec = load_timed("", &format!("bolts: [{{ {window} }}, {{ {map} }}, {{ {last} }}]"));
        format!("{:?}", spec.unwrap().component("m").unwrap().inputs[0].grouping)
    };
    let alert = "id: a, kind: alert, input: m, with: { when: twice > 1 }";
    assert_eq!(grouping("id", alert), r#"Fields(["id"])"#);
    assert_eq!(grouping("", alert), "Global");
    assert!(grouping("id", "id: out, kind: stdout, input: m").contains("Shuffle"));
}

#[test]
fn an_alert_goes_by_time_only_behind_a_window() {
    let alert = "bolts: [{ id: a, kind: alert, input: in, with: { when: id > 1, time: at } }]";
    let refusal = load_timed("", alert).unwrap_err();
    assert!(refusal.contains("no window puts each key's in order"), "{refusal}");
}

#[test]
fn a_running_total_may_be_upserted_or_be_a_table_but_not_be_counted_again() {
    let behind = |bolt: &str| {
        let total =
            "{ id: b, kind: aggregate, input: in, with: { by: a, aggregates: { n: count } } }";
        load(&format!("{total}, {{ id: c, {bolt} }}")).map(|spec| spec.components[1].corrections)
    };
    let upsert = "kind: sql, input: b, with: { url: 'postgres://localhost/d', table: t, key: a }";
    assert_eq!(behind(upsert), Ok(Some(storm_topology::spec::Corrections::Replace)));
    assert!(behind("kind: join, input: [in, b], with: { table: b, by: a }").is_ok());
    let refusal = behind("kind: count, input: b, with: { by: n }").unwrap_err();
    assert!(refusal.contains("would count each of its rows"), "{refusal}");
}

#[test]
fn a_path_must_start_in_a_field_and_is_no_event_time() {
    let with = |rest: &str| load(&format!("{{ id: b, input: in, {rest} }}"));
    assert!(with("kind: alert, with: { when: 'true', by: a.id }").is_ok());
    assert!(with("kind: count, with: { by: c.id }").unwrap_err().contains("unknown field"));
    let timed = "kind: aggregate, with: { time: a.at, aggregates: { n: count } }";
    assert!(with(timed).unwrap_err().contains("unknown field"));
}

#[test]
fn a_shuffle_keeps_the_order_of_every_key_that_a_last_behind_it_goes_by() {
    let grouping = |keys: [&str; 2], time: &str| {
        let last = |(id, by)| {
            let with = format!("{{ by: {by}, {time} aggregates: {{ x: last(a) }} }}");
            format!("{{ id: {id}, kind: aggregate, input: b, with: {with} }}")
        };
        let [one, other] = [("c", keys[0]), ("d", keys[1])].map(last);
        let shared = "{ id: b, kind: filter, input: in, parallelism: 2, with: { when: 'true' } }";
        load(&format!("{shared}, {one}, {other}")).unwrap().components[1].inputs[0].grouping.clone()
    };
    assert_eq!(grouping(["a", "[1, a]"], ""), Grouping::Fields(vec!["a".into()]));
    assert_eq!(grouping(["a", "a.id"], ""), Grouping::Global);
    assert_eq!(grouping(["a", "a"], "time: a,"), Grouping::Shuffle);
}

#[test]
fn a_window_must_allow_for_the_wait_of_a_tuple_for_a_live_tables_row() {
    let behind = |join: &str, window: &str| {
        load(&format!(
            "{{ id: rows, kind: filter, input: in, with: {{ when: 'true' }} }}, \
             {{ id: b, kind: join, input: [in, rows], with: {{ table: rows, by: a, {join} }} }}, \
             {{ id: c, kind: window, input: b, with: {{ time: 1, size: 1m, aggregates: {{}}, {window} }} }}"
        ))
    };
    for (join, window) in
        [("", "lateness: 1h"), ("within: 1m", ""), ("within: 1m", "lateness: 59s")]
    {
        assert!(behind(join, window).unwrap_err().contains("could be late"), "{join} {window}");
    }
    assert_eq!(
        [behind("within: 1m", "lateness: 1m").err(), behind("time: 1", "").err()],
        [None, None]
    );
}
