//! Puts copies of checkpoint files on enough nodes that Raft would stop before they were all lost.
//!
//! A node is sent small files with the request, in one call with those of other topologies. It
//! pulls large ones, and those that the sender lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use storm_scheduler::{BlobId, ClusterState};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;
use tokio::time::{Instant, timeout, timeout_at};

use super::batcher::{Batcher, MAX_BATCH};
use super::copy_plan::CopyPlan;
use super::replicator::{ANSWERS_HOLD_FOR, MAX_ROUNDS, REPLICATE_TIMEOUT, SEARCH_TIMEOUT};
use super::replicator::{STRAGGLER_WAIT, is_up, within};
use super::{BlobFolder, BlobReplicator, CommitPin, Homes, LineageStore, unavailable};
use crate::node::cluster::{Member, majority};

/// The most that one request carries of files' contents.
const MAX_SENT_BYTES: usize = 256 << 10;
/// How many files one request names, and how many of them it may carry.
const MAX_NAMED_FILES: usize = 100_000;
const MAX_SENT_FILES: usize = 64;
/// The largest body of a call of [`BlobPeers::store`](super::BlobPeers::store).
pub const MAX_STORE_CALL_BYTES: usize = 32 << 20;
const _: () = assert!(MAX_BATCH * (MAX_SENT_BYTES + 4096) < MAX_STORE_CALL_BYTES);
const _: () = assert!(MAX_NAMED_FILES * 32 + 2 * MAX_SENT_BYTES < MAX_STORE_CALL_BYTES);
/// How often a wait for copies looks whether the nodes that it waits for are lost.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
const CALL_PAUSE_PER_LINEAGE: Duration = Duration::from_millis(2);

pub(super) type Outbox = Batcher<StoreRequest, Result<(), CopyError>>;

/// Whether every node knows [`StoreRequest`] and batched commits. Until then, voters hold it all.
pub fn is_spread(state: &ClusterState) -> bool {
    state.format() >= 2
}

/// Asks a node to hold some files on its disk. Nodes send this to each other in postcard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoreRequest {
    pub lineage: String,
    pub retention: Retention,
    pub check: Check,
    pub files: Vec<BlobId>,
    /// The contents of some of the files.
    pub contents: Vec<Vec<u8>>,
}

/// How long a node keeps files that no checkpoint lists, or that have their homes elsewhere.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Retention {
    Pin(CommitPin),
    Lease(Duration),
}

/// What makes a copy count that a node has already.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// It has the right hash. A node that has restarted reads it through to know.
    Content,
    /// It exists. This is for committed files, whose damage the scrub finds.
    Presence,
}

/// Why a node has not stored some files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum CopyError {
    DiskFull,
    /// No other node could either, as when none has a file.
    Refused(String),
    Failed(String),
}

/// Files that need copies.
pub(super) struct Spread<'a> {
    pub lineage: &'a Arc<LineageStore>,
    pub files: &'a BTreeSet<BlobId>,
    pub retention: Retention,
    pub check: Check,
    /// How long a node that is up may take before a stand-in is asked too.
    pub patience: Duration,
}

impl BlobReplicator {
    pub(super) fn homes(&self) -> Homes {
        Homes::new(&self.replica().members(), &self.replica().state())
    }

    /// Returns once each file is on as many nodes as make a majority of the voters, with that number.
    pub(super) async fn spread(self: &Arc<Self>, spread: &Spread<'_>) -> Result<usize, StoreError> {
        for _ in 0..MAX_ROUNDS {
            let start = Instant::now();
            let needed = majority(&self.replica().members());
            self.spread_over(spread, &self.homes(), needed).await?;
            if start.elapsed() < ANSWERS_HOLD_FOR && majority(&self.replica().members()) <= needed {
                return Ok(needed);
            }
        }
        Err(unavailable("the voters are changing, or nodes are slow to answer"))
    }

