//! Copies bundles and checkpoint files from other nodes, and bundles to them.
//!
//! Blobs are pulled by hash, and checked on arrival. A node that is asked to store some looks at its
//! own disk first and pulls the rest, so no node has to remember who holds what. Every voter pulls
//! every bundle that the state names. [`spread`](super::spread) places checkpoint files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{BoxStream, FuturesUnordered};
use parking_lot::Mutex;
use storm_scheduler::{BlobId, ClusterState};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::{MAX_MANIFEST_BYTES, Manifest, StoreError};
use tokio::time::{Instant, sleep, timeout};

use super::spread::{Check, Outbox, Spread};
use super::{BlobFolder, BlobSet, BlobStore, Files, HeldQuery, LineageStore, Namespace};
use super::{COPIES, CheckpointRef, CopyError, Homes, Retention, StoreRequest, is_spread};
use super::{cannot_store, hash_of_bytes, unavailable};
use crate::node::cluster::{Member, Replica, majority};
use crate::node::throttled_warning::ThrottledWarning;

const REPAIR_INTERVAL: Duration = Duration::from_secs(1);
/// A node may have to read the files through before it can say that it has them.
pub(super) const SEARCH_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a node that counts as lost is given to answer.
const LOST_NODE_TIMEOUT: Duration = Duration::from_secs(1);
/// After this, the nodes that are unlikely to have a blob are asked too.
const SEARCH_WIDENS_AFTER: Duration = Duration::from_millis(300);
/// How many blobs one query names, so that it fits in a call.
const BLOBS_PER_QUERY: usize = 4096;
/// How long a node may take to store a set: enough for the largest bundle over a slow link.
pub(super) const REPLICATE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long slower nodes get to store a checkpoint once enough others have. It is short because
/// the next checkpoint is coming, and calls to a frozen node would pile up. Repair follows.
pub(super) const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
/// A node that answered longer ago may have restarted since and forgotten its commit pin, or be
/// near the end of a bundle's grace.
pub(super) const ANSWERS_HOLD_FOR: Duration = Duration::from_secs(10);
pub(super) const MAX_ROUNDS: usize = 3;
/// How long other nodes keep files that are being copied, and how long they get to promise that.
const LEASE: Duration = Duration::from_secs(30);
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a node may take to copy its share of a whole checkpoint before a stand-in is asked too.
const WHOLE_CHECKPOINT_PATIENCE: Duration = Duration::from_secs(120);

pub type Download = BoxStream<'static, io::Result<Bytes>>;

/// Calls to the storage of other nodes. The replicator sets its own time limits on all of them.
pub trait BlobPeers: Send + Sync {
    /// Calls [`BlobStore::list_held`] on `to`.
    fn list_held<'a>(
        &'a self,
        to: &'a Member,
        query: HeldQuery,
    ) -> BoxFuture<'a, anyhow::Result<BTreeSet<BlobId>>>;

    /// Calls [`BlobReplicator::ensure_local`] on `to`, with this node as the hint.
    fn replicate<'a>(
        &'a self,
        to: &'a Member,
        set: &'a BlobSet,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Calls [`BlobReplicator::serve_store`] on `to`.
    fn store<'a>(
        &'a self,
        to: &'a Member,
        requests: Vec<StoreRequest>,
    ) -> BoxFuture<'a, anyhow::Result<Vec<Result<(), CopyError>>>>;

    /// Reads the file at [`BlobFolder::path`] on `from`.
    fn download<'a>(
        &'a self,
        from: &'a Member,
        namespace: &'a Namespace,
        blob: BlobId,
    ) -> BoxFuture<'a, anyhow::Result<Download>>;
}

#[derive(derive_new::new)]
pub struct BlobReplicator {
    store: Arc<BlobStore>,
    replica: Arc<dyn Replica>,
    peers: Arc<dyn BlobPeers>,
    /// The requests that wait to be sent to each node.
    #[new(default)]
    pub(super) outboxes: Mutex<BTreeMap<NodeId, Arc<Outbox>>>,
}

