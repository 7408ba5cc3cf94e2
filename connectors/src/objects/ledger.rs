//! How far a task's pieces are acked, and what a listing adds to them. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use storm_runtime::{Entries, Error, Result, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::source::Object;
use crate::record::reader::Mark;

/// The start of the name of each task's entry. No path holds a NUL.
const ENTRY: &str = "\0\0objects ";

/// All pieces of a smaller object fall to one task, so that no other has to open it.
const MIN_SHARED_BYTES: u64 = 1 << 20;

/// How many objects a task remembers after they have gone, in case they come back.
const MAX_GONE: usize = 1 << 14;

/// Which pieces fall to a task.
#[derive(Debug, Clone, Copy)]
pub struct Turns {
    pub task: usize,
    /// How many of the tasks read.
    pub tasks: usize,
    /// Whether the pieces of one object may fall to several of them.
    pub splits_objects: bool,
}

impl Turns {
    pub fn is_shared(self, object: &Object) -> bool {
        self.splits_objects && object.size >= MIN_SHARED_BYTES
    }

    pub fn owner(self, object: &Object, piece: usize) -> usize {
        let first = xxh3_64(object.name.as_bytes()) as u32 as usize;
        (first + if self.is_shared(object) { piece } else { 0 }) % self.tasks
    }

    pub fn owns(self, object: &Object, piece: usize) -> bool {
        self.owner(object, piece) == self.task
    }

    fn may_own(self, object: &Object) -> bool {
        self.is_shared(object) || self.owns(object, 0)
    }
}

/// How far a piece is acked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// For Parquet, the offset counts the rows of the piece, and the line those of the file.
    Before(Mark),
    Done,
}

impl Progress {
    fn rank(self) -> u64 {
        if let Self::Before(mark) = self { mark.offset } else { u64::MAX }
    }
}

/// What a task has read of one object. It is stored as postcard.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// How many pieces the object has, once it has been opened. One that is passed over has none.
    pub count: Option<usize>,
    /// The task's own pieces that have been begun.
    pub pieces: BTreeMap<usize, Progress>,
    is_gone: bool,
    /// Whether this instance has given the object to its reader.
    #[serde(skip)]
    is_queued: bool,
}

impl Position {
    fn is_done(&self, object: &Object, turns: Turns) -> bool {
        let is_done = |piece| self.pieces.get(&piece) == Some(&Progress::Done);
        self.count.is_some_and(|count| (0..count).filter(|it| turns.owns(object, *it)).all(is_done))
    }
}

/// What a listing calls for.
#[derive(Default)]
pub struct Plan {
    pub unread: Vec<(Object, Position)>,
    /// The names of the objects whose records are missing or count twice, each with the cause, which
    /// follows the name.
    pub faults: Vec<(String, &'static str)>,
}

pub struct Ledger {
    turns: Turns,
    positions: BTreeMap<Object, Position>,
    /// Whether there has been no listing yet, here or before the checkpoint.
    pub is_fresh: bool,
}

impl Ledger {
    /// Takes this task's share of what all tasks have stored.
    pub fn restore(entries: &Entries, turns: Turns) -> Result<Self> {
        let mut positions = BTreeMap::<Object, Position>::new();
        for name in entries.names().filter(|name| name.starts_with(ENTRY)) {
            let Some(Value::Bytes(bytes)) = entries.get(name)? else {
                return Err(Error::fatal(format_args!("stored entry {name:?} holds no bytes")));
            };
            let stored: Vec<(Object, Position)> = postcard::from_bytes(&bytes)
                .map_err(|error| Error::fatal(format_args!("stored entry {name:?}: {error}")))?;
            for (object, stored) in stored.into_iter().filter(|(it, _)| turns.may_own(it)) {
                let own = positions.entry(object.clone()).or_default();
                own.count = own.count.or(stored.count);
                own.is_gone |= stored.is_gone;
                for (piece, progress) in stored.pieces {
                    if turns.owns(&object, piece) {
                        let own = own.pieces.entry(piece).or_insert(progress);
                        *own = std::cmp::max_by_key(*own, progress, |it| it.rank());
                    }
                }
            }
        }
        Ok(Self { turns, positions, is_fresh: entries.is_empty() })
    }

    pub fn store(&self, entries: &mut Entries) -> Result<()> {
        if self.is_fresh {
            return Ok(());
        }
        // This says that the topology has started, also to a spout that reads growing files.
        crate::file::position::store(&BTreeMap::new(), entries)?;
        let bytes = postcard::to_stdvec(&Vec::from_iter(&self.positions)).map_err(Error::fatal)?;
        entries.put(format!("{ENTRY}{}", self.turns.task), &Value::Bytes(bytes))
    }

    pub fn position(&mut self, object: &Object) -> Option<&mut Position> {
        self.positions.get_mut(object)
    }

    /// Takes a listing in. With `skips`, its objects are passed over.
    pub fn plan(&mut self, listed: &[Object], skips: bool) -> Plan {
        let turns = self.turns;
        let mut plan = Plan::default();
        let begun = self.positions.iter().filter(|(_, position)| !position.pieces.is_empty());
        let begun: BTreeSet<_> = begun.map(|(object, _)| object.name.clone()).collect();
        for object in listed.iter().filter(|object| turns.may_own(object)) {
            let position = self.positions.entry(object.clone()).or_insert_with(|| {
                if begun.contains(&object.name) && turns.owns(object, 0) {
                    let cause = "has been replaced, and is read from its start: a record that the \
                                 earlier file had too counts twice";
                    plan.faults.push((object.name.clone(), cause));
                }
                Position { count: skips.then_some(0), ..Position::default() }
            });
            position.is_gone = false;
            if !position.is_queued && !position.is_done(object, turns) {
                position.is_queued = true;
                plan.unread.push((object.clone(), position.clone()));
            }
        }
        let mut gone = 0;
        self.positions.retain(|object, position| {
            if listed.binary_search(object).is_ok() {
                return true;
            }
            if !position.is_gone && !position.is_queued && !position.is_done(object, turns) {
                let cause = "is gone or has been replaced, and was not read to its end";
                plan.faults.push((object.name.clone(), cause));
            }
            position.is_gone = true;
            gone += 1;
            gone <= MAX_GONE
        });
        self.is_fresh = false;
        plan
    }
}
