//! The functions that compiled code can call. Each gives `None` for arguments that it does not know.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Datelike, Utc};
use storm_runtime::internal::rule::{self, Exact, Fixed};
use storm_runtime::{Timestamp, Value, ValueRef};

use super::term::Term::{
    Bool, Bytes, Decimal, Duration, Float, Int, Nested, Null, Quotient, Text, Time,
};
use super::term::{Room, Term};
use super::{MAX_CHARGED_BYTES, decimals};
use crate::expression::extensions::encodings::{BASE64_DECODER, Hash, read_json};
use crate::expression::extensions::patterns::{Matcher, check_replacement};
use crate::expression::extensions::texts;
use crate::expression::functions::{
    CONDITION, ENTRY_OR_NULL, FRACTIONAL, NUMBER, OPERAND, SETTLE, TEXT, TIME, TRUNCATE, UNCUT,
};
use crate::expression::times::nanoseconds;
use crate::kind::Use;

/// A function's target, if it has one, is its first argument.
pub type Function = for<'a> fn(&[Term<'a>], &mut Room<'a>) -> Option<Term<'a>>;

/// A function that takes a pattern beside its arguments.
pub type PatternFunction = for<'a> fn(&mut Matcher, &[Term<'a>], &mut Room<'a>) -> Option<Term<'a>>;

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
        "size" => Some(function!(_,
            [Text(text)] => Int(text.chars().count() as i64),
            [Bytes(bytes)] => Int(bytes.len() as i64),
            [Nested(all)] => {
                let items = rule::items(all).map(Iterator::count);
                Int(items.or_else(|| rule::entries(all).map(Iterator::count))? as i64)
            },
        )),
        _ if has_target => of_text(name).or_else(|| of_time(name)),
        _ => reader(name).or_else(|| global(name)).or_else(|| extension(name)),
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
            [Text(it)] => Decimal(Fixed::parse(it).filter(|read| read.spell(&mut room.bytes) == Some(it))?),
            [term] => Decimal(term.to_decimal()?),
        ),
        "string" => function!(room,
            [Bytes(bytes)] => Text(str::from_utf8(bytes).ok()?),
            [term] => Text(term.to_text(room)?),
        ),
        "bytes" => function!(_, [Text(text)] => Bytes(text.as_bytes()), [term @ Bytes(_)] => term),
        "#duration" => function!(_,
            [term @ Duration(_)] => term,
            [Text(text)] => Duration(nanoseconds(text).filter(|nanos| nanos % 1000 == 0)? / 1000),
        ),
        "#_[_]" => function!(_,
            [Nested(list), Int(index)] => Term::of(rule::items(list)?.nth(index.try_into().ok()?)?)?,
            [Nested(map), Text(key)] => Term::of(rule::entry(map, key)??)?,
        ),
        ENTRY_OR_NULL => function!(_,
            [Nested(map), Text(key)] => rule::entry(map, key)?.map_or(Some(Null), Term::of)?,
            [Null | Text(""), _] => Null,
        ),
        "#split" => function!(room,
            [Text(whole), Text(between)] if whole.len() <= MAX_CHARGED_BYTES && !between.is_empty() => {
                room.keep(Value::List(whole.split(between).map(Value::from).collect()))?
            },
        ),
        "#join" => function!(room,
            [Nested(list)] => join(list, "", room)?,
            [Nested(list), Text(between)] => join(list, between, room)?,
        ),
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
        "#indexOf" => function!(_,
            [Text(whole), Text(part)] => place(whole, whole.find(part)),
            [Text(whole), Text(part), Int(from)] => {
                let from = offset(whole, from)?;
                place(whole, whole[from..].find(part).map(|at| from + at))
            },
        ),
        "#lastIndexOf" => function!(_,
            [Text(whole), Text(part)] => place(whole, whole.rfind(part)),
            [Text(whole), Text(part), Int(from)] => {
                let end = whole.floor_char_boundary(offset(whole, from)? + part.len());
                place(whole, whole[..end].rfind(part))
            },
        ),
        "#replace" => function!(room,
            [Text(whole), Text(old), Text(new)] if whole.len() <= MAX_CHARGED_BYTES => {
                Text(room.join(whole.split(old).flat_map(|piece| [new, piece]).skip(1))?)
            },
        ),
        _ => return None,
    })
}

