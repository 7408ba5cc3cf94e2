//! Emits the records of a task's splits, and keeps each until it is acked.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use storm_runtime::{
    Context, Due, Entries, Error, FailReason, Next, Result, Retries, Spout, SpoutCollector, Value,
};

use super::input::crc;
use super::paths::{Paths, unreadable};
use super::progress::Progress;
use super::split::{Split, Step};
use super::unacked::Unacked;
use super::{FileSpoutOptions, rotation, stdin};
use crate::fields::outputs;
use crate::record::reader::{Decoder, Found, Item, Layout, raw_record};

/// Each is kept open.
const MAX_FOLLOWED: usize = 512;

/// How often a pattern is matched again under `follow`, and a file that failed is tried again.
const RESCAN: Duration = Duration::from_secs(1);

/// Starts the entries that mark files whose existing lines are still being skipped. Alone, it marks
/// that the topology has started. No path holds a NUL.
const SKIPPING: &str = "\0";

/// Emits the records of files as tracked tuples, and stores how far each file is acked.
///
/// Each file belongs to one task. A failed record is replayed until it has used up its retries, and
/// then rejected. So is, at once, one that cannot be read.
pub struct FileSpout {
    options: FileSpoutOptions,
    task: Option<Task>,
}

struct Task {
    context: Context,
    layout: Layout,
    paths: Paths,
    follows: bool,
    /// The one at the front is being read.
    turns: VecDeque<Turn>,
    finished: Vec<Split>,
    /// The logs of any task that have been seen with rotated files.
    rotating: BTreeSet<String>,
    partitions: u64,
    /// Whether the engine has heard of every split.
    is_announced: bool,
    next_scan: Duration,
    chunk: Vec<u8>,
    unacked: Unacked,
    retries: Retries<u64>,
    progress: Option<Progress>,
}

struct Turn {
    split: Split,
    /// From 1, once the engine has heard of it.
    partition: Option<u64>,
    due: Duration,
    /// Until the end of the file is first reached, under `skip_existing`.
    is_skipping: bool,
    is_missed: bool,
}

impl FileSpout {
    /// Makes one task's instance.
    pub fn new(options: FileSpoutOptions) -> Self {
        Self { options, task: None }
    }
}

