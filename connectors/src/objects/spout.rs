//! Emits the rows that a task's reader has decoded, and keeps each batch until it is acked.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use smallvec::SmallVec;
use storm_runtime::internal::{needs_order, read_value};
use storm_runtime::{
    Context, Due, Entries, Error, FailReason, Next, Result, Retries, SourcePart, Spout,
    SpoutCollector, ToValue, Value, ValueRef,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ledger::{Ledger, Position, Progress, Turns};
use super::reader::{Batch, Content, Event, ObjectReader, Outlet, REPLACED, Row};
use super::source::{Object, Source};
use crate::fields::{entry, map, outputs};
use crate::file::agreement::{Agreement, disagreement};
use crate::file::peers::{self, Peers};
use crate::file::reject_file;
use crate::record::reader::Layout;
use crate::{FileFormat, FileSpoutOptions, FileStart};

/// With this many bytes in batches that are not acked, the task waits for acks.
const MAX_UNACKED_BYTES: usize = 32 << 20;
/// How many events the reader may be ahead.
const READ_AHEAD: usize = 4;

/// The partition of replayed records, whose times say nothing of any object.
const REPLAYS: u64 = 0;

/// Without `REWINDS` it stores no position.
pub struct ObjectSpout<const REWINDS: bool> {
    options: FileSpoutOptions,
    task: Option<Task>,
}

/// An object that the reader has been given.
struct Job {
    object: Object,
    /// Its name in messages.
    shown: String,
    part: SourcePart,
    partition: u64,
}

struct HeldBatch {
    job: Rc<Job>,
    batch: Batch,
    /// The id of its first row.
    first: u64,
    emitted: usize,
    is_acked: Vec<bool>,
    /// How many rows at its start are acked.
    acked: usize,
}

impl HeldBatch {
    fn bytes(&self) -> usize {
        self.batch.values.len() + self.batch.rows.len() * size_of::<Row>()
    }
}

enum Reading {
    /// The task has yet to open its first partition.
    Unopened,
    Open(Receiver<Event>, Sender<Vec<(Object, Position)>>),
    Ended,
}

struct Task {
    context: Context,
    options: FileSpoutOptions,
    layout: Layout,
    fields: Vec<String>,
    source: Arc<Source>,
    turns: Turns,
    ledger: Ledger,
    reading: Reading,
    /// The objects that the reader has yet to close. It is reading the first.
    jobs: VecDeque<Rc<Job>>,
    /// The batches from the oldest unacked row on. Only the last has rows that are not emitted.
    held: VecDeque<HeldBatch>,
    held_bytes: usize,
    next_id: u64,
    retries: Retries<u64>,
    last_partition: u64,
    /// The partition that holds the watermark back for the objects of the next listing.
    awaited: Option<u64>,
    peers: Option<Peers>,
    /// The check that all tasks have listed the objects that they share, with those that are read now.
    agreement: Option<(Agreement, Vec<Object>)>,
}

impl<const REWINDS: bool> ObjectSpout<REWINDS> {
    pub fn new(options: FileSpoutOptions) -> Self {
        Self { options, task: None }
    }
}

impl<const REWINDS: bool> Spout for ObjectSpout<REWINDS> {
    type Id = u64;

    fn rewinds() -> bool {
        REWINDS
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let options = self.options.clone();
        let layout = options.layout(outputs(context))?;
        let turns = Turns {
            task: context.task_index(),
            // A task with nothing to read would not hold the watermark for its next object.
            tasks: if options.follow { 1 } else { context.component().tasks().len() },
            splits_objects: layout.format == FileFormat::Parquet && !needs_order(context),
        };
        let restored = if REWINDS { context.restored() } else { Entries::default() };
        self.task = Some(Task {
            context: context.clone(),
            fields: layout.fields("line"),
            layout,
            source: Source::new(&options, context.resources_dir()).map_err(Error::fatal)?.into(),
            options,
            turns,
            ledger: Ledger::restore(&restored, turns)?,
            reading: Reading::Unopened,
            jobs: VecDeque::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            next_id: 0,
            retries: Retries::new(context),
            last_partition: REPLAYS,
            awaited: None,
            peers: None,
            agreement: None,
        });
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        self.task.as_mut().map_or(Ok(Next::Done), |task| task.next(out))
    }

    #[inline]
    fn ack(&mut self, id: u64) -> Result<()> {
        if let Some(task) = &mut self.task {
            task.retries.acked(&id);
            task.ack(id);
        }
        Ok(())
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.task.iter_mut().for_each(|task| task.retries.failed(id, reason));
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<u64>,
    ) -> Result<()> {
        let task = self.task.as_ref().ok_or_else(|| Error::retry("it is not open"))?;
        if entry(position, "row").is_none() && entry(record, "line").is_some() {
            return crate::file::replay::replay(&task.layout, record, position, out);
        }
        let mut values = Vec::new();
        for (index, field) in task.fields.iter().enumerate() {
            let value = entry(record, field).ok_or_else(|| Error::retry("it lacks a field"))?;
            let typed = task.layout.schema.retype(index, value.to_value_ref());
            values.push(typed.map_err(Error::reject)?.unwrap_or_else(|| value.clone()));
        }
        out.emit(values);
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let Some(task) = self.task.as_mut().filter(|_| REWINDS) else { return Ok(()) };
        if let Some(oldest) = task.held.front() {
            record_progress(oldest, &mut task.ledger);
        }
        task.ledger.store(entries)
    }
}

impl Task {
    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        if let Some(due) = self.retries.next_due(out.now()) {
            self.retry(due, out);
            return Ok(Next::More);
        }
        if self.retries.is_full() {
            return Ok(Next::Idle);
        }
        let Some(held) = self.held.back_mut().filter(|it| it.emitted < it.batch.rows.len()) else {
            return self.refill(out);
        };
        let id = held.first + held.emitted as u64;
        let row = &held.batch.rows[held.emitted];
        held.emitted += 1;
        match &row.content {
            Content::Values(start) => {
                out.set_partition(held.job.partition);
                out.set_position(&held.job.part, row.number);
                emit(id, &held.batch.values[*start..], self.fields.len(), out);
            }
            Content::Bad(bad) => {
                let (record, cause) = &**bad;
                reject(&held.job, unit(&self.layout), row.number, record.clone(), cause, out);
                self.ack(id);
            }
        }
        Ok(Next::More)
    }

    /// The index of a row's batch, and the row's index in it.
    #[inline]
    fn find(&self, id: u64) -> Option<(usize, usize)> {
        let batch = self.held.partition_point(|held| held.first <= id).checked_sub(1)?;
        let row = (id - self.held[batch].first) as usize;
        (row < self.held[batch].batch.rows.len()).then_some((batch, row))
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        if let Some((batch, row)) = self.find(id) {
            let held = &mut self.held[batch];
            held.is_acked[row] = true;
            held.acked += held.is_acked[held.acked..].iter().take_while(|it| **it).count();
        }
        self.release();
    }

    /// Lets go of the oldest batches, as far as they are acked.
    #[inline]
    fn release(&mut self) {
        while let Some(held) = self.held.pop_front_if(|held| held.acked == held.batch.rows.len()) {
            self.held_bytes -= held.bytes();
            record_progress(&held, &mut self.ledger);
        }
    }

    fn retry(&mut self, due: Due<u64>, out: &mut SpoutCollector<u64>) {
        let (Due::Replay(id) | Due::GiveUp(id, _)) = due;
        let Some((batch, row)) = self.find(id) else { return };
        let HeldBatch { job, batch, .. } = &self.held[batch];
        let Row { number, content: Content::Values(start), .. } = batch.rows[row] else { return };
        let mut values = &batch.values[start..];
        out.set_partition(REPLAYS);
        out.set_position(&job.part, number);
        if let Due::GiveUp(_, why) = due {
            let value = |name: &String| Some((name.clone(), read_value(&mut values)?.into()));
            let record = Value::Map(self.fields.iter().filter_map(value).collect());
            reject(job, unit(&self.layout), number, record, &format!(": {why}"), out);
            self.ack(id);
        } else {
            emit(id, values, self.fields.len(), out);
        }
        out.close_partition(REPLAYS);
    }

    /// Acts on the reader's next event. Every row so far has been emitted when it is called.
    fn refill(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        let event = match &self.reading {
            Reading::Unopened => return self.start(out).map(|()| Next::More),
            Reading::Open(..) if self.held_bytes >= MAX_UNACKED_BYTES => return Ok(Next::Idle),
            Reading::Open(events, _) => next_event(events),
            Reading::Ended => {
                self.check_agreement(out);
                self.check_peers(out);
                let is_done = self.retries.is_empty()
                    && self.agreement.is_none()
                    && self.peers.as_ref().is_none_or(Peers::is_done);
                return Ok(if is_done { Next::Done } else { Next::Idle });
            }
        };
        match event {
            Ok(Event::Listed(listed)) => self.plan(&listed, out),
            Ok(Event::Opened(count)) => {
                let position = self.jobs.front().and_then(|job| self.ledger.position(&job.object));
                position.into_iter().for_each(|position| position.count = Some(count));
            }
            Ok(Event::Batch(batch)) => self.hold(batch),
            Ok(Event::Closed(outcome)) => self.close_job(outcome, out),
            Ok(Event::Outage(error)) => return Err(error.raise(&self.context)),
            Err(TryRecvError::Empty) => return Ok(Next::Idle),
            Err(TryRecvError::Disconnected) if self.awaited.is_some() || !self.jobs.is_empty() => {
                return Err(Error::fatal("its reader has stopped"));
            }
            Err(TryRecvError::Disconnected) => self.reading = Reading::Ended,
        }
        Ok(Next::More)
    }

    fn start(&mut self, out: &mut SpoutCollector<u64>) -> Result<()> {
        let partition = self.open_partition("a new file", out);
        if self.turns.task >= self.turns.tasks {
            out.close_partition(partition);
            self.reading = Reading::Ended;
            return Ok(());
        }
        self.awaited = Some(partition);
        let (sender, events) = mpsc::sync_channel(READ_AHEAD);
        let (planner, plans) = mpsc::channel();
        let reader = ObjectReader {
            options: self.options.clone(),
            outputs: outputs(&self.context).into(),
            source: self.source.clone(),
            turns: self.turns,
            outlet: Outlet { events: sender, waker: self.context.waker() },
            plans,
        };
        let waker = self.context.waker();
        let name = format!("{}-reader", self.context.component().id());
        let thread = std::thread::Builder::new().name(name).spawn(move || {
            let _ = reader.run();
            drop(reader);
            waker.wake();
        });
        thread.map_err(Error::fatal)?;
        self.reading = Reading::Open(events, planner);
        Ok(())
    }

    fn open_partition(&mut self, name: &str, out: &mut SpoutCollector<u64>) -> u64 {
        self.last_partition += 1;
        out.open_partition(self.last_partition);
        out.name_partition(self.last_partition, name);
        self.last_partition
    }

    /// Gives the reader the objects of a listing that are not done.
    fn plan(&mut self, listed: &[Object], out: &mut SpoutCollector<u64>) {
        let skips = self.ledger.is_fresh && self.options.start == FileStart::Latest;
        if skips {
            // Until a position is stored, a restart would skip what has been written since.
            self.context.request_checkpoint();
        }
        let plan = self.ledger.plan(listed, skips);
        for (name, cause) in plan.faults {
            let shown = self.source.show(&name);
            self.report(&shown, format!("{shown} {cause}"), out);
        }
        for (object, _) in &plan.unread {
            let shown = self.source.show(&object.name);
            let part = SourcePart::new([("file", shown.as_str().into())]);
            let part = part.numbered_by(unit(&self.layout));
            let partition = self.open_partition(&shown, out);
            self.jobs.push_back(Job { object: object.clone(), shown, part, partition }.into());
        }
        match self.awaited {
            Some(awaited) if self.options.follow && self.jobs.is_empty() => {
                out.partition_caught_up(awaited);
            }
            _ => self.awaited.take().into_iter().for_each(|awaited| out.close_partition(awaited)),
        }
        if !self.options.follow {
            self.compare_with_peers(listed);
        }
        if let Reading::Open(_, planner) = &self.reading {
            // If the reader has stopped, its other channel shows that.
            let _ = planner.send(plan.unread);
        }
    }

    fn hold(&mut self, batch: Batch) {
        let Some(job) = self.jobs.front().cloned() else { return };
        let is_acked = vec![false; batch.rows.len()];
        let held = HeldBatch { job, batch, first: self.next_id, emitted: 0, is_acked, acked: 0 };
        self.next_id += held.batch.rows.len() as u64;
        self.held_bytes += held.bytes();
        self.held.push_back(held);
        self.release();
    }

    fn close_job(&mut self, outcome: Result<(), String>, out: &mut SpoutCollector<u64>) {
        let Some(job) = self.jobs.pop_front() else { return };
        // An object that no task can open is reported by one of them.
        let is_opened = self.ledger.position(&job.object).is_some_and(|it| it.count.is_some());
        if let Err(why) = outcome
            && (is_opened || self.turns.owns(&job.object, 0) || why.ends_with(REPLACED))
        {
            reject_file(&job.shown, format!("cannot read {}: {why}", job.shown), out);
        }
        if self.options.follow && self.jobs.is_empty() {
            out.partition_caught_up(job.partition);
            self.awaited = Some(job.partition);
        } else {
            out.close_partition(job.partition);
        }
    }

    /// Reports that records are missing or count twice. A run that ends must not look complete then.
    fn report(&self, file: &str, cause: String, out: &mut SpoutCollector<u64>) {
        match self.options.follow {
            true => self.context.report_error(cause),
            false => reject_file(file, cause, out),
        }
    }

    /// Starts the checks that the other tasks have listed the objects that are left to them.
    fn compare_with_peers(&mut self, listed: &[Object]) {
        let (shared, whole): (Vec<_>, Vec<_>) =
            listed.iter().partition(|it| self.turns.is_shared(it));
        let sizes = shared.iter().map(|object| (identify(object), object.size));
        let (agreement, opening) = Agreement::new(&self.context, sizes.collect());
        let unread = self.jobs.iter().map(|job| job.object.clone());
        self.agreement = Some((agreement, unread.filter(|it| self.turns.is_shared(it)).collect()));
        // Only an absolute path may lead to other files on another host.
        let tasks = self.context.component().tasks();
        let files = whole.into_iter().filter(|_| self.options.path.is_absolute());
        let files =
            files.map(|it| (identify(it), it.name.clone().into(), tasks[self.turns.owner(it, 0)]));
        self.peers = Some(Peers::once(&self.context, opening, files.collect()));
    }

    fn check_agreement(&mut self, out: &mut SpoutCollector<u64>) {
        let Some((agreement, shared)) = &mut self.agreement else { return };
        let Some(agreed) = agreement.poll(&self.context) else { return };
        for object in shared.iter().filter(|object| !agreed.contains_key(&identify(object))) {
            let file = self.source.show(&object.name);
            self.context.report_error(disagreement(&file));
            reject_file(&file, disagreement(&file), out);
        }
        self.agreement = None;
    }

    fn check_peers(&mut self, out: &mut SpoutCollector<u64>) {
        // Both read the same bulletins, and one would take the other's answers.
        let Some(peers) = self.peers.as_mut().filter(|_| self.agreement.is_none()) else { return };
        for path in peers.take_unread(&self.context, 1, out.now()) {
            let file = path.to_string_lossy();
            self.context.report_error(peers::unread(&file));
            reject_file(&file, peers::unread(&file), out);
        }
    }
}

