//! The flat batch: many tuples in six reusable buffers.
//!
//! Each value is a fixed-size slot, and text and bytes lie in arenas, so a tuple is written without
//! allocating and read in place. Consecutive tuples that share their source, target, stream and
//! roots form a run, which states those once. Edge ids are not stored: both ends derive them from
//! the batch's seed. Where event time needs it, a marker among the runs names the partition of those
//! that follow. Source positions are listed apart, one for each tuple at which they change. A
//! remote hop sends the same buffers, and checks them on arrival.

use bytemuck::{Pod, Zeroable};

use super::payload::Payload;
use crate::engine::acking::ledger::Root;
use crate::engine::plan::ExecutorId;
use crate::engine::time::PartitionId;
use crate::position::{MAX_PART_BYTES, PositionRef};
use crate::value::encoding::{self, MAX_DEPTH, tag};
use crate::value::{Nested, NestedForm};
use crate::{DecimalRef, Error, Result, Timestamp, ValueRef};

#[cfg(target_endian = "big")]
compile_error!("batches cross the wire in little-endian order");

/// The most that one tuple's values and roots may take.
pub(crate) const MAX_TUPLE_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Slot {
    tag: u32,
    /// A number's two halves, or the start and length of a piece of an arena.
    low: u32,
    high: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub source: u16,
    pub target: u16,
    /// An index into the plan's streams, which fixes how many slots each tuple has.
    pub stream: u32,
    pub tuples: u32,
    /// How many of the batch's next roots its tuples belong to.
    pub roots: u32,
}

impl Run {
    /// No task or executor has this number.
    const NOBODY: u16 = u16::MAX;

    /// A run of no tuples, with a partition's spout as its source and its number as its stream.
    fn marker(partition: Option<PartitionId>) -> Self {
        let (source, stream) = partition.map_or((Self::NOBODY, 0), |it| (it.spout.0, it.number));
        Self { source, target: Self::NOBODY, stream, tuples: 0, roots: 0 }
    }

    #[inline]
    pub fn is_marker(&self) -> bool {
        self.target == Self::NOBODY && self.tuples == 0 && self.roots == 0
    }

    /// The partition that a marker names.
    pub fn partition(&self) -> Option<PartitionId> {
        let partition = PartitionId { spout: ExecutorId(self.source), number: self.stream };
        (self.source != Self::NOBODY).then_some(partition)
    }
}

/// The source position of the tuples from number `first_tuple` up to the next such entry.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PositionEntry {
    pub first_tuple: u32,
    /// The start and length of the part's name in the batch's text.
    pub part: [u32; 2],
    /// The low and the high half.
    number: [u32; 2],
}

impl PositionEntry {
    #[inline]
    pub fn number(&self) -> u64 {
        u64::from(self.number[0]) | u64::from(self.number[1]) << 32
    }
}

/// All that a run's tuples have in common.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub source: u16,
    pub target: u16,
    pub stream: u32,
    pub roots: &'a [Root],
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Batch {
    pub seed: u64,
    pub tuples: u32,
    /// How long the batch waited at the sender for credit.
    pub waited_ms: u32,
    pub runs: Vec<Run>,
    pub roots: Vec<Root>,
    pub slots: Vec<Slot>,
    pub positions: Vec<PositionEntry>,
    pub text: String,
    pub bytes: Vec<u8>,
}

