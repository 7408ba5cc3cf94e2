//! The `file` spout: records from files, patterns of files, rotating logs and standard input.
//!
//! A file is known by what was read of it. Its name and inode only say where to look first. The
//! `catalog` matches the files of a `listing` with the stored `position`s, `comparison` judges the
//! files that match none, and the `task` reads each `split` on from its position. An edition of a
//! file is one that has replaced it under its name, with most of the same records.

mod admission;
pub mod agreement;
mod catalog;
mod claim;
mod comparison;
mod fingerprint;
mod hashes;
pub mod input;
mod listing;
mod notice;
mod options;
mod partitions;
pub mod paths;
pub mod peers;
pub mod position;
pub mod progress;
pub mod replay;
mod rotation;
mod settings;
mod sharing;
mod split;
mod spout;
mod stdin;
mod succession;
mod task;
mod unacked;
mod v1;

use std::path::Path;

pub use self::options::{FileSpoutOptions, FileStart};
use self::paths::Paths;
pub use self::paths::path_matches;
#[cfg(any(feature = "parquet", feature = "s3"))]
pub use self::task::reject_file;

/// Whether the `path` of a file spout names any file, from `folder`.
pub fn names_a_file(folder: &Path, path: &Path) -> bool {
    Paths::new(folder, path).existing().is_ok()
}
