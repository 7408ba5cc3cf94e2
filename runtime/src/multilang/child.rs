//! What spouts and bolts share of a child: its start, its logs and metrics, and its end.
//!
//! Times here are the system's, since a real process does not follow a test's clock.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use storm_topology::config::{
    DEFAULT_START_TIMEOUT_SECS, DEFAULT_SUBPROCESS_TIMEOUT_SECS, SUBPROCESS_TIMEOUT_SECS,
    SUPERVISOR_WORKER_TIMEOUT_SECS, WORKER_START_TIMEOUT_SECS,
};
use tempfile::TempDir;

use super::Shell;
use super::frames::{Frames, MAX_MESSAGE_BYTES};
use super::handshake::handshake;
use super::message::{Emission, Message};
use super::pipes::Pipes;
use super::process::{Process, log_output};
use crate::value::write_json_list;
use crate::{Context, DEFAULT_STREAM, Emit, Error, Result, TaskId, Value, ValueRef};

/// storm.js splits on exactly this.
pub(super) const END: &[u8] = b"\nend\n";
/// How long to wait in place for a child that is expected to answer at once. Going to sleep and
/// being woken would cost several times as much as the answer.
pub(super) const LINGER: Duration = Duration::from_micros(500);
/// How long one call may go on talking to a child before the executor gets its turn.
pub(super) const TURN: Duration = Duration::from_millis(5);
/// The step of the waits that block, at the child's start and end.
pub(super) const STEP: Duration = Duration::from_millis(5);

/// A silent child that is using the CPU gets this many timeouts.
const BUSY_TIMEOUTS: u32 = 10;
/// The time to exit by itself, once its stdin or stdout has closed.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// This is room for the largest tuple with every byte escaped. Only unread answers can pile up
/// beyond it.
const MAX_UNWRITTEN_BYTES: usize = 8 * MAX_MESSAGE_BYTES;
const MAX_ERROR_BYTES: usize = 1500;

pub(super) struct Child {
    pub context: Context,
    pub pipes: Pipes,
    process: Process,
    frames: Frames,
    command: String,
    streams: Vec<(String, Vec<String>)>,
    /// The process that speaks, which a wrapper script may have started.
    protocol_pid: u32,
    pub phase: Phase,
    pub timeout: Duration,
    start_timeout: Duration,
    /// The child's last sign of life, and whether there has been one since that was noted.
    heard_at: Instant,
    heard: bool,
    /// When the child's CPU time was read in this silence, and what it was.
    cpu: Option<(Instant, Duration)>,
    /// What the child last reported, until it shows that it has moved on.
    pub last_error: Option<String>,
    warned: BTreeSet<&'static str>,
    _pid_dir: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Starting,
    /// The child has got through its start-up, and so is held to the shorter timeout.
    Running,
    /// The child was killed for its silence.
    Hung,
}

/// How long a child may be silent.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub start: Duration,
    pub call: Duration,
}

pub(crate) fn timeouts(context: &Context) -> Result<Timeouts> {
    let secs = |key| context.config::<u64>(key);
    let call = secs(SUBPROCESS_TIMEOUT_SECS)?.or(secs(SUPERVISOR_WORKER_TIMEOUT_SECS)?);
    let call = call.unwrap_or(DEFAULT_SUBPROCESS_TIMEOUT_SECS);
    let start = secs(WORKER_START_TIMEOUT_SECS)?.unwrap_or(DEFAULT_START_TIMEOUT_SECS);
    Ok(Timeouts { start: Duration::from_secs(start.max(call)), call: Duration::from_secs(call) })
}

impl Child {
    /// Starts it, and waits for its half of the handshake.
    pub fn start(shell: &Shell, context: &Context) -> Result<Self> {
        let timeouts = timeouts(context)?;
        let resources = context.resources_dir();
        let cwd = shell.cwd.as_ref().map_or(resources.into(), |cwd| resources.join(cwd));
        let command = shell.program().to_owned();
        let cannot = |error| {
            Error::fatal(format_args!("cannot start `{command}` in {}: {error}", cwd.display()))
        };
        let pid_dir = TempDir::with_prefix_in("pids-", context.scratch_dir()).map_err(cannot)?;
        // A thread's name decides whose log level applies to it.
        let name = format!("{}[{}]", context.component().id(), context.task_id());
        let (process, stdin, stdout) = Process::spawn(shell, &cwd, &name).map_err(cannot)?;
        context.count_cpu_of(process.pid());
        let mut pipes = Pipes::new(stdin, stdout, context.waker(), &name).map_err(cannot)?;
        serde_json::to_writer(&mut pipes.outgoing, &handshake(context, pid_dir.path())?)?;
        pipes.outgoing.extend(END);
        let streams = context.component().streams();
        let mut child = Self {
            context: context.clone(),
            pipes,
            protocol_pid: process.pid(),
            process,
            frames: Frames::default(),
            command,
            streams: streams.map(|(name, fields)| (name.into(), fields.into())).collect(),
            phase: Phase::Starting,
            timeout: timeouts.call,
            start_timeout: timeouts.start,
            heard_at: Instant::now(),
            heard: false,
            cpu: None,
            last_error: None,
            warned: BTreeSet::new(),
            _pid_dir: pid_dir,
        };
        let Message::Pid(pid) = child.await_message()? else {
            return Err(child.kill_with_error("sent a command before its pid"));
        };
        child.protocol_pid = pid.try_into().unwrap_or(child.protocol_pid);
        Ok(child)
    }

