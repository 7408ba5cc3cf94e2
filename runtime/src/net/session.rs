//! One connection to a peer, from its handshake to its end: a reader and a writer.

use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::Wire;
use super::endpoint::Endpoint;
use super::frame::{Frame, MAX_FRAME_BYTES};
use super::link::Link;

const PING_EVERY: Duration = Duration::from_secs(1);
/// A peer that sends no whole frame for this long is cut off or frozen. A dead process is noticed
/// at once, and a dead host when Nimbus moves its worker, so this can be patient.
pub(crate) const SILENCE: Duration = Duration::from_secs(15);
/// The data that one write carries, beside all that is urgent.
const WRITE_BYTES: usize = 256 << 10;
const READ_BUFFER_BYTES: usize = 16 << 10;

/// Moves frames until the connection ends. `Ok` means that one side had finished its work and said
/// goodbye, so nothing is lost. `leaving` asks for that.
pub(super) async fn run(
    wire: Box<dyn Wire>,
    endpoint: &Endpoint,
    worker: usize,
    session: u64,
    leaving: watch::Receiver<bool>,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(wire);
    let said_goodbye = AtomicBool::new(false);
    let write = async {
        // A peer that has left makes writes fail, and only the reader can tell that from a crash.
        said_goodbye.store(write(writer, &endpoint.links[worker], leaving).await.is_ok(), Relaxed);
        std::future::pending().await
    };
    // The reader outlasts a goodbye, since closing with bytes unread could destroy those just sent.
    let ended = tokio::select! {
        ended = read(reader, endpoint, worker, session) => ended,
        never = write => never,
    };
    if said_goodbye.load(Relaxed) { Ok(()) } else { ended }
}

async fn read(
    wire: impl AsyncRead + Unpin,
    endpoint: &Endpoint,
    worker: usize,
    session: u64,
) -> io::Result<()> {
    let mut wire = BufReader::with_capacity(READ_BUFFER_BYTES, wire);
    let mut payload = Vec::new();
    loop {
        let frame = timeout(SILENCE, Frame::read(&mut wire, MAX_FRAME_BYTES, &mut payload)).await;
        match frame.map_err(|_| io::Error::other("it has gone silent"))? {
            Ok(Frame::Goodbye) => return Ok(()),
            Ok(frame) => (endpoint.receive(worker, session, frame))
                .map_err(|why| io::Error::other(format!("a frame was refused: {why}")))?,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(io::Error::other("it closed the connection"));
            }
            Err(error) => return Err(error),
        }
    }
}

async fn write(
    mut wire: impl AsyncWrite + Unpin,
    link: &Link,
    mut leaving: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut frames = Vec::new();
    let mut ping_at = Instant::now() + PING_EVERY;
    loop {
        let leave = *leaving.borrow();
        link.take(WRITE_BYTES, &mut frames);
        if frames.is_empty() && leave {
            return write_all(&mut wire, &[Frame::Goodbye.encode()]).await;
        }
        if frames.is_empty() {
            tokio::select! {
                Ok(()) = leaving.changed() => continue,
                ready = timeout_at(ping_at, link.ready.notified()) => match ready {
                    Ok(()) => continue,
                    Err(_) => frames.push(Frame::Ping.encode()),
                },
            }
        }
        write_all(&mut wire, &frames).await?;
        frames.clear();
        ping_at = Instant::now() + PING_EVERY;
    }
}

async fn write_all(wire: &mut (impl AsyncWrite + Unpin), frames: &[Vec<u8>]) -> io::Result<()> {
    let mut slices: Vec<_> = frames.iter().map(|frame| IoSlice::new(frame)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match wire.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    wire.flush().await
}
