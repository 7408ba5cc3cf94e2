//! Backups, and the two ways to start over from saved state: `restore` and `recover`.
//!
//! A backup is a tar file of `backup.json`, then `state`, then `blobs/HASH` for each bundle.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use storm_raft::{Machine, Records, Store};
use storm_scheduler::{Action, BlobId, ClusterState};

use super::blobs::{Blobs, Incoming, hash_of};
use super::folder::{DataFolder, random_id};
use super::state::{Replicated, command, unix_ms};
use crate::bundle::MAX_BUNDLE_BYTES;

const FORMAT: u32 = 1;
const HEADER_FILE: &str = "backup.json";
const STATE_FILE: &str = "state";
const MAX_HEADER_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    pub created_ms: u64,
    /// The node had no quorum, so later changes may be missing.
    pub stale: bool,
    pub topologies: Vec<String>,
    /// The topologies whose bundles no node had.
    pub without_bundle: Vec<String>,
    state_sha256: String,
}

/// What a new cluster starts with.
pub struct Outcome {
    pub topologies: Vec<String>,
    pub without_bundle: Vec<String>,
}

fn names(state: &ClusterState, with_bundle: impl Fn(BlobId) -> bool) -> Vec<String> {
    let definitions = state.topologies().map(|topology| &topology.definition);
    definitions.filter(|it| with_bundle(it.bundle)).map(|it| it.name.clone()).collect()
}

pub fn write(state: &ClusterState, stale: bool, blobs: &Blobs, out: &File) -> anyhow::Result<()> {
    let records = postcard::to_stdvec(&state.records().into_iter().collect::<Records>())?;
    let mut held = state.referenced_blobs();
    held.retain(|blob| blobs.holds(*blob));
    let header = Header {
        format: FORMAT,
        created_ms: unix_ms(),
        stale,
        topologies: names(state, |_| true),
        without_bundle: names(state, |blob| !held.contains(&blob)),
        state_sha256: hash_of(&records[..])?.to_string(),
    };
    let mut tar = tar::Builder::new(io::BufWriter::new(out));
    let mut add = |name: &str, size: u64, content: &mut dyn Read| {
        blobs.check_room(size)?;
        let mut entry = tar::Header::new_ustar();
        entry.set_size(size);
        entry.set_mode(0o600);
        entry.set_mtime(header.created_ms / 1000);
        tar.append_data(&mut entry, name, content)
    };
    for (name, bytes) in [(HEADER_FILE, serde_json::to_vec_pretty(&header)?), (STATE_FILE, records)]
    {
        add(name, bytes.len() as u64, &mut &bytes[..])?;
    }
    for blob in held {
        let mut file = File::open(blobs.path(blob))?;
        add(&format!("blobs/{blob}"), file.metadata()?.len(), &mut file)?;
    }
    Ok(tar.into_inner()?.flush()?)
}

/// Reads a backup whole, and checks every hash in it.
pub fn check(file: &Path) -> anyhow::Result<Header> {
    Ok(read(file, &mut |content| Ok(hash_of(content)?))?.0)
}

/// `take_blob` consumes a blob and returns its hash.
fn read(
    file: &Path,
    take_blob: &mut dyn FnMut(&mut dyn Read) -> anyhow::Result<BlobId>,
) -> anyhow::Result<(Header, ClusterState)> {
    let mut tar = tar::Archive::new(io::BufReader::new(File::open(file)?));
    // Raw, so that no long-name record of any size is read into memory.
    let mut entries = tar.entries()?.raw(true);
    let mut next = |name: &str, limit: u64| {
        let entry = entries.next()?.ok()?;
        let mut bytes = Vec::new();
        (*entry.path_bytes() == *name.as_bytes()).then_some(())?;
        entry.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let header = next(HEADER_FILE, MAX_HEADER_BYTES).context("it is not a storm-node backup")?;
    let header: serde_json::Value = serde_json::from_slice(&header).context("it is damaged")?;
    let format = &header["format"];
    ensure!(*format == FORMAT, "it has format {format}, and this release reads format {FORMAT}");
    let header = Header::deserialize(header).context("it is damaged")?;
    let records = next(STATE_FILE, storm_raft::MAX_MESSAGE_BYTES as u64).unwrap_or_default();
    ensure!(
        hash_of(&records[..])?.to_string() == header.state_sha256,
        "its state is damaged or cut short"
    );
    let state = ClusterState::from_records(postcard::from_bytes::<Records>(&records)?)?;

    let mut found = BTreeSet::new();
    for entry in entries {
        let entry = entry.context("it is damaged or cut short")?;
        found.insert(take_blob(&mut entry.take(MAX_BUNDLE_BYTES))?);
    }
    let missing = names(&state, |blob| !found.contains(&blob));
    if let Some(name) = missing.iter().find(|name| !header.without_bundle.contains(name)) {
        bail!("the bundle of `{name}` in it is damaged or cut short");
    }
    Ok((header, state))
}

/// Makes an unused data folder the first node of a new cluster, with the backup's topologies.
pub fn restore(file: &Path, data_dir: &Path) -> anyhow::Result<Outcome> {
    let unreadable = || format!("cannot restore from {}", file.display());
    check(file).with_context(unreadable)?;
    let folder = DataFolder::open(data_dir)?;
    let store = folder.store()?;
    ensure!(
        !store.has_history()?,
        "{} already belongs to a cluster; restore into an empty data folder",
        folder.path().display()
    );
    let blobs = Blobs::open(folder.private("blobs")?)?;
    let mut keep = |content: &mut dyn Read| {
        let mut copy = blobs.scratch()?;
        io::copy(content, &mut copy)?;
        let copy = Incoming::of(copy)?;
        let hash = copy.hash;
        blobs.keep(copy)?;
        Ok(hash)
    };
    let (_, state) = read(file, &mut keep).with_context(unreadable)?;
    start_over(&store, state, &blobs)
}

/// Makes a survivor of a cluster that has lost its quorum for good the first node of a new one.
pub fn recover(data_dir: &Path) -> anyhow::Result<Outcome> {
    let empty = || format!("{} holds no cluster to recover", data_dir.display());
    ensure!(DataFolder::has_store(data_dir), empty());
    let folder = DataFolder::open(data_dir)?;
    let store = folder.store()?;
    ensure!(store.has_history()?, empty());
    let mut replicated = Replicated::default();
    store.replay(&mut replicated as &mut dyn Machine)?;
    let state = ClusterState::clone(&replicated.get());
    start_over(&store, state, &Blobs::open(folder.private("blobs")?)?)
}

fn start_over(store: &Store, mut state: ClusterState, blobs: &Blobs) -> anyhow::Result<Outcome> {
    state.apply(command(Action::Reset))?;
    // The node's first heartbeat records its address.
    store.found(random_id(), "", &state.records().into_iter().collect())?;
    let without_bundle = names(&state, |blob| !blobs.holds(blob));
    Ok(Outcome { topologies: names(&state, |_| true), without_bundle })
}
