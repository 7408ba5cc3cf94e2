//! Reads jars: which Java their classes are compiled for.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use zip::ZipArchive;

/// A class file's major version is its Java's feature release plus this.
const MAJOR_VERSION_OFFSET: u32 = 44;

pub type Jar = ZipArchive<BufReader<File>>;

pub fn open(path: &Path) -> anyhow::Result<Jar> {
    let shown = path.display();
    let file = File::open(path).with_context(|| format!("cannot read {shown}"))?;
    ZipArchive::new(BufReader::new(file)).with_context(|| format!("{shown} is not a jar"))
}

/// The jars of a folder, in the order of their names.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut jars = paths.collect::<io::Result<Vec<_>>>()?;
    jars.retain(|path| path.extension().is_some_and(|ending| ending == "jar"));
    jars.sort();
    Ok(jars)
}

/// The newest Java that one of these classes is compiled for, or `None` if the jars hold none of
/// them. As on a class path, the first jar that has a class counts.
pub fn java_version(jars: &[PathBuf], classes: &[&str]) -> anyhow::Result<Option<u32>> {
    let mut missing: Vec<_> = classes.iter().map(|it| it.replace('.', "/") + ".class").collect();
    let mut newest = None;
    for path in jars {
        if missing.is_empty() {
            break;
        }
        let mut jar = open(path)?;
        let found: Vec<_> =
            missing.extract_if(.., |name| jar.index_for_name(name).is_some()).collect();
        for name in found {
            let version = class_version(&mut jar, &name)
                .with_context(|| format!("cannot read {name} in {}", path.display()))?;
            newest = newest.max(Some(version));
        }
    }
    Ok(newest)
}

fn class_version(jar: &mut Jar, name: &str) -> anyhow::Result<u32> {
    let mut header = [0; 8];
    jar.by_name(name)?.read_exact(&mut header)?;
    let major = u16::from_be_bytes([header[6], header[7]]);
    Ok(u32::from(major).saturating_sub(MAJOR_VERSION_OFFSET))
}
