//! Notices keys that a join cannot settle: text such as `19.90`, `007` or `2026-03-25` on one side,
//! and numbers or timestamps on the other. Such text equals one of those, but is not its key, because
//! it may as well be a code.

use storm_runtime::ValueRef;
use storm_runtime::internal::rule::{self, Exact};

use crate::kind::Type;

/// What one field of the key has held, on each side.
#[derive(Default)]
pub struct Spellings {
    numbers: Sightings,
    times: Sightings,
}

/// Where the values of one type, and the texts that spell them otherwise, have been.
#[derive(Default)]
struct Sightings {
    has_typed: [bool; 2],
    /// The first such text, for as long as the other side has had no typed value.
    text: [Option<String>; 2],
}

/// Text that cannot find the typed value which it spells.
#[derive(Debug, PartialEq)]
pub enum Mismatch {
    /// It is the value at hand.
    Now(String),
    /// It came before the other side's first typed value.
    Earlier(String),
}

impl Spellings {
    /// Notes the type that a side is known to have.
    pub fn declare(&mut self, side: usize, kind: Type) {
        self.numbers.has_typed[side] = kind.is_number();
        self.times.has_typed[side] = kind == Type::Timestamp;
    }

    #[inline]
    pub fn note(&mut self, side: usize, value: ValueRef<'_>) -> Option<Mismatch> {
        match value {
            ValueRef::Int(_) | ValueRef::Float(_) | ValueRef::Decimal(_) => {
                self.numbers.typed(side)
            }
            ValueRef::Timestamp(_) => self.times.typed(side),
            ValueRef::String(text) => (self.numbers.text(side, text, is_padded))
                .or_else(|| self.times.text(side, text, is_time_in_other_form)),
            _ => None,
        }
    }
}

impl Sightings {
    fn typed(&mut self, side: usize) -> Option<Mismatch> {
        self.has_typed[side] = true;
        self.text[1 - side].take().map(Mismatch::Earlier)
    }

    fn text(&mut self, side: usize, text: &str, differs: fn(&str) -> bool) -> Option<Mismatch> {
        if self.has_typed[1 - side] {
            return differs(text).then(|| Mismatch::Now(text.into()));
        }
        if self.text[side].is_none() && differs(text) {
            self.text[side] = Some(text.into());
        }
        None
    }
}

/// Whether text spells a date or a time, and is another key than that timestamp.
fn is_time_in_other_form(text: &str) -> bool {
    let is_dated = text.as_bytes().get("2026".len()) == Some(&b'-');
    let time = || text.parse().ok().or_else(|| rule::local_time(text));
    is_dated && time().is_some_and(|time| time.to_string() != text)
}

/// Whether text spells a number, and is another key than that number.
fn is_padded(text: &str) -> bool {
    let is_plain_whole = !text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit());
    let differs = |number: String| {
        let plain = if number.contains('.') { number.trim_end_matches('0') } else { &number };
        rule::identity(ValueRef::String(text), &mut Vec::new())
            != plain.trim_end_matches('.').as_bytes()
    };
    !is_plain_whole
        && Exact::of(ValueRef::String(text)).is_some_and(|(number, _)| differs(number.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_another_form_is_noticed_beside_typed_values_in_either_order() {
        let numbers = ["19.90", "007", "+1", "1e3", "9,000.00"].map(|it| (it, ValueRef::Int(1)));
        let times = ["2026-03-25", "2026-03-25T10:00:00.000Z", "2026-03-25T10:00:00+00:00"];
        let times = times.map(|it| (it, ValueRef::Timestamp(Default::default())));
        for (text, typed) in numbers.into_iter().chain(times) {
            let mut spellings = Spellings::default();
            assert_eq!(spellings.note(0, ValueRef::String(text)), None);
            assert_eq!(spellings.note(0, typed), None);
            assert_eq!(spellings.note(1, typed), Some(Mismatch::Earlier(text.into())));
            assert_eq!(spellings.note(1, typed), None);
            assert_eq!(spellings.note(0, ValueRef::String(text)), Some(Mismatch::Now(text.into())));
        }
        for text in
            ["0", "10", "-5", "19.9", "0.5", "2.00", "A007", "1.2.0", "2026-03-25T10:00:00Z"]
        {
            assert!(!is_padded(text) && !is_time_in_other_form(text), "{text}");
        }
    }
}
