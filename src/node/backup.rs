//! Backups, and the two ways to start over from saved state: `restore` and `recover`.
//!
//! A backup is a tar file of `backup.json`, then `state`, then `blobs/HASH` for each bundle, then
//! `checkpoints/N/HASH` for each file of the checkpoints of the state's Nth lineage.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use storm_raft::{Machine, Records, Store};
use storm_scheduler::{Action, BlobId, ClusterState, HISTORY_LEVEL, Reference};
use storm_topology::versioned;
use storm_web::ApiError;
use tokio::task::block_in_place;

use super::api::cannot_store;
use super::archive;
use super::cluster::{Cluster, Replica};
use super::folder::{DataFolder, how_to_clear, random_id};
use super::membership::heal;
use super::state::{Replicated, command};
use super::storage::{BlobFolder, BlobReplicator, BlobStore, COPIES, Files, LineageStore};
use super::storage::{hash_of, is_spread};
use crate::bundle::MAX_BUNDLE_BYTES;
use crate::clock::unix_ms;

const FORMAT: u32 = 1;
pub(super) const HEADER_FILE: &str = "backup.json";
const STATE_FILE: &str = "state";
const CHECKPOINTS: &str = "checkpoints/";
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_TRIES: u32 = 5;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    pub created_ms: u64,
    /// The node had no quorum, so later changes may be missing.
    pub stale: bool,
    pub topologies: Vec<String>,
    /// The topologies whose bundles no node had.
    pub without_bundle: Vec<String>,
    /// The topologies, killed ones too, whose checkpoints no node had whole.
    pub without_checkpoint: Vec<String>,
    checkpoint_files: usize,
    state_sha256: String,
}

/// What a new cluster starts with.
pub struct Outcome {
    /// The revision of the state that it was made from.
    pub revision: u64,
    pub topologies: Vec<String>,
    pub without_bundle: Vec<String>,
    pub without_checkpoint: Vec<String>,
    /// The topologies that start from the checkpoint before their latest, which this node lacked.
    pub stepped_back: Vec<String>,
    /// The topologies whose checkpoints were spread over nodes, of which this one has only a share.
    pub spread: Vec<String>,
}

fn lineages(state: &ClusterState) -> Vec<&str> {
    let all: BTreeSet<_> = state.referenced_checkpoints().iter().map(|it| it.lineage).collect();
    all.into_iter().collect()
}

