//! Three nodes' storage on one thread and a paused clock, with no sockets and no Raft.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use storm_scheduler::simulation::{Simulation, spec};
use storm_scheduler::{Action, Asker, Definition, Progress, Stage};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::{Checkpoint, Commit, MANIFEST_VERSION, Manifest, Piece};
use storm_topology::checkpoint::{FileId, Reply, Request};
use storm_topology::dead_letter::{DeadLetters, LetterFile};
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
    tasks: Mutex<JoinSet<()>>,
}

impl Host for TestHost {
    fn sync(&self, path: &Path) -> io::Result<()> {
        if let Ok(entries) = fs::read_dir(path) {
            self.synced.lock().insert(path.into(), entries.flatten().map(|it| it.path()).collect());
        }
        Ok(())
    }

    fn check_room(&self, _: &Path, _: u64) -> io::Result<()> {
        Ok(())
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
        let voter = |id: NodeId| Member { id, address: id.to_string(), is_voter: true };
        self.state().nodes().map(|node| voter(node.id)).collect()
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
    /// Starts three voters, and the topology `t` with one worker.
    fn start() -> (Arc<Self>, [NodeId; 3]) {
        let mut cluster = Simulation::default();
        let ids = [(); 3].map(|()| cluster.join(1, &[]));
        cluster
            .submit(&TopologySpec { guarantee: Guarantee::ExactlyOnce, ..spec("t", 1, &[1]) })
            .unwrap();
        cluster.run(Duration::from_secs(1));
        let world = Arc::new(Self {
            folder: tempfile::tempdir().unwrap(),
            cluster: Mutex::new(cluster),
            host: Arc::default(),
            nodes: Mutex::default(),
            silent: Mutex::default(),
        });
        for id in ids {
            let [bundles, checkpoints] = ["blobs", "checkpoints"].map(|name| {
                let folder = world.folder.path().join(format!("{id}/{name}"));
                fs::create_dir_all(&folder).map(|()| folder).unwrap()
            });
            let store = BlobStore::open(bundles, checkpoints, world.host.clone()).unwrap();
            let view = Arc::new(View(id, Arc::downgrade(&world)));
            let replicator = Arc::new(BlobReplicator::new(Arc::new(store), view.clone(), view));
            world.host.spawn(Box::pin(maintain(replicator.clone())));
            world.nodes.lock().insert(id, replicator);
        }
        (world, ids)
    }

    fn node(&self, id: NodeId) -> Arc<BlobReplicator> {
        self.nodes.lock()[&id].clone()
    }

    fn topology(&self) -> storm_scheduler::Topology {
        self.cluster.lock().state.topology("t").unwrap().clone()
    }

    /// Makes a request as the topology's worker.
    async fn ask(&self, node: NodeId, request: Request) -> Result<Reply, StoreError> {
        let topology = self.topology();
        let (_, _, epoch) = topology.placed().next().unwrap();
        let asker = Asker { topology: topology.id, generation: topology.generation, epoch };
        let caller = Caller { asker, scratch_dir: self.folder.path().into() };
        CheckpointStore::new(self.node(node)).serve(&caller, request).await
    }

    async fn keep(&self, node: NodeId, content: &[u8]) -> FileId {
        let path = self.folder.path().join("staged");
        fs::write(&path, content).unwrap();
        match self.ask(node, Request::Keep { path }).await {
            Ok(Reply::Kept { file }) => file,
            other => panic!("{other:?}"),
        }
    }

    /// Commits a checkpoint whose state is in one file.
    async fn commit(&self, node: NodeId, number: u64, file: &FileId) -> Result<Reply, StoreError> {
        let piece = Piece {
            component: "c0".into(),
            state: "s".into(),
            groups: (0, 0),
            file: file.clone(),
            written: number,
            segment: None,
        };
        let manifest = Manifest {
            version: MANIFEST_VERSION,
            number,
            shape: Default::default(),
            pieces: vec![piece],
            dead_letters: Default::default(),
        };
        self.commit_manifest(node, manifest).await
    }

    async fn commit_manifest(&self, node: NodeId, manifest: Manifest) -> Result<Reply, StoreError> {
        let number = manifest.number;
        let checkpoint = Checkpoint { number, manifest: self.keep(node, &manifest.encode()).await };
        let attempt = self.topology().checkpoints.attempt;
        let commit = Commit {
            attempt,
            checkpoint,
            state_bytes: 0,
            written_bytes: 0,
            took_ms: 0,
            handover: None,
        };
        self.ask(node, Request::Commit(commit)).await
    }

    /// Counts the copies of a file that exist, and would survive a power cut.
    fn copies(&self, file: &str) -> usize {
        let synced = self.host.synced.lock();
        synced.values().flatten().filter(|path| path.ends_with(file) && path.exists()).count()
    }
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
    let (world, [a, ..]) = World::start();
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
    assert_eq!(copies, [[3, 1, 3], [0, 0, 3]]);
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
    let (world, [a, ..]) = World::start();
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
