//! Turns one worker's snapshots into files, and remembers which file holds each key group.
//!
//! Only groups that changed are written. To keep files few and mostly alive, what is left of a
//! small or mostly superseded one is copied along.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use storm_topology::checkpoint::{
    Checkpoint, Commit, FileId, MANIFEST_VERSION, MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest,
    Piece,
};
use storm_topology::config::WORKER_STATE_LIMIT_MB;
use storm_topology::dead_letter::DeadLetters;
use storm_topology::ids::AttemptId;
use storm_topology::state::UNPUBLISHED;

use super::desk::Part;
use super::file::{Chunk, Draft, Stored};
use super::note::{Taken, Written};
use super::{Ask, Setback, fetch, keep};
use crate::engine::plan::Plan;
use crate::error::guarded;
use crate::state::groups::Frozen;

/// Another file is started past this size.
const FILE_BYTES: u64 = 64 << 20;
const MAX_CHUNK_BYTES: u64 = MAX_FILE_BYTES / 2;
/// A worker's share of a checkpoint has at most this many files that are under half that size.
const MAX_SMALL_FILES: usize = 8;

/// A component's index, one of its states, and a key group.
pub(super) type Address = (usize, &'static str, u32);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kept {
    pub id: FileId,
    pub written: u64,
    pub len: u64,
}

#[derive(Default)]
pub(crate) struct Writer {
    pub(super) homes: BTreeMap<Address, (Arc<Kept>, Chunk)>,
    /// Snapshots that are not written yet. Those of an aborted checkpoint wait for the next.
    unwritten: BTreeMap<Address, Arc<dyn Frozen>>,
}

/// The files of one checkpoint, as they are being written.
struct Pen<'a> {
    plan: &'a Plan,
    number: u64,
    folder: &'a Path,
    ask: Ask<'a>,
    draft: Option<(Draft, Vec<(Address, Chunk)>)>,
    homes: Vec<(Address, (Arc<Kept>, Chunk))>,
    written_bytes: u64,
}

impl Writer {
    pub fn take(&mut self, plan: &Plan, parts: Vec<Part>) -> Taken {
        let mut taken = Taken { declined: None, finished: true, needs_input: false };
        for Part { executor, changes, finished, needs_input, .. } in parts {
            let component = plan.executors[executor.index()].component;
            taken.finished &= finished;
            taken.needs_input |= needs_input;
            match changes {
                Ok(changes) => self.unwritten.extend(
                    changes.into_iter().map(|(state, group, it)| ((component, state, group), it)),
                ),
                Err(why) => taken.declined = Some(why),
            }
        }
        taken
    }

    pub fn write(
        &mut self,
        plan: &Plan,
        number: u64,
        folder: &Path,
        ask: Ask<'_>,
    ) -> Result<Written, Setback> {
        let mut pen =
            Pen { plan, number, folder, ask, draft: None, homes: Vec::new(), written_bytes: 0 };
        let mut bytes = Vec::new();
        // Each is let go as soon as it is written, which may spare its task a copy.
        while let Some((address, contents)) = self.unwritten.pop_first() {
            bytes.clear();
            let unfit =
                |why: String| Setback::Halted(format!("{}: {why}", describe(plan, address)));
            guarded(|| contents.write(&mut bytes))
                .map_err(|error| unfit(format!("it cannot be stored: {error}")))?;
            if bytes.len() as u64 > MAX_CHUNK_BYTES {
                return Err(unfit(format!("one key group is over {} MiB", MAX_CHUNK_BYTES >> 20)));
            }
            if address.1 == UNPUBLISHED && bytes.is_empty() {
                // The mark is the piece itself, so an empty chunk must not take its place.
                self.homes.remove(&address);
            } else if !self
                .homes
                .get(&address)
                .map_or(bytes.is_empty(), |(_, chunk)| chunk.holds(&bytes))
            {
                self.homes.remove(&address);
                pen.add(address, &bytes)?;
            }
        }
        let state_bytes = pen.written_bytes + self.homes.values().map(|it| it.1.len).sum::<u64>();
        check_size(plan, state_bytes)?;
        if pen.draft.is_some() {
            self.copy_leftovers(&mut pen)?;
        }
        pen.finish()?;
        self.homes.extend(pen.homes);
        let pieces = self.pieces(plan);
        Ok(Written { pieces, letters: Vec::new(), state_bytes, written_bytes: pen.written_bytes })
    }

    fn copy_leftovers(&self, pen: &mut Pen<'_>) -> Result<(), Setback> {
        let mut alive = BTreeMap::<&Kept, u64>::new();
        for (file, chunk) in self.homes.values() {
            *alive.entry(file).or_default() += chunk.len;
        }
        let mut bytes = Vec::new();
        for file in worth_copying(alive.into_iter().collect()) {
            // One that cannot be read stays in the checkpoint, whose store must find it a sound copy.
            let stored = fetch(pen.ask, &file.id).ok().and_then(|path| Stored::open(&path).ok());
            let Some(stored) = stored else { continue };
            for (address, (_, chunk)) in self.homes.iter().filter(|(_, home)| *home.0 == *file) {
                if stored.read(*chunk, &mut bytes).is_ok() {
                    pen.add(*address, &bytes)?;
                }
            }
        }
        Ok(())
    }

