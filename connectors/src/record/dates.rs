//! Dates and times as people, spreadsheets and logs write them.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::{Offset, TimeZone};
use regex::Regex;

use super::Notation;
use crate::kind::Fault;

/// As nginx and Apache write it.
const COMMON_LOG: &str = "%d/%b/%Y:%H:%M:%S %z";

/// Three parts of a date after an optional weekday, then an optional time and zone.
static SPELLED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix-u) ^ (?: (?:mon|tue|wed|thu|fri|sat|sun) [a-z]* ,? \s+ )?
        (\d{1,4} | [a-z]{3,9}) (?:st|nd|rd|th)? ([-/.\s]) \s*
        (\d{1,2} | [a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]+ (\d{1,4})
        (?: [t:,\s]+ (\d{1,2}) : (\d\d) (?: : (\d\d) (?: [.,] (\d{1,9}) )? )? \s* (am|pm)?
            \s* (z|utc|gmt)? (?: ([-+]) (\d\d) (?: :? (\d\d) )? )? )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

const NO_DATE: &str = "is not a date: give its pattern as `notation: { dates: ... }`";

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Form {
    #[default]
    Any,
    DayFirst,
    MonthFirst,
    /// A count since 1970, of this many nanoseconds each.
    Unix(i128),
    Pattern(String),
}

#[derive(Debug, Clone)]
pub struct Dates {
    pub form: Form,
    zone: TimeZone,
}

impl Default for Dates {
    fn default() -> Self {
        Self { form: Form::Any, zone: TimeZone::UTC }
    }
}

impl Dates {
    pub fn new(notation: &Notation) -> Result<Self, Fault> {
        let is_pattern = |pattern: &str| {
            let sample = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
            pattern.contains('%') && strtime::format(pattern, &sample).is_ok()
        };
        let form = match notation.dates.as_deref() {
            None => Form::Any,
            Some("day-first") => Form::DayFirst,
            Some("month-first") => Form::MonthFirst,
            Some("unix") => Form::Unix(1_000_000_000),
            Some("unix-ms") => Form::Unix(1_000_000),
            Some(pattern) if is_pattern(pattern) => Form::Pattern(pattern.into()),
            Some(other) => {
                let fix = "write `day-first`, `month-first`, `unix`, `unix-ms` or a pattern such \
                           as `%d.%m.%Y %H:%M`";
                let cause = format!("{other:?} is no form of date");
                return Err(Fault::at("notation", cause, fix).within("dates"));
            }
        };
        let zone = notation.timezone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            DateTimeParser::new().parse_time_zone(name).map_err(|_| {
                let fix = "write a name such as `Europe/Berlin`, or an offset such as `+05:30`";
                let cause = format!("this machine knows no time zone {name:?}");
                Fault::at("notation", cause, fix).within("timezone")
            })
        });
        Ok(Self { form, zone: zone? })
    }

    /// The error reads after "which".
    pub fn read(&self, text: &str) -> Result<Timestamp, String> {
        if let Form::Pattern(pattern) = &self.form {
            // Other fields of the record may be in a standard form.
            return (self.by_pattern(pattern, text)).or_else(|why| text.parse().map_err(|_| why));
        }
        if let Some(nanos) = count(text) {
            // `202603251405` would otherwise pass for a day in 1976.
            let is_compact = matches!(text.len(), 12 | 14 | 17)
                && !matches!(self.form, Form::Unix(_))
                && (text.starts_with("19") || text.starts_with("20"))
                && text.get(..8).is_some_and(|day| day.parse::<Date>().is_ok());
            return self.since_1970(if is_compact { 0 } else { nanos });
        }
        if text.as_bytes().get(4) == Some(&b'-')
            && let Ok(pieces) = Pieces::parse(text)
            && pieces.time_zone_annotation().is_none()
        {
            let time = pieces.time().unwrap_or(Time::midnight());
            return self.instant(pieces.date(), time, pieces.to_numeric_offset());
        }
        if text.as_bytes().get(11) == Some(&b':')
            && let Ok(instant) = Timestamp::strptime(COMMON_LOG, text)
        {
            return Ok(instant);
        }
        self.spelled(text).or_else(|why| text.parse().map_err(|_| why))
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Result<Timestamp, String> {
        let misfit = |error| format!("does not fit {pattern:?}: {error}");
        let parts = strtime::parse(pattern, text).map_err(misfit)?;
        if let Some(instant) = parts.timestamp() {
            return Ok(instant);
        }
        let civil = parts.to_datetime().map_err(misfit)?;
        self.instant(civil.date(), civil.time(), parts.offset())
    }

    /// `billionths` is the number times 10^9. Its size tells the unit, for the years 1973 to 5138.
    fn since_1970(&self, billionths: i128) -> Result<Timestamp, String> {
        let unit = match (&self.form, (billionths / 1_000_000_000).checked_ilog10()) {
            (Form::Unix(unit), _) => *unit,
            (_, Some(8..=10)) => 1_000_000_000,
            (_, Some(11..=13)) => 1_000_000,
            (_, Some(14..=16)) => 1_000,
            (_, Some(17..=19)) => 1,
            _ => {
                return Err("may be a count of days or seconds, or a date with no marks: set \
                            `notation: { dates: ... }` to `unix`, `unix-ms` or a pattern"
                    .into());
            }
        };
        let micros = i64::try_from(billionths * unit / 1_000_000_000_000).ok();
        (micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()))
            .ok_or_else(|| "is out of range".into())
    }

    fn spelled(&self, text: &str) -> Result<Timestamp, String> {
        let parts = SPELLED.captures(text).ok_or(NO_DATE)?;
        let part = |index| parts.get(index).map_or("", |part| part.as_str());
        let date = self.date(part(1), part(3), part(4), part(2) == ".")?;
        let number = |index| part(index).parse::<i8>().unwrap_or_default();
        let hour = match part(9) {
            "" => number(5),
            _ if !(1..=12).contains(&number(5)) => return Err("is no time of day".into()),
            half => number(5) % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        };
        let nanos = format!("{:0<9}", part(8)).parse().unwrap_or_default();
        let time = Time::new(hour, number(6), number(7), nanos).map_err(|_| "is no time of day")?;
        let east = i32::from(number(12)) * 3600 + i32::from(number(13)) * 60;
        let offset = Offset::from_seconds(if part(11) == "-" { -east } else { east });
        let offset = offset.map_err(|_| "has an offset that is out of range")?;
        self.instant(date, time, (part(10).len() + part(11).len() > 0).then_some(offset))
    }

    fn date(&self, first: &str, second: &str, third: &str, dots: bool) -> Result<Date, String> {
        let date = |year: &str, month_text: &str, day: &str| {
            Date::new(year.parse().ok()?, month(month_text)?, day.parse().ok()?).ok()
        };
        let is_year = |text: &str| text.len() == 4 && text.bytes().all(|it| it.is_ascii_digit());
        let no_day = || "is no day of the calendar".to_string();
        if is_year(first) {
            return date(first, second, third).ok_or_else(no_day);
        }
        if !is_year(third) {
            return Err("has no year of four digits: give its pattern as `notation: { dates: \
                        ... }`"
                .into());
        }
        let (day_first, month_first) = (date(third, second, first), date(third, first, second));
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
        .ok_or_else(no_day)
    }

    fn instant(&self, date: Date, time: Time, offset: Option<Offset>) -> Result<Timestamp, String> {
        let civil = date.to_datetime(time);
        match offset {
            Some(offset) => offset.to_timestamp(civil).map_err(|_| "is out of range".into()),
            None => self.zone.to_ambiguous_timestamp(civil).unambiguous().map_err(|_| {
                "is skipped or repeated when the clocks change: write it with its offset".into()
            }),
        }
    }
}

