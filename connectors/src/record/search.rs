//! Searches of bytes for what is mostly near, such as the end of a cell.
//!
//! The first bytes are tested sixteen at a time with the vector instructions that every processor
//! has, since a call costs more than that. The rest go to `memchr`, which picks the widest ones of the
//! processor at hand.

use wide::u8x16;

pub const LANES: usize = 16;

/// How many vectors count as near.
const NEAR_VECTORS: usize = 2;

/// Where `wanted` first stands, from `from` on.
#[inline(always)]
pub fn find(wanted: u8, bytes: &[u8], from: usize) -> Option<usize> {
    search(bytes, from, |lanes| equal(lanes, wanted), |far| memchr::memchr(wanted, far))
}

/// Where `wanted` first stands with no `escape` before it, from `from` on.
#[inline(always)]
pub fn find_unescaped(wanted: u8, escape: u8, bytes: &[u8], from: usize) -> Option<usize> {
    let mut at = from;
    loop {
        let flags = |lanes| equal(lanes, wanted) | equal(lanes, escape);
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
    let flags = |lanes| equal(lanes, b'"') | equal(lanes, b'\\') | is_control(lanes);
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

/// Where the first `delimiter`, quote or control character stands, from `from` on. The end counts as one.
#[inline(always)]
pub fn find_cell_end(delimiter: u8, bytes: &[u8], from: usize) -> usize {
    let flags = |lanes| equal(lanes, delimiter) | equal(lanes, b'"') | is_control(lanes);
    first_flagged(bytes, from, flags)
}

/// Where the digits from `from` on end.
#[inline(always)]
pub fn skip_digits(bytes: &[u8], from: usize) -> usize {
    first_flagged(bytes, from, |lanes| !(lanes - u8x16::splat(b'0')).simd_le(u8x16::splat(9)))
}

/// `flags` must take a zero, which stands for the end.
#[inline(always)]
fn first_flagged(bytes: &[u8], mut at: usize, flags: impl Fn(u8x16) -> u8x16) -> usize {
    loop {
        match flags(lanes_at(bytes, at)).to_bitmask() {
            0 => at += LANES,
            found => return at + found.trailing_zeros() as usize,
        }
    }
}

#[inline(always)]
fn search(
    bytes: &[u8],
    from: usize,
    flags: impl Fn(u8x16) -> u8x16,
    search_far: impl FnOnce(&[u8]) -> Option<usize>,
) -> Option<usize> {
    let mut at = from;
    for _ in 0..NEAR_VECTORS {
        let flags = flags(lanes_at(bytes, at)).to_bitmask();
        if flags != 0 {
            let found = at + flags.trailing_zeros() as usize;
            return (found < bytes.len()).then_some(found);
        }
        at += LANES;
    }
    Some(at + search_far(bytes.get(at..)?)?)
}

/// The sixteen bytes from `at` on, with zeros for those past the end.
#[inline(always)]
pub fn lanes_at(bytes: &[u8], at: usize) -> u8x16 {
    match bytes.get(at..at.wrapping_add(LANES)).and_then(<[u8]>::first_chunk) {
        Some(lanes) => u8x16::from_array(*lanes),
        None => u8x16::from_array(last_lanes(bytes, at).to_le_bytes()),
    }
}

/// It gives a number, which comes back in registers.
#[cold]
fn last_lanes(bytes: &[u8], at: usize) -> u128 {
    let rest = bytes.get(at..).unwrap_or_default();
    match bytes.last_chunk::<LANES>() {
        Some(last) => u128::from_le_bytes(*last).unbounded_shr(8 * (LANES - rest.len()) as u32),
        None => rest.iter().rev().fold(0, |number, &byte| (number << 8) | u128::from(byte)),
    }
}

#[inline(always)]
fn equal(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn is_control(lanes: u8x16) -> u8x16 {
    lanes.simd_le(u8x16::splat(b' ' - 1))
}
