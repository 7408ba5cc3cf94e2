//! The passes over a side's rows that give output.

use storm_runtime::internal::spill::Pages;
use storm_runtime::{Collector, Emit, Value};

use super::sides::{Kept, Visitor};

/// Rows that wait to be emitted. They are unanchored, since checkpoints cover them and a replay could
/// not.
#[derive(Default)]
pub struct Output(Vec<Vec<Value>>);

impl Output {
    /// Adds a left tuple that has no partner, with a null for each of the right's `missing` values.
    pub fn push_alone(&mut self, mut values: Vec<Value>, missing: usize) {
        values.resize(values.len() + missing, Value::Null);
        self.0.push(values);
    }

    pub fn emit(&mut self, out: &mut Collector) {
        self.0.drain(..).for_each(|row| _ = out.emit_with(Emit::default().unanchored(), row));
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
    pub values: &'a [Value],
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
        let both = [self.values, &row.values];
        self.output.0.push([both[self.side], both[1 - self.side]].concat());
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
    /// How many values a partner would have added.
    pub missing: usize,
    pub output: &'a mut Output,
}

impl Visitor for ShowAlone<'_> {
    fn see(&mut self, row: &Kept) -> bool {
        if row.is_unmatched() {
            self.output.push_alone(row.values.clone(), self.missing);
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
