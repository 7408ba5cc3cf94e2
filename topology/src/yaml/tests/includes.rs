use super::*;

fn including(text: &str, includes: &str) -> String {
    format!("{text}\nincludes: [{includes}]")
}

#[test]
fn an_included_file_includes_others_from_its_own_folder() {
    let main = including(BASE, "{ file: parts/a.yaml }, { file: parts/sink.yaml }");
    let sink = "bolts: [{ id: sink, kind: any }]\nstreams: [{ from: in, to: sink, grouping: all }]";
    let files = [
        ("t.yaml", &*main),
        ("parts/a.yaml", "includes: [{ file: sink.yaml }, { file: top.yaml }]"),
        ("parts/sink.yaml", sink),
        ("sink.yaml", "bolts: [{ id: other, kind: any, input: in }]"),
        ("top.yaml", "bolts: [{ id: top, kind: any, input: in }]"),
    ];
    let spec = load_files(&files, Options::default()).unwrap().spec;
    let ids = Vec::from_iter(spec.components.iter().map(|component| &*component.id));
    assert_eq!(ids, ["in", "out", "sink", "top"]);
}

#[test]
fn a_file_and_its_includes_override_as_one() {
    let cases = [
        (false, false, ["t", "a", "b"]),
        (false, true, ["t", "b", "b"]),
        (true, false, ["a", "a", "b"]),
        (true, true, ["b", "b", "b"]),
    ];
    for (outer, inner, expected) in cases {
        let file = |name: &str, keys: &[&str]| {
            let config = keys.iter().map(|key| format!("{key}: {name},")).collect::<String>();
            let spouts = keys.iter().map(|key| format!("{{ id: {key}, kind: {name} }},"));
            format!("name: n\nconfig: {{ {config} }}\nspouts: [{}]", spouts.collect::<String>())
        };
        let t = including(&file("t", &["x"]), &format!("{{ file: a.yaml, override: {outer} }}"));
        let a =
            including(&file("a", &["x", "y"]), &format!("{{ file: b.yaml, override: {inner} }}"));
        let b = file("b", &["x", "y", "z"]);
        let files = [("t.yaml", &*t), ("a.yaml", &a), ("b.yaml", &b)];
        let spec = load_files(&files, Options::default()).unwrap().spec;
        assert_eq!(Vec::from_iter(spec.config.values()), expected);
        let kinds = spec.components.iter().map(|it| &*it.builtin.as_ref().unwrap().kind);
        assert_eq!(Vec::from_iter(kinds), expected);
    }
}

#[test]
fn a_cycle_of_includes_is_refused() {
    let main = including(BASE, "{ file: d/a.yaml }");
    let files = [("t.yaml", &*main), ("d/a.yaml", "includes: [{ file: ../t.yaml }]")];
    let report = load_files(&files, Options::default()).unwrap_err().to_string();
    assert!(report.contains("form a cycle") && report.contains("a.yaml:1:"), "{report}");
}

#[test]
fn includes_are_counted_at_all_depths() {
    let load_chain = |length: usize| {
        let link = |at: usize| {
            let own = if at == 0 { BASE.into() } else { format!("config: {{ k{at}: 1 }}") };
            let next = if at < length { format!("{{ file: {}.yaml }}", at + 1) } else { "".into() };
            (format!("{at}.yaml"), including(&own, &next))
        };
        let files = Vec::from_iter((0..=length).map(link));
        let files = Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text)));
        load_files(&files, Options::default())
    };
    assert_eq!(load_chain(32).unwrap().spec.config["k32"], 1);
    assert!(load_chain(33).unwrap_err().to_string().contains("too many includes"));
}

#[test]
fn a_resource_is_found_in_the_folder_that_the_flag_or_the_file_names() {
    let main = including(BASE, "{ file: /more.yaml, resource: true }");
    let named = format!("{main}\nresources: named");
    for (text, flag, expected) in
        [(&main, None, "resources"), (&named, None, "named"), (&named, Some("flag"), "flag")]
    {
        let files = [
            ("t.yaml", &**text),
            ("resources/more.yaml", "config: { from: resources }"),
            ("named/more.yaml", "config: { from: named }"),
            ("flag/more.yaml", "config: { from: flag }"),
        ];
        let options = Options { resources: flag.map(PathBuf::from), ..Options::default() };
        assert_eq!(load_files(&files, options).unwrap().spec.config["from"], expected);
    }
}

#[test]
fn a_missing_include_hides_no_other_error_and_causes_none() {
    let main = "\
includes: [{ file: gone.yaml }, { file: there.yaml }]
bolts:
  - { id: a, kind: any, input: elsewhere, paralelism: 2 }
  - { id: b, kind: any }
streams: [{ from: a, to: elsewhere, grouping: all }]";
    let files = [("t.yaml", main), ("there.yaml", "config: { topology.workers: 0 }")];
    let report = load_files(&files, Options::default()).unwrap_err();
    let causes = Vec::from_iter(report.iter().map(|found| &found.cause));
    assert_eq!(causes.len(), 3, "{report}");
    for (cause, word) in causes.iter().zip(["gone.yaml", "paralelism", "topology.workers"]) {
        assert!(cause.contains(word), "{report}");
    }
}
