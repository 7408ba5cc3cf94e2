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

fn kind<K: Kind>(bolt: &str) -> K {
    let spec = load(&format!("{{ id: b, input: in, {bolt} }}")).unwrap();
    let kind: Box<dyn std::any::Any> = kinds(&spec).last().unwrap().1;
    *kind.downcast().unwrap()
}

#[test]
fn the_manuals_example_loads() {
    let manual = include_str!("../../docs/topology-files.md");
    let example = manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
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
    let cycle = "{ id: b, input: [in, c], kind: filter, with: { when: a } },
                 { id: c, input: b, kind: filter, with: { when: a } }";
    assert!(load(cycle).unwrap_err().contains("cycle"));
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
