//! What a scan has found that the user must hear of.

use std::path::Path;

use crate::record::reader::Mark;

pub enum Notice {
    /// Records of this file are missing, or have been read twice.
    Inexact { file: String, cause: String },
    /// A file cannot be read for now.
    Unreadable(String),
}

impl Notice {
    /// For a file that was replaced by a new edition while several tasks had read parts of it.
    pub fn scattered(path: &Path, mark: Mark) -> Self {
        let file = path.display().to_string();
        let cause = format!(
            "{file} has been replaced before it was read to its end: some records after its line {} \
             may count twice",
            mark.line
        );
        Self::Inexact { file, cause }
    }

    pub fn gone(path: &Path, mark: Mark) -> Self {
        let file = path.display().to_string();
        let cause = format!(
            "the file that was {file} is gone: anything after its line {} was not read",
            mark.line
        );
        Self::Inexact { file, cause }
    }
}
