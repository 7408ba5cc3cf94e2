//! Gives a file that matches no position its first one, or has it wait.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use super::comparison::{self, NewFile, Verdict};
use super::fingerprint::Keys;
use super::input::{FileId, Stamp, Stop};
use super::listing::{Candidate, Entry};
use super::notice::Notice;
use super::position::{Position, Role};
use super::rotation;
use super::settings::Settings;
use super::split::{Presence, SETTLING, Split};
use super::succession::{Foreign, name_of_editions};

/// How long a new edition that keeps growing is waited for.
pub const MAX_SETTLING: Duration = Duration::from_secs(10);

/// A file that has been seen and not admitted.
#[derive(Clone, Copy)]
pub struct Sighting {
    stamp: Stamp,
    first_seen: Duration,
    /// When the file was first seen with this stamp.
    unchanged_since: Duration,
    pub delay: Delay,
}

/// Why a file has not been admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    /// The file has no whole record yet.
    Blank,
    /// The file is looked at again at this time.
    Until(Duration),
}

/// What the steps of one scan share.
pub struct Scan<'a> {
    pub settings: &'a Settings,
    pub now: Duration,
    /// The sightings of the scan before.
    pub earlier: HashMap<FileId, Sighting>,
}

impl Scan<'_> {
    pub fn sighting(&self, entry: &Entry, delay: Delay) -> Sighting {
        let earlier = self.earlier.get(&entry.stamp.id);
        let unchanged = earlier.filter(|earlier| !entry.stamp.is_written_since(&earlier.stamp));
        Sighting {
            stamp: entry.stamp,
            first_seen: earlier
                .filter(|it| it.delay != Delay::Blank)
                .map_or(self.now, |it| it.first_seen),
            unchanged_since: unchanged.map_or(self.now, |it| it.unchanged_since),
            delay,
        }
    }

    /// Whether a file has stayed as it is for long enough to count as written.
    fn is_settled(&self, entry: &Entry) -> bool {
        let since = self.sighting(entry, Delay::Blank).unchanged_since;
        !self.settings.follows || !entry.stamp.is_fresh() || self.now >= since + SETTLING
    }

    fn is_overdue(&self, entry: &Entry) -> bool {
        self.now >= self.sighting(entry, Delay::Blank).first_seen + MAX_SETTLING
    }
}

/// The new files of one scan. Two that are alike are both read, unless one is being made of the
/// other.
pub struct NewFiles<'a> {
    keys: HashMap<&'a str, Keys>,
    /// The heads that several files have, of which one is still changing.
    unsettled: HashSet<&'a [u8]>,
}

impl<'a> NewFiles<'a> {
    pub fn new(candidates: &'a [Candidate], scan: &Scan<'_>) -> Self {
        let mut counts = HashMap::<&[u8], usize>::new();
        candidates.iter().for_each(|it| *counts.entry(&it.head).or_default() += 1);
        let is_unsettled = |it: &&Candidate| {
            counts[it.head.as_slice()] > 1
                && !scan.is_settled(&it.entry)
                && !scan.is_overdue(&it.entry)
        };
        Self {
            keys: candidates.iter().map(|it| (it.entry.name.as_str(), it.keys)).collect(),
            unsettled: candidates
                .iter()
                .filter(is_unsettled)
                .map(|it| it.head.as_slice())
                .collect(),
        }
    }

    /// Whether a new file must wait for another. A log that is being copied is about to be
    /// truncated. Of a file and its packed form, the plain one is read first, and the other is then
    /// seen to be its copy.
    pub fn must_wait(&self, candidate: &Candidate) -> bool {
        let unpacked = candidate.entry.name.strip_suffix(".gz");
        self.unsettled.contains(candidate.head.as_slice())
            || unpacked.and_then(|name| self.keys.get(name)) == Some(&candidate.keys)
    }
}

/// The known files, indexed by what a new file is compared on.
#[derive(Default)]
pub struct Known<'a> {
    by_key: HashMap<u32, Vec<&'a Split>>,
    /// The files that one of this name may be an edition of, with whether each is read and acked.
    by_name: HashMap<&'a str, Vec<(&'a Position, bool)>>,
    /// The files of which this scan has found a longer copy.
    continued: RefCell<HashSet<FileId>>,
}

impl<'a> Known<'a> {
    pub fn new(splits: &'a [Split], foreign: &'a [Foreign], settings: &Settings) -> Self {
        let mut known = Self::default();
        for split in splits {
            let position = &split.position;
            known.by_key.entry(settings.key(&position.keys)).or_default().push(split);
            let is_listed = split.presence == Presence::Listed;
            if let Some(name) = name_of_editions(position, is_listed, settings) {
                known
                    .by_name
                    .entry(name)
                    .or_default()
                    .push((position, split.is_acked() && !split.is_behind()));
            }
        }
        for Foreign { position, is_listed } in foreign {
            // A file of that name which falls to this task has another first record.
            let is_elsewhere = *is_listed && position.name != position.log;
            if let Some(name) = name_of_editions(position, is_elsewhere, settings) {
                known.by_name.entry(name).or_default().push((position, true));
            }
        }
        known
    }

