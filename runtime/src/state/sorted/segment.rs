//! Reads a segment wherever its bytes are: in memory, in a local file, or still in the store.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use storm_topology::checkpoint::FileId;
use tempfile::NamedTempFile;

use super::format::{FOOTER_BYTES, Index, check_frame};
use super::{Check, FILE_HEADER, Storage, filter};
use crate::state::memory::{Charge, Need};
use crate::{Error, Result};

/// Where the store has a segment.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: FileId,
    pub offset: u64,
}

pub(crate) struct Segment {
    pub len: u64,
    storage: Arc<Storage>,
    bytes: RwLock<Bytes>,
    pub location: Mutex<Option<Location>>,
    contents: OnceLock<Contents>,
    filter: OnceLock<(Vec<u8>, Charge)>,
}

enum Bytes {
    Memory {
        bytes: Vec<u8>,
        _charge: Charge,
    },
    /// A file of its own, which goes with the segment.
    Spilled(NamedTempFile),
    /// One of the store's files. The store may remove its name meanwhile.
    Open {
        file: File,
        offset: u64,
    },
    Unfetched,
}

struct Contents {
    index: Index,
    filter_frame: Range<u64>,
    _charge: Charge,
}

impl Segment {
    pub fn in_memory(storage: &Arc<Storage>, mut bytes: Vec<u8>) -> Arc<Self> {
        bytes.shrink_to_fit();
        let _charge = storage.memory.charge(bytes.len());
        Self::new(storage, bytes.len() as u64, Bytes::Memory { bytes, _charge }, None)
    }

    pub(super) fn spilled(storage: &Arc<Storage>, file: NamedTempFile, len: u64) -> Arc<Self> {
        Self::new(storage, len, Bytes::Spilled(file), None)
    }

    pub fn stored(storage: &Arc<Storage>, location: Location, len: u64) -> Arc<Self> {
        Self::new(storage, len, Bytes::Unfetched, Some(location))
    }

    fn new(storage: &Arc<Storage>, len: u64, bytes: Bytes, at: Option<Location>) -> Arc<Self> {
        Arc::new(Self {
            len,
            storage: storage.clone(),
            bytes: bytes.into(),
            location: at.into(),
            contents: OnceLock::new(),
            filter: OnceLock::new(),
        })
    }

    pub fn is_small(&self) -> bool {
        self.len <= self.storage.sizes.small
    }

    pub fn is_at(&self, location: &Location) -> bool {
        self.location.lock().as_ref() == Some(location)
    }

    pub fn is_local(&self) -> bool {
        !matches!(*self.bytes.read(), Bytes::Unfetched)
    }

    /// Appends the segment's bytes, and returns whether they were in memory.
    pub fn copy_to(&self, out: &mut Vec<u8>) -> bool {
        let Bytes::Memory { bytes, .. } = &*self.bytes.read() else { return false };
        out.extend_from_slice(bytes);
        true
    }

    /// Moves a large segment from memory to a file of its own. Returns that file's path, until the
    /// store has it.
    pub fn spill(&self) -> io::Result<Option<PathBuf>> {
        let mut place = self.bytes.upgradable_read();
        if let Bytes::Memory { bytes, .. } = &*place
            && !self.is_small()
        {
            let mut file = self.storage.new_file()?;
            file.write_all(bytes)?;
            place.with_upgraded(|place| *place = Bytes::Spilled(file));
        }
        Ok(if let Bytes::Spilled(file) = &*place { Some(file.path().into()) } else { None })
    }

    /// Notes that the store has the file that [`Self::spill`] has named.
    pub fn kept_as(&self, id: FileId) {
        let offset = FILE_HEADER.len() as u64;
        *self.location.lock() = Some(Location { file: id, offset });
        let mut bytes = self.bytes.write();
        *bytes = match std::mem::replace(&mut *bytes, Bytes::Unfetched) {
            Bytes::Spilled(file) => Bytes::Open { file: file.into_file(), offset },
            other => other,
        };
    }

    /// Reads from a copy of the segment's file from now on.
    pub fn open(&self, path: &Path, offset: u64) -> io::Result<()> {
        let file = File::open(path)?;
        let mut header = [0; FILE_HEADER.len()];
        file.read_exact_at(&mut header, 0)?;
        if header != *FILE_HEADER {
            return Err(io::Error::other("it is not a checkpoint's file of format 2"));
        }
        if offset.saturating_add(self.len) > file.metadata()?.len() {
            return Err(io::Error::other("it is cut short"));
        }
        *self.bytes.write() = if self.is_small() {
            let mut bytes = vec![0; self.len as usize];
            file.read_exact_at(&mut bytes, offset)?;
            Bytes::Memory { _charge: self.storage.memory.charge(bytes.len()), bytes }
        } else {
            Bytes::Open { file, offset }
        };
        Ok(())
    }

