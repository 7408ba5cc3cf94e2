//! The shapes of the JSON records that an input has had of late.
//!
//! A shape is a record's text with holes for its values. Records of one shape have the same keys in
//! the same places, so a field's value is in the same hole in all of them, and no key has to be read.
//! The [finder](super::finder) reads the first record of a shape, and any that has no known one.

use std::ops::Range;

use wide::u8x16;

use super::search::{self, LANES};
use super::shortcut::Shortcut;
use super::syntax::{self, End};

const MAX_SHAPES: usize = 4;

/// The shape of a longer record is not learned.
const MAX_RECORD_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Shapes {
    /// The shape that fitted last comes first.
    known: Vec<Shape>,
    /// The start and the end of the value in each hole, in the record that fitted last.
    values: Vec<(usize, End)>,
    pub shortcut: Shortcut,
}

#[derive(Debug)]
struct Shape {
    holes: Vec<Hole>,
    tail: Literal,
    /// For each field, the index of its hole.
    fields: Vec<Option<usize>>,
}

#[derive(Debug)]
struct Hole {
    lead: Literal,
    /// The bracket or brace that its value starts with. Without one, it takes any other value.
    opener: Option<u8>,
}

#[derive(Debug)]
struct Literal {
    head: u8x16,
    /// A bit for each lane of `head` that the text fills.
    mask: u32,
    text: Box<[u8]>,
}

impl Shapes {
    /// Learns from a record whose values are at `holes`, which are in order.
    pub fn learn(&mut self, text: &[u8], holes: &[Range<usize>], fields: Vec<Option<usize>>) {
        // A shape must lie within one line, and end where its object does.
        if text.len() > MAX_RECORD_BYTES || text.iter().any(|byte| *byte < b' ') {
            return;
        }
        let mut at = 0;
        let hole = |value: &Range<usize>| Hole {
            lead: Literal::new(&text[std::mem::replace(&mut at, value.end)..value.start]),
            opener: Some(text[value.start]).filter(|first| b"[{".contains(first)),
        };
        let holes: Vec<_> = holes.iter().map(hole).collect();
        self.values.resize(self.values.len().max(holes.len()), (0, End::default()));
        self.known.truncate(MAX_SHAPES - 1);
        self.known.insert(0, Shape { holes, tail: Literal::new(&text[at..]), fields });
    }

    /// Takes the record that starts at `start` in hand if it has a known shape, and gives its end.
    #[inline]
    pub fn fit(&mut self, bytes: &[u8], start: usize) -> Option<usize> {
        for (index, shape) in self.known.iter().enumerate() {
            if let Some(end) = shape.fit(bytes, start, &mut self.values) {
                if index > 0 {
                    self.known[..=index].rotate_right(1);
                }
                return Some(end);
            }
        }
        None
    }

    /// Where each field's value starts and ends in the record in hand.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Option<(usize, End)>> {
        let holes = self.known.first().map_or(&[][..], |shape| &shape.fields);
        holes.iter().map(|hole| Some(self.values[(*hole)?]))
    }
}

impl Shape {
    #[inline]
    fn fit(&self, bytes: &[u8], mut at: usize, values: &mut [(usize, End)]) -> Option<usize> {
        for (hole, value) in self.holes.iter().zip(values) {
            let start = hole.lead.pass(bytes, at)?;
            let end = match hole.opener {
                None => syntax::scalar_end(bytes, start)?,
                Some(opener) => nested_end(opener, bytes, start)?,
            };
            *value = (start, end);
            at = end.offset;
        }
        self.tail.pass(bytes, at)
    }
}

#[inline(never)]
fn nested_end(opener: u8, bytes: &[u8], start: usize) -> Option<End> {
    (*bytes.get(start)? == opener).then_some(())?;
    let end = syntax::value_end(bytes, start)?;
    memchr::memchr2(b'\n', b'\r', &bytes[start..end.offset]).is_none().then_some(end)
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        let mask = (1 << text.len().min(LANES)) - 1;
        Self { head: search::lanes_at(text, 0), mask, text: text.into() }
    }

    /// Where it ends, if it stands at `at`.
    #[inline(always)]
    fn pass(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let equal = search::lanes_at(bytes, at).simd_eq(self.head).to_bitmask();
        let is_there = equal & self.mask == self.mask
            && (self.text.len() <= LANES || bytes[at..].starts_with(&self.text));
        is_there.then_some(at + self.text.len())
    }
}
