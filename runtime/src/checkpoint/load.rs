//! Reads one worker's share of a checkpoint, whichever tasks wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use storm_topology::carry::Carry;
use storm_topology::checkpoint::{Checkpoint, FileId, MAX_MANIFEST_BYTES, Manifest, Piece};
use storm_topology::dead_letter::DeadLetters;
use storm_topology::spec::Grouping;

use super::file::FileReader;
use super::folder::Folder;
use super::letter_files::{Served, serve_request};
use super::upgrade::Regrouper;
use super::writer::{GroupId, StoredFile, Writer, describe};
use super::{CheckpointError, Store, expect_ready, fetch};
use crate::engine::checkpoint_shared::Resume;
use crate::engine::executor::ComponentFactories;
use crate::engine::plan::{Component, ExecutorId, Plan};
use crate::error::guarded;
use crate::state::groups::Table;
use crate::state::task::{RECORDS, TaskSnapshot, TaskState};
use crate::value::encoding;
use crate::{Entries, Keeps};

pub(crate) struct Loaded {
    pub number: u64,
    pub resumes: BTreeMap<ExecutorId, Resume>,
    pub writer: Writer,
    /// The dead letters that the next checkpoint goes on from.
    pub dead_letters: DeadLetters,
    /// The lines of a replay that no component can be fed, which must be stored again.
    pub letters_left: Vec<String>,
}

/// Without a checkpoint, all starts empty.
pub(crate) async fn load(
    plan: &Plan,
    code: &ComponentFactories,
    checkpoint: Option<&Checkpoint>,
    store: &dyn Store,
) -> Result<Loaded, CheckpointError> {
    let number = checkpoint.map_or(0, |checkpoint| checkpoint.number);
    let mut loader = Loader {
        plan,
        records: BTreeMap::new(),
        tasks: BTreeMap::new(),
        read: BTreeSet::new(),
        regrouped: BTreeMap::new(),
        writer: Writer::default(),
        dead_letters: DeadLetters::default(),
    };
    let nothing = Keeps::default();
    for executor in plan.checkpointed_executors() {
        let index = plan.executors[executor.index()].component;
        let component = plan.component_of(executor);
        let keeps = code.keeps.get(&component.spec.id).unwrap_or(&nothing);
        loader.records.insert(
            index,
            TaskSnapshot { entries: Entries::new(number), ..TaskSnapshot::default() },
        );
        for task in plan.executors[executor.index()].tasks.iter() {
            let groups = groups_of(plan, component, task.0 - component.tasks.first.0);
            loader.tasks.entry(index).or_default().push(TaskState::new(keeps, groups));
        }
    }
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
        loader.read_all(checkpoint, store).await.map_err(in_checkpoint)?;
    }
    let Loader { records, mut tasks, writer, mut dead_letters, .. } = loader;
    let Served { replayed, left } = serve_request(plan, &mut dead_letters, store).await?;
    let replayed: Option<BTreeMap<_, Arc<[_]>>> =
        replayed.map(|all| all.into_iter().map(|(index, it)| (index, it.into())).collect());
    let resumes = plan.checkpointed_executors().map(|executor| {
        let index = plan.executors[executor.index()].component;
        let own = plan.executors[executor.index()].tasks;
        let tasks = tasks.entry(index).or_default().drain(..own.count() as usize).collect();
        let replayed = replayed.as_ref().map(|all| all.get(&index).cloned().unwrap_or_default());
        (executor, Resume { number, record: records[&index].clone(), tasks, replayed })
    });
    Ok(Loaded { number, resumes: resumes.collect(), writer, dead_letters, letters_left: left })
}

/// Fails unless a local run may go on from the checkpoint in its folder. On a cluster, the node that
/// takes the submit or the update decides that.
pub(crate) fn check_resume(plan: &Plan, folder: &Folder) -> Result<(), String> {
    let Some(checkpoint) = folder.status().checkpoint else { return Ok(()) };
    let cannot = format!("`{}` cannot resume from checkpoint {}", plan.name, checkpoint.number);
    let manifest = expect_ready(read_manifest(&checkpoint, folder, &mut Vec::new()));
    let manifest = manifest.map_err(|error| format!("{cannot}: {}", error.into_cause()))?;
    let carry = manifest.carry_to(&plan.shape);
    carry.check(&cannot)?;
    carry.notes().iter().for_each(|note| tracing::info!("{note}"));
    Ok(())
}

