mod classes;
mod includes;
mod literals;
mod placeholders;

use std::fs;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::spec::Grouping;

/// Accepts any kind, so that these tests are about the file alone.
struct AnyKind;

impl Catalog for AnyKind {
    fn complete(&self, _: &mut ComponentSpec, _: &Path) -> Result<(), Problem> {
        Ok(())
    }

    fn check_needs(&self, _: &TopologySpec, _: Option<&FilePath>) -> Problems {
        Problems::default()
    }
}

const BASE: &str = "\
name: t
config:
  topology.workers: 2
spouts:
  - { id: in, kind: any, outputs: [é, b] }
bolts:
  - id: out
    kind: any
    parallelism: 3
streams:
  - { from: in, to: out, grouping: { type: FIELDS, args: [é] } }
";

fn post(bytes: impl AsRef<[u8]>) -> Result<Loaded, Report> {
    load_posted(bytes.as_ref(), &Options::default(), &AnyKind)
}

#[track_caller]
fn spec(bytes: impl AsRef<[u8]>) -> TopologySpec {
    post(bytes).unwrap_or_else(|report| panic!("{report}")).spec
}

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, line: usize, expected: &str) {
    let report = post(bytes).unwrap_err();
    let found = |d: &Diagnostic| d.line.unwrap_or(0) == line && d.to_string().contains(expected);
    assert!(report.iter().any(found), "{report}");
}

/// Writes the files, and loads the first.
fn load_files(files: &[(&str, &str)], mut options: Options) -> Result<Loaded, Report> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    options.properties = options.properties.map(|name| folder.path().join(name));
    options.resources = options.resources.map(|name| folder.path().join(name));
    load_file(&folder.path().join(files[0].0), &options, &AnyKind)
}

#[test]
fn an_error_shows_its_file_line_cause_and_suggestion() {
    let expected = "\
error: unknown key `paralelism` in bolt `out`
 --> topology.yaml:9:5
9 |     paralelism: 3
  |     ^^^^^^^^^^
  = help: did you mean `parallelism`?";
    assert_eq!(post(BASE.replace("parallelism", "paralelism")).unwrap_err().to_string(), expected);
}

#[test]
fn every_fault_is_reported_at_once() {
    let text = BASE.replace("s: 2", "s: two").replace("m: 3", "m: []").replace("[é] }", "[c] }");
    let lines: Vec<_> = post(text).unwrap_err().iter().map(|found| found.line).collect();
    assert_eq!(lines, [Some(3), Some(9), Some(11)]);
}

#[test]
fn a_file_loads_alike_however_it_was_saved() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{BASE}").encode_utf16().flat_map(bytes).collect()
    };
    let texts = [
        format!("\u{feff}{BASE}"),
        format!("---\n{BASE}...\n---\n"),
        BASE.replace('\n', "\r\n"),
        BASE.replace('\n', "\r"),
        BASE.replace(": 3", ": \"3\"").replace(": 2", ": '2'"),
        BASE.replace(": 3", ": 3.0").replace(": 2", ": 2.0"),
        BASE.replace("FIELDS", "fields").replace("[é] }", "é }"),
        BASE.replace("kind: any\n", "<<: { kind: any, parallelism: 9 }\n    with:\n"),
    ];
    let utf16 = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(utf16) {
        assert_eq!(spec(bytes), spec(BASE));
    }
}

#[test]
fn a_file_that_cannot_be_read_gets_the_cause() {
    refused(BASE.chars().map(|c| c as u8).collect::<Vec<_>>(), 5, "not valid UTF-8");
    refused(BASE.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), 1, "no BOM");
    refused(BASE.replace("    kind", "\tkind"), 8, "not tabs");
    refused(BASE.replace("    kind", "    id"), 8, "duplicate key `id`");
    refused(format!("{BASE}---\n{BASE}"), 13, "second YAML document");
    refused(BASE.replace("name: ", "name:\u{a0}"), 2, "no-break space");
    refused(format!("```yaml\n{BASE}```"), 1, "Markdown");
    refused("# nothing\n", 1, "empty");
    refused(format!("{BASE}guarantee: exactly-once"), 5, "can rewind");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    refused("#".repeat(MAX_FILE_BYTES + 1), 0, "limit of 1 MiB");
    refused("[".repeat(100_000), 1, "limit of 32");
    refused("- ".repeat(100_000), 1, "limit of 32");
    refused(format!("[&a x{}]", ", *a".repeat(1001)), 1, "1000 aliases");
    refused(format!("[&a {}{}]", "x".repeat(500_000), ", *a".repeat(9)), 1, "limit of 1 MiB");
    refused("&a [*a]", 1, "what contains it");
    let nested = |copies| -> String {
        (1..60).map(|n| format!(", &a{n} [{}]", format!("*a{}, ", n - 1).repeat(copies))).collect()
    };
    refused(format!("[&a0 x{}]", nested(9)), 1, "100000 values");
    refused(format!("[&a0 x{}]", nested(1)), 1, "limit of 32");
}

