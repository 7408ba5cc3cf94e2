//! A Python process: its frames, and its end by a crash or a hang.
//!
//! Times here are the system's, since a real process does not follow a test's clock.

use std::path::PathBuf;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::Python;
use super::pickle::Request;
use super::reply::Reply;
use crate::multilang::pipes::Pipes;
use crate::multilang::process::Process;
use crate::multilang::{Timeouts, timeouts};
use crate::{Context, Error, Result};

/// The most that a reply may take. All that one row emits and stores must fit.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// How often a wait for a reply looks whether the child is still there.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The time that a child gets to exit by itself, and to finish a call when its worker stops.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// The time that a hung child gets to write its stack to stderr.
const DUMP_TIME: Duration = Duration::from_millis(200);

/// Where a component's children run, and how long they may take.
#[derive(Clone)]
pub(super) struct Site {
    folder: PathBuf,
    /// The name of a child's threads here, which decides whose log level applies to them.
    name: String,
    pub timeouts: Timeouts,
}

impl Site {
    pub fn of(context: &Context) -> Result<Self> {
        Ok(Self {
            folder: context.resources_dir().into(),
            name: format!("{}[{}]", context.component().id(), context.task_id()),
            timeouts: timeouts(context)?,
        })
    }
}

/// The child is gone, for this reason. Nothing of its unanswered requests counts.
pub(super) struct Lost(pub String);

pub(super) struct Child {
    process: Process,
    pipes: Pipes,
    /// The bytes that have been read, and are not yet a whole frame or have not been taken.
    incoming: Vec<u8>,
}

impl Child {
    pub fn spawn(python: &Python, site: &Site, waker: Waker) -> Result<Self> {
        let shell = (python.command)()?.logged_as("python");
        let cannot = |error| {
            Error::fatal(format_args!(
                "cannot start `{}`: {error}. Each node needs Python 3.10 or later",
                shell.program()
            ))
        };
        let (process, stdin, stdout) =
            Process::spawn(&shell, &site.folder, &site.name).map_err(cannot)?;
        let pipes = Pipes::new(stdin, stdout, waker, &site.name).map_err(cannot)?;
        Ok(Self { process, pipes, incoming: Vec::new() })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Fails if the child has ended while it had nothing to do.
    pub fn check_alive(&mut self) -> Result<(), Lost> {
        if self.process.status().is_some() { Err(self.ended()) } else { Ok(()) }
    }

    pub fn send(&mut self, request: Request) {
        self.pipes.outgoing.extend_from_slice(&request.into_frame());
        self.pipes.write();
    }

    /// Waits for the next reply, for at most `limit`, or only briefly once the worker `is_stopping`.
    pub fn receive(
        &mut self,
        mut limit: Duration,
        is_stopping: impl Fn() -> bool,
    ) -> Result<Reply, Lost> {
        let asked = Instant::now();
        loop {
            if let Some(reply) = self.poll(LOOK_EVERY)? {
                return Ok(reply);
            }
            if is_stopping() {
                limit = limit.min(asked.elapsed() + EXIT_TIME);
            }
            if asked.elapsed() >= limit {
                return Err(self.hung(limit));
            }
        }
    }

    /// Gives the next reply, if it comes without a pause of more than `patience`.
    pub fn poll(&mut self, patience: Duration) -> Result<Option<Reply>, Lost> {
        loop {
            if let Some(reply) = self.take_reply()? {
                return Ok(Some(reply));
            }
            if !patience.is_zero() {
                self.pipes.wait(patience);
            }
            let unwritten = self.pipes.unwritten();
            self.pipes.write();
            let has_written = self.pipes.unwritten() < unwritten;
            match self.pipes.read(Duration::ZERO) {
                None => return Err(self.ended()),
                Some([]) if has_written => {}
                // The child's own children may hold its stdout open.
                Some([]) => return self.check_alive().map(|()| None),
                Some(bytes) => self.incoming.extend_from_slice(bytes),
            }
        }
    }

    fn take_reply(&mut self) -> Result<Option<Reply>, Lost> {
        let Some((length, rest)) = self.incoming.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(self.kill("sent a reply of more than 1 GiB, or wrote to its own pipe"));
        }
        let Some(frame) = rest.get(..length) else { return Ok(None) };
        let reply = Reply::decode(frame).map_err(|flaw| self.kill(&format!("sent {flaw}")))?;
        self.incoming.drain(..4 + length);
        self.incoming.shrink_to(1 << 20);
        Ok(Some(reply))
    }

    /// Has the task woken when more comes, and at the latest after a fifth of a second.
    pub fn watch(&self) {
        self.pipes.watch(Duration::ZERO);
    }

    /// Kills a child that has not answered, once it has said where it is stuck.
    pub fn hung(&mut self, waited: Duration) -> Lost {
        let pid = Pid::from_raw(self.pid() as i32).filter(|_| self.process.status().is_none());
        if pid.is_some_and(|pid| kill_process(pid, Signal::USR1).is_ok()) {
            thread::sleep(DUMP_TIME);
        }
        let key = storm_topology::config::SUBPROCESS_TIMEOUT_SECS;
        self.kill(&format!(
            "did not answer for {} s (see `{key}`), and was killed",
            waited.as_secs()
        ))
    }

    fn ended(&mut self) -> Lost {
        let deadline = Instant::now() + EXIT_TIME;
        while self.process.status().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        match self.process.status() {
            Some(status) => self.kill(&format!("ended with {status}")),
            None => self.kill("closed its pipe"),
        }
    }

    fn kill(&mut self, what: &str) -> Lost {
        match self.process.kill() {
            output if output.is_empty() => Lost(format!("the Python process {what}")),
            output => Lost(format!("the Python process {what}\nits last output: {output}")),
        }
    }
}
