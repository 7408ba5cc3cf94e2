//! The functions that compiled code can call. Each gives `None` for arguments that it does not know.

use chrono::{DateTime, Datelike, Timelike, Utc};
use storm_runtime::internal::rule::{self, Exact, Fixed};
use storm_runtime::{Timestamp, ValueRef};

use super::term::Term::{Bool, Decimal, Duration, Float, Int, Null, Quotient, Text, Time};
use super::term::{Room, Term};
use super::{MAX_CHARGED_BYTES, decimals};
use crate::expression::functions::{
    CONDITION, FRACTIONAL, NUMBER, OPERAND, SETTLE, TEXT, TIME, TRUNCATE, UNCUT,
};
use crate::kind::Use;

/// A function's target, if it has one, is its first argument.
pub type Function = for<'a> fn(&[Term<'a>], &mut Room<'a>) -> Option<Term<'a>>;

/// Makes a [`Function`] of the arms of a match on its arguments.
macro_rules! function {
    ($room:pat, $($arguments:pat $(if $guard:expr)? => $result:expr),+ $(,)?) => {{
        let function: Function = |arguments, $room| match *arguments {
            $($arguments $(if $guard)? => Some($result),)+
            _ => None,
        };
        function
    }};
}

/// The function that a prepared tree calls by this name.
pub fn find(name: &str, has_target: bool) -> Option<Function> {
    match name {
        "size" => Some(function!(_, [Text(text)] => Int(text.chars().count() as i64))),
        _ if has_target => of_text(name).or_else(|| of_time(name)),
        _ => reader(name).or_else(|| global(name)),
    }
}

/// The functions that read an operand as another type.
fn reader(name: &str) -> Option<Function> {
    Some(match name {
        CONDITION => function!(_,
            [term @ Text(text)] => rule::boolean(ValueRef::String(text)).map_or(term, Bool),
            [term] => term,
        ),
        NUMBER => function!(_, [term] => term.read()?),
        TEXT => function!(_, [Null] => Text(""), [term] => term),
        TIME => function!(room, [term @ Duration(_)] => term, [term] => Time(term.to_time(room)?)),
        OPERAND => function!(_, [term] => term.operand()?),
        SETTLE => function!(_, [term] => term.settle(Use::Plain)?),
        UNCUT => function!(_, [term] => term.settle(Use::Fractional)?),
        TRUNCATE => function!(_, [Quotient(it)] => Int(it.truncate().ok()?), [term] => term),
        FRACTIONAL => function!(_,
            [Quotient(it)] => it.to_integer().map_or_else(|| Float(it.to_f64()), Int),
            [term] => term,
        ),
        _ => return None,
    })
}

fn global(name: &str) -> Option<Function> {
    Some(match name {
        cel::common::ast::operators::NEGATE => function!(_,
            [Int(it)] => Int(it.checked_neg()?),
            [Float(it)] => Float(-it),
            [Decimal(it)] => Decimal(decimals::negate(it)?),
            [Quotient(it)] => Quotient(it.negated().ok()?),
        ),
        "bool" => function!(_, [term @ Bool(_)] => term),
        "int" => function!(_,
            [term @ Int(_)] => term,
            [Float(it)] if it.abs() < i64::MAX as f64 => Int(it as i64),
            [Decimal(it)] => Int((it.digits / 10i128.checked_pow(it.scale)?).try_into().ok()?),
            [Time(it)] => Int(it.unix_micros().div_euclid(1_000_000)),
        ),
        "double" => function!(_,
            [term @ Float(_)] => term,
            [Int(it)] => Float(it as f64),
            [Decimal(it)] => Float(Exact::Small(it.digits, it.scale).to_f64()),
        ),
        "decimal" => function!(room,
            // Only the interpreter knows which decimals an unusual spelling keeps.
            [Text(it)] => Decimal(Fixed::parse(it).filter(|read| read.spell(&mut room.0) == Some(it))?),
            [term] => Decimal(term.to_decimal()?),
        ),
        "string" => function!(room, [term] => Text(term.to_text(room)?)),
        "#round" => function!(_,
            [term] => Decimal(decimals::round(term.read()?.to_decimal()?, 0)?),
            [term, Int(places)] => Decimal(decimals::round(term.read()?.to_decimal()?, places)?),
        ),
        "#timestamp" => function!(room,
            [Int(seconds)] if seconds.unsigned_abs() < rule::LEAST_COUNT => {
                Time(Timestamp::from_unix_micros(seconds * 1_000_000)?)
            },
            [term] => Time(term.to_time(room)?),
        ),
        "#indexOf" => function!(_, [Text(whole), Text(part)] => place(whole, whole.find(part))),
        "#lastIndexOf" => {
            function!(_, [Text(whole), Text(part)] => place(whole, whole.rfind(part)))
        }
        "#replace" => function!(room,
            [Text(whole), Text(old), Text(new)] if whole.len() <= MAX_CHARGED_BYTES => {
                Text(room.join(whole.split(old).flat_map(|piece| [new, piece]).skip(1))?)
            },
        ),
        _ => return None,
    })
}

