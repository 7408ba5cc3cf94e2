//! Decides what a newly found file is to the known ones: a copy, a new edition, or a file of its
//! own.
//!
//! Files that are found together are never compared, so two that are alike are both read.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::{ControlFlow, Range};

use super::fingerprint::{Depth, Fingerprint};
use super::hashes::{self, RecordDigest, RecordHashes, hash};
use super::input::{HEAD_BYTES, Input, Stop, changed_while_read};
use super::listing::Candidate;
use super::position::{Position, Role};
use super::settings::Settings;
use super::split::Split;
use super::{rotation, succession};
use crate::record::reader::{Decoder, Found, Item, Layout, Mark, Reader};

/// How many known records are noted of a file that may be an edition. It bounds the memory for a
/// file that repeats a few of them without end.
const MAX_RECURRING: usize = 1 << 20;

pub enum Verdict<'a> {
    /// The new file has nothing to do with a known one.
    New,
    /// It is too soon to tell.
    Wait,
    /// All that the new file holds is read from this file.
    Copy(&'a Position),
    /// The new file is a copy of this file, to which more has been added.
    Sequel(&'a Position),
    /// The new file has replaced a file, most of whose records it has too. A revision has changed
    /// or removed some of the others.
    Edition { fingerprint: Fingerprint, repeats: Vec<Range<u64>>, is_revision: bool },
    /// The new file is an edition of a file that had too many records to tell which recur.
    LargeEdition,
    /// The new file has replaced a file, too few of whose records it has to count as an edition.
    Overlap,
    /// The new file has replaced a file whose records it has too, among other columns or in another
    /// order.
    Reshaped,
}

/// A file that matches no position.
pub struct NewFile<'a> {
    pub candidate: &'a Candidate,
    pub input: &'a Input,
    pub settings: &'a Settings,
    /// Whether the file has stayed as it is for long enough to count as written.
    pub is_settled: bool,
    /// Whether the file has been waited for so long that it must be a log, which never settles.
    pub is_overdue: bool,
    /// The hashes of its first records, once they have been needed.
    pub opening: OnceCell<Vec<u64>>,
}

