//! Instants, to the microsecond.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::{DateTimePrinter, Pieces};

use crate::{Error, Result, ValueRef};

/// From jiff's first instant to the end of the year 9999. jiff's own instants end a day sooner, but
/// tables write `9999-12-31` for "no end".
const MICROS: RangeInclusive<i64> = -377_705_023_201_000_000..=253_402_300_799_999_999;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The least count since 1970 whose size tells its unit. As seconds, it is in March 1973.
pub const LEAST_COUNT: u64 = 100_000_000;

/// The start of 1900, in microseconds. A count that gives an earlier time has a smaller unit.
const EARLIEST_BY_SIZE: i64 = -2_208_988_800_000_000;

/// An instant between the years -9999 and 9999, to the microsecond. As text it is RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The watermark of an input that has ended: 9999-12-30T22:00:00Z.
    pub(crate) const LAST: Self = Self(253_402_207_200_000_000);

    /// Reads an event time: a timestamp, RFC 3339 text, or a count since 1970, which may be text
    /// and may have a fraction.
    ///
    /// The size of a count tells whether it is of seconds, milliseconds, microseconds or
    /// nanoseconds, for the years 1973 to 2286. An integer below 100,000,000 is of milliseconds.
    /// A count that would be before 1900, or of seconds after 2286, is no time.
    /// Digits that may as well be a date, such as `2026032514`, are no time.
    #[inline]
    pub fn from_event(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::Timestamp(time) => Some(time),
            ValueRef::Int(millis) if millis.unsigned_abs() < LEAST_COUNT => {
                Some(Self(millis * 1000))
            }
            ValueRef::Int(count) => Self::from_count(count, 0),
            other => Self::from_spelling(other),
        }
    }

    /// Reads a count whose size tells its unit. `millionths` is its fraction, with the same sign.
    #[inline]
    pub(super) fn from_count(count: i64, millionths: i64) -> Option<Self> {
        let size = count.unsigned_abs();
        let micros = match size {
            ..LEAST_COUNT => return None,
            _ if may_be_date(size) => return None,
            LEAST_COUNT..10_000_000_000 => count * 1_000_000 + millionths,
            // These are milliseconds before March 1973, or seconds after 2286.
            10_000_000_000..100_000_000_000 => return None,
            100_000_000_000..100_000_000_000_000 => count * 1000 + millionths / 1000,
            100_000_000_000_000..100_000_000_000_000_000 => count,
            _ => count / 1000,
        };
        Self::from_unix_micros(micros).filter(|_| micros >= EARLIEST_BY_SIZE)
    }

    fn from_spelling(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::String(text) => Self::from_digits(text).or_else(|| text.parse().ok()),
            ValueRef::Decimal(number) => Self::from_digits(&number.shortest()),
            ValueRef::Float(number) => {
                let millionths = (number.fract() * 1e6).round();
                (number.abs() < i64::MAX as f64)
                    .then(|| Self::from_count(number as i64, millionths as i64))?
            }
            _ => None,
        }
    }

    /// Reads a count that is written with digits and at most a point.
    fn from_digits(text: &str) -> Option<Self> {
        let length = text.bytes().skip(1).take_while(u8::is_ascii_digit).count() + 1;
        let (whole, rest) = text.split_at_checked(length)?;
        let fraction = if rest.is_empty() { rest } else { rest.strip_prefix('.')? };
        let millionths = i64::from(billionths(fraction)? / 1000);
        // No count is written with a zero in front, as the date `0103261405` is.
        let count: i64 = whole.parse().ok().filter(|_| !whole.starts_with('0'))?;
        Self::from_count(count, millionths * count.signum())
    }

    /// The system clock's time.
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_microsecond())
    }

    /// The instant so many microseconds after 1970 began, or `None` outside the range of years.
    #[inline]
    pub fn from_unix_micros(micros: i64) -> Option<Self> {
        MICROS.contains(&micros).then_some(Self(micros))
    }

    /// The instant within the range of years that is nearest to this one.
    #[inline]
    pub fn nearest(unix_micros: i64) -> Self {
        Self(unix_micros.clamp(*MICROS.start(), *MICROS.end()))
    }

    /// Microseconds since the start of 1970, UTC.
    #[inline]
    pub fn unix_micros(self) -> i64 {
        self.0
    }

    /// Appends what it displays as.
    pub(super) fn write(self, out: &mut Vec<u8>) {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(instant) => DateTimePrinter::new()
                .print_timestamp(&instant, out)
                .expect("writing to memory cannot fail"),
            Err(_) => out.extend(self.to_string().bytes()),
        }
    }
}

/// The digits after a decimal point, as billionths. Those after the ninth are dropped.
pub fn billionths(fraction: &str) -> Option<i32> {
    let digits = fraction.bytes().map(|byte| i32::from(byte) - i32::from(b'0'));
    let is_digits = fraction.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| digits.chain([0; 9]).take(9).fold(0, |sum, digit| sum * 10 + digit))
}

