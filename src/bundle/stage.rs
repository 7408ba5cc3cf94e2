//! Lays out the files of a Java topology or a Python app as a bundle has them, for packing or for
//! a local run.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::unpack::{Tree, checked_path, write};
use super::{JAVA_DIR, MANIFEST_FILE, RESOURCES_DIR};
use crate::java::{folder, jar};

/// A temporary Java folder and resources folder, which go when this is dropped.
pub struct Staged {
    root: TempDir,
}

impl Staged {
    /// Links to the jars, and unpacks the `resources/` of the user's.
    pub fn new(user_jars: &[PathBuf], storm_jars: &[PathBuf]) -> anyhow::Result<Self> {
        let staged = Self::with_resources_of(user_jars)?;
        folder::create(&staged.java(), user_jars, storm_jars)?;
        Ok(staged)
    }

    /// Makes only the resources folder. Of two files with one path, that of the earlier jar wins.
    pub fn with_resources_of(user_jars: &[PathBuf]) -> anyhow::Result<Self> {
        let root = crate::temporary::private_folder("storm-staged-")?;
        let staged = Self { root };
        fs::create_dir(staged.resources())?;
        let mut tree = Tree::default();
        for path in user_jars {
            unpack_resources(jar::open(path)?, staged.root.path(), &mut tree)
                .with_context(|| format!("cannot unpack the resources of {}", path.display()))?;
        }
        Ok(staged)
    }

    /// Lays the files of `own` over the resources of the jars.
    pub fn add_resources(&self, own: &Path) -> anyhow::Result<()> {
        link_into(&self.resources(), &std::path::absolute(own)?)
            .with_context(|| format!("cannot read {}", own.display()))
    }

    /// Links to `file` from `path` in the resources folder.
    pub fn add_file(&self, file: &Path, path: &Path) -> anyhow::Result<()> {
        let link = self.resources().join(checked_path(path)?);
        fs::create_dir_all(link.parent().unwrap_or(&link))
            .and_then(|()| std::os::unix::fs::symlink(file, &link))
            .with_context(|| format!("cannot ship {}", file.display()))
    }

    /// The folder that holds both. Whoever outlives this value by an `exec` has to remove it.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The Java folder. The caller writes its `topology.ser`.
    pub fn java(&self) -> PathBuf {
        self.root.path().join(JAVA_DIR)
    }

    pub fn resources(&self) -> PathBuf {
        self.root.path().join(RESOURCES_DIR)
    }
}

fn unpack_resources(mut jar: jar::Jar, root: &Path, tree: &mut Tree) -> anyhow::Result<()> {
    let prefix = format!("{RESOURCES_DIR}/");
    for index in 0..jar.len() {
        let Some(name) = jar.name_for_index(index) else { continue };
        if !name.starts_with(&prefix) {
            continue;
        }
        let path = checked_path(Path::new(name))?;
        if root.join(&path).exists() {
            continue;
        }
        let mut entry = jar.by_index(index)?;
        ensure!(!entry.is_symlink(), "{path:?} is a link");
        let is_dir = entry.is_dir();
        let size = entry.size();
        let mode = entry.unix_mode().unwrap_or(0o755);
        tree.add(&path, is_dir, size, MANIFEST_FILE)?;
        // The one byte more shows an entry that is longer than it says.
        let written = write(root, &path, is_dir, mode, &mut (&mut entry).take(size + 1));
        let written = written.with_context(|| format!("{path:?}"))?;
        ensure!(written == size, "{path:?} does not have the size that the jar states");
    }
    Ok(())
}

/// Lays `source` over `target` as links. Folders that both have are merged.
fn link_into(target: &Path, source: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let link = target.join(entry.file_name());
        // A link leads into the user's own folder, where nothing may be replaced.
        if link.is_dir() && !link.is_symlink() {
            link_into(&link, &entry.path())?;
        } else {
            let _ = fs::remove_file(&link);
            std::os::unix::fs::symlink(entry.path(), link)?;
        }
    }
    Ok(())
}
