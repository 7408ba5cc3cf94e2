//! Reads an object in a few large requests, however small the reads are.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Gives exactly these bytes of an object. It waits out an outage, so an error is final.
pub type Fetch = Arc<dyn Fn(Range<u64>) -> io::Result<Bytes> + Send + Sync>;

/// The part of an object that was fetched last. Clones share it.
#[derive(Clone)]
pub struct Window {
    fetch: Fetch,
    /// Nothing is fetched from this offset on.
    end: u64,
    /// How much is fetched at least.
    ahead: u64,
    /// The bytes, and the offset of the first.
    held: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    pub fn new(fetch: Fetch, end: u64, ahead: u64) -> Self {
        Self { fetch, end, ahead, held: Arc::default() }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// At least `length` bytes from `start` on.
    pub fn bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|end| *end <= self.end);
        let end = end.ok_or_else(|| io::Error::other("it points beyond its own end"))?;
        let (offset, bytes) = &mut *self.held.lock();
        if length == 0 {
            return Ok(Bytes::new());
        }
        if start < *offset || end > *offset + bytes.len() as u64 {
            *bytes = (self.fetch)(start..end.max(self.end.min(start + self.ahead)))?;
            *offset = start;
        }
        Ok(bytes.slice((start - *offset) as usize..))
    }

    pub fn read_from(&self, offset: u64) -> Cursor {
        Cursor { window: self.clone(), offset }
    }
}

pub struct Cursor {
    window: Window,
    pub offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.window.end() {
            return Ok(0);
        }
        let length = (&self.window.bytes(self.offset, 1)?[..]).read(into)?;
        self.offset += length as u64;
        Ok(length)
    }
}
