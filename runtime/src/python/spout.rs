//! A spout in Python, as its executor sees it.
//!
//! Each exchange is a *turn*: the child hears of acks and fails, and emits a burst of tuples. Its
//! positions come with each burst. They count for a checkpoint once that burst and all before it
//! have been processed, so the spout keeps no books of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pickle::Request;
use super::reply::{Effect, Reply, garbled};
use super::session::{Fault, Session};
use super::{Declared, Python};
use crate::engine::transport::credit::MAX_BATCH_TUPLES;
use crate::{Context, DEFAULT_STREAM, Due, Emit, Entries, Error, FailReason, Guarantee, Next};
use crate::{Result, Retries, Spout, SpoutCollector, Value, Values};

pub(super) struct PythonSpout {
    python: Arc<Python>,
    open: Option<Open>,
}

struct Open {
    session: Session,
    hooks: Hooks,
    /// Whether tuples have trees, and so may fail.
    is_tracking: bool,
    is_active: bool,
    /// Whether the child has said that its input is used up, and has heard of no fail since.
    is_done: bool,

    pending: foldhash::HashMap<u64, Pending>,
    next_id: u64,
    retries: Retries<u64>,
    /// The child's number for the next tuple that has an id of the user's.
    next_number: i64,
    /// The numbers of the tuples that the child is yet to hear of.
    acked: Vec<i64>,
    failed: Vec<i64>,

    /// The bursts from the oldest that has a pending tuple on, if the spout rewinds.
    bursts: VecDeque<Burst>,
    /// The positions before which every tuple has been processed.
    positions: Value,
    /// The positions in each checkpoint that may yet be committed.
    snapshots: VecDeque<(u64, Value)>,
}

/// Which of its optional hooks the class has.
#[derive(Deserialize)]
struct Hooks {
    fail: bool,
    committed: bool,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Status {
    More,
    Idle,
    Done,
}

struct Pending {
    /// The child's number for the tuple, if it has an id of the user's.
    number: Option<i64>,
    /// The tuple's stream and values, if it is sent again from here when it fails.
    copy: Option<(Option<String>, Vec<Value>)>,
}

struct Burst {
    /// The first id of the next burst.
    end: u64,
    pending: u64,
    positions: Value,
}

/// A task's entry in a checkpoint.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// How many tasks the spout had.
    tasks: usize,
    positions: BTreeMap<String, Value>,
}

impl PythonSpout {
    pub fn new(python: Arc<Python>) -> Self {
        Self { python, open: None }
    }

    #[inline]
    fn opened(&mut self) -> Result<&mut Open> {
        self.open.as_mut().ok_or_else(|| Error::fatal("not open"))
    }
}

fn entry_name(context: &Context) -> String {
    format!("task {}", context.task_index())
}

/// The stored positions of all tasks, with this one's last, since those win.
fn restored_positions(context: &Context) -> Result<Vec<Value>> {
    let entries = context.restored();
    let own_name = entry_name(context);
    let tasks = context.component().tasks().len();
    let own: Option<Stored> = entries.get(&own_name)?;
    let is_rescaled = own.as_ref().is_none_or(|own| own.tasks != tasks);
    let mut all = Vec::new();
    for name in entries.names().filter(|name| *name != own_name) {
        all.extend(entries.get::<Stored>(name)?);
    }
    all.extend(own);
    let mut seen = BTreeMap::new();
    for (name, position) in all.iter().flat_map(|it| &it.positions).filter(|_| is_rescaled) {
        if seen.insert(name, position).is_some_and(|other| other != position) {
            return Err(Error::fatal(format_args!(
                "several tasks have stored the position {name:?}, so their number cannot change: \
                 name each position for the part of the input that it is in"
            )));
        }
    }
    Ok(all.into_iter().map(|stored| Value::Map(stored.positions)).collect())
}

impl Open {
    /// A new child would not know the ids and positions of the old, so a lost one ends the task.
    fn call(&mut self, request: Request) -> Result<Reply> {
        if !self.session.has_child() {
            return Err(Error::fatal("the Python process is gone"));
        }
        self.session.call(request).map_err(Fault::into_fatal)
    }

