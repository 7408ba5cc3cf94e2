//! Publishes each record once, in part files that appear whole.
//!
//! A task has an open part for each folder that it has records for. A part is sealed once it is large
//! or old enough, or before the topology stops, and is published when a checkpoint that lists it has
//! committed. Until then it is only in memory and in checkpoints, which store each chunk of it once.
//! So it needs nothing of the disk that it was begun on.
//!
//! A restored part is never added to. It is published at once, under a name that follows from the
//! checkpoint alone, so that any number of restores publish the same file.

use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use storm_runtime::internal::{commits_are_final, precedes_stop, put_blob};
use storm_runtime::{Bolt, Collector, Context, Entries, Error, Result, Tuple, Value};

use super::destination::{Destination, Part};
use super::encoder::{Chunk, Encoder, Packing};
use super::file::{FileSinkOptions, Roll};
use super::template::Template;

/// With more folders than this, the part that has waited longest for a record is sealed.
const MAX_OPEN_PARTS: usize = 1024;
/// With more bytes than this in open parts, or than one part may have, the largest is sealed.
const MAX_OPEN_BYTES: usize = 128 << 20;

/// A task that has sealed this many bytes since its snapshot waits for that to commit.
const MAX_SEALED_BYTES: usize = 64 << 20;
/// What a sealed part counts for at least, so that their number is bounded too.
const MIN_SEALED_BYTES: usize = 64 << 10;
/// How long it waits before it takes as much again. The checkpoint may have been aborted, and then
/// the next barrier is behind the inputs that wait.
const PATIENCE: Duration = Duration::from_secs(30);

/// The newest rows of a part become a chunk at this size.
const MAX_CHUNK_BYTES: usize = 4 << 20;
/// Fewer bytes than this are stored again with each checkpoint, and not as a chunk.
const MIN_CHUNK_BYTES: usize = 32 << 10;

/// The start of the name of each task's entry, which its writer's name follows.
const WRITER_ENTRY: &str = "writer ";

struct OpenPart {
    number: u64,
    opened_at: Duration,
    /// The number of its latest record, among those of the task.
    latest_record: u64,
    chunks: Vec<Chunk>,
    /// The rows after those in `chunks`.
    tail: Vec<u8>,
    bytes: usize,
}

impl OpenPart {
    fn end_chunk(&mut self) {
        self.chunks.push(self.tail.as_slice().into());
        self.tail.clear();
    }
}

struct SealedPart {
    number: u64,
    folder: String,
    content: Vec<Chunk>,
    /// The first checkpoint that lists it.
    checkpoint: Option<u64>,
}

/// What a checkpoint has of one task. Its chunks are entries of their own.
#[derive(Serialize, Deserialize)]
struct Stored {
    task: usize,
    root: String,
    packing: Packing,
    parts: Vec<StoredPart>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    number: u64,
    folder: String,
    chunks: usize,
    state: StoredState,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredState {
    /// The chunks are rows, and these bytes are the rows that follow them.
    Open { tail: Value },
    /// The chunks are the file.
    Sealed { checkpoint: u64 },
}

/// How far the task's latest snapshot has come.
#[derive(Clone, Copy, PartialEq)]
enum Snapshot {
    Committed,
    Taken { at: Duration },
}

pub struct PartFiles {
    context: Context,
    roll: Roll,
    template: Template,
    encoder: Encoder,
    destination: Destination,
    /// This instance's name. It is random, so that no other instance of any topology uses its file
    /// names.
    writer: String,
    /// The open part of each folder.
    open: HashMap<Vec<u8>, OpenPart>,
    open_bytes: usize,
    sealed: Vec<SealedPart>,
    /// What the parts count for that were sealed since the latest snapshot.
    sealed_bytes: usize,
    /// The names of the parts that have receipts, each with the last checkpoint that may list it.
    published: Vec<(String, u64)>,
    parts_opened: u64,
    records: u64,
    /// The number of the latest snapshot, or else of the restored checkpoint.
    checkpoint: u64,
    snapshot: Snapshot,
    row: Vec<u8>,
}

impl PartFiles {
    /// Opens a task, and publishes its share of the restored parts.
    pub fn new(options: &FileSinkOptions, context: &Context) -> Result<Self> {
        let template = options.template()?;
        for input in context.component().inputs() {
            template.check_input(input.component(), input.fields())?;
        }
        let destination = Destination::new(&template.root, options, context)?;
        let stage = destination.make_stage()?;
        tracing::info!("publishing parts in {}", destination.root);
        if context.task_index() == 0 {
            super::parts_v1::finish(context, stage.as_deref())?;
        }
        context.tick_every(PATIENCE / 6);
        let restored = context.restored();
        let mut sink = Self {
            context: context.clone(),
            roll: options.roll(),
            template,
            encoder: Encoder::new(options, context),
            destination,
            writer: format!("{:016x}", fastrand::u64(..)),
            open: HashMap::default(),
            open_bytes: 0,
            sealed: Vec::new(),
            sealed_bytes: 0,
            published: Vec::new(),
            parts_opened: 0,
            records: 0,
            checkpoint: restored.checkpoint(),
            snapshot: Snapshot::Committed,
            row: Vec::new(),
        };
        for name in restored.names() {
            if let Some(writer) = name.strip_prefix(WRITER_ENTRY)
                && let Some(stored) = restored.get(name)?
            {
                sink.restore(writer, stored, &restored, options)?;
            }
        }
        Ok(sink)
    }

