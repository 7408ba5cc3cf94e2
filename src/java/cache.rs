//! The folder that keeps fetched jars and compiled classes between runs. All of it can be made again.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::{Access, access};
use tempfile::TempDir;

pub const FOLDER_ENV: &str = "STORM_CACHE_DIR";

/// Gives the cache's subfolder `name`, and makes it if need be.
pub fn folder(name: &str) -> anyhow::Result<PathBuf> {
    let folder = root()?.join(name);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

fn root() -> anyhow::Result<PathBuf> {
    let path_in = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let unusable = |folder: &Path| {
        format!("cannot keep a cache in {}: set {FOLDER_ENV} to a folder", folder.display())
    };
    if let Some(chosen) = path_in(FOLDER_ENV) {
        return claim(&chosen).with_context(|| unusable(&chosen));
    }
    let of_user = path_in("XDG_CACHE_HOME").or_else(|| Some(path_in("HOME")?.join(".cache")));
    if let Some(Ok(folder)) = of_user.map(|caches| claim(&caches.join("storm-node"))) {
        return Ok(folder);
    }
    // A service may have no home, or one that it cannot write to.
    let temporary = env::temp_dir().join(format!("storm-node-{}", user_id()));
    ensure!(!temporary.is_symlink(), unusable(&temporary));
    claim(&temporary).with_context(|| unusable(&temporary))
}

/// Makes the folder if need be. What it holds gets run, so it must be this user's alone.
fn claim(folder: &Path) -> anyhow::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    ensure!(metadata.uid() == user_id(), "it belongs to another user");
    ensure!(metadata.mode() & 0o002 == 0, "other users may write to it");
    access(folder, Access::WRITE_OK)?;
    Ok(std::path::absolute(folder)?)
}

fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The sole right to add to one of the cache's folders, with a place to prepare the additions.
pub struct WriteLock {
    pub scratch: TempDir,
    _locked: File,
}

impl WriteLock {
    /// Waits for any other holder, and deletes what a killed one has left.
    pub fn acquire(folder: &Path) -> anyhow::Result<Self> {
        let acquire = || {
            let locked = File::create(folder.join("lock"))?;
            locked.lock()?;
            let scratch = folder.join("scratch");
            let _ = fs::remove_dir_all(&scratch);
            fs::create_dir_all(&scratch)?;
            std::io::Result::Ok(Self { scratch: TempDir::new_in(scratch)?, _locked: locked })
        };
        acquire().with_context(|| format!("cannot write to {}", folder.display()))
    }
}
