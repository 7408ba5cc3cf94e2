//! A file that is written piece by piece, and synced at its end.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use storm_runtime::{Error, Result};

use super::append::create_folder;

/// The staged file being written, which is made for its first lines.
#[derive(Debug, Default)]
pub(super) struct Draft {
    path: PathBuf,
    file: Option<File>,
    length: u64,
}

impl Draft {
    pub fn new(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn is_begun(&self) -> bool {
        self.file.is_some()
    }

    /// Syncs the file, and returns its path if it has any lines.
    pub fn finish(&mut self) -> Result<Option<PathBuf>> {
        let Some(file) = self.file.take() else { return Ok(None) };
        // A second sync would report success for pages that the first has given up.
        let synced = file.sync_all().and_then(|()| sync_folder_of(&self.path));
        let found = synced.and_then(|()| fs::metadata(&self.path));
        found.map_err(|error| Error::fatal(cannot("keep", &self.path, error)))?;
        Ok(Some(self.path.clone()))
    }

    /// Removes the file. If that fails, the next attempt removes it.
    pub fn discard(&mut self) {
        if self.file.take().is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Writes and clears `lines`. After an error, it may be called again.
    pub fn write(&mut self, lines: &mut Vec<u8>) -> Result<()> {
        let written = match &self.file {
            _ if lines.is_empty() => return Ok(()),
            Some(file) => file.write_all_at(lines, self.length),
            None => create_folder(self.path.parent().unwrap_or(&self.path))
                .and_then(|()| self.file.insert(File::create(&self.path)?).write_all_at(lines, 0)),
        };
        written.map_err(|error| Error::outage(cannot("write to", &self.path, error)))?;
        self.length += lines.len() as u64;
        lines.clear();
        Ok(())
    }
}

pub(super) fn cannot(action: &str, path: &Path, error: io::Error) -> String {
    format!("cannot {action} {}: {error}", path.display())
}

pub(super) fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