impl BlobReplicator {
    pub fn store(&self) -> &BlobStore {
        &self.store
    }

    pub(super) fn replica(&self) -> &dyn Replica {
        &*self.replica
    }

    pub(super) fn peers(&self) -> &dyn BlobPeers {
        &*self.peers
    }

    /// Returns once this node has the whole set on disk. `hint` is a node that may have it.
    pub async fn ensure_local(
        &self,
        set: &BlobSet,
        hint: Option<NodeId>,
    ) -> Result<(), StoreError> {
        match set {
            BlobSet::Bundle(bundle) => {
                self.search(self.store.bundles(), &[*bundle].into(), Duration::ZERO, hint).await
            }
            BlobSet::Checkpoint(checkpoint) => {
                let lineage = self.store.lineage(&checkpoint.lineage)?;
                let files = self.files_of(&lineage, checkpoint.manifest).await?;
                if let Some(pin) = &checkpoint.pin {
                    lineage.pin(files.iter().copied(), pin.clone())?;
                }
                self.search(&lineage.blobs, &files, Duration::ZERO, hint).await
            }
        }
    }

    /// Returns once this node has sound copies of the blobs. They, and those that they were copied
    /// from, stay for at least `lease`. `Refused` means that every node answered, and none has one.
    pub async fn fetch_missing(
        &self,
        folder: &Arc<BlobFolder>,
        blobs: &BTreeSet<BlobId>,
        lease: Duration,
    ) -> Result<(), StoreError> {
        self.search(folder, blobs, lease, None).await
    }

    /// The path of a sound copy of a bundle. A lack of room is an [`io::Error`] of that kind.
    pub async fn fetch_bundle(&self, bundle: BlobId) -> anyhow::Result<PathBuf> {
        let start = Instant::now();
        let bundles = self.store.bundles();
        match self.ensure_local(&BlobSet::Bundle(bundle), None).await {
            Ok(()) => Ok(bundles.path(bundle)),
            Err(error) if bundles.lacked_room_within(start.elapsed()) => {
                Err(io::Error::new(io::ErrorKind::StorageFull, error.to_string()).into())
            }
            Err(error) => Err(anyhow::Error::msg(error)),
        }
    }

    /// Reads a manifest, which is fetched if this node has no sound copy.
    pub async fn fetch_manifest(&self, lineage: &str, id: BlobId) -> Result<Manifest, StoreError> {
        let lineage = self.store.lineage(lineage)?;
        lineage.blobs.reverify(id);
        self.fetch_missing(&lineage.blobs, &[id].into(), SEARCH_TIMEOUT).await?;
        self.store.host().unblock(move || lineage.manifest(id)).await.map_err(unavailable)?
    }

    /// Lists the files of a checkpoint, whose manifest is fetched if need be.
    pub async fn files_of(
        &self,
        lineage: &Arc<LineageStore>,
        manifest: BlobId,
    ) -> Result<Files, StoreError> {
        self.fetch_missing(&lineage.blobs, &[manifest].into(), Duration::ZERO).await?;
        lineage.read_files(manifest).await
    }

