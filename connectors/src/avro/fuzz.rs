//! The fuzz target for Avro. An input is a schema, a reader's schema and a datum, with a NUL
//! between them.

use storm_runtime::Value;

use super::{Fit, Plan, Row, Schema, Wanted, decode, encode};

/// A record with a field of each type, which holds itself.
pub const EVERY_TYPE: &str = r#"{"type": "record", "name": "All", "namespace": "test", "fields": [
    {"name": "a", "type": "long"},
    {"name": "flag", "type": "boolean", "default": true},
    {"name": "small", "type": "int", "default": -1},
    {"name": "single", "type": "float", "default": 0.5},
    {"name": "double", "type": "double", "default": 0.1},
    {"name": "raw", "type": "bytes", "default": "\u00ff"},
    {"name": "text", "type": "string", "default": "é"},
    {"name": "pair", "type": {"type": "fixed", "name": "Pair", "size": 2}, "default": "ab"},
    {"name": "suit", "type": {"type": "enum", "name": "Suit", "symbols": ["X", "Y"]}, "default": "Y"},
    {"name": "list", "type": {"type": "array", "items": "Suit"}, "default": ["Y", "X"]},
    {"name": "map", "type": {"type": "map", "values": ["test.Pair", "int"]}, "default": {"k": 1}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}, "default": -1},
    {"name": "time", "type": {"type": "int", "logicalType": "time-millis"}, "default": 3723004},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-nanos"}, "default": 1000},
    {"name": "local", "type": {"type": "long", "logicalType": "local-timestamp-micros"}, "default": -1},
    {"name": "price", "default": "\u00fb\u001e",
     "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
    {"name": "wide", "default": "\u00010000000000000000", "type": {"type": "fixed", "name": "Wide",
     "size": 17, "logicalType": "decimal", "precision": 40, "scale": 39}},
    {"name": "big", "type": {"type": "bytes", "logicalType": "big-decimal"}, "default": "\u0002\u000f\u0002"},
    {"name": "id", "default": "0123456789abcdef",
     "type": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}},
    {"name": "span", "default": "\u0001\u0000\u0000\u0000\u0002\u0000\u0000\u0000\u0003\u0000\u0000\u0000",
     "type": {"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"}},
    {"name": "next", "type": ["null", "All"], "default": null}]}"#;

/// Returns 1 if the datum is one of its schema. A plan that wants nothing passes over any such
/// datum, and whatever is written again can be read.
pub fn run(data: &[u8]) -> usize {
    let mut parts = data.splitn(3, |byte| *byte == 0);
    let mut schema = || Schema::parse(str::from_utf8(parts.next()?).ok()?, &[]).ok();
    let Some(writer) = schema() else { return 0 };
    let reader = schema();
    let datum = parts.next().unwrap_or_default();
    let read = |versions: &[&Schema], paths: &[&str]| {
        let wanted = |path: &&str| Wanted { path: path.to_string(), is_optional: true };
        let plan = Plan::new(&writer, versions, &Vec::from_iter(paths.iter().map(wanted)))?;
        plan.read(datum, &mut [0; 24], &mut Row::default())
    };
    drop(read(&Vec::from_iter(&reader), &["a", "day", "price", "map.k", "next.next.a", "list"]));
    let Ok(value) = decode(&writer, datum) else { return 0 };
    assert_eq!(read(&[], &[]), Ok(()));
    let mut again = Vec::new();
    if encode(&writer, &value, Fit::Converted, &mut again).is_ok() {
        assert_eq!(decode(&writer, &again).map(drop), Ok(()));
    }
    1
}

pub fn seeds() -> Vec<Vec<u8>> {
    let renamed =
        EVERY_TYPE.replace(r#""a", "type": "long""#, r#""b", "aliases": ["a"], "type": "double""#);
    let cases = [
        (EVERY_TYPE, r#"{"a": 1, "next": {"a": -300}}"#),
        (r#"["null", "string", {"type": "array", "items": "double"}]"#, "[1.5, 2]"),
        (
            r#"{"type": "record", "name": "All", "fields": [{"name": "a", "type": "int"}]}"#,
            r#"{"a": 7}"#,
        ),
    ];
    let seed = |(text, value): (&str, &str)| {
        let mut seed = [text.as_bytes(), b"\0", renamed.as_bytes(), b"\0"].concat();
        let value: Value = serde_json::from_str(value).unwrap();
        encode(&Schema::parse(text, &[]).unwrap(), &value, Fit::Converted, &mut seed).unwrap();
        seed
    };
    cases.map(seed).into()
}

#[test]
fn every_seed_is_read_and_no_damage_to_one_panics() {
    let mut random = fastrand::Rng::with_seed(22);
    for seed in seeds() {
        assert_eq!(run(&seed), 1);
        let datum = memchr::memchr_iter(0, &seed).nth(1).unwrap() + 1;
        for round in 0..200 {
            let mut damaged = seed.clone();
            let from = if round % 4 == 0 { 0 } else { datum };
            damaged[random.usize(from..seed.len())] = random.u8(..);
            run(&damaged);
        }
    }
}
