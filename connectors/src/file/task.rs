//! Emits the records of a task's files, and keeps each until it is acked.
//!
//! Files that are behind are read one after another. Under `follow` a file then stays open, and is
//! polled in turn with the others.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use storm_runtime::internal::{is_acking, wants_more};
use storm_runtime::{Context, Due, Next, Result, Retries, SpoutCollector, Value};

use super::agreement::{Agreement, disagreement};
use super::catalog::{Catalog, RETRY};
use super::notice::Notice;
use super::partitions::Partitions;
use super::paths::unreadable;
use super::peers::{self, Peers};
use super::position::{Ending, Position, Restored, Role};
use super::progress::Progress;
use super::rotation::{self, Age};
use super::settings::Settings;
use super::split::{Presence, SETTLING, Split, Step};
use super::unacked::Unacked;
use crate::fields::map;
use crate::record::Record;
use crate::record::plain::Plain;
use crate::record::reader::{Decoder, Found, Item, Mark, raw_record};

/// How many files a task keeps open under `follow`. A scan notices when one of the others grows.
const MAX_OPEN: usize = 128;

/// How often an open file is looked at while it does not grow.
const POLL: Duration = Duration::from_millis(50);

/// How often an open file is looked at once it has not grown for a while.
const SLOW_POLL: Duration = Duration::from_millis(500);

/// The least time between two scans.
const SCAN_INTERVAL: Duration = Duration::from_millis(250);

/// The time between scans for each file listed, so that they take a small share of the time however
/// many files there are.
const SCAN_INTERVAL_PER_FILE: Duration = Duration::from_micros(250);

/// How long a live file waits for the writers of the one that it has replaced.
const MAX_HANDOVER: Duration = Duration::from_secs(30);

pub struct Task {
    pub context: Context,
    pub settings: Settings,
    pub catalog: Catalog,
    /// The splits that are open, by index. The one at the front is being read.
    open: VecDeque<usize>,
    /// The splits that are behind and not open, in the order of reading.
    backlog: VecDeque<usize>,
    next_scan: Duration,
    /// Whether the queues and the partitions have yet to follow the last scan.
    is_stale: bool,
    partitions: Partitions,
    is_stdin: bool,
    chunk: Vec<u8>,
    pub unacked: Unacked,
    pub retries: Retries<u64>,
    progress: Option<Progress>,
    peers: Option<Peers>,
    /// Nothing is read until the tasks have agreed on the files that they share.
    agreement: Option<Agreement>,
}

impl Task {
    /// Scans the files, so that the first checkpoint knows them all.
    pub fn new(context: &Context, settings: Settings, restored: Restored) -> Result<Self, String> {
        let mut task = Self::idle(context, settings, restored);
        if task.settings.is_reader() {
            task.scan(context.now())?;
        } else {
            task.is_stale = true;
        }
        let positions = task.catalog.splits.iter().map(|split| &split.position);
        let shared = positions.filter_map(|it| Some((it.shared_as()?, it.stamp.size)));
        let (agreement, opening) = Agreement::new(context, shared.collect());
        task.agreement = Some(agreement);
        task.peers = Peers::new(context, &task.settings, opening);
        if !task.settings.follows {
            let behind = task.catalog.splits.iter().filter(|split| split.is_behind());
            let behind = behind.filter(|split| !split.position.is_helping());
            task.progress = Progress::new(|| behind.map(|split| split.position.stamp.size).sum());
        }
        Ok(task)
    }

    pub fn of_stdin(context: &Context, settings: Settings) -> Self {
        let mut task = Self::idle(context, settings, Restored::Nothing);
        task.is_stdin = true;
        if task.settings.is_reader() {
            task.catalog.splits.push(Split::new(Position::default(), "standard input".into()));
            task.is_stale = true;
        }
        task
    }

    fn idle(context: &Context, settings: Settings, restored: Restored) -> Self {
        Self {
            context: context.clone(),
            catalog: Catalog::new(restored, &settings),
            settings,
            open: VecDeque::new(),
            backlog: VecDeque::new(),
            next_scan: Duration::MAX,
            is_stale: false,
            partitions: Partitions::default(),
            is_stdin: false,
            chunk: Vec::new(),
            unacked: Unacked::default(),
            retries: Retries::new(context),
            progress: None,
            peers: None,
            agreement: None,
        }
    }

