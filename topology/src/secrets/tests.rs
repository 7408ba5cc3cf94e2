use serde_json::json;

use super::*;
use crate::spec::{Builtin, ComponentSpec, Role};

fn secrets(files: &[(&str, &str)]) -> (Secrets, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let variable = |name: &str| {
        ["STORM_SECRET_A", "A", "B", "C"].contains(&name).then(|| format!("${name}").into())
    };
    (Secrets { variable, ..Secrets::new(Some(folder.path().into())) }, folder)
}

fn spec(config: Value, with: Value) -> TopologySpec {
    let mut component = ComponentSpec::new("db", Role::Bolt);
    component.builtin =
        Some(Builtin { kind: "any".into(), with: with.as_object().unwrap().clone() });
    let config = serde_json::from_value(config).unwrap();
    TopologySpec { config, components: vec![component], ..TopologySpec::default() }
}

fn redactor(values: &[&str]) -> Redactor {
    let mut redactor = Redactor::new();
    values.iter().for_each(|value| redactor.add(value));
    redactor
}

#[test]
fn the_most_particular_source_wins_and_a_value_is_taken_as_it_is() {
    let (mut secrets, _folder) = secrets(&[("A", "a"), ("B", "\u{feff} ${secret:C}\r\n")]);
    let mut filled =
        spec(json!({ "k": ["${secret:A}/${secret:B}"] }), json!({ "m": { "k": "${secret:C}!" } }));
    secrets.fill(&mut filled, &|_| true).unwrap();
    assert_eq!(
        filled,
        spec(json!({ "k": ["$STORM_SECRET_A/ ${secret:C}"] }), json!({ "m": { "k": "$C!" } }))
    );
}

#[test]
fn a_missing_secret_matters_only_where_its_component_runs() {
    let (mut secrets, _folder) = secrets(&[]);
    let mut spec = spec(json!({}), json!({ "k": "${secret:GONE}" }));
    assert_eq!(secrets.fill(&mut spec, &|_| false), Ok(()));
    let why = secrets.fill(&mut spec, &|_| true).unwrap_err();
    assert!(why.contains("db") && why.contains("GONE") && why.contains("is not set"), "{why}");
}

#[test]
fn a_stored_command_gets_no_secret() {
    let mut stored = spec(json!({}), json!({ "command": ["tool", "${secret:A}"] }));
    let why = secrets(&[]).0.fill(&mut stored, &|_| true).unwrap_err();
    assert!(why.contains("command line") && why.contains("`env`"), "{why}");
}

#[test]
fn an_argument_shows_a_value_unless_that_is_part_of_a_longer_name() {
    let redactor = redactor(&["tiger"]);
    for argument in ["tiger", "--pw=tiger", "db://app:tiger@host", "tool 'tiger'"] {
        assert!(redactor.is_in_argument(argument), "{argument}");
    }
    for argument in ["tiger.py", "/opt/tiger", "tigers"] {
        assert!(!redactor.is_in_argument(argument), "{argument}");
    }
}

#[test]
fn a_name_reaches_nothing_outside_the_folder() {
    for name in ["../x}", "/x}", "a/b}", "..}", ".x}", "}", "STORM_TOKEN_FILE}", "a\0}", "A"] {
        let mut spec = spec(json!({ "k": format!("${{secret:{name}") }), json!({}));
        let mut problems = Problems::default();
        check(&spec, &mut problems);
        assert!(problems.has_errors(), "{name}");
        let why = secrets(&[]).0.fill(&mut spec, &|_| true).unwrap_err();
        assert!(why.contains("cannot name") || why.contains("no closing"), "{why}");
    }
}

#[test]
fn a_value_is_redacted_when_quoted_cut_short_or_overlapping_another() {
    let long = "0123456789abcdefghijklmnopqrstuvwxyz";
    let redactor = redactor(&["p\"ä ss", long, "xyz-42", "{\n  first-line\n}", ""]);
    for (text, left) in [
        ("a p\"ä ss b", "a *** b"),
        (r#""p\"ä ss" "p\"\u00e4 ss" p%22%C3%A4%20ss"#, r#""***" "***" ***"#),
        (&format!("{}...", &long[..20]), "***..."),
        (&format!("<{long}-42>"), "<***>"),
        ("{ first-line }", "{ *** }"),
    ] {
        assert_eq!(redactor.redact(text), left);
    }
}

#[test]
fn a_value_is_redacted_wherever_a_long_line_is_cut_into_pieces() {
    let value = "0123456789abcdefghij";
    for before in [0, 3, 17, 20, 25] {
        let filler = "x".repeat((1 << 20) - before);
        let mut out = Vec::new();
        redactor(&[value]).copy(format!("{filler}{value}.\nend {value}").as_bytes(), &mut out);
        assert!(out == format!("{filler}***.\nend ***").as_bytes(), "{before}");
    }
}
