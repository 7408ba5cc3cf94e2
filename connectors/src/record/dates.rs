//! Dates and times as people, spreadsheets and logs write them.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::{Offset, TimeZone};
use regex::{Captures, Regex};
use storm_runtime::internal::rule::billionths;
use storm_runtime::{Timestamp, ValueRef};

use super::history::Instants;
use super::zones::{self, Written};
use super::{Notation, RepeatedHour, plain_time};
use crate::kind::OptionError;

/// The pattern of a time as nginx and Apache write it.
const COMMON_LOG: &str = "%d/%b/%Y:%H:%M:%S %z";

const WEEKDAY: &str = r"(?: (?<weekday>mon|tue|wed|thu|fri|sat|sun) [a-z]* ,? \s+ )?";

/// A time of day, and perhaps its zone.
const CLOCK: &str = r"(?<hour>\d{1,2}) : (?<minute>\d\d)
    (?: : (?<second>\d\d) (?: [.,] (?<fraction>\d{1,9}) )? )? \s* (?<half>am|pm)? \s*
    (?: (?:utc|gmt)? (?<sign>[-+]) (?<hours>\d\d) (?: :? (?<minutes>[0-5]\d) )? (?: \s+ \(? [a-z]+ \)? )?
        | (?<zone>[a-z]{1,5}) )?";

/// Three parts of a date after an optional weekday, then an optional time.
static SPELLED: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?<a>\d{1,4} | [a-z]{3,9}) (?:st|nd|rd|th)? (?<mark>[-/.\s]) \s*
        (?<b>\d{1,2} | [a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]+ (?<c>\d{1,4})";
    whole(&format!(r"{WEEKDAY} {date} (?: [t:,\s]+ {CLOCK} )?"))
});

/// A time as syslog writes it, with no year, or as `date` does, with the year last.
static SYSLOG: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?<month>[a-z]{3}) \s+ (?<day>\d{1,2})";
    whole(&format!(r"{WEEKDAY} {date} \s+ {CLOCK} (?: \s+ (?<year>\d{{4}}) )?"))
});

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("(?ix-u) ^ {pattern} $")).expect("the pattern is valid")
}

/// How far ahead of this machine's clock a time with no year may be and still count as past. No
/// zone is more than 14 hours ahead of UTC.
const MAX_AHEAD_MICROS: i64 = 15 * 3600 * 1_000_000;

/// How far back the year of such a time is sought. A date falls on a given weekday within so many
/// years.
const MAX_YEARS_BACK: i16 = 28;

const NO_DATE: &str = "is not a date: give its pattern as `notation: { dates: ... }`";
const NO_DAY: &str = "is no day of the calendar";
const NO_TIME: &str = "is no time of day";
const NO_ZONE: &str =
    "names no zone, and feeds windows of several: set `notation: { timezone: ... }`";
const SHORT_YEAR: &str =
    "has no year of four digits: write `%y` in `notation.dates` for one of two";
const OUT_OF_RANGE: &str = "is out of range";

#[derive(Debug, Clone, Default)]
enum Form {
    #[default]
    Any,
    DayFirst,
    MonthFirst,
    /// A count since 1970, of this many microseconds each.
    Unix(i128),
    Pattern(String),
}

#[derive(Debug, Clone)]
pub struct Dates {
    form: Form,
    zone: TimeZone,
    /// Whether a time must name its zone, because it feeds windows of several.
    is_zone_in_doubt: bool,
    repeated_hour: Option<RepeatedHour>,
    /// The clock, which is read only for a time with no year.
    clock: fn() -> Timestamp,
}

impl Default for Dates {
    fn default() -> Self {
        Self {
            form: Form::Any,
            zone: TimeZone::UTC,
            is_zone_in_doubt: false,
            repeated_hour: None,
            clock: Timestamp::now,
        }
    }
}