#[test]
fn config_is_typed_as_storm_types_it_and_options_lose_nothing() {
    let values = "{ v: [yes, 1_000, 1.10, 007, '5', 5, 1.2.3] }";
    let text = BASE.replace("parallelism: 3", &format!("config: {values}\n    with: {values}"));
    let bolt = spec(text).components.remove(1);
    assert_eq!(bolt.config["v"], json!([true, 1000, 1.1, "007", "5", 5, "1.2.3"]));
    assert_eq!(
        bolt.builtin.unwrap().with["v"],
        json!(["yes", "1_000", "1.10", "007", "5", 5, "1.2.3"])
    );
}

#[test]
fn a_posted_file_cannot_reach_the_files_of_the_node() {
    refused(format!("{BASE}includes: [{{ file: other.yaml }}]"), 12, "only this one was posted");
    refused(format!("{BASE}resources: ."), 12, "only this one was posted");
}

const FLUX: &str = r#"
name: flux
spouts:
  - id: sentences
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs: [[node, spout.js], [text]]
    configMethods:
      - { name: setNamedStream, args: [odd, [a, b]] }
      - { name: addComponentConfig, args: [kept, [1]] }
      - { name: addComponentConfig, args: [replaced, 1] }
      - { name: setEnv, args: [{ A: b }] }
    config: { replaced: 2 }
    numTasks: 4
    cpuLoad: 20
bolts:
  - { id: count, className: org.apache.storm.testing.TestWordCounter }
streams:
  - name: unused
    from: sentences
    to: count
    grouping:
      type: CUSTOM
      streamId: odd
      customClass: { className: org.apache.storm.grouping.PartialKeyGrouping }
"#;

#[test]
fn flux_classes_become_built_ins() {
    let [spout, bolt] = &spec(FLUX).components[..] else { panic!("expected two components") };
    let with = json!({ "command": ["node", "spout.js"], "env": { "A": "b" } });
    assert_eq!(json!(spout.builtin), json!({ "kind": "shell", "with": with }));
    assert_eq!(json!(spout.outputs), json!({ "default": ["text"], "odd": ["a", "b"] }));
    assert_eq!(json!(spout.config), json!({ "kept": [1], "replaced": 2 }));
    assert_eq!(spout.tasks, Some(4));
    assert_eq!(bolt.builtin.as_ref().unwrap().kind, "running-count");
    assert_eq!(bolt.inputs[0].grouping, Grouping::PartialKey(vec![]));
}

#[test]
fn any_other_java_class_is_refused_by_name_and_once() {
    let text = FLUX.replace("org.apache.storm.flux.wrappers.spouts.FluxShellSpout", "com.a.Spout");
    refused(&text, 5, "Java class `com.a.Spout` cannot run");
    assert_eq!(post(text).unwrap_err().without_notes().iter().count(), 1);
    refused(FLUX.replace("PartialKeyGrouping", "Mine"), 24, "grouping.Mine` cannot run");
    refused(FLUX.replace("setEnv", "setEnvs"), 11, "did you mean `setEnv`?");
    refused(format!("{FLUX}components: [{{ id: a, className: a.B }}]"), 25, "`a.B` cannot run");
}

#[test]
fn an_include_fills_gaps_and_replaces_only_with_override() {
    let other = BASE
        .replace("name: t", "name: u")
        .replace("s: 2", "s: 1\n  more: 1")
        .replace("m: 3", "m: 5");
    for (overrides, expected) in [(false, ("t", 2, 3)), (true, ("u", 1, 5))] {
        let main =
            format!("{BASE}includes: [{{ file: /o.yaml, resource: true, override: {overrides} }}]");
        let files = [("t.yaml", &*main), ("resources/o.yaml", &other)];
        let spec = load_files(&files, Options::default()).unwrap().spec;
        let workers = spec.config[config::WORKERS].as_i64().unwrap();
        assert_eq!((&*spec.name, workers, spec.components[1].parallelism), expected);
        assert_eq!(spec.config["more"], 1);
    }
}