/// Whether the digits are also a date and a time of day, written with no marks.
#[inline]
fn may_be_date(digits: u64) -> bool {
    let is_day = |month: u64, day: u64| (1..=12).contains(&month) && (1..=31).contains(&day);
    let is_year = |year: u64| (1970..2100).contains(&year);
    // The year has two digits, and comes first or last.
    let short =
        |date: u64| [date % 100, date / 10_000].iter().any(|&day| is_day(date / 100 % 100, day));
    // The year has four digits, and comes first, or after the day and the month in either order.
    let long = |date: u64| {
        let [one, two] = [date / 1_000_000, date / 10_000 % 100];
        (is_year(date / 10_000) && is_day(date / 100 % 100, date % 100))
            || (is_year(date % 10_000) && (is_day(one, two) || is_day(two, one)))
    };
    // Each of these gives the date that stands before a time of day.
    let to_hour = |digits: u64| (digits % 100 < 24).then_some(digits / 100);
    let to_minute = |digits: u64| to_hour(digits / 100).filter(|_| digits % 100 < 60);
    let to_second = |digits: u64| to_minute(digits / 100).filter(|_| digits % 100 < 60);
    // No range takes in the counts from 2001 to 2032, in any unit.
    match digits {
        1_970_000_000..10_000_000_000 => {
            to_hour(digits).is_some_and(long) || to_minute(digits).is_some_and(short)
        }
        100_000_000_000..400_000_000_000 => {
            to_minute(digits).is_some_and(long) || to_second(digits).is_some_and(short)
        }
        10_000_000_000_000..32_000_000_000_000 => to_second(digits).is_some_and(long),
        100_000_000_000_000..400_000_000_000_000 => to_second(digits / 1000).is_some_and(short),
        10_000_000_000_000_000..32_000_000_000_000_000 => {
            to_second(digits / 1000).is_some_and(long)
        }
        _ => false,
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    /// Text that is no RFC 3339 time with an offset gives an error that rejects the record.
    fn from_str(text: &str) -> Result<Self> {
        let on_last_day = || {
            let pieces = Pieces::parse(text).ok()?;
            let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH);
            let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
            Self::from_unix_micros((local - offset).as_micros() as i64)
        };
        match jiff::Timestamp::from_str(text) {
            Ok(instant) => Ok(Self(instant.as_microsecond())),
            Err(error) => on_last_day().ok_or_else(|| Error::reject(error)),
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(instant) => instant.fmt(f),
            Err(_) => {
                EPOCH.saturating_add(SignedDuration::from_micros(self.0)).fmt(f)?;
                f.write_str("Z")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ToValue, Value};

    fn read(value: impl Into<Value>) -> Option<String> {
        Timestamp::from_event(value.into().to_value_ref()).map(|time| time.to_string())
    }

    #[test]
    fn the_size_of_a_count_tells_its_unit() {
        for scale in [1, 1000, 1_000_000, 1_000_000_000] {
            let count = 1_774_396_800_i64 * scale;
            for value in [count.into(), count.to_string().into(), Value::Float(count as f64)] {
                assert_eq!(read(value).unwrap(), "2026-03-25T00:00:00Z", "{count}");
            }
        }
        assert_eq!(read(-315_619_200).unwrap(), "1960-01-01T00:00:00Z");
        assert_eq!(read(-315_619_200_000_i64).unwrap(), "1960-01-01T00:00:00Z");
    }

    #[test]
    fn a_count_that_gives_an_implausible_year_is_no_time() {
        for count in [-63_158_400_000, -2_678_400_000, 31_536_000_000, i64::MIN] {
            assert_eq!([read(count), read(count.to_string())], [None, None], "{count}");
        }
    }

    #[test]
    fn a_count_may_have_a_fraction() {
        let decimal = |text: &str| Value::Decimal(text.parse().unwrap());
        let spellings = [
            "1774396800.25".into(),
            1_774_396_800.25.into(),
            decimal("1774396800.250"),
            decimal("1.77439680025e9"),
            decimal("1774396800250.0"),
        ];
        for value in spellings {
            assert_eq!(read(value).unwrap(), "2026-03-25T00:00:00.25Z");
        }
    }

    #[test]
    fn a_small_integer_is_of_milliseconds() {
        assert_eq!(read(60_000).unwrap(), "1970-01-01T00:01:00Z");
        assert_eq!(read(-1).unwrap(), "1969-12-31T23:59:59.999Z");
    }

    #[test]
    fn what_may_be_a_date_with_no_marks_is_no_time() {
        let dates = [2026032514_i64, 260325140500, 202603251405, 20260325140500, 20260325140500123];
        for digits in dates.into_iter().chain([2603251405, 250320261405, 25032026140500]) {
            assert_eq!([read(digits), read(digits.to_string())], [None, None], "{digits}");
        }
        for text in ["20260325", "0103261405", "46054", "1.5", "", "-", "é", "1774396800.x"] {
            assert_eq!(read(text), None, "{text}");
        }
        assert_eq!(read(f64::NAN), None);
    }

    #[test]
    fn every_instant_in_the_range_is_printed_and_read_back() {
        for micros in [*MICROS.start(), Timestamp::LAST.0 + 1_000_000, *MICROS.end()] {
            let instant = Timestamp::from_unix_micros(micros).unwrap();
            assert_eq!(instant.to_string().parse::<Timestamp>().unwrap(), instant);
        }
        assert_eq!(Timestamp(*MICROS.end()).to_string(), "9999-12-31T23:59:59.999999Z");
        assert_eq!(Timestamp::from_unix_micros(MICROS.end() + 1), None);
        assert!("9999-12-31T23:59:59-01:00".parse::<Timestamp>().is_err());
    }
}
