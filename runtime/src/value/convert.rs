//! Conversions between Rust's types and values. None allocates unless it returns an owned type.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Decimal, DecimalRef, Nested, NestedForm, Timestamp, Value, ValueRef};
use crate::Tuple;

/// A type that can be emitted as one value. For other types, see [`Value::from_serde`].
pub trait ToValue {
    /// Borrows it as a value.
    fn to_value_ref(&self) -> ValueRef<'_>;
}

/// A type that a tuple's value can be read as.
pub trait FromValue<'a>: Sized {
    /// Reads the value, or gives `None` if it has another type or does not fit.
    fn from_value(value: ValueRef<'a>) -> Option<Self>;
}

/// The values of one emit: a Rust tuple such as `(word, count)`, an array, a slice or a `Vec` of
/// [`ToValue`]s, or a tuple that is passed on.
pub trait Values {
    /// Lends the values to `read`.
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R;

    /// Copies the values.
    fn to_values(&self) -> Vec<Value> {
        self.lend(|values| values.iter().copied().map(Value::from).collect())
    }

    /// The input that is passed on, if that is what these are.
    #[doc(hidden)]
    #[inline(always)]
    fn as_input(&self) -> Option<&Tuple<'_>> {
        None
    }
}

/// Lends values whose number is not known in advance, with no allocation for a usual one.
#[inline(always)]
pub(crate) fn lend_all<'a, R>(
    values: impl Iterator<Item = ValueRef<'a>>,
    read: impl FnOnce(&[ValueRef<'_>]) -> R,
) -> R {
    // `collect` would move the whole array.
    let mut all = SmallVec::<[_; 32]>::new();
    all.extend(values);
    read(&all)
}

impl<T: Values + ?Sized> Values for &T {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        (**self).lend(read)
    }

    #[inline(always)]
    fn as_input(&self) -> Option<&Tuple<'_>> {
        (**self).as_input()
    }
}

impl<T: ToValue> Values for [T] {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        lend_all(self.iter().map(T::to_value_ref), read)
    }
}

impl<T: ToValue> Values for Vec<T> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        self.as_slice().lend(read)
    }
}

impl<T: ToValue, const N: usize> Values for [T; N] {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        read(&self.each_ref().map(T::to_value_ref))
    }
}

macro_rules! tuples {
    ($($name:ident)*) => {
        impl<$($name: ToValue),*> Values for ($($name,)*) {
            #[inline]
            #[allow(non_snake_case)]
            fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
                let ($($name,)*) = self;
                read(&[$($name.to_value_ref()),*])
            }
        }
        tuples!(@shorter $($name)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
}
tuples!(A B C D E F G H I J K L M N O P);

macro_rules! to_value_ref {
    ($($type:ty: |$this:ident| $value:expr;)*) => {$(
        impl ToValue for $type {
            #[inline]
            fn to_value_ref(&self) -> ValueRef<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}
to_value_ref! {
    ValueRef<'_>: |value| *value;
    bool: |value| ValueRef::Bool(*value);
    f32: |value| ValueRef::Float((*value).into());
    f64: |value| ValueRef::Float(*value);
    Decimal: |value| ValueRef::Decimal(value.borrowed());
    Timestamp: |value| ValueRef::Timestamp(*value);
    str: |value| ValueRef::String(value);
    String: |value| ValueRef::String(value);
    [u8]: |value| ValueRef::Bytes(value);
    Vec<u8>: |value| ValueRef::Bytes(value);
    Value: |value| match value {
        Value::Null => ValueRef::Null,
        Value::Bool(value) => value.to_value_ref(),
        Value::Int(value) => value.to_value_ref(),
        Value::Float(value) => value.to_value_ref(),
        Value::Decimal(value) => value.to_value_ref(),
        Value::Timestamp(value) => value.to_value_ref(),
        Value::String(value) => value.to_value_ref(),
        Value::Bytes(value) => value.to_value_ref(),
        Value::List(_) | Value::Map(_) => ValueRef::Nested(Nested(NestedForm::Owned(value))),
    };
}

impl<T: ToValue + ?Sized> ToValue for &T {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        (**self).to_value_ref()
    }
}

impl<T: ToValue + ?Sized> ToValue for Box<T> {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        (**self).to_value_ref()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::to_value_ref)
    }
}

macro_rules! from_value {
    ($($type:ty: $($pattern:pat => $value:expr),*;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            #[inline]
            fn from_value(value: ValueRef<'a>) -> Option<Self> {
                #[allow(unreachable_patterns)]
                match value {
                    $($pattern => $value,)*
                    _ => None,
                }
            }
        }
    )*};
}
from_value! {
    ValueRef<'a>: value => Some(value);
    Value: value => Some(value.into());
    bool: ValueRef::Bool(value) => Some(value);
    f64: ValueRef::Float(value) => Some(value),
        ValueRef::Int(value) => Some(value as f64),
        ValueRef::Decimal(value) => value.text().parse().ok();
    Decimal: ValueRef::Decimal(value) => Some(value.into()),
        ValueRef::Int(value) => Some(Decimal::from_integer(value)),
        ValueRef::Float(value) => format!("{value:?}").parse().ok();
    Timestamp: ValueRef::Timestamp(value) => Some(value);
    &'a str: ValueRef::String(value) => Some(value);
    String: ValueRef::String(value) => Some(value.into());
    &'a [u8]: ValueRef::Bytes(value) => Some(value);
    Vec<u8>: ValueRef::Bytes(value) => Some(value.into());
    Vec<Value>: value => match value.into() {
        Value::List(items) => Some(items),
        _ => None,
    };
    BTreeMap<String, Value>: value => match value.into() {
        Value::Map(entries) => Some(entries),
        _ => None,
    };
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    #[inline]
    fn from_value(value: ValueRef<'a>) -> Option<Self> {
        match value {
            ValueRef::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        to_value_ref! {
            $type: |value| i64::try_from(*value)
                .map_or_else(|_| ValueRef::Decimal(DecimalRef::unsigned(*value as u64)), ValueRef::Int);
        }
        from_value! {
            $type: ValueRef::Int(value) => value.try_into().ok(),
                ValueRef::Decimal(value) => value.to_integer()?.try_into().ok();
        }
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                value.to_value_ref().into()
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

macro_rules! into_value {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}
into_value! {
    bool => Bool,
    f64 => Float,
    Decimal => Decimal,
    Timestamp => Timestamp,
    &str => String,
    String => String,
    Vec<u8> => Bytes,
    Vec<Value> => List,
    BTreeMap<String, Value> => Map,
}
