use serde_json::{Value as Json, json};
use storm_runtime::{ToValue, Value};

use super::fuzz::EVERY_TYPE;
use super::*;
use crate::record::json;

fn schema(json: Json) -> Schema {
    Schema::parse(&json.to_string(), &[]).unwrap()
}

fn record(fields: Json) -> Schema {
    schema(json!({ "type": "record", "name": "Order", "fields": fields }))
}

fn written(schema: &Schema, value: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    encode(schema, &json::value(value).unwrap(), Fit::Converted, &mut bytes).map(|()| bytes)
}

/// Reads the paths, of which those that end in `?` are optional.
fn read(
    writer: &Schema,
    versions: &[&Schema],
    paths: &str,
    bytes: &[u8],
) -> Result<String, String> {
    let wanted = |path: &str| Wanted {
        path: path.trim_end_matches('?').into(),
        is_optional: path.ends_with('?'),
    };
    let wanted: Vec<_> = paths.split(' ').map(wanted).collect();
    let plan = Plan::new(writer, versions, &wanted)?;
    let mut room = [0; 16];
    let mut row = Row::default();
    plan.read(bytes, &mut room, &mut row)?;
    Ok(Vec::from_iter((0..wanted.len()).map(|slot| row.get(slot).to_string())).join(" "))
}

