//! Brings this node's disk in line with the replicated state.
//!
//! It deletes the bundles and checkpoint files that nothing needs, fetches the checkpoint files of
//! which it is a home, and gives up those that their homes have. A stale state may not name what has
//! been committed since, so a node that cannot catch up does none of this.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use storm_scheduler::{BlobId, ClusterState, Reference, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;
use storm_topology::state::Mode;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use super::replicator::ANSWERS_HOLD_FOR;
use super::spread::{Check, Spread};
use super::{BlobReplicator, BlobStore, COPIES, Homes, LineageStore, Retention};
use super::{is_spread, unavailable};
use crate::node::throttled_warning::ThrottledWarning;

/// How long a bundle that the state does not name is kept. It outlasts the commit of its submit.
const BUNDLE_GRACE: Duration = Duration::from_secs(30);
const BUNDLE_INTERVAL: Duration = Duration::from_secs(5);
/// A large state is swept in the first turn after each commit, and every lineage once a second.
const TURN: Duration = Duration::from_millis(250);
const TURNS_PER_ROUND: u64 = 4;
const LARGE_STATE_BYTES: u64 = 1 << 20;
/// For how many lineages a round reads manifests from other nodes. The others wait their turn.
const PEEKS_PER_ROUND: usize = 16;
/// A past version's manifest that no node has is given up after this long. After `recover`, it may
/// be on a node that has yet to join.
pub(super) const LOST_MANIFEST_WAIT: Duration = Duration::from_secs(600);
/// How many lineages are repaired at once, and how long each rests after a repair.
const REPAIRS_AT_ONCE: usize = 4;
const REPAIR_PAUSE: Duration = Duration::from_secs(1);
const STAND_IN_PATIENCE: Duration = Duration::from_secs(60);
/// A segment of the journal is open for this long, and retired as much later.
const JOURNAL_INTERVAL: Duration = Duration::from_secs(10);
const SCRUB_INTERVAL: Duration = Duration::from_secs(5);
/// A file at rest is read again this long after it was last found sound, at no more than this rate.
const SCRUB_AFTER: Duration = Duration::from_secs(3600);
const SCRUB_BYTES_PER_SEC: f64 = 8e6;

pub async fn collect_bundles(replicator: &BlobReplicator) {
    loop {
        sleep(BUNDLE_INTERVAL).await;
        let as_of = Instant::now();
        let Ok(state) = replicator.replica().current_state().await else { continue };
        let bundles = replicator.store().bundles().clone();
        let sweep = move || {
            let present = bundles.list()?.collect();
            bundles.sweep(&present, state.referenced_blobs(), as_of, |_| BUNDLE_GRACE);
            io::Result::Ok(())
        };
        if let Err(error) = replicator.store().host().unblock(sweep).await.flatten() {
            tracing::warn!("cannot clean up bundles: {error}");
        }
    }
}

pub async fn retire_journal(store: &BlobStore) {
    let mut warning = ThrottledWarning::default();
    loop {
        sleep(JOURNAL_INTERVAL).await;
        match store.rotate_journal().await {
            Ok(()) => _ = warning.clear(),
            Err(error) => warning.warn(format_args!("cannot sync checkpoint files: {error}")),
        }
    }
}

/// Reads through the checkpoint files at rest. A damaged one is deleted, and so gets repaired.
pub async fn scrub(store: &BlobStore) {
    loop {
        sleep(SCRUB_INTERVAL).await;
        let lineages = store.lineages();
        let list_due = move || {
            let mut due = Vec::new();
            for folder in lineages.iter().map(|lineage| &lineage.blobs) {
                let files = BTreeSet::from_iter(folder.list().into_iter().flatten());
                let files =
                    files.into_iter().filter(|it| !folder.verified_within(*it, SCRUB_AFTER));
                due.extend(files.map(|file| (folder.clone(), file)));
            }
            due
        };
        for (folder, file) in store.host().unblock(list_due).await.unwrap_or_default() {
            let check = move || {
                folder.reverify(file);
                let size = folder.size(file);
                // An error says nothing about the copy, which is due again.
                let _ = folder.holds(file);
                size
            };
            let size = store.host().unblock(check).await.unwrap_or(0);
            sleep(Duration::from_secs_f64(size as f64 / SCRUB_BYTES_PER_SEC)).await;
        }
    }
}

pub async fn tend_checkpoints(replicator: &Arc<BlobReplicator>) {
    let mut upkeep = Upkeep {
        replicator: replicator.clone(),
        repairs: Arc::new(Semaphore::new(REPAIRS_AT_ONCE)),
        lineages: BTreeMap::new(),
    };
    for turn in 1_u64.. {
        sleep(TURN).await;
        upkeep.take_turn(turn % TURNS_PER_ROUND == 0).await;
    }
}

