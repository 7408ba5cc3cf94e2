//! How two workers make sure of each other: the same cluster, topology, generation and attempt,
//! and the epoch that the assignment gives each. That is what fences a stale worker out.

use std::io;

use storm_topology::assignment::Assignment;
use storm_topology::ids::{AttemptId, Epoch, Generation};
use tokio::io::AsyncWriteExt;

use super::Wire;
use super::frame::{Frame, Hello};

/// The most that a caller can make a worker read before it has said who it is.
const MAX_HANDSHAKE_BYTES: usize = 4096;

/// A refusal that is part of every rollback.
pub(super) const OTHER_ATTEMPT: &str = "the two are not in the same attempt";

/// Who this worker is.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub cluster_id: String,
    pub topology_id: String,
    pub generation: Generation,
    /// `None` between attempts.
    pub attempt: Option<AttemptId>,
    pub worker: u32,
    pub epoch: Epoch,
}

impl Identity {
    fn hello(&self, to: u32) -> Hello {
        let Identity { cluster_id, topology_id, generation, attempt, worker, epoch } = self.clone();
        let attempt = attempt.unwrap_or_default();
        Hello { cluster_id, topology_id, generation, attempt, from: worker, from_epoch: epoch, to }
    }

    /// Why the sender of `hello` is not a peer, if it is not.
    fn objection(&self, hello: &Hello, assignment: &Assignment) -> Option<String> {
        let place =
            assignment.workers.get(hello.from as usize).and_then(|worker| worker.place.as_ref());
        if hello.cluster_id != self.cluster_id {
            Some("it belongs to another cluster".into())
        } else if hello.topology_id != self.topology_id {
            Some("it belongs to another topology".into())
        } else if hello.generation != self.generation {
            Some(format!("it is of generation {}, not {}", hello.generation, self.generation))
        } else if hello.to != self.worker {
            Some(format!("it wants worker {}, not {}", hello.to, self.worker))
        } else if place.is_none_or(|place| place.epoch != hello.from_epoch) {
            Some(format!("worker {} is not placed with epoch {}", hello.from, hello.from_epoch))
        } else if Some(hello.attempt) != self.attempt {
            Some(OTHER_ATTEMPT.into())
        } else {
            None
        }
    }

    /// The caller's side.
    pub(super) async fn greet(
        &self,
        wire: &mut impl Wire,
        peer: u32,
        assignment: &Assignment,
    ) -> io::Result<()> {
        send(wire, Frame::Hello(self.hello(peer))).await?;
        let hello = receive(wire).await?;
        let stranger = || (hello.from != peer).then(|| format!("worker {} answered", hello.from));
        self.objection(&hello, assignment)
            .or_else(stranger)
            .map_or(Ok(()), |why| Err(io::Error::other(why)))
    }

    /// The called side. Of each pair, the worker with the lower index calls. Returns the caller's
    /// index and epoch.
    pub(super) async fn answer(
        &self,
        wire: &mut impl Wire,
        assignment: &Assignment,
    ) -> io::Result<(usize, Epoch)> {
        let hello = receive(wire).await?;
        let out_of_turn = || (hello.from >= self.worker).then(|| "it is to be called".to_string());
        if let Some(why) = self.objection(&hello, assignment).or_else(out_of_turn) {
            send(wire, Frame::Refusal(why.clone())).await?;
            return Err(io::Error::other(why));
        }
        send(wire, Frame::Hello(self.hello(hello.from))).await?;
        Ok((hello.from as usize, hello.from_epoch))
    }
}

async fn send(wire: &mut impl Wire, frame: Frame) -> io::Result<()> {
    wire.write_all(&frame.encode()).await?;
    wire.flush().await
}

async fn receive(wire: &mut impl Wire) -> io::Result<Hello> {
    match Frame::read(wire, MAX_HANDSHAKE_BYTES, &mut Vec::new()).await? {
        Frame::Hello(hello) => Ok(hello),
        Frame::Refusal(why) => Err(io::Error::other(format!("it refused this worker: {why:?}"))),
        _ => Err(io::Error::other("it did not begin with a greeting")),
    }
}

#[cfg(test)]
mod tests {
    use storm_topology::assignment::{NodeId, Place, WorkerAssignment};

    use super::*;

    #[test]
    fn only_the_placed_worker_of_this_topology_is_a_peer() {
        let place = Place { node: NodeId(1), host: "a".into(), port: 1, epoch: Epoch(5) };
        let workers =
            [Some(place), None].map(|place| WorkerAssignment { executors: vec![], place });
        let assignment = Assignment { generation: Generation(2), workers: workers.into() };
        let (cluster_id, topology_id) = ("c".into(), "t".into());
        let me = Identity {
            cluster_id,
            topology_id,
            generation: Generation(2),
            attempt: Some(AttemptId(8)),
            worker: 2,
            epoch: Epoch(3),
        };
        let objection = |change: fn(&mut Hello)| {
            let mut hello = Identity { worker: 0, epoch: Epoch(5), ..me.clone() }.hello(2);
            change(&mut hello);
            me.objection(&hello, &assignment).unwrap_or_default()
        };
        assert_eq!(objection(|_| ()), "");
        assert!(objection(|hello| hello.cluster_id.push('x')).contains("another cluster"));
        assert!(objection(|hello| hello.topology_id.push('x')).contains("another topology"));
        assert!(objection(|hello| hello.generation = Generation(1)).contains("generation 1"));
        assert!(objection(|hello| hello.from_epoch = Epoch(4)).contains("epoch 4"));
        assert_eq!(objection(|hello| hello.attempt = AttemptId(7)), OTHER_ATTEMPT);
        assert!(objection(|hello| hello.from = 1).contains("not placed"));
        assert!(objection(|hello| hello.from = 9).contains("not placed"));
        assert!(objection(|hello| hello.to = 1).contains("wants worker 1"));
    }
}
