//! The files that a `path` option names, each with a key to remember it by.
//!
//! A key is the path as the option spells it, so it is the same on every node.

use std::path::{Path, PathBuf};
use std::{fs, io};

use glob::{MatchOptions, Pattern};

/// The most files that a pattern may match. Each has a position in every checkpoint.
pub const MAX_FILES: usize = 100_000;

/// Patterns match as they do in a shell.
const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

#[derive(Debug, Clone, Default)]
pub struct Paths {
    /// The folder that a relative path starts from. It is empty for an absolute path.
    folder: PathBuf,
    written: PathBuf,
    pattern: Option<Pattern>,
}

pub fn has_wildcard(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(['*', '?', '[']))
}

impl Paths {
    pub fn new(resources: &Path, path: &Path) -> Self {
        let folder = if path.is_relative() { resources.into() } else { PathBuf::new() };
        let written: PathBuf = path.components().filter(|it| it.as_os_str() != ".").collect();
        // A file may well be called `report [1].csv`.
        let text = written.to_str().filter(|_| has_wildcard(path));
        let text = text.filter(|_| !folder.join(path).exists());
        Self { pattern: text.and_then(|text| Pattern::new(text).ok()), folder, written }
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// The option's own value.
    pub fn written(&self) -> &Path {
        &self.written
    }

    pub fn path(&self, key: impl AsRef<Path>) -> PathBuf {
        self.folder.join(key)
    }

    pub fn includes(&self, key: &str) -> bool {
        match &self.pattern {
            Some(pattern) => pattern.matches_with(key, MATCHING),
            None => self.written == Path::new(key),
        }
    }

    /// The files that a pattern matches now, by name, or the one path whether it exists or not.
    pub fn list(&self) -> Result<Vec<(String, PathBuf)>, String> {
        let keyed = |path: PathBuf| {
            (path.strip_prefix(&self.folder).unwrap_or(&path).to_string_lossy().into_owned(), path)
        };
        let Some(pattern) = &self.pattern else {
            return Ok(vec![keyed(self.folder.join(&self.written))]);
        };
        let whole =
            Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(pattern.as_str());
        // With the rule for leading dots, the walk panics on a name that is not UTF-8.
        let matches = glob::glob(&whole.to_string_lossy()).map_err(|error| error.to_string())?;
        let mut files = Vec::new();
        for found in matches {
            let (key, path) = keyed(found.map_err(|it| unreadable(it.path(), it.error()))?);
            if self.includes(&key) && path.is_file() {
                files.push((key, path));
            }
            if files.len() > MAX_FILES {
                return Err(format!("{pattern} matches more than {MAX_FILES} files"));
            }
        }
        Ok(files)
    }

    /// Lists the files as [`list`](Self::list) does, and fails unless there is one.
    pub fn existing(&self) -> Result<Vec<(String, PathBuf)>, String> {
        let files = self.list()?;
        let (_, first) = (files.first()).ok_or_else(|| {
            format!("no file matches {}", self.folder.join(&self.written).display())
        })?;
        regular(first).map_err(|error| unreadable(first, &error))?;
        Ok(files)
    }
}

/// Whether the `path` of a file spout takes in `file`, by their spelling alone.
pub fn path_matches(path: &Path, file: &Path) -> bool {
    let pattern = Pattern::new(&path.to_string_lossy());
    path == file || pattern.is_ok_and(|pattern| pattern.matches_path_with(file, MATCHING))
}

/// Fails unless `path` is a regular file. A pipe would block the executor, and could not be read
/// again after a restart.
pub fn regular(path: &Path) -> io::Result<()> {
    match fs::metadata(path)? {
        found if found.is_file() => Ok(()),
        found if found.is_dir() => {
            Err(io::Error::other("it is a folder: add `/*` to read its files"))
        }
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
