//! A *Java folder*: all that a worker needs to run a topology's Java components.
//!
//! It holds `topology.ser`, the user's jars in `jars/`, and Storm's own in `storm/`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;

use super::{jar, jdk, storm_jars};

/// The variable that tells a worker where its Java folder is.
pub const FOLDER_ENV: &str = "STORM_JAVA_DIR";

/// A `StormTopology` in Thrift's encoding, with each component's serialized object.
pub const TOPOLOGY_FILE: &str = "topology.ser";
pub const USER_JARS_DIR: &str = "jars";
pub const STORM_JARS_DIR: &str = "storm";

/// The byte that comes before a class's name in Java's serialization format.
const CLASS_DESCRIPTOR: u8 = 0x72;

/// The user's jars, in the order of the class path.
pub fn user_jars(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    jars_in(&folder.join(USER_JARS_DIR))
}

pub fn storm_jars(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    jars_in(&folder.join(STORM_JARS_DIR))
}

fn jars_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    jar::list(folder).with_context(|| format!("cannot read {}", folder.display()))
}

/// Makes a Java folder of links to these jars. It still lacks its [`TOPOLOGY_FILE`].
pub fn create(folder: &Path, user_jars: &[PathBuf], storm_jars: &[PathBuf]) -> io::Result<()> {
    for (name, jars) in [(USER_JARS_DIR, user_jars), (STORM_JARS_DIR, storm_jars)] {
        let links = folder.join(name);
        fs::create_dir_all(&links)?;
        for (index, jar) in jars.iter().enumerate() {
            let stem = jar.file_stem().unwrap_or_default().to_string_lossy();
            // A colon would split the class path.
            let stem = stem.replace(':', "-");
            // The number keeps the order of the user's jars, and tells two of one name apart.
            let number = if name == USER_JARS_DIR { format!("{index:04}-") } else { String::new() };
            let link = links.join(format!("{number}{stem}.jar"));
            std::os::unix::fs::symlink(std::path::absolute(jar)?, link)?;
        }
    }
    Ok(())
}

/// The oldest Java that runs our classes, Storm, and the classes of the topology's objects.
///
/// Other classes do not count, since a library may hold some that it loads only on a newer Java.
pub fn java_version(folder: &Path) -> anyhow::Result<u32> {
    let file = folder.join(TOPOLOGY_FILE);
    let topology = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let of_user = jar::java_version(&user_jars(folder)?, &serialized_classes(&topology))?;
    let of_storm = storm_jars::java_version(&storm_jars(folder)?)?;
    Ok(of_user.unwrap_or_default().max(of_storm).max(jdk::MIN_VERSION))
}

/// The names of the classes of all serialized objects in these bytes, and perhaps other words.
fn serialized_classes(bytes: &[u8]) -> Vec<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || "._$".contains(c);
    let names = memchr::memchr_iter(CLASS_DESCRIPTOR, bytes).filter_map(|at| {
        let (length, rest) = bytes[at + 1..].split_first_chunk()?;
        // No class's name is this long, and most pairs of other bytes give a greater length.
        let length = Some(usize::from(u16::from_be_bytes(*length))).filter(|it| *it < 1024)?;
        str::from_utf8(rest.get(..length)?).ok().filter(|name| name.chars().all(is_in_name))
    });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}
