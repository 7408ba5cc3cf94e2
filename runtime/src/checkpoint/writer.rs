//! Has the store keep what is new in one worker's snapshots, and lists all that they consist of.
//!
//! A large segment has a file of its own. The small ones of a checkpoint share one. To keep those
//! files few and mostly alive, what is left of a small or mostly superseded one is copied along.

use std::collections::BTreeMap;
use std::sync::Arc;

use storm_topology::checkpoint::{
    Checkpoint, FileId, Layout, MANIFEST_VERSION, MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest,
    Piece, RECORDS, SegmentUse,
};
use storm_topology::dead_letter::DeadLetters;
use storm_topology::state::UNPUBLISHED;

use super::files::StateFiles;
use super::message::{Taken, Written};
use super::{CheckpointError, Store, keep, keep_bytes, stage};
use crate::engine::checkpoint_shared::{ExecutorSnapshot, TaskShare};
use crate::engine::plan::Plan;
use crate::state::snapshot::TaskSnapshot;
use crate::state::sorted::{FILE_HEADER, Listing, Location, Part, RunWriter, Segment};

/// Another shared file is started past this size.
const FILE_BYTES: usize = 32 << 20;
/// A worker's share of a checkpoint has about this many shared files at most.
const MAX_SHARED_FILES: usize = 8;
const MAX_RECORD_BYTES: usize = MAX_FILE_BYTES as usize / 2;

