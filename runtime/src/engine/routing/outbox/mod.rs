//! An executor's way out: its streams, channels and unsent acks, and the markers that follow its
//! tuples. `emit` has the way of a tuple, `hosted` that of one from a host, and `dead_letters` that of
//! a refused record.

mod dead_letters;
mod emit;
mod hosted;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use storm_topology::layout::TaskId;
use storm_topology::spec::DEFAULT_STREAM;

use super::out_stream::OutStream;
use super::route::Target;
use crate::dead_letters::letter::Provenance;
use crate::dead_letters::pending::AwaitingStore;
use crate::engine::EmitRecorder;
use crate::engine::acking::acks::{AckBuffer, TreeEvent};
use crate::engine::acking::ledger::Root;
use crate::engine::acking::timeout_extension::TimeoutExtender;
use crate::engine::clock::Deadline;
use crate::engine::executor::ExecutorInit;
use crate::engine::failure::resequencer::Resequencer;
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Marks, Origin, Partitions, Watermarks};
use crate::engine::transport::channels::Channels;
use crate::engine::transport::inbox::ChannelMessage;
use crate::engine::watch::monitor::Monitor;
use crate::engine::watch::taps::Probes;
use crate::engine::worker_shared::WorkerShared;
use crate::error::guarded;
use crate::{Error, Result, Timestamp};