impl Spout for FileSpout {
    type Id = u64;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let (mut task, restored) = (Task::new(&self.options, context)?, context.restored());
        let files = match task.follows {
            true => task
                .logs(restored.names().filter(|name| !name.starts_with(SKIPPING)))
                .map_err(Error::fatal)?,
            false => task.paths.existing().map_err(Error::fatal)?,
        };
        for (key, path) in files {
            if task.owns(&key) {
                let position = restored.get(&key)?.filter(|_| self.options.resume);
                let is_due =
                    restored.is_empty() || restored.get(&format!("{SKIPPING}{key}"))? == Some(true);
                let is_skipping = self.options.skip_existing && is_due && path.exists();
                task.add(Split::new(key, path, position), is_skipping);
            }
        }
        if !task.follows {
            task.progress = Progress::new(|| task.turns.iter().map(|it| size(&it.split)).sum());
        }
        self.task = Some(task);
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        Ok(self.task.as_mut().map_or(Next::Done, |task| task.next(out)))
    }

    #[inline]
    fn ack(&mut self, id: u64) -> Result<()> {
        if let Some(task) = &mut self.task {
            task.retries.acked(&id);
            task.unacked.ack(id);
        }
        Ok(())
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.task.iter_mut().for_each(|task| task.retries.failed(id, reason));
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let Some(Task { context, turns, finished, .. }) = &self.task else { return Ok(()) };
        if self.options.skip_existing && context.task_index() == 0 {
            entries.put(SKIPPING, &true)?;
        }
        for turn in turns.iter().filter(|turn| turn.is_skipping) {
            entries.put(format!("{SKIPPING}{}", turn.split.key), &true)?;
        }
        let open = turns.iter().filter(|turn| !turn.is_skipping).map(|turn| &turn.split);
        for split in open.chain(finished) {
            if let Some(position) = split.position.get() {
                entries.put(&split.key, &position)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for FileSpout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSpout").field("options", &self.options).finish_non_exhaustive()
    }
}

/// The same with no stored position, for standard input and `resume: false`.
pub struct Forgetful(FileSpout);

impl Forgetful {
    pub fn new(options: FileSpoutOptions) -> Self {
        let follow = options.follow && !options.is_stdin();
        Self(FileSpout::new(FileSpoutOptions { follow, ..options }))
    }
}

impl Spout for Forgetful {
    type Id = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        if !self.0.options.is_stdin() {
            return self.0.open(context);
        }
        let task = self.0.task.insert(Task::new(&self.0.options, context)?);
        if context.task_index() == 0 {
            *stdin::WAKER.lock() = Some(context.waker());
            task.add(Split::stdin(&task.layout), false);
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        self.0.next(out)
    }

    fn ack(&mut self, id: u64) -> Result<()> {
        self.0.ack(id)
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.0.fail(id, reason)
    }
}

impl Task {
    fn new(options: &FileSpoutOptions, context: &Context) -> Result<Self> {
        let (turns, finished, partitions, is_announced, next_scan, chunk, unacked, progress) =
            Default::default();
        Ok(Self {
            context: context.clone(),
            layout: options.layout(outputs(context))?,
            paths: Paths::new(context.resources_dir(), &options.path),
            follows: options.follow,
            rotating: BTreeSet::new(),
            retries: Retries::new(context),
            turns,
            finished,
            partitions,
            is_announced,
            next_scan,
            chunk,
            unacked,
            progress,
        })
    }

    /// By the key alone, so that tasks agree even if they see different files.
    fn owns(&self, key: &str) -> bool {
        let tasks = self.context.component().tasks().len();
        // A CRC's own low bits may be the same for a whole run of numbered names.
        let hash = u64::from(crc(key.as_bytes())).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        hash as usize % tasks == self.context.task_index()
    }

    fn add(&mut self, split: Split, is_skipping: bool) {
        let (partition, due, is_missed) = Default::default();
        self.turns.push_back(Turn { split, partition, due, is_skipping, is_missed });
        self.is_announced = false;
    }

    /// The logs that the path names, with those in `known`. A rotated file counts as its log.
    fn logs<'a>(
        &mut self,
        known: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<(String, std::path::PathBuf)>, String> {
        let mut keys: BTreeSet<_> =
            known.filter(|key| self.paths.includes(key)).map(String::from).collect();
        let files: BTreeSet<_> = self.paths.list()?.into_iter().map(|(key, _)| key).collect();
        for key in &files {
            // `worker.1` is a log of its own, unless there is or was a `worker`.
            let is_log = |log: &&str| {
                self.paths.includes(log)
                    && (log.ends_with(".log")
                        || [&files, &keys, &self.rotating].iter().any(|it| it.contains(*log)))
            };
            let log = rotation::logs_of(key).find(is_log);
            self.rotating.extend(log.map(String::from));
            keys.insert(log.unwrap_or(key).into());
        }
        keys.retain(|key| self.owns(key));
        if keys.len() > MAX_FOLLOWED {
            return Err(format!(
                "a task can follow {MAX_FOLLOWED} files: narrow `path`, or add tasks"
            ));
        }
        Ok(keys.into_iter().map(|key| (key.clone(), self.paths.path(&key))).collect())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Next {
        if let Some(due) = self.retries.next_due(out.now()) {
            // Its time says nothing of the file that is being read.
            out.set_partition(0);
            self.retry(due, out);
            out.close_partition(0);
            return Next::More;
        }
        if self.retries.is_full() || self.unacked.is_full() {
            return Next::Idle;
        }
        if let Some(turn) = self.turns.front_mut()
            && let Some(reading) = &mut turn.split.reading
            && let Some(Found { item, line, end }) = reading.reader.next()
        {
            let origin = &reading.origin;
            reading.mark = end;
            let (record, cause) = match item {
                Item::Unreadable(why) => {
                    reject_file(&origin.name, format!("cannot read {}: {why}", origin.name), out);
                    return Next::More;
                }
                _ if turn.is_skipping => {
                    origin.reach(end);
                    return Next::More;
                }
                Item::Bad(record, why) => (record, why),
                Item::Record(text, decoder) => {
                    out.set_partition(turn.partition.unwrap_or_default());
                    origin.decoder.get_or_init(|| decoder.clone());
                    let id = self.unacked.keep(origin, line, end, text);
                    match emit(id, text, decoder, out) {
                        Ok(true) => {}
                        Ok(false) => self.unacked.ack(id),
                        Err(why) => {
                            let cause = format_args!("line {line} of {}: {why}", origin.name);
                            out.reject(raw_record(text.into()), cause);
                            self.unacked.ack(id);
                        }
                    }
                    return Next::More;
                }
            };
            out.reject(raw_record(record), format_args!("line {line} of {}{cause}", origin.name));
            self.unacked.pass(origin, end);
            return Next::More;
        }
        self.refill(out)
    }

    fn retry(&mut self, due: Due<u64>, out: &mut SpoutCollector<u64>) {
        let (Due::Replay(id) | Due::GiveUp(id, _)) = due;
        let Some((text, origin, line)) = self.unacked.get(id) else { return };
        match (due, origin.decoder.get()) {
            (Due::GiveUp(_, why), _) => {
                out.reject(
                    raw_record(text.into()),
                    format_args!("line {line} of {}: {why}", origin.name),
                );
                self.unacked.ack(id);
            }
            // It was read once, and reads the same again.
            (_, decoder) => drop(emit(id, text, decoder.unwrap_or(&Decoder::Line), out)),
        }
    }

    /// Reads on in a finite file, or in the next log that is due.
    fn refill(&mut self, out: &mut SpoutCollector<u64>) -> Next {
        let now = out.now();
        if self.follows && self.paths.is_pattern() && now >= self.next_scan {
            self.next_scan = now + RESCAN;
            self.scan();
        }
        if !std::mem::replace(&mut self.is_announced, true) {
            for turn in self.turns.iter_mut().filter(|turn| turn.partition.is_none()) {
                self.partitions += 1;
                out.open_partition(*turn.partition.insert(self.partitions));
            }
        }
        if self.follows && !self.turns.is_empty() {
            self.turns.rotate_left(1);
            let due = self.turns.iter().position(|turn| turn.due <= now);
            self.turns.rotate_left(due.unwrap_or(0));
        }
        let Some(turn) = self.turns.front_mut().filter(|turn| turn.due <= now) else {
            let is_done = !self.follows && self.turns.is_empty() && self.retries.is_empty();
            return if is_done { Next::Done } else { Next::Idle };
        };
        let (split, partition) = (&mut turn.split, turn.partition.unwrap_or_default());
        let key = Path::new(&split.key).to_owned();
        let is_wanted = |rotated: &Path| {
            let key = key.with_file_name(rotated.file_name().unwrap_or_default());
            !turn.is_skipping && self.paths.includes(&key.to_string_lossy())
        };
        let step = match self.follows {
            true => split.follow(&self.layout, &mut self.chunk, now, &is_wanted),
            false => split.read(&self.layout, &mut self.chunk),
        };
        if let (Some(progress), Some(offset)) = (&mut self.progress, split.progress()) {
            progress.reach(offset);
        }
        match step {
            Ok(Step::More) => {}
            Ok(Step::Wait(pause)) => {
                turn.due = now + pause;
                if std::mem::take(&mut turn.is_skipping) {
                    self.context.request_checkpoint();
                }
                out.partition_caught_up(partition);
                return if pause.is_zero() { Next::Idle } else { Next::More };
            }
            Ok(Step::Gap(why)) => self.context.report_error(why),
            Ok(Step::Damaged(why)) => reject_file(&split.path.to_string_lossy(), why, out),
            Ok(Step::Done(end)) => {
                end.iter().for_each(|(origin, mark)| self.unacked.pass(origin, *mark));
                self.finish(out);
            }
            Ok(Step::Missing) if self.paths.is_pattern() => self.finish(out),
            Ok(Step::Missing) => {
                if !std::mem::replace(&mut turn.is_missed, true) {
                    let path = split.path.display();
                    self.context
                        .report_error(format_args!("waiting for {path}, which does not exist"));
                }
                (turn.due, turn.is_skipping) = (now + RESCAN / 4, false);
                out.partition_caught_up(partition);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                turn.due = now + RESCAN / 50
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.follows => {
                reject_file(&split.path.to_string_lossy(), unreadable(&split.path, &error), out);
                self.finish(out);
            }
            Err(error) => {
                turn.due = now + 5 * RESCAN;
                self.context.report_error(unreadable(&split.path, &error));
                if !self.follows {
                    self.context.halt_local_run(&unreadable(&split.path, &error));
                }
            }
        }
        Next::More
    }

    fn scan(&mut self) {
        let known: BTreeSet<_> = self.turns.iter().map(|turn| turn.split.key.clone()).collect();
        match self.logs(known.iter().map(String::as_str)) {
            Ok(logs) => (logs.into_iter().filter(|(key, _)| !known.contains(key)))
                .for_each(|(key, path)| self.add(Split::new(key, path, None), false)),
            Err(why) => self.context.report_error(why),
        }
    }

    fn finish(&mut self, out: &mut SpoutCollector<u64>) {
        let Some(Turn { mut split, partition, .. }) = self.turns.pop_front() else { return };
        out.close_partition(partition.unwrap_or_default());
        self.progress.iter_mut().for_each(|progress| progress.finish_file(size(&split)));
        self.progress.take_if(|_| self.turns.is_empty());
        split.reading = None;
        self.finished.extend((!self.follows).then_some(split));
    }
}

/// Returns whether `text` held a record.
#[inline]
fn emit(
    id: u64,
    text: &str,
    decoder: &Decoder,
    out: &mut SpoutCollector<u64>,
) -> Result<bool, String> {
    if let Decoder::Line = decoder {
        out.emit_tracked(id, (text,));
        return Ok(true);
    }
    Ok(decoder.read(text)?.map(|cells| out.emit_tracked(id, cells)).is_some())
}

fn reject_file(name: &str, cause: String, out: &mut SpoutCollector<u64>) {
    out.reject(Value::Map([("file".to_owned(), name.into())].into()), cause);
}

fn size(split: &Split) -> u64 {
    split.path.metadata().map_or(0, |file| file.len())
}
