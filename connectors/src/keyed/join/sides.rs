//! The tuples that a join holds for one key.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use storm_runtime::internal::spill::{
    Head, Item, LIGHT_ITEM_BYTES, Paged, PagedState, Pages, since,
};
use storm_runtime::{Result, State, Timestamp, ToValue, Value, ValueRef};

use crate::fields::map;
use crate::keyed::values::weigh;

pub const WAITING: PagedState<Sides> =
    PagedState::new(State::new("waiting").merge(Sides::unite), "__waiting.pages");

/// How many rows of each side an operator is shown.
const DESCRIBED_ROWS: usize = 100;

/// A key's tuples from the left input and from the right.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sides(pub [Side; 2]);

impl Head for Sides {
    type Item = Kept;

    fn is_paged(&self) -> bool {
        self.0.iter().any(|side| side.rows.is_paged())
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

impl Sides {
    /// Takes over the rows of a key that has become one with this. Both are of release 0.1.0, and so
    /// have no pages.
    pub fn unite(&mut self, others: Self) {
        for (side, other) in self.0.iter_mut().zip(others.0) {
            let mut rows = Vec::from_iter(std::mem::take(&mut side.rows).into_items());
            for mut row in other.rows.into_items() {
                row.rearrange(&other.names, &side.names);
                rows.push(row);
            }
            side.rows = rows.into();
        }
    }
}

/// One key's tuples from one input, in the order of their times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    /// Hashes of the names of the values, which an update may change.
    names: Vec<u32>,
    pub rows: Paged<Kept>,
    /// The latest time of the tuples that it has let go, for as long as a straggler may miss them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    pub at: i64,
    /// Whether it has had a partner, or may have missed one.
    pub paired: bool,
    /// Whether it was emitted with no partner when the input ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shown_alone: bool,
    pub values: Vec<Value>,
}

impl Item for Kept {
    fn position(&self) -> i64 {
        self.at
    }
}

impl Kept {
    /// A tuple that has had no partner yet.
    pub fn new(at: i64, values: Vec<Value>) -> Self {
        Self { at, paired: false, shown_alone: false, values }
    }

    #[inline]
    pub fn borrowed(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.values.iter().map(Value::to_value_ref)
    }

    /// Whether a left join has yet to emit it.
    pub fn is_unmatched(&self) -> bool {
        !self.paired && !self.shown_alone
    }

    pub fn weight(&self) -> usize {
        self.values.iter().map(weigh).sum()
    }

    /// Gives it the fields `new` in place of `old`, with nulls for those that it lacks.
    fn rearrange(&mut self, old: &[u32], new: &[u32]) {
        let value = |name| self.values.get(old.iter().position(|it| it == name)?);
        self.values = new.iter().map(|name| value(name).cloned().unwrap_or_default()).collect();
    }
}

/// A pass over some of a side's rows.
pub trait Visitor {
    /// Sees a row, and says whether it is to be marked.
    fn see(&mut self, row: &Kept) -> bool;

    /// Is called for each row that was to be marked, and for the others of its page.
    fn mark(&self, row: &mut Kept);

    /// Is called after each page, so that what the visitor gathers need not pile up.
    fn pause(&mut self, _: &mut Pages<'_, Kept>) {}
}

struct Rearrange<'a> {
    old: &'a [u32],
    new: &'a [u32],
}

impl Visitor for Rearrange<'_> {
    fn see(&mut self, _: &Kept) -> bool {
        true
    }

    fn mark(&self, row: &mut Kept) {
        row.rearrange(self.old, self.new);
    }
}

impl Side {
    /// Its oldest rows for a person to read, and whether there are more. `names` are the hashes of
    /// `fields`.
    pub fn describe(
        &self,
        names: &[u32],
        fields: &[String],
        pages: &mut Pages<'_, Kept>,
    ) -> Result<(Vec<Value>, bool)> {
        let mut rows = Vec::new();
        let beyond = self.rows.find_map(i64::MIN, pages, |row| {
            if rows.len() == DESCRIBED_ROWS {
                return Some(());
            }
            let mut row = row.clone();
            row.rearrange(&self.names, names);
            rows.push(map([
                ("time", Timestamp::from_unix_micros(row.at).map(Value::from).unwrap_or_default()),
                ("paired", row.paired.into()),
                ("row", Value::Map(fields.iter().cloned().zip(row.values).collect())),
            ]));
            None
        })?;
        Ok((rows, beyond.is_some()))
    }

    /// Whether its rows have these fields.
    #[inline]
    pub fn has_fields(&self, names: &[u32]) -> bool {
        self.names == names
    }

    /// Gives its rows these fields, with nulls for those that they lack.
    #[inline]
    pub fn align(&mut self, names: &[u32], pages: &mut Pages<'_, Kept>) -> Result<()> {
        if self.has_fields(names) {
            return Ok(());
        }
        let old = std::mem::replace(&mut self.names, names.into());
        self.visit(i64::MIN..=i64::MAX, pages, &mut Rearrange { old: &old, new: names })
    }

    /// Passes over the rows with these times. A page with none to mark is not written again.
    pub fn visit(
        &mut self,
        times: RangeInclusive<i64>,
        pages: &mut Pages<'_, Kept>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let mut next = Some(self.rows.first_block(*times.start(), pages)?);
        while let Some(block) = next {
            let (places, needs_marks, has_ended) = self.rows.read(&block, pages, |rows| {
                let mut end = since(rows, *times.start());
                let start = end;
                let mut needs_marks = false;
                while let Some(row) = rows.get(end).filter(|row| times.contains(&row.at)) {
                    needs_marks |= visitor.see(row);
                    end += 1;
                }
                (start..end, needs_marks, end < rows.len())
            })?;
            if needs_marks {
                let mark =
                    |rows: &mut [Kept]| rows[places].iter_mut().for_each(|it| visitor.mark(it));
                self.rows.edit(&block, pages, mark)?;
            }
            visitor.pause(pages);
            next = if has_ended { None } else { self.rows.next_block(block, pages)? };
        }
        Ok(())
    }

    /// Whether its rows must be balanced now that one of this weight has been added.
    pub fn needs_balance(&self, weight: usize) -> bool {
        self.rows.is_long() || (weight > LIGHT_ITEM_BYTES && self.rows.may_be_heavy(Kept::weight))
    }

    /// The time of the first row from `from` on that a left join has yet to emit.
    pub fn next_unmatched(&self, from: i64, pages: &mut Pages<'_, Kept>) -> Result<Option<i64>> {
        self.rows.find_map(from, pages, |row| row.is_unmatched().then_some(row.at))
    }
}
