//! Where a piece of JSON ends. Each function checks what it passes over, and gives `None` for what
//! is not JSON. None of them builds a value.

use smallvec::SmallVec;

use super::search;

/// The end of a value.
#[derive(Debug, Clone, Copy, Default)]
pub struct End {
    /// The offset after its last byte.
    pub offset: usize,
    /// Whether the value is a string with an escape.
    pub is_escaped: bool,
}

#[inline(always)]
pub fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\n' | b'\r') = bytes.get(at) {
        at += 1;
    }
    at
}

#[inline(always)]
pub fn value_end(bytes: &[u8], at: usize) -> Option<End> {
    match bytes.get(at)? {
        b'[' | b'{' => Some(End { offset: nested_end(bytes, at)?, is_escaped: false }),
        _ => scalar_end(bytes, at),
    }
}

/// The end of the key at `at`, and the end of the colon after it.
#[inline]
pub fn key_ends(bytes: &[u8], at: usize) -> Option<(usize, usize)> {
    (*bytes.get(at)? == b'"').then_some(())?;
    let end = string_end(bytes, at)?.offset;
    let colon = skip_space(bytes, end);
    (*bytes.get(colon)? == b':').then_some((end, colon + 1))
}

#[inline(always)]
pub fn scalar_end(bytes: &[u8], at: usize) -> Option<End> {
    let word_end = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    let offset = match bytes.get(at)? {
        b'"' => return string_end(bytes, at),
        b'0'..=b'9' => number_end(bytes, at),
        b'-' => number_end(bytes, at + 1),
        b't' => word_end(b"true"),
        b'f' => word_end(b"false"),
        _ => word_end(b"null"),
    };
    Some(End { offset: offset?, is_escaped: false })
}

#[inline(always)]
fn string_end(bytes: &[u8], quote: usize) -> Option<End> {
    let mut at = quote + 1;
    let mut is_escaped = false;
    loop {
        at = search::find_special(bytes, at)?;
        if bytes[at] == b'"' {
            return Some(End { offset: at + 1, is_escaped });
        }
        at += escape_length(&bytes[at..])?;
        is_escaped = true;
    }
}

fn escape_length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', rest @ ..] => rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(6),
        _ => None,
    }
}

/// `start` is the offset of the number's first digit.
#[inline(always)]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = if *bytes.get(start)? == b'0' { start + 1 } else { digits_end(bytes, start)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(bytes, at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        let has_sign = matches!(bytes.get(at + 1), Some(b'+' | b'-'));
        at = digits_end(bytes, at + 1 + usize::from(has_sign))?;
    }
    Some(at)
}

#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let at = search::skip_digits(bytes, start);
    (at > start).then_some(at)
}

/// The end of an array or an object, which may nest to any depth.
fn nested_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut closers = SmallVec::<[u8; 64]>::new();
    loop {
        // A value starts here.
        let closer = match bytes.get(at)? {
            b'[' => Some(b']'),
            b'{' => Some(b'}'),
            _ => None,
        };
        if let Some(closer) = closer {
            closers.push(closer);
            at = skip_space(bytes, at + 1);
            if *bytes.get(at)? != closer {
                at = item_start(bytes, at, closer)?;
                continue;
            }
        } else {
            at = skip_space(bytes, scalar_end(bytes, at)?.offset);
        }
        while bytes.get(at)? == closers.last()? {
            closers.pop();
            if closers.is_empty() {
                return Some(at + 1);
            }
            at = skip_space(bytes, at + 1);
        }
        (bytes[at] == b',').then_some(())?;
        at = item_start(bytes, skip_space(bytes, at + 1), *closers.last()?)?;
    }
}

/// Where the value of the next item starts, which in an object is after a key.
#[inline(always)]
fn item_start(bytes: &[u8], at: usize, closer: u8) -> Option<usize> {
    if closer == b'}' { Some(skip_space(bytes, key_ends(bytes, at)?.1)) } else { Some(at) }
}