impl Dates {
    pub fn new(notation: &Notation) -> Result<Self, OptionError> {
        let wrong_form = |cause| {
            let fix = "write `day-first`, `month-first`, `unix`, `unix-ms` or a pattern such as \
                       `%d.%m.%Y %H:%M`";
            OptionError::at("notation", cause, fix).within("dates")
        };
        let form = match notation.dates.as_deref() {
            None => Form::Any,
            Some("day-first") => Form::DayFirst,
            Some("month-first") => Form::MonthFirst,
            Some("unix") => Form::Unix(1_000_000),
            Some("unix-ms") => Form::Unix(1000),
            Some(pattern) if pattern.contains('%') => {
                let cause = |why| format!("{pattern:?} can read no date: {why}");
                check_pattern(pattern).map_err(|why| wrong_form(cause(why)))?;
                Form::Pattern(pattern.into())
            }
            Some(other) => return Err(wrong_form(format!("{other:?} is no form of date"))),
        };
        let zone = notation.timezone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            DateTimeParser::new().parse_time_zone(name).map_err(|_| {
                let fix = "write a name such as `Europe/Berlin`, or an offset such as `+05:30`";
                let cause = format!("this machine knows no time zone {name:?}");
                OptionError::at("notation", cause, fix).within("timezone")
            })
        })?;
        Ok(Self { form, zone, repeated_hour: notation.repeated_hour, ..Self::default() })
    }

    pub fn with_zone_in_doubt(self) -> Self {
        Self { is_zone_in_doubt: true, ..self }
    }

    /// Whether its zone may repeat an hour, and no option says which pass is meant.
    pub fn has_open_hours(&self) -> bool {
        self.repeated_hour.is_none()
            && self.zone.following(jiff::Timestamp::UNIX_EPOCH).next().is_some()
    }

    /// Reads a time that is written as programs do, and leaves any other text to `read`.
    #[inline]
    pub fn read_plain(&self, text: &str) -> Option<Timestamp> {
        if let Form::Pattern(_) = self.form {
            return None;
        }
        let time = plain_time::read(text.as_bytes())?;
        let is_utc = || self.zone == TimeZone::UTC && !self.is_zone_in_doubt;
        let offset = time.offset_micros.or_else(|| is_utc().then_some(0))?;
        Timestamp::from_unix_micros(time.local_micros - offset)
    }

    /// Reads `text` as a time. `settle` chooses among the instants that it may mean. An error's
    /// text follows "which".
    pub fn read(
        &self,
        text: &str,
        settle: impl FnOnce(Instants) -> Option<i64>,
    ) -> Result<Timestamp, String> {
        let micros = match (self.instants(text)?, self.repeated_hour) {
            (Instants::Two { first, .. }, Some(RepeatedHour::First)) => first,
            (Instants::Two { second, .. }, Some(RepeatedHour::Second)) => second,
            (instants, _) => settle(instants).ok_or(
                "comes twice when the clocks change, and nothing shows which is meant: \
                 set `notation: { repeated_hour: first }` or `second`",
            )?,
        };
        Timestamp::from_unix_micros(micros).ok_or_else(|| OUT_OF_RANGE.into())
    }

    fn instants(&self, text: &str) -> Result<Instants, String> {
        let standard = |why| text.parse().map(exactly).map_err(|_| why);
        if let Form::Pattern(pattern) = &self.form {
            // Other fields of the record may be in a standard form.
            return self.by_pattern(pattern, text).or_else(standard);
        }
        if let Some(billionths) = count(text) {
            return self.since_1970(text, billionths);
        }
        if text.as_bytes().get(4) == Some(&b'-')
            && let Ok(pieces) = Pieces::parse(text)
            && pieces.time_zone_annotation().is_none()
        {
            let written = pieces.to_numeric_offset().map_or(Written::Nothing, Written::Offset);
            return self.locate(pieces.date(), pieces.time(), written);
        }
        if text.as_bytes().get(11) == Some(&b':')
            && let Ok(instant) = jiff::Timestamp::strptime(COMMON_LOG, text)
        {
            return Ok(Instants::One(instant.as_microsecond()));
        }
        if text.starts_with(|first: char| first.is_ascii_alphabetic())
            && let Some(parts) = SYSLOG.captures(text)
        {
            return self.syslog(&parts);
        }
        self.spelled(text).or_else(standard)
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Result<Instants, String> {
        let mismatch = |error| format!("does not fit {pattern:?}: {error}");
        let (mut parts, abbreviation) = parse_pattern(pattern, text).map_err(mismatch)?;
        if let Some(instant) = parts.timestamp() {
            return Ok(Instants::One(instant.as_microsecond()));
        }
        let written = match (parts.offset(), abbreviation) {
            (Some(offset), _) => Written::Offset(offset),
            (None, Some(name)) => Written::Abbreviation(name),
            (None, None) => Written::Nothing,
        };
        let named = parts.iana_time_zone().map(TimeZone::get).transpose().map_err(mismatch)?;
        let has_time = parts.hour().is_some();
        let locate = |local: DateTime| match &named {
            Some(zone) => zones::locate(local, written, zone),
            None => self.locate(local.date(), has_time.then(|| local.time()), written),
        };
        if let Some(year) = parts.year().or(parts.iso_week_year()) {
            // jiff lets `%Y` read fewer digits than four.
            if year < 1000 && !text.contains(&format!("{year:04}")) {
                return Err(SHORT_YEAR.into());
            }
            return locate(parts.to_datetime().map_err(mismatch)?);
        }
        let in_year = |year| {
            parts.set_year(Some(year)).ok()?;
            parts.to_datetime().ok()
        };
        self.latest(in_year, locate)
    }

    /// Reads a count since 1970. `billionths` is the number in `text` times 10^9.
    fn since_1970(&self, text: &str, billionths: i128) -> Result<Instants, String> {
        if let Form::Unix(unit) = self.form {
            let micros = i64::try_from(billionths * unit / 1_000_000_000);
            return micros.map(Instants::One).map_err(|_| OUT_OF_RANGE.into());
        }
        let by_size = Timestamp::from_event(ValueRef::String(text));
        by_size.map(exactly).ok_or_else(|| {
            "may be a count of days or seconds, or a date with no marks: set `notation: { dates: \
             ... }` to `unix`, `unix-ms` or a pattern"
                .into()
        })
    }

    fn syslog(&self, parts: &Captures<'_>) -> Result<Instants, String> {
        let (time, written) = clock(parts)?;
        let in_year = |year: i16| {
            let date = date(year, part(parts, "month"), part(parts, "day"))?;
            Some(date.to_datetime(time.unwrap_or_default()))
        };
        let locate = |local: DateTime| self.locate(local.date(), time, written);
        if let Ok(year) = part(parts, "year").parse() {
            return locate(in_year(year).ok_or(NO_DAY)?);
        }
        let weekday = strtime::parse("%a", part(parts, "weekday")).ok().and_then(|it| it.weekday());
        let is_on_weekday = |local: &DateTime| weekday.is_none_or(|it| it == local.weekday());
        self.latest(|year| in_year(year).filter(is_on_weekday), locate)
    }

    /// The latest time that is past, of those that `in_year` gives. That gives none for a year that
    /// lacks the day, or has it on another weekday.
    fn latest(
        &self,
        in_year: impl FnMut(i16) -> Option<DateTime>,
        locate: impl Fn(DateTime) -> Result<Instants, String>,
    ) -> Result<Instants, String> {
        let limit = (self.clock)().unix_micros() + MAX_AHEAD_MICROS;
        let limit_time = jiff::Timestamp::from_microsecond(limit).unwrap_or_default();
        let local_limit = self.zone.to_datetime(limit_time);
        let last_year = local_limit.year();
        for local in (last_year - MAX_YEARS_BACK..=last_year).rev().filter_map(in_year) {
            match locate(local) {
                Ok(Instants::One(first) | Instants::Two { first, .. }) if first > limit => {}
                Err(_) if local > local_limit => {}
                past => return past,
            }
        }
        Err(NO_DAY.into())
    }

    fn spelled(&self, text: &str) -> Result<Instants, String> {
        let parts = SPELLED.captures(text).ok_or(NO_DATE)?;
        let [first, second, third] = ["a", "b", "c"].map(|name| part(&parts, name));
        let date = self.date(first, second, third, part(&parts, "mark") == ".")?;
        let (time, written) = clock(&parts)?;
        self.locate(date, time, written)
    }

    fn date(&self, first: &str, second: &str, third: &str, dots: bool) -> Result<Date, String> {
        let year = |text: &str| text.parse().ok().filter(|_| text.len() == 4);
        if let Some(year) = year(first) {
            return date(year, second, third).ok_or_else(|| NO_DAY.into());
        }
        let year = year(third)
            .ok_or("has no year of four digits: give its pattern as `notation: { dates: ... }`")?;
        let day_first = date(year, second, first);
        let month_first = date(year, first, second);
        let has_name = [first, second].iter().any(|part| part.parse::<i8>().is_err());
        match (&self.form, day_first, month_first) {
            _ if has_name => day_first.or(month_first),
            (Form::DayFirst, ..) => day_first,
            (Form::MonthFirst, ..) => month_first,
            // Nobody puts the month first with dots.
            _ if dots => day_first,
            (_, Some(one), Some(other)) if one != other => {
                return Err("may have the day or the month first: set `notation: { dates: \
                            day-first }` or `month-first`"
                    .into());
            }
            _ => day_first.or(month_first),
        }
        .ok_or_else(|| NO_DAY.into())
    }

    fn locate(
        &self,
        date: Date,
        time: Option<Time>,
        written: Written<'_>,
    ) -> Result<Instants, String> {
        let local = date.to_datetime(time.unwrap_or(Time::midnight()));
        match (time, written) {
            (_, Written::Nothing) if self.is_zone_in_doubt => Err(NO_ZONE.into()),
            (None, Written::Nothing) => Ok(zones::start_of_day(local, &self.zone)),
            _ => zones::locate(local, written, &self.zone),
        }
    }
}

