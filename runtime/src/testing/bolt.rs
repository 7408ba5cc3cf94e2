//! One bolt, behind a spout that emits what the test gives it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::spec::{DEFAULT_STREAM, EventTime};

use super::{Rig, SUBJECT, TopologyHarness, one_component};
use crate::{
    Bolt, FailReason, Grouping, Next, OwnedTuple, Result, Spout, SpoutCollector, TopologyBuilder,
    Value, Values,
};

const INPUT: &str = "input";

/// One task of a bolt under test. Its inputs are tracked, and never replayed.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # struct Multiply;
/// # impl Bolt for Multiply {
/// #     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
/// #         out.emit((input.get::<i64>("price")? * input.get::<i64>("count")?,));
/// #         Ok(())
/// #     }
/// # }
/// let mut bolt = BoltHarness::new(|| Multiply).input(["price", "count"]).outputs(["total"]);
/// assert_eq!(bolt.execute((3, 4)), Verdict::Acked);
/// assert_eq!(bolt.drain(), [(12,)]);
/// ```
pub struct BoltHarness {
    rig: Rig,
    script: Script,
}

/// What has become of an input. A rejected one is acked, and its record is on `__errors`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The bolt has acked it.
    Acked,
    /// It failed, or timed out.
    Failed(FailReason),
    /// The bolt has not settled it yet.
    Pending,
}

#[derive(Clone, Default)]
struct Script(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    unsent: VecDeque<(usize, Vec<Value>)>,
    verdicts: Vec<Verdict>,
    ended: bool,
}

impl BoltHarness {
    /// `make` is called at the start, and again after a crash.
    pub fn new<B: Bolt>(make: impl Fn() -> B + Send + Sync + 'static) -> Self {
        let mut topology = TopologyBuilder::new("test");
        let script = Script::default();
        let shared = script.clone();
        topology.spout(INPUT, move || shared.clone()).outputs(["value"]);
        topology.bolt(SUBJECT, make).shuffle_grouping(INPUT);
        Self { rig: Rig::new(topology), script }
    }

    /// The fields of its inputs. The default is one, `value`.
    #[must_use]
    pub fn input(mut self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rig.declare(INPUT, DEFAULT_STREAM, fields);
        self
    }

    /// The fields of its inputs that are the key of its state.
    #[must_use]
    pub fn keyed_by(mut self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let fields: Vec<_> = fields.into_iter().map(Into::into).collect();
        let bolt = &mut self.rig.setup().spec.components[1];
        bolt.inputs[0].grouping =
            if fields.is_empty() { Grouping::Global } else { Grouping::Fields(fields.clone()) };
        bolt.keyed_by = Some(fields);
        self
    }

    /// Has its watermark follow this field of its inputs, `lateness` behind the latest.
    #[must_use]
    pub fn event_time(mut self, field: &str, lateness: Duration) -> Self {
        self.rig.setup().spec.components[0].event_time = Some(EventTime {
            lateness_ms: Some(lateness.as_millis() as u64),
            max_ahead_ms: Some(u64::MAX),
            ..EventTime::new(field)
        });
        self
    }

    /// Ends its input for good, once no input is pending. That fires its event-time timers, which
    /// [`finish`](Self::finish) does not.
    pub fn end_input(&mut self) {
        self.script.0.lock().ended = true;
        self.running().settle();
    }

    /// Gives it an input, and runs until nothing more happens.
    #[track_caller]
    pub fn execute(&mut self, values: impl Values) -> Verdict {
        let id = {
            let Lines { unsent, verdicts, .. } = &mut *self.script.0.lock();
            unsent.push_back((verdicts.len(), values.to_values()));
            verdicts.push(Verdict::Pending);
            verdicts.len() - 1
        };
        let verdict = self.verdicts().swap_remove(id);
        let errors = self.running().errors(INPUT);
        assert!(
            errors.is_empty(),
            "the input does not fit the fields given to `input`: {errors:?}"
        );
        verdict
    }

    /// What has become of each input so far, in order.
    pub fn verdicts(&mut self) -> Vec<Verdict> {
        self.running().settle();
        self.script.0.lock().verdicts.clone()
    }

    /// Takes what it has emitted so far, on all its streams, `__errors` among them.
    pub fn drain(&mut self) -> Vec<OwnedTuple> {
        self.running().settle();
        self.running().drain(SUBJECT)
    }

    #[track_caller]
    fn running(&mut self) -> &mut TopologyHarness {
        self.rig.running()
    }
}

one_component!(BoltHarness);

impl Spout for Script {
    type Id = usize;

    /// It does not, but so its verdicts wait for no checkpoint.
    fn rewinds() -> bool {
        true
    }

    fn close(&mut self) -> Result<()> {
        let cause = "the topology was rolled back or stopped".into();
        let reason = FailReason::new(crate::FailKind::Restarted, None, cause);
        let Lines { unsent, verdicts, .. } = &mut *self.0.lock();
        let sent = verdicts.len() - unsent.len();
        for verdict in verdicts[..sent].iter_mut().filter(|it| **it == Verdict::Pending) {
            *verdict = Verdict::Failed(reason.clone());
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<usize>) -> Result<Next> {
        let Lines { unsent, ended, .. } = &mut *self.0.lock();
        let Some((id, values)) = unsent.pop_front() else {
            return Ok(if *ended { Next::Done } else { Next::Idle });
        };
        out.emit_tracked(id, values);
        Ok(Next::More)
    }

    fn ack(&mut self, id: usize) -> Result<()> {
        self.0.lock().verdicts[id] = Verdict::Acked;
        Ok(())
    }

    fn fail(&mut self, id: usize, reason: &FailReason) -> Result<()> {
        self.0.lock().verdicts[id] = Verdict::Failed(reason.clone());
        Ok(())
    }
}