    /// Lists the files of a checkpoint, reading its manifest from another node into memory if need be.
    pub(super) async fn peek_files(
        &self,
        lineage: &Arc<LineageStore>,
        manifest: BlobId,
    ) -> Result<Files, StoreError> {
        if let Ok(files) = lineage.read_files(manifest).await {
            return Ok(files);
        }
        let members = self.replica.members();
        let mut ranking = self.homes().ranking(manifest);
        ranking.retain(|node| *node != self.replica.node());
        let mut reads = FuturesUnordered::new();
        for (place, node) in (0_u32..).zip(ranking) {
            let Some(member) = members.iter().find(|member| member.id == node) else { continue };
            reads.push(async move {
                sleep(SEARCH_WIDENS_AFTER * place.min(COPIES as u32)).await;
                let read = self.read_manifest(member, &lineage.blobs.namespace, manifest);
                timeout(SEARCH_TIMEOUT, read).await.ok().flatten()
            });
        }
        while let Some(read) = reads.next().await {
            let Some(bytes) = read else { continue };
            let lineage = lineage.clone();
            let remember = move || {
                lineage.remember(manifest, &Manifest::decode(&bytes).map_err(StoreError::Refused)?)
            };
            return self.store.host().unblock(remember).await.map_err(unavailable)?;
        }
        Err(unavailable(format!("no node has sent a sound copy of manifest {manifest}")))
    }

    async fn read_manifest(
        &self,
        from: &Member,
        namespace: &Namespace,
        id: BlobId,
    ) -> Option<Vec<u8>> {
        let mut chunks = self.peers.download(from, namespace, id).await.ok()?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.next().await
            && bytes.len() <= MAX_MANIFEST_BYTES
        {
            bytes.extend_from_slice(&chunk.ok()?);
        }
        Some(bytes).filter(|bytes| hash_of_bytes(bytes) == id)
    }

    /// Returns those of the blobs that another node has said that it holds, and will for `lease`.
    pub(super) async fn lease_on(
        &self,
        member: &Member,
        folder: &BlobFolder,
        blobs: &[BlobId],
        lease: Duration,
    ) -> BTreeSet<BlobId> {
        let mut held = BTreeSet::new();
        for blobs in blobs.chunks(BLOBS_PER_QUERY) {
            let namespace = folder.namespace.clone();
            let query = HeldQuery { namespace, blobs: blobs.into(), lease, reverify: false };
            let answer = within(LEASE_TIMEOUT, self.peers.list_held(member, query)).await;
            held.extend(answer.into_iter().flatten());
        }
        held
    }

    /// Whether each of the blobs is on some other node that answers.
    pub(super) async fn are_elsewhere(&self, folder: &BlobFolder, blobs: &[BlobId]) -> bool {
        let mut others = self.replica.members();
        others.retain(|member| member.id != self.replica.node());
        let mut answers = FuturesUnordered::new();
        for member in &others {
            answers.push(self.lease_on(member, folder, blobs, Duration::ZERO));
        }
        let mut unheld = BTreeSet::from_iter(blobs.iter().copied());
        while !unheld.is_empty()
            && let Some(held) = answers.next().await
        {
            unheld = &unheld - &held;
        }
        unheld.is_empty()
    }

    /// Whether every node says that it lacks a blob. Unlike a search, this needs no room on disk.
    pub(super) async fn is_lost(&self, folder: &BlobFolder, blob: BlobId) -> bool {
        let namespace = folder.namespace.clone();
        let query =
            HeldQuery { namespace, blobs: vec![blob], lease: Duration::ZERO, reverify: false };
        let mut others = self.replica.members();
        others.retain(|member| member.id != self.replica.node());
        let mut answers = Vec::new();
        for member in &others {
            answers.push(within(LEASE_TIMEOUT, self.peers.list_held(member, query.clone())));
        }
        let answers = join_all(answers).await;
        answers.into_iter().all(|answer| answer.is_ok_and(|held| held.is_empty()))
            && self.store.list_held(query).await.is_ok_and(|held| held.is_empty())
    }

    /// Does some work, while every other node keeps the copies that it has of some files.
    pub async fn while_leased<T>(
        &self,
        folder: &BlobFolder,
        files: &BTreeSet<BlobId>,
        work: impl Future<Output = T>,
    ) -> T {
        let files = Vec::from_iter(files.iter().copied());
        let renew = async {
            loop {
                let mut others = self.replica.members();
                others.retain(|member| member.id != self.replica.node());
                let leases = others.iter().map(|it| self.lease_on(it, folder, &files, LEASE));
                join_all(Vec::from_iter(leases)).await;
                sleep(LEASE / 4).await;
            }
        };
        tokio::select! {
            biased;
            never = renew => never,
            done = work => done,
        }
    }