fn identify(object: &Object) -> u64 {
    xxh3_64_with_seed([&*object.name, &*object.version].concat().as_bytes(), object.size)
}

/// Passes over an outage that the reader has since got past, or has met again.
fn next_event(events: &Receiver<Event>) -> Result<Event, TryRecvError> {
    let mut event = events.try_recv()?;
    while let Event::Outage(_) = event
        && let Ok(next) = events.try_recv()
    {
        event = next;
    }
    Ok(event)
}

/// Notes how far a batch is acked. All earlier ones must be acked.
fn record_progress(held: &HeldBatch, ledger: &mut Ledger) {
    let Batch { piece, rows, is_last, .. } = &held.batch;
    let progress = match held.acked.checked_sub(1) {
        _ if *is_last && held.acked == rows.len() => Progress::Done,
        Some(last) => Progress::Before(rows[last].end),
        None => return,
    };
    if let Some(position) = ledger.position(&held.job.object) {
        position.pieces.insert(*piece, progress);
    }
}

/// Emits the first `count` of `values`.
#[inline]
fn emit(id: u64, mut values: &[u8], count: usize, out: &mut SpoutCollector<u64>) {
    let mut row = SmallVec::<[ValueRef<'_>; 32]>::new();
    row.extend((0..count).map_while(|_| read_value(&mut values)));
    out.emit_tracked(id, row.as_slice());
}

/// What a record's number counts.
fn unit(layout: &Layout) -> &'static str {
    if layout.format == FileFormat::Parquet { "row" } else { "line" }
}

fn reject(
    job: &Job,
    unit: &str,
    number: u64,
    record: Value,
    cause: &str,
    out: &mut SpoutCollector<u64>,
) {
    let place = map([("file", job.shown.as_str().into()), (unit, Value::Int(number as i64))]);
    out.reject_at(place, record, format_args!("{unit} {number} of {}{cause}", job.shown));
}
