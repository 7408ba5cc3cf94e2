//! The frames waiting to go to one other worker, whether or not it is connected just now.
//!
//! Each connection is a *session*. Data and credit belong to one session, and are refused after it.
//! Acks wait for the next. What was queued when a session broke is dropped, and the spouts are told
//! of the loss.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::frame::Frame;

/// Past this many bytes of unsent acks, they are dropped and the peer's pending trees fail instead.
const MAX_URGENT_BYTES: usize = 32 << 20;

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
    /// Bounded by the credit of the channels that fill it.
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
    pub fn send_data(&self, session: u64, frame: Vec<u8>) -> bool {
        self.send(|queues| {
            (queues.session() == Some(session)).then(|| queues.data.push_back(frame)).is_some()
        })
    }

    pub fn send_credit(&self, session: u64, frame: Vec<u8>) {
        self.send(|queues| (queues.session() == Some(session)).then(|| queues.push_urgent(frame)));
    }

    /// Once one ack has been dropped, none may pass until the loss is told: a later one could
    /// complete a tree whose new edges were in the dropped one.
    pub fn send_acks(&self, frame: Vec<u8>) {
        self.send(|queues| match queues.urgent_bytes + frame.len() > MAX_URGENT_BYTES {
            true => (queues.urgent_bytes, queues.owes_lost) = (MAX_URGENT_BYTES, true),
            false => queues.push_urgent(frame),
        });
    }

    /// It is dropped if there is no connection. The end of one ends the round that it is about.
    pub fn send_note(&self, frame: Vec<u8>) {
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
        (queues.sessions, queues.connected) = (queues.sessions + 1, true);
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