    fn rewinds(&self) -> bool {
        self.session.python.declared == Declared::Spout { rewinds: true }
    }

    fn has_news(&self) -> bool {
        !(self.acked.is_empty() && self.failed.is_empty())
    }

    fn ask(&mut self, allowance: u32) -> Result<Reply> {
        let mut request = Request::new("turn");
        request.integers(self.acked.drain(..));
        request.integers(self.failed.drain(..));
        request.integer(allowance.into());
        self.call(request)
    }

    fn take_turn(&mut self, allowance: u32, out: &mut SpoutCollector<u64>) -> Result<Status> {
        let reply = self.ask(allowance)?;
        let first_id = self.next_id;
        let mut number = None;
        let mut emitted = 0;
        for effect in reply.effects(0) {
            match effect? {
                Effect::Marker(_) => {
                    number = Some(self.next_number);
                    self.next_number += 1;
                }
                Effect::Emit(stream, values) => {
                    emitted += 1;
                    self.emit(stream, values, number.take(), out);
                }
                Effect::Reject(cause, record) => {
                    let id = self.track(Pending { number: number.take(), copy: None });
                    out.reject_tracked(id, Value::Null, record.cloned().unwrap_or_default(), cause);
                }
                _ => return Err(garbled()),
            }
        }
        if self.rewinds() {
            self.end_burst(self.next_id - first_id, reply.stored_value());
        }
        // The next turn may block, and these tuples should not wait for it.
        if emitted > 0 && emitted < allowance.min(MAX_BATCH_TUPLES / 8) {
            out.outbox.flush();
        }
        // The child may have an ack or a fail to try again, in another turn.
        self.is_done &= reply.failure().is_none();
        reply.succeeded()?.detail()
    }

    #[inline]
    fn emit(
        &mut self,
        stream: &str,
        values: impl Values,
        number: Option<i64>,
        out: &mut SpoutCollector<u64>,
    ) {
        let named = Some(stream).filter(|stream| *stream != DEFAULT_STREAM);
        let is_replayed_here = self.is_tracking && !(number.is_some() && self.hooks.fail);
        let copy = is_replayed_here.then(|| (named.map(String::from), values.to_values()));
        let id =
            (is_replayed_here || number.is_some()).then(|| self.track(Pending { number, copy }));
        match (named, id) {
            (None, None) => out.emit(values),
            (None, Some(id)) => out.emit_tracked(id, values),
            (Some(stream), id) => _ = out.emit_with(Emit::on(stream), id, values),
        }
    }

    #[inline]
    fn track(&mut self, pending: Pending) -> u64 {
        self.pending.insert(self.next_id, pending);
        self.next_id += 1;
        self.next_id - 1
    }

    fn end_burst(&mut self, pending: u64, positions: Value) {
        if !self.is_tracking {
            self.positions = positions;
            return;
        }
        // Of the bursts that are done with, only the latest in a row matters.
        self.bursts.pop_back_if(|last| last.pending == 0 && pending == 0);
        self.bursts.push_back(Burst { end: self.next_id, pending, positions });
        self.advance_positions();
    }

    fn advance_positions(&mut self) {
        while let Some(burst) = self.bursts.pop_front_if(|burst| burst.pending == 0) {
            self.positions = burst.positions;
        }
    }

    /// Forgets a tuple. Returns the child's number for it, if it has one.
    #[inline]
    fn settle(&mut self, id: u64) -> Option<i64> {
        let number = self.pending.remove(&id)?.number;
        let index = self.bursts.partition_point(|burst| burst.end <= id);
        if let Some(burst) = self.bursts.get_mut(index) {
            burst.pending -= 1;
            self.advance_positions();
        }
        // No `next` would come to tell the child.
        if number.is_some() && (self.is_done || !self.is_active) {
            self.session.context.waker().wake();
        }
        number
    }