    #[inline]
    pub fn next(&mut self, out: &mut SpoutCollector<u64>) -> Next {
        if let Some(due) = self.retries.next_due(out.now()) {
            // A replayed record's time says nothing of the file that is being read.
            out.set_partition(0);
            self.retry(due, out);
            out.close_partition(0);
            return Next::More;
        }
        if self.retries.is_full() || self.unacked.is_full() {
            return Next::Idle;
        }
        if self.emit_plain_run(out) || self.emit_next(out) { Next::More } else { self.refill(out) }
    }

    /// Emits the next records of the file that is being read, as far as neither they nor their place
    /// call for any care. Returns whether there were any.
    #[inline]
    fn emit_plain_run(&mut self, out: &mut SpoutCollector<u64>) -> bool {
        let Some(&at) = self.open.front() else { return false };
        let Split { reading: Some(reading), position, partition, .. } =
            &mut self.catalog.splits[at]
        else {
            return false;
        };
        let origin = &reading.origin;
        let Some(until) = position.all_new_until().filter(|_| origin.decoder.get().is_some())
        else {
            return false;
        };
        let is_acking = is_acking(out);
        let mut untracked = 0;
        let mut is_first = true;
        let has_read = reading.reader.read_plain(|Plain { text, values, decoder, end }| {
            if std::mem::take(&mut is_first) {
                out.set_partition(partition.id().unwrap_or_default());
            }
            position.mark = end;
            if self.settings.looks_again {
                position.records.add(text, decoder, self.settings.max_hashes());
            }
            out.set_position(&origin.part, end.line);
            if is_acking {
                out.emit_tracked(self.unacked.keep(origin, end.line, end, text), values);
            } else {
                out.emit(values);
                untracked += 1;
            }
            end.offset < until && wants_more(out)
        });
        if untracked > 0 {
            self.unacked.pass_many(origin, position.mark, untracked);
        }
        has_read
    }

    /// Deals with the next record of the file that is being read, if its reader has one.
    #[inline]
    fn emit_next(&mut self, out: &mut SpoutCollector<u64>) -> bool {
        let Some(&at) = self.open.front() else { return false };
        if self.catalog.splits[at].position.passes_next() && !self.pass_over(at) {
            return false;
        }
        let Split { reading: Some(reading), position, partition, .. } =
            &mut self.catalog.splits[at]
        else {
            return false;
        };
        let Some(Found { item, line, end }) = reading.reader.next() else { return false };
        let origin = &reading.origin;
        let is_skipped = position.role != Role::Source;
        let (text, decoder) = match item {
            Item::Record(text, decoder) => (text, decoder),
            Item::Unreadable(why) => {
                reading.is_abandoned = true;
                reject_file(&origin.name, format!("cannot read {}: {why}", origin.name), out);
                return true;
            }
            Item::Bad(record, cause) => {
                if !is_skipped {
                    out.reject_at(
                        place(&origin.name, line),
                        raw_record(record),
                        format_args!("line {line} of {}{cause}", origin.name),
                    );
                }
                position.mark = end;
                self.unacked.pass(origin, end, "");
                return true;
            }
        };
        let start = std::mem::replace(&mut position.mark, end);
        if self.settings.looks_again && !text.is_empty() {
            position.records.add(text, decoder, self.settings.max_hashes());
        }
        let seam = position.seam.filter(|seam| seam.offset == start.offset);
        if is_skipped {
            // No record of this file has been emitted, so there is none to wait for.
            origin.reach(end, u32::from(!text.is_empty()));
        } else if position.repeats_at(end.offset) {
            // The record is decoded, since its time may settle how later ones are read.
            drop(decoder.read(text, end, &mut Record::default()));
            self.unacked.pass(origin, end, text);
        } else if text.is_empty() && seam.is_some_and(|seam| seam.is_open || line == start.line) {
            self.unacked.pass(origin, end, text);
        } else if seam.is_some_and(|seam| seam.is_open) {
            let cause = "is the rest of a line that was read when the file seemed to be finished";
            out.reject_at(
                place(&origin.name, line),
                raw_record(text.into()),
                format_args!("line {line} of {} {cause}", origin.name),
            );
            self.unacked.pass(origin, end, text);
        } else {
            out.set_partition(partition.id().unwrap_or_default());
            origin.decoder.get_or_init(|| decoder.clone());
            let id = self.unacked.keep(origin, line, end, text);
            out.set_position(&origin.part, line);
            match emit(id, text, end, decoder, out) {
                Ok(true) => {}
                Ok(false) => self.unacked.ack(id),
                Err(why) => {
                    out.reject_at(
                        place(&origin.name, line),
                        raw_record(text.into()),
                        format_args!("line {line} of {}: {why}", origin.name),
                    );
                    self.unacked.ack(id);
                }
            }
        }
        true
    }

