use serde_json::Value;

use super::*;

/// A topology with `config` as its config, and `with` as the options of its spout.
fn topology(config: &str, with: &str) -> String {
    format!("name: t\nconfig:\n  {config}\nspouts:\n- id: s\n  kind: any\n  with:\n    {with}\n")
}

fn load_with(yaml: &str, properties: &str) -> Result<Loaded, Report> {
    let options = Options { properties: Some("p".into()), ..Options::default() };
    load_files(&[("t.yaml", yaml), ("p", properties)], options)
}

#[track_caller]
fn config(config: &str, properties: &str) -> Value {
    let loaded = load_with(&topology(config, ""), properties);
    json!(loaded.unwrap_or_else(|report| panic!("{report}")).spec.config)
}

#[track_caller]
fn with(with: &str, properties: &str) -> Value {
    let loaded = load_with(&topology("", with), properties);
    let spec = loaded.unwrap_or_else(|report| panic!("{report}")).spec;
    json!(spec.components[0].builtin.as_ref().unwrap().with)
}

/// Asserts that there is one error, and that it holds `expected`.
#[track_caller]
fn refuses(loaded: Result<Loaded, Report>, expected: &str) {
    let report = loaded.unwrap_err();
    assert!(report.iter().count() == 1 && report.to_string().contains(expected), "{report}");
}

const POSITIONS: &str = "\
a: ${ENV-V} # ${gone}
  b: { c: ${ENV-V}, d: [x, x${ENV-V}] }
  e: \"${ENV-V}\"
  f: '${ENV-V}'
  g: |-
    # ${ENV-V}
  k${ENV-V}:
    - ${ENV-V}";

fn fill_every_position(value: &str) -> Result<Value, Report> {
    let environment = Some([("V".into(), value.into())].into());
    let options = Options { environment, ..Options::default() };
    Ok(json!(load_files(&[("t.yaml", &topology(POSITIONS, ""))], options)?.spec.config))
}

fn as_typed(v: &str) -> Value {
    json!({
        "a": v, "b": { "c": v, "d": ["x", format!("x{v}")] }, "e": v, "f": v,
        "g": format!("# {v}"), format!("k{v}"): [v],
    })
}

#[test]
fn a_value_goes_in_as_typed_wherever_its_placeholder_stands() {
    let values = [
        "tiger #42",
        "&abc123",
        "k1:9092,k2:9092",
        r"C:\temp\new",
        "*star",
        "!bang",
        "a: b",
        "- a",
        "it's",
        "say \"hi\"",
        "two\nlines",
        " padded ",
        "|",
        "007",
        "[::1]:9092",
        "{abc}",
        "a}",
        "[a] #[b]",
        "${ENV-V}",
        "%",
        "@",
        "",
    ];
    for value in values {
        assert_eq!(fill_every_position(value).unwrap(), as_typed(value), "{value}");
    }
}

#[test]
fn a_placeholder_stands_for_a_number_a_boolean_a_list_or_a_map() {
    let properties = "n=7 \nf=0.5\nb=True\nl=[p, 2]\nm={a: [1]}\nhosts=h1:1, h2:2\nnone=\nyes=yes";
    let keys = "{ a: [${n}, ${f}, ${b}, '${n}'], l: ${l}, m: ${m}, h: [${hosts}], i: ${l[1]}, \
                topology.debug: ${yes}, topology.tasks: ${none}, k: 100${n} }";
    let expected = json!({
        "a": [7, 0.5, true, "7 "], "l": ["p", 2], "m": { "a": [1] }, "h": ["h1:1", "h2:2"], "i": 2,
        "topology.debug": true, "topology.tasks": null, "k": 1007,
    });
    assert_eq!(config(keys, properties), expected);
    let loaded = load_with(&BASE.replace("m: 3", "m: ${n}"), properties).unwrap();
    assert_eq!(loaded.spec.components[1].parallelism, 7);
}

