//! Values in a few opcodes of Python's pickle format. Pure.
//!
//! Python could not decode our tagged values at speed, and this format is the one that its standard
//! library reads and writes in C with all our types. Nothing is stored in it, and decoding calls
//! nothing. Tuples give a message its structure, and are never values.

use std::ops::Range;

use bigdecimal::num_bigint::BigInt;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::value::encoding::Reader;
use crate::{DecimalRef, Timestamp, ToValue, Value, ValueRef};

/// The opcodes, by their names in `pickletools`.
mod op {
    pub const PROTO: u8 = 0x80;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const BINFLOAT: u8 = b'G';
    pub const BINUNICODE: u8 = b'X';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const EMPTY_LIST: u8 = b']';
    pub const LIST: u8 = b'l';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const EMPTY_DICT: u8 = b'}';
    pub const DICT: u8 = b'd';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const GLOBAL: u8 = b'c';
    pub const REDUCE: u8 = b'R';
    pub const BINGET: u8 = b'h';
}

/// Puts `Decimal`, `datetime` and UTC in the memo, at the three places below.
const GLOBALS: &[u8] = b"cdecimal\nDecimal\nq\x000cdatetime\ndatetime\nq\x010\
                         cstorm_node._time\nUTC\nq\x020";
const DECIMAL: u8 = 0;
const DATETIME: u8 = 1;
const UTC: u8 = 2;

/// An integer of more bytes has more digits than a decimal may.
const MAX_INTEGER_BYTES: usize = 4000;

/// Writes a request: a tuple of the name of a method of the child, and its arguments.
pub(super) struct Request(Vec<u8>);

impl Request {
    pub fn new(method: &str) -> Self {
        let mut request = Self(Vec::with_capacity(256));
        request.0.extend([0, 0, 0, 0, op::PROTO, 3]);
        request.0.extend(GLOBALS);
        request.begin();
        request.text(method);
        request
    }

    /// Makes room for values that become part of a request later, by [`tuple_of`](Self::tuple_of).
    pub fn part() -> Self {
        Self(Vec::new())
    }