struct Upkeep {
    replicator: Arc<BlobReplicator>,
    repairs: Arc<Semaphore>,
    lineages: BTreeMap<String, Tended>,
}

/// What upkeep remembers of a lineage from turn to turn.
#[derive(Default)]
struct Tended {
    /// Its topology's count of commits at the last sweep.
    commits: u64,
    last_peek: Option<Instant>,
    /// Each is locked by the task that does that for the lineage.
    peeking: Arc<Mutex<ThrottledWarning>>,
    repairing: Arc<Mutex<ThrottledWarning>>,
    findings: Arc<Findings>,
}

/// What this node has learnt of the cluster's copies of a lineage since it started.
#[derive(Default)]
struct Findings {
    /// Whether it has found each file of the latest checkpoint on some node. Until then, the files
    /// that nothing lists may be those of a later checkpoint, of which `recover` had not heard.
    was_whole: AtomicBool,
    /// The manifests that no node has, and when each was found to be lost.
    lost: parking_lot::Mutex<BTreeMap<BlobId, Instant>>,
}

/// The cluster as one turn sees it. `state` shows every change that was made before `as_of`.
struct View {
    state: Arc<ClusterState>,
    as_of: Instant,
    homes: Homes,
    node: NodeId,
}

/// One turn's work on one lineage.
struct Review {
    view: Arc<View>,
    lineage: Arc<LineageStore>,
    /// The manifests of the checkpoints to keep.
    manifests: Vec<BlobId>,
    repairing: Arc<Mutex<ThrottledWarning>>,
    findings: Arc<Findings>,
}

/// How this node's files of a lineage differ from its share.
struct Imbalance {
    missing: BTreeSet<BlobId>,
    surplus: Vec<BlobId>,
    /// Whether nothing was deleted, since other nodes have to be asked first.
    needs_peek: bool,
}

impl Upkeep {
    async fn take_turn(&mut self, is_round: bool) {
        let replicator = self.replicator.clone();
        let Some(view) = self.look(is_round).await else { return };
        let mut named = BTreeMap::<&str, Vec<BlobId>>::new();
        for reference in view.state.referenced_checkpoints() {
            named.entry(reference.lineage).or_default().push(reference.manifest);
        }
        let mut due = self.busy_lineages(&view.state);
        if is_round {
            due.extend(named.keys().map(|name| name.to_string()));
            due.extend(replicator.store().lineages().iter().map(|it| it.name.clone()));
            self.lineages.retain(|name, _| due.contains(name));
        }
        let mut reviews = Vec::new();
        for name in &due {
            let Ok(lineage) = replicator.store().lineage(name) else { continue };
            let manifests = named.get(name.as_str()).cloned().unwrap_or_default();
            let tended = self.lineages.entry(name.clone()).or_default();
            let repairing = tended.repairing.clone();
            let findings = tended.findings.clone();
            reviews.push(Review { view: view.clone(), lineage, manifests, repairing, findings });
        }
        for Topology { checkpoints, .. } in view.state.topologies() {
            let tended = self.lineages.get_mut(&checkpoints.lineage);
            tended.into_iter().for_each(|tended| tended.commits = checkpoints.commits);
        }

        let sweep_all = move || Vec::from_iter(reviews.into_iter().map(|it| (it.sweep(), it)));
        let mut unread = Vec::new();
        for (imbalance, review) in
            replicator.store().host().unblock(sweep_all).await.unwrap_or_default()
        {
            let needs_peek = imbalance.needs_peek;
            review.start_repair(&replicator, &self.repairs, imbalance);
            unread.extend(needs_peek.then_some(review));
        }
        if is_round {
            unread.sort_by_key(|review| self.lineages[&review.lineage.name].last_peek);
            unread.into_iter().take(PEEKS_PER_ROUND).for_each(|review| self.start_peek(review));
            replicator.store().prune(&named.into_keys().collect());
        }
    }

    /// Catches up with the cluster, if the turn has anything to do.
    async fn look(&self, is_round: bool) -> Option<Arc<View>> {
        let replica = self.replicator.replica();
        let known = replica.state();
        let has_work = match is_round {
            true => {
                !self.replicator.store().lineages().is_empty()
                    || !known.referenced_checkpoints().is_empty()
            }
            false => !self.busy_lineages(&known).is_empty(),
        };
        if !has_work {
            return None;
        }
        let as_of = Instant::now();
        let state = replica.current_state().await.ok()?;
        let homes = Homes::new(&replica.members(), &state);
        Some(Arc::new(View { state, as_of, homes, node: replica.node() }))
    }

