//! Where a `path` of the file spout or sink leads: to this machine, or into a bucket.

use std::path::{Path, PathBuf};

use crate::kind::OptionError;
use crate::local_path;

const SCHEME: &str = "s3://";

/// The bucket and the key of an `s3://` path.
pub fn in_bucket(path: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = path.split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then(|| rest.split_once('/').unwrap_or((rest, "")))
}

pub fn is_in_bucket(path: &Path) -> bool {
    path.to_str().and_then(in_bucket).is_some()
}

/// A form in which the paths of spouts and sinks can be compared. An object is like an absolute
/// path, since it is the same from every node.
pub fn comparable(path: &Path) -> PathBuf {
    if is_in_bucket(path) { Path::new("/").join(path) } else { path.into() }
}

/// Checks the option `path`.
pub fn check(path: &Path) -> Result<(), OptionError> {
    let Some((bucket, key)) = path.to_str().and_then(in_bucket) else {
        return local_path::check(path);
    };
    let wrong = |cause| Err(OptionError::at("path", cause, "write it as `s3://BUCKET/FOLDER/...`"));
    if !cfg!(feature = "s3") {
        return Err(not_built("path", "s3"));
    }
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    if bucket.is_empty() || !(bucket.chars().all(is_plain) || bucket.contains("${secret:")) {
        return wrong("it names no bucket; an endpoint and keys belong in the option `s3`");
    }
    let key = key.strip_suffix('/').unwrap_or(key);
    if !key.is_empty() && key.split('/').any(|name| matches!(name, "" | "." | "..")) {
        return wrong("the name of an object cannot hold `//`, `.` or `..` as a folder");
    }
    local_path::check(&Path::new("/").join(key))
}

/// The error for an option that needs a feature which this build lacks.
pub fn not_built(option: &str, feature: &str) -> OptionError {
    let cause = format!("this program is built without the feature `{feature}`");
    OptionError::at(option, cause, "turn that feature of `storm-connectors` on, and build again")
}
