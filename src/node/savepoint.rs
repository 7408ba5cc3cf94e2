//! The file that holds one topology: its code, its config and one checkpoint.
//!
//! A savepoint is a tar file of `savepoint.json`, `topology.json`, `bundle`, and then
//! `checkpoint/HASH` for the manifest and for each file that it lists. Each entry's hash is stated in
//! an earlier one, so the file is written and checked as a stream. An upload may have the entry
//! `replacement` in front, which is a bundle to run in place of the savepoint's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use storm_scheduler::limits::MAX_RECORD_BYTES;
use storm_scheduler::{BlobId, Checkpoint, Definition};
use storm_topology::checkpoint::{MAX_MANIFEST_BYTES, Manifest};
use storm_topology::config::Config;
use storm_topology::versioned;

use super::storage::{BlobFolder, Files, hash_of};
use super::{archive, backup};
use crate::bundle::MAX_BUNDLE_BYTES;
use crate::clock::unix_ms;

const FORMAT: u32 = 1;
const HEADER_FILE: &str = "savepoint.json";
const TOPOLOGY_FILE: &str = "topology.json";
const BUNDLE_FILE: &str = "bundle";
const REPLACEMENT_FILE: &str = "replacement";
/// The topology's description is a definition's worth of text, which JSON may have to escape.
const MAX_JSON_BYTES: u64 = 16 * MAX_RECORD_BYTES as u64;
const TAR_END_BYTES: u64 = 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    topology_sha256: String,
}

/// The topology as it ran.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedTopology {
    pub name: String,
    pub created_ms: u64,
    /// The SHA-256 of the bundle.
    bundle: String,
    /// The config that is laid over the bundle's.
    pub config: Config,
    /// The counts of workers, and of each component's executors, which a rebalance may have set.
    pub workers: u32,
    pub executors: BTreeMap<String, u32>,
    pub checkpoint: Option<SavedCheckpoint>,
    /// Whether the topology had got no further than its checkpoint.
    pub is_current: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedCheckpoint {
    pub number: u64,
    /// The SHA-256 of the manifest.
    manifest: String,
    pub committed_ms: u64,
    pub state_bytes: u64,
}

impl SavedTopology {
    pub fn new(definition: &Definition, checkpoint: Option<Checkpoint>, is_current: bool) -> Self {
        let components = definition.layout.components.iter();
        Self {
            name: definition.name.clone(),
            created_ms: unix_ms(),
            bundle: definition.bundle.to_string(),
            config: definition.config(),
            workers: definition.workers,
            executors: components.map(|it| (it.id.clone(), it.executor_count)).collect(),
            checkpoint: checkpoint.map(|checkpoint| SavedCheckpoint {
                number: checkpoint.number,
                manifest: checkpoint.manifest.to_string(),
                committed_ms: checkpoint.at_ms,
                state_bytes: checkpoint.state_bytes,
            }),
            is_current,
        }
    }
}

/// The files of a checkpoint, which are all in `folder`.
pub struct CheckpointFiles<'a> {
    pub folder: &'a BlobFolder,
    pub manifest: BlobId,
    pub files: &'a Files,
}

pub fn write(
    topology: &SavedTopology,
    bundle: File,
    checkpoint: Option<CheckpointFiles<'_>>,
    out: impl Write,
) -> io::Result<()> {
    let mut tar = tar::Builder::new(out);
    let created_ms = topology.created_ms;
    let description = serde_json::to_vec_pretty(topology)?;
    let topology_sha256 = hash_of(&description[..])?.to_string();
    let header = serde_json::to_vec_pretty(&Header { version: FORMAT, topology_sha256 })?;
    for (name, bytes) in [(HEADER_FILE, header), (TOPOLOGY_FILE, description)] {
        archive::append(&mut tar, name, bytes.len() as u64, created_ms, &bytes[..])?;
    }
    archive::append(&mut tar, BUNDLE_FILE, bundle.metadata()?.len(), created_ms, bundle)?;
    if let Some(CheckpointFiles { folder, manifest, files }) = checkpoint {
        let listed = files.iter().copied().filter(|&file| file != manifest);
        for id in [manifest].into_iter().chain(listed) {
            let file = File::open(folder.path(id))?;
            archive::append(&mut tar, &entry_of(id), file.metadata()?.len(), created_ms, file)?;
        }
    }
    tar.into_inner()?.flush()
}

/// Makes the bytes that go in front of a savepoint, so that it starts with this bundle's code.
pub fn replacement(bundle: File) -> io::Result<File> {
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    archive::append(&mut tar, REPLACEMENT_FILE, bundle.metadata()?.len(), 0, bundle)?;
    let mut file = tar.into_inner()?;
    // The archive goes on with the savepoint's entries.
    file.set_len(file.metadata()?.len() - TAR_END_BYTES)?;
    io::Seek::rewind(&mut file)?;
    Ok(file)
}

