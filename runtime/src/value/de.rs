//! From a [`Value`] to any serde type, and from any self-describing serde format to a `Value`.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{
    Error as SerdeError, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{
    self, Deserialize, Deserializer, Error as _, IntoDeserializer, VariantAccess, Visitor,
};

use super::ser::{DECIMAL, TIMESTAMP};
use super::{Decimal, FromValue, Timestamp, ToValue, Value};
use crate::{Error, Result};

/// The name by which a `Value` asks [`Reader`] to keep decimals and timestamps apart from text.
const VALUE: &str = "$storm::Value";

impl Value {
    /// Converts to any serde type. A mismatch rejects the record.
    pub fn to_serde<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        T::deserialize(Reader(self)).map_err(Error::reject)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a Value);

/// A map's key, which stands for a number or a boolean if the type asks for one.
struct Key<'a>(&'a str);

fn entries<'a>(
    map: &'a BTreeMap<String, Value>,
) -> MapDeserializer<'a, impl Iterator<Item = (Key<'a>, Reader<'a>)>, SerdeError> {
    MapDeserializer::new(map.iter().map(|(key, value)| (Key(key), Reader(value))))
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
            let Value::Decimal(decimal) = self.0 else { return self.deserialize_any(visitor) };
            let text = decimal.as_str();
            match (decimal.borrowed().to_integer(), text.parse::<u128>()) {
                (Some(whole), _) => match (i64::try_from(whole), u64::try_from(whole)) {
                    (Ok(whole), _) => visitor.visit_i64(whole),
                    (_, Ok(whole)) => visitor.visit_u64(whole),
                    _ => visitor.visit_i128(whole),
                },
                (None, Ok(whole)) => visitor.visit_u128(whole),
                _ => Err(SerdeError::invalid_value(de::Unexpected::Other(text), &visitor)),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = SerdeError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Int(value) => visitor.visit_i64(*value),
            Value::Float(value) => visitor.visit_f64(*value),
            Value::Decimal(value) => visitor.visit_borrowed_str(value.as_str()),
            Value::Timestamp(value) => visitor.visit_string(value.to_string()),
            Value::String(value) => visitor.visit_borrowed_str(value),
            Value::Bytes(value) => visitor.visit_borrowed_bytes(value),
            Value::List(items) => {
                SeqDeserializer::new(items.iter().map(Reader)).deserialize_any(visitor)
            }
            Value::Map(map) => entries(map).deserialize_any(visitor),
        }
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        match f64::from_value(self.0.to_value_ref()) {
            Some(number) => visitor.visit_f64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        match self.0 {
            Value::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        if *self.0 == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, SerdeError> {
        let variant = match (name, self.0) {
            (VALUE, Value::Decimal(_)) => DECIMAL,
            (VALUE, Value::Timestamp(_)) => TIMESTAMP,
            _ => return visitor.visit_newtype_struct(self),
        };
        let entry = MapDeserializer::new([(variant, self)].into_iter());
        visitor.visit_enum(MapAccessDeserializer::new(entry))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, SerdeError> {
        match self.0 {
            Value::String(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Map(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(entries(map)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool char str string bytes byte_buf unit unit_struct tuple tuple_struct map struct
        identifier ignored_any
    }
}

macro_rules! parsed_keys {
    ($($method:ident => $visit:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
            match self.0.parse() {
                Ok(key) => visitor.$visit(key),
                Err(_) => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Key<'a> {
    type Error = SerdeError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_borrowed_str(self.0)
    }

    parsed_keys! {
        deserialize_bool => visit_bool deserialize_i8 => visit_i8 deserialize_i16 => visit_i16
        deserialize_i32 => visit_i32 deserialize_i64 => visit_i64 deserialize_i128 => visit_i128
        deserialize_u8 => visit_u8 deserialize_u16 => visit_u16 deserialize_u32 => visit_u32
        deserialize_u64 => visit_u64 deserialize_u128 => visit_u128
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, SerdeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, SerdeError> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map
        struct identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> IntoDeserializer<'a> for Key<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(VALUE, AnyValue)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A compact format cannot say what comes next, and holds the text that was written.
        let value = match deserializer.is_human_readable() {
            true => Value::deserialize(deserializer)?,
            false => Value::String(String::deserialize(deserializer)?),
        };
        match value {
            Value::String(text) => text.parse().map_err(D::Error::custom),
            value => Decimal::from_value(value.to_value_ref())
                .ok_or_else(|| D::Error::custom(format_args!("{value} is not a decimal number"))),
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($method:ident: $type:ty)*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Value::from_serde(&value).map_err(E::custom)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool: bool visit_i64: i64 visit_u64: u64 visit_i128: i128 visit_u128: u128
        visit_f64: f64 visit_str: &str
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.into()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        Value::deserialize(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Value::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Value, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(entries)).map(Value::Map)
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, data: A) -> Result<Value, A::Error> {
        let (variant, content) = data.variant::<String>()?;
        match variant.as_str() {
            DECIMAL => content.newtype_variant::<String>()?.parse().map(Value::Decimal),
            TIMESTAMP => content.newtype_variant::<String>()?.parse().map(Value::Timestamp),
            _ => Ok(Value::Map([(variant, content.newtype_variant()?)].into())),
        }
        .map_err(A::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::ErrorKind;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Payment {
        Cash,
        Card(String),
        Split(u8, u8),
        Voucher { code: char },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: u128,
        serial: u64,
        price: Decimal,
        placed: Timestamp,
        note: Option<String>,
        quantities: BTreeMap<u32, f32>,
        payments: Vec<Payment>,
    }

    #[test]
    fn a_serde_type_survives_the_round_trip() {
        let order = Order {
            id: u128::MAX,
            serial: u64::MAX,
            price: "19.90".parse().unwrap(),
            placed: "2026-01-02T03:04:05Z".parse().unwrap(),
            note: None,
            quantities: [(7, 0.5)].into(),
            payments: vec![
                Payment::Cash,
                Payment::Card("visa".into()),
                Payment::Split(1, 2),
                Payment::Voucher { code: 'é' },
            ],
        };
        let value = Value::from_serde(&order).unwrap();
        assert!(value.to_string().contains(r#""price":19.90"#), "{value}");
        assert_eq!(value.to_serde::<Order>().unwrap(), order);
    }

    #[test]
    fn a_value_of_the_wrong_shape_rejects_the_record() {
        let error = Value::from("soon").to_serde::<u32>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Reject);
        assert!(error.to_string().contains("soon"), "{error}");
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn a_value_inside_a_serde_type_keeps_its_type(value in crate::value::arbitrary()) {
            prop_assert_eq!(&Value::from_serde(&value).unwrap(), &value);
            prop_assert_eq!(&value.to_serde::<Value>().unwrap(), &value);
        }
    }
}
