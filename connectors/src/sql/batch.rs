//! The rows that wait to be written, and the search for those that the server refuses.
//!
//! Where an error does not say whether the row or the server is at fault, other rows decide. A row
//! is rejected only if the server takes another one between two refusals of it.

use std::rc::Rc;

use storm_runtime::{Error, OwnedTuple, Result, Tuple, Value, ValueRef};

use super::keys::write_key;
use super::statement::Table;
use crate::service::ServiceError;

/// Well under the smallest `max_allowed_packet` in common use.
const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// PostgreSQL's protocol counts them in 16 bits.
const MAX_PARAMETERS: usize = 30_000;
/// How much may gather behind a row that is in doubt.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// Why a statement failed.
pub enum Failure {
    /// One of its rows is at fault.
    Record(String),
    /// The server says this both of a bad row and of every row, as a trigger or a policy may.
    Doubt(ServiceError),
    Service(ServiceError),
}

impl Failure {
    /// What it means where no row was sent.
    pub fn into_service_error(self) -> ServiceError {
        match self {
            Self::Record(cause) => ServiceError::refused(cause),
            Self::Doubt(service_error) | Self::Service(service_error) => service_error,
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(service_error: ServiceError) -> Self {
        Self::Service(service_error)
    }
}

/// How a statement's transaction ends if the statement succeeds. A statement does not commit by
/// itself, or one that was given up on could land after a newer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
}

/// The table on its server.
pub trait Target {
    fn send(&mut self, rows: &[&Row], ending: Ending) -> Result<(), Failure>;

    /// Whether a new row meets a trigger that a row which is there already does not reach.
    fn has_after_insert_trigger(&mut self) -> Result<bool, Failure>;
}

#[derive(Clone)]
pub struct Row {
    tuple: OwnedTuple,
    /// Where the tuple has each column's value.
    positions: Rc<[usize]>,
    /// Empty if the table has no key.
    key: Box<[u8]>,
    bytes: usize,
}

impl Row {
    pub fn cell(&self, column: usize) -> ValueRef<'_> {
        self.tuple.get(self.positions[column]).unwrap_or(ValueRef::Null)
    }

    pub fn cells(&self) -> impl Iterator<Item = ValueRef<'_>> {
        (0..self.positions.len()).map(|column| self.cell(column))
    }
}

#[derive(Default)]
pub struct Batch {
    table: Table,
    max_rows: usize,
    rows: Vec<Row>,
    bytes: usize,
    refused: Vec<(OwnedTuple, String)>,
    last_committed: Option<Row>,
    /// Whether rows have been committed whose inputs are not acked yet.
    has_unacked_commits: bool,
    scratch: Vec<u8>,
}

impl Batch {
    pub fn new(table: &Table, max_rows: usize) -> Self {
        let max_rows = max_rows.min(MAX_PARAMETERS / table.columns.len().max(1)).max(1);
        Self { table: table.clone(), max_rows, ..Self::default() }
    }

    pub fn fills_a_statement(&self) -> bool {
        self.rows.len() >= self.max_rows || self.bytes >= MAX_STATEMENT_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_WAITING_BYTES
    }

    /// Whether some row would be inserted twice if the unacked inputs were sent again.
    pub fn replay_would_double(&self) -> bool {
        self.table.key.is_empty() && self.has_unacked_commits
    }

