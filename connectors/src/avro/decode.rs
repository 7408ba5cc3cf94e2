//! Reads the binary encoding. Whatever the bytes and the schema, it takes bounded time and memory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use storm_runtime::internal::rule::Fixed;
use storm_runtime::{Timestamp, Value, ValueRef};

use super::MAX_DEPTH;
use super::schema::{MAX_DIGITS, Node, NodeId, Schema, Unit};

/// The most memory that the lists and maps of one datum may take. An item may take no bytes at all,
/// so passing over one counts too.
const MAX_WEIGHT: usize = 128 << 20;
const VALUE_WEIGHT: usize = size_of::<Value>();
/// The least that a map with an entry allocates.
const MAP_WEIGHT: usize = 640;
/// A decimal of [`MAX_DIGITS`] fits in this many bytes.
const MAX_DECIMAL_BYTES: usize = 420;

pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Why bytes are no datum of their schema.
pub type Fault = &'static str;

const CUT_SHORT: Fault = "the bytes end too soon";
const TOO_DEEP: Fault = "it nests over 60 deep";
const OUT_OF_YEARS: Fault = "a time is outside the years -9999 to 9999";
const LONG_DECIMAL: Fault = "a decimal has over 1,000 digits";

/// A value that borrows from the datum, its schema or the caller's room where it can.
pub enum Datum<'a> {
    Borrowed(ValueRef<'a>),
    Owned(Value),
}

impl From<Datum<'_>> for Value {
    fn from(datum: Datum<'_>) -> Self {
        match datum {
            Datum::Borrowed(value) => value.into(),
            Datum::Owned(value) => value,
        }
    }
}

/// Reads a whole datum.
pub fn decode(schema: &Schema, bytes: &[u8]) -> Result<Value, Fault> {
    decode_node(schema, schema.root, bytes).map(|(value, _)| value)
}

/// Reads a datum of one of the schema's types, and says about how much memory it takes.
pub fn decode_node(schema: &Schema, id: NodeId, bytes: &[u8]) -> Result<(Value, usize), Fault> {
    let mut reader = Reader::new(schema, bytes);
    let value = reader.value(id, 0)?;
    reader.finish()?;
    Ok((value, MAX_WEIGHT - reader.weight_left))
}

