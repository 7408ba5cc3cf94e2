//! Reads timestamps and durations. Every timestamp is in UTC, so its getters are too.

use cel::common::types::{CelDuration, CelInt, CelTimestamp};
use cel::common::value::{CowVal, Val};
use chrono::{DateTime, TimeDelta, Utc};
use storm_runtime::ToValue;
use storm_runtime::internal::rule;

use super::functions::{Args, Outcome, failure, text, wrong_arguments};
use super::numbers::is;
use super::values::{Scalar, to_cel_owned};

/// The spellings of each unit, and its nanoseconds.
const UNITS: [(&str, i64); 8] = [
    ("ns", 1),
    ("us µs μs", 1000),
    ("ms", 1_000_000),
    ("s sec secs second seconds", 1_000_000_000),
    ("m min mins minute minutes", 60_000_000_000),
    ("h hr hrs hour hours", 3_600_000_000_000),
    ("d day days", 86_400_000_000_000),
    ("w week weeks", 604_800_000_000_000),
];

fn in_utc<'b, 'v>(time: DateTime<Utc>) -> CowVal<'b, 'v> {
    CowVal::owned(CelTimestamp::from(time.fixed_offset()))
}

/// The timestamp that a value stands for.
pub fn instant<'b, 'v>(value: &dyn Val) -> Outcome<'b, 'v> {
    // The runtime's timestamps have no nanoseconds.
    let precise = (value.downcast_ref::<CelTimestamp>().map(|time| *time.inner()))
        .or_else(|| DateTime::parse_from_rfc3339(text(value)?).ok());
    if let Some(time) = precise {
        return Ok(in_utc(time.to_utc()));
    }
    let scalar = Scalar::of(value).ok_or_else(|| wrong_arguments("timestamp", &[value.into()]))?;
    let time = rule::time(scalar.to_value_ref()).ok_or_else(|| {
        let forms = "RFC 3339 text with an offset, or a count since 1970";
        failure("timestamp", format!("{} is not {forms}", rule::shown(scalar.to_value_ref())))
    })?;
    Ok(to_cel_owned(time.into()).into())
}

pub fn timestamp<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let count = args[0].downcast_ref::<CelInt>().map(|count| *count.inner());
    // CEL takes an integer for seconds, and so does this wherever its size cannot tell its unit.
    let seconds = count.filter(|count| count.unsigned_abs() < rule::LEAST_COUNT);
    if let Some(time) = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0)) {
        return Ok(in_utc(time));
    }
    instant(args[0].as_ref()).or_else(|error| {
        let local = text(args[0].as_ref()).and_then(rule::local_time);
        local.map(|time| to_cel_owned(time.into()).into()).ok_or(error)
    })
}

/// What a getter such as `getHours` is called on: a duration, or else a timestamp.
pub fn read<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    if is::<CelDuration>(value.as_ref()) { Ok(value) } else { instant(value.as_ref()) }
}

pub fn duration<'b, 'v>(mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    if is::<CelDuration>(args[0].as_ref()) {
        return Ok(args.remove(0));
    }
    let spelling = text(args[0].as_ref()).ok_or_else(|| wrong_arguments("duration", &args))?;
    let nanos = nanoseconds(spelling).ok_or_else(|| {
        let shown = rule::shown(spelling.to_value_ref());
        failure("duration", format!("{shown} is no duration such as \"1h30m\", of under 292 years"))
    })?;
    Ok(CowVal::owned(CelDuration::from(TimeDelta::nanoseconds(nanos))))
}

/// Reads a sign, and then numbers that each have a unit, up to the end of the text.
pub fn nanoseconds(spelling: &str) -> Option<i64> {
    let spelling = spelling.trim();
    let mut rest = spelling.strip_prefix(['-', '+']).unwrap_or(spelling);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0i64;
    loop {
        let (number, after) =
            rest.split_at(rest.find(|it: char| !it.is_ascii_digit() && it != '.')?);
        let after = after.trim_start();
        let (unit, after) =
            after.split_at(after.find(|it: char| !it.is_alphabetic()).unwrap_or(after.len()));
        let (_, nanos) = UNITS.iter().find(|(names, _)| names.split(' ').any(|it| it == unit))?;
        let number: f64 = number.parse().ok()?;
        let whole = (number as i64).checked_mul(*nanos)?;
        total = total
            .checked_add(whole)?
            .checked_add((number.fract() * *nanos as f64).round() as i64)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(if spelling.starts_with('-') { -total } else { total });
        }
    }
}
