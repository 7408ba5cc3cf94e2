//! One executor's connection to its twin. It never blocks the executor, until it closes.
//!
//! An executor whose output is congested stops reading. The socket then fills, which is what makes
//! the twin's `emit` wait.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use storm_topology::tap::Direction;

use super::session::Session;
use super::wire::{Answer, Hints, Request, read_roots};
use crate::engine::acking::ledger::Root;
use crate::engine::clock::Deadline;
use crate::engine::executor::ExecutorInit;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::Interest;
use crate::value::encoding::Reader;
use crate::{Error, Result};

const READ_BYTES: usize = 256 << 10;
/// A frame has room for a tuple of the greatest size in both of its forms, and for many acks.
const MAX_FRAME_BYTES: usize = 256 << 20;
const HINTS_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Twin {
    pub session: Arc<Session>,
    /// The socket, or `None` once the twin has gone. The session reports why.
    socket: Option<UnixStream>,
    unsent: Vec<u8>,
    received: Received,
    /// The roots that the twin's answers are about.
    anchors: Vec<Root>,
    hints: Hints,
    next_hints: Duration,
    started: Duration,
    /// The latest whole second that the twin has been told of.
    clock: u32,
    /// How many requests are not done, and since when the twin has shown no progress with them.
    open_requests: usize,
    quiet_since: Duration,
    /// The time that the twin has spent in the component's code.
    pub busy: Duration,
}

/// The bytes that have been read. Those from `at` to `end` are yet to be served.
#[derive(Default)]
struct Received {
    buffer: Vec<u8>,
    at: usize,
    /// The end of the whole frame that `at` is in, or `at` itself between frames.
    frame_end: usize,
    end: usize,
}

impl Twin {
    pub(super) fn new(session: Arc<Session>, init: &ExecutorInit) -> io::Result<Self> {
        let ExecutorInit { shared, me, .. } = init;
        let socket = session.take_socket(shared.plan.executors[me.index()].tasks.first)?;
        socket.set_nonblocking(true)?;
        shared.handle(*me).inbox.watch_twin(socket.try_clone()?)?;
        Ok(Self {
            session,
            socket: Some(socket),
            unsent: Vec::new(),
            received: Received::default(),
            anchors: Vec::new(),
            hints: Hints::default(),
            next_hints: Duration::ZERO,
            started: shared.clock.now(),
            clock: 0,
            open_requests: 0,
            quiet_since: Duration::ZERO,
            busy: Duration::ZERO,
        })
    }

    /// Queues a request that the twin will end with [`Answer::Done`].
    pub fn request(&mut self, request: &Request<'_>, now: Duration) {
        if self.open_requests == 0 {
            self.quiet_since = now;
        }
        self.open_requests += 1;
        request.encode(&mut self.unsent);
    }

    /// Tells the twin the time, if another second has passed. Returns whether it did.
    pub fn request_clock(&mut self, now: Duration) -> bool {
        let seconds = now.saturating_sub(self.started).as_secs() as u32;
        let is_due = std::mem::replace(&mut self.clock, seconds) != seconds;
        if is_due {
            self.request(&Request::Clock(seconds), now);
        }
        is_due
    }

    pub fn next_clock(&self) -> Duration {
        self.started + Duration::from_secs(u64::from(self.clock) + 1)
    }

    /// Tells the twin what taps want, and which tasks are slow.
    pub fn give_hints(&mut self, outbox: &Outbox, now: Duration) {
        if now < self.next_hints {
            return;
        }
        self.next_hints = now + HINTS_EVERY;
        let hints = Hints {
            emits_to_show: outbox.probes.appetite(Direction::Out),
            inputs_to_show: outbox.probes.appetite(Direction::In),
            slow_tasks: outbox.slow_tasks(),
        };
        let is_news = hints != self.hints || hints.emits_to_show + hints.inputs_to_show > 0;
        // A twin that does not read must not make the queue grow.
        if is_news && self.unsent.is_empty() {
            Request::Hints(&hints).encode(&mut self.unsent);
            self.hints = hints;
        }
    }

    /// Writes as much as the socket takes.
    pub fn send(&mut self) {
        let Some(socket) = self.socket.as_mut().filter(|_| !self.unsent.is_empty()) else { return };
        match socket.write(&self.unsent) {
            Ok(written) => drop(self.unsent.drain(..written)),
            Err(error) if is_passing(&error) => {}
            // The twin's last answers may still be there to read.
            Err(_) => self.unsent.clear(),
        }
    }

