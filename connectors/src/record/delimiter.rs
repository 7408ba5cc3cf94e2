//! Finds the delimiter of rows that have no header and no `delimiter` option.
//!
//! Only a row's shape counts, and never whether its values can be read. A row that two delimiters
//! fit shows neither, and is refused whichever the other rows show.

use super::Schema;
use super::csv::Table;
use super::dialect::Dialect;

/// A table for each delimiter that the rows may have, and how many rows have shown each.
#[derive(Debug, Default)]
pub struct Candidates {
    /// The tables, of which the first is that of commas, or of the declared delimiter.
    tables: Vec<Table>,
    votes: Vec<u32>,
}

impl Candidates {
    pub fn new(schema: &Schema, dialect: Dialect) -> Self {
        let tables = Table::without_header(schema, dialect);
        Self { votes: vec![0; tables.len()], tables }
    }

    /// Leaves only commas, or the declared delimiter.
    pub fn keep_default(&mut self) {
        self.tables.truncate(1);
        self.votes.truncate(1);
    }

    pub fn has_choice(&self) -> bool {
        self.tables.len() > 1
    }

    /// Whether there is a choice, and no row has shown anything of it.
    pub fn is_open(&self) -> bool {
        self.has_choice() && self.votes.iter().all(|&votes| votes == 0)
    }

    /// Counts `row` for the delimiter that alone fits it. It may also be a row of commas with a cell
    /// too many, so it counts for another only if its commas are those of numbers and sentences.
    pub fn observe(&mut self, row: &str) {
        let mut fitting = (0..self.tables.len()).filter(|&at| self.tables[at].fits(row));
        let (Some(only), None) = (fitting.next(), fitting.next()) else { return };
        let is_within_value = |at: usize| match row.as_bytes()[at.saturating_sub(1)..] {
            [_, b',', b' ', ..] => true,
            [before, b',', after, ..] => before.is_ascii_digit() && after.is_ascii_digit(),
            _ => false,
        };
        let may_have_commas = !memchr::memchr_iter(b',', row.as_bytes()).all(is_within_value)
            && self.tables[0].dialect.split(row).is_ok_and(|cells| cells.len() > 1);
        if only == 0 || !may_have_commas {
            self.votes[only] += 1;
        }
    }

    /// The table that most rows have shown, or the default one if none has shown any.
    pub fn leader(&self) -> Result<&Table, String> {
        let most = self.votes.iter().copied().max().unwrap_or_default();
        let mut leaders = self.tables.iter().zip(&self.votes).filter(|(_, votes)| **votes == most);
        match leaders.next() {
            Some((table, _)) if most == 0 || leaders.next().is_none() => Ok(table),
            _ => Err("its rows do not agree on a delimiter: set `delimiter`".into()),
        }
    }
}
