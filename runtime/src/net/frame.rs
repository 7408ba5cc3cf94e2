//! The frames that workers exchange, to and from bytes.
//!
//! | Bytes | Header field |
//! |---|---|
//! | 2 | magic, `SN` |
//! | 1 | version |
//! | 1 | type |
//! | 4 | length of the payload, little-endian |
//! | 8 | XXH3 of the payload, seeded with the eight bytes before |
//!
//! A batch's buffers and an ack's edges are written as they lie in memory. The rest is postcard.

use std::io;

use bytemuck::Pod;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use storm_topology::ids::{AttemptId, Epoch, Generation};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Timestamp;
use crate::checkpoint::message::CheckpointMessage;
use crate::engine::acking::acks::Acks;
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Flow, Marks, Watermark};
use crate::engine::transport::batch::{Batch, MAX_TUPLE_BYTES};
use crate::engine::transport::bulletins::Bulletin;
use crate::engine::transport::credit::{Credit, MAX_BATCH_BYTES};
use crate::engine::transport::inbox::ChannelMessage;
use crate::position::MAX_PART_BYTES;

const MAGIC: [u8; 2] = *b"SN";
const VERSION: u8 = 2;
pub(super) const HEADER_BYTES: usize = 16;

/// The largest payload, checked before any memory is set aside for it.
pub(crate) const MAX_FRAME_BYTES: usize = 17 << 20;
const _: () = assert!(MAX_FRAME_BYTES > MAX_BATCH_BYTES + MAX_TUPLE_BYTES + 2 * MAX_PART_BYTES);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Frame {
    Hello(Hello),
    /// Ends a handshake, and says why.
    Refusal(String),
    Channel {
        from: ExecutorId,
        to: ExecutorId,
        message: ChannelMessage,
    },
    Credit {
        from: ExecutorId,
        to: ExecutorId,
        credit: Credit,
    },
    Acks {
        to: ExecutorId,
        acks: Acks,
    },
    /// The sender had a connection break, so any pending tree may have lost a tuple or an ack.
    Lost,
    /// Keeps a quiet connection from counting as dead.
    Ping,
    /// The sender has finished all its work, so the end of this connection loses nothing.
    Goodbye,
    Checkpoint(CheckpointMessage),
    Bulletin(Bulletin),
}

/// Who is speaking, and to whom.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub cluster_id: String,
    pub topology_id: String,
    pub generation: Generation,
    /// Every frame of the connection belongs to it.
    pub attempt: AttemptId,
    pub from: u32,
    pub from_epoch: Epoch,
    pub to: u32,
}

