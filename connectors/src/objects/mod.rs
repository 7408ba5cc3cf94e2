//! The `file` spout for objects, which are written whole and never added to: Parquet files, and
//! anything in a bucket.
//!
//! An object is known by its name and its version. It has one or more pieces, which fall to the tasks
//! in turn: the row groups of Parquet, or else the whole text. Each task has a `reader` thread, which
//! lists the `source` and decodes its pieces, so that the `spout` never waits for a store. The
//! `ledger` says how far each piece is acked.

mod ledger;
mod reader;
mod source;
mod spout;
pub mod window;

pub use self::source::probe;
pub use self::spout::ObjectSpout;
