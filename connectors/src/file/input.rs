//! The content of one open file: its bytes, unpacked if it is gzipped, after any hole.
//!
//! A hole is the run of NUL bytes that a writer leaves at the start of a truncated file, if it goes
//! on at its old offset.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

pub const CHUNK_BYTES: usize = 64 << 10;

pub const HEAD_BYTES: u64 = 1 << 10;

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// NUL bytes are a hole if this many bytes after them hold none, as UTF-16 and binary files would.
const TEXT_PROOF_BYTES: usize = 16;

/// A file that was written to within this time may well be written to again.
const FRESH: Duration = Duration::from_secs(30);

/// What the file system says of a file. Times are in microseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub id: FileId,
    pub size: u64,
    pub modified: i64,
    /// When the inode last changed. Unlike with `modified`, no program can set this back.
    changed: i64,
}

/// A file's identity. Inode numbers are reused, so it also has the time of creation, where the
/// system keeps that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    created: i64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let micros =
            |secs: i64, nanos: i64| secs.saturating_mul(1_000_000).saturating_add(nanos / 1000);
        Self {
            id: FileId { inode: file.ino(), created: file.created().map_or(0, unix_micros) },
            size: file.len(),
            modified: micros(file.mtime(), file.mtime_nsec()),
            changed: micros(file.ctime(), file.ctime_nsec()),
        }
    }

    /// Whether the file has been written to since it had the stamp `earlier`.
    pub fn is_written_since(&self, earlier: &Self) -> bool {
        self.id != earlier.id || self.size != earlier.size || self.modified != earlier.modified
    }

    pub fn is_fresh(&self) -> bool {
        self.age() < FRESH
    }

    /// How long ago the file was written to.
    pub fn age(&self) -> Duration {
        Duration::from_micros(unix_micros(SystemTime::now()).abs_diff(self.modified))
    }
}

fn unix_micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

pub struct Input {
    file: File,
    packing: Packing,
    /// The length of the hole, in unpacked bytes.
    hole: u64,
    /// How much of the content `read` has passed.
    offset: u64,
}

enum Packing {
    Plain,
    Gzip {
        /// Where `read` goes on. It is `None` before the first read.
        stream: Option<Box<dyn Read>>,
        /// How many of the file's own bytes count.
        limit: u64,
    },
}

/// Why [`Input::scan`] stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The limit was reached, or the caller had seen enough.
    Early,
    End,
    /// The rest cannot be unpacked.
    Damage,
}

impl Input {
    pub fn open(path: &Path) -> io::Result<Self> {
        super::paths::regular(path)?;
        let file = File::open(path)?;
        let mut magic = [0; 2];
        let length = file.read_at(&mut magic, 0)?;
        let mut input = Self { file, packing: Packing::Plain, hole: 0, offset: 0 };
        let mut sparse = 0;
        if magic == GZIP_MAGIC {
            input.packing = Packing::Gzip { stream: None, limit: u64::MAX };
        } else if length > 0 && magic[0] == 0 {
            // A hole may be gigabytes long, and the file system knows where most of it ends.
            sparse = rustix::fs::seek(&input.file, rustix::fs::SeekFrom::Data(0)).unwrap_or(0);
        } else {
            return Ok(input);
        }
        let found = skip_hole(BufReader::new(input.content_from(sparse)?)).map(|(hole, _)| hole);
        input.hole = match found {
            Ok(Some(hole)) => sparse + hole,
            Err(error) if is_systems(&error) => return Err(error),
            // Damage is reported when the reading gets there.
            Ok(None) | Err(_) => 0,
        };
        Ok(input)
    }

