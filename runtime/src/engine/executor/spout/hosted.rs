//! Has a twin in the host call a spout's tasks, one turn at a time, and opens trees for what they emit.
//!
//! A turn carries the acks and fails since the last one, and says how many tuples each task may emit.
//! The message ids stay in the host, which gives each tree a number in their place.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::config::MAX_PENDING_LIMIT;

use super::{Activity, SpoutExecutor};
use crate::engine::acking::trees::Origin;
use crate::engine::clock::Deadline;
use crate::engine::executor::ExecutorInit;
use crate::engine::routing::outbox::{Address, Outbox};
use crate::engine::transport::inbox::Interest;
use crate::host::session::Session;
use crate::host::twin::{Twin, garbled};
use crate::host::wire::{Answer, Emit, Request, Turn};
use crate::{Context, FailReason, Next, Result, Spout, SpoutCollector};

/// The most tuples that one turn allows. A spout's acks wait for the end of its turn.
const MAX_TUPLES_PER_TURN: u32 = 2048;
/// The rest of the ledger is for calls that emit more than they were allowed.
const MAX_OPEN_TREES: u32 = MAX_PENDING_LIMIT / 4 * 3;

/// What an executor needs of its twin. The trait hides the type of the hosted spout's ids.
pub(super) trait Exchange<S: Spout> {
    /// Carries out the twin's answers, and begins its next turn. Returns whether it has answered.
    fn exchange(&mut self, executor: &mut SpoutExecutor<S>, now: Duration) -> bool;

    /// Whether a turn is under way.
    fn is_busy(&self) -> bool;

    /// The time that the twin has spent on turns in which it emitted.
    fn busy(&self) -> Duration;

    fn wait_for(
        &self,
        has_room: bool,
        polls: bool,
        interest: &mut Interest,
        deadline: &mut Deadline,
    );

    /// Tells the twin of the last acks and fails, and waits for it to close.
    fn close(&mut self, executor: &mut SpoutExecutor<S>);
}

/// The executor's side of a task that runs in the host. It only gathers the task's verdicts.
pub(crate) struct HostedTask {
    session: Arc<Session>,
    verdicts: Vec<u32>,
}

impl Spout for HostedTask {
    type Id = u32;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.session.wait_until_open(context.task_id())
    }

    fn next(&mut self, _: &mut SpoutCollector<u32>) -> Result<Next> {
        Ok(Next::Idle)
    }

    fn ack(&mut self, id: u32) -> Result<()> {
        self.verdicts.push(id << 1);
        Ok(())
    }

    fn fail(&mut self, id: u32, _: &FailReason) -> Result<()> {
        self.verdicts.push(id << 1 | 1);
        Ok(())
    }
}

struct Hosted {
    twin: Twin,
    /// The latest turn, whose buffers serve the next one.
    turn: Turn,
    phase: Phase,
}

enum Phase {
    /// The twin is working on so many requests. The last is a turn, unless it is only a clock.
    Busy { requests: usize },
    /// The tasks are next asked for tuples at this time.
    Resting { until: Duration },
}

impl SpoutExecutor<HostedTask> {
    pub(crate) fn hosted(init: &ExecutorInit, twin: Twin) -> Self {
        let session = twin.session.clone();
        let make = move || HostedTask { session: session.clone(), verdicts: Vec::new() };
        let phase = Phase::Resting { until: Duration::ZERO };
        Self {
            hosted: Some(Box::new(Hosted { twin, turn: Turn::default(), phase })),
            ..Self::new(init, Arc::new(make))
        }
    }

    #[inline]
    fn emit_hosted(&mut self, emit: &Emit<'_>) -> Result<()> {
        let SpoutCollector { outbox, trees, task, .. } = &mut self.out;
        let at = emit.from.0.wrapping_sub(self.first_task.0) as usize;
        if at >= self.tasks.len() || emit.stream >= outbox.streams.len() {
            return Err(garbled());
        }
        if std::mem::replace(task, emit.from) != emit.from {
            outbox.change_partitions(emit.from, |_| ());
        }
        let Some(id) = emit.tree else { return outbox.emit_hosted(emit, &[]).map(drop) };
        let address = Address { from: emit.from, stream: emit.stream, direct: None, roots: &[] };
        let send = |outbox: &mut Outbox, to: Address<'_>| outbox.emit_hosted(emit, to.roots);
        trees.open_tree(outbox, address, Origin::Spout(id), send)
    }