    /// Walks on to the next record that falls to this task. Returns false if the reader has none.
    fn pass_over(&mut self, at: usize) -> bool {
        let Split { reading: Some(reading), position, .. } = &mut self.catalog.splits[at] else {
            return false;
        };
        let mut hashes = 0;
        let start = position.mark;
        while position.passes_next()
            && let Some(Found { item, end, .. }) = reading.reader.next()
        {
            match item {
                Item::Record(text, decoder) if !text.is_empty() => {
                    hashes += 1;
                    if self.settings.looks_again {
                        position.records.add(text, decoder, self.settings.max_hashes());
                    }
                    if decoder.keeps_history() {
                        drop(decoder.read(text, end, &mut Record::default()));
                    }
                }
                Item::Unreadable(_) => {
                    reading.is_abandoned = true;
                    continue;
                }
                _ => {}
            }
            position.mark = end;
        }
        if position.mark != start {
            self.unacked.pass_many(&reading.origin, position.mark, hashes);
        }
        !position.passes_next()
    }

    fn retry(&mut self, due: Due<u64>, out: &mut SpoutCollector<u64>) {
        let (Due::Replay(id) | Due::GiveUp(id, _)) = due;
        let Some((text, origin, line, end)) = self.unacked.get(id) else { return };
        out.set_position(&origin.part, line);
        match (due, origin.decoder.get()) {
            (Due::GiveUp(_, why), _) => {
                out.reject_at(
                    place(&origin.name, line),
                    raw_record(text.into()),
                    format_args!("line {line} of {}: {why}", origin.name),
                );
                self.unacked.ack(id);
            }
            // The record was read once, and reads the same again.
            (_, decoder) => drop(emit(id, text, end, decoder.unwrap_or(&Decoder::Line), out)),
        }
    }

    /// Reads on in the next file that is due. No reader has a record when it is called.
    fn refill(&mut self, out: &mut SpoutCollector<u64>) -> Next {
        let now = out.now();
        let is_between_files = self.open.is_empty() && self.backlog.is_empty();
        if !self.is_stale
            && now >= self.next_scan
            && (self.settings.follows || is_between_files)
            && let Err(why) = self.scan(now)
        {
            self.next_scan = now + RETRY;
            self.report_transient(&why);
        }
        if std::mem::take(&mut self.is_stale) {
            self.report(out);
            self.partitions.align(&mut self.catalog, &self.settings, now, out);
            self.queue();
        }
        if !self.agree(out) {
            return Next::Idle;
        }
        self.check_peers(now, out);
        self.open_next(now);
        if !self.open.is_empty() {
            self.open.rotate_left(1);
        }
        let Some(turn) = self.open.iter().position(|at| self.catalog.splits[*at].due <= now) else {
            let is_done = self.open.is_empty()
                && self.backlog.is_empty()
                && self.next_scan == Duration::MAX
                && self.peers.as_ref().is_none_or(Peers::is_done)
                && self.retries.is_empty();
            self.progress.take_if(|_| is_done);
            let is_scan_due = now >= self.next_scan && self.backlog.is_empty();
            return match is_done {
                true => Next::Done,
                false if is_scan_due => Next::More,
                false => Next::Idle,
            };
        };
        self.open.rotate_left(turn);
        self.read(now, out)
    }

