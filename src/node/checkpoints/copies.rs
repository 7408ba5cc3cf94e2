//! Keeps each checkpoint's files on enough nodes, and no longer than they are needed.
//!
//! As bundles are, they are only ever pulled, and checked on arrival. A voter that is asked to stock
//! a checkpoint looks at its own disk for the old files, so only the new ones cost a call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_raft::Raft;
use storm_scheduler::{BlobId, ClusterState};
use storm_topology::checkpoint::{Manifest, StoreError};

use super::shelf::storing;
use super::{Claim, Files, Shelf, blocking, unavailable};
use crate::node::Node;
use crate::node::blobs::hash_of;
use crate::node::nag::Nag;
use crate::node::net::peers::{HELLO_TIMEOUT, Peer};
use crate::node::net::rpc::{self, Call};

const REPAIR_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A node that neither keeps a lineage nor writes it has to fetch the manifest just to sweep it.
const BYSTANDER_TURNS: u64 = 60;
/// A node may have to read the files through before it can say that it has them.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(15);
/// After this, the nodes that neither vote nor run the topology are asked too.
const SEARCH_WIDENS_AFTER: Duration = Duration::from_millis(300);
/// So that a question fits in a call.
const FILES_PER_CALL: usize = 4096;
const STOCK_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the slower voters are still waited for, once a majority has answered. Repair follows.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
/// A voter that answered longer ago may have restarted since, and forgotten its claim.
const ANSWERS_HOLD_FOR: Duration = Duration::from_secs(10);
pub const MAX_LEASE: Duration = Duration::from_secs(120);

/// A checkpoint for a node to have whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    pub lineage: String,
    pub manifest: BlobId,
    /// Unless the state names it already.
    pub claim: Option<Claim>,
}

impl Node {
    /// Returns once this node has sound copies of the files. They, and those that they were copied
    /// from, stay for at least `lease`. `Refused` means that every node answered, and none has one.
    pub async fn gather(
        &self,
        shelf: &Arc<Shelf>,
        files: Files,
        lease: Duration,
    ) -> Result<(), StoreError> {
        let own = shelf.clone();
        let missing = blocking(move || {
            files.iter().for_each(|&file| own.blobs.lease(file, lease));
            let held = own.blobs.held_of(files.iter().copied()).map_err(unavailable)?;
            Ok(&*files - &held)
        });
        let missing = Mutex::new(missing.await?);
        if missing.lock().is_empty() {
            return Ok(());
        }
        shelf.blobs.check_room(0).map_err(storing)?;
        let state = self.state.get();
        let owners = state.topologies().filter(|it| it.checkpoints.lineage == shelf.lineage);
        let writers: BTreeSet<_> = owners.flat_map(|it| it.placed()).map(|it| it.1.node).collect();
        let mut pulls = FuturesUnordered::new();
        for (peer, voter) in self.members().into_iter().filter(|it| it.0.id != Some(self.id)) {
            let is_likely = voter || peer.id.is_some_and(|id| writers.contains(&id));
            let is_up = peer.id.and_then(|id| state.node(id)).is_some_and(|node| node.is_up());
            let (missing, timeout) = (&missing, if is_up { SEARCH_TIMEOUT } else { HELLO_TIMEOUT });
            pulls.push(async move {
                if !is_likely {
                    tokio::time::sleep(SEARCH_WIDENS_AFTER).await;
                }
                let pulled = self.pull(&peer, shelf, missing, lease, timeout).await;
                pulled.map_err(|error| format!("{}: {error:#}", peer.address))
            });
        }
        let mut problems = Vec::new();
        while let Some(pulled) = pulls.next().await {
            problems.extend(pulled.err());
            if missing.lock().is_empty() {
                return Ok(());
            }
        }
        let Some(file) = missing.lock().first().copied() else { return Ok(()) };
        problems.sort();
        Err(match problems.is_empty() {
            true => StoreError::Refused(format!(
                "no node has a sound copy of checkpoint file {file}; restore a backup, or kill the \
                 topology and submit it afresh"
            )),
            false => unavailable(format!(
                "cannot fetch checkpoint file {file} ({})",
                problems.join("; ")
            )),
        })
    }

