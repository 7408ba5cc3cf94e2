//! Settles the inputs that outlive `execute`, and carries out other threads' commands.

use std::sync::atomic::Ordering::Relaxed;

use storm_topology::metrics::FailKind;

use super::BoltExecutor;
use crate::engine::acks::News;
use crate::engine::inbox::{Command, RemoteEmit, Settlement};
use crate::{Error, ErrorKind};

impl BoltExecutor {
    /// Carries out commands in order, as far as backpressure allows. Returns whether any was.
    pub(super) fn serve_commands(&mut self) -> bool {
        if self.commands.is_empty() {
            self.board.seat(self.out.outbox.me).inbox.take_commands(&mut self.commands);
        }
        self.serve_commands_while(|executor| !executor.out.outbox.channels.congested)
    }

    /// Carries out every command that has come, whatever the backpressure, for a task that is
    /// about to be replaced.
    pub(super) fn serve_settlements(&mut self) {
        self.board.seat(self.out.outbox.me).inbox.take_commands(&mut self.commands);
        self.serve_commands_while(|_| true);
    }

    fn serve_commands_while(&mut self, may_emit: impl Fn(&Self) -> bool) -> bool {
        let mut served = false;
        loop {
            let may_emit = may_emit(self);
            let next =
                self.commands.pop_front_if(|next| may_emit || matches!(next, Command::Settle(..)));
            match next {
                Some(Command::Emit(emit)) if emit.retired.load(Relaxed) => {}
                Some(Command::Emit(emit)) => self.emit_for(&emit),
                Some(Command::Settle(id, settlement)) => self.settle(id, settlement),
                None => return served,
            }
            (served, self.lingering_since) = (true, None);
        }
    }

    fn emit_for(&mut self, emit: &RemoteEmit) {
        self.out.task = emit.from;
        self.leave_input(self.index_of(emit.from));
        let anchors = emit.anchors.iter().copied();
        if let Err(error) =
            self.out.emit_to_held(anchors, |outbox, roots| outbox.emit_for(emit, roots))
        {
            let at = self.index_of(emit.from);
            self.tasks[at].instance.context.report_error(&error);
            self.crash_if_fatal(at, &error);
        }
    }

    fn settle(&mut self, id: u64, settlement: Settlement) {
        let (outbox, now) = (&mut self.out.outbox, self.board.clock.now());
        if let Settlement::ResetTimeout = settlement {
            if let Some(held) = self.out.holds.get_mut(id) {
                held.quiet_since = Some(now);
                outbox.note(&held.roots, held.task, &News::ResetTimeout);
                outbox.vigil.moved(&self.board, now);
            }
            return;
        }
        let Some(held) = self.out.holds.remove(id) else { return };
        let stats = &mut self.inputs[held.input];
        let mut edges = held.edge;
        match settlement {
            Settlement::Fail(error) => {
                stats.failed += 1;
                outbox.note(&held.roots, held.task, &News::from_error(&error));
                let is_fatal = error.kind() == ErrorKind::Fatal;
                if held.record.is_some() && (held.roots.is_empty() || is_fatal) {
                    if !self.board.desk.is_suspended() {
                        outbox.monitor().error(held.task, &error);
                    }
                    self.roll_back(self.index_of(held.task), held.record, &error);
                } else if held.roots.is_empty() {
                    let lost = format_args!("failed an input that no spout can replay: {error}");
                    outbox.monitor().lose(held.task, &lost);
                } else if is_fatal {
                    outbox.monitor().error(held.task, &error);
                }
                return self.crash_if_fatal(self.index_of(held.task), &error);
            }
            Settlement::Reject(rejected) => {
                outbox.rejected += 1;
                edges ^= outbox.reject(held.task, &rejected.0, &rejected.1, &held.roots);
            }
            Settlement::Ack | Settlement::ResetTimeout => {}
        }
        stats.acked += 1;
        stats.process_latency.record(now.saturating_sub(held.held_at), 1);
        outbox.ack(&held.roots, edges);
    }

    /// Acks the inputs that waited for a flush or, given the news of its failure, fails them.
    pub(super) fn settle_deferred(&mut self, at: usize, failure: Option<News>) {
        let (task, outbox) = (&mut self.tasks[at], &mut self.out.outbox);
        let (id, deferred) = (task.instance.context.task_id(), &mut task.deferred);
        for (stats, count) in self.inputs.iter_mut().zip(&deferred.counts) {
            *(if failure.is_some() { &mut stats.failed } else { &mut stats.acked }) += count;
        }
        if let Some(news) = failure {
            outbox.note(&deferred.roots, id, &news);
            if deferred.untracked > 0 {
                let count = deferred.untracked;
                self.board.lose(
                    outbox.me,
                    id,
                    &format_args!("{count} unflushed inputs that no spout can replay are lost"),
                );
            }
        } else {
            for (root, edges) in deferred.roots.iter().zip(&deferred.edges) {
                outbox.ack(&[*root], *edges);
            }
            let now = self.board.clock.now();
            for &(input, began, weight) in &deferred.samples {
                self.inputs[input].process_latency.record(now.saturating_sub(began), weight.into());
            }
        }
        deferred.clear();
    }

    /// Fails all that a task has not settled, using up no record's retries.
    pub(super) fn abandon(&mut self, at: usize, why: &Error) {
        let id = self.tasks[at].instance.context.task_id();
        let news = News::failed(FailKind::Restarted, &why.to_string());
        let mut lost = 0;
        for held in self.out.holds.remove_task(id) {
            self.inputs[held.input].failed += 1;
            self.out.outbox.note(&held.roots, id, &news);
            lost += u64::from(held.roots.is_empty());
        }
        if lost > 0 {
            let problem =
                format_args!("{lost} held inputs that no spout can replay were never acked: {why}");
            self.board.lose(self.out.outbox.me, id, &problem);
        }
        self.settle_deferred(at, Some(news));
    }
}
