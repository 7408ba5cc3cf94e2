//! One known file, and the reading of it from its position to its end.

use std::cell::{Cell, OnceCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde::de::IgnoredAny;

use storm_runtime::SourcePart;

use super::fingerprint::{Depth, Keys};
use super::input::{CHUNK_BYTES, Input, Stamp, changed_while_read, is_systems};
use super::listing::{Candidate, Entry};
use super::partitions::Partition;
use super::paths::Paths;
use super::position::{End, Ending, Position, Role, Seam};
use super::settings::Settings;
use super::{rotation, stdin};
use crate::record::reader::{Decoder, FileFormat, Mark, Reader};

/// How long a file must stay as it is before its writers are taken to have left it. They reopen a
/// rotated log one by one.
pub const SETTLING: Duration = Duration::from_secs(2);

/// How far the records of a file are acked.
#[derive(Debug, Clone, Copy, Default)]
struct Acked {
    mark: Mark,
    /// How many of the acked records are not empty, and so have a hash.
    records: usize,
}

/// The file that some records came from. It lives for as long as any of them is unacked.
pub struct Origin {
    pub name: String,
    pub part: SourcePart,
    pub decoder: OnceCell<Decoder>,
    acked: Rc<Cell<Acked>>,
}

impl Origin {
    /// Notes that the record which ends at `mark` is acked, as are all before it. That adds so many
    /// records with a hash.
    #[inline]
    pub fn reach(&self, mark: Mark, hashes: u32) {
        let records = self.acked.get().records + hashes as usize;
        self.acked.set(Acked { mark, records });
    }
}

pub struct Reading {
    pub reader: Reader,
    pub origin: Rc<Origin>,
    phase: Phase,
    /// Whether the reader has given up on the file.
    pub is_abandoned: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The reader takes more bytes.
    Open,
    /// The reader has had all bytes of the file with this stamp, and holds back an unfinished record.
    Paused(Stamp),
    /// The reader has had all bytes of the file with this stamp, and takes its last record for
    /// whole.
    Ended(Stamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Listed,
    /// The file is open, but has been deleted or moved out of sight.
    Unlisted,
    /// No file has been known to hold what was read since this time.
    Lost(Duration),
    /// The file is no longer looked for, but would be known if it came back.
    Gone,
}

/// The state of a file whose log has gone on in another.
#[derive(Debug, Clone, Copy)]
pub struct Outlived {
    pub since: Duration,
    /// When the file counts as finished, unless it grows.
    pub settles_at: Duration,
}

pub enum Step {
    /// Ask the reader for records, and then call again.
    More,
    /// There is nothing more for now.
    End(Ending),
    /// The rest of the file cannot be read, for this reason. Tell the user, and go on.
    Damaged(String),
    /// A gzipped file is still being written.
    Incomplete,
}

pub struct Split {
    pub position: Position,
    pub path: PathBuf,
    pub presence: Presence,
    pub reading: Option<Box<Reading>>,
    pub partition: Partition,
    /// When the file is next looked at.
    pub due: Duration,
    pub outlived: Option<Outlived>,
    /// The file's size when it was opened, until its end has been reached. It is `None` after that.
    backlog_bytes: Option<u64>,
    /// How a shared file was when the tasks opened. What is added later is left to the next run.
    agreed: Option<Stamp>,
    input: Option<Input>,
    acked: Rc<Cell<Acked>>,
}

impl Split {
    pub fn new(position: Position, path: PathBuf) -> Self {
        let acked = Acked { mark: position.mark, records: position.records.kept().len() };
        Self {
            presence: if position.is_gone { Presence::Gone } else { Presence::Listed },
            position,
            path,
            reading: None,
            partition: Partition::Closed,
            due: Duration::ZERO,
            outlived: None,
            backlog_bytes: Some(u64::MAX),
            agreed: None,
            input: None,
            acked: Rc::new(Cell::new(acked)),
        }
    }

    /// Has the file be read as if it had this size, however it grows.
    pub fn end_at(&mut self, size: u64) {
        self.agreed.insert(self.position.stamp).size = size;
    }

    /// What a checkpoint stores: the position up to which every record is acked.
    pub fn acked_position(&self) -> Position {
        let mut position = self.position.clone();
        position.is_gone = self.presence == Presence::Gone;
        if !self.is_acked() {
            position.mark = self.acked.get().mark;
            position.records.truncate(self.acked.get().records);
            position.end = None;
        }
        position
    }

    pub fn is_acked(&self) -> bool {
        self.acked.get().mark == self.position.mark
    }

    pub fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Listed | Presence::Unlisted)
    }

    /// Whether the file waits to be read, or is being read.
    pub fn is_behind(&self) -> bool {
        self.is_present() && self.position.is_read() && self.position.end.is_none()
    }

    /// Whether the file, as it is at this moment, has bytes that were not read.
    pub fn has_unread_bytes(&self) -> io::Result<bool> {
        let Some(end) = self.position.end else { return Ok(true) };
        self.with_input(|input| Ok(input.stamp()?.is_written_since(&end.stamp)))
    }

    /// Whether an open file has yet to be read as far as it went when it was opened.
    pub fn is_catching_up(&self) -> bool {
        self.backlog_bytes.is_some_and(|bytes| self.input().is_none_or(|it| it.progress() <= bytes))
    }

    pub fn is_settled(&self, now: Duration) -> bool {
        self.outlived.is_some_and(|outlived| now >= outlived.settles_at)
    }

    pub fn input(&self) -> Option<&Input> {
        self.input.as_ref()
    }

    pub fn is_deleted(&self) -> bool {
        self.presence == Presence::Unlisted && self.input().is_some_and(Input::is_deleted)
    }

    /// Lends the file, which is opened for the purpose if need be.
    pub fn with_input<T>(&self, look: impl FnOnce(&Input) -> io::Result<T>) -> io::Result<T> {
        match &self.input {
            Some(input) => look(input),
            None => look(&Input::reopen(&self.path, self.position.stamp.id)?),
        }
    }

    /// Notes that the file is listed as `entry`.
    pub fn move_to(&mut self, entry: Entry, paths: &Paths, now: Duration) {
        let position = &mut self.position;
        if position.name != entry.name {
            let was_live = !rotation::is_rotated(&position.log, &position.name);
            if entry.is_rotated() {
                position.log = entry.log;
            } else if was_live && paths.includes(&position.name) {
                position.log = position.name.clone();
            }
            position.name = entry.name;
        }
        position.stamp = entry.stamp;
        self.path = entry.path;
        self.presence = Presence::Listed;
        // An open file is polled, and may have been read since the listing.
        let is_written = |end: End| entry.stamp.is_written_since(&end.stamp);
        if self.input.is_none() && self.position.end.is_some_and(is_written) {
            self.wake(now);
        }
    }

    /// Notes that what was read is in `candidate` now, which may be another file.
    pub fn go_on_in(&mut self, candidate: Candidate, paths: &Paths, now: Duration) {
        self.close();
        self.agreed = None;
        self.position.keys = candidate.keys;
        self.position.is_gzip = candidate.is_gzip;
        self.move_to(candidate.entry, paths, now);
    }

    pub fn lose(&mut self, now: Duration) {
        self.close();
        self.outlived = None;
        self.presence = Presence::Lost(now);
    }

    pub fn give_up(&mut self) {
        self.close();
        self.presence = Presence::Gone;
    }

    pub fn close(&mut self) {
        self.input = None;
        self.reading = None;
        self.backlog_bytes = Some(u64::MAX);
    }

    fn wake(&mut self, now: Duration) {
        self.position.end = None;
        self.outlived.iter_mut().for_each(|outlived| outlived.settles_at = now + SETTLING);
    }

    /// Gives the reader more. Call it when that has no record. It fails as
    /// `Interrupted` if the file no longer holds what was read.
    pub fn read(
        &mut self,
        settings: &Settings,
        chunk: &mut Vec<u8>,
        now: Duration,
    ) -> io::Result<Step> {
        let input = match &self.input {
            Some(input) => input,
            None => {
                let input = Input::reopen(&self.path, self.position.stamp.id)?;
                self.backlog_bytes = Some(input.stamp()?.size);
                self.input.insert(input)
            }
        };
        // The stamp is taken before the read, so that no write slips between the two unnoticed.
        let stamp = self.agreed.map_or_else(|| input.stamp(), Ok)?;
        if let Some(end) = self.position.end {
            if stamp.is_written_since(&end.stamp) {
                self.wake(now);
                self.reading.take_if(|_| self.position.is_gzip);
            } else if end.ending == Ending::Unfinished && self.is_settled(now) {
                self.position.end = None;
            } else {
                return Ok(Step::End(end.ending));
            }
        }
        match self.reading.as_ref().map(|reading| reading.phase) {
            Some(Phase::Open) => {}
            Some(Phase::Paused(stamp)) => return Ok(self.judge_rest(stamp, settings, now)),
            Some(Phase::Ended(stamp)) => {
                self.reading = None;
                return Ok(self.end(stamp, Ending::Clean));
            }
            None => self.begin(settings)?,
        }
        match self.refill(chunk) {
            Ok(()) if !chunk.is_empty() => Ok(Step::More),
            Ok(()) if settings.follows => Ok(self.judge_rest(stamp, settings, now)),
            Ok(()) => {
                if let Some(reading) = &mut self.reading {
                    reading.reader.pause();
                    reading.phase = Phase::Paused(stamp);
                }
                Ok(Step::More)
            }
            Err(error) if is_systems(&error) || error.kind() == io::ErrorKind::Interrupted => {
                Err(error)
            }
            // Unpacking cannot wait for the rest of a gzipped file, so it starts over.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof
                    && settings.follows
                    && stamp.is_fresh() =>
            {
                self.reading = None;
                Ok(Step::Incomplete)
            }
            Err(error) => Ok(self.damaged(stamp, &error)),
        }
    }

    /// Gives the reader more of standard input. It fails as `WouldBlock` while that has nothing.
    pub fn read_stdin(&mut self, settings: &Settings, chunk: &mut Vec<u8>) -> io::Result<Step> {
        if let Some(end) = self.position.end {
            return Ok(Step::End(end.ending));
        }
        if self.reading.is_none() {
            self.begin(settings)?;
        }
        let Some(reading) = &mut self.reading else { return Ok(Step::More) };
        match stdin::read(chunk) {
            Ok(()) if !chunk.is_empty() => reading.reader.push(chunk),
            Ok(()) => {
                reading.reader.end();
                self.end(Stamp::default(), Ending::Clean);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            Err(error) => return Ok(self.damaged(Stamp::default(), &error)),
        }
        Ok(Step::More)
    }

    fn begin(&mut self, settings: &Settings) -> io::Result<()> {
        if let Some(input) = &mut self.input {
            input.rewind();
            let keys = Keys::of(&input.head()?.0);
            if settings.key(&keys) != settings.key(&self.position.keys)
                || !self.position.fingerprint.is_start_of(input, Depth::Head)?
            {
                return Err(changed_while_read());
            }
        }
        let name = self.path.display().to_string();
        let origin = Rc::new(Origin {
            part: SourcePart::new([("file", name.as_str().into())]).numbered_by("line"),
            name,
            decoder: OnceCell::new(),
            acked: self.acked.clone(),
        });
        let mark = self.position.mark;
        let is_at_seam = self.position.seam.is_some_and(|seam| seam.offset == mark.offset);
        let reader = Reader::new(settings.layout.clone(), mark).at_seam(is_at_seam);
        self.reading =
            Some(Box::new(Reading { reader, origin, phase: Phase::Open, is_abandoned: false }));
        Ok(())
    }

    /// Pushes the next bytes, which it leaves in `chunk`.
    fn refill(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        let (Some(input), Some(reading)) = (&mut self.input, &mut self.reading) else {
            return Err(changed_while_read());
        };
        let position = &mut self.position;
        if !input.is_gzip() {
            input.skip(reading.reader.skip_ahead());
        }
        let offset = input.offset();
        let left = self.agreed.map_or(u64::MAX, |it| it.size.saturating_sub(input.progress()));
        let mut most = left.min(CHUNK_BYTES as u64) as usize;
        match position.role {
            Role::Skipping(until) if offset < until => {
                most = (until - offset).min(most as u64) as usize
            }
            _ => position.role = Role::Source,
        }
        input.read(chunk, most)?;
        // The check comes after the read, so that no bytes from after a truncation pass for earlier
        // ones.
        if !input.is_gzip() && !position.fingerprint.is_start_of(input, Depth::Head)? {
            return Err(changed_while_read());
        }
        if chunk.is_empty() {
            position.role = Role::Source;
        } else {
            position.fingerprint.cover(offset, chunk);
            reading.reader.push(chunk);
        }
        Ok(())
    }

    /// Decides, at the end of the file, whether the text after the last record is a record too.
    fn judge_rest(&mut self, stamp: Stamp, settings: &Settings, now: Duration) -> Step {
        let is_finished = settings.is_complete || self.position.is_gzip || self.is_settled(now);
        let Some(reading) = &mut self.reading else { return Step::More };
        if reading.is_abandoned {
            return self.end(stamp, Ending::Faulty);
        }
        let rest = reading.reader.rest();
        let is_open = match classify(rest, settings.layout.format) {
            Rest::Nothing => return self.end(stamp, Ending::Clean),
            Rest::Whole => false,
            Rest::Open if is_finished => true,
            Rest::Open => return self.end(stamp, Ending::Unfinished),
        };
        self.position.seam =
            Some(Seam { offset: reading.reader.mark().offset + rest.len() as u64, is_open });
        reading.reader.end();
        reading.phase = Phase::Ended(stamp);
        Step::More
    }

    fn end(&mut self, stamp: Stamp, ending: Ending) -> Step {
        self.position.end = Some(End { stamp, ending });
        self.backlog_bytes = None;
        Step::End(ending)
    }

    fn damaged(&mut self, stamp: Stamp, error: &io::Error) -> Step {
        self.reading = None;
        self.end(stamp, Ending::Faulty);
        let line = self.position.mark.line;
        Step::Damaged(format!("cannot read {} after line {line}: {error}", self.path.display()))
    }
}

/// What follows the last record of a file.
#[derive(Debug, PartialEq, Eq)]
enum Rest {
    Nothing,
    /// A record that no more text could change.
    Whole,
    /// What may be the start of a longer record.
    Open,
}

fn classify(rest: &[u8], format: FileFormat) -> Rest {
    let is_object = || {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        rest.trim_ascii_end().ends_with(b"}") && values.all(|value| value.is_ok())
    };
    let is_in_quotes = || memchr::memchr_iter(b'"', rest).count() % 2 == 1;
    match format {
        _ if rest.is_empty() => Rest::Nothing,
        FileFormat::Jsonl if rest.trim_ascii().is_empty() => Rest::Nothing,
        FileFormat::Jsonl if is_object() => Rest::Whole,
        FileFormat::Csv if is_in_quotes() => Rest::Open,
        // The reader waits for the LF that may follow.
        FileFormat::Lines | FileFormat::Csv if rest.ends_with(b"\r") => Rest::Whole,
        _ => Rest::Open,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_closed_object_or_a_line_with_its_return_is_known_to_be_whole() {
        use FileFormat::{Csv, Jsonl, Lines};
        for (rest, format, expected) in [
            ("{\"a\": {\"b\": 1}} ", Jsonl, Rest::Whole),
            ("{\"a\": {\"b\": 1}", Jsonl, Rest::Open),
            ("{\"a\": \"}", Jsonl, Rest::Open),
            ("{}{}", Jsonl, Rest::Whole),
            ("12", Jsonl, Rest::Open),
            ("  ", Jsonl, Rest::Nothing),
            ("{}", Lines, Rest::Open),
            ("a\r", Lines, Rest::Whole),
            ("1,\"a\"", Csv, Rest::Open),
            ("1,\"a\r", Csv, Rest::Open),
            ("1,\"a\"\r", Csv, Rest::Whole),
        ] {
            assert_eq!(classify(rest.as_bytes(), format), expected, "{rest}");
        }
    }
}