    /// Copies from one node those of the missing files that it has.
    async fn pull(
        &self,
        peer: &Peer,
        shelf: &Arc<Shelf>,
        missing: &Mutex<BTreeSet<BlobId>>,
        lease: Duration,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let ask = async |files: Vec<BlobId>, doubt| {
            let (lineage, lease_secs) = (shelf.lineage.clone(), lease.as_secs());
            let call = Call::Which { lineage, files, lease_secs, doubt };
            self.peers.call::<Vec<BlobId>>(peer, &call, timeout).await
        };
        let (wanted, mut held) = (Vec::from_iter(missing.lock().clone()), Vec::new());
        for files in wanted.chunks(FILES_PER_CALL) {
            held.extend(ask(files.into(), false).await?);
        }
        // Each holder then gets a share of the files, instead of all queueing for the first.
        fastrand::shuffle(&mut held);
        for file in held {
            let _turn = self.turn_to_fetch(file).await;
            if !missing.lock().contains(&file) {
                continue;
            }
            if !shelf.blobs.is_checked(file) {
                let path = format!("{}/{}/{file}", rpc::CHECKPOINT_PATH, shelf.lineage);
                let copy = shelf.blobs.receive(self.peers.download(peer, &path).await?).await?;
                if copy.hash != file {
                    // That makes it drop its copy, and fetch a sound one.
                    let is_sound_there = !ask(vec![file], true).await?.is_empty();
                    anyhow::ensure!(!is_sound_there, "its copy was damaged on the way");
                    continue;
                }
                let shelf = shelf.clone();
                tokio::task::spawn_blocking(move || shelf.blobs.keep(copy)).await??;
            }
            missing.lock().remove(&file);
        }
        Ok(())
    }

    /// Answers [`Call::Which`].
    pub async fn which(
        &self,
        lineage: &str,
        files: Vec<BlobId>,
        lease: Duration,
        doubt: bool,
    ) -> Result<Vec<BlobId>, StoreError> {
        let Some(shelf) = self.shelves.find(lineage) else { return Ok(Vec::new()) };
        blocking(move || {
            for &file in &files {
                shelf.blobs.lease(file, lease.min(MAX_LEASE));
                if doubt {
                    shelf.blobs.doubt(file);
                }
            }
            Ok(Vec::from_iter(shelf.blobs.held_of(files).map_err(unavailable)?))
        })
        .await
    }

    /// The files of a checkpoint, whose manifest is fetched if need be.
    pub async fn files_of(
        &self,
        shelf: &Arc<Shelf>,
        manifest: BlobId,
    ) -> Result<Files, StoreError> {
        self.gather(shelf, Arc::new([manifest].into()), Duration::ZERO).await?;
        shelf.read_files(manifest).await
    }

    pub async fn stock(&self, stock: &Stock) -> Result<(), StoreError> {
        let shelf = self.shelves.get(&stock.lineage)?;
        let files = self.files_of(&shelf, stock.manifest).await?;
        if let Some(claim) = &stock.claim {
            shelf.claim(files.iter().copied(), claim.clone())?;
        }
        self.gather(&shelf, files, Duration::ZERO).await
    }

    /// Has each of `peers` stock a checkpoint, and returns once `needed` of those that count have.
    pub async fn stock_on(
        self: &Arc<Self>,
        stock: &Stock,
        peers: Vec<(Peer, bool)>,
        needed: usize,
    ) -> Result<(), StoreError> {
        let mut open = peers.iter().filter(|(_, counts)| *counts).count();
        let ask = |(peer, counts): (Peer, bool)| {
            let (node, stock) = (self.clone(), stock.clone());
            async move {
                let stocked = match peer.id == Some(node.id) {
                    true => node.stock(&stock).await,
                    false => (node.peers.call(&peer, &Call::Stock(stock), STOCK_TIMEOUT).await)
                        .unwrap_or_else(|error| Err(unavailable(format!("{error:#}")))),
                };
                (peer, counts, stocked)
            }
        };
        let mut pending: FuturesUnordered<_> = peers.into_iter().map(ask).collect();
        let (mut stocked, mut problems, mut refusal) = (0, Vec::new(), None);
        while stocked < needed {
            if stocked + open < needed {
                let problems = problems.join("; ");
                let cause = format!(
                    "{needed} nodes must store the checkpoint, and too few can: {problems}"
                );
                return Err(refusal.unwrap_or(unavailable(cause)));
            }
            match tokio::time::timeout(REPAIR_INTERVAL, pending.next()).await {
                Ok(Some((peer, true, outcome))) => {
                    open -= 1;
                    match outcome {
                        Ok(()) => stocked += 1,
                        Err(StoreError::Unavailable(why)) => {
                            problems.push(format!("{}: {why}", peer.address));
                        }
                        Err(error) => refusal = Some(error),
                    }
                }
                Ok(_) => {}
                Err(_) => drop(self.read_current().await?),
            }
        }
        tokio::spawn(tokio::time::timeout(STRAGGLER_WAIT, pending.count()));
        Ok(())
    }

    /// Returns once a majority of the voters have the whole checkpoint on disk.
    pub async fn stock_majority(self: &Arc<Self>, stock: &Stock) -> Result<(), StoreError> {
        let keepers = || {
            let mut members = self.members();
            let is_small = members.len() < 3;
            members.retain(|(_, voter)| *voter || is_small);
            members
        };
        for _ in 0..3 {
            let (asked, start) = (keepers(), Instant::now());
            let majority = asked.iter().filter(|(_, voter)| *voter).count() / 2 + 1;
            self.stock_on(stock, asked.clone(), majority).await?;
            if start.elapsed() < ANSWERS_HOLD_FOR && keepers() == asked {
                return Ok(());
            }
        }
        Err(unavailable("the voters are changing, or slow to answer"))
    }