    /// Returns once each file is on `needed` of the nodes in `homes`.
    pub(super) async fn spread_over(
        self: &Arc<Self>,
        spread: &Spread<'_>,
        homes: &Homes,
        needed: usize,
    ) -> Result<(), StoreError> {
        let Spread { lineage, files, retention, check, patience } = spread;
        lineage.retain(files.iter().copied(), retention)?;
        let folder = lineage.blobs.clone();
        let wanted = BTreeSet::clone(files);
        let check = *check;
        let read = move || LocalCopies::read(&folder, wanted, check);
        let local = self.store().host().unblock(read).await.map_err(unavailable)?;
        let mut plan = CopyPlan::new(needed);
        for file in files.iter().copied() {
            let holder = local.held.contains(&file).then(|| self.replica().node());
            plan.add(file, &homes.ranking(file), holder);
        }

        let members = self.replica().members();
        let mut pending = FuturesUnordered::new();
        let mut failures = BTreeMap::new();
        let mut overdue_at = Instant::now() + *patience;
        loop {
            for (node, files) in plan.take_asks() {
                let member = members.iter().find(|member| member.id == node);
                for files in files.chunks(MAX_NAMED_FILES) {
                    let contents = files.iter().filter_map(|file| local.contents.get(file));
                    let request = StoreRequest {
                        lineage: lineage.name.clone(),
                        retention: retention.clone(),
                        check,
                        files: files.to_vec(),
                        contents: contents.cloned().collect(),
                    };
                    pending.push(self.clone().ask_for_copies(node, member.cloned(), request));
                }
            }
            if plan.is_done() {
                break;
            }
            match timeout_at(overdue_at.min(Instant::now() + LIVENESS_INTERVAL), pending.next())
                .await
            {
                Ok(Some((node, files, outcome))) => {
                    plan.on_answer(node, &files, outcome.is_ok());
                    failures.extend(outcome.err().map(|error| (node, error)));
                }
                Ok(None) => return Err(too_few(lineage, needed, &members, failures)),
                Err(_) => {
                    // Without a quorum, silent nodes are not worth waiting for.
                    let state = self.replica().current_state().await?;
                    let is_overdue = Instant::now() >= overdue_at;
                    plan.give_up_on(|node| is_overdue || !is_up(&state, node));
                    if is_overdue {
                        overdue_at = Instant::now() + *patience;
                    }
                }
            }
        }
        if !pending.is_empty() {
            let wait = STRAGGLER_WAIT.max(*patience);
            let stragglers = async move { _ = timeout(wait, pending.count()).await };
            self.store().host().spawn(Box::pin(stragglers));
        }
        Ok(())
    }

    async fn ask_for_copies(
        self: Arc<Self>,
        node: NodeId,
        member: Option<Member>,
        request: StoreRequest,
    ) -> (NodeId, Vec<BlobId>, Result<(), CopyError>) {
        let files = request.files.clone();
        let outcome = match member {
            _ if node == self.replica().node() => Some(self.store_files(request, node).await),
            None => None,
            // A pull may take long, and must not hold up other topologies.
            Some(member) if request.contents.len() < files.len() => {
                self.call_store(member, vec![request], REPLICATE_TIMEOUT).await.pop()
            }
            Some(member) => {
                let outbox = self.outbox(node);
                let lineage = request.lineage.clone();
                let this = self.clone();
                let call =
                    move |batch| this.clone().call_store(member.clone(), batch, SEARCH_TIMEOUT);
                outbox.submit(self.store().host(), &lineage, request, call).await
            }
        };
        (node, files, outcome.unwrap_or_else(|| Err(CopyError::Failed("it gave no answer".into()))))
    }

    fn outbox(&self, node: NodeId) -> Arc<Outbox> {
        let mut outboxes = self.outboxes.lock();
        if !outboxes.contains_key(&node) {
            let state = self.replica().state();
            outboxes.retain(|node, _| state.node(*node).is_some());
        }
        outboxes.entry(node).or_insert_with(|| Batcher::new(CALL_PAUSE_PER_LINEAGE)).clone()
    }

