//! Decimals whose digits fit 128 bits. Reading and writing one allocates nothing.

use super::{DecimalRef, ValueRef};

/// Any number of this many digits fits.
const MAX_DIGITS: usize = 38;

/// Any number of this many digits fits 64 bits.
const SHORT_DIGITS: usize = 19;

/// No two decimals of at most this many digits have the same nearest float.
const FLOAT_DIGITS: u32 = 15;

/// A fixed-point number.
#[derive(Debug, Clone, Copy)]
pub struct Fixed {
    /// The number without its point.
    pub digits: i128,
    /// How many of the digits follow the point.
    pub scale: u32,
}

impl Fixed {
    /// Reads a decimal, if it fits and has no exponent.
    #[inline(always)]
    pub fn of(decimal: DecimalRef<'_>) -> Option<Self> {
        let short = decimal.borrowed_text().and_then(Self::parse_short);
        short.or_else(|| Self::parse(&decimal.text()))
    }

    /// Reads a decimal that has no sign and fits 64 bits, which is faster than 128.
    #[inline(always)]
    fn parse_short(text: &str) -> Option<Self> {
        let mut digits = 0u64;
        let mut scale = 0;
        for (at, byte) in Some(text).filter(|it| it.len() <= SHORT_DIGITS)?.bytes().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
                b'.' => scale = text.len() - at - 1,
                _ => return None,
            }
        }
        Some(Self { digits: digits.into(), scale: scale as u32 })
    }

    /// Reads digits, which may have a sign and a point.
    pub fn parse(text: &str) -> Option<Self> {
        let (is_negative, unsigned) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] => (false, rest),
            all => (false, all),
        };
        let mut size = 0i128;
        let mut point = None;
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => size = size.wrapping_mul(10).wrapping_add((byte - b'0').into()),
                b'.' if point.is_none() => point = Some(at),
                _ => return None,
            }
        }
        let count = unsigned.len() - usize::from(point.is_some());
        (1..=MAX_DIGITS).contains(&count).then(|| Self {
            digits: if is_negative { -size } else { size },
            scale: point.map_or(0, |at| (count - at) as u32),
        })
    }

    /// The shortest decimal that reads back as `float`, if that has at most 15 digits.
    pub fn of_float(float: f64) -> Option<Self> {
        let mut power = 1.0;
        for scale in 0..=FLOAT_DIGITS {
            let digits = (float * power + 0.5f64.copysign(float)) as i64;
            if digits.unsigned_abs() < 10u64.pow(FLOAT_DIGITS) && digits as f64 / power == float {
                return Some(Self { digits: digits.into(), scale });
            }
            power *= 10.0;
        }
        None
    }

    /// The number's digits at a scale that is no less than its own, if they fit.
    #[inline]
    pub fn digits_at(self, scale: u32) -> Option<i128> {
        match scale.checked_sub(self.scale)? {
            0 => Some(self.digits),
            more => self.digits.checked_mul(10i128.checked_pow(more)?),
        }
    }

    /// The digits of both numbers at the larger of their scales, and that scale.
    #[inline]
    pub fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        let scale = self.scale.max(other.scale);
        Some((self.digits_at(scale)?, other.digits_at(scale)?, scale))
    }

    /// Writes the number at the start of `room`, and leaves the rest there.
    #[inline]
    pub fn spell<'a>(self, room: &mut &'a mut [u8]) -> Option<&'a str> {
        let mut buffer = itoa::Buffer::new();
        let size = self.digits.unsigned_abs();
        let digits = match u64::try_from(size) {
            Ok(short) => buffer.format(short),
            Err(_) => buffer.format(size),
        };
        let scale = self.scale as usize;
        let sign = usize::from(self.digits < 0);
        let length = sign + digits.len().max(scale + 1) + usize::from(scale > 0);
        let text = room.split_off_mut(..length)?;
        let mut digits = digits.bytes().rev();
        for (place, byte) in text.iter_mut().rev().enumerate() {
            let is_point = place == scale && scale > 0;
            *byte = if is_point { b'.' } else { digits.next().unwrap_or(b'0') };
        }
        if self.digits < 0 {
            text[0] = b'-';
        }
        str::from_utf8(text).ok()
    }

    /// The number as a tuple's decimal, which is written as by [`Fixed::spell`].
    #[inline]
    pub fn to_value<'a>(self, room: &mut &'a mut [u8]) -> Option<ValueRef<'a>> {
        Some(ValueRef::Decimal(DecimalRef::trusted(self.spell(room)?)))
    }
}

impl From<i64> for Fixed {
    #[inline]
    fn from(integer: i64) -> Self {
        Self { digits: integer.into(), scale: 0 }
    }
}
