//! Reads a checkpoint of format 1 into the tasks' caches, so that the next one has it in format 2.
//!
//! Its files hold a chunk for each key group, and an index of the chunks. A number and its text were
//! two keys. They are now one, which is in the key group of the text. So an entry may move to any
//! group, and every worker must read all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use storm_topology::checkpoint::RECORDS;
use storm_topology::state::TIMERS;
use xxhash_rust::xxh3::xxh3_64;

use super::load::{Heir, Inheritance, Site};
use super::{CheckpointError, fetch, unreadable};
use crate::error::guarded;
use crate::state::sorted::malformed;
use crate::value::encoding::{self, Reader};
use crate::value::key;
use crate::{Key, Result, Timer, Timestamp, ToValue, Value};

pub(super) const HEADER: &[u8; 8] = b"SNSTATE\x01";
/// A file ends with the length of its index, and the XXH3 of it.
const FOOTER_BYTES: u64 = 16;

/// Where a key group lies in its file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub offset: u64,
    pub len: u64,
    pub checksum: u64,
}

/// A file's chunks by component and state, then by key group.
pub(super) type Index = BTreeMap<(String, String), BTreeMap<u32, Chunk>>;

pub(super) async fn import(
    site: Site<'_>,
    inherited: &[Inheritance<'_>],
    heirs: &mut BTreeMap<usize, Heir>,
) -> Result<(), CheckpointError> {
    for inheritance in inherited {
        let heir = heirs.entry(inheritance.component).or_default();
        let mut pieces = inheritance.pieces.clone();
        // The latest copy of a group is the one that counts.
        pieces.sort_by_key(|piece| std::cmp::Reverse((piece.written, &piece.file)));
        let mut seen = BTreeSet::new();
        for piece in pieces {
            let damaged = |error| unreadable(&piece.file, error);
            let (file, index) = open(&fetch(site.store, &piece.file).await?).map_err(damaged)?;
            let chunks = index.get(&(piece.component.clone(), piece.state.clone()));
            let chunks =
                chunks.ok_or_else(|| unreadable(&piece.file, "it lacks what it should hold"))?;
            let groups = piece.groups.0..=piece.groups.1;
            for (&group, &chunk) in chunks.iter().filter(|(group, _)| groups.contains(group)) {
                if seen.insert(group) {
                    let bytes = read(&file, chunk).map_err(damaged)?;
                    guarded(|| import_chunk(site, inheritance, heir, group, &bytes))
                        .map_err(|error| inheritance.unusable(site, error))?;
                }
            }
        }
    }
    Ok(())
}

fn import_chunk(
    site: Site<'_>,
    inheritance: &Inheritance<'_>,
    heir: &mut Heir,
    group: u32,
    chunk: &[u8],
) -> Result<()> {
    if inheritance.state == RECORDS {
        return heir.record.merge(chunk);
    }
    let Site { plan, now, .. } = site;
    let shape = plan.shape.components.get(&plan.components[inheritance.component].spec.id);
    // Where the key has the fields that give its group. It is `None` if the key lacks one.
    let grouped_by: Option<Vec<_>> = shape.and_then(|shape| {
        shape.grouped_by.iter().map(|name| shape.key.iter().position(|it| it == name)).collect()
    });
    let mut reader = Reader(chunk);
    while !reader.0.is_empty() {
        // A timer's clock and time come before its key, and a state's value comes after it.
        let timer = (inheritance.state == TIMERS).then(|| read_timer(&mut reader)).transpose()?;
        let values = key::untyped_values(reader.sized().ok_or_else(malformed)?);
        let value =
            if timer.is_some() { Value::Null } else { reader.stored().ok_or_else(malformed)? };
        let regrouped = grouped_by.as_ref().and_then(|by| group_of(&values, by, plan.key_groups));
        let bytes = key::with_types(values.iter().map(Value::to_value_ref), &mut Vec::new()).into();
        let key = Key { group: regrouped.unwrap_or(group), bytes };
        let Some(task) = heir.tasks.iter_mut().find(|it| it.groups.contains(&key.group)) else {
            continue;
        };
        match (timer, task.table(inheritance.state)) {
            (Some(timer), _) => task.put_timer(key.located(), timer, true, now)?,
            (None, Some(table)) => {
                table.import(key.located(), value, inheritance.version, now)?;
                task.keep_within_limit(now);
            }
            (None, None) => {}
        }
    }
    Ok(())
}

fn read_timer(reader: &mut Reader<'_>) -> Result<Timer> {
    let clock = reader.array();
    match (clock, reader.array().map(i64::from_le_bytes).and_then(Timestamp::from_unix_micros)) {
        (Some([0]), Some(time)) => Ok(Timer::Event(time)),
        (Some([1]), Some(time)) => Ok(Timer::Processing(time)),
        _ => Err(malformed()),
    }
}

fn group_of(values: &[Value], grouped_by: &[usize], key_groups: u32) -> Option<u32> {
    let grouped: Vec<_> = grouped_by.iter().map(|&at| values.get(at)).collect::<Option<_>>()?;
    let mut buffer = Vec::new();
    let identity = key::identity(grouped.into_iter().map(Value::to_value_ref), &mut buffer);
    Some(encoding::key_group(encoding::key_hash(identity), key_groups))
}

fn open(path: &Path) -> io::Result<(File, Index)> {
    let file = File::open(path)?;
    let word = |at| {
        let mut word = [0; 8];
        file.read_exact_at(&mut word, at).map(|()| word)
    };
    if word(0)? != *HEADER {
        return Err(io::Error::other("it is not a checkpoint's file of format 1"));
    }
    let end = file.metadata()?.len().saturating_sub(FOOTER_BYTES);
    let len = u64::from_le_bytes(word(end)?);
    let checksum = u64::from_le_bytes(word(end + 8)?);
    let index = read(&file, Chunk { offset: end.saturating_sub(len), len, checksum })?;
    let index =
        postcard::from_bytes(&index).map_err(|_| io::Error::other("its index is malformed"))?;
    Ok((file, index))
}

fn read(file: &File, chunk: Chunk) -> io::Result<Vec<u8>> {
    if chunk.offset.saturating_add(chunk.len) > file.metadata()?.len() {
        return Err(io::Error::other("it is cut short"));
    }
    let mut bytes = vec![0; chunk.len as usize];
    file.read_exact_at(&mut bytes, chunk.offset)?;
    if xxh3_64(&bytes) != chunk.checksum {
        return Err(io::Error::other("a checksum is wrong"));
    }
    Ok(bytes)
}
