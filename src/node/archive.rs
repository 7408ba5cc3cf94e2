//! The tar entries of backups and savepoints.

use std::io::{self, Read, Write};

use super::storage::{BlobFolder, Incoming};

/// Adds an entry that only its owner may read once it is unpacked.
pub fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    created_ms: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut entry = tar::Header::new_ustar();
    entry.set_size(size);
    entry.set_mode(0o600);
    entry.set_mtime(created_ms / 1000);
    tar.append_data(&mut entry, name, content)
}

/// Reads up to `limit` bytes of an entry, if it has this name.
pub fn read_whole(entry: tar::Entry<'_, impl Read>, name: &str, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (*entry.path_bytes() == *name.as_bytes()).then_some(())?;
    entry.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Copies an entry to the disk of `folder`, where it is not a blob yet.
pub fn receive(folder: &BlobFolder, content: &mut dyn Read) -> io::Result<Incoming> {
    let mut copy = folder.scratch()?;
    io::copy(content, &mut copy)?;
    Incoming::of(copy)
}
