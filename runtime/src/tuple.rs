//! Tuples as bolts see them: borrowed from a batch, or copied to be kept.

use std::fmt;
use std::sync::Arc;

use storm_topology::layout::TaskId;

use crate::engine::plan::{PARTIALS, Stream};
use crate::engine::transport::batch::{Batch, Slot};
use crate::position::{Position, PositionRef};
use crate::value::{key, lend_all};
use crate::{Error, FromValue, Result, ToValue, Value, ValueRef, Values};

/// One input of a bolt, borrowed for the length of `execute`. Emitting it passes its values on.
///
/// ```
/// # use storm_runtime::*;
/// # fn execute(input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
/// let page: &str = input.get("page")?;
/// let status: u16 = input.get(1)?;
/// if status >= 500 && !page.starts_with("/health") {
///     out.emit(input);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) slots: &'a [Slot],
    pub(crate) stream: &'a Arc<Stream>,
    pub(crate) source_task: TaskId,
    /// The tuple's number in the batch.
    pub(crate) index: u32,
}

/// A copy of a tuple. It equals any [`Values`] with the same values, such as `("word", 2)`.
#[derive(Clone)]
pub struct OwnedTuple {
    pub(crate) values: Vec<Value>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) source_task: TaskId,
    pub(crate) position: Position,
}

impl OwnedTuple {
    /// The bytes that the tuple takes in a batch.
    pub(crate) fn size(&self) -> usize {
        self.values
            .lend(|values| crate::engine::transport::batch::check_size(values, &[]))
            .unwrap_or_default()
            + self.position.as_ref().part.len()
    }
}

/// A way to name one of a tuple's values: its position, or its field's name. A position is faster.
pub trait Field: sealed::Position {}

impl Field for usize {}
impl<T: AsRef<str> + fmt::Debug + ?Sized> Field for &T {}

mod sealed {
    pub trait Position: std::fmt::Debug {
        fn position(&self, fields: &[String]) -> Option<usize>;
    }
}

impl sealed::Position for usize {
    #[inline]
    fn position(&self, _fields: &[String]) -> Option<usize> {
        Some(*self)
    }
}

impl<T: AsRef<str> + fmt::Debug + ?Sized> sealed::Position for &T {
    #[inline]
    fn position(&self, fields: &[String]) -> Option<usize> {
        fields.iter().position(|field| field == self.as_ref())
    }
}

impl<'a> Tuple<'a> {
    /// Reads one value. A missing field or a value of another type rejects the record.
    #[inline(always)]
    pub fn get<T: FromValue<'a>>(&self, field: impl Field) -> Result<T> {
        let slot = field.position(&self.stream.fields).and_then(|at| self.slots.get(at));
        match slot.and_then(|slot| T::from_value(self.batch.value(slot))) {
            Some(read) => Ok(read),
            // Read again, so that the common case keeps no copy for the error's sake.
            None => read(slot.map(|slot| self.batch.value(slot)), &field, self.stream),
        }
    }

    /// The tuple's values, in the order of its fields.
    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = ValueRef<'a>> + use<'a> {
        let batch = self.batch;
        self.slots.iter().map(|slot| batch.value(slot))
    }

    /// Bytes that are equal exactly when a fields grouping takes the values at `positions` for
    /// the same key. `buffer` is scratch space, to be reused from call to call.
    #[inline]
    pub fn key_bytes<'b>(
        &'b self,
        positions: &[usize],
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8]> {
        if let Some(missing) = positions.iter().find(|&&at| at >= self.slots.len()) {
            return Err(unreadable(None, missing, self.stream, ""));
        }
        Ok(key::identity(positions.iter().map(|&at| self.batch.value(&self.slots[at])), buffer))
    }

    /// Copies it, to be kept past `execute`.
    pub fn to_owned(&self) -> OwnedTuple {
        OwnedTuple {
            values: self.to_values(),
            stream: self.stream.clone(),
            source_task: self.source_task,
            position: self.position().into(),
        }
    }

    /// A partial result stands for many records, and so has no position.
    #[inline]
    pub(crate) fn position(&self) -> PositionRef<'a> {
        match self.stream.id {
            PARTIALS => PositionRef::default(),
            _ => self.batch.position(self.index),
        }
    }
}

impl OwnedTuple {
    /// Reads one value. A missing field or a value of another type rejects the record.
    pub fn get<'a, T: FromValue<'a>>(&'a self, field: impl Field) -> Result<T> {
        let value = field.position(&self.stream.fields).and_then(|at| self.values.get(at));
        read(value.map(Value::to_value_ref), &field, &self.stream)
    }

    /// The tuple's values, in the order of its fields.
    pub fn values(&self) -> impl ExactSizeIterator<Item = ValueRef<'_>> {
        self.values.iter().map(Value::to_value_ref)
    }
}

macro_rules! common {
    ($type:ty) => {
        impl $type {
            /// The names of the tuple's fields.
            #[inline]
            pub fn fields(&self) -> &[String] {
                &self.stream.fields
            }

            /// The stream that the tuple was emitted on.
            pub fn stream(&self) -> &str {
                &self.stream.name
            }

            /// The component that emitted the tuple.
            pub fn source_component(&self) -> &str {
                &self.stream.component
            }

            /// The task that emitted the tuple.
            pub fn source_task(&self) -> TaskId {
                self.source_task
            }

            /// A map from each field to its value. [`Value::to_serde`] turns that into a struct.
            pub fn to_record(&self) -> Value {
                record(self.fields(), self.to_values())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&Value::List(self.to_values()), f)
            }
        }
    };
}
common!(Tuple<'_>);
common!(OwnedTuple);

impl Values for Tuple<'_> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        lend_all(self.values(), read)
    }

    #[inline(always)]
    fn as_input(&self) -> Option<&Tuple<'_>> {
        Some(self)
    }
}

impl Values for OwnedTuple {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        lend_all(self.values(), read)
    }
}

impl<V: Values> PartialEq<V> for OwnedTuple {
    fn eq(&self, other: &V) -> bool {
        self.values == other.to_values()
    }
}

/// The value at a position. It is less code than [`Tuple::get`], which also words errors.
#[inline(always)]
pub fn value_at<'a>(tuple: &Tuple<'a>, at: usize) -> Option<ValueRef<'a>> {
    Some(tuple.batch.value(tuple.slots.get(at)?))
}

pub(crate) fn record(fields: &[String], values: Vec<Value>) -> Value {
    Value::Map(fields.iter().cloned().zip(values).collect())
}

fn read<'a, T: FromValue<'a>>(
    value: Option<ValueRef<'a>>,
    field: &dyn Field,
    stream: &Stream,
) -> Result<T> {
    match value.and_then(T::from_value) {
        Some(read) => Ok(read),
        None => Err(unreadable(value, field, stream, std::any::type_name::<T>())),
    }
}

#[cold]
fn unreadable(
    value: Option<ValueRef<'_>>,
    field: &dyn Field,
    stream: &Stream,
    wanted: &str,
) -> Error {
    let name = field.position(&stream.fields).and_then(|at| stream.fields.get(at));
    Error::reject(match (name, value) {
        (Some(name), Some(value)) => {
            format!("field {name:?} holds {}, which cannot be read as {wanted}", value.type_name())
        }
        _ => format!("{stream} has no field {field:?}: its fields are {:?}", stream.fields),
    })
}