/// An entry that a reader is given to consume.
#[derive(Debug, Clone, Copy)]
pub enum Part {
    Replacement,
    Bundle,
    /// The checkpoint's file, or its manifest, that should have this hash.
    File(BlobId),
}

/// Consumes a part of this size, and returns its hash.
pub type TakePart<'a> = dyn FnMut(Part, u64, &mut dyn Read) -> io::Result<BlobId> + 'a;

pub struct Savepoint {
    pub topology: SavedTopology,
    pub manifest: Option<(BlobId, Manifest)>,
}

/// Reads a savepoint whole, and checks every hash in it.
pub fn check(file: &Path) -> anyhow::Result<Savepoint> {
    read(io::BufReader::new(File::open(file)?), &mut |_, _, content| hash_of(content))
}

/// An error is a sentence about the file, unless it is an [`io::Error`] of `take`.
pub fn read(input: impl Read, take: &mut TakePart<'_>) -> anyhow::Result<Savepoint> {
    let mut tar = tar::Archive::new(input);
    // The entries are read raw, so that no long-name record of any size is read into memory.
    let mut entries = tar.entries()?.raw(true);
    let mut next = || entries.next()?.ok();

    let mut first = next();
    if let Some(entry) = first.take_if(|entry| is_named(entry, REPLACEMENT_FILE)) {
        take(Part::Replacement, entry.size(), &mut entry.take(MAX_BUNDLE_BYTES))?;
        first = next();
    }
    if first.as_ref().is_some_and(|entry| is_named(entry, backup::HEADER_FILE)) {
        bail!("it is the backup of a whole cluster, which `restore` reads");
    }
    let header = first.and_then(|entry| archive::read_whole(entry, HEADER_FILE, MAX_JSON_BYTES));
    let header = header.context("it is not a storm-node savepoint")?;
    let header: Header = versioned::decode(&header, FORMAT).map_err(|why| anyhow!("it {why}"))?;

    let description = next().and_then(|it| archive::read_whole(it, TOPOLOGY_FILE, MAX_JSON_BYTES));
    let description = description.unwrap_or_default();
    let is_sound = hash_of(&description[..])?.to_string() == header.topology_sha256;
    ensure!(is_sound, damaged("its description of the topology"));
    let topology: SavedTopology = serde_json::from_slice(&description)
        .map_err(|error| anyhow!("its description of the topology is damaged: {error}"))?;

    let bundle = next().filter(|entry| is_named(entry, BUNDLE_FILE));
    let bundle = bundle.with_context(|| damaged("its bundle"))?;
    let hash = take(Part::Bundle, bundle.size(), &mut bundle.take(MAX_BUNDLE_BYTES))?;
    ensure!(hash.to_string() == topology.bundle, damaged("its bundle"));

    let Some(checkpoint) = &topology.checkpoint else {
        return Ok(Savepoint { topology, manifest: None });
    };
    let id = file_id(&checkpoint.manifest)?;
    let limit = MAX_MANIFEST_BYTES as u64;
    let bytes = next().and_then(|entry| archive::read_whole(entry, &entry_of(id), limit));
    let bytes = bytes.unwrap_or_default();
    ensure!(hash_of(&bytes[..])? == id, damaged("its checkpoint"));
    let manifest = Manifest::decode(&bytes).map_err(anyhow::Error::msg)?;
    take(Part::File(id), bytes.len() as u64, &mut &bytes[..])?;
    for file in manifest.files() {
        let file = file_id(file)?;
        let entry = next().filter(|entry| is_named(entry, &entry_of(file)));
        let entry = entry.with_context(|| damaged("its checkpoint"))?;
        let hash = take(Part::File(file), entry.size(), &mut entry.take(MAX_BUNDLE_BYTES))?;
        ensure!(hash == file, damaged("its checkpoint"));
    }
    Ok(Savepoint { topology, manifest: Some((id, manifest)) })
}

fn is_named(entry: &tar::Entry<'_, impl Read>, name: &str) -> bool {
    *entry.path_bytes() == *name.as_bytes()
}

fn entry_of(file: BlobId) -> String {
    format!("checkpoint/{file}")
}

fn file_id(text: &str) -> anyhow::Result<BlobId> {
    text.parse().map_err(|_| anyhow!("its checkpoint names a file by no SHA-256"))
}

fn damaged(what: &str) -> String {
    format!("{what} is damaged or cut short")
}
