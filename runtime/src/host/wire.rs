//! The bytes between an executor and its twin. Pure.
//!
//! Both send frames that begin with their length in four bytes, and all numbers are little-endian.
//! A frame to the twin is one [`Request`]. A frame from it is any number of [`Answer`]s, each of which
//! begins with a byte for its kind. The twin serves requests in order, and ends each but
//! [`Request::Hints`] with [`Answer::Done`]. Its other answers may come at any time, from any of
//! the host's threads.

use std::time::Duration;

use bytemuck::cast_slice;
use storm_topology::layout::TaskId;

use crate::engine::acking::ledger::Root;
use crate::engine::transport::batch::Batch;
use crate::value::encoding::{Reader, decode, store_bytes};
use crate::{Value, ValueRef};

pub(crate) enum Request<'a> {
    /// Execute these tuples. They cross in the batch's own buffers.
    Batch(&'a Batch),
    /// So many whole seconds have passed since the start. Ticks and metrics go by this.
    Clock(u32),
    /// The bolt's input has ended, so its tasks get a tick out of turn.
    LastTick,
    Turn(&'a Turn),
    Hints(&'a Hints),
}

/// What a spout's twin is to do next, in this order.
#[derive(Default)]
pub(crate) struct Turn {
    pub is_active: bool,
    /// The ids of the trees that have ended, each doubled, and with 1 added if it has failed.
    pub verdicts: Vec<u32>,
    /// How many tuples each task may emit.
    pub allowances: Vec<u32>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Hints {
    /// How many of each stream's next emits are to come with their values, for taps.
    pub emits_to_show: u32,
    /// How many of the next opaque inputs are to.
    pub inputs_to_show: u32,
    /// The tasks that a shuffle should pass by.
    pub slow_tasks: Vec<u32>,
}

impl Request<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        match self {
            Request::Batch(batch) => {
                out.push(1);
                out.extend(batch.seed.to_le_bytes());
                store_bytes(cast_slice(&batch.runs), out);
                store_bytes(cast_slice(&batch.roots), out);
                store_bytes(cast_slice(&batch.slots), out);
                store_bytes(batch.text.as_bytes(), out);
                store_bytes(&batch.bytes, out);
            }
            Request::Clock(seconds) => {
                out.push(2);
                out.extend(seconds.to_le_bytes());
            }
            Request::LastTick => out.push(5),
            Request::Turn(turn) => {
                out.extend([3, turn.is_active.into()]);
                store_bytes(cast_slice(&turn.verdicts), out);
                store_bytes(cast_slice(&turn.allowances), out);
            }
            Request::Hints(hints) => {
                out.push(4);
                out.extend(hints.emits_to_show.to_le_bytes());
                out.extend(hints.inputs_to_show.to_le_bytes());
                store_bytes(cast_slice(&hints.slow_tasks), out);
            }
        }
        let length = (out.len() - start - 4) as u32;
        out[start..][..4].copy_from_slice(&length.to_le_bytes());
    }
}

/// What a twin says. An `input` is an index into the bolt's inputs.
pub(crate) enum Answer<'a> {
    /// The answers that follow are about these roots, which the twin got with its inputs.
    Anchors(&'a [u8]),
    Emit(Emit<'a>),
    /// So many inputs are acked, and these are their edges.
    Ack {
        input: usize,
        count: u32,
        edges: u64,
    },
    /// An input has failed. One that is opaque and held comes with its values, and also `packed` if
    /// the host can do that. Otherwise those are empty.
    Fail {
        input: usize,
        task: TaskId,
        values: Encoded<'a>,
        packed: &'a [u8],
    },
    ResetTimeout {
        task: TaskId,
    },
    /// An input has been held for half of the message timeout.
    Holding {
        task: TaskId,
    },
    /// A sample of `execute`. Of its `values`, only the key's are filled in unless it `is_shown`.
    Executed {
        sample: Sample,
        task: TaskId,
        is_shown: bool,
        values: Encoded<'a>,
    },
    /// A sample of the time until an ack.
    Processed(Sample),
    /// A long request is getting somewhere.
    Alive,
    /// The oldest request is done. `held` counts a bolt's unacked inputs, and `has_more` holds
    /// unless a spout was asked and had nothing.
    Done {
        busy: Duration,
        held: u32,
        has_more: bool,
    },
}

pub(crate) struct Sample {
    pub input: usize,
    /// How many tuples it stands for.
    pub weight: u32,
    pub took: Duration,
}

pub(crate) struct Emit<'a> {
    pub from: TaskId,
    /// An index into the component's streams.
    pub stream: usize,
    /// How many tuples these are. In a series, each delivery is one of its own.
    pub tuples: u64,
    /// The id of the tree that a spout opens with it.
    pub tree: Option<u32>,
    pub direct: Option<TaskId>,
    /// The values, if a subscriber or a tap needs them.
    pub values: Option<Encoded<'a>>,
    /// The class of a value that has no typed form, and stands in `values` as text.
    pub untyped: Option<&'a str>,
    /// The tuple in the host's own encoding, if a hosted subscriber is in another worker.
    packed: &'a [u8],
    deliveries: &'a [[u8; DELIVERY_BYTES]],
}

/// A delivery is a task in two bytes, and then the number of an object, or one of the two below.
const DELIVERY_BYTES: usize = 10;
const PACKED_TUPLE: i64 = -1;
const DROPPED_TUPLE: i64 = -2;

mod flag {
    pub const TREE: u8 = 1;
    pub const DIRECT: u8 = 2;
    pub const VALUES: u8 = 4;
    pub const UNTYPED: u8 = 8;
    pub const PACKED: u8 = 16;
    pub const SERIES: u8 = 32;
}

/// A tuple's values as one tagged list.
#[derive(Clone, Copy)]
pub(crate) struct Encoded<'a>(&'a [u8]);

