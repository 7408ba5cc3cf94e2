//! Some nodes' storage on one thread and a paused clock, with no sockets and no Raft.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use storm_scheduler::simulation::{Simulation, spec};
use storm_scheduler::{Action, Asker, Definition, Deploy, Origin, Progress, Stage};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::{Checkpoint, Commit, MANIFEST_VERSION, Manifest, Piece};
use storm_topology::checkpoint::{FileId, Reply, Request};
use storm_topology::dead_letter::{DeadLetters, LetterFile};
use storm_topology::ids::AttemptId;
use storm_topology::spec::{Guarantee, TopologySpec};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::*;
use crate::node::cluster::{Member, Replica};
use crate::node::state::ChangeError;
use crate::supervisor::Caller;

/// Works inline, and remembers which names in each folder would survive a power cut.
#[derive(Default)]
struct TestHost {
    synced: Mutex<BTreeMap<PathBuf, BTreeSet<PathBuf>>>,
    syncs: Mutex<usize>,
    /// The folders of the nodes whose disks are full.
    full: Mutex<Vec<PathBuf>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Host for TestHost {
    fn sync(&self, path: &Path) -> io::Result<()> {
        *self.syncs.lock() += 1;
        if let Ok(entries) = fs::read_dir(path) {
            self.synced.lock().insert(path.into(), entries.flatten().map(|it| it.path()).collect());
        }
        Ok(())
    }

    fn check_room(&self, folder: &Path, _: u64) -> io::Result<()> {
        match self.full.lock().iter().any(|full| folder.starts_with(full)) {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tasks.lock().spawn(task);
    }
}

struct World {
    folder: tempfile::TempDir,
    cluster: Mutex<Simulation>,
    host: Arc<TestHost>,
    nodes: Mutex<BTreeMap<NodeId, Arc<BlobReplicator>>>,
    /// The nodes that answer no call.
    silent: Mutex<BTreeSet<NodeId>>,
    /// The files that nodes have asked each other to store.
    named_files: Mutex<BTreeSet<BlobId>>,
    proposals: Mutex<usize>,
}

/// One node's view of the world.
struct View(NodeId, std::sync::Weak<World>);

impl View {
    fn world(&self) -> Arc<World> {
        self.1.upgrade().unwrap()
    }

    async fn reach(&self, to: &Member) -> Arc<BlobReplicator> {
        if self.world().silent.lock().contains(&to.id) {
            std::future::pending().await
        }
        self.world().node(to.id)
    }
}

impl Replica for View {
    fn node(&self) -> NodeId {
        self.0
    }

    fn members(&self) -> Vec<Member> {
        let member =
            |(at, id): (usize, NodeId)| Member { id, address: id.to_string(), is_voter: at < 5 };
        self.state().nodes().map(|node| node.id).enumerate().map(member).collect()
    }

    fn state(&self) -> Arc<ClusterState> {
        Arc::new(self.world().cluster.lock().state.clone())
    }

    fn current_state(&self) -> BoxFuture<'_, Result<Arc<ClusterState>, ChangeError>> {
        Box::pin(async { Ok(self.state()) })
    }

    fn propose(
        &self,
        action: Action,
    ) -> BoxFuture<'_, Result<storm_scheduler::Reply, ChangeError>> {
        *self.world().proposals.lock() += 1;
        Box::pin(async { Ok(self.world().cluster.lock().request(action)?) })
    }
}

