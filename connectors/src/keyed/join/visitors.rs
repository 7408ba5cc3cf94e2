//! The passes over a side's rows that give output.

use storm_runtime::internal::spill::Pages;
use storm_runtime::{Collector, Emit, Tuple, Value, ValueRef};

use super::LEFT;
use super::inputs::Layout;
use super::sides::{Kept, Visitor};
use crate::keyed::values::assign;

/// Rows that wait to be emitted. They are unanchored, since checkpoints cover them and a replay could
/// not.
#[derive(Default)]
pub struct Output {
    /// How many values a row has.
    width: usize,
    /// The rows' values, one after the other. Those past `len` are kept for their memory.
    values: Vec<Value>,
    len: usize,
}

impl Output {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// Adds a row. One that has only a left tuple's values gets nulls for the right's.
    #[inline]
    pub fn push<'a>(&mut self, mut values: impl Iterator<Item = ValueRef<'a>>) {
        let start = self.len;
        self.len += self.width;
        if self.values.len() < self.len {
            self.values.resize(self.len, Value::Null);
        }
        for target in &mut self.values[start..self.len] {
            assign(target, values.next().unwrap_or(ValueRef::Null));
        }
    }

    /// Forgets the rows of a call that has failed.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn emit(&mut self, out: &mut Collector) {
        for row in self.values[..std::mem::take(&mut self.len)].chunks(self.width.max(1)) {
            out.emit_with(Emit::default().unanchored(), row);
        }
    }

    /// Emits them if the key has pages. One that has none gives few rows, which can wait.
    pub fn emit_early(&mut self, pages: &mut Pages<'_, Kept>) {
        if let Some((out, _)) = pages.collector() {
            self.emit(out);
        }
    }
}

/// Pairs a new tuple with the other side's rows.
pub struct Pairing<'a> {
    pub side: usize,
    pub input: &'a Tuple<'a>,
    pub layout: &'a Layout,
    /// Whether a row that was emitted alone at the end of input may still be paired.
    pub may_correct: bool,
    pub has_paired: bool,
    pub has_missed: bool,
    pub output: &'a mut Output,
}

impl Pairing<'_> {
    fn is_open(&self, row: &Kept) -> bool {
        self.may_correct || !row.shown_alone
    }
}

impl Visitor for Pairing<'_> {
    fn see(&mut self, row: &Kept) -> bool {
        if !self.is_open(row) {
            self.has_missed = true;
            return false;
        }
        let own = self.layout.values(self.input);
        match self.side {
            LEFT => self.output.push(own.chain(row.borrowed())),
            _ => self.output.push(row.borrowed().chain(own)),
        }
        self.has_paired = true;
        !row.paired
    }

    fn mark(&self, row: &mut Kept) {
        row.paired |= self.is_open(row);
    }

    fn pause(&mut self, pages: &mut Pages<'_, Kept>) {
        self.output.emit_early(pages);
    }
}

/// Shows the left rows that have no partner so far.
pub struct ShowAlone<'a> {
    pub output: &'a mut Output,
}

impl Visitor for ShowAlone<'_> {
    fn see(&mut self, row: &Kept) -> bool {
        if row.is_unmatched() {
            self.output.push(row.borrowed());
        }
        row.is_unmatched()
    }

    fn mark(&self, row: &mut Kept) {
        row.shown_alone |= row.is_unmatched();
    }

    fn pause(&mut self, pages: &mut Pages<'_, Kept>) {
        self.output.emit_early(pages);
    }
}