impl NewFile<'_> {
    /// Compares the file with `kin`, the known files that have its key.
    pub fn compare<'a>(&self, kin: impl Iterator<Item = &'a Split>) -> io::Result<Verdict<'a>> {
        let mut verdict = Verdict::New;
        for split in kin {
            verdict = match (self.compare_with(split)?, verdict) {
                (copy @ Verdict::Copy(_), _) => return Ok(copy),
                (Verdict::Wait, _) | (_, Verdict::Wait) => Verdict::Wait,
                (Verdict::Sequel(found), Verdict::Sequel(best))
                    if found.mark.offset < best.mark.offset =>
                {
                    Verdict::Sequel(best)
                }
                (sequel @ Verdict::Sequel(_), _) => sequel,
                (_, earlier) => earlier,
            };
        }
        Ok(verdict)
    }

    fn compare_with<'a>(&self, split: &'a Split) -> io::Result<Verdict<'a>> {
        let known = &split.position;
        let entry = &self.candidate.entry;
        if self.candidate.stop == Stop::Damage && !self.is_settled {
            return Ok(Verdict::Wait);
        }
        if known.role == Role::Ignored {
            let is_same = entry.is_rotated() && sample(self.input)?.is_same(&known.fingerprint);
            return Ok(if is_same { Verdict::Copy(known) } else { Verdict::New });
        }
        if !known.is_read() {
            return Ok(Verdict::New);
        }
        let holds_it = known.fingerprint.fits_head(&self.candidate.head)
            && known.fingerprint.is_start_of(self.input, self.settings.depth())?;
        if holds_it && split.is_deleted() && !succession::is_younger(entry, known) {
            // Once the deleted file has been read to its end, this file takes its place.
            return Ok(Verdict::Wait);
        }
        // The next file of a log may well say what the last one did.
        if known.log == entry.name {
            return Ok(Verdict::New);
        }
        let is_packed_form = entry.name.strip_suffix(".gz") == Some(&known.name);
        let is_namesake = is_packed_form || rotation::is_rotated(&known.log, &entry.name);
        // Files that say one thing over and over are alike by nature, so only names tell a copy.
        let is_named_as_copy = is_packed_form || (is_namesake && !known.is_rotated());
        if !is_named_as_copy && known.records.is_uniform() {
            return Ok(Verdict::New);
        }
        if !holds_it {
            if self.opens_unlike(known)? || (!is_named_as_copy && self.is_short_and_uniform()) {
                return Ok(Verdict::New);
            }
            let is_copy = is_part(self.candidate, split, self.input, self.settings)?;
            return Ok(if is_copy { Verdict::Copy(known) } else { Verdict::New });
        }
        if !split.is_present() {
            return Ok(Verdict::New);
        }
        if split.has_unread_bytes()? {
            return Ok(Verdict::Wait);
        }
        let length = known.fingerprint.length();
        Ok(match self.length_up_to(length + 1)? {
            Some(own) if own == length && (known.is_distinctive() || is_namesake) => {
                Verdict::Copy(known)
            }
            // A rotated file cannot have more than the log that it was copied from.
            Some(_) if rotation::is_rotated(&known.name, &entry.name) => Verdict::New,
            _ if known.is_distinctive() => Verdict::Sequel(known),
            _ => Verdict::New,
        })
    }

    /// Whether its first records show that it is no part of a known file, which need not be opened.
    fn opens_unlike(&self, known: &Position) -> io::Result<bool> {
        let Some(hashes) = known.records.all().filter(|_| known.seam.is_none()) else {
            return Ok(false);
        };
        if self.opening.get().is_none() {
            let mut opening = Vec::new();
            scan_records(self.input, &self.settings.layout, HEAD_BYTES, |record| {
                opening.extend(record.hash);
                ControlFlow::Continue(())
            })?;
            // The last record may be cut short.
            opening.pop();
            self.opening.get_or_init(|| opening);
        }
        Ok(self.opening.get().into_iter().flatten().zip(hashes).any(|(own, other)| own != other))
    }

    /// Whether its head is all of it, and has no two whole lines that differ.
    fn is_short_and_uniform(&self) -> bool {
        let lines = self.candidate.head.split_inclusive(|byte| *byte == b'\n');
        let mut lines =
            lines.filter(|line| line.ends_with(b"\n")).skip(self.settings.has_header().into());
        let first = lines.next();
        self.candidate.stop == Stop::End && lines.all(|line| Some(line) == first)
    }

    /// The length of its content or `most`, whichever is less, unless that takes too long to find.
    fn length_up_to(&self, most: u64) -> io::Result<Option<u64>> {
        match self.input.length()? {
            Some(length) => Ok(Some(length.min(most))),
            None if most > self.settings.depth().bytes() => Ok(None),
            None => Ok(Some(Fingerprint::of(self.input, most)?.0.length())),
        }
    }

    /// Compares its records with those of the files that had its name before it. Each comes with
    /// whether all of it that will be read has been acked.
    pub fn compare_editions(&self, earlier: &[(&Position, bool)]) -> io::Result<Verdict<'static>> {
        let known = earlier.iter().flat_map(|(position, _)| position.records.kept());
        let known: HashSet<u64> = known.copied().collect();
        if known.is_empty() {
            return Ok(Verdict::New);
        }
        let mut recurring = Vec::new();
        let mut places = Vec::new();
        let mut blanks = Vec::new();
        let mut count = 0;
        // How many of its first records are known.
        let mut opening = 0;
        // The hashes of its first record, and of the last that has its line break.
        let mut ends = None;
        let layout = &self.settings.layout;
        let exact = earlier.iter().filter(|(position, _)| position.records.all().is_some());
        let lengths = exact.map(|(position, _)| 2 * position.fingerprint.length());
        let limit = lengths.fold(self.settings.depth().bytes(), u64::max);
        let fingerprint = scan_records(self.input, layout, limit, |record| {
            let place = record.start.offset..record.end.offset;
            count += usize::from(record.hash.is_some());
            if let Some(hash) = record.hash {
                let (_, last) = ends.get_or_insert((hash, hash));
                if place.end - place.start > record.text.len() as u64 || known.contains(&hash) {
                    *last = hash;
                }
            }
            match record.hash {
                _ if recurring.len() + blanks.len() == MAX_RECURRING => {}
                None => blanks.push(place),
                Some(hash) if known.contains(&hash) => {
                    recurring.push(hash);
                    places.push(place);
                    opening += usize::from(recurring.len() == count);
                }
                Some(_) => {}
            }
            ControlFlow::Continue(())
        })?;
        let found: HashSet<u64> = recurring.iter().copied().collect();
        let is_table = self.settings.reads_tables();
        let is_edition = |records: &RecordHashes| {
            records.mostly_recurs_in(&found)
                || records.mostly_frames(&recurring)
                || (is_table && records.slides_into(&recurring[..opening]))
                || (is_table && records.is_nearly_within(&recurring))
        };
        // Lines recur in any log, as do the first records of a log in its next file.
        let overlaps = |known: &Position| {
            (is_table || known.records.all().is_none())
                && !known.is_rotated()
                && known.records.overlaps(&found, count)
        };
        let is_mostly_known = found.len() > 1 && 2 * found.len() > count;
        let takes_overlaps =
            is_table && (is_mostly_known || earlier.iter().any(|(it, _)| is_edition(&it.records)));
        let editions: Vec<_> = earlier
            .iter()
            .filter(|(it, _)| is_edition(&it.records) || (takes_overlaps && overlaps(it)))
            .collect();
        let latest = earlier.iter().map(|(it, _)| *it).max_by_key(|it| it.stamp.modified);
        let latest = latest.filter(|it| is_table && !it.is_rotated());
        if editions.is_empty() {
            if let Some(latest) = latest
                && self.reshapes(latest.records.opening(), limit)?
            {
                return Ok(Verdict::Reshaped);
            }
            // A sample is spread over its whole file, so only the start can speak for a part of one.
            let starts_alike = |(position, _): &(&Position, bool)| {
                position.records.all().is_none()
                    && position.fingerprint.length() >= HEAD_BYTES
                    && position.fingerprint.fits_head(&self.candidate.head)
            };
            if fingerprint.length() == limit && earlier.iter().any(starts_alike) {
                return Ok(Verdict::LargeEdition);
            }
            let has_overlap = earlier.iter().any(|(position, _)| overlaps(position));
            let may_become_one = is_mostly_known || (has_overlap && !self.is_overdue);
            if may_become_one && !self.is_settled {
                return Ok(Verdict::Wait);
            }
            return Ok(if has_overlap { Verdict::Overlap } else { Verdict::New });
        }
        if editions.iter().any(|(_, is_done)| !is_done) || !(self.is_settled || self.is_overdue) {
            return Ok(Verdict::Wait);
        }
        let mut allowance = hashes::tally(editions.iter().filter_map(|(it, _)| it.records.all()));
        if allowance.is_empty() {
            return Ok(Verdict::LargeEdition);
        }
        let is_revision = latest.zip(ends).is_some_and(|(latest, (first, last))| {
            fingerprint.length() < limit
                && is_edition(&latest.records)
                && latest.records.has_lost_any(&found, first, last)
        });
        let repeated = places.into_iter().zip(recurring);
        let repeated = repeated.filter(|(_, hash)| take_one(&mut allowance, *hash));
        let mut repeats: Vec<_> = repeated.map(|(place, _)| place).collect();
        // A blank line has no hash, and is a record only among plain lines.
        let known_blanks = editions
            .iter()
            .filter(|_| !is_table)
            .map(|(it, _)| (it.mark.line as usize).saturating_sub(it.records.kept().len()));
        repeats.extend(blanks.into_iter().take(known_blanks.max().unwrap_or(0)));
        Ok(Verdict::Edition { fingerprint, repeats: coalesce(repeats), is_revision })
    }

    /// Whether it has most of the first records of a known file, and none with the same names.
    fn reshapes(&self, known: &[RecordDigest], limit: u64) -> io::Result<bool> {
        let mut missing: HashSet<_> = known.iter().map(|digest| digest.values).collect();
        let different = missing.len();
        let mut has_same_names = false;
        scan_records(self.input, &self.settings.layout, limit, |record| {
            if let Some(digest) = record.decoder.and_then(|it| RecordDigest::of(record.text, it)) {
                has_same_names |= known.iter().any(|it| it.names == digest.names);
                missing.remove(&digest.values);
            }
            if has_same_names || missing.is_empty() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        Ok(!has_same_names && 2 * missing.len() < different)
    }
}

fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_adjacent = last.end == next.start;
        if is_adjacent {
            last.end = next.end;
        }
        is_adjacent
    });
    ranges
}

