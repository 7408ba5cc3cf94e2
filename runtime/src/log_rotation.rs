//! Rotation of a worker's log, by the worker while it runs and by its supervisor otherwise.

use std::path::{Path, PathBuf};
use std::{fs, io};

use storm_topology::protocol::ROTATED_LOGS_KEPT;

/// The path of a log after this many rotations.
pub fn aged(path: &Path, age: u32) -> PathBuf {
    if age == 0 { path.into() } else { path.with_added_extension(age.to_string()) }
}

/// Moves each of a log's files one number up, and the oldest out.
pub fn rotate(path: &Path) -> io::Result<()> {
    let mut ages = (0..ROTATED_LOGS_KEPT).rev().filter(|age| aged(path, *age).exists());
    ages.try_for_each(|age| fs::rename(aged(path, age), aged(path, age + 1)))
}
