//! Writes values in the binary encoding. A value that its type cannot hold is refused, and never
//! rounded, except to a `float` or a `double` and to the unit of a time.

use std::collections::BTreeMap;
use std::str::FromStr;

use bigdecimal::{BigDecimal, ToPrimitive};
use jiff::civil::{DateTime, Time};
use storm_runtime::internal::rule;
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

use super::MAX_DEPTH;
use super::decode::EPOCH;
use super::plan::find;
use super::schema::{MAX_DIGITS, Node, NodeId, Record, Schema, Unit};
use crate::service::write_plain;

/// The most lists and maps that are tried for one datum. Each branch of a union may be tried.
const MAX_TRIES: usize = 1 << 20;

/// Which values a type takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// It takes only values that read back as they are.
    Exact,
    /// It also takes what stands for such a value, as the text `12` does for a `long`.
    Converted,
    /// It converts too, but a record takes no map with a key for which it has no field.
    Whole,
}

/// Appends one value as a whole datum.
pub fn encode(schema: &Schema, value: &Value, fit: Fit, out: &mut Vec<u8>) -> Result<(), String> {
    Encoder { schema, fit, out, tries_left: MAX_TRIES }.value(schema.root, value, 0)
}

/// Writes the tuples of one stream as records of a schema.
pub struct RecordWriter {
    /// For each field of the record, the place of the tuple's field that fills it.
    sources: Vec<Option<usize>>,
}

impl RecordWriter {
    /// It fails if the schema is no record, or needs a field that the tuples lack.
    pub fn new(schema: &Schema, fields: &[String]) -> Result<Self, String> {
        let record = schema.record(schema.root).ok_or("it is not the schema of a record")?;
        let mut sources = vec![None; record.fields.len()];
        for (source, name) in fields.iter().enumerate() {
            let place = find(record, name).or_else(|| find(record, &super::derive::name_for(name)));
            // A field of the very name counts before one with another spelling.
            if let Some(place) = place
                && (sources[place].is_none() || record.fields[place].name == *name)
            {
                sources[place] = Some(source);
            }
        }
        let mut unfilled =
            record.fields.iter().zip(&sources).filter(|(_, source)| source.is_none());
        match unfilled
            .find(|(it, _)| it.default.is_none() && null_branch(schema, it.node).is_none())
        {
            Some((field, _)) => {
                Err(format!("it needs a field {:?}, which the input lacks", field.name))
            }
            None => Ok(Self { sources }),
        }
    }

    /// Whether the record has a place for the tuple's field at this place.
    pub fn writes(&self, source: usize) -> bool {
        self.sources.contains(&Some(source))
    }

    /// Appends a tuple. `schema` is the one that the writer was made for.
    pub fn write(
        &self,
        schema: &Schema,
        values: &[ValueRef<'_>],
        fit: Fit,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let mut encoder = Encoder { schema, fit, out, tries_left: MAX_TRIES };
        let fields = schema.record(schema.root).map_or(&[][..], |record| &record.fields);
        for (field, source) in fields.iter().zip(&self.sources) {
            let written = match (source.map(|source| values[source]), &field.default) {
                (Some(nested @ ValueRef::Nested(_)), _) => {
                    encoder.value(field.node, &nested.into(), 0)
                }
                (None, Some(default)) => {
                    encoder.out.extend(default);
                    Ok(())
                }
                (value, _) => encoder.scalar(field.node, value.unwrap_or(ValueRef::Null)),
            };
            written.map_err(|why| format!("field {:?}: {why}", field.name))?;
        }
        Ok(())
    }
}

fn null_branch(schema: &Schema, id: NodeId) -> Option<usize> {
    schema.branches(&id).iter().position(|branch| matches!(schema.nodes[*branch], Node::Null))
}

struct Encoder<'a> {
    schema: &'a Schema,
    fit: Fit,
    out: &'a mut Vec<u8>,
    tries_left: usize,
}

