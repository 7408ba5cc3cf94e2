//! The Raft store in a data folder: examining it before it is opened, and setting a damaged one
//! aside.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use storm_raft::{Damage, Store, Verdict};
use storm_runtime::internal::durable;

use super::{DataFolder, RESERVED_BYTES, free_bytes, random_id};
use crate::supervisor::remove_folder;

const FOLDER: &str = "raft";
/// Holds a copy of the store while that is examined.
const SCRATCH: &str = "raft.scratch";
/// Holds the last damaged store that was replaced, with its seal.
pub const DAMAGED: &str = "raft.damaged";

/// sled fills up a segment of 8 MiB as it opens a store, and may start another.
const OPENING_BYTES: u64 = 16 << 20;
/// An examination that takes this much processor time is in a loop. A sound store takes about 0.2
/// s.
const EXAMINATION_CPU_SECS: u64 = 10;
/// The status with which a Rust program exits after a panic.
const PANIC_STATUS: i32 = 101;

/// Says how to make a node forget its cluster. The rest of its folder may hold users' output.
pub fn how_to_clear(data_dir: &Path) -> String {
    format!("delete `raft` and `raft.seal` in {}", data_dir.display())
}

impl DataFolder {
    pub fn has_store(data_dir: &Path) -> bool {
        let folder = data_dir.join(FOLDER);
        Store::seal_path(&folder).exists() || folder.exists()
    }

    /// Opens the store, or makes one. A damaged store is left exactly as it is.
    pub fn store(&self) -> anyhow::Result<Result<Store, Damage>> {
        let files = self.store_files()?;
        let is_new = files.is_empty() && !Store::seal_path(&self.path.join(FOLDER)).exists();
        let verdict = if is_new { Verdict::Sound } else { self.examine(&files)? };
        match verdict {
            Verdict::Sound => {}
            Verdict::Unfinished => remove_folder(&self.path.join(FOLDER))?,
            Verdict::Damaged(damage) => return Ok(Err(damage)),
        }
        self.check_room_to_start(0)?;
        let path = self.private(FOLDER)?;
        let store = Store::open(&path, random_id());
        Ok(Ok(store.with_context(|| format!("cannot open {}", path.display()))?))
    }

    /// Sets a damaged store aside, and makes an empty one with which `node` joins `cluster`.
    pub fn replace_store(
        &self,
        node: u64,
        cluster: u64,
        peers: &[String],
    ) -> anyhow::Result<Store> {
        self.set_store_aside()?;
        let path = self.private(FOLDER)?;
        Store::succeed(&path, node, cluster, peers)
            .with_context(|| format!("cannot create {}", path.display()))
    }

