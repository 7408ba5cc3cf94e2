//! A spout whose child is asked for tuples, and told of acks and fails, one command at a time.
//!
//! Replay is the child's job, as in Storm. This side delays each `fail` by the usual back-off.
//! If the topology asks for a limit, it also rejects a record that has used up its retries, telling
//! the child `ack`.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Write;
use std::time::{Duration, Instant};

use storm_topology::config::MAX_RETRIES;

use super::Shell;
use super::child::{Child, END, LINGER, Phase, STEP, TURN, refusal, stream_of};
use super::message::{Emission, Message};
use super::spout_sync::{Command, Turns};
use crate::{
    Context, Due, ERRORS_STREAM, Error, FailReason, Next, Result, Retries, Spout, SpoutCollector,
    Value,
};

/// A child with nothing to emit is asked less often the longer that lasts, within these bounds.
const IDLE_WAIT: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];
/// A child need not replay what failed. Past this many such ids, their retries are forgotten.
const MAX_UNREPLAYED: usize = 1 << 18;
/// The watermark waits this long for a child to replay a record under the same id.
const REPLAY_TIME: Duration = Duration::from_secs(10);
/// At its close, the time for the child to take the acks and fails that it is still owed.
const CLOSE_TIME: Duration = Duration::from_secs(3);

/// A message id, as the JSON that the child wrote.
type Id = Box<[u8]>;

/// A spout that is a child process. See the [module](super).
#[derive(derive_more::Debug)]
#[debug("ShellSpout({shell:?})")]
pub struct ShellSpout {
    shell: Shell,
    running: Option<Running>,
}

/// A [`ShellSpout`]'s own name for a tuple in flight. It holds the tuple, to reject it whole.
#[derive(Debug)]
pub struct ShellId(Emission);

struct Running {
    child: Child,
    turns: Turns,
    /// What the child is yet to be told. It goes before any `next`, so max pending bounds it.
    commands: VecDeque<(Command, Option<Id>)>,
    retries: Retries<Id>,
    /// The records of the ids that wait in `retries`.
    failed: HashMap<Id, Value>,
    unreplayed: HashSet<Id>,
    /// The failures of which the child has lately been told, each with the time at which it was.
    told: VecDeque<(Duration, Id)>,
    /// Whether the child has said `done`, and nothing has failed since.
    done: bool,
    /// Whether the child has emitted since it was last sent `next`, and when it last did.
    emitted: bool,
    last_emit: Instant,
    idle_until: Instant,
}

impl ShellSpout {
    /// The child starts when the task opens.
    pub fn new(shell: Shell) -> Self {
        Self { shell, running: None }
    }

    fn running(&mut self) -> Result<&mut Running> {
        self.running.as_mut().ok_or_else(|| Error::fatal("the spout is not open"))
    }

    /// These hooks have no collector for what the child may emit in answer, so `wake` tells it.
    fn tell(&mut self, command: Command, id: Option<Id>) -> Result<()> {
        let running = self.running()?;
        running.commands.push_back((command, id));
        running.child.context.waker().wake();
        Ok(())
    }
}

impl Spout for ShellSpout {
    type Id = ShellId;

    fn open(&mut self, context: &Context) -> Result<()> {
        let retries = retries(context)?;
        let child = Child::start(&self.shell, context)?;
        self.running = Some(Running {
            turns: Turns::new(child.timeout),
            child,
            commands: VecDeque::new(),
            retries,
            failed: HashMap::new(),
            unreplayed: HashSet::new(),
            told: VecDeque::new(),
            done: false,
            emitted: false,
            last_emit: Instant::now(),
            idle_until: Instant::now(),
        });
        context.waker().wake();
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<ShellId>) -> Result<Next> {
        self.running()?.next(out)
    }

    fn ack(&mut self, ShellId(emission): ShellId) -> Result<()> {
        if let Some(id) = &emission.id {
            self.running()?.retries.acked(id);
        }
        self.tell(Command::Ack, emission.id)
    }

    fn fail(&mut self, ShellId(mut emission): ShellId, reason: &FailReason) -> Result<()> {
        let running = self.running()?;
        let id = emission.id.take().unwrap_or_default();
        let fields = running.child.fields(stream_of(&emission)).unwrap_or_default();
        let record = Value::Map(fields.iter().cloned().zip(emission.values).collect());
        running.failed.insert(id.clone(), record);
        running.retries.failed(id, reason);
        running.child.context.waker().wake();
        Ok(())
    }

    fn activate(&mut self) -> Result<()> {
        self.tell(Command::Activate, None)
    }

    fn deactivate(&mut self) -> Result<()> {
        self.tell(Command::Deactivate, None)
    }

    fn wake(&mut self, out: &mut SpoutCollector<ShellId>) -> Result<()> {
        let running = self.running()?;
        running.take_due_retries(out);
        if running.converse(Some(out), Duration::ZERO)? == 0 {
            running.child.check_alive(running.turns.open.map(|(_, asked)| asked))?;
        }
        running.child.pipes.watch(Duration::ZERO);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut running) = self.running.take() else { return Ok(()) };
        running.commands.extend(running.failed.drain().map(|(id, _)| (Command::Fail, Some(id))));
        let deadline = Instant::now() + CLOSE_TIME;
        // The death of a child has been reported by the call that saw it, or no longer matters.
        while !running.is_told()
            && Instant::now() < deadline
            && running.converse(None, STEP).is_ok()
        {}
        running.child.stop();
        Ok(())
    }
}

