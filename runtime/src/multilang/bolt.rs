//! A bolt whose child gets tuples in a pipeline, and answers whenever it likes.

use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use storm_topology::config::{
    DEFAULT_MAX_RETRIES, DEFAULT_SHELLBOLT_MAX_PENDING, MAX_RETRIES, SHELLBOLT_MAX_PENDING,
    TICK_FREQ_SECS,
};
use storm_topology::spec::ERRORS_STREAM;
use xxhash_rust::xxh3::xxh3_64;

use super::child::{Child, END, TURN, linger, refusal};
use super::ending::Ending;
use super::inputs::Inputs;
use super::message::{Emission, Message};
use super::pipes::PIPE_BYTES;
use super::window::Window;
use super::{Shell, blame, json};
use crate::{Bolt, Collector, Context, Emit, Error, Result, Tuple, Value, ValueRef};

/// Input pauses while this much waits for room in the pipe.
const MAX_UNWRITTEN_BYTES: usize = 4 * PIPE_BYTES;
/// A child flushes every message. Letting them gather for this long saves a wake-up for each.
const GATHER: Duration = Duration::from_millis(1);
/// The same for a child with this many inputs before it, whose latency is longer anyway. The
/// fastest children fill their pipe in about 5 ms.
const GATHER_WITH_BACKLOG: (Duration, i64) = (Duration::from_millis(3), 128);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A bolt that is a child process. See the [module](super).
pub struct ShellBolt {
    shell: Shell,
    running: Option<Running>,
}

struct Running {
    child: Child,
    window: Window,
    inputs: Inputs,
    max_retries: u32,
    /// An emit from the child's start-up, which had to wait for a collector.
    early: Option<Message>,
    /// The number of the last input that was sent.
    last_input: i64,
    tick: Option<Duration>,
    /// The number of the last tick.
    last_tick: i64,
    next_sweep: Instant,
    /// pystorm sends a `sync` after each exception, which answers no heartbeat.
    expects_extra_sync: bool,
    /// Whether the last thing that the child did to an input was to fail it.
    just_failed: bool,
    has_settled: bool,
    first_input: Option<Instant>,
    ending: Option<Ending>,
}

impl ShellBolt {
    /// The child starts when the task opens.
    pub fn new(shell: Shell) -> Self {
        Self { shell, running: None }
    }

    /// Runs `step`, and then tells the executor whether the child can take more.
    fn with(
        &mut self,
        out: &mut Collector,
        step: impl FnOnce(&mut Running, &mut Collector) -> Result<()>,
    ) -> Result<()> {
        let running = self.running.as_mut().ok_or_else(|| Error::fatal("the bolt is not open"))?;
        step(running, out)?;
        out.pause_input(running.ending.is_some() || running.is_full());
        Ok(())
    }
}

impl Bolt for ShellBolt {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.running = Some(Running::start(&self.shell, context)?);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.with(out, |running, out| running.send(input, out))
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        // Ticks do not pile up: none is sent while the last is unread.
        self.with(out, |running, _| match running.last_tick <= running.window.read {
            true => running.send_tick(),
            false => Ok(()),
        })
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        self.with(out, |running, out| running.serve(out).inspect_err(|error| running.blame(error)))
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.with(out, |running, _| {
            running.child.write();
            Ok(())
        })
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.with(out, |running, _| {
            running.ending = Some(Ending::new(Instant::now()));
            running.child.context.waker().wake();
            // A child that reports on ticks gets one behind its last input.
            running.send_tick()
        })
    }

    fn close(&mut self) -> Result<()> {
        if let Some(running) = self.running.take() {
            running.child.stop();
        }
        Ok(())
    }
}

impl fmt::Debug for ShellBolt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShellBolt").field(&self.shell).finish()
    }
}

impl Running {
    /// Most clients send their pid before the user's own start-up, so this also waits for a first
    /// `sync`. No input is in the child while it starts, and one that cannot start fails `open`.
    fn start(shell: &Shell, context: &Context) -> Result<Self> {
        let max_unread =
            context.config(SHELLBOLT_MAX_PENDING)?.unwrap_or(DEFAULT_SHELLBOLT_MAX_PENDING);
        let tick = context.config(TICK_FREQ_SECS)?.filter(|secs| *secs > 0);
        // Ids differ from child to child, and stay exact if JavaScript makes numbers of them.
        let (first, now) = (fastrand::i64(1..1 << 52), Instant::now());
        let mut this = Self {
            child: Child::start(shell, context)?,
            window: Window::new(first, max_unread.max(1), now),
            inputs: Inputs::default(),
            max_retries: context.config(MAX_RETRIES)?.unwrap_or(DEFAULT_MAX_RETRIES),
            early: None,
            last_input: first,
            tick: tick.map(Duration::from_secs),
            last_tick: first,
            next_sweep: now,
            expects_extra_sync: false,
            just_failed: false,
            has_settled: false,
            first_input: None,
            ending: None,
        };
        this.send_heartbeat()?;
        this.early = Some(this.child.await_message()?);
        context.waker().wake();
        Ok(this)
    }

