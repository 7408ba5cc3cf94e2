//! A child's stdin and stdout, used from the executor's own thread without blocking it.
//!
//! Helper threads move no data: they only wake the task when a pipe is ready. So a child is read
//! no faster than its emits can be sent, and there is no queue in between.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The task is woken this often even if its child is silent, to serve its timers.
const WAKE_EVERY: Duration = Duration::from_millis(200);
/// A full pipe has room again after each page that the child reads. A little more can wait.
const TOP_UP_AFTER: Duration = Duration::from_millis(3);
/// What a pipe holds on Linux.
pub(super) const PIPE_BYTES: usize = 64 << 10;

pub(crate) struct Pipes {
    /// The child's stdin, or `None` once either side has closed it.
    stdin: Option<Pipe>,
    stdout: Pipe,
    /// What is yet to be written, from `written` on.
    pub outgoing: Vec<u8>,
    written: usize,
    incoming: Box<[u8]>,
}

struct Pipe {
    file: Arc<File>,
    /// A delay that is sent here asks for one wake, after that delay at the soonest.
    watch: mpsc::SyncSender<Duration>,
}

impl Pipe {
    fn new(fd: OwnedFd, event: PollFlags, waker: Waker, name: &str) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        let file = Arc::new(File::from(fd));
        let (watch, requests) = mpsc::sync_channel(1);
        let watched = Arc::clone(&file);
        thread::Builder::new().name(name.into()).spawn(move || {
            for delay in requests {
                thread::sleep(delay);
                wait(&watched, event, WAKE_EVERY);
                waker.wake_by_ref();
            }
        })?;
        Ok(Self { file, watch })
    }

    fn watch(&self, delay: Duration) {
        // A full channel holds a request that will do.
        let _ = self.watch.try_send(delay);
    }
}

impl Pipes {
    pub fn new(
        stdin: ChildStdin,
        stdout: ChildStdout,
        waker: Waker,
        name: &str,
    ) -> io::Result<Self> {
        Ok(Self {
            stdin: Some(Pipe::new(stdin.into(), PollFlags::OUT, waker.clone(), name)?),
            stdout: Pipe::new(stdout.into(), PollFlags::IN, waker, name)?,
            outgoing: Vec::new(),
            written: 0,
            incoming: vec![0; PIPE_BYTES].into(),
        })
    }

    pub fn unwritten(&self) -> usize {
        self.outgoing.len() - self.written
    }

    /// Writes what the pipe takes. If that is not all, the task is woken when it takes more.
    /// Returns whether the child has made room in a pipe that was full.
    pub fn write(&mut self) -> bool {
        let before = self.written;
        if let Some(stdin) = self.stdin.as_ref().filter(|_| self.unwritten() > 0) {
            match (&*stdin.file).write(&self.outgoing[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if is_passing(&error) => {}
                // Why the child stopped reading shows on its stdout, or in its silence.
                Err(_) => self.stdin = None,
            }
        }
        let moved = self.written > before;
        match &self.stdin {
            Some(stdin) if self.unwritten() > PIPE_BYTES => stdin.watch(Duration::ZERO),
            Some(stdin) if self.unwritten() > 0 => stdin.watch(TOP_UP_AFTER),
            _ => self.written = self.outgoing.len(),
        }
        if self.written >= self.unwritten() {
            self.outgoing.drain(..std::mem::take(&mut self.written));
            self.outgoing.shrink_to(16 * PIPE_BYTES);
        }
        moved && self.unwritten() > PIPE_BYTES
    }

    /// What the child has written, after a wait of at most `patience`. `None` is the end.
    pub fn read(&mut self, patience: Duration) -> Option<&[u8]> {
        if !patience.is_zero() {
            wait(&self.stdout.file, PollFlags::IN, patience);
        }
        match (&*self.stdout.file).read(&mut self.incoming) {
            Ok(count @ 1..) => Some(&self.incoming[..count]),
            Err(error) if is_passing(&error) => Some(&[]),
            _ => None,
        }
    }

    /// Waits for at most `limit`, until there is something to read, or room for what is unwritten.
    pub fn wait(&self, limit: Duration) {
        let Some(stdin) = self.stdin.as_ref().filter(|_| self.unwritten() > 0) else {
            return wait(&self.stdout.file, PollFlags::IN, limit);
        };
        let readable = PollFd::new(&*self.stdout.file, PollFlags::IN);
        let writable = PollFd::new(&*stdin.file, PollFlags::OUT);
        let _ = poll(&mut [readable, writable], Timespec::try_from(limit).ok().as_ref());
    }

    /// Has the task woken once there is more to read, but no sooner than after `delay`.
    pub fn watch(&self, delay: Duration) {
        self.stdout.watch(delay);
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn wait(file: &File, event: PollFlags, limit: Duration) {
    // Whatever ends the wait, the read or write that follows finds out.
    let _ = poll(&mut [PollFd::new(file, event)], Timespec::try_from(limit).ok().as_ref());
}
