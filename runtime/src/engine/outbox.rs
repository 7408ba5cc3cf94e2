//! An executor's way out: checks each emit, routes it into the channels, and buffers its acks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::ExecutorState;
use storm_topology::spec::DEFAULT_STREAM;

use super::acks::{AckBuffer, News};
use super::batch::{self, Envelope};
use super::channels::Channels;
use super::clock::Deadline;
use super::executor::Wiring;
use super::inbox::{Interest, Parcel, RemoteEmit};
use super::ledger::Root;
use super::monitor::Monitor;
use super::out_stream::OutStream;
use super::plan::ExecutorId;
use super::route::Target;
use super::switchboard::Switchboard;
use super::vigil::Vigil;
use super::watch::taps::Probes;
use super::watermarks::Watermarks;
use super::{Tap, random_seed};
use crate::error::guarded;
use crate::{Error, ErrorKind, OwnedTuple, Result, Timestamp, Value, ValueRef, Values, tuple};

pub(crate) struct Outbox {
    pub board: Arc<Switchboard>,
    pub me: ExecutorId,
    /// The component's streams, with `__errors` last.
    pub streams: Vec<OutStream>,
    default_stream: Option<usize>,
    pub channels: Channels,
    acks: AckBuffer,
    pub vigil: Vigil,
    pub watermarks: Watermarks,
    /// Where the last tuple went, and where it will go as part of a partial result.
    chosen: Vec<Target>,
    folded: Vec<Target>,
    chosen_tasks: Vec<TaskId>,
    /// Whether every emit is logged, or kept for the test harness.
    shows_all: bool,
    pub probes: Probes,
    tap: Option<Tap>,
    pub emitted: u64,
    pub rejected: u64,
}

/// All about an emit but its values.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub from: TaskId,
    /// An index into [`Outbox::streams`].
    pub stream: usize,
    pub direct: Option<TaskId>,
    pub roots: &'a [Root],
}

impl Outbox {
    pub fn new(wiring: &Wiring) -> Self {
        let Wiring { board, me, .. } = wiring;
        let plan = &board.plan;
        let component = plan.component_of(*me);
        let receivers: Vec<_> =
            plan.executor_ids().filter(|id| plan.component_of(*id).senders.contains(me)).collect();
        let shows_all = component.settings.debug || wiring.tap.is_some();
        let out_stream = |stream| OutStream::new(wiring, &receivers, stream, shows_all);
        let streams: Vec<_> = plan.streams_of(&component.spec.id).map(out_stream).collect();
        Self {
            channels: Channels::new(board.clone(), *me, &receivers, random_seed(&board.clock, *me)),
            board: board.clone(),
            me: *me,
            default_stream: streams.iter().position(|out| out.stream.name == DEFAULT_STREAM),
            streams,
            acks: AckBuffer::default(),
            vigil: Vigil::new(plan, *me),
            watermarks: Watermarks::new(plan, *me),
            chosen: Vec::new(),
            folded: Vec::new(),
            chosen_tasks: Vec::new(),
            shows_all,
            probes: Probes::default(),
            tap: wiring.tap.clone(),
            emitted: 0,
            rejected: 0,
        }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.board.seat(self.me).monitor
    }

    #[inline]
    pub fn default_stream(&self) -> Result<usize> {
        self.default_stream.map_or_else(|| self.stream(DEFAULT_STREAM), Ok)
    }

    pub fn stream(&self, name: &str) -> Result<usize> {
        self.streams.iter().position(|out| out.stream.name == name).ok_or_else(|| {
            let declared: BTreeSet<_> = self.streams.iter().map(|out| &out.stream.name).collect();
            Error::fatal(format_args!(
                "emitted on stream {name:?}, which is not among its outputs: {declared:?}"
            ))
        })
    }