    fn pieces(&self, plan: &Plan) -> Vec<Piece> {
        let mut spans = BTreeMap::new();
        for (&(component, state, group), (file, _)) in &self.homes {
            spans.entry((component, state, file)).or_insert((group, group)).1 = group;
        }
        let pieces = spans.into_iter().map(|((component, state, file), groups)| Piece {
            component: plan.components[component].spec.id.clone(),
            state: state.into(),
            groups,
            file: file.id.clone(),
            written: file.written,
        });
        pieces.collect()
    }
}

/// Of files with how much of each is alive, those to do away with.
fn worth_copying(mut files: Vec<(&Kept, u64)>) -> Vec<&Kept> {
    files.sort_by_key(|(_, alive)| std::cmp::Reverse(*alive));
    let mut small = 1;
    files.retain(|&(file, alive)| {
        let is_sparse = alive * 2 < file.len;
        small += usize::from(!is_sparse && alive < FILE_BYTES / 2);
        is_sparse || small > MAX_SMALL_FILES
    });
    files.into_iter().map(|(file, _)| file).collect()
}

impl Pen<'_> {
    fn add(&mut self, address: Address, bytes: &[u8]) -> Result<(), Setback> {
        if self.draft.as_ref().is_some_and(|(draft, _)| draft.len >= FILE_BYTES) {
            self.finish()?;
        }
        let (draft, chunks) = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert((Draft::new(self.folder).map_err(unwritable)?, Vec::new())),
        };
        let (component, state, group) = address;
        let name = [&self.plan.components[component].spec.id, state];
        chunks.push((address, draft.add(name, group, bytes).map_err(unwritable)?));
        self.written_bytes += bytes.len() as u64;
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Setback> {
        let Some((draft, chunks)) = self.draft.take() else { return Ok(()) };
        let (len, file) = (draft.len, draft.finish().map_err(unwritable)?);
        let kept = Arc::new(Kept { id: keep(self.ask, file.path())?, written: self.number, len });
        self.homes.extend(chunks.into_iter().map(|(at, chunk)| (at, (kept.clone(), chunk))));
        Ok(())
    }
}

/// Has the store keep a manifest of what all workers have written, and returns the commit of it.
pub(crate) fn prepare_commit(
    plan: &Plan,
    attempt: AttemptId,
    number: u64,
    (all, dead_letters): (&Written, DeadLetters),
    folder: &Path,
    ask: Ask<'_>,
) -> Result<Commit, Setback> {
    let Written { pieces, state_bytes, written_bytes, .. } = all.clone();
    let shape = plan.shape.clone();
    let bytes =
        Manifest { version: MANIFEST_VERSION, number, shape, pieces, dead_letters }.encode();
    if bytes.len() > MAX_MANIFEST_BYTES {
        let limit = MAX_MANIFEST_BYTES >> 20;
        return Err(Setback::Halted(format!("the list of its files is over {limit} MiB")));
    }
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    file.write_all(&bytes).map_err(unwritable)?;
    let checkpoint = Checkpoint { number, manifest: keep(ask, file.path())? };
    Ok(Commit { attempt, checkpoint, state_bytes, written_bytes, took_ms: 0, handover: None })
}

fn check_size(plan: &Plan, state_bytes: u64) -> Result<(), Setback> {
    let limit = plan.settings.worker_state_limit_mb;
    if state_bytes <= u64::from(limit) << 20 {
        return Ok(());
    }
    let waits = plan.components.iter().any(|it| it.timing.waits_for_end(&it.spec));
    let hint = ". With no `lateness`, windows and joins keep all until the input ends: if it is \
                sorted by time, give them one";
    Err(Setback::Halted(format!(
        "{}. The last checkpoint is intact: `update` with a higher `{WORKER_STATE_LIMIT_MB}`, or \
         `rebalance` onto more workers{}",
        size_against_limit(plan, state_bytes),
        if waits { hint } else { "" }
    )))
}

/// Says so once the state is near its limit.
pub(super) fn size_warning(plan: &Plan, state_bytes: u64) -> Option<String> {
    let near = state_bytes > (u64::from(plan.settings.worker_state_limit_mb) << 20) / 4 * 3;
    near.then(|| {
        let size = size_against_limit(plan, state_bytes);
        format!("{size}, past which the topology stops: see `{WORKER_STATE_LIMIT_MB}`")
    })
}

fn size_against_limit(plan: &Plan, state_bytes: u64) -> String {
    let (size, limit) =
        (state_bytes as f64 / f64::from(1 << 20), plan.settings.worker_state_limit_mb);
    format!("worker {} has {size:.1} MB of state, and its limit is {limit} MB", plan.worker)
}

pub(super) fn describe(plan: &Plan, (component, state, _): Address) -> String {
    format!("state {state:?} of {:?}", plan.components[component].spec.id)
}

fn unwritable(error: io::Error) -> Setback {
    Setback::Failed(format!("cannot write a checkpoint's file: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_files_and_the_smallest_of_too_many_are_copied_along() {
        let file = |len| Kept { id: String::new(), written: 0, len };
        let copied = |files: &[(Kept, u64)]| -> Vec<_> {
            let files = files.iter().map(|(file, alive)| (file, *alive)).collect();
            worth_copying(files).iter().map(|file| file.len).collect()
        };
        assert_eq!(copied(&[(file(100), 50), (file(101), 50)]), [101]);
        let whole = |len| (file(len), len);
        let many: Vec<_> = (1..=9).chain([FILE_BYTES; 20]).map(whole).collect();
        assert_eq!(copied(&many), [2, 1]);
    }
}