fn extension(name: &str) -> Option<Function> {
    Some(match name.strip_prefix('#')? {
        "lower" => function!(room,
            [Text(text)] if text.is_ascii() => recase(text, <[u8]>::make_ascii_lowercase, room)?,
            [Text(text)] => Text(room.join([text.to_lowercase().as_str()])?),
        ),
        "upper" => function!(room,
            [Text(text)] if text.is_ascii() => recase(text, <[u8]>::make_ascii_uppercase, room)?,
            [Text(text)] => Text(room.join([text.to_uppercase().as_str()])?),
        ),
        "count" => function!(_,
            [Text(whole), Text(part)] => Int(texts::occurrences(whole, part)? as i64),
        ),
        "splitIndex" => function!(_,
            [Text(whole), Text(between), Int(index)] if !between.is_empty() => {
                texts::piece(whole, between, index).map_or(Null, Text)
            },
        ),
        "md5" => function!(room, [term] => hash(Hash::Md5, term, room)?),
        "sha1" => function!(room, [term] => hash(Hash::Sha1, term, room)?),
        "sha256" => function!(room, [term] => hash(Hash::Sha256, term, room)?),
        "sha512" => function!(room, [term] => hash(Hash::Sha512, term, room)?),
        "base64.encode" => function!(room, [term] => {
            let bytes = bytes_of(term, room)?;
            Text(str::from_utf8(room.fill(|out| BASE64_STANDARD.encode_slice(bytes, out).ok())?).ok()?)
        }),
        "base64.decode" => function!(room,
            [Text(text)] => Bytes(room.fill(|out| BASE64_DECODER.decode_slice(text, out).ok())?),
        ),
        "toJson" => function!(room, [term] => {
            let mut json = Vec::new();
            term.to_value(Use::Plain, room)?.write_json(&mut json);
            Text(room.write(|out| out.write_all(&json).ok())?)
        }),
        "fromJson" => function!(room, [term] => {
            let bytes = bytes_of(term, room).filter(|bytes| bytes.len() <= MAX_CHARGED_BYTES)?;
            room.keep(read_json(str::from_utf8(bytes).ok()?).ok()?)?
        }),
        _ => return None,
    })
}

/// The function with a pattern that a prepared tree calls by this name.
pub fn of_pattern(name: &str) -> Option<PatternFunction> {
    let function: PatternFunction = match name {
        "#regex.extract" => |matcher, arguments, _| {
            let [Text(text), Int(group)] = *arguments else { return None };
            Some(matcher.extract(text, group as usize).map_or(Null, Text))
        },
        "#regex.extractAll" => |matcher, arguments, room| {
            let [Text(text), Int(group)] = *arguments else { return None };
            let text = Some(text).filter(|text| text.len() <= MAX_CHARGED_BYTES)?;
            let found = matcher.extract_all(text, group as usize).map(Value::from);
            room.keep(Value::List(found.collect()))
        },
        "#regex.replace" => |matcher, arguments, room| {
            let (text, replacement, most) = match *arguments {
                [Text(text), Text(replacement)] => (text, replacement, -1),
                [Text(text), Text(replacement), Int(most)] => (text, replacement, most),
                _ => return None,
            };
            check_replacement(matcher.regex(), replacement).ok()?;
            let replaced = room.write(|out| {
                matcher.replace(text, replacement, most, |part| out.write_all(part.as_bytes())).ok()
            });
            replaced.map(Text)
        },
        _ => return None,
    };
    Some(function)
}

