//! How two workers make sure of each other: the same cluster, topology, generation and attempt,
//! and the epoch that the assignment gives each. That is what fences a stale worker out.

use std::{fmt, io};

use storm_topology::assignment::Assignment;
use storm_topology::ids::{AttemptId, Epoch, Generation};
use tokio::io::AsyncWriteExt;

use super::Wire;
use super::frame::{Frame, Hello};

/// The most that a caller can make a worker read before it has said who it is.
const MAX_HANDSHAKE_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) enum HandshakeError {
    /// The peer is sound, but in another attempt. That is part of every rollback.
    OtherAttempt,
    /// The other end is not a peer, for this reason.
    Stranger(String),
    /// The other end would not have this worker, for this reason.
    Refused(String),
    Io(io::Error),
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for HandshakeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherAttempt => f.write_str("the two are not in the same attempt"),
            Self::Stranger(why) => f.write_str(why),
            Self::Refused(why) => write!(f, "it refused this worker: {why:?}"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

/// Who this worker is.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub cluster_id: String,
    pub topology_id: String,
    pub generation: Generation,
    /// It is `None` between attempts.
    pub attempt: Option<AttemptId>,
    pub worker: u32,
    pub epoch: Epoch,
}

impl Identity {
    pub fn hello(&self, to: u32) -> Hello {
        let Identity { cluster_id, topology_id, generation, attempt, worker, epoch } = self.clone();
        let attempt = attempt.unwrap_or_default();
        Hello { cluster_id, topology_id, generation, attempt, from: worker, from_epoch: epoch, to }
    }

    /// Fails unless the sender of `hello` is a peer.
    pub fn check(&self, hello: &Hello, assignment: &Assignment) -> Result<(), HandshakeError> {
        let place =
            assignment.workers.get(hello.from as usize).and_then(|worker| worker.place.as_ref());
        let why = if hello.cluster_id != self.cluster_id {
            "it belongs to another cluster".into()
        } else if hello.topology_id != self.topology_id {
            "it belongs to another topology".into()
        } else if hello.generation != self.generation {
            format!("it is of generation {}, not {}", hello.generation, self.generation)
        } else if hello.to != self.worker {
            format!("it wants worker {}, not {}", hello.to, self.worker)
        } else if place.is_none_or(|place| place.epoch != hello.from_epoch) {
            format!("worker {} is not placed with epoch {}", hello.from, hello.from_epoch)
        } else if Some(hello.attempt) != self.attempt {
            return Err(HandshakeError::OtherAttempt);
        } else {
            return Ok(());
        };
        Err(HandshakeError::Stranger(why))
    }

    /// The caller's side.
    pub(super) async fn greet(
        &self,
        wire: &mut impl Wire,
        peer: u32,
        assignment: &Assignment,
    ) -> Result<(), HandshakeError> {
        send(wire, Frame::Hello(self.hello(peer))).await?;
        let hello = receive(wire).await?;
        self.check(&hello, assignment)?;
        if hello.from != peer {
            return Err(HandshakeError::Stranger(format!("worker {} answered", hello.from)));
        }
        Ok(())
    }

    /// The called side. Of each pair, the worker with the lower index calls. Returns the caller's
    /// greeting.
    pub(super) async fn answer(
        &self,
        wire: &mut impl Wire,
        assignment: &Assignment,
    ) -> Result<Hello, HandshakeError> {
        let hello = receive(wire).await?;
        let mut checked = self.check(&hello, assignment);
        if checked.is_ok() && hello.from >= self.worker {
            checked = Err(HandshakeError::Stranger(
                "the worker with the lower index must be the one to call".into(),
            ));
        }
        let answer = match &checked {
            Ok(()) => Frame::Hello(self.hello(hello.from)),
            Err(error) => Frame::Refusal(error.to_string()),
        };
        send(wire, answer).await?;
        checked.map(|()| hello)
    }
}

async fn send(wire: &mut impl Wire, frame: Frame) -> io::Result<()> {
    wire.write_all(&frame.encode()).await?;
    wire.flush().await
}

async fn receive(wire: &mut impl Wire) -> Result<Hello, HandshakeError> {
    match Frame::read(wire, MAX_HANDSHAKE_BYTES, &mut Vec::new()).await? {
        Frame::Hello(hello) => Ok(hello),
        Frame::Refusal(why) => Err(HandshakeError::Refused(why)),
        _ => Err(HandshakeError::Stranger("it did not begin with a greeting".into())),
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
        let me = Identity {
            cluster_id: "c".into(),
            topology_id: "t".into(),
            generation: Generation(2),
            attempt: Some(AttemptId(8)),
            worker: 2,
            epoch: Epoch(3),
        };
        let objection = |change: fn(&mut Hello)| {
            let mut hello = Identity { worker: 0, epoch: Epoch(5), ..me.clone() }.hello(2);
            change(&mut hello);
            me.check(&hello, &assignment).err().map(|it| it.to_string()).unwrap_or_default()
        };
        assert_eq!(objection(|_| ()), "");
        assert!(objection(|hello| hello.cluster_id.push('x')).contains("another cluster"));
        assert!(objection(|hello| hello.topology_id.push('x')).contains("another topology"));
        assert!(objection(|hello| hello.generation = Generation(1)).contains("generation 1"));
        assert!(objection(|hello| hello.from_epoch = Epoch(4)).contains("epoch 4"));
        assert!(objection(|hello| hello.attempt = AttemptId(7)).contains("same attempt"));
        assert!(objection(|hello| hello.from = 1).contains("not placed"));
        assert!(objection(|hello| hello.from = 9).contains("not placed"));
        assert!(objection(|hello| hello.to = 1).contains("wants worker 1"));
    }
}