    /// Has `serve` deal with each answer that has come, and with its anchors, until it returns false
    /// for congestion. Returns whether there was any.
    #[inline]
    pub fn receive(
        &mut self,
        now: Duration,
        mut serve: impl FnMut(Answer<'_>, &[Root]) -> Result<bool>,
    ) -> Result<bool> {
        if !self.received.has_frame()? {
            self.read();
        }
        let mut served = false;
        let mut has_room = true;
        while has_room && self.received.has_frame()? {
            let Received { buffer, at, frame_end, .. } = &mut self.received;
            let mut reader = Reader(&buffer[*at..*frame_end]);
            while has_room && !reader.0.is_empty() {
                let answer = Answer::decode(&mut reader).ok_or_else(garbled)?;
                match answer {
                    Answer::Anchors(roots) => {
                        read_roots(roots, &mut self.anchors);
                        continue;
                    }
                    Answer::Done { busy, .. } => {
                        self.open_requests =
                            self.open_requests.checked_sub(1).ok_or_else(garbled)?;
                        self.quiet_since = now;
                        self.busy += busy;
                    }
                    Answer::Alive | Answer::ResetTimeout { .. } => self.quiet_since = now,
                    _ => {}
                }
                has_room = serve(answer, &self.anchors)?;
            }
            *at = *frame_end - reader.0.len();
            served = true;
        }
        Ok(served)
    }

    fn read(&mut self) {
        let Some(socket) = &mut self.socket else { return };
        match socket.read(self.received.room()) {
            Ok(count @ 1..) => self.received.end += count,
            Err(error) if is_passing(&error) => {}
            _ => self.socket = None,
        }
    }

    /// Shows how long the twin has been inside one call. One that waits for `outbox` is not.
    pub fn show_progress(&mut self, outbox: &Outbox, now: Duration) {
        if outbox.channels.congested {
            self.quiet_since = now;
        }
        let is_in_call = self.open_requests > 0 && !outbox.channels.congested;
        outbox.monitor().twin_working(is_in_call.then_some(self.quiet_since));
    }

    /// Adds what the executor must be woken for. It reads only if it `has_room` for output.
    pub fn wait_for(&self, has_room: bool, interest: &mut Interest, deadline: &mut Deadline) {
        interest.twin_readable = has_room && self.socket.is_some();
        interest.twin_writable = !self.unsent.is_empty() && self.socket.is_some();
        let Received { at, frame_end, .. } = self.received;
        if has_room && at < frame_end {
            deadline.by(Duration::ZERO);
        }
    }

    /// Ends the worker after an answer that cannot be carried out.
    pub fn fail(&mut self, outbox: &Outbox, error: &Error) {
        let monitor = outbox.monitor();
        monitor.error(outbox.shared.plan.executors[outbox.me.index()].tasks.first, error);
        outbox.shared.halt(format!("{:?} {error}", monitor.component));
        self.received = Received::default();
        if let Some(socket) = self.socket.take() {
            // An error means that the twin has gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Sends what is left, and waits until the twin has run its close hooks and hung up. What it
    /// emits meanwhile has nowhere to go.
    pub fn close(&mut self) {
        self.session.begin_stop();
        while let Some(socket) = &self.socket {
            let mut events = PollFlags::IN;
            if self.unsent.is_empty() {
                // An error means that the twin has gone already, which the read shows.
                let _ = socket.shutdown(Shutdown::Write);
            } else {
                events |= PollFlags::OUT;
            }
            // After a signal, the loop polls again.
            let _ = poll(&mut [PollFd::new(socket, events)], None);
            self.send();
            self.received.at = self.received.end;
            self.read();
        }
        self.session.twin_closed();
    }
}

impl Received {
    /// Whether `at` is within a whole frame. It moves to the next one if need be.
    #[inline]
    fn has_frame(&mut self) -> Result<bool> {
        if self.at < self.frame_end {
            return Ok(true);
        }
        let Some((length, rest)) = self.buffer[self.at..self.end].split_first_chunk() else {
            return Ok(false);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if !(1..=MAX_FRAME_BYTES).contains(&length) {
            return Err(garbled());
        }
        if length <= rest.len() {
            self.at += 4;
            self.frame_end = self.at + length;
        }
        Ok(self.at < self.frame_end)
    }

    /// The space for the next read, behind what has come of an unfinished frame.
    fn room(&mut self) -> &mut [u8] {
        if self.at > 0 {
            self.buffer.copy_within(self.at..self.end, 0);
        }
        self.end -= std::mem::take(&mut self.at);
        self.frame_end = 0;
        if self.buffer.len() < self.end + READ_BYTES / 2 {
            self.buffer.resize(self.end + READ_BYTES, 0);
        }
        &mut self.buffer[self.end..]
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

#[cold]
pub(crate) fn garbled() -> Error {
    Error::fatal("got an answer from its host that makes no sense")
}