    /// Gives the position from which a new file is read, or `None` while it is too soon to tell.
    pub fn position_of(
        &self,
        candidate: &Candidate,
        scan: &Scan<'_>,
    ) -> io::Result<Option<(Position, Option<Notice>)>> {
        let settings = scan.settings;
        let entry = &candidate.entry;
        if let Some(suffix) = rotation::unknown_packing(&entry.name).filter(|_| entry.is_rotated())
        {
            let file = entry.path.display().to_string();
            let cause = format!(
                "{file} cannot be unpacked, and may hold lines that were not read: have the log \
                 packed with gzip, not as {suffix}"
            );
            let notice = Notice::Inexact { file, cause };
            return Ok(Some((passed_over(candidate, Role::Ignored)?, Some(notice))));
        }
        let kin = self.by_key.get(&settings.key(&candidate.keys)).map_or(&[][..], Vec::as_slice);
        let earlier = self.by_name.get(entry.name.as_str()).map_or(&[][..], Vec::as_slice);
        let start = candidate.start();
        if kin.is_empty() && earlier.is_empty() {
            return Ok(Some((start, None)));
        }
        let new_file = NewFile {
            candidate,
            input: &entry.open()?,
            settings,
            is_settled: scan.is_settled(entry),
            is_overdue: scan.is_overdue(entry),
            opening: OnceCell::new(),
        };
        let verdict = match new_file.compare(kin.iter().copied())? {
            Verdict::New => new_file.compare_editions(earlier)?,
            verdict => verdict,
        };
        let file = entry.path.display().to_string();
        let position = match verdict {
            Verdict::New => start,
            Verdict::Wait => return Ok(None),
            Verdict::Copy(original) if original.role == Role::Ignored => {
                passed_over(candidate, Role::Ignored)?
            }
            Verdict::Copy(original) => {
                let note = format_args!(
                    "{file} holds only what was read of {}, so it is a copy and is not read",
                    original.name
                );
                if entry.is_rotated() {
                    tracing::info!("{note}")
                } else {
                    tracing::warn!("{note}")
                }
                passed_over(candidate, Role::Copy)?
            }
            // This file may repeat what another longer copy adds, so that one is read first.
            Verdict::Sequel(original) if !self.continued.borrow_mut().insert(original.stamp.id) => {
                return Ok(None);
            }
            Verdict::Sequel(original) => {
                let Position { name, fingerprint, records, mark, seam, done, .. } =
                    original.clone();
                tracing::info!(
                    "{file} starts as a copy of {name}, and is read after line {}",
                    mark.line
                );
                Position { fingerprint, records, mark, seam, done, ..start }
            }
            Verdict::Edition { fingerprint, repeats, is_revision: true } => {
                let cause = format!(
                    "{file} has been replaced by an edition that changes or lacks records which were read. \
                     They still count, and a changed one counts again: start afresh to count this edition alone"
                );
                let position = Position { fingerprint, repeats, ..start };
                return Ok(Some((position, Some(Notice::Inexact { file, cause }))));
            }
            Verdict::Edition { fingerprint, repeats, is_revision: false } => {
                tracing::info!(
                    "{file} has been replaced: only the records that are new in it are read"
                );
                Position { fingerprint, repeats, ..start }
            }
            Verdict::Overlap => {
                let cause = format!(
                    "{file} has been replaced by a file that has some of its records too. It is not known \
                     to be a new edition, so it is read from its start, and they count twice"
                );
                return Ok(Some((start, Some(Notice::Inexact { file, cause }))));
            }
            Verdict::Reshaped => {
                let cause = format!(
                    "{file} has been replaced by a file that has its records too, with other columns or in \
                     another order of columns. It is read from its start, and they count twice"
                );
                return Ok(Some((start, Some(Notice::Inexact { file, cause }))));
            }
            Verdict::LargeEdition => {
                let cause = format!(
                    "{file} has been replaced by a file that has most of its records too. They are too many \
                     to tell apart, so it is read from its start, and they count twice"
                );
                return Ok(Some((start, Some(Notice::Inexact { file, cause }))));
            }
        };
        Ok(Some((position, None)))
    }
}

/// Whether a file has yet to show what it is. A copy that is being made starts out empty.
pub fn is_blank(candidate: &Candidate, settings: &Settings) -> bool {
    let Candidate { entry, head, stop, is_gzip, .. } = candidate;
    let may_grow = match stop {
        Stop::Damage => entry.stamp.is_fresh(),
        _ => !is_gzip && !entry.is_rotated(),
    };
    (head.is_empty() && *stop == Stop::End)
        || (settings.follows && may_grow && !Keys::is_complete(head, settings.has_header()))
}

/// The position of a file whose present content is not read.
pub fn passed_over(candidate: &Candidate, role: Role) -> io::Result<Position> {
    let input = candidate.entry.open()?;
    Ok(match role {
        Role::Skipping(all) => {
            Position { role: Role::Skipping(input.length()?.unwrap_or(all)), ..candidate.start() }
        }
        _ => Position { role, fingerprint: comparison::sample(&input)?, ..candidate.start() },
    })
}