    fn restore(
        &mut self,
        writer: &str,
        stored: Stored,
        restored: &Entries,
        options: &FileSinkOptions,
    ) -> Result<()> {
        #[cfg(feature = "parquet")]
        self.encoder.learn_from(&stored.packing);
        if stored.task % self.context.component().tasks().len() != self.context.task_index() {
            return Ok(());
        }
        // The parts go where the sink writes now, since its `path` may have been mended.
        let former = (stored.root != self.destination.root)
            .then(|| Destination::new(&stored.root, options, &self.context).ok())
            .flatten();
        let mut due = Vec::new();
        for part in stored.parts {
            let checkpoint = match part.state {
                StoredState::Open { .. } => self.checkpoint,
                StoredState::Sealed { checkpoint } => checkpoint,
            };
            let name = part_name(checkpoint, writer, part.number, &stored.packing);
            self.published.push((name.clone(), self.checkpoint));
            let was_shown = |former: &Destination| former.has_shown(&name).unwrap_or(false);
            if self.destination.has_shown(&name)? || former.as_ref().is_some_and(was_shown) {
                continue;
            }
            let mut content = Vec::new();
            for index in 0..part.chunks {
                content.push(to_chunk(restored.get(&chunk_entry(writer, part.number, index))?)?);
            }
            if let StoredState::Open { tail } = part.state {
                content.push(to_chunk(Some(tail))?);
                content = stored.packing.pack(content)?;
            }
            due.push((part.folder, name, content));
        }
        let due = due.iter().map(|(folder, name, content)| Part { folder, name, content });
        let due: Vec<_> = due.collect();
        if due.is_empty() { Ok(()) } else { self.destination.publish(&due, drop) }
    }

    /// Seals the open parts that `is_due` picks, the oldest first.
    fn seal(&mut self, mut is_due: impl FnMut(&OpenPart) -> bool) -> Result<()> {
        let mut due: Vec<_> = self.open.extract_if(|_, part| is_due(part)).collect();
        due.sort_by_key(|(_, part)| part.number);
        for (folder, mut part) in due {
            #[cfg(feature = "parquet")]
            self.encoder.report_new_types(&self.context);
            self.open_bytes -= part.bytes;
            part.end_chunk();
            let content = self.encoder.packing.pack(part.chunks)?;
            let bytes: usize = content.iter().map(|chunk| chunk.len()).sum();
            self.sealed_bytes += bytes.max(MIN_SEALED_BYTES);
            let folder = String::from_utf8_lossy(&folder).into_owned();
            self.sealed.push(SealedPart { number: part.number, folder, content, checkpoint: None });
        }
        Ok(())
    }

    /// Seals a part that is full, and what the limits on open parts call for.
    #[cold]
    fn make_room(&mut self, out: &mut Collector) -> Result<()> {
        let size = self.roll.size as usize;
        self.seal(|part| part.bytes >= size)?;
        if self.open.len() > MAX_OPEN_PARTS {
            let stalest = self.open.values().map(|part| part.latest_record).min();
            self.seal(|part| Some(part.latest_record) == stalest)?;
        }
        if self.open_bytes > MAX_OPEN_BYTES.max(size) {
            let largest = self.open.values().max_by_key(|part| part.bytes).map(|part| part.number);
            self.seal(|part| Some(part.number) == largest)?;
        }
        if self.sealed_bytes >= MAX_SEALED_BYTES / 2 {
            self.context.request_checkpoint();
        }
        out.pause_input(self.is_full());
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.snapshot != Snapshot::Committed && self.sealed_bytes >= MAX_SEALED_BYTES
    }

