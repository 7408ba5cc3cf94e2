//! Notices keys that a join cannot settle: text such as `19.90` or `007` on one side, and numbers on
//! the other. Such text equals a number, but is not its key, because it may as well be a code.

use storm_runtime::ValueRef;
use storm_runtime::internal::rule::{self, Exact};

/// What one field of the key has held, on each side.
#[derive(Default)]
pub struct Spellings {
    has_numbers: [bool; 2],
    /// The first padded text, for as long as the other side has had no number.
    padded: [Option<String>; 2],
}

impl Spellings {
    /// Notes a value. Returns padded text that has met a number: this one, or one that came before.
    #[inline]
    pub fn note(&mut self, side: usize, value: ValueRef<'_>) -> Option<String> {
        match value {
            ValueRef::Int(_) | ValueRef::Float(_) | ValueRef::Decimal(_) => {
                self.has_numbers[side] = true;
                self.padded[1 - side].take()
            }
            ValueRef::String(text) if self.has_numbers[1 - side] => {
                is_padded(text).then(|| text.into())
            }
            ValueRef::String(text) if self.padded[side].is_none() && is_padded(text) => {
                self.padded[side] = Some(text.into());
                None
            }
            _ => None,
        }
    }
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
    fn padded_text_is_noticed_beside_numbers_in_either_order() {
        for text in ["19.90", "007", "+1", "1e3", "9,000.00"] {
            let mut spellings = Spellings::default();
            assert_eq!(spellings.note(0, ValueRef::String(text)), None);
            assert_eq!(spellings.note(0, ValueRef::Int(1)), None);
            assert_eq!(spellings.note(1, ValueRef::Int(1)).as_deref(), Some(text));
            assert_eq!(spellings.note(1, ValueRef::Int(2)), None);
            assert_eq!(spellings.note(0, ValueRef::String(text)).as_deref(), Some(text));
        }
        for text in ["0", "10", "-5", "19.9", "0.5", "2.00", "A007", "1.2.0"] {
            assert!(!is_padded(text), "{text}");
        }
    }
}
