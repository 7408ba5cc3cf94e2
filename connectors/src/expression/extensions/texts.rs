//! Functions of text.

use cel::common::types::CelInt;
use cel::common::value::CowVal;
use storm_runtime::Value;

use super::{integer_at, made, text_at};
use crate::expression::functions::{Args, Outcome, failure};
use crate::expression::values::to_cel_owned;

/// How often `part` stands in `whole` without overlapping. An empty part gives `None`.
#[inline]
pub fn occurrences(whole: &str, part: &str) -> Option<usize> {
    match *part.as_bytes() {
        [] => None,
        [byte] => Some(memchr::memchr_iter(byte, whole.as_bytes()).count()),
        _ => Some(whole.matches(part).count()),
    }
}

/// The piece at `index` among those that `between` parts, which must not be empty.
#[inline]
pub fn piece<'a>(whole: &'a str, between: &str, index: i64) -> Option<&'a str> {
    let index = usize::try_from(index).ok()?;
    match *between.as_bytes() {
        // Searching for one character needs no set-up, as searching for a string does.
        [byte] => whole.split(char::from(byte)).nth(index),
        _ => whole.split(between).nth(index),
    }
}

pub fn count<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let count = occurrences(text_at("count", &args, 0)?, text_at("count", &args, 1)?);
    let count = count.ok_or_else(|| failure("count", "the text to count is empty"))?;
    Ok(CowVal::owned(CelInt::from(count as i64)))
}

pub fn split_index<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "splitIndex";
    let whole = text_at(NAME, &args, 0)?;
    let between = text_at(NAME, &args, 1)?;
    let index = integer_at(NAME, &args, 2)?;
    if between.is_empty() {
        return Err(failure(NAME, "the separator is empty"));
    }
    Ok(to_cel_owned(piece(whole, between, index).map_or(Value::Null, Value::from)).into())
}

pub fn lower<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    made(text_at("lower", &args, 0)?.to_lowercase())
}

pub fn upper<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    made(text_at("upper", &args, 0)?.to_uppercase())
}
