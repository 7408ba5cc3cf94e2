//! A real worker's mesh, with the test playing the other worker over a socket.

use std::sync::Arc;

use storm_topology::assignment::{Assignment, NodeId, Place, WorkerAssignment};
use storm_topology::ids::{AttemptId, Epoch, Generation};
use storm_topology::layout::Layout;
use storm_topology::spec::{ComponentSpec, Grouping, Input, Role, TopologySpec};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::endpoint::Endpoint;
use super::frame::{Frame, MAX_FRAME_BYTES};
use super::handshake::{HandshakeError, Identity};
use super::link_security::LinkSecurity;
use super::mesh::Mesh;
use crate::Values;
use crate::engine::clock::Clock;
use crate::engine::plan::{ExecutorId, Plan, Site};
use crate::engine::transport::batch::{Batch, Envelope};
use crate::engine::transport::inbox::ChannelMessage;
use crate::engine::tuning::Tuning;
use crate::worker::threads::until_true;

/// Task 1 is a spout in worker 0, which the test plays, and task 2 its bolt in worker 1.
const SPOUT: ExecutorId = ExecutorId(0);
const BOLT: ExecutorId = ExecutorId(1);

struct Pair {
    endpoint: Arc<Endpoint>,
    mesh: Mesh,
    assignment: Assignment,
    port: u16,
}

fn identity(worker: u32, epoch: u64) -> Identity {
    let (cluster_id, topology_id) = ("c".into(), "t".into());
    Identity {
        cluster_id,
        topology_id,
        generation: Generation(1),
        attempt: Some(AttemptId(0)),
        worker,
        epoch: Epoch(epoch),
    }
}

impl Pair {
    async fn start() -> Self {
        let mut components =
            [("a", Role::Spout), ("b", Role::Bolt)].map(|(id, role)| ComponentSpec::new(id, role));
        components[0].outputs.insert("s".into(), vec!["text".into()]);
        components[1].inputs.push(Input {
            component: "a".into(),
            stream: "s".into(),
            grouping: Grouping::Shuffle,
        });
        let spec = TopologySpec { components: components.into(), ..TopologySpec::default() };
        let layout = Layout::new(&spec);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let place = Place { node: NodeId(1), host: "127.0.0.1".into(), port, epoch: Epoch(1) };
        let workers = layout
            .executors()
            .map(|tasks| WorkerAssignment { executors: vec![tasks], place: Some(place.clone()) });
        let assignment = Assignment { generation: Generation(1), workers: workers.collect() };
        let plan = Plan::new(Site::default(), &spec, &layout, Some((&assignment, 1))).unwrap();
        let endpoint = Endpoint::new(plan, Clock::system(), Tuning::production());
        let mesh = Mesh::start(
            listener,
            &endpoint,
            identity(1, 1),
            LinkSecurity::Plain,
            assignment.clone(),
        );
        Self { endpoint, mesh, assignment, port }
    }

    async fn connect(&self, epoch: u64) -> Result<TcpStream, HandshakeError> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
        identity(0, epoch).greet(&mut socket, 1, &self.assignment).await?;
        Ok(socket)
    }

    fn queued(&self) -> u64 {
        self.endpoint.shared.handle(BOLT).inbox.queued().0
    }
}

fn batch(from: ExecutorId, change: impl FnOnce(&mut Batch)) -> Vec<u8> {
    let mut batch = Batch::default();
    ("é",).lend(|values| {
        batch.push(Envelope { source: 1, target: 2, stream: 0, roots: &[] }, values)
    });
    change(&mut batch);
    Frame::Channel { from, to: BOLT, message: ChannelMessage::Batch(batch) }.encode()
}

/// The frames that come before the worker hangs up, which it must do before silence would make it.
async fn until_closed(socket: &mut TcpStream) -> Vec<Frame> {
    let mut frames = Vec::new();
    while let Ok(frame) = Frame::read(socket, MAX_FRAME_BYTES, &mut Vec::new()).await {
        if frame == Frame::Ping {
            // Answering keeps the connection alive, so only a refusal can end it.
            let _ = socket.write_all(&frame.encode()).await;
        }
        frames.push(frame);
        assert!(frames.len() < 60, "the connection was not closed");
    }
    frames
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_and_the_peer_can_come_back() {
    let pair = Pair::start().await;
    let mut garbled = batch(SPOUT, |_| ());
    *garbled.last_mut().unwrap() ^= 1;
    let mut oversized = Frame::Ping.encode();
    oversized[4..8].fill(0xff);
    let bad = [
        garbled,
        oversized,
        batch(BOLT, |_| ()),
        batch(ExecutorId(9), |_| ()),
        batch(SPOUT, |batch| batch.runs[0].target = 1),
        batch(SPOUT, |batch| batch.runs[0].stream = 7),
        batch(SPOUT, |batch| batch.runs[0].tuples = 2),
        batch(SPOUT, |batch| batch.runs[0].roots = 1),
        batch(SPOUT, |batch| batch.slots.clear()),
        batch(SPOUT, |batch| batch.text = "aé".into()),
    ];
    for (round, bytes) in (0..).zip(bad) {
        let mut socket = pair.connect(1).await.unwrap();
        if round > 0 {
            let first = Frame::read(&mut socket, MAX_FRAME_BYTES, &mut Vec::new()).await.unwrap();
            assert_eq!(first, Frame::Lost, "the peer's spouts must hear of the break");
        }
        socket.write_all(&[batch(SPOUT, |_| ()), bytes].concat()).await.unwrap();
        until_closed(&mut socket).await;
        assert_eq!(pair.queued(), round + 1);
    }
}

#[tokio::test]
async fn a_peer_that_ignores_its_credit_is_cut_off() {
    let pair = Pair::start().await;
    let mut socket = pair.connect(1).await.unwrap();
    let megabyte = batch(SPOUT, |batch| batch.bytes = vec![0; 1 << 20]);
    let mut sent = 0;
    while socket.write_all(&megabyte).await.is_ok() {
        sent += 1;
        assert!(sent < 200, "the connection was not closed");
    }
    assert_eq!(pair.queued(), 34);
}

#[tokio::test]
async fn a_worker_that_has_been_moved_is_cut_off_and_refused() {
    let mut pair = Pair::start().await;
    let mut stale = pair.connect(1).await.unwrap();
    until_true(|| pair.endpoint.links[0].session().is_some()).await;
    pair.assignment.workers[0].place.as_mut().unwrap().epoch = Epoch(2);
    pair.mesh.reassign(pair.assignment.clone());
    until_closed(&mut stale).await;
    let refusal = pair.connect(1).await.unwrap_err().to_string();
    assert!(refusal.contains("not placed with epoch 1"), "{refusal}");
    pair.connect(2).await.unwrap();
}

#[tokio::test]
async fn a_worker_that_has_said_goodbye_answers_no_call() {
    let mut pair = Pair::start().await;
    let (mut socket, port) = (pair.connect(1).await.unwrap(), pair.port);
    until_true(|| pair.endpoint.links[0].session().is_some()).await;
    let peer = async move {
        let mut payload = Vec::new();
        while Frame::read(&mut socket, MAX_FRAME_BYTES, &mut payload).await.unwrap()
            != Frame::Goodbye
        {}
        TcpStream::connect(("127.0.0.1", port)).await.unwrap_err().kind()
    };
    let ((), refusal) = tokio::join!(pair.mesh.leave(), peer);
    assert_eq!(refusal, std::io::ErrorKind::ConnectionRefused);
}
