//! Finds the instants that a local time may mean, given what its text says of its zone.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::history::Instants;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The abbreviations that are taken without `notation.timezone`, with their minutes east of UTC.
/// Those that several large regions use, such as `CST`, `IST` and `BST`, are left out.
const ABBREVIATIONS: [(&str, i32); 33] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("WET", 0),
    ("WEST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("MEZ", 60),
    ("MESZ", 120),
    ("EET", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("SAST", 120),
    ("HKT", 480),
    ("SGT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AWST", 480),
    ("ACST", 570),
    ("ACDT", 630),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("EST", -300),
    ("EDT", -240),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
    ("HST", -600),
];

/// What the text of a time says of its zone.
#[derive(Debug, Clone, Copy)]
pub enum Written<'a> {
    Nothing,
    Offset(Offset),
    Abbreviation(&'a str),
}

/// The instants that `local` may mean. `zone` is that of times that name none. An error's text
/// follows "which".
#[inline]
pub fn locate(local: DateTime, written: Written<'_>, zone: &TimeZone) -> Result<Instants, String> {
    match written {
        Written::Offset(offset) => Ok(Instants::One(micros(local, offset))),
        Written::Abbreviation(name) => {
            Ok(Instants::One(micros(local, abbreviated(name, local, zone)?)))
        }
        Written::Nothing => match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(Instants::One(micros(local, offset))),
            AmbiguousOffset::Fold { before, after } => {
                Ok(Instants::Two { first: micros(local, before), second: micros(local, after) })
            }
            AmbiguousOffset::Gap { .. } => Err("is skipped when the clocks change: correct \
                                                `notation.timezone`, or write it with its offset"
                .into()),
        },
    }
}

/// The first instant of the day that `midnight` starts, even if the clocks change just then.
pub fn start_of_day(midnight: DateTime, zone: &TimeZone) -> Instants {
    Instants::One(micros(midnight, offsets(midnight, zone)[0]))
}

/// Microseconds since 1970. They are counted here because jiff's instants end before 9999-12-31.
#[inline]
fn micros(local: DateTime, offset: Offset) -> i64 {
    local.duration_since(EPOCH).as_micros() as i64 - i64::from(offset.seconds()) * 1_000_000
}

/// The offsets of `zone` just before and just after any change of its clocks at `local`.
fn offsets(local: DateTime, zone: &TimeZone) -> [Offset; 2] {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => [offset; 2],
        AmbiguousOffset::Fold { before, after } | AmbiguousOffset::Gap { before, after } => {
            [before, after]
        }
    }
}

/// The meaning that `name` has in `zone` at that time, or else its usual one.
fn abbreviated(name: &str, local: DateTime, zone: &TimeZone) -> Result<Offset, String> {
    let is_named = |offset: &Offset| {
        offset.to_timestamp(local).is_ok_and(|instant| {
            let found = zone.to_offset_info(instant);
            found.offset() == *offset && found.abbreviation().eq_ignore_ascii_case(name)
        })
    };
    let usual = || {
        let (_, minutes) = ABBREVIATIONS.iter().find(|(it, _)| it.eq_ignore_ascii_case(name))?;
        Offset::from_seconds(minutes * 60).ok()
    };
    offsets(local, zone).into_iter().find(is_named).or_else(usual).ok_or_else(|| {
        format!(
            "is in the zone {name:?}, a name with no single meaning: set `notation: {{ timezone: \
             ... }}` to the zone that uses it"
        )
    })
}