    /// Asks all other nodes at once for what this one lacks, so that a frozen node delays nobody.
    pub(super) async fn search(
        &self,
        folder: &Arc<BlobFolder>,
        blobs: &BTreeSet<BlobId>,
        lease: Duration,
        hint: Option<NodeId>,
    ) -> Result<(), StoreError> {
        let start = Instant::now();
        let namespace = folder.namespace.clone();
        let query =
            HeldQuery { namespace, blobs: Vec::from_iter(blobs.clone()), lease, reverify: false };
        let missing = Mutex::new(blobs - &self.store.list_held(query).await?);
        if missing.lock().is_empty() {
            return Ok(());
        }
        folder.check_room(0).map_err(cannot_store)?;
        let state = self.replica.state();
        let members = self.replica.members();
        let likely = likely_holders(&state, &members, &folder.namespace, &missing.lock());
        let mut pulls = FuturesUnordered::new();
        for member in members.into_iter().filter(|it| it.id != self.replica.node()) {
            let is_likely = hint == Some(member.id) || likely.contains(&member.id);
            let patience =
                if is_up(&state, member.id) { SEARCH_TIMEOUT } else { LOST_NODE_TIMEOUT };
            let missing = &missing;
            pulls.push(async move {
                if !is_likely {
                    sleep(SEARCH_WIDENS_AFTER).await;
                }
                let pulled = self.pull(&member, folder, missing, lease, patience).await;
                pulled.map_err(|error| format!("{}: {error:#}", member.address))
            });
        }
        let mut problems = Vec::new();
        while let Some(pulled) = pulls.next().await {
            let is_full = pulled.is_err() && folder.lacked_room_within(start.elapsed());
            problems.extend(pulled.err());
            if missing.lock().is_empty() || is_full {
                break;
            }
        }
        let first_missing = missing.lock().first().copied();
        first_missing.map_or(Ok(()), |blob| Err(not_fetched(&folder.namespace, blob, problems)))
    }

    /// Copies from one node those of the missing blobs that it has.
    async fn pull(
        &self,
        from: &Member,
        folder: &Arc<BlobFolder>,
        missing: &Mutex<BTreeSet<BlobId>>,
        lease: Duration,
        patience: Duration,
    ) -> anyhow::Result<()> {
        let list_held = |blobs, reverify| {
            let query = HeldQuery { namespace: folder.namespace.clone(), blobs, lease, reverify };
            within(patience, self.peers.list_held(from, query))
        };
        let wanted = Vec::from_iter(missing.lock().clone());
        let mut held = Vec::new();
        for blobs in wanted.chunks(BLOBS_PER_QUERY) {
            held.extend(list_held(blobs.into(), false).await?);
        }
        // Each holder is asked in an order of its own, and so gets a share of the blobs instead of
        // queueing for the first.
        held.sort_by_key(|blob| blob.0[0] ^ from.id.0 as u8);
        for blob in held {
            let _turn = folder.turn_to_fetch(blob).await;
            if !missing.lock().contains(&blob) {
                continue;
            }
            if !folder.is_verified(blob) {
                let download = self.peers.download(from, &folder.namespace, blob);
                let copy = folder.receive(within(SEARCH_TIMEOUT, download).await?).await?;
                if copy.hash != blob {
                    // Reverifying makes the holder drop a damaged copy, and fetch a sound one.
                    let is_sound_there = !list_held(vec![blob], true).await?.is_empty();
                    anyhow::ensure!(!is_sound_there, "its copy was damaged on the way");
                    continue;
                }
                self.store.keep(folder, copy).await?;
            }
            missing.lock().remove(&blob);
        }
        Ok(())
    }