impl Encoder<'_> {
    fn scalar(&mut self, id: NodeId, value: ValueRef<'_>) -> Result<(), String> {
        let schema = self.schema;
        let is_union = matches!(schema.nodes[id], Node::Union(_));
        let start = self.out.len();
        let fits: &[Fit] =
            if self.fit == Fit::Exact { &[Fit::Exact] } else { &[Fit::Exact, Fit::Converted] };
        for fit in fits {
            for (index, branch) in schema.branches(&id).iter().enumerate() {
                let node = &schema.nodes[*branch];
                if *fit == Fit::Exact && !is_native(node, value) {
                    continue;
                }
                if is_union {
                    write_long(index as i64, self.out);
                }
                if write_scalar(node, value, self.out).is_some() {
                    return Ok(());
                }
                self.out.truncate(start);
            }
        }
        Err(self.misfit(id, value))
    }

    fn value(&mut self, id: NodeId, value: &Value, depth: usize) -> Result<(), String> {
        if !matches!(value, Value::List(_) | Value::Map(_)) {
            return self.scalar(id, value.to_value_ref());
        }
        if depth == MAX_DEPTH {
            return Err(format!("it nests over {MAX_DEPTH} deep"));
        }
        let schema = self.schema;
        let is_union = matches!(schema.nodes[id], Node::Union(_));
        let start = self.out.len();
        let mut failure = None;
        // A record that has no place for some of a map's keys is the last resort.
        for drops_keys in [false, true] {
            for (index, branch) in schema.branches(&id).iter().enumerate() {
                let node = &schema.nodes[*branch];
                if is_union && drops_keys != lacks_a_key(node, value) || !is_union && drops_keys {
                    continue;
                }
                let left = self.tries_left.checked_sub(1);
                self.tries_left = left.ok_or("it has too many lists and maps")?;
                if is_union {
                    write_long(index as i64, self.out);
                }
                match self.nested(node, value, depth + 1) {
                    Some(Ok(())) => return Ok(()),
                    Some(Err(why)) => failure = failure.or(Some(why)),
                    None => {}
                }
                self.out.truncate(start);
            }
        }
        Err(failure.unwrap_or_else(|| self.misfit(id, value.to_value_ref())))
    }

    /// Gives `None` if the type is not one for such a value.
    fn nested(&mut self, node: &Node, value: &Value, depth: usize) -> Option<Result<(), String>> {
        Some(match (node, value) {
            (Node::Array(item), Value::List(items)) => {
                self.block(items.iter(), |encoder, value| encoder.value(*item, value, depth))
            }
            (Node::Map(item), Value::Map(entries)) => {
                self.block(entries.iter(), |encoder, (key, value)| {
                    write_bytes(key.as_bytes(), encoder.out);
                    encoder.value(*item, value, depth)
                })
            }
            (Node::Record(record), Value::Map(entries)) => self.record(record, entries, depth),
            (Node::Duration, Value::Map(entries)) => {
                for name in ["months", "days", "millis"] {
                    let count = u32::try_from(integer(entries.get(name)?.to_value_ref())?).ok()?;
                    self.out.extend(count.to_le_bytes());
                }
                Ok(())
            }
            _ => return None,
        })
    }

    fn block<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<(), String>,
    ) -> Result<(), String> {
        if items.len() > 0 {
            write_long(items.len() as i64, self.out);
        }
        for item in items {
            write(self, item)?;
        }
        self.out.push(0);
        Ok(())
    }

    fn record(
        &mut self,
        record: &Record,
        entries: &BTreeMap<String, Value>,
        depth: usize,
    ) -> Result<(), String> {
        let mut values: Vec<_> = record.fields.iter().map(|it| entries.get(&it.name)).collect();
        if values.iter().flatten().count() < entries.len() {
            let is_placed = |key: &str| record.fields.iter().any(|field| field.name == key);
            for (key, value) in entries.iter().filter(|(key, _)| !is_placed(key)) {
                let place = find(record, key).filter(|_| self.fit != Fit::Exact);
                match place.filter(|place| values[*place].is_none()) {
                    Some(place) => values[place] = Some(value),
                    None if self.fit == Fit::Converted => {}
                    None => return Err(format!("{} has no field {key:?}", record.name)),
                }
            }
        }
        for (field, value) in record.fields.iter().zip(values) {
            match (value, &field.default) {
                (None, Some(default)) => self.out.extend(default),
                (value, _) => (self.value(field.node, value.unwrap_or(&Value::Null), depth))
                    .map_err(|why| format!("field {:?}: {why}", field.name))?,
            }
        }
        Ok(())
    }

    #[cold]
    fn misfit(&self, id: NodeId, value: ValueRef<'_>) -> String {
        let branches = self.schema.branches(&id).iter().take(8);
        let types: Vec<_> = branches.map(|branch| self.schema.nodes[*branch].describe()).collect();
        format!("{} cannot be written as {}", rule::shown(value), types.join(" or "))
    }
}