fn exactly(instant: Timestamp) -> Instants {
    Instants::One(instant.unix_micros())
}

fn part<'a>(parts: &Captures<'a>, name: &str) -> &'a str {
    parts.name(name).map_or("", |part| part.as_str())
}

fn date(year: i16, month_text: &str, day: &str) -> Option<Date> {
    Date::new(year, month(month_text)?, day.parse().ok()?).ok()
}

/// What a match of `CLOCK` holds.
fn clock<'a>(parts: &Captures<'a>) -> Result<(Option<Time>, Written<'a>), String> {
    let number = |name| part(parts, name).parse::<i8>().unwrap_or_default();
    let hour = match (part(parts, "hour"), part(parts, "half")) {
        ("", _) => return Ok((None, Written::Nothing)),
        (_, "") => number("hour"),
        _ if !(1..=12).contains(&number("hour")) => return Err(NO_TIME.into()),
        (_, half) => number("hour") % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
    };
    let nanos = billionths(part(parts, "fraction")).ok_or(NO_TIME)?;
    let time = Time::new(hour, number("minute"), number("second"), nanos).map_err(|_| NO_TIME)?;
    let written = match (part(parts, "sign"), part(parts, "zone")) {
        ("", "") => Written::Nothing,
        ("", name) => Written::Abbreviation(name),
        (sign, _) => {
            let east = i32::from(number("hours")) * 3600 + i32::from(number("minutes")) * 60;
            let offset = Offset::from_seconds(if sign == "-" { -east } else { east });
            Written::Offset(offset.map_err(|_| "has an offset that is out of range")?)
        }
    };
    Ok((Some(time), written))
}

