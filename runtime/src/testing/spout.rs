//! One spout, ahead of a bolt that holds every tuple until the test settles it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Rig, SUBJECT, TopologyHarness, one_component};
use crate::{
    Bolt, Collector, Error, Held, OwnedTuple, Result, Spout, TopologyBuilder, Tuple, Values,
};

/// One task of a spout under test. Its tuples stay pending until the test acks or fails them, or
/// moves the clock past the message timeout. So an endless spout stops at max pending.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # struct Letters(Vec<&'static str>);
/// # impl Spout for Letters {
/// #     type Id = &'static str;
/// #     fn next(&mut self, out: &mut SpoutCollector<Self::Id>) -> Result<Next> {
/// #         self.0.drain(..).for_each(|letter| out.emit_tracked(letter, (letter,)));
/// #         Ok(Next::Done)
/// #     }
/// #     fn fail(&mut self, letter: Self::Id, _: &FailReason) -> Result<()> {
/// #         self.0.push(letter);
/// #         Ok(())
/// #     }
/// # }
/// let mut spout = SpoutHarness::new(|| Letters(vec!["a", "b"])).outputs(["letter"]);
/// assert_eq!(spout.drain(), [("a",), ("b",)]);
/// spout.ack(("a",));
/// spout.advance(std::time::Duration::from_secs(31));
/// assert_eq!(spout.drain(), [("b",)], "it has timed out, and is replayed");
/// ```
pub struct SpoutHarness {
    rig: Rig,
    holder: Holder,
}

#[derive(Clone, Default)]
struct Holder(Arc<Mutex<Vec<(OwnedTuple, Held)>>>);

impl SpoutHarness {
    /// `make` is called at the start, and again after a crash.
    pub fn new<S: Spout>(make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        let mut topology = TopologyBuilder::new("test");
        topology.spout(SUBJECT, make);
        Self { rig: Rig::new(topology), holder: Holder::default() }
    }

    /// Runs it until it has nothing more, and takes what it has emitted, on all its streams,
    /// `__errors` among them.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<OwnedTuple> {
        self.running().settle();
        self.running().drain(SUBJECT)
    }

    /// Acks the latest unsettled tuple that has these values.
    #[track_caller]
    pub fn ack(&mut self, values: impl Values) {
        self.take(values).ack();
        self.running().settle();
    }

    /// Fails the latest unsettled tuple that has these values, as a bolt's `error` would.
    #[track_caller]
    pub fn fail(&mut self, values: impl Values, error: Error) {
        self.take(values).fail(error);
        self.running().settle();
    }

    /// Acks every tuple that is pending now.
    pub fn ack_all(&mut self) {
        self.running().settle();
        self.holder.0.lock().drain(..).for_each(|(_, held)| held.ack());
        self.running().settle();
    }

    /// Activates or deactivates it.
    pub fn set_active(&mut self, active: bool) {
        self.running().set_active(active);
    }

    /// Whether it is done, with no tuple pending.
    pub fn is_finished(&mut self) -> bool {
        self.running().settle();
        self.running().is_finished()
    }

    #[track_caller]
    fn take(&mut self, values: impl Values) -> Held {
        self.running().settle();
        let mut held = self.holder.0.lock();
        match held.iter().rposition(|(tuple, _)| *tuple == values) {
            Some(at) => held.remove(at).1,
            None => panic!("no tuple {:?} is unsettled", values.to_values()),
        }
    }

    #[track_caller]
    fn running(&mut self) -> &mut TopologyHarness {
        if let Some(topology) = &mut self.rig.setup {
            let streams: Vec<_> = topology.spec.components[0].outputs.keys().cloned().collect();
            assert!(!streams.is_empty(), "give the spout's fields to `outputs`");
            let holder = self.holder.clone();
            let bolt = topology.bolt("holder", move || holder.clone());
            streams
                .iter()
                .fold(bolt, |bolt, stream| bolt.shuffle_grouping((SUBJECT, stream.as_str())));
        }
        self.rig.running()
    }
}

one_component!(SpoutHarness);

impl Bolt for Holder {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let held = out.hold();
        if !held.is_tracked() {
            held.ack();
        }
        self.0.lock().push((input.to_owned(), held));
        Ok(())
    }
}
