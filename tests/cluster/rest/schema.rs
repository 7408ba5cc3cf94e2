//! Checks JSON against the part of JSON Schema that the OpenAPI document uses.
//!
//! It is stricter than the standard: a field that the schema does not name is a fault, and so is
//! a keyword that is not understood here.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::items;

const CHECKED: [&str; 9] = [
    "$ref",
    "allOf",
    "oneOf",
    "type",
    "minimum",
    "items",
    "properties",
    "required",
    "additionalProperties",
];
const NOTES: [&str; 4] = ["description", "format", "default", "propertyNames"];

pub fn check(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let named = walk(document, schema, value)?;
    let fields = value.as_object().into_iter().flat_map(|object| object.keys());
    fields
        .filter(|field| !named.contains(*field))
        .try_for_each(|f| Err(format!("{f} is not named")))
}

/// Gives the fields of `value` that the schema accounts for.
fn walk(document: &Value, schema: &Value, value: &Value) -> Result<BTreeSet<String>, String> {
    let keywords = schema.as_object().expect("a schema");
    for keyword in keywords.keys() {
        assert!(CHECKED.contains(&&**keyword) || NOTES.contains(&&**keyword), "{keyword}");
    }
    let mut named = BTreeSet::new();
    if let Some(link) = schema["$ref"].as_str() {
        named.extend(walk(document, document.pointer(&link[1..]).expect(link), value)?);
    }
    for part in items(&schema["allOf"]) {
        named.extend(walk(document, part, value)?);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        let outcomes: Vec<_> = choices.iter().map(|it| walk(document, it, value)).collect();
        match &outcomes.iter().flatten().collect::<Vec<_>>()[..] {
            [only] => named.extend(only.iter().cloned()),
            _ => return Err(format!("not exactly one choice fits: {outcomes:?}")),
        }
    }
    if let Some(wanted) = keywords.get("type") {
        let kinds = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
        if !kinds.iter().any(|kind| is_of(kind, value)) {
            return Err(format!("{value} is not {wanted}"));
        }
    }
    if schema["minimum"].as_f64().zip(value.as_f64()).is_some_and(|(least, it)| it < least) {
        return Err(format!("{value} is too low"));
    }
    if let Some(item) = keywords.get("items") {
        items(value).iter().try_for_each(|each| check(document, item, each))?;
    }
    let Some(object) = value.as_object() else { return Ok(named) };
    if let Some(field) = items(&schema["required"]).iter().find(|it| value.get(text(it)).is_none())
    {
        return Err(format!("{field} is missing"));
    }
    let is_free_form = keywords.keys().all(|key| key == "type" || key == "description");
    for (field, inner) in object {
        let others = keywords.get("additionalProperties").filter(|it| it.is_object());
        match schema["properties"].get(field).or(others) {
            Some(of) => check(document, of, inner).map_err(|fault| format!("{field}: {fault}"))?,
            None if is_free_form => {}
            None => continue,
        }
        named.insert(field.clone());
    }
    Ok(named)
}

fn is_of(kind: &Value, value: &Value) -> bool {
    match text(kind) {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_u64() || value.is_i64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        other => panic!("unknown type {other}"),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().expect("text")
}

#[test]
fn the_checker_finds_a_missing_a_mistyped_and_an_unnamed_field() {
    let document =
        json!({ "a": { "required": ["n"], "properties": { "n": { "type": "integer" } } } });
    let schema = json!({ "type": "array", "items": { "allOf": [{ "$ref": "#/a" }] } });
    let fault = |value| check(&document, &schema, &json!([value])).err();
    assert_eq!(fault(json!({ "n": 1 })), None);
    assert_eq!(fault(json!({})).unwrap(), "\"n\" is missing");
    assert_eq!(fault(json!({ "n": "1" })).unwrap(), "n: \"1\" is not \"integer\"");
    assert_eq!(fault(json!({ "n": 1, "m": 2 })).unwrap(), "m is not named");
}
