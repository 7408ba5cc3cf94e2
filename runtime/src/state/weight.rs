//! Estimates the heap memory that a value holds, from the shape that it shows to serde.
//!
//! It errs on the high side: it allows for the allocator's overhead and for spare capacity.

use serde::Serialize;
use serde::de::value::Error;
use serde::ser::{self, Serializer};

use crate::value::ser::{INLINE, TIMESTAMP};

/// What the allocator adds to an allocation.
pub(super) const ALLOCATION: usize = 16;
/// The inline size of a string, list or map.
const HANDLE: usize = 24;
/// The least that an item takes, unless it is a byte. A [`Value`](crate::Value) takes as much.
const ITEM: usize = 32;
/// The first node of a `BTreeMap`.
const TREE_NODE: usize = 512;

#[inline]
pub(crate) fn heap_weight<T: Serialize>(value: &T) -> usize {
    if std::mem::needs_drop::<T>() { weigh(value).heap } else { 0 }
}

#[derive(Default)]
struct Weight {
    inline: usize,
    heap: usize,
}

/// A value that cannot be serialized is reported when it is to be stored.
fn weigh<T: Serialize + ?Sized>(value: &T) -> Weight {
    let mut weight = Weight::default();
    let _ = value.serialize(&mut weight);
    weight
}

impl Weight {
    fn add_buffer(&mut self, len: usize) {
        self.inline += HANDLE;
        self.heap += if len == 0 { 0 } else { len + ALLOCATION };
    }

    fn add_item<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        let Weight { inline, heap } = weigh(item);
        let place = if inline == 1 { 1 } else { inline.max(ITEM) };
        self.heap += place * 3 / 2 + heap;
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, _: $type) -> Result<(), Error> {
            self.inline += size_of::<$type>();
            Ok(())
        }
    )*};
}

/// Methods that begin a value whose fields lie inline.
macro_rules! composites {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method(self, $(_: $type),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

type Name = &'static str;

impl Serializer for &mut Weight {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_unit_struct(Name)
    }

    composites! {
        serialize_tuple(usize) serialize_tuple_struct(Name, usize) serialize_struct(Name, usize)
        serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct_variant(Name, u32, Name, usize)
    }

    fn serialize_str(self, text: &str) -> Result<(), Error> {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Error> {
        self.add_buffer(bytes.len());
        Ok(())
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.inline += HANDLE;
        Ok(())
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        it: &T,
    ) -> Result<(), Error> {
        if name == INLINE || name == TIMESTAMP {
            self.inline += ITEM;
            return Ok(());
        }
        it.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self, Error> {
        self.add_buffer(if len == Some(0) { 0 } else { 2 * ITEM });
        Ok(self)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self, Error> {
        self.add_buffer(if len == Some(0) { 0 } else { TREE_NODE });
        Ok(self)
    }
}

macro_rules! parts {
    ($($trait:ident: $($method:ident($($name:ty)?) => $add:expr),*;)*) => {$(
        impl ser::$trait for &mut Weight {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $(_: $name,)?
                part: &T,
            ) -> Result<(), Error> {
                $add(&mut **self, part)
            })*

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

fn add_field<T: Serialize + ?Sized>(weight: &mut Weight, field: &T) -> Result<(), Error> {
    field.serialize(weight)
}

parts! {
    SerializeSeq: serialize_element() => Weight::add_item;
    SerializeMap: serialize_key() => Weight::add_item, serialize_value() => Weight::add_item;
    SerializeTuple: serialize_element() => add_field;
    SerializeTupleStruct: serialize_field() => add_field;
    SerializeTupleVariant: serialize_field() => add_field;
    SerializeStruct: serialize_field(Name) => add_field;
    SerializeStructVariant: serialize_field(Name) => add_field;
}

#[test]
fn an_estimate_is_at_least_what_a_value_holds_and_not_many_times_that() {
    let texts = vec!["x".repeat(100); 1000];
    let values = vec![crate::Value::Int(1); 1000];
    for (estimate, held) in [
        (heap_weight(&texts), 1000 * (100 + size_of::<String>())),
        (heap_weight(&values), 1000 * size_of::<crate::Value>()),
        (heap_weight(&(1, vec![0u8; 1000])), 1000),
    ] {
        assert!((held..held * 2).contains(&estimate), "{estimate} for {held}");
    }
    assert_eq!(heap_weight(&(1, 2.0)), 0);
}