impl BlobPeers for View {
    fn list_held<'a>(
        &'a self,
        to: &'a Member,
        query: HeldQuery,
    ) -> BoxFuture<'a, anyhow::Result<BTreeSet<BlobId>>> {
        Box::pin(async {
            self.reach(to).await.store().list_held(query).await.map_err(anyhow::Error::msg)
        })
    }

    fn replicate<'a>(
        &'a self,
        to: &'a Member,
        set: &'a BlobSet,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async { self.reach(to).await.ensure_local(set, Some(self.0)).await })
    }

    fn store<'a>(
        &'a self,
        to: &'a Member,
        requests: Vec<StoreRequest>,
    ) -> BoxFuture<'a, anyhow::Result<Vec<Result<(), CopyError>>>> {
        Box::pin(async move {
            self.world().named_files.lock().extend(requests.iter().flat_map(|it| &it.files));
            Ok(self.reach(to).await.serve_store(requests, self.0).await)
        })
    }

    fn download<'a>(
        &'a self,
        from: &'a Member,
        namespace: &'a Namespace,
        blob: BlobId,
    ) -> BoxFuture<'a, anyhow::Result<Download>> {
        Box::pin(async move {
            let folder =
                self.reach(from).await.store().find(namespace).context("no such folder")?;
            let bytes = fs::read(folder.path(blob))?;
            Ok(Box::pin(futures_util::stream::iter([Ok(bytes.into())])) as Download)
        })
    }
}

impl World {
    /// Starts some nodes, and the topology `t` with one worker on the first.
    fn start<const N: usize>() -> (Arc<Self>, [NodeId; N]) {
        let world = Arc::new(Self {
            folder: tempfile::tempdir().unwrap(),
            cluster: Mutex::default(),
            host: Arc::default(),
            nodes: Mutex::default(),
            silent: Mutex::default(),
            named_files: Mutex::default(),
            proposals: Mutex::default(),
        });
        let ids = [(); N].map(|()| world.join());
        world.submit("t");
        (world, ids)
    }

    fn join(self: &Arc<Self>) -> NodeId {
        let id = self.cluster.lock().join(20, &[]);
        self.boot(id);
        id
    }

    /// Restarts every node, which then knows only what is on its disk.
    fn restart(self: &Arc<Self>) {
        self.host.tasks.lock().abort_all();
        let nodes = std::mem::take(&mut *self.nodes.lock());
        nodes.into_keys().for_each(|id| self.boot(id));
    }

    fn boot(self: &Arc<Self>, id: NodeId) {
        let view = Arc::new(View(id, Arc::downgrade(self)));
        let replicator = Arc::new(BlobReplicator::new(Arc::new(self.open(id)), view.clone(), view));
        self.host.spawn(Box::pin(maintain(replicator.clone())));
        self.nodes.lock().insert(id, replicator);
    }

    fn disk(&self, id: NodeId) -> PathBuf {
        self.folder.path().join(id.to_string())
    }

    fn open(&self, id: NodeId) -> BlobStore {
        let [bundles, checkpoints] = ["blobs", "checkpoints"].map(|name| {
            let folder = self.disk(id).join(name);
            fs::create_dir_all(&folder).map(|()| folder).unwrap()
        });
        BlobStore::open(bundles, checkpoints, self.host.clone()).unwrap()
    }

    fn submit(&self, name: &str) {
        let mut cluster = self.cluster.lock();
        let spec = TopologySpec { guarantee: Guarantee::ExactlyOnce, ..spec(name, 1, &[1]) };
        cluster.submit(&spec).unwrap();
        cluster.run(Duration::from_secs(1));
    }

    /// Silences a node until it counts as lost.
    fn lose(&self, id: NodeId) {
        self.silent.lock().insert(id);
        let mut cluster = self.cluster.lock();
        cluster.silent.insert(id);
        cluster.run(Duration::from_secs(10));
    }

    fn node(&self, id: NodeId) -> Arc<BlobReplicator> {
        self.nodes.lock()[&id].clone()
    }

    fn topology(&self) -> storm_scheduler::Topology {
        self.cluster.lock().state.topology("t").unwrap().clone()
    }

    fn caller(&self, name: &str) -> Caller {
        let topology = self.cluster.lock().state.topology(name).unwrap().clone();
        let (_, _, epoch) = topology.placed().next().unwrap();
        let asker = Asker { topology: topology.id, generation: topology.generation, epoch };
        Caller { asker, scratch_dir: self.folder.path().into() }
    }

