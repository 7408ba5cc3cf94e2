//! What becomes of a tuple that the watermark has left behind.

use crate::{Collector, Context, Emit, Metric, Value};

/// Passes late tuples on, and counts them in the metric `late`. The input is acked as any other,
/// since a replay would only be later still. One that no bolt takes becomes a dead letter.
#[derive(Debug, Default)]
pub struct Late {
    component: String,
    metric: Metric,
}

impl Late {
    /// The stream that a bolt declares for them: `__late`.
    pub const STREAM: &str = storm_topology::spec::LATE_STREAM;
    /// The stream's fields: the tuple as a map from field to value, the watermark that it was
    /// behind, and the component that it was late for.
    pub const FIELDS: [&str; 3] = ["record", "watermark", "component"];

    /// Makes one for a task that is opening.
    pub fn new(context: &Context) -> Self {
        let component = context.component().id().into();
        Self { component, metric: context.metric("late") }
    }

    /// Emits a record, such as [`Tuple::to_record`](crate::Tuple::to_record) gives.
    pub fn emit(&mut self, record: &Value, out: &mut Collector) {
        self.emit_for(1, record, out);
    }

    pub(super) fn emit_for(&mut self, tuples: u64, record: &Value, out: &mut Collector) {
        self.metric.add(tuples as f64);
        out.outbox.late += tuples;
        out.outbox.set_provenance(out.provenance());
        out.emit_with(Emit::on(Self::STREAM), (record, out.watermark(), &self.component));
        out.outbox.set_provenance(Default::default());
    }
}
