//! Writing files so that they survive a power cut.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::TempPath;

/// Puts a file's content on disk, or the names in a folder.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Renames `draft` to `path`. A power cut leaves the old file or the whole new one, and only the
/// new one once this has returned. `sync` is [`sync`], or a simulator's stand-in for it.
pub fn persist(
    draft: TempPath,
    path: &Path,
    sync: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    sync(&draft)?;
    draft.persist(path)?;
    sync(path.parent().filter(|folder| *folder != "").unwrap_or(Path::new(".")))
}
