//! Derives a schema from the values that are to be written.
//!
//! Each type is a union that starts with null, and gains a branch when a value of a new type comes.
//! A field is only ever added, with null as its default. So each version reads the data of all
//! earlier ones, which is what a registry checks by default.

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
    let mut listed = schema["fields"].as_array().cloned().unwrap_or_default();
    listed.retain(Json::is_object);
    for (name, value) in fields {
        let name = name_for(name);
        let place = listed.iter().position(|field| field["name"] == name).unwrap_or_else(|| {
            listed.push(json!({ "name": name, "type": ["null"], "default": null }));
            listed.len() - 1
        });
        widen(&mut listed[place]["type"], value, &name);
    }
    schema["fields"] = listed.into();
    schema.to_string()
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
fn widen(union: &mut Json, value: &Value, path: &str) {
    let Some(branches) = union.as_array_mut() else { return };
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
        Value::List(_) => json!({ "type": "array", "items": ["null"] }),
        Value::Map(_) => json!({ "type": "map", "values": ["null"] }),
        _ => return,
    };
    // A union may have only one branch of each underlying type.
    let kind = |branch: &Json| branch.get("type").unwrap_or(branch).clone();
    let place =
        branches.iter().position(|other| kind(other) == kind(&branch)).unwrap_or_else(|| {
            branches.push(branch);
            branches.len() - 1
        });
    match (value, &mut branches[place]) {
        (Value::List(items), array @ Json::Object(_)) => {
            let path = format!("{path}__item");
            items.iter().for_each(|item| widen(&mut array["items"], item, &path));
        }
        (Value::Map(entries), map @ Json::Object(_)) => {
            let path = format!("{path}__value");
            entries.values().for_each(|value| widen(&mut map["values"], value, &path));
        }
        _ => {}
    }
}
