//! Times as text, and in time zones.

use cel::ExecutionError;
use cel::common::types::CelTimestamp;
use cel::common::value::CowVal;
use chrono::{DateTime, FixedOffset};
use jiff::SignedDuration;
use jiff::civil;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use storm_runtime::internal::rule;
use storm_runtime::{Timestamp, ValueRef};

use super::{made, text_at};
use crate::expression::functions::{Args, Outcome, failure, wrong_arguments};
use crate::expression::values::to_cel_owned;

/// The longest format. One field can be padded to 255 characters, so this bounds the result too.
const MAX_FORMAT_BYTES: usize = 256;

const EPOCH: civil::DateTime = civil::DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Finds a zone by its name in this machine's database, as windows do, or reads an offset such as
/// `+05:30`.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    let found = match name.split_once(':') {
        Some((hours, minutes)) => offset(hours, minutes).map(TimeZone::fixed),
        None if name.eq_ignore_ascii_case("UTC") || name == "Z" => Some(TimeZone::UTC),
        None => TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()),
    };
    found.ok_or_else(|| {
        format!(
            "{} is not in this machine's time zones, such as \"Europe/Berlin\", and is no offset \
             such as \"+05:30\"",
            rule::shown(ValueRef::String(name))
        )
    })
}

fn offset(hours: &str, minutes: &str) -> Option<Offset> {
    let sign = if hours.starts_with('-') { -1 } else { 1 };
    let hours = hours.parse::<i32>().ok().filter(|hours| (-23..=23).contains(hours))?;
    let minutes = minutes.parse::<i32>().ok().filter(|minutes| (0..60).contains(minutes))?;
    Offset::from_seconds(hours * 3600 + sign * minutes * 60).ok()
}

/// The zone's offset at a time. A time on the last day of 9999 is beyond jiff's instants, and gets
/// the offset of the last of those.
#[inline]
pub fn offset_at(zone: &TimeZone, unix_micros: i64) -> Offset {
    let instant = jiff::Timestamp::from_second(unix_micros.div_euclid(1_000_000));
    zone.to_offset(instant.unwrap_or(jiff::Timestamp::MAX))
}

/// Writes a time with the fields of `strftime`.
pub fn format(
    time: Timestamp,
    format: &str,
    zone: &TimeZone,
    out: impl jiff::fmt::Write,
) -> Result<(), jiff::Error> {
    let micros = time.unix_micros();
    let fields = match jiff::Timestamp::from_microsecond(micros) {
        Ok(instant) => BrokenDownTime::from(&instant.to_zoned_datetime(zone.clone())),
        Err(_) => {
            let offset = offset_at(zone, micros);
            let since =
                SignedDuration::from_micros(micros + i64::from(offset.seconds()) * 1_000_000);
            let mut fields = BrokenDownTime::from(EPOCH.checked_add(since)?);
            fields.set_offset(Some(offset));
            fields
        }
    };
    fields.format(format, out)
}

/// Refuses a format that cannot mean what it says, such as `yyyy-MM-dd`.
pub fn check_format(text: &str) -> Result<(), String> {
    let shown = || rule::shown(ValueRef::String(text));
    if text.len() > MAX_FORMAT_BYTES {
        return Err(format!("the format is longer than {MAX_FORMAT_BYTES} bytes"));
    }
    if !text.contains('%') {
        let example = "\"%Y-%m-%d %H:%M:%S\"";
        return Err(format!("the format {} has no field of a time, as {example} has", shown()));
    }
    format(Timestamp::default(), text, &TimeZone::UTC, String::new())
        .map_err(|why| format!("the format {} is wrong: {why}", shown()))
}

/// Reads a time. `zone` is that of a text which has neither an offset nor a zone.
pub fn parse(text: &str, format: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let shown = || rule::shown(ValueRef::String(text));
    let misfit = |why: jiff::Error| format!("{} does not fit the format: {why}", shown());
    let fields = BrokenDownTime::parse(format, text).map_err(misfit)?;
    if let Some(instant) = fields.timestamp() {
        return Ok(Timestamp::nearest(instant.as_microsecond()));
    }
    let local = fields.to_datetime().map_err(misfit)?;
    let named = fields.iana_time_zone().map(self::zone).transpose()?;
    let of_zone = named.as_ref().unwrap_or(zone).to_ambiguous_timestamp(local).offset();
    let ((Some(offset), _) | (None, AmbiguousOffset::Unambiguous { offset })) =
        (fields.offset(), of_zone)
    else {
        return Err(format!("{} is skipped or comes twice when the clocks change", shown()));
    };
    let micros = local.duration_since(EPOCH).as_micros() as i64;
    Timestamp::from_unix_micros(micros - i64::from(offset.seconds()) * 1_000_000)
        .ok_or_else(|| format!("{} is out of range", shown()))
}

fn time_at(function: &str, args: &Args<'_, '_>) -> Result<DateTime<FixedOffset>, ExecutionError> {
    let time = args[0].downcast_ref::<CelTimestamp>();
    time.map(|it| *it.inner()).ok_or_else(|| wrong_arguments(function, args))
}

/// The second and the third argument. With no third, the zone is UTC.
fn format_and_zone<'a>(
    function: &str,
    args: &'a Args<'_, '_>,
) -> Result<(&'a str, TimeZone), ExecutionError> {
    let format = text_at(function, args, 1)?;
    check_format(format).map_err(|why| failure(function, why))?;
    let name = if args.len() > 2 { zone_name(function, args, 2)? } else { "UTC" };
    Ok((format, zone(name).map_err(|why| failure(function, why))?))
}

fn zone_name<'a>(
    function: &str,
    args: &'a Args<'_, '_>,
    at: usize,
) -> Result<&'a str, ExecutionError> {
    match crate::expression::concatenation::text_or_null(args[at].as_ref()) {
        Some("") => Err(failure(function, "the time zone is missing")),
        _ => text_at(function, args, at),
    }
}

pub fn format_time<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "formatTime";
    let time = Timestamp::from_unix_micros(time_at(NAME, &args)?.timestamp_micros());
    let time = time.ok_or_else(|| failure(NAME, "the time is out of range"))?;
    let (fields, zone) = format_and_zone(NAME, &args)?;
    let mut text = String::new();
    format(time, fields, &zone, &mut text).map_err(|why| failure(NAME, why))?;
    made(text)
}

pub fn parse_time<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "parseTime";
    let text = text_at(NAME, &args, 0)?;
    let (fields, zone) = format_and_zone(NAME, &args)?;
    let time = parse(text, fields, &zone).map_err(|why| failure(NAME, why))?;
    Ok(to_cel_owned(time.into()).into())
}

/// Gives a time the offset of a zone, for a getter such as `getHours` to read.
pub fn in_zone<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "time zone";
    let time = time_at(NAME, &args)?;
    let name = zone_name(NAME, &args, 1)?;
    let local = match zone(name) {
        Ok(zone) => FixedOffset::east_opt(offset_at(&zone, time.timestamp_micros()).seconds())
            .map(|offset| time.with_timezone(&offset))
            .ok_or_else(|| failure(NAME, "its offset is out of range"))?,
        // CEL's own zones serve a machine that has no database of them.
        Err(why) => {
            let zone = name.parse::<chrono_tz::Tz>().map_err(|_| failure(NAME, why))?;
            time.with_timezone(&zone).fixed_offset()
        }
    };
    Ok(CowVal::owned(CelTimestamp::from(local)))
}