    /// Makes a request as the topology's worker.
    async fn ask(&self, node: NodeId, request: Request) -> Result<Reply, StoreError> {
        CheckpointStore::new(self.node(node)).serve(&self.caller("t"), request).await
    }

    fn stage(&self, content: &[u8]) -> PathBuf {
        let path = self.folder.path().join(hash_of_bytes(content).to_string());
        fs::write(&path, content).map(|()| path).unwrap()
    }

    async fn keep(&self, node: NodeId, content: &[u8]) -> FileId {
        let path = self.stage(content);
        match self.ask(node, Request::Keep { path }).await {
            Ok(Reply::Kept { file }) => file,
            other => panic!("{other:?}"),
        }
    }

    /// Commits a checkpoint whose state is in one file.
    async fn commit(&self, node: NodeId, number: u64, file: &FileId) -> Result<Reply, StoreError> {
        self.commit_manifest(node, manifest_of(number, std::slice::from_ref(file))).await
    }

    /// Commits the first checkpoint, with thirty files.
    async fn commit_many(&self, node: NodeId) -> Vec<FileId> {
        let mut files = Vec::new();
        for number in 0..30 {
            files.push(self.keep(node, &[number]).await);
        }
        self.commit_manifest(node, manifest_of(1, &files)).await.unwrap();
        files
    }

    async fn commit_manifest(&self, node: NodeId, manifest: Manifest) -> Result<Reply, StoreError> {
        let number = manifest.number;
        let checkpoint = Checkpoint { number, manifest: self.keep(node, &manifest.encode()).await };
        let attempt = self.topology().checkpoints.attempt;
        self.ask(node, commit_of(attempt, checkpoint)).await
    }

    fn path(&self, node: NodeId, file: &str) -> PathBuf {
        self.disk(node).join("checkpoints").join(self.topology().checkpoints.lineage).join(file)
    }

    /// Those of the nodes that have a file of `t`.
    fn holders(&self, nodes: &[NodeId], file: &str) -> BTreeSet<NodeId> {
        nodes.iter().copied().filter(|node| self.path(*node, file).exists()).collect()
    }

    /// Counts the copies of a bundle or a checkpoint file.
    fn copies(&self, file: &str) -> usize {
        let nodes = Vec::from_iter(self.nodes.lock().keys().copied());
        let synced = self.host.synced.lock();
        let bundles = nodes.iter().map(|node| self.disk(*node).join("blobs").join(file));
        let is_synced = |path: &PathBuf| synced.values().any(|names| names.contains(path));
        bundles.filter(|it| it.exists() && is_synced(it)).count() + self.holders(&nodes, file).len()
    }
}

fn manifest_of(number: u64, files: &[FileId]) -> Manifest {
    let piece = |file: &FileId| Piece {
        component: "c0".into(),
        state: "s".into(),
        groups: (0, 0),
        file: file.clone(),
        written: number,
        segment: None,
    };
    Manifest {
        version: MANIFEST_VERSION,
        number,
        shape: Default::default(),
        pieces: files.iter().map(piece).collect(),
        dead_letters: Default::default(),
    }
}

fn commit_of(attempt: AttemptId, checkpoint: Checkpoint) -> Request {
    Request::Commit(Commit {
        attempt,
        checkpoint,
        state_bytes: 1 << 30,
        written_bytes: 0,
        took_ms: 0,
        handover: None,
    })
}

const A_WHILE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_commit_needs_its_files_on_a_majority_and_the_rest_are_repaired() {
    let (world, [a, b, c]) = World::start();
    let file = world.keep(a, b"one").await;
    *world.silent.lock() = [b, c].into();
    assert!(matches!(world.commit(a, 1, &file).await, Err(StoreError::Unavailable(_))));
    assert_eq!(world.topology().checkpoints.latest, None);

    *world.silent.lock() = [c].into();
    assert_eq!(world.commit(a, 1, &file).await, Ok(Reply::Committed));
    assert_eq!(world.copies(&file), 2);
    sleep(A_WHILE).await;
    assert_eq!(world.copies(&file), 3);
}