    /// Runs `recover` on what can be read of a damaged store, which the result then replaces.
    pub fn salvage_store<T>(
        &self,
        recover: impl FnOnce(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        // Without its other files, sled reads up to the first damaged byte, wherever that is.
        let mut files = self.store_files()?;
        files.retain(|file| file.ends_with(Store::DATA_FILE));
        if let Verdict::Damaged(Damage { is_readable: false, cause, .. }) = self.examine(&files)? {
            bail!("no state can be read from the Raft store ({cause}); `restore` a backup instead");
        }
        let copy = self.copy_store(&files)?;
        let outcome = recover(&Store::open(&copy, random_id())?)?;
        self.set_store_aside()?;
        let folder = self.path.join(FOLDER);
        fs::rename(&copy, &folder)?;
        fs::rename(Store::seal_path(&copy), Store::seal_path(&folder))?;
        self.private(FOLDER)?;
        remove_folder(&self.path.join(SCRATCH))?;
        Ok(outcome)
    }

    fn store_files(&self) -> anyhow::Result<Vec<PathBuf>> {
        let folder = self.path.join(FOLDER);
        let paths = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|it| Ok(it?.path())).collect()),
        };
        let paths: Vec<PathBuf> =
            paths.with_context(|| format!("cannot read {}", folder.display()))?;
        Ok(paths.into_iter().filter(|path| path.is_file()).collect())
    }

    fn examine(&self, files: &[PathBuf]) -> anyhow::Result<Verdict> {
        let folder = self.path.join(FOLDER);
        let verdict = self.copy_store(files).and_then(|copy| {
            let seal = Store::seal_path(&folder);
            if seal.try_exists()? {
                fs::copy(seal, Store::seal_path(&copy))?;
            }
            examine_in_child(&copy)
        });
        remove_folder(&self.path.join(SCRATCH))?;
        match verdict {
            Err(error)
                if error.downcast_ref().and_then(Errno::from_io_error) == Some(Errno::IO) =>
            {
                Ok(Verdict::unreadable(&folder, format!("{error:#}")))
            }
            verdict => verdict.with_context(|| format!("cannot examine {}", folder.display())),
        }
    }

    /// Copies files of the store into a new folder, and returns that.
    fn copy_store(&self, files: &[PathBuf]) -> anyhow::Result<PathBuf> {
        remove_folder(&self.path.join(SCRATCH))?;
        let sizes = files.iter().map(|file| Ok(file.metadata()?.len()));
        self.check_room_to_start(sizes.sum::<io::Result<u64>>()? + OPENING_BYTES)?;
        // The name is new, since the examiner of a node that was killed may still be at work.
        let copy = self.private(SCRATCH)?.join(format!("{:016x}", random_id()));
        fs::create_dir(&copy)?;
        for file in files {
            fs::copy(file, copy.join(file.file_name().unwrap_or_default()))?;
        }
        Ok(copy)
    }

    /// The seal stays too, so that after a crash the missing store counts as damaged.
    fn set_store_aside(&self) -> anyhow::Result<()> {
        let folder = self.path.join(FOLDER);
        if self.store_files()?.is_empty() {
            return Ok(remove_folder(&folder)?);
        }
        remove_folder(&self.path.join(DAMAGED))?;
        let kept = self.private(DAMAGED)?.join(FOLDER);
        if Store::seal_path(&folder).exists() {
            // A seal that cannot be read is no reason to stay out of the cluster.
            let _ = fs::copy(Store::seal_path(&folder), Store::seal_path(&kept));
        }
        fs::rename(&folder, &kept)?;
        durable::sync(&self.path.join(DAMAGED))?;
        Ok(durable::sync(&self.path)?)
    }

    fn check_room_to_start(&self, bytes: u64) -> anyhow::Result<()> {
        let free = free_bytes(&self.path)?;
        let needed = bytes.max(RESERVED_BYTES / 2);
        ensure!(
            free >= needed,
            "the disk of {} is full: it has {} MB free, and this node needs {} MB to start",
            self.path.display(),
            free >> 20,
            needed.div_ceil(1 << 20),
        );
        Ok(())
    }
}

fn examine_in_child(copy: &Path) -> anyhow::Result<Verdict> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.arg("examine-store").arg(copy).stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(serde_json::from_slice(&output.stdout)?);
    }
    let signal = output.status.signal().and_then(Signal::from_named_raw);
    let has_crashed = output.status.code() == Some(PANIC_STATUS)
        || matches!(signal, Some(Signal::XCPU | Signal::ABORT | Signal::SEGV));
    ensure!(has_crashed, "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(Verdict::unreadable(copy, format!("reading it ends with {}", output.status)))
}

/// The work of the `examine-store` command. It returns what the command prints.
pub fn examine_store(copy: &Path) -> anyhow::Result<String> {
    // sled may wait for ever for a thread that has panicked.
    std::panic::set_hook(Box::new(|_| std::process::exit(PANIC_STATUS)));
    for (resource, limit) in [(Resource::Core, 0), (Resource::Cpu, EXAMINATION_CPU_SECS)] {
        // It fails only where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) });
    }
    Ok(serde_json::to_string(&Store::examine(copy)?)?)
}