    fn scan(&mut self, now: Duration) -> Result<(), String> {
        let removed = self.catalog.scan(&self.settings, now)?;
        self.partitions.remove(removed);
        self.open.clear();
        self.backlog.clear();
        self.is_stale = true;
        let interval = SCAN_INTERVAL.max(SCAN_INTERVAL_PER_FILE * self.catalog.listed as u32);
        let is_wanted = self.settings.follows || self.catalog.has_waiting();
        self.next_scan = if is_wanted { now + interval } else { Duration::MAX };
        Ok(())
    }

    fn report(&mut self, out: &mut SpoutCollector<u64>) {
        for notice in std::mem::take(&mut self.catalog.notices) {
            match notice {
                Notice::Inexact { cause, .. } if self.settings.follows => {
                    self.context.report_error(cause)
                }
                Notice::Inexact { file, cause } => reject_file(&file, cause, out),
                Notice::Unreadable(why) => self.report_transient(&why),
            }
        }
    }

    /// Has each shared file end where it ends for the other tasks. Returns whether all have been heard.
    fn agree(&mut self, out: &mut SpoutCollector<u64>) -> bool {
        let Some(agreement) = &mut self.agreement else { return true };
        let Some(sizes) = agreement.poll(&self.context) else { return false };
        for split in self.catalog.splits.iter_mut().filter(|split| split.is_behind()) {
            match split.position.shared_as().map(|file| sizes.get(&file)) {
                Some(Some(size)) => split.end_at(*size),
                Some(None) => {
                    let file = split.path.to_string_lossy();
                    self.context.report_error(disagreement(&file));
                    reject_file(&file, disagreement(&file), out);
                }
                None => {}
            }
        }
        self.agreement = None;
        true
    }

    fn check_peers(&mut self, now: Duration, out: &mut SpoutCollector<u64>) {
        let Some(peers) = &mut self.peers else { return };
        for path in peers.check(&self.context, &self.settings, now) {
            let file = path.to_string_lossy();
            let cause = peers::unread(&file);
            self.context.report_error(&cause);
            reject_file(&file, cause, out);
        }
    }

    /// Reports an error that may pass. A local run of finite files does not wait for it to.
    fn report_transient(&self, why: &str) {
        self.context.report_error(why);
        if !self.settings.follows {
            self.context.halt_local_run(why);
        }
    }

    /// Puts the files of each log in their order, and the logs in the order of their names.
    fn queue(&mut self) {
        let splits = &self.catalog.splits;
        self.open = (0..splits.len()).filter(|at| splits[*at].input().is_some()).collect();
        let is_waiting = |at: &usize| splits[*at].input().is_none() && splits[*at].is_behind();
        let mut backlog: Vec<usize> = (0..splits.len()).filter(is_waiting).collect();
        backlog.sort_by_cached_key(|at| {
            let Position { log, name, fingerprint, .. } = &splits[*at].position;
            (log, fingerprint.length() == 0, rotation::age(log, name))
        });
        self.backlog = backlog.into();
    }

    /// Opens the first file of the backlog that has nothing to wait for.
    fn open_next(&mut self, now: Duration) {
        let splits = &mut self.catalog.splits;
        if self.backlog.is_empty() || self.open.iter().any(|at| splits[*at].is_catching_up()) {
            return;
        }
        let is_ready = |at: &usize| {
            let Position { log, name, .. } = &splits[*at].position;
            let is_handing_over = |old: &usize| {
                let old = &splits[*old];
                old.position.log == *log
                    && old.outlived.is_some_and(|it| now < it.since + MAX_HANDOVER)
            };
            splits[*at].due <= now
                && (rotation::age(log, name) != Age::Live || !self.open.iter().any(is_handing_over))
        };
        let Some(at) =
            self.backlog.iter().position(is_ready).and_then(|turn| self.backlog.remove(turn))
        else {
            return;
        };
        if self.open.len() >= MAX_OPEN {
            // A file that is not listed could not be opened again.
            let worth = |at: &usize| {
                let split = &splits[*at];
                (
                    split.presence == Presence::Unlisted,
                    split.is_behind(),
                    split.position.stamp.modified,
                )
            };
            let least = (0..self.open.len()).min_by_key(|turn| worth(&self.open[*turn]));
            if let Some(closed) = least.and_then(|turn| self.open.remove(turn)) {
                splits[closed].close();
                self.backlog.extend(splits[closed].is_behind().then_some(closed));
            }
        }
        self.open.push_back(at);
    }

