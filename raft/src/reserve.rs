//! A file that holds room on the disk, and gives it up bit by bit once something else has filled
//! the rest. The store can then still record, say, that topologies must pause.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const RESERVE_BYTES: u64 = 8 << 20;
/// A write finds at least this much free, while the reserve lasts. Whatever has filled the disk may
/// take that too, so it is little.
const STEP_BYTES: u64 = 512 << 10;
/// The reserve is only filled on a disk with this much free.
const REFILL_ABOVE_BYTES: u64 = 8 * RESERVE_BYTES;

pub struct Reserve(File);

impl Reserve {
    /// Opens the reserve of the store in `folder`.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.with_extension("reserve");
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path).map(Self)
    }

    /// Frees room for a write if the disk has none, and takes it back once there is plenty.
    pub fn adjust(&self) -> io::Result<()> {
        let disk = fstatvfs(&self.0)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let held = self.0.metadata()?.len();
        if free < STEP_BYTES && held > 0 {
            self.0.set_len(held.saturating_sub(STEP_BYTES))?;
            self.0.sync_all()?;
        } else if free > REFILL_ABOVE_BYTES && held < RESERVE_BYTES {
            fallocate(&self.0, FallocateFlags::empty(), 0, RESERVE_BYTES)?;
        }
        Ok(())
    }
}