/// Parses `text` by `pattern`. jiff does not read `%Z`, so the abbreviation that stands there is
/// returned as it is.
fn parse_pattern<'a>(
    pattern: &str,
    text: &'a str,
) -> Result<(BrokenDownTime, Option<&'a str>), jiff::Error> {
    let Some((before, after)) = pattern.split_once("%Z") else {
        return Ok((strtime::parse(pattern, text)?, None));
    };
    let (_, start) = BrokenDownTime::parse_prefix(before, text)?;
    let rest = text.get(start..).unwrap_or_default();
    let name = &rest[..rest.bytes().take_while(u8::is_ascii_alphabetic).count()];
    // A zone with no abbreviation is written as its offset, such as `+04`.
    let middle = if name.is_empty() { "%:::z" } else { name };
    Ok((strtime::parse(format!("{before}{middle}{after}"), text)?, Some(name)))
}

/// A pattern must read back the day and the hour that it writes.
fn check_pattern(pattern: &str) -> Result<(), String> {
    let local = DateTime::constant(2026, 3, 25, 14, 5, 6, 0);
    let read_back = || -> Result<Option<i8>, jiff::Error> {
        let text = strtime::format(pattern, &local.to_zoned_datetime(TimeZone::UTC)?)?;
        let (mut parts, _) = parse_pattern(pattern, &text)?;
        if parts.timestamp().is_none() {
            parts.set_year(Some(local.year()))?;
            parts.to_datetime()?;
        }
        Ok(parts.hour())
    };
    match read_back().map_err(|error| error.to_string())? {
        Some(hour) if hour != local.hour() => Err("it has `%I` and no `%p`".into()),
        _ => Ok(()),
    }
}

