//! From any serde type straight to [tagged bytes](super::encoding), with no [`Value`] between.
//!
//! The bytes decode to what [`Value::from_serde`] gives, though a map's entries are not sorted.

use std::fmt::Display;
use std::io::Write;

use serde::de::value::Error as SerdeError;
use serde::ser::{self, Error as _, Serialize};

use super::encoding::{self, MAX_DEPTH, tag};
use super::ser::{DECIMAL, TIMESTAMP, TRANSIENT, key_text};
use super::{ToValue, Value, ValueRef};
use crate::{Error, Result};

/// The bytes of a length or a count.
const COUNT_BYTES: usize = 4;

/// Appends a value for [`Reader::stored`](encoding::Reader::stored).
pub(crate) fn store_serde<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.serialize(Writer { out, depth: MAX_DEPTH }).map_err(Error::fatal)
}

type Written<T = ()> = Result<T, SerdeError>;

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// How many more lists and maps may nest.
    depth: usize,
}

/// A list or a map that is being written.
struct Parts<'a> {
    writer: Writer<'a>,
    /// Where its count goes, and that count so far.
    count_at: usize,
    count: u32,
}

impl<'a> Writer<'a> {
    #[inline]
    fn scalar(self, value: ValueRef<'_>) -> Written {
        encoding::write(value, self.out);
        Ok(())
    }

    /// Writes a tag, and leaves room for a count. Returns where that is.
    #[inline]
    fn begin(&mut self, tag: u8) -> usize {
        self.out.extend_from_slice(&[tag, 0, 0, 0, 0]);
        self.out.len() - COUNT_BYTES
    }

    #[inline]
    fn set_count(&mut self, at: usize, count: u32) {
        self.out[at..at + COUNT_BYTES].copy_from_slice(&count.to_le_bytes());
    }

    #[inline]
    fn parts(mut self, tag: u8) -> Written<Parts<'a>> {
        let count_at = self.begin(tag);
        Ok(Parts { writer: self, count_at, count: 0 })
    }

    #[inline]
    fn inner_depth(&self) -> Written<usize> {
        let too_deep = || SerdeError::custom(format_args!("it nests over {MAX_DEPTH} deep"));
        self.depth.checked_sub(1).ok_or_else(too_deep)
    }

    /// Begins the map of one entry that stands for an enum's variant.
    #[inline]
    fn variant(self, name: &str) -> Written<Self> {
        let depth = self.inner_depth()?;
        self.out.extend_from_slice(&[tag::MAP, 1, 0, 0, 0]);
        encoding::store_bytes(name.as_bytes(), self.out);
        Ok(Self { out: self.out, depth })
    }
}

impl Parts<'_> {
    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, item: &T) -> Written {
        self.count += 1;
        let depth = self.writer.inner_depth()?;
        item.serialize(Writer { out: self.writer.out, depth })
    }

    #[inline]
    fn finish(mut self) -> Written {
        self.writer.set_count(self.count_at, self.count);
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) = $written:expr;)*) => {$(
        #[inline]
        fn $method(self, $value: $type) -> Written {
            self.scalar($written)
        }
    )*};
}

/// Methods for the rare scalars, whose forms [`Value::from_serde`] knows.
macro_rules! as_values {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, value: $type) -> Written {
            self.scalar(Value::from_serde(&value).map_err(SerdeError::custom)?.to_value_ref())
        }
    )*};
}

type Name = &'static str;

impl<'a> ser::Serializer for Writer<'a> {
    type Ok = ();
    type Error = SerdeError;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    scalars! {
        serialize_bool(value: bool) = ValueRef::Bool(value);
        serialize_i8(value: i8) = ValueRef::Int(value.into());
        serialize_i16(value: i16) = ValueRef::Int(value.into());
        serialize_i32(value: i32) = ValueRef::Int(value.into());
        serialize_i64(value: i64) = ValueRef::Int(value);
        serialize_u8(value: u8) = ValueRef::Int(value.into());
        serialize_u16(value: u16) = ValueRef::Int(value.into());
        serialize_u32(value: u32) = ValueRef::Int(value.into());
        serialize_u64(value: u64) = value.to_value_ref();
        serialize_f32(value: f32) = ValueRef::Float(value.into());
        serialize_f64(value: f64) = ValueRef::Float(value);
        serialize_str(value: &str) = ValueRef::String(value);
        serialize_bytes(value: &[u8]) = ValueRef::Bytes(value);
        serialize_unit_struct(_name: Name) = ValueRef::Null;
    }

