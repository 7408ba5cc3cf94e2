//! Arithmetic and comparisons, as [`crate::expression::numbers`] and
//! [`crate::expression::comparisons`] define them.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use storm_runtime::Timestamp;
use storm_runtime::internal::rule::{self, Operand};

use super::decimals;
use super::term::Term::{
    Bool, Bytes, Decimal, Duration, Float, Int, Nested, Null, Quotient, Text, Time,
};
use super::term::{Room, Term};
use crate::expression::concatenation::{joins_other, joins_texts};
use crate::expression::functions::Hints;
use crate::expression::numbers::Operator;
use crate::kind::Use;

/// The years 1 to 9999 in microseconds, which CEL allows as the results of arithmetic.
pub const TIMES: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;

#[inline]
pub fn arithmetic<'a>(
    operator: Operator,
    left: &Term<'a>,
    right: &Term<'a>,
    hints: Hints,
    room: &mut Room<'a>,
) -> Option<Term<'a>> {
    match (left, right) {
        (Int(_), Int(_)) if operator == Operator::Divide => {
            with_quotients(operator, *left, *right, hints)
        }
        (Int(_) | Float(_) | Decimal(_), Int(_) | Float(_) | Decimal(_)) => {
            calculate(operator, left, right)
        }
        // A table's cells are text, so this is how an amount meets a quantity there.
        (amount @ Decimal(_), Text(count)) | (Text(count), amount @ Decimal(_))
            if operator == Operator::Multiply
                && let Ok(count) = count.parse::<i32>() =>
        {
            calculate(operator, amount, &Int(count.into()))
        }
        _ => with_conversions(operator, *left, *right, hints, room),
    }
}

/// Calculates with plain numbers, other than two integers that are divided.
#[inline]
fn calculate<'a>(operator: Operator, left: &Term<'a>, right: &Term<'a>) -> Option<Term<'a>> {
    let (left, right) = match (left, right) {
        (&Int(left), &Int(right)) => return operator.on_integers(left, right).map(Int),
        (&Float(left), &Float(right)) => (left, right),
        (&Float(left), &Int(right)) => (left, right as f64),
        (&Int(left), &Float(right)) => (left as f64, right),
        _ => {
            let result = decimals::calculate(operator, left.to_decimal()?, right.to_decimal()?);
            return result.map(Decimal);
        }
    };
    Some(Float(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        Operator::Remainder => return None,
    }))
}

fn with_conversions<'a>(
    operator: Operator,
    left: Term<'a>,
    right: Term<'a>,
    hints: Hints,
    room: &mut Room<'a>,
) -> Option<Term<'a>> {
    if operator == Operator::Add && joins(left, right, hints)? {
        let mut spell = |term: Term<'a>| match term {
            Null => Some(""),
            Float(_) => None,
            _ => term.to_text(room),
        };
        let parts = [spell(left)?, spell(right)?];
        return Some(Text(room.join(parts)?));
    }
    if matches!((left, right), (Duration(_) | Time(_), _) | (_, Duration(_) | Time(_))) {
        return with_times(operator, left, right, room);
    }
    with_quotients(operator, left.operand()?, right.operand()?, hints)
}

/// Whether `+` joins these operands as text.
fn joins(left: Term<'_>, right: Term<'_>, hints: Hints) -> Option<bool> {
    let texts = [left, right].map(|term| match term {
        Text(text) => Some(text),
        Null => Some(""),
        _ => None,
    });
    match texts {
        [Some(left), Some(right)] => joins_texts(left, right, hints).ok(),
        [Some(text), None] => joins_other(text, hints.left_is_text, hints).ok(),
        [None, Some(text)] => joins_other(text, hints.right_is_text, hints).ok(),
        [None, None] => Some(false),
    }
}

fn with_times<'a>(
    operator: Operator,
    left: Term<'a>,
    right: Term<'a>,
    room: &mut Room<'a>,
) -> Option<Term<'a>> {
    let mut micros = |term: Term<'a>| match term {
        Text(text) if text.len() > super::MAX_CHARGED_BYTES => None,
        _ => term.to_time(room).map(Timestamp::unix_micros),
    };
    // A duration of CEL has 64 bits of nanoseconds.
    let duration = |micros: i64| micros.checked_mul(1000).map(|_| Duration(micros));
    match (operator, left, right) {
        (Operator::Add | Operator::Subtract, Duration(left), Duration(right)) => {
            duration(operator.on_integers(left, right)?)
        }
        (Operator::Add | Operator::Subtract, _, Duration(right)) => {
            let time = operator.on_integers(micros(left)?, right)?;
            Timestamp::from_unix_micros(time).filter(|_| TIMES.contains(&time)).map(Time)
        }
        (Operator::Subtract, ..) => duration(micros(left)? - micros(right)?),
        _ => None,
    }
}

