//! Spouts and bolts in other languages: child processes that speak Storm's multilang protocol.
//!
//! ```no_run
//! use storm_runtime::TopologyBuilder;
//! use storm_runtime::multilang::{Shell, ShellBolt, ShellSpout};
//!
//! let mut topology = TopologyBuilder::new("words");
//! topology.spout("lines", || ShellSpout::new(Shell::new(["node", "lines.js"]))).outputs(["line"]);
//! topology
//!     .bolt("split", || ShellBolt::new(Shell::new(["python3", "split.py"]).env("TZ", "UTC")))
//!     .outputs(["word"])
//!     .shuffle_grouping("lines");
//! ```
//!
//! Each task has one child. A child that crashes or hangs is replaced alone, and none outlives
//! its worker.

mod bisection;
mod bolt;
mod child;
mod end_of_input;
mod frames;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod inputs;
mod json;
mod message;
pub(crate) mod pipes;
pub(crate) mod process;
mod read_window;
mod spout;
mod spout_sync;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use bolt::ShellBolt;
pub(crate) use child::{Timeouts, timeouts};
pub use spout::{ShellId, ShellSpout};

/// How to start a child.
#[derive(Debug, Clone)]
#[must_use]
pub struct Shell {
    command: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    /// What the log calls the child's stderr.
    label: &'static str,
}

impl Shell {
    /// A program and its arguments. No shell reads them.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self { command, env: BTreeMap::new(), cwd: None, label: "stderr" }
    }

    /// Adds a variable to the worker's environment. As in Storm, `PATH` is appended to the
    /// worker's.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Where the child starts, from the topology's resources folder. The default is that folder.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    pub(crate) fn logged_as(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    /// The command without its arguments, which may hold a secret.
    pub(crate) fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }
}