    /// Returns once a majority of the voters have a bundle on disk, or as many nodes each file of a
    /// checkpoint.
    pub async fn ensure_on_majority(self: &Arc<Self>, set: &BlobSet) -> Result<(), StoreError> {
        if let BlobSet::Checkpoint(checkpoint) = set
            && is_spread(&self.replica.state())
        {
            let needed = majority(&self.replica.members());
            return self.spread_whole(checkpoint, &self.homes(), needed).await;
        }
        for _ in 0..MAX_ROUNDS {
            let start = Instant::now();
            let asked = self.holders();
            self.ensure_on(set, &asked, |member| member.is_voter, majority(&asked)).await?;
            if start.elapsed() < ANSWERS_HOLD_FOR && self.holders() == asked {
                return Ok(());
            }
        }
        Err(unavailable("the voters are changing, or slow to answer"))
    }

    /// Returns once each file of a checkpoint is on `needed` of the nodes in `homes`.
    async fn spread_whole(
        self: &Arc<Self>,
        checkpoint: &CheckpointRef,
        homes: &Homes,
        needed: usize,
    ) -> Result<(), StoreError> {
        let lineage = &self.store.lineage(&checkpoint.lineage)?;
        let files = match self.peek_files(lineage, checkpoint.manifest).await {
            Ok(files) => files,
            // Only a search can tell whether the manifest is lost for good.
            Err(_) => self.files_of(lineage, checkpoint.manifest).await?,
        };
        let retention = checkpoint.pin.clone().map_or(Retention::Lease(LEASE), Retention::Pin);
        let spread = Spread {
            lineage,
            files: &files,
            retention,
            check: Check::Content,
            patience: WHOLE_CHECKPOINT_PATIENCE,
        };
        self.while_leased(&lineage.blobs, &files, self.spread_over(&spread, homes, needed)).await
    }

    /// Has each of `members` store a set, and returns once `needed` of those that count have.
    async fn ensure_on(
        self: &Arc<Self>,
        set: &BlobSet,
        members: &[Member],
        counts: fn(&Member) -> bool,
        needed: usize,
    ) -> Result<(), StoreError> {
        let ask = |member: &Member| self.clone().ask_to_store(member.clone(), set.clone());
        let mut pending: FuturesUnordered<_> = members.iter().map(ask).collect();
        let mut unanswered = members.iter().filter(|member| counts(member)).count();
        let mut stored = 0;
        let mut problems = Vec::new();
        let mut refusal = None;
        while stored < needed {
            if stored + unanswered < needed {
                let problems = problems.join("; ");
                let cause = format!("{needed} nodes must store {set}, and too few can: {problems}");
                return Err(refusal.unwrap_or(unavailable(cause)));
            }
            if let BlobSet::Bundle(bundle) = set {
                self.store.bundles().touch(*bundle);
            }
            match timeout(REPAIR_INTERVAL, pending.next()).await {
                Ok(Some((member, outcome))) if counts(&member) => {
                    unanswered -= 1;
                    match outcome {
                        Ok(()) => stored += 1,
                        Err(StoreError::Unavailable(why)) => {
                            problems.push(format!("{}: {why}", member.address));
                        }
                        Err(error) => refusal = Some(error),
                    }
                }
                Ok(_) => {}
                // Without a quorum, silent voters are not worth waiting for.
                Err(_) => drop(self.replica.current_state().await?),
            }
        }
        let wait = match set {
            BlobSet::Bundle(_) => REPLICATE_TIMEOUT,
            BlobSet::Checkpoint(_) => STRAGGLER_WAIT,
        };
        self.store.host().spawn(Box::pin(async move { _ = timeout(wait, pending.count()).await }));
        Ok(())
    }