    /// How many tuples a task may emit in its next turn. Behind slow bolts, that is very few.
    fn allowance(&mut self, at: usize, now: Duration) -> u32 {
        if self.out.outbox.channels.congested || self.awaits_checkpoint(now) || !self.may_ask(at) {
            return 0;
        }
        let channels = &self.out.outbox.channels;
        let pace = if channels.is_empty() { u32::MAX } else { channels.batch_tuples() };
        let share = pace.min(MAX_TUPLES_PER_TURN).div_ceil(self.tasks.len() as u32);
        let pending = *self.out.trees.pending(self.tasks[at].instance.context().task_id());
        let room = MAX_OPEN_TREES.saturating_sub(self.out.trees.len() as u32);
        share.min(room).min(self.settings.max_spout_pending - pending)
    }
}

impl Hosted {
    fn receive(&mut self, executor: &mut SpoutExecutor<HostedTask>, now: Duration) -> Result<bool> {
        let emitted = executor.out.outbox.emitted;
        self.twin.receive(now, |answer, _| {
            match (answer, &mut self.phase) {
                (Answer::Emit(emit), _) => executor.emit_hosted(&emit)?,
                (Answer::Done { .. }, Phase::Busy { requests: requests @ 2.. }) => *requests -= 1,
                (Answer::Done { has_more: true, .. }, phase) => {
                    *phase = Phase::Resting { until: now }
                }
                (Answer::Done { .. }, phase) => {
                    if executor.out.outbox.emitted != emitted {
                        executor.last_emit = now;
                    }
                    *phase = Phase::Resting { until: now + executor.idle_wait(now) };
                    let tasks = executor.tasks.iter().map(|it| it.instance.context().task_id());
                    for (task, _) in tasks.zip(&self.turn.allowances).filter(|it| *it.1 > 0) {
                        executor.out.outbox.change_partitions(task, |it| it.ran_dry(task));
                    }
                }
                _ => {}
            }
            Ok(!executor.out.outbox.channels.congested)
        })
    }

    /// Fills in the next turn, but for its allowances. Returns whether it has news for the twin.
    fn gather(&mut self, executor: &mut SpoutExecutor<HostedTask>) -> bool {
        let is_active = executor.activity == Activity::Active;
        let was_active = std::mem::replace(&mut self.turn.is_active, is_active);
        self.turn.verdicts.clear();
        self.turn.allowances.clear();
        for task in executor.tasks.iter_mut().filter_map(|task| task.instance.opened()) {
            self.turn.verdicts.append(&mut task.verdicts);
        }
        is_active != was_active || !self.turn.verdicts.is_empty()
    }

    fn begin_turn(&mut self, executor: &mut SpoutExecutor<HostedTask>, now: Duration) {
        let Phase::Resting { until } = self.phase else { return };
        executor.deliver_outcomes();
        let has_news = self.gather(executor);
        let allowances = (0..executor.tasks.len()).map(|at| executor.allowance(at, now));
        self.turn.allowances.extend(allowances);
        let asks = now >= until && self.turn.allowances.iter().any(|allowance| *allowance > 0);
        let mut requests = usize::from(self.twin.request_clock(now));
        if has_news || asks {
            self.twin.request(&Request::Turn(&self.turn), now);
            requests += 1;
        }
        if requests > 0 {
            self.phase = Phase::Busy { requests };
        }
    }
}

impl Exchange<HostedTask> for Hosted {
    fn exchange(&mut self, executor: &mut SpoutExecutor<HostedTask>, now: Duration) -> bool {
        let mut has_answered = false;
        if !executor.out.outbox.channels.congested {
            match self.receive(executor, now) {
                Ok(any) => has_answered = any,
                Err(error) => self.twin.fail(&executor.out.outbox, &error),
            }
        }
        self.twin.give_hints(&executor.out.outbox, now);
        self.begin_turn(executor, now);
        self.twin.send();
        self.twin.show_progress(&executor.out.outbox, now);
        has_answered
    }

    fn is_busy(&self) -> bool {
        matches!(self.phase, Phase::Busy { .. })
    }

    fn busy(&self) -> Duration {
        self.twin.busy
    }

    fn wait_for(
        &self,
        has_room: bool,
        polls: bool,
        interest: &mut Interest,
        deadline: &mut Deadline,
    ) {
        self.twin.wait_for(has_room, interest, deadline);
        if let Phase::Resting { until } = self.phase {
            deadline.by(self.twin.next_clock());
            deadline.by(polls.then_some(until));
        }
    }

    fn close(&mut self, executor: &mut SpoutExecutor<HostedTask>) {
        self.gather(executor);
        self.turn.is_active = false;
        self.twin.request(&Request::Turn(&self.turn), executor.shared.clock.now());
        self.twin.close();
    }
}
