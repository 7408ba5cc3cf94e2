//! Instants, to the microsecond.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, Result, ValueRef};

/// The range that jiff can print. Its own check divides, and costs too much for each tuple.
const MICROS: RangeInclusive<i64> = -377_705_023_201_000_000..=253_402_207_200_999_999;

/// An instant between the years -9999 and 9999, to the microsecond. As text it is RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The watermark of an input that has ended: 9999-12-30T22:00:00Z.
    pub(crate) const LAST: Self = Self(253_402_207_200_000_000);

    /// Reads an event time: a timestamp, whole milliseconds since 1970, or RFC 3339 text.
    #[inline]
    pub fn from_event(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::Timestamp(time) => Some(time),
            ValueRef::Int(millis) => Self::from_unix_micros(millis.checked_mul(1000)?),
            ValueRef::String(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// The system clock's time.
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_microsecond())
    }

    /// `None` outside the range of years.
    #[inline]
    pub fn from_unix_micros(micros: i64) -> Option<Self> {
        MICROS.contains(&micros).then_some(Self(micros))
    }

    /// Microseconds since the start of 1970, UTC.
    pub fn unix_micros(self) -> i64 {
        self.0
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    /// Text that is no RFC 3339 time with an offset gives an error that rejects the record.
    fn from_str(text: &str) -> Result<Self> {
        let instant = jiff::Timestamp::from_str(text).map_err(Error::reject)?;
        Ok(Self(instant.as_microsecond()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or_default().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_is_that_of_jiff() {
        for micros in [MICROS.start(), MICROS.end()].into_iter().flat_map(|end| end - 1..=end + 1) {
            let is_valid = jiff::Timestamp::from_microsecond(micros).is_ok();
            assert_eq!(Timestamp::from_unix_micros(micros).is_some(), is_valid, "{micros}");
        }
    }
}
