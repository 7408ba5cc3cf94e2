//! Gives one worker's tasks their share of a checkpoint, whichever tasks wrote it.
//!
//! It reads the manifest and the tasks' records. Of keyed state it only narrows the runs to each
//! task's key groups, so its time does not grow with the state.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use storm_topology::carry::Carry;
use storm_topology::checkpoint::{
    Checkpoint, FileId, Layout, MAX_MANIFEST_BYTES, Manifest, Piece, RECORDS,
};
use storm_topology::dead_letter::DeadLetters;
use storm_topology::spec::Grouping;
use storm_topology::state::owner_of;

use super::files::{StateFiles, prefetch};
use super::folder::Folder;
use super::letter_files::{Served, serve_request};
use super::writer::Writer;
use super::{CheckpointError, Store, expect_ready, fetch, unreadable, v1};
use crate::engine::checkpoint_shared::Resume;
use crate::engine::executor::ComponentFactories;
use crate::engine::plan::{Component, ExecutorId, Plan};
use crate::error::guarded;
use crate::state::record::heads_of;
use crate::state::snapshot::TaskSnapshot;
use crate::state::sorted::{Listing, Location, Part, Scan, Segment, Size};
use crate::state::task::TaskState;
use crate::value::encoding;
use crate::{Entries, Keeps, Timestamp};

/// So much of the newest keyed state is fetched before the tasks start.
const EAGER_BYTES: u64 = 16 << 20;

pub(crate) struct Loaded {
    pub number: u64,
    pub resumes: BTreeMap<ExecutorId, Resume>,
    pub writer: Writer,
    /// The dead letters that the next checkpoint goes on from.
    pub dead_letters: DeadLetters,
    /// The lines of a replay that no component can be fed, which must be stored again.
    pub letters_left: Vec<String>,
}

/// The worker that a checkpoint is loaded into.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub plan: &'a Plan,
    pub store: &'a dyn Store,
    pub files: &'a StateFiles,
    pub now: Timestamp,
}

/// What the local tasks of one component start from.
#[derive(Default)]
pub(super) struct Heir {
    /// The snapshots of all of the component's former tasks, merged.
    pub record: TaskSnapshot,
    /// The local tasks, in their order.
    pub tasks: Vec<TaskState>,
}

/// The pieces of one state, or the records, that a local component takes over.
pub(super) struct Inheritance<'a> {
    /// The component's index.
    pub component: usize,
    pub state: &'a str,
    /// The version that the state's values were stored under.
    pub version: u32,
    pub pieces: Vec<&'a Piece>,
}

/// Without a checkpoint, all starts empty.
pub(crate) async fn load(
    site: Site<'_>,
    code: &ComponentFactories,
    checkpoint: Option<&Checkpoint>,
) -> Result<Loaded, CheckpointError> {
    let Site { plan, store, files, .. } = site;
    let number = checkpoint.map_or(0, |checkpoint| checkpoint.number);
    let mut heirs = BTreeMap::<usize, Heir>::new();
    let nothing = Keeps::default();
    for executor in plan.checkpointed_executors() {
        let component = plan.component_of(executor);
        let keeps = code.keeps.get(&component.spec.id).unwrap_or(&nothing);
        let heir = heirs.entry(plan.executors[executor.index()].component).or_default();
        heir.record.entries = Entries::new(number);
        for task in plan.executors[executor.index()].tasks.iter() {
            let groups = groups_of(plan, component, task.0 - component.tasks.first.0);
            heir.tasks.push(TaskState::new(keeps, groups, &files.storage));
        }
    }
    let mut dead_letters = DeadLetters::default();
    if let Some(checkpoint) = checkpoint {
        let in_checkpoint = |error| match error {
            CheckpointError::Halted(why) => {
                CheckpointError::Halted(format!("checkpoint {number}: {why}"))
            }
            CheckpointError::Failed(why) => {
                CheckpointError::Failed(format!("checkpoint {number}: {why}"))
            }
            other => other,
        };
        dead_letters = restore(site, checkpoint, &mut heirs).await.map_err(in_checkpoint)?;
    }
    let Served { replayed, left } = serve_request(plan, &mut dead_letters, store).await?;
    let replayed: Option<BTreeMap<_, Arc<[_]>>> =
        replayed.map(|all| all.into_iter().map(|(index, it)| (index, it.into())).collect());
    let resumes = plan.checkpointed_executors().map(|executor| {
        let index = plan.executors[executor.index()].component;
        let own = plan.executors[executor.index()].tasks;
        let heir = heirs.entry(index).or_default();
        let tasks = heir.tasks.drain(..own.count() as usize).collect();
        let replayed = replayed.as_ref().map(|all| all.get(&index).cloned().unwrap_or_default());
        (executor, Resume { number, record: heir.record.clone(), tasks, replayed })
    });
    let resumes = resumes.collect();
    Ok(Loaded { number, resumes, writer: Writer::default(), dead_letters, letters_left: left })
}

