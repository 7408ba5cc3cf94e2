//! The file `format`, which says that a folder is a node's, and which release can read it.
//!
//! A release raises the number before it writes anything that an earlier one would misread. So
//! this file alone decides, and a refusal has changed nothing in the folder.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use storm_runtime::internal::durable;

use super::{LOCK_FILE, MANAGED};

pub const FILE: &str = "format";
const WORDS: &str = "storm-node data folder, format ";
const FORMAT: u32 = 1;

/// Apache Storm's local folder has the same default name as a node's, and some of the same folders.
const OF_APACHE_STORM: [&str; 2] = ["nimbus", "supervisor"];

/// Whether the folder is a node's already. Refuses one that this release may not write in.
pub fn check(folder: &Path) -> io::Result<bool> {
    let mut names = OF_APACHE_STORM.iter().chain(&MANAGED).chain(&[LOCK_FILE]);
    // This comes before the stamp is read, since another node may be making both.
    let taken = names.find(|it| has_content(&folder.join(it)));
    let is_sealed = folder.join("raft.seal").exists();
    judge(read(folder)?.as_deref(), taken.copied(), is_sealed).map_err(io::Error::other)
}

/// Whether the folder is a node's, of any release.
pub fn is_data_folder(folder: &Path) -> bool {
    read(folder).is_ok_and(|stamp| stamp.is_some_and(|it| it.starts_with(WORDS.as_bytes())))
}

fn read(folder: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut stamp = Vec::new();
    match File::open(folder.join(FILE)) {
        Ok(file) => file.take(100).read_to_end(&mut stamp).map(|_| Some(stamp)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn has_content(path: &Path) -> bool {
    fs::read_dir(path).map_or_else(|_| path.is_file(), |mut entries| entries.next().is_some())
}

fn judge(stamp: Option<&[u8]>, taken: Option<&str>, is_sealed: bool) -> Result<bool, String> {
    let number = |stamp| str::from_utf8(stamp).ok()?.strip_prefix(WORDS)?.trim_end().parse().ok();
    let foreign = |name| {
        let whose = if OF_APACHE_STORM.contains(&name) { "Apache Storm" } else { "something else" };
        format!(
            "its `{name}` is not a node's, so it may belong to {whose}. Nothing was changed: give \
             the node an empty folder with --data-dir"
        )
    };
    match (stamp.map(number), taken) {
        (Some(Some(FORMAT)), _) => Ok(true),
        (Some(Some(other)), _) => Err(format!(
            "it has format {other}, and this release reads format {FORMAT}. Nothing was changed: \
             use the release that wrote it, or a later one"
        )),
        _ if is_sealed => Err(format!(
            "its file `{FILE}` is damaged or missing. Nothing was changed: unless a later release \
             has used the folder, write the line \"{WORDS}{FORMAT}\" in that file"
        )),
        (Some(None), _) => Err(foreign(FILE)),
        (None, Some(name)) => Err(foreign(name)),
        (None, None) => Ok(false),
    }
}

pub fn write(folder: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{WORDS}{FORMAT}")?;
    durable::persist(file.into_temp_path(), &folder.join(FILE), durable::sync)
}
