//! A JSON object as a record. Numbers keep their digits: one with a fraction is a decimal.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use storm_runtime::internal::decimal_ref;
use storm_runtime::{Value, ValueRef};

use super::finder::Raw;
use super::history::History;
use super::numbers::{self, Mark};
use super::shapes::Shapes;
use super::{Excerpt, FieldType, Record, Schema, dates, search};

/// The deepest nesting of a value. It is below the depth that a tuple may have.
const MAX_DEPTH: usize = 60;

/// The most objects in one record. A map takes over 600 bytes of memory, and as few as five of
/// text.
const MAX_OBJECTS: usize = 1 << 18;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members, in order, with their values unread.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Adds the fields of the object in `text` to `record`.
pub fn read<'a>(
    schema: &Schema,
    text: &'a str,
    history: &History,
    record: &mut Record<'a>,
) -> Result<(), String> {
    let text = without_byte_order_marks(text);
    let mut finder = schema.finder.borrow_mut();
    let tries_shapes = finder.shapes.shortcut.is_worth_trying();
    if tries_shapes {
        let has_shape = finder.shapes.fit(text.as_bytes(), 0) == Some(text.len());
        finder.shapes.shortcut.record(has_shape);
        if has_shape {
            return read_shaped(schema, &finder.shapes, text, history, record);
        }
    }
    finder.open(&schema.fields, text).ok_or_else(|| not_an_object(text))?;
    let mut objects = 0;
    for index in 0..schema.fields.len() {
        read_value(schema, index, finder.field(index, text)?, history, &mut objects, record)?;
    }
    if tries_shapes {
        finder.learn_shape(text);
    }
    Ok(())
}

/// Adds the fields of the record that `shapes` has in hand, which is within `text`.
#[inline]
pub(super) fn read_shaped<'a>(
    schema: &Schema,
    shapes: &Shapes,
    text: &'a str,
    history: &History,
    record: &mut Record<'a>,
) -> Result<(), String> {
    let mut objects = 0;
    for (index, value) in shapes.fields().enumerate() {
        let raw = value
            .map(|(start, end)| Raw { text: &text[start..end.offset], is_escaped: end.is_escaped });
        read_value(schema, index, raw, history, &mut objects, record)?;
    }
    Ok(())
}

#[inline]
fn without_byte_order_marks(text: &str) -> &str {
    if text.starts_with('{') { text } else { text.trim_start_matches('\u{feff}') }
}

#[cold]
fn not_an_object(text: &str) -> String {
    let error = serde_json::from_str::<Members<'_>>(text).err();
    let why = error.map(|error| explain(&error, text)).unwrap_or_default();
    format!("it is not a JSON object: {why}")
}

/// Gives the type `timestamp` to each event time whose numbers in `records` all spell days, as
/// 20260325 does. A count of milliseconds from zero passes through such numbers, but has others too.
pub fn type_day_numbers<'a>(schema: &mut Schema, records: impl Iterator<Item = &'a str>) {
    let records: Vec<_> = records.map(without_byte_order_marks).collect();
    let mut finder = schema.finder.borrow_mut();
    for index in 0..schema.fields.len() {
        if !schema.fields[index].is_untyped_time() {
            continue;
        }
        let number = |text: &&str| {
            finder.open(&schema.fields, text)?;
            finder.field(index, text).ok()??.text.parse::<i64>().ok()
        };
        let numbers: Vec<i64> = records.iter().filter_map(number).collect();
        if !numbers.is_empty() && numbers.into_iter().all(dates::spells_day) {
            schema.fields[index].kind = Some(FieldType::Timestamp);
        }
    }
}

/// The keys of a record, in their order.
pub fn keys(text: &str) -> Vec<String> {
    let members = serde_json::from_str::<Members<'_>>(text).map(|members| members.0);
    members.into_iter().flatten().map(|(key, _)| key.0.into_owned()).collect()
}

/// Any JSON text as a value.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub fn value(text: &str) -> Result<Value, String> {
    let raw: &RawValue = serde_json::from_str(text).map_err(|error| explain(&error, text))?;
    natural(raw.get(), 0, &mut 0)
}

/// JSON text without the white space between its tokens. It is made in `buffer` if need be.
#[inline]
pub fn without_spaces<'a>(text: &'a str, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    let bytes = text.as_bytes();
    if memchr::memchr3(b' ', b'\t', b'\n', bytes).is_none() {
        return bytes;
    }
    buffer.clear();
    let mut copied = 0;
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let quote = search::find_unescaped(b'"', b'\\', bytes, at);
                at = quote.map_or(bytes.len(), |quote| quote + 1);
            }
            b'\\' => at += usize::from(matches!(bytes.get(at), Some(b'"' | b'\\'))),
            _ if byte.is_ascii_whitespace() => {
                buffer.extend_from_slice(&bytes[copied..at - 1]);
                copied = at;
            }
            _ => {}
        }
    }
    buffer.extend_from_slice(&bytes[copied..]);
    buffer
}

