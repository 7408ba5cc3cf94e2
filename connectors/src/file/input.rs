//! One open file, plain or gzipped, and what tells it from others once its name has changed.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

pub const CHUNK_BYTES: usize = 64 << 10;

/// How much of its start identifies a file.
pub const HEAD_BYTES: usize = 1024;

/// How much of what was read last is checked again, to notice a file that was cut and has regrown.
const TAIL_BYTES: usize = 64;

const FRESH: Duration = Duration::from_secs(30);

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An inode may be reused, and a copy has another. So the start of the content decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub inode: u64,
    /// Zero for no file at all.
    pub head_bytes: usize,
    pub head_crc: u32,
    pub size: u64,
    /// In microseconds since 1970.
    pub modified: i64,
}

pub enum Outcome {
    Bytes,
    /// There is no more, for now.
    End,
    /// It no longer holds what was read.
    Truncated,
}

pub struct Input {
    pub path: PathBuf,
    pub identity: Identity,
    pub is_deleted: bool,
    file: File,
    gzip: Option<Box<dyn Read>>,
    is_followed: bool,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Where its content starts, and where the next read does.
    base: u64,
    offset: u64,
}

impl Input {
    pub fn open(path: &Path, is_followed: bool) -> io::Result<Self> {
        super::paths::regular(path)?;
        let (file, mut head, mut gzip, mut base) = (File::open(path)?, Vec::new(), None, 0);
        read_at(&file, 0, HEAD_BYTES, &mut head)?;
        if head.starts_with(&GZIP_MAGIC) {
            head.clear();
            // Damage is reported when the reading gets there.
            let _ = MultiGzDecoder::new(&file).take(HEAD_BYTES as u64).read_to_end(&mut head);
            (&file).rewind()?;
            gzip = Some(Box::new(MultiGzDecoder::new(file.try_clone()?)) as Box<dyn Read>);
        } else if is_followed && head.starts_with(&[0; 4]) {
            base = end_of_hole(&file)?;
            read_at(&file, base, HEAD_BYTES, &mut head)?;
        }
        let (path, identity, is_deleted, tail) =
            (path.into(), Identity::default(), false, Vec::new());
        let mut input = Self {
            path,
            identity,
            is_deleted,
            file,
            gzip,
            is_followed,
            head,
            tail,
            base,
            offset: base,
        };
        input.identify()?;
        Ok(input)
    }

    pub fn is_gzip(&self) -> bool {
        self.gzip.is_some()
    }

    /// Whether its content starts as that of the file with this identity did.
    pub fn starts_like(&self, other: &Identity) -> bool {
        other.head_bytes > 0 && self.head.get(..other.head_bytes).map(crc) == Some(other.head_crc)
    }

    /// How many of the file's own bytes have been read.
    pub fn progress(&self) -> u64 {
        if self.is_gzip() {
            (&self.file).stream_position().unwrap_or_default()
        } else {
            self.offset
        }
    }

    /// Whether it was written to so lately that it may be unfinished.
    pub fn is_fresh(&self) -> bool {
        let changed = self.file.metadata().and_then(|file| file.modified());
        changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age < FRESH))
    }

    /// Makes it end here.
    pub fn abandon(&mut self) {
        self.gzip = Some(Box::new(io::empty()));
    }

    /// Only for a plain file.
    pub fn skip(&mut self, bytes: u64) {
        if bytes > 0 {
            self.offset += bytes;
            self.tail.clear();
        }
    }

    /// Replaces `chunk` with the next bytes.
    pub fn read(&mut self, chunk: &mut Vec<u8>) -> io::Result<Outcome> {
        if let Some(gzip) = &mut self.gzip {
            chunk.resize(CHUNK_BYTES, 0);
            let length = gzip.read(chunk)?;
            chunk.truncate(length);
        } else {
            read_at(&self.file, self.offset, CHUNK_BYTES, chunk)?;
            // After the read, so that no bytes from after a truncation pass for earlier ones.
            if self.is_followed && !self.is_intact()? {
                return Ok(Outcome::Truncated);
            }
            self.offset += chunk.len() as u64;
        }
        if chunk.is_empty() {
            return Ok(Outcome::End);
        }
        chunk[chunk.len().saturating_sub(TAIL_BYTES)..].clone_into(&mut self.tail);
        Ok(Outcome::Bytes)
    }

    fn is_intact(&mut self) -> io::Result<bool> {
        let (before, mut head, mut tail) = (self.identity, Vec::new(), Vec::new());
        self.identify()?;
        read_at(&self.file, self.base, HEAD_BYTES, &mut head)?;
        read_at(&self.file, self.offset - self.tail.len() as u64, self.tail.len(), &mut tail)?;
        let is_intact =
            self.identity.size >= before.size && head.starts_with(&self.head) && tail == self.tail;
        if is_intact {
            (self.identity.head_bytes, self.identity.head_crc) = (head.len(), crc(&head));
            self.head = head;
        } else {
            self.identity = before;
        }
        Ok(is_intact)
    }

    fn identify(&mut self) -> io::Result<()> {
        let found = self.file.metadata()?;
        self.is_deleted = found.nlink() == 0;
        self.identity = Identity {
            inode: found.ino(),
            head_bytes: self.head.len(),
            head_crc: crc(&self.head),
            size: found.len(),
            modified: modified(&found),
        };
        Ok(())
    }
}

pub fn modified(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000).saturating_add(file.mtime_nsec() / 1000)
}

pub fn crc(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

fn read_at(file: &File, offset: u64, length: usize, into: &mut Vec<u8>) -> io::Result<()> {
    into.resize(length, 0);
    let length = file.read_at(into, offset)?;
    into.truncate(length);
    Ok(())
}

/// A writer that does not append goes on at its old offset after a truncation, which leaves NUL
/// bytes before its text.
fn end_of_hole(file: &File) -> io::Result<u64> {
    let (mut low, mut high, mut byte) = (0, file.metadata()?.len(), Vec::new());
    while low < high {
        let middle = low.midpoint(high);
        read_at(file, middle, 1, &mut byte)?;
        if byte == [0] { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}
