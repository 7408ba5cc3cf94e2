//! A checkpoint's file: chunks of state, then an index of them.
//!
//! | Bytes | Part |
//! |---|---|
//! | 8 | `SNSTATE` and the version |
//! | any | the chunks, each one key group of one state |
//! | any | the index, in postcard |
//! | 8 | the length of the index, little-endian |
//! | 8 | XXH3 of the index |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8; 7] = b"SNSTATE";
const VERSION: u8 = 1;
const FOOTER_BYTES: u64 = 16;

/// Where a key group lies in its file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Chunk {
    offset: u64,
    pub len: u64,
    checksum: u64,
}

impl Chunk {
    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.len == bytes.len() as u64 && self.checksum == xxh3_64(bytes)
    }
}

/// A file's chunks by component and state, then by key group.
pub(super) type Index = BTreeMap<(String, String), BTreeMap<u32, Chunk>>;

pub(super) struct FileWriter {
    out: BufWriter<NamedTempFile>,
    index: Index,
    pub len: u64,
}

impl FileWriter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 18, NamedTempFile::new_in(folder)?);
        out.write_all(MAGIC)?;
        out.write_all(&[VERSION])?;
        Ok(Self { out, index: Index::new(), len: MAGIC.len() as u64 + 1 })
    }

    pub fn add(&mut self, name: [&str; 2], group: u32, bytes: &[u8]) -> io::Result<Chunk> {
        self.out.write_all(bytes)?;
        let chunk = Chunk { offset: self.len, len: bytes.len() as u64, checksum: xxh3_64(bytes) };
        self.len += chunk.len;
        self.index.entry((name[0].into(), name[1].into())).or_default().insert(group, chunk);
        Ok(chunk)
    }

    pub fn finish(self) -> io::Result<NamedTempFile> {
        let index = postcard::to_stdvec(&self.index).map_err(io::Error::other)?;
        self.finish_with(&index)
    }

    pub fn finish_with(mut self, index: &[u8]) -> io::Result<NamedTempFile> {
        self.out.write_all(index)?;
        self.out.write_all(&(index.len() as u64).to_le_bytes())?;
        self.out.write_all(&xxh3_64(index).to_le_bytes())?;
        self.out.into_inner().map_err(io::IntoInnerError::into_error)
    }
}

pub(super) struct FileReader {
    file: File,
    pub len: u64,
}

impl FileReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut header = [0; 8];
        file.read_exact_at(&mut header, 0)?;
        match header {
            [magic @ .., _] if magic != *MAGIC => Err(damaged("it is not a checkpoint's file")),
            [.., VERSION] => Ok(Self { len: file.metadata()?.len(), file }),
            [.., version] => {
                Err(damaged(&format!("it has format {version}, and this release reads {VERSION}")))
            }
        }
    }

    pub fn index(&self) -> io::Result<Index> {
        let end = self.len.checked_sub(FOOTER_BYTES).ok_or_else(|| damaged("it is cut short"))?;
        let word = |at| {
            let mut word = [0; 8];
            self.file.read_exact_at(&mut word, at).map(|()| u64::from_le_bytes(word))
        };
        let len = word(end)?;
        let checksum = word(end + 8)?;
        let mut bytes = Vec::new();
        self.read(Chunk { offset: end.saturating_sub(len), len, checksum }, &mut bytes)?;
        postcard::from_bytes(&bytes).map_err(|_| damaged("its index is malformed"))
    }

    pub fn read(&self, chunk: Chunk, bytes: &mut Vec<u8>) -> io::Result<()> {
        if chunk.offset.checked_add(chunk.len).is_none_or(|end| end > self.len) {
            return Err(damaged("it is cut short"));
        }
        bytes.resize(chunk.len as usize, 0);
        self.file.read_exact_at(bytes, chunk.offset)?;
        chunk.holds(bytes).then_some(()).ok_or_else(|| damaged("a checksum is wrong"))
    }
}

fn damaged(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
