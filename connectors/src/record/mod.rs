//! From the text of one record to typed values, for every connector that reads such text.
//!
//! A value is read as people write it, wherever that has one meaning. Where it has two, as
//! `1,234` and `01/02/2026` do, the record is refused with the option that settles it.

pub mod csv;
mod dates;
mod frame;
pub mod json;
pub mod nginx;
mod numbers;
pub mod reader;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

use self::dates::Dates;
use self::numbers::Mark;
use crate::kind::Fault;

/// What a field is read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FieldType {
    /// Text, as it is written.
    #[serde(alias = "string")]
    Text,
    /// A whole number of 64 bits.
    #[serde(alias = "int")]
    Integer,
    /// A floating-point number.
    #[serde(alias = "double")]
    Float,
    /// An exact number, such as an amount of money.
    Decimal,
    /// `true` or `false`, `yes` or `no`, `1` or `0`.
    #[serde(alias = "bool")]
    Boolean,
    /// An instant. A date alone is its midnight.
    Timestamp,
}

/// How values are written, where their spelling alone cannot say.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Notation {
    /// The decimal mark, `.` or `,`. It settles numbers such as `1,234`.
    pub decimal: Option<char>,
    /// `day-first` or `month-first`, which settle dates such as `01/02/2026`; `unix` or `unix-ms`
    /// for a count since 1970; or a strptime pattern, such as `%d%m%y %H:%M`.
    pub dates: Option<String>,
    /// The zone of times that name none, such as `Europe/Berlin` or `+05:30`. UTC by default.
    pub timezone: Option<String>,
    /// What parts the cells of CSV. By default, whichever of `,` `;` `|` and tab the header uses.
    pub delimiter: Option<char>,
}

/// One value of a record. Text is borrowed where it can be.
#[derive(Debug, Clone)]
pub enum Cell<'a> {
    Text(&'a str),
    Other(Value),
}

impl Cell<'_> {
    fn into_owned(self) -> Cell<'static> {
        Cell::Other(match self {
            Cell::Text(text) => text.into(),
            Cell::Other(value) => value,
        })
    }
}

impl ToValue for Cell<'_> {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        match self {
            Cell::Text(text) => ValueRef::String(text),
            Cell::Other(value) => value.to_value_ref(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    folded: String,
    pub kind: Option<FieldType>,
    pub is_optional: bool,
}

/// The fields that are wanted of each record, and how to read them.
#[derive(Debug, Clone, Default)]
pub struct Schema {
    pub fields: Vec<Field>,
    pub delimiter: Option<u8>,
    mark: Mark,
    dates: Dates,
}

impl Schema {
    pub fn new(
        names: &[String],
        types: &BTreeMap<String, FieldType>,
        optional: &[String],
        notation: &Notation,
    ) -> Result<Self, Fault> {
        if names.is_empty() {
            let fix = "name the keys or columns to read, as in `outputs: [id, amount]`";
            return Err(Fault::of_component("it has no `outputs`", fix));
        }
        let unknown = |option, name: &String| {
            let cause = format!("{name:?} is not among its outputs");
            Fault::at(option, cause, format!("name one of {names:?}")).within(name)
        };
        if let Some(name) = types.keys().find(|name| !names.contains(name)) {
            return Err(unknown("types", name));
        }
        if let Some(name) = optional.iter().find(|name| !names.contains(name)) {
            return Err(unknown("optional", name));
        }
        let wrong = |key, cause: &str, fix| Fault::at("notation", cause, fix).within(key);
        let mark = match notation.decimal {
            None => Mark::Unknown,
            Some('.') => Mark::Point,
            Some(',') => Mark::Comma,
            Some(_) => return Err(wrong("decimal", "it is no decimal mark", "write `.` or `,`")),
        };
        let delimiter = match notation.delimiter {
            Some(it) if !it.is_ascii() || matches!(it, '"' | '\r' | '\n') => {
                return Err(wrong("delimiter", "it cannot part cells", "give an ASCII character"));
            }
            delimiter => delimiter.map(|delimiter| delimiter as u8),
        };
        let fields = names.iter().map(|name| Field {
            name: name.clone(),
            folded: fold(name),
            kind: types.get(name).copied(),
            is_optional: optional.contains(name),
        });
        Ok(Self { fields: fields.collect(), delimiter, mark, dates: Dates::new(notation)? })
    }

    /// Reads `text` as the field at `index`. An empty text is null, unless text is wanted.
    pub fn cell<'a>(&self, index: usize, text: &'a str) -> Result<Cell<'a>, String> {
        let field = &self.fields[index];
        let trimmed = text.trim_matches(|it: char| it.is_whitespace() || it == '\0');
        let value = match field.kind {
            None | Some(FieldType::Text) => return Ok(Cell::Text(text)),
            Some(_) if trimmed.is_empty() => Ok(Value::Null),
            Some(FieldType::Boolean) => boolean(trimmed).map(Value::Bool),
            Some(FieldType::Timestamp) => self.dates.read(trimmed).and_then(timestamp),
            Some(number) => numbers::read(trimmed, number, self.mark),
        };
        value.map(Cell::Other).map_err(|why| field.refusal(text, &why))
    }
}

impl Field {
    #[cold]
    fn refusal(&self, text: &str, why: &str) -> String {
        format!("field {:?} holds {}, which {why}", self.name, Excerpt(text))
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_any(["true", "t", "yes", "y", "1"]), is_any(["false", "f", "no", "n", "0"])) {
        (false, false) => Err("is neither true nor false".into()),
        (is_true, _) => Ok(is_true),
    }
}

fn timestamp(instant: jiff::Timestamp) -> Result<Value, String> {
    let instant = Timestamp::from_unix_micros(instant.as_microsecond());
    instant.map(Value::Timestamp).ok_or_else(|| "is out of range".into())
}

/// One spelling for `order_id`, `Order ID` and `orderId`.
fn fold(name: &str) -> String {
    let kept = name.chars().map(narrow).filter(|it| it.is_alphanumeric());
    let folded: String = kept.flat_map(char::to_lowercase).collect();
    if folded.is_empty() { name.into() } else { folded }
}

/// The ASCII character for a full-width one.
fn narrow(wide: char) -> char {
    match wide {
        '！'..='～' => char::from((wide as u32 - 0xfee0) as u8),
        other => other,
    }
}

/// The start of a text, quoted, for a message.
pub struct Excerpt<'a>(pub &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = &self.0[..self.0.floor_char_boundary(80)];
        write!(f, "{start:?}{}", if start.len() < self.0.len() { "..." } else { "" })
    }
}