    as_values! { serialize_i128(i128) serialize_u128(u128) serialize_char(char) }

    fn serialize_none(self) -> Written {
        self.scalar(ValueRef::Null)
    }

    fn serialize_unit(self) -> Written {
        self.scalar(ValueRef::Null)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Written {
        self.scalar(ValueRef::String(variant))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn collect_str<T: Display + ?Sized>(mut self, value: &T) -> Written {
        let length_at = self.begin(tag::STRING);
        write!(self.out, "{value}").map_err(SerdeError::custom)?;
        self.set_count(length_at, (self.out.len() - length_at - COUNT_BYTES) as u32);
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Written {
        if name == TRANSIENT {
            return self.scalar(ValueRef::Null);
        }
        let start = self.out.len();
        value.serialize(Writer { out: self.out, depth: self.depth })?;
        match (name, &self.out[start..]) {
            (DECIMAL, [tag::STRING, ..]) => self.out[start] = tag::DECIMAL,
            (TIMESTAMP, [tag::STRING, _, _, _, _, text @ ..]) => {
                let time = String::from_utf8_lossy(text).parse().map_err(SerdeError::custom)?;
                self.out.truncate(start);
                return self.scalar(ValueRef::Timestamp(time));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Written {
        value.serialize(self.variant(variant)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Written<Parts<'a>> {
        self.parts(tag::LIST)
    }

    fn serialize_tuple(self, _: usize) -> Written<Parts<'a>> {
        self.parts(tag::LIST)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Written<Parts<'a>> {
        self.parts(tag::LIST)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, name: Name, _: usize) -> Written<Parts<'a>> {
        self.variant(name)?.parts(tag::LIST)
    }

    fn serialize_map(self, _: Option<usize>) -> Written<Parts<'a>> {
        self.parts(tag::MAP)
    }

    fn serialize_struct(self, _: Name, _: usize) -> Written<Parts<'a>> {
        self.parts(tag::MAP)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, name: Name, _: usize) -> Written<Parts<'a>> {
        self.variant(name)?.parts(tag::MAP)
    }
}

macro_rules! parts {
    ($($trait:ident::$method:ident($($name:ident)?))*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = ();
            type Error = SerdeError;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? item: &T) -> Written {
                $(encoding::store_bytes($name.as_bytes(), self.writer.out);)?
                self.item(item)
            }

            #[inline]
            fn end(self) -> Written {
                self.finish()
            }
        }
    )*};
}

parts! {
    SerializeSeq::serialize_element()
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(name)
    SerializeStructVariant::serialize_field(name)
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = ();
    type Error = SerdeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        encoding::store_bytes(key_text(key)?.as_bytes(), self.writer.out);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.item(value)
    }

    fn end(self) -> Written {
        self.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn stored<T: Serialize>(value: &T) -> Option<Value> {
        let mut bytes = Vec::new();
        store_serde(value, &mut bytes).ok()?;
        Some(encoding::decode(&bytes).unwrap())
    }

    #[derive(serde::Serialize)]
    enum Shapes {
        Unit,
        Newtype(u64),
        Tuple(i128, char, f32),
        Struct { z: Option<()>, a: BTreeMap<i32, std::net::Ipv4Addr> },
    }

    #[test]
    fn each_shape_is_stored_as_its_value_and_no_deeper_than_can_be_read() {
        let shapes = [
            Shapes::Unit,
            Shapes::Newtype(u64::MAX),
            Shapes::Tuple(i128::MIN, 'é', 0.5),
            Shapes::Struct { z: None, a: [(-1, std::net::Ipv4Addr::LOCALHOST)].into() },
        ];
        assert_eq!(stored(&shapes), Value::from_serde(&shapes).ok());
        let nest = |depth| (0..depth).fold(Value::Null, |inner, _| Value::List(vec![inner]));
        assert_eq!(stored(&nest(MAX_DEPTH)), Some(nest(MAX_DEPTH)));
        assert_eq!(stored(&nest(MAX_DEPTH + 1)), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_value_is_stored_as_itself(value in crate::value::arbitrary()) {
            prop_assert_eq!(stored(&value), Some(value));
        }
    }
}
