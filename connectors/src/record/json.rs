//! A JSON object as a record. Numbers keep their digits: one with a fraction is a decimal.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use storm_runtime::Value;

use super::history::History;
use super::names::fold;
use super::numbers::{self, Mark};
use super::{Cell, Excerpt, FieldType, Schema, dates};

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

impl<'a> Members<'a> {
    /// Finds a member by its exact name, else as a path such as `user.id`, else by another spelling
    /// of its name.
    fn find(&self, name: &str) -> Result<Option<&'a RawValue>, String> {
        if let Some(value) = self.exact(name)? {
            return Ok(Some(value));
        }
        let mut found: Option<&RawValue> = None;
        // Keys may have dots of their own, so the path may go inside at any of its dots.
        for (dot, _) in name.match_indices('.') {
            let outer = match self.exact(&name[..dot])? {
                None if found.is_none() => self.alike(&name[..dot])?,
                exact => exact,
            };
            let inner = outer.map(|it| serde_json::from_str::<Members<'_>>(it.get()));
            let Some(Ok(inner)) = inner else { continue };
            let Some(value) = inner.find(&name[dot + 1..])? else { continue };
            if found.replace(value).is_some_and(|other| other.get() != value.get()) {
                return Err(format!("the path {name:?} leads to two different values"));
            }
        }
        if found.is_some() { Ok(found) } else { self.alike(name) }
    }

    fn exact(&self, name: &str) -> Result<Option<&'a RawValue>, String> {
        let mut values = self.0.iter().filter(|(key, _)| key.0 == name).map(|(_, value)| *value);
        match values.next() {
            Some(first) if values.any(|other| other.get() != first.get()) => {
                Err(format!("it has the key {name:?} twice, with different values"))
            }
            first => Ok(first),
        }
    }

    fn alike(&self, name: &str) -> Result<Option<&'a RawValue>, String> {
        let folded = fold(name);
        let mut alike = self.0.iter().filter(|(key, _)| fold(&key.0) == folded);
        match (alike.next(), alike.next()) {
            (Some((one, _)), Some((other, _))) => {
                Err(format!("both {:?} and {:?} could be field {name:?}", one.0, other.0))
            }
            (only, _) => Ok(only.map(|(_, value)| *value)),
        }
    }
}

pub fn read<'a>(
    schema: &Schema,
    text: &'a str,
    history: &History,
) -> Result<Vec<Cell<'a>>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let members: Members<'_> = serde_json::from_str(text)
        .map_err(|error| format!("it is not a JSON object: {}", explain(&error, text)))?;
    let mut objects = 0;
    let cells =
        schema.fields.iter().enumerate().map(|(index, field)| match members.find(&field.name)? {
            Some(raw) => cell(schema, index, raw.get(), history, &mut objects),
            None if field.is_optional => Ok(Cell::Other(Value::Null)),
            None => Err(format!(
                "it has no key {:?}: list that under `optional` if records may lack it",
                field.name
            )),
        });
    cells.collect()
}

/// Gives the type `timestamp` to each event time whose numbers in `records` all spell days, as
/// 20260325 does. A count of milliseconds from zero passes through such numbers, but has others too.
pub fn type_day_numbers<'a>(schema: &mut Schema, records: impl Iterator<Item = &'a str>) {
    let records = records.map(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')));
    let records: Vec<Members<'_>> = records.flatten().collect();
    for field in schema.fields.iter_mut().filter(|field| field.is_untyped_time()) {
        let values = records.iter().filter_map(|record| record.find(&field.name).ok()?);
        let numbers: Vec<i64> = values.filter_map(|raw| raw.get().parse().ok()).collect();
        if !numbers.is_empty() && numbers.into_iter().all(dates::spells_day) {
            field.kind = Some(FieldType::Timestamp);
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

/// JSON text without the white space between its tokens.
#[inline]
pub fn without_spaces(text: &str) -> Cow<'_, str> {
    if memchr::memchr3(b' ', b'\t', b'\n', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut is_in_string = false;
    let mut is_escaped = false;
    let mut plain = text.to_owned();
    plain.retain(|it| {
        is_in_string ^= it == '"' && !is_escaped;
        is_escaped = it == '\\' && !is_escaped;
        is_in_string || !it.is_ascii_whitespace()
    });
    plain.into()
}

fn cell<'a>(
    schema: &Schema,
    index: usize,
    raw: &'a str,
    history: &History,
    objects: &mut usize,
) -> Result<Cell<'a>, String> {
    let field = &schema.fields[index];
    let value = match (raw.as_bytes()[0], field.kind) {
        (b'"', _) => match serde_json::from_str::<Text<'_>>(raw) {
            Ok(Text(Cow::Borrowed(text))) => return schema.cell(index, text, history),
            Ok(Text(Cow::Owned(text))) => {
                return schema.cell(index, &text, history).map(Cell::into_owned);
            }
            Err(error) => Err(format!("is not valid text: {}", without_line_one(&error))),
        },
        (b'n', _) | (_, None) => {
            natural(raw, 0, objects).map_err(|why| format!("cannot be read: {why}"))
        }
        // JSON's own numbers have a point, whatever those in its texts have.
        (_, Some(number @ (FieldType::Integer | FieldType::Float | FieldType::Decimal))) => {
            numbers::read(raw, number, Mark::Point)
        }
        _ => return schema.cell(index, raw, history),
    };
    value.map(Cell::Other).map_err(|why| field.refusal(raw, &why))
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
        b'n' => Value::Null,
        first @ (b't' | b'f') => Value::Bool(first == b't'),
        _ => match raw.parse() {
            Ok(integer) => Value::Int(integer),
            Err(_) => Value::Decimal(
                raw.parse().map_err(|_| format!("{} is too large a number", Excerpt(raw)))?,
            ),
        },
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
