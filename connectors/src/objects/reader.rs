//! The thread that lists a task's objects and turns its pieces into batches of values.
//!
//! It is ahead of the task by a few batches at most, and ends once the task has dropped its channels.

use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::task::Waker;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use storm_runtime::internal::write_value;
use storm_runtime::{Value, Values};

use super::ledger::{Position, Progress, Turns};
use super::source::{Object, Source, no_match};
use super::window::{Fetch, Window};
use crate::FileSpoutOptions;
use crate::file::input::{CHUNK_BYTES, GZIP_MAGIC};
use crate::record::Record;
use crate::record::reader::{Found, Item, Layout, Mark, Reader, raw_record};
use crate::service::ServiceError;

const BATCH_BYTES: usize = 256 << 10;
const BATCH_ROWS: usize = 4096;
/// How much of a text is fetched at a time.
const AHEAD_BYTES: u64 = 8 << 20;

/// How soon a call that has failed is made again.
const RETRY: Duration = Duration::from_secs(1);
/// The least time between two listings under `follow`, and the time for each object listed.
const LIST_INTERVAL: Duration = Duration::from_secs(1);
const LIST_INTERVAL_PER_OBJECT: Duration = Duration::from_millis(1);

/// Why an object cannot be read, although it may have been sound.
pub const REPLACED: &str = "it was removed or replaced while it was read";

pub enum Event {
    /// The task answers with the objects to read, in order.
    Listed(Vec<Object>),
    /// The object that is being read has this many pieces.
    Opened(usize),
    Batch(Batch),
    /// The object is done with. An error says why the rest of it cannot be read.
    Closed(Result<(), String>),
    /// A call has failed, and will be made again.
    Outage(ServiceError),
}

/// Records that follow each other in one piece.
#[derive(Default)]
pub struct Batch {
    pub piece: usize,
    pub rows: Vec<Row>,
    /// The values of the rows, one after another.
    pub values: Vec<u8>,
    /// Whether the piece ends with it.
    pub is_last: bool,
}

pub struct Row {
    /// The number of its line, or of its row in a Parquet file, from 1.
    pub number: u64,
    pub end: Mark,
    pub content: Content,
}

pub enum Content {
    /// The row's values start at this offset.
    Values(usize),
    /// The record as far as it can be shown, and why it is bad, to follow "line 3 of x".
    Bad(Box<(Value, String)>),
}

/// The way to the task.
#[derive(Clone)]
pub struct Outlet {
    pub events: SyncSender<Event>,
    pub waker: Waker,
}

impl Outlet {
    fn send(&self, event: Event) -> io::Result<()> {
        self.events.send(event).map_err(|_| io::Error::other("its task has closed"))?;
        self.waker.wake_by_ref();
        Ok(())
    }

    /// Makes a call until it succeeds, or the task has closed.
    fn with_retry<T>(&self, call: impl Fn() -> Result<T, ServiceError>) -> io::Result<T> {
        loop {
            match call() {
                Ok(answer) => return Ok(answer),
                Err(error) => self.send(Event::Outage(error))?,
            }
            std::thread::sleep(RETRY);
        }
    }

    /// Adds a row, and sends the batch once it is full.
    #[inline]
    fn add(&self, batch: &mut Batch, row: Row, bytes: &mut usize) -> io::Result<()> {
        // A bad record is held as a value of its own.
        *bytes += if let Content::Bad(_) = row.content { BATCH_BYTES / 4 } else { 0 };
        batch.rows.push(row);
        if batch.rows.len() < BATCH_ROWS && batch.values.len() + *bytes < BATCH_BYTES {
            return Ok(());
        }
        *bytes = 0;
        let next = Batch { piece: batch.piece, ..Batch::default() };
        self.send(Event::Batch(std::mem::replace(batch, next)))
    }
}

pub struct ObjectReader {
    pub options: FileSpoutOptions,
    pub outputs: Vec<String>,
    pub source: Arc<Source>,
    pub turns: Turns,
    pub outlet: Outlet,
    pub plans: Receiver<Vec<(Object, Position)>>,
}

impl ObjectReader {
    /// Fails only once the task has closed.
    pub fn run(&self) -> io::Result<()> {
        loop {
            let listed = self.outlet.with_retry(|| match self.source.list()? {
                none if none.is_empty() && !self.options.follow => {
                    Err(no_match(&self.options.path))
                }
                listed => Ok(listed),
            })?;
            let interval = LIST_INTERVAL.max(LIST_INTERVAL_PER_OBJECT * listed.len() as u32);
            self.outlet.send(Event::Listed(listed))?;
            for (object, position) in self.plans.recv().map_err(io::Error::other)? {
                // The library for Parquet panics at some kinds of damage.
                let read = catch_unwind(AssertUnwindSafe(|| self.read(&object, &position)));
                let outcome = read.unwrap_or_else(|_| Err("it is damaged".into()));
                self.outlet.send(Event::Closed(outcome))?;
            }
            if !self.options.follow
                || !matches!(self.plans.recv_timeout(interval), Err(RecvTimeoutError::Timeout))
            {
                return Ok(());
            }
        }
    }

    fn read(&self, object: &Object, position: &Position) -> Result<(), String> {
        let layout = self.options.layout(&self.outputs).map_err(|error| error.cause)?;
        #[cfg(feature = "parquet")]
        if layout.format == crate::FileFormat::Parquet {
            return self.read_parquet(object, position, &layout);
        }
        let mut starts = self.begin(object, position, 1).map_err(|error| error.to_string())?;
        let read = starts.try_for_each(|(_, start)| self.read_text(object, start, &layout));
        read.map_err(|error| error.to_string())
    }