/// Fails unless a local run may go on from the checkpoint in its folder. On a cluster, the node that
/// takes the submit or the update decides that.
pub(crate) fn check_resume(plan: &Plan, folder: &Folder) -> Result<(), String> {
    let Some(checkpoint) = folder.status().checkpoint else { return Ok(()) };
    let cannot = format!("`{}` cannot resume from checkpoint {}", plan.name, checkpoint.number);
    let manifest = expect_ready(read_manifest(&checkpoint, folder));
    let manifest = manifest.map_err(|error| format!("{cannot}: {}", error.into_cause()))?;
    let carry = manifest.carry_to(&plan.shape);
    carry.check(&cannot)?;
    carry.notes().iter().for_each(|note| tracing::info!("{note}"));
    Ok(())
}

async fn read_manifest(
    checkpoint: &Checkpoint,
    store: &dyn Store,
) -> Result<Manifest, CheckpointError> {
    let mut bytes = Vec::new();
    std::fs::File::open(fetch(store, &checkpoint.manifest).await?)
        .and_then(|file| file.take(MAX_MANIFEST_BYTES as u64).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&checkpoint.manifest, error))?;
    Manifest::decode(&bytes).map_err(CheckpointError::Halted)
}

/// The key groups of a component's task. Without a fields grouping, the first has them all.
fn groups_of(plan: &Plan, component: &Component, task: u32) -> Range<u32> {
    let spreads = component.spec.inputs.iter().any(|it| matches!(it.grouping, Grouping::Fields(_)));
    let owners = if spreads { component.tasks.count() } else { 1 };
    encoding::groups_of(task.min(owners), plan.key_groups, owners)
}

/// Returns the checkpoint's dead letters.
async fn restore(
    site: Site<'_>,
    checkpoint: &Checkpoint,
    heirs: &mut BTreeMap<usize, Heir>,
) -> Result<DeadLetters, CheckpointError> {
    let manifest = read_manifest(checkpoint, site.store).await?;
    let carry = manifest.carry_to(&site.plan.shape);
    if carry.misreads {
        let refused = carry.refused.join("; ");
        return Err(CheckpointError::Halted(format!("this topology cannot use {refused}")));
    }
    let mut inherited = inheritances(site.plan, &manifest, &carry);
    inherited.retain(|it| heirs.contains_key(&it.component));
    match manifest.version {
        1 => v1::import(site, &inherited, heirs).await?,
        _ => adopt(site, &inherited, heirs).await?,
    }
    if carry.resets_watermarks {
        tracing::info!("the watermarks of checkpoint {} are reset", checkpoint.number);
        for Heir { record, .. } in heirs.values_mut() {
            // All else that a record holds tells how far event time had come.
            let TaskSnapshot { entries, finished, .. } = std::mem::take(record);
            *record = TaskSnapshot { entries, finished, ..TaskSnapshot::default() };
        }
    }
    Ok(manifest.dead_letters)
}

/// What the topology's components take over from a checkpoint.
fn inheritances<'a>(plan: &Plan, manifest: &'a Manifest, carry: &Carry) -> Vec<Inheritance<'a>> {
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for piece in &manifest.pieces {
        by_state.entry((&piece.component, piece.state.as_str())).or_default().push(piece);
    }
    let inherit = |((id, state), pieces): ((&String, &'a str), _)| {
        let component = plan.components.iter().position(|it| it.spec.id == *id)?;
        let spec = &plan.components[component].spec;
        let was = manifest.shape.components.get(id);
        let owner = owner_of(state);
        let is_wanted = match state {
            RECORDS => was.is_none_or(|was| was.role == spec.role),
            _ => spec.keeps.keyed.contains_key(owner),
        };
        let version = was.and_then(|it| it.keeps.keyed.get(owner)).map_or(0, |kept| kept.version);
        (is_wanted && !carry.drops(id, owner)).then_some(Inheritance {
            component,
            state,
            version,
            pieces,
        })
    };
    by_state.into_iter().filter_map(inherit).collect()
}

