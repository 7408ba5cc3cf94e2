//! Checksums of the bytes that were read of a file, by which it is known again under any name.

use std::io;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::input::{HEAD_BYTES, Input, Stop};

/// How much of what was read last has a checksum of its own.
const TAIL_BYTES: usize = 256;

/// How much of its start a file is checked by. The end of what was read is checked as well, unless
/// the file would have to be unpacked for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Head,
    Shallow,
    Deep,
    Whole,
}

impl Depth {
    const PARTIAL: [Self; 3] = [Self::Head, Self::Shallow, Self::Deep];

    pub fn bytes(self) -> u64 {
        match self {
            Self::Head => HEAD_BYTES,
            Self::Shallow => 64 << 10,
            Self::Deep => 16 << 20,
            Self::Whole => u64::MAX,
        }
    }
}

/// The checksums of a file's first bytes. All are CRC-32, which can be carried on from a stored
/// value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Fingerprint {
    length: u64,
    whole: u32,
    /// The checksum up to each partial depth that `length` has reached.
    starts: Vec<u32>,
    tail_length: usize,
    tail: u32,
}

impl Fingerprint {
    /// Takes the fingerprint of the first `limit` bytes of a file.
    pub fn of(input: &Input, limit: u64) -> io::Result<(Self, Stop)> {
        let mut print = Self::default();
        let stop = input.scan(limit, |piece| {
            print.cover(print.length, piece);
            ControlFlow::Continue(())
        })?;
        Ok((print, stop))
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Adds those of `bytes` that the fingerprint lacks. They were read at `offset`, which it has
    /// reached.
    pub fn cover(&mut self, offset: u64, bytes: &[u8]) {
        let known = self.length.saturating_sub(offset).min(bytes.len() as u64);
        let mut new = &bytes[known as usize..];
        if new.is_empty() {
            return;
        }
        self.tail_length = bytes.len().min(TAIL_BYTES);
        self.tail = crc32fast::hash(&bytes[bytes.len() - self.tail_length..]);
        while !new.is_empty() {
            let depth = Depth::PARTIAL.get(self.starts.len()).unwrap_or(&Depth::Whole).bytes();
            let (piece, rest) = new.split_at((depth - self.length).min(new.len() as u64) as usize);
            let mut hasher = crc32fast::Hasher::new_with_initial(self.whole);
            hasher.update(piece);
            self.whole = hasher.finalize();
            self.length += piece.len() as u64;
            self.starts.extend((self.length == depth).then_some(self.whole));
            new = rest;
        }
    }

    /// Whether both are of the same bytes.
    pub fn is_same(&self, other: &Self) -> bool {
        self.length == other.length && self.whole == other.whole
    }

    /// Whether both reach the first partial depth, and agree at each one that they reach.
    pub fn starts_as(&self, other: &Self) -> bool {
        let mut pairs = self.starts.iter().zip(&other.starts).peekable();
        pairs.peek().is_some() && pairs.all(|(own, other)| own == other)
    }

    /// Whether a file that starts with `head` may start with these bytes.
    pub fn fits_head(&self, head: &[u8]) -> bool {
        let (length, expected) = self.up_to(Depth::Head);
        head.get(..length as usize).map(crc32fast::hash) == Some(expected)
    }

    /// Whether the file starts with these bytes.
    pub fn is_start_of(&self, input: &Input, depth: Depth) -> io::Result<bool> {
        if !input.is_gzip() {
            let tail = input.bytes_at(self.length - self.tail_length as u64, self.tail_length)?;
            if tail.len() < self.tail_length || crc32fast::hash(&tail) != self.tail {
                return Ok(false);
            }
        }
        let (length, expected) = self.up_to(depth);
        let (found, _) = Self::of(input, length)?;
        Ok(found.length == length && found.whole == expected)
    }

    /// How many bytes a check to this depth covers, and their checksum.
    fn up_to(&self, depth: Depth) -> (u64, u32) {
        match self.starts.get(depth as usize) {
            Some(start) => (depth.bytes(), *start),
            None => (self.length, self.whole),
        }
    }
}

/// Checksums of no more of a file's start than is there by the end of its first record. They stay
/// the same as it grows, so a file and all that is made from it have the same keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    /// The checksum up to the first line break, or the first `}` if that is sooner or the file is
    /// indented JSON.
    line: u32,
    /// The checksum up to the second line that is not empty. It serves tables, which share their
    /// headers.
    row: u32,
}

impl Keys {
    pub fn of(head: &[u8]) -> Self {
        let key =
            |has_header| crc32fast::hash(&head[..key_end(head, has_header).unwrap_or(head.len())]);
        Self { line: key(false), row: key(true) }
    }

    pub fn get(&self, has_header: bool) -> u32 {
        if has_header { self.row } else { self.line }
    }

    /// Whether the key of a file that starts with `head` is there in full.
    pub fn is_complete(head: &[u8], has_header: bool) -> bool {
        key_end(head, has_header).is_some() || head.len() as u64 >= HEAD_BYTES
    }
}

fn key_end(head: &[u8], has_header: bool) -> Option<usize> {
    if !has_header {
        let end = memchr::memchr3(b'\n', b'\r', b'}', head)?;
        // Indented JSON documents all have the same first line.
        let is_opening = matches!(head[..end].trim_ascii(), b"{" | b"[" | b"[{");
        return if is_opening { memchr::memchr(b'}', head) } else { Some(end) };
    }
    let ends_a_line = |at: &usize| *at > 0 && !b"\r\n".contains(&head[at - 1]);
    memchr::memchr2_iter(b'\n', b'\r', head).filter(ends_a_line).nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_the_same_however_the_bytes_were_cut_or_read_again() {
        let bytes: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        let mut whole = Fingerprint::default();
        whole.cover(0, &bytes);
        let mut pieces = Fingerprint::default();
        for (start, end) in [(0, 1024), (0, 10), (1000, 70_000), (70_000, 100_000)] {
            pieces.cover(start as u64, &bytes[start..end]);
        }
        assert!(pieces.is_same(&whole));
        assert_eq!(pieces.whole, crc32fast::hash(&bytes));
        assert_eq!(pieces.starts, [1024, 65_536].map(|end| crc32fast::hash(&bytes[..end])));
    }

    #[test]
    fn a_key_is_settled_by_the_end_of_the_first_record() {
        for (first, rest, has_header) in
            [("a\n", "b\n", false), ("{\"a\":1}", "\n{}", false), ("\nid\r\n1\r", "\n2\r\n", true)]
        {
            assert!(Keys::is_complete(first.as_bytes(), has_header));
            assert!(!Keys::is_complete(&first.as_bytes()[..first.len() - 1], has_header));
            let grown = Keys::of(format!("{first}{rest}").as_bytes());
            assert_eq!(Keys::of(first.as_bytes()).get(has_header), grown.get(has_header));
        }
    }
}
