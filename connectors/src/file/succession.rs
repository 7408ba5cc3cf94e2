//! Which of the files that have had one name speak for the next file of that name.

use std::collections::{HashMap, HashSet};

use super::input::HEAD_BYTES;
use super::listing::{Candidate, Entry};
use super::position::Position;
use super::rotation;
use super::settings::Settings;
use super::split::{Presence, Split};

/// What another task had read of a file when this one opened. The file may have editions here.
pub struct Foreign {
    pub position: Position,
    /// Whether the last scan found the file.
    pub is_listed: bool,
}

/// Looks for the files of other tasks, which may have been rotated or moved aside since.
pub fn locate(foreign: &mut [Foreign], candidates: &[Candidate], settings: &Settings) {
    let by_id: HashMap<_, _> = candidates.iter().map(|it| (it.entry.stamp.id, it)).collect();
    let mut by_key = HashMap::<u32, Vec<&Candidate>>::new();
    for candidate in candidates {
        by_key.entry(settings.key(&candidate.keys)).or_default().push(candidate);
    }
    for Foreign { position, is_listed } in foreign {
        let alike = by_key.get(&settings.key(&position.keys)).into_iter().flatten();
        let copies = alike.filter(|it| {
            it.entry.name != position.log && rotation::resembles(&position.log, &it.entry.name)
        });
        let mut places = by_id.get(&position.stamp.id).into_iter().chain(copies);
        let found = places.find(|it| position.fingerprint.fits_head(&it.head));
        *is_listed = found.is_some();
        if let Some(found) = found {
            position.name.clone_from(&found.entry.name);
        }
    }
}

/// The name under which a new edition of this file would appear.
pub fn name_of_editions<'a>(
    known: &'a Position,
    is_listed: bool,
    settings: &Settings,
) -> Option<&'a str> {
    if !known.is_read() {
        return None;
    }
    if !is_listed {
        return Some(&known.name);
    }
    if known.name == known.log {
        return None;
    }
    // After a rotation, the log's next file is a new one. Short logs are too much alike to tell.
    let is_long = known.fingerprint.length() >= HEAD_BYTES;
    let is_backup = is_long && rotation::is_backup(&known.log, &known.name);
    let is_export =
        settings.reads_tables() && (is_long || !known.is_rotated()) && known.records.is_diverse();
    (is_backup || is_export).then_some(&known.log)
}

/// The splits, by index, that do not know all that was read under their name. A file of that name
/// which starts as one of them does must not be read on from there, but compared with all editions.
#[derive(Default)]
pub struct Outdated {
    /// The splits whose name another file has had since.
    superseded: HashSet<usize>,
    /// The splits that were shorter than an earlier edition and ended within it, as a half-written
    /// export does.
    partial: HashSet<usize>,
    /// The splits that repeat one record, and were copied, truncated and filled again while nothing
    /// ran.
    refilled: HashSet<usize>,
}

impl Outdated {
    pub fn new(splits: &[Split], foreign: &[Foreign], settings: &Settings) -> Self {
        let own = splits.iter().map(|it| (&it.position, it.presence == Presence::Gone));
        let others = foreign.iter().map(|it| (&it.position, it.position.is_gone));
        let recency = |position: &Position, is_gone: bool| {
            (!is_gone && position.name == position.log, position.stamp.modified)
        };
        let mut latest = HashMap::new();
        let mut longest = HashMap::new();
        for (position, is_gone) in own.clone().chain(others).filter(|(it, _)| it.is_read()) {
            let recency = recency(position, is_gone);
            let best = latest.entry(&position.log).or_insert(recency);
            *best = recency.max(*best);
            let count = position.records.all().map_or(0, <[u64]>::len);
            let most = longest.entry(&position.log).or_insert(count);
            *most = count.max(*most);
        }
        let mut outdated = Self::default();
        for (at, (position, is_gone)) in own.enumerate().filter(|(_, (it, _))| it.is_read()) {
            let is_shorter = |own: &[u64]| own.len() < longest[&position.log];
            if recency(position, is_gone) < latest[&position.log] {
                outdated.superseded.insert(at);
            } else if settings.reads_tables()
                && position.end.is_some()
                && position.ends_in_repeat()
                && position.records.all().is_some_and(is_shorter)
            {
                outdated.partial.insert(at);
            }
        }
        outdated
    }

    /// Finds the uniform logs that have a new rotated file. Their content cannot show a truncation.
    pub fn note_refills(&mut self, splits: &[Split], entries: &[Entry]) {
        let known: HashSet<_> = splits.iter().map(|split| split.position.stamp.id).collect();
        let mut rotated_at = HashMap::new();
        for entry in entries.iter().filter(|it| it.is_rotated() && !known.contains(&it.stamp.id)) {
            let latest = rotated_at.entry(&entry.log).or_insert(i64::MIN);
            *latest = entry.stamp.modified.max(*latest);
        }
        for (at, Split { position, .. }) in splits.iter().enumerate() {
            let is_rotated_since = rotated_at.get(&position.name) >= Some(&position.stamp.modified);
            if is_rotated_since && position.records.is_uniform() {
                self.refilled.insert(at);
            }
        }
    }

    /// Whether the split's own file only seems to go on from what was read: it has grown from a part
    /// of an earlier edition, or has been filled again.
    pub fn is_rewritten(&self, at: usize, known: &Position, entry: &Entry) -> bool {
        let has_outgrown = self.partial.contains(&at) && entry.stamp.size > known.stamp.size;
        let is_refilled = self.refilled.contains(&at) && entry.stamp.is_written_since(&known.stamp);
        entry.name == known.log && (has_outgrown || is_refilled)
    }

    /// Whether the split may not go on in this file, even if that holds what was read.
    pub fn bars(&self, at: usize, known: &Position, entry: &Entry) -> bool {
        let is_unchanged = entry.stamp.size == known.stamp.size && !known.records.is_uniform();
        let is_superseded = self.superseded.contains(&at) && entry.name == known.log;
        (is_superseded && !is_unchanged)
            || self.is_rewritten(at, known, entry)
            || is_younger(entry, known)
    }
}

/// Whether the file comes later in a log than a rotated one, whose content it may merely repeat.
pub fn is_younger(entry: &Entry, known: &Position) -> bool {
    known.is_read()
        && known.is_rotated()
        && entry.log == known.log
        && (!entry.is_rotated()
            || (known.records.is_uniform() && entry.age() > rotation::age(&known.log, &known.name)))
}

/// Whether the file comes later in a log than one that was written after a uniform file. Content
/// cannot tell such files apart, but their order can.
pub fn follows_successor(entry: &Entry, known: &Position, splits: &[Split]) -> bool {
    let is_between = |other: &Position| {
        other.log == known.log
            && other.stamp.modified > known.stamp.modified
            && other.is_rotated()
            && rotation::age(&other.log, &other.name) < entry.age()
    };
    entry.log == known.log
        && known.records.is_uniform()
        && splits.iter().any(|it| it.presence == Presence::Listed && is_between(&it.position))
}
