//! Owned values, as the keyed bolts hold them.

use storm_runtime::{Value, ValueRef};

/// Writes a value over another. Text uses the memory of the text that was there.
#[inline]
pub fn assign(target: &mut Value, value: ValueRef<'_>) {
    match (target, value) {
        (Value::String(held), ValueRef::String(text)) => text.clone_into(held),
        (target, _) => *target = value.into(),
    }
}

/// About how many bytes of memory a value takes.
pub fn weigh(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(items) => items.iter().map(weigh).sum(),
            Value::Map(entries) => entries.iter().map(|(name, it)| name.len() + weigh(it)).sum(),
            _ => 0,
        }
}