async fn read_manifest(
    checkpoint: &Checkpoint,
    store: &dyn Store,
    bytes: &mut Vec<u8>,
) -> Result<Manifest, CheckpointError> {
    std::fs::File::open(fetch(store, &checkpoint.manifest).await?)
        .and_then(|file| file.take(MAX_MANIFEST_BYTES as u64).read_to_end(bytes))
        .map_err(|error| unreadable(&checkpoint.manifest, error))?;
    Manifest::decode(bytes).map_err(CheckpointError::Halted)
}

/// The key groups of a component's task. Without a fields grouping, the first has them all.
fn groups_of(plan: &Plan, component: &Component, task: u32) -> Range<u32> {
    let spreads = component.spec.inputs.iter().any(|it| matches!(it.grouping, Grouping::Fields(_)));
    let owners = if spreads { component.tasks.count() } else { 1 };
    encoding::groups_of(task.min(owners), plan.key_groups, owners)
}

struct Loader<'a> {
    plan: &'a Plan,
    /// Each component's merged task snapshots, by its index.
    records: BTreeMap<usize, TaskSnapshot>,
    /// Each component's local tasks, in their order.
    tasks: BTreeMap<usize, Vec<TaskState>>,
    /// The records that have been merged, by component and the index of their task.
    read: BTreeSet<(usize, u32)>,
    /// For a checkpoint of format 1: by component and state, what has been read so far.
    regrouped: BTreeMap<(usize, &'static str), Regrouped>,
    writer: Writer,
    dead_letters: DeadLetters,
}

struct Regrouped {
    entries: Regrouper,
    /// The stored groups that the entries come from.
    groups: BTreeSet<u32>,
    version: u32,
}