/// Whether `number` spells a day from 1900 to 2099, as 20260325 does.
pub fn spells_day(number: i64) -> bool {
    (19_000_101..=20_991_231).contains(&number)
        && Date::new((number / 10_000) as i16, (number / 100 % 100) as i8, (number % 100) as i8)
            .is_ok()
}

/// A plain number, times 10^9.
fn count(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = i128::from(whole.parse::<i64>().ok()?);
    let fraction = i128::from(billionths(fraction)?);
    Some(whole * 1_000_000_000 + if text.starts_with('-') { -fraction } else { fraction })
}

fn month(text: &str) -> Option<i8> {
    const NAMES: &str =
        "january february march april may june july august september october november december";
    text.parse().ok().or_else(|| {
        let text = text.to_ascii_lowercase();
        NAMES.split(' ').position(|name| name.starts_with(&text)).map(|index| index as i8 + 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::history::History;

    fn read(text: &str, dates: Option<&str>, timezone: Option<&str>) -> Result<String, String> {
        let [dates, timezone] = [dates, timezone].map(|it| it.map(String::from));
        let dates = Dates::new(&Notation { dates, timezone, ..Notation::default() }).unwrap();
        let dates = Dates { clock: || "2027-01-01T03:00:00Z".parse().unwrap(), ..dates };
        let settle = |instants| History::default().settle(0, instants);
        dates.read(text, settle).map(|instant| instant.to_string())
    }

    #[test]
    fn a_spelling_with_one_meaning_is_read() {
        let spellings = "2026-03-25T14:05:00Z|2026-03-25 14:05|2026-03-25T19:35:00+0530|\
            2026-03-25 14:05:00 UTC|2026/03/25 14:05|25.03.2026 14:05:00|25/03/2026 14:05|\
            3/25/2026 2:05 PM|25 Mar 2026 14:05|March 25th, 2026 14:05|25-MAR-2026 14:05|\
            25/Mar/2026:07:05:00 -0700|Wed, 25 Mar 2026 15:05:00 +0100|1774447500|1774447500000|\
            1774447500.000|1774447500000000000|2026-03-25 15:05:00 +01:00|20260325T140500Z";
        for text in spellings.split('|') {
            assert_eq!(read(text, None, None).as_deref(), Ok("2026-03-25T14:05:00Z"), "{text}");
        }
        assert_eq!(read("01.02.2026", None, None).unwrap(), "2026-02-01T00:00:00Z");
        assert_eq!(read("2026-02-01", None, Some("+05:30")).unwrap(), "2026-01-31T18:30:00Z");
    }

    #[test]
    fn a_spelling_with_two_meanings_needs_the_notation() {
        for text in ["01/02/2026", "01/02/26", "46054", "20260201", "20260325140500"] {
            assert!(read(text, None, None).unwrap_err().contains("notation"), "{text}");
        }
        let forms =
            [("01/02/2026", "day-first"), ("2/1/2026", "month-first"), ("010226", "%d%m%y")];
        for (text, form) in forms {
            assert_eq!(read(text, Some(form), None).unwrap(), "2026-02-01T00:00:00Z");
        }
        assert_eq!(read("1500", Some("unix-ms"), None).unwrap(), "1970-01-01T00:00:01.5Z");
        let berlin = Some("CET-1CEST,M3.5.0,M10.5.0/3");
        assert_eq!(read("2026-07-01 12:00", None, berlin).unwrap(), "2026-07-01T10:00:00Z");
        assert!(read("2026-10-25 02:30", None, berlin).unwrap_err().contains("clocks change"));
    }

    #[test]
    fn digits_that_may_be_a_date_are_no_count() {
        let dates = "2026032514 260325140500 2603251405 250320261405 25032026140500 \
                     03252026140500 0103261405 260325140500123";
        for text in dates.split(' ') {
            assert!(read(text, None, None).unwrap_err().contains("notation"), "{text}");
        }
        assert_eq!(read("1701011200", None, None).unwrap(), "2023-11-26T15:06:40Z");
        assert_eq!(read("2026032514", Some("%Y%m%d%H"), None).unwrap(), "2026-03-25T14:00:00Z");
        assert_eq!(read("2026032514", Some("unix"), None).unwrap(), "2034-03-15T10:48:34Z");
    }

    #[test]
    fn a_time_with_no_year_is_the_latest_such() {
        let times = [
            ("May  4 08:00:01", "2026-05-04T08:00:01Z"),
            ("Dec 31 23:59:59", "2026-12-31T23:59:59Z"),
            ("Jan  1 12:00:00", "2027-01-01T12:00:00Z"),
            ("Jan  2 03:00:00", "2026-01-02T03:00:00Z"),
            ("Feb 29 00:00:00", "2024-02-29T00:00:00Z"),
        ];
        for (text, expected) in times {
            for form in [None, Some("%b %e %H:%M:%S"), Some("%b %d %T")] {
                assert_eq!(read(text, form, None).as_deref(), Ok(expected), "{form:?}");
            }
        }
        assert_eq!(
            read("May 4 08:00:01.25", None, Some("+02")).unwrap(),
            "2026-05-04T06:00:01.25Z"
        );
        assert_eq!(
            read("Sat May  4 08:00:01 CEST 2024", None, None).unwrap(),
            "2024-05-04T06:00:01Z"
        );
        assert_eq!(read("Sat May  4 08:00:01 2024", None, None).unwrap(), "2024-05-04T08:00:01Z");
        assert!(read("Feb 30 08:00:01", None, None).unwrap_err().contains("no day"));
    }

    #[test]
    fn only_a_missing_day_the_future_or_a_weekday_takes_a_time_back_a_year() {
        let berlin = Some("CET-1CEST,M3.5.0,M10.5.0/3");
        for form in [None, Some("%b %e %T")] {
            assert!(read("Mar 29 02:30:00", form, berlin).unwrap_err().contains("is skipped"));
            assert_eq!(read("Mar 28 02:30:00", form, berlin).unwrap(), "2026-03-28T01:30:00Z");
        }
        for form in [None, Some("%a %b %e %T")] {
            assert_eq!(read("Mon May  4 08:00:01", form, None).unwrap(), "2026-05-04T08:00:01Z");
            assert_eq!(read("Sun May  4 08:00:01", form, None).unwrap(), "2025-05-04T08:00:01Z");
        }
    }

    #[test]
    fn an_abbreviation_is_read_where_it_has_one_meaning() {
        for form in [None, Some("%Y-%m-%d %H:%M:%S %Z")] {
            let at = |zone, declared| read(&format!("2026-10-25 02:30:00 {zone}"), form, declared);
            assert_eq!(at("CEST", None).unwrap(), "2026-10-25T00:30:00Z");
            assert_eq!(
                at("CET", Some("CET-1CEST,M3.5.0,M10.5.0/3")).unwrap(),
                "2026-10-25T01:30:00Z"
            );
            assert_eq!(at("+04", None).unwrap(), "2026-10-24T22:30:00Z");
            assert!(at("IST", None).unwrap_err().contains("timezone"));
            assert_eq!(at("IST", Some("IST-5:30")).unwrap(), "2026-10-24T21:00:00Z");
        }
    }

    #[test]
    fn a_pattern_that_can_read_nothing_is_refused() {
        for pattern in ["%c", "%x %X", "%H:%M", "%Y-%m", "%F %I:%M", "%F %!"] {
            let notation = Notation { dates: Some(pattern.into()), ..Notation::default() };
            assert!(Dates::new(&notation).is_err(), "{pattern}");
        }
    }

    #[test]
    fn the_first_and_the_last_day_are_read() {
        assert_eq!(read("0001-01-01", None, None).unwrap(), "0001-01-01T00:00:00Z");
        for text in ["9999-12-31", "31.12.9999", "12/31/9999", "9999-12-31T00:00:00Z"] {
            assert_eq!(read(text, None, None).unwrap(), "9999-12-31T00:00:00Z");
        }
        assert_eq!(read("9999-12-31 23:59:59", None, Some("+01")).unwrap(), "9999-12-31T22:59:59Z");
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_when_the_clocks_change() {
        let zone = Some("CST5CDT,M3.2.0/0,M11.1.0/1");
        assert_eq!(read("2026-03-08", None, zone).unwrap(), "2026-03-08T05:00:00Z");
        assert!(read("2026-03-08 00:30", None, zone).unwrap_err().contains("is skipped"));
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for text in ["31/02/2026", "2026-13-01", "soon", "1 Foo 2026", "25/03/2026 25:00", "-1"] {
            assert!(read(text, None, None).is_err(), "{text}");
        }
        assert!(read("9223372036854775807", Some("unix"), None).is_err());
    }
}
