//! Reads `with` into an options struct, as people write it.
//!
//! A quoted number is a number, a bare one is text where text is wanted, one value stands for a
//! list of one, and a key left empty is absent. A fault keeps the path to the value that caused it.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use storm_topology::config;
use storm_topology::problem::{Step, quote, suggest};

/// What is wrong with the options.
#[derive(Debug)]
pub struct ReadError {
    /// The path from `with` to the value at fault.
    pub steps: Vec<Step>,
    pub cause: String,
    pub suggestion: Option<String>,
}

impl ReadError {
    fn new(cause: String, suggestion: String) -> Self {
        Self { steps: Vec::new(), cause, suggestion: Some(suggestion) }
    }
}

pub fn read<T: DeserializeOwned>(with: &Map<String, Value>) -> Result<T, ReadError> {
    let with = Value::Object(with.clone());
    serde_path_to_error::deserialize(Lenient(&with)).map_err(|error| {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Key(key.clone())),
            _ => None,
        });
        ReadError { steps: steps.collect(), ..error.into_inner() }
    })
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ReadError {}

impl de::Error for ReadError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { steps: Vec::new(), cause: cause.to_string(), suggestion: None }
    }

    fn invalid_type(found: de::Unexpected<'_>, wanted: &dyn de::Expected) -> Self {
        let has_brackets = matches!(found, de::Unexpected::Seq | de::Unexpected::Map);
        let found = match found {
            de::Unexpected::Seq => "a list".into(),
            de::Unexpected::Map => "a map".into(),
            de::Unexpected::Unit => "nothing".into(),
            de::Unexpected::Str(text) => quote(text),
            other => other.to_string(),
        };
        let cause = format!("it must be {wanted}, not {found}");
        let suggestion =
            "correct the value, or put quotes around a text that starts with a bracket";
        Self { suggestion: has_brackets.then(|| suggestion.into()), ..Self::custom(cause) }
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        let suggestion = if known.is_empty() {
            "remove it: this kind has none".into()
        } else {
            suggest(name, known)
        };
        Self::new("unknown option".into(), suggestion)
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("this version does not support {}", quote(name)), suggest(name, known))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("option `{name}` is missing"), format!("add `with: {{ {name}: ... }}`"))
    }
}

#[derive(Clone, Copy)]
struct Lenient<'a>(&'a Value);

impl<'de> IntoDeserializer<'de, ReadError> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed_from_text {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
            match self.0.as_str().and_then(|text| text.trim().to_lowercase().parse().ok()) {
                Some(parsed) => visitor.$visit(parsed),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.0 {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Self))),
            Value::Object(map) => {
                let given = map.iter().filter(|(_, value)| !value.is_null());
                visitor.visit_map(MapDeserializer::new(given.map(|(k, v)| (k.as_str(), Self(v)))))
            }
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Null => visitor.visit_unit(),
            other => other.deserialize_any(visitor).map_err(de::Error::custom),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.0 {
            Value::Number(_) | Value::Bool(_) => visitor.visit_string(self.0.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.0 {
            Value::Array(_) => self.deserialize_any(visitor),
            Value::Object(_) => Err(de::Error::invalid_type(de::Unexpected::Map, &"a list")),
            _ => visitor.visit_seq(SeqDeserializer::new(std::iter::once(self))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let name: String = de::Deserialize::deserialize(self)?;
        visitor.visit_enum(name.to_lowercase().into_deserializer())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.0.as_str().and_then(config::flag) {
            Some(flag) => visitor.visit_bool(flag),
            None => self.deserialize_any(visitor),
        }
    }

    parsed_from_text! {
        deserialize_f64 => visit_f64,
        deserialize_i32 => visit_i64, deserialize_i64 => visit_i64,
        deserialize_u16 => visit_u64, deserialize_u32 => visit_u64, deserialize_u64 => visit_u64
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 f32 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct map
        struct identifier ignored_any
    }
}