/// Gives the heirs their records and their runs.
async fn adopt(
    site: Site<'_>,
    inherited: &[Inheritance<'_>],
    heirs: &mut BTreeMap<usize, Heir>,
) -> Result<(), CheckpointError> {
    let mut opener = Opener { site, segments: HashMap::new(), paths: HashMap::new() };
    let mut listings = Vec::new();
    for inheritance in inherited {
        let heir = heirs.entry(inheritance.component).or_default();
        if inheritance.state == RECORDS {
            for piece in &inheritance.pieces {
                let part = opener.part(piece)?;
                opener.open(&part.segment).await?;
                merge_record(part, &mut heir.record)
                    .map_err(|it| inheritance.unusable(site, it))?;
            }
            continue;
        }
        for (at, task) in heir.tasks.iter().enumerate() {
            let listing = opener.listing(&inheritance.pieces, &task.groups)?;
            listings.extend(listing.map(|listing| (inheritance, at, listing)));
        }
    }
    let runs = listings.iter().flat_map(|(.., listing)| listing.runs.iter().rev().enumerate());
    let mut by_age: Vec<_> =
        runs.flat_map(|(age, run)| run.iter().map(move |it| (age, it))).collect();
    by_age.sort_by_key(|(age, _)| *age);
    let segments: Vec<_> = by_age.into_iter().map(|(_, part)| part.segment.clone()).collect();
    let mut unfetched = Vec::new();
    let mut wanted_bytes = 0;
    for segment in segments.iter().filter(|segment| !segment.is_local()) {
        wanted_bytes = segment.len.saturating_add(wanted_bytes);
        match wanted_bytes <= EAGER_BYTES {
            true => opener.open(segment).await?,
            false => unfetched.push(Arc::downgrade(segment)),
        }
    }
    if !unfetched.is_empty() {
        prefetch(unfetched);
    }
    site.files.remember(segments.iter());
    for (inheritance, at, listing) in listings {
        let task = &mut heirs.entry(inheritance.component).or_default().tasks[at];
        if let Some(table) = task.table(inheritance.state) {
            let restored = guarded(|| table.restore(listing, inheritance.version));
            restored.map_err(|error| inheritance.unusable(site, error))?;
        }
    }
    Ok(())
}

fn merge_record(part: Part, record: &mut TaskSnapshot) -> crate::Result<()> {
    let mut scan = Scan::new(Layout::Value, [&[part][..]].into_iter(), &[], u64::MAX)?;
    record.merge(scan.next()?.and_then(|it| it.value).unwrap_or_default())
}

impl Inheritance<'_> {
    pub fn unusable(&self, site: Site<'_>, error: crate::Error) -> CheckpointError {
        let component = &site.plan.components[self.component].spec.id;
        let state = self.state;
        CheckpointError::Halted(format!("state {state:?} of {component:?} cannot be read: {error}"))
    }
}

/// Turns pieces into parts, so that the tasks which share a segment open it once.
struct Opener<'a> {
    site: Site<'a>,
    segments: HashMap<Location, Arc<Segment>>,
    /// The files that have been fetched.
    paths: HashMap<FileId, PathBuf>,
}

impl Opener<'_> {
    fn part(&mut self, piece: &Piece) -> Result<Part, CheckpointError> {
        let used = piece.segment.as_ref();
        let used =
            used.ok_or_else(|| unreadable(&piece.file, "the manifest has no place in it"))?;
        let location = Location { file: piece.file.clone(), offset: used.offset };
        let segment = self.segments.entry(location);
        let segment =
            segment.or_insert_with_key(|at| self.site.files.segment(at.clone(), used.len));
        let size = Size { bytes: used.bytes, records: used.records };
        Ok(Part { segment: segment.clone(), heads: used.heads, groups: piece.groups, size })
    }

    /// The runs of a task with these key groups, if there are any.
    fn listing(
        &mut self,
        pieces: &[&Piece],
        groups: &Range<u32>,
    ) -> Result<Option<Listing>, CheckpointError> {
        let mut listing: Option<Listing> = None;
        let mut runs = BTreeMap::<_, Vec<Part>>::new();
        let overlaps = |it: &Piece| it.groups.0 < groups.end && groups.start <= it.groups.1;
        for piece in pieces.iter().filter(|piece| !groups.is_empty() && overlaps(piece)) {
            let part = self.part(piece)?;
            let Some(used) = &piece.segment else { continue };
            let listing =
                listing.get_or_insert(Listing { layout: used.layout, runs: Vec::new(), pushed: 0 });
            listing.pushed = listing.pushed.max(used.pushed);
            let own = (groups.start, groups.end - 1);
            // Former tasks have no head in common, so their runs can be joined. Timers are the exception.
            let (former_task, part) = match used.layout {
                Layout::Timers => (piece.groups.0, part.within_groups(own)),
                _ => (0, Part { groups: own, ..part }.within_heads(heads_of(groups))),
            };
            if let Some(part) = part {
                runs.entry((piece.written, former_task)).or_default().push(part);
            }
        }
        // The sort is stable, so parts that share a head stay in their order.
        runs.values_mut().for_each(|run| run.sort_by_key(|part| part.heads));
        Ok(listing.map(|listing| Listing { runs: runs.into_values().collect(), ..listing }))
    }

    async fn open(&mut self, segment: &Segment) -> Result<(), CheckpointError> {
        let location = segment.location.lock().clone().filter(|_| !segment.is_local());
        let Some(Location { file, offset }) = location else { return Ok(()) };
        if !self.paths.contains_key(&file) {
            self.paths.insert(file.clone(), fetch(self.site.store, &file).await?);
        }
        segment.open(&self.paths[&file], offset).map_err(|error| unreadable(&file, error))
    }
}
