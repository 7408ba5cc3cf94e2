//! A fuzz target: whatever a peer sends, through the frame reader and on into real executors.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::assignment::{Assignment, WorkerAssignment};
use storm_topology::ids::{AttemptId, Generation};
use storm_topology::layout::Layout;

use super::endpoint::Endpoint;
use super::frame::{self, Frame};
use crate::checkpoint::fuzz::load_from;
use crate::engine::clock::Clock;
use crate::engine::executor::{Executor, ExecutorInit};
use crate::engine::plan::{Plan, Site};
use crate::engine::transport::inbox::Barrier;
use crate::engine::tuning::Tuning;
use crate::fuzz::{join, split, topology};

/// One of two workers, each with an executor of the spout and one of the bolt.
struct Worker {
    endpoint: Arc<Endpoint>,
    executors: Vec<Box<dyn Executor>>,
    peer: usize,
    session: u64,
}

impl Worker {
    fn new(index: usize) -> Self {
        let topology = topology();
        let spec = topology.unchecked_spec().unwrap();
        let layout = Layout::new(&spec);
        let code = Arc::new(topology.code_for(&spec).unwrap());
        let share = |worker| WorkerAssignment {
            executors: layout.executors().skip(worker).step_by(2).collect(),
            place: None,
        };
        let assignment =
            Assignment { generation: Generation(1), workers: vec![share(0), share(1)] };
        let plan = Plan::new(Site::default(), &spec, &layout, Some((&assignment, index))).unwrap();
        let loaded = load_from(&plan, &code, "unused".into(), None).unwrap();
        let endpoint = Endpoint::new(plan, Clock::manual(Duration::ZERO), Tuning::unpaced());
        let shared = &endpoint.shared;
        shared.begin_attempt(AttemptId(1));
        shared.resume(loaded.resumes);
        shared.tell_spouts(|control| control.active = Some(true));
        let init = |me| ExecutorInit { shared: shared.clone(), me, code: code.clone(), tap: None };
        let executors = shared.plan.local_executors().map(|me| init(me).executor()).collect();
        let peer = 1 - index;
        Self { session: endpoint.links[peer].connect(), endpoint, executors, peer }
    }

    /// Gives the frames that it sends.
    fn step(&mut self) -> Vec<Vec<u8>> {
        let clock = &self.endpoint.shared.clock;
        clock.set_coarse(clock.now() + Duration::from_millis(300));
        self.executors.iter_mut().for_each(|executor| _ = executor.step());
        let mut frames = Vec::new();
        self.endpoint.links[self.peer].take(usize::MAX, &mut frames);
        frames
    }

    fn receive(&mut self, frame: Frame) -> bool {
        self.endpoint.receive(self.peer, self.session, frame).is_ok()
    }
}

/// Each part of `data` is a frame's type and payload, which get a sound header. Returns how many
/// frames the worker took.
pub fn run(data: &[u8]) -> usize {
    let _ = frame::read_slice(data);
    let mut worker = Worker::new(1);
    worker.step();
    let frames = split(data).map_while(|part| {
        let (kind, payload) = part.split_first()?;
        let bytes = frame::seal(*kind, [&[0; frame::HEADER_BYTES], payload].concat());
        let frame = frame::read_slice(&bytes).ok()?;
        assert_eq!(frame::read_slice(&frame.encode()).unwrap(), frame);
        worker.receive(frame).then(|| worker.step())
    });
    frames.count()
}

/// What a real peer sends, frame by frame and all together.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut peer = Worker::new(0);
    let mut worker = Worker::new(1);
    let mut parts = Vec::new();
    for round in 0..8 {
        if round == 5 {
            let barrier = Some(Barrier { number: 1, settle: false });
            peer.endpoint.shared.tell_spouts(|control| control.barrier = barrier);
        }
        for bytes in worker.step() {
            assert!(peer.receive(frame::read_slice(&bytes).unwrap()));
        }
        for bytes in peer.step() {
            assert!(worker.receive(frame::read_slice(&bytes).unwrap()));
            parts.push([&bytes[3..4], &bytes[frame::HEADER_BYTES..]].concat());
        }
    }
    parts.push(join(&parts));
    parts
}

#[test]
fn a_worker_takes_every_seed() {
    let seeds = seeds();
    assert!(seeds.len() > 3);
    seeds.iter().for_each(|seed| assert_eq!(run(seed), split(seed).count()));
}