mod kind {
    pub const HELLO: u8 = 1;
    pub const REFUSAL: u8 = 2;
    pub const BATCH: u8 = 3;
    pub const END: u8 = 4;
    pub const CREDIT: u8 = 5;
    pub const ACKS: u8 = 6;
    pub const LOST: u8 = 7;
    pub const PING: u8 = 8;
    pub const GOODBYE: u8 = 9;
    pub const BARRIER: u8 = 10;
    pub const WATERMARK: u8 = 11;
    pub const CHECKPOINT: u8 = 12;
    pub const BULLETIN: u8 = 13;
    pub const ROUND: u8 = 14;
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        let bulk = match self {
            Frame::Channel { message, .. } => message.size(),
            Frame::Acks { acks, .. } => size_of_val(&acks.edges[..]),
            _ => 0,
        };
        let mut out = Writer(Vec::with_capacity(HEADER_BYTES + 64 + bulk));
        out.0.resize(HEADER_BYTES, 0);
        let (kind, _) = match self {
            Frame::Hello(hello) => (kind::HELLO, out.put(hello)),
            Frame::Refusal(why) => (kind::REFUSAL, out.put(why)),
            Frame::Channel { from, to, message: ChannelMessage::End { for_good } } => {
                (kind::END, out.put(&(from, to, for_good)))
            }
            Frame::Channel { from, to, message: ChannelMessage::Barrier(number) } => {
                (kind::BARRIER, out.put(&(from, to, number)))
            }
            Frame::Channel { from, to, message: ChannelMessage::Watermark(marks) } => {
                let plain = |mark: &Watermark| (mark.time.map(Timestamp::unix_micros), mark.flow);
                let readers: Vec<_> =
                    marks.for_readers.iter().map(|(at, it)| (at, plain(it))).collect();
                (kind::WATERMARK, out.put(&(from, to, plain(&marks.own), readers)))
            }
            Frame::Channel { from, to, message: ChannelMessage::Round(marker) } => {
                (kind::ROUND, out.put(&(from, to, marker)))
            }
            Frame::Checkpoint(message) => (kind::CHECKPOINT, out.put(message)),
            Frame::Bulletin(bulletin) => (kind::BULLETIN, out.put(bulletin)),
            Frame::Channel { from, to, message: ChannelMessage::Batch(batch) } => {
                let Batch { seed, tuples, waited_ms, runs, roots, slots, positions, text, bytes } =
                    batch;
                out.put(&(from, to, seed, tuples, waited_ms)).array(runs).array(roots).array(slots);
                (kind::BATCH, out.array(positions).array(text.as_bytes()).array(bytes))
            }
            Frame::Credit { from, to, credit } => (kind::CREDIT, out.put(&(from, to, credit))),
            Frame::Acks { to, acks } => {
                (kind::ACKS, out.put(&(to, &acks.notices)).array(&acks.edges))
            }
            Frame::Lost => (kind::LOST, &mut out),
            Frame::Ping => (kind::PING, &mut out),
            Frame::Goodbye => (kind::GOODBYE, &mut out),
        };
        seal(kind, out.0)
    }

    /// Reads the next frame, with `payload` as scratch space. Anything that is not a sound frame
    /// of at most `limit` bytes gives `InvalidData`.
    pub async fn read(
        wire: &mut (impl AsyncRead + Unpin),
        limit: usize,
        payload: &mut Vec<u8>,
    ) -> io::Result<Frame> {
        let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        let mut header = [0; HEADER_BYTES];
        wire.read_exact(&mut header).await?;
        let [first, second, version, kind, a, b, c, d, ..] = header;
        let len = u32::from_le_bytes([a, b, c, d]) as usize;
        if [first, second] != MAGIC {
            return invalid("the bytes are not a frame".into());
        }
        if version != VERSION {
            return invalid(format!(
                "the frame has version {version}, and this worker reads {VERSION}"
            ));
        }
        if len > limit {
            return invalid(format!("a frame of {len} bytes is over the limit of {limit}"));
        }
        // What one huge frame needed is given back at the next.
        payload.truncate(len.max(2 * MAX_BATCH_BYTES));
        payload.shrink_to(2 * payload.len());
        if payload.len() < len {
            payload.resize(len, 0);
        }
        let payload = &mut payload[..len];
        wire.read_exact(payload).await?;
        if checksum(&header, payload) != header[8..] {
            return invalid("the frame's checksum is wrong".into());
        }
        Self::decode(kind, payload)
            .map_or_else(|| invalid(format!("a frame of type {kind} is malformed")), Ok)
    }

    fn decode(kind: u8, payload: &[u8]) -> Option<Frame> {
        let mut reader = Reader(payload);
        let frame = match kind {
            kind::HELLO => Frame::Hello(reader.take()?),
            kind::REFUSAL => Frame::Refusal(reader.take()?),
            kind::END => {
                let (from, to, for_good) = reader.take()?;
                Frame::Channel { from, to, message: ChannelMessage::End { for_good } }
            }
            kind::BARRIER => {
                let (from, to, number) = reader.take()?;
                Frame::Channel { from, to, message: ChannelMessage::Barrier(number) }
            }
            kind::WATERMARK => {
                let mark = |(micros, flow): (Option<i64>, Flow)| Watermark {
                    time: micros.and_then(Timestamp::from_unix_micros),
                    flow,
                };
                let (from, to, own, readers): (_, _, _, Vec<(usize, _)>) = reader.take()?;
                let for_readers = readers.into_iter().map(|(at, it)| (at, mark(it))).collect();
                let marks = Marks { own: mark(own), for_readers };
                Frame::Channel { from, to, message: ChannelMessage::Watermark(marks) }
            }
            kind::ROUND => {
                let (from, to, marker) = reader.take()?;
                Frame::Channel { from, to, message: ChannelMessage::Round(marker) }
            }
            kind::CHECKPOINT => Frame::Checkpoint(reader.take()?),
            kind::BULLETIN => Frame::Bulletin(reader.take()?),
            kind::BATCH => {
                let (from, to, seed, tuples, waited_ms) = reader.take()?;
                let runs = reader.array()?;
                let roots = reader.array()?;
                let slots = reader.array()?;
                let positions = reader.array()?;
                let text = str::from_utf8(reader.bytes()?).ok()?.into();
                let bytes = reader.bytes()?.into();
                let batch =
                    Batch { seed, tuples, waited_ms, runs, roots, slots, positions, text, bytes };
                Frame::Channel { from, to, message: ChannelMessage::Batch(batch) }
            }
            kind::CREDIT => {
                Frame::Credit { from: reader.take()?, to: reader.take()?, credit: reader.take()? }
            }
            kind::ACKS => Frame::Acks {
                to: reader.take()?,
                acks: Acks { notices: reader.take()?, edges: reader.array()? },
            },
            kind::LOST => Frame::Lost,
            kind::PING => Frame::Ping,
            kind::GOODBYE => Frame::Goodbye,
            _ => return None,
        };
        reader.0.is_empty().then_some(frame)
    }
}

/// Fills in the header at the start of `frame`.
pub(super) fn seal(kind: u8, mut frame: Vec<u8>) -> Vec<u8> {
    let (header, payload) = frame.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&[MAGIC[0], MAGIC[1], VERSION, kind]);
    header[4..8].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    let sum = checksum(header, payload);
    header[8..].copy_from_slice(&sum);
    frame
}

/// Reads the frame at the start of `bytes`.
pub(crate) fn read_slice(mut bytes: &[u8]) -> io::Result<Frame> {
    crate::checkpoint::expect_ready(Frame::read(&mut bytes, MAX_FRAME_BYTES, &mut Vec::new()))
}

fn checksum(header: &[u8], payload: &[u8]) -> [u8; 8] {
    let seed = u64::from_le_bytes(std::array::from_fn(|at| header[at]));
    xxhash_rust::xxh3::xxh3_64_with_seed(payload, seed).to_le_bytes()
}

struct Writer(Vec<u8>);

impl Writer {
    fn put(&mut self, value: &impl Serialize) -> &mut Self {
        postcard::to_io(value, &mut self.0).expect("writing plain data to memory cannot fail");
        self
    }

    fn array<T: Pod>(&mut self, items: &[T]) -> &mut Self {
        self.put(&size_of_val(items)).0.extend_from_slice(bytemuck::cast_slice(items));
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<T: DeserializeOwned>(&mut self) -> Option<T> {
        let value;
        (value, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(value)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len: usize = self.take()?;
        self.0.split_off(..len)
    }

    fn array<T: Pod>(&mut self) -> Option<Vec<T>> {
        let bytes = self.bytes().filter(|bytes| bytes.len() % size_of::<T>() == 0)?;
        Some(bytemuck::pod_collect_to_vec(bytes))
    }
}

#[cfg(test)]
mod tests;
