//! The values that tuples carry, owned ([`Value`]) and borrowed ([`ValueRef`]).

mod convert;
mod de;
mod decimal;
pub(crate) mod encoding;
mod fixed;
mod json;
pub(crate) mod key;
mod number;
pub(crate) mod path;
pub mod rule;
pub(crate) mod ser;
mod shapes;
pub(crate) mod store;
mod timestamp;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) use convert::lend_all;
pub use convert::{FromValue, ToValue, Values};
pub use decimal::{Decimal, DecimalRef, decimal_ref};
pub(crate) use json::write_json_list;
pub use timestamp::Timestamp;

/// An owned value. It displays as JSON.
///
/// ```
/// # use storm_runtime::*;
/// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Item {
///     name: String,
///     price: Decimal,
/// }
///
/// let tea = Item { name: "tea".into(), price: "1.50".parse()? };
/// let value = Value::from_serde(&tea)?;
/// assert_eq!(value.to_string(), r#"{"name":"tea","price":1.50}"#);
/// assert_eq!(value.to_serde::<Item>()?, tea);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An integer. One that does not fit is a [`Value::Decimal`].
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// An exact number.
    Decimal(Decimal),
    /// An instant.
    Timestamp(Timestamp),
    /// Text.
    String(String),
    /// Raw bytes.
    Bytes(Vec<u8>),
    /// A list. Lists and maps nest at most 64 deep in a tuple.
    List(Vec<Value>),
    /// A map from text to values.
    Map(BTreeMap<String, Value>),
}

/// A value borrowed from a tuple or from a [`Value`]. It displays as JSON.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
// With a narrow tag, each move copies the padding in pieces, which stalls the processor.
#[repr(u64)]
pub enum ValueRef<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// An exact number.
    Decimal(DecimalRef<'a>),
    /// An instant.
    Timestamp(Timestamp),
    /// Text.
    String(&'a str),
    /// Raw bytes.
    Bytes(&'a [u8]),
    /// A list or a map.
    Nested(Nested<'a>),
}

/// A borrowed list or map. Passing it on copies bytes; to look inside, convert it to a [`Value`].
#[derive(Debug, Clone, Copy)]
pub struct Nested<'a>(pub(crate) NestedForm<'a>);

#[derive(Debug, Clone, Copy)]
pub(crate) enum NestedForm<'a> {
    Owned(&'a Value),
    /// Bytes that [`encoding::decode`] accepts.
    Encoded(&'a [u8]),
}

impl<'a> Nested<'a> {
    fn value(self) -> Cow<'a, Value> {
        match self.0 {
            NestedForm::Owned(value) => Cow::Borrowed(value),
            NestedForm::Encoded(bytes) => Cow::Owned(encoding::decode(bytes).unwrap_or_default()),
        }
    }
}

impl ValueRef<'_> {
    /// Whether the value is null or empty text, which both stand for no value.
    #[inline]
    pub fn is_missing(self) -> bool {
        matches!(self, ValueRef::Null | ValueRef::String(""))
    }

    /// What to call its type in an error.
    pub(crate) fn type_name(self) -> &'static str {
        match self {
            ValueRef::Null => "null",
            ValueRef::Bool(_) => "a boolean",
            ValueRef::Int(_) => "an integer",
            ValueRef::Float(_) => "a float",
            ValueRef::Decimal(_) => "a decimal",
            ValueRef::Timestamp(_) => "a timestamp",
            ValueRef::String(_) => "a string",
            ValueRef::Bytes(_) => "bytes",
            ValueRef::Nested(nested) if matches!(*nested.value(), Value::List(_)) => "a list",
            ValueRef::Nested(_) => "a map",
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Value::Null,
            ValueRef::Bool(value) => Value::Bool(value),
            ValueRef::Int(value) => Value::Int(value),
            ValueRef::Float(value) => Value::Float(value),
            ValueRef::Decimal(value) => Value::Decimal(value.into()),
            ValueRef::Timestamp(value) => Value::Timestamp(value),
            ValueRef::String(value) => Value::String(value.into()),
            ValueRef::Bytes(value) => Value::Bytes(value.into()),
            ValueRef::Nested(nested) => nested.value().into_owned(),
        }
    }
}

/// Values of every type, for property tests.
#[cfg(test)]
pub(crate) fn arbitrary() -> impl proptest::strategy::Strategy<Value = Value> {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        (-1e300..1e300).prop_map(Value::Float),
        "-?[1-9][0-9]{0,30}\\.[0-9]{1,9}".prop_map(|text| Value::Decimal(text.parse().unwrap())),
        (0..1i64 << 55).prop_map(|at| Value::Timestamp(Timestamp::from_unix_micros(at).unwrap())),
        ".{0,12}".prop_map(Value::String),
        vec(any::<u8>(), 0..12).prop_map(Value::Bytes),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::List),
            btree_map(".{0,4}", inner, 0..3).prop_map(Value::Map),
        ]
    })
}
