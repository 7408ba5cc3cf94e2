//! Tests for a bolt, a spout or a whole topology, with a clock that the test moves.
//!
//! The real executors run on the test's own thread, so acks, timeouts, ticks, groupings and errors
//! behave as on a cluster, and a test takes the same course every time. Like assertions, these
//! types panic when something is wrong with the test, such as an invalid topology.
//!
//! ```
//! # use storm_runtime::*;
//! use storm_runtime::testing::{BoltHarness, Verdict};
//! # struct Split;
//! # impl Bolt for Split {
//! #     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
//! #         input.get::<&str>(0)?.split_whitespace().for_each(|word| out.emit((word,)));
//! #         Ok(())
//! #     }
//! # }
//!
//! let mut split = BoltHarness::new(|| Split).input(["line"]).outputs(["word"]);
//! assert_eq!(split.execute(("to be",)), Verdict::Acked);
//! assert_eq!(split.drain(), [("to",), ("be",)]);
//! ```

mod bolt;
mod spout;
pub(crate) mod topology;

pub use bolt::{BoltHarness, Verdict};
pub use spout::SpoutHarness;
pub use topology::TopologyHarness;

use crate::TopologyBuilder;

/// The id of the component that a [`BoltHarness`] or [`SpoutHarness`] tests.
const SUBJECT: &str = "subject";

/// A topology around one component, which can be set up until it is first used.
struct Rig {
    setup: Option<TopologyBuilder>,
    running: Option<TopologyHarness>,
}

impl Rig {
    fn new(setup: TopologyBuilder) -> Self {
        Self { setup: Some(setup), running: None }
    }

    #[track_caller]
    fn setup(&mut self) -> &mut TopologyBuilder {
        self.setup.as_mut().expect("set the harness up before it is first used")
    }

    #[track_caller]
    fn declare(
        &mut self,
        component: &str,
        stream: &str,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) {
        let mut components = self.setup().spec.components.iter_mut();
        let component = components.find(|found| found.id == component).expect("the rig has it");
        component.outputs.insert(stream.into(), fields.into_iter().map(Into::into).collect());
    }

    #[track_caller]
    fn running(&mut self) -> &mut TopologyHarness {
        if let Some(setup) = self.setup.take() {
            self.running.insert(TopologyHarness::new(setup))
        } else {
            self.running.as_mut().expect("the topology was valid")
        }
    }
}

/// The methods that the harnesses of a spout and a bolt have in common.
macro_rules! one_component {
    ($type:ty) => {
        impl $type {
            /// The fields of its default stream.
            #[must_use]
            pub fn outputs(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
                self.stream(storm_topology::spec::DEFAULT_STREAM, fields)
            }

            /// One of its named streams, and its fields.
            #[must_use]
            pub fn stream(
                mut self,
                name: &str,
                fields: impl IntoIterator<Item = impl Into<String>>,
            ) -> Self {
                self.rig.declare($crate::testing::SUBJECT, name, fields);
                self
            }

            /// Sets a config key.
            #[must_use]
            pub fn config(mut self, key: &str, value: impl serde::Serialize) -> Self {
                self.rig.setup().config(key, value);
                self
            }

            /// Moves the clock, with every tick and timeout on the way.
            pub fn advance(&mut self, by: std::time::Duration) {
                self.running().advance(by);
            }

            /// Its latest errors, the last one last.
            pub fn errors(&mut self) -> Vec<String> {
                self.running().errors($crate::testing::SUBJECT)
            }

            /// Runs until `condition` holds, which may take work on other threads.
            pub fn run_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
                let began = std::time::Instant::now();
                while !condition(self) {
                    self.running().turn_or_wait(began);
                }
            }

            /// Takes a checkpoint now, and commits it.
            pub fn checkpoint(&mut self) {
                self.running().checkpoint();
            }

            /// Goes back to the last checkpoint, as after a lost worker.
            pub fn roll_back(&mut self) {
                self.running().roll_back();
            }

            /// Ends it as a kill does, with all the hooks on the way.
            pub fn finish(&mut self) {
                self.running().finish();
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    };
}
use one_component;
