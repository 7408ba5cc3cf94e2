//! Numbers as they are written in different countries and by spreadsheets.

use std::borrow::Cow;

use storm_runtime::internal::decimal_ref;
use storm_runtime::{Decimal, FromValue, ToValue, Value, ValueRef};

use super::{FieldType, narrow};

/// What is known of the decimal mark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
    /// `1.234` is taken as programs write it.
    #[default]
    Unknown,
    /// The text comes from a place where `1.234` may well be a thousand and more.
    Doubtful,
}

impl Mark {
    /// Stops taking `1.234` as programs write it, unless the mark was declared.
    pub fn doubt(&mut self) {
        if *self == Self::Unknown {
            *self = Self::Doubtful;
        }
    }

    #[inline]
    pub fn may_group_by_point(self) -> bool {
        matches!(self, Self::Comma | Self::Doubtful)
    }
}

/// How many numbers of a column have shown each decimal mark.
#[derive(Debug, Clone, Copy, Default)]
pub struct MarkCounts {
    commas: u32,
    points: u32,
    /// Whether a number can only have points between its thousands, as `1.234,50` has.
    pub groups_by_point: bool,
}

impl MarkCounts {
    pub fn count(&mut self, text: &str) {
        match (respell(text.trim(), Mark::Unknown), text.contains('.')) {
            (Ok((_, Mark::Comma)), true) => self.groups_by_point = true,
            (Ok((_, Mark::Comma)), false) => self.commas += 1,
            (Ok(_), true) => self.points += 1,
            _ => {}
        }
    }

    /// Whether `1.200` may be a thousand and more among these numbers. A slip of the hand explains
    /// a few decimal commas, but not a third of all marks, and not points between thousands.
    pub fn casts_doubt(self) -> bool {
        self.groups_by_point || (self.commas > 1 && 2 * self.commas >= self.points)
    }
}

const NO_NUMBER: &str = "is not a number";

const EITHER_MARK: &str =
    r#"may have a decimal mark or a thousands mark: set `notation: { decimal: "," }` or `"."`"#;

/// Reads a number of this kind that is written as programs do, and leaves any other text to `read`.
#[inline(always)]
pub fn read_plain(text: &str, kind: FieldType, mark: Mark) -> Option<ValueRef<'_>> {
    match kind {
        FieldType::Integer => text.parse().ok().map(ValueRef::Int),
        _ if mark.may_group_by_point() && text.contains('.') => None,
        FieldType::Decimal => decimal_ref(text).map(ValueRef::Decimal),
        FieldType::Float => {
            decimal_ref(text)?;
            text.parse().ok().filter(|float: &f64| float.is_finite()).map(ValueRef::Float)
        }
        _ => None,
    }
}

/// Reads `text` as a number of this kind. An error's text follows "which".
pub fn read(text: &str, kind: FieldType, mark: Mark) -> Result<Value, String> {
    if kind == FieldType::Integer
        && let Ok(integer) = text.parse()
    {
        return Ok(Value::Int(integer));
    }
    let mut mark = mark;
    // As an integer, `1.000` is as likely to be a thousand as to be one.
    if kind == FieldType::Integer {
        mark.doubt();
    }
    let plain = respell(text, mark)?.0;
    if kind == FieldType::Float {
        let float = plain.parse().ok().filter(|float: &f64| float.is_finite());
        return float.map(Value::Float).ok_or_else(|| NO_NUMBER.into());
    }
    let decimal: Decimal = plain.parse().map_err(|_| NO_NUMBER)?;
    if kind == FieldType::Decimal {
        return Ok(Value::Decimal(decimal));
    }
    let integer = i64::from_value(decimal.to_value_ref());
    integer.map(Value::Int).ok_or_else(|| "is not a whole number of 64 bits".into())
}

/// Whether `text` is like `1.200`. That is the only text that expressions and aggregates take for
/// one number while a decimal comma makes it another. `1.2.3`, `1.20` and `10.100.200.1` are not.
#[inline]
pub fn may_be_thousands(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    matches!(digits.as_bytes(), [b'1'..=b'9', .., b'.', _, _, _])
        && digits.len() <= 7
        && digits.bytes().filter(u8::is_ascii_digit).count() == digits.len() - 1
}

/// Reads a text like `1.200` in a field with no type. It stays text, and spells the right number.
pub fn untyped_thousands(text: &str, mark: Mark) -> Result<Value, String> {
    match mark {
        Mark::Comma => Ok(text.replace('.', "").into()),
        _ => Err(format!("{EITHER_MARK}, or give the field the type `text` if it is no number")),
    }
}

/// A number with a decimal comma in a field with no type. It stays text, and spells that number.
pub fn with_point(text: &str) -> Option<Value> {
    respell(text, Mark::Comma).ok().map(|(plain, _)| plain.into_owned().into())
}

/// Why `text` cannot be read as `kind` where a point may part thousands, though elsewhere it can.
pub fn doubt(text: &str, kind: Option<FieldType>) -> Option<String> {
    match kind {
        None if may_be_thousands(text) => untyped_thousands(text, Mark::Doubtful).err(),
        Some(_) if text.contains('.') => {
            respell(text, Mark::Doubtful).err().filter(|why| why == EITHER_MARK)
        }
        _ => None,
    }
}

