//! JSON as children write it, which is more than serde_json reads: `NaN`, `Infinity`, and numbers
//! of any length. No value is changed in silence: it is kept exactly, or marked as a flaw.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::Value;

/// The depth that a tuple's values may have, below the message and its list of them.
const MAX_DEPTH: usize = 64 + 2;
/// Bounds the recursion. Between the two limits only the record is refused.
const MAX_READABLE_DEPTH: usize = 500;
/// The most maps that one message may hold. A map takes over 600 bytes of memory, and as few as
/// five of text.
const MAX_MAPS: usize = 1 << 18;

/// Reads values off the front of some text. `None` means that the text is not JSON.
pub(super) struct Parser<'a> {
    rest: &'a [u8],
    depth: usize,
    maps: usize,
    /// Why a value that was read cannot travel in a tuple.
    pub flaw: Option<&'static str>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text, depth: 0, maps: 0, flaw: None }
    }

    pub fn is_done(&self) -> bool {
        self.rest.trim_ascii().is_empty()
    }

    /// What `read` gives, and the text that it took.
    pub fn with_text<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<(T, &'a [u8])> {
        let start = self.rest.trim_ascii_start();
        Some((read(self)?, &start[..start.len() - self.rest.len()]))
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest.trim_ascii_start().first().copied()
    }

    /// Reads an object. `entry` gets each key, and must read its value.
    pub fn object(&mut self, mut entry: impl FnMut(&mut Self, &[u8]) -> Option<()>) -> Option<()> {
        self.sequence(["{", "}"], |parser| {
            let key = parser.word()?;
            parser.eat(":")?;
            entry(parser, &key)
        })
    }

    /// Reads a list. `item` must read one value.
    pub fn list(&mut self, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.sequence(["[", "]"], item)
    }

    /// A string that is only to be compared, as most in a message are. It is not checked to be
    /// UTF-8, and is copied only if it has escapes.
    pub fn word(&mut self) -> Option<Cow<'a, [u8]>> {
        let inside = self.rest.trim_ascii_start().strip_prefix(b"\"")?;
        let end = inside.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n'))?;
        if inside[end] != b'"' {
            return Some(self.string()?.into_owned().into_bytes().into());
        }
        self.rest = &inside[end + 1..];
        Some(inside[..end].into())
    }

    pub fn value(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_ascii_start();
        let rest = self.rest;
        Some(match rest {
            [b'"', ..] => Value::String(self.string()?.into()),
            [b'[', ..] => {
                let mut items = Vec::new();
                self.list(|parser| parser.value().map(|item| items.push(item)))?;
                Value::List(items)
            }
            [b'{', ..] => {
                self.maps += 1;
                let mut map = BTreeMap::new();
                let is_kept = self.maps <= MAX_MAPS;
                if !is_kept {
                    self.flaw = Some("there are over 262,144 maps");
                }
                self.sequence(["{", "}"], |parser| {
                    let key = parser.string()?;
                    parser.eat(":")?;
                    let value = parser.value()?;
                    if is_kept {
                        map.insert(key.into(), value);
                    }
                    Some(())
                })?;
                Value::Map(map)
            }
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => self.number()?,
            _ if self.eat("false").is_some() => Value::Bool(false),
            _ if self.eat("true").is_some() => Value::Bool(true),
            _ if self.eat("null").is_some() => Value::Null,
            _ if self.eat("NaN").is_some() => Value::Float(f64::NAN),
            _ if self.eat("Infinity").is_some() => Value::Float(f64::INFINITY),
            _ if self.eat("-Infinity").is_some() => Value::Float(f64::NEG_INFINITY),
            _ => return None,
        })
    }

    fn eat(&mut self, word: &str) -> Option<()> {
        self.rest = self.rest.trim_ascii_start().strip_prefix(word.as_bytes())?;
        Some(())
    }

    fn sequence(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(open).filter(|()| self.depth < MAX_READABLE_DEPTH)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.flaw = Some("lists and maps nest more than 64 deep");
        }
        if self.eat(close).is_none() {
            item(self)?;
            while self.eat(",").is_some() {
                item(self)?;
            }
            self.eat(close)?;
        }
        self.depth -= 1;
        Some(())
    }

    fn number(&mut self) -> Option<Value> {
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let (text, rest) = self.rest.split_at(self.rest.iter().take_while(is_part).count());
        let text = str::from_utf8(text).ok()?;
        self.rest = rest;
        if let Ok(integer) = text.parse() {
            return Some(Value::Int(integer));
        }
        let float: f64 = text.parse().ok()?;
        if text.contains(['.', 'e', 'E']) && keeps_digits(float, text) {
            return Some(Value::Float(float));
        }
        Some(text.parse().map(Value::Decimal).unwrap_or_else(|_| {
            self.flaw = Some("a number has over 10,000 characters, or over 5 in its exponent");
            Value::Null
        }))
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        self.eat("\"")?;
        let mut text = self.plain_text()?;
        loop {
            let (escape, rest) = match self.rest {
                [b'\\', escape, rest @ ..] => (*escape, rest),
                _ => return self.eat("\"").map(|()| text),
            };
            self.rest = rest;
            text.to_mut().push(match escape {
                b'"' | b'\\' | b'/' => escape.into(),
                b'b' => '\x08',
                b'f' => '\x0c',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                b'u' => self.escaped_char()?,
                _ => return None,
            });
            text.to_mut().push_str(&self.plain_text()?);
        }
    }

    /// The text up to the next quote or escape, which must be on the same line.
    fn plain_text(&mut self) -> Option<Cow<'a, str>> {
        let end = memchr::memchr3(b'"', b'\\', b'\n', self.rest)?;
        let (bytes, rest) = self.rest.split_at(end);
        self.rest = rest;
        (rest[0] != b'\n').then(|| {
            str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
                self.flaw = Some("a string is not UTF-8");
                String::from_utf8_lossy(bytes)
            })
        })
    }

    fn escaped_char(&mut self) -> Option<char> {
        let (first, rest) = code_unit(self.rest)?;
        self.rest = rest;
        if let Some(whole) = char::from_u32(first.into()) {
            return Some(whole);
        }
        if let Some((second, rest)) = rest.strip_prefix(b"\\u").and_then(code_unit)
            && let Some(Ok(pair)) = char::decode_utf16([first, second]).next()
        {
            self.rest = rest;
            return Some(pair);
        }
        self.flaw = Some("a string holds a lone surrogate, which is not Unicode text");
        Some(char::REPLACEMENT_CHARACTER)
    }
}