impl Encoded<'_> {
    pub fn decode(self) -> Option<Vec<Value>> {
        match decode(self.0)? {
            Value::List(values) => Some(values),
            _ => None,
        }
    }
}

impl<'a> Emit<'a> {
    /// The tasks of hosted subscribers that get the tuple, each with the value that stands for it.
    /// There is none if a full feedback edge has dropped it.
    #[inline]
    pub fn deliveries(&self) -> impl ExactSizeIterator<Item = (u16, Option<ValueRef<'a>>)> {
        self.deliveries.iter().map(|&[low, high, number @ ..]| {
            let value = match i64::from_le_bytes(number) {
                PACKED_TUPLE => Some(ValueRef::Bytes(self.packed)),
                DROPPED_TUPLE => None,
                number => Some(ValueRef::Int(number)),
            };
            (u16::from_le_bytes([low, high]), value)
        })
    }

    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        let [flags] = reader.array()?;
        let has = |flag| flags & flag != 0;
        let from = task(reader)?;
        let stream = index(reader)?;
        let count = index(reader)?;
        let (deliveries, _) = reader.0.split_off(..count * DELIVERY_BYTES)?.as_chunks();
        Some(Self {
            from,
            stream,
            deliveries,
            tuples: if has(flag::SERIES) { count as u64 } else { 1 },
            tree: if has(flag::TREE) { Some(word(reader)?) } else { None },
            direct: if has(flag::DIRECT) { Some(task(reader)?) } else { None },
            values: if has(flag::VALUES) { Some(Encoded(reader.sized()?)) } else { None },
            untyped: match has(flag::UNTYPED) {
                true => Some(str::from_utf8(reader.sized()?).ok()?),
                false => None,
            },
            packed: if has(flag::PACKED) { reader.sized()? } else { &[] },
        })
    }
}

impl<'a> Answer<'a> {
    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.array()? {
            [1] => Answer::Anchors(reader.sized()?),
            [2] => Answer::Emit(Emit::decode(reader)?),
            [3] => {
                Answer::Ack { input: index(reader)?, count: word(reader)?, edges: long(reader)? }
            }
            [4] => Answer::Fail {
                input: index(reader)?,
                task: task(reader)?,
                values: Encoded(reader.sized()?),
                packed: reader.sized()?,
            },
            [5] => Answer::ResetTimeout { task: task(reader)? },
            [6] => Answer::Holding { task: task(reader)? },
            [7] => Answer::Executed {
                sample: sample(reader)?,
                task: task(reader)?,
                is_shown: reader.array()? != [0],
                values: Encoded(reader.sized()?),
            },
            [8] => Answer::Processed(sample(reader)?),
            [9] => Answer::Alive,
            [10] => Answer::Done {
                busy: Duration::from_nanos(long(reader)?),
                held: word(reader)?,
                has_more: reader.array()? != [0],
            },
            _ => return None,
        })
    }
}

/// Fills `roots` with those of an [`Answer::Anchors`], each once.
#[inline]
pub(crate) fn read_roots(bytes: &[u8], roots: &mut Vec<Root>) {
    roots.clear();
    roots.extend(bytes.as_chunks().0.iter().map(|root| Root(u64::from_le_bytes(*root))));
    if roots.len() > 1 {
        roots.sort_unstable();
        roots.dedup();
    }
}

fn sample(reader: &mut Reader<'_>) -> Option<Sample> {
    let input = index(reader)?;
    let weight = word(reader)?;
    Some(Sample { input, weight, took: Duration::from_nanos(long(reader)?) })
}

#[inline]
fn index(reader: &mut Reader<'_>) -> Option<usize> {
    Some(u16::from_le_bytes(reader.array()?).into())
}

#[inline]
fn task(reader: &mut Reader<'_>) -> Option<TaskId> {
    Some(TaskId(index(reader)? as u32))
}

#[inline]
fn word(reader: &mut Reader<'_>) -> Option<u32> {
    Some(u32::from_le_bytes(reader.array()?))
}

#[inline]
fn long(reader: &mut Reader<'_>) -> Option<u64> {
    Some(u64::from_le_bytes(reader.array()?))
}