fn of_text(name: &str) -> Option<Function> {
    Some(match name {
        "contains" => function!(_, [Text(whole), Text(part)] => Bool(whole.contains(part))),
        "startsWith" => function!(_, [Text(whole), Text(part)] => Bool(whole.starts_with(part))),
        "endsWith" => function!(_, [Text(whole), Text(part)] => Bool(whole.ends_with(part))),
        "trim" => function!(_, [Text(text)] => Text(text.trim())),
        "lowerAscii" => {
            function!(room, [Text(text)] => recase(text, str::make_ascii_lowercase, room)?)
        }
        "upperAscii" => {
            function!(room, [Text(text)] => recase(text, str::make_ascii_uppercase, room)?)
        }
        "substring" => function!(_,
            [Text(text), Int(start)] => Text(&text[offset(text, start)?..]),
            [Text(text), Int(start), Int(end)] => {
                Text(text.get(offset(text, start)?..offset(text, end)?)?)
            },
        ),
        _ => return None,
    })
}

fn of_time(name: &str) -> Option<Function> {
    Some(match name {
        "getFullYear" => function!(_, [Time(it)] => Int(utc(it)?.year().into())),
        "getMonth" => function!(_, [Time(it)] => Int(utc(it)?.month0().into())),
        "getDate" => function!(_, [Time(it)] => Int(utc(it)?.day().into())),
        "getDayOfMonth" => function!(_, [Time(it)] => Int(utc(it)?.day0().into())),
        "getDayOfYear" => function!(_, [Time(it)] => Int(utc(it)?.ordinal0().into())),
        "getDayOfWeek" => {
            function!(_, [Time(it)] => Int(utc(it)?.weekday().num_days_from_sunday().into()))
        }
        "getHours" => function!(_, [Time(it)] => Int(utc(it)?.hour().into())),
        "getMinutes" => function!(_, [Time(it)] => Int(utc(it)?.minute().into())),
        "getSeconds" => function!(_, [Time(it)] => Int(utc(it)?.second().into())),
        "getMilliseconds" => {
            function!(_, [Time(it)] => Int(utc(it)?.timestamp_subsec_millis().into()))
        }
        _ => return None,
    })
}

/// Gives `whole.split(between)[index]` without making the list.
pub fn piece<'a>(arguments: &[Term<'a>], _: &mut Room<'a>) -> Option<Term<'a>> {
    let [Text(whole), Text(between), Int(index)] = *arguments else { return None };
    let is_usual = whole.len() <= MAX_CHARGED_BYTES && !between.is_empty();
    is_usual.then(|| whole.split(between).nth(index.try_into().ok()?).map(Text))?
}

fn recase<'a>(text: &str, change: fn(&mut str), room: &mut Room<'a>) -> Option<Term<'a>> {
    let copy = room.join([text])?;
    change(copy);
    Some(Text(copy))
}

/// The place, in characters, of what was found at an offset in bytes.
fn place<'a>(text: &str, found: Option<usize>) -> Term<'a> {
    Int(found.map_or(-1, |offset| text[..offset].chars().count() as i64))
}

/// The offset, in bytes, of a place in characters.
fn offset(text: &str, place: i64) -> Option<usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(place.try_into().ok()?)
}

fn utc(time: Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(time.unix_micros())
}