/// The order of day and month that `text` can only have been written in.
pub fn evidence(text: &str) -> Option<Form> {
    let reads = |form| Dates { form, zone: TimeZone::UTC }.read(text.trim()).is_ok();
    match (reads(Form::DayFirst), reads(Form::MonthFirst)) {
        (true, false) => Some(Form::DayFirst),
        (false, true) => Some(Form::MonthFirst),
        _ => None,
    }
}

/// A plain number, times 10^9.
fn count(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = i128::from(whole.parse::<i64>().ok()?);
    fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    let digits = fraction.bytes().map(|byte| i128::from(byte - b'0')).chain([0; 9]).take(9);
    let fraction = digits.fold(0, |sum, digit| sum * 10 + digit);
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

    fn read(text: &str, dates: Option<&str>, timezone: Option<&str>) -> Result<String, String> {
        let [dates, timezone] = [dates, timezone].map(|it| it.map(String::from));
        let dates = Dates::new(&Notation { dates, timezone, ..Notation::default() }).unwrap();
        dates.read(text).map(|instant| instant.to_string())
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
    fn what_is_no_date_is_refused() {
        for text in ["31/02/2026", "2026-13-01", "soon", "1 Foo 2026", "25/03/2026 25:00", "-1"] {
            assert!(read(text, None, None).is_err(), "{text}");
        }
        assert!(read("25/03/2026 14:05 EST", None, None).is_err());
        assert!(read("9223372036854775807", Some("unix"), None).is_err());
    }
}