#[test]
fn a_fault_in_an_included_file_is_placed_there() {
    let files =
        [("t.yaml", "includes: [{ file: o.yaml }]"), ("o.yaml", &BASE.replace("m: 3", "m: 0"))];
    let report = load_files(&files, Options::default()).unwrap_err();
    assert!(report.to_string().contains("o.yaml:9:18"), "{report}");
}

#[test]
fn placeholders_are_filled_in_but_never_a_secret() {
    let keys = "a: '${x}-${l[1]}-${ENV-E}-${secret:K}'\n  b: ${l}\n  c: '${long key}'";
    let properties =
        "# a comment\nx = caf\\u00e9\r\nl: [p, \"q\"]\nsecret\\:K=no\nlong\\ key a\\\n  b";
    let options = Options {
        properties: Some("p".into()),
        environment: Some([("E".into(), "${x}".into())].into()),
        ..Options::default()
    };
    let files = [("t.yaml", &*BASE.replace("topology.workers: 2", keys)), ("p", properties)];
    let loaded = load_files(&files, options).unwrap();
    let expected = json!({ "a": "café-q-${x}-${secret:K}", "b": ["p", "q"], "c": "ab" });
    assert_eq!(json!(loaded.spec.config), expected);
    assert!(loaded.report.is_empty(), "{}", loaded.report);
}

#[test]
fn an_ignored_key_is_a_warning_if_the_topology_may_depend_on_it() {
    for (key, severity) in [
        ("topology.blobstore.map", Severity::Warning),
        ("topology.auto.task.hooks", Severity::Warning),
        ("topology.users", Severity::Warning),
        ("topology.state.provider", Severity::Note),
        ("topology.batch.flush.interval.millis", Severity::Note),
    ] {
        let report = post(BASE.replace("topology.workers", key)).unwrap().report;
        assert_eq!(Vec::from_iter(report.iter().map(|it| it.severity)), [severity], "{key}");
    }
}

#[test]
fn a_guarantee_in_the_config_is_refused() {
    for key in ["guarantee", "topology.guarantee"] {
        let text = BASE.replace("topology.workers: 2", &format!("{key}: exactly-once"));
        refused(text, 3, "at the top level");
    }
}

#[test]
fn config_has_storms_precedence() {
    let layer =
        |keys: &str, value: &str| keys.chars().map(|key| (key.into(), json!(value))).collect();
    let options = Options {
        defaults: layer("abcd", "storm.yaml"),
        overrides: layer("cd", "-c"),
        ..Options::default()
    };
    let text = BASE
        .replace("topology.workers: 2", "{ b: file, c: file, d: file }")
        .replace("parallelism: 3", "config: { d: own }");
    let spec = load_files(&[("t.yaml", &text)], options).unwrap().spec;
    let expected = json!({ "a": "storm.yaml", "b": "file", "c": "-c", "d": "own" });
    assert_eq!(json!(spec.config_of(&spec.components[1])), expected);
}

#[test]
fn storm_yaml_gives_node_settings_and_says_what_it_ignores() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |text: &str| {
        fs::write(file.path(), text).unwrap();
        load_storm_yaml(file.path())
    };
    let text = "ui.port: '81'\nsupervisor.slots.ports: [6701, 6700]\nnimbus.seed: [a]\nnimbus.childopts: x";
    let read = load(text).unwrap();
    assert_eq!((read.ui_port, read.slots_ports), (Some(81), Some(vec![6700, 6701])));
    let found: Vec<_> = read.report.iter().map(|found| (found.severity, found.line)).collect();
    assert_eq!(found, [(Severity::Warning, Some(3)), (Severity::Note, Some(4))]);
    assert!(load("# all commented out\n").unwrap().config.is_empty());
    for bad in ["ui.port: 70000", "topology.workers: many", "ui.port:8080", "nimbus.seeds: {a: b}"]
    {
        assert!(load(bad).unwrap_err().to_string().contains(":1:"), "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_file_loads_or_gets_an_error_with_a_line(
        base in prop::sample::select(&[BASE, FLUX][..]),
        edits in prop::collection::vec((0..900usize, 0..6usize, r##"[-\[\]{}:,&*!|>'"#$~ \n\ta9é]{0,2}"##), 1..4),
    ) {
        let mut text: Vec<char> = base.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at % text.len();
            text.splice(at..text.len().min(at + removed), inserted.chars());
        }
        if let Err(report) = post(String::from_iter(text)) {
            prop_assert!(report.has_errors() && report.iter().all(|found| found.line.is_some()), "{report}");
        }
    }
}