fn of_text(name: &str) -> Option<Function> {
    Some(match name {
        "contains" => function!(_, [Text(whole), Text(part)] => Bool(whole.contains(part))),
        "startsWith" => function!(_, [Text(whole), Text(part)] => Bool(whole.starts_with(part))),
        "endsWith" => function!(_, [Text(whole), Text(part)] => Bool(whole.ends_with(part))),
        "trim" => function!(_, [Text(text)] => Text(text.trim())),
        "lowerAscii" => {
            function!(room, [Text(text)] => recase(text, <[u8]>::make_ascii_lowercase, room)?)
        }
        "upperAscii" => {
            function!(room, [Text(text)] => recase(text, <[u8]>::make_ascii_uppercase, room)?)
        }
        "charAt" => function!(_, [Text(text), Int(place)] => {
            let rest = &text[offset(text, place)?..];
            Text(&rest[..rest.chars().next().map_or(0, char::len_utf8)])
        }),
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
        "getHours" => function!(_, [Time(it)] => Int(clock(it, 3_600_000_000, 24))),
        "getMinutes" => function!(_, [Time(it)] => Int(clock(it, 60_000_000, 60))),
        "getSeconds" => function!(_, [Time(it)] => Int(clock(it, 1_000_000, 60))),
        "getMilliseconds" => function!(_, [Time(it)] => Int(clock(it, 1000, 1000))),
        _ => return None,
    })
}

/// Gives `whole.split(between)[index]` without making the list.
pub fn piece<'a>(arguments: &[Term<'a>], _: &mut Room<'a>) -> Option<Term<'a>> {
    let [Text(whole), Text(between), Int(index)] = *arguments else { return None };
    let is_usual = whole.len() <= MAX_CHARGED_BYTES && !between.is_empty();
    is_usual.then(|| texts::piece(whole, between, index).map(Text))?
}

fn recase<'a>(text: &str, change: fn(&mut [u8]), room: &mut Room<'a>) -> Option<Term<'a>> {
    let copy = room.bytes.split_off_mut(..text.len())?;
    copy.copy_from_slice(text.as_bytes());
    change(copy);
    str::from_utf8(copy).ok().map(Text)
}

fn join<'a>(list: ValueRef<'a>, between: &str, room: &mut Room<'a>) -> Option<Term<'a>> {
    let joined = room.write(|out| {
        rule::items(list)?.enumerate().try_for_each(|(index, item)| {
            let part = match item {
                ValueRef::String(text) => text,
                ValueRef::Null => "",
                _ => return None,
            };
            out.write_all(if index == 0 { b"" } else { between.as_bytes() }).ok()?;
            out.write_all(part.as_bytes()).ok()
        })
    });
    joined.filter(|_| between.len() <= MAX_CHARGED_BYTES).map(Text)
}

/// The bytes that a hash or an encoding reads.
fn bytes_of<'a>(term: Term<'a>, room: &mut Room<'a>) -> Option<&'a [u8]> {
    match term {
        Bytes(bytes) => Some(bytes),
        Text(_) | Int(_) | Decimal(_) => term.to_text(room).map(str::as_bytes),
        _ => None,
    }
}

fn hash<'a>(hash: Hash, term: Term<'a>, room: &mut Room<'a>) -> Option<Term<'a>> {
    hash.digest(bytes_of(term, room)?, |digest| {
        let digits = room.bytes.split_off_mut(..2 * digest.len())?;
        hex::encode_to_slice(digest, digits).ok()?;
        str::from_utf8(digits).ok().map(Text)
    })
}

/// How many of a unit, given in microseconds, a clock shows that goes round after `per_turn`.
#[inline]
fn clock(time: Timestamp, unit: i64, per_turn: i64) -> i64 {
    time.unix_micros().div_euclid(unit).rem_euclid(per_turn)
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