fn with_quotients<'a>(
    operator: Operator,
    mut left: Term<'a>,
    mut right: Term<'a>,
    hints: Hints,
) -> Option<Term<'a>> {
    let has_remainder = |term| matches!(term, Quotient(it) if it.to_integer().is_none());
    if operator == Operator::Remainder {
        let settle = |term: Term<'a>| match has_remainder(term) {
            true => term.settle(Use::Plain),
            false => Some(term),
        };
        left = settle(left)?;
        right = settle(right)?;
    }
    if let Some((left, right)) = left.to_quotient().zip(right.to_quotient()) {
        return left.calculate(operator, right, hints.right_is_constant).ok().map(Quotient);
    }
    // The interpreter divides last here, which takes more than 128 bits.
    if matches!((left, right), (Decimal(_), other) | (other, Decimal(_)) if has_remainder(other)) {
        return None;
    }
    calculate(operator, &settle_beside(left, right)?, &settle_beside(right, left)?)
}

/// Makes a plain number of a quotient that meets `other`, and leaves any other value as it is.
fn settle_beside<'a>(term: Term<'a>, other: Term<'a>) -> Option<Term<'a>> {
    match (term, other) {
        (Quotient(quotient), Float(_)) => Some(Float(quotient.to_f64())),
        (_, Decimal(_) | Null) => term.settle(Use::Fractional),
        _ => term.settle(Use::Plain),
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    pub holds: fn(Ordering) -> bool,
    /// Whether the comparison is `==` or `!=`, which need no order.
    pub is_equality: bool,
    pub hints: Hints,
}

impl Comparison {
    #[inline]
    pub fn apply<'a>(
        &self,
        left: &Term<'a>,
        right: &Term<'a>,
        room: &mut Room<'a>,
    ) -> Option<bool> {
        let ordering = match (left, right) {
            (Int(left), Int(right)) => left.cmp(right),
            (Text(left), Text(right)) if self.goes_by_characters(right) => {
                of_equality(left == right)
            }
            _ => return self.apply_to_any(*left, *right, room),
        };
        Some((self.holds)(ordering))
    }

    /// Whether another text can equal `text` only by having the same characters. Beside declared
    /// text that is so unless both spell an instant, and beside a word it always is.
    #[inline]
    fn goes_by_characters(&self, text: &str) -> bool {
        let first = text.as_bytes().first();
        let is_declared = self.hints.left_is_text || self.hints.right_is_text;
        self.is_equality
            && (first.is_some_and(u8::is_ascii_alphabetic)
                || (is_declared && !first.is_some_and(u8::is_ascii_digit)))
    }

    fn apply_to_any<'a>(
        &self,
        left: Term<'a>,
        right: Term<'a>,
        room: &mut Room<'a>,
    ) -> Option<bool> {
        let ordering = match (left, right) {
            (Quotient(_), _) | (_, Quotient(_)) => {
                let left = left.read()?;
                let right = right.read()?;
                if let Some((left, right)) = left.to_quotient().zip(right.to_quotient()) {
                    return left.compare(right, self.holds).ok();
                }
                return self.apply(
                    &settle_beside(left, right)?,
                    &settle_beside(right, left)?,
                    room,
                );
            }
            (Float(left), Float(right)) => left.partial_cmp(&right)?,
            (Float(left), Int(right)) => left.partial_cmp(&(right as f64))?,
            (Int(left), Float(right)) => (left as f64).partial_cmp(&right)?,
            (Int(_) | Float(_) | Decimal(_), Int(_) | Float(_) | Decimal(_)) => {
                let (left, right, _) = left.to_decimal()?.aligned(right.to_decimal()?)?;
                left.cmp(&right)
            }
            (Bool(left), Bool(right)) => left.cmp(&right),
            (Bytes(left), Bytes(right)) => left.cmp(right),
            (Time(left), Time(right)) => left.cmp(&right),
            (Duration(left), Duration(right)) => left.cmp(&right),
            (Nested(_), Null) | (Null, Nested(_)) if self.is_equality => of_equality(false),
            _ => {
                let Hints { left_is_text, right_is_text, .. } = self.hints;
                let left = Operand { value: left.to_scalar(room)?, is_declared_text: left_is_text };
                let right =
                    Operand { value: right.to_scalar(room)?, is_declared_text: right_is_text };
                match self.is_equality {
                    true => of_equality(rule::equals(left, right).ok()?),
                    false => rule::compare(left, right).ok()?,
                }
            }
        };
        Some((self.holds)(ordering))
    }
}

/// An ordering that tells only whether two values are equal.
#[inline]
fn of_equality(are_equal: bool) -> Ordering {
    if are_equal { Ordering::Equal } else { Ordering::Less }
}
