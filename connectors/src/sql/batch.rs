//! The rows that wait to be written, and the search for those that the server refuses.

use storm_runtime::{Error, OwnedTuple, Result, Tuple, Value, ValueRef};

use super::statement::Table;
use crate::service::Trouble;

/// Well under the smallest `max_allowed_packet` in common use.
const MAX_BYTES: usize = 1 << 20;
/// PostgreSQL's protocol counts them in 16 bits.
const MAX_PARAMETERS: usize = 30_000;

/// Why a statement failed.
pub enum Failure {
    /// One of its rows is at fault.
    Data(String),
    Service(Trouble),
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        Self::Service(trouble)
    }
}

pub struct Row {
    tuple: OwnedTuple,
    /// Where the tuple has each column's value.
    positions: std::rc::Rc<[usize]>,
    /// Empty if the table has no key.
    key: Box<[u8]>,
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.positions.iter().map(|&at| self.tuple.get(at).unwrap_or(ValueRef::Null))
    }
}

pub struct Batch {
    table: Table,
    max_rows: usize,
    rows: Vec<Row>,
    bytes: usize,
    refused: Vec<(Value, String)>,
    scratch: Vec<u8>,
}

impl Batch {
    pub fn new(table: &Table, max_rows: usize) -> Self {
        Self {
            table: table.clone(),
            max_rows: max_rows.min(MAX_PARAMETERS / table.columns.len().max(1)).max(1),
            rows: Vec::new(),
            bytes: 0,
            refused: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= self.max_rows || self.bytes >= MAX_BYTES
    }

    pub fn add(&mut self, input: &Tuple<'_>, positions: &[usize]) -> Result<()> {
        let mut key = Vec::with_capacity(self.table.key.len());
        for &column in &self.table.key {
            // SQL takes no two nulls for equal, so a replay would add a second row.
            if let ValueRef::Null = input.get(positions[column])? {
                let column = &self.table.columns[column];
                return Err(Error::reject(format_args!("the key column {column:?} would be null")));
            }
            key.push(positions[column]);
        }
        let key = if key.is_empty() {
            [].into()
        } else {
            input.key_bytes(&key, &mut self.scratch)?.into()
        };
        let size = |value| match value {
            ValueRef::String(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            ValueRef::Nested(_) => value.to_string().len(),
            _ => size_of::<Value>(),
        };
        self.bytes += input.values().map(size).sum::<usize>();
        let same = self.rows.last().map(|row| &row.positions).filter(|last| ***last == *positions);
        let positions = same.cloned().unwrap_or_else(|| positions.into());
        self.rows.push(Row { tuple: input.to_owned(), positions, key });
        Ok(())
    }

    /// Has `send` write every row, in order. After trouble, the unwritten rows are left.
    pub fn write(
        &mut self,
        mut send: impl FnMut(&[&Row]) -> Result<(), Failure>,
    ) -> Result<(), Trouble> {
        let mut lengths = vec![self.rows.len()];
        while let Some(length) = lengths.pop().filter(|length| *length > 0) {
            match send(&latest(&self.rows[..length])) {
                Ok(()) => {}
                Err(Failure::Service(trouble)) => return Err(trouble),
                Err(Failure::Data(cause)) if length == 1 => {
                    self.refused.push((self.rows[0].tuple.to_record(), cause));
                }
                Err(Failure::Data(_)) => {
                    lengths.extend([length - length / 2, length / 2]);
                    continue;
                }
            }
            self.rows.drain(..length);
        }
        self.bytes = 0;
        Ok(())
    }

    pub fn take_refused(&mut self) -> impl Iterator<Item = (Value, String)> {
        self.refused.drain(..)
    }
}

/// The last row of each key, since one statement may not touch a row twice.
fn latest(rows: &[Row]) -> Vec<&Row> {
    let mut seen = foldhash::HashSet::default();
    let mut rows: Vec<_> =
        rows.iter().rev().filter(|row| row.key.is_empty() || seen.insert(&row.key)).collect();
    rows.reverse();
    rows
}
