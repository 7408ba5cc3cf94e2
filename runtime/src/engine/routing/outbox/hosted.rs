//! One emit of a hosted component: opaque to the tasks that its host chose, and typed to all others.

use super::{Address, Outbox};
use crate::dead_letters::letter::Provenance;
use crate::engine::acking::ledger::Root;
use crate::engine::plan::{ExecutorId, OPAQUE, Plan};
use crate::engine::transport::batch::{self, Envelope};
use crate::host::twin::garbled;
use crate::host::wire::{Emit, Encoded};
use crate::{ErrorKind, Result, Value, Values, tuple};

pub(super) fn channels_by_task(plan: &Plan, receivers: &[ExecutorId]) -> Vec<Option<u16>> {
    let mut channels = Vec::new();
    for (channel, receiver) in receivers.iter().enumerate() {
        let tasks = plan.executors[receiver.index()].tasks;
        channels.resize(tasks.first.0 as usize, None);
        channels.resize(tasks.last.0 as usize + 1, Some(channel as u16));
    }
    channels
}

impl Outbox {
    /// Returns the XOR of the new edges. An error ends the worker.
    #[inline]
    pub fn emit_hosted(&mut self, emit: &Emit<'_>, roots: &[Root]) -> Result<u64> {
        let out = self.streams.get_mut(emit.stream).ok_or_else(garbled)?;
        out.stats.transferred += emit.deliveries().len() as u64;
        let stream = out.stream.id | OPAQUE;
        let mut edges = 0;
        if let Some(values) = emit.values {
            edges = self.emit_typed(emit, values, roots)?;
        } else {
            out.stats.emitted += emit.tuples;
            self.emitted += emit.tuples;
        }
        for (target, value) in emit.deliveries() {
            let channel = self.channel_of.get(usize::from(target)).copied().flatten();
            let envelope = Envelope { source: emit.from.0 as u16, target, stream, roots };
            let channel = channel.ok_or_else(garbled)?;
            let Some(value) = value else {
                edges ^= self.channels.refuse(channel, envelope);
                continue;
            };
            batch::check_size(&[value], roots)?;
            edges ^= self.channels.push(channel, envelope, &[value][..]);
        }
        if self.channels.overflowing {
            self.wait_for_credit();
        }
        Ok(edges)
    }

    /// Emits to the subscribers that are not hosted, and shows the tuple to taps. One that those
    /// subscribers cannot take is rejected.
    fn emit_typed(&mut self, emit: &Emit<'_>, values: Encoded<'_>, roots: &[Root]) -> Result<u64> {
        let address = Address { from: emit.from, stream: emit.stream, direct: emit.direct, roots };
        let has_routes = !self.streams[emit.stream].routes.is_empty();
        let values = values.decode();
        let cause = match (&values, emit.untyped) {
            (None, _) => "it holds a number or a time that is out of range".into(),
            (_, Some(class)) if has_routes => format!(
                "a built-in cannot take a {class}: emit text, numbers, times, bytes, lists or maps"
            ),
            (Some(values), _) => match values.lend(|values| self.emit(address, values)) {
                // A tuple that only a tap wanted is never at fault.
                Err(error) if error.kind() != ErrorKind::Fatal || !has_routes => error.to_string(),
                sent => return sent,
            },
        };
        let out = &mut self.streams[emit.stream];
        out.stats.emitted += 1;
        self.emitted += 1;
        if !has_routes {
            return Ok(0);
        }
        let record = values.map_or(Value::Null, |values| tuple::record(&out.stream.fields, values));
        Ok(self.reject(emit.from, &record, &cause, roots, Provenance::default()))
    }

    /// The tasks that a host's shuffles should pass by.
    pub fn slow_tasks(&self) -> Vec<u32> {
        let plan = &self.shared.plan;
        let slow = self.channels.slow_receivers().filter(|_| plan.settings.load_aware);
        slow.flat_map(|id| plan.executors[id.index()].tasks.iter()).map(|task| task.0).collect()
    }
}
