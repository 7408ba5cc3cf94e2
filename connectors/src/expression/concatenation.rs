//! Decides whether `+` joins its operands as text, and joins them.

use cel::common::types::CelNull;
use cel::common::value::Val;
use storm_runtime::internal::rule::{self, Meaning};
use storm_runtime::{ToValue, Value, ValueRef};

use super::functions::{Hints, text};
use super::numbers::is;
use super::values::Scalar;

/// Gives text as it is, and null as the empty text.
pub fn text_or_null(value: &dyn Val) -> Option<&str> {
    text(value).or(is::<CelNull>(value).then_some(""))
}

/// Gives the result of `+` if that joins text. It always does beside declared text, and otherwise
/// beside a word.
pub fn join(left: &dyn Val, right: &dyn Val, hints: Hints) -> Result<Option<String>, String> {
    match (text_or_null(left), text_or_null(right)) {
        (Some(left), Some(right)) => {
            Ok(joins_texts(left, right, hints)?.then(|| [left, right].concat()))
        }
        (Some(text), None) => {
            let other = text_beside(text, hints.left_is_text, right, hints)?;
            Ok(other.map(|other| [text, &other].concat()))
        }
        (None, Some(text)) => {
            let other = text_beside(text, hints.right_is_text, left, hints)?;
            Ok(other.map(|other| other + text))
        }
        (None, None) => Ok(None),
    }
}

/// How a value that is no text is written, if it is joined to `text`.
fn text_beside(
    text: &str,
    is_declared: bool,
    other: &dyn Val,
    hints: Hints,
) -> Result<Option<String>, String> {
    if !joins_other(text, is_declared, hints)? {
        return Ok(None);
    }
    Ok(match Scalar::of(other) {
        None | Some(Scalar::Other(Value::Bytes(_))) => None,
        Some(Scalar::Other(Value::Decimal(number))) => Some(number.to_string()),
        Some(scalar) => {
            let plain = rule::identity(scalar.to_value_ref(), &mut Vec::new()).to_vec();
            String::from_utf8(plain).ok()
        }
    })
}

/// Whether `+` joins `text` to a scalar that is no text.
pub fn joins_other(text: &str, is_declared: bool, hints: Hints) -> Result<bool, String> {
    let shown = || rule::shown(ValueRef::String(text));
    match Meaning::of(ValueRef::String(text)) {
        Meaning::Word if !is_declared => {
            Err(format!("{} is no number, and joins only text: write `string(x)`", shown()))
        }
        _ if !is_declared => Ok(false),
        Meaning::Number(_) if hints.looks_like_a_sum => Err(format!(
            "{} is text, and stands beside a number: write `decimal(x)` around the text to add \
             them, or `string(x)` around the number to join them",
            shown()
        )),
        _ => Ok(true),
    }
}

/// Whether `+` joins two texts, rather than add them.
pub fn joins_texts(left: &str, right: &str, hints: Hints) -> Result<bool, String> {
    if hints.left_is_text || hints.right_is_text {
        return Ok(true);
    }
    let is_padded = |text: &str| matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let is_missing = |text: &str| text.is_empty() || rule::marks_missing(text);
    let values = [left, right].map(ValueRef::String);
    match values.map(Meaning::of) {
        [Meaning::Number(_), Meaning::Number(_)] if !is_padded(left) && !is_padded(right) => {
            Ok(false)
        }
        [Meaning::Number(_) | Meaning::Missing, Meaning::Missing]
        | [Meaning::Missing, Meaning::Number(_)] => {
            Err("a missing value is no number: test for it first, or write `string(x)` to join it"
                .into())
        }
        [
            Meaning::Word | Meaning::Time(_) | Meaning::Missing,
            Meaning::Word | Meaning::Time(_) | Meaning::Missing,
        ] if !(is_missing(left) && is_missing(right)) => Ok(true),
        _ => {
            let [left, right] = values.map(rule::shown);
            let fix = "write `string(x)` to join them, or `decimal(x)` to add them";
            Err(format!("{left} and {right} may be text or numbers: {fix}"))
        }
    }
}
