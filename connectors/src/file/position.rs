//! What was read of one file, and the form in which a checkpoint stores that.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use storm_runtime::{Entries, Error, Result, Value};

use super::fingerprint::{Fingerprint, Keys};
use super::hashes::RecordHashes;
use super::input::{HEAD_BYTES, Stamp};
use super::sharing::Share;
use super::{rotation, v1};
use crate::record::reader::Mark;

/// The entry that says that the topology has started, and in which form its positions are. No path
/// holds a NUL, so no entry of the first form has this name, or that of a group.
const FORM_ENTRY: &str = "\0\0form";
const GROUP_ENTRY: &str = "\0\0group ";
const FORM: u32 = 2;

/// What was read of one file. It is stored as postcard, so a change to it or to its parts needs a
/// new `FORM`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// The file's latest name, as `path` would spell it.
    pub name: String,
    /// The name that it had while it was written to.
    pub log: String,
    /// The file's stamp when it was last known to hold what was read.
    pub stamp: Stamp,
    pub is_gzip: bool,
    /// Whether the search for the file has been given up.
    pub is_gone: bool,
    pub role: Role,
    pub keys: Keys,
    pub fingerprint: Fingerprint,
    pub records: RecordHashes,
    /// The end of the last record that was read or, in a checkpoint, acked.
    pub mark: Mark,
    /// Where the records are, as offsets of marks, that were read from an earlier edition.
    pub repeats: Vec<Range<u64>>,
    pub seam: Option<Seam>,
    /// How the file was when its end was reached, or `None` while it may have more to read.
    pub end: Option<End>,
    /// The blocks that this task reads, if the file is large enough for all tasks to share it.
    pub share: Option<Share>,
    /// The offsets, in order, at which records start that were acked before the last restore.
    pub done: Vec<Range<u64>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The file's records are emitted.
    #[default]
    Source,
    /// The file is a source once this many bytes have been passed over, for `start: latest`.
    Skipping(u64),
    /// All that the file holds is read from another. Its fingerprint covers only its start.
    Copy,
    /// The file had been rotated away before the topology started. Its fingerprint covers only its
    /// start.
    Ignored,
}

/// The place after a last record that was read without its whole line break.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seam {
    pub offset: u64,
    /// Whether text that follows on the same line would have been part of that record.
    pub is_open: bool,
}

/// How a file was when its end was reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub stamp: Stamp,
    pub ending: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Clean,
    /// The file's last record may be unfinished, and has been held back.
    Unfinished,
    /// Some of the file cannot be read, which has been reported.
    Faulty,
}

impl Position {
    pub fn is_read(&self) -> bool {
        matches!(self.role, Role::Source | Role::Skipping(_))
    }

    pub fn is_rotated(&self) -> bool {
        rotation::is_rotated(&self.log, &self.name)
    }

    /// Whether so much was read that another file would not start with it by chance.
    pub fn is_distinctive(&self) -> bool {
        self.records.is_varied() || self.fingerprint.length() >= HEAD_BYTES
    }

    /// Whether the last record that was read is one of an earlier edition.
    pub fn ends_in_repeat(&self) -> bool {
        self.repeats_at(self.mark.offset)
    }

    /// Whether the record that ends at `offset` was read from an earlier edition.
    #[inline]
    pub fn repeats_at(&self, offset: u64) -> bool {
        let next = self.repeats.partition_point(|range| range.end < offset);
        self.repeats.get(next).is_some_and(|range| range.start < offset)
    }
}

/// What a task finds in the checkpoint that it starts from.
pub enum Restored {
    /// The topology starts for the first time.
    Nothing,
    V1(v1::Stored),
    /// The positions of all the tasks.
    Positions(Vec<Position>),
}

pub fn restore(entries: &Entries) -> Result<Restored> {
    match entries.get::<u32>(FORM_ENTRY)? {
        None if entries.is_empty() => return Ok(Restored::Nothing),
        None => return Ok(Restored::V1(v1::Stored::read(entries)?)),
        Some(FORM) => {}
        Some(form) => {
            let cause = format_args!("its positions are in form {form}, of a later release");
            return Err(Error::fatal(cause));
        }
    }
    let mut positions = Vec::new();
    for name in entries.names().filter(|name| name.starts_with(GROUP_ENTRY)) {
        let Some(Value::Bytes(bytes)) = entries.get(name)? else {
            return Err(Error::fatal(format_args!("stored entry {name:?} holds no bytes")));
        };
        let group: Vec<Position> = postcard::from_bytes(&bytes)
            .map_err(|error| Error::fatal(format_args!("stored entry {name:?}: {error}")))?;
        positions.extend(group);
    }
    Ok(Restored::Positions(positions))
}

/// Puts one entry for each group, since one for each of thousands of files is slow to make.
pub fn store(groups: &BTreeMap<u32, Vec<Position>>, entries: &mut Entries) -> Result<()> {
    entries.put(FORM_ENTRY, &FORM)?;
    for (number, group) in groups {
        let bytes = postcard::to_stdvec(group).map_err(Error::fatal)?;
        entries.put(format!("{GROUP_ENTRY}{number}"), &Value::Bytes(bytes))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::reader::Decoder;

    #[test]
    fn a_stored_position_keeps_its_form() {
        let mut position = Position {
            name: "a.1".into(),
            log: "a".into(),
            role: Role::Skipping(3),
            keys: Keys::of(b"x\ny\n"),
            mark: Mark { offset: 4, line: 2 },
            repeats: vec![0..2, 3..4],
            seam: Some(Seam { offset: 4, is_open: true }),
            end: Some(End { stamp: Stamp::default(), ending: Ending::Faulty }),
            ..Position::default()
        };
        position.stamp.id.inode = 7;
        position.stamp.size = 8;
        position.stamp.modified = 9;
        position.fingerprint.cover(0, b"x\ny\n");
        position.records.push(super::super::hashes::hash("x", &Decoder::Line), 1);
        let bytes = postcard::to_stdvec(&position).unwrap();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            hex,
            "03612e31016107000812000000010383adf0e608e883d7b4070498f2c3e309000498f2c3e30901919acb85c88c9bf8ea01000004020200020304010401010000000000020000"
        );
    }
}
