//! Searches of bytes for what is mostly near, such as the end of a cell.
//!
//! The first bytes are tested eight at a time in a register, since a call costs more than that.
//! The rest go to `memchr`, which picks the widest vector instructions that the processor has.

/// How many words of eight bytes count as near.
const NEAR_WORDS: usize = 4;

const ONES: u64 = u64::MAX / 255;

/// Where `wanted` first stands, from `from` on.
#[inline(always)]
pub fn find(wanted: u8, bytes: &[u8], from: usize) -> Option<usize> {
    search(bytes, from, |word| equal(word, wanted), |far| memchr::memchr(wanted, far))
}

/// Where `wanted` first stands with no `escape` before it, from `from` on.
#[inline(always)]
pub fn find_unescaped(wanted: u8, escape: u8, bytes: &[u8], from: usize) -> Option<usize> {
    let mut at = from;
    loop {
        let flags = |word| equal(word, wanted) | equal(word, escape);
        at = search(bytes, at, flags, |far| memchr::memchr2(wanted, escape, far))?;
        if bytes[at] == wanted {
            return Some(at);
        }
        at += 2;
    }
}

/// Where the first quote, backslash or control character stands, from `from` on. Those are what a
/// JSON string cannot hold as they are.
#[inline(always)]
pub fn find_special(bytes: &[u8], from: usize) -> Option<usize> {
    let flags = |word| equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
    search(bytes, from, flags, find_far_special)
}

fn find_far_special(bytes: &[u8]) -> Option<usize> {
    let end = memchr::memchr2(b'"', b'\\', bytes);
    let before = &bytes[..end.unwrap_or(bytes.len())];
    // A loop with no early exit compiles to vector instructions.
    let has_control = before.iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ';
    if has_control { before.iter().position(|&byte| byte < b' ') } else { end }
}

/// The text before the first `mark`, which is ASCII, and the text after it.
#[inline]
pub fn split_once(text: &str, mark: u8) -> Option<(&str, &str)> {
    let at = find(mark, text.as_bytes(), 0)?;
    Some((&text[..at], &text[at + 1..]))
}

#[inline(always)]
fn search(
    bytes: &[u8],
    from: usize,
    flags: impl Fn(u64) -> u64,
    search_far: impl FnOnce(&[u8]) -> Option<usize>,
) -> Option<usize> {
    let mut at = from;
    for _ in 0..NEAR_WORDS {
        let flags = flags(word_at(bytes, at)?);
        if flags != 0 {
            let found = at + flags.trailing_zeros() as usize / 8;
            return (found < bytes.len()).then_some(found);
        }
        at += 8;
    }
    Some(at + search_far(bytes.get(at..)?)?)
}

/// The eight bytes from `at` on, with zeros for those past the end. It is `None` if all are.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> Option<u64> {
    let rest = bytes.get(at..)?;
    Some(match (rest.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        (Some(word), _) => u64::from_le_bytes(*word),
        _ if rest.is_empty() => return None,
        (None, Some(last)) => u64::from_le_bytes(*last) >> (8 * (8 - rest.len())),
        (None, None) => rest.iter().rev().fold(0, |word, &byte| (word << 8) | u64::from(byte)),
    })
}

/// Sets the high bit of the first byte of `word` that is below `limit`, and of no earlier one.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}