fn lacks_a_key(node: &Node, value: &Value) -> bool {
    let (Node::Record(record), Value::Map(entries)) = (node, value) else { return false };
    entries.keys().any(|key| !record.fields.iter().any(|field| field.name == *key))
}

/// Whether the type is one that holds such a value as it is.
fn is_native(node: &Node, value: ValueRef<'_>) -> bool {
    match value {
        ValueRef::Null => matches!(node, Node::Null),
        ValueRef::Bool(_) => matches!(node, Node::Boolean),
        ValueRef::Int(_) => matches!(node, Node::Int | Node::Long),
        ValueRef::Float(float) => {
            let is_short = f64::from(float as f32) == float;
            matches!(node, Node::Double) || matches!(node, Node::Float if is_short)
        }
        ValueRef::Decimal(_) => matches!(node, Node::Decimal { .. } | Node::BigDecimal),
        ValueRef::Timestamp(_) => matches!(node, Node::Timestamp(_)),
        ValueRef::String(_) => matches!(node, Node::String | Node::Enum(_)),
        ValueRef::Bytes(_) => matches!(node, Node::Bytes | Node::Fixed(_)),
        _ => false,
    }
}

/// Gives `None` if the type cannot hold the value. Some bytes may have been appended by then.
fn write_scalar(node: &Node, value: ValueRef<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (node, value) {
        (Node::Null, _) => value.is_missing().then_some(())?,
        (_, ValueRef::Null) => return None,
        (Node::Boolean, _) => out.push(rule::boolean(value)?.into()),
        (Node::Int, _) => write_long(i32::try_from(integer(value)?).ok()?.into(), out),
        (Node::Long, ValueRef::Timestamp(time)) => write_long(count_of(time, Unit::Millis)?, out),
        (Node::Long, _) => write_long(integer(value)?, out),
        (Node::Float, _) => {
            let wide = float(value)?;
            let narrow = Some(wide as f32).filter(|it| it.is_finite() == wide.is_finite())?;
            out.extend(narrow.to_le_bytes());
        }
        (Node::Double, _) => out.extend(float(value)?.to_le_bytes()),
        (Node::Bytes, _) => write_bytes(bytes(value)?, out),
        (Node::Fixed(size), _) => out.extend(bytes(value).filter(|it| it.len() == *size)?),
        (Node::String, ValueRef::String(_) | ValueRef::Bytes(_)) => {
            write_bytes(str::from_utf8(bytes(value)?).ok()?.as_bytes(), out);
        }
        (Node::String, _) => {
            let mut text = Vec::new();
            write_plain(value, &mut text);
            write_bytes(&text, out);
        }
        (Node::Enum(symbols), ValueRef::String(text)) => {
            write_long(symbols.iter().position(|symbol| symbol == text)? as i64, out);
        }
        (Node::Timestamp(unit), _) => write_long(count_of(rule::time(value)?, *unit)?, out),
        (Node::Date | Node::Time(_) | Node::LocalTimestamp(_), ValueRef::Int(count)) => {
            write_long(count, out);
        }
        (Node::Date, _) => {
            let midnight = civil(value).filter(|time| time.time() == Time::midnight())?;
            write_long(midnight.duration_since(EPOCH).as_hours() / 24, out);
        }
        (Node::LocalTimestamp(unit), _) => write_long(units_since_1970(civil(value)?, *unit)?, out),
        (Node::Time(unit), ValueRef::String(text)) => {
            let time = EPOCH.date().to_datetime(text.parse().ok()?);
            write_long(units_since_1970(time, *unit)?, out);
        }
        (Node::Decimal { size, precision, scale }, _) => {
            let digits = unscaled(&number(value)?, *precision, *scale)?;
            match size {
                None => write_bytes(&digits, out),
                Some(size) => {
                    let sign = if digits[0] >= 0x80 { 0xff } else { 0 };
                    out.extend(std::iter::repeat_n(sign, size.checked_sub(digits.len())?));
                    out.extend(digits);
                }
            }
        }
        (Node::BigDecimal, _) => {
            let (digits, scale) = number(value)?.into_bigint_and_exponent();
            let mut inner = Vec::new();
            write_bytes(&digits.to_signed_bytes_be(), &mut inner);
            write_long(scale, &mut inner);
            write_bytes(&inner, out);
        }
        (Node::Uuid, ValueRef::String(text)) => {
            let digits = Some(text.replace('-', "")).filter(|digits| digits.len() == 32)?;
            out.extend(u128::from_str_radix(&digits, 16).ok()?.to_be_bytes());
        }
        _ => return None,
    }
    Some(())
}