#[test]
fn the_examples_of_the_specification_have_its_bytes() {
    let pair = record(json!([{ "name": "a", "type": "long" }, { "name": "b", "type": "string" }]));
    let longs = schema(json!({ "type": "array", "items": "long" }));
    let maybe = schema(json!(["null", "string"]));
    for (schema, value, bytes) in [
        (&pair, r#"{"a":27,"b":"foo"}"#, &b"\x36\x06foo"[..]),
        (&longs, "[3,27]", b"\x04\x06\x36\0"),
        (&longs, "[-64,64]", b"\x04\x7f\x80\x01\0"),
        (&maybe, "null", b"\0"),
        (&maybe, r#""a""#, b"\x02\x02a"),
    ] {
        assert_eq!(written(schema, value).unwrap(), bytes);
        assert_eq!(decode(schema, bytes).unwrap().to_string(), value);
    }
    // A block with a negative count also has its size.
    assert_eq!(decode(&longs, b"\x03\x04\x06\x36\x02\x02\0").unwrap().to_string(), "[3,27,1]");
}

#[test]
fn each_type_has_its_value_and_is_written_back_the_same() {
    let all = Schema::parse(EVERY_TYPE, &[]).unwrap();
    let bytes = written(&all, r#"{"a": -9223372036854775808, "next": {"a": 2}}"#).unwrap();
    for (paths, values) in [
        ("a flag small single double", "-9223372036854775808 true -1 0.5 0.1"),
        ("raw text pair suit list map", r#""/w==" "é" "YWI=" "Y" ["Y","X"] {"k":1}"#),
        ("day time at", r#""1969-12-31" "01:02:03.004" "1970-01-01T00:00:00.000001Z""#),
        ("local price big", r#""1969-12-31T23:59:59.999999" -12.50 1.5"#),
        ("id span", r#""30313233-3435-3637-3839-616263646566" {"days":2,"millis":3,"months":1}"#),
        ("next.a next.next.a map.k map.j? map Flag", r#"2 null 1 null {"k":1} true"#),
    ] {
        assert_eq!(read(&all, &[], paths, &bytes).unwrap(), values);
    }
    assert!(read(&all, &[], "wide", &bytes).unwrap().starts_with("0.40433"));
    let mut again = Vec::new();
    encode(&all, &decode(&all, &bytes).unwrap(), Fit::Converted, &mut again).unwrap();
    assert_eq!(decode(&all, &again), decode(&all, &bytes));
}

#[test]
fn fields_that_are_added_removed_renamed_or_promoted_read_alike_in_every_version() {
    let items = |fields| json!({ "type": "array", "items": { "type": "record", "name": "Item", "fields": fields } });
    let old = record(json!([
        { "name": "amt", "type": "int" },
        { "name": "note", "type": "string", "default": "none" },
        { "name": "items", "type": items(json!([{ "name": "code", "type": "bytes" }])) },
    ]));
    let new = record(json!([
        { "name": "currency", "type": "string", "default": "EUR" },
        { "name": "items", "type": items(json!([
            { "name": "sku", "aliases": ["code"], "type": "string" },
            { "name": "off", "type": ["null", "int"], "default": null },
        ])) },
        { "name": "amount", "aliases": ["amt"], "type": ["null", "double"] },
    ]));
    let of_old = written(&old, r#"{"amt": 3, "note": "n", "items": [{"code": "a"}]}"#).unwrap();
    let of_new = written(&new, r#"{"amount": 4, "currency": "USD", "items": []}"#).unwrap();
    let paths = "amount amt currency note items other?";
    assert_eq!(
        read(&old, &[&new, &old], paths, &of_old).unwrap(),
        r#"3.0 3.0 "EUR" "n" [{"off":null,"sku":"a"}] null"#
    );
    assert_eq!(
        read(&new, &[&new, &old], paths, &of_new).unwrap(),
        r#"4.0 4.0 "USD" "none" [] null"#
    );
    assert!(read(&old, &[], "currency", &of_old).unwrap_err().contains("no field \"currency\""));
}

#[test]
fn a_schema_uses_the_types_of_its_references() {
    let money = json!({ "type": "record", "name": "shop.Money", "fields": [{ "name": "cents", "type": "long" }] });
    let order = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [{"name": "total", "type": "Money"}]}"#;
    assert!(Schema::parse(order, &[]).unwrap_err().contains("does not define the type \"Money\""));
    let order = Schema::parse(order, &[money.to_string()]).unwrap();
    assert_eq!(read(&order, &[], "total.cents", b"\x0e").unwrap(), "7");
}

#[test]
fn damage_is_named_also_in_a_field_that_is_not_wanted() {
    let pair = record(
        json!([{ "name": "a", "type": "long" }, { "name": "b", "type": ["null", "string"] }]),
    );
    for (bytes, cause) in [
        (&b"\x02\x02\x06fo"[..], "at the field \"b\": the bytes end too soon"),
        (b"\x02\x04", "no such choice"),
        (b"\x02\x02\x01", "a length is negative"),
        (b"\x02\0\0", "bytes are left"),
        (&[0xff; 11], "over 64 bits"),
    ] {
        let refusal = read(&pair, &[], "a", bytes).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_few_bytes_cannot_stand_for_endless_work() {
    let nulls = schema(json!({ "type": "array", "items": "null" }));
    let billions = b"\xfe\xff\xff\xff\xff\x0f\0";
    assert!(read(&nulls, &[], "value", billions).unwrap_err().contains("128 MiB"));
    let endless = record(json!([{ "name": "again", "type": "Order", "default": {} }]));
    assert!(decode(&endless, b"").unwrap_err().contains("60 deep"));
    assert!(read(&endless, &[], "other?", b"").unwrap_err().contains("60 deep"));
    assert!(written(&endless, "{}").is_err());
    assert!(Schema::parse(&"[".repeat(100_000), &[]).is_err());
}

#[test]
fn a_value_is_converted_to_its_type_and_never_rounded() {
    let money = json!({ "type": "fixed", "name": "M", "size": 3, "logicalType": "decimal", "precision": 5, "scale": 2 });
    let millis = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let date = json!({ "type": "int", "logicalType": "date" });
    for (kind, value, expected) in [
        (money.clone(), r#""-1.5""#, Some("-1.50")),
        (money.clone(), "1.505", None),
        (money, "1000", None),
        (json!("int"), "2147483648", None),
        (json!("long"), "1.5", None),
        (json!("long"), "null", None),
        (json!(["null", "long"]), r#""""#, Some("null")),
        (json!(["null", "long", "string"]), r#""12""#, Some(r#""12""#)),
        (json!(["int", "long"]), "2147483648", Some("2147483648")),
        (json!("string"), "1.50", Some(r#""1.50""#)),
        (millis, "1772323200", Some(r#""2026-03-01T00:00:00Z""#)),
        (date.clone(), r#""2026-03-01""#, Some(r#""2026-03-01""#)),
        (date, r#""2026-03-01T23:00:00""#, None),
    ] {
        let schema = schema(kind);
        let back = written(&schema, value).ok().map(|bytes| decode(&schema, &bytes).unwrap());
        assert_eq!(back.map(|it| it.to_string()).as_deref(), expected, "{value}");
    }
}

#[test]
fn a_derived_schema_widens_until_it_takes_every_value_as_it_is() {
    let fields = ["sum(x)".to_owned()];
    let mut text = None;
    for value in ["null", "1", "1.25", "0.3333333333333333333", r#"[{"a":"b"},2]"#, "true"] {
        let value = json::value(value).unwrap();
        let widened = derive::widened(text.as_deref(), "totals", &[(&fields[0], value.clone())]);
        assert!(derive::is_derived(&widened) && text != Some(widened.clone()));
        let schema = Schema::parse(text.insert(widened), &[]).unwrap();
        let mut bytes = Vec::new();
        let writer = RecordWriter::new(&schema, &fields).unwrap();
        writer.write(&schema, &[value.to_value_ref()], Fit::Exact, &mut bytes).unwrap();
        assert_eq!(decode(&schema, &bytes).unwrap(), Value::Map([("sum_x_".into(), value)].into()));
    }
}
