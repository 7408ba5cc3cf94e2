//! Gives its declared type to a value that comes with a type of its own, as in Parquet.

use storm_runtime::{FromValue, ToValue, Value, ValueRef};

use super::history::History;
use super::{FieldType, Schema};

impl Schema {
    /// The value as the field at `index` is to have it, or `None` if that is the value itself.
    #[inline]
    pub fn retype(&self, index: usize, value: ValueRef<'_>) -> Result<Option<Value>, String> {
        let field = &self.fields[index];
        let Some(kind) = field.kind else { return Ok(None) };
        let number = match (kind, value) {
            (_, ValueRef::Null)
            | (FieldType::Text, ValueRef::String(_))
            | (FieldType::Integer, ValueRef::Int(_))
            | (FieldType::Float, ValueRef::Float(_))
            | (FieldType::Decimal, ValueRef::Decimal(_))
            | (FieldType::Boolean, ValueRef::Bool(_))
            | (FieldType::Timestamp, ValueRef::Timestamp(_)) => return Ok(None),
            (_, ValueRef::String(text)) => return self.convert(index, text, &History::default()),
            // `notation` is for text, and says nothing of a number's point.
            (FieldType::Float, ValueRef::Int(_) | ValueRef::Decimal(_)) => {
                f64::from_value(value).map(Value::Float)
            }
            (FieldType::Decimal, ValueRef::Int(_) | ValueRef::Float(_)) => {
                FromValue::from_value(value).map(Value::Decimal)
            }
            (FieldType::Integer, ValueRef::Float(_) | ValueRef::Decimal(_)) => {
                let exact = FromValue::from_value(value).map(Value::Decimal);
                exact.and_then(|exact| i64::from_value(exact.to_value_ref())).map(Value::Int)
            }
            _ => {
                let mut text = Vec::new();
                match value {
                    ValueRef::Bytes(bytes) => text.extend(bytes),
                    other => crate::output::lines::write_plain(other, &mut text),
                }
                let text = String::from_utf8(text);
                let text = text.map_err(|_| field.refusal(&value.to_string(), "is not UTF-8"))?;
                let typed = self.convert(index, &text, &History::default())?;
                return Ok(Some(typed.unwrap_or(Value::String(text))));
            }
        };
        number
            .map(Some)
            .ok_or_else(|| field.refusal(&value.to_string(), "is no number of its type"))
    }
}
