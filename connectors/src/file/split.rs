//! One file, or one log through all its rotations, from where an earlier task left it.

use std::cell::{Cell, OnceCell};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::input::{Identity, Input, Outcome};
use super::rotation::Series;
use super::stdin;
use crate::record::reader::{Decoder, Layout, Mark, Reader};

/// How often a followed file is looked at while it does not grow.
const POLL: Duration = Duration::from_millis(50);

/// How long a rotated file must stay as it is, once the live one has content, before it is left.
/// Its writers reopen one by one.
const SETTLING: Duration = Duration::from_secs(2);

/// The end of a gzipped file, which saves unpacking it again to find that out.
const FINISHED: Mark = Mark { offset: u64::MAX, line: 0 };

/// What a checkpoint holds for a split: everything before it has been acked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    V1 { file: Identity, mark: Mark },
}

/// The file that some records came from. It lives for as long as any of them is unacked.
pub struct Origin {
    pub name: String,
    pub decoder: OnceCell<Decoder>,
    identity: Cell<Identity>,
    position: Rc<Cell<Option<Position>>>,
}

impl Origin {
    /// Notes that everything of its split before `mark` is acked.
    #[inline]
    pub fn reach(&self, mark: Mark) {
        self.position.set(Some(Position::V1 { file: self.identity.get(), mark }));
    }
}

pub struct Reading {
    pub reader: Reader,
    pub origin: Rc<Origin>,
    /// After the last record that was found.
    pub mark: Mark,
    /// `None` for standard input.
    input: Option<Input>,
    /// When the next file of its log was first seen, unless this one has grown since.
    outlived: Option<Duration>,
    /// Set once the reader has been told of the end.
    then: Option<Then>,
}

enum Then {
    Finish,
    Read(Box<Input>),
    AwaitFileAfter(Identity),
}

pub enum Step {
    /// Ask the reader for records, and then call again.
    More,
    /// There is nothing new for this long.
    Wait(Duration),
    /// Records may be missing. Tell the user, and go on.
    Gap(String),
    /// The rest of the file cannot be read, for this reason. Tell the user, and go on.
    Damaged(String),
    /// Its end, which may be noted once every record before it is acked.
    Done(Option<(Rc<Origin>, Mark)>),
    /// A followed log has no files now.
    Missing,
}

pub struct Split {
    pub key: String,
    pub path: PathBuf,
    pub position: Rc<Cell<Option<Position>>>,
    pub reading: Option<Box<Reading>>,
    /// While no file is open: where to go on.
    resume: Option<Position>,
}

impl Split {
    pub fn new(key: String, path: PathBuf, resume: Option<Position>) -> Self {
        Self { key, path, position: Rc::new(Cell::new(resume)), reading: None, resume }
    }

    pub fn stdin(layout: &Layout) -> Self {
        let mut split = Self::new("-".into(), "standard input".into(), None);
        split.begin(None, Mark::default(), layout);
        split
    }

    /// How many bytes of its file have been read.
    pub fn progress(&self) -> Option<u64> {
        self.reading.as_ref()?.input.as_ref().map(Input::progress)
    }