    /// The lineages of large states that have had a commit since their last sweep.
    fn busy_lineages(&self, state: &ClusterState) -> BTreeSet<String> {
        let busy = state.topologies().map(|topology| &topology.checkpoints).filter(|it| {
            it.latest.is_some_and(|latest| latest.state_bytes >= LARGE_STATE_BYTES)
                && self.lineages.get(&it.lineage).is_some_and(|tended| tended.commits != it.commits)
        });
        busy.map(|checkpoints| checkpoints.lineage.clone()).collect()
    }

    /// Reviews a lineage in the background, having read its manifests from other nodes. They are
    /// not stored, so this also works on a disk that old files have filled.
    fn start_peek(&mut self, review: Review) {
        let tended = self.lineages.entry(review.lineage.name.clone()).or_default();
        tended.last_peek = Some(Instant::now());
        let Ok(mut warning) = tended.peeking.clone().try_lock_owned() else { return };
        let replicator = self.replicator.clone();
        let repairs = self.repairs.clone();
        let peek = async move {
            match review.peek(&replicator).await {
                Some(error) => {
                    warning
                        .warn(format_args!("cannot clean up `{}`: {error}", review.lineage.name));
                }
                None => _ = warning.clear(),
            }
            let sweep = move || (review.sweep(), review);
            if let Ok((imbalance, review)) = replicator.store().host().unblock(sweep).await {
                review.start_repair(&replicator, &repairs, imbalance);
            }
        };
        self.replicator.store().host().spawn(Box::pin(peek));
    }
}

impl Review {
    /// Whether only a rollback to a past version would start from a checkpoint.
    fn is_past(&self, manifest: BlobId) -> bool {
        !self.view.state.starts_from(&Reference { name: "", lineage: &self.lineage.name, manifest })
    }

    /// The manifest from which the lineage's topology would start. The state names it first.
    fn latest(&self) -> Option<BlobId> {
        self.manifests.first().copied().filter(|manifest| !self.is_past(*manifest))
    }

    fn is_given_up(&self, manifest: BlobId) -> bool {
        let lost_at = self.findings.lost.lock().get(&manifest).copied();
        lost_at.is_some_and(|at| at.elapsed() >= LOST_MANIFEST_WAIT) && self.is_past(manifest)
    }

    /// Asks other nodes what a sweep has to know, and returns what still stands in its way.
    async fn peek(&self, replicator: &BlobReplicator) -> Option<StoreError> {
        let Self { lineage, findings, .. } = self;
        let mut failure = None;
        findings.lost.lock().retain(|manifest, _| self.manifests.contains(manifest));
        for manifest in self.manifests.clone() {
            let Err(error) = replicator.peek_files(lineage, manifest).await else { continue };
            failure = Some(error);
            if self.is_past(manifest) && replicator.is_lost(&lineage.blobs, manifest).await {
                findings.lost.lock().entry(manifest).or_insert_with(Instant::now);
            }
        }
        if !findings.was_whole.load(Ordering::Relaxed)
            && let Some(files) = self.latest().and_then(|latest| lineage.known_files(latest))
        {
            let folder = lineage.blobs.clone();
            let absent = move || &*files - &folder.present_of(BTreeSet::clone(&files));
            let absent = Vec::from_iter(replicator.store().host().unblock(absent).await.ok()?);
            if !replicator.are_elsewhere(&lineage.blobs, &absent).await {
                return Some(unavailable("no node that answers has some files of its checkpoint"));
            }
            findings.was_whole.store(true, Ordering::Relaxed);
        }
        failure
    }

    /// Whether the latest checkpoint has been whole in the cluster, as it is if it is all `present`.
    fn was_whole(&self, present: &BTreeSet<BlobId>) -> bool {
        let was_whole = &self.findings.was_whole;
        let is_here = |latest| self.lineage.files(latest).is_ok_and(|it| it.is_subset(present));
        if !was_whole.load(Ordering::Relaxed) && self.latest().is_none_or(is_here) {
            was_whole.store(true, Ordering::Relaxed);
        }
        was_whole.load(Ordering::Relaxed)
    }

