//! Feeds a bolt the inputs that it has failed before: those that it keeps, and its dead letters.

use std::collections::VecDeque;
use std::time::Duration;

use storm_topology::layout::TaskId;

use super::BoltExecutor;
use super::execute::{Executed, invoke_unless_suspect};
use crate::dead_letters::letter::Replayed;
use crate::engine::acking::acks::TreeEvent;
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::failure::resequencer::Place;
use crate::engine::failure::retry_queue::Wait;
use crate::engine::time::Origin;
use crate::engine::transport::batch::{Batch, Envelope};
use crate::engine::transport::senders::EndOfInput;
use crate::error::guarded;
use crate::{FailKind, OwnedTuple, ToValue, Tuple, Values};

/// The replay of dead letters that an attempt may begin with.
#[derive(Default)]
pub(super) enum Replay {
    #[default]
    Off,
    /// Only dead letters flow until the next barrier, so a failure makes one again at once. These are
    /// the ones that are yet to be fed, each with the index of its task.
    On(VecDeque<(usize, OwnedTuple)>),
}

impl Replay {
    pub fn is_on(&self) -> bool {
        matches!(self, Self::On(_))
    }

    pub fn end(&mut self) {
        debug_assert!(!self.has_letters(), "a snapshot waits for every dead letter");
        *self = Self::Off;
    }

    #[inline]
    fn has_letters(&self) -> bool {
        matches!(self, Self::On(letters) if !letters.is_empty())
    }
}

impl BoltExecutor {
    /// Whether any input is yet to be tried again.
    #[inline]
    pub(super) fn has_retries(&self) -> bool {
        !self.retries.is_empty() || self.replay.has_letters()
    }

    /// Whether new inputs must wait for the failed ones.
    #[inline]
    pub(super) fn retries_come_first(&self) -> bool {
        self.retries.comes_first() || self.out.outbox.resequencer.is_full()
    }

    /// Takes the dead letters that fall to this executor's tasks, if the attempt replays any.
    pub(super) fn start_replay(&mut self, letters: Option<&[Replayed]>) {
        let mut own = VecDeque::new();
        for letter in letters.unwrap_or_default() {
            let Replayed::Tuple { stream, values, position } = letter else { continue };
            let stream = self.shared.plan.stream(*stream);
            let key = self.out.keys.of(stream, |at| values[at].to_value_ref());
            let group = key.map_or(0, |key| key.group);
            if let Some(at) = self.out.states.iter().position(|task| task.groups.contains(&group)) {
                let source =
                    self.shared.plan.components.iter().find(|it| it.spec.id == stream.component);
                let source_task = source.map_or(TaskId(0), |source| source.tasks.first);
                let tuple = OwnedTuple {
                    values: values.clone(),
                    stream: stream.clone(),
                    source_task,
                    position: position.clone(),
                };
                own.push_back((at, tuple));
            }
        }
        self.replay = if letters.is_some() { Replay::On(own) } else { Replay::Off };
    }

    /// Executes the inputs that are due, for at most one coarse tick. Returns whether it executed any.
    pub(super) fn serve_retries(&mut self, now: Duration) -> bool {
        self.retries.set_urgent(false);
        if !self.has_retries() {
            return false;
        }
        self.queue_replayed(now);
        if self.intake.end() == EndOfInput::Killed && !self.shared.plan.replays() {
            self.drop_retries();
        }
        if self.out.outbox.resequencer.is_full() {
            self.retries.spend_budget();
        }
        let successes = self.report_successes();
        let coarse_now = self.shared.clock.coarse_nanos();
        let mut served = false;
        for id in self.retries.due(now, successes) {
            let Some(task) = self.out.holds.get_mut(id).map(|held| held.task) else { continue };
            let at = self.index_of(task);
            if self.out.outbox.channels.congested || self.shared.checkpoints.is_suspended() {
                break;
            }
            if served && self.shared.clock.coarse_nanos() != coarse_now {
                self.retries.set_urgent(true);
                break;
            }
            if self.tasks[at].takes_input()
                && let Some(held) = self.out.holds.remove(id)
            {
                if let Some(held) = self.retry_in_twin(held, now) {
                    self.execute_again(at, held);
                }
                served = true;
                self.schedule.lingering_since = None;
            }
        }
        served
    }

    fn queue_replayed(&mut self, now: Duration) {
        while !self.retries.is_full()
            && let Replay::On(letters) = &mut self.replay
            && let Some((at, tuple)) = letters.pop_front()
        {
            let input = self.input_streams().iter().position(|id| *id == tuple.stream.id);
            let held = HeldInput {
                task: self.tasks[at].id(),
                input: input.unwrap_or_default(),
                roots: Default::default(),
                edge: 0,
                origin: Origin::default(),
                tuple,
                order: self.out.holds.new_id(),
                is_retry: true,
                had_effects: false,
                loose_effects: 0,
                held_at: now,
                quiet_since: None,
            };
            self.keep_for_retry(held, 0, Wait::Ready);
        }
        self.retries.set_urgent(false);
    }

    /// The topology is being stopped, and no checkpoint would bring the waiting inputs back.
    fn drop_retries(&mut self) {
        let cause = "the topology was stopped while the record waited to be tried again";
        for id in Vec::from_iter(self.retries.waiting()) {
            let Some(held) = self.out.holds.remove(id) else { continue };
            if held.roots.is_empty() {
                self.reject_input(held, None, cause);
            } else {
                self.out.outbox.notify(
                    &held.roots,
                    held.task,
                    &TreeEvent::failed(FailKind::Restarted, cause),
                );
                self.settle_order(held.order, &held.tuple);
            }
        }
    }

    fn execute_again(&mut self, at: usize, held: HeldInput) {
        let OwnedTuple { values, stream, source_task, position } = &held.tuple;
        let mut batch = Batch::default();
        let envelope = Envelope { source: 0, target: 0, stream: stream.id, roots: &[] };
        batch.name_position(position.as_ref());
        values.lend(|values| batch.push(envelope, values));
        let tuple = Tuple {
            batch: &batch,
            slots: &batch.slots,
            stream,
            source_task: *source_task,
            index: 0,
        };
        self.retries.start(held.order);
        self.tasks[at].got_input();
        self.out.begin_run(held.task, self.input_streams()[held.input], &held.roots);
        self.out.outbox.resequencer.place = Place::of(held.order);
        if self.out.follows_origins() {
            self.enter_partition(held.origin.partition);
            self.out.outbox.set_origin(held.origin);
        }
        let effects = self.out.effects();
        let bolt = self.tasks[at].instance.running().expect("it takes input").as_mut();
        let result =
            guarded(|| invoke_unless_suspect(bolt, &tuple, &mut self.out, &self.suspects, false));
        self.inputs[held.input].executed += 1;
        let executed = Executed {
            tuple,
            task: at,
            input: held.input,
            edge: held.edge,
            effects,
            sample: None,
            earlier: Some(held.order),
        };
        let is_done = self.conclude(&executed, result.map(drop));
        self.out.end_call();
        if !is_done {
            let retries_used = self.retries.retries_used(held.order);
            self.keep_for_retry(held, retries_used, Wait::Ready);
        }
    }
}
