//! Driving the topologies of `tests/fixture`, and checking what they did.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Cluster, Node, Process, items, wait_for, wait_until};

/// The program, whose first argument picks a topology.
pub const FIXTURE: &str = env!("CARGO_BIN_EXE_fixture");

impl Cluster {
    /// Submits a scenario under its own name. It writes in the sandbox.
    #[track_caller]
    pub fn submit_fixture(&self, scenario: &str, flags: &[&str]) {
        let mut command = self.command();
        command.args(["submit", &super::binary("fixture")]).args(flags);
        command.args(["--", scenario]).arg(self.root());
        self.spawn(&mut command).finish().succeeds();
    }

    /// The rest of each line of the journal that starts like this.
    pub fn journal(&self, start: &str) -> Vec<String> {
        let lines = self.lines("journal");
        lines.iter().filter_map(|line| line.strip_prefix(start)).map(String::from).collect()
    }

    /// The numbers that have reached the sink, repeats included.
    pub fn delivered(&self) -> Vec<u64> {
        self.lines("sink").iter().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits until more numbers have reached the sink.
    #[track_caller]
    pub fn wait_for_flow(&self) {
        let before = self.delivered().len();
        wait_until("numbers reach the sink", || self.delivered().len() > before + 100);
    }

    /// Ends the input, and checks that all that the spout's last instance emitted has arrived.
    #[track_caller]
    pub fn assert_nothing_is_lost(&self) {
        self.write("enough", "");
        let settled = wait_for("every number is acked", || self.journal("all acked: ").pop());
        let emitted = settled.parse().unwrap();
        let delivered = BTreeSet::from_iter(self.delivered());
        assert!(emitted > 0);
        assert_eq!((0..emitted).find(|number| !delivered.contains(number)), None);
    }

    /// A running worker that has a task of this component: its node, process and REST row.
    #[track_caller]
    pub fn worker_of(&self, topology: &str, component: &str) -> (&Node, Process, Value) {
        wait_for(&format!("a worker runs {component}"), || {
            let page = self.topology(topology);
            let row = items(&page["workers"]).iter().find(|row| {
                row["state"] == "running" && row["componentNumTasks"][component].is_number()
            })?;
            let node = self.nodes.iter().find(|node| row["supervisorAddress"] == node.address)?;
            let process = node.workers().into_iter().find(|process| row["pid"] == process.pid)?;
            Some((node, process, row.clone()))
        })
    }
}
