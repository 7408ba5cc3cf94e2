//! A bolt whose child gets tuples in a pipeline, and answers whenever it likes.

mod answers;

use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};

use storm_topology::config::{
    DEFAULT_MAX_RETRIES, DEFAULT_SHELLBOLT_MAX_PENDING, MAX_RETRIES, SHELLBOLT_MAX_PENDING,
    TICK_FREQ_SECS,
};
use xxhash_rust::xxh3::xxh3_64;

use super::Shell;
use super::child::{Child, END};
use super::end_of_input::Ending;
use super::inputs::Inputs;
use super::message::Message;
use super::pipes::PIPE_BYTES;
use super::read_window::ReadWindow;
use crate::bolt::Host;
use crate::value::write_json_list;
use crate::{Bolt, Collector, Context, Error, Held, Result, Tuple, ValueRef};

/// Input pauses while this much waits for room in the pipe.
const MAX_UNWRITTEN_BYTES: usize = 4 * PIPE_BYTES;

/// A bolt that is a child process. See the [module](super).
#[derive(derive_more::Debug)]
#[debug("ShellBolt({shell:?})")]
pub struct ShellBolt {
    shell: Shell,
    running: Option<Running>,
}

struct Running {
    child: Child,
    window: ReadWindow,
    inputs: Inputs,
    /// An input that is to be tried alone, once the child has settled the others.
    isolated: Option<Isolated>,
    /// Since when the search for a bad input has held input back, with nothing settled.
    held_back_since: Option<Instant>,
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
    /// Whether the child has been seen to read past an input before settling it.
    reads_ahead: bool,
    first_input: Option<Instant>,
    ending: Option<Ending>,
    /// The number before that of the first thing sent.
    first: i64,
    /// What was sent before this number has been rolled back.
    rolled_back: i64,
}

struct Isolated {
    held: Held,
    hash: u64,
    /// The input's message, from behind its id.
    text: Vec<u8>,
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

    fn as_host(&mut self) -> Option<&mut dyn Host> {
        Some(self.running.as_mut()?)
    }
}

impl Host for Running {
    fn roll_back(&mut self) -> Result<()> {
        self.inputs = Inputs::new(&self.child.context);
        self.isolated = None;
        self.ending = None;
        // The answer to this heartbeat shows that the child has read all that is void.
        self.rolled_back = self.window.next_number();
        self.send_heartbeat()?;
        self.child.context.waker().wake();
        Ok(())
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
        let first = fastrand::i64(1..1 << 52);
        let now = Instant::now();
        let mut this = Self {
            child: Child::start(shell, context)?,
            window: ReadWindow::new(first, max_unread.max(1), now),
            inputs: Inputs::new(context),
            isolated: None,
            held_back_since: None,
            max_retries: context.config(MAX_RETRIES)?.unwrap_or(DEFAULT_MAX_RETRIES),
            early: None,
            last_input: first,
            tick: tick.map(Duration::from_secs),
            last_tick: first,
            next_sweep: now,
            expects_extra_sync: false,
            just_failed: false,
            has_settled: false,
            reads_ahead: false,
            first_input: None,
            ending: None,
            first,
            rolled_back: first,
        };
        this.send_heartbeat()?;
        this.early = Some(this.child.await_message()?);
        context.waker().wake();
        Ok(this)
    }

    fn is_full(&self) -> bool {
        self.window.is_full()
            || self.child.pipes.unwritten() >= MAX_UNWRITTEN_BYTES
            || self.is_held_back_by_search()
    }

    fn is_held_back_by_search(&self) -> bool {
        self.inputs.are_at_limit() || self.isolated.is_some()
    }

    fn send(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let number = self.window.sent + 1;
        let text = &mut self.child.pipes.outgoing;
        let before = text.len();
        write_id(number, text);
        let after_id = text.len();
        text.extend(br#"","task":"#);
        ValueRef::Int(input.source_task().0.into()).write_json(text);
        text.extend(br#","comp":"#);
        ValueRef::String(input.source_component()).write_json(text);
        text.extend(br#","stream":"#);
        ValueRef::String(input.stream()).write_json(text);
        text.extend(br#","tuple":"#);
        let start = text.len();
        write_json_list::<true>(input.values(), text);
        let values = &text[start..];
        let held = out.hold();
        if held.is_awaited() {
            let hash = xxh3_64(values);
            if self.inputs.hangs_children(hash, self.max_retries) {
                text.truncate(before);
                let cause =
                    format!("gave up after {} retries: it hangs the child", self.max_retries);
                held.reject(input.to_record(), cause);
                return Ok(());
            }
            if self.inputs.must_wait(hash) {
                self.isolated = Some(Isolated { held, hash, text: text.split_off(after_id) });
                text.truncate(before);
                return Ok(());
            }
            self.inputs.add_tracked(number, held, hash);
        } else {
            self.inputs.add_untracked(number, held, values.len(), self.window.read);
        }
        self.end_input()
    }

    fn send_isolated_if_due(&mut self) -> Result<()> {
        let due = self.isolated.take_if(|isolated| !self.inputs.must_wait(isolated.hash));
        let Some(Isolated { held, hash, text }) = due else { return Ok(()) };
        let number = self.window.sent + 1;
        write_id(number, &mut self.child.pipes.outgoing);
        self.child.pipes.outgoing.extend(text);
        self.inputs.add_tracked(number, held, hash);
        self.end_input()
    }

    /// Ends the message of an input, and counts it as sent.
    fn end_input(&mut self) -> Result<()> {
        self.child.pipes.outgoing.push(b'}');
        self.child.pipes.outgoing.extend(END);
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
}

/// Begins the message of an input.
fn write_id(number: i64, text: &mut Vec<u8>) {
    text.extend(br#"{"id":""#);
    ValueRef::Int(number).write_json(text);
}