    /// Does what [`Outbox::emit`] would in the commonest case, and otherwise nothing: plain values
    /// on the default stream, which has one subscription. It is inlined into each caller's `emit`,
    /// where the number and types of the values are known.
    #[inline(always)]
    pub fn emit_plain(
        &mut self,
        from: TaskId,
        roots: &[Root],
        values: &[ValueRef<'_>],
    ) -> Option<u64> {
        let out = &mut self.streams[self.default_stream?];
        let [(route, combiner)] = &mut out.routes[..] else { return None };
        if out.watched
            || values.len() != out.stream.fields.len()
            || !batch::plainly_fits(values, roots)
            || combiner.as_mut().is_some_and(|combiner| !combiner.skips())
        {
            return None;
        }
        let target = route.choose_one(values, |channel| self.channels.is_shunned(channel))?;
        out.stats.emitted += 1;
        out.stats.transferred += 1;
        self.emitted += 1;
        if let (Some(at), Some(source)) = (out.time_at, &mut self.watermarks.source) {
            source.observe(from, values[at]);
        }
        let (source, stream) = (from.0 as u16, out.stream.id);
        let envelope = Envelope { source, target: target.task, stream, roots };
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
        batch::check_size(values, roots)?;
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
                |channel| self.channels.is_shunned(channel),
                &mut self.chosen,
            )?;
        }
        if out.direct || direct.is_some() {
            out.check_direct(direct, &mut self.chosen)?;
        }
        out.stats.emitted += 1;
        self.emitted += 1;
        out.stats.transferred += (self.chosen.len() + self.folded.len()) as u64;
        if let (Some(at), Some(source)) = (out.time_at, &mut self.watermarks.source) {
            source.observe(from, values[at]);
        }
        let mut edges = 0;
        for target in &self.chosen {
            let envelope = Envelope {
                source: from.0 as u16,
                target: target.task,
                stream: out.stream.id,
                roots,
            };
            edges ^= self.channels.push(target.channel, envelope, values);
        }
        if out.watched {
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

    /// Sends a bad record to `__errors` or, if that reaches nobody, to the log. Returns the XOR of
    /// the new edges.
    pub fn reject(&mut self, from: TaskId, record: &Value, cause: &str, roots: &[Root]) -> u64 {
        let cause = crate::secrets::redact(cause);
        let cause = cause.as_str();
        let address = Address { from, stream: self.streams.len() - 1, direct: None, roots };
        let component = self.streams[address.stream].stream.component.clone();
        let sent =
            guarded(|| (record, cause, &component).lend(|values| self.emit(address, values)));
        if sent.is_err() || (self.chosen.is_empty() && self.folded.is_empty()) {
            self.monitor().log_reject(from, record, cause);
        }
        sent.unwrap_or(0)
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
        self.rejected += 1;
        self.reject(address.from, &record, &error.to_string(), &[]);
        self.chosen.clear();
    }

    #[inline]
    pub fn ack(&mut self, roots: &[Root], edges: u64) {
        if edges != 0 {
            for root in roots {
                self.acks.fold(&self.board, *root, edges);
            }
        }
    }

    pub fn note(&mut self, roots: &[Root], task: TaskId, news: &News) {
        self.acks.note(&self.board, roots, task, news);
    }

    /// Takes the credit that has come back, and sends all that it allows.
    pub fn pump(&mut self) {
        self.channels.pump();
        if std::mem::take(&mut self.channels.got_credit) {
            self.vigil.moved(&self.board, self.board.clock.now());
        }
    }

    pub fn flush(&mut self) {
        self.send_partials();
        self.channels.flush();
        self.acks.flush(&self.board);
    }

    /// Sends a watermark that is new, if it is time or that is `urgent`.
    pub fn send_watermark(&mut self, now: Duration, urgent: bool, deadline: &mut Deadline) {
        let urgent = urgent || self.board.clock.is_manual();
        if let Some(mark) = self.watermarks.take(now, urgent, deadline) {
            self.send_partials();
            self.channels.mark(&Parcel::Watermark(mark));
        }
    }

    pub fn send_barrier(&mut self, number: u64) {
        self.send_partials();
        self.channels.mark(&Parcel::Barrier(number));
    }

    pub fn send_end(&mut self, for_good: bool) {
        self.send_watermark(self.board.clock.now(), true, &mut Deadline::default());
        self.send_partials();
        self.channels.end(for_good);
    }

    fn send_partials(&mut self) {
        for out in &mut self.streams {
            for combiner in out.routes.iter_mut().filter_map(|(_, combiner)| combiner.as_mut()) {
                if let Err(error) = guarded(|| combiner.flush(out.stream.id, &mut self.channels)) {
                    combiner.clear();
                    let task = self.board.plan.executors[self.me.index()].tasks.first;
                    self.board.lose(self.me, task, &format_args!("a partial result: {error}"));
                }
            }
        }
    }

    /// Forgets all that is unsent or in flight, for an attempt in which receivers start from a
    /// watermark of at most `highest`.
    pub fn reset(&mut self, highest: Option<Timestamp>) {
        self.channels.reset();
        self.acks = AckBuffer::default();
        self.watermarks.reset(&self.board.plan, self.me, highest);
        let routes = self.streams.iter_mut().flat_map(|out| &mut out.routes);
        routes.filter_map(|(_, combiner)| combiner.as_mut()).for_each(|combiner| combiner.clear());
    }

    /// Waits inside `emit`. A stop or a rollback cancels it, and what cannot go is dropped with
    /// the rest of what is in flight.
    #[cold]
    fn wait_for_credit(&mut self) {
        let board = self.board.clone();
        if board.clock.is_manual() {
            // Under test, the receiver runs on this same thread.
            return;
        }
        let seat = board.seat(self.me);
        self.flush();
        seat.monitor.waiting(ExecutorState::Backpressure);
        seat.monitor.set_blocked(true);
        while self.channels.overflowing {
            let open = !board.desk.is_suspended()
                && seat.inbox.wait(Interest { credit: true, ..Interest::default() }, None);
            self.pump();
            if !open {
                self.channels.discard();
            }
        }
        seat.monitor.set_blocked(false);
        seat.monitor.working(board.clock.now());
        seat.monitor.set_state(ExecutorState::Running);
    }

    /// Looks for taps, once in each step.
    #[inline]
    pub fn follow_taps(&mut self, now: Duration) {
        if self.probes.are_due(&self.board.taps) {
            let out = |id| self.streams.iter().find(|out| out.stream.id == id);
            let emitted = |id| out(id).map_or(0, |out| out.stats.emitted);
            self.probes.follow(&self.board, self.me, now, emitted);
            for out in &mut self.streams {
                out.watched = self.shows_all || self.probes.want(out.stream.id);
            }
        }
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
        let tuple = OwnedTuple { values: values.to_values(), stream, source_task: address.from };
        if self.board.plan.component_of(self.me).settings.debug {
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