    fn store(&mut self, entries: &mut Entries) -> Result<()> {
        let mut parts = Vec::new();
        let mut add = |number, folder, chunks: &[Chunk], state| {
            for (index, chunk) in chunks.iter().enumerate() {
                put_blob(entries, chunk_entry(&self.writer, number, index), chunk);
            }
            parts.push(StoredPart { number, folder, chunks: chunks.len(), state });
        };
        for part in &mut self.sealed {
            let checkpoint = *part.checkpoint.get_or_insert(self.checkpoint);
            add(
                part.number,
                part.folder.clone(),
                &part.content,
                StoredState::Sealed { checkpoint },
            );
        }
        for (folder, part) in &mut self.open {
            if part.tail.len() >= MIN_CHUNK_BYTES {
                part.end_chunk();
            }
            let state = StoredState::Open { tail: Value::Bytes(part.tail.clone()) };
            add(part.number, String::from_utf8_lossy(folder).into_owned(), &part.chunks, state);
        }
        if parts.is_empty() {
            return Ok(());
        }
        parts.sort_by_key(|part| part.number);
        let stored = Stored {
            task: self.context.task_index(),
            root: self.destination.root.clone(),
            packing: self.encoder.packing.clone(),
            parts,
        };
        entries.put(format!("{WRITER_ENTRY}{}", self.writer), &stored)
    }

    /// Publishes the parts that a committed checkpoint lists.
    fn publish(&mut self, committed: u64) -> Result<()> {
        let names = self.sealed.iter().map_while(|part| {
            let checkpoint = part.checkpoint.filter(|checkpoint| *checkpoint <= committed)?;
            Some(part_name(checkpoint, &self.writer, part.number, &self.encoder.packing))
        });
        let names: Vec<_> = names.collect();
        if names.is_empty() {
            return Ok(());
        }
        let parts = self.sealed.iter().zip(&names);
        let parts = parts.map(|(it, name)| Part { folder: &it.folder, name, content: &it.content });
        let mut done = Vec::new();
        let outcome = self.destination.publish(&Vec::from_iter(parts), |index| done.push(index));
        done.sort_unstable();
        for index in done.into_iter().rev() {
            self.sealed.remove(index);
            self.published.push((names[index].clone(), self.checkpoint));
        }
        outcome
    }
}

impl Bolt for PartFiles {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let folder = self.template.folder_of(input)?;
        self.encoder.encode(input, &mut self.row)?;
        let part = match self.open.get_mut(folder) {
            Some(part) => part,
            None => {
                self.parts_opened += 1;
                self.open.entry(folder.into()).or_insert(OpenPart {
                    number: self.parts_opened,
                    opened_at: self.context.now(),
                    latest_record: 0,
                    chunks: Vec::new(),
                    tail: self.encoder.header(),
                    bytes: 0,
                })
            }
        };
        self.records += 1;
        self.open_bytes += self.row.len();
        part.latest_record = self.records;
        part.bytes += self.row.len();
        part.tail.extend_from_slice(&self.row);
        if part.tail.len() >= MAX_CHUNK_BYTES {
            part.end_chunk();
        }
        let size = self.roll.size as usize;
        if part.bytes >= size
            || self.open.len() > MAX_OPEN_PARTS
            || self.open_bytes > MAX_OPEN_BYTES.max(size)
        {
            self.make_room(out)?;
        }
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let now = self.context.now();
        if matches!(self.snapshot, Snapshot::Taken { at } if now >= at + PATIENCE) {
            self.snapshot = Snapshot::Taken { at: now };
            self.sealed_bytes = 0;
        }
        self.wake(out)
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        out.pause_input(self.is_full());
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        out.pause_input(false);
        self.seal(|_| true)?;
        if !self.sealed.is_empty() {
            self.context.request_checkpoint();
        }
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries, out: &mut Collector) -> Result<()> {
        let now = self.context.now();
        let must_publish = precedes_stop(entries) || commits_are_final(&self.context);
        let age = if must_publish { Duration::ZERO } else { self.roll.age };
        self.seal(|part| now >= part.opened_at + age)?;
        self.checkpoint = entries.checkpoint();
        self.snapshot = Snapshot::Taken { at: now };
        self.sealed_bytes = 0;
        out.pause_input(false);
        self.store(entries)
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        self.publish(checkpoint)?;
        let unlisted = self.published.extract_if(.., |(_, last)| *last < checkpoint);
        let unlisted: Vec<_> = unlisted.map(|(name, _)| name).collect();
        if !unlisted.is_empty() {
            self.destination.forget(&unlisted);
        }
        if self.is_full() {
            self.context.waker().wake();
        }
        if checkpoint >= self.checkpoint {
            self.snapshot = Snapshot::Committed;
        }
        Ok(())
    }
}

fn part_name(checkpoint: u64, writer: &str, number: u64, packing: &Packing) -> String {
    format!("part-{checkpoint:010}-{writer}-{number:06}.{}", packing.extension())
}

fn chunk_entry(writer: &str, number: u64, index: usize) -> String {
    format!("chunk {writer} {number} {index}")
}

fn to_chunk(stored: Option<Value>) -> Result<Chunk> {
    match stored {
        Some(Value::Bytes(bytes)) => Ok(bytes.into()),
        _ => Err(Error::fatal("its checkpoint lacks some rows of a part that it lists")),
    }
}
