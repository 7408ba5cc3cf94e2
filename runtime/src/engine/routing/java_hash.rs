//! The `hashCode` that a value has once it has reached Java, so that a built-in and a Java component
//! send equal keys to the same task of a Java bolt. Pure.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::Sign;

use crate::{ToValue, Value, ValueRef};

const MICROS_PER_SECOND: i64 = 1_000_000;

pub(super) fn of_list<'a>(values: impl Iterator<Item = ValueRef<'a>>) -> i32 {
    fold(1, values.map(of))
}

fn of(value: ValueRef<'_>) -> i32 {
    match value {
        ValueRef::Null => 0,
        ValueRef::Bool(true) => 1231,
        ValueRef::Bool(false) => 1237,
        ValueRef::Int(number) => of_long(number),
        ValueRef::Float(number) if number.is_nan() => 0x7ff8_0000,
        ValueRef::Float(number) => of_long(number.to_bits() as i64),
        ValueRef::Decimal(number) => of_decimal(&number.text().parse().unwrap_or_default()),
        ValueRef::Timestamp(time) => {
            let seconds = time.unix_micros().div_euclid(MICROS_PER_SECOND);
            let nanos = time.unix_micros().rem_euclid(MICROS_PER_SECOND) as i32 * 1000;
            of_long(seconds).wrapping_add(nanos.wrapping_mul(51))
        }
        ValueRef::String(text) => fold(0, text.encode_utf16().map(i32::from)),
        ValueRef::Bytes(bytes) => fold(1, bytes.iter().map(|byte| byte.cast_signed().into())),
        ValueRef::Nested(_) => match Value::from(value) {
            Value::List(items) => of_list(items.iter().map(ToValue::to_value_ref)),
            Value::Map(entries) => (entries.iter())
                .map(|(key, value)| of(ValueRef::String(key)) ^ of(value.to_value_ref()))
                .fold(0, i32::wrapping_add),
            other => of(other.to_value_ref()),
        },
    }
}

fn of_long(number: i64) -> i32 {
    (number ^ (number >> 32)) as i32
}

fn of_decimal(number: &BigDecimal) -> i32 {
    let (unscaled, scale) = number.as_bigint_and_exponent();
    let (sign, words) = unscaled.to_u32_digits();
    let magnitude = fold(0, words.iter().rev().map(|word| word.cast_signed()));
    let unscaled = if sign == Sign::Minus { magnitude.wrapping_neg() } else { magnitude };
    fold(unscaled, [scale as i32].into_iter())
}

fn fold(start: i32, parts: impl Iterator<Item = i32>) -> i32 {
    parts.fold(start, |hash, part| hash.wrapping_mul(31).wrapping_add(part))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    /// The numbers are those of `Arrays.deepHashCode` on Java 17, for a key of one value.
    #[test]
    fn each_kind_of_value_hashes_as_its_java_object() {
        let decimal = |text: &str| Value::Decimal(text.parse().unwrap());
        let map = [("k".into(), Value::Int(2)), ("l".into(), "x".into())];
        let hashes = [
            (Value::Null, 31),
            (Value::Bool(true), 1262),
            (Value::Int(-7), 37),
            (Value::Int(1 << 40), 287),
            (Value::Float(0.1), -1_507_852_254),
            (decimal("-19.90"), -61_657),
            (decimal("123456789012345678901234.5"), 292_950_237),
            (Timestamp::nearest(-1_750_000).into(), -134_901_856),
            ("né😀".into(), 5_273_853),
            (Value::Bytes([1, 254].into()), 1021),
            (Value::List(vec![Value::Int(1), "a".into()]), 1120),
            (Value::Map(map.into()), 156),
        ];
        for (value, hash) in hashes {
            assert_eq!(of_list([value.to_value_ref()].into_iter()), hash, "{value}");
        }
    }
}