    pub fn add(&mut self, input: &Tuple<'_>, positions: &[usize]) -> Result<()> {
        self.scratch.clear();
        for &column in &self.table.key {
            let value = input.get(positions[column])?;
            // SQL takes no two nulls for equal, so a replay would add a second row.
            if let ValueRef::Null = value {
                let column = &self.table.columns[column];
                return Err(Error::reject(format_args!("the key column {column:?} would be null")));
            }
            write_key(value, &mut self.scratch);
            self.scratch.extend(self.scratch.len().to_le_bytes());
        }
        let size = |value| match value {
            ValueRef::String(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            ValueRef::Nested(_) => value.to_string().len(),
            _ => size_of::<Value>(),
        };
        let bytes = input.values().map(size).sum();
        let same = self.rows.last().map(|row| &row.positions).filter(|last| ***last == *positions);
        let positions = same.cloned().unwrap_or_else(|| positions.into());
        let key = self.scratch[..].into();
        self.rows.push(Row { tuple: input.to_owned(), positions, key, bytes });
        self.bytes += bytes;
        Ok(())
    }

    /// Writes or refuses every row, in order. After a failure, which is never a
    /// [`Failure::Record`], the unwritten rows are left.
    pub fn write(&mut self, target: &mut impl Target) -> Result<(), Failure> {
        while !self.rows.is_empty() {
            let mut bytes = 0;
            let has_room = |row: &&Row| {
                bytes += row.bytes;
                bytes - row.bytes < MAX_STATEMENT_BYTES
            };
            let length = self.rows.iter().take(self.max_rows).take_while(has_room).count();
            self.write_first(length, target)?;
        }
        Ok(())
    }

    /// Halves what the server refuses until the rows at fault stand alone.
    fn write_first(&mut self, length: usize, target: &mut impl Target) -> Result<(), Failure> {
        let mut lengths = vec![length];
        let mut has_committed = false;
        while let Some(length) = lengths.pop() {
            let mut outcome = target.send(&latest(&self.rows[..length]), Ending::Commit);
            if length == 1
                && matches!(outcome, Err(Failure::Doubt(_)))
                && self.takes_another_row(target, has_committed)?
            {
                // The server may have been mended meanwhile.
                outcome = match target.send(&[&self.rows[0]], Ending::Commit) {
                    Err(Failure::Doubt(service_error)) => Err(Failure::Record(service_error.cause)),
                    other => other,
                };
            }
            match outcome {
                Ok(()) => {
                    has_committed = true;
                    self.has_unacked_commits = true;
                    self.last_committed = Some(self.rows[length - 1].clone());
                }
                Err(Failure::Record(_) | Failure::Doubt(_)) if length > 1 => {
                    lengths.extend([length - length / 2, length / 2]);
                    continue;
                }
                Err(Failure::Record(cause)) => {
                    self.refused.push((self.rows[0].tuple.clone(), cause));
                }
                Err(failure) => return Err(failure),
            }
            self.bytes -= self.rows.drain(..length).map(|row| row.bytes).sum::<usize>();
        }
        Ok(())
    }

    /// Tries rows other than the first, and rolls each back, so that a key's rows keep their order.
    /// `has_committed` says that rows were committed since a statement with the first one failed.
    fn takes_another_row(
        &self,
        target: &mut impl Target,
        has_committed: bool,
    ) -> Result<bool, Failure> {
        if let Some(committed) = &self.last_committed {
            let takes_it = match target.has_after_insert_trigger()? {
                true => has_committed,
                false => match target.send(&[committed], Ending::Rollback) {
                    // A unique index refuses the repeat, but only after every other check.
                    Ok(()) | Err(Failure::Record(_)) => true,
                    Err(Failure::Doubt(_)) => false,
                    Err(failure) => return Err(failure),
                },
            };
            if takes_it {
                return Ok(true);
            }
        }
        // The rows are tried from the end, since bad rows tend to come together.
        for later in self.rows[1..].iter().rev() {
            match target.send(&[later], Ending::Rollback) {
                Ok(()) => return Ok(true),
                Err(Failure::Record(_) | Failure::Doubt(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(false)
    }

    /// Forgets the inputs, which are about to be acked or failed, and gives the refused ones.
    pub fn settle(&mut self) -> Vec<(OwnedTuple, String)> {
        self.rows.clear();
        self.bytes = 0;
        self.has_unacked_commits = false;
        std::mem::take(&mut self.refused)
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
