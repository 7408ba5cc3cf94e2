//! Avro's schemas and its binary encoding, as version 1.12 of its specification has them.
//!
//! A [`Schema`] is parsed once. A [`Plan`] then reads the wanted fields of each datum and passes
//! over the rest, and a [`RecordWriter`] writes tuples. Nothing here does I/O. Container files,
//! the JSON encoding and protocols are left out.

mod convert;
mod decode;
mod defaults;
pub mod derive;
mod encode;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod plan;
mod resolve;
mod schema;
#[cfg(test)]
mod tests;

pub use self::convert::convert;
pub use self::decode::decode;
pub use self::encode::{Fit, RecordWriter, encode};
pub use self::plan::{Plan, Row, Wanted};
pub use self::schema::Schema;

/// The deepest nesting of a value. It is below the depth that a tuple may have.
const MAX_DEPTH: usize = 60;
