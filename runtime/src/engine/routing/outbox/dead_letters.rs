//! A refused record's way out: to the subscribers of `__errors` or `__late`, or else to the store.

use storm_topology::dead_letter::Kind;
use storm_topology::layout::TaskId;

use super::{Address, Outbox};
use crate::dead_letters::Destination;
use crate::dead_letters::letter::{self, Provenance};
use crate::dead_letters::pending::Stage;
use crate::engine::acking::ledger::Root;
use crate::error::guarded;
use crate::{Value, ValueRef, Values};

impl Outbox {
    /// Emits a bad record on `__errors`. Returns the XOR of the new edges.
    pub fn reject(
        &mut self,
        from: TaskId,
        record: &Value,
        cause: &str,
        roots: &[Root],
        provenance: Provenance,
    ) -> u64 {
        let cause = crate::secrets::redact(cause);
        let address = Address { from, stream: self.streams.len() - 1, direct: None, roots };
        let component = self.streams[address.stream].stream.component.clone();
        self.provenance = provenance;
        let sent = guarded(|| (record, &cause, &component).lend(|it| self.emit(address, it)));
        let provenance = std::mem::take(&mut self.provenance);
        // It is too large for a tuple, or a grouping has failed on it.
        sent.unwrap_or_else(|_| {
            self.rejected += 1;
            self.store_letter(from, (Kind::Rejected, &cause), record, roots, provenance)
        })
    }

    /// Counts an emit on `__errors` or `__late`, and stores it if it goes to no task.
    #[cold]
    pub(super) fn take_refusal(
        &mut self,
        to: Address<'_>,
        kind: Kind,
        values: &[ValueRef<'_>],
    ) -> u64 {
        self.rejected += u64::from(kind == Kind::Rejected);
        if !self.chosen.is_empty() || !self.folded.is_empty() {
            return 0;
        }
        let cause = match (kind, values[1]) {
            (Kind::Rejected, ValueRef::String(cause)) => cause.into(),
            (Kind::Rejected, cause) => cause.to_string(),
            (Kind::Late, ValueRef::Timestamp(at)) => format!("the watermark is at {at}"),
            (Kind::Late, _) => "its result was final".into(),
        };
        let provenance = std::mem::take(&mut self.provenance);
        self.store_letter(to.from, (kind, &cause), &values[0].into(), to.roots, provenance)
    }

    /// The next emit on `__late` is of a record from this source.
    pub fn set_provenance(&mut self, provenance: Provenance) {
        self.provenance = provenance;
    }

    /// Returns an edge for `roots`, if they must stay open until the letter is stored.
    pub fn store_letter(
        &mut self,
        from: TaskId,
        why: (Kind, &str),
        record: &Value,
        roots: &[Root],
        mut provenance: Provenance,
    ) -> u64 {
        let shared = self.shared.clone();
        let plan = &shared.plan;
        let component = plan.component_of(self.me);
        if let [only] = component.inputs[..] {
            provenance.source = letter::source_of(plan.stream(only));
        }
        provenance.position = provenance.position.or_else(|| self.channels.position().to_value());
        let mut letter =
            letter::new(&component.spec.id, why, record, provenance, shared.clock.wall());
        self.monitor().log_dead_letter(from, &letter);
        match plan.site.dead_letters {
            Destination::Nowhere => return 0,
            Destination::File(_) => letter.input = None,
            Destination::Store => {}
        }
        let is_spout = plan.is_spout(self.me);
        let rewinds = |spout| plan.component_of(spout).spec.keeps.entries;
        let is_replayed = plan.replays() && (!is_spout || rewinds(self.me));
        // A spout's position is stored with the letters from before its snapshot.
        let has_snapshot = plan.checkpointed_executors().any(|it| it == self.me);
        let stage = if has_snapshot { Stage::BeforeBarrier(self.me) } else { Stage::Sealed };
        let serial = shared.dead_letters.add(&letter, stage, is_replayed);
        // Any other spout hears of an ack at once, unless barriers hold its acks back. The position
        // of one in another worker would outlive this worker's letters.
        let is_safe = |spout| rewinds(spout) && plan.is_local(spout);
        let is_exposed = |root: &Root| {
            !plan.mode.rolls_back() && plan.is_spout(root.executor()) && !is_safe(root.executor())
        };
        let roots_wait = !is_spout && roots.iter().any(is_exposed);
        if roots_wait || (is_spout && !rewinds(self.me)) {
            shared.checkpoints.request_checkpoint();
        }
        if !roots_wait {
            return 0;
        }
        let edge = self.random.u64(1..);
        self.awaiting_store.push_back((serial, (roots.into(), edge)));
        edge
    }

    #[inline]
    pub(super) fn ack_stored_letters(&mut self) {
        let shared = &self.shared;
        while let Some((roots, edge)) = shared.dead_letters.pop_stored(&mut self.awaiting_store) {
            roots.iter().for_each(|root| self.acks.fold(shared, *root, edge));
        }
    }
}