    /// Takes one step in the file at the front.
    fn read(&mut self, now: Duration, out: &mut SpoutCollector<u64>) -> Next {
        let Some(&at) = self.open.front() else { return Next::Idle };
        let split = &mut self.catalog.splits[at];
        let step = match self.is_stdin {
            true => split.read_stdin(&self.settings, &mut self.chunk),
            false => split.read(&self.settings, &mut self.chunk, now),
        };
        if let (Some(progress), Some(input)) = (&mut self.progress, split.input())
            && !split.position.is_helping()
        {
            progress.reach(input.progress());
        }
        match step {
            Ok(Step::More) => self.partitions.open(split, out),
            Ok(Step::Incomplete) => {
                split.close();
                split.due = now + SETTLING;
                self.backlog.extend(self.open.pop_front());
            }
            Ok(Step::Damaged(why)) => reject_file(&split.path.to_string_lossy(), why, out),
            // What follows may be more of the earlier edition, which only a scan can tell.
            Ok(Step::End(_)) if self.settings.follows && split.position.ends_in_repeat() => {
                split.partition.catch_up(out);
                split.close();
                self.open.pop_front();
            }
            Ok(Step::End(_)) if self.settings.follows && !split.is_settled(now) => {
                split.due = now + if split.position.stamp.is_fresh() { POLL } else { SLOW_POLL };
                split.partition.catch_up(out);
            }
            Ok(Step::End(ending)) => {
                if ending == Ending::Unfinished && !split.position.is_helping() {
                    reject_unfinished(split, out);
                }
                self.finish(now, out);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                split.partition.catch_up(out);
                return Next::Idle;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                split.lose(now);
                self.open.pop_front();
                self.next_scan = now;
            }
            Err(error) => {
                let why = unreadable(&split.path, &error);
                split.close();
                split.due = now + RETRY;
                self.backlog.extend(self.open.pop_front());
                self.report_transient(&why);
            }
        }
        Next::More
    }

    /// Closes the file at the front, to which nothing more is expected.
    fn finish(&mut self, now: Duration, out: &mut SpoutCollector<u64>) {
        let Some(split) = self.open.pop_front().map(|at| &mut self.catalog.splits[at]) else {
            return;
        };
        split.close();
        split.partition.close(out);
        if let Some(progress) = self.progress.as_mut().filter(|_| !split.position.is_helping()) {
            progress.finish_file(split.position.stamp.size);
        }
        if !self.settings.follows && self.next_scan != Duration::MAX {
            // What a file waits for may have been read now.
            self.next_scan = now;
        }
    }
}

/// Emits the record in `text`, and returns whether there was one.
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
    let mut record = Record::default();
    let is_record = decoder.read(text, end, &mut record)?;
    if is_record {
        out.emit_tracked(id, &record);
    }
    Ok(is_record)
}

pub fn reject_file(name: &str, cause: String, out: &mut SpoutCollector<u64>) {
    let file = map([("file", name.into())]);
    out.reject_at(file.clone(), file, cause);
}

fn place(file: &str, line: u64) -> Value {
    map([("file", file.into()), ("line", Value::Int(line as i64))])
}

fn reject_unfinished(split: &Split, out: &mut SpoutCollector<u64>) {
    let file = split.path.to_string_lossy();
    let line = split.reading.as_ref().map_or(0, |reading| reading.reader.mark().line) + 1;
    let cause = format!(
        "line {line} of {file} may be unfinished, and has not been read: the next run reads it once it has its \
         line break, or if the spout has `complete: true`"
    );
    reject_file(&file, cause, out);
}