    /// Gives the reader of a finite input more. Call it when that has no record.
    pub fn read(&mut self, layout: &Layout, chunk: &mut Vec<u8>) -> io::Result<Step> {
        let Some(reading) = &mut self.reading else { return self.open(layout) };
        if reading.then.is_some() {
            let is_gzip = reading.input.as_ref().is_some_and(Input::is_gzip);
            let is_whole = is_gzip && reading.mark != Mark::default() && reading.reader.has_ended();
            return Ok(Step::Done(is_whole.then(|| (reading.origin.clone(), FINISHED))));
        }
        match reading.refill(chunk) {
            Ok(Outcome::Bytes) => {}
            Ok(_) => reading.end(Then::Finish),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Ok(Step::Wait(Duration::ZERO));
            }
            Err(error) => {
                let damaged = reading.damaged(error)?;
                reading.then = Some(Then::Finish);
                return Ok(damaged);
            }
        }
        Ok(Step::More)
    }

    fn open(&mut self, layout: &Layout) -> io::Result<Step> {
        let input = Input::open(&self.path, false)?;
        let is_same = |file: &Identity| input.starts_like(file) && input.identity.size >= file.size;
        let mark = match self.resume {
            Some(Position::V1 { file, mark }) if is_same(&file) && mark != FINISHED => mark,
            Some(Position::V1 { file, .. })
                if is_same(&file) && input.identity.size == file.size =>
            {
                return Ok(Step::Done(None));
            }
            Some(_) => {
                tracing::warn!(
                    "{} has been replaced, and is read from its start",
                    self.path.display()
                );
                Mark::default()
            }
            None => Mark::default(),
        };
        self.begin(Some(input), mark, layout);
        Ok(Step::More)
    }

    /// The same for a log, which never ends. With no position, it starts at the oldest file that
    /// `is_wanted`.
    pub fn follow(
        &mut self,
        layout: &Layout,
        chunk: &mut Vec<u8>,
        now: Duration,
        is_wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Step> {
        let Some(reading) = &mut self.reading else { return self.seek(layout, is_wanted) };
        match reading.then.take() {
            Some(Then::Read(next)) => self.begin(Some(*next), Mark::default(), layout),
            Some(Then::AwaitFileAfter(last)) => self.await_file_after(last),
            _ => return self.grow(layout, chunk, now),
        }
        Ok(Step::More)
    }

    fn seek(&mut self, layout: &Layout, is_wanted: &dyn Fn(&Path) -> bool) -> io::Result<Step> {
        let series = Series::of(&self.path)?;
        let Some(Position::V1 { file, mark }) = self.resume else {
            self.await_file_after(series.start(is_wanted)?);
            self.position.set(self.resume);
            return Ok(Step::More);
        };
        if file.head_bytes > 0 {
            let Some(input) = series.find(&file, true)? else {
                self.await_file_after(file);
                return Ok(Step::Gap(format!(
                    "the file that was {} is gone: anything after its line {} was not read",
                    self.path.display(),
                    mark.line
                )));
            };
            self.begin(Some(input), mark, layout);
        } else if let Some((input, _)) = series.after(&file)? {
            self.begin(Some(input), Mark::default(), layout);
        } else {
            return Ok(if series.is_empty() { Step::Missing } else { Step::Wait(2 * POLL) });
        }
        Ok(Step::More)
    }

    fn grow(&mut self, layout: &Layout, chunk: &mut Vec<u8>, now: Duration) -> io::Result<Step> {
        let Some(reading) = &mut self.reading else { return Ok(Step::More) };
        let outcome = reading.refill(chunk);
        let file = reading.origin.identity.get();
        match outcome {
            Ok(Outcome::Bytes) => reading.outlived = None,
            Ok(Outcome::End) => return reading.at_end(&self.path, now),
            Ok(Outcome::Truncated) => match Series::of(&self.path)?.find(&file, false)? {
                Some(copy) => {
                    let mark = reading.mark;
                    self.begin(Some(copy), mark, layout);
                }
                None => {
                    tracing::info!("{} was truncated, and has no copy", self.path.display());
                    reading.end(Then::AwaitFileAfter(file));
                    if let Some(unread @ 1..) =
                        self.progress().map(|it| file.size.saturating_sub(it))
                    {
                        let path = self.path.display();
                        return Ok(Step::Gap(format!(
                            "{path} was truncated before {unread} or more of its bytes were read"
                        )));
                    }
                }
            },
            // Unpacking cannot wait for the rest of a gzipped file, so it starts over.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof
                    && reading.input.as_ref().is_some_and(Input::is_fresh) =>
            {
                self.resume = Some(Position::V1 { file, mark: reading.mark });
                self.reading = None;
                return Ok(Step::Wait(SETTLING));
            }
            Err(error) => {
                let damaged = reading.damaged(error)?;
                reading.input.iter_mut().for_each(Input::abandon);
                reading.reader = Reader::new(layout.clone(), Mark::default());
                return Ok(damaged);
            }
        }
        Ok(Step::More)
    }

    fn await_file_after(&mut self, last: Identity) {
        let file = Identity { modified: last.modified, ..Identity::default() };
        (self.reading, self.resume) = (None, Some(Position::V1 { file, mark: Mark::default() }));
    }

    fn begin(&mut self, input: Option<Input>, mark: Mark, layout: &Layout) {
        let origin = Rc::new(Origin {
            name: input.as_ref().map_or(&self.path, |input| &input.path).display().to_string(),
            decoder: OnceCell::new(),
            identity: Cell::new(input.as_ref().map(|input| input.identity).unwrap_or_default()),
            position: self.position.clone(),
        });
        let reader = Reader::new(layout.clone(), mark);
        self.reading =
            Some(Box::new(Reading { reader, origin, mark, input, outlived: None, then: None }));
    }
}