fn take_one(allowance: &mut HashMap<u64, usize>, hash: u64) -> bool {
    allowance.get_mut(&hash).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
}

/// The fingerprint of a file that is not read.
pub fn sample(input: &Input) -> io::Result<Fingerprint> {
    Ok(Fingerprint::of(input, Depth::Shallow.bytes())?.0)
}

/// Whether the file is a copy of a known one, made when that was shorter than what was read of it.
pub fn is_part(
    candidate: &Candidate,
    split: &Split,
    input: &Input,
    settings: &Settings,
) -> io::Result<bool> {
    let known = &split.position;
    let is_evidence = match candidate.stop {
        Stop::Early => known.fingerprint.fits_head(&candidate.head),
        // Files that have nothing else in common may have the same first record.
        _ => {
            memchr::memchr_iter(b'\n', &candidate.head).count()
                > 1 + usize::from(settings.has_header())
        }
    };
    if !is_evidence || input.length()?.is_some_and(|length| length >= known.fingerprint.length()) {
        return Ok(false);
    }
    let limit = known.fingerprint.length().min(settings.depth().bytes());
    let (own, stop) = Fingerprint::of(input, limit)?;
    // A damaged file is read, so that its damage is reported.
    if stop == Stop::Damage && !candidate.entry.stamp.is_fresh() {
        return Ok(false);
    }
    if stop == Stop::Early && (input.is_gzip() || own.length() == known.fingerprint.length()) {
        return Ok(false);
    }
    if split.is_present() {
        return split.with_input(|original| {
            let is_part = own.is_start_of(original, Depth::Whole)?;
            let is_intact = known.fingerprint.is_start_of(original, Depth::Head)?;
            if is_intact { Ok(is_part) } else { Err(changed_while_read()) }
        });
    }
    let Some(hashes) = known.records.all() else {
        let is_namesake = rotation::resembles(&known.log, &candidate.entry.name);
        return Ok(is_namesake && own.starts_as(&known.fingerprint));
    };
    let mut hashes = hashes.iter();
    let mut differs = false;
    scan_records(input, &settings.layout, limit, |record| {
        // A checkpoint has no hashes of the records that were not yet acked.
        if record.end.offset > known.mark.offset {
            return ControlFlow::Break(());
        }
        differs = record.hash.is_some_and(|hash| hashes.next() != Some(&hash));
        if differs { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(!differs)
}

/// A record with the marks before and after it.
pub struct Scanned<'a> {
    /// The record's text, which is empty if the record cannot be read.
    pub text: &'a str,
    /// The record's hash. An empty record has none.
    pub hash: Option<u64>,
    pub decoder: Option<&'a Decoder>,
    pub start: Mark,
    pub end: Mark,
}

/// Shows each record of a file's first `limit` bytes. It returns the fingerprint of the bytes that
/// this took.
pub fn scan_records(
    input: &Input,
    layout: &Layout,
    limit: u64,
    mut see: impl FnMut(Scanned<'_>) -> ControlFlow<()>,
) -> io::Result<Fingerprint> {
    let mut reader = Reader::new(layout.clone(), Mark::default());
    let mut start = Mark::default();
    let mut drain = |reader: &mut Reader| {
        while let Some(Found { item, end, .. }) = reader.next() {
            let (text, decoder) = match item {
                Item::Record(text, decoder) if !text.is_empty() => (text, Some(decoder)),
                _ => ("", None),
            };
            let hash = decoder.map(|decoder| hash(text, decoder));
            see(Scanned { text, hash, decoder, start: std::mem::replace(&mut start, end), end })?;
        }
        ControlFlow::Continue(())
    };
    let mut fingerprint = Fingerprint::default();
    let stop = input.scan(limit, |piece| {
        fingerprint.cover(fingerprint.length(), piece);
        reader.push(piece);
        drain(&mut reader)
    })?;
    if stop == Stop::End {
        reader.end();
        let _ = drain(&mut reader);
    }
    Ok(fingerprint)
}
