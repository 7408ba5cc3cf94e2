//! The frames waiting to go to one other worker, whether or not it is connected just now.
//!
//! Each connection is a *session*. Data and credit belong to one session, and are refused after it.
//! Acks wait for the next. What was queued when a session broke is dropped, and the spouts are told
//! of the loss.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::frame::Frame;
use crate::engine::acking::acks::Acks;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::batch::Batch;
use crate::engine::transport::bulletins::Bulletin;
use crate::engine::transport::credit::Credit;
use crate::engine::transport::inbox::ChannelMessage;
use crate::engine::transport::peers::{Hop, Peers};

/// Past this many bytes of unsent acks, they are dropped and the peer's pending trees fail instead.
const MAX_URGENT_BYTES: usize = 32 << 20;

/// A link for each worker, by its index. This worker's own is never used.
pub(crate) struct Links {
    all: Vec<Link>,
    own: usize,
}

impl Links {
    pub fn new(plan: &Plan) -> Self {
        Self { all: (0..plan.worker_count).map(|_| Link::default()).collect(), own: plan.worker }
    }

    /// The links to the other workers, each with that worker's index.
    pub fn others(&self) -> impl Iterator<Item = (usize, &Link)> {
        self.all.iter().enumerate().filter(|(worker, _)| *worker != self.own)
    }
}

impl std::ops::Index<usize> for Links {
    type Output = Link;

    fn index(&self, worker: usize) -> &Link {
        &self.all[worker]
    }
}

impl Peers for Links {
    fn session(&self, worker: usize) -> Option<u64> {
        self[worker].session()
    }

    fn send(
        &self,
        worker: usize,
        Hop { from, to, session }: Hop,
        message: ChannelMessage,
    ) -> Result<Option<Batch>, ChannelMessage> {
        let frame = Frame::Channel { from, to, message };
        let sent =
            self[worker].send_in(session, frame.encode(), |it, bytes| it.data.push_back(bytes));
        match frame {
            Frame::Channel { message, .. } if !sent => Err(message),
            Frame::Channel { message: ChannelMessage::Batch(batch), .. } => Ok(Some(batch)),
            _ => Ok(None),
        }
    }

    fn send_credit(&self, worker: usize, Hop { from, to, session }: Hop, credit: Credit) {
        let frame = Frame::Credit { from, to, credit };
        self[worker].send_in(session, frame.encode(), Queues::push_urgent);
    }

    fn send_acks(&self, worker: usize, to: ExecutorId, acks: Acks) {
        self[worker].send_acks(Frame::Acks { to, acks }.encode());
    }

    fn send_bulletin(&self, worker: usize, bulletin: Bulletin) {
        self[worker].send_if_connected(Frame::Bulletin(bulletin).encode());
    }
}

#[derive(Default)]
pub(crate) struct Link {
    queues: Mutex<Queues>,
    /// Wakes the connection's writer.
    pub ready: Notify,
}

#[derive(Default)]
struct Queues {
    sessions: u64,
    connected: bool,
    /// Acks and credit, which go ahead of data.
    urgent: VecDeque<Vec<u8>>,
    urgent_bytes: usize,
    /// Tuples and markers, which the credit of their channels bounds.
    data: VecDeque<Vec<u8>>,
    owes_lost: bool,
}

impl Queues {
    fn session(&self) -> Option<u64> {
        self.connected.then_some(self.sessions)
    }

    fn push_urgent(&mut self, frame: Vec<u8>) {
        self.urgent_bytes += frame.len();
        self.urgent.push_back(frame);
    }
}

impl Link {
    pub fn session(&self) -> Option<u64> {
        self.queues.lock().session()
    }

    /// Returns false, with nothing sent, if `session` is over.
    fn send_in(&self, session: u64, frame: Vec<u8>, push: fn(&mut Queues, Vec<u8>)) -> bool {
        self.send(|queues| {
            (queues.session() == Some(session)).then(|| push(queues, frame)).is_some()
        })
    }

    /// Once one ack has been dropped, none may pass until the loss is told: a later one could
    /// complete a tree whose new edges were in the dropped one.
    fn send_acks(&self, frame: Vec<u8>) {
        self.send(|queues| match queues.urgent_bytes + frame.len() > MAX_URGENT_BYTES {
            true => {
                queues.urgent_bytes = MAX_URGENT_BYTES;
                queues.owes_lost = true;
            }
            false => queues.push_urgent(frame),
        });
    }

    /// For a frame whose sender notices the end of a connection, and starts over.
    pub fn send_if_connected(&self, frame: Vec<u8>) {
        self.send(|queues| queues.connected.then(|| queues.push_urgent(frame)));
    }

    pub fn send_lost(&self) {
        self.send(|queues| queues.owes_lost = true);
    }

    fn send<T>(&self, queue: impl FnOnce(&mut Queues) -> T) -> T {
        let queued = queue(&mut self.queues.lock());
        self.ready.notify_one();
        queued
    }

    /// Starts a new session, and returns it.
    pub fn connect(&self) -> u64 {
        let mut queues = self.queues.lock();
        queues.sessions += 1;
        queues.connected = true;
        queues.sessions
    }

    pub fn disconnect(&self) {
        let mut queues = self.queues.lock();
        *queues =
            Queues { sessions: queues.sessions, owes_lost: queues.owes_lost, ..Queues::default() };
    }

    /// Drops what waited for the next session, since that will be of another attempt.
    pub fn clear(&self) {
        let mut queues = self.queues.lock();
        *queues = Queues { sessions: queues.sessions, ..Queues::default() };
    }

    /// Moves the next frames to write into `frames`: the news of a loss, all urgent ones, then
    /// about `data_bytes` of data, so that an ack never waits behind more than that.
    pub fn take(&self, data_bytes: usize, frames: &mut Vec<Vec<u8>>) {
        let mut queues = self.queues.lock();
        if std::mem::take(&mut queues.owes_lost) {
            frames.push(Frame::Lost.encode());
        }
        frames.extend(queues.urgent.drain(..));
        queues.urgent_bytes = 0;
        let mut taken = 0;
        while taken < data_bytes
            && let Some(frame) = queues.data.pop_front()
        {
            taken += frame.len();
            frames.push(frame);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acks_that_do_not_fit_are_dropped_and_none_passes_until_the_loss_is_told() {
        let link = Link::default();
        // Whether a loss is told, and the sizes of the acks that follow.
        let pass = |sizes: &[usize]| {
            sizes.iter().for_each(|&size| link.send_acks(vec![0; size]));
            let mut frames = Vec::new();
            link.take(0, &mut frames);
            let lost = frames.first() == Some(&Frame::Lost.encode());
            (lost, Vec::from_iter(frames.iter().skip(lost.into()).map(Vec::len)))
        };
        let most = (32 << 20) - 1;
        assert_eq!(pass(&[most, 1]), (false, vec![most, 1]));
        assert_eq!(pass(&[most, 2, 1]), (true, vec![most]));
        assert_eq!(pass(&[1]), (false, vec![1]));
    }
}