impl Reading {
    fn refill(&mut self, chunk: &mut Vec<u8>) -> io::Result<Outcome> {
        let outcome = match &mut self.input {
            Some(input) => {
                if !input.is_gzip() {
                    input.skip(self.reader.leap());
                }
                let outcome = input.read(chunk)?;
                self.origin.identity.set(input.identity);
                outcome
            }
            None => stdin::read(chunk)?,
        };
        if let Outcome::Bytes = outcome {
            self.reader.push(chunk);
        }
        Ok(outcome)
    }

    /// Moves on once the log has, and this file's writers have too.
    fn at_end(&mut self, log: &Path, now: Duration) -> io::Result<Step> {
        let file = self.origin.identity.get();
        if fs::metadata(log).is_ok_and(|live| live.ino() == file.inode) {
            return Ok(Step::Wait(POLL));
        }
        let is_deleted = self.input.as_ref().is_some_and(|input| input.is_deleted);
        let (then, may_grow) = match Series::of(log)?.after(&file)? {
            Some((next, is_live)) => (Then::Read(next.into()), is_live),
            None if is_deleted => (Then::AwaitFileAfter(file), true),
            None => return Ok(Step::Wait(4 * POLL)),
        };
        if may_grow && now < *self.outlived.get_or_insert(now) + SETTLING {
            return Ok(Step::Wait(4 * POLL));
        }
        self.end(then);
        Ok(Step::More)
    }

    fn end(&mut self, then: Then) {
        self.reader.end();
        self.then = Some(then);
    }

    /// An error of the system's may pass. Any other is in the data, and cuts its last line short.
    fn damaged(&self, error: io::Error) -> io::Result<Step> {
        if error.raw_os_error().is_some() && self.input.is_some() {
            return Err(error);
        }
        let Self { origin, mark, .. } = self;
        Ok(Step::Damaged(format!("cannot read {} after line {}: {error}", origin.name, mark.line)))
    }
}

#[cfg(test)]
mod tests {
    use storm_runtime::Value;

    use super::*;

    #[test]
    fn a_stored_position_keeps_its_form() {
        let head_crc = super::super::input::crc(b"123456789");
        let file = Identity { inode: 7, head_bytes: 9, head_crc, size: 10, modified: -1 };
        let position = Position::V1 { file, mark: FINISHED };
        let stored = Value::from_serde(&position).unwrap();
        assert_eq!(
            stored.to_string(),
            r#"{"V1":{"file":{"head_bytes":9,"head_crc":3421780262,"inode":7,"modified":-1,"size":10},"mark":{"line":0,"offset":18446744073709551615}}}"#
        );
        assert_eq!(stored.to_serde::<Position>().unwrap(), position);
    }
}