fn lacking(state: &ClusterState, is_whole: impl Fn(&Reference<'_>) -> bool) -> Vec<String> {
    let lacking = state.referenced_checkpoints().into_iter().filter(|it| !is_whole(it));
    let lacking = lacking.filter(|it| state.starts_from(it));
    BTreeSet::from_iter(lacking.map(|it| it.name.to_owned())).into_iter().collect()
}

fn names(state: &ClusterState, with_bundle: impl Fn(BlobId) -> bool) -> Vec<String> {
    let definitions = state.topologies().map(|topology| &topology.definition);
    definitions.filter(|it| with_bundle(it.bundle)).map(|it| it.name.clone()).collect()
}

/// Writes a backup to a nameless file, after fetching whatever this node lacks.
pub(super) async fn take(cluster: &Cluster, replicator: &BlobReplicator) -> Result<File, ApiError> {
    for _ in 0..MAX_TRIES {
        let stale = !cluster.try_catch_up().await;
        let state = cluster.state();
        if state.node(cluster.node()).is_none() {
            return Err(ApiError::unavailable("this node has not joined a cluster yet"));
        }
        let named = state.referenced_checkpoints();
        let held = join_all(named.iter().map(|it| hold_whole(replicator, *it))).await;
        // A checkpoint that was superseded before it could be copied is not lost.
        let now = cluster.state();
        let still_named = now.referenced_checkpoints();
        if named.iter().zip(&held).any(|(it, held)| held.is_none() && !still_named.contains(it)) {
            continue;
        }
        let bundles = replicator.store().bundles();
        for bundle in state.referenced_blobs() {
            bundles.reverify(bundle);
            // The header names the topologies whose bundles are not to be had.
            let _ = replicator.fetch_bundle(bundle).await;
        }
        let held = Vec::from_iter(held.into_iter().flatten());
        let mut file = bundles.scratch().map_err(cannot_store)?.into_file();
        let written = block_in_place(|| write(&state, stale, bundles, &held, &file));
        written.map_err(|error| error.downcast().map_or_else(ApiError::internal, cannot_store))?;
        file.rewind().map_err(cannot_store)?;
        return Ok(file);
    }
    Err(ApiError::unavailable("this node cannot keep up with the checkpoints; ask another"))
}

/// Gets sound copies of all the files of a checkpoint, which stay until the result is dropped.
pub(super) async fn hold_whole(
    replicator: &BlobReplicator,
    named: Reference<'_>,
) -> Option<(Arc<LineageStore>, Files)> {
    let lineage = replicator.store().lineage(named.lineage).ok()?;
    let files = lineage.hold(&replicator.files_of(&lineage, named.manifest).await.ok()?);
    files.iter().for_each(|&file| lineage.blobs.reverify(file));
    let fetch = replicator.fetch_missing(&lineage.blobs, &files, Duration::ZERO);
    replicator.while_leased(&lineage.blobs, &files, fetch).await.ok()?;
    Some((lineage, files))
}

/// `checkpoints` are those of the state's that are whole on this node.
fn write(
    state: &ClusterState,
    stale: bool,
    blobs: &BlobFolder,
    checkpoints: &[(Arc<LineageStore>, Files)],
    out: &File,
) -> anyhow::Result<()> {
    let of = |lineage| checkpoints.iter().filter(move |(stored, _)| stored.name == lineage);
    let mut files = std::collections::BTreeMap::new();
    for (index, lineage) in lineages(state).into_iter().enumerate() {
        for (stored, held) in of(lineage.to_owned()) {
            files.extend(
                held.iter()
                    .map(|&it| (format!("{CHECKPOINTS}{index}/{it}"), stored.blobs.path(it))),
            );
        }
    }
    let records = postcard::to_stdvec(&state.records().into_iter().collect::<Records>())?;
    let held = blobs.held_of(state.referenced_blobs())?;
    let header = Header {
        version: FORMAT,
        created_ms: unix_ms(),
        stale,
        topologies: names(state, |_| true),
        without_bundle: names(state, |blob| !held.contains(&blob)),
        without_checkpoint: lacking(state, |it| {
            of(it.lineage.to_owned()).any(|(_, held)| held.contains(&it.manifest))
        }),
        checkpoint_files: files.len(),
        state_sha256: hash_of(&records[..])?.to_string(),
    };
    let mut tar = tar::Builder::new(io::BufWriter::new(out));
    let mut add = |name: &str, size: u64, content: &mut dyn Read| {
        blobs.check_room(size)?;
        archive::append(&mut tar, name, size, header.created_ms, content)
    };
    for (name, bytes) in [(HEADER_FILE, serde_json::to_vec_pretty(&header)?), (STATE_FILE, records)]
    {
        add(name, bytes.len() as u64, &mut &bytes[..])?;
    }
    let bundles = held.into_iter().map(|blob| (format!("blobs/{blob}"), blobs.path(blob)));
    for (name, path) in bundles.chain(files) {
        let mut file = File::open(path)?;
        add(&name, file.metadata()?.len(), &mut file)?;
    }
    Ok(tar.into_inner()?.flush()?)
}

/// Reads a backup whole, and checks every hash in it.
pub fn check(file: &Path) -> anyhow::Result<Header> {
    Ok(read(file, &mut |_, content| Ok(hash_of(content)?))?.0)
}

/// Consumes a bundle, or a checkpoint file of the given lineage, and returns its hash.
type TakeBlob<'a> = dyn FnMut(Option<&str>, &mut dyn Read) -> anyhow::Result<BlobId> + 'a;

fn read(file: &Path, take_blob: &mut TakeBlob<'_>) -> anyhow::Result<(Header, ClusterState)> {
    let mut tar = tar::Archive::new(io::BufReader::new(File::open(file)?));
    // The entries are read raw, so that no long-name record of any size is read into memory.
    let mut entries = tar.entries()?.raw(true);
    let mut next = |name: &str, limit: u64| archive::read_whole(entries.next()?.ok()?, name, limit);
    let header = next(HEADER_FILE, MAX_HEADER_BYTES).context("it is not a storm-node backup")?;
    let header: Header = versioned::decode(&header, FORMAT).map_err(|why| anyhow!("it {why}"))?;
    let records = next(STATE_FILE, storm_raft::MAX_MESSAGE_BYTES as u64).unwrap_or_default();
    ensure!(
        hash_of(&records[..])?.to_string() == header.state_sha256,
        "its state is damaged or cut short"
    );
    let state = ClusterState::from_records(postcard::from_bytes::<Records>(&records)?)?;

    let lineages = lineages(&state);
    let mut found = BTreeSet::new();
    let mut files = 0;
    for entry in entries {
        let entry = entry.context("it is damaged or cut short")?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let mut content = entry.take(MAX_BUNDLE_BYTES);
        let Some((index, hash)) = name.strip_prefix(CHECKPOINTS).and_then(|it| it.split_once('/'))
        else {
            found.insert(take_blob(None, &mut content)?);
            continue;
        };
        let lineage = index.parse().ok().and_then(|index: usize| lineages.get(index));
        let lineage = lineage.context("it is damaged")?;
        let is_sound = take_blob(Some(lineage), &mut content)?.to_string() == hash;
        ensure!(is_sound, "a checkpoint of {lineage} in it is damaged or cut short");
        files += 1;
    }
    let missing = names(&state, |blob| !found.contains(&blob));
    if let Some(name) = missing.iter().find(|name| !header.without_bundle.contains(name)) {
        bail!("the bundle of `{name}` in it is damaged or cut short");
    }
    ensure!(files == header.checkpoint_files, "its checkpoints are cut short");
    Ok((header, state))
}

/// Makes an unused data folder the first node of a new cluster, with the backup's topologies.
/// If they are `inactive`, none gets a worker until it is activated.
pub fn restore(file: &Path, data_dir: &Path, inactive: bool) -> anyhow::Result<Outcome> {
    let unreadable = || format!("cannot restore from {}", file.display());
    check(file).with_context(unreadable)?;
    let folder = DataFolder::open(data_dir)?;
    let store = match folder.store()? {
        Ok(store) if !store.has_history()? => store,
        _ => bail!(
            "{} already belongs to a cluster; restore into a new data folder, or first {}",
            folder.path().display(),
            how_to_clear(folder.path())
        ),
    };
    let blobs = folder.blob_store()?;
    let mut keep = |lineage: Option<&str>, content: &mut dyn Read| {
        let stored = lineage.map(|it| blobs.lineage(it)).transpose().map_err(anyhow::Error::msg)?;
        let blobs = stored.as_ref().map_or(blobs.bundles(), |stored| &stored.blobs);
        let copy = archive::receive(blobs, content)?;
        let hash = copy.hash;
        blobs.keep(copy)?;
        Ok(hash)
    };
    let (_, mut state) = read(file, &mut keep).with_context(unreadable)?;
    state.clear_past_checkpoints(|lineage, manifest| !is_whole(&blobs, lineage, manifest));
    if inactive {
        // The reset comes first, since the old cluster's nodes may lack the format level.
        for action in [Action::Reset, Action::RaiseFormat(HISTORY_LEVEL), Action::SuspendAll] {
            state.apply(command(action))?;
        }
    }
    start_over(&store, state, &blobs)
}

/// Makes a survivor of a cluster that has lost its quorum for good the first node of a new one.
pub fn recover(data_dir: &Path, accept_loss: bool) -> anyhow::Result<Outcome> {
    let empty = || format!("{} holds no cluster to recover", data_dir.display());
    ensure!(DataFolder::has_store(data_dir), empty());
    let folder = DataFolder::open(data_dir)?;
    let recover = |store: &Store| {
        ensure!(store.has_history()?, empty());
        let mut replicated = Replicated::default();
        store.replay(&mut replicated as &mut dyn Machine)?;
        let state = ClusterState::clone(&replicated.get());
        let was_spread = has_only_shares(&state);
        let mut outcome = start_over(store, state, &folder.blob_store()?)?;
        if was_spread {
            outcome.spread = std::mem::take(&mut outcome.without_checkpoint);
        }
        Ok(outcome)
    };
    match folder.store()? {
        Ok(store) => recover(&store),
        Err(_) if accept_loss => folder.salvage_store(recover),
        Err(damage) => bail!(
            "{}. Recover a sound node instead, or `restore` a backup. With neither, --accept-loss \
             keeps what can still be read",
            heal::describe(&damage, folder.path())
        ),
    }
}

/// Whether each node of a cluster has only a share of the checkpoint files.
fn has_only_shares(state: &ClusterState) -> bool {
    is_spread(state) && state.nodes().count() > COPIES
}

fn is_whole(blobs: &BlobStore, lineage: &str, manifest: BlobId) -> bool {
    blobs.find_lineage(lineage).is_some_and(|it| it.is_whole(manifest))
}

fn start_over(
    store: &Store,
    mut state: ClusterState,
    blobs: &BlobStore,
) -> anyhow::Result<Outcome> {
    // Among more nodes, a missing file is most likely on another, and no reason to go back.
    let had_all_files = !has_only_shares(&state);
    let revision = state.revision().0;
    state.apply(command(Action::Reset))?;
    let mut stepped_back = Vec::new();
    for topology in state.clone().topologies() {
        let checkpoints = &topology.checkpoints;
        let whole = [checkpoints.latest, checkpoints.previous]
            .map(|it| it.is_some_and(|it| is_whole(blobs, &checkpoints.lineage, it.manifest)));
        if had_all_files && whole == [false, true] {
            state.apply(command(Action::StepBack { topology: topology.id.clone() }))?;
            stepped_back.push(topology.definition.name.clone());
        }
    }
    let without_checkpoint = lacking(&state, |it| is_whole(blobs, it.lineage, it.manifest));
    let held = blobs.bundles().held_of(state.referenced_blobs())?;
    let without_bundle = names(&state, |blob| !held.contains(&blob));
    // The node's first heartbeat records its address.
    store.found(random_id(), "", &state.records().into_iter().collect())?;
    Ok(Outcome {
        revision,
        topologies: names(&state, |_| true),
        without_bundle,
        without_checkpoint,
        stepped_back,
        spread: Vec::new(),
    })
}
