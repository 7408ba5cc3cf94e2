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
mod finder;
mod frame;
mod header;
pub mod history;
pub mod json;
mod names;
pub mod nginx;
mod numbers;
pub mod options;
pub mod plain;
mod plain_time;
pub mod reader;
#[cfg(test)]
mod reference_tests;
#[cfg(any(feature = "parquet", feature = "s3"))]
mod retype;
mod search;
mod shapes;
mod shortcut;
mod sums;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod totals;
mod trend;
pub mod wire_format;
mod zones;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use smallvec::SmallVec;
use storm_runtime::{ToValue, Value, ValueRef, Values};

use self::dates::Dates;
use self::finder::Finder;
use self::history::{History, Instants};
#[cfg(any(feature = "kafka", feature = "parquet"))]
pub use self::names::fold;
use self::numbers::Mark;
pub use self::options::{FieldType, Notation, RepeatedHour, Totals};
pub use self::text::utf8;

/// A record with more values or cells than this costs an allocation.
pub const INLINE_VALUES: usize = 32;

/// The values of one record, which borrow from its text where they can. It is too large to move
/// cheaply, so readers fill one that their caller has made.
#[derive(Debug, Default)]
pub struct Record<'a> {
    values: SmallVec<[ValueRef<'a>; INLINE_VALUES]>,
    /// The values that the text does not hold as they are, each with the index of the null that
    /// stands for it in `values`.
    owned: Vec<(usize, Value)>,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn push(&mut self, value: ValueRef<'a>) {
        self.values.push(value);
    }

    #[inline]
    fn clear(&mut self) {
        self.values.clear();
        self.owned.clear();
    }

    fn push_owned(&mut self, value: Value) {
        let borrowed = match value {
            Value::Null => ValueRef::Null,
            Value::Bool(value) => ValueRef::Bool(value),
            Value::Int(value) => ValueRef::Int(value),
            Value::Float(value) => ValueRef::Float(value),
            Value::Timestamp(value) => ValueRef::Timestamp(value),
            other => {
                self.owned.push((self.values.len(), other));
                ValueRef::Null
            }
        };
        self.push(borrowed);
    }
}

impl Values for Record<'_> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        let mut whole: SmallVec<[ValueRef<'_>; INLINE_VALUES]>;
        let mut values: &[ValueRef<'_>] = self.values.as_slice();
        if !self.owned.is_empty() {
            whole = SmallVec::from_slice(values);
            for (index, value) in &self.owned {
                whole[*index] = value.to_value_ref();
            }
            values = whole.as_slice();
        }
        read(values)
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
    /// What has been learned of the keys of JSON records. Clones share it.
    finder: Rc<RefCell<Finder>>,
}

impl Schema {
    /// Adds `text` to `record` as the field at `index`. An empty text is null, unless text is wanted.
    #[inline(always)]
    pub fn read<'a>(
        &self,
        index: usize,
        text: &'a str,
        history: &History,
        record: &mut Record<'a>,
    ) -> Result<(), String> {
        let field = &self.fields[index];
        match field.kind {
            Some(FieldType::Text) => record.push(ValueRef::String(text)),
            None if !field.mark.may_group_by_point() => record.push(ValueRef::String(text)),
            Some(FieldType::Timestamp) if let Some(instant) = self.dates.read_plain(text) => {
                history.settle(index, Instants::One(instant.unix_micros()));
                record.push(ValueRef::Timestamp(instant));
            }
            Some(kind) if let Some(number) = numbers::read_plain(text, kind, field.mark) => {
                record.push(number);
            }
            _ => match self.convert(index, text, history)? {
                Some(value) => record.push_owned(value),
                None => record.push(ValueRef::String(text)),
            },
        }
        Ok(())
    }

    /// Like `read`, for a text whose escapes have been undone.
    fn read_owned(
        &self,
        index: usize,
        text: String,
        history: &History,
        record: &mut Record<'_>,
    ) -> Result<(), String> {
        let value = self.convert(index, &text, history)?;
        record.push_owned(value.unwrap_or(Value::String(text)));
        Ok(())
    }

    /// The value of `text` in any spelling, or `None` if the text itself is the value.
    fn convert(
        &self,
        index: usize,
        text: &str,
        history: &History,
    ) -> Result<Option<Value>, String> {
        let field = &self.fields[index];
        let trimmed = text.trim_matches(|it: char| it.is_whitespace() || it == '\0');
        let value = match field.kind {
            None if field.mark.may_group_by_point() && numbers::may_be_thousands(trimmed) => {
                numbers::untyped_thousands(trimmed, field.mark)
            }
            None if field.mark == Mark::Comma && trimmed.contains(',') => {
                return Ok(numbers::with_point(trimmed));
            }
            None | Some(FieldType::Text) => return Ok(None),
            Some(_) if trimmed.is_empty() => Ok(Value::Null),
            Some(FieldType::Boolean) => boolean(trimmed).map(Value::Bool),
            Some(FieldType::Timestamp) => {
                let settle = |instants| history.settle(index, instants);
                self.dates.read(trimmed, settle).map(Value::Timestamp)
            }
            Some(number) => numbers::read(trimmed, number, field.mark),
        };
        value.map(Some).map_err(|why| field.refusal(text, &why))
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

/// Whether `text` has nothing but white space.
#[inline]
pub fn is_blank(text: &str) -> bool {
    !text.as_bytes().first().is_some_and(u8::is_ascii_graphic) && text.trim_start().is_empty()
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