/// A bolt written for Storm fails good records during an outage, and counts on their replay. So
/// there is no limit unless the topology sets one, or takes the records that are given up on.
fn retries(context: &Context) -> Result<Retries<Id>> {
    let is_limited = context.config::<u32>(MAX_RETRIES)?.is_some()
        || context.components().any(|bolt| {
            bolt.inputs().any(|input| {
                input.component() == context.component().id() && input.stream() == ERRORS_STREAM
            })
        });
    let retries = Retries::new(context);
    Ok(if is_limited { retries } else { retries.without_limit() })
}

impl Running {
    fn next(&mut self, out: &mut SpoutCollector<ShellId>) -> Result<Next> {
        self.take_due_retries(out);
        if !self.commands.is_empty() {
            self.converse(Some(out), Duration::ZERO)?;
        }
        if !self.is_told() {
            return Ok(Next::Idle);
        }
        if self.done && self.retries.is_empty() {
            return Ok(Next::Done);
        }
        if self.done || self.retries.is_full() || Instant::now() < self.idle_until {
            return Ok(Next::Idle);
        }
        self.emitted = false;
        self.send(Command::Next, None)?;
        self.converse(Some(out), LINGER)?;
        Ok(if self.is_told() && (self.emitted || self.done) { Next::More } else { Next::Idle })
    }

    /// Whether the child has heard all its commands, and has answered.
    fn is_told(&self) -> bool {
        self.commands.is_empty() && self.turns.is_free()
    }

    fn take_due_retries(&mut self, out: &mut SpoutCollector<ShellId>) {
        let now = out.outbox.watermarks.reading_time();
        while let Some((_, id)) = self.told.pop_front_if(|(at, _)| now >= *at + REPLAY_TIME) {
            if self.unreplayed.contains(&id) {
                self.retries.release_watermark(&id);
            }
        }
        while let Some(due) = self.retries.next_due(out.now()) {
            match due {
                Due::Replay(id) => {
                    if self.unreplayed.len() >= MAX_UNREPLAYED {
                        self.unreplayed.drain().for_each(|id| self.retries.acked(&id));
                    }
                    self.failed.remove(&id);
                    self.unreplayed.insert(id.clone());
                    self.told.push_back((now, id.clone()));
                    self.commands.push_back((Command::Fail, Some(id)));
                }
                Due::GiveUp(id, cause) => {
                    let record = self.failed.remove(&id).unwrap_or_default();
                    let emission = Emission { id: Some(id), ..Emission::default() };
                    out.reject_tracked(ShellId(emission), Value::Null, record, cause);
                }
            }
        }
    }

    fn send(&mut self, command: Command, id: Option<Id>) -> Result<()> {
        let text = &mut self.child.pipes.outgoing;
        write!(text, r#"{{"command":"{}","id":"#, command.name())?;
        text.extend(id.as_deref().unwrap_or(b"\"\""));
        text.push(b'}');
        text.extend(END);
        self.turns.sent(command, Instant::now());
        self.done &= !matches!(command, Command::Fail | Command::Activate);
        Ok(())
    }

    /// Sends the commands and takes the answers, for as long as they come promptly. Returns how
    /// many bytes the last read found. With no collector, emits go nowhere.
    fn converse(
        &mut self,
        mut out: Option<&mut SpoutCollector<ShellId>>,
        mut patience: Duration,
    ) -> Result<usize> {
        let began = Instant::now();
        loop {
            while self.turns.is_ours(Instant::now())
                && let Some((command, id)) = self.commands.pop_front()
            {
                self.send(command, id)?;
                patience = patience.max(LINGER);
            }
            let bytes = self.child.exchange(patience)?;
            while let Some(message) = self.child.next_message()? {
                self.take(message, out.as_deref_mut())?;
            }
            if bytes == 0 || self.is_told() || began.elapsed() >= TURN {
                self.child.write();
                if self.turns.is_free() && !self.commands.is_empty() {
                    self.child.context.waker().wake();
                }
                return Ok(bytes);
            }
            patience = LINGER;
        }
    }

    fn take(&mut self, message: Message, out: Option<&mut SpoutCollector<ShellId>>) -> Result<()> {
        match (message, out) {
            (Message::Emit(emission), Some(out)) => self.emit(emission, out)?,
            (Message::Emit(emission), None) => self.child.answer(&emission, &[]),
            (Message::Done, _) => self.done = true,
            (Message::Sync, _) => {
                self.child.phase = Phase::Running;
                if self.turns.synced(Instant::now()) == Some(Command::Next) && !self.emitted {
                    let wait = (self.last_emit.elapsed() / 8).clamp(IDLE_WAIT[0], IDLE_WAIT[1]);
                    self.idle_until = Instant::now() + wait;
                }
            }
            (Message::Error(_), _) => {}
            _ => self.child.warn_once("sent a command that is not for spouts", "it is ignored"),
        }
        Ok(())
    }

    fn emit(&mut self, emission: Emission, out: &mut SpoutCollector<ShellId>) -> Result<()> {
        let how = self.child.address(&emission)?;
        self.emitted = true;
        self.last_emit = Instant::now();
        self.child.last_error = None;
        if let Some((record, cause)) = refusal(&emission) {
            self.child.answer(&emission, &[]);
            match emission.id {
                Some(_) => out.reject_tracked(ShellId(emission), Value::Null, record, cause),
                None => out.reject(record, cause),
            }
            return Ok(());
        }
        let pending = emission.id.as_ref().map(|id| {
            self.unreplayed.remove(id);
            ShellId(emission.clone())
        });
        let tasks = out.emit_with(how, pending, &emission.values);
        self.child.answer(&emission, tasks);
        Ok(())
    }
}
