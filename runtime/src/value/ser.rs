//! From any serde type to a [`Value`], and from a `Value` to any serde format.

use std::collections::BTreeMap;

use serde::de::value::Error as SerdeError;
use serde::ser::{self, Error as _, Serialize};

use super::{Decimal, Timestamp, Value};
use crate::{Error, Result};

// serde has neither type. Other formats see text, and ours knows it by these names.
pub(super) const DECIMAL: &str = "$storm::Decimal";
pub(crate) const TIMESTAMP: &str = "$storm::Timestamp";
/// Wraps the text of a value that holds no heap memory, so that weighing it need not spell it.
pub(crate) const INLINE: &str = "$storm::Inline";
/// Wraps a cache inside of a state. It is weighed, and stored as null.
pub(crate) const TRANSIENT: &str = "$storm::Transient";

/// Serializes a value as the text that it displays as.
pub(super) struct AsText<'a, T>(pub &'a T);

impl<T: std::fmt::Display> Serialize for AsText<'_, T> {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

impl Value {
    /// Converts any serde type, shaped as JSON would shape it but keeping bytes, decimals and
    /// timestamps. A failure rejects the record.
    pub fn from_serde<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
        value.serialize(Builder).map_err(Error::reject)
    }
}

impl Serialize for Decimal {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(DECIMAL, self.as_str())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(TIMESTAMP, &AsText(self))
    }
}

impl Serialize for Value {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(value) => value.serialize(serializer),
            Value::Int(value) => value.serialize(serializer),
            Value::Float(value) => value.serialize(serializer),
            Value::Decimal(value) => value.serialize(serializer),
            Value::Timestamp(value) => value.serialize(serializer),
            Value::String(value) => value.serialize(serializer),
            Value::Bytes(value) => serializer.serialize_bytes(value),
            Value::List(value) => value.serialize(serializer),
            Value::Map(value) => value.serialize(serializer),
        }
    }
}

type Built<T = Value> = Result<T, SerdeError>;

struct Builder;

/// A list or map being built, and the enum variant that it is the content of.
#[derive(Default)]
struct Parts {
    variant: Option<&'static str>,
    items: Vec<Value>,
    entries: BTreeMap<String, Value>,
    key: String,
}

fn tagged(variant: Option<&'static str>, content: Value) -> Built {
    Ok(match variant {
        Some(variant) => Value::Map([(variant.to_string(), content)].into()),
        None => content,
    })
}

macro_rules! builders {
    ($($method:ident($($argument:ident: $type:ty),*) -> $built:ty = $value:expr;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Built<$built> {
            Ok($value)
        }
    )*};
}

impl ser::Serializer for Builder {
    type Ok = Value;
    type Error = SerdeError;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    builders! {
        serialize_bool(value: bool) -> Value = value.into();
        serialize_i8(value: i8) -> Value = value.into();
        serialize_i16(value: i16) -> Value = value.into();
        serialize_i32(value: i32) -> Value = value.into();
        serialize_i64(value: i64) -> Value = value.into();
        serialize_u8(value: u8) -> Value = value.into();
        serialize_u16(value: u16) -> Value = value.into();
        serialize_u32(value: u32) -> Value = value.into();
        serialize_u64(value: u64) -> Value = value.into();
        serialize_i128(value: i128) -> Value =
            value.try_into().map_or_else(|_| Decimal::from_integer(value).into(), Value::Int);
        serialize_u128(value: u128) -> Value =
            value.try_into().map_or_else(|_| Decimal::from_integer(value).into(), Value::Int);
        serialize_f32(value: f32) -> Value = Value::Float(value.into());
        serialize_f64(value: f64) -> Value = value.into();
        serialize_char(value: char) -> Value = Value::String(value.into());
        serialize_str(value: &str) -> Value = value.into();
        serialize_bytes(value: &[u8]) -> Value = Value::Bytes(value.into());
        serialize_none() -> Value = Value::Null;
        serialize_unit() -> Value = Value::Null;
        serialize_unit_struct(_name: &'static str) -> Value = Value::Null;
        serialize_unit_variant(_name: &'static str, _index: u32, variant: &'static str) -> Value =
            variant.into();
        serialize_seq(_len: Option<usize>) -> Parts = Parts::default();
        serialize_tuple(_len: usize) -> Parts = Parts::default();
        serialize_tuple_struct(_name: &'static str, _len: usize) -> Parts = Parts::default();
        serialize_map(_len: Option<usize>) -> Parts = Parts::default();
        serialize_struct(_name: &'static str, _len: usize) -> Parts = Parts::default();
        serialize_tuple_variant(_name: &'static str, _index: u32, variant: &'static str, _len: usize)
            -> Parts = Parts { variant: Some(variant), ..Parts::default() };
        serialize_struct_variant(_name: &'static str, _index: u32, variant: &'static str, _len: usize)
            -> Parts = Parts { variant: Some(variant), ..Parts::default() };
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Built {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Built {
        if name == TRANSIENT {
            return Ok(Value::Null);
        }
        match (name, value.serialize(self)?) {
            (DECIMAL, Value::String(text)) => text.parse().map(Value::Decimal),
            (TIMESTAMP, Value::String(text)) => text.parse().map(Value::Timestamp),
            (_, value) => Ok(value),
        }
        .map_err(SerdeError::custom)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _name: &'static str,
        _index: u32,
        variant: &'static str,
        value: &T,
    ) -> Built {
        tagged(Some(variant), value.serialize(self)?)
    }
}

macro_rules! lists {
    ($($trait:ident::$method:ident)*) => {$(
        impl ser::$trait for Parts {
            type Ok = Value;
            type Error = SerdeError;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Built<()> {
                self.items.push(item.serialize(Builder)?);
                Ok(())
            }

            fn end(self) -> Built {
                tagged(self.variant, Value::List(self.items))
            }
        }
    )*};
}
lists! {
    SerializeSeq::serialize_element
    SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field
    SerializeTupleVariant::serialize_field
}

macro_rules! structs {
    ($($trait:ident)*) => {$(
        impl ser::$trait for Parts {
            type Ok = Value;
            type Error = SerdeError;

            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Built<()> {
                ser::SerializeMap::serialize_entry(self, name, value)
            }

            fn end(self) -> Built {
                ser::SerializeMap::end(self)
            }
        }
    )*};
}
structs!(SerializeStruct SerializeStructVariant);

/// The text that stands for a map's key.
pub(super) fn key_text<T: Serialize + ?Sized>(key: &T) -> Built<String> {
    match key.serialize(Builder)? {
        Value::String(text) => Ok(text),
        Value::Timestamp(instant) => Ok(instant.to_string()),
        scalar @ (Value::Bool(_) | Value::Int(_) | Value::Decimal(_)) => Ok(scalar.to_string()),
        other => {
            let expected = "a map's key must be text, an integer or a boolean";
            Err(SerdeError::custom(format_args!("{expected}, not {other}")))
        }
    }
}

impl ser::SerializeMap for Parts {
    type Ok = Value;
    type Error = SerdeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Built<()> {
        self.key = key_text(key)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        self.entries.insert(std::mem::take(&mut self.key), value.serialize(Builder)?);
        Ok(())
    }

    fn end(self) -> Built {
        tagged(self.variant, Value::Map(self.entries))
    }
}