    fn replay_due(&mut self, out: &mut SpoutCollector<u64>) {
        while let Some(due) = self.retries.next_due(out.now()) {
            let (Due::Replay(id) | Due::GiveUp(id, _)) = due;
            let Some(Pending { copy: Some((stream, values)), .. }) = self.pending.get(&id) else {
                continue;
            };
            let stream = stream.as_deref().unwrap_or(DEFAULT_STREAM);
            match due {
                Due::Replay(_) => _ = out.emit_with(Emit::on(stream), Some(id), values),
                Due::GiveUp(_, cause) => {
                    let fields = self.session.context.component().fields(stream);
                    let record = crate::tuple::record(fields.unwrap_or_default(), values.clone());
                    out.reject_tracked(id, Value::Null, record, cause);
                }
            }
        }
    }
}

impl Spout for PythonSpout {
    type Id = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        let (session, hooks) = Session::open(self.python.clone(), context)?;
        let is_acking = context.shared().plan.settings.acking;
        let mut open = Open {
            session,
            hooks,
            is_tracking: is_acking && context.guarantee() == Guarantee::AtLeastOnce,
            is_active: false,
            is_done: false,
            pending: Default::default(),
            next_id: 0,
            retries: Retries::new(context),
            next_number: 0,
            acked: Vec::new(),
            failed: Vec::new(),
            bursts: VecDeque::new(),
            positions: Value::Null,
            snapshots: VecDeque::new(),
        };
        if open.rewinds() {
            let mut request = Request::new("rewind");
            request.owned(&Value::List(restored_positions(context)?));
            open.positions = open.call(request)?.succeeded()?.stored_value();
        }
        self.open = Some(open);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        let open = self.opened()?;
        open.replay_due(out);
        let max_pending = open.session.context.own().settings.max_spout_pending;
        let room = max_pending.saturating_sub(*out.trees.pending(out.task)).min(MAX_BATCH_TUPLES);
        let allowance = if open.is_done || open.retries.is_full() { 0 } else { room };
        if allowance > 0 || open.has_news() {
            match open.take_turn(allowance, out)? {
                Status::More if allowance > 0 => return Ok(Next::More),
                Status::Done => open.is_done = true,
                Status::More | Status::Idle => {}
            }
        }
        Ok(if open.is_done && open.retries.is_empty() { Next::Done } else { Next::Idle })
    }

    fn wake(&mut self, out: &mut SpoutCollector<u64>) -> Result<()> {
        let open = self.opened()?;
        if open.has_news() { open.take_turn(0, out).map(drop) } else { Ok(()) }
    }

    #[inline]
    fn ack(&mut self, id: u64) -> Result<()> {
        let open = self.opened()?;
        open.retries.acked(&id);
        let number = open.settle(id);
        open.acked.extend(number);
        Ok(())
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        let open = self.opened()?;
        if open.pending.get(&id).is_some_and(|pending| pending.copy.is_some()) {
            open.retries.failed(id, reason);
        } else {
            let number = open.settle(id);
            open.failed.extend(number);
            open.is_done = false;
        }
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let open = self.opened()?;
        let Value::Map(positions) = open.positions.clone() else { return Err(garbled()) };
        if open.hooks.committed {
            open.snapshots.push_back((entries.checkpoint(), open.positions.clone()));
        }
        let context = &open.session.context;
        entries.put(
            entry_name(context),
            &Stored { tasks: context.component().tasks().len(), positions },
        )
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        let open = self.opened()?;
        let covered = std::iter::from_fn(|| open.snapshots.pop_front_if(|it| it.0 <= checkpoint));
        let Some((_, positions)) = covered.last() else { return Ok(()) };
        let mut request = Request::new("committed");
        request.owned(&positions);
        open.call(request)?.succeeded().map(drop)
    }

    fn activate(&mut self) -> Result<()> {
        self.opened()?.is_active = true;
        Ok(())
    }

    fn deactivate(&mut self) -> Result<()> {
        let open = self.opened()?;
        open.is_active = false;
        open.session.context.waker().wake();
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        if open.has_news() && open.session.has_child() {
            open.ask(0)?;
        }
        open.session.close()
    }
}