pub fn is_number(text: &str) -> bool {
    [Mark::Point, Mark::Comma].iter().any(|&mark| read(text, FieldType::Float, mark).is_ok())
}

/// The number as a program would write it, and the decimal mark that it was read with.
fn respell(text: &str, known: Mark) -> Result<(Cow<'_, str>, Mark), String> {
    let text = tidy(text);
    let (sign, rest) = text.split_at(text.starts_with(['-', '+']).into());
    let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || b"., ".contains(&byte))
        || !digits.bytes().any(|byte| byte.is_ascii_digit())
        || !exponent.bytes().skip(1).all(|byte| byte.is_ascii_digit() || b"+-".contains(&byte))
    {
        return Err(NO_NUMBER.into());
    }
    let by_point = fits(digits, '.', ',');
    let by_comma = fits(digits, ',', '.');
    let mark = match known {
        _ if !by_point && !by_comma => return Err(NO_NUMBER.into()),
        Mark::Point | Mark::Comma => known,
        _ if !by_comma => Mark::Point,
        _ if !by_point => Mark::Comma,
        _ if !digits.contains(['.', ',']) => Mark::Point,
        Mark::Unknown if digits.contains('.') => Mark::Point,
        _ => return Err(EITHER_MARK.into()),
    };
    let (point, does_fit) = if mark == Mark::Point { ('.', by_point) } else { (',', by_comma) };
    if !does_fit {
        return Err(format!("is not a number with `{point}` as its decimal mark"));
    }
    if mark == Mark::Point && !digits.contains([',', ' ']) {
        return Ok((text, mark));
    }
    let kept = digits.chars().filter(|&it| it.is_ascii_digit() || it == point);
    let digits: String = kept.map(|it| if it == point { '.' } else { it }).collect();
    Ok((format!("{sign}{digits}{exponent}").into(), mark))
}

/// Whether `digits` is a number with these marks. Groups are of three, or of two as in India.
fn fits(digits: &str, point: char, thousands: char) -> bool {
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let mut groups = whole.split([thousands, ' ']);
    let first = groups.next().unwrap_or_default();
    let is_grouped_well = groups.next_back().is_none_or(|last| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && last.len() == 3
            && groups.all(|group| group.len() == 3 || (group.len() == 2 && thousands == ','))
    });
    is_grouped_well && fraction.bytes().all(|byte| byte.is_ascii_digit())
}

/// Puts the sign first, and makes ASCII of signs, digits and the spaces between thousands.
fn tidy(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !text.ends_with(['-', ')']) && !text.contains('\'') {
        return text.into();
    }
    let ascii = text.chars().map(|it| match narrow(it) {
        '−' | '–' => '-',
        '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’' => ' ',
        other => other,
    });
    let text: String = ascii.collect();
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    bracketed.or(text.strip_suffix('-')).map_or(text.clone(), |size| format!("-{size}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str, mark: Mark) -> Result<String, String> {
        read(text, FieldType::Decimal, mark).map(|value| value.to_string())
    }

    #[test]
    fn a_spelling_with_one_meaning_is_read() {
        for text in
            ["-1234.50", "-1234,50", "-1,234.50", "-1.234,50", "−1\u{a0}234,50", "(1234.50)"]
                .into_iter()
                .chain(["1234.50-", "-1'234.50", "-１２３４.５０"])
        {
            assert_eq!(decimal(text, Mark::Doubtful).as_deref(), Ok("-1234.50"), "{text}");
        }
        assert_eq!(decimal("0,125", Mark::Unknown).unwrap(), "0.125");
        assert_eq!(decimal("12,34,567", Mark::Unknown).unwrap(), "1234567");
        for text in ["1200", "1200.0", "1.2e3", "1 200", "+1200", "1,200.00"] {
            assert_eq!(read(text, FieldType::Integer, Mark::Unknown), Ok(Value::Int(1200)));
        }
    }

    #[test]
    fn a_spelling_with_two_meanings_needs_the_mark() {
        assert!(decimal("1,234", Mark::Unknown).unwrap_err().contains("notation"));
        assert!(decimal("1.234", Mark::Doubtful).unwrap_err().contains("notation"));
        assert_eq!(decimal("1.234", Mark::Unknown).unwrap(), "1.234");
        assert_eq!(decimal("1.234", Mark::Comma).unwrap(), "1234");
        assert_eq!(decimal("1,234", Mark::Comma).unwrap(), "1.234");
        assert!(decimal("12,5", Mark::Point).is_err());
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for kind in [FieldType::Integer, FieldType::Float, FieldType::Decimal] {
            for text in
                ["NaN", "inf", "n/a", "$5", "5 kg", "1,2,3", "1.2.3", "-", "--1", "1_0", "1e"]
            {
                assert!(read(text, kind, Mark::Unknown).is_err(), "{text} as {kind:?}");
            }
        }
        assert!(read("1.5", FieldType::Integer, Mark::Unknown).is_err());
        assert!(read("9223372036854775808", FieldType::Integer, Mark::Unknown).is_err());
    }
}