impl Loader<'_> {
    async fn read_all(
        &mut self,
        checkpoint: &Checkpoint,
        store: &dyn Store,
    ) -> Result<(), CheckpointError> {
        let mut bytes = Vec::new();
        let manifest = read_manifest(checkpoint, store, &mut bytes).await?;
        let carry = manifest.carry_to(&self.plan.shape);
        if carry.misreads {
            let refused = carry.refused.join("; ");
            return Err(CheckpointError::Halted(format!("this topology cannot use {refused}")));
        }
        self.dead_letters.clone_from(&manifest.dead_letters);
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        for piece in &manifest.pieces {
            if let Some(component) = self.heir(&manifest, &carry, piece) {
                by_file.entry((piece.written, &piece.file)).or_default().push((component, piece));
            }
        }
        // The latest copy of a group is the one that counts.
        for ((written, id), pieces) in by_file.into_iter().rev() {
            let stored = FileReader::open(&fetch(store, id).await?)
                .map_err(|error| unreadable(id, error))?;
            let index = stored.index().map_err(|error| unreadable(id, error))?;
            let file = Arc::new(StoredFile { id: id.clone(), written, len: stored.len });
            for (component, Piece { component: name, state, groups: (first, last), .. }) in pieces {
                let chunks = index.get(&(name.clone(), state.clone()));
                let chunks =
                    chunks.ok_or_else(|| unreadable(id, "it lacks what it should hold"))?;
                let version = stored_version(&manifest, name, state);
                for (&group, &chunk) in chunks.iter().filter(|(it, _)| (first..=last).contains(it))
                {
                    let mut read =
                        |bytes: &mut _| stored.read(chunk, bytes).map_err(|e| unreadable(id, e));
                    if state == RECORDS {
                        self.read_record(component, group, &mut bytes, &mut read)?;
                        continue;
                    }
                    if manifest.version == 1 {
                        self.regroup((component, state, group), version, &mut bytes, &mut read)?;
                        continue;
                    }
                    let table = table_of(&mut self.tasks, component, state, group);
                    let Some((state, table)) = table else { continue };
                    let group_id = (component, state, group);
                    if self.writer.locations.contains_key(&group_id) {
                        continue;
                    }
                    read(&mut bytes)?;
                    guarded(|| table.load(group, &bytes, version))
                        .map_err(|error| unusable(self.plan, group_id, error))?;
                    self.writer.locations.insert(group_id, (file.clone(), chunk));
                }
            }
        }
        if carry.resets_watermarks {
            tracing::info!("the watermarks of checkpoint {} are reset", checkpoint.number);
            for record in self.records.values_mut() {
                // All else that a record holds tells how far event time had come.
                let TaskSnapshot { entries, finished, .. } = std::mem::take(record);
                *record = TaskSnapshot { entries, finished, ..TaskSnapshot::default() };
            }
        }
        self.load_regrouped()
    }

    /// Takes what belongs to this worker's tasks from a chunk of format 1.
    fn regroup(
        &mut self,
        (component, state, group): (usize, &str, u32),
        version: u32,
        bytes: &mut Vec<u8>,
        read: &mut dyn FnMut(&mut Vec<u8>) -> Result<(), CheckpointError>,
    ) -> Result<(), CheckpointError> {
        let plan = self.plan;
        let tasks = self.tasks.entry(component).or_default();
        let table = tasks.first_mut().and_then(|task| task.tables().find(|it| it.0 == state));
        let shape = plan.shape.components.get(&plan.components[component].spec.id);
        let (Some((state, _)), Some(shape)) = (table, shape) else { return Ok(()) };
        let regrouped = self.regrouped.entry((component, state)).or_insert_with(|| Regrouped {
            entries: Regrouper::new(shape, state, plan.key_groups),
            groups: BTreeSet::new(),
            version,
        });
        if !regrouped.groups.insert(group) {
            return Ok(());
        }
        read(bytes)?;
        let is_local = |group| tasks.iter().any(|task| task.groups.contains(&group));
        (regrouped.entries.add(group, bytes, is_local))
            .map_err(|error| unusable(plan, (component, state, group), error))
    }

    /// Regrouped chunks get no location, so the next checkpoint refers to no file of format 1.
    fn load_regrouped(&mut self) -> Result<(), CheckpointError> {
        for ((component, state), regrouped) in std::mem::take(&mut self.regrouped) {
            for (group, bytes) in regrouped.entries.chunks {
                let table = table_of(&mut self.tasks, component, state, group);
                let Some((_, table)) = table else { continue };
                guarded(|| table.load(group, &bytes, regrouped.version))
                    .and_then(|()| table.mark_changed(group))
                    .map_err(|error| unusable(self.plan, (component, state, group), error))?;
            }
        }
        Ok(())
    }

    /// Records get no location: each task writes its own anew, and those of former tasks must go.
    fn read_record(
        &mut self,
        component: usize,
        task: u32,
        bytes: &mut Vec<u8>,
        read: &mut dyn FnMut(&mut Vec<u8>) -> Result<(), CheckpointError>,
    ) -> Result<(), CheckpointError> {
        if !self.read.insert((component, task)) {
            return Ok(());
        }
        read(bytes)?;
        self.records.entry(component).or_default().merge(bytes).map_err(|error| {
            CheckpointError::Halted(format!(
                "{}: {error}",
                describe(self.plan, (component, RECORDS, task))
            ))
        })
    }

    /// The component that needs some of a piece in this worker.
    fn heir(&self, manifest: &Manifest, carry: &Carry, piece: &Piece) -> Option<usize> {
        let index = self.plan.components.iter().position(|it| it.spec.id == piece.component)?;
        let spec = &self.plan.components[index].spec;
        let tasks = self.tasks.get(&index)?;
        let (first, last) = piece.groups;
        let was = manifest.shape.components.get(&piece.component);
        let needs = match piece.state.as_str() {
            RECORDS => {
                was.is_none_or(|was| was.role == spec.role) && !carry.drops(&spec.id, RECORDS)
            }
            state => {
                let overlaps = |it: &TaskState| it.groups.start <= last && first < it.groups.end;
                spec.keeps.keyed.contains_key(state)
                    && !carry.drops(&spec.id, state)
                    && (manifest.version == 1 || tasks.iter().any(overlaps))
            }
        };
        needs.then_some(index)
    }
}

/// The table of the local task that has a key group, with the state's name.
fn table_of<'a>(
    tasks: &'a mut BTreeMap<usize, Vec<TaskState>>,
    component: usize,
    state: &str,
    group: u32,
) -> Option<(&'static str, &'a mut dyn Table)> {
    let task = tasks.get_mut(&component)?.iter_mut().find(|task| task.groups.contains(&group))?;
    task.tables().find(|(name, _)| *name == state)
}

fn stored_version(manifest: &Manifest, component: &str, state: &str) -> u32 {
    let shape = manifest.shape.components.get(component);
    shape.and_then(|shape| shape.keeps.keyed.get(state)).map_or(0, |kept| kept.version)
}

fn unusable(plan: &Plan, group_id: GroupId, error: crate::Error) -> CheckpointError {
    CheckpointError::Halted(format!("{} cannot be read: {error}", describe(plan, group_id)))
}

fn unreadable(file: &FileId, why: impl std::fmt::Display) -> CheckpointError {
    CheckpointError::Halted(format!("cannot read file {file}: {why}"))
}