    /// Says how many pieces an object has, and gives the task's own that are not done, each with the
    /// mark to go on from.
    fn begin(
        &self,
        object: &Object,
        position: &Position,
        count: usize,
    ) -> io::Result<impl Iterator<Item = (usize, Mark)>> {
        self.outlet.send(Event::Opened(count))?;
        let own = (0..count).filter(|piece| self.turns.owns(object, *piece));
        Ok(own.filter_map(|piece| match position.pieces.get(&piece) {
            None => Some((piece, Mark::default())),
            Some(Progress::Before(mark)) => Some((piece, *mark)),
            Some(Progress::Done) => None,
        }))
    }

    fn fetcher(&self, object: &Object) -> Fetch {
        let source = self.source.clone();
        let outlet = self.outlet.clone();
        let object = object.clone();
        Arc::new(move |range| {
            let bytes = outlet.with_retry(|| source.read(&object, range.clone()))?;
            let whole = bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start);
            whole.ok_or_else(|| io::Error::other(REPLACED))
        })
    }

    fn read_text(&self, object: &Object, start: Mark, layout: &Layout) -> io::Result<()> {
        let window = Window::new(self.fetcher(object), object.size, AHEAD_BYTES);
        let is_gzip = window.bytes(0, object.size.min(2))?.starts_with(&GZIP_MAGIC);
        let mut plain = window.read_from(0);
        let mut unpacked = is_gzip.then(|| MultiGzDecoder::new(window.read_from(0)));
        let layout = Layout { is_live: false, is_endless: false, ..layout.clone() };
        let mut reader = Reader::new(layout, start);
        let mut batch = Batch::default();
        let mut bad_bytes = 0;
        let mut chunk = vec![0; CHUNK_BYTES];
        let outcome = loop {
            let read = match &mut unpacked {
                Some(unpacked) => unpacked.read(&mut chunk),
                None => {
                    plain.offset += reader.skip_ahead();
                    plain.read(&mut chunk)
                }
            };
            match read {
                Ok(0) => reader.end(),
                Ok(length) => reader.push(&chunk[..length]),
                Err(error) => break Err(error),
            }
            while let Some(Found { item, line, end }) = reader.next() {
                if let Some(content) = decode(item, end, &mut batch.values)? {
                    self.outlet.add(
                        &mut batch,
                        Row { number: line, end, content },
                        &mut bad_bytes,
                    )?;
                }
            }
            if matches!(read, Ok(0)) {
                break Ok(());
            }
        };
        self.outlet.send(Event::Batch(Batch { is_last: outcome.is_ok(), ..batch }))?;
        outcome
    }

    #[cfg(feature = "parquet")]
    fn read_parquet(
        &self,
        object: &Object,
        position: &Position,
        layout: &Layout,
    ) -> Result<(), String> {
        use crate::columnar::{ParquetFile, Row as Found};
        let file =
            ParquetFile::open(self.fetcher(object), object.size, &object.name, &layout.schema)?;
        let mut options = self.options.clone();
        let mut is_local = Vec::new();
        for (index, field) in self.outputs.iter().enumerate() {
            is_local.push(options.notation.has_zone_for(field) && file.has_local_times(index));
            if is_local[index] {
                options.types.entry(field.clone()).or_insert(crate::FieldType::Timestamp);
            }
        }
        let schema = options.layout(&self.outputs).map_err(|error| error.cause)?.schema;
        let starts = self.begin(object, position, file.row_groups());
        for (piece, start) in starts.map_err(|error| error.to_string())? {
            let mut batch = Batch { piece, ..Batch::default() };
            let mut bad_bytes = 0;
            let mut end =
                Mark { offset: start.offset, line: file.rows_before(piece) + start.offset };
            let outcome = file.read(piece, start.offset, &schema, &is_local, |found| {
                end.offset += 1;
                end.line += 1;
                let content = match found {
                    Found::Bad(record, why) => Content::Bad((record, format!(": {why}")).into()),
                    Found::Values(values) => {
                        batch.values.extend_from_slice(values);
                        Content::Values(batch.values.len() - values.len())
                    }
                };
                let row = Row { number: end.line, end, content };
                self.outlet.add(&mut batch, row, &mut bad_bytes).is_ok()
            });
            let last = Batch { is_last: outcome.is_ok(), ..batch };
            self.outlet.send(Event::Batch(last)).map_err(|error| error.to_string())?;
            outcome.map_err(|why| format!("after row {}: {why}", end.line))?;
        }
        Ok(())
    }
}

/// Appends the values of a record of text, if it is one.
#[inline]
fn decode(item: Item<'_>, end: Mark, values: &mut Vec<u8>) -> io::Result<Option<Content>> {
    let bad = |text, cause| Ok(Some(Content::Bad((raw_record(text), cause).into())));
    let (text, decoder) = match item {
        Item::Record(text, decoder) => (text, decoder),
        Item::Bad(text, cause) => return bad(text, cause),
        Item::Unreadable(why) => return Err(io::Error::other(why)),
    };
    let mut record = Record::default();
    match decoder.read(text, end, &mut record) {
        Ok(false) => Ok(None),
        Ok(true) => {
            let start = values.len();
            record.lend(|all| all.iter().for_each(|value| write_value(*value, values)));
            Ok(Some(Content::Values(start)))
        }
        Err(why) => bad(text.into(), format!(": {why}")),
    }
}