pub fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn bytes(value: ValueRef<'_>) -> Option<&[u8]> {
    match value {
        ValueRef::Bytes(bytes) => Some(bytes),
        ValueRef::String(text) => Some(text.as_bytes()),
        _ => None,
    }
}

/// The number that a value is or spells, if it has a bounded count of digits.
fn number(value: ValueRef<'_>) -> Option<BigDecimal> {
    let text = match value {
        ValueRef::Int(integer) => return Some(integer.into()),
        ValueRef::Float(float) => float.to_string(),
        ValueRef::Decimal(decimal) => decimal.to_string(),
        ValueRef::String(text) if !text.contains('_') => text.trim().into(),
        _ => return None,
    };
    let number =
        BigDecimal::from_str(Some(&text).filter(|it| it.len() <= MAX_DIGITS as usize)?).ok();
    number.filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS.into())
}

fn integer(value: ValueRef<'_>) -> Option<i64> {
    match value {
        ValueRef::Int(integer) => Some(integer),
        other => number(other).filter(BigDecimal::is_integer)?.to_i64(),
    }
}

fn float(value: ValueRef<'_>) -> Option<f64> {
    match value {
        ValueRef::Float(float) => Some(float),
        other => number(other)?.to_string().parse().ok().filter(|float: &f64| float.is_finite()),
    }
}

/// The digits of a decimal at this scale, as a big-endian integer in two's complement.
fn unscaled(number: &BigDecimal, precision: u32, scale: u32) -> Option<Vec<u8>> {
    let scaled = number.with_scale(scale.into());
    let fits = scaled == *number && scaled.digits() <= precision.into();
    fits.then(|| scaled.into_bigint_and_exponent().0.to_signed_bytes_be())
}

/// Whether a decimal type of this precision and scale holds the value.
pub fn fits_decimal(value: ValueRef<'_>, precision: u32, scale: u32) -> bool {
    number(value).and_then(|number| unscaled(&number, precision, scale)).is_some()
}

fn count_of(time: Timestamp, unit: Unit) -> Option<i64> {
    (i128::from(time.unix_micros()) * 1000).div_euclid(unit.nanos().into()).try_into().ok()
}

/// The date and time that a text spells, or that an instant has in UTC.
fn civil(value: ValueRef<'_>) -> Option<DateTime> {
    match value {
        ValueRef::String(text) => text.parse().ok(),
        ValueRef::Timestamp(time) => {
            EPOCH.checked_add(jiff::SignedDuration::from_micros(time.unix_micros())).ok()
        }
        _ => None,
    }
}

fn units_since_1970(time: DateTime, unit: Unit) -> Option<i64> {
    time.duration_since(EPOCH).as_nanos().div_euclid(unit.nanos().into()).try_into().ok()
}