    async fn ask_to_store(
        self: Arc<Self>,
        member: Member,
        set: BlobSet,
    ) -> (Member, Result<(), StoreError>) {
        let outcome = if member.id == self.replica.node() {
            self.ensure_local(&set, None).await
        } else {
            let answer = timeout(REPLICATE_TIMEOUT, self.peers.replicate(&member, &set)).await;
            answer.unwrap_or_else(|_| Err(unavailable(NO_ANSWER)))
        };
        (member, outcome)
    }

    /// Returns once the cluster could do without the copies on a node that is to leave.
    pub async fn evacuate(self: &Arc<Self>, leaving: NodeId) -> Result<(), StoreError> {
        let named =
            |state: &ClusterState| [BlobSet::bundles(state), BlobSet::checkpoints(state)].concat();
        let state = self.replica.current_state().await?;
        let mut others = self.replica.members();
        let Some(source) = others.iter().find(|it| it.id == leaving).cloned() else {
            return Ok(());
        };
        let majority = majority(&others);
        others.retain(|member| member.id != leaving && is_up(&state, member.id));
        // Learners stand in only where the other voters are too few.
        others.sort_by_key(|member| !member.is_voter);
        others.truncate(others.iter().filter(|member| member.is_voter).count().max(majority));

        let mut sets = Vec::from_iter(named(&state).into_iter().map(|set| (set, 1)));
        while let Some((set, tries)) = sets.pop() {
            let needed = majority.min(others.len());
            let stored = match &set {
                BlobSet::Checkpoint(checkpoint) if is_spread(&state) => {
                    self.spread_whole(checkpoint, &self.homes().without(leaving), needed).await
                }
                _ => self.ensure_on(&set, &others, |_| true, needed).await,
            };
            let now = self.replica.state();
            // A refusal means that no node has the set, and nothing is gained by keeping a node that
            // is lost. A checkpoint that has superseded the set may still list most of its files.
            if let BlobSet::Checkpoint(old) = &set
                && stored.is_err()
                && is_up(&now, leaving)
                && !named(&now).contains(&set)
            {
                if tries == MAX_ROUNDS {
                    return Err(unavailable(format!("{set} changes faster than it is copied")));
                }
                let mut successors = now.referenced_checkpoints();
                successors.retain(|it| it.lineage == old.lineage);
                let successors =
                    successors.iter().map(|it| BlobSet::committed(it.lineage, it.manifest));
                sets.extend(successors.map(|set| (set, tries + 1)));
            } else if let Err(StoreError::Unavailable(why)) = stored
                && is_up(&now, leaving)
                && named(&now).contains(&set)
                && self.may_hold(&source, &set).await
            {
                let address = source.address;
                return Err(unavailable(format!(
                    "{address} may hold {set} that others lack: {why}"
                )));
            }
        }
        Ok(())
    }

    /// Whether a member may hold some of a set. A peer's failure to store a bundle does not say
    /// whether the bundle is lost, so the member itself is asked.
    async fn may_hold(&self, member: &Member, set: &BlobSet) -> bool {
        let BlobSet::Bundle(bundle) = *set else { return true };
        let query = HeldQuery::of_bundle(bundle, false);
        let held = within(SEARCH_TIMEOUT, self.peers.list_held(member, query)).await;
        !held.is_ok_and(|held| held.is_empty())
    }

    /// The members that keep every bundle. In a small cluster the learners do too, since
    /// any of them may be needed for a recovery, or as the next voter.
    fn holders(&self) -> Vec<Member> {
        let mut members = self.replica.members();
        let is_small = members.len() < 3;
        members.retain(|member| member.is_voter || is_small);
        members
    }

    /// Whether this node keeps every bundle. One that knows of no members yet assumes so.
    fn is_holder(&self) -> bool {
        let members = self.replica.members();
        members.len() < 3 || members.iter().any(|it| it.id == self.replica.node() && it.is_voter)
    }

