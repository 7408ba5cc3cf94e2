//! One emit: its checks, its routes, and the wait when its channels overflow.

use storm_topology::layout::TaskId;
use storm_topology::metrics::ExecutorState;

use super::{Address, Outbox};
use crate::dead_letters::letter::Provenance;
use crate::engine::acking::ledger::Root;
use crate::engine::failure::resequencer::Delayed;
use crate::engine::routing::route::Target;
use crate::engine::time::PartitionId;
use crate::engine::transport::batch::{self, Envelope};
use crate::engine::transport::inbox::RemoteEmit;
use crate::engine::transport::payload::Payload;
use crate::error::guarded;
use crate::position::PositionRef;
use crate::{Error, ErrorKind, OwnedTuple, Result, ValueRef, Values, tuple};

impl Outbox {
    /// Does what [`Outbox::emit`] would in the commonest case, and otherwise nothing: plain values
    /// on the default stream, which has one subscription. It is inlined into each caller's `emit`,
    /// where the number and types of the values are known.
    #[inline(always)]
    pub fn emit_plain(
        &mut self,
        from: TaskId,
        roots: &[Root],
        values: &(impl Payload + ?Sized),
    ) -> Option<u64> {
        let out = &mut self.streams[self.plain_stream?];
        let [(route, combiner)] = &mut out.routes[..] else { return None };
        if out.watched
            || values.count() != out.arity
            || values.size_bound()? + size_of_val(roots) > batch::MAX_TUPLE_BYTES
            || combiner.as_mut().is_some_and(|combiner| !combiner.skips())
        {
            return None;
        }
        let target = route.choose_one(values.as_slice(), |at| self.channels.is_slow(at))?;
        out.stats.emitted += 1;
        out.stats.transferred += 1;
        self.emitted += 1;
        for &(field, at) in &out.times_at {
            self.watermarks.observe(field, values.value(at));
        }
        let source = from.0 as u16;
        let envelope = Envelope { source, target: target.task, stream: out.id, roots };
        let edge = self.channels.push(target.channel, envelope, values);
        if self.channels.overflowing {
            self.wait_for_credit();
        }
        Some(edge)
    }