    fn is_full(&self) -> bool {
        self.window.is_full()
            || self.child.pipes.unwritten() >= MAX_UNWRITTEN_BYTES
            || self.inputs.are_at_limit()
    }

    fn send(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let (number, text) = (self.window.sent + 1, &mut self.child.pipes.outgoing);
        let before = text.len();
        text.extend(br#"{"id":""#);
        ValueRef::Int(number).write_json(text);
        text.extend(br#"","task":"#);
        ValueRef::Int(input.source_task().0.into()).write_json(text);
        text.extend(br#","comp":"#);
        ValueRef::String(input.source_component()).write_json(text);
        text.extend(br#","stream":"#);
        ValueRef::String(input.stream()).write_json(text);
        text.extend(br#","tuple":"#);
        let start = text.len();
        json::write_list(input.values(), text);
        let (values, held) = (&text[start..], out.hold());
        if held.is_tracked() {
            let hash = xxh3_64(values);
            if blame::gives_up(hash, self.max_retries, Instant::now) {
                text.truncate(before);
                let cause =
                    format!("gave up after {} retries: it hangs the child", self.max_retries);
                held.reject(input.to_record(), cause);
                return Ok(());
            }
            self.inputs.add_tracked(number, held, hash);
        } else {
            let (copy, read) = (input.to_owned(), self.window.read);
            self.inputs.add_untracked(number, held, copy, values.len(), read);
        }
        text.push(b'}');
        text.extend(END);
        self.last_input = self.window.next_number();
        self.first_input.get_or_insert_with(Instant::now);
        if self.window.needs_heartbeat() {
            self.send_heartbeat()?;
            self.child.write();
        }
        Ok(())
    }

    /// Ticks and heartbeats have negative ids, which a child may ack or anchor to with no effect.
    fn send_system(&mut self, id: i64, rest: fmt::Arguments<'_>) -> Result<()> {
        write!(self.child.pipes.outgoing, r#"{{"id":"{}","task":-1,{rest}}}"#, -id)?;
        self.child.pipes.outgoing.extend(END);
        Ok(())
    }

    fn send_heartbeat(&mut self) -> Result<()> {
        self.window.sent_heartbeat(Instant::now());
        self.send_system(1, format_args!(r#""comp":null,"stream":"__heartbeat","tuple":[]"#))
    }

    fn send_tick(&mut self) -> Result<()> {
        let Some(every) = self.tick else { return Ok(()) };
        self.last_tick = self.window.next_number();
        let secs = every.as_secs();
        let rest = format_args!(r#""comp":"__system","stream":"__tick","tuple":[{secs}]"#);
        self.send_system(self.last_tick, rest)?;
        self.send_heartbeat()?;
        self.child.write();
        Ok(())
    }

    /// Takes in what the child has said, and serves the timers.
    fn serve(&mut self, out: &mut Collector) -> Result<()> {
        let began = Instant::now();
        // A child that waits for task ids will be back with its next emit at once.
        let mut is_waiting = self.take_messages(out)?;
        let mut reads = 0;
        let last_read = loop {
            let bytes =
                self.child.exchange(if reads == 0 { Duration::ZERO } else { linger(reads) })?;
            is_waiting |= self.take_messages(out)?;
            if !is_waiting || bytes == 0 || self.window.unread() == 0 || began.elapsed() >= TURN {
                break bytes;
            }
            reads += 1;
        };
        if last_read == 0 {
            self.child.check_alive(self.window.asked_at())?;
        }
        self.serve_timers()?;
        self.child.write();
        self.child.pipes.watch(match GATHER_WITH_BACKLOG {
            // Much output may come from a child that a full pipe is holding up.
            _ if is_waiting || last_read == 0 || last_read > PIPE_BYTES * 3 / 4 => Duration::ZERO,
            (longer, backlog) if self.window.unread() >= backlog => longer,
            _ => GATHER,
        });
        Ok(())
    }

    /// Returns whether the child asked for task ids.
    fn take_messages(&mut self, out: &mut Collector) -> Result<bool> {
        let (mut asked, mut emitted, mut settled) = (false, false, false);
        loop {
            let message = match self.early.take() {
                Some(early) => early,
                None if let Some(message) = self.child.next_message()? => message,
                None => break,
            };
            let is_extra_sync = std::mem::take(&mut self.expects_extra_sync);
            match message {
                Message::Emit(emission) => {
                    self.emit(&emission, out)?;
                    (asked, emitted) = (asked | emission.wants_task_ids, true);
                }
                Message::Ack(id) => settled |= self.settle(id, None),
                Message::Fail(id) => settled |= self.settle(id, Some(|why| Error::retry(why))),
                Message::Outage(id) => settled |= self.settle(id, Some(|why| Error::outage(why))),
                Message::ResetTimeout(Some(id)) => {
                    self.inputs.reset_timeout(id);
                    settled = true;
                }
                Message::Sync if !is_extra_sync => {
                    self.window.synced(Instant::now());
                    (self.child.started, self.child.last_error) = (true, None);
                    self.just_failed = false;
                }
                Message::Error(Value::String(text)) => {
                    let words: Vec<_> = text.split_whitespace().take(3).collect();
                    self.expects_extra_sync = matches!(words[..], ["Python", _, "raised"]);
                }
                _ => {}
            }
        }
        match &mut self.ending {
            Some(ending) if settled => ending.progressed(Instant::now()),
            Some(ending) if emitted => ending.emitted(Instant::now()),
            _ => {}
        }
        Ok(asked)
    }

    fn emit(&mut self, emission: &Emission, out: &mut Collector) -> Result<()> {
        let how = self.child.address(emission)?;
        let mut anchors = SmallVec::<[_; 2]>::new();
        for id in emission.anchors.iter().filter(|id| id.is_none_or(|id| id >= 0)) {
            match id.and_then(|id| self.inputs.held(id)) {
                Some(held) => anchors.push(held.clone()),
                None => self.child.warn_once(
                    "anchored an emit to an input that is settled or unknown",
                    "the new tuple is not replayed with that input, so emit before the ack",
                ),
            }
        }
        self.just_failed = false;
        let Some((record, cause)) = refusal(emission) else {
            let tasks = out.emit_with(how.anchored_to(&anchors[..]), &emission.values);
            self.child.answer(emission, tasks);
            return Ok(());
        };
        // `Collector::reject` cannot anchor, and the record must not be lost on its way.
        let errors = Emit::on(ERRORS_STREAM).anchored_to(&anchors[..]);
        if out.emit_with(errors, (&record, &cause, self.child.context.component().id())).is_empty()
        {
            out.reject(&record, cause);
        }
        self.child.answer(emission, &[]);
        Ok(())
    }

    /// Returns whether `id` was an input's. With no `failure`, it is acked.
    fn settle(&mut self, id: Option<i64>, failure: Option<fn(&str) -> Error>) -> bool {
        let Some(id) = id.filter(|id| id.unsigned_abs() <= self.window.sent as u64) else {
            self.child.warn_once("acked or failed an id that it was never sent", "it is ignored");
            return false;
        };
        self.window.settled(id.abs());
        (self.has_settled, self.just_failed) = (true, failure.is_some());
        if let Some(failure) = failure {
            // The last line of a traceback names the exception.
            let why = self.child.last_error.as_ref().and_then(|error| error.lines().last());
            self.inputs.fail(id, failure(why.unwrap_or("the child failed it")));
        } else {
            self.child.last_error = None;
            self.inputs.ack(id);
        }
        id > 0
    }

    fn serve_timers(&mut self) -> Result<()> {
        let now = Instant::now();
        self.serve_ending(now);
        if self.window.is_heartbeat_due(now, self.ending.is_some()) {
            self.send_heartbeat()?;
        }
        if now < self.next_sweep {
            return Ok(());
        }
        self.next_sweep = now + SWEEP_EVERY;
        let context = &self.child.context;
        let expired = context.message_timeout().map_or(0, |limit| self.inputs.expire(now, limit));
        if expired > 0 {
            context.report_error(format_args!(
                "the child neither acked nor failed {expired} inputs within the message timeout"
            ));
        }
        // Tells the executor, which waits only so long at the end, that the child is still at it.
        if let Some(held) = self.inputs.any_untracked().filter(|_| self.ending.is_some()) {
            held.reset_timeout();
        }
        Ok(())
    }

    /// Lets the end of input pass once the child has read everything and has done with it. No
    /// spout waits for untracked inputs, so they are waited for here, with ticks going on for a
    /// child that works in batches.
    fn serve_ending(&mut self, now: Instant) {
        let Some(ending) = &mut self.ending else { return };
        let timeout = self.child.context.message_timeout();
        if self.window.read < self.last_input {
            ending.progressed(now);
        } else if !self.window.is_synced() {
            // Its answer to the last tick, or to the last input, is still to come.
        } else if self.inputs.any_untracked().is_none()
            || ending.is_over(
                now,
                self.first_input.filter(|_| !self.has_settled),
                timeout,
                self.tick,
            )
        {
            if self.inputs.any_untracked().is_some() {
                self.child.warn_once("left inputs unacked", "the end of input has waited for them");
            }
            self.inputs.ack_untracked();
            self.ending = None;
        }
    }

    /// A child that fails an input as it dies, as pystorm does, has named the cause itself.
    fn blame(&mut self, error: &Error) {
        if !self.just_failed {
            self.inputs.blame(self.window.read + 1, self.child.has_hung, error);
        }
        self.inputs.reject_untracked();
    }
}
