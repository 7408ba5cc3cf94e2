use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::Map;
use super::damage::copy_store;
use crate::format::{
    Entry, Envelope, LogId, Membership, Payload, Request, Response, Vote, decode, encode,
};
use crate::{Error, MAX_WRITE_LAG, Machine, NodeId, Raft, Records, Settings, Store, Transport};

const CLUSTER: u64 = 77;

#[derive(Default)]
struct Wires {
    nodes: BTreeMap<NodeId, Raft>,
    cut_off: BTreeSet<NodeId>,
    round_trip: Duration,
    dialled: BTreeSet<String>,
}

struct Wire(NodeId, Arc<Mutex<Wires>>);

impl Transport for Wire {
    fn call(
        &self,
        to: NodeId,
        address: &str,
        message: Vec<u8>,
        _: Duration,
    ) -> BoxFuture<'static, Result<Vec<u8>, String>> {
        let mut wires = self.1.lock();
        wires.dialled.insert(address.into());
        if wires.cut_off.contains(&self.0) || wires.cut_off.contains(&to) {
            return Box::pin(std::future::pending());
        }
        let peer = wires.nodes.get(&to).cloned();
        let round_trip = wires.round_trip;
        Box::pin(async move {
            let answer = peer.ok_or("connection refused")?.handle(&message).await;
            tokio::time::sleep(round_trip).await;
            Ok(answer)
        })
    }
}

pub async fn start_alone(folder: &Path) -> (Raft, Map) {
    let store = Store::open(folder, 1).unwrap();
    if store.cluster_id().unwrap().is_none() {
        store.found(CLUSTER, "1", &Records::new()).unwrap();
    }
    let map = Map::default();
    let wire = Arc::new(Wire(1, Arc::default()));
    (Raft::start(store, Box::new(map.clone()), wire, Settings::default()).await.unwrap(), map)
}

struct Cluster {
    folder: TempDir,
    wires: Arc<Mutex<Wires>>,
    maps: BTreeMap<NodeId, Map>,
}

