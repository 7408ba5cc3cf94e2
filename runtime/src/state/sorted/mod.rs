//! State on disk: a log-structured merge tree for each state of each task.
//!
//! A *record* is a key and a value, or a key and a *tombstone*, which says that it was deleted. A
//! *run* holds records in the order of their keys, and never changes. Of a key's records, the one in
//! the newest run counts. Runs are cut into *segments*, which are what checkpoints list and share.
//!
//! The first eight bytes of a key are its *head*. A run uses a segment for a range of heads, so a
//! rescale or a merge that is half done only has to narrow those ranges.

mod filter;
pub(crate) mod format;
mod merge;
mod run;
mod runs;
mod scan;
mod segment;
mod storage;
mod writer;

pub(crate) use run::{Part, Size};
pub(crate) use runs::{Listing, Runs};
pub(crate) use scan::Scan;
pub(crate) use segment::{Location, Segment};
pub(crate) use storage::{Check, FILE_HEADER, SPILL_PREFIX, Sizes, Storage};
pub(crate) use writer::RunWriter;

use crate::Error;

#[cold]
pub(crate) fn malformed() -> Error {
    Error::fatal("its bytes are malformed")
}