    pub fn tuple_of(&mut self, part: &Self) {
        self.begin();
        self.0.extend_from_slice(&part.0);
        self.end_tuple();
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Ends the request, and gives it with its length in front.
    pub fn into_frame(mut self) -> Vec<u8> {
        self.0.extend([op::TUPLE, op::STOP]);
        let length = (self.0.len() - 4) as u32;
        self.0[..4].copy_from_slice(&length.to_le_bytes());
        self.0
    }

    /// Begins a tuple or a dict.
    #[inline]
    pub fn begin(&mut self) {
        self.0.push(op::MARK);
    }

    #[inline]
    pub fn end_tuple(&mut self) {
        self.0.push(op::TUPLE);
    }

    pub fn end_dict(&mut self) {
        self.0.push(op::DICT);
    }

    /// Writes what stands for the stored value of a key that has none.
    #[inline]
    pub fn absent(&mut self) {
        self.0.push(op::EMPTY_TUPLE);
    }

    pub fn integers(&mut self, integers: impl IntoIterator<Item = i64>) {
        self.begin();
        integers.into_iter().for_each(|integer| self.integer(integer));
        self.end_tuple();
    }

    #[inline]
    pub fn integer(&mut self, integer: i64) {
        if let Ok(small) = i32::try_from(integer) {
            self.0.push(op::BININT);
            self.0.extend_from_slice(&small.to_le_bytes());
        } else {
            self.0.extend_from_slice(&[op::LONG1, 8]);
            self.0.extend_from_slice(&integer.to_le_bytes());
        }
    }

    #[inline]
    pub fn text(&mut self, text: &str) {
        self.sized(op::BINUNICODE, text.as_bytes());
    }

    #[inline]
    fn sized(&mut self, opcode: u8, bytes: &[u8]) {
        self.0.push(opcode);
        self.0.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub fn value(&mut self, value: ValueRef<'_>) {
        match value {
            ValueRef::String(text) => self.text(text),
            ValueRef::Int(integer) => self.integer(integer),
            other => self.other_value(other),
        }
    }

    fn other_value(&mut self, value: ValueRef<'_>) {
        match value {
            ValueRef::String(_) | ValueRef::Int(_) => self.value(value),
            ValueRef::Null => self.0.push(op::NONE),
            ValueRef::Bool(is) => self.0.push(if is { op::NEWTRUE } else { op::NEWFALSE }),
            ValueRef::Float(float) => {
                self.0.push(op::BINFLOAT);
                self.0.extend(float.to_be_bytes());
            }
            ValueRef::Decimal(decimal) => {
                self.0.extend([op::BINGET, DECIMAL]);
                self.text(&decimal.text());
                self.0.extend([op::TUPLE1, op::REDUCE]);
            }
            ValueRef::Timestamp(time) => self.time(time),
            ValueRef::Bytes(bytes) => self.sized(op::BINBYTES, bytes),
            ValueRef::Nested(_) => self.owned(&Value::from(value)),
        }
    }

    pub fn owned(&mut self, value: &Value) {
        match value {
            Value::List(items) => {
                self.begin();
                items.iter().for_each(|item| self.owned(item));
                self.0.push(op::LIST);
            }
            Value::Map(entries) => {
                self.begin();
                for (key, value) in entries {
                    self.text(key);
                    self.owned(value);
                }
                self.end_dict();
            }
            scalar => self.value(scalar.to_value_ref()),
        }
    }

    /// Writes a time as `datetime` pickles itself. That has no year before 1, so such a time is text.
    fn time(&mut self, time: Timestamp) {
        const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
        let civil = EPOCH.checked_add(SignedDuration::from_micros(time.unix_micros()));
        let Some(civil) = civil.ok().filter(|civil| civil.year() >= 1) else {
            return self.text(&time.to_string());
        };
        self.0.extend([op::BINGET, DATETIME, op::SHORT_BINBYTES, 10]);
        self.0.extend(civil.year().to_be_bytes());
        let parts = [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
        self.0.extend(parts.map(|part| part as u8));
        self.0.extend(&(civil.subsec_nanosecond() / 1000).to_be_bytes()[1..]);
        self.0.extend([op::BINGET, UTC, op::TUPLE2, op::REDUCE]);
    }
}

/// One item of a message. Text and the items of tuples lie in the message's arenas.
#[derive(Debug)]
pub(super) enum Item {
    Value(Value),
    Text(Range<usize>),
    Tuple(Range<usize>),
}

/// What becomes of an integer of more than 64 bits.
#[derive(Clone, Copy)]
pub(super) enum LargeIntegers {
    Decimal,
    /// It becomes a map that Python makes an integer of again.
    Tagged,
}

/// A decoded tuple, and all that is in it.
#[derive(Debug, Default)]
pub(super) struct Message {
    text: String,
    items: Vec<Item>,
    root: Range<usize>,
}

/// The reason why some bytes are no message. It follows "the child sent".
pub(super) type Flaw = &'static str;

const GARBLED: Flaw = "bytes that are no reply";

impl Message {
    pub fn decode(reader: &mut Reader<'_>, large: LargeIntegers) -> Result<Self, Flaw> {
        // A usual reply then needs no more room.
        let items = (reader.0.len() / 4).min(8192);
        let message = Self { items: Vec::with_capacity(items), ..Self::default() };
        let stack = Vec::with_capacity(items / 2);
        let mut decoder = Decoder { large, message, stack, marks: Vec::new() };
        loop {
            let [opcode] = reader.array().ok_or(GARBLED)?;
            if opcode == op::STOP {
                let Some(Item::Tuple(root)) = decoder.stack.pop() else { return Err(GARBLED) };
                return Ok(Self { root, ..decoder.message });
            }
            decoder.step(opcode, reader).ok_or_else(|| flaw_of(opcode))?;
        }
    }

    pub fn root(&self) -> &[Item] {
        &self.items[self.root.clone()]
    }

    /// The items of a tuple. Any other item has none.
    #[inline]
    pub fn items_of(&self, item: &Item) -> &[Item] {
        match item {
            Item::Tuple(range) => &self.items[range.clone()],
            _ => &[],
        }
    }

    /// Borrows an item as a value. A tuple is null.
    #[inline]
    pub fn lend<'a>(&'a self, item: &'a Item) -> ValueRef<'a> {
        match item {
            Item::Text(range) => ValueRef::String(&self.text[range.clone()]),
            Item::Value(value) => value.to_value_ref(),
            Item::Tuple(_) => ValueRef::Null,
        }
    }

    fn own(&self, item: Item) -> Option<Value> {
        match item {
            Item::Value(value) => Some(value),
            Item::Text(range) => Some(self.text[range].into()),
            Item::Tuple(_) => None,
        }
    }
}

fn flaw_of(opcode: u8) -> Flaw {
    match opcode {
        op::BINUNICODE => "text with a lone surrogate, which is not Unicode",
        op::LONG1 | op::LONG4 | op::REDUCE => "a number or a time that is out of range",
        _ => GARBLED,
    }
}

struct Decoder {
    large: LargeIntegers,
    message: Message,
    stack: Vec<Item>,
    /// The stack's height at each open mark.
    marks: Vec<usize>,
}

impl Decoder {
    #[inline]
    fn step(&mut self, opcode: u8, reader: &mut Reader<'_>) -> Option<()> {
        let short = |reader: &mut Reader<'_>| Some(usize::from(reader.array::<1>()?[0]));
        let value = match opcode {
            op::BINUNICODE => {
                let text = &mut self.message.text;
                let start = text.len();
                text.push_str(str::from_utf8(reader.sized()?).ok()?);
                self.stack.push(Item::Text(start..text.len()));
                return Some(());
            }
            op::EMPTY_TUPLE => return self.make_tuple(self.stack.len()),
            op::TUPLE1 | op::TUPLE2 | op::TUPLE3 => {
                let count = usize::from(opcode - op::TUPLE1) + 1;
                return self.make_tuple(self.stack.len().checked_sub(count)?);
            }
            op::TUPLE => {
                let start = self.close_mark()?;
                return self.make_tuple(start);
            }
            op::MARK => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            op::APPEND => return self.fill(self.stack.len().checked_sub(1)?),
            op::SETITEM => return self.fill(self.stack.len().checked_sub(2)?),
            op::APPENDS | op::SETITEMS => {
                let start = self.close_mark()?;
                return self.fill(start);
            }
            op::PROTO => return short(reader).map(drop),
            op::NONE => Value::Null,
            op::NEWTRUE | op::NEWFALSE => Value::Bool(opcode == op::NEWTRUE),
            op::BININT1 => Value::Int(short(reader)? as i64),
            op::BININT2 => Value::Int(u16::from_le_bytes(reader.array()?).into()),
            op::BININT => Value::Int(i32::from_le_bytes(reader.array()?).into()),
            op::LONG1 => {
                let length = short(reader)?;
                self.integer(reader.0.split_off(..length)?)?
            }
            op::LONG4 => self.integer(reader.sized()?)?,
            op::BINFLOAT => Value::Float(f64::from_be_bytes(reader.array()?)),
            op::SHORT_BINBYTES => {
                let length = short(reader)?;
                Value::Bytes(reader.0.split_off(..length)?.into())
            }
            op::BINBYTES => Value::Bytes(reader.sized()?.into()),
            op::EMPTY_LIST => Value::List(Vec::new()),
            op::EMPTY_DICT => Value::Map(Default::default()),
            // The argument tells which of the two functions this is, so its name is passed over.
            op::GLOBAL => {
                let end = memchr::memchr_iter(b'\n', reader.0).nth(1)?;
                reader.0.split_off(..=end)?;
                Value::Null
            }
            op::REDUCE => self.reduce()?,
            _ => return None,
        };
        self.stack.push(Item::Value(value));
        Some(())
    }

    fn close_mark(&mut self) -> Option<usize> {
        self.marks.pop().filter(|start| *start <= self.stack.len())
    }

    #[inline]
    fn make_tuple(&mut self, start: usize) -> Option<()> {
        let items = &mut self.message.items;
        let first = items.len();
        items.extend(self.stack.drain(start..));
        self.stack.push(Item::Tuple(first..items.len()));
        Some(())
    }

    /// Moves the items from `start` on into the list or the map before them.
    fn fill(&mut self, start: usize) -> Option<()> {
        let values = self.stack.drain(start..).map(|item| self.message.own(item));
        let values = values.collect::<Option<Vec<_>>>()?;
        match self.stack.last_mut()? {
            Item::Value(Value::List(items)) => items.extend(values),
            Item::Value(Value::Map(entries)) => {
                let mut values = values.into_iter();
                while let Some(key) = values.next() {
                    let Value::String(key) = key else { return None };
                    entries.insert(key, values.next()?);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Reads an integer in two's complement, with its lowest byte first.
    fn integer(&self, bytes: &[u8]) -> Option<Value> {
        if bytes.len() <= 8 {
            let is_negative = bytes.last().is_some_and(|highest| *highest >= 0x80);
            let mut word = [if is_negative { 0xff } else { 0 }; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            return Some(Value::Int(i64::from_le_bytes(word)));
        }
        let bytes = Some(bytes).filter(|bytes| bytes.len() <= MAX_INTEGER_BYTES)?;
        let digits = BigInt::from_signed_bytes_le(bytes).to_string();
        Some(match self.large {
            LargeIntegers::Decimal => Value::Decimal(DecimalRef::checked(&digits)?.into()),
            LargeIntegers::Tagged => Value::Map([("$int".into(), Value::String(digits))].into()),
        })
    }

    /// Makes a decimal of its digits, or a time of its microseconds.
    fn reduce(&mut self) -> Option<Value> {
        let arguments = self.stack.pop()?;
        self.stack.pop()?;
        match self.message.lend(self.message.items_of(&arguments).first()?) {
            ValueRef::String(digits) => Some(Value::Decimal(DecimalRef::checked(digits)?.into())),
            ValueRef::Int(micros) => Timestamp::from_unix_micros(micros).map(Value::Timestamp),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values_of(bytes: &[u8], large: LargeIntegers) -> Result<String, Flaw> {
        let message = Message::decode(&mut Reader(bytes), large)?;
        let values = message.root().iter().map(|item| Value::from(message.lend(item)));
        Ok(Value::List(values.collect()).to_string())
    }

    #[test]
    fn integers_keep_their_sign_and_size() {
        // Python's pickle of `(-2**31 - 1, 2**63 - 1, 2**64)`.
        let bytes = b"\x80\x03\x8a\x05\xff\xff\xff\x7f\xff\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f\
                      \x8a\x09\0\0\0\0\0\0\0\0\x01\x87.";
        assert_eq!(
            values_of(bytes, LargeIntegers::Decimal).unwrap(),
            "[-2147483649,9223372036854775807,18446744073709551616]"
        );
        let tagged = values_of(bytes, LargeIntegers::Tagged).unwrap();
        assert!(tagged.ends_with(r#"{"$int":"18446744073709551616"}]"#), "{tagged}");
    }

    #[test]
    fn a_lone_surrogate_is_named() {
        let flaw = values_of(b"X\x03\0\0\0\xed\xa0\x80\x85.", LargeIntegers::Decimal).unwrap_err();
        assert!(flaw.contains("surrogate"));
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_run_of_opcodes_panics(
            bytes in prop::collection::vec(
                prop::sample::select(&b"().NKX]}aesutRc\n\0\x01\x85\x86\x8a"[..]),
                0..24,
            )
        ) {
            if let Ok(text) = values_of(&bytes, LargeIntegers::Tagged) {
                prop_assert!(text.starts_with('[') && bytes.contains(&op::STOP));
            }
        }
    }
}
