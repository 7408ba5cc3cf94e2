//! What all the states of one worker share: a folder, memory, threads, and the way to the store.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use storm_topology::checkpoint::FileId;
use tempfile::NamedTempFile;

use crate::Error;
use crate::state::memory::Memory;

/// Starts every file of segments. Its last byte is the file's version.
pub(crate) const FILE_HEADER: &[u8; 8] = b"SNSTATE\x02";
/// Starts the name of a file that no checkpoint lists yet.
pub(crate) const SPILL_PREFIX: &str = ".spill";

/// Merges leave this much of the disk to the node.
const RESERVED_BYTES: u64 = 64 << 20;

/// Thresholds, in bytes.
pub(crate) struct Sizes {
    /// A segment of up to this size stays in memory, and shares its file with others.
    pub small: u64,
    /// A merge of up to this size is not worth a thread.
    pub inline_merge: u64,
    /// Another segment is started past this size, if it is made in memory or in a file.
    pub buffered: u64,
    pub streamed: u64,
}

impl Sizes {
    pub const STANDARD: Self =
        Self { small: 64 << 10, inline_merge: 1 << 20, buffered: 4 << 20, streamed: 32 << 20 };
}

/// Whether the store must first make sure that its copy of a file is sound.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Check {
    Skip,
    Verify,
}

type Fetch = Box<dyn Fn(&FileId, Check) -> Result<PathBuf, String> + Send + Sync>;

pub(crate) struct Storage {
    folder: PathBuf,
    pub(super) fetch: Fetch,
    pub(super) sizes: Sizes,
    pub memory: Arc<Memory>,
    /// How many threads are merging runs.
    pub(super) merging: AtomicUsize,
}

impl Storage {
    /// Removes what an earlier process has spilled to the folder. `fetch` may block.
    pub fn new(folder: PathBuf, memory_limit: usize, sizes: Sizes, fetch: Fetch) -> Arc<Self> {
        let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        for left in entries.filter(|it| it.file_name().to_string_lossy().starts_with(SPILL_PREFIX))
        {
            // The next start tries again.
            let _ = std::fs::remove_file(left.path());
        }
        Arc::new(Self {
            folder,
            fetch,
            sizes,
            memory: Memory::new(memory_limit),
            merging: 0.into(),
        })
    }

    /// A file that has only its header.
    pub(super) fn new_file(&self) -> io::Result<NamedTempFile> {
        let mut file = NamedTempFile::with_prefix_in(SPILL_PREFIX, &self.folder)?;
        file.write_all(FILE_HEADER)?;
        Ok(file)
    }

    /// Whether the disk has room for a merge of so many bytes, which frees its inputs as it goes.
    pub(super) fn has_room_to_merge(&self, bytes: u64) -> bool {
        let needed = RESERVED_BYTES + bytes.min(4 * self.sizes.streamed);
        rustix::fs::statvfs(&self.folder).is_ok_and(|it| it.f_bavail * it.f_frsize >= needed)
    }

    #[cold]
    pub(super) fn unwritable(&self, error: io::Error) -> Error {
        Error::outage(format_args!("cannot write state to {}: {error}", self.folder.display()))
    }
}
