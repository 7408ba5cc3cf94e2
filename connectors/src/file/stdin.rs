//! Standard input, read on a thread of its own so that a quiet pipe blocks no executor.
//!
//! The thread belongs to the process, and so outlives a spout that is replaced.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::task::Waker;

use flate2::bufread::MultiGzDecoder;
use parking_lot::Mutex;

use super::input::{CHUNK_BYTES, GZIP_MAGIC, skip_hole};

const QUEUED_CHUNKS: usize = 8;

type Chunk = io::Result<Vec<u8>>;

pub static WAKER: Mutex<Option<Waker>> = Mutex::new(None);

static CHUNKS: LazyLock<Mutex<Receiver<Chunk>>> = LazyLock::new(|| {
    let (sender, chunks) = mpsc::sync_channel(QUEUED_CHUNKS);
    std::thread::spawn(move || {
        if let Err(error) = pump(&sender) {
            let _ = sender.send(Err(io::Error::other(error)));
        }
    });
    Mutex::new(chunks)
});

/// Replaces `chunk` with the next bytes, of which there are none at the end, or fails with
/// `WouldBlock`.
pub fn read(chunk: &mut Vec<u8>) -> io::Result<()> {
    match CHUNKS.lock().try_recv() {
        Ok(next) => *chunk = next?,
        Err(TryRecvError::Empty) => return Err(io::ErrorKind::WouldBlock.into()),
        Err(TryRecvError::Disconnected) => chunk.clear(),
    }
    Ok(())
}

fn pump(sender: &SyncSender<Chunk>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    let is_gzip = stdin.fill_buf()?.starts_with(&GZIP_MAGIC);
    let source: Box<dyn BufRead> = if is_gzip {
        Box::new(BufReader::new(MultiGzDecoder::new(stdin)))
    } else {
        Box::new(stdin)
    };
    let (_, mut source) = skip_hole(source)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => drop(sender.send(Ok(buffer[..length].to_vec()))),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        WAKER.lock().iter().for_each(Waker::wake_by_ref);
    }
}