    /// Sends a tuple to every task that should get it, or on an error to none. Returns the XOR of
    /// the new edges.
    #[inline]
    pub fn emit(&mut self, address: Address<'_>, values: &[ValueRef<'_>]) -> Result<u64> {
        let Address { from, stream, direct, roots } = address;
        let out = &mut self.streams[stream];
        self.chosen.clear();
        if values.len() != out.stream.fields.len() {
            return Err(out.wrong_count(values));
        }
        let size = batch::check_size(values, roots)?;
        self.folded.clear();
        for (route, combiner) in &mut out.routes {
            if let Some(combiner) = combiner
                && let Some(target) =
                    combiner.fold(from.0 as u16, &out.stream, values, self.watermarks.highest)
            {
                self.folded.push(target);
                continue;
            }
            route.choose(
                values,
                direct,
                |channel| self.channels.is_slow(channel),
                &mut self.chosen,
            )?;
        }
        if out.direct || direct.is_some() {
            out.check_direct(direct, &mut self.chosen)?;
        }
        out.stats.emitted += 1;
        self.emitted += 1;
        out.stats.transferred += (self.chosen.len() + self.folded.len()) as u64;
        for &(field, at) in &out.times_at {
            self.watermarks.observe(field, values[at]);
        }
        let mut edges = 0;
        let is_watched = out.watched;
        if let Some(kind) = out.refusals {
            edges = self.take_refusal(address, kind, values);
        }
        if self.resequencer.must_delay() {
            edges ^= self.delay(address, values, size);
        } else {
            let stream = self.streams[stream].stream.id;
            for target in &self.chosen {
                let envelope =
                    Envelope { source: from.0 as u16, target: target.task, stream, roots };
                edges ^= self.channels.push(target.channel, envelope, values);
            }
        }
        if is_watched {
            self.show(address, values);
        }
        if self.channels.overflowing {
            self.wait_for_credit();
        }
        Ok(edges)
    }

    /// The tasks that the last emit reached.
    pub fn chosen_tasks(&mut self) -> &[TaskId] {
        self.chosen_tasks.clear();
        self.chosen_tasks
            .extend(self.chosen.drain(..).chain(self.folded.drain(..)).map(Target::task));
        &self.chosen_tasks
    }

    /// Carries out another thread's emit, and answers it if it waits.
    pub fn emit_for(&mut self, emit: &RemoteEmit, roots: &[Root]) -> Result<u64> {
        let edges = guarded(|| {
            let stream = self.stream(&emit.stream)?;
            let address = Address { from: emit.from, stream, direct: emit.direct, roots };
            emit.values.lend(|values| self.emit(address, values))
        });
        if let Some(reply) = &emit.reply {
            // The caller may have stopped waiting.
            let _ = reply.try_send(edges.clone().map(|_| self.chosen_tasks().to_vec()));
        }
        edges
    }

    /// From now on, the output of later inputs waits for this one, if a sink needs their order.
    pub fn input_failed(&mut self, order: u64) {
        if self.shared.plan.recovery.keeps_order {
            self.resequencer.failed(order);
            self.plain_stream = None;
        }
    }

    /// Returns the edge that stands for the emit until it is sent.
    #[cold]
    fn delay(&mut self, address: Address<'_>, values: &[ValueRef<'_>], bytes: usize) -> u64 {
        let edge = self.random.u64(1..);
        self.resequencer.delay(Delayed {
            source: address.from.0 as u16,
            stream: self.streams[address.stream].stream.id,
            targets: self.chosen[..].into(),
            partition: self.partition(),
            position: self.channels.position().into(),
            roots: address.roots.into(),
            edge,
            values: values.to_values(),
            bytes,
        });
        edge
    }

    /// Sends the output that has waited for this input.
    #[inline]
    pub fn input_settled(&mut self, order: u64) {
        if !self.resequencer.is_idle() {
            self.resequencer.settled(order);
            self.send_delayed();
        }
    }

    fn send_delayed(&mut self) {
        let outer = self.channels.replace_position(PositionRef::default());
        while let Some(emit) = self.resequencer.release() {
            let Delayed { source, stream, roots, mut edge, .. } = emit;
            self.channels.set_partition(emit.partition);
            self.channels.set_position(emit.position.as_ref());
            for target in emit.targets {
                let envelope = Envelope { source, target: target.task, stream, roots: &roots };
                edge ^= emit.values.lend(|it| self.channels.push(target.channel, envelope, it));
            }
            self.ack(&roots, edge);
        }
        self.channels.set_partition(self.partition());
        self.channels.set_position(outer.as_ref());
        if self.resequencer.is_idle() {
            self.plain_stream = self.default_stream;
        }
    }

    fn partition(&self) -> Option<PartitionId> {
        self.watermarks.origin().partition.filter(|_| self.passes_partitions)
    }

    /// Emits, and if the caller has `no_input` to blame for an untracked tuple that is too large,
    /// rejects the tuple itself, since nothing will replay it.
    #[inline]
    pub fn emit_or_reject(
        &mut self,
        address: Address<'_>,
        values: &[ValueRef<'_>],
        no_input: bool,
    ) -> Result<u64> {
        match self.emit(address, values) {
            Err(error)
                if no_input && address.roots.is_empty() && error.kind() != ErrorKind::Fatal =>
            {
                self.reject_output(address, values, &error);
                Ok(0)
            }
            sent => sent,
        }
    }

    #[cold]
    fn reject_output(&mut self, address: Address<'_>, values: &[ValueRef<'_>], error: &Error) {
        let record = tuple::record(&self.streams[address.stream].stream.fields, values.to_values());
        self.reject(address.from, &record, &error.to_string(), &[], Provenance::default());
        self.chosen.clear();
    }

    /// Waits inside `emit`. A stop or a rollback cancels it, and what cannot go is dropped with
    /// the rest of what is in flight.
    #[cold]
    pub(super) fn wait_for_credit(&mut self) {
        let shared = self.shared.clone();
        let Some(wait) = shared.tuning.wait_for_credit else { return };
        let handle = shared.handle(self.me);
        self.flush();
        handle.monitor.waiting(ExecutorState::Backpressure);
        handle.monitor.set_blocked(true);
        while self.channels.overflowing {
            let open = !shared.checkpoints.is_suspended() && wait(&handle.inbox);
            self.pump();
            if !open {
                self.channels.discard();
            }
        }
        handle.monitor.set_blocked(false);
        handle.monitor.working(shared.clock.now());
        handle.monitor.set_state(ExecutorState::Running);
    }

    #[cold]
    fn show(&mut self, address: Address<'_>, values: &[ValueRef<'_>]) {
        let out = &mut self.streams[address.stream];
        self.probes.offer_emit(address.from, &out.stream, values);
        if !self.shows_all {
            out.watched = self.probes.want(out.stream.id);
            return;
        }
        let stream = self.streams[address.stream].stream.clone();
        let position = self.channels.position().into();
        let tuple =
            OwnedTuple { values: values.to_values(), stream, source_task: address.from, position };
        if self.shared.plan.component_of(self.me).settings.debug {
            let to: Vec<_> = self.chosen.iter().map(|target| target.task).collect();
            tracing::info!(
                "task {} emits {tuple:?} on {} to tasks {to:?}",
                address.from,
                tuple.stream
            );
        }
        if let Some(tap) = &self.tap {
            tap.lock().push(tuple);
        }
    }
}
