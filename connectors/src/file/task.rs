//! Emits the records of a task's splits in turn, and keeps each until it is acked.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::time::Duration;

use storm_runtime::{Context, Due, Next, Result, Retries, SpoutCollector, Value};

use super::input::crc;
use super::paths::{Paths, unreadable};
use super::progress::Progress;
use super::split::{Split, Step};
use super::unacked::Unacked;
use super::{FileSpoutOptions, rotation};
use crate::fields::outputs;
use crate::record::reader::{Decoder, Found, Item, Layout, Mark, raw_record};

/// Each is kept open.
const MAX_FOLLOWED: usize = 512;

/// How often a pattern is matched again under `follow`, and a file that failed is tried again.
const RESCAN: Duration = Duration::from_secs(1);

pub struct Task {
    pub context: Context,
    pub layout: Layout,
    pub paths: Paths,
    pub follows: bool,
    /// The one at the front is being read.
    pub turns: VecDeque<Turn>,
    pub finished: Vec<Split>,
    /// The logs of any task that have been seen with rotated files.
    rotating: BTreeSet<String>,
    partitions: u64,
    /// Whether the engine has heard of every split.
    is_announced: bool,
    next_scan: Duration,
    chunk: Vec<u8>,
    pub unacked: Unacked,
    pub retries: Retries<u64>,
    pub progress: Option<Progress>,
}

pub struct Turn {
    pub split: Split,
    /// From 1, once the engine has heard of it.
    partition: Option<u64>,
    due: Duration,
    /// Until the end of the file is first reached, under `start: latest`.
    pub is_skipping: bool,
    is_missed: bool,
}

impl Task {
    pub fn new(options: &FileSpoutOptions, context: &Context) -> Result<Self> {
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
    pub fn owns(&self, key: &str) -> bool {
        let tasks = self.context.component().tasks().len();
        // A CRC's own low bits may be the same for a whole run of numbered names.
        let hash = u64::from(crc(key.as_bytes())).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        hash as usize % tasks == self.context.task_index()
    }

    pub fn add(&mut self, split: Split, is_skipping: bool) {
        let (partition, due, is_missed) = Default::default();
        self.turns.push_back(Turn { split, partition, due, is_skipping, is_missed });
        self.is_announced = false;
    }

    /// The logs that the path names, with those in `known`. A rotated file counts as its log.
    pub fn logs<'a>(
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
    pub fn next(&mut self, out: &mut SpoutCollector<u64>) -> Next {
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
                    match emit(id, text, end, decoder, out) {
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
        let Some((text, origin, line, end)) = self.unacked.get(id) else { return };
        match (due, origin.decoder.get()) {
            (Due::GiveUp(_, why), _) => {
                out.reject(
                    raw_record(text.into()),
                    format_args!("line {line} of {}: {why}", origin.name),
                );
                self.unacked.ack(id);
            }
            // It was read once, and reads the same again.
            (_, decoder) => drop(emit(id, text, end, decoder.unwrap_or(&Decoder::Line), out)),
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
    end: Mark,
    decoder: &Decoder,
    out: &mut SpoutCollector<u64>,
) -> Result<bool, String> {
    if let Decoder::Line = decoder {
        out.emit_tracked(id, (text,));
        return Ok(true);
    }
    Ok(decoder.read(text, end)?.map(|cells| out.emit_tracked(id, cells)).is_some())
}

fn reject_file(name: &str, cause: String, out: &mut SpoutCollector<u64>) {
    out.reject(Value::Map([("file".to_owned(), name.into())].into()), cause);
}

pub fn size(split: &Split) -> u64 {
    split.path.metadata().map_or(0, |file| file.len())
}