#[tokio::test(start_paused = true)]
async fn a_file_stays_while_it_is_pinned_or_listed_and_no_longer() {
    let (world, [a, _, _]) = World::start();
    let first = world.keep(a, b"first").await;
    sleep(A_WHILE).await;
    world.commit(a, 1, &first).await.unwrap();
    let abandoned = world.keep(a, b"abandoned").await;
    let second = world.keep(a, b"second").await;
    let mut copies = Vec::new();
    for number in 2..=3 {
        world.commit(a, number, &second).await.unwrap();
        sleep(A_WHILE).await;
        copies.push([&first, &abandoned, &second].map(|file| world.copies(file)));
    }
    assert_eq!(copies, [[0, 1, 3], [0, 0, 3]]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_gets_a_sound_copy_or_is_told_that_there_is_none() {
    let (world, [a, b, c]) = World::start();
    let file = world.keep(a, b"state").await;
    world.commit(a, 1, &file).await.unwrap();
    sleep(A_WHILE).await;
    let lineage = world.topology().checkpoints.lineage;
    let path =
        |id| world.node(id).store().lineage(&lineage).unwrap().blobs.path(file.parse().unwrap());
    let damage = |ids: &[NodeId]| ids.iter().for_each(|&id| fs::write(path(id), "junk").unwrap());

    damage(&[a, b]);
    let unchecked = world.ask(a, Request::Fetch { file: file.clone(), unchecked: true }).await;
    assert_eq!(unchecked, Ok(Reply::Fetched { path: path(a) }));
    assert_eq!(fs::read(path(a)).unwrap(), b"junk");
    let fetch = || world.ask(a, Request::Fetch { file: file.clone(), unchecked: false });
    assert_eq!(fetch().await, Ok(Reply::Fetched { path: path(a) }));
    assert_eq!(fs::read(path(a)).unwrap(), b"state");
    damage(&[a, b, c]);
    assert!(matches!(fetch().await, Err(StoreError::Refused(_))));
}

#[tokio::test(start_paused = true)]
async fn a_bundle_reaches_a_majority_and_a_holder_is_told_of_its_damaged_copy() {
    let (world, [a, b, c]) = World::start();
    let bundles = |id| world.node(id).store().bundles().clone();
    let chunks = futures_util::stream::iter([Ok("bundle".into())]);
    let upload = bundles(a).receive(chunks).await.unwrap();
    let bundle = upload.hash;
    bundles(a).keep(upload).unwrap();
    *world.silent.lock() = [c].into();
    world.node(a).ensure_on_majority(&BlobSet::Bundle(bundle)).await.unwrap();
    assert_eq!(world.copies(&bundle.to_string()), 2);

    fs::write(bundles(a).path(bundle), "junk").unwrap();
    world.node(c).fetch_bundle(bundle).await.unwrap();
    assert_eq!([a, b, c].map(|id| bundles(id).path(bundle).exists()), [false, true, true]);
    // The state never came to name it.
    sleep(A_WHILE).await;
    assert_eq!(world.copies(&bundle.to_string()), 0);
}

#[tokio::test(start_paused = true)]
async fn new_dead_letters_are_not_committed_while_a_failed_update_could_undo_that() {
    let (world, [a, _, _]) = World::start();
    let commit = async |number, letters: &[&[u8]]| {
        let mut dead_letters = DeadLetters::default();
        for letter in letters {
            let file = world.keep(a, letter).await;
            dead_letters.files.push(LetterFile { file, letters: 1, bytes: 3 });
        }
        let shape = Default::default();
        let manifest =
            Manifest { version: MANIFEST_VERSION, number, shape, pieces: Vec::new(), dead_letters };
        world.commit_manifest(a, manifest).await
    };
    let report_ready = |key| {
        let mut cluster = world.cluster.lock();
        cluster.progress.insert(key, Progress::Ready);
        cluster.run(Duration::from_secs(40));
    };
    commit(1, &[b"old"]).await.unwrap();
    // The new version keeps nothing, and so never rolls back.
    let update = Action::Update {
        topology: "t".into(),
        after: None,
        definition: Definition::new(&spec("t", 1, &[1]), BlobId([8; 32])),
        start_secs: 600,
        needs_handover: false,
    };
    let update = world.cluster.lock().request(update).unwrap().update_id().unwrap();
    report_ready(update.into());
    assert_eq!(world.topology().stage(), Some(&Stage::OnTrial));
    assert_eq!(commit(2, &[b"old"]).await, Ok(Reply::Committed));
    assert!(matches!(commit(3, &[b"old", b"new"]).await, Err(StoreError::Unavailable(_))));

    report_ready(world.topology().workers[0].epoch.into());
    assert_eq!(commit(3, &[b"old", b"new"]).await, Ok(Reply::Committed));
}

#[tokio::test(start_paused = true)]
async fn files_follow_their_homes_as_nodes_join_fail_and_leave_and_the_writer_keeps_its_own() {
    let (world, first) = World::start::<3>();
    let writer = first[0];
    let files = world.commit_many(writer).await;
    let mut nodes = [&first[..], &[(); 4].map(|()| world.join())].concat();
    let assert_at_home = |nodes: &[NodeId]| {
        for file in &files {
            let ranking = world.node(writer).homes().ranking(file.parse().unwrap());
            let expected = ranking.into_iter().take(COPIES).chain([writer]).collect();
            assert_eq!(world.holders(nodes, file), expected);
        }
    };
    sleep(A_WHILE).await;
    assert_at_home(&nodes);

    world.lose(nodes.pop().unwrap());
    sleep(A_WHILE).await;
    assert_at_home(&nodes);

    let leaving = nodes.pop().unwrap();
    world.node(nodes[1]).evacuate(leaving).await.unwrap();
    assert!(files.iter().all(|file| world.holders(&nodes, file).len() >= COPIES));
}

#[tokio::test(start_paused = true)]
async fn stand_ins_take_the_copies_of_silent_and_full_homes_and_give_them_back() {
    let (world, nodes) = World::start::<6>();
    let [writer, silent, full, stand_in, ..] = nodes;
    world.silent.lock().insert(silent);
    world.host.full.lock().push(world.disk(full));
    let files = world.commit_many(writer).await;
    assert!(files.iter().all(|file| world.copies(file) >= COPIES));

    world.silent.lock().clear();
    world.lose(stand_in);
    sleep(A_WHILE).await;
    let up = [writer, silent, full, nodes[4], nodes[5]];
    assert!(files.iter().all(|file| world.holders(&up, file).len() >= COPIES));

    world.host.full.lock().clear();
    sleep(A_WHILE).await;
    for file in &files {
        let homes = world.node(writer).homes();
        let is_home = |node: &NodeId| homes.is_home(file.parse().unwrap(), *node);
        let expected = up.into_iter().filter(is_home).chain([writer]).collect();
        assert_eq!(world.holders(&up, file), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_full_disks_hold_up_names_them_and_succeeds_once_there_is_room() {
    let (world, [a, b, c]) = World::start();
    *world.host.full.lock() = vec![world.disk(b), world.disk(c)];
    let file = world.keep(a, b"state").await;
    let failure = world.commit(a, 1, &file).await.unwrap_err();
    assert!(matches!(&failure, StoreError::Unavailable(why) if why.contains("the disk is full")));
    let lineage = world.node(a).store().lineage(&world.topology().id).unwrap();
    assert_eq!(lineage.full_nodes(), [b.to_string(), c.to_string()]);
    world.host.full.lock().pop();
    assert_eq!(world.commit(a, 1, &file).await, Ok(Reply::Committed));
}

#[tokio::test(start_paused = true)]
async fn a_commit_copies_only_its_new_files_and_a_large_one_is_linked_and_goes_at_once() {
    let (world, [a, _, _]) = World::start();
    let mut files = world.commit_many(a).await;
    sleep(A_WHILE).await;
    world.named_files.lock().clear();
    let content = vec![7; 1 << 20];
    let large = world.keep(a, &content).await;
    let inode = |path: PathBuf| fs::metadata(path).unwrap().ino();
    assert_eq!(inode(world.path(a, &large)), inode(world.folder.path().join(&large)));
    files.push(large.clone());
    world.commit_manifest(a, manifest_of(2, &files)).await.unwrap();
    let manifest = world.topology().checkpoints.latest.unwrap().manifest;
    assert_eq!(*world.named_files.lock(), [large.parse().unwrap(), manifest].into());

    sleep(A_WHILE).await;
    assert_eq!(world.copies(&large), 3);
    world.commit_manifest(a, manifest_of(3, &files[..30])).await.unwrap();
    sleep(Duration::from_millis(600)).await;
    assert_eq!(world.copies(&large), 0);
}

#[tokio::test(start_paused = true)]
async fn many_topologies_share_syncs_and_raft_entries() {
    let (world, [a, _, _]) = World::start();
    let names = Vec::from_iter((0..40).map(|number| format!("job{number}")));
    names.iter().for_each(|name| world.submit(name));
    let store = CheckpointStore::new(world.node(a));
    let commit = async |name: &String, number| {
        let caller = world.caller(name);
        let manifest = manifest_of(number, &[]).encode();
        store.serve(&caller, Request::Keep { path: world.stage(&manifest) }).await.unwrap();
        let attempt = world.cluster.lock().state.topology(name).unwrap().checkpoints.attempt;
        let checkpoint = Checkpoint { number, manifest: hash_of_bytes(&manifest).to_string() };
        assert_eq!(
            store.serve(&caller, commit_of(attempt, checkpoint)).await,
            Ok(Reply::Committed)
        );
    };
    // The first round makes the folders.
    for number in 1..=2 {
        *world.host.syncs.lock() = 0;
        *world.proposals.lock() = 0;
        join_all(names.iter().map(|name| commit(name, number))).await;
    }
    let costs = [*world.host.syncs.lock(), *world.proposals.lock()];
    assert!(costs[0] <= 9 && costs[1] <= 3, "{costs:?}");
    let state = world.cluster.lock().state.clone();
    let latest = |name: &String| state.topology(name).unwrap().checkpoints.latest.unwrap().number;
    assert!(names.iter().all(|name| latest(name) == 2));
}

#[tokio::test(start_paused = true)]
async fn the_journal_restores_a_small_file_until_that_is_synced_itself() {
    let (world, [a]) = World::start();
    let file = world.keep(a, b"state").await;
    let path = world.path(a, &file);
    fs::write(&path, "").unwrap();
    world.open(a);
    assert_eq!(fs::read(&path).unwrap(), b"state");

    world.commit(a, 1, &file).await.unwrap();
    sleep(A_WHILE).await;
    assert!(world.host.synced.lock()[path.parent().unwrap()].contains(&path));
    assert_eq!(fs::read_dir(world.disk(a).join("checkpoints")).unwrap().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_damaged_at_rest_is_found_and_mended() {
    let (world, [a, b, _]) = World::start();
    let file = world.keep(a, b"state").await;
    world.commit(a, 1, &file).await.unwrap();
    sleep(A_WHILE).await;
    fs::write(world.path(b, &file), "junk").unwrap();
    tokio::time::advance(60 * A_WHILE).await;
    sleep(A_WHILE).await;
    assert_eq!(fs::read(world.path(b, &file)).unwrap(), b"state");
}

#[tokio::test(start_paused = true)]
async fn a_lost_manifest_of_a_past_version_does_not_stop_the_clean_up() {
    let (world, nodes @ [a, _, _]) = World::start();
    let old = world.keep(a, b"old").await;
    world.commit(a, 1, &old).await.unwrap();
    let past = world.topology().checkpoints.latest.unwrap().manifest;
    {
        let spec = TopologySpec { guarantee: Guarantee::ExactlyOnce, ..spec("t", 1, &[1]) };
        let deploy = Action::Deploy(Deploy {
            topology: "t".into(),
            after: None,
            definition: Definition::new(&spec, BlobId([8; 32])),
            start_secs: 600,
            needs_handover: false,
            origin: Some(Origin::Update),
        });
        let mut cluster = world.cluster.lock();
        let update = cluster.request(deploy).unwrap().update_id().unwrap();
        cluster.progress.insert(update.into(), Progress::Ready);
        cluster.run(Duration::from_secs(40));
    }
    let new = world.keep(a, b"new").await;
    world.commit(a, 2, &new).await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!(world.copies(&old), 3);

    nodes.iter().for_each(|node| fs::remove_file(world.path(*node, &past.to_string())).unwrap());
    world.restart();
    let superseded = world.topology().checkpoints.latest.unwrap().manifest;
    for number in 3..=5 {
        world.commit(a, number, &new).await.unwrap();
    }
    sleep(A_WHILE).await;
    let lineage = world.node(a).store().lineage(&world.topology().id).unwrap();
    assert_eq!(lineage.known_files(superseded), None);
    let copies = || [&old, &superseded.to_string(), &new].map(|file| world.copies(file));
    assert_eq!(copies(), [3, 3, 3]);
    tokio::time::advance(upkeep::LOST_MANIFEST_WAIT).await;
    sleep(A_WHILE).await;
    assert_eq!(copies(), [0, 0, 3]);

    let mut restored = world.cluster.lock().state.clone();
    assert_eq!(restored.referenced_checkpoints().len(), 2);
    restored.clear_past_checkpoints(|_, _| true);
    let named = Vec::from_iter(restored.referenced_checkpoints().iter().map(|it| it.manifest));
    assert_eq!(named, [world.topology().checkpoints.latest.unwrap().manifest]);
}

#[tokio::test(start_paused = true)]
async fn unlisted_files_stay_while_the_latest_checkpoint_is_not_whole_in_the_cluster() {
    let (world, nodes) = World::start::<5>();
    let files = world.commit_many(nodes[0]).await;
    sleep(A_WHILE).await;
    for node in world.holders(&nodes, &files[0]) {
        fs::remove_file(world.path(node, &files[0])).unwrap();
    }
    let later = hash_of_bytes(b"later").to_string();
    fs::write(world.path(nodes[1], &later), "later").unwrap();
    world.restart();
    sleep(A_WHILE).await;
    assert_eq!(world.copies(&later), 1);

    fs::write(world.path(nodes[0], &files[0]), [0]).unwrap();
    sleep(A_WHILE).await;
    assert_eq!(world.copies(&later), 0);
}

#[tokio::test(start_paused = true)]
async fn a_commit_checks_its_old_files_after_the_voters_grow_and_after_a_restart() {
    let (world, [a]) = World::start();
    let file = world.keep(a, b"state").await;
    world.commit(a, 1, &file).await.unwrap();
    sleep(A_WHILE).await;
    let nodes = [a, world.join(), world.join()];
    // With upkeep stopped, only a commit makes copies.
    world.host.tasks.lock().abort_all();
    world.commit(a, 2, &file).await.unwrap();
    assert!(world.copies(&file) >= 2);

    sleep(A_WHILE).await;
    for node in nodes {
        world.node(node).store().rotate_journal().await.unwrap();
        world.node(node).store().rotate_journal().await.unwrap();
    }
    world.restart();
    world.host.tasks.lock().abort_all();
    let id: BlobId = file.parse().unwrap();
    for (number, is_checked) in [(3, true), (4, false)] {
        world.named_files.lock().clear();
        world.commit(a, number, &file).await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!(world.named_files.lock().contains(&id), is_checked);
    }
    // No node has read the file to say that it has it.
    let lineage = |node| world.node(node).store().lineage(&world.topology().id).unwrap();
    assert_eq!(nodes.map(|node| lineage(node).blobs.is_verified(id)), [false; 3]);
}