    /// Blocks until it sends more than logs, errors and metrics.
    pub fn await_message(&mut self) -> Result<Message> {
        let asked = Instant::now();
        loop {
            match self.next_message()? {
                Some(Message::Error(_)) => {}
                Some(message) => return Ok(message),
                None if self.exchange(10 * STEP)? == 0 => self.check_alive(Some(asked))?,
                None => {}
            }
        }
    }

    /// Writes what it can, then reads once, with a wait of at most `patience`. Returns how many
    /// bytes came. Take every message before the next call, or the child's end may hide some.
    pub fn exchange(&mut self, patience: Duration) -> Result<usize> {
        self.write();
        if self.pipes.unwritten() > MAX_UNWRITTEN_BYTES {
            return Err(self.kill_with_error("does not read the task ids that its emits ask for"));
        }
        let Some(bytes) = self.pipes.read(patience) else { return Err(self.ended()) };
        self.frames.push(bytes);
        Ok(bytes.len())
    }

    pub fn write(&mut self) {
        self.heard |= self.pipes.write();
    }

    /// The next message of those that were read. Logs and metrics are served on the way.
    pub fn next_message(&mut self) -> Result<Option<Message>> {
        loop {
            let message = self.frames.next(|text| log_output("stdout", text));
            let Some(message) = message.map_err(|what| self.kill_with_error(&what))? else {
                return Ok(None);
            };
            self.heard = true;
            match message {
                Message::Log(text, level) => log(&text_of(text), &level),
                Message::Metric(name, params) => self.count(&text_of(name), &params),
                Message::Unknown(command) => self.warn_once("sent an unknown command", &command),
                Message::Wrong(what) => return Err(self.kill_with_error(what)),
                Message::Error(text) => {
                    let text = text_of(text);
                    self.context.report_error(text.trim());
                    // A traceback ends with its cause.
                    let cut = text.ceil_char_boundary(text.len().saturating_sub(MAX_ERROR_BYTES));
                    self.last_error = Some(text[cut..].trim().into());
                    return Ok(Some(Message::Error(Value::String(text))));
                }
                other => return Ok(Some(other)),
            }
        }
    }

    /// Adds to a metric, as Storm's `CountShellMetric` does.
    fn count(&mut self, name: &str, params: &Value) {
        match params {
            Value::Null => self.context.metric(name).add(1.0),
            Value::Int(amount) => self.context.metric(name).add(*amount as f64),
            Value::Float(amount) => self.context.metric(name).add(*amount),
            _ => self.warn_once("sent a metric that is not a number", name),
        }
    }

    /// Logs a harmless mistake, the first time that this child makes it.
    pub fn warn_once(&mut self, what: &'static str, detail: &str) {
        if self.warned.insert(what) {
            tracing::warn!("the child {what}: {detail}");
        }
    }

