//! A tuple's values by name, whether it has arrived in a batch or is still being emitted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use storm_topology::spec::find_field;

use crate::value::path::read_inside;
use crate::{Error, Field, FromValue, Result, Timestamp, Tuple, ValueRef};

/// A tuple's fields and values, as a [`CustomGrouping`](crate::CustomGrouping), a
/// [`Combine`](crate::Combine) and an [`Aggregate`](crate::window::Aggregate) are given them.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    fields: &'a [String],
    values: Cells<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Cells<'a> {
    Lent(&'a [ValueRef<'a>]),
    /// Only the values that are asked for are read.
    Input(&'a Tuple<'a>),
}

impl<'a> Row<'a> {
    /// A row with one value for each field.
    #[inline]
    pub fn new(fields: &'a [String], values: &'a [ValueRef<'a>]) -> Self {
        Self { fields, values: Cells::Lent(values) }
    }

    #[inline]
    pub(crate) fn of(input: &'a Tuple<'a>) -> Self {
        Self { fields: input.fields(), values: Cells::Input(input) }
    }

    /// The names of the row's fields.
    #[inline]
    pub fn fields(self) -> &'a [String] {
        self.fields
    }

    /// The row's values, in the order of its fields.
    #[inline]
    pub fn values(self) -> impl ExactSizeIterator<Item = ValueRef<'a>> {
        (0..self.fields.len()).map(move |at| self.value(at).unwrap_or(ValueRef::Null))
    }

    #[inline(always)]
    fn value(self, at: usize) -> Option<ValueRef<'a>> {
        match self.values {
            Cells::Lent(values) => values.get(at).copied(),
            Cells::Input(input) => input.slots.get(at).map(|slot| input.batch.value(slot)),
        }
    }

    /// A number from 1 on that tells an input's stream from the others of its topology.
    #[inline]
    fn stream(self) -> Option<u64> {
        match self.values {
            Cells::Lent(_) => None,
            Cells::Input(input) => Some(u64::from(input.stream.id) + 1),
        }
    }

    /// Reads one value. A missing field or a value of another type rejects the record.
    #[inline]
    pub fn get<T: FromValue<'a>>(self, field: impl Field) -> Result<T> {
        let Some(value) = field.position(self.fields).and_then(|at| self.value(at)) else {
            let fields = self.fields;
            return Err(Error::reject(format_args!("there is no field {field:?} in {fields:?}")));
        };
        T::from_value(value).ok_or_else(|| {
            let wanted = std::any::type_name::<T>();
            Error::reject(format_args!("field {field:?} cannot be read as {wanted}"))
        })
    }

    /// Reads a field as [`Timestamp::from_event`] does, or rejects the record.
    #[inline]
    pub fn time(self, field: &str) -> Result<Timestamp> {
        Timestamp::from_event(self.get(field)?).ok_or_else(|| no_time(field))
    }
}

/// A field or a path that one bolt reads from many rows. It remembers where the last row had the field,
/// so that rows with the same fields need no search.
#[derive(Debug)]
pub struct Column {
    name: String,
    /// The position in the lower half, and in the upper the [number](Row::stream) of the stream that is
    /// known to have the field there.
    found: AtomicU64,
}

impl Column {
    /// Takes the name of a field, or a path.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), found: AtomicU64::new(0) }
    }

    /// The name or the path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads it, or rejects the record.
    #[inline(always)]
    pub fn read<'a>(&self, row: Row<'a>) -> Result<ValueRef<'a>> {
        let found = self.found.load(Relaxed);
        let at = found as u32 as usize;
        let is_there = match row.stream() {
            Some(stream) if stream == found >> 32 => true,
            // The first input is searched, so that its stream becomes known.
            Some(_) if found >> 32 == 0 => false,
            _ => row.fields.get(at) == Some(&self.name),
        };
        if is_there && let Some(value) = row.value(at) {
            return Ok(value);
        }
        self.search(row)
    }

    fn search<'a>(&self, row: Row<'a>) -> Result<ValueRef<'a>> {
        match find_field(row.fields, &self.name) {
            Some((at, Some(rest))) => read_inside(row.get(at)?, &self.name, rest),
            Some((at, None)) => {
                self.found.store(row.stream().unwrap_or(0) << 32 | at as u64, Relaxed);
                row.get(at)
            }
            None => row.get(&self.name),
        }
    }

    /// Reads it as [`Row::time`] does.
    #[inline]
    pub fn time(&self, row: Row<'_>) -> Result<Timestamp> {
        Timestamp::from_event(self.read(row)?).ok_or_else(|| no_time(&self.name))
    }
}

impl Clone for Column {
    fn clone(&self) -> Self {
        Self::new(&self.name)
    }
}

/// An input as a row.
#[inline]
pub fn row_of<'a>(input: &'a Tuple<'a>) -> Row<'a> {
    Row::of(input)
}

#[cold]
fn no_time(field: &str) -> Error {
    Error::reject(format_args!(
        "field {field:?} is no time: it must be a timestamp, RFC 3339 text with an offset, or a \
         count since 1970 that cannot be taken for a date. To read another form, give the field \
         the type `timestamp` in `types`, with a `notation`"
    ))
}