    pub async fn repair_checkpoints(self: Arc<Self>, raft: Raft) {
        let mut nags = BTreeMap::<String, Nag>::new();
        loop {
            let stocked = self.checkpoints_stocked.load(Ordering::Relaxed)
                || (self.seated.load(Ordering::Relaxed) && raft.catch_up().await.is_ok());
            let (state, mut failed) = (self.state.get(), BTreeSet::new());
            let named = if self.keeps_all(&raft) { state.referenced_checkpoints() } else { vec![] };
            for it in named {
                let stock =
                    Stock { lineage: it.lineage.into(), manifest: it.manifest, claim: None };
                if let Err(error) = self.stock(&stock).await {
                    let nag = nags.entry(stock.lineage.clone()).or_default();
                    nag.warn(format_args!("cannot copy the checkpoint of `{}`: {error}", it.name));
                    failed.insert(stock.lineage);
                }
            }
            nags.retain(|lineage, _| failed.contains(lineage));
            self.checkpoints_stocked.store(stocked, Ordering::Relaxed);
            tokio::time::sleep(REPAIR_INTERVAL / if stocked { 1 } else { 10 }).await;
        }
    }

    pub async fn sweep_checkpoints(self: Arc<Self>, raft: Raft) {
        let mut nag = Nag::default();
        for turn in 0_u64.. {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let (shelves, as_of) = (self.shelves.all(), Instant::now());
            if shelves.is_empty() {
                continue;
            }
            // A stale state may not name a checkpoint that was committed since.
            let (state, true) = self.read().await else { continue };
            let named: BTreeSet<_> =
                state.referenced_checkpoints().iter().map(|it| it.lineage).collect();
            let here = state.topologies().filter(|it| it.placed().any(|it| it.1.node == self.id));
            let written: BTreeSet<_> = here.map(|it| &*it.checkpoints.lineage).collect();
            let all = self.keeps_all(&raft) || turn % BYSTANDER_TURNS == 0;
            let is_due =
                |lineage: &str| all || written.contains(lineage) || !named.contains(lineage);
            let shelves = shelves.into_iter().filter(|shelf| is_due(&shelf.lineage));
            let sweeps = shelves.map(|shelf| self.sweep_shelf(shelf, state.clone(), as_of));
            let outcomes = futures_util::future::join_all(sweeps).await;
            match outcomes.into_iter().find_map(Result::err) {
                Some(error) => nag.warn(format_args!("cannot clean up checkpoints: {error}")),
                None => drop(nag.clear()),
            }
            self.shelves.prune(&named);
        }
    }

    /// As [`files_of`](Self::files_of), but a disk with no room for the manifest has it read from a
    /// voter. That disk could otherwise never be rid of the old files that fill it.
    async fn files_to_spare(&self, shelf: &Arc<Shelf>, manifest: BlobId) -> Option<Files> {
        if shelf.blobs.check_room(0).is_ok() {
            return self.files_of(shelf, manifest).await.ok();
        }
        if let Ok(files) = shelf.read_files(manifest).await {
            return Some(files);
        }
        let path = format!("{}/{}/{manifest}", rpc::CHECKPOINT_PATH, shelf.lineage);
        for (peer, _) in self.members().into_iter().filter(|(_, voter)| *voter) {
            if let Ok(bytes) = self.peers.read(&peer, &path, SEARCH_TIMEOUT).await
                && hash_of(&bytes[..]).ok() == Some(manifest)
            {
                return shelf.learn(manifest, &Manifest::decode(&bytes).ok()?).ok();
            }
        }
        None
    }

    async fn sweep_shelf(
        &self,
        shelf: Arc<Shelf>,
        state: Arc<ClusterState>,
        as_of: Instant,
    ) -> Result<(), StoreError> {
        let mut listed = Vec::new();
        for named in state.referenced_checkpoints().iter().filter(|it| it.lineage == shelf.lineage)
        {
            // Without its manifest any file may be one of its own. Repair and the worker say so.
            let Some(files) = self.files_to_spare(&shelf, named.manifest).await else {
                return Ok(());
            };
            listed.push(files);
        }
        blocking(move || {
            let owner = state.topologies().find(|it| it.checkpoints.lineage == shelf.lineage);
            let previous = owner.and_then(|owner| owner.checkpoints.previous);
            listed.extend(previous.and_then(|previous| shelf.files(previous.manifest).ok()));
            shelf.sweep(&state, as_of, &listed).map_err(storing)
        })
        .await
    }
}