pub struct Reader<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    weight_left: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, rest: bytes, weight_left: MAX_WEIGHT }
    }

    #[inline]
    pub fn finish(&self) -> Result<(), Fault> {
        if self.rest.is_empty() { Ok(()) } else { Err("bytes are left after its end") }
    }

    /// Reads a value. The digits of a decimal and the text of a date go into `room` while it lasts.
    #[inline]
    pub fn datum(
        &mut self,
        id: NodeId,
        depth: usize,
        room: &mut &'a mut [u8],
    ) -> Result<Datum<'a>, Fault> {
        let node = self.branch(id)?;
        Ok(Datum::Borrowed(match node {
            Node::Null => ValueRef::Null,
            Node::Boolean => ValueRef::Bool(self.boolean()?),
            Node::Int | Node::Long => ValueRef::Int(self.long()?),
            Node::IntegerAsDouble => ValueRef::Float(self.long()? as f64),
            Node::Float => ValueRef::Float(f32::from_le_bytes(self.array()?).into()),
            Node::Double => ValueRef::Float(f64::from_le_bytes(self.array()?)),
            Node::Bytes => ValueRef::Bytes(self.sized()?),
            Node::String => ValueRef::String(self.text()?),
            Node::Fixed(size) => ValueRef::Bytes(self.take(*size)?),
            Node::Enum(symbols) => ValueRef::String(self.choice(symbols)?.as_str()),
            Node::Timestamp(unit) => ValueRef::Timestamp(timestamp(self.long()?, *unit)?),
            Node::Decimal { size, scale, .. } => {
                let bytes = match size {
                    Some(size) => self.take(*size)?,
                    None => self.sized()?,
                };
                return decimal(bytes, (*scale).into(), room);
            }
            _ => return self.rare_datum(node, depth, room),
        }))
    }

    #[inline(never)]
    fn rare_datum(
        &mut self,
        node: &'a Node,
        depth: usize,
        room: &mut &'a mut [u8],
    ) -> Result<Datum<'a>, Fault> {
        Ok(match node {
            Node::Date => spell(civil(self.long()?, NANOS_PER_DAY)?.date(), room),
            Node::LocalTimestamp(unit) => spell(civil(self.long()?, unit.nanos())?, room),
            Node::Time(unit) => spell(time_of_day(self.long()?, *unit)?, room),
            Node::Uuid => {
                let digits = format!("{:032x}", u128::from_be_bytes(self.array()?));
                let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
                Datum::Owned(groups.join("-").into())
            }
            Node::Duration => {
                self.spend(MAP_WEIGHT)?;
                let mut parts = BTreeMap::new();
                for name in ["months", "days", "millis"] {
                    parts.insert(name.into(), Value::Int(u32::from_le_bytes(self.array()?).into()));
                }
                Datum::Owned(Value::Map(parts))
            }
            Node::BigDecimal => {
                let mut inner = Self::new(self.schema, self.sized()?);
                let bytes = inner.sized()?;
                decimal(bytes, inner.long()?, room)?
            }
            _ => Datum::Owned(self.nested(node, depth)?),
        })
    }

    pub fn value(&mut self, id: NodeId, depth: usize) -> Result<Value, Fault> {
        let mut no_room: &mut [u8] = &mut [];
        let value = Value::from(self.datum(id, depth, &mut no_room)?);
        let content = match &value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::Decimal(number) => number.as_str().len(),
            _ => 0,
        };
        self.spend(VALUE_WEIGHT + content).map(|()| value)
    }

    fn nested(&mut self, node: &'a Node, depth: usize) -> Result<Value, Fault> {
        let depth = deeper(depth)?;
        let mut entries = BTreeMap::new();
        match node {
            Node::Array(item) => {
                let mut items = Vec::new();
                self.blocks(|reader| reader.value(*item, depth).map(|value| items.push(value)))?;
                return Ok(Value::List(items));
            }
            Node::Map(value) => self.blocks(|reader| {
                let key = reader.text()?;
                reader.spend(VALUE_WEIGHT + key.len())?;
                entries.insert(key.to_owned(), reader.value(*value, depth)?);
                Ok(())
            })?,
            Node::Record(record) => {
                for field in &record.fields {
                    self.spend(VALUE_WEIGHT + field.name.len())?;
                    entries.insert(field.name.clone(), self.value(field.node, depth)?);
                }
                for (name, default, weight) in &record.added {
                    self.spend(VALUE_WEIGHT + name.len() + weight)?;
                    entries.insert(name.clone(), default.clone());
                }
            }
            _ => return Err("its schema has a union directly in a union"),
        }
        self.spend(MAP_WEIGHT).map(|()| Value::Map(entries))
    }

    /// Passes over a value. It checks lengths and choices, and not what texts and numbers hold.
    #[inline]
    pub fn skip(&mut self, id: NodeId, depth: usize) -> Result<(), Fault> {
        let node = self.branch(id)?;
        match node {
            Node::Null => Ok(()),
            Node::Boolean => self.boolean().map(drop),
            Node::Int | Node::Long | Node::IntegerAsDouble => self.long().map(drop),
            Node::Date | Node::Time(_) | Node::Timestamp(_) | Node::LocalTimestamp(_) => {
                self.long().map(drop)
            }
            Node::Enum(symbols) => self.choice(symbols).map(drop),
            Node::Float => self.take(4).map(drop),
            Node::Double => self.take(8).map(drop),
            Node::Duration => self.take(12).map(drop),
            Node::Uuid => self.take(16).map(drop),
            Node::Fixed(size) | Node::Decimal { size: Some(size), .. } => {
                self.take(*size).map(drop)
            }
            Node::Bytes | Node::String | Node::BigDecimal | Node::Decimal { .. } => {
                self.sized().map(drop)
            }
            Node::Array(_) | Node::Map(_) | Node::Union(_) | Node::Record(_) => {
                self.skip_nested(node, depth)
            }
        }
    }

    #[inline(never)]
    fn skip_nested(&mut self, node: &'a Node, depth: usize) -> Result<(), Fault> {
        let depth = deeper(depth)?;
        let skip = |reader: &mut Self, id: NodeId| {
            reader.spend(VALUE_WEIGHT)?;
            reader.skip(id, depth)
        };
        match node {
            Node::Array(item) => self.blocks(|reader| skip(reader, *item)),
            Node::Map(value) => self.blocks(|reader| {
                reader.sized()?;
                skip(reader, *value)
            }),
            Node::Record(record) => record.fields.iter().try_for_each(|it| skip(self, it.node)),
            _ => Err("its schema has a union directly in a union"),
        }
    }

    /// Calls `read` for each item of an array or a map.
    fn blocks(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                // The size of the block in bytes follows.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
        }
    }

    /// The type of the next value, which for a union is the branch that the bytes choose.
    #[inline(always)]
    fn branch(&mut self, id: NodeId) -> Result<&'a Node, Fault> {
        let nodes = &self.schema.nodes;
        match &nodes[id] {
            Node::Union(branches) => Ok(&nodes[*self.choice(branches)?]),
            node => Ok(node),
        }
    }

    /// Reads an index into the branches of a union or the symbols of an enum.
    #[inline(always)]
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Fault> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or("a union or an enum has no such choice")
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64, Fault> {
        let mut zigzag = 0u64;
        for (place, &byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                self.rest = &self.rest[place + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(if self.rest.len() < 10 { CUT_SHORT } else { "a number has over 64 bits" })
    }

    #[inline(always)]
    fn boolean(&mut self) -> Result<bool, Fault> {
        match self.array()? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err("a boolean is neither 0 nor 1"),
        }
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..count).ok_or(CUT_SHORT)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.take(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    #[inline(always)]
    fn sized(&mut self) -> Result<&'a [u8], Fault> {
        let length = usize::try_from(self.long()?).map_err(|_| "a length is negative")?;
        self.take(length)
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.sized()?).map_err(|_| "a string is not UTF-8")
    }

    #[inline]
    fn spend(&mut self, weight: usize) -> Result<(), Fault> {
        let left = self.weight_left.checked_sub(weight);
        self.weight_left = left.ok_or("its lists and maps would take over 128 MiB")?;
        Ok(())
    }
}