#[inline(always)]
fn read_value<'a>(
    schema: &Schema,
    index: usize,
    raw: Option<Raw<'a>>,
    history: &History,
    objects: &mut usize,
    record: &mut Record<'a>,
) -> Result<(), String> {
    let field = &schema.fields[index];
    let Some(Raw { text: raw, is_escaped }) = raw else {
        if !field.is_optional {
            return Err(no_key(&field.name));
        }
        record.push(ValueRef::Null);
        return Ok(());
    };
    let unreadable = |why| format!("cannot be read: {why}");
    let text = match (raw.as_bytes()[0], field.kind) {
        (b'"', _) if !is_escaped => &raw[1..raw.len() - 1],
        (b'"', _) => {
            let invalid = |error: serde_json::Error| {
                format!("is not valid text: {}", without_line_one(&error))
            };
            let text =
                serde_json::from_str(raw).map_err(|error| field.refusal(raw, &invalid(error)))?;
            return schema.read_owned(index, text, history, record);
        }
        (b'[' | b'{', None) => {
            let value = natural(raw, 0, objects);
            record.push_owned(value.map_err(|why| field.refusal(raw, &unreadable(why)))?);
            return Ok(());
        }
        (b'n', _) | (_, None) => {
            record
                .push(literal(raw).ok_or_else(|| field.refusal(raw, &unreadable(too_large(raw))))?);
            return Ok(());
        }
        // JSON's own numbers have a point, whatever those in its texts have.
        (_, Some(kind @ (FieldType::Integer | FieldType::Float | FieldType::Decimal))) => {
            match numbers::read_plain(raw, kind, Mark::Point) {
                Some(number) => record.push(number),
                None => {
                    let number = numbers::read(raw, kind, Mark::Point);
                    record.push_owned(number.map_err(|why| field.refusal(raw, &why))?);
                }
            }
            return Ok(());
        }
        _ => raw,
    };
    schema.read(index, text, history, record)
}

/// The value of a number, `true`, `false` or `null`. It is `None` for a number that is too large.
#[inline(always)]
fn literal(raw: &str) -> Option<ValueRef<'_>> {
    match raw.as_bytes()[0] {
        b'n' => Some(ValueRef::Null),
        first @ (b't' | b'f') => Some(ValueRef::Bool(first == b't')),
        _ => match raw.parse() {
            Ok(integer) => Some(ValueRef::Int(integer)),
            Err(_) => decimal_ref(raw).map(ValueRef::Decimal),
        },
    }
}

#[cold]
fn no_key(name: &str) -> String {
    format!("it has no key {name:?}: list that under `optional` if records may lack it")
}

#[cold]
fn too_large(number: &str) -> String {
    format!("{} is too large a number", Excerpt(number))
}

fn natural(raw: &str, depth: usize, objects: &mut usize) -> Result<Value, String> {
    fn parsed<'a, T: Deserialize<'a>>(raw: &'a str) -> Result<T, String> {
        serde_json::from_str(raw).map_err(|error| without_line_one(&error))
    }
    *objects += usize::from(raw.starts_with('{'));
    if *objects > MAX_OBJECTS {
        return Err(format!("the record holds over {MAX_OBJECTS} objects"));
    }
    let mut inner = |raw: &RawValue| natural(raw.get(), depth + 1, objects);
    Ok(match raw.as_bytes()[0] {
        b'[' | b'{' if depth == MAX_DEPTH => return Err(format!("it nests over {depth} deep")),
        b'[' => Value::List(
            parsed::<Vec<&RawValue>>(raw)?.into_iter().map(inner).collect::<Result<_, _>>()?,
        ),
        b'{' => {
            let members = parsed::<Members<'_>>(raw)?.0.into_iter();
            let members = members.map(|(key, raw)| Ok((key.0.into_owned(), inner(raw)?)));
            Value::Map(members.collect::<Result<BTreeMap<_, _>, String>>()?)
        }
        b'"' => Value::String(parsed(raw)?),
        _ => literal(raw).ok_or_else(|| too_large(raw))?.into(),
    })
}

/// Names the word at which `text` stops being JSON, if it is one that programs often write.
#[cold]
fn explain(error: &serde_json::Error, text: &str) -> String {
    const WORDS: [&str; 8] =
        ["NaN", "nan", "Infinity", "inf", "None", "True", "False", "undefined"];
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let at = line.floor_char_boundary(error.column().saturating_sub(1));
    let start = line[..at].trim_end_matches(|it: char| it.is_ascii_alphabetic() || it == '-').len();
    let is_word = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'-';
    let word = &line[start..][..line[start..].bytes().take_while(is_word).count()];
    if WORDS.contains(&word.trim_start_matches('-')) {
        format!("it has `{word}` at column {}, which JSON does not allow", start + 1)
    } else {
        without_line_one(error)
    }
}

/// The error without "line 1", which would contradict the line of the file that goes with it.
fn without_line_one(error: &serde_json::Error) -> String {
    error.to_string().replace("at line 1 column", "at column")
}
