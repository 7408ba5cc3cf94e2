//! Spouts and bolts in Python: `kind: python`. `python/storm_node/_child.py` is the other end.
//!
//! Each task is an ordinary [`Bolt`](crate::Bolt) or [`Spout`](crate::Spout) with a child process.
//! A bolt's child keeps no state. A request brings it a batch of rows and the stored values of
//! their keys, and its reply has each row's emits and the values that have changed. Nothing counts
//! until a whole reply is here, so a child can be replaced at any time, with no rollback.
//!
//! | Module | Its job |
//! |---|---|
//! | `pickle` | Encodes requests, and decodes replies |
//! | `reply` | Says what the parts of a reply mean |
//! | `child` | Starts a child, talks to it, and notices its end |
//! | `session` | Keeps one task supplied with an open child |
//! | `state` | Sends stored values, stores changed ones, and migrates |
//! | `task` | Sends a bolt's rows, carries out effects, and calls hooks |
//! | `bolt` | Is the bolt that the executor sees |
//! | `batches` | Has rows processed a batch at a time |
//! | `concurrent` | Has the rows of an `async` bolt processed side by side |
//! | `spout` | Asks for tuples, replays them, and keeps positions |

mod batches;
mod bolt;
mod child;
mod concurrent;
mod pickle;
mod reply;
mod session;
mod spout;
mod state;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use storm_topology::spec::Role;

use self::bolt::PythonBolt;
use self::spout::PythonSpout;
use self::state::States;
use crate::multilang::Shell;
use crate::{BoltDeclarer, Result, TopologyBuilder, Value};

/// A component in Python.
#[derive(derive_more::Debug)]
#[debug("Python({class:?})")]
pub struct Python {
    /// The module and the name of its class, such as `rules.Spend`.
    pub class: String,
    /// The keyword arguments of the class, as a map.
    pub args: Value,
    /// What the class has declared.
    pub declared: Declared,
    /// The field with each row's event time.
    pub time: Option<String>,
    /// How many rows an `async` bolt works on at once, if not as its class says.
    pub concurrency: Option<u32>,
    /// Makes the command of a child. It is called only where one is started.
    pub command: Box<dyn Fn() -> Result<Shell> + Send + Sync>,
}

/// What a class says of itself, as `_declare.py` gives it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Declared {
    /// The class is a spout.
    Spout {
        /// Whether it has positions.
        rewinds: bool,
    },
    /// The class is a bolt.
    Bolt {
        /// Whether it has an `on_timer`.
        timers: bool,
        /// Its states by name.
        states: BTreeMap<String, DeclaredState>,
    },
}

/// One `State` of a bolt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeclaredState {
    version: u32,
    migrates: bool,
    expiry_micros: Option<u64>,
}

impl Declared {
    /// Whether the class is a spout or a bolt.
    pub fn role(&self) -> Role {
        if let Self::Spout { .. } = self { Role::Spout } else { Role::Bolt }
    }
}

impl Python {
    fn migrates(&self, state: &str) -> bool {
        let Declared::Bolt { states, .. } = &self.declared else { return false };
        states.get(state).is_some_and(|state| state.migrates)
    }

    /// Adds the component under `id`. Gives its declarer if it is a bolt.
    pub fn add_to<'a>(
        self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Option<BoltDeclarer<'a>> {
        let python = Arc::new(self);
        match python.declared.clone() {
            Declared::Spout { rewinds } => {
                topology.spout(id, move || PythonSpout::new(python.clone())).rewinds(rewinds);
                None
            }
            Declared::Bolt { timers, states } => {
                let states = States::new(&python, &states);
                let declared = states.clone();
                let bolt = topology.batching_bolt(id, move |init| {
                    init.contexts().take(1).for_each(|context| states.locate(&context));
                    let python = python.clone();
                    let states = states.clone();
                    Arc::new(move || Box::new(PythonBolt::new(python.clone(), states.clone())))
                });
                Some(bolt.keeps(|keeps| {
                    declared.declare(keeps);
                    if timers { keeps.timers() } else { keeps }
                }))
            }
        }
    }
}
