use serde_json::Value;

use super::*;

/// [`BASE`] with `option` on line 10.
fn with_option(option: &str) -> String {
    BASE.replace("parallelism: 3", &format!("with:\n      {option}"))
}

#[track_caller]
fn option(text: &str) -> Value {
    spec(with_option(text)).components.remove(1).builtin.unwrap().with["a"].take()
}

#[test]
fn an_option_keeps_its_spelling() {
    let words = ["007", "1.10", "0x1F", "0o7", "1e3", "no", "Off", "~", "null", ".inf", "12:30"];
    assert_eq!(option(&format!("a: [{}]", words.join(", "))), json!(words));
    for word in words {
        assert_eq!(
            option(&format!("a: {{ b: {word}, {word}: c }}")),
            json!({ "b": word, word: "c" })
        );
    }
    assert_eq!(option("a: null"), Value::Null);
    assert_eq!(option("a:"), Value::Null);
    refused(with_option("a: ~"), 10, "may be a text or no value");
}

#[test]
fn a_comma_cannot_cut_a_value_between_braces() {
    for cut in ["{ a: k1:9092,k2:9092 }", "{ a: max(x, y) }", "{ a: 1,000, b: c }", "a: {seller}"] {
        refused(with_option(cut), 10, "a key with no value");
    }
    refused(BASE.replace("topology.workers: 2", "{ a: x,y }"), 3, "a key with no value");
    assert_eq!(option("a: { b: , 'c' : }"), json!({ "b": null, "c": null }));
}

#[test]
fn a_comment_cannot_cut_an_option() {
    let cuts = ["tiger #42", "#ff0000", "#", r"(\w+) #(\d+)", "tag == 'a # b'", "x #general"];
    for cut in cuts {
        refused(with_option(&format!("a: {cut}")), 10, "may cut the value short");
    }
    refused(format!("{BASE}setup: echo 'a # b' > f"), 12, "may cut the value short");
    for whole in ["x # it's so", "x #as before", "'x' #42", "x ## so", "x\n      #42"] {
        assert_eq!(option(&format!("a: {whole}")), "x");
    }
    assert_eq!(option("a: 5 #42"), 5);
    assert_eq!(spec(BASE.replace("s: 2", "s: 2\n  host: a #10.0.0.1")).config["host"], "a");
}

#[test]
fn a_symbol_is_not_taken_for_syntax_in_silence() {
    refused(with_option("a: &abc123"), 10, "an anchor names no value");
    refused(with_option("a: !ok"), 10, "unknown YAML tag");
    refused(with_option("a: ! ok"), 10, "unknown YAML tag");
    refused(with_option(r#"a: "\bword\b""#), 10, "backspace");
    for symbol in ["|", ">"] {
        refused(with_option(&format!("a: {symbol}")), 10, "none follows");
        refused(with_option(&format!("a: {symbol}\n\n      b: c")), 10, "none follows");
    }
}
