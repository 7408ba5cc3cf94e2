//! The `file` spout: records from files, patterns of files, rotating logs and standard input.

mod input;
mod options;
mod paths;
pub mod progress;
mod rotation;
mod split;
mod spout;
mod stdin;
mod task;
mod unacked;

use std::path::Path;

pub use self::options::{FileSpoutOptions, FileStart};
use self::paths::Paths;

/// Whether the `path` of a file spout names any file, from `folder`.
pub fn names_a_file(folder: &Path, path: &Path) -> bool {
    Paths::new(folder, path).existing().is_ok()
}