#[test]
fn a_value_that_yaml_would_respell_is_text_in_an_option_and_needs_quotes_in_config() {
    for value in ["1.10", "0x1F", "1e3", "1_000", "+1", "no", "NO", "on", "~", "null"] {
        let properties = format!("v={value}");
        assert_eq!(with("a: ${v}", &properties)["a"], value);
        assert_eq!(config("a: '${v}'", &properties)["a"], value);
        let environment = config("topology.environment: { A: ${v} }", &properties);
        assert_eq!(environment["topology.environment"]["A"], value);
        refuses(load_with(&topology("a: ${v}", ""), &properties), "put quotes around");
    }
}

#[test]
fn a_value_that_may_be_yaml_or_text_is_refused() {
    refuses(load_with(&topology("a: ${v}", ""), "v=\"x\""), "has quotes around it");
    refuses(load_with(&topology("a: [x, ${v}]", ""), "v=a,b"), "one item or several");
    refuses(load_with(&topology("{ a: 1, ${v}: 2 }", ""), "v=a"), "duplicate key `a`");
}

#[test]
fn an_unfilled_placeholder_is_refused() {
    let options = [
        "when: region == \"${region}\"",
        "path: ${HOME}/out.jsonl",
        "{ a: [${x}] }",
        "${x}: 1",
        "a: |\n      # ${x}",
        "env: { PATH: '${PATH}:/bin' }",
        "a: ${l[2]}",
        "a: ${x:-default}",
        "a: ${}",
        "command: [sh, -c, 'echo ${ENV-HOME}']",
    ];
    for option in options {
        let yaml = topology("", option);
        refuses(load_with(&yaml, "regoin=eu\nl=[a]"), "was not filled in");
        refuses(load_files(&[("t.yaml", &yaml)], Options::default()), "was not filled in");
        refuses(post(&yaml), "submit -f");
    }
    refuses(load_with(&topology("", options[0]), "regoin=eu"), "has `regoin`");
    refuses(post(BASE.replace("m: 3", "m: ${n}")), "topology.yaml:9:18");
    refuses(post(topology("a: ${x", "")), "no closing");
    refuses(post(topology("${secret:K}: 1", "")), "is in a key");
}

#[test]
fn a_command_keeps_the_placeholders_of_its_shell() {
    let script = "echo ${HOME} ${1:-${USER}} ${#A} ${v}";
    let filled = with(&format!("command: [sh, -c, '{script}']"), "v=x");
    assert_eq!(filled["command"][2], script.replace("${v}", "x"));
    assert_eq!(spec(format!("{BASE}setup: {script}")).setup[2], script);
    let flux = spec(FLUX.replace("spout.js", "${HOME}/spout.js"));
    assert_eq!(flux.components[0].builtin.as_ref().unwrap().with["command"][1], "${HOME}/spout.js");
}

#[test]
fn a_value_that_nothing_reads_may_stay_unfilled() {
    let yaml = topology("{ a: ${a}, topology.worker.childopts: '-D${x}' }", "");
    let options = Options {
        name: Some("n".into()),
        overrides: [("a".into(), json!(1))].into(),
        ..Options::default()
    };
    let yaml = yaml.replace("name: t", "name: ${name}");
    let spec = load_files(&[("t.yaml", &yaml)], options).unwrap().spec;
    assert_eq!(json!([spec.name, spec.config["a"]]), json!(["n", 1]));
}

#[test]
fn a_dollar_sign_has_a_placeholder_and_a_secret_needs_no_quotes() {
    let keys = "{ a: '${$}{v}', b: $${v}, c: ${secret:K}, d: ${pw} }";
    let expected = json!({ "a": "${v}", "b": "$5", "c": "${secret:K}", "d": "${secret:PW}" });
    assert_eq!(config(keys, "v=5\npw=${secret:PW}"), expected);
    assert_eq!(spec(topology("a: ${$}{v}", "")).config["a"], "${v}");
    refuses(post(topology("a: ${$}{secret:K}", "")), "always names a secret");
}