pub(crate) struct Outbox {
    pub shared: Arc<WorkerShared>,
    pub me: ExecutorId,
    /// The component's streams, with `__errors` last.
    pub streams: Vec<OutStream>,
    default_stream: Option<usize>,
    /// The default stream, unless emits may have to wait in the resequencer.
    plain_stream: Option<usize>,
    pub resequencer: Resequencer,
    /// What is known of the record that is being refused.
    provenance: Provenance,
    /// The trees that wait for a dead letter to be stored, and the edge that keeps them open.
    awaiting_store: AwaitingStore<(SmallVec<[Root; 1]>, u64)>,
    random: fastrand::Rng,
    pub channels: Channels,
    /// For a hosted executor, the channel to each task that it sends to, by the task's id.
    channel_of: Vec<Option<u16>>,
    acks: AckBuffer,
    pub timeout_extender: TimeoutExtender,
    pub watermarks: Watermarks,
    /// Whether the executor's batches name their partitions.
    passes_partitions: bool,
    /// Where the last tuple went, and where it will go as part of a partial result.
    chosen: Vec<Target>,
    folded: Vec<Target>,
    chosen_tasks: Vec<TaskId>,
    /// Whether every emit is logged, or kept for the test harness.
    shows_all: bool,
    pub probes: Probes,
    tap: Option<EmitRecorder>,
    pub emitted: u64,
    pub rejected: u64,
    pub late: u64,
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
    pub fn new(init: &ExecutorInit) -> Self {
        let ExecutorInit { shared, me, .. } = init;
        let plan = &shared.plan;
        let component = plan.component_of(*me);
        let receivers: Vec<_> =
            plan.executor_ids().filter(|id| plan.component_of(*id).senders.contains(me)).collect();
        let shows_all = component.settings.debug || init.tap.is_some();
        let out_stream = |stream| OutStream::new(init, &receivers, stream, shows_all);
        let streams: Vec<_> = plan.streams_of(&component.spec.id).map(out_stream).collect();
        let default_stream = streams.iter().position(|out| out.stream.name == DEFAULT_STREAM);
        Self {
            channels: Channels::new(shared.clone(), *me, &receivers, shared.tuning.seed_for(*me)),
            channel_of: match component.spec.is_hosted() {
                true => hosted::channels_by_task(plan, &receivers),
                false => Vec::new(),
            },
            shared: shared.clone(),
            me: *me,
            default_stream,
            plain_stream: default_stream,
            resequencer: Resequencer::default(),
            provenance: Provenance::default(),
            awaiting_store: VecDeque::new(),
            random: fastrand::Rng::with_seed(!shared.tuning.seed_for(*me)),
            streams,
            acks: AckBuffer::default(),
            timeout_extender: TimeoutExtender::new(plan, *me),
            watermarks: Watermarks::new(plan, *me),
            passes_partitions: component.timing.passes_partitions(),
            chosen: Vec::new(),
            folded: Vec::new(),
            chosen_tasks: Vec::new(),
            shows_all,
            probes: Probes::default(),
            tap: init.tap.clone(),
            emitted: 0,
            rejected: 0,
            late: 0,
        }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.shared.handle(self.me).monitor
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

    #[inline]
    pub fn ack(&mut self, roots: &[Root], edges: u64) {
        if edges != 0 {
            for root in roots {
                self.acks.fold(&self.shared, *root, edges);
            }
        }
    }

    pub fn notify(&mut self, roots: &[Root], task: TaskId, event: &TreeEvent) {
        self.acks.notify(&self.shared, roots, task, event);
    }

    /// Takes the credit that has come back, and sends all that it allows.
    pub fn pump(&mut self) {
        self.channels.pump();
        self.ack_stored_letters();
        if std::mem::take(&mut self.channels.got_credit) {
            self.timeout_extender.on_progress(&self.shared, self.shared.clock.now());
        }
    }

    pub fn flush(&mut self) {
        self.send_partials();
        self.channels.flush();
        self.acks.flush(&self.shared);
    }

    /// Says what the emits that follow stem from.
    #[inline]
    pub fn set_origin(&mut self, origin: Origin) {
        if origin != self.watermarks.origin() {
            self.watermarks.set_origin(origin);
            self.channels.set_partition(origin.partition.filter(|_| self.passes_partitions));
        }
    }

    /// Lets a spout's task change its partitions. The emits that follow are from its current one.
    pub fn change_partitions(&mut self, task: TaskId, change: impl FnOnce(&mut Partitions)) {
        let origin = self.watermarks.change_partitions(task, self.emitted, change);
        self.set_origin(origin);
    }

    /// Returns whether to work the watermark out now: if it is time, or that is `urgent`. The
    /// spouts have then been told of the times that were read here.
    pub fn look_at_time(&mut self, now: Duration, urgent: bool, deadline: &mut Deadline) -> bool {
        let is_paced = self.shared.tuning.paces_watermarks && !urgent;
        if !self.watermarks.may_look(now, is_paced, deadline) {
            return false;
        }
        let task = self.shared.plan.executors[self.me.index()].tasks.first;
        self.watermarks.report(deadline, |field, partition, latest| {
            let event = TreeEvent::Times { field, partition: partition.number, latest };
            self.acks.notify_spout(partition.spout, task, event);
        });
        self.acks.flush(&self.shared);
        true
    }

    /// Sends watermarks behind all that has been emitted, if they are new.
    pub fn send_watermarks(&mut self, marks: Marks) {
        if let Some(marks) = self.watermarks.advance(marks) {
            self.send_partials();
            self.channels.mark(&ChannelMessage::Watermark(marks));
        }
    }

    pub fn send_barrier(&mut self, number: u64) {
        self.send_partials();
        self.channels.mark(&ChannelMessage::Barrier(number));
    }

    pub fn send_end(&mut self, for_good: bool) {
        self.send_partials();
        self.channels.end(for_good);
    }

    fn send_partials(&mut self) {
        for out in &mut self.streams {
            for combiner in out.routes.iter_mut().filter_map(|(_, combiner)| combiner.as_mut()) {
                if let Err(error) = guarded(|| combiner.flush(out.stream.id, &mut self.channels)) {
                    combiner.clear();
                    let task = self.shared.plan.executors[self.me.index()].tasks.first;
                    self.shared.lose(self.me, task, &format_args!("a partial result: {error}"));
                }
            }
        }
    }

    /// Forgets all that is unsent or in flight, for an attempt in which receivers start from a
    /// watermark of at most `highest`.
    pub fn reset(&mut self, highest: Option<Timestamp>) {
        self.channels.reset();
        self.acks = AckBuffer::default();
        self.resequencer = Resequencer::default();
        self.plain_stream = self.default_stream;
        self.watermarks.reset(&self.shared.plan, self.me, highest);
        let routes = self.streams.iter_mut().flat_map(|out| &mut out.routes);
        routes.filter_map(|(_, combiner)| combiner.as_mut()).for_each(|combiner| combiner.clear());
    }

    /// Looks for taps, once in each step.
    #[inline]
    pub fn follow_taps(&mut self, now: Duration) {
        if self.probes.are_due(&self.shared.taps) {
            let out = |id| self.streams.iter().find(|out| out.stream.id == id);
            let emitted = |id| out(id).map_or(0, |out| out.stats.emitted);
            self.probes.follow(&self.shared, self.me, now, emitted);
            for out in &mut self.streams {
                out.watched = self.shows_all || self.probes.want(out.stream.id);
            }
        }
    }
}