    /// Tries once to fetch the bundles that this node should hold, and returns the failures.
    pub async fn fetch_own_bundles(&self) -> Vec<String> {
        let mut failures = Vec::new();
        let state = self.replica.state();
        for set in if self.is_holder() { BlobSet::bundles(&state) } else { Vec::new() } {
            if let Err(error) = self.ensure_local(&set, None).await {
                failures.push(format!("cannot copy {set}: {error}"));
            }
        }
        failures
    }

    /// Tries once to fetch the checkpoint files of which this node is a home.
    pub async fn fetch_own_checkpoint_files(&self) {
        let state = self.replica.state();
        let names = BTreeSet::from_iter(state.referenced_checkpoints().iter().map(|it| it.lineage));
        for name in names {
            let Ok(lineage) = self.store.lineage(name) else { continue };
            // Fetching the lineages before this one may have outlasted many of its checkpoints.
            let now = self.replica.state();
            let mut named = now.referenced_checkpoints();
            named.retain(|it| it.lineage == name);
            for reference in named {
                let Ok(files) = self.peek_files(&lineage, reference.manifest).await else {
                    continue;
                };
                let homes = self.homes();
                let mut missing = BTreeSet::clone(&files);
                missing.retain(|file| {
                    homes.is_home(*file, self.replica.node()) && !lineage.blobs.path(*file).exists()
                });
                // Upkeep meets the same failures, and logs them.
                let _ = self.fetch_missing(&lineage.blobs, &missing, Duration::ZERO).await;
            }
        }
    }

    pub(super) async fn repair_bundles(&self) {
        let mut warning = ThrottledWarning::default();
        loop {
            match &self.fetch_own_bundles().await[..] {
                [] => _ = warning.clear(),
                failures => warning.warn(failures.join("; ")),
            }
            sleep(REPAIR_INTERVAL).await;
        }
    }
}

const NO_ANSWER: &str = "it did not answer in time";

pub(super) async fn within<T>(
    time: Duration,
    call: BoxFuture<'_, anyhow::Result<T>>,
) -> anyhow::Result<T> {
    timeout(time, call).await.map_err(|_| anyhow::anyhow!(NO_ANSWER))?
}

pub(super) fn is_up(state: &ClusterState, id: NodeId) -> bool {
    state.node(id).is_some_and(|node| node.is_up())
}

/// The nodes to ask first: for bundles the voters, and for checkpoint files their homes and the
/// nodes whose workers write them.
fn likely_holders(
    state: &ClusterState,
    members: &[Member],
    namespace: &Namespace,
    blobs: &BTreeSet<BlobId>,
) -> BTreeSet<NodeId> {
    let Namespace::Lineage(lineage) = namespace else {
        return members.iter().filter(|member| member.is_voter).map(|member| member.id).collect();
    };
    let owners = state.topologies().filter(|topology| topology.checkpoints.lineage == *lineage);
    let writers = owners.flat_map(|owner| owner.placed()).map(|(_, slot, _)| slot.node);
    let homes = Homes::new(members, state);
    writers.chain(blobs.iter().flat_map(|it| homes.ranking(*it).into_iter().take(COPIES))).collect()
}

/// `problems` are those of the nodes that did not answer, or could not send the blob.
fn not_fetched(namespace: &Namespace, blob: BlobId, mut problems: Vec<String>) -> StoreError {
    problems.sort();
    let problems = problems.join("; ");
    match namespace {
        Namespace::Bundles if problems.is_empty() => StoreError::Refused(format!(
            "no node has bundle {blob}; restore a backup, or submit the topology again"
        )),
        Namespace::Lineage(_) if problems.is_empty() => StoreError::Refused(format!(
            "no node has a sound copy of checkpoint file {blob}; restore a backup, or kill the \
             topology and submit it afresh"
        )),
        Namespace::Bundles => unavailable(format!("cannot fetch bundle {blob} ({problems})")),
        Namespace::Lineage(_) => {
            unavailable(format!("cannot fetch checkpoint file {blob} ({problems})"))
        }
    }
}