    /// Gets the segment's file from the store. It blocks until that has a local copy.
    pub fn fetch(&self, check: Check) -> Result<()> {
        let Some(Location { file, offset }) = self.location.lock().clone() else { return Ok(()) };
        let path = (self.storage.fetch)(&file, check);
        let opened = path.and_then(|path| self.open(&path, offset).map_err(|it| it.to_string()));
        opened.map_err(|why| self.unreadable(why))
    }

    pub(super) fn index(&self) -> Result<&Index> {
        Ok(&self.contents()?.index)
    }

    /// Whether the segment may have a key with this hash. It may if its filter is not worth its memory.
    #[inline]
    pub(super) fn may_hold(&self, hash: u64, need: Need) -> Result<bool> {
        if self.filter.get().is_none() && self.storage.memory.has_room_for_filter(need) {
            let mut bytes = Vec::new();
            self.read_frame(self.contents()?.filter_frame.clone(), &mut bytes)?;
            let charge = self.storage.memory.charge(bytes.len());
            self.filter.get_or_init(|| (bytes, charge));
        }
        Ok(self.filter.get().is_none_or(|(bytes, _)| filter::may_hold(bytes, hash)))
    }

    /// Reads a frame's contents, from another copy of the file if the local one is damaged.
    pub(super) fn read_frame(&self, frame: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        self.read_with_repair(|| self.read_checked(frame.clone(), out))
    }

    fn contents(&self) -> Result<&Contents> {
        if let Some(contents) = self.contents.get() {
            return Ok(contents);
        }
        let contents = self.read_with_repair(|| self.read_contents())?;
        Ok(self.contents.get_or_init(|| contents))
    }

    fn read_contents(&self) -> io::Result<Contents> {
        let mut bytes = Vec::new();
        let end = self.len.saturating_sub(FOOTER_BYTES);
        self.read(end..self.len, &mut bytes)?;
        let len = bytes.first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
        let start = end.saturating_sub(len.into());
        self.read_checked(start..end, &mut bytes)?;
        let index: Index =
            postcard::from_bytes(&bytes).map_err(|_| io::Error::other("its index is malformed"))?;
        let _charge = self.storage.memory.charge(index.weight());
        Ok(Contents { filter_frame: index.blocks_end()..start, index, _charge })
    }

    fn read_with_repair<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> Result<T> {
        let mut result = read();
        if result.is_err() && !self.is_local() && self.fetch(Check::Skip).is_ok() {
            result = read();
        }
        result.or_else(|error| {
            tracing::warn!("{}; asking for a sound copy", self.unreadable(error));
            self.fetch(Check::Verify)?;
            read().map_err(|error| self.unreadable(error))
        })
    }

    fn read_checked(&self, frame: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        self.read(frame, out)?;
        let len = check_frame(out).ok_or_else(|| io::Error::other("a checksum is wrong"))?;
        out.truncate(len);
        Ok(())
    }

    fn read(&self, Range { start, end }: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if start > end || end > self.len {
            return Err(io::Error::other("its index points outside it"));
        }
        let bytes = self.bytes.read();
        let (file, offset) = match &*bytes {
            Bytes::Memory { bytes, .. } => {
                bytes[start as usize..end as usize].clone_into(out);
                return Ok(());
            }
            Bytes::Spilled(file) => (file.as_file(), FILE_HEADER.len() as u64),
            Bytes::Open { file, offset } => (file, *offset),
            Bytes::Unfetched => return Err(io::Error::other("it has not been fetched")),
        };
        out.resize((end - start) as usize, 0);
        file.read_exact_at(out, offset + start)
    }

    /// The store may yet find a sound copy. What it never had, only a rollback brings back.
    #[cold]
    fn unreadable(&self, why: impl std::fmt::Display) -> Error {
        match &*self.location.lock() {
            Some(at) => Error::outage(format_args!("cannot read file {} of state: {why}", at.file)),
            None => Error::fatal(format_args!("cannot read state that was spilled: {why}")),
        }
    }
}
