//! Turns one worker's snapshots into files, and remembers which file holds each key group.
//!
//! Only groups that changed are written. To keep files few and mostly alive, what is left of a
//! small or mostly superseded one is copied along.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use storm_topology::checkpoint::{
    Checkpoint, FileId, MANIFEST_VERSION, MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest, Piece,
};
use storm_topology::config::WORKER_STATE_LIMIT_MB;
use storm_topology::dead_letter::DeadLetters;
use storm_topology::state::UNPUBLISHED;

use super::file::{Chunk, FileReader, FileWriter};
use super::message::{Taken, Written};
use super::{CheckpointError, Store, fetch, keep};
use crate::engine::checkpoint_shared::{ChangedGroup, ExecutorSnapshot};
use crate::engine::plan::Plan;
use crate::error::guarded;
use crate::state::groups::Frozen;

/// Another file is started past this size.
const FILE_BYTES: u64 = 64 << 20;
const MAX_CHUNK_BYTES: u64 = MAX_FILE_BYTES / 2;
/// A worker's share of a checkpoint has at most this many files that are under half that size.
const MAX_SMALL_FILES: usize = 8;

/// A component's index, one of its states, and a key group.
pub(super) type GroupId = (usize, &'static str, u32);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StoredFile {
    pub id: FileId,
    /// The number of the checkpoint that wrote the file.
    pub written: u64,
    pub len: u64,
}

#[derive(Default)]
pub(crate) struct Writer {
    /// The file and the chunk in which each key group was last stored.
    pub(super) locations: BTreeMap<GroupId, (Arc<StoredFile>, Chunk)>,
    /// Snapshots that are not written yet. Those of an aborted checkpoint wait for the next.
    unwritten: BTreeMap<GroupId, Arc<dyn Frozen>>,
}

/// The files of one checkpoint, as they are being written.
struct FileSetWriter<'a> {
    plan: &'a Plan,
    number: u64,
    store: &'a dyn Store,
    draft: Option<(FileWriter, Vec<(GroupId, Chunk)>)>,
    locations: Vec<(GroupId, (Arc<StoredFile>, Chunk))>,
    written_bytes: u64,
}

impl Writer {
    pub fn take(
        &mut self,
        plan: &Plan,
        snapshots: impl Iterator<Item = ExecutorSnapshot>,
    ) -> Taken {
        let mut taken = Taken { declined: None, finished: true, needs_input: false };
        for ExecutorSnapshot { executor, changes, finished, needs_input, .. } in snapshots {
            let component = plan.executors[executor.index()].component;
            taken.finished &= finished;
            taken.needs_input |= needs_input;
            match changes {
                Ok(changes) => {
                    for ChangedGroup { state, group, contents } in changes {
                        self.unwritten.insert((component, state, group), contents);
                    }
                }
                Err(why) => taken.declined = Some(why),
            }
        }
        taken
    }

    pub async fn write(
        &mut self,
        plan: &Plan,
        number: u64,
        store: &dyn Store,
    ) -> Result<Written, CheckpointError> {
        let mut files = FileSetWriter {
            plan,
            number,
            store,
            draft: None,
            locations: Vec::new(),
            written_bytes: 0,
        };
        let mut bytes = Vec::new();
        // Each group is let go as soon as it is written, which may spare its task a copy.
        while let Some((group_id, contents)) = self.unwritten.pop_first() {
            bytes.clear();
            let unfit = |why: String| {
                CheckpointError::Halted(format!("{}: {why}", describe(plan, group_id)))
            };
            guarded(|| contents.write(&mut bytes))
                .map_err(|error| unfit(format!("it cannot be stored: {error}")))?;
            if bytes.len() as u64 > MAX_CHUNK_BYTES {
                return Err(unfit(format!("one key group is over {} MiB", MAX_CHUNK_BYTES >> 20)));
            }
            if group_id.1 == UNPUBLISHED && bytes.is_empty() {
                // The mark is the piece itself, so an empty chunk must not take its place.
                self.locations.remove(&group_id);
            } else if !self
                .locations
                .get(&group_id)
                .map_or(bytes.is_empty(), |(_, chunk)| chunk.holds(&bytes))
            {
                self.locations.remove(&group_id);
                files.add(group_id, &bytes).await?;
            }
        }
        let state_bytes =
            files.written_bytes + self.locations.values().map(|it| it.1.len).sum::<u64>();
        check_size(plan, state_bytes)?;
        if files.draft.is_some() {
            self.copy_leftovers(&mut files).await?;
        }
        files.finish().await?;
        self.locations.extend(files.locations);
        let pieces = self.pieces(plan);
        Ok(Written { pieces, letters: Vec::new(), state_bytes, written_bytes: files.written_bytes })
    }

    async fn copy_leftovers(&self, files: &mut FileSetWriter<'_>) -> Result<(), CheckpointError> {
        let mut alive = BTreeMap::<&StoredFile, u64>::new();
        for (file, chunk) in self.locations.values() {
            *alive.entry(file).or_default() += chunk.len;
        }
        let mut bytes = Vec::new();
        for file in worth_copying(alive.into_iter().collect()) {
            // A file that cannot be read stays in the checkpoint, whose store must find it a sound copy.
            let Ok(path) = fetch(files.store, &file.id).await else { continue };
            let Ok(stored) = FileReader::open(&path) else { continue };
            for (group_id, (_, chunk)) in
                self.locations.iter().filter(|(_, location)| *location.0 == *file)
            {
                if stored.read(*chunk, &mut bytes).is_ok() {
                    files.add(*group_id, &bytes).await?;
                }
            }
        }
        Ok(())
    }

