//! Tells whether two bundles ship the same files.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use storm_scheduler::BlobId;

use super::unpack::checked_path;
use super::{MANIFEST_FILE, RESOURCES_DIR};
use crate::node::storage::hash_of;

#[derive(Debug, PartialEq, Eq)]
pub enum Content {
    Folder,
    File { sha256: BlobId, is_executable: bool },
}

/// Describes all but the manifest of a bundle that has been inspected. The order of its entries,
/// their compression and the permission bits that a umask decides make no difference.
pub fn digest_of_files(bundle: &Path) -> anyhow::Result<BTreeMap<PathBuf, Content>> {
    let mut contents = BTreeMap::new();
    for entry in tar::Archive::new(GzDecoder::new(File::open(bundle)?)).entries()? {
        let entry = entry?;
        let path = checked_path(&entry.path()?)?;
        // Every topology gets a resources folder, whether or not its bundle has one.
        if path == Path::new(MANIFEST_FILE) || path == Path::new(RESOURCES_DIR) {
            continue;
        }
        let is_executable = entry.header().mode()? & 0o100 != 0;
        let content = match entry.header().entry_type().is_dir() {
            true => Content::Folder,
            false => Content::File { sha256: hash_of(entry)?, is_executable },
        };
        contents.insert(path, content);
    }
    Ok(contents)
}