    /// Deletes the files that nothing needs. It deletes none while any may belong to a checkpoint:
    /// without all the manifests, or until the latest checkpoint has been found whole. Blocks.
    fn sweep(&self) -> Imbalance {
        let View { state, as_of, homes, node } = &*self.view;
        let lineage = &self.lineage;
        let mut listed = BTreeSet::<BlobId>::new();
        let mut lacks_manifest = false;
        for manifest in self.manifests.iter().copied() {
            match lineage.files(manifest) {
                Ok(files) => listed.extend(files.iter()),
                Err(_) => lacks_manifest |= !self.is_given_up(manifest),
            }
        }
        let present = BTreeSet::from_iter(lineage.blobs.list().into_iter().flatten());
        let missing = listed.difference(&present).copied();
        let missing = BTreeSet::from_iter(missing.filter(|file| homes.is_home(*file, *node)));
        let owner = state.topologies().find(|it| it.checkpoints.lineage == lineage.name);
        lineage.note_workers(owner, *node, listed.intersection(&present));
        let mut surplus = Vec::new();
        if is_spread(state) && homes.node_count() > COPIES {
            surplus.extend(listed.intersection(&present).copied().filter(|file| {
                lineage.is_spare(*file) && homes.ahead_of(*file, *node).len() >= COPIES
            }));
        }

        // `recover` falls back on the checkpoint before one that this node lacks. And where there is
        // no rollback, a worker may restore while the others commit on.
        let needs_previous =
            |owner: &&Topology| !missing.is_empty() || owner.definition.mode == Mode::Positions;
        let previous = owner.filter(needs_previous).and_then(|owner| owner.checkpoints.previous);
        if let Some(files) = previous.and_then(|previous| lineage.files(previous.manifest).ok()) {
            listed.extend(files.iter());
        }
        let needs_peek = !self.was_whole(&present) || lacks_manifest;
        if needs_peek {
            lineage.prune(owner, *as_of, listed);
        } else {
            lineage.sweep(owner, *as_of, &present, listed);
        }
        Imbalance { missing, surplus, needs_peek }
    }

    fn start_repair(
        &self,
        replicator: &Arc<BlobReplicator>,
        repairs: &Arc<Semaphore>,
        Imbalance { missing, surplus, .. }: Imbalance,
    ) {
        let Ok(mut warning) = self.repairing.clone().try_lock_owned() else { return };
        if missing.is_empty() && surplus.is_empty() {
            warning.clear();
            return;
        }
        let lineage = self.lineage.clone();
        let this = replicator.clone();
        let repairs = repairs.clone();
        let repair = async move {
            let turn = repairs.acquire().await;
            shed(&this, &lineage, surplus).await;
            match fetch_or_delegate(&this, &lineage, &missing).await {
                Ok(()) => _ = warning.clear(),
                Err(error) => warning
                    .warn(format_args!("cannot copy a checkpoint of `{}`: {error}", lineage.name)),
            }
            drop(turn);
            sleep(REPAIR_PAUSE).await;
            drop(warning);
        };
        replicator.store().host().spawn(Box::pin(repair));
    }
}

/// Fetches files of which this node is a home. If it has no room, stand-ins take its place.
async fn fetch_or_delegate(
    replicator: &Arc<BlobReplicator>,
    lineage: &Arc<LineageStore>,
    files: &BTreeSet<BlobId>,
) -> Result<(), StoreError> {
    let start = Instant::now();
    let fetched = replicator.fetch_missing(&lineage.blobs, files, Duration::ZERO).await;
    let others = replicator.homes().without(replicator.replica().node());
    if lineage.blobs.lacked_room_within(start.elapsed())
        && others.node_count() >= COPIES
        && is_spread(&replicator.replica().state())
    {
        let retention = Retention::Lease(Duration::ZERO);
        let spread = Spread {
            lineage,
            files,
            retention,
            check: Check::Content,
            patience: STAND_IN_PATIENCE,
        };
        replicator.spread_over(&spread, &others, COPIES).await?;
    }
    fetched
}

/// Deletes those of the files that enough nodes of a better rank have just said that they hold.
async fn shed(replicator: &BlobReplicator, lineage: &Arc<LineageStore>, files: Vec<BlobId>) {
    let start = Instant::now();
    let homes = replicator.homes();
    let mut questions = BTreeMap::<NodeId, Vec<BlobId>>::new();
    for file in files {
        // Stand-ins are asked too, since a home may be full.
        for node in homes.ahead_of(file, replicator.replica().node()).into_iter().take(2 * COPIES) {
            questions.entry(node).or_default().push(file);
        }
    }
    let members = replicator.replica().members();
    let answers = members.iter().filter_map(|member| {
        let files = questions.get(&member.id)?;
        Some(replicator.lease_on(member, &lineage.blobs, files, ANSWERS_HOLD_FOR))
    });
    let answers = Vec::from_iter(answers);
    let mut copies = BTreeMap::<BlobId, usize>::new();
    for file in join_all(answers).await.into_iter().flatten() {
        *copies.entry(file).or_default() += 1;
    }
    copies.retain(|_, count| *count >= COPIES);
    if copies.is_empty() {
        return;
    }
    let lineage = lineage.clone();
    let discard = move || {
        let in_time = copies.into_keys().take_while(|_| start.elapsed() < ANSWERS_HOLD_FOR);
        in_time.for_each(|file| lineage.discard_if_spare(file));
    };
    // What is left is found again in a later turn.
    let _ = replicator.store().host().unblock(discard).await;
}