    /// Where an emit goes. One that breaks the declarations ends the
    /// child here, before an ack that follows it can be taken.
    pub fn address<'a>(&mut self, emission: &'a Emission) -> Result<Emit<'a>> {
        let stream = stream_of(emission);
        let count = emission.values.len();
        let what = match self.fields(stream) {
            Some(fields) if fields.len() == count => {
                return Ok(emission.direct.into_iter().fold(Emit::on(stream), Emit::direct));
            }
            Some(fields) => {
                format!("emitted {count} values on stream {stream:?}, whose fields are {fields:?}")
            }
            None => format!("emitted on stream {stream:?}, which is not among its `outputs`"),
        };
        Err(self.kill_with_error(&what))
    }

    pub fn fields(&self, stream: &str) -> Option<&[String]> {
        self.streams.iter().find(|(name, _)| name == stream).map(|(_, fields)| &fields[..])
    }

    /// Tells it where an emit went, if it asked.
    pub fn answer(&mut self, emission: &Emission, tasks: &[TaskId]) {
        if emission.wants_task_ids {
            let ids = tasks.iter().map(|task| ValueRef::Int(task.0.into()));
            write_json_list::<false>(ids, &mut self.pipes.outgoing);
            self.pipes.outgoing.extend(END);
        }
    }

    /// When the child last gave a sign of life. One is dated when this is called, not when it was
    /// read, so that time spent waiting for our own emits is no silence of the child's.
    pub fn heard_at(&mut self) -> Instant {
        if std::mem::take(&mut self.heard) {
            self.heard_at = Instant::now();
            self.cpu = None;
        }
        self.heard_at
    }

    /// Ends a child that has exited, or has been silent for too long since it was `asked`
    /// something. Call it when a read has found nothing.
    pub fn check_alive(&mut self, asked: Option<Instant>) -> Result<()> {
        let heard_at = self.heard_at();
        if heard_at.elapsed() < 10 * STEP {
            return Ok(());
        }
        // Its own children may hold stdout open. Once they are gone, the reads come to an end.
        if self.process.status().is_some() {
            self.process.kill();
            return match self.pipes.read(STEP).filter(|bytes| !bytes.is_empty()) {
                Some(bytes) => {
                    self.frames.push(bytes);
                    Ok(())
                }
                None => Err(self.ended()),
            };
        }
        let Some(silence) = asked.map(|asked| asked.max(heard_at).elapsed()) else { return Ok(()) };
        let (limit, key) = match self.phase {
            Phase::Running | Phase::Hung => (self.timeout, SUBPROCESS_TIMEOUT_SECS),
            Phase::Starting => (self.start_timeout, WORKER_START_TIMEOUT_SECS),
        };
        if silence < limit / 2 {
            return Ok(());
        }
        let cpu_use = || self.process.cpu_use(self.protocol_pid);
        let (since, before) = *self.cpu.get_or_insert_with(|| (Instant::now(), cpu_use().0));
        if silence < limit || since.elapsed() < limit / 2 {
            return Ok(());
        }
        // On a saturated machine, a child that computes may get next to no time.
        let (used, is_runnable) = cpu_use();
        let busy = is_runnable || used.saturating_sub(before) > since.elapsed() / 20;
        if busy && self.phase == Phase::Running && silence < limit * BUSY_TIMEOUTS {
            self.cpu = Some((Instant::now(), used));
            return Ok(());
        }
        self.phase = Phase::Hung;
        let secs = silence.as_secs();
        Err(self
            .kill_with_error(&format!("sent nothing for {secs} s (see `{key}`), and was killed")))
    }

    fn ended(&mut self) -> Error {
        let deadline = Instant::now() + EXIT_TIME;
        while self.process.status().is_none() && Instant::now() < deadline {
            thread::sleep(STEP);
        }
        log_output("stdout", self.frames.unfinished());
        match self.process.status() {
            Some(status) => self.kill_with_error(&format!("ended with {status}")),
            None => self.kill_with_error("closed its stdout"),
        }
    }

    /// Kills it, and makes the error that has it replaced.
    pub fn kill_with_error(&mut self, what: &str) -> Error {
        let mut error = format!("the child `{}` {what}", self.command);
        let stderr = Some(self.process.kill()).filter(|text| !text.is_empty());
        for (label, text) in [("last error", &self.last_error), ("stderr", &stderr)] {
            error.extend(text.iter().map(|text| format!("\nits {label}: {text}")));
        }
        Error::fatal(error)
    }

    /// Closes its stdin, and gives it a moment to exit. What it still says is dropped, since
    /// Storm's clients report the end of their input as an error.
    pub fn stop(mut self) {
        self.pipes.write();
        self.pipes.close_stdin();
        let deadline = Instant::now() + EXIT_TIME;
        while self.process.status().is_none() && Instant::now() < deadline {
            if self.pipes.read(STEP).is_none() {
                thread::sleep(STEP);
            }
        }
    }
}

/// The wait in place for the next answer, after this many prompt ones in a row. A wait that ends
/// after the kernel's next tick needs no timer of its own, which is dear in a virtual machine.
pub(super) fn linger(answers: u32) -> Duration {
    if answers < 8 { LINGER } else { TURN }
}

pub(super) fn stream_of(emission: &Emission) -> &str {
    emission.stream.as_deref().unwrap_or(DEFAULT_STREAM)
}

/// The record and cause with which to reject an emit whose values cannot travel.
pub(super) fn refusal(emission: &Emission) -> Option<(Value, String)> {
    let (flaw, json) = emission.flaw.as_ref()?;
    let record = [("stream", stream_of(emission)), ("tuple", json)];
    let record = record.map(|(key, text)| (key.to_string(), Value::from(text)));
    Some((Value::Map(record.into()), format!("the child emitted a tuple in which {flaw}")))
}

fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn log(text: &str, level: &Value) {
    match level {
        Value::Int(0) => tracing::trace!("{text}"),
        Value::Int(1) => tracing::debug!("{text}"),
        Value::Int(3) => tracing::warn!("{text}"),
        Value::Int(4) => tracing::error!("{text}"),
        _ => tracing::info!("{text}"),
    }
}