/// A tuple's size, or a refusal if no batch may hold it.
#[inline]
pub(crate) fn check_size(values: &[ValueRef<'_>], roots: &[Root]) -> Result<usize> {
    let mut size = size_of_val(roots);
    for value in values {
        size += size_of::<Slot>()
            + match value {
                ValueRef::String(text) => text.len(),
                ValueRef::Bytes(bytes) => bytes.len(),
                ValueRef::Decimal(_) | ValueRef::Nested(_) => rare_size(value)?,
                _ => 0,
            };
    }
    if size > MAX_TUPLE_BYTES {
        return Err(Error::reject(format_args!(
            "a tuple of {size} bytes is over the limit of {MAX_TUPLE_BYTES}"
        )));
    }
    Ok(size)
}

fn rare_size(value: &ValueRef<'_>) -> Result<usize> {
    match value {
        ValueRef::Decimal(decimal) => Ok(decimal.text().len()),
        ValueRef::Nested(nested) => encoding::encoded_len(*nested).ok_or_else(|| {
            Error::reject(format_args!("lists and maps may nest {MAX_DEPTH} deep in a tuple"))
        }),
        _ => Ok(0),
    }
}

impl Batch {
    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&self.runs[..])
            + size_of_val(&self.roots[..])
            + size_of_val(&self.slots[..])
            + size_of_val(&self.positions[..])
            + self.text.len()
            + self.bytes.len()
    }

    /// How many of its tuples belong to no tree.
    pub fn untracked(&self) -> u32 {
        self.runs.iter().filter(|run| run.roots == 0).map(|run| run.tuples).sum()
    }

    pub fn clear(&mut self) {
        self.tuples = 0;
        self.runs.clear();
        self.roots.clear();
        self.slots.clear();
        self.positions.clear();
        self.text.clear();
        self.bytes.clear();
    }

    /// The random id of the delivery of its tuple number `index`: SplitMix64 from the seed.
    #[inline]
    pub fn edge(&self, index: u32) -> u64 {
        let id = self.seed.wrapping_add(u64::from(index).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let id = (id ^ (id >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let id = (id ^ (id >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        id ^ (id >> 31)
    }

    /// Says which partition the tuples that follow stem from. A batch starts with none.
    pub fn name_partition(&mut self, partition: Option<PartitionId>) {
        self.runs.pop_if(|last| last.is_marker());
        self.runs.push(Run::marker(partition));
    }

    /// Says where the tuples that follow came from. A batch starts with no position.
    pub fn name_position(&mut self, PositionRef { part: name, number }: PositionRef<'_>) {
        let last = self.positions.last().filter(|last| self.part_of(last) == name);
        let part = last.map(|last| last.part);
        let part = part.unwrap_or_else(|| halves(store_text(&mut self.text, name)));
        let entry = PositionEntry { first_tuple: self.tuples, part, number: halves(number) };
        self.positions.push(entry);
    }

    /// Says that the tuples that follow came from another record of the part that was named last.
    #[inline(always)]
    pub fn renumber(&mut self, number: u64) {
        let part = self.positions.last().map_or([0; 2], |last| last.part);
        self.positions.push(PositionEntry {
            first_tuple: self.tuples,
            part,
            number: halves(number),
        });
    }

    /// The source position of the tuple with this number.
    pub fn position(&self, tuple: u32) -> PositionRef<'_> {
        let entry = self.positions[..self.positions_through(tuple)].last();
        entry.map_or_else(PositionRef::default, |entry| self.position_of(entry))
    }

    /// How many position entries there are for the tuples up to and with this one.
    #[inline]
    pub fn positions_through(&self, tuple: u32) -> usize {
        // Often each tuple has an entry of its own, which spares the search.
        match self.positions.get(tuple as usize) {
            Some(own) if own.first_tuple == tuple => tuple as usize + 1,
            _ => self.positions.partition_point(|entry| entry.first_tuple <= tuple),
        }
    }

    #[inline]
    pub fn position_of(&self, entry: &PositionEntry) -> PositionRef<'_> {
        PositionRef { part: self.part_of(entry), number: entry.number() }
    }

    /// A name that a peer has garbled is empty.
    #[inline]
    fn part_of(&self, entry: &PositionEntry) -> &str {
        let [start, len] = entry.part.map(|half| half as usize);
        self.text.get(start..start.saturating_add(len.min(MAX_PART_BYTES))).unwrap_or_default()
    }

    /// Appends a tuple that has passed [`check_size`].
    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope<'_>, values: &(impl Payload + ?Sized)) {
        let Envelope { source, target, stream, roots } = envelope;
        let has_roots = |all: &[Root]| match roots {
            [] => true,
            [only] => all.last() == Some(only),
            several => all.ends_with(several),
        };
        match self.runs.last_mut() {
            Some(run)
                if (run.source, run.target, run.stream) == (source, target, stream)
                    && run.roots as usize == roots.len()
                    && has_roots(&self.roots) =>
            {
                run.tuples += 1;
            }
            _ => {
                self.runs.push(Run {
                    source,
                    target,
                    stream,
                    tuples: 1,
                    roots: roots.len() as u32,
                });
                // For so few, this beats a call of `memcpy`.
                for &root in roots {
                    self.roots.push(root);
                }
            }
        }
        self.tuples += 1;
        values.write(self);
    }

    #[inline(always)]
    pub(super) fn write_values(&mut self, values: &[ValueRef<'_>]) {
        for value in values {
            // In two registers. A whole slot would go through the stack, and stall on the way.
            let (tag, word) = match *value {
                ValueRef::String(text) => (tag::STRING, store_text(&mut self.text, text)),
                ValueRef::Int(value) => (tag::INT, value as u64),
                ValueRef::Float(value) => (tag::FLOAT, value.to_bits()),
                ValueRef::Timestamp(value) => (tag::TIMESTAMP, value.unix_micros() as u64),
                ValueRef::Decimal(value) if let Some(digits) = value.borrowed_text() => {
                    (tag::DECIMAL, store_text(&mut self.text, digits))
                }
                _ => self.store_other(value),
            };
            self.slots.push(Slot { tag: tag.into(), low: word as u32, high: (word >> 32) as u32 });
        }
    }

    /// Appends the values of another batch's tuple without reading them. Its texts mostly lie end to
    /// end there, and are then copied as one.
    #[inline(always)]
    pub(super) fn copy_values(&mut self, from: &Batch, slots: &[Slot]) {
        let source = from.text.as_str();
        let mut uncopied = 0..0;
        for &slot in slots {
            let mut start = slot.low as usize;
            if slot.is_in_text() {
                if start != uncopied.end {
                    if !uncopied.is_empty() {
                        self.text.push_str(&source[uncopied.clone()]);
                    }
                    uncopied.start = start;
                }
                uncopied.end = slot.range().end;
                start += self.text.len();
                start -= uncopied.start;
            } else if slot.is_in_bytes() {
                start = self.bytes.len();
                self.bytes.extend_from_slice(&from.bytes[slot.range()]);
            }
            self.slots.push(Slot { low: start as u32, ..slot });
        }
        self.text.push_str(&source[uncopied]);
    }

    fn store_other(&mut self, value: &ValueRef<'_>) -> (u8, u64) {
        let start = self.bytes.len();
        match *value {
            ValueRef::Null => (tag::NULL, 0),
            ValueRef::Bool(value) => (tag::BOOL, value.into()),
            ValueRef::Int(value) => (tag::INT, value as u64),
            ValueRef::Float(value) => (tag::FLOAT, value.to_bits()),
            ValueRef::Timestamp(value) => (tag::TIMESTAMP, value.unix_micros() as u64),
            ValueRef::Decimal(value) => (tag::DECIMAL, store_text(&mut self.text, &value.text())),
            ValueRef::String(text) => (tag::STRING, store_text(&mut self.text, text)),
            ValueRef::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                (tag::BYTES, piece(start, bytes.len()))
            }
            ValueRef::Nested(_) => {
                encoding::write(*value, &mut self.bytes);
                (tag::LIST, piece(start, self.bytes.len() - start))
            }
        }
    }

    /// Reads a slot that this process wrote, or that [`Batch::values_are_sound`] has checked.
    #[inline(always)]
    pub fn value(&self, slot: &Slot) -> ValueRef<'_> {
        let text = || self.text.get(slot.range());
        if slot.tag == u32::from(tag::STRING) {
            text().map_or(ValueRef::Null, ValueRef::String)
        } else if slot.tag == u32::from(tag::INT) {
            ValueRef::Int(slot.as_word() as i64)
        } else if slot.tag == u32::from(tag::TIMESTAMP) {
            ValueRef::Timestamp(Timestamp::nearest(slot.as_word() as i64))
        } else if slot.tag == u32::from(tag::DECIMAL) {
            text().map_or(ValueRef::Null, |digits| ValueRef::Decimal(DecimalRef::trusted(digits)))
        } else {
            self.read(slot).unwrap_or(ValueRef::Null)
        }
    }

    fn read(&self, slot: &Slot) -> Option<ValueRef<'_>> {
        let word = slot.as_word();
        let text = || self.text.get(slot.range());
        let bytes = || self.bytes.get(slot.range());
        Some(match u8::try_from(slot.tag).ok()? {
            tag::NULL => ValueRef::Null,
            tag::BOOL => ValueRef::Bool(word != 0),
            tag::INT => ValueRef::Int(word as i64),
            tag::FLOAT => ValueRef::Float(f64::from_bits(word)),
            tag::TIMESTAMP => ValueRef::Timestamp(Timestamp::from_unix_micros(word as i64)?),
            tag::DECIMAL => ValueRef::Decimal(DecimalRef::trusted(text()?)),
            tag::STRING => ValueRef::String(text()?),
            tag::BYTES => ValueRef::Bytes(bytes()?),
            tag::LIST => ValueRef::Nested(Nested(NestedForm::Encoded(bytes()?))),
            _ => return None,
        })
    }

    /// Whether every slot of a batch from a peer can be read. Pieces may not outweigh their
    /// arenas, or a small batch could stand for endless work.
    pub fn values_are_sound(&self) -> bool {
        let mut unclaimed = self.text.len() + self.bytes.len();
        let mut claim = |slot: &Slot| {
            unclaimed.checked_sub(slot.high as usize).map(|rest| unclaimed = rest).is_some()
        };
        self.slots.iter().all(|slot| {
            if slot.tag == u32::from(tag::STRING) {
                return self.text.get(slot.range()).is_some() && claim(slot);
            }
            match self.read(slot) {
                Some(ValueRef::Bytes(_)) => claim(slot),
                Some(ValueRef::Decimal(decimal)) => {
                    claim(slot) && DecimalRef::checked(&decimal.text()).is_some()
                }
                Some(ValueRef::Nested(Nested(NestedForm::Encoded(bytes)))) => {
                    claim(slot) && encoding::decode(bytes).is_some()
                }
                other => other.is_some(),
            }
        })
    }
}

#[inline(always)]
fn store_text(arena: &mut String, text: &str) -> u64 {
    let start = arena.len();
    arena.push_str(text);
    piece(start, text.len())
}

#[inline]
fn piece(start: usize, len: usize) -> u64 {
    start as u64 | (len as u64) << 32
}

#[inline]
fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

impl Slot {
    #[inline]
    fn is_in_text(&self) -> bool {
        self.tag == u32::from(tag::STRING) || self.tag == u32::from(tag::DECIMAL)
    }

    #[inline]
    fn is_in_bytes(&self) -> bool {
        self.tag == u32::from(tag::BYTES) || self.tag == u32::from(tag::LIST)
    }

    #[inline]
    fn as_word(&self) -> u64 {
        u64::from(self.low) | u64::from(self.high) << 32
    }

    #[inline]
    fn range(&self) -> std::ops::Range<usize> {
        self.low as usize..(u64::from(self.low) + u64::from(self.high)) as usize
    }
}
