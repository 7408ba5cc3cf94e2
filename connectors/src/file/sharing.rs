//! Lets all tasks of a spout read one large file.
//!
//! The file is cut into blocks, which fall to the tasks in turn. Every task walks all of the file,
//! so it finds the same records, lines and header as a lone task would, and parses only the records
//! that start in its own blocks. Each stores its own position. At a restore those are merged to one:
//! the least mark, and the blocks beyond it that need not be read again.
//!
//! Only the file's owner judges its copies and editions. So that the others need not hear from it,
//! a file is shared only if it is like no file that was read before, and only while it keeps its
//! name and what was read of it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::Depth;
use super::input::Input;
use super::listing::{Candidate, Relevance};
use super::position::{Position, Role};
use super::settings::Settings;

const BLOCK_BYTES: u64 = 256 << 10;

/// A smaller file is read by its owner alone.
const MIN_BYTES: u64 = 4 * BLOCK_BYTES;

/// Which blocks of a file fall to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The same in the positions that all tasks have of one file.
    file: u64,
    /// The task's first block. It is 0 for the file's owner.
    first: u32,
    /// How many tasks take turns.
    tasks: u32,
}

impl Share {
    /// This task's share of a file, unless its owner has to read all of it.
    pub fn of(position: &Position, settings: &Settings) -> Option<Self> {
        let owner = settings.owner(&position.keys) as u32;
        let first = match settings.sharers {
            1 => (settings.task == owner).then_some(0)?,
            tasks => (settings.task + tasks - owner) % tasks,
        };
        Some(Self { file: xxh3_64(position.name.as_bytes()), first, tasks: settings.sharers })
    }

    fn is_first(self) -> bool {
        self.first == 0
    }

    /// The task's blocks, as far as they come before `end`.
    fn blocks_before(self, end: u64) -> impl Iterator<Item = Range<u64>> {
        let starts = u64::from(self.first) * BLOCK_BYTES..end;
        let step = (u64::from(self.tasks) * BLOCK_BYTES) as usize;
        starts.step_by(step).map(move |start| start..end.min(start + BLOCK_BYTES))
    }
}

impl Position {
    /// Whether the next record is another task's, or was acked before a restore.
    #[inline]
    pub fn passes_next(&self) -> bool {
        let start = self.mark.offset;
        let is_others = |share: Share| {
            share.tasks > 1 && (start / BLOCK_BYTES) as u32 % share.tasks != share.first
        };
        let later = self.done.partition_point(|range| range.end <= start);
        self.share.is_some_and(is_others)
            || self.done.get(later).is_some_and(|it| it.start <= start)
    }

    /// An offset, beyond the mark, before which every record that starts is new and for this task to
    /// emit.
    #[inline]
    pub fn all_new_until(&self) -> Option<u64> {
        let start = self.mark.offset;
        let is_new = self.role == Role::Source
            && self.seam.is_none_or(|seam| seam.offset < start)
            && self.repeats.last().is_none_or(|last| last.end <= start)
            && !self.is_scattered()
            && !self.passes_next();
        is_new.then(|| (start / BLOCK_BYTES + 1) * BLOCK_BYTES)
    }

    /// What the tasks know the file by, if several of them share it.
    pub fn shared_as(&self) -> Option<u64> {
        self.share.filter(|share| share.tasks > 1).map(|share| share.file)
    }

    /// Whether this task only helps the file's owner, which reports what is wrong with the file.
    pub fn is_helping(&self) -> bool {
        self.share.is_some_and(|share| !share.is_first())
    }

    /// Whether records beyond the mark have been acked.
    pub fn is_scattered(&self) -> bool {
        self.done.last().is_some_and(|range| range.end > self.mark.offset)
    }
}

/// Whether a file that a task finds as it opens is shared. Among many files of a size, each is better
/// left to one task.
pub fn is_shared<'a>(
    candidate: &Candidate,
    total_bytes: u64,
    mut known: impl Iterator<Item = &'a Position>,
    settings: &Settings,
) -> bool {
    let entry = &candidate.entry;
    let is_related = |known: &Position| {
        settings.key(&known.keys) == settings.key(&candidate.keys)
            || known.name == entry.name
            || known.log == entry.name
    };
    !settings.follows
        && !candidate.is_gzip
        && entry.relevance == Relevance::Named
        && entry.stamp.size >= MIN_BYTES.max(total_bytes / u64::from(2 * settings.sharers))
        && !known.any(is_related)
}

/// Makes one position of those that the tasks had of each shared file, and gives this task its new
/// share. A file that cannot be shared any more goes to its owner.
pub fn restore(positions: Vec<Position>, settings: &Settings) -> Vec<Position> {
    let mut restored = Vec::new();
    let mut shared = BTreeMap::<u64, Vec<Position>>::new();
    for position in positions {
        match position.share {
            Some(share) => shared.entry(share.file).or_default().push(position),
            None => restored.push(position),
        }
    }
    for mut position in shared.into_values().filter_map(merge) {
        if !settings.follows && find_unchanged(&mut position, settings).is_some() {
            position.share = Share::of(&position, settings);
        }
        restored.push(position);
    }
    restored
}

fn merge(positions: Vec<Position>) -> Option<Position> {
    let mut acked = Vec::new();
    for position in &positions {
        acked.extend(position.done.iter().cloned());
        acked.extend(position.share?.blocks_before(position.mark.offset));
    }
    acked.sort_by_key(|range| range.start);
    acked.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    let prints = positions.iter().map(|position| &position.fingerprint);
    let fingerprint = prints.max_by_key(|print| print.length())?.clone();
    let slowest = positions.into_iter().min_by_key(|it| (it.mark.offset, it.end.is_some()))?;
    let mut merged = Position { fingerprint, share: None, done: acked, ..slowest };
    let first_gap = merged.done.first().filter(|range| range.start == 0).map_or(0, |it| it.end);
    if first_gap < merged.mark.offset {
        // Some task has stored nothing of the file, so its blocks are all still to be read.
        merged.mark = Default::default();
        merged.records = Default::default();
        merged.end = None;
    }
    Some(merged)
}

/// Takes the stamp of the file that has the position's name, if that holds what was read.
fn find_unchanged(position: &mut Position, settings: &Settings) -> Option<()> {
    let is_plain = !position.is_gone && !position.is_gzip && !position.records.is_uniform();
    (is_plain && settings.paths.includes(&position.name)).then_some(())?;
    let input = Input::open(&settings.paths.path(&position.name)).ok()?;
    let stamp = input.stamp().ok().filter(|_| !input.is_gzip())?;
    if stamp != position.stamp {
        position.fingerprint.is_start_of(&input, Depth::Whole).ok()?.then_some(())?;
    }
    position.stamp = stamp;
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(first: u32, tasks: u32, offset: u64) -> Position {
        let share = Some(Share { file: 7, first, tasks });
        let mut position = Position { share, ..Position::default() };
        position.mark.offset = offset;
        position
    }

    #[test]
    fn merged_positions_start_at_the_slowest_and_know_what_the_others_had_acked() {
        const B: u64 = BLOCK_BYTES;
        let merged = merge(vec![position(0, 2, 4 * B + 9), position(1, 2, B + 5)]).unwrap();
        assert_eq!(merged.mark.offset, B + 5);
        assert_eq!(merged.done, [0..B + 5, 2 * B..3 * B, 4 * B..4 * B + 9]);

        let alone = merge(vec![position(0, 2, 3 * B)]).unwrap();
        assert_eq!((alone.mark.offset, alone.done), (0, vec![0..B, 2 * B..3 * B]));
    }
}
