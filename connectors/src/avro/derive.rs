//! Derives a schema from the values that are to be written.
//!
//! Each type is a union that starts with null, and gains a branch when a value of a new type comes.
//! A field is only ever added, with null as its default. So each version reads the data of all
//! earlier ones, which is what a registry checks by default.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use storm_runtime::{ToValue, Value};

use super::encode::fits_decimal;

/// Marks the schemas that were derived, and so may be widened.
const NAMESPACE: &str = "storm_node";
/// The precision and scale of decimals, and of those that do not fit the first.
const NARROW: (u32, u32) = (38, 9);
const WIDE: (u32, u32) = (76, 38);

/// Whether a schema's text is that of one that was derived.
pub fn is_derived(text: &str) -> bool {
    serde_json::from_str::<Json>(text).is_ok_and(|schema| schema["namespace"] == NAMESPACE)
}

/// The text of a record's schema that takes these fields, and all that `earlier` takes.
pub fn widened(earlier: Option<&str>, name: &str, fields: &[(&str, Value)]) -> String {
    let earlier = earlier.and_then(|text| serde_json::from_str::<Json>(text).ok());
    let mut schema = earlier.filter(Json::is_object).unwrap_or_else(
        || json!({ "type": "record", "name": name_for(name), "namespace": NAMESPACE }),
    );
    widen_fields(&mut schema, fields.iter().map(|(name, value)| (*name, value)), "");
    schema.to_string()
}

/// Adds the fields and the branches that a record needs. Returns whether it then takes the values.
fn widen_fields<'a>(
    record: &mut Json,
    fields: impl Iterator<Item = (&'a str, &'a Value)>,
    path: &str,
) -> bool {
    let mut listed = record["fields"].as_array().cloned().unwrap_or_default();
    listed.retain(Json::is_object);
    let mut takes_all = true;
    for (name, value) in fields {
        let name = name_for(name);
        let place = listed.iter().position(|field| field["name"] == name).unwrap_or_else(|| {
            listed.push(json!({ "name": name, "type": ["null"], "default": null }));
            listed.len() - 1
        });
        takes_all &= widen(&mut listed[place]["type"], value, &format!("{path}{name}"));
    }
    record["fields"] = listed.into();
    takes_all
}

/// The text of the schema of a value, unless that is null, a list or a map.
pub fn of_scalar(value: &Value) -> Option<String> {
    let mut union = json!([]);
    widen(&mut union, value, "value");
    union.get(0).filter(|_| !matches!(value, Value::List(_) | Value::Map(_))).map(Json::to_string)
}

/// The name with `_` in the place of each character that Avro does not allow.
pub fn name_for(name: &str) -> String {
    let legal: String =
        name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect();
    let is_start_legal = legal.starts_with(|first: char| !first.is_ascii_digit());
    if is_start_legal { legal } else { format!("_{legal}") }
}

/// Adds the branches that `value` needs. `path` is unique in the schema, and names its named types.
/// Returns false if a union would need two branches of one underlying type, such as a `long` and a
/// timestamp.
fn widen(union: &mut Json, value: &Value, path: &str) -> bool {
    let Some(branches) = union.as_array_mut() else { return false };
    let branch = match value {
        Value::Bool(_) => json!("boolean"),
        Value::Int(_) => json!("long"),
        Value::Float(_) => json!("double"),
        Value::String(_) => json!("string"),
        Value::Bytes(_) => json!("bytes"),
        Value::Timestamp(_) => json!({ "type": "long", "logicalType": "timestamp-micros" }),
        Value::Decimal(_) if fits_decimal(value.to_value_ref(), NARROW.0, NARROW.1) => json!({
            "type": "bytes", "logicalType": "decimal", "precision": NARROW.0, "scale": NARROW.1,
        }),
        Value::Decimal(_) => json!({
            "type": "fixed", "name": format!("{path}__decimal"), "size": 32,
            "logicalType": "decimal", "precision": WIDE.0, "scale": WIDE.1,
        }),
        Value::List(items) => {
            let array = branch_like(branches, json!({ "type": "array", "items": ["null"] }));
            let path = format!("{path}__item");
            return array.is_object()
                && items.iter().all(|it| widen(&mut array["items"], it, &path));
        }
        Value::Map(entries) => return widen_map(branches, entries, path),
        _ => return true,
    };
    let logical_type = branch["logicalType"].clone();
    branch_like(branches, branch)["logicalType"] == logical_type
}

/// A map becomes Avro's map if one union can take all of its values, and otherwise a record.
fn widen_map(branches: &mut Vec<Json>, entries: &BTreeMap<String, Value>, path: &str) -> bool {
    let mut with_map = branches.clone();
    let map = branch_like(&mut with_map, json!({ "type": "map", "values": ["null"] }));
    let inner = format!("{path}__value");
    if map.is_object() && entries.values().all(|value| widen(&mut map["values"], value, &inner)) {
        *branches = with_map;
        return true;
    }
    if entries.keys().any(|key| name_for(key) != *key) {
        return false;
    }
    let name = format!("{path}__record");
    let record = branch_like(branches, json!({ "type": "record", "name": name }));
    let fields = entries.iter().map(|(key, value)| (key.as_str(), value));
    record.is_object() && widen_fields(record, fields, &format!("{name}_"))
}

/// The branch with the same underlying type as `new`, which is added if there is none.
fn branch_like(branches: &mut Vec<Json>, new: Json) -> &mut Json {
    let kind = |branch: &Json| branch.get("type").unwrap_or(branch).clone();
    match branches.iter().position(|other| kind(other) == kind(&new)) {
        Some(place) => &mut branches[place],
        None => branches.push_mut(new),
    }
}