#[test]
fn an_expression_does_not_misread_a_value() {
    for properties in [r"v=C:\temp", "v=a\" || \"b"] {
        refuses(load_with(&topology("", "when: a == \"${v}\""), properties), "would misread");
        let expected = format!("a == r'''{}'''", &properties[2..]);
        assert_eq!(with("when: a == r'''${v}'''", properties)["when"], expected);
    }
    refuses(load_with(&topology("", "when: a == \"${v}\""), "v=eu "), "ends in white space");
    assert_eq!(with("when: a == '' || b == ${v}", "v=\"x\"")["when"], "a == '' || b == \"x\"");
}

#[test]
fn a_properties_file_is_read_as_its_author_meant_it() {
    let cases = [
        (r"C:\temp\new", r"C:\temp\new"),
        (r"C:\\temp\\new", r"C:\temp\new"),
        (r"C\:\\temp", r"C:\temp"),
        (r"C:\temp\", r"C:\temp\"),
        (r"..\new", r"..\new"),
        (r"\\\\server\\share", r"\\server\share"),
        (r"^\d+\.\t$", r"^\d+\.\t$"),
        (r"a\tb\u00e9", "a\tbé"),
        ("a \t", "a"),
        (r"a\ ", "a "),
        ("a${b}c", "a${b}c"),
    ];
    for (typed, meant) in cases {
        let properties = format!("\u{feff}v = {typed}\r\nnext=1\r\nunused=\\.");
        assert_eq!(
            config("a: [{ b: ${v} }, ${next}]", &properties)["a"],
            json!([{ "b": meant }, 1])
        );
    }
    for ambiguous in [r"v=a\.b", r"v=(?<x>\\w+)\s*", r"v=\\server\share"] {
        refuses(load_with(&topology("a: ${v}", ""), ambiguous), "Java would drop");
    }
    refuses(load_with(&topology("a: ${v}", ""), "v=${base}/x\nbase=/d"), "holds `${base}`");
}

#[test]
fn a_setting_from_a_flag_is_filled_in_or_refused() {
    let load = |setting: &str| {
        let overrides = [config::parse_override(setting).unwrap()].into();
        let options = Options { overrides, properties: Some("p".into()), ..Options::default() };
        load_files(&[("t.yaml", BASE), ("p", "v=x")], options)
    };
    assert_eq!(load("a=[\"${v}\", 1.5]").unwrap().spec.config["a"], json!(["x", 1.5]));
    assert_eq!(load("topology.workers=1.0").unwrap().spec.config[config::WORKERS], 1);
    refuses(load("a=${w}"), "in the setting of `a`");
    for setting in ["a=1.10", "a=1e3", "a=123456789012345678901234"] {
        assert!(config::parse_override(setting).unwrap_err().contains("double quotes"));
    }
}

#[test]
fn storm_yaml_has_no_placeholders_in_the_keys_that_count() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), "worker.profiler.command: ${a}\nstorm.local.dir: ${HOME}/d\nmine: ${b}")
        .unwrap();
    let report = load_storm_yaml(file.path()).unwrap_err().without_notes();
    assert_eq!(Vec::from_iter(report.iter().map(|found| found.line)), [Some(2), Some(3)]);
}

#[test]
fn what_placeholders_add_is_bounded() {
    let uses = format!("a: [{}]", "${v}, ".repeat(2000));
    refuses(load_with(&topology(&uses, ""), &format!("v={}", "x".repeat(1000))), "limit of 1 MiB");
    let aliases = format!("v=[&a [{}], &b [{}]]", "1,".repeat(30), "*a,".repeat(30));
    refuses(load_with(&topology(&uses, ""), &aliases), "limit of 1 MiB");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_goes_in_as_typed(value in r##"[-:,&*!|>#$~ \n\\aé][-\[\]{}:,&*!|>'"#$~ \n\t\\aé]{1,8}"##) {
        prop_assert_eq!(fill_every_position(&value).unwrap(), as_typed(&value));
    }
}
