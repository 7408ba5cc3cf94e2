//! Reads the two forms of a time that programs write, digit by digit at fixed places. Any other
//! text, and any year before 1970, is left to `dates`, which gives the same instants for these.

const MONTHS: [&[u8; 3]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];

const MICROS_PER_SECOND: i64 = 1_000_000;

/// A time by some clock.
pub struct PlainTime {
    /// The microseconds since 1970 began by that clock.
    pub local_micros: i64,
    /// How many microseconds the clock is ahead of UTC, if the text says.
    pub offset_micros: Option<i64>,
}

/// Reads a time such as `2026-03-25T14:05:00.250+01:00` or `25/Mar/2026:14:05:00 +0100`.
#[inline]
pub fn read(text: &[u8]) -> Option<PlainTime> {
    if text.get(4) == Some(&b'-') { rfc_3339(text) } else { common_log(text) }
}

#[inline]
fn rfc_3339(text: &[u8]) -> Option<PlainTime> {
    let (start, rest) = text.split_first_chunk::<19>()?;
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, b'T' | b' ', ref clock @ ..] = start else {
        return None;
    };
    let days = days(pair(y1, y2)? * 100 + pair(y3, y4)?, pair(m1, m2)?, pair(d1, d2)?)?;
    let (fraction, zone) = fraction(rest)?;
    let offset_micros = match *zone {
        [] => None,
        [b'Z'] => Some(0),
        [sign, h1, h2, b':', m1, m2] => Some(offset(sign, pair(h1, h2)?, pair(m1, m2)?)?),
        _ => return None,
    };
    Some(PlainTime { local_micros: micros(days, clock)? + fraction, offset_micros })
}

fn common_log(text: &[u8]) -> Option<PlainTime> {
    let text: &[u8; 26] = text.try_into().ok()?;
    let &[d1, d2, b'/', n1, n2, n3, b'/', y1, y2, y3, y4, b':', ref rest @ ..] = text else {
        return None;
    };
    let &[ref clock @ .., b' ', sign, h1, h2, m1, m2] = rest else { return None };
    let month = MONTHS.iter().position(|name| **name == [n1, n2, n3])? as u32 + 1;
    let days = days(pair(y1, y2)? * 100 + pair(y3, y4)?, month, pair(d1, d2)?)?;
    let offset_micros = Some(offset(sign, pair(h1, h2)?, pair(m1, m2)?)?);
    Some(PlainTime { local_micros: micros(days, clock)?, offset_micros })
}

#[inline(always)]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let [tens, ones] = [tens, ones].map(|digit| u32::from(digit.wrapping_sub(b'0')));
    (tens < 10 && ones < 10).then_some(tens * 10 + ones)
}

/// The days from the start of 1970 to a date, if there is such a date.
#[inline(always)]
fn days(year: u32, month: u32, day: u32) -> Option<u32> {
    /// The days of a common year before each month, and in all.
    const BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    if !(1970..9999).contains(&year) || !(1..=12).contains(&month) {
        return None;
    }
    let leap_days_through = |year: u32| year / 4 - year / 100 + year / 400;
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let before = BEFORE[month as usize - 1] + u32::from(is_leap && month > 2);
    let through = BEFORE[month as usize] + u32::from(is_leap && month > 1);
    let years = (year - 1970) * 365 + leap_days_through(year - 1) - leap_days_through(1969);
    (1..=through - before).contains(&day).then_some(years + before + day - 1)
}

#[inline(always)]
fn micros(days: u32, clock: &[u8; 8]) -> Option<i64> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2] = clock else { return None };
    let [hour, minute, second] = [pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?];
    let seconds = i64::from(days) * 86_400 + i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * MICROS_PER_SECOND)
}

/// The microseconds in the fraction of a second that `text` may start with, and what follows it.
#[inline(always)]
fn fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    /// What a digit is worth at each place.
    const PLACES: [i64; 9] = [100_000, 10_000, 1000, 100, 10, 1, 0, 0, 0];
    let [b'.', rest @ ..] = text else { return Some((0, text)) };
    let mut micros = 0;
    let mut length = 0;
    while let Some(&digit @ b'0'..=b'9') = rest.get(length) {
        micros += i64::from(digit - b'0') * PLACES.get(length)?;
        length += 1;
    }
    (length > 0).then(|| (micros, &rest[length..]))
}

#[inline(always)]
fn offset(sign: u8, hours: u32, minutes: u32) -> Option<i64> {
    let size = i64::from(hours * 3600 + minutes * 60) * MICROS_PER_SECOND;
    match sign {
        _ if hours > 23 || minutes > 59 => None,
        b'+' => Some(size),
        b'-' => Some(-size),
        _ => None,
    }
}
