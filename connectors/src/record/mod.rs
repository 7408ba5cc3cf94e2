//! Turns the text of one record into typed values, for every connector that reads such text.
//!
//! A value is read as people write it, wherever that has one meaning. Where it has two, as
//! `1,234` and `01/02/2026` do, the record is refused with the option that settles it. No cell
//! decides which of the two another cell has.

#[cfg(test)]
mod ambiguity_tests;
mod classify;
mod csv;
mod dates;
mod decimal_marks;
pub mod delimiter;
pub mod dialect;
mod frame;
mod header;
pub mod history;
pub mod json;
mod names;
pub mod nginx;
mod numbers;
pub mod options;
pub mod reader;
mod sums;
#[cfg(test)]
mod tests;
mod text;
mod totals;
mod trend;
mod zones;

use std::fmt;

use storm_runtime::{ToValue, Value, ValueRef};

use self::dates::Dates;
use self::history::History;
use self::numbers::Mark;
pub use self::options::{FieldType, Notation, RepeatedHour, Totals};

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
    is_event_time: bool,
    mark: Mark,
}

/// The fields that are wanted of each record, and how to read them.
#[derive(Debug, Clone, Default)]
pub struct Schema {
    pub fields: Vec<Field>,
    dates: Dates,
}

impl Schema {
    /// Reads `text` as the field at `index`. An empty text is null, unless text is wanted.
    pub fn cell<'a>(
        &self,
        index: usize,
        text: &'a str,
        history: &History,
    ) -> Result<Cell<'a>, String> {
        let field = &self.fields[index];
        let trimmed = text.trim_matches(|it: char| it.is_whitespace() || it == '\0');
        let value = match field.kind {
            None if field.mark.may_group_by_point() && numbers::may_be_thousands(trimmed) => {
                numbers::untyped_thousands(trimmed, field.mark)
            }
            None if field.mark == Mark::Comma && trimmed.contains(',') => {
                return Ok(numbers::with_point(trimmed).map_or(Cell::Text(text), Cell::Other));
            }
            None | Some(FieldType::Text) => return Ok(Cell::Text(text)),
            Some(_) if trimmed.is_empty() => Ok(Value::Null),
            Some(FieldType::Boolean) => boolean(trimmed).map(Value::Bool),
            Some(FieldType::Timestamp) => {
                let settle = |instants| history.settle(index, instants);
                self.dates.read(trimmed, settle).map(Value::Timestamp)
            }
            Some(number) => numbers::read(trimmed, number, field.mark),
        };
        value.map(Cell::Other).map_err(|why| field.refusal(text, &why))
    }

    /// Whether a field may hold a local time that only the order of the records can settle.
    fn needs_history(&self) -> bool {
        self.dates.has_open_hours()
            && self.fields.iter().any(|field| field.kind == Some(FieldType::Timestamp))
    }
}

impl Field {
    fn is_untyped_time(&self) -> bool {
        self.is_event_time && self.kind.is_none()
    }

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