fn deeper(depth: usize) -> Result<usize, Fault> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(TOO_DEEP) }
}

#[inline]
fn timestamp(count: i64, unit: Unit) -> Result<Timestamp, Fault> {
    let micros = match unit {
        Unit::Millis => count.checked_mul(1000),
        Unit::Micros => Some(count),
        Unit::Nanos => Some(count.div_euclid(1000)),
    };
    micros.and_then(Timestamp::from_unix_micros).ok_or(OUT_OF_YEARS)
}

/// The date and time that is `count` units of `unit_nanos` after the start of 1970.
fn civil(count: i64, unit_nanos: i64) -> Result<DateTime, Fault> {
    let nanos = i128::from(count) * i128::from(unit_nanos);
    let seconds = i64::try_from(nanos / 1_000_000_000).map_err(|_| OUT_OF_YEARS)?;
    let since = SignedDuration::new(seconds, (nanos % 1_000_000_000) as i32);
    EPOCH.checked_add(since).map_err(|_| OUT_OF_YEARS)
}

fn time_of_day(count: i64, unit: Unit) -> Result<Time, Fault> {
    if !(0..NANOS_PER_DAY / unit.nanos()).contains(&count) {
        return Err("a time of day is outside its day");
    }
    civil(count, unit.nanos()).map(DateTime::time)
}

/// The text of a date or a time, in `room` if it has space.
fn spell<'a>(value: impl Display, room: &mut &'a mut [u8]) -> Datum<'a> {
    let mut free = &mut **room;
    let before = free.len();
    let length = write!(free, "{value}").ok().map(|()| before - free.len());
    match length.and_then(|length| str::from_utf8(room.split_off_mut(..length)?).ok()) {
        Some(text) => Datum::Borrowed(ValueRef::String(text)),
        None => Datum::Owned(value.to_string().into()),
    }
}

/// The number whose digits are `bytes`, a big-endian integer in two's complement.
#[inline]
fn decimal<'a>(bytes: &[u8], scale: i64, room: &mut &'a mut [u8]) -> Result<Datum<'a>, Fault> {
    if bytes.len() > 16 || !(0..=38).contains(&scale) {
        return long_decimal(bytes, scale).map(Datum::Owned);
    }
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    let digits = bytes.iter().fold(sign, |digits, byte| digits << 8 | i128::from(*byte));
    let number = Fixed { digits, scale: scale as u32 };
    if let Some(value) = number.to_value(room) {
        return Ok(Datum::Borrowed(value));
    }
    let mut own_room = [0; 48];
    let value = number.to_value(&mut own_room.as_mut_slice()).map(Value::from);
    value.map(Datum::Owned).ok_or(LONG_DECIMAL)
}

#[cold]
fn long_decimal(bytes: &[u8], scale: i64) -> Result<Value, Fault> {
    if bytes.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_DIGITS.into() {
        return Err(LONG_DECIMAL);
    }
    let number = BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale);
    number.to_plain_string().parse().map(Value::Decimal).map_err(|_| LONG_DECIMAL)
}