async fn until(what: &str, mut done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !done().await {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

impl Cluster {
    async fn of(size: NodeId) -> Self {
        let folder = TempDir::new().unwrap();
        let mut cluster = Self { folder, wires: Arc::default(), maps: BTreeMap::new() };
        cluster.store(1).found(CLUSTER, "1", &Records::new()).unwrap();
        cluster.start(1).await;
        for id in 2..=size {
            cluster.add(id).await;
        }
        cluster.settle(&[], if size < 3 { &[1] } else { &[1, 2, 3] }).await;
        cluster
    }

    fn store(&self, id: NodeId) -> Store {
        Store::open(&self.folder.path().join(id.to_string()), id).unwrap()
    }

    async fn start(&mut self, id: NodeId) {
        let map = Map::default();
        let wire = Arc::new(Wire(id, self.wires.clone()));
        let settings = Settings { snapshot_every: 20 };
        let raft = Raft::start(self.store(id), Box::new(map.clone()), wire, settings).await;
        self.wires.lock().nodes.insert(id, raft.unwrap());
        self.maps.insert(id, map);
    }

    async fn stop(&mut self, id: NodeId) {
        let raft = self.wires.lock().nodes.remove(&id).unwrap();
        raft.shutdown().await;
        // Its tasks let go of the store only when they next run.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    async fn add(&mut self, id: NodeId) {
        self.store(id).join(self.leader().await.cluster_id()).unwrap();
        self.start(id).await;
        until("it is admitted", async || self.leader().await.admit(id, "x").await.is_ok()).await;
        until("it has caught up", async || self.node(id).catch_up().await.is_ok()).await;
    }

    fn node(&self, id: NodeId) -> Raft {
        self.wires.lock().nodes[&id].clone()
    }

    async fn leader(&self) -> Raft {
        let mut leader = None;
        until("there is a leader", async || {
            let leads = |raft: &&Raft| raft.status().leader == Some(raft.node_id());
            leader = self.wires.lock().nodes.values().find(leads).cloned();
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    async fn settle(&self, leaving: &[NodeId], voters: &[NodeId]) {
        until("the voters are right", async || {
            let leader = self.leader().await;
            let tended = leader.reconcile_members(&leaving.iter().copied().collect()).await;
            let members = leader.status().members;
            tended.is_ok()
                && members.iter().filter(|(_, member)| member.voter).map(|(id, _)| id).eq(voters)
                && leaving.iter().all(|id| !members.contains_key(id))
        })
        .await;
    }

    async fn write(&self, id: NodeId, command: &str) -> Result<String, Error> {
        Ok(String::from_utf8(self.node(id).write(command.into()).await?).unwrap())
    }

    fn read(&self, id: NodeId, key: &str) -> Option<String> {
        let value = self.maps[&id].0.lock().get(key.as_bytes()).cloned();
        value.map(|value| String::from_utf8(value).unwrap())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_node_writes_and_reads_its_write_and_all_of_it_survives_a_restart() {
    let mut cluster = Cluster::of(4).await;
    let mut previous = String::new();
    for round in 0..40 {
        let id = round % 4 + 1;
        assert_eq!(cluster.write(id, &format!("k={round}")).await.unwrap(), previous);
        previous = round.to_string();
        assert_eq!(cluster.read(id, "k").unwrap(), previous);
    }
    assert!(cluster.node(1).metrics().purged.is_some_and(|id| id.index > 10));
    assert_eq!(cluster.node(2).write(vec![0; 70_000]).await, Err(Error::TooLarge(70_000)));
    for id in 1..=4 {
        cluster.node(id).catch_up().await.unwrap();
    }
    for id in 1..=4 {
        cluster.stop(id).await;
    }
    for id in 1..=4 {
        cluster.start(id).await;
        assert_eq!(cluster.read(id, "k").unwrap(), "39");
    }
    let leader = cluster.leader().await.node_id();
    assert_eq!(cluster.write(leader, "k=again").await.unwrap(), "39");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_behind_the_purged_log_catches_up_by_snapshot() {
    let mut cluster = Cluster::of(3).await;
    cluster.stop(3).await;
    for key in 0..60 {
        cluster.write(2, &format!("{key}={}", "x".repeat(20_000))).await.unwrap();
    }
    cluster.start(3).await;
    until("it has caught up", async || cluster.maps[&3].records().len() == 60).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_off_leader_refuses_writes_cleanly_while_the_others_carry_on() {
    let cluster = Cluster::of(3).await;
    let old = cluster.leader().await.node_id();
    let other = old % 3 + 1;
    cluster.wires.lock().cut_off.insert(old);
    assert_eq!(cluster.write(old, "lost=1").await, Err(Error::NoQuorum));
    assert_eq!(cluster.node(old).status().leader, None);
    until("a write goes through", async || cluster.write(other, "kept=1").await.is_ok()).await;
    cluster.wires.lock().cut_off.clear();
    until("it follows", async || cluster.node(old).catch_up().await.is_ok()).await;
    assert_eq!((cluster.read(old, "lost"), cluster.read(old, "kept")), (None, Some("1".into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_off_follower_does_not_raise_its_term() {
    let cluster = Cluster::of(3).await;
    let follower = cluster.node(cluster.leader().await.node_id() % 3 + 1);
    follower.catch_up().await.unwrap();
    let term = follower.status().term;
    cluster.wires.lock().cut_off.insert(follower.node_id());
    // This fails only after longer than any election timeout.
    assert_eq!(follower.write(b"k=v".into()).await, Err(Error::NoQuorum));
    assert_eq!(follower.status().term, term);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_learner_knows_when_its_leader_has_no_quorum() {
    let mut cluster = Cluster::of(4).await;
    let leader = cluster.leader().await.node_id();
    for id in (1..=3).filter(|id| *id != leader) {
        cluster.stop(id).await;
    }
    until("it knows", async || cluster.node(4).status().leader.is_none()).await;
    assert_eq!(cluster.write(4, "k=v").await, Err(Error::NoQuorum));
}

#[tokio::test(flavor = "multi_thread")]
async fn leadership_is_handed_over_and_a_leaving_leader_is_dropped() {
    let mut cluster = Cluster::of(3).await;
    let old = cluster.leader().await;
    let successor = old.hand_over().await.unwrap();
    assert_ne!(successor, old.node_id());
    cluster.add(4).await;
    let rest: Vec<_> = (1..=4).filter(|id| *id != successor).collect();
    cluster.settle(&[successor], &rest).await;
    cluster.write(4, "k=v").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recovered_node_keeps_its_writes_and_ignores_its_old_cluster() {
    let mut cluster = Cluster::of(3).await;
    cluster.write(3, "k=old").await.unwrap();
    for id in 1..=3 {
        cluster.stop(id).await;
    }
    let store = cluster.store(3);
    let mut map = Map::default();
    store.replay(&mut map).unwrap();
    store.found(CLUSTER + 1, "3", &map.records()).unwrap();
    drop(store);
    cluster.start(3).await;
    cluster.add(4).await;
    assert_eq!(cluster.write(4, "k=new").await.unwrap(), "old");

    cluster.start(1).await;
    cluster.start(2).await;
    until("the old majority writes", async || cluster.write(1, "k=rival").await.is_ok()).await;
    assert_eq!(cluster.write(4, "k=newer").await.unwrap(), "new");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_stops_rather_than_follow_a_leader_that_lacks_confirmed_writes() {
    let mut cluster = Cluster::of(3).await;
    let root = cluster.folder.path().to_owned();
    cluster.stop(2).await;
    cluster.stop(3).await;
    copy_store(&root.join("2"), &root.join("old"));
    cluster.start(2).await;
    until("a write goes through", async || cluster.write(1, "k=first").await.is_ok()).await;
    cluster.write(1, "k=confirmed").await.unwrap();
    cluster.stop(1).await;
    cluster.stop(2).await;

    copy_store(&root.join("old"), &root.join("2"));
    cluster.start(2).await;
    cluster.start(3).await;
    until("the others write", async || cluster.write(2, "other=1").await.is_ok()).await;
    cluster.start(1).await;
    assert_eq!(cluster.node(1).stopped().await, Error::Diverged);
    assert_eq!(cluster.read(1, "k").unwrap(), "confirmed");
}

#[tokio::test(flavor = "multi_thread")]
async fn garbled_misaddressed_and_unsound_messages_are_refused() {
    let cluster = Cluster::of(1).await;
    let message = |cluster, to, request| encode(&Envelope { cluster, from: 2, to, request });
    let append = |committed, index| Request::Append {
        vote: Vote { term: 9, node: 2, committed },
        previous: None,
        entries: vec![Entry { id: LogId { term: 9, leader: 2, index }, payload: Payload::Blank }],
        committed: None,
        has_quorum: true,
    };
    for bytes in [
        vec![],
        vec![1, 0xff, 0xff],
        message(CLUSTER + 1, 1, Request::ReadIndex),
        message(CLUSTER, 5, Request::ReadIndex),
        message(CLUSTER, 1, append(false, 0)),
        message(CLUSTER, 1, append(true, 7)),
        message(CLUSTER, 1, Request::Write { command: vec![0; 70_000], sent_at: 0 }),
    ] {
        let response = decode(&cluster.node(1).handle(&bytes).await).unwrap();
        assert!(matches!(response, Response::Refused(_)), "{response:?}");
    }
    cluster.write(1, "k=v").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_network_held_up_for_long_is_not_applied() {
    let cluster = Cluster::of(1).await;
    let node = cluster.node(1);
    let request = Request::Write { command: b"k=late".into(), sent_at: 0 };
    let message = encode(&Envelope { cluster: CLUSTER, from: 2, to: 1, request });
    assert!(matches!(decode(&node.handle(&message).await).unwrap(), Response::Written { .. }));
    for _ in 0..2 * MAX_WRITE_LAG {
        cluster.write(1, "k=newer").await.unwrap();
    }
    assert!(matches!(decode(&node.handle(&message).await).unwrap(), Response::Refused(_)));
    assert_eq!(cluster.read(1, "k").unwrap(), "newer");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_keeps_its_quorum_when_answers_take_longer_than_a_heartbeat() {
    let cluster = Cluster::of(3).await;
    let follower = cluster.leader().await.node_id() % 3 + 1;
    cluster.wires.lock().round_trip = Duration::from_millis(260);
    until("a write goes through", async || cluster.write(follower, "k=v").await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_calls_a_member_at_its_new_address() {
    let cluster = Cluster::of(2).await;
    cluster.leader().await.admit(2, "moved").await.unwrap();
    until("it is called there", async || cluster.wires.lock().dialled.contains("moved")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_admitted_only_while_the_members_fit_in_an_entry() {
    let cluster = Cluster::of(1).await;
    let leader = cluster.leader().await;
    let mut members = Membership::of(leader.metrics().membership_config.membership());
    members.addresses.insert(2, "x".repeat(60_000));
    let room = 60_000 + (63 << 10) - encode(&members).len();

    let refusal = leader.admit(2, &"x".repeat(room + 1)).await.unwrap_err();
    assert!(matches!(&refusal, Error::Refused(why) if why.contains("is full")), "{refusal}");
    assert_eq!(leader.admit(2, &"x".repeat(room)).await, Ok(()));
    assert_eq!(cluster.write(1, "k=v").await, Ok(String::new()));
    until("it is a member", async || leader.status().members.contains_key(&2)).await;
}