    fn pieces(&self, plan: &Plan) -> Vec<Piece> {
        let mut spans = BTreeMap::new();
        for (&(component, state, group), (file, _)) in &self.locations {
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

/// Takes files, each with how many of its bytes are alive, and picks those to do away with.
fn worth_copying(mut files: Vec<(&StoredFile, u64)>) -> Vec<&StoredFile> {
    files.sort_by_key(|(_, alive)| std::cmp::Reverse(*alive));
    let mut small = 1;
    files.retain(|&(file, alive)| {
        let is_sparse = alive * 2 < file.len;
        small += usize::from(!is_sparse && alive < FILE_BYTES / 2);
        is_sparse || small > MAX_SMALL_FILES
    });
    files.into_iter().map(|(file, _)| file).collect()
}

impl FileSetWriter<'_> {
    async fn add(&mut self, group_id: GroupId, bytes: &[u8]) -> Result<(), CheckpointError> {
        if self.draft.as_ref().is_some_and(|(draft, _)| draft.len >= FILE_BYTES) {
            self.finish().await?;
        }
        let (draft, chunks) = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert((
                FileWriter::new(self.store.staging_dir()).map_err(unwritable)?,
                Vec::new(),
            )),
        };
        let (component, state, group) = group_id;
        let name = [&self.plan.components[component].spec.id, state];
        chunks.push((group_id, draft.add(name, group, bytes).map_err(unwritable)?));
        self.written_bytes += bytes.len() as u64;
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), CheckpointError> {
        let Some((draft, chunks)) = self.draft.take() else { return Ok(()) };
        let len = draft.len;
        let file = draft.finish().map_err(unwritable)?;
        let id = keep(self.store, file.path()).await?;
        let kept = Arc::new(StoredFile { id, written: self.number, len });
        self.locations.extend(chunks.into_iter().map(|(at, chunk)| (at, (kept.clone(), chunk))));
        Ok(())
    }
}

/// Has the store keep a manifest of what all workers have written.
pub(super) async fn write_manifest(
    plan: &Plan,
    number: u64,
    pieces: Vec<Piece>,
    dead_letters: DeadLetters,
    store: &dyn Store,
) -> Result<Checkpoint, CheckpointError> {
    let shape = plan.shape.clone();
    let bytes =
        Manifest { version: MANIFEST_VERSION, number, shape, pieces, dead_letters }.encode();
    if bytes.len() > MAX_MANIFEST_BYTES {
        let limit = MAX_MANIFEST_BYTES >> 20;
        return Err(CheckpointError::Halted(format!("the list of its files is over {limit} MiB")));
    }
    let mut file = tempfile::NamedTempFile::new_in(store.staging_dir()).map_err(unwritable)?;
    file.write_all(&bytes).map_err(unwritable)?;
    Ok(Checkpoint { number, manifest: keep(store, file.path()).await? })
}

fn check_size(plan: &Plan, state_bytes: u64) -> Result<(), CheckpointError> {
    let limit = plan.settings.worker_state_limit_mb;
    if state_bytes <= u64::from(limit) << 20 {
        return Ok(());
    }
    let waits = plan.components.iter().any(|it| it.timing.waits_for_end(&it.spec));
    let hint = ". With no `lateness`, windows and joins keep all until the input ends: if it is \
                sorted by time, give them one";
    Err(CheckpointError::Halted(format!(
        "{}. The last checkpoint is intact: `update` with a higher `{WORKER_STATE_LIMIT_MB}`, or \
         `rebalance` onto more workers{}",
        size_against_limit(plan, state_bytes),
        if waits { hint } else { "" }
    )))
}

/// A warning, once the state is near its limit.
pub(super) fn size_warning(plan: &Plan, state_bytes: u64) -> Option<String> {
    let near = state_bytes > (u64::from(plan.settings.worker_state_limit_mb) << 20) / 4 * 3;
    near.then(|| {
        let size = size_against_limit(plan, state_bytes);
        format!("{size}, past which the topology stops: see `{WORKER_STATE_LIMIT_MB}`")
    })
}

fn size_against_limit(plan: &Plan, state_bytes: u64) -> String {
    let size = state_bytes as f64 / f64::from(1 << 20);
    let limit = plan.settings.worker_state_limit_mb;
    format!("worker {} has {size:.1} MB of state, and its limit is {limit} MB", plan.worker)
}

pub(super) fn describe(plan: &Plan, (component, state, _): GroupId) -> String {
    format!("state {state:?} of {:?}", plan.components[component].spec.id)
}

fn unwritable(error: io::Error) -> CheckpointError {
    CheckpointError::Failed(format!("cannot write a checkpoint's file: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_files_and_the_smallest_of_too_many_are_copied_along() {
        let file = |len| StoredFile { id: String::new(), written: 0, len };
        let copied = |files: &[(StoredFile, u64)]| -> Vec<_> {
            let files = files.iter().map(|(file, alive)| (file, *alive)).collect();
            worth_copying(files).iter().map(|file| file.len).collect()
        };
        assert_eq!(copied(&[(file(100), 50), (file(101), 50)]), [101]);
        let whole = |len| (file(len), len);
        let many: Vec<_> = (1..=9).chain([FILE_BYTES; 20]).map(whole).collect();
        assert_eq!(copied(&many), [2, 1]);
    }
}