    async fn call_store(
        self: Arc<Self>,
        to: Member,
        requests: Vec<StoreRequest>,
        limit: Duration,
    ) -> Vec<Result<(), CopyError>> {
        let count = requests.len();
        let answers = within(limit, self.peers().store(&to, requests)).await;
        answers.unwrap_or_else(|error| vec![Err(CopyError::Failed(format!("{error:#}"))); count])
    }

    /// Answers another node's [`BlobPeers::store`](super::BlobPeers::store).
    pub async fn serve_store(
        &self,
        requests: Vec<StoreRequest>,
        from: NodeId,
    ) -> Vec<Result<(), CopyError>> {
        let serve = |request| self.store_files(request, from);
        join_all(requests.into_iter().take(MAX_BATCH).map(serve)).await
    }

    async fn store_files(&self, request: StoreRequest, from: NodeId) -> Result<(), CopyError> {
        let start = Instant::now();
        let failed = |error| match error {
            StoreError::Refused(why) => CopyError::Refused(why),
            StoreError::Unavailable(why) => CopyError::Failed(why),
        };
        let lineage = self.store().lineage(&request.lineage).map_err(failed)?;
        let mut files = BTreeSet::from_iter(request.files);
        lineage.retain(files.iter().copied(), &request.retention).map_err(failed)?;
        if request.check == Check::Presence {
            let folder = lineage.blobs.clone();
            let absent = move || &files - &folder.present_of(files.clone());
            files =
                self.store().host().unblock(absent).await.map_err(unavailable).map_err(failed)?;
        }
        // The search finds whatever this has stored, and pulls the rest.
        let _ = self.store().keep_small(&lineage, request.contents).await;
        match self.search(&lineage.blobs, &files, Duration::ZERO, Some(from)).await {
            Err(_) if lineage.blobs.lacked_room_within(start.elapsed()) => Err(CopyError::DiskFull),
            found => found.map_err(failed),
        }
    }
}

/// What this node has of some files.
struct LocalCopies {
    held: BTreeSet<BlobId>,
    /// The contents of as many small ones as a request may carry.
    contents: BTreeMap<BlobId, Vec<u8>>,
}

impl LocalCopies {
    /// Blocks. A file that cannot be read here may still be found elsewhere.
    fn read(folder: &BlobFolder, mut files: BTreeSet<BlobId>, check: Check) -> Self {
        if check == Check::Presence {
            return Self { held: folder.present_of(files), contents: BTreeMap::new() };
        }
        files.retain(|file| folder.holds(*file).unwrap_or(false));
        let mut contents = BTreeMap::new();
        let mut room = MAX_SENT_BYTES;
        for file in files.iter().filter(|file| folder.is_small(**file)).take(MAX_SENT_FILES) {
            if let Some(content) = fs::read(folder.path(*file)).ok().filter(|it| it.len() <= room) {
                room -= content.len();
                contents.insert(*file, content);
            }
        }
        Self { held: files, contents }
    }
}

fn too_few(
    lineage: &LineageStore,
    needed: usize,
    members: &[Member],
    mut failures: BTreeMap<NodeId, CopyError>,
) -> StoreError {
    let mut problems = Vec::new();
    let mut full = Vec::new();
    for Member { id, address, .. } in members {
        match failures.remove(id) {
            Some(CopyError::Refused(why)) => return StoreError::Refused(why),
            Some(CopyError::Failed(why)) => problems.push(format!("{address}: {why}")),
            Some(CopyError::DiskFull) => {
                problems.push(format!("{address}: the disk is full"));
                full.push(address.clone());
            }
            None => {}
        }
    }
    lineage.note_full_nodes(full);
    unavailable(format!(
        "{needed} nodes must store a checkpoint of `{}`, and too few can: {}",
        lineage.name,
        problems.join("; ")
    ))
}