fn code_unit(text: &[u8]) -> Option<(u16, &[u8])> {
    let (digits, rest) = text.split_at_checked(4)?;
    let push = |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
    Some((digits.iter().try_fold(0, push)?, rest))
}

/// Whether `float` is written with the same significant digits as the `text` that it came from.
fn keeps_digits(float: f64, text: &str) -> bool {
    fn digits(number: &str) -> impl Iterator<Item = u8> {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
    }
    (float.is_normal() && digits(text).count() <= f64::DIGITS as usize)
        || (float.is_finite() && digits(text).eq(digits(&format!("{float:e}"))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: impl AsRef<[u8]>) -> Option<(Value, Option<&'static str>)> {
        let mut parser = Parser::new(text.as_ref());
        Some((parser.value().filter(|_| parser.is_done())?, parser.flaw))
    }

    fn written(value: &Value) -> String {
        let mut out = Vec::new();
        crate::ToValue::to_value_ref(value).write_json_as::<true>(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn numbers_keep_their_value_and_their_type() {
        let text = "[1,1.0,-0.0,0.1,9223372036854775808,0.12345678901234567890123,1e999,1e-999,\
                    5e-324,NaN,{\"a\":[-Infinity,Infinity]}]";
        assert_eq!(written(&read(text).unwrap().0), text);
        assert_eq!(read("0.30000000000000004").unwrap().0, Value::Float(0.1 + 0.2));
        assert!(matches!(read("0.30000000000000001").unwrap().0, Value::Decimal(_)));
    }

    #[test]
    fn escapes_and_surrogate_pairs_are_read() {
        let (value, flaw) = read(r#" "é\u00e9 \ud83d\ude00\n\/\u0000" "#).unwrap();
        assert_eq!((value, flaw), ("éé 😀\n/\0".into(), None));
    }

    #[test]
    fn what_a_tuple_cannot_carry_is_a_flaw() {
        let deep = "[".repeat(100) + &"]".repeat(100);
        let long = "9".repeat(10_001);
        let texts: [&[u8]; _] =
            [br#""\ud83d""#, br#""\ude00\ud83d!""#, b"\"\xff\"", deep.as_bytes(), long.as_bytes()];
        for text in texts {
            assert!(read(text).unwrap().1.is_some(), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn too_many_maps_are_a_flaw() {
        let flaw = |maps| read(format!("[{}0]", "{},".repeat(maps)).as_bytes()).unwrap().1;
        assert!(flaw(MAX_MAPS).is_none() && flaw(MAX_MAPS + 1).is_some());
    }

    #[test]
    fn what_is_not_json_is_not_read() {
        let endless = "[".repeat(100_000);
        for text in ["", "[1,]", "{'a': 1}", "\"a\nb\"", "\"\\", "\"\\u+123\"", "1.2.3", &endless] {
            assert_eq!(read(text), None);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_value_is_written_again_as_it_was_read(value in crate::value::arbitrary()) {
            let once = read(written(&value)).unwrap();
            prop_assert_eq!(once.1, None);
            prop_assert_eq!(read(written(&once.0)).unwrap(), once);
        }

        #[test]
        fn every_float_comes_back_as_itself(float in any::<f64>()) {
            prop_assert_eq!(written(&read(written(&float.into())).unwrap().0), written(&float.into()));
        }
    }
}