/// A component's index, the name under which a task's record is kept, and the task's index.
type RecordId = (usize, &'static str, u32);
/// A component's index, and the name of one of its entries.
type BlobId = (usize, String);

#[derive(Default)]
pub(crate) struct Writer {
    /// The latest snapshot of each task, with its component's index.
    shares: Vec<(usize, TaskShare)>,
    /// The bytes and the run of each record that was last written.
    records: BTreeMap<RecordId, (Vec<u8>, Listing)>,
    /// The bytes and the run of each blob that was last written.
    blobs: BTreeMap<BlobId, (Arc<[u8]>, Listing)>,
    /// The lengths of the shared files that this writer has made, and that are still in use.
    shared_files: BTreeMap<FileId, u64>,
}

impl Writer {
    pub fn take(
        &mut self,
        plan: &Plan,
        snapshots: impl Iterator<Item = ExecutorSnapshot>,
    ) -> Taken {
        let mut taken = Taken { declined: None, finished: true, needs_input: false };
        self.shares.clear();
        for ExecutorSnapshot { executor, shares, finished, needs_input, .. } in snapshots {
            let component = plan.executors[executor.index()].component;
            taken.finished &= finished;
            taken.needs_input |= needs_input;
            match shares {
                Ok(shares) => self.shares.extend(shares.into_iter().map(|it| (component, it))),
                Err(why) => taken.declined = Some(why),
            }
        }
        taken
    }

    /// Has all records written anew, since the store may have dropped their files.
    pub fn forget_records(&mut self) {
        self.records.clear();
        self.blobs.clear();
    }

    pub async fn write(
        &mut self,
        plan: &Plan,
        files: &StateFiles,
        store: &dyn Store,
    ) -> Result<Written, CheckpointError> {
        let listings = self.listings(plan, files)?;
        let parts = || listings.iter().flat_map(|(_, _, it)| it.runs.iter().flatten());
        let written_bytes = self.keep_new(parts().map(|it| &it.segment).collect(), store).await?;
        files.remember(parts().map(|part| &part.segment));
        let mut pieces = Vec::new();
        for (component, state, listing) in &listings {
            let component = &plan.components[*component].spec.id;
            for (place, run) in (0..).zip(&listing.runs) {
                pieces
                    .extend(run.iter().map(|part| piece([component, state], listing, place, part)));
            }
        }
        let state_bytes = parts().map(|part| part.size.bytes).sum();
        Ok(Written { pieces, letters: Vec::new(), state_bytes, written_bytes })
    }

    /// The runs of every state and record, each with its component's index and its name.
    fn listings(
        &mut self,
        plan: &Plan,
        files: &StateFiles,
    ) -> Result<Vec<(usize, &'static str, Listing)>, CheckpointError> {
        let mut earlier = std::mem::take(&mut self.records);
        let mut earlier_blobs = std::mem::take(&mut self.blobs);
        let mut listings = Vec::new();
        for (component, share) in std::mem::take(&mut self.shares) {
            let spec = &plan.components[component].spec;
            let unfit =
                |why| CheckpointError::Halted(format!("{} {:?}: {why}", spec.role, spec.id));
            let states = share.states.map_err(unfit)?;
            listings.extend(states.into_iter().map(|(state, listing)| (component, state, listing)));
            let mut record = Vec::new();
            let stored = share.record.write(&mut record);
            stored.map_err(|error| unfit(format!("its entries cannot be stored: {error}")))?;
            if record.len() > MAX_RECORD_BYTES {
                return Err(unfit(format!("its entries are over {} MiB", MAX_RECORD_BYTES >> 20)));
            }
            for (name, bytes) in share.record.entries.blobs {
                let id = (component, name);
                let listing = match earlier_blobs.remove(&id) {
                    Some((same, listing)) if Arc::ptr_eq(&same, &bytes) => listing,
                    _ => run_of_record(files, share.index, &TaskSnapshot::of_blob(&id.1, &bytes)),
                };
                listings.push((component, RECORDS, listing.clone()));
                self.blobs.insert(id, (bytes, listing));
            }
            // The mark is a piece of its own, so that a manifest shows it.
            let mark = Vec::from_iter(share.has_unpublished.then_some(1));
            for (name, bytes) in [(RECORDS, record), (UNPUBLISHED, mark)] {
                let id = (component, name, share.index);
                let listing = match earlier.remove(&id) {
                    _ if bytes.is_empty() => continue,
                    Some((same, listing)) if same == bytes => listing,
                    _ => run_of_record(files, share.index, &bytes),
                };
                listings.push((component, name, listing.clone()));
                self.records.insert(id, (bytes, listing));
            }
        }
        Ok(listings)
    }

    /// Gives every segment a location. Returns how many bytes that took.
    async fn keep_new(
        &mut self,
        segments: Vec<&Arc<Segment>>,
        store: &dyn Store,
    ) -> Result<u64, CheckpointError> {
        let mut written_bytes = 0;
        let mut small = Vec::new();
        let mut shared = BTreeMap::<FileId, Vec<&Arc<Segment>>>::new();
        for segment in segments {
            let location = segment.location.lock().clone();
            match location {
                Some(at) if segment.is_small() => shared.entry(at.file).or_default().push(segment),
                Some(_) => {}
                None => match stage(store, || segment.spill()).await? {
                    Some(path) => {
                        segment.kept_as(keep(store, &path).await?);
                        written_bytes += segment.len;
                    }
                    None => small.push(segment),
                },
            }
        }
        self.shared_files.retain(|file, _| shared.contains_key(file));
        if !small.is_empty() {
            let usage = shared.iter().map(|(file, segments)| {
                let alive = segments.iter().map(|segment| segment.len).sum();
                (segments, alive, self.shared_files.get(file).copied().unwrap_or(alive))
            });
            small.extend(worth_copying(usage.collect()).into_iter().flatten());
        }
        Ok(written_bytes + self.keep_together(small, store).await?)
    }

    async fn keep_together(
        &mut self,
        segments: Vec<&Arc<Segment>>,
        store: &dyn Store,
    ) -> Result<u64, CheckpointError> {
        let mut written_bytes = 0;
        let mut segments = segments.into_iter().peekable();
        while segments.peek().is_some() {
            let mut bytes = FILE_HEADER.to_vec();
            let mut offsets = Vec::new();
            while let Some(segment) = segments.next_if(|_| bytes.len() < FILE_BYTES) {
                let offset = bytes.len() as u64;
                // A segment that has not been fetched stays in its file.
                offsets.extend(segment.copy_to(&mut bytes).then_some((segment, offset)));
            }
            let file = keep_bytes(store, &bytes).await?;
            for (segment, offset) in offsets {
                *segment.location.lock() = Some(Location { file: file.clone(), offset });
            }
            self.shared_files.insert(file, bytes.len() as u64);
            written_bytes += bytes.len() as u64;
        }
        Ok(written_bytes)
    }
}

/// Takes shared files, each with its bytes that are alive and all its bytes, and picks those to do
/// away with.
fn worth_copying<T>(mut files: Vec<(T, u64, u64)>) -> Vec<T> {
    files.sort_by_key(|(_, alive, _)| std::cmp::Reverse(*alive));
    let mut count = 1;
    files.retain(|(_, alive, len)| {
        let is_sparse = alive * 2 < *len;
        count += usize::from(!is_sparse);
        is_sparse || count > MAX_SHARED_FILES
    });
    files.into_iter().map(|(file, ..)| file).collect()
}

/// A task's record is a run with one key, which is the task's index.
fn run_of_record(files: &StateFiles, task: u32, bytes: &[u8]) -> Listing {
    let mut run = RunWriter::new(&files.storage, Layout::Value, (task, task));
    run.add(&u64::from(task).to_be_bytes(), Some(bytes));
    Listing { layout: Layout::Value, runs: vec![run.finish()], pushed: 0 }
}

fn piece([component, state]: [&str; 2], listing: &Listing, place: u64, part: &Part) -> Piece {
    let location = part.segment.location.lock().clone();
    let Location { file, offset } = location.expect("every segment has just been kept");
    let segment = SegmentUse {
        layout: listing.layout,
        offset,
        len: part.segment.len,
        heads: part.heads,
        bytes: part.size.bytes,
        records: part.size.records,
        pushed: listing.pushed,
    };
    Piece {
        component: component.into(),
        state: state.into(),
        groups: part.groups,
        file,
        written: place,
        segment: Some(segment),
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
    Ok(Checkpoint { number, manifest: keep_bytes(store, &bytes).await? })
}

#[test]
fn sparse_files_and_the_smallest_of_too_many_are_copied_along() {
    assert_eq!(worth_copying(vec![("half", 50, 100), ("sparse", 50, 101)]), ["sparse"]);
    assert_eq!(worth_copying((1..=9).map(|len| (len, len, len)).collect()), [2, 1]);
}
