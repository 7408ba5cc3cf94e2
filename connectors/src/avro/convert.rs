//! Gives a value that Avro has read the type that the option `types` asks for.

use storm_runtime::{Value, ValueRef, Values};

use crate::record::history::History;
use crate::record::{FieldType, Record, Schema};

/// The value for the field at `index`, or `None` if `value` has its type already.
#[inline]
pub fn convert(
    schema: &Schema,
    index: usize,
    value: ValueRef<'_>,
) -> Result<Option<Value>, String> {
    match (schema.fields[index].kind, value) {
        (None, _)
        | (_, ValueRef::Null)
        | (Some(FieldType::Text), ValueRef::String(_))
        | (Some(FieldType::Integer), ValueRef::Int(_))
        | (Some(FieldType::Float), ValueRef::Float(_))
        | (Some(FieldType::Decimal), ValueRef::Decimal(_))
        | (Some(FieldType::Boolean), ValueRef::Bool(_))
        | (Some(FieldType::Timestamp), ValueRef::Timestamp(_)) => Ok(None),
        (Some(kind), _) => by_its_text(schema, index, kind, value).map(Some),
    }
}

fn by_its_text(
    schema: &Schema,
    index: usize,
    kind: FieldType,
    value: ValueRef<'_>,
) -> Result<Value, String> {
    let refusal = |why: &str| format!("field {:?} {why}", schema.fields[index].name);
    let is_number = matches!(value, ValueRef::Int(_) | ValueRef::Float(_) | ValueRef::Decimal(_));
    let spelled;
    let text = match value {
        ValueRef::String(text) => text,
        ValueRef::Bytes(bytes) => {
            str::from_utf8(bytes).map_err(|_| refusal("holds bytes that are no text"))?
        }
        other => {
            spelled = match other {
                ValueRef::Timestamp(time) => time.to_string(),
                other => other.to_string(),
            };
            &spelled
        }
    };
    // Avro's own numbers have a point, whatever `notation` says of those in its texts.
    let unfit = |wanted| refusal(&format!("holds {text}, which is not {wanted}"));
    match kind {
        FieldType::Float if is_number => {
            text.parse().map(Value::Float).map_err(|_| unfit("a float"))
        }
        FieldType::Decimal if is_number => {
            text.parse().map(Value::Decimal).map_err(|_| unfit("a decimal"))
        }
        FieldType::Integer if is_number => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let whole = whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
            whole.map(Value::Int).ok_or_else(|| unfit("an integer"))
        }
        _ => {
            let mut record = Record::default();
            schema.read(index, text, &History::default(), &mut record)?;
            Ok(record.lend(|values| values[0].into()))
        }
    }
}