    /// Opens a file again. It fails as `Interrupted` if the path has come to name another file than
    /// `id`.
    pub fn reopen(path: &Path, id: FileId) -> io::Result<Self> {
        match Self::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(changed_while_read()),
            Ok(input) if input.stamp()?.id != id => Err(changed_while_read()),
            opened => opened,
        }
    }

    pub fn is_gzip(&self) -> bool {
        matches!(self.packing, Packing::Gzip { .. })
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::of(&self.file.metadata()?))
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// The length of its content, unless only unpacking can tell.
    pub fn length(&self) -> io::Result<Option<u64>> {
        Ok((!self.is_gzip()).then_some(self.stamp()?.size.saturating_sub(self.hole)))
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many of the file's own bytes have been read.
    pub fn progress(&self) -> u64 {
        match self.packing {
            Packing::Plain => self.hole + self.offset,
            Packing::Gzip { .. } => (&self.file).stream_position().unwrap_or_default(),
        }
    }

    /// Has `scan` see a gzipped file as it was when it had this size.
    pub fn cut_gzip_at(&mut self, size: u64) {
        if let Packing::Gzip { limit, .. } = &mut self.packing {
            *limit = size;
        }
    }

    /// Has the next `read` start at the first byte of the content.
    pub fn rewind(&mut self) {
        self.offset = 0;
        if let Packing::Gzip { stream, .. } = &mut self.packing {
            *stream = None;
        }
    }

    /// Skips bytes of a file, which must not be packed.
    pub fn skip(&mut self, bytes: u64) {
        self.offset += bytes;
    }

    /// Replaces `chunk` with the next bytes, of which there are none at the end.
    pub fn read(&mut self, chunk: &mut Vec<u8>, most: usize) -> io::Result<()> {
        chunk.resize(most, 0);
        let length = match &mut self.packing {
            Packing::Plain => self.file.read_at(chunk, self.hole + self.offset)?,
            Packing::Gzip { stream: Some(stream), .. } => stream.read(chunk)?,
            Packing::Gzip { stream, .. } => {
                (&self.file).rewind()?;
                let unpacked = unpack(self.file.try_clone()?, self.hole)?;
                stream.insert(Box::new(unpacked)).read(chunk)?
            }
        };
        chunk.truncate(length);
        self.offset += length as u64;
        Ok(())
    }

    /// Up to `length` bytes of a plain file's content, from `offset` on.
    pub fn bytes_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        self.content_from(offset)?.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The first bytes of the content, and why there are no more of them.
    pub fn head(&self) -> io::Result<(Vec<u8>, Stop)> {
        let mut head = Vec::new();
        let stop = self.scan(HEAD_BYTES, |piece| {
            head.extend_from_slice(piece);
            ControlFlow::Continue(())
        })?;
        Ok((head, stop))
    }

    /// Shows the first `limit` bytes of the content, piece by piece. It does not disturb `read`.
    pub fn scan(
        &self,
        limit: u64,
        mut see: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<Stop> {
        let mut piece = vec![0; limit.min(CHUNK_BYTES as u64) as usize];
        let mut content = self.content_from(0)?.take(limit);
        while content.limit() > 0 {
            match content.read(&mut piece) {
                Ok(0) => return Ok(Stop::End),
                Ok(length) if see(&piece[..length]).is_break() => break,
                Ok(_) => {}
                Err(error) if is_systems(&error) => return Err(error),
                Err(_) => return Ok(Stop::Damage),
            }
        }
        Ok(Stop::Early)
    }

    fn content_from(&self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        let start = self.hole + offset;
        Ok(match self.packing {
            Packing::Plain => Box::new(ReadAt { file: &self.file, offset: start }),
            Packing::Gzip { limit, .. } => {
                Box::new(unpack(ReadAt { file: &self.file, offset: 0 }.take(limit), start)?)
            }
        })
    }
}

/// Reads a file without moving its own offset.
struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(into, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

fn unpack<R: Read>(packed: R, skip: u64) -> io::Result<MultiGzDecoder<R>> {
    let mut unpacked = MultiGzDecoder::new(packed);
    io::copy(&mut (&mut unpacked).take(skip), &mut io::sink())?;
    Ok(unpacked)
}

/// Returns how many NUL bytes come before the text, and the rest of the source. If no text follows
/// them, it returns `None` and all of the source.
pub fn skip_hole(mut source: impl BufRead) -> io::Result<(Option<u64>, impl Read)> {
    let mut nuls = 0;
    loop {
        let run = source.fill_buf()?.iter().take_while(|byte| **byte == 0).count();
        if run == 0 {
            break;
        }
        source.consume(run);
        nuls += run as u64;
    }
    let next = source.fill_buf()?;
    let is_text = !next.is_empty() && !next.iter().take(TEXT_PROOF_BYTES).any(|it| *it == 0);
    let kept = if is_text { 0 } else { nuls };
    Ok((is_text.then_some(nuls), io::repeat(0).take(kept).chain(source)))
}

/// Whether an error comes from the system, and so may pass. Any other is in the data.
pub fn is_systems(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}

/// The error for a file that changed while it was looked at, and that should be looked at again.
pub fn changed_while_read() -> io::Error {
    io::ErrorKind::Interrupted.into()
}
