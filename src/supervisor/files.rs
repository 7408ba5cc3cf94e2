//! Where the supervisor keeps things in the node's data folder.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub struct Folders {
    /// This path is absolute, since workers run in other folders.
    root: PathBuf,
}

impl Folders {
    pub fn create(data_dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(data_dir)?;
        let folders = Self { root: data_dir.canonicalize()? };
        for folder in [folders.workers(), folders.code(), folders.logs()] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        Ok(folders)
    }

    pub fn workers(&self) -> PathBuf {
        self.root.join("workers")
    }

    pub fn slot(&self, port: u16) -> PathBuf {
        self.workers().join(port.to_string())
    }

    pub fn ports_file(&self) -> PathBuf {
        self.workers().join("ports.json")
    }

    pub fn control_file(&self) -> PathBuf {
        self.workers().join("control")
    }

    /// Holds a folder for each topology id, as [`logs`](Self::logs) does.
    pub fn code(&self) -> PathBuf {
        self.root.join("topologies")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// Output goes by name, so that a resubmitted topology writes where it did before.
    pub fn output(&self, topology_name: &str) -> PathBuf {
        self.root.join("output").join(topology_name)
    }
}

/// Whether `name`, joined to a folder, names something directly in that folder.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=255).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain)
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Replaces a file at one stroke, with one that only this user can read.
///
/// It is not synced: what the supervisor stores matters only while processes run, or is made anew
/// when it cannot be read.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

/// The names in a folder. One that is not UTF-8 is not ours.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}

/// Deletes a folder, if it exists.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Some package managers leave read-only folders behind.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            unlock(folder)?;
            fs::remove_dir_all(folder)
        }
        result => result,
    }
}

fn unlock(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            unlock(&entry.path())?;
        }
    }
    Ok(())
}

/// The files and folders in a topology's output folder that hold anything. Where a folder has just
/// one of those, that one is named in its place.
pub fn outputs_in(folder: &Path) -> Vec<PathBuf> {
    const MAX_NAMED: usize = 64;
    let within = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let visible = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
        let written =
            visible.filter(|it| it.metadata().is_ok_and(|it| it.is_dir() || it.len() > 0));
        written.map(|entry| entry.path())
    };
    let mut outputs: Vec<_> = within(folder).take(MAX_NAMED + 1).collect();
    if outputs.len() > MAX_NAMED {
        return vec![folder.into()];
    }
    outputs.retain(|path| !path.is_dir() || within(path).next().is_some());
    for path in &mut outputs {
        while !path.is_symlink()
            && let [only] = &within(path).take(2).collect::<Vec<_>>()[..]
        {
            path.clone_from(only);
        }
    }
    outputs.sort();
    outputs
}
